"""Whole mixture-of-experts layers, and gated products. Both compute SwiGLU."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import tilewright as tw

from .case import FAST_TOLERANCE, Binder, Call, Case, Operands, allow_tf32, fill_randomly
from .report import DENSE
from .rows import COMPILED, Row, Settings

SWIGLU = "silu(gate) * acc"


def swiglu(both: Tensor) -> Tensor:
    gate, values = both.chunk(2, -1)
    return F.silu(gate) * values


def looped_layer(x: Tensor, ids: Tensor, p: Tensor, first: Any, down: Any) -> Tensor:
    """`first` holds each expert's gate and then its up projection, as transformers' models do."""
    y = torch.zeros_like(x)
    for expert in ids.unique().tolist():
        tokens, slots = torch.where(ids == expert)
        rows = F.linear(swiglu(F.linear(x[tokens], first[expert].to(x.dtype))), down[expert].to(x.dtype))
        y.index_add_(0, tokens, rows * p[tokens, slots, None])
    return y


def grouped_layer(x: Tensor, ids: Tensor, p: Tensor, first: Tensor, down: Tensor) -> Tensor:
    experts, order = ids.flatten().sort()
    numbers = torch.arange(len(down), device=x.device, dtype=ids.dtype)
    ends = torch.searchsorted(experts, numbers, right=True, out_int32=True)
    hidden = swiglu(torch._grouped_mm(x[order // ids.shape[1]], first.mT, ends))
    rows = torch._grouped_mm(hidden, down.mT, ends)
    places = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=x.device))
    return (rows[places].view(*ids.shape, -1) * p[..., None]).sum(1)


def with_compiled(case: Case, function: Callable[..., Tensor]) -> dict[str, Callable[..., Tensor]]:
    if not (case.device.type == "cuda" and case.settings.compiles_peers):
        return {"torch": function}
    torch.compiler.reset()
    return {"torch": function, COMPILED: torch.compile(function, dynamic=False, fullgraph=True)}


def binders(functions: dict[str, Callable[..., Tensor]], *names: str) -> dict[str, Binder]:
    def bind(function: Callable[..., Tensor], operands: Operands) -> Call:
        return partial(function, *(operands[name] for name in names))

    return {name: partial(bind, function) for name, function in functions.items()}


class ExpertsCase(Case):
    """A layer after its router. Expert e is chosen in proportion to 1 / sqrt(e + 1)."""

    def __init__(self, row: Row, settings: Settings) -> None:
        dtype = row.get("dtype", "bf16")
        super().__init__(row, settings, dtype, dtype)
        sizes = (int(row[key]) for key in ("experts", "top", "hidden", "ffn", "tokens"))
        self.experts, self.top, self.hidden, self.ffn, self.tokens = sizes
        self.flops = 6 * self.tokens * self.top * self.hidden * self.ffn
        self.function = tw.matmul
        self.tolerance *= 2  # values are rounded between the two products

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"first": (2 * self.ffn, self.hidden), "down": (self.hidden, self.ffn)}

    def blank_weights(self) -> Operands:
        new = partial(torch.empty, dtype=self.dtype, device=self.device)
        return {name: new(self.experts, *shape) for name, shape in self.shapes().items()}

    def random_weights(self) -> Operands:
        """Drawing each expert would take a CPU longer than the race, so they are rotations of one."""
        stacks = ExpertsCase.blank_weights(self)
        for stack in stacks.values():
            fill_randomly(stack[0], stack.shape[-1] ** -0.5)
            for expert in range(1, self.experts):
                stack[expert] = stack[0].roll(expert)
        return stacks

    def blank_activations(self) -> Operands:
        new = partial(torch.empty, dtype=self.dtype, device=self.device)
        return {
            "x": new(self.tokens, self.hidden),
            "ids": new(self.tokens, self.top, dtype=torch.int32),
            "p": new(self.tokens, self.top),
            "between": new(self.tokens, self.top, self.ffn),
            "out": new(self.tokens, self.hidden),
        }

    def blank(self) -> Operands:
        return self.blank_activations() | self.blank_weights()

    def random(self) -> Operands:
        operands = self.blank_activations()
        shares = torch.arange(1, self.experts + 1).rsqrt().expand(self.tokens, -1)
        operands["ids"].copy_(torch.multinomial(shares, self.top))
        operands["p"].copy_(torch.randn(self.tokens, self.top).softmax(-1))
        fill_randomly(operands["x"])
        return operands | self.random_weights()

    def traffic(self, operands: Operands) -> int:
        activations = self.blank_activations()
        weights = sum(x.nbytes for name, x in operands.items() if name not in activations)
        chosen = len(operands["ids"].unique())
        return weights * chosen // self.experts + operands["x"].nbytes + operands["out"].nbytes

    def projections(self, operands: Operands) -> list[Any]:
        """Gate, up and down, each [experts, k, n]."""
        first = operands["first"].mT
        return [first[..., : self.ffn], first[..., self.ffn :], operands["down"].mT]

    def calls(self, operands: Operands) -> list[tuple[tuple[Any, ...], dict[str, Any]]]:
        gate, up, down = self.projections(operands)
        x, between, p, out = (operands[name] for name in ("x", "between", "p", "out"))
        shared = {"choices": operands["ids"], "precision": self.precision}
        return [
            ((x[:, None], up), shared | {"gate": gate, "epilogue": SWIGLU, "out": between}),
            (
                (between, down),
                shared | {"combine": True, "epilogue": "acc * p", "inputs": {"p": p}, "out": out},
            ),
        ]

    def arguments(self, operands: Operands) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return self.calls(operands)[0]

    def ours(self, operands: Operands, **forced: Any) -> Call:
        first, second = (partial(tw.matmul, *x, **options, **forced) for x, options in self.calls(operands))
        return lambda: (first(), second())[1]

    def plan(self, operands: Operands, **forced: Any) -> Any:
        """Compiles both products, and gives the first one's."""
        forced = {"device": self.settings.device} | forced
        return [tw.explain(tw.matmul, *x, **options, **forced) for x, options in self.calls(operands)][0]

    def peers(self) -> dict[str, Binder]:
        layer = grouped_layer if self.device.type == "cuda" else looped_layer
        return binders(with_compiled(self, layer), "x", "ids", "p", "first", "down")

    def reference(self, operands: Operands) -> Tensor:
        wide = torch.float32 if self.dtype.itemsize == 2 else torch.float64
        x, ids, p, first, down = (operands[name] for name in ("x", "ids", "p", "first", "down"))
        allow_tf32(False)
        return looped_layer(x.to(wide), ids, p.to(wide), first, down)


