"""tilewright's products as differentiable PyTorch functions."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

import torch
from torch import Tensor

from .._types import Padding, PerAxis
from ._operators import run
from ._product import MATMUL, Conv, Experts, Form, Product, Sides, is_channels_last

HALVES = (torch.float16, torch.bfloat16)
FLOATS = (*HALVES, torch.float32, torch.float64)


class Options(TypedDict, total=False):
    """These mean what they do in `tilewright.matmul`."""

    bias: Tensor | float | None
    c: Tensor | float | None
    epilogue: str | None
    inputs: Mapping[str, Tensor | float] | None
    epilogue2: str | None
    out_dtype: torch.dtype | None
    precision: Literal["exact", "tf32", "fast", "split"]


def _product(
    form: Form,
    a: Tensor,
    b: Tensor,
    bias: Tensor | float | None = None,
    c: Tensor | float | None = None,
    epilogue: str | None = None,
    inputs: Mapping[str, Tensor | float] | None = None,
    epilogue2: str | None = None,
    out_dtype: torch.dtype | None = None,
    precision: str = "exact",
) -> Any:
    if out_dtype is None and not (a.dtype in FLOATS and b.dtype in FLOATS):
        raise TypeError(f"the operands have types {a.dtype} and {b.dtype}, so out_dtype must be named")
    named = {name: value for name, value in (("bias", bias), ("c", c)) if value is not None}
    for name, value in (inputs or {}).items():
        if name in named or not name.isidentifier():
            raise ValueError(f"inputs has the name {name!r}; it must be an identifier, and be given once")
        named[name] = value
    if epilogue is None:
        epilogue = " + ".join(["acc", *(name for name in ("bias", "c") if name in named)])
    tensors = {name: value for name, value in named.items() if isinstance(value, Tensor)}
    scalars = {name: value for name, value in named.items() if not isinstance(value, Tensor)}
    values = list(tensors.values()), list(scalars.values()), " ".join([*tensors, *scalars])
    return run(Product(form, a, b, *values, epilogue, epilogue2 or "", out_dtype, precision))


def check_tensors(**operands: object) -> None:
    for name, value in operands.items():
        if not isinstance(value, Tensor):
            raise TypeError(f"{name} is a {type(value).__name__}; it must be a tensor")


def _check_experts(form: Experts, b: Tensor, options: Options) -> None:
    """What the library could not notice when autograd takes the product in steps."""
    check_tensors(**{name: x for name, x in zip(form._fields, form[:3], strict=False) if x is not None})
    if form.combine and (form.choices is None or options.get("epilogue2")):
        raise ValueError("combine is set; it needs choices, and allows no second output")
    if form.gate is not None and form.gate.shape != b.shape:
        raise ValueError(
            f"gate is {list(form.gate.shape)} and b is {list(b.shape)}; they must have one shape"
        )
    if form.gate is not None and "gate" in (options.get("inputs") or ()):
        raise ValueError("inputs has the name 'gate', which in a gated product stands for the gate's sums")


def _per_axis(name: str, value: Any, axes: int) -> Any:
    entries = (value,) if not isinstance(value, Sequence) else value
    if len(entries) not in (1, axes):
        raise ValueError(f"{name} is {value!r}; it needs an entry for each of the {axes} spatial axes")
    return entries if len(entries) == axes else [entries[0]] * axes


def conv_form(
    x: Tensor,
    w: Tensor,
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    groups: int,
    output_padding: PerAxis | None,
    channels_last: bool,
) -> Conv:
    """Giving an `output_padding` makes it transposed. Whatever else is wrong, the library will explain."""
    x_shape, w_shape = x.shape, w.shape
    axes, transposed = len(x_shape) - 2, output_padding is not None
    if not 1 <= axes <= 3 or len(w_shape) != len(x_shape):
        raise ValueError(f"x has {len(x_shape)} axes and w has {len(w_shape)}; both must have 3, 4 or 5")
    strides, dilations = _per_axis("stride", stride, axes), _per_axis("dilation", dilation, axes)
    pads = _per_axis("padding", [padding] if isinstance(padding, str) else padding, axes)
    extras: Sides = _per_axis("output_padding", output_padding or 0, axes)
    shape, before, after = [x_shape[0], w_shape[1] * groups if transposed else w_shape[0]], [], []
    for axis, pad in enumerate(pads):
        side, step = x_shape[axis + 2], max(strides[axis], 1)
        reach = dilations[axis] * (w_shape[axis + 2] - 1)
        if isinstance(pad, str):
            if pad != "valid" and (pad != "same" or transposed):
                raise ValueError(f"padding is {pad!r}; it must be numbers, 'valid' or, untransposed, 'same'")
            total = max(reach - (side - 1) % step, 0) if pad == "same" else 0
            pad = (total // 2, total - total // 2)
        first, last = pad if isinstance(pad, tuple | list) else (pad, pad)
        if transposed:
            side = (side - 1) * step + reach + extras[axis] - first - last + 1
        else:
            side = (side + first + last - reach - 1) // step + 1
        shape.append(side if side > 0 else 0)
        before.append(first)
        after.append(last)
    kind = "transposed" if transposed else "forward"
    return Conv(kind, strides, before, after, extras, dilations, groups, shape, channels_last)


def matmul(
    a: Tensor,
    b: Tensor,
    /,
    *,
    gate: Tensor | None = None,
    choices: Tensor | None = None,
    combine: bool = False,
    ends: Tensor | None = None,
    **options: Unpack[Options],
) -> Any:
    """`tilewright.matmul`, with gradients for the operands and for every tensor in the epilogue."""
    check_tensors(a=a, b=b)
    if gate is None and choices is None and ends is None and not combine:
        return _product(MATMUL, a, b, **options)
    form = Experts(gate, choices, ends, bool(combine))
    _check_experts(form, b, options)
    return _product(form, a, b, **options)


def conv(
    x: Tensor,
    w: Tensor,
    /,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    **options: Unpack[Options],
) -> Any:
    """`tilewright.conv`, with gradients. The result is channels-last if x is."""
    check_tensors(x=x, w=w)
    form = conv_form(x, w, stride, padding, dilation, groups, None, is_channels_last(x))
    return _product(form, x, w, **options)


def conv_transpose(
    x: Tensor,
    w: Tensor,
    /,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    **options: Unpack[Options],
) -> Any:
    """`tilewright.conv_transpose`, with gradients. The result is channels-last if x is."""
    check_tensors(x=x, w=w)
    form = conv_form(x, w, stride, padding, dilation, groups, output_padding, is_channels_last(x))
    return _product(form, x, w, **options)
