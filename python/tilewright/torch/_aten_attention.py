"""Recipes for the fused kernels among which `scaled_dot_product_attention` chooses.

Each result has the shape, layout and meaning of PyTorch's own, so either side may serve either pass.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .._core import attention, attention_backward
from ._attention import laid_out_as
from ._functions import HALVES
from ._recipes import Fill, NoProduct, Recipe

Options = Callable[[Tensor | None], dict[str, Any]]  # from the bias to tilewright's keywords

_LONGEST_HEAD = 256
_LSE_MULTIPLE = 32  # of the queries, in the efficient kernel's lse


@cache
def _is_hopper(device: torch.device) -> bool:
    return torch.cuda.get_device_capability(device) == (9, 0)


def _is_faster(q: Tensor, k: Tensor, v: Tensor) -> bool:
    """On a GPU, only Hopper's own routine is."""
    if q.is_cpu:
        return q.dtype is torch.float32 or q.dtype in HALVES
    steps = [n for x in (q, k, v) for n in (x.shape[3], *x.stride()[:3])]
    return q.dtype in HALVES and _is_hopper(q.device) and all(n % 8 == 0 for n in steps)


def _options(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    meets_last_key: bool = False,
) -> Options:
    """PyTorch's first query meets the first key. Only in CUDA's flash kernel does the last meet the last."""
    is_regular = all(x.ndim == 4 and x.dtype is q.dtype and x.numel() and x.stride(3) == 1 for x in (q, k, v))
    if dropout or not is_regular or max(q.shape[3], v.shape[3]) > _LONGEST_HEAD or not _is_faster(q, k, v):
        raise NoProduct
    if bias is not None and bias.dtype not in (q.dtype, torch.float32):
        raise TypeError(f"the mask has type {bias.dtype}")
    options: dict[str, Any] = {"scale": scale, "causal": is_causal}
    inputs = {}
    if is_causal and not meets_last_key and q.shape[2] != k.shape[2]:
        inputs["shift"] = k.shape[2] - q.shape[2]
        options = {"scale": scale, "mask": "col <= row - shift", "inputs": inputs}
    if bias is None:
        return lambda _: options
    return lambda bias: options | {"score": "acc + bias", "inputs": inputs | {"bias": bias}}


def _heads_inside(x: Tensor, width: int) -> Tensor:
    batch, heads, positions, _ = x.shape
    return x.new_empty(batch, positions, heads, width).transpose(1, 2)


def _attend(fill: Fill, q: Tensor, k: Tensor, v: Tensor, y: Tensor, lse: Any, options: Any) -> None:
    """Where a bias hides every key, PyTorch's backward kernels need an lse that is finite."""
    fill(attention, q, k, v, out=y, out2=lse, **options)
    if lse is not None and "score" in options:
        lse.nan_to_num_(math.nan, math.inf, 0)


def _seeds(q: Tensor, dtype: torch.dtype = torch.int64, first_shape: tuple[int, ...] = ()) -> Any:
    """The state of a dropout that there is not."""
    return q.new_empty(first_shape, dtype=dtype), q.new_empty((), dtype=dtype)


# ---- Forward ----


def on_cpu(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float = 0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Recipe:
    options = _options(q, k, v, attn_mask, dropout, is_causal, scale)
    batch, heads, queries, _ = q.shape

    def recipe(fill: Fill, q: Tensor, k: Tensor, v: Tensor, *_: Any, attn_mask: Any = None, **__: Any) -> Any:
        y, lse = torch.empty_like(q), q.new_empty(batch, queries, heads, dtype=torch.float32).transpose(1, 2)
        _attend(fill, q, k, v, y, lse, options(attn_mask))
        return y, lse

    return recipe


def flash(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float = 0,
    is_causal: bool = False,
    debugs: bool = False,
    *,
    scale: float | None = None,
) -> Recipe:
    options = _options(q, k, v, None, dropout or debugs, is_causal, scale, meets_last_key=True)(None)
    lse_shape, lengths = q.shape[:3], (q.shape[2], k.shape[2])

    def recipe(fill: Fill, q: Tensor, k: Tensor, v: Tensor, *_: Any, **__: Any) -> Any:
        y, lse = torch.empty_like(q), q.new_empty(lse_shape, dtype=torch.float32)
        _attend(fill, q, k, v, y, lse, options)
        return y, lse, None, None, *lengths, *_seeds(q, torch.uint64, (2,)), q.new_empty(0)

    return recipe


def cudnn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    trains: bool,
    dropout: float = 0,
    is_causal: bool = False,
    debugs: bool = False,
    *,
    scale: float | None = None,
) -> Recipe:
    options = _options(q, k, v, bias, dropout or debugs, is_causal, scale)
    lse_shape, lengths, width = q.shape[:3], (q.shape[2], k.shape[2]), v.shape[3]
    is_like_q = width == q.shape[3]

    def recipe(fill: Fill, q: Tensor, k: Tensor, v: Tensor, bias: Any, *_: Any, **__: Any) -> Any:
        y = torch.empty_like(q) if is_like_q else laid_out_as(q, width, q.dtype)
        lse = q.new_empty(lse_shape, dtype=torch.float32) if trains else None
        _attend(fill, q, k, v, y, lse, options(bias))
        if lse is None:
            return y, None, None, None, *lengths, None, None, None
        return y, lse.unsqueeze(3), None, None, *lengths, *_seeds(q), None

    return recipe


