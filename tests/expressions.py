"""Draws expressions of rows, with their values in f64 and a bound on the error of a right result.

What jumps (a comparison, `round`, `//`, `argmax`) is given only operands that have no error."""

import math
import operator
from dataclasses import dataclass, replace

import numpy as np

from harness import pick, wide

erf = np.vectorize(math.erf, otypes=[float])
STEEPEST = 1.2  # the slope of any function of BENDING
RISING = {"exp": np.exp, "tanh": np.tanh, "erf": erf, "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2}
OF_POSITIVES = {"log": np.log, "sqrt": np.sqrt, "rsqrt": lambda x: x**-0.5}
BENDING = {
    "sin": np.sin,
    "cos": np.cos,
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
    "gelu": lambda x: x * (1 + erf(x / 2**0.5)) / 2,
}
COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, "==": np.equal, "!=": np.not_equal}
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
DIVISIONS = {"//": operator.floordiv, "%": operator.mod}
REDUCTIONS = {"sum": np.sum, "mean": np.mean, "amax": np.max, "amin": np.min}
REDUCTIONS |= {"argmax": np.argmax, "argmin": np.argmin}


@dataclass(frozen=True)
class Term:
    text: str
    value: np.ndarray  #: i64 or f64. A reduction keeps its axis
    error: np.ndarray | float = 0.0
    names: frozenset[str] = frozenset()  #: the inputs and parts that it needs
    varies: bool = False  #: along the axis
    rounds: int = 0  #: how deep its reductions nest

    @property
    def is_integer(self):
        return self.value.dtype.kind == "i"


def made_of(text, value, *terms, error=0.0):
    return Term(
        text.format(*(term.text for term in terms)),
        np.asarray(value),
        error,
        frozenset().union(*(term.names for term in terms)),
        any(term.varies for term in terms),
        max(term.rounds for term in terms),
    )


def number(value):
    return Term(f"({value})", np.asarray(value))


