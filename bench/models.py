"""Races whole models, with and without tilewright. A ratio is PyTorch's time over tilewright's.

Eager mode is `accelerate` against plain PyTorch. Compiled mode is tilewright's backend against Inductor,
both with CUDA graphs. The models named cpu-* run on the CPU, by default only in eager mode. There
TILEWRIGHT_ISA caps PyTorch too, and OMP_NUM_THREADS sets the threads of both.
"""

import argparse
import contextlib
import importlib
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from . import clocks, report
from .networks import CPU_WORKLOADS, EAGER_ONLY, WORKLOADS, Workload, import_libraries
from .rows import matches

MODES = ("eager", "compiled")
SAMPLE_SECONDS = 60
STEPS = 8  # with no wait between them, so that the host runs ahead of the device as it does in a real loop
CPU_SAMPLE_SECONDS = 0.1
FORKS = multiprocessing.get_context("fork")
ALONE = FORKS.Lock()  # for cuDNN's search, which times its candidates, and for steps that take every core


def integration() -> Any:
    """Imported after the fork: a child does not share the threads of an OpenMP that its parent found."""
    return importlib.import_module("tilewright.torch")


def make_step(workload: Workload, ours: bool, compiled: bool) -> Callable[[], list[Any]]:
    """A step returns what is compared: the output or, in training, the gradients."""
    model: Any = workload.model.train(workload.trains)
    if ours and (workload.quantize or not compiled):
        integration().accelerate(model, quantize=workload.quantize, skip=workload.skip)
    if compiled:
        model = torch.compile(
            model, backend=integration().backend if ours else "inductor", mode="reduce-overhead"
        )
    if not workload.trains:
        return torch.no_grad()(lambda: [model(*workload.inputs)])
    parameters = [x for x in model.parameters() if x.requires_grad]
    optimizer = torch.optim.AdamW(parameters, lr=1e-5, fused=True)

    def step() -> list[Any]:
        optimizer.zero_grad()
        model(*workload.inputs).backward()
        optimizer.step()
        return [x.grad for x in parameters]

    return step


def make_workload(name: str, arguments: argparse.Namespace) -> Workload:
    warnings.simplefilter("error", integration().UnservedWarning)
    torch.manual_seed(0)
    if name in CPU_WORKLOADS:
        return CPU_WORKLOADS[name](arguments.batch, arguments.small)
    with torch.device(arguments.device):
        return WORKLOADS[name](arguments.small)


class Outcome(NamedTuple):
    """Samples of a first step's result."""

    whole: np.ndarray
    parts: list[np.ndarray]  # of each tensor that a product makes, so not of a bias's gradient
    agreement: tuple[float, float]