def efficient(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    trains: bool,
    dropout: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Recipe:
    options, queries = _options(q, k, v, bias, dropout, is_causal, scale), q.shape[2]
    lse_shape = *q.shape[:2], queries + -queries % _LSE_MULTIPLE if trains else 0

    def recipe(fill: Fill, q: Tensor, k: Tensor, v: Tensor, bias: Any, *_: Any, **__: Any) -> Any:
        y, lse = _heads_inside(q, v.shape[3]), q.new_full(lse_shape, math.inf, dtype=torch.float32)
        _attend(fill, q, k, v, y, lse[..., :queries] if trains else None, options(bias))
        return y, lse, *_seeds(q)

    return recipe


# ---- Backward. Each operator's first arguments are dy, q, k and v. ----


def _differentiate(fill: Fill, tensors: Any, y: Tensor, lse: Tensor, options: Any, heads_inside: bool) -> Any:
    out = tuple(_heads_inside(x, x.shape[3]) if heads_inside else torch.empty_like(x) for x in tensors[1:4])
    fill(attention_backward, *tensors[:4], y, lse, out=out, **options)
    return out


def on_cpu_backward(*arguments: Any, attn_mask: Tensor | None = None, scale: float | None = None) -> Recipe:
    _, q, k, v, _, _, dropout, is_causal = arguments
    options = _options(q, k, v, attn_mask, dropout, is_causal, scale)
    return lambda fill, *x, attn_mask=None, **_: _differentiate(fill, x, x[4], x[5], options(attn_mask), True)


def flash_backward(*arguments: Any, scale: float | None = None) -> Recipe:
    _, q, k, v, *_, dropout, is_causal, _, _ = arguments
    options = _options(q, k, v, None, dropout, is_causal, scale, meets_last_key=True)(None)
    return lambda fill, *x, **_: _differentiate(fill, x, x[4], x[5], options, False)


def cudnn_backward(*arguments: Any, scale: float | None = None) -> Recipe:
    _, q, k, v, _, _, _, _, bias, *_, dropout, is_causal = arguments
    options, lse_shape = _options(q, k, v, bias, dropout, is_causal, scale), q.shape[:3]
    return lambda fill, *x, **_: _differentiate(fill, x, x[4], x[5].view(lse_shape), options(x[8]), False)


def efficient_backward(*arguments: Any, scale: float | None = None) -> Recipe:
    _, q, k, v, bias, _, _, _, _, dropout, wanted, *rest = arguments
    if bias is not None and wanted[3]:
        raise NoProduct
    options, queries = _options(q, k, v, bias, dropout, any(rest), scale), q.shape[2]
    return lambda fill, *x, **_: (
        *_differentiate(fill, x, x[5], x[6][..., :queries], options(x[4]), True),
        None,
    )


MAKERS: dict[str, Callable[..., Recipe]] = {
    "_scaled_dot_product_flash_attention_for_cpu": on_cpu,
    "_scaled_dot_product_flash_attention_for_cpu_backward": on_cpu_backward,
    "_scaled_dot_product_flash_attention": flash,
    "_scaled_dot_product_flash_attention_backward": flash_backward,
    "_scaled_dot_product_cudnn_attention": cudnn,
    "_scaled_dot_product_cudnn_attention_backward": cudnn_backward,
    "_scaled_dot_product_efficient_attention": efficient,
    "_scaled_dot_product_efficient_attention_backward": efficient_backward,
}
