"""One call as a value, and the forms that it takes. Each form knows how to run, and how to run backward."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

import tilewright as tw

from ._setting import f32_precision
from ._threads import share_threads

Sides = Sequence[int]
OnBytes = TypeVar("OnBytes", "QuantizedMatmul", "Experts")
Multiply = Callable[[Any, Tensor, Tensor], Tensor]  # a plain, differentiable product of some form


def _flattens(x: Tensor) -> bool:
    """A DTensor that is split along a middle axis cannot become a matrix."""
    return not any(how.is_shard() and 0 < how.dim < x.ndim - 1 for how in getattr(x, "placements", ()))


class Matmul(NamedTuple):
    def empty(self, a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor:
        depth = b.shape[-2] if b.ndim > 1 else b.shape[0]
        torch._check_value(
            a.shape[-1] == depth, lambda: f"a has {a.shape[-1]} columns and b has {depth} rows"
        )
        batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return a.new_empty((*batch, *a.shape[-2:-1], *b.shape[1:][-1:]), dtype=dtype)

    def compute(self, p: "Product", options: dict[str, Any]) -> Any:
        return tw.matmul(p.a, p.b, **options)

    def gradient(self, of_b: bool, grad: Tensor, a: Tensor, b: Tensor, multiply: Multiply) -> Tensor:
        if b.ndim == 1:
            result = self.gradient(of_b, grad.unsqueeze(-1), a, b.unsqueeze(-1), multiply)
            return result.squeeze(-1) if of_b else result
        if a.ndim == 1:
            result = self.gradient(of_b, grad.unsqueeze(-2), a.unsqueeze(0), b, multiply)
            return result if of_b else result.squeeze(0)
        if not of_b:
            return multiply(self, grad, b.mT).sum_to_size(a.shape)
        if b.ndim == 2 and _flattens(a) and _flattens(grad):  # the sum over the batch joins the product's own
            a, grad = a.flatten(0, -2), grad.flatten(0, -2)
        # A gradient that lies as its tensor does is not copied again.
        result = multiply(self, grad.mT, a).mT if b.stride(-1) > 1 else multiply(self, a.mT, grad)
        return result.sum_to_size(b.shape)


class QuantizedMatmul(NamedTuple):
    """b is the bytes of a `tilewright.Quantized`, and these are its other fields."""

    format: str
    shape: Sides
    transposed: bool

    def operand(self, b: Tensor) -> tw.Quantized:
        return tw.Quantized(b, self.format, tuple(self.shape), self.transposed)

    def empty(self, a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor:
        return MATMUL.empty(a, b.new_empty(self.shape), dtype)

    def compute(self, p: "Product", options: dict[str, Any]) -> Any:
        return tw.matmul(p.a, self.operand(p.b), **options)

    def gradient(self, of_b: bool, grad: Tensor, a: Tensor, b: Tensor, multiply: Multiply) -> Tensor:
        """Bytes never require one, so this is a's."""
        return multiply(transpose(self), grad, b)


def transpose(form: OnBytes) -> OnBytes:
    """The same form, on quantized bytes whose last two axes are exchanged."""
    return form._replace(shape=(*form.shape[:-2], *form.shape[:-3:-1]), transposed=not form.transposed)


def _pick(x: Tensor, ids: Tensor) -> Tensor:
    """`x.take_along_dim(ids, 0)`, whose gradient would have a copy of x for every row. That of a table has
    not, and is summed in the table's type. The order is fixed for an embedding on the CPU, and for an index
    on a GPU."""
    rows = ids[..., 0]
    for axis, side in enumerate(x.shape[1:-1], 3 - x.ndim):
        rows = rows * side + torch.arange(side, device=x.device).view(-1, *[1] * -axis)
    table = (x.float() if x.is_floating_point() and x.itemsize < 4 else x).flatten(0, -2)
    return torch.nn.functional.embedding(rows, table) if x.is_cpu else table[rows]


