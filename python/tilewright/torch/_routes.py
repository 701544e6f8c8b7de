"""PyTorch's own products, each as a call to tilewright with the same arguments, layout and precision.

What tilewright cannot serve raises one of REFUSALS, and is left to PyTorch.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import _C, Tensor

from ._functions import FLOATS, conv_form
from ._operators import run
from ._product import MATMUL, Form, Matmul, Product, is_channels_last

REFUSALS = (TypeError, ValueError, NotImplementedError)

# Other subclasses have their own idea of a product, and have never heard of tilewright's operators.
_CLASSES = {"Tensor", "Parameter", "FakeTensor", "FunctionalTensor", "DTensor", "AsyncCollectiveTensor"}


def check_tensor(x: Tensor) -> None:
    if type(x).__name__ not in _CLASSES:
        raise TypeError(f"an operand is a {type(x).__name__}")
    if x.dtype not in FLOATS:
        raise TypeError(f"an operand has type {x.dtype}, and not a real float of 16 bits or more")


@torch.compiler.assume_constant_result
def _allows_tf32(operation: str) -> bool:
    return _C._get_fp32_precision_getter("cuda", operation) == "tf32"


def precision_of(a: Tensor, operation: str) -> Any:
    """A program asks for tf32 through PyTorch's switches, one for "matmul" and one for "conv"."""
    return "tf32" if a.dtype is torch.float32 and a.is_cuda and _allows_tf32(operation) else "exact"


def keeps_layout(input: Tensor, weight: Tensor) -> bool:
    """Whether PyTorch would give a convolution's result its input's layout, as tilewright does."""
    if input.ndim != weight.ndim:
        return False
    if weight.ndim > 3 and is_channels_last(input):
        return True
    return input.is_contiguous() and not is_channels_last(weight)


def _product(form: Form, a: Tensor, b: Tensor, bias: Any = None, alpha: float = 1, beta: float = 1) -> Any:
    for x in (a, b) if bias is None else (a, b, bias):
        check_tensor(x)
        if x.dtype is not a.dtype and not torch.is_autocast_enabled(a.device.type):
            raise TypeError(f"the operands have types {a.dtype} and {x.dtype}")
    inputs: tuple[Any, Any, str, str] = (), (), "", "acc"
    if bias is None or beta == 0:
        if alpha != 1:
            inputs = (), (alpha,), "alpha", "acc * alpha"
    elif alpha == 1 and beta == 1:
        inputs = (bias,), (), "bias", "acc + bias"
    else:
        inputs = (bias,), (alpha, beta), "bias alpha beta", "acc * alpha + bias * beta"
    precision = precision_of(a, "matmul" if isinstance(form, Matmul) else "conv")
    return run(Product(form, a, b, *inputs, "", None, precision))


def matmul(input: Tensor, other: Tensor) -> Any:
    return _product(MATMUL, input, other)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    check_tensor(weight)
    return _product(MATMUL, input, weight.t(), bias)


def _added(
    ranks: tuple[int, int], input: Any, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1
) -> Any:
    """mm, bmm and mv, which broadcast nothing, and their forms that add `input`."""
    if (a.ndim, b.ndim) != ranks or a.shape[:-2] != b.shape[:-2]:
        raise ValueError(f"the operands have shapes {tuple(a.shape)} and {tuple(b.shape)}")
    return _product(MATMUL, a, b, input, alpha, beta)


mm, bmm, mv = (partial(_added, ranks, None) for ranks in ((2, 2), (3, 3), (2, 1)))
addmm, baddbmm, addmv = (partial(_added, ranks) for ranks in ((2, 2), (3, 3), (2, 1)))


def einsum(equation: str, a: Tensor, b: Tensor) -> Any:
    """Two operands, with a letter for each axis, and no sum but the product's own."""
    terms, _, result = equation.replace(" ", "").partition("->")
    left, right = terms.split(",")
    batch = [x for x in left if x in right and x in result]
    depth = [x for x in left if x in right and x not in result]
    rows, columns = [x for x in left if x not in right], [x for x in right if x not in left]
    sizes = dict(zip(left, a.shape, strict=False))
    simple = (len(sizes), len(set(right))) == (len(left), len(right)) == (a.ndim, b.ndim) and "." not in terms
    simple = simple and all(sizes.setdefault(x, size) == size for x, size in zip(right, b.shape, strict=True))
    if not simple or sorted(batch + rows + columns) != sorted(result):
        raise ValueError(f"the equation {equation!r} is not one plain product")

    def matrices(x: Tensor, letters: str, *groups: list[str]) -> Tensor:
        x = x.permute([letters.index(letter) for group in groups for letter in group])
        return x.reshape([torch.Size(sizes[letter] for letter in group).numel() for group in groups])

    order = batch + rows + columns
    product = matmul(matrices(a, left, batch, rows, depth), matrices(b, right, batch, depth, columns))
    return product.view([sizes[x] for x in order]).permute([order.index(x) for x in result])


def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Any:
    channels_last = weight.ndim > 3 and (is_channels_last(weight) or is_channels_last(input))
    output_padding = output_padding if transposed else None
    form = conv_form(input, weight, stride, padding, dilation, groups, output_padding, channels_last)
    if bias is not None and bias.shape != (form.shape[1],):
        raise ValueError(f"bias has shape {tuple(bias.shape)}, for {form.shape[1]} channels")
    return _product(form, input, weight, bias)


def convolution_backward(
    grad: Tensor, input: Tensor, weight: Tensor, _bias_shape: Any, *window_and_mask: Any
) -> Any:
    stride, padding, dilation, transposed, output_padding, groups, mask = window_and_mask
    form = conv_form(
        input, weight, stride, padding, dilation, groups, output_padding if transposed else None, False
    )
    operands = [form.gradient(bool(i), grad, input, weight, _product) if mask[i] else None for i in (0, 1)]
    return *operands, grad.sum([0, *range(2, grad.ndim)]) if mask[2] else None


def _any_batch(axes: int, input: Tensor, weight: Tensor, *rest: Any) -> Any:
    if weight.ndim != axes + 2 or type(weight).__name__ == "DTensor":
        raise TypeError(f"weight is a {type(weight).__name__} with {weight.ndim} axes")
    if input.ndim == axes + 1:
        return convolution(input.unsqueeze(0), weight, *rest).squeeze(0)
    return convolution(input, weight, *rest)


def conv(
    axes: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    return _any_batch(axes, input, weight, bias, stride, padding, dilation, False, 0, groups)


def conv_transpose(
    axes: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Any:
    return _any_batch(axes, input, weight, bias, stride, padding, dilation, True, output_padding, groups)


_METHODS: dict[str, Callable[..., Any]] = {
    "matmul": matmul,
    "mm": mm,
    "bmm": bmm,
    "mv": mv,
    "addmm": addmm,
    "baddbmm": baddbmm,
    "addmv": addmv,
}
ROUTES: dict[Any, Callable[..., Any]] = {
    **{getattr(owner, name): route for name, route in _METHODS.items() for owner in (torch, Tensor)},
    **{getattr(F, f"conv{axes}d"): partial(conv, axes) for axes in (1, 2, 3)},
    **{getattr(F, f"conv_transpose{axes}d"): partial(conv_transpose, axes) for axes in (1, 2, 3)},
    Tensor.__matmul__: matmul,
    F.linear: linear,
    torch.einsum: einsum,
    torch.convolution: convolution,
}
