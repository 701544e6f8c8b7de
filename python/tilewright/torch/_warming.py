"""Compiles kernels on every core while PyTorch serves the calls that need them."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from torch import Tensor

import tilewright as tw

from ._recipes import Recipe

_THREADS_PER_CORE = 2  # plans share kernels, so some threads only wait for another that is compiling


def _without_values(value: Any) -> Any:
    """A waiting plan must not keep activations alive. A float's value is no part of a plan."""
    if isinstance(value, Tensor):
        return tw.Spec(value.shape, value.dtype, value.stride())
    if isinstance(value, dict):
        return {name: _without_values(x) for name, x in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_without_values, value))
    return 1.0 if isinstance(value, float) else value


class Warmer:
    def __init__(self) -> None:
        threads = _THREADS_PER_CORE * len(os.sched_getaffinity(0))
        # The threads give way to the step, which has yet to show what else is needed.
        self.pool = ThreadPoolExecutor(threads, "tilewright-warming", os.nice, (10,))
        self.plans: dict[str, Future[Any]] = {}

    def plan(self, operation: Callable[..., Any], *arguments: Any, **options: Any) -> Future[Any]:
        options = _without_values(options) | {"device": str(arguments[0].device)}
        arguments = tuple(map(_without_values, arguments))
        key = repr((operation, arguments, options))
        if key not in self.plans:
            try:
                self.plans[key] = self.pool.submit(tw.explain, operation, *arguments, **options)
            except RuntimeError:  # another thread has just left the block, so PyTorch serves this last call
                return Future()
        return self.plans[key]

    def is_ready(self, recipe: Recipe, arguments: Any, options: Any) -> bool:
        """Starts on whatever the recipe will need. A plan that failed is ready: the real call says why."""
        known, needed = len(self.plans), []
        recipe(lambda *call, **keywords: needed.append(self.plan(*call, **keywords)), *arguments, **options)
        return len(self.plans) == known and all(plan.done() for plan in needed)

    def close(self, waits_for_all: bool) -> None:
        with suppress(ValueError):
            warmers.remove(self)
        self.pool.shutdown(cancel_futures=not waits_for_all)


warmers: list[Warmer] = []  # of the blocks that are open, on any thread
os.register_at_fork(after_in_child=warmers.clear)  # a child has none of their threads


def is_warm(recipe: Recipe, arguments: Any, options: Any) -> bool:
    """Asks the innermost block, unless another thread has just left it."""
    return all(warmer.is_ready(recipe, arguments, options) for warmer in warmers[-1:])


@contextmanager
def warming() -> Iterator[None]:
    """Inside, PyTorch serves each product whose kernels are not ready, while all cores compile them.

    Leaving waits for the compilers. It affects only what `enable` or `accelerate` has tilewright serve.
    """
    warmer = Warmer()
    warmers.append(warmer)
    try:
        yield
        warmer.close(waits_for_all=True)
    finally:
        warmer.close(waits_for_all=False)  # after an error or Ctrl-C, nothing further is started
