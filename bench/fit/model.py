"""What the library's cost models say of samples, with any coefficients."""

import ctypes
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilewright as tw

from ..contest import make_case
from ..rows import Row, Settings
from .samples import Sample

Vector = NDArray[np.float64]
Mask = NDArray[np.bool_]
ALL = slice(None)
SPACER_US = 1.7  # what the small kernel of a `spaced` row takes alone

# It is built beside the package, with the same layouts of structs.
LIBRARY = ctypes.CDLL(str(Path(tw.__file__).parents[2] / "libestimates.so"))
LIBRARY.built_in_coefficients.restype = ctypes.POINTER(ctypes.c_double)


def built_in_coefficients() -> Vector:
    count = ctypes.c_int()
    first = LIBRARY.built_in_coefficients(ctypes.byref(count))
    return np.array(first[: count.value])


def address_of(capsule: object) -> int:
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"tilewright.plan"))


def problems_in(explanation: Any) -> int:
    return int(LIBRARY.count_problems(ctypes.c_void_p(address_of(explanation._plan))))


def lowered(row: Row) -> Any:
    """A plan that holds the row's problem. The CPU's needs no compiler, but has other phases."""
    if row.get("group") == "quantized":  # the benchmark would draw its weights, and on the CPU ask for `fast`
        m, n, k = (int(row[side]) for side in "mnk")
        shape = (k, n) if row["layout"] == "nn" else (n, k)
        size = tw._core.quantized_size((row["b"], shape, False))
        weights = tw.Quantized(tw.Spec((size,), "u8"), row["b"], shape)
        b = weights if row["layout"] == "nn" else weights.T
        precision = row.get("precision", "exact")
        return tw.explain(tw.matmul, tw.Spec((m, k), row["a"]), b, precision=precision, device="cpu")
    case = make_case(row, Settings("cpu"))
    has_phases = row.get("pass") == "data" and row["stride"] != "1"
    return case.plan(case.blank(), device="offline:sm_90" if has_phases else "cpu")


class Timings:
    """Samples as arrays, with an entry for each blueprint that can still serve its row.

    A row that takes several problems is left out, since their kernels overlap."""

    def __init__(self, samples: list[Sample]) -> None:
        self.explanations = [lowered(sample.row) for sample in samples]
        plans = [address_of(explanation._plan) for explanation in self.explanations]
        entries = [
            (index, plans[index], blueprint, us - SPACER_US * ("spaced" in sample.row))
            for index, sample in enumerate(samples)
            if problems_in(self.explanations[index]) == 1
            for blueprint, us in sample.us.items()
        ]
        self.samples, self.plans, self.blueprints, self.us = map(np.array, zip(*entries, strict=True))
        self.texts = np.char.encode(self.blueprints)
        serves = ~np.isnan(self.estimate(built_in_coefficients())[0])
        for name in ("samples", "plans", "blueprints", "texts", "us"):
            setattr(self, name, getattr(self, name)[serves])
        indices, self.starts, self.rows = np.unique(self.samples, return_index=True, return_inverse=True)
        self.names = [samples[index].row["name"] for index in indices]
        self.best_us = np.minimum.reduceat(self.us, self.starts)

    def of_routines(self, routines: tuple[str, ...]) -> Mask:
        return np.array([blueprint.split()[0].endswith(routines) for blueprint in self.blueprints])

    def estimate(self, coefficients: Vector, among: Mask | slice = ALL) -> Vector:
        """The entries' expected microseconds, and their ranks."""
        plans, texts = self.plans[among], self.texts[among].tolist()
        found = np.empty((2, len(plans)))
        blueprints = (ctypes.c_char_p * len(texts))(*texts)
        LIBRARY.estimate(
            coefficients.ctypes, len(plans), plans.ctypes, blueprints, found[0].ctypes, found[1].ctypes
        )
        return found

    def regrets(self, coefficients: Vector) -> Vector:
        """For each row, the time of the blueprint that the planner would take over that of the fastest."""
        by_rank = np.lexsort((self.estimate(coefficients)[1], self.rows))
        regrets: Vector = self.us[by_rank[self.starts]] / self.best_us
        return regrets
