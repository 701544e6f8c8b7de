"""A tensor that holds quantized bytes, and has the shape and type of the float matrices that they stand for.

Products read the bytes. Any other operation reads the decoded values. A write cannot be rounded into the
bytes, since a change of under half a step would vanish, so it makes the weight an ordinary float tensor.
"""

from contextlib import nullcontext
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import _C, Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

import tilewright as tw

from .. import _core
from ._functions import FLOATS
from ._operators import is_transformed, operator_call, run
from ._product import Product, QuantizedMatmul, transpose
from ._threads import share_threads

aten = torch.ops.aten


def keys_of(format: str) -> list[str]:
    """All of a format but its order, which belongs to the device and changes no value."""
    return [key for key in format.split() if not key.startswith("order=")]


def size_of(form: QuantizedMatmul) -> int:
    return _core.quantized_size((form.format, tuple(form.shape), form.transposed))


def _fastest(form: QuantizedMatmul, device: torch.device) -> QuantizedMatmul:
    like = torch.empty(1, device=device)
    if like.is_meta or type(like) is not Tensor:  # a compiler's stand-in
        return form
    return form._replace(format=_core.fastest_format(" ".join(keys_of(form.format)), like, None))


def _strides(form: QuantizedMatmul) -> tuple[int, ...]:
    *stack, rows, cols = form.shape
    return *[rows * cols] * len(stack), *((1, rows) if form.transposed else (cols, 1))


class QuantizedWeight(Tensor):
    codes: Tensor  # all of the bytes, with the scales, as int8
    form: QuantizedMatmul
    is_alias = False  # it shares another weight's bytes
    data_of: "QuantizedWeight | None" = None  # the weight whose `.data` it is

    @staticmethod
    def __new__(cls: Any, codes: Tensor, form: QuantizedMatmul, dtype: torch.dtype) -> Any:
        return Tensor._make_wrapper_subclass(
            cls, form.shape, _strides(form), dtype=dtype, device=codes.device
        )

    def __init__(self, codes: Tensor, form: QuantizedMatmul, dtype: torch.dtype) -> None:
        self.codes, self.form = codes, form._replace(shape=tuple(form.shape))
        self._fields = (*self.form, dtype)
        self._size, self._strides = torch.Size(form.shape), _strides(form)

    @staticmethod
    def of(values: Tensor, format: str, transposed: bool) -> "QuantizedWeight":
        """Rounds a matrix, or a stack of them, along its rows or, if `transposed`, along its columns."""
        form = QuantizedMatmul(format, tuple(values.shape), transposed)
        if values.is_meta:
            return QuantizedWeight(values.new_empty(size_of(form), dtype=torch.int8), form, values.dtype)
        q = tw.quantize(values.detach().mT if transposed else values.detach(), format)
        return QuantizedWeight(q.data.view(torch.int8), form._replace(format=q.format), values.dtype)

    @cached_property
    def operand(self) -> tw.Quantized:
        return self.form.operand(self.codes)

    @cached_property
    def transposed_operand(self) -> tw.Quantized:
        return self.operand.T

    def codes_in(self, form: QuantizedMatmul, device: torch.device) -> Tensor:
        """The bytes on that device, in that form's order. They are copied only if they must be."""
        codes = self.codes.to(device)
        if ("order=tiles" in form.format) == ("order=tiles" in self.form.format):
            return codes
        return tw.quantize(self.form.operand(codes), form.format).data.view(torch.int8)

    def placed(self, device: torch.device) -> "QuantizedWeight":
        """The same values on that device, in the order that it reads fastest."""
        form = _fastest(self.form, device)
        return QuantizedWeight(self.codes_in(form, device), form, self.dtype)

    def dequantize(self) -> Tensor:
        """The values, as an ordinary tensor."""
        return _decode(self.codes, *self._fields)

    # A compiled graph asks for these at every call, and `__torch_function__` would be a slow way to them.

    def size(self, dim: Any = None) -> Any:
        return self._size if dim is None else self._size[dim]

    def stride(self, dim: Any = None) -> Any:
        return self._strides if dim is None else self._strides[dim]

    # ---- Copies ----

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        return ["codes"], self._fields

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], fields: Any, *_: Any) -> "QuantizedWeight":
        return QuantizedWeight(inner["codes"], QuantizedMatmul(*fields[:3]), fields[3])

    def __reduce_ex__(self, protocol: Any) -> Any:
        return restore, (self.codes, *self._fields, isinstance(self, nn.Parameter))

    def __deepcopy__(self, memo: Any) -> Tensor:
        return restore(self.codes.clone(), *self._fields, isinstance(self, nn.Parameter))

    def __repr__(self) -> str:  # type: ignore[override]
        return f"QuantizedWeight({self.form.format!r}, {list(self.shape)}, {self.dtype}, {self.device})"

    # ---- Operations ----

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if not options:
            if function is F.linear and _is_direct(*arguments):
                return _linear(*arguments)
            if function in _MATMULS and _is_direct(*arguments):
                return run(_product(arguments[1].form, *arguments))
            if function is torch.addmm and len(arguments) == 3:
                bias, x, weight = arguments
                if _is_direct(x, weight, bias) and x.ndim == 2:
                    return run(_product(weight.form, x, weight, bias))
        with _C.DisableTorchFunctionSubclass():
            if torch.compiler.is_compiling():
                return function(*arguments, **(options or {}))
            return _call(function, arguments, options or {})

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operator: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        rule = _RULES.get(operator, operator.decompose)
        is_nested = any(type(x) is Tensor and x.is_nested for x in arguments)
        if not is_nested and (result := rule(*arguments, **options)) is not NotImplemented:
            return result
        for index, formal in enumerate(operator._schema.arguments):
            actual = arguments[index] if index < len(arguments) else options.get(formal.name)
            if formal.is_write and any(isinstance(x, cls) for x in tree_leaves(actual)):
                raise _unwritable(operator)
        with _as_view_of(arguments[0]) if operator.is_view else nullcontext():
            arguments, options = tree_map_only(cls, cls.dequantize, (arguments, options))
        return operator(*arguments, **options)