class Experts(NamedTuple):
    """`tilewright.matmul`'s keywords of these names. With a format, b is bytes, as in a QuantizedMatmul."""

    gate: Tensor | None = None
    choices: Tensor | None = None
    ends: Tensor | None = None
    combine: bool = False
    experts: int | None = None
    format: str = ""
    shape: Sides = ()
    transposed: bool = False

    @property
    def routing(self) -> Tensor | None:
        return self.ends if self.choices is None else self.choices

    def empty(self, a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor:
        if self.routing is None:
            return MATMUL.empty(a, b, dtype)
        rows = a.shape[:1] if self.choices is None or self.combine else self.choices.shape
        columns = (self.shape if self.format else b.shape)[-1]
        return a.new_empty((*((self.experts, a.shape[-1]) if self.experts else rows), columns), dtype=dtype)

    def compute(self, p: "Product", options: dict[str, Any]) -> Any:
        b = tw.Quantized(p.b, self.format, tuple(self.shape), self.transposed) if self.format else p.b
        options.update(zip(self._fields, self[:5], strict=False))
        return tw.matmul(p.a, b, **options)

    def gradient(self, of_b: bool, grad: Tensor, a: Tensor, b: Tensor, multiply: Multiply) -> Tensor:
        """Of a product that has no gate, and does not combine."""
        if self.experts:
            rows, weights, like = (a, grad, b) if of_b else (b, grad.mT, a)
            return self._replace(experts=None).rows_like(like, rows, weights, multiply)
        if self.format:
            return transpose(self).rows_like(a, grad, b, multiply)
        if not of_b:
            return self.rows_like(a, grad, b.mT, multiply)
        form = self._replace(experts=int(b.shape[0]))
        return multiply(form, grad, a).mT if b.stride(-1) > 1 else multiply(form, a, grad)

    def rows_like(self, like: Tensor, rows: Tensor, weights: Tensor, multiply: Multiply) -> Tensor:
        """A row that all of a token's slots have read gets the sum of theirs."""
        if self.choices is not None and like.shape[1] != self.choices.shape[1]:
            return multiply(self._replace(combine=True), rows, weights).unsqueeze(1)
        return multiply(self, rows, weights)

    def by_row(self, p: "Product") -> list[Tensor]:
        """The inputs as each row reads them, with zeros in rows that have no expert, and so no gradient."""
        experts = (self.shape if self.format else p.b.shape)[0]
        ids: Any = self.choices
        if self.ends is not None:
            numbers = torch.arange(len(p.a), device=self.ends.device)
            ids = torch.searchsorted(self.ends.long().contiguous(), numbers, right=True)
            ids = ids.where(ids < len(self.ends), -1)
        ids = ids.long()[None, ..., None]

        def spread(name: str, x: Tensor) -> Tensor:
            if x.ndim == 2 and name == "bias":
                x = x[:, *[None] * (ids.ndim - 2)]
            elif x.ndim == 2 and self.choices is not None:
                x = x[..., None]
            if x.ndim == ids.ndim and len(x) != 1:
                if len(x) != experts:
                    raise ValueError(f"{name} is for {len(x)} experts; b has {experts}")
                x = _pick(x, ids.clamp(0, len(x) - 1))
            return torch.where(ids >= 0, x, 0)

        return [spread(name, x) for name, x in zip(p.names.split(), p.tensors, strict=False)]


def is_channels_last(x: Tensor) -> bool:
    """The extension's rule of the same name. Dynamo cannot trace into C, so a test keeps the two equal."""
    strides = x.stride()
    if x.ndim < 3 or not 0 < strides[1] < strides[2]:
        return False
    return all(strides[i] >= strides[1] or x.shape[i] <= 1 for i in range(3, x.ndim))


def memory_order(rank: int, channels_last: bool) -> tuple[int, ...]:
    """The axes of a new tensor, slowest first."""
    return (0, *range(2, rank), 1) if channels_last else tuple(range(rank))


class Conv(NamedTuple):
    kind: str  # "forward", "transposed", "data" or "weight": tw_conv_pass says what a and b are in each
    stride: Sides
    before: Sides  # the padding
    after: Sides
    output_padding: Sides
    dilation: Sides
    groups: int
    shape: Sides  # the result's
    channels_last: bool  # likewise

    def empty(self, a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor:
        order = memory_order(len(self.shape), self.channels_last)
        return torch.empty_permuted(self.shape, order, dtype=dtype, device=a.device)

    def compute(self, p: "Product", options: dict[str, Any]) -> Any:
        for name in ("out", "out2") if p.epilogue2 else ("out",):
            options[name] = self.empty(p.a, p.b, p.result_type())
        options["stride"], options["dilation"], options["groups"] = self.stride, self.dilation, self.groups
        options["padding"] = list(zip(self.before, self.after, strict=True))
        if self.kind == "forward":
            return tw.conv(p.a, p.b, **options)
        if self.kind == "transposed":
            return tw.conv_transpose(p.a, p.b, output_padding=self.output_padding, **options)
        backward = {"data": tw.conv_backward_data, "weight": tw.conv_backward_weight}[self.kind]
        return backward(p.a, p.b, self.shape, **options)

    def gradient(self, of_b: bool, grad: Tensor, a: Tensor, b: Tensor, multiply: Multiply) -> Tensor:
        # An output padding of a whole stride or more reaches as far as further positions of x would.
        extra = [padding // stride for padding, stride in zip(self.output_padding, self.stride, strict=True)]
        if self.kind == "transposed" and any(extra):
            longer = torch.nn.functional.pad(a, [side for count in extra[::-1] for side in (0, count)])
            result = self._replace(kind="data").gradient(of_b, grad, longer, b, multiply)
            return result if of_b else result[tuple(slice(side) for side in a.shape)]
        kind, left, right = {
            "forward": (("data", grad, b), ("weight", a, grad)),
            "transposed": (("forward", grad, b), ("weight", grad, a)),
            "data": (("forward", grad, b), ("weight", grad, a)),
            "weight": (("data", b, grad), ("forward", a, grad)),
        }[self.kind][of_b]
        like = b if of_b else a
        form = self._replace(kind=kind, shape=list(like.shape), channels_last=is_channels_last(like))
        return multiply(form, left, right)


Form = Matmul | QuantizedMatmul | Experts | Conv
MATMUL = Matmul()
AS_SET = "as set"  # a precision that is looked up at each run, so that no compiled graph keeps an old one


class Product(NamedTuple):
    """`operator_call` spells it as an operator's arguments."""

    form: Form
    a: Tensor
    b: Tensor
    tensors: Sequence[Tensor] = ()
    scalars: Sequence[float] = ()
    names: str = ""  # of the tensors and then the scalars, with spaces between
    epilogue: str = "acc"
    epilogue2: str = ""  # if not empty, there is a second output
    dtype: torch.dtype | None = None  # of both outputs
    precision: str = "exact"

    def inputs(self) -> dict[str, Any]:
        return dict(zip(self.names.split(), (*self.tensors, *self.scalars), strict=True))

    def result_type(self) -> torch.dtype:
        return self.dtype or torch.promote_types(self.a.dtype, self.b.dtype)

    def empty(self) -> Any:
        outputs = [
            self.form.empty(self.a, self.b, self.result_type()) for _ in range(1 + bool(self.epilogue2))
        ]
        return tuple(outputs) if self.epilogue2 else outputs[0]

    def compute(self) -> Any:
        options: dict[str, Any] = {"epilogue": self.epilogue}
        if self.precision != AS_SET:
            options["precision"] = self.precision
        elif self.a.dtype is torch.float32:
            options["precision"] = f32_precision(self.a.is_cuda, isinstance(self.form, Conv))
        if self.names:
            options["inputs"] = self.inputs()
        if self.epilogue2:
            options["epilogue2"] = self.epilogue2
        if self.dtype:
            options["out_dtype"] = self.dtype
        if self.a.is_cpu:
            share_threads()
        return self.form.compute(self, options)
