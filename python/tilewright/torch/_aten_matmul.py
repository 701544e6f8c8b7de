"""Recipes for PyTorch's matrix and vector products."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._core import matmul
from ._functions import FLOATS, HALVES
from ._recipes import Fill, NoProduct, Recipe, allocator, precision_for

Ranks = tuple[int, int]

_GROUPED_ROW_BYTES = 16  # PyTorch pads the rows of a grouped product's result to a multiple of this


def _result_shape(ranks: Ranks, a: Tensor, b: Tensor) -> tuple[int, ...]:
    """Unlike `tilewright.matmul`, these operators broadcast nothing."""
    if (a.ndim, b.ndim) != ranks or a.shape[:-2] != b.shape[:-2] or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"the operands have shapes {tuple(a.shape)} and {tuple(b.shape)}")
    return (*a.shape[:-1], *b.shape[1:][-1:])


def _result_type(a: Tensor, b: Tensor, out_dtype: torch.dtype | None) -> torch.dtype:
    if a.dtype is not b.dtype or a.dtype not in FLOATS:
        raise TypeError(f"the operands have types {a.dtype} and {b.dtype}")
    if out_dtype is None:
        return a.dtype
    if not a.is_cuda or not (out_dtype is a.dtype or (out_dtype is torch.float32 and a.dtype in HALVES)):
        raise TypeError(f"out_dtype is {out_dtype}, for operands of type {a.dtype} on {a.device}")
    return out_dtype


def _check_out(out: Tensor | None, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    """An empty one will be resized."""
    if out is not None and (out.dtype is not dtype or (out.shape != shape and out.numel())):
        raise ValueError(f"out is {out.dtype} {tuple(out.shape)}, and the result {dtype} {shape}")


def _resized(out: Tensor, shape: tuple[int, ...]) -> Tensor:
    return out if out.shape == shape else out.resize_(shape)


def multiply(
    ranks: Ranks, a: Tensor, b: Tensor, out_dtype: torch.dtype | None = None, *, out: Tensor | None = None
) -> Recipe:
    dtype, shape = _result_type(a, b, out_dtype), _result_shape(ranks, a, b)
    _check_out(out, shape, dtype)
    new, precision = allocator(shape, dtype, a.device), precision_for(a, is_conv=False)

    def recipe(fill: Fill, a: Tensor, b: Tensor, _dtype: Any = None, out: Tensor | None = None) -> Tensor:
        out = new() if out is None else _resized(out, shape)
        fill(matmul, a, b, out=out, precision=precision())
        return out

    return recipe


def dot(a: Tensor, b: Tensor) -> Recipe:
    product = multiply((1, 1), a, b)

    def recipe(fill: Fill, a: Tensor, b: Tensor) -> Any:
        # Forward-mode autograd's zeros have no memory. PyTorch gives them some for every other product.
        if a._is_zerotensor() or b._is_zerotensor():
            raise NoProduct
        return product(fill, a, b)

    return recipe


def _epilogue(alpha: float, beta: float) -> tuple[str, dict[str, float]]:
    """With its scalars. A term whose factor is 0 is not read, so a NaN in it does not spread."""
    if alpha == 0:
        raise NoProduct
    text, scalars = ("acc", {}) if alpha == 1 else ("acc * alpha", {"alpha": float(alpha)})
    if beta == 0:
        return text, scalars
    if beta == 1:
        return f"{text} + bias", scalars
    return f"{text} + bias * beta", scalars | {"beta": float(beta)}


def multiply_add(
    ranks: Ranks,
    c: Tensor,
    a: Tensor,
    b: Tensor,
    out_dtype: torch.dtype | None = None,
    *,
    beta: float = 1,
    alpha: float = 1,
    out: Tensor | None = None,
    activation: str = "",
) -> Recipe:
    dtype, shape = _result_type(a, b, out_dtype), _result_shape(ranks, a, b)
    sides = zip(reversed(c.shape), reversed(shape), strict=False)
    broadcasts = c.ndim <= len(shape) and all(side in (1, wanted) for side, wanted in sides)
    if c.dtype not in (dtype, a.dtype) or not broadcasts:
        raise ValueError(f"input is {c.dtype} {tuple(c.shape)}, and the result {dtype} {shape}")
    _check_out(out, shape, dtype)
    text, scalars = _epilogue(alpha, beta)
    epilogue, inputs, reads_c = f"{activation}({text})" if activation else text, scalars or None, beta != 0
    new, precision = allocator(shape, dtype, a.device), precision_for(a, is_conv=False)

    def recipe(fill: Fill, c: Tensor, a: Tensor, b: Tensor, _dtype: Any = None, **options: Any) -> Tensor:
        out = _resized(options["out"], shape) if "out" in options else new()
        bias = c if reads_c else None
        fill(matmul, a, b, out=out, bias=bias, epilogue=epilogue, inputs=inputs, precision=precision())
        return out

    return recipe


def multiply_add_in_place(ranks: Ranks, c: Tensor, a: Tensor, b: Tensor, **factors: Any) -> Recipe:
    if c.shape != _result_shape(ranks, a, b):  # as `out`, an empty one would be resized
        raise ValueError(f"input has shape {tuple(c.shape)}, which is not the result's")
    recipe = multiply_add(ranks, c, a, b, **factors)
    return lambda fill, c, a, b, **_: recipe(fill, c, a, b, out=c)


def addmm_activation(c: Tensor, a: Tensor, b: Tensor, *, use_gelu: bool = False, **options: Any) -> Recipe:
    """The fast path of `nn.TransformerEncoderLayer`. On CUDA, PyTorch's GELU here is the approximate one."""
    activation = "relu" if not use_gelu else "gelu_tanh" if a.is_cuda else "gelu"
    return multiply_add((2, 2), c, a, b, activation=activation, **options)


