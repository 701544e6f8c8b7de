"""A recipe is what is left to do at each call of one of PyTorch's operators, once its signature is checked.

The host bounds most eager steps, so whatever follows from shapes, strides and types is worked out once. A
recipe's maker takes the operator's arguments. It raises TypeError or ValueError for whatever PyTorch should
answer itself, its own errors included. The recipe takes `fill` and the same arguments, and keeps no tensor.

`fill(operation, *operands, out=..., **options)` runs one of tilewright's products, or in warming plans it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import _C, Tensor

from ._product import memory_order
from ._setting import f32_precision

Fill = Callable[..., Any]
Recipe = Callable[..., Any]


class NoProduct(ValueError):
    """The call multiplies nothing, or is attention that PyTorch does better, so it is worth no warning."""


def allocator(
    shape: Sequence[int], dtype: torch.dtype, device: torch.device, channels_last: bool = False
) -> Callable[[], Tensor]:
    """Inductor's allocators take half the time of `torch.empty`, but know only the current device."""
    order = memory_order(len(shape), channels_last)
    shape, strides = tuple(shape), torch.empty_permuted(shape, order, device="meta").stride()
    quick: Any = _C._dynamo.guards
    if device.type == "cpu":
        return partial(quick._empty_strided_cpu, shape, strides, dtype)
    if device.index == _C._cuda_getDevice():
        return partial(quick._empty_strided_cuda, shape, strides, dtype)
    return partial(torch.empty_strided, shape, strides, dtype=dtype, device=device)


def precision_for(x: Tensor, is_conv: bool) -> Callable[[], str | None]:
    return partial(f32_precision, x.is_cuda, is_conv) if x.dtype is torch.float32 else lambda: None
