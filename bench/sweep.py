"""Counts the kernels compiled while m goes from 1 to 4096 at one n and k, starting from an empty cache."""

import argparse
import os
import subprocess
import sys
import tempfile

SWEEP = """
import torch, tilewright as tw
a, b = (torch.zeros(rows, {k}, dtype=torch.bfloat16, device="cuda") for rows in (4096, {n}))
for m in range(1, 4097):
    tw.matmul(a[:m], b.T)
torch.cuda.synchronize()
"""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.sweep", description=__doc__)
    parser.add_argument("-n", type=int, default=4096)
    parser.add_argument("-k", type=int, default=4096)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TILEWRIGHT_CACHE_DIR": cache, "TILEWRIGHT_LOG": "1"}
        command = [sys.executable, "-c", SWEEP.format(n=arguments.n, k=arguments.k)]
        sweep = subprocess.run(command, env=environment, stderr=subprocess.PIPE, text=True, check=False)
    if sweep.returncode:
        sys.exit(sweep.stderr[-2000:])
    count = sum(line.startswith("compile") for line in sweep.stderr.splitlines())
    print(f"m from 1 to 4096 at n={arguments.n}, k={arguments.k} compiled {count} kernels")


if __name__ == "__main__":
    main()
