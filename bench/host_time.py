"""The host's time in one small call from Python, beside PyTorch's. `host_time.c` measures it from C."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import tilewright as tw

from .rows import Settings

BURST, BURSTS = 200, 25  # a burst fits in a GPU's launch queue, so no call waits for the device


def microseconds(call: Callable[[], object], finish: Callable[[], object]) -> float:
    times = []
    for _ in range(BURSTS):
        start = time.perf_counter()
        for _ in range(BURST):
            call()
        times.append((time.perf_counter() - start) * 1e6 / BURST)
        finish()
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.host_time", description=__doc__)
    native = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument(
        "--device", default=native, help="where PyTorch has no tensors, DeviceArrays are used"
    )
    device = tw.Device(parser.parse_args().device)
    is_resident = Settings(device).is_resident
    beside = native if is_resident else str(device)
    side, dtype = (4, torch.float32) if beside == "cpu" else (256, torch.bfloat16)
    a, b, out = torch.randn(3, side, side, dtype=dtype, device=beside)
    bias = a[0]
    x, w = (t.view(1, 2, 2, -1).permute(0, 3, 1, 2) for t in (a[:4], b[:4]))

    def own(tensor: torch.Tensor) -> Any:
        return tw.to_device(tensor, device) if is_resident else tensor

    pairs = {
        "matmul": (partial(tw.matmul, own(a), own(b)), partial(torch.mm, a, b)),
        "matmul, out=": (partial(tw.matmul, own(a), own(b), out=own(out)), partial(torch.mm, a, b, out=out)),
        "matmul, bias=": (
            partial(tw.matmul, own(a), own(b), bias=own(bias)),
            partial(torch.addmm, bias, a, b),
        ),
        "conv": (partial(tw.conv, own(x), own(w), padding=1), partial(F.conv2d, x, w, padding=1)),
    }
    finish = torch.get_device_module(beside).synchronize
    print(f"{'us a call on ' + device:24}{'tilewright':>12}{'PyTorch on ' + beside:>20}")
    for name, (ours, theirs) in pairs.items():
        print(f"{name:24}{microseconds(ours, device.synchronize):12.2f}{microseconds(theirs, finish):20.2f}")


if __name__ == "__main__":
    main()