class Drawer:
    """`unit` bounds the relative error of one rounding. `coarse` allows a GPU's approximations."""

    def __init__(self, rng, inputs, shape, axis, unit, coarse):
        self.rng, self.shape, self.axis = rng, shape, axis % len(shape) - len(shape)
        self.unit, self.function_unit = unit, 2.0**-10 if coarse else 16 * unit
        self.parts = {}
        leaves = [self.input(name, value) for name, value in inputs.items()]
        row = np.arange(shape[-2])[:, None] if len(shape) > 1 else np.asarray(0)
        leaves += [Term("row", row, varies=self.axis == -2)]
        leaves += [Term("col", np.arange(shape[-1]), varies=self.axis == -1)]
        self.leaves = {
            "integer": [leaf for leaf in leaves if leaf.is_integer],
            "exact": [leaf for leaf in leaves if not leaf.is_integer],
            "real": [leaf for leaf in leaves if leaf.text == "x"],
        }

    def input(self, name, value):
        value = np.asarray(value)
        value = value.astype(np.int64) if value.dtype.kind in "iu" else wide(value)
        varies = value.ndim >= -self.axis and value.shape[self.axis] == self.shape[self.axis]
        return Term(name, value, names=frozenset([name]), varies=varies)

    def draw(self, kind, depth):
        """An "integer", a float that is "exact", or any "real". Some get a name, to be met again."""
        if depth <= 0 or self.rng.random() < 0.1:
            return pick(
                self.rng, self.leaves[kind if self.rng.random() < 0.6 else kind.replace("real", "exact")]
            )
        term = pick(self.rng, self.FORMS[kind])(self, kind, depth - 1)
        if self.rng.random() < 0.25:
            name = f"part{len(self.parts)}"
            self.parts[name] = term.text
            term = replace(term, text=name, names=term.names | {name})
            self.leaves[kind] += [term] * 2
        return term

    def spell(self, term, known=frozenset()):
        """Its text, after the parts that it needs and that are not `known`."""
        needed = [f"{name} = {text}; " for name, text in self.parts.items() if name in term.names - known]
        return "".join(needed) + term.text

    # ---- Forms that add no error ----

    def sign(self, kind, depth):
        a = self.draw(kind, depth)
        text, function = pick(
            self.rng, [("(-{})", np.negative), ("abs({})", np.abs), ("relu({})", lambda x: np.maximum(x, 0))]
        )
        return made_of(text, function(a.value), a, error=a.error)

    def extreme(self, kind, depth):
        a, b = self.draw(kind, depth), self.draw(kind, depth)
        name, function = pick(self.rng, [("min", np.minimum), ("max", np.maximum)])
        return made_of(
            name + "({}, {})", function(a.value, b.value), a, b, error=np.maximum(a.error, b.error)
        )

    def choice(self, kind, depth):
        test, a, b = self.truth(kind, depth - 1), self.draw(kind, depth), self.draw(kind, depth - 1)
        value, error = np.where(test.value, a.value, b.value), np.where(test.value, a.error, b.error)
        return made_of("where({}, {}, {})", value, test, a, b, error=error)

    def truth(self, _, depth):
        kind, word = pick(self.rng, ["integer", "exact"]), pick(self.rng, [*COMPARISONS, "and", "or", "not"])
        if word in COMPARISONS:
            a, b = self.draw(kind, depth), self.draw(kind, depth - 1)
            return made_of(f"({{}} {word} {{}})", 1 * COMPARISONS[word](a.value, b.value), a, b)
        a = self.truth(kind, depth - 1)
        if word == "not":
            return made_of("(not {})", 1 - a.value, a)
        b = self.truth(kind, depth - 1)
        return made_of(f"({{}} {word} {{}})", a.value & b.value if word == "and" else a.value | b.value, a, b)

    def rounding(self, _, depth):
        a = self.draw("exact", depth)
        if self.rng.random() < 0.5:
            return made_of("round({})", np.rint(a.value), a)
        return made_of("({} // -0.5)", a.value // -0.5, a)

    def division(self, _, depth):
        a, b = self.draw("integer", depth), self.draw("integer", depth - 1)
        b = made_of("(abs({}) + 1)", abs(b.value) + 1, b) if self.rng.random() < 0.5 else number(-3)
        sign = pick(self.rng, list(DIVISIONS))
        return made_of(f"({{}} {sign} {{}})", DIVISIONS[sign](a.value, b.value), a, b)

    # ---- Forms that may round ----

    def rounded(self, text, value, terms, error, unit):
        return made_of(text, value, *terms, error=error + unit * (abs(value) + error))

    def as_float(self, term):
        """An integer beside a float is converted."""
        return replace(term, error=self.unit * abs(term.value)) if term.is_integer else term

    def arithmetic(self, kind, depth):
        a, b = self.draw(kind, depth), self.draw(pick(self.rng, [kind, kind, "integer"]), depth)
        sign = pick(self.rng, list(ARITHMETIC))
        text, value = f"({{}} {sign} {{}})", ARITHMETIC[sign](a.value, b.value)
        if kind == "integer":
            return made_of(text, value, a, b)
        b = self.as_float(b)
        carried = a.error + b.error
        if sign == "*":
            carried = a.error * abs(b.value) + b.error * abs(a.value) + a.error * b.error
        return self.rounded(text, value, [a, b], carried, self.unit)

    def positive(self, depth):
        a = self.draw("real", depth)
        return self.rounded("(abs({}) + 0.5)", abs(a.value) + 0.5, [a], a.error, self.unit)

    def quotient(self, _, depth):
        a, b = self.draw("real", depth), self.positive(depth - 1)
        value = a.value / b.value
        carried = (a.error + abs(value) * b.error) / np.maximum(b.value - b.error, 0)
        return self.rounded("({} / {})", value, [a, b], carried, self.function_unit)

    def remainder(self, _, depth):
        a = self.draw("exact", depth)
        return self.rounded("({} % 2)", a.value % 2, [a], 0.0, self.unit)

    def function(self, _, depth):
        power = pick(self.rng, [-1.5, 0.25, 2.0, 3.0])
        functions = RISING | OF_POSITIVES | BENDING | {"pow": lambda x: x**power}
        name = pick(self.rng, list(functions))
        a = self.positive(depth) if name in (*OF_POSITIVES, "pow") else self.draw("real", depth)
        value = functions[name](a.value)
        if name in BENDING:
            carried = STEEPEST * a.error
        else:
            carried = np.maximum(*(abs(functions[name](a.value + x) - value) for x in (a.error, -a.error)))
        own = self.function_unit * np.maximum(abs(value) + carried, abs(a.value) + a.error)
        return made_of(
            f"pow({{}}, {power})" if name == "pow" else name + "({})", value, a, error=carried + own
        )

    # ---- Reductions ----

    def reduction(self, kind, depth):
        names = {"integer": ["sum", "amax", "amin", "argmax", "argmin"], "exact": ["amax", "amin"]}
        name = pick(self.rng, names.get(kind, ["sum", "sum", "mean", "mean", "amax", "amin"]))
        a = self.draw(pick(self.rng, ["integer", "exact"]) if "arg" in name else kind, depth)
        if a.rounds == 4:
            return a

        def over_rows(function, values):
            return function(np.broadcast_to(values, self.shape), axis=self.axis, keepdims=True)

        error = over_rows(np.max, a.error)
        if kind == "real" and name in ("sum", "mean"):  # the bound of a sum in any order
            growth = (self.shape[self.axis] + 4) * self.unit
            error = over_rows(REDUCTIONS[name], a.error + growth * (abs(a.value) + a.error))
        term = made_of(name + "({})", over_rows(REDUCTIONS[name], a.value), a, error=error)
        return replace(term, varies=False, rounds=a.rounds + 1)

    FORMS = {
        "integer": [sign, extreme, choice, truth, division, arithmetic, arithmetic, reduction, reduction],
        "exact": [sign, extreme, choice, rounding, reduction],
        "real": [
            sign,
            extreme,
            choice,
            quotient,
            remainder,
            *[arithmetic, function, reduction] * 3,
            arithmetic,
        ],
    }
