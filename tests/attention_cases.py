"""Draws calls of attention, in guarded memory with NaN past every length, and checks them on each routine."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

import tilewright as tw
from attention_oracle import Oracle, Side, rounding
from harness import ROWS, TYPES, Case, Layout, assert_same, kind_of, pick, place, poisoned, wide
from routines import attention_routines_of, suits_hopper

STRAY_PAGE = 1 << 30  # for the entries of a page table that must not be looked at


def i32(values):
    return place(np.array(values, np.int32))


class Pass(Case):
    """A forward or backward call. `wants` has the values of each output, and their bounds."""

    def __init__(self, operation, arguments, outputs, wants, is_hoppers, **options):
        super().__init__(operation, *arguments, **options)
        self.named_outputs, self.wants, self.is_hoppers = outputs, wants, is_hoppers

    def outputs(self):
        return self.named_outputs

    def every_routine(self, device):
        if device == "cpu":
            return list(dict.fromkeys(map(kind_of, self.explain(device).candidates)))
        return attention_routines_of(device, self.is_hoppers)

    def check(self, device, blueprint=None):
        results = self.run(device, blueprint)
        for (name, got), (want, error) in zip(results.items(), self.wants, strict=True):
            tolerance = np.where(
                (want == 0) & (error == 0), 0, error + rounding(got.dtype, abs(want) + error)
            )
            try:
                assert_same(got, want, tolerance)
            except AssertionError as failure:
                raise AssertionError(f"{name}: {failure}{self.describe(device, blueprint)}") from None
        return results


class Call:
    """The arguments of `tw.attention`, and its two passes. `layouts` gives each new array's, by rank."""

    def __init__(self, q, k, v, layouts=lambda rank: ROWS, **options):
        self.q, self.k, self.v, self.layouts, self.options = q, k, v, layouts, options
        self.is_hoppers = suits_hopper(q, k, v, options)

    @cached_property
    def oracle(self):
        return Oracle(self.q, self.k, self.v, **self.options)

    def blank(self, shape, kind):
        return poisoned(shape, kind or self.q.dtype, self.layouts(len(shape)))

    def within_lengths(self, values, kind):
        array, side = self.blank(values.shape, kind), self.oracle.queries
        for b in range(side.batch):
            side.part(array, b)[...] = side.part(values, b)
        return array

    def forward(self, kind=None, wants=None):
        y = self.blank((*self.q.shape[:-1], self.v.shape[-1]), kind)
        lse = self.blank(self.q.shape[:-1], "f32")
        wants = self.oracle.forward() if wants is None else wants
        arguments, outputs = (self.q, self.k, self.v), {"y": y, "lse": lse}
        return Pass(tw.attention, arguments, outputs, wants, self.is_hoppers, out=y, out2=lse, **self.options)

    def backward(self, dy, kinds=(None,) * 4):
        """`dy` is an array, or what draws one. `kinds` are those of y and the three gradients."""
        (y, _), (lse, _) = self.oracle.forward()
        y, lse = self.within_lengths(y, kinds[0]), self.within_lengths(lse, "f32")
        if not isinstance(dy, np.ndarray):
            dy = self.within_lengths(eighths(dy, y.shape), None)
        out = tuple(
            self.blank(x.shape, kind) for x, kind in zip((self.q, self.k, self.v), kinds[1:], strict=True)
        )
        arguments, outputs = (
            (dy, self.q, self.k, self.v, y, lse),
            dict(zip(("dq", "dk", "dv"), out, strict=True)),
        )
        wants = self.oracle.backward(dy, y.dtype)
        is_hoppers = suits_hopper(self.q, self.k, self.v, self.options, dy)
        return Pass(tw.attention_backward, arguments, outputs, wants, is_hoppers, out=out, **self.options)

    def check(self, device, rng=None):
        """On every routine; backward too, if there is an `rng` to draw dy."""
        self.forward().check_every_routine(device)
        if rng and "pages" not in self.options:
            self.backward(rng).check_every_routine(device)


def heads_inside(rank):
    """As a projection leaves them."""
    return Layout((*range(rank - 3), rank - 2, rank - 3, rank - 1))


def normals(rng, shape):
    return rng.standard_normal(shape)


def eighths(rng, shape):
    """Every type holds them, and sums of their products are exact: no rounding crosses a score's jump."""
    return rng.integers(-14, 15, shape) / 8


