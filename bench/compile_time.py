"""The time of a call whose kernels are new, with every cache empty; and in a later process, from the disk."""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median

import numpy as np

import tilewright as tw

NO_DRIVER_CACHES = {
    "CUDA_CACHE_DISABLE": "1",
    "__GL_SHADER_DISK_CACHE": "0",
    "MESA_SHADER_CACHE_DISABLE": "true",
    "POCL_KERNEL_CACHE": "0",
}


def first_calls(name: str, side: int) -> dict[str, float]:
    """Seconds by which each call's first run is longer than its second."""
    device = tw.Device(name)

    def zeros(dtype: str, *shape: int) -> tw.DeviceArray:
        return tw.to_device(np.zeros(shape, dtype), device)

    def seconds(call: partial[object]) -> float:
        start = time.perf_counter()
        call()
        device.synchronize()
        return time.perf_counter() - start

    halves, floats, small = zeros("f2", side, side), zeros("f4", side, side), zeros("i1", 8, 8)
    blocks = tw.from_gguf(zeros("u1", side * side // 256, 144), "Q4_K", (side, side))
    x, w = (
        zeros("f2", *shape).transpose(0, 3, 1, 2) for shape in ((side // 64, 28, 28, 128), (128, 3, 3, 128))
    )
    calls = {
        "f16": partial(tw.matmul, halves, halves),
        "f16, bias and GELU": partial(
            tw.matmul, halves, halves.T, bias=halves[0], epilogue="gelu(acc + bias)"
        ),
        "f32": partial(tw.matmul, floats, floats),
        "one row of f16": partial(tw.matmul, halves[:1], halves.T),
        "one row of Q4_K": partial(tw.matmul, halves[:1], blocks.T),
        "convolution": partial(tw.conv, x, w, padding=1),
    }
    start_up = {"(the first kernel of all)": seconds(partial(tw.matmul, small, small))}
    return start_up | {label: seconds(call) - seconds(call) for label, call in calls.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.compile_time", description=__doc__)
    parser.add_argument("--device", default="best")
    parser.add_argument("--side", type=int, default=4096, help="of the matrices: a multiple of 256")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(NO_DRIVER_CACHES, TILEWRIGHT_CACHE_DIR=cache)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
            new, stored = fresh.map(first_calls, [arguments.device] * 2, [arguments.side] * 2)
    print(f"{'seconds on ' + arguments.device:28}{'new':>8}{'from disk':>11}")
    for label in new:
        print(f"{label:28}{new[label]:8.3f}{stored[label]:11.3f}")
    _, *times = new.values()
    print(f"a new call takes {median(times):.3f} s in the median, and {max(times):.3f} s at most")


if __name__ == "__main__":
    main()
