"""Loads the models that version 0.1 pickled.

There, an accelerated module's `forward` is an object with the fields `module` and `patch`, the `forward` that
it displaced. A quantized layer's also has a `form`; the layer's weight is the bytes, as int8.
"""

from functools import partial
from typing import Any

import torch

from . import _quantized_state, _transformers
from ._accelerate import Mark
from ._product import transpose
from ._quantized_layers import is_transposed
from ._quantized_weight import QuantizedWeight, become


class StoredForward:
    """It outlasts the loading only where someone else's `forward` has wrapped it."""

    module: Any
    patch: Any

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        forward = self.patch or partial(type(self.module).forward, self.module)
        return forward(*arguments, **options)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        self.module = module = fields["module"]
        self.patch = fields["patch"]
        if vars(module):
            _migrate(fields)
        else:  # pickle fills the module after its attributes, with whatever `__setstate__` it finds on it
            vars(module)["__setstate__"] = partial(_fill_and_migrate, fields)


def _fill_and_migrate(fields: dict[str, Any], state: Any) -> None:
    del vars(fields["module"])["__setstate__"]
    fields["module"].__setstate__(state)
    _migrate(fields)


def _migrate(fields: dict[str, Any]) -> None:
    module = fields["module"]
    if isinstance(vars(module).get("forward"), StoredForward):
        del module.forward
        if fields["patch"] is not None:
            module.forward = fields["patch"]
    if "form" in fields:
        del module.weight_format
        if type(module.weight) is not QuantizedWeight:  # a layer that it is tied to may have come first
            form = fields["form"] if is_transposed(module) else transpose(fields["form"])
            dtype = torch.float32 if module.bias is None else module.bias.dtype  # its own was not stored
            become(module.weight, QuantizedWeight(module.weight.data, form, dtype))
    vars(module)["_tilewright"] = Mark()
    _quantized_state.hook(module)
    _transformers.mark(module)
