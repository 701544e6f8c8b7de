"""The rows of the matmul tables, and their peers."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

import tilewright as tw

from . import cublaslt
from .case import Binder, Operands, ProductCase, binder
from .rows import Row, Settings


class MatmulCase(ProductCase):
    def __init__(self, row: Row, settings: Settings) -> None:
        super().__init__(row, settings, row["a"], row["out"])
        self.batch, self.m, self.n, self.depth = (int(row[key]) for key in ("batch", "m", "n", "k"))
        self.flops = 2 * self.batch * self.m * self.n * self.depth
        self.function = tw.matmul

    def matrix(self, rows: int, columns: int, layout: str, dtype: torch.dtype) -> Tensor:
        if layout == "t":
            return self.matrix(columns, rows, "n", dtype).mT
        batch = (self.batch,) if self.batch > 1 else ()
        return torch.empty((*batch, rows, columns), dtype=dtype, device=self.device)

    def empty(self) -> Operands:
        return {
            "a": self.matrix(self.m, self.depth, self.row["layout"][0], self.dtype),
            "b": self.matrix(self.depth, self.n, self.row["layout"][1], self.dtype),
            "out": self.matrix(self.m, self.n, "n", self.out_dtype),
            "residual": self.matrix(self.m, self.n, "n", self.out_dtype),
            "bias": torch.empty(self.n, dtype=self.out_dtype, device=self.device),
        }

    def product(self, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
        if bias is None:
            return a @ b
        return torch.addmm(bias, a, b) if a.ndim == 2 else torch.baddbmm(bias, a, b)

    def plain_peer(self) -> Binder:
        if self.dtype == torch.int8:
            function = partial(torch._int_mm)
        elif self.dtype == torch.float8_e4m3fn:
            one = torch.ones((), device=self.device)
            fast = self.precision == "fast"
            function = partial(
                torch._scaled_mm, scale_a=one, scale_b=one, out_dtype=self.out_dtype, use_fast_accum=fast
            )
        else:
            function = partial(torch.bmm if self.batch > 1 else torch.mm)
        return lambda x: partial(function, x["a"], x["b"], out=x["out"])

    def peers(self) -> dict[str, Binder]:
        peers = self.fused_peers() if self.epilogue else {"torch": self.plain_peer()}
        # PyTorch fuses the tanh form of GELU on a GPU, and the exact one on a CPU.
        if self.epilogue == ("gelu(acc + bias)" if self.device.type == "cpu" else "gelu_tanh(acc + bias)"):
            peers["torch-fused"] = binder(
                lambda a, b, bias, _: torch._addmm_activation(bias, a, b, use_gelu=True)
            )
        if self.device.type == "cuda":
            peers |= cublaslt.algorithms(self.row, fast=self.precision == "fast")
        elif self.dtype in (torch.float32, torch.float64) and not self.epilogue:
            peers["numpy"] = lambda x: partial(np.matmul, x["a"].numpy(), x["b"].numpy(), x["out"].numpy())
        return peers
