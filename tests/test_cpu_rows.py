"""The CPU's ways through an evaluation: chains or single nodes, and values kept or computed again."""

from collections.abc import Iterator

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

FORMS = [
    *(f"{{0}} {sign} {{1}}" for sign in "+-*+-*"),
    "{0} / (2 + {1} * {1})",
    "{0} * {0}",
    "1 - {0}",
    "exp(-abs({0}))",
    "where({0} < {1}, {0}, 0.5)",
    "{0} + col % 3",
]
REDUCTIONS = ["{0} - mean({1})", "{0} * mean({1} * {0})", "{0} - amax({1})", "{0} + argmin({1}) % 2"]


def random_parts(rng: np.random.Generator) -> tuple[str, list[str]]:
    """Named parts, of which each reads the one before and any other."""
    names, parts = ["x", "y", "w", "r", "p0"], ["p0 = x * w + y - r"]
    count = int(rng.integers(1, 24))
    reducing = rng.integers(1, count + 1, 3)
    for i in range(1, count + 1):
        form = rng.choice(REDUCTIONS if i in reducing else FORMS)
        pair = [names[-1], rng.choice(names)]
        if i not in reducing and "{1}" in form:
            rng.shuffle(pair)
        parts.append(
            f"p{i} = min(max({form.format(*pair)}, -4), 4)" if i % 6 == 0 else f"p{i} = {form.format(*pair)}"
        )
        names.append(f"p{i}")
    return "; ".join(parts), names


@pytest.fixture
def many_threads() -> Iterator[None]:
    """So that they share rows, however few cores there are."""
    tw.set_threads(16)
    yield
    tw.set_threads(0)


@pytest.mark.usefixtures("many_threads")
@pytest.mark.parametrize("seed", range(200))
def test_no_blueprint_or_layout_changes_the_bits(seed: int) -> None:
    rng = np.random.default_rng(seed)
    m, n = [(70, 64), (67, 333), (1, 2048), (3, 9001), (2, 20000), (130, 1100), (300, 5)][seed % 7]
    kind = [np.float32, ml_dtypes.bfloat16, np.float16][seed % 3]
    shapes = {"x": (m, n), "y": (m, n), "w": (n,), "r": (m, 1)}
    inputs = {name: rng.uniform(-1, 1, shape).astype(kind) for name, shape in shapes.items()}
    parts, names = random_parts(rng)
    second = [None, str(rng.choice(names)), f"sum({rng.choice(names)})"][rng.integers(3)]

    def evaluate(blueprint: str | None, order: str, in_place: bool) -> list[bytes]:
        given = {name: np.array(value, order=order) for name, value in inputs.items()}
        out = given["x"] if in_place else None
        results = tw.evaluate(
            f"{parts}; {names[-1]}", given, out=out, expression2=second, blueprint=blueprint
        )
        return [result.tobytes() for result in (results if second else [results])]

    want = evaluate(f"swap=1 mc=1 nc={min(n, 7)}", "C", False)
    for blueprint in (None, "swap=0", "swap=0 mc=3 nc=512", "swap=1", "swap=1 mc=65 nc=24"):
        for order in "CF":
            assert evaluate(blueprint, order, bool(rng.integers(2))) == want, (
                parts,
                second,
                blueprint,
                order,
            )
