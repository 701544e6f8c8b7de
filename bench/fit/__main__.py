"""Fits the cost models' coefficients to the training samples, and writes them into src/gpu/costs_h100.c.

For more samples: `python -m bench census --seed 1 --candidates 24 --peer none --rounds 1 -o more.json`.
"""

import argparse
import re
from pathlib import Path

import numpy as np

from . import samples
from .model import Timings, Vector, built_in_coefficients

SOURCE = Path(__file__).parents[2] / "src" / "gpu" / "costs_h100.c"
VALUE = re.compile(r"(?<= = )[\d.e+-]+(?=,)")

SHARED_ERROR = 0.75  # the part of a row's mean error that is forgiven, since it changes no choice
OUTLIER = 0.06  # an error in the logarithm beyond which it counts for ever less
INERTIA = 0.004  # holds a coefficient where it was, unless the samples say otherwise
NUDGE = 1e-3


class Errors:
    """The errors in the logarithms of the times, weighted for the estimates at one point.

    A blueprint counts for less the further it is from the best of its row, both measured and estimated."""

    def __init__(self, timings: Timings, estimates: Vector) -> None:
        self.timings = timings
        rows = timings.rows
        expected_best = np.minimum.reduceat(estimates, timings.starts)
        self.weights = np.maximum(timings.best_us[rows] / timings.us, expected_best[rows] / estimates) ** 3
        errors = self.forgive(np.log(estimates / timings.us))
        self.scales = np.sqrt(self.weights / np.hypot(1, errors / OUTLIER))

    def forgive(self, errors: Vector) -> Vector:
        rows = self.timings.rows
        means = np.bincount(rows, self.weights * errors) / np.bincount(rows, self.weights)
        forgiven: Vector = errors - SHARED_ERROR * means[rows]
        return forgiven

    def weigh(self, errors: Vector) -> Vector:
        return self.scales * self.forgive(errors)


def fit(timings: Timings, start: Vector, rounds: int) -> Vector:
    """Levenberg and Marquardt's method, on the coefficients' logarithms."""
    moves, damping = np.zeros(len(start)), 0.1
    # The entries that each coefficient bears on. The first round finds them.
    reach = np.ones((len(start), len(timings.us)), dtype=bool)
    for _ in range(rounds):
        estimates = timings.estimate(start * np.exp(moves))[0]
        errors = Errors(timings, estimates)
        slopes = np.zeros(reach.shape)
        for index, (entries, nudge) in enumerate(zip(reach, NUDGE * np.eye(len(start)), strict=True)):
            nudged = timings.estimate(start * np.exp(moves + nudge), entries)[0]
            slopes[index, entries] = np.log(nudged / estimates[entries]) / NUDGE
        reach = slopes != 0
        jacobian = np.array([errors.weigh(slope) for slope in slopes])
        residuals = errors.weigh(np.log(estimates / timings.us))
        loss, gradient = residuals @ residuals + INERTIA * moves @ moves, jacobian @ residuals + INERTIA * moves
        while damping < 1e4:
            tried = moves - np.linalg.solve(jacobian @ jacobian.T + (INERTIA + damping) * np.eye(len(start)), gradient)
            residuals = errors.weigh(np.log(timings.estimate(start * np.exp(tried))[0] / timings.us))
            if residuals @ residuals + INERTIA * tried @ tried < loss:
                moves, damping = tried, damping / 3
                break
            damping *= 4
    return start * np.exp(moves)


def summary(timings: Timings, coefficients: Vector) -> str:
    regrets = timings.regrets(coefficients)
    error = np.median(np.abs(np.log(timings.estimate(coefficients)[0] / timings.us)))
    return (
        f"{len(regrets)} rows, median error {error:.1%}, regret {np.exp(np.log(regrets).mean()):.3f} on average "
        f"and {regrets.max():.2f} at most ({timings.names[regrets.argmax()]})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.fit", description=__doc__)
    add = parser.add_argument
    add("--train", nargs="+", type=Path, default=[], metavar="JSON", help="first add these to the training samples")
    add("--hold-out", nargs="+", type=Path, default=[], metavar="JSON", help="and these to those that judge the fit")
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
        print(f"{when}\n  training: {summary(training, coefficients)}\n  held out: {summary(held_out, coefficients)}")
    values = iter(fitted)
    SOURCE.write_text(VALUE.sub(lambda _: f"{float(f'{next(values):.3g}'):g}", source))


if __name__ == "__main__":
    main()
