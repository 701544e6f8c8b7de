"""Fits the cost models' coefficients to the training samples, and writes them into src/gpu/costs_h100.c.

For more samples: `python -m bench census --seed 1 --candidates 20 --peer none --rounds 1 -o more.json`,
and the same for the tables `variety` and `variety-quantized`. After a kernel changes, its old samples
mislead: start the files afresh.
"""

import argparse
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from . import samples
from .model import Timings, Vector, built_in_coefficients

SOURCE = Path(__file__).parents[2] / "src" / "gpu" / "costs_h100.c"
VALUE = re.compile(r"(?<= = )[\d.e+-]+(?=,)")
PART = re.compile(r"^ +\.(\w+)\.", re.MULTILINE)
# The routines whose estimates depend on each part of tw_costs, unless that is the one of the same name.
READERS = {"detour": ("",), "hopper": ("specialized", "skinny")}

SHARED_ERROR = 0.75  # the part of a row's mean error that is forgiven, since it changes no choice
OUTLIER = 0.06  # an error in the logarithm beyond which it counts for ever less
INERTIA = 0.15  # holds a coefficient where it was, unless the samples say otherwise
DOUBT = 0.02  # a blueprint whose rank is this much worse is taken to be chosen e times less often
REGRET_PRICE = 4
NUDGE = 1e-3


class Errors:
    """What the fit makes small: each entry's error in the logarithm of its time, and each row's regret.

    An entry counts for less the further it is from the best of its row, both measured and estimated. Those
    weights are fixed by the logarithms `start`."""

    def __init__(self, timings: Timings, start: Vector, handicaps: Vector) -> None:
        self.timings, self.handicaps, self.measured = timings, handicaps, np.log(timings.us)
        self.losses = self.above_best(self.measured)
        self.weights = np.exp(-3 * np.minimum(self.losses, self.above_best(start)))
        self.scales = np.sqrt(self.weights / np.hypot(1, self.forgiven(start) / OUTLIER))

    def above_best(self, values: Vector) -> Vector:
        return values - np.minimum.reduceat(values, self.timings.starts)[self.timings.rows]

    def row_means(self, values: Vector, weights: Vector) -> Vector:
        return np.bincount(self.timings.rows, weights * values) / np.bincount(self.timings.rows, weights)

    def forgiven(self, estimated: Vector) -> Vector:
        errors = estimated - self.measured
        return errors - SHARED_ERROR * self.row_means(errors, self.weights)[self.timings.rows]

    def __call__(self, estimated: Vector) -> Vector:
        chances = np.exp(-self.above_best(estimated + self.handicaps) / DOUBT)
        regrets = OUTLIER * np.log1p(self.row_means(self.losses, chances) / OUTLIER)
        return np.concatenate([self.scales * self.forgiven(estimated), REGRET_PRICE * regrets])


def fit(timings: Timings, start: Vector, rounds: int) -> Vector:
    """Levenberg and Marquardt's method, on the coefficients' logarithms."""

    def logarithms(moves: Vector) -> Vector:
        return np.log(timings.estimate(start * np.exp(moves))[0])

    parts = PART.findall(SOURCE.read_text())
    readers = {part: timings.of_routines(READERS.get(part, (part,))) for part in set(parts)}

    def nudged(index: int) -> Vector:
        among, found = readers[parts[index]], estimated.copy()
        found[among] = np.log(timings.estimate(start * np.exp(moves + NUDGE * identity[index]), among)[0])
        return errors(found)

    def loss(residuals: Vector, moves: Vector) -> float:
        return float(residuals @ residuals + INERTIA * moves @ moves)

    moves, identity, damping = np.zeros(len(start)), np.eye(len(start)), 0.1
    handicaps = timings.estimate(start)[1] - logarithms(moves)
    for _ in range(rounds):
        estimated = logarithms(moves)
        errors = Errors(timings, estimated, handicaps)
        residuals = errors(estimated)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            slopes = (np.array(list(pool.map(nudged, range(len(start))))) - residuals) / NUDGE
        while damping < 1e4:
            curvature = slopes @ slopes.T + (INERTIA + damping) * identity
            tried = moves - np.linalg.solve(curvature, slopes @ residuals + INERTIA * moves)
            if loss(errors(logarithms(tried)), tried) < loss(residuals, moves):
                moves, damping = tried, damping / 3
                break
            damping *= 4
    return start * np.exp(moves)


def summary(timings: Timings, coefficients: Vector) -> str:
    regrets = timings.regrets(coefficients)
    error = np.median(np.abs(np.log(timings.estimate(coefficients)[0] / timings.us)))
    return (
        f"{len(regrets)} rows, median error {error:.1%}, regret {geometric_mean(regrets):.3f} on average "
        f"and {regrets.max():.2f} at most ({timings.names[regrets.argmax()]})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.fit", description=__doc__)
    add = parser.add_argument
    add(
        "--train",
        nargs="+",
        type=Path,
        default=[],
        metavar="JSON",
        help="first add these to the training samples",
    )
    add(
        "--hold-out",
        nargs="+",
        type=Path,
        default=[],
        metavar="JSON",
        help="and these to those that judge the fit",
    )
    add("--rounds", type=int, default=8)
    arguments = parser.parse_args()
    for path, results in (samples.TRAINING, arguments.train), (samples.HELD_OUT, arguments.hold_out):
        if results:
            samples.add(path, results)
    start, source = built_in_coefficients(), SOURCE.read_text()
    if [float(value) for value in VALUE.findall(source)] != start.tolist():
        raise SystemExit(f"{SOURCE} must list every coefficient in the order of tw_costs, and be built")
    training, held_out = (Timings(samples.read(path)) for path in (samples.TRAINING, samples.HELD_OUT))
    fitted = fit(training, start, arguments.rounds)
    for when, coefficients in ("before", start), ("after", fitted):
        print(f"{when}, training: {summary(training, coefficients)}")
        print(f"{when}, held out: {summary(held_out, coefficients)}")
    values = iter(fitted)
    SOURCE.write_text(VALUE.sub(lambda _: f"{float(f'{next(values):.3g}'):g}", source))


if __name__ == "__main__":
    main()
