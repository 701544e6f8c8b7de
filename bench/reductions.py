"""The rows of rows.csv: norms, softmax and reductions, and their peers."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import tilewright as tw

from .case import Binder, Case, Operands, cheapest_view, fill_randomly
from .rows import COMPILED, Row, Settings

EPS = 1e-5


class Function(NamedTuple):
    expression: str
    in_pytorch: Callable[..., Tensor]  # of x and the vectors
    vectors: tuple[str, ...] = ()  # inputs as long as a row
    takes_out: bool = True
    reduces: bool = False


FUNCTIONS = {
    "rms_norm": Function(
        f"x * rsqrt(mean(x * x) + {EPS}) * w", lambda x, w: F.rms_norm(x, w.shape, w, EPS), ("w",), False
    ),
    "layer_norm": Function(
        f"d = x - mean(x); d * rsqrt(mean(d * d) + {EPS}) * w + b",
        lambda x, w, b: F.layer_norm(x, w.shape, w, b, EPS),
        ("w", "b"),
        False,
    ),
    "softmax": Function("e = exp(x - amax(x)); e / sum(e)", lambda x, **out: torch.softmax(x, -1, **out)),
    "argmax": Function("argmax(x)", lambda x, **out: torch.argmax(x, -1, **out), reduces=True),
    "sum": Function("sum(x)", lambda x, **out: torch.sum(x, -1, **out), reduces=True),
}


class ReductionCase(Case):
    flops = 0
    is_bound_by_memory = True

    def __init__(self, row: Row, settings: Settings) -> None:
        super().__init__(row, settings, row["dtype"], "i64" if row["function"] == "argmax" else row["dtype"])
        self.function, self.kind = tw.evaluate, FUNCTIONS[row["function"]]
        self.shape, self.names = (int(row["rows"]), int(row["cols"])), ("x", *self.kind.vectors)

    def blank(self) -> Operands:
        empty = partial(torch.empty, dtype=self.dtype, device=self.device)
        return {name: empty(self.shape[1]) for name in self.kind.vectors} | {
            "x": empty(self.shape),
            "out": empty(self.shape[:1] if self.kind.reduces else self.shape, dtype=self.out_dtype),
        }

    def random(self) -> Operands:
        operands = self.blank()
        for name in self.names:
            fill_randomly(operands[name])
        return operands

    def arguments(self, operands: Operands) -> tuple[tuple[Any, ...], dict[str, Any]]:
        # On the CPU a new result costs a fault for each page. Where the peer must pay that, so do we.
        if self.settings.device == "cpu" and not self.kind.takes_out:
            return (self.kind.expression, {name: operands[name] for name in self.names}), {}
        inputs = {name: cheapest_view(operands[name]) for name in self.names}
        return (self.kind.expression, inputs), {"out": cheapest_view(operands["out"])}

    def peers(self) -> dict[str, Binder]:
        def bind(function: Callable[..., Tensor], takes_out: bool, operands: Operands) -> Any:
            options = {"out": operands["out"]} if takes_out else {}
            return partial(function, *(operands[name] for name in self.names), **options)

        peers: dict[str, Binder] = {"torch": partial(bind, self.kind.in_pytorch, self.kind.takes_out)}
        if self.device.type == "cuda" and self.settings.compiles_peers:
            torch.compiler.reset()
            # What it timed while other rows were compiling beside it must not decide its choices.
            options: dict[str, Any] = {"autotune_local_cache": False}
            compiled = torch.compile(self.kind.in_pytorch, dynamic=False, fullgraph=True, options=options)
            peers[COMPILED] = partial(bind, compiled, False)
        return peers

    def reference(self, operands: Operands) -> Tensor:
        wide = torch.float32 if self.dtype.itemsize == 2 else torch.float64
        return self.kind.in_pytorch(*(operands[name].to(wide) for name in self.names)).to(wide)
