"""Tuning, and the cache folder that holds its results and the compiled kernels."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from . import _core
from ._explain import explain
from ._kernels import Kernel

_CACHE_PARTS = {"kernels": 1, "tuning": 2, "all": 3}
_BAR_WIDTH = 30


@dataclass(frozen=True)
class Trial:
    """What became of one blueprint. Times are in seconds; the last two are of the whole call."""

    tried: int
    total: int
    blueprint: str
    failure: str | None  #: why it was not timed
    seconds: float
    best_seconds: float
    default_seconds: float


@dataclass(frozen=True)
class Tuning:
    blueprint: str  #: the winner
    seconds: float
    default_seconds: float
    trials: list[Trial]


def _draw_bar(trial: Trial) -> None:
    bar = "#" * (_BAR_WIDTH * trial.tried // trial.total)
    line = f"[{bar:{_BAR_WIDTH}}] {trial.tried}/{trial.total}, best {trial.best_seconds * 1e6:.2f} us"
    print(f"\r{line}\033[K", end="", file=sys.stderr, flush=True)


def tune(
    operation: Callable[..., Any],
    /,
    *arguments: Any,
    seconds: float = 30,
    memory: int = 8 << 30,
    progress: bool | Callable[[Trial], object] | None = None,
    **options: Any,
) -> Tuning:
    """Finds the fastest blueprint for `operation(*arguments, **options)`, and stores it for later processes.

    No array is read or written, and a `Spec` may stand for any. `seconds` and `memory` (bytes) are budgets.
    `progress` is whether to draw a bar (by default, on a terminal), or a function to call after each trial.
    An exception in it, or Ctrl-C, ends the search and keeps the best so far.

    The blueprints of a `Kernel` are its candidates. It is tuned on copies of the arrays, which must be real.
    """
    if not (seconds > 0 and memory > 0):
        raise ValueError(f"seconds is {seconds} and memory is {memory}; both must be above 0")
    if progress is None:
        progress = sys.stderr is not None and sys.stderr.isatty()
    report = _draw_bar if progress is True else progress
    trials: list[Trial] = []

    def note(*fields: Any) -> None:
        trials.append(Trial(*fields))
        if report:
            report(trials[-1])

    try:
        if isinstance(operation, Kernel):
            operation._submit((seconds, memory, note), arguments, **options)
        else:
            _core.tune((seconds, memory, note), operation, *arguments, **options)
    finally:
        if progress is True and trials:
            print(file=sys.stderr)
    times = (trials[-1].best_seconds, trials[-1].default_seconds) if trials else (0.0, 0.0)
    if isinstance(operation, Kernel):
        winner = next(trial.blueprint for trial in trials if trial.seconds == times[0])
    else:
        winner = explain(operation, *arguments, **options).blueprint
    return Tuning(winner, *times, trials)


def describe_cache() -> str:
    """Where the cache folder is, how many kernels it holds, each tuning result, and any damaged file."""
    return _core.describe_cache()


def clear_cache(part: Literal["kernels", "tuning", "all"] = "all") -> None:
    """Removes the library's own files from the cache folder."""
    if part not in _CACHE_PARTS:
        raise ValueError(f"part is {part!r}; it must be 'kernels', 'tuning' or 'all'")
    _core.clear_cache(_CACHE_PARTS[part])
