"""Users' kernels on one core of the CPU, beside NumPy: nanoseconds for each of 2^20 elements of f32."""

import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tilewright as tw

EXAMPLES = Path(__file__).parents[1] / "examples"
COUNT = 1 << 20
GELU = """FN void apply(SHARED u8 *shared, tensor x, tensor y) {
    const i64 i = (i64)block_id(0) * THREADS + thread_id();
    if (i < y.shape[0]) store_f32(y, i * y.strides[0], gelu_tanh(load_f32(x, i * x.strides[0])));
}"""
BARRIERS = "FN void wait(SHARED u8 *shared, tensor y) { for (int i = 0; i < 256; i++) sync_block(); }"


def nanoseconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(8):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times) * 1e9 / COUNT


def compare(name: str, ours: Callable[[], Any], numpys: Callable[[], Any]) -> None:
    np.testing.assert_allclose(ours(), numpys(), rtol=1e-4, atol=1e-6)
    print(f"{name:40} {nanoseconds(ours):6.1f}   NumPy {nanoseconds(numpys):5.1f}")


def numpys_gelu(x: Any) -> Any:
    return 0.5 * x * (1 + np.tanh(0.7978846 * (x + 0.044715 * x * x * x)))


def numpys_softmax(x: Any) -> Any:
    y = np.exp(x - x.max(1, keepdims=True))
    y /= y.sum(1, keepdims=True)
    return y


def main() -> None:
    tw.set_threads(1)
    x = np.random.default_rng(0).standard_normal(COUNT, np.float32)
    y = np.empty_like(x)
    gelu = tw.kernel(GELU, "apply", threads=256)
    compare(
        "GELU by tanh, an element a thread",
        lambda: gelu(x, out=y, blocks=COUNT // 256),
        lambda: numpys_gelu(x),
    )

    softmax = tw.kernel(
        EXAMPLES / "row_softmax.h",
        "row_softmax",
        constants=[{"WIDTH": width} for width in (128, 32, 8, 1)],
        threads=lambda c: c["WIDTH"],
        shared_bytes=lambda c: 4 * c["THREADS"],
    )
    rows = x.reshape(-1, 4096)
    options: dict[str, Any] = {"out": y.reshape(rows.shape), "blocks": len(rows)}
    launch = partial(softmax, rows, np.float32(1), **options)
    compare("softmax of rows of 4096, 128 threads", launch, lambda: numpys_softmax(rows))
    winner = tw.tune(softmax, rows, np.float32(1), progress=False, **options).blueprint
    compare(f"the same, tuned to {winner.split()[1]}", launch, lambda: numpys_softmax(rows))

    wait = tw.kernel(BARRIERS, "wait", threads=128)
    print(f"{'a barrier, for each of 128 threads':40} {nanoseconds(lambda: wait(out=y, blocks=32)):6.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:  # an earlier run's tuning must not count
        os.environ["TILEWRIGHT_CACHE_DIR"] = folder
        main()