def restore(
    codes: Tensor, format: str, shape: Any, transposed: bool, dtype: Any, is_parameter: bool
) -> Tensor:
    """Pickles name this function."""
    weight = QuantizedWeight(codes, QuantizedMatmul(format, shape, transposed), dtype)
    return nn.Parameter(weight, requires_grad=False) if is_parameter else weight


@torch.library.custom_op("tilewright::dequantize", mutates_args=())
def _decode(codes: Tensor, format: str, shape: list[int], transposed: bool, dtype: torch.dtype) -> Tensor:
    q = tw.Quantized(codes, format, tuple(shape), transposed)
    values = tw.dequantize(q.T if transposed else q, dtype="f32" if dtype is torch.float64 else dtype).to(
        dtype
    )
    return values.mT if transposed else values


@_decode.register_fake
def _(codes: Tensor, format: str, shape: list[int], transposed: bool, dtype: torch.dtype) -> Tensor:
    return codes.new_empty_strided(shape, _strides(QuantizedMatmul(format, shape, transposed)), dtype=dtype)


# ---- A layer's product, without the dispatcher: a decode step is bound by the host ----

_MATMULS = (torch.matmul, Tensor.matmul, Tensor.__matmul__)


def _is_direct(x: Any, weight: Any, bias: Any = None) -> bool:
    """Modes, transforms and other subclasses expect PyTorch's own operators."""
    return (
        type(weight) is QuantizedWeight
        and len(weight.form.shape) == 2
        and type(x) is Tensor
        and x.dtype in FLOATS
        and not x.is_nested
        and x.layout is torch.strided
        and (bias is None or type(bias) is nn.Parameter or type(bias) is Tensor)
        and not is_transformed()
        and (torch.compiler.is_dynamo_compiling() or not _C._len_torch_dispatch_stack())
    )


def _product(
    form: QuantizedMatmul, x: Tensor, weight: QuantizedWeight, bias: Tensor | None = None
) -> Product:
    inputs: Any = () if bias is None else ((bias,), (), "bias", "acc + bias")
    return Product(form, x, weight.codes, *inputs)


def _linear(x: Tensor, weight: QuantizedWeight, bias: Tensor | None = None) -> Any:
    if (
        torch.compiler.is_dynamo_compiling()
        or _C._is_any_autocast_enabled()
        or (torch.is_grad_enabled() and _C._any_requires_grad(x, bias))
        or x.is_meta
    ):
        return run(_product(transpose(weight.form), x, weight, bias))
    if x.is_cpu:
        share_threads()
    return tw.matmul(x, weight.transposed_operand, bias=bias)


# ---- Writes, and other calls that mean more than their operators ----