class QuantizedExpertsCase(ExpertsCase):
    """It has no peer, and is held against tilewright's own layer on the same values in floats."""

    def __init__(self, row: Row, settings: Settings) -> None:
        super().__init__(row, settings)
        self.tolerance *= 2  # each weight may be rounded to the activations' type
        if settings.device == "cpu":  # as in the other quantized rows
            self.precision, self.tolerance = "fast", 2 * FAST_TOLERANCE

    @cached_property
    def quantized(self) -> dict[str, tw.Quantized]:
        floats = super().random_weights()
        parts = zip(("gate", "up", "down"), (*floats["first"].chunk(2, 1), floats["down"]), strict=True)
        order = " order=rows" * self.settings.is_resident
        return {name: tw.quantize(x, self.row["weights"] + order) for name, x in parts}

    def blank_weights(self) -> Operands:
        return {name: torch.empty_like(q.data) for name, q in self.quantized.items()}

    def random_weights(self) -> Operands:
        return {name: q.data for name, q in self.quantized.items()}

    def projections(self, operands: Operands) -> list[Any]:
        return [tw.Quantized(operands[name], q.format, q.shape).T for name, q in self.quantized.items()]

    def decoded(self, dtype: torch.dtype) -> Operands:
        gate, up, down = (tw.dequantize(q, dtype=dtype) for q in self.quantized.values())
        return {"first": torch.cat([gate, up], 1), "down": down}

    def peers(self) -> dict[str, Binder]:
        if self.settings.is_resident:
            return {}
        dense = ExpertsCase(self.row, self.settings)
        return {DENSE + "tilewright": lambda operands: dense.ours(operands | self.decoded(self.dtype))}

    def reference(self, operands: Operands) -> Tensor:
        return super().reference(operands | self.decoded(torch.float32))


class GatedCase(Case):
    """The weights are the halves of one tensor. A plain product with all of it is a peer."""

    def __init__(self, row: Row, settings: Settings) -> None:
        super().__init__(row, settings, row["dtype"], row["dtype"])
        self.m, self.n, self.k = (int(row[key]) for key in ("tokens", "ffn", "hidden"))
        self.flops = 4 * self.m * self.n * self.k
        self.function = tw.matmul

    def blank(self) -> Operands:
        shapes = {"x": (self.m, self.k), "first": (2 * self.n, self.k), "out": (self.m, self.n)}
        return {name: torch.empty(x, dtype=self.dtype, device=self.device) for name, x in shapes.items()}

    def random(self) -> Operands:
        operands = self.blank()
        fill_randomly(operands["x"])
        fill_randomly(operands["first"], self.k**-0.5)
        return operands

    def arguments(self, operands: Operands) -> tuple[tuple[Any, ...], dict[str, Any]]:
        gate, up = operands["first"][: self.n].T, operands["first"][self.n :].T
        options = {"gate": gate, "epilogue": SWIGLU, "out": operands["out"], "precision": self.precision}
        return (operands["x"], up), options

    def twice_the_width(self, operands: Operands) -> Call:
        out = operands["out"].new_empty(self.m, 2 * self.n)
        return partial(tw.matmul, operands["x"], operands["first"].T, out=out, precision=self.precision)

    def comparable(self, result: Tensor) -> Tensor:
        return result if result.shape[-1] == self.n else swiglu(result.to(torch.float64))

    def peers(self) -> dict[str, Binder]:
        peers = binders(with_compiled(self, lambda x, first: swiglu(F.linear(x, first))), "x", "first")
        return peers if self.settings.is_resident else peers | {"twice the width": self.twice_the_width}

    def reference(self, operands: Operands) -> Tensor:
        wide = torch.float32 if self.dtype.itemsize == 2 else torch.float64
        allow_tf32(False)
        return swiglu(F.linear(operands["x"].to(wide), operands["first"].to(wide)))


def make_case(row: Row, settings: Settings) -> Case:
    if not row["experts"]:
        return GatedCase(row, settings)
    return (QuantizedExpertsCase if row.get("weights") else ExpertsCase)(row, settings)
