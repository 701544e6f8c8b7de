"""Attention and its gradients by PyTorch in f64, each with a bound on the error of a right result."""

import ast
import math
from functools import reduce

import ml_dtypes
import numpy as np
import pytest

from harness import wide

torch = pytest.importorskip("torch")
F = torch.nn.functional

F32_UNIT = 2.0**-24  # the relative error of one rounding
SUM_UNIT = 8 * F32_UNIT  # of a sum in f32, relative to the sum of its terms' sizes
FUNCTIONS = {name: getattr(torch, name) for name in "abs round exp log sqrt rsqrt tanh erf sin cos".split()}
FUNCTIONS |= {
    "min": torch.minimum,
    "max": torch.maximum,
    "pow": torch.pow,
    "clamp": torch.clamp,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "where": lambda test, yes, no: torch.where(test != 0, yes, no),
}
OPERATORS = {
    ast.Add: torch.add,
    ast.Sub: torch.sub,
    ast.Mult: torch.mul,
    ast.Div: torch.div,
    ast.FloorDiv: lambda x, y: torch.floor(x / y),
    ast.Mod: torch.remainder,
    ast.USub: torch.neg,
    ast.Not: torch.logical_not,
    ast.And: lambda x, y: torch.where(x != 0, y, x),
    ast.Or: lambda x, y: torch.where(x != 0, x, y),
    ast.Lt: torch.lt,
    ast.LtE: torch.le,
    ast.Gt: torch.gt,
    ast.GtE: torch.ge,
    ast.Eq: torch.eq,
    ast.NotEq: torch.ne,
}


def tensor(values):
    return torch.from_numpy(np.array(wide(values)))


def evaluate(text, names):
    """The language is a part of Python's. Every value is a tensor of f64."""
    names = {"inf": tensor(math.inf), "nan": tensor(math.nan)} | names

    def apply(operator, *operands):
        return OPERATORS[type(operator)](*operands).double()

    def value(node):
        match node:
            case ast.Constant(number):
                return tensor(number)
            case ast.Name(name):
                return names[name]
            case ast.Call(function, arguments):
                return FUNCTIONS[function.id](*map(value, arguments))
            case ast.UnaryOp(operator, x):
                return apply(operator, value(x))
            case ast.BinOp(x, operator, y) | ast.Compare(x, [operator], [y]):
                return apply(operator, value(x), value(y))
            case ast.BoolOp(operator, operands):
                return reduce(lambda x, y: apply(operator, x, y), map(value, operands))

    *parts, result = ast.parse(text).body
    for part in parts:
        names[part.targets[0].id] = value(part.value)
    return value(result.value)


def rounding(dtype, sizes):
    """The most that values of these sizes lose when they are stored. f32's subnormals may become 0."""
    limits = ml_dtypes.finfo(dtype)
    return float(limits.eps) / 2 * sizes + max(float(limits.smallest_subnormal) / 2, 2.0**-125)


