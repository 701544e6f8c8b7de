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

import tilewright as tw

from . import _quantize, _routes
from ._functions import FLOATS
from ._operators import is_observed, is_transformed, run
from ._product import Product, QuantizedMatmul
from ._routes import REFUSALS, ROUTES, precision_of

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
    """A layer stays on PyTorch, or is not quantized. The message says which and why."""


def _warn(name: str, module: nn.Module, what: str) -> None:
    if not torch.compiler.is_compiling():
        message = f"{name or 'the model'} ({type(module).__name__}) {what}"
        warnings.warn(message, UnservedWarning, stacklevel=3)


class _Forward:
    """Stands in for a module's `forward`. Unlike a closure, it is copied and pickled with the module."""

    def __init__(self, name: str, module: Any) -> None:
        self.name, self.module, self.patch = name, module, vars(module).get("forward")

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """`inspect.signature` looks here."""
        return self.patch or MethodType(type(self.module).forward, self.module)

    @property
    def __code__(self) -> Any:
        """`torch.export` looks here."""
        return type(self.module).forward.__code__

    def original(self, *arguments: Any, **options: Any) -> Any:
        if self.patch is not None:
            return self.patch(*arguments, **options)
        return type(self.module).forward(self.module, *arguments, **options)

    def decline(
        self, reason: Exception, function: Callable[..., Any], *arguments: Any, **options: Any
    ) -> Any:
        """If the call itself is wrong, PyTorch raises its usual error, and there is nothing to add."""
        result = function(*arguments, **options)
        _warn(self.name, self.module, f"stays on PyTorch: {reason}")
        return result


def _bare_operands(x: Tensor, module: Any) -> tuple[Tensor, Tensor | None] | None:
    """The weight and bias, if a route would come down to one bare call. The host often bounds inference."""
    if is_observed() or is_transformed() or type(x) is not Tensor:
        return None
    # Attributes of a module are slow to find. One that is computed is not here, and takes the route.
    weight, bias, dtype = module._parameters.get("weight"), module._parameters.get("bias", False), x.dtype
    is_bare = (
        type(weight) is nn.Parameter
        and weight.dtype is dtype
        and dtype in FLOATS
        and (bias is None or (type(bias) is nn.Parameter and bias.dtype is dtype))
        and not (torch.is_grad_enabled() and torch._C._any_requires_grad(x, weight, bias))
        and not x.is_meta
    )
    return (weight, bias) if is_bare else None


class _Linear(_Forward):
    def __call__(self, input: Tensor) -> Any:
        try:
            if bare := _bare_operands(input, self.module):
                return tw.matmul(input, bare[0].t(), bias=bare[1], precision=precision_of(input, "matmul"))
            return _routes.linear(input, self.module.weight, self.module.bias)
        except REFUSALS as reason:
            return self.decline(reason, self.original, input)


class _QuantizedLinear(_Forward):
    def __init__(self, name: str, module: nn.Module, form: QuantizedMatmul) -> None:
        super().__init__(name, module)
        self.form, self.patch = form, None

    def __call__(self, input: Tensor) -> Any:
        bias = self.module.bias
        inputs: Any = () if bias is None else ((bias,), (), "bias", "acc + bias")
        return run(Product(self.form, input, self.module.weight, *inputs))


class _Conv(_Forward):
    def __call__(self, input: Tensor) -> Any:
        m = self.module
        try:
            if (bare := _bare_operands(input, m)) and _routes.keeps_layout(input, bare[0]):
                return tw.conv(
                    input,
                    bare[0],
                    stride=m.stride,
                    padding=m.padding,
                    dilation=m.dilation,
                    groups=m.groups,
                    bias=bare[1],
                    precision=precision_of(input, "conv"),
                )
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
    if forward is nn.Embedding.forward or forward is nn.Module.forward:
        return None
    if forward is nn.Linear.forward:
        return _Linear(name, module)
    is_stock_conv = forward in _CONVOLUTIONS and type(module)._conv_forward.__module__ == nn.Conv2d.__module__
    if is_stock_conv and module.padding_mode == "zeros":
        return _Conv(name, module)
    return _Watched(name, module)


def _align(model: nn.Module) -> None:
    """A weight mapped from a safetensors file may lie at an odd address, and every call would copy it."""
    for x in model.parameters():
        if type(x) is nn.Parameter and x.is_cpu and x.layout == torch.strided and x.data_ptr() % x.itemsize:
            x.data = x.data.clone()


def _quantize_layers(model: nn.Module, format: str) -> None:
    layers: dict[str, Any] = {}
    read_elsewhere: set[Tensor] = set()
    for name, module in model.named_modules():
        patch = vars(module).get("forward")
        is_stock = patch is None or (isinstance(patch, _Linear | _Watched) and patch.patch is None)
        if is_stock and _quantize.linear_weight(module) is not None and not _obstacle(module):
            layers[name] = module
        else:  # attention reads its output layer's weight without calling the layer
            read_elsewhere.update(module.parameters(recurse=isinstance(module, nn.MultiheadAttention)))
    made: dict[tuple[Tensor, type], Any] = {}  # tied layers stay tied
    for name, module in layers.items():
        if type(module.weight) is not nn.Parameter or module.weight in read_elsewhere:
            _warn(name, module, "keeps its weight: it is tied, computed, sharded or read by another layer")
        else:
            key = module.weight, type(module)
            made[key] = made.get(key) or _quantize.quantize(_quantize.linear_weight(module), format)
    # Nothing changes until every weight has been accepted.
    for name, module in layers.items():
        if found := made.get((module.weight, type(module))):
            _quantize.install(module, *found)
            module.forward = _QuantizedLinear(name, module, found[1])


def accelerate(model: Model, *, quantize: str | None = None) -> Model:
    """Makes the model's products and convolutions, forward and backward, run on tilewright, and returns it.

    The modules, their parameters and their hooks stay the same objects. For each layer that tilewright
    cannot serve there is an `UnservedWarning`, now or when a call shows it, and PyTorch goes on serving it.

    quantize: a format of `tilewright.quantize`, such as "q4g128", that replaces the linear layers' weights.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; it must be a torch.nn.Module")
    _align(model)
    if quantize is not None:
        _quantize_layers(model, quantize)
    for name, module in model.named_modules():
        if isinstance(vars(module).get("forward"), _Forward):
            continue
        if reason := _obstacle(module):
            _warn(name, module, f"stays on PyTorch: {reason}")
        elif forward := _forward_for(name, module):
            module.forward = forward
    return model
