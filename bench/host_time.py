"""The host's time in one small call from Python, beside PyTorch's. `host_time.c` measures it from C."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F

import tilewright as tw

BURST, BURSTS = 200, 25  # a burst fits in a GPU's launch queue, so no call waits for the device


def microseconds(call: Callable[[], object], device: str) -> float:
    times = []
    for _ in range(BURSTS):
        start = time.perf_counter()
        for _ in range(BURST):
            call()
        times.append((time.perf_counter() - start) * 1e6 / BURST)
        torch.get_device_module(device).synchronize()
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.host_time", description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args().device
    side, dtype = (4, torch.float32) if device == "cpu" else (256, torch.bfloat16)
    a, b, out = torch.randn(3, side, side, dtype=dtype, device=device)
    bias = a[0]
    x, w = (t.view(1, 2, 2, -1).permute(0, 3, 1, 2) for t in (a[:4], b[:4]))
    pairs = {
        "matmul": (lambda: tw.matmul(a, b), lambda: torch.mm(a, b)),
        "matmul, out=": (lambda: tw.matmul(a, b, out=out), lambda: torch.mm(a, b, out=out)),
        "matmul, bias=": (lambda: tw.matmul(a, b, bias=bias), lambda: torch.addmm(bias, a, b)),
        "conv": (lambda: tw.conv(x, w, padding=1), lambda: F.conv2d(x, w, padding=1)),
    }
    print(f"{'us a call on ' + device:24}{'tilewright':>12}{'PyTorch':>10}")
    for name, (ours, theirs) in pairs.items():
        print(f"{name:24}{microseconds(ours, device):12.2f}{microseconds(theirs, device):10.2f}")


if __name__ == "__main__":
    main()