class Side:
    """Where the queries, or the keys, of each sequence lie."""

    def __init__(self, x, starts, lengths, pages=None):
        self.starts, self.lengths, self.pages = starts, lengths, pages
        self.batch = len(starts) - 1 if starts is not None else len(x if pages is None else pages)
        self.capacity = x.shape[-2] * (1 if pages is None else pages.shape[1])

    def span(self, b):
        """Its place along the inputs' axis."""
        start, end = (0, self.capacity) if self.starts is None else map(int, self.starts[b : b + 2])
        return slice(start, end if self.lengths is None else start + int(self.lengths[b]))

    def part(self, x, b):
        """x[heads, length, ...] of one sequence. It is a view unless there are pages."""
        if self.pages is None:
            return (x[b] if self.starts is None else x)[:, self.span(b)]
        used = self.pages[b, : -(-self.span(b).stop // x.shape[2])]
        pages = [np.zeros(x.shape[1:]) if page == -1 else wide(x[page]) for page in used]
        return np.concatenate([np.zeros((x.shape[1], 0, x.shape[3])), *pages], 1)[:, self.span(b)]


class Sequence:
    """One sequence of a call. Its tensors are [heads, ...], with each key head repeated for its group."""

    def __init__(self, q, k, v, names, q_type, options):
        self.q_type, self.group = q_type, len(q) // len(k)
        self.leaves = [tensor(x).requires_grad_() for x in (q, k, v)]
        self.q, self.k, self.v = (
            self.leaves[0],
            *(x.repeat_interleave(self.group, 0) for x in self.leaves[1:]),
        )
        self.scale = options.get("scale", q.shape[-1] ** -0.5)
        self.acc = self.scale * (self.q @ self.k.mT)
        self.score, self.names = options.get("score"), names

        seen = names["col"] <= names["row"] if options.get("causal") else torch.tensor(True)
        if "mask" in options:
            seen = seen & (evaluate(options["mask"], names | {"acc": self.acc.detach()}) != 0)
        # The inner choice keeps a masked score's derivative, which may be NaN, from the gradients.
        self.scores = torch.where(seen, self.scored(torch.where(seen, self.acc, 0)), -math.inf)
        self.seen = self.scores != -math.inf
        blind = ~self.seen.any(-1, keepdim=True)
        safe = self.scores.masked_fill(blind, 0)
        self.p = safe.softmax(-1).masked_fill(blind, 0)
        self.lse = safe.logsumexp(-1, keepdim=True).masked_fill(blind, -math.inf)
        self.y = self.p @ self.v
        self.bound_the_weights()

    def scored(self, acc):
        """The added zeros give a gradient to a score that does not use `acc`."""
        return evaluate(self.score, self.names | {"acc": acc}) + 0 * acc if self.score else acc

    def where_seen(self, x):
        return torch.where(self.seen, x.detach(), 0).nan_to_num(0)

    def slope_at(self, acc):
        acc = acc.detach().requires_grad_()
        return self.where_seen(torch.autograd.grad(self.scored(acc).sum(), acc)[0])

    def bound_the_weights(self):
        """An error in a score is a relative error in its weight. With 16 bits, functions are approximate."""
        function_unit = 0 if not self.score else 2.0**-10 if self.q_type.itemsize == 2 else 16 * F32_UNIT
        acc, scores = self.acc.detach(), self.scores.detach()
        acc_error = SUM_UNIT * abs(self.scale) * (self.q.abs() @ self.k.abs().mT).detach()
        self.slope, self.slope_error = tensor(1), 0
        if self.score:
            self.slope = self.slope_at(self.acc)
            self.slope_error = (self.slope_at(self.acc + acc_error) - self.slope).abs()
            self.slope_error += 4 * function_unit * (1 + self.slope.abs())
        exponent_error = 4 * F32_UNIT * (2 + scores.abs() + self.lse.detach().abs())
        score_error = acc_error * self.slope.abs() + function_unit * (1 + acc.abs() + scores.abs())
        self.p_error = self.where_seen(self.p * (score_error + exponent_error))
        self.rounded_p_error = self.p_error + self.as_operand(self.p)

    def as_operand(self, x):
        """What x adds to the error of a product: it may be rounded to q's type, and the sum is in f32."""
        return self.where_seen(rounding(self.q_type, x.abs()) + SUM_UNIT * x.abs())

    def forward(self):
        """y and lse, each with its bound."""
        sum_error = self.rounded_p_error.sum(-1, keepdim=True)
        y_error = self.rounded_p_error @ self.v.abs().nan_to_num(0) + sum_error * self.y.abs()
        return (self.y, y_error), (self.lse[..., 0], sum_error[..., 0])

    def backward(self, dy, y_type):
        """dq, dk and dv, each with its bound, where the call is given y rounded to `y_type`."""
        dy, y = tensor(dy), self.y.detach()
        change = (dy @ self.v.mT - (dy * y).sum(-1, keepdim=True)).abs()
        delta_error = dy.abs() * (rounding(y_type, y.abs()) + SUM_UNIT * y.abs())
        change_error = SUM_UNIT * (dy.abs() @ self.v.abs().mT) + delta_error.sum(-1, keepdim=True)
        slope, scale = self.slope.abs(), abs(self.scale)
        ds_error = (self.rounded_p_error * change + self.p * change_error) * slope
        ds_error = scale * (ds_error + self.p * change * self.slope_error)
        ds_error += max(scale, 1) * self.as_operand(0 * slope) + self.as_operand(
            scale * self.p * change * slope
        )

        def by_key_head(x):
            return x.unflatten(0, (len(x) // self.group, self.group)).sum(1)

        errors = (
            ds_error @ self.k.abs(),
            by_key_head(ds_error.mT @ self.q.abs()),
            by_key_head(self.rounded_p_error.mT @ dy.abs()),
        )
        return zip(torch.autograd.grad(self.y, self.leaves, dy, retain_graph=True), errors, strict=True)


class Oracle:
    """Takes the arguments of `tw.attention`. Its results are pairs of values and bounds, before rounding."""

    def __init__(self, q, k, v, **options):
        self.q, self.k, self.v = q, k, v
        self.queries = Side(q, options.get("q_starts"), options.get("q_lengths"))
        self.keys = Side(k, options.get("k_starts"), options.get("k_lengths"), options.get("pages"))
        inputs = dict(options.get("inputs", {}))
        if isinstance(options.get("mask"), np.ndarray):
            inputs["mask"], options["mask"] = options["mask"], "mask"
        self.sequences = [
            Sequence(
                self.queries.part(q, b),
                self.keys.part(k, b),
                self.keys.part(v, b),
                self.names(b, inputs),
                q.dtype,
                options,
            )
            for b in range(self.queries.batch)
        ]

    def names(self, b, inputs):
        heads, rows, cols = self.q.shape[-3], self.queries.span(b), self.keys.span(b)
        m, n = rows.stop - rows.start, cols.stop - cols.start
        whole = (self.queries.batch, heads, self.queries.capacity, self.keys.capacity)
        names = {name: np.broadcast_to(x, whole)[b, :, rows, cols] for name, x in inputs.items()}
        places = {"row": np.arange(n - m, n)[:, None], "col": np.arange(n), "batch": b}
        places["head"] = np.arange(heads)[:, None, None]
        return {name: tensor(x) for name, x in (places | names).items()}

    def gather(self, results, sides, shapes, fills):
        wholes = [
            (np.full(shape, fill, float), np.zeros(shape)) for shape, fill in zip(shapes, fills, strict=True)
        ]
        for b, pairs in enumerate(results):
            for side, whole, pair in zip(sides, wholes, pairs, strict=True):
                for target, values in zip(whole, pair, strict=True):
                    side.part(target, b)[...] = values.detach().numpy()
        return wholes

    def forward(self):
        shapes = (*self.q.shape[:-1], self.v.shape[-1]), self.q.shape[:-1]
        return self.gather([x.forward() for x in self.sequences], [self.queries] * 2, shapes, (0, -math.inf))

    def backward(self, dy, y_type):
        results = [x.backward(self.queries.part(dy, b), y_type) for b, x in enumerate(self.sequences)]
        shapes = self.q.shape, self.k.shape, self.v.shape
        return self.gather(results, (self.queries, self.keys, self.keys), shapes, (0, 0, 0))
