"""Attention as a differentiable function, and its two operators with their rules."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import _C, Tensor
from torch.autograd.function import once_differentiable

from .. import _core
from ._functions import check_tensors
from ._operators import LIBRARY, PLAIN, is_observed, refuse_transforms
from ._threads import share_threads

_SCHEMA = (
    "Tensor q, Tensor k, Tensor v, Tensor[] tensors, Scalar[]? integers, Scalar[]? reals, str lists, "
    "str inputs, bool causal, float? scale, str? score, str? mask, bool batch_invariant, ScalarType? dtype"
)
_NARROWEST_HEAD = 8  # that every routine reads quickly


def laid_out_as(x: Tensor, width: int, dtype: torch.dtype) -> Tensor:
    """A new tensor like those that `tilewright.attention` makes: x's axes in x's order, the last fastest."""
    order: list[int] = []
    for axis in range(x.ndim - 1):
        at = axis
        while at > 0 and 0 < x.stride(order[at - 1]) < x.stride(axis):
            at -= 1
        order.insert(at, axis)
    return torch.empty_permuted((*x.shape[:-1], width), (*order, x.ndim - 1), dtype=dtype, device=x.device)


class _Call(NamedTuple):
    """The operators' arguments. `torch.export` can save no list of scalars that is empty or mixed."""

    q: Tensor
    k: Tensor
    v: Tensor
    tensors: Sequence[Tensor]  # the lists, and then the inputs that are tensors
    integers: Sequence[int] | None
    reals: Sequence[float] | None
    lists: str  # their keywords, such as "k_lengths pages"
    inputs: str  # the names of the other tensors, the integers and the reals
    causal: bool
    scale: float | None
    score: str | None
    mask: str | None
    batch_invariant: bool
    dtype: torch.dtype | None

    def run(self, function: Any, *arguments: Tensor, **options: Any) -> Any:
        values = iter((*self.tensors, *(self.integers or ()), *(self.reals or ())))
        options.update(zip(self.lists.split(), values, strict=False))
        if self.inputs:
            options["inputs"] = dict(zip(self.inputs.split(), values, strict=True))
        if self.q.is_cpu:
            share_threads()
        return _core.fill(
            function,
            *arguments,
            causal=self.causal,
            scale=self.scale,
            score=self.score,
            mask=self.mask,
            batch_invariant=self.batch_invariant,
            **options,
        )

    def forward(self, return_lse: bool = True) -> Any:
        return self.run(_core.attention, *self[:3], out_dtype=self.dtype, return_lse=return_lse)

    def backward(self, dy: Tensor, y: Tensor, lse: Tensor) -> Any:
        return self.run(_core.attention_backward, dy, *self[:3], y, lse)

    def needs_dispatcher(self) -> bool:
        return is_observed() or self.q.is_meta or not PLAIN.issuperset(map(type, (*self[:3], *self.tensors)))

    def needs_gradient(self) -> bool:
        return torch.is_grad_enabled() and _C._any_requires_grad(*self[:3])


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    score: str | None = None,
    mask: str | Tensor | None = None,
    inputs: Mapping[str, Tensor | float] | None = None,
    q_lengths: Tensor | None = None,
    k_lengths: Tensor | None = None,
    q_starts: Tensor | None = None,
    k_starts: Tensor | None = None,
    pages: Tensor | None = None,
    return_lse: bool = False,
    batch_invariant: bool = False,
    out_dtype: torch.dtype | None = None,
) -> Any:
    """`tilewright.attention`, with gradients for q, k and v, through the result and through its lse."""
    refuse_transforms()
    given = dict(q_lengths=q_lengths, k_lengths=k_lengths, q_starts=q_starts, k_starts=k_starts, pages=pages)
    lists = {name: x for name, x in given.items() if x is not None}
    check_tensors(q=q, k=k, v=v, **lists)
    named = list(inputs.items()) if inputs else []
    if isinstance(mask, Tensor):
        if mask.dtype not in (torch.bool, torch.uint8):
            raise TypeError(f"mask has type {mask.dtype}; it must be an expression or hold booleans")
        named.append(("mask", mask))
        mask = "mask"
    names, tensors, integers, reals = _sort_inputs(named) if named else ("", [], None, None)
    values = [*lists.values(), *tensors], integers, reals, " ".join(lists), names
    call = _Call(q, k, v, *values, causal, scale, score, mask, batch_invariant, out_dtype)
    if call.needs_dispatcher():
        results = torch.ops.tilewright.attention.default(*call)
    elif call.needs_gradient():
        results = _record(call)
    else:
        return call.forward(return_lse)
    return results if return_lse else results[0]


