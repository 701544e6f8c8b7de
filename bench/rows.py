"""The workload tables, and the settings of one run."""

import csv
import math
import random
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from .census import Row, census
from .variety import decode_steps, quantized_batches, variety

TABLES = Path(__file__).parent / "workloads"
COMPILED = "torch.compile"  # a peer's name


@dataclass(frozen=True)
class Settings:
    device: str
    rounds: int = 9
    quick: bool = False
    peers: tuple[str, ...] = ("*",)
    blueprints: tuple[str, ...] = ()
    candidates: int = 0
    invariant: bool = False
    precision: str = "exact"
    channels_first: bool = False

    @property
    def compiles_peers(self) -> bool:
        return self.device != "cpu" and not self.quick and matches(COMPILED, self.peers)

    @property
    def is_resident(self) -> bool:
        """Whether PyTorch has no tensors on the device, so that tilewright works on DeviceArrays."""
        return not self.device.startswith(("cpu", "cuda"))


def matches(name: str, patterns: tuple[str, ...] | list[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def random_rows(seed: int, count: int = 100) -> list[Row]:
    """Log-uniform sides up to 16384: m from 1, and n and k from 64 in multiples of 8."""
    generator = random.Random(seed)

    def side(least: int, step: int) -> int:
        return step * round(2 ** generator.uniform(math.log2(least), 14) / step)

    common = {"group": "random", "a": "bf16", "b": "bf16", "out": "bf16", "batch": "1", "layout": "nt"}
    shapes = [(side(1, 1), side(64, 8), side(64, 8)) for _ in range(count)]
    return [
        {**common, "name": f"{m}x{n}x{k}", "m": str(m), "n": str(n), "k": str(k), "epilogue": ""}
        for m, n, k in shapes
    ]


def is_expression(row: Row) -> bool:
    """Whether it is attention whose peer on a GPU is FlexAttention."""
    return row.get("form") in ("window", "softcap") and not row.get("page")


def attention_in_pages() -> list[Row]:
    rows = [row for row in read_table("attention", 0) if row["pass"] == "forward"]
    return [row | {"group": "paged", "name": f"{row['name']}-paged", "page": "64"} for row in rows]


def attention_on_the_cpu() -> list[Row]:
    """At a quarter of the lengths, in the rows' own types and in f32. SDPA has no softcap."""
    rows = [
        row | {side: str(max(int(row[side]) // 4, 1)) for side in ("queries", "keys")}
        for row in read_table("attention", 0)
        if row["form"] != "softcap"
    ]
    in_f32 = [row | {"group": "f32", "name": f"{row['name']}-f32", "dtype": "f32"} for row in rows]
    return [row | {"group": "16-bit"} for row in rows] + in_f32


def read_table(table: str, seed: int) -> list[Row]:
    """`table` is a sample to draw, the name of a file in workloads/, or the path of a CSV file like them."""
    if table == "random":
        return random_rows(seed)
    if table in ("attention-paged", "attention-cpu"):
        return attention_on_the_cpu() if table == "attention-cpu" else attention_in_pages()
    if table == "variety":
        return variety(seed)
    if table == "variety-quantized":
        return decode_steps(seed) + quantized_batches(seed)
    if table in ("census", "census-cpu"):
        return census(seed, "cpu" if table == "census-cpu" else "cuda")
    path = Path(table) if table.endswith(".csv") else TABLES / f"{table}.csv"
    with path.open(newline="") as file:
        return list(csv.DictReader(file))