def _grouped_shape(a: Tensor, b: Tensor, ends: Tensor) -> tuple[int, ...]:
    """Of a stack and a matrix, the matrix's rows or columns are in groups. Of two matrices, k is."""
    stacks = [len(x) for x in (a, b) if x.ndim == 3]
    is_valid = {a.ndim, b.ndim} in ({2}, {2, 3}) and a.shape[-1] == b.shape[-2]
    if not is_valid or ends.ndim != 1 or ends.dtype is not torch.int32 or stacks not in ([], [len(ends)]):
        shapes = ", ".join(str(tuple(x.shape)) for x in (a, b, ends))
        raise ValueError(f"the operands and offs have shapes {shapes}, and offs is {ends.dtype}")
    return (*(() if stacks else ends.shape), a.shape[-2], b.shape[-1])


def grouped(a: Tensor, b: Tensor, offs: Tensor | None = None, bias: Any = None, dtype: Any = None) -> Recipe:
    if a.dtype is torch.float64 or bias is not None or dtype not in (None, a.dtype):
        raise TypeError("it has f64 operands, a bias, or a result of another type")
    dtype = _result_type(a, b, None)
    shape = _result_shape((3, 3), a, b) if offs is None else _grouped_shape(a, b, offs)
    pitch = shape[-1] + -shape[-1] % (_GROUPED_ROW_BYTES // dtype.itemsize)
    strides = (shape[-2] * pitch, pitch, 1)[-len(shape) :]
    precision, ranks = precision_for(a, is_conv=False), (a.ndim, b.ndim)
    experts = shape[0] if ranks == (2, 2) else None

    def recipe(fill: Fill, a: Tensor, b: Tensor, offs: Tensor | None = None, *_: Any) -> Tensor:
        out = torch.empty_strided(shape, strides, dtype=dtype, device=a.device)
        left, right, result = (b.T, a.mT, out.T) if ranks == (3, 2) else (a.T if experts else a, b, out)
        fill(matmul, left, right, ends=offs, experts=experts, out=result, precision=precision())
        return out

    return recipe


def _overloads(names: str, maker: Callable[..., Recipe], *ranks: int) -> dict[str, Callable[..., Recipe]]:
    return dict.fromkeys(names.split(), partial(maker, ranks))


# PyTorch builds mv, addbmm, matmul, linear, einsum, tensordot and the rest from these.
MAKERS: dict[str, Callable[..., Recipe]] = {
    **_overloads("mm mm.out mm.dtype mm.dtype_out", multiply, 2, 2),
    **_overloads("bmm bmm.out bmm.dtype bmm.dtype_out", multiply, 3, 3),
    **_overloads("addmm addmm.out addmm.dtype addmm.dtype_out", multiply_add, 2, 2),
    **_overloads("baddbmm baddbmm.out baddbmm.dtype baddbmm.dtype_out", multiply_add, 3, 3),
    **_overloads("addmv addmv.out", multiply_add, 2, 1),
    **_overloads("addmm_", multiply_add_in_place, 2, 2),
    **_overloads("baddbmm_", multiply_add_in_place, 3, 3),
    **_overloads("addmv_", multiply_add_in_place, 2, 1),
    "dot": dot,
    "vdot": dot,
    "_grouped_mm": grouped,
    "_addmm_activation": addmm_activation,
    "_addmm_activation.out": addmm_activation,
}