def _sort_inputs(named: list[tuple[str, Any]]) -> tuple[str, list[Tensor], Any, Any]:
    """Their names, and the tensors, the integers and the reals."""
    names: tuple[list[str], ...] = [], [], []
    values: tuple[list[Any], ...] = [], [], []
    for name, x in named:
        if not name.isidentifier() or any(name in known for known in names):
            raise ValueError(f"inputs has the name {name!r}; it must be an identifier, and be given once")
        if isinstance(x, Tensor) and x.requires_grad and torch.is_grad_enabled():
            raise ValueError(f"{name} requires a gradient, and attention's inputs get none: detach it")
        kind = 0 if isinstance(x, Tensor) else 1 if isinstance(x, int | torch.SymInt) else 2
        names[kind].append(name)
        values[kind].append(x)
    return " ".join(names[0] + names[1] + names[2]), values[0], values[1] or None, values[2] or None


# ---- Autograd ----


def _below_autograd(call: _Call) -> Any:
    with _C._AutoDispatchBelowAutograd():
        return torch.ops.tilewright.attention.default(*call)


def _record(call: _Call) -> Any:
    return _Differentiable.apply(call, *call[:3])


def _gradients(call: _Call, dy: Tensor, y: Tensor, lse: Tensor) -> list[Tensor]:
    if call.needs_dispatcher() or type(dy) not in PLAIN:
        return list(torch.ops.tilewright.attention_backward.default(dy, y, lse, *call))
    return list(call.backward(dy, y, lse))


def _through_lse(call: _Call, d_lse: Tensor, lse: Tensor) -> list[Tensor]:
    """dq and dk. A score's gradient is p * (dy . v - dy . y), and these v, dy and y make that p * d_lse."""
    v = call.v.new_zeros((*call.v.shape[:-1], _NARROWEST_HEAD), dtype=call.q.dtype)
    dy = call.q.new_ones((*lse.shape, _NARROWEST_HEAD))
    return _gradients(call._replace(v=v), dy, dy * (d_lse[..., None] / -_NARROWEST_HEAD), lse)[:2]


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *operands: Tensor) -> Any:
        results = _below_autograd(call) if call.needs_dispatcher() else call.forward()
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*operands, *results, *call.tensors)
        ctx.settings = call[4:]
        return results

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor | None, d_lse: Tensor | None) -> Any:
        q, k, v, y, lse, *tensors = ctx.saved_tensors
        call = _Call(q, k, v, tensors, *ctx.settings)
        gradients: list[Any] = [None] * 3 if dy is None else _gradients(call, dy, y, lse)
        for i, more in enumerate([] if d_lse is None else _through_lse(call, d_lse, lse)):
            gradients[i] = more if dy is None else gradients[i] + more
        return None, *gradients


# ---- Registration ----


def _fake_forward(q: Tensor, _k: Tensor, v: Tensor, *settings: Any) -> tuple[Tensor, Tensor]:
    return laid_out_as(q, v.shape[-1], settings[-1] or q.dtype), q.new_empty(
        q.shape[:-1], dtype=torch.float32
    )


def _fake_backward(_dy: Tensor, _y: Tensor, _lse: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    return tuple(laid_out_as(x, x.shape[-1], arguments[0].dtype) for x in arguments[:3])


def _autograd(*arguments: Any) -> Any:
    call = _Call(*arguments)
    return _record(call) if call.needs_gradient() else _below_autograd(call)


def _autocast(device: str, *arguments: Any) -> Any:
    """Keys and values of 8 bits stay as they are."""
    dtype = torch.get_autocast_dtype(device)
    operands = (x.to(dtype) if x.is_floating_point() and x.itemsize in (2, 4) else x for x in arguments[:3])
    with _C._ExcludeDispatchKeyGuard(_C.DispatchKeySet(getattr(_C.DispatchKey, f"Autocast{device.upper()}"))):
        return torch.ops.tilewright.attention.default(*operands, *arguments[3:])


LIBRARY.define(f"attention({_SCHEMA}) -> (Tensor, Tensor)", tags=torch.Tag.pt2_compliant_tag)
LIBRARY.define(
    f"attention_backward(Tensor dy, Tensor y, Tensor lse, {_SCHEMA}) -> (Tensor, Tensor, Tensor)",
    tags=torch.Tag.pt2_compliant_tag,
)
torch.library.register_fake("tilewright::attention", _fake_forward, lib=LIBRARY)
torch.library.register_fake("tilewright::attention_backward", _fake_backward, lib=LIBRARY)
LIBRARY.impl("attention", _autograd, "Autograd")
for _device in ("cpu", "cuda"):
    LIBRARY.impl("attention", lambda *arguments: _Call(*arguments).forward(), _device.upper())
    LIBRARY.impl("attention", partial(_autocast, _device), f"Autocast{_device.upper()}")
    LIBRARY.impl("attention_backward", lambda *x: _Call(*x[3:]).backward(*x[:3]), _device.upper())
