"""The rows of kernels.csv: the examples of users' own kernels, and their peers."""

import runpy
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .case import Binder, Case, Operands, fill_randomly
from .matmul import MatmulCase
from .rows import Row, Settings

EXAMPLES = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "own_kernels.py"))


class GeluCase(Case):
    flops = 0
    is_bound_by_memory = True

    def __init__(self, row: Row, settings: Settings) -> None:
        super().__init__(row, settings, row["a"], row["out"])
        self.function = EXAMPLES["gelu"]

    def blank(self) -> Operands:
        empty = partial(torch.empty, int(self.row["n"]), device=self.device)
        return {"x": empty(dtype=self.dtype), "out": empty(dtype=self.out_dtype)}

    def random(self) -> Operands:
        operands = self.blank()
        fill_randomly(operands["x"])
        return operands

    def arguments(self, operands: Operands) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (operands["x"], operands["out"]), {}

    def peers(self) -> dict[str, Binder]:
        return {"torch": lambda operands: partial(F.gelu, operands["x"])}

    def reference(self, operands: Operands) -> Tensor:
        return F.gelu(operands["x"].double())


class TileProductCase(MatmulCase):
    def __init__(self, row: Row, settings: Settings) -> None:
        super().__init__(row, settings)
        self.function = EXAMPLES["product"]

    def arguments(self, operands: Operands) -> tuple[tuple[Any, ...], dict[str, Any]]:
        tiling = tuple(int(self.row[key]) for key in ("threads", "side", "depth", "stages"))
        return (operands["a"], operands["b"], operands["out"], tiling), {}
