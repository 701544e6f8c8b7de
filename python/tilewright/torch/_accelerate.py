"""Moves a model's products onto tilewright by giving its modules a `forward` of their own.

PyTorch's linear and convolution layers go straight to tilewright. Any other code is run under a mode that
catches the products in it. That slows every operation down, so a module that shows no need of it is let go.
"""

import warnings
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from . import _routes
from ._routes import REFUSALS, ROUTES

Model = TypeVar("Model", bound=nn.Module)

# Their products are inside single calls to PyTorch.
_OPAQUE = (nn.RNNBase, nn.RNNCellBase, nn.Bilinear, torch.jit.ScriptModule)
# Unless they see a mode, they take a shortcut past their own layers.
_SHORTCUTTING = (nn.TransformerEncoder, nn.TransformerEncoderLayer)
_CONVOLUTIONS = (nn.Conv1d.forward, nn.Conv2d.forward, nn.Conv3d.forward)

# PyTorch's attention offers itself to a mode whole. This copy does not, so the mode sees what is inside.
_attention = FunctionType(
    F.multi_head_attention_forward.__code__,
    vars(F) | {"has_torch_function": lambda _: False},
    argdefs=F.multi_head_attention_forward.__defaults__,
)


class UnservedWarning(UserWarning):
    """A layer stays on PyTorch. The message says which and why."""


def _say_unserved(name: str, module: nn.Module, reason: object) -> None:
    if not torch.compiler.is_compiling():
        message = f"{name or 'the model'} ({type(module).__name__}) stays on PyTorch: {reason}"
        warnings.warn(message, UnservedWarning, stacklevel=3)


class _Forward:
    """Stands in for a module's `forward`. Unlike a closure, it is copied and pickled with the module."""

    def __init__(self, name: str, module: nn.Module) -> None:
        self.name, self.module, self.patch = name, module, vars(module).get("forward")

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """`inspect.signature` looks here."""
        return self.patch or MethodType(type(self.module).forward, self.module)

    def original(self, *arguments: Any, **options: Any) -> Any:
        if self.patch is not None:
            return self.patch(*arguments, **options)
        return type(self.module).forward(self.module, *arguments, **options)

    def decline(
        self, reason: Exception, function: Callable[..., Any], *arguments: Any, **options: Any
    ) -> Any:
        """If the call itself is wrong, PyTorch raises its usual error, and there is nothing to add."""
        result = function(*arguments, **options)
        _say_unserved(self.name, self.module, reason)
        return result


class _Linear(_Forward):
    def __call__(self, input: Tensor) -> Any:
        try:
            return _routes.linear(input, self.module.weight, self.module.bias)
        except REFUSALS as reason:
            return self.decline(reason, self.original, input)


class _Conv(_Forward):
    def __call__(self, input: Tensor) -> Any:
        m: Any = self.module
        try:
            return _routes.conv(
                len(m.stride), input, m.weight, m.bias, m.stride, m.padding, m.dilation, m.groups
            )
        except REFUSALS as reason:
            return self.decline(reason, self.original, input)


class _Catcher(TorchFunctionMode):
    def __init__(self, owner: _Forward) -> None:
        self.owner, self.caught = owner, False

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        options = options or {}
        if function is F.multi_head_attention_forward:
            with self:
                return _attention(*arguments, **options)
        if function not in ROUTES:
            return function(*arguments, **options)
        self.caught = True
        try:
            return ROUTES[function](*arguments, **options)
        except REFUSALS as reason:
            return self.owner.decline(reason, function, *arguments, **options)


class _Watched(_Forward):
    def __init__(self, name: str, module: nn.Module) -> None:
        super().__init__(name, module)
        has_matrix = any(x.ndim > 1 for x in module.parameters(recurse=False))
        self.needed = has_matrix or isinstance(module, _SHORTCUTTING)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if torch.compiler.is_compiling() and not self.needed:
            return self.original(*arguments, **options)
        catcher = _Catcher(self)
        with catcher:
            result = self.original(*arguments, **options)
        if not self.needed:
            self.needed = catcher.caught
            if not self.needed and vars(self.module).get("forward") is self:
                del self.module.forward
                if self.patch:
                    self.module.forward = self.patch
        return result


def _obstacle(module: nn.Module) -> object:
    if isinstance(module, _OPAQUE):
        return "its products are inside one of PyTorch's own operators"
    if isinstance(module, nn.Linear | nn.modules.conv._ConvNd) and not nn.parameter.is_lazy(module.weight):
        try:
            _routes.check_tensor(module.weight)
        except REFUSALS as reason:
            return reason
    return None


def _forward_for(name: str, module: Any) -> _Forward | None:
    forward = vars(module).get("forward", type(module).forward)
    if isinstance(forward, _Forward) or forward is nn.Embedding.forward or forward is nn.Module.forward:
        return None
    if forward is nn.Linear.forward:
        return _Linear(name, module)
    is_stock_conv = forward in _CONVOLUTIONS and type(module)._conv_forward.__module__ == nn.Conv2d.__module__
    if is_stock_conv and module.padding_mode == "zeros":
        return _Conv(name, module)
    return _Watched(name, module)


def accelerate(model: Model) -> Model:
    """Makes the model's products and convolutions, forward and backward, run on tilewright, and returns it.

    The modules, their parameters and their hooks stay the same objects. For each layer that tilewright
    cannot serve there is an `UnservedWarning`, now or when a call shows it, and PyTorch goes on serving it.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; it must be a torch.nn.Module")
    for name, module in model.named_modules():
        if reason := _obstacle(module):
            _say_unserved(name, module, reason)
        elif forward := _forward_for(name, module):
            module.forward = forward  # type: ignore[assignment]
    return model
