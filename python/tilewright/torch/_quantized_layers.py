"""Which of a model's layers are to be quantized."""

import copy
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from torch import nn

IMPLEMENTATION = "tilewright"  # transformers' name for _expert_layers.py


def _is_conv1d(module: nn.Module) -> bool:
    """GPT-2's linear layer."""
    return (type(module).__module__, type(module).__name__) == ("transformers.pytorch_utils", "Conv1D")


def is_linear(module: nn.Module) -> bool:
    """Whether all that its class does is multiply by the weight and add the bias."""
    return type(module).forward is nn.Linear.forward or _is_conv1d(module)


def is_experts(module: nn.Module) -> bool:
    """Whether transformers' `use_experts_implementation` has made it, so that its config names its code."""
    has_its_fields = vars(module).keys() >= {"config", "has_bias", "is_transposed"}
    return has_its_fields and hasattr(module, "_apply_gate") and "down_proj" in module._parameters


def adopt_experts(layer: Any) -> None:
    """transformers' own implementations would decode every expert. Other layers keep the shared config."""
    layer.config = copy.copy(layer.config)
    layer.config._experts_implementation_internal = IMPLEMENTATION


def is_transposed(layer: nn.Module) -> bool:
    """Whether it holds its matrices as [inputs, outputs]."""
    return bool(layer.is_transposed) if is_experts(layer) else _is_conv1d(layer)


def weights_of(module: nn.Module) -> list[str]:
    """The names of the weights that it only multiplies by."""
    if is_experts(module):
        return [name for name in ("gate_up_proj", "up_proj", "down_proj") if name in module._parameters]
    return ["weight"] if is_linear(module) else []


def adapters_of(model: nn.Module) -> set[nn.Module]:
    """peft's layers name their adapters. Elsewhere, a name such as `lora_a` gives one away."""
    found: set[nn.Module] = set()
    for module in model.modules():
        declared = getattr(type(module), "adapter_layer_names", ())
        for name, child in module.named_children():
            if name in declared or name == "prompt_encoder" or "lora" in name.lower().split("_"):
                found.update(child.modules())
    return found


def named_by(model: nn.Module, skip: str | Iterable[str]) -> set[nn.Module]:
    """The modules that have one of these patterns as whole, consecutive parts of their dotted name."""
    modules = list(model.named_modules(remove_duplicate=False))
    found: set[nn.Module] = set()
    for pattern in [skip] if isinstance(skip, str) else skip:
        if not isinstance(pattern, str):
            raise TypeError(f"skip has a {type(pattern).__name__}; it must hold the names of modules")
        matches = [module for name, module in modules if fnmatchcase(f".{name}.", f"*.{pattern}.*")]
        if not matches:
            raise ValueError(f"skip has {pattern!r}, which names no module of the model")
        found.update(matches)
    return found