_WRITERS = {"__setitem__", *(f"__i{verb}__" for verb in ("add", "sub", "mul", "div", "truediv", "pow"))}
_READERS_OF_MEMORY = {"tolist", "numpy", "__array__", "__dlpack__"}
_GET_DATA, _SET_DATA = _C.TensorBase.data.__get__, _C.TensorBase.data.__set__  # type: ignore[attr-defined]
_SET_REQUIRES_GRAD = _C.TensorBase.requires_grad.__set__  # type: ignore[attr-defined]
_NO_MEMORY = "this is a quantized weight's data, which has no floats in memory; use weight.dequantize()"


def _unwritable(function: Any) -> Exception:
    return RuntimeError(
        f"{getattr(function, '__name__', function)} cannot write to a quantized weight or to a view of one; "
        "first make the weight a float one, with weight.data = weight.dequantize()"
    )


def _written_by(function: Any, arguments: Any, options: dict[str, Any]) -> Any:
    """The tensor, or the sequence of them, that a call writes to or marks for training."""
    name = getattr(function, "__name__", "").partition(".")[0]  # an operator's ends with its overload
    if name == "requires_grad_" or function == _SET_REQUIRES_GRAD:
        return arguments[0] if all([*arguments[1:], *options.values()]) else None
    is_in_place = name.endswith("_") and not name.endswith("__") and name != "detach_"
    if is_in_place or name in _WRITERS or options.get("inplace"):
        return arguments[0] if arguments else options.get("tensor", options.get("input"))
    return options.get("out")


def become(weight: Tensor, values: Tensor) -> None:
    """Changes the object itself, so tied layers and optimizers follow.

    This is torch.utils.swap_tensors, but that refuses a tensor which a graph or a compiler has seen."""
    other = nn.Parameter(values, requires_grad=False) if isinstance(weight, nn.Parameter) else values.detach()
    weight.__class__, other.__class__ = other.__class__, weight.__class__
    weight.__dict__, other.__dict__ = other.__dict__, weight.__dict__
    _C._swap_tensor_impl(weight, other)


def _make_float(weight: QuantizedWeight, function: Any) -> None:
    if (owner := weight.data_of) is not None:
        if type(owner) is QuantizedWeight:
            _make_float(owner, function)
        become(weight, owner.data)
    elif weight.is_alias and not isinstance(weight, nn.Parameter):
        raise _unwritable(function)
    else:
        with _as_view_of(weight):
            become(weight, weight.dequantize().contiguous())


def _are_alike(a: Any, b: Any) -> bool:
    """Whether b's bytes can stand in a's place."""
    return (
        type(a) is type(b) is QuantizedWeight
        and a.form[1:] == b.form[1:]
        and set(keys_of(a.form.format)) == set(keys_of(b.form.format))
    )


def _call(function: Any, arguments: Any, options: dict[str, Any]) -> Any:
    if function == _SET_DATA and type(arguments[0]) is QuantizedWeight:
        weight, values = arguments
        return become(weight, values.clone() if type(values) is _DecodedView else values)
    if function is Tensor.share_memory_ and type(arguments[0]) is QuantizedWeight:
        arguments[0].codes.share_memory_()
        return arguments[0]
    if getattr(function, "__name__", "") in _READERS_OF_MEMORY and type(arguments[0]) is QuantizedWeight:
        return function(arguments[0].dequantize(), *arguments[1:], **options)
    targets = _written_by(function, arguments, options)
    for written in targets if isinstance(targets, tuple | list) else [targets]:
        if type(written) is _DecodedView:
            raise _unwritable(function)
        if type(written) is QuantizedWeight and not (function is Tensor.copy_ and _are_alike(*arguments[:2])):
            _make_float(written, function)
    result = function(*arguments, **options)
    if function == _GET_DATA and type(result) is QuantizedWeight:
        result.data_of = arguments[0]
        # `other.data = result` cannot be intercepted, and would leave a float tensor that reads address 0.
        _C._set_storage_data_ptr_access_error_msg(result.untyped_storage()._cdata, _NO_MEMORY)
    if function in (_GET_DATA, Tensor.detach) and type(arguments[0]) is _DecodedView:
        return result.as_subclass(_DecodedView)
    return type(result)(map(_guarded, result)) if type(result) in (tuple, list) else _guarded(result)


class _DecodedView(Tensor):
    """A slice or a reshaping of a quantized weight. It is a copy, so a write to it would be lost."""

    def __format__(self, specification: str) -> str:
        return format(self.clone(), specification)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        with _C.DisableTorchFunctionSubclass():
            return _call(function, arguments, options or {})


