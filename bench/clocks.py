"""Ways to time a contender. Each takes one call for each set of operands, and goes round them."""

import itertools
import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .case import Call

Timer = Callable[[], float]  # takes one sample: microseconds a call

WALL_SAMPLE_SECONDS = 0.03
QUEUE_SAMPLE_SECONDS = 0.01  # a GPU is steadier, and one wait for it is under a hundredth of this
HOPELESS = 3  # a contender this many times slower than the best is timed only once


def cache_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).L2_cache_size)
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return max((int(size.read_text().strip("K\n")) << 10 for size in sizes), default=64 << 20)


def graph_timer(calls: list[Call], laps: int) -> tuple[Timer, Any]:
    """Captures the calls on the current stream. Also gives the tensor that the first of them writes."""
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="relaxed")  # an old graph may be collected meanwhile
    try:
        for _ in range(laps):
            results = [call() for call in calls]  # held, or every call would be given the same memory
    finally:
        graph.capture_end()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def sample() -> float:
        graph.replay()  # keeps the GPU busy while the host queues the replay that counts
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3 / (laps * len(calls))

    return sample, results[0]


def read_bandwidth() -> float:
    """Bytes a microsecond, as PyTorch sums 2 GiB on the GPU, or a quarter of a smaller one's free memory."""
    values = torch.ones(min(2 << 30, torch.cuda.mem_get_info()[0] // 4) // 4, device="cuda")
    values.sum()
    sample, _ = graph_timer([values.sum], 2)
    return values.nbytes / min(sample() for _ in range(3))


def wait_for_idle_threads() -> None:
    """A pool spins for a while after its work, and would take cores from the next contender."""
    for _ in range(25):
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.002:
            return


def wall_timer(calls: list[Call], finish: Callable[[], object] = lambda: None, on_gpu: bool = False) -> Timer:
    """`finish` waits for calls that only queue their work."""
    rotation, length = itertools.cycle(calls), QUEUE_SAMPLE_SECONDS if on_gpu else WALL_SAMPLE_SECONDS

    def seconds_a_call(count: int) -> float:
        start = time.perf_counter()
        for call in itertools.islice(rotation, count):
            call()
        finish()
        return (time.perf_counter() - start) / count

    count = math.ceil(length / seconds_a_call(2))
    if on_gpu:  # two calls are timed mostly by the wait for them
        count = math.ceil(length / seconds_a_call(count))

    def sample() -> float:
        nonlocal count
        if not on_gpu:
            wait_for_idle_threads()
        seconds_a_call(1 + count // 4)  # wakes this contender's own threads, or its GPU
        seconds = seconds_a_call(count)
        count = math.ceil(length / seconds)
        return seconds * 1e6

    return sample


def race(timers: dict[str, Timer], rounds: int, before: Callable[[str], None]) -> dict[str, float]:
    """Median times. The order turns round each time, so that a drifting clock favours nobody."""
    samples: dict[str, list[float]] = {name: [] for name in timers}
    order = list(timers)
    for _ in range(rounds):
        for name in order:
            before(name)
            samples[name].append(timers[name]())
        if len(order) > HOPELESS:
            best = min(min(times) for times in samples.values())
            order = [name for name in order if min(samples[name]) < HOPELESS * best]
        order.reverse()
    return {name: statistics.median(times) for name, times in samples.items()}
