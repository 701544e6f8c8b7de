"""Launches gelu.h, prefix_sum.h and tile_product.h on the simulator and on every device, and checks them.

python examples/own_kernels.py [DEVICE ...]
"""

import math
import sys
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import tilewright as tw

HERE = Path(__file__).parent
GELU = tw.kernel(HERE / "gelu.h", "vector_gelu", threads=128)
PREFIX_SUM = tw.kernel(HERE / "prefix_sum.h", "prefix_sum", threads=128, shared_bytes=4 * 128)


def gelu(x: Any, y: Any, device: object = None) -> Any:
    return GELU(x, out=y, blocks=math.ceil(x.shape[0] / (128 * 8)), device=device)


@cache
def product_kernel(threads: int, side: int, depth: int, stages: int) -> tw.Kernel:
    stage_bytes = side * (2 * depth + 16) + depth * (2 * side + 16)
    return tw.kernel(
        HERE / "tile_product.h",
        "tile_product",
        threads=threads,
        shared_bytes=max(stages * stage_bytes, 20 << 10),  # 16 planes take that much to store their sums
        constants={"SIDE": side, "DEPTH": depth, "STAGES": stages},
    )


def product(a: Any, b: Any, c: Any, tiling: tuple[int, ...] = (64, 64, 16, 3), device: object = None) -> Any:
    """The default tiling fits every device. (128, 128, 64, 3) is meant for an H100."""
    blocks = [math.ceil(extent / tiling[1]) for extent in c.shape]
    return product_kernel(*tiling)(a, b, out=c, blocks=blocks, device=device)


def main() -> None:
    rng = np.random.default_rng(0)
    x = rng.normal(0, 2, 3003).astype(np.float32)
    exact_gelu = [value * math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()]
    rows = rng.integers(-9, 10, (3, 1001)).astype(np.float32)
    rows[1, 703] = np.inf  # which must not reach the sums before it
    a, b = (rng.integers(-3, 4, shape).astype(np.float16) for shape in [(70, 88), (88, 75)])
    for device in sys.argv[1:] or ["sim:sm_90", *tw.devices()]:
        y = gelu(x, np.empty_like(x), device)
        np.testing.assert_allclose(y, exact_gelu, rtol=1e-5, atol=1e-9)
        sums = PREFIX_SUM(rows, out=np.empty_like(rows), blocks=len(rows), device=device)
        np.testing.assert_array_equal(sums, rows.cumsum(axis=1))
        c = product(a, b, np.empty((70, 75), np.float16), device=device)
        np.testing.assert_array_equal(c, a @ b)
        print(f"{device}: all three are right")


if __name__ == "__main__":
    main()