def _guarded(x: Any) -> Any:
    is_decoded_view = type(x) is Tensor and isinstance(x._base, QuantizedWeight | _DecodedView)
    return x.as_subclass(_DecodedView) if is_decoded_view else x


# ---- The operators that need no decoding. NotImplemented asks for it. ----


def _as_view_of(weight: Tensor) -> Any:
    """PyTorch insists that a view be an inference tensor only if its base is one."""
    return (
        torch.inference_mode(False)
        if torch.is_inference_mode_enabled() and not weight.is_inference()
        else nullcontext()
    )


def _alias(weight: QuantizedWeight, transposes: bool = False) -> Tensor:
    with _as_view_of(weight):
        alias = QuantizedWeight(
            weight.codes, transpose(weight.form) if transposes else weight.form, weight.dtype
        )
    alias.is_alias = True
    return alias


def _permute(weight: QuantizedWeight, axes: list[int]) -> Any:
    """A stack's own axis must stay first."""
    rank = len(weight.form.shape)
    order = [axis % rank for axis in axes]
    if sorted(order) != list(range(rank)) or any(order[:-2]):
        return NotImplemented
    return _alias(weight, order[-2] > order[-1])


def _exchange(weight: QuantizedWeight, first: int, second: int) -> Any:
    axes = list(range(len(weight.form.shape)))
    axes[first], axes[second] = axes[second], axes[first]
    return _permute(weight, axes)


def _same_shape(weight: QuantizedWeight, shape: list[int], **_: Any) -> Any:
    return _alias(weight) if tuple(shape) == weight.form.shape else NotImplemented


def _to_copy(weight: QuantizedWeight, dtype: Any = None, device: Any = None, **options: Any) -> Any:
    dtype, device = dtype or weight.dtype, device or weight.device
    changes_layout = options.get("memory_format") is torch.contiguous_format and weight.form.transposed
    if dtype not in FLOATS or changes_layout:
        return NotImplemented
    moved = weight if device == weight.device else weight.placed(device)
    return QuantizedWeight(
        moved.codes.clone() if moved.codes is weight.codes else moved.codes, moved.form, dtype
    )


def _empty_like(weight: QuantizedWeight, device: Any = None, **options: Any) -> Any:
    """`to_empty` is told apart by its naming a device alone. Other callers mean to fill the result."""
    if device is None or options.get("dtype") is not None:
        return NotImplemented
    form = _fastest(weight.form, device)
    return QuantizedWeight(torch.empty(size_of(form), dtype=torch.int8, device=device), form, weight.dtype)


def _copy(target: Tensor, source: Tensor, non_blocking: bool = False) -> Any:
    if type(target) is not QuantizedWeight:
        return NotImplemented
    if _are_alike(target, source):
        if not target.is_meta:
            target.codes.copy_(source.codes_in(target.form, target.device))  # type: ignore[attr-defined]
        return target
    # DistributedDataParallel starts by copying the first process's values over every parameter.
    return target if torch.equal(target.dequantize(), source) else NotImplemented


def _addmm(bias: Any, a: Any, b: Any, *, beta: float = 1, alpha: float = 1) -> Any:
    if type(a) is QuantizedWeight and type(b) is not QuantizedWeight and bias is None:
        result = _addmm(None, b.T, _alias(a, True))
        return result if result is NotImplemented else result.T.contiguous()
    is_plain = type(a) is not QuantizedWeight and type(bias) is not QuantizedWeight and beta == alpha == 1
    if not (is_plain and a.dtype in FLOATS and a.layout is torch.strided and a.ndim == 2):
        return NotImplemented
    operator, arguments = operator_call(_product(b.form, a, b, bias))
    return operator(*arguments)


_RULES: dict[Any, Any] = {
    aten.detach.default: _alias,
    aten.alias.default: _alias,
    aten.view.default: _same_shape,
    aten.expand.default: _same_shape,
    aten.t.default: lambda weight: _permute(weight, [1, 0]),
    aten.transpose.int: _exchange,
    aten.permute.default: _permute,
    aten._to_copy.default: _to_copy,
    aten.empty_like.default: _empty_like,
    aten.copy_.default: _copy,
    aten.mm.default: lambda a, b: _addmm(None, a, b),
    aten.addmm.default: _addmm,
}
