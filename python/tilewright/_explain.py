"""Asking how a call would be computed."""

from collections.abc import Callable
from typing import Any

from . import _core

_BLUEPRINT, _EXPLANATION, _CANDIDATES, _SOURCE, _COMPILER_LOG = range(5)


class Explanation:
    """What was decided for one call. It prints as its `explanation`."""

    def __init__(self, plan: object, scratch_size: int) -> None:
        self._plan = plan
        self.scratch_size = scratch_size  #: bytes of device memory that the call needs for itself

    @property
    def blueprint(self) -> str:
        """A line for each problem in the plan, as `blueprint=` takes it."""
        return _core.describe(self._plan, _BLUEPRINT).strip()

    @property
    def explanation(self) -> str:
        """Why the blueprint won, its memory, and a drawing of its stage."""
        return _core.describe(self._plan, _EXPLANATION)

    @property
    def candidates(self) -> list[str]:
        """The blueprints that could serve, the most promising first, each with a line for each problem."""
        problems = [
            text.strip().splitlines() for text in _core.describe(self._plan, _CANDIDATES).split("\n\n")
        ]
        ranks = range(max(map(len, problems)))
        return ["\n".join(lines[rank % len(lines)] for lines in problems) for rank in ranks]

    @property
    def source(self) -> str:
        """The kernels' source."""
        return _core.describe(self._plan, _SOURCE)

    @property
    def compiler_log(self) -> str:
        """What the compiler said of the kernels: registers, spills, warnings."""
        return _core.describe(self._plan, _COMPILER_LOG)

    def __str__(self) -> str:
        return self.explanation


def explain(operation: Callable[..., Any], /, *arguments: Any, **options: Any) -> Explanation:
    """Plans `operation(*arguments, **options)` without running it. A `Spec` may stand for any array.

    explain(matmul, Spec((4096, 4096), "bf16"), Spec((4096, 4096), "bf16").T, device="offline:sm_90")
    """
    return Explanation(*_core.plan(operation, *arguments, **options))