def first_outcome(workload: Workload, step: Callable[[], list[Any]]) -> Outcome:
    def thinned(x: Tensor, most: int) -> np.ndarray:
        return x.flatten()[:: 1 + x.numel() // most].double().cpu().numpy()

    # With a batch's own statistics, an untrained network's gradients change wholly with any rounding.
    norms = [x for x in workload.model.modules() if isinstance(x, nn.BatchNorm2d) and x.training]
    for norm in norms:
        norm.eval()
    results = step()
    for norm in norms:
        norm.train()
    whole = thinned(torch.cat([x.flatten() for x in results]), 10**6)
    return Outcome(whole, [thinned(x, 3 * 10**5) for x in results if x.ndim > 1], workload.agreement)


def compare(found: Outcome, expected: Outcome) -> dict[str, float]:
    """Gradients may shrink by 30 orders through an untrained network, so each is held to its own norm."""

    def difference(x: np.ndarray, y: np.ndarray) -> float:
        return 0 if np.array_equal(x, y) else float(np.linalg.norm(x - y) / np.linalg.norm(y))

    whole = difference(found.whole, expected.whole)
    worst = float(np.max([difference(*pair) for pair in zip(found.parts, expected.parts, strict=True)]))
    for_whole, for_part = expected.agreement
    if not (whole < for_whole and worst < for_part):  # a NaN fails too
        raise ArithmeticError(
            f"WRONG RESULT: it differs from PyTorch's by {whole:.2g} of its norm, a tensor by {worst:.2g}"
        )
    return {"difference": whole, "worst_tensor": worst}


def gpu_timer(step: Callable[[], object], device: str) -> clocks.Timer:
    def steps() -> None:
        for _ in range(STEPS):
            step()

    timer = clocks.wall_timer([steps], torch.get_device_module(device).synchronize)
    return lambda: timer() / STEPS


def time_on_cpu(step: Callable[[], object]) -> float:
    times: list[float] = []
    while sum(times) < CPU_SAMPLE_SECONDS:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    clocks.wait_for_idle_threads()
    return statistics.median_low(times) * 1e6


def serve(pipe: Connection, name: str, mode: str, ours: bool, arguments: argparse.Namespace) -> None:
    """Sends the first outcome, and then a time for each request."""
    workload, on_cpu = make_workload(name, arguments), name in CPU_WORKLOADS
    step = make_step(workload, ours, mode == "compiled")
    with ALONE if on_cpu or (torch.backends.cudnn.benchmark and not ours) else contextlib.nullcontext():
        outcome = first_outcome(workload, step)
        if on_cpu:
            time_on_cpu(step)
    if not on_cpu:
        for _ in range(2):  # a CUDA graph is recorded on the second call
            step()
        torch.get_device_module(arguments.device).synchronize()
    pipe.send(outcome)
    pipe.recv()
    timer = (lambda: time_on_cpu(step)) if on_cpu else gpu_timer(step, arguments.device)
    while True:
        pipe.send(timer())
        pipe.recv()


class Contender:
    """Each has a process of its own, so that all compile at once. They are timed one at a time."""

    def __init__(self, *arguments: Any) -> None:
        self.pipe, far_end = multiprocessing.Pipe()
        self.process = FORKS.Process(target=serve, args=(far_end, *arguments))
        self.process.start()
        far_end.close()

    def receive(self, seconds: float) -> Any:
        if not self.pipe.poll(seconds):
            raise TimeoutError("out of time")
        return self.pipe.recv()

    def sample(self) -> float:
        self.pipe.send(None)
        return float(self.receive(SAMPLE_SECONDS))


def race(ours: Contender, theirs: Contender, rounds: int) -> dict[str, float]:
    differences = compare(ours.receive(0), theirs.receive(0))
    times = clocks.race({"us": ours.sample, "peer_us": theirs.sample}, rounds, lambda _: None)
    return times | {"ratio": times["peer_us"] / times["us"]} | differences


def time_first_step(name: str, ours: bool, arguments: argparse.Namespace) -> float:
    """With empty caches, NVIDIA's own included, and without cuDNN's search."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(TILEWRIGHT_CACHE_DIR=f"{folder}/ours", CUDA_CACHE_PATH=f"{folder}/nvidia")
        step = make_step(make_workload(name, arguments), ours, compiled=False)
        torch.backends.cudnn.benchmark = False
        start = time.perf_counter()
        with integration().warming():
            step()
        step()
        torch.get_device_module(arguments.device).synchronize()
        return time.perf_counter() - start


def report_first_steps(arguments: argparse.Namespace) -> dict[str, Any]:
    results = {}
    print(f"{'model':26}{'s':>10}{'PyTorch s':>12}")
    with FORKS.Pool(1, maxtasksperchild=1) as fresh:
        for name in arguments.models:
            ours, theirs = (fresh.apply(time_first_step, (name, x, arguments)) for x in (True, False))
            results[name] = {"seconds": ours, "peer_seconds": theirs}
            print(f"{name:26}{ours:10.1f}{theirs:12.1f}")
    return results


def races(entries: list[tuple[str, str]], arguments: argparse.Namespace) -> Iterator[tuple[str, Any]]:
    """Readies these models and modes all at once. The result of a race that failed is None."""
    deadline = time.monotonic() + arguments.limit
    pairs = {
        f"{name}, {mode}": [Contender(name, mode, ours, arguments) for ours in (True, False)]
        for name, mode in entries
    }
    contenders = [contender for pair in pairs.values() for contender in pair]
    try:
        for contender in contenders:
            contender.pipe.poll(max(0, deadline - time.monotonic()))
        for contender in contenders:
            if not contender.pipe.poll(0):
                contender.process.kill()  # or it would disturb the others' times
        for label, (ours, theirs) in pairs.items():
            try:
                x = race(ours, theirs, arguments.rounds)
                times = f"{x['us']:10.0f}{x['peer_us']:12.0f}{x['ratio']:7.2f}"
                print(f"{label:34}{times}{x['difference']:12.1e}{x['worst_tensor']:14.1e}", flush=True)
                yield label, x
            except (ArithmeticError, EOFError, OSError) as error:
                print(f"{label:34}! {str(error) or 'a process failed, or ran out of time'}", flush=True)
                yield label, None
    finally:
        for contender in contenders:
            contender.process.kill()


def report_races(arguments: argparse.Namespace) -> dict[str, Any]:
    print(
        f"{'model':34}{'us':>10}{'PyTorch us':>12}{'ratio':>7}{'difference':>12}{'worst tensor':>14}",
        flush=True,
    )
    on_gpu, on_cpu = ([name for name in arguments.models if name in x] for x in (WORKLOADS, CPU_WORKLOADS))
    entries = [(name, mode) for name in on_gpu for mode in arguments.modes or MODES]
    results = dict(
        races([(name, x) for name, x in entries if x == "eager" or name not in EAGER_ONLY], arguments)
    )
    if on_cpu:
        import_libraries()
    for name in on_cpu:
        for mode in arguments.modes or MODES[:1]:
            results.update(races([(name, mode)], arguments))
    for dtype in ("f32", "bf16"):
        if ratios := {label: x["ratio"] for label, x in results.items() if x and f"-{dtype}," in label}:
            print(f"{dtype:6}{report.spread(ratios)}")
    return results


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    add = parser.add_argument
    names = [*WORKLOADS, *CPU_WORKLOADS]
    add("models", nargs="+", help=f"with wildcards, of {', '.join(names)}")
    add("--mode", dest="modes", action="append", choices=MODES, help="by default, both")
    add("--device", default="cuda", help="of the models that are not named cpu-*")
    add("--batch", type=int, default=8, help="of those that are")
    add("--rounds", type=int, default=7)
    add(
        "--limit", type=float, default=900, metavar="SECONDS", help="give up on what has not compiled by then"
    )
    add("--first-steps", action="store_true", help="time an eager step under warming() and the one after it")
    add("--small", action="store_true", help="small inputs and few layers, to try the harness")
    add("-o", "--output", type=Path, help="write the results to this JSON file")
    arguments = parser.parse_args()
    for pattern in arguments.models:
        if not any(matches(name, [pattern]) for name in names):
            parser.error(f"no model is named {pattern}")
    arguments.models = [
        *dict.fromkeys(x for pattern in arguments.models for x in names if matches(x, [pattern]))
    ]
    return arguments


def main() -> int:
    arguments = parse_arguments()
    results = report_first_steps(arguments) if arguments.first_steps else report_races(arguments)
    if arguments.output:
        arguments.output.write_text(json.dumps(results, indent=1))
    return None in results.values()


if __name__ == "__main__":
    sys.exit(main())
