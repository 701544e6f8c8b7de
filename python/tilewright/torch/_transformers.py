"""Tells transformers of tilewright's quantizer, attention and experts once loaded, and never loads it."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from torch import nn

_QUANTIZERS = "transformers.quantizers.auto"
# Each module of transformers that has a registry, and ours that adds to it.
_REGISTRIES = {
    _QUANTIZERS: "._quantized_pretrained",
    "transformers.modeling_utils": "._pretrained_attention",
    "transformers.integrations.moe": "._expert_layers",
}


def _register(registry: str) -> Any:
    return import_module(_REGISTRIES[registry], __package__)


class _RegisterOnImport:
    """A finder for sys.meta_path."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name in _REGISTRIES else None
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_register(module: Any) -> None:
                execute(module)
                _register(name)

            spec.loader.exec_module = execute_and_register
        return spec


def mark(model: nn.Module) -> None:
    """Has `save_pretrained` record that a model of transformers is quantized."""
    if "transformers.modeling_utils" in sys.modules:
        _register(_QUANTIZERS).mark(model)


for _registry in _REGISTRIES:
    if _registry in sys.modules:
        _register(_registry)
if not _REGISTRIES.keys() <= sys.modules.keys():
    sys.meta_path.insert(0, _RegisterOnImport())