@dataclass(frozen=True)
class Form:
    """What a kernel is compiled for. The calls that are drawn from it differ in their lengths and values."""

    kinds: str = "bf16"  #: of q, k and v, or one for all
    d: int = 32
    dv: int | None = None
    heads: tuple[int, int] = (4, 2)
    queries: str = ""  #: any of the words "packed" and "lengths"
    keys: str = ""
    page: int = 0  #: keys in a page, if they are paged
    layouts: Callable = lambda rank: ROWS  #: of each array
    values: Callable = normals
    inputs: Callable | None = None  #: from rng and [batch, heads, queries, keys] to more options
    options: dict = field(default_factory=dict)

    def side(self, rng, words, lengths, capacity, prefix):
        """The extents round the heads' axis, and the options that describe them."""
        options = {f"{prefix}_lengths": i32(lengths)} if "lengths" in words else {}
        if "packed" not in words:
            return [len(lengths)], capacity or max(lengths, default=0), options
        rooms = np.add(lengths, rng.integers(0, 9, len(lengths)) if options else 0)
        options[f"{prefix}_starts"] = i32([0, *np.cumsum(rooms)])
        return [], capacity or int(rooms.sum()) + int(rng.integers(3)), options

    def tensor(self, rng, shape, kind, side):
        array = poisoned(shape, kind, self.layouts(len(shape)))
        for b in range(side.batch):
            part = side.part(array, b)
            part[...] = self.values(rng, part.shape)
        return array

    def in_pages(self, rng, tensors, lengths):
        """Pools with one page of NaN to spare, and their table, which has a -1 now and then."""
        batch, heads, capacity, _ = tensors[0].shape
        table = rng.permutation(batch * capacity // self.page + 1)[1:].reshape(batch, capacity // self.page)
        pools = []
        for x in tensors:
            pools.append(poisoned((table.size + 1, heads, self.page, x.shape[3]), x.dtype, self.layouts(4)))
            pools[-1][table] = x.reshape(batch, heads, table.shape[1], self.page, x.shape[3]).swapaxes(1, 2)
        table[rng.random(table.shape) < 0.05] = -1
        table[np.arange(table.shape[1]) * self.page >= np.array(lengths)[:, None]] = STRAY_PAGE
        return *pools, i32(table)

    def draw(self, rng, q_lengths, k_lengths, capacities=(0, 0)):
        """A side with neither starts nor lengths has its longest length throughout."""
        (q_kind, k_kind, v_kind), (heads, kv_heads) = (self.kinds.split() * 3)[:3], self.heads
        q_batch, m, of_queries = self.side(rng, self.queries, q_lengths, capacities[0], "q")
        k_batch, n, of_keys = self.side(rng, self.keys, k_lengths, capacities[1], "k")
        n += -n % (self.page or 1)
        q_shape, k_shape = (*q_batch, heads, m, self.d), (*k_batch, kv_heads, n, self.d)
        queries = Side(np.empty(q_shape), of_queries.get("q_starts"), of_queries.get("q_lengths"))
        keys = Side(np.empty(k_shape), of_keys.get("k_starts"), of_keys.get("k_lengths"))
        q, k = self.tensor(rng, q_shape, q_kind, queries), self.tensor(rng, k_shape, k_kind, keys)
        v = self.tensor(rng, (*k_shape[:-1], self.dv or self.d), v_kind, keys)
        options = self.options | of_queries | of_keys
        if self.page:
            k, v, options["pages"] = self.in_pages(
                rng, (k, v), [keys.span(b).stop for b in range(keys.batch)]
            )
        if self.inputs:
            options |= self.inputs(rng, (len(q_lengths), heads, m, n))
        return Call(q, k, v, self.layouts, **options)


def bias_and_mask(rng, shape):
    mask = place(rng.random((shape[0], 1, *shape[2:])) < 0.8)
    return {"inputs": {"bias": place(eighths(rng, shape[1:]).astype(np.float32))}, "mask": mask}


# Most tests draw from these four, so that they share kernels.
CAUSAL = Form(queries="lengths", keys="lengths", options={"causal": True})
PACKED = Form(
    "f16",
    40,
    24,
    (3, 3),
    "packed",
    "packed lengths",
    options={"score": "3 * tanh(acc / 3)", "mask": "abs(row - col) < w", "inputs": {"w": 70}},
)
PAGED = Form(d=64, heads=(5, 1), keys="lengths", page=24, options={"causal": True})
BIASED = Form(
    "f32 f32 e4m3",
    19,
    7,
    (2, 1),
    layouts=lambda rank: Layout("columns", align=1, flips=(1,), shift=1),
    inputs=bias_and_mask,
    options={"score": "acc + bias"},
)
FORMS = {"causal": CAUSAL, "packed": PACKED, "paged": PAGED, "biased": BIASED}


def any_length(rng, most):
    """Often at the edge of a tile."""
    edge = pick(rng, [8, 16, 32, 64, 128, 192, 256]) + pick(rng, [-1, 0, 1])
    return int(min(pick(rng, [edge, edge, rng.integers(0, 4), *rng.integers(1, most + 1, 3)]), most))


def any_lengths(rng, most=300):
    """Of the queries and the keys of a batch: in decode, in a square, or unrelated."""
    k_lengths = [any_length(rng, most) for _ in range(rng.integers(1, 4))]
    few = [int(rng.integers(0, 4)) for _ in k_lengths]
    unrelated = [any_length(rng, most) for _ in k_lengths]
    return pick(rng, [[1] * len(k_lengths), few, k_lengths, unrelated, unrelated]), k_lengths


def assert_same_bits(got, want):
    bits = f"u{got.itemsize}"
    assert_same(got.view(bits), want.view(bits))
    assert not np.isnan(wide(got)).any()


def exactly(values, kind="f32", layout=ROWS):
    return place(np.asarray(values, float).astype(TYPES[kind]), layout)
