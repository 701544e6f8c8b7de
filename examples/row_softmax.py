"""Runs the kernel in row_softmax.h on the simulator and on every GPU and OpenCL device, and checks it.

python examples/row_softmax.py [DEVICE ...]
"""

import sys
from pathlib import Path

import numpy as np

import tilewright as tw

THREADS = 128
softmax = tw.kernel(
    Path(__file__).with_suffix(".h"), "row_softmax", threads=THREADS, shared_bytes=4 * THREADS
)


def main() -> None:
    x = np.random.default_rng(0).normal(0, 8, (16, 1000)).astype(np.float16)
    expected = np.exp(0.5 * x.astype(np.float64))
    expected /= expected.sum(axis=1, keepdims=True)
    for device in sys.argv[1:] or ["sim:sm_90", *tw.devices()[1:]]:
        y = softmax(x, np.float32(0.5), out=np.empty(x.shape, np.float32), blocks=len(x), device=device)
        np.testing.assert_allclose(y, expected, rtol=1e-5)
        print(f"{device}: the largest relative error is {np.abs(y / expected - 1).max():.1e}")


if __name__ == "__main__":
    main()
