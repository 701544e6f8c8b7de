"""Readies a model for tilewright, and says which of its layers will stay on PyTorch."""

import warnings
from collections.abc import Iterable
from typing import Any, TypeVar

import torch
from torch import nn

from . import _setting
from ._dispatch import UnservedWarning, enable
from ._functions import FLOATS
from ._quantize import quantize_model

Model = TypeVar("Model", bound=nn.Module)


class Mark:
    """An attribute of each accelerated module. Making one enables tilewright. Pickles name this class."""

    def __init__(self) -> None:
        if not _setting.current.enabled:  # a precision that was chosen stays
            enable()

    def __reduce__(self) -> tuple[Any, ...]:
        return Mark, ()

    def __deepcopy__(self, _: Any) -> "Mark":
        return self


def _obstacle(module: nn.Module) -> str | None:
    if isinstance(module, nn.RNNBase):
        return "PyTorch hands it whole to cuDNN or oneDNN where it can"
    weight = module._parameters.get("weight")
    if isinstance(module, nn.Linear) and type(weight) is nn.Parameter:
        if weight.dtype not in FLOATS or weight.layout != torch.strided:
            return f"its weight is {weight.dtype} and {weight.layout}"
    return None


def _align(model: nn.Module) -> None:
    """A weight mapped from a safetensors file may lie at an odd address, and every call would copy it."""
    for x in model.parameters():
        if type(x) is nn.Parameter and x.is_cpu and x.layout == torch.strided and x.data_ptr() % x.itemsize:
            x.data = x.data.clone()


def accelerate(model: Model, *, quantize: str | None = None, skip: str | Iterable[str] = ()) -> Model:
    """Calls `enable`, which switches the whole process, and returns the model. Unpickling it does so too.

    The modules, their parameters and their hooks stay the same objects. For each layer that tilewright cannot
    serve there is an `UnservedWarning`, and PyTorch goes on serving it.

    quantize: a format of `tilewright.quantize`, such as "q4g128", for linear layers and experts.
    skip: the names of layers that keep their weights.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; it must be a torch.nn.Module")
    for name, module in model.named_modules():
        if reason := _obstacle(module):
            message = f"{name or 'the model'} ({type(module).__name__}) stays on PyTorch: {reason}"
            warnings.warn(message, UnservedWarning, stacklevel=2)
    _align(model)
    if quantize is not None:
        quantize_model(model, quantize, skip)
    mark = Mark()
    for module in model.modules():
        vars(module)["_tilewright"] = mark
    return model


def __getattr__(name: str) -> type:
    """Pickles of version 0.1 name these classes."""
    if name not in ("_Linear", "_QuantizedLinear", "_Conv", "_Watched"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ._migrate import StoredForward

    return StoredForward
