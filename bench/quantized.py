"""Rows whose weights are quantized, and their peers. An operand is held as its bytes."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

import tilewright as tw

from . import ggml
from .case import DTYPES, FAST_TOLERANCE, Binder, Call, Operands, ProductCase, cheapest_view, fill_randomly
from .matmul import MatmulCase
from .report import DENSE
from .rows import Row, Settings

# A block's elements and bytes, and where its f16 scales are.
GGUF = {
    "Q4_0": (32, 18, [0]),
    "Q8_0": (32, 34, [0]),
    "Q2_K": (256, 84, [80, 82]),
    "Q3_K": (256, 110, [108]),
    "Q4_K": (256, 144, [0, 2]),
    "Q6_K": (256, 210, [208]),
    "IQ4_NL": (32, 18, [0]),
    "IQ4_XS": (256, 136, [0]),
}


def random_gguf(kind: str, n: int, k: int, device: torch.device) -> tw.Quantized:
    elements, size, halves = GGUF[kind]
    blocks = torch.randint(0, 256, (n * k // elements, size), dtype=torch.uint8, device=device)
    for at in halves:
        scales = (torch.rand(len(blocks), 1, device=device) + 1) * (8e-3 if at == 2 else 1e-3)
        blocks[:, at : at + 2] = scales.half().view(torch.uint8)
    return tw.from_gguf(blocks.flatten(), kind, (n, k))


def random_fp8_blocks(format: str, n: int, k: int, device: torch.device) -> tw.Quantized:
    """Its scales are powers of two, so that a peer in plain fp8 can be given the same values."""
    codes = (torch.randn(n, k, device=device) * 16).to(torch.float8_e4m3fn)
    rows = n if "rows=1" in format else -(-n // 128)
    return tw.from_codes(
        codes, 2.0 ** torch.randint(-1, 2, (rows, -(-k // 128)), device=device), format, (n, k)
    )


class QuantizedCase(ProductCase):
    def __init__(self, row: Row, settings: Settings) -> None:
        self.plain_type = row["a"] if row["a"] in DTYPES else "e4m3"
        super().__init__(row, settings, self.plain_type, row["out"])
        self.m, self.n, self.depth = (int(row[key]) for key in "mnk")
        self.flops = 2 * self.m * self.n * self.depth
        self.function = tw.matmul
        self.tolerance *= 2  # each weight may be rounded to the activations' type
        if settings.device == "cpu":  # ggml rounds activations to 8 bits, as `fast` may
            self.precision, self.tolerance = "fast", FAST_TOLERANCE
        self.is_gradient = row["layout"][1] == "n"  # dy @ w, which sums down the weights' columns
        shapes = {
            "a": (self.m, self.depth),
            "b": (self.depth, self.n) if self.is_gradient else (self.n, self.depth),
        }
        drawn = {x: self.random_matrix(row[x], *shapes[x]) for x in shapes if row[x] not in DTYPES}
        self.quantized = {x: q if "order=" in row[x] else self.repacked(q) for x, q in drawn.items()}

    def repacked(self, q: tw.Quantized) -> tw.Quantized:
        """In the order that tilewright's device reads fastest, which need not be where the tensors are."""
        if not self.settings.is_resident:
            return tw.repack(q)
        q = tw.repack(tw.to_device(q, self.settings.device))
        return tw.Quantized(torch.from_numpy(q.data.numpy()).to(self.device), q.format, q.shape)

    def random_matrix(self, format: str, rows: int, cols: int) -> tw.Quantized:
        kind, *order = format.split()
        if kind in GGUF:
            blocks = random_gguf(kind, rows, cols, self.device)
            return tw.quantize(blocks, format) if order else blocks
        if format.startswith("fp8-block"):
            return random_fp8_blocks(format, rows, cols, self.device)
        return tw.quantize(torch.randn(rows, cols, dtype=torch.bfloat16, device=self.device), format)

    def as_b(self, stored: Any) -> Any:
        return stored if self.is_gradient else stored.T

    def operand(self, operands: Operands, name: str) -> Any:
        """As it is stored."""
        like, data = self.quantized.get(name), cheapest_view(operands[name])
        return tw.Quantized(data, like.format, like.shape) if like else data

    def values(self, name: str, dtype: str) -> Tensor:
        return torch.as_tensor(tw.dequantize(self.quantized[name], dtype=dtype))

    def empty(self) -> Operands:
        return {
            "a": torch.empty(self.m, self.depth, dtype=self.dtype, device=self.device),
            "out": torch.empty(self.m, self.n, dtype=self.out_dtype, device=self.device),
        } | {name: torch.empty_like(q.data) for name, q in self.quantized.items()}

    def random(self) -> Operands:
        operands = self.empty() | {name: q.data for name, q in self.quantized.items()}
        if "a" not in self.quantized:
            fill_randomly(operands["a"])
        return operands

    def arguments(self, operands: Operands) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self.operand(operands, "a"), self.as_b(self.operand(operands, "b"))), super().arguments(
            operands
        )[1]

    def ours(self, operands: Operands, **forced: Any) -> Call:
        product = super().ours(operands, **forced)
        if "spaced" not in self.row:
            return product
        x, y = torch.zeros(2, 1, 256, device=self.device)
        return lambda: (product(), tw.evaluate("x * rsqrt(mean(x * x) + 1)", {"x": x}, out=y))[0]

    def product(self, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
        return a @ b

    def reference(self, operands: Operands) -> Tensor:
        a = self.values("a", "f32") if "a" in self.quantized else operands["a"]
        return super().reference({"a": a, "b": self.as_b(self.values("b", "f32"))})

    def dense_references(self) -> dict[str, Binder]:
        """The same values in the activations' type, or in plain fp8 where both sides are quantized."""
        dense = MatmulCase(self.row | {"a": self.plain_type, "b": self.plain_type}, self.settings)
        values = {
            name: self.values(name, "f32" if self.plain_type == "f32" else "bf16").to(self.dtype)
            for name in self.quantized
        }

        def bind(peer: Binder, operands: Operands) -> Any:
            own = operands | {name: matrix.clone() for name, matrix in values.items()}
            call = peer(own | {"b": self.as_b(own["b"])})
            return partial(lambda _kept: call(), own)

        return {DENSE + name: partial(bind, peer) for name, peer in dense.peers().items()}

    def int4_peer(self) -> Binder:
        """PyTorch's weights are (code - 8) * scale + offset, with the even code in the high nibble."""
        data = tw.quantize(self.quantized["b"], "q4g128 order=rows").data
        groups = self.n * self.depth // 128
        codes, scales, zeros = data.split([64 * groups, 2 * groups, groups])
        codes, scales = codes.view(self.n, -1), scales.view(torch.bfloat16)
        weights = torch._convert_weight_to_int4pack(codes << 4 | codes >> 4, 8)
        pairs = torch.stack([scales, (8 - zeros.bfloat16()) * scales], -1).view(self.n, -1, 2)
        pairs = pairs.transpose(0, 1).contiguous()
        return lambda x: partial(torch._weight_int4pack_mm, x["a"], weights.clone(), 128, pairs.clone())

    def peers(self) -> dict[str, Binder]:
        if self.settings.device == "cpu":
            return ggml.products(self.row["b"], self.n)
        int4 = (
            {"torch int4": self.int4_peer()}
            if self.row["b"] == "q4g128" and self.device.type == "cuda" and not self.is_gradient
            else {}
        )
        return self.dense_references() | int4
