"""Times examples/llama on whole models. On the CPU it races llama-bench, and a ratio is our speed over its.

    python -m bench.llama --llama-cpp DIR build/llama-models/smol-{Q4_K_M,Q8_0}.gguf 1b-Q4_K_M 1b-Q8_0
    python -m bench.llama --device cuda 8b-Q4_K_M

A model is a GGUF file, or a random one's shape and mix. Memory is the peak over the weights and the cache:
of the process on the CPU, and on an NVIDIA GPU what nvidia-smi sees it add, which includes the driver's own.
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median

from . import random_gguf

PROGRAM = Path(__file__).parents[1] / "build" / "llama"
RANDOM_MODELS = [f"{shape}-{mix}" for shape in random_gguf.SHAPES for mix in random_gguf.MIXES]

Rates = dict[str, float]  # tokens a second, by the test's name


def gpu_bytes() -> int:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, subprocess.check_output(query).split())) << 20


def host_bytes(process: int) -> int:
    """A child's rusage would also count the pages that it had from this process before its exec."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) << 10 if found else 0


def counts(options: argparse.Namespace) -> list[str]:
    """Both programs spell these alike."""
    return ["-p", str(options.prompt), "-n", str(options.tokens), "-t", str(options.threads)]


def run_ours(model: Path, options: argparse.Namespace) -> tuple[Rates, float | None]:
    """The speeds, and the peak memory where it can be seen."""
    on_gpu = options.device != "cpu"
    is_seen = not on_gpu or shutil.which("nvidia-smi")
    before = peak = gpu_bytes() if on_gpu and is_seen else 0
    command = [PROGRAM, model, "--device", options.device, *counts(options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        while is_seen and process.poll() is None:
            peak = max(peak, gpu_bytes() if on_gpu else host_bytes(process.pid))
            time.sleep(0.05)
        output, notes = process.communicate()
    if process.returncode:
        raise SystemExit(notes)
    needed = sum(float(size) * 1e6 for size in re.findall(r"([\d.]+) MB", notes))
    rates = {name: float(rate) for name, rate in map(str.split, output.splitlines())}
    return rates, (peak - before) / needed if peak > before else None


def run_peer(model: Path, options: argparse.Namespace) -> Rates:
    """Its best, with flash attention and without."""
    command = [options.llama_cpp / "llama-bench", "-m", model, *counts(options), "-dev", "none", "-fa", "0,1"]
    done = subprocess.run([*command, "-r", "1", "-o", "json"], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    rates: Rates = {}
    for test in json.loads(done.stdout):
        name = f"pp{test['n_prompt']}" if test["n_prompt"] else f"tg{test['n_gen']}"
        rates[name] = max(rates.get(name, 0), test["avg_ts"])
    return rates


def race(model: Path, options: argparse.Namespace) -> list[float]:
    """Prints a model's rows, and returns their ratios. The programs take turns."""
    ours, theirs, peaks = [], [], []
    for _ in range(options.rounds):
        rates, peak = run_ours(model, options)
        ours.append(rates)
        peaks += [peak] if peak else []
        theirs += [run_peer(model, options)] if options.llama_cpp else []
    ratios = []
    for test in ours[0]:
        rate = median(rates[test] for rates in ours)
        row = f"{model.stem:24}{test:8}{rate:10.1f}{f'{max(peaks):.3f}' if peaks else '-':>8}"
        if theirs:
            peer = median(rates[test] for rates in theirs)
            ratios.append(rate / peer)
            row += f"{peer:13.1f}{rate / peer:7.2f}"
        print(row, flush=True)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", help=f"GGUF files, or any of {', '.join(RANDOM_MODELS)}")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--llama-cpp", type=Path, metavar="DIR", help="the folder that has llama-bench")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--prompt", type=int, default=512, help="tokens in the prompt")
    parser.add_argument("--tokens", type=int, default=128, help="tokens to generate")
    parser.add_argument("--rounds", type=int, default=3, help="the figures are their medians")
    options = parser.parse_args()
    if options.llama_cpp and options.device != "cpu":
        parser.error("llama-bench is a peer on the CPU alone")

    print(
        f"{'model':24}{'test':8}{'tokens/s':>10}{'memory':>8}"
        + ("  llama-bench  ratio" if options.llama_cpp else "")
    )
    ratios = []
    for name in options.models:
        with contextlib.ExitStack() as stack:
            model = Path(name)
            if name in RANDOM_MODELS:
                model = Path(stack.enter_context(tempfile.TemporaryDirectory()), f"{name}.gguf")
                random_gguf.write_model(model, *name.split("-"))
            ratios += race(model, options)
    if ratios:
        print(f"geometric mean {geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")


if __name__ == "__main__":
    main()
