"""tw.evaluate: expressions with reductions along an axis, and copies."""

import re

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from expressions import Drawer
from harness import (
    COLUMNS,
    PACKED,
    ROWS,
    TYPES,
    Case,
    Layout,
    any_layout,
    assert_same,
    is_emulated,
    normal,
    pick,
    place,
    poisoned,
    skip_without_f64,
    small_integers,
    stored,
    wide,
)

FLOATS = ["f32", "f32", "bf16", "f16"]
LAYER_NORM = "d = x - mean(x); d * rsqrt(mean(d * d) + 1e-5)"
SOFTMAX = "e = exp(x - amax(x)); e / sum(e)"


class Evaluation(Case):
    """Unless an output is given, it has the shape of what is wanted, and the type `kind` or `kind2`."""

    def __init__(self, expression, inputs, want, kind="f32", want2=None, kind2="i64", **options):
        for name, values, dtype in ("out", want, kind), ("out2", want2, kind2):
            if values is not None and name not in options:
                options[name] = poisoned(np.shape(values), dtype)
        super().__init__(tw.evaluate, expression, inputs, want=want, want2=want2, **options)

    def skip_if_beyond(self, device):
        arrays = []
        self.call(lambda *arguments, **options: None, arrays.append)
        if any(array.dtype == np.float64 for array in arrays):
            skip_without_f64(device)


def floats(*rows):
    return place(np.array(rows, np.float32))


def skip_if_emulated(device):
    if is_emulated(device):
        pytest.skip("too long for an emulated GPU")


def layer_norm(x):
    centered = wide(x) - wide(x).mean(-1, keepdims=True)
    return centered / np.sqrt((centered**2).mean(-1, keepdims=True) + 1e-5)


def softmax(x, axis=-1):
    powers = np.exp(wide(x) - wide(x).max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


# ---- A few of each kind ----


@pytest.mark.smoke
def test_a_norm_with_its_statistic(device, rng):
    x, w = place(normal(rng, (5, 200), "bf16")), place(normal(rng, 200, "bf16"))
    scale = ((wide(x) ** 2).mean(-1) + 0.25) ** -0.5
    Evaluation(
        "r = rsqrt(mean(x * x) + eps); x * r * w",
        {"x": x, "w": w, "eps": 0.25},
        wide(x) * scale[:, None] * wide(w),
        expression2="r",
        want2=scale,
        kind2="f32",
        tolerance=1e-5,
    ).check(device)


@pytest.mark.smoke
def test_a_softmax_down_columns_in_place(device, rng):
    x = place(normal(rng, (37, 9), "f32"))
    Evaluation(SOFTMAX, {"x": x}, softmax(x, 0), out=x, axis=0, tolerance=1e-6).check(device)


@pytest.mark.smoke
def test_a_transposing_cast(device, rng):
    x = place(normal(rng, (70, 45), "f32"), COLUMNS)
    Evaluation("x", {"x": x}, x, "f16").check(device)


# ---- Random expressions ----


def random_shape(rng, most):
    """A shape of up to about `most` elements, and an axis of it."""
    rank = pick(rng, [1, 2, 2, 2, 3, 3, 4, 6])
    axis = int(rng.integers(-rank, rank)) if rng.random() < 0.5 else -1
    length = pick(rng, [int(rng.integers(1, 9)), int(rng.integers(1, 600)), 8 * int(rng.integers(1, 70))])
    side = (most / length) ** (1 / max(rank - 1, 1))
    shape = [int(rng.integers(1, min(side, 150) + 2)) for _ in range(rank)]
    shape[axis] = length
    return tuple(shape), axis


def random_layout(rng, rank):
    return any_layout(rng, rank) if rng.random() < 0.5 else pick(rng, [ROWS, PACKED])


def random_inputs(rng, shape):
    """x has the whole shape. The others may lack axes, have extents of 1, or repeat by a stride of 0."""

    def narrowed(draw, kind):
        own = [extent if rng.random() < 0.6 else 1 for extent in shape][rng.integers(len(shape)) :]
        array = place(draw(rng, own, kind), random_layout(rng, len(own)))
        return np.broadcast_to(array, shape) if rng.random() < 0.2 else array

    x = pick(rng, [normal, normal, small_integers])(rng, shape, pick(rng, [*FLOATS, *FLOATS, "f64", "e4m3"]))
    return {
        "x": place(x, random_layout(rng, len(shape))),
        "y": narrowed(normal, pick(rng, FLOATS)),
        "i": narrowed(small_integers, pick(rng, ["i8", "u8", "i16", "i32", "u32", "i64"])),
        "s": float(rng.integers(-12, 12)) / 8,
        "n": int(rng.integers(-5, 9)),
    }


def tolerance_of(term, dtype):
    """An integer is stored exactly as `stored` has it. A float takes one more rounding."""
    if term.is_integer:
        return 0.0
    info = ml_dtypes.finfo(dtype)
    return term.error + float(info.eps) / 2 * (abs(term.value) + term.error) + float(info.tiny)


def is_telling(term):
    """Whether its values differ and fit any output, and its bound is tight enough to show a fault."""
    size = abs(term.value)
    return (
        (size.size == 1 or np.ptp(size) > 0) and size.max() < 2**15 and np.all(term.error <= size.max() / 16)
    )


def random_terms(rng, drawer_of, count):
    while True:
        drawer = drawer_of()
        with np.errstate(all="ignore"):
            kinds = [pick(rng, ["real"] * 4 + ["integer"]) for _ in range(count)]
            terms = [drawer.draw(kind, int(rng.integers(2, 6))) for kind in kinds]
        texts = [drawer.spell(terms[0]), *(drawer.spell(term, terms[0].names) for term in terms[1:])]
        whole = "".join(texts)
        is_apt = 30 < len(whole) < 400 and len(re.findall(r"sum|mean|amax|amin|arg", whole)) < 9
        if is_apt and "x" in terms[0].names and all(map(is_telling, terms)):
            return terms, texts


@pytest.mark.draws(300, 40)
def test_random_expressions(device, draw, rng):
    shape, axis = random_shape(rng, 1500 if is_emulated(device) else 8000)
    inputs = random_inputs(rng, shape)
    x = inputs["x"]
    kinds = [pick(rng, [*FLOATS, *FLOATS, "f64"]) for _ in range(pick(rng, [1, 1, 2]))]
    in_place = x.itemsize > 1 and rng.random() < 0.2
    dtypes = [np.dtype(TYPES[kind]) for kind in kinds]
    dtypes[0] = x.dtype if in_place else dtypes[0]
    unit = 2.0**-51 if x.dtype == np.float64 else 2.0**-24  # in f64, the oracle errs too
    coarse = device != "cpu" and any(dtype.itemsize <= 2 for dtype in dtypes)
    terms, texts = random_terms(rng, lambda: Drawer(rng, inputs, shape, axis, unit, coarse), len(kinds))

    reduces, options, wants = any(term.rounds for term in terms), {"axis": axis}, {}
    for name, term, dtype in zip(["out", "out2"], terms, dtypes, strict=False):
        want, tolerance = (
            np.broadcast_to(values, shape) for values in (term.value, tolerance_of(term, dtype))
        )
        if reduces and not term.varies:
            first = [0] if rng.random() < 0.3 else 0  # the output keeps the axis, or lacks it
            want, tolerance = (np.asarray(values.take(first, axis)) for values in (want, tolerance))
        elif name == "out" and in_place:
            options[name] = x
        if term.is_integer and rng.random() < 0.7:
            dtype = TYPES[pick(rng, ["i64", "i32", "i8", "u16"])]
        options.setdefault(name, poisoned(want.shape, dtype, random_layout(rng, want.ndim)))
        wants[name] = stored(want, options[name].dtype) if term.is_integer else want, tolerance

    used = {name: value for name, value in inputs.items() if any(name in term.names for term in terms)}
    case = Evaluation(texts[0], used, None, expression2=(texts + [None])[1], **options)
    for name, got in case.run(device).items():
        assert_same(got, *wants[name], note=f"in {name} of {case.describe(device, None)}")


# ---- Lengths ----


def exact_case(rng, rows, length, kind="bf16", layout=ROWS, **options):
    """Two rounds of reductions that do not round. The rows' peaks lie last, first, and anywhere."""
    values = small_integers(rng, (rows, length), kind)
    peaks = np.r_[length - 1, 0, rng.integers(length, size=rows)][:rows]
    values[np.arange(rows), peaks] = 4
    w = place(small_integers(rng, length, kind))
    x = values.astype(np.float32)
    return Evaluation(
        "m = amax(x); (x - m) * w + sum(where(x > m - 4, x - 2, w))",
        {"x": place(values, layout), "w": w},
        (x - 4) * wide(w) + np.where(x > 0, x - 2, wide(w)).sum(-1, keepdims=True),
        expression2="argmax(x)",
        want2=peaks,
        **options,
    )


@pytest.mark.parametrize("power", range(1, 19))
def test_lengths_round_a_power_of_two(device, rng, power):
    rows = 2 if is_emulated(device) and power > 12 else 5
    for length, kind, layout in (
        (2**power - 1, "f16", PACKED),
        (2**power, "bf16", ROWS),
        (2**power + 1, "f32", ROWS),
    ):
        exact_case(rng, rows, length, kind, layout).check(device)


@pytest.mark.parametrize(
    "rows, length",
    [(3, 128256), pytest.param(300, 40000, marks=pytest.mark.slow), (2, 1000003), (1, 2**22 + 8)],
)
def test_long_rows(device, rng, rows, length):
    if rows * length > 2**19:
        skip_if_emulated(device)
    exact_case(rng, rows, length).check(device)


@pytest.mark.parametrize("length", [5000, 70001])
def test_long_rows_in_place_and_across_memory(device, rng, length):
    for layout in ROWS, COLUMNS:
        x = place(small_integers(rng, (3, length), "f32"), layout)
        want = x - x.sum(-1, keepdims=True) * x.max(-1, keepdims=True)
        Evaluation("x - sum(x) * amax(x)", {"x": x}, want, out=x).check(device)


@pytest.mark.parametrize("length", [1, 3])
def test_more_rows_than_a_grid_has(device, length):
    x = place(np.arange(65537 * length, dtype=np.float32).reshape(-1, length), PACKED)
    Evaluation("sum(x)", {"x": x}, x.sum(-1)).check(device)


def repeated(value, shape, device):
    return tw.to_device(np.array([value]), device).as_strided(shape, [0] * len(shape))


def test_a_long_sum_stays_accurate(device):
    skip_if_emulated(device)
    assert tw.evaluate("sum(x)", {"x": repeated(np.float32(1), [10**8], device)}).tolist() == 1e8
    tenth = np.float32(0.1)
    assert tw.evaluate("mean(x)", {"x": repeated(tenth, [10**8], device)}).tolist() == pytest.approx(
        0.1, 1e-4
    )


@pytest.mark.slow
def test_a_row_of_billions(device):
    skip_if_emulated(device)
    length = 2**32 + 1003
    inputs = {"x": repeated(np.float32(0.5), [length], device), "peak": length - 2}
    total, at = tw.evaluate("sum(x)", inputs, expression2="argmax(where(col == peak, 1, x))")
    assert total.tolist() == pytest.approx(length / 2, 1e-6) and at.tolist() == length - 2
    assert tw.evaluate("sum(x)", {"x": repeated(np.int8(3), [length], device)}).tolist() == 3 * length


@pytest.mark.slow
def test_rows_that_hold_billions_between_them(device):
    skip_if_emulated(device)
    x = repeated(np.float32(1), [70001, 65537], device)
    assert_same(tw.evaluate("sum(x) + row", {"x": x}).numpy(), 65537.0 + np.arange(70001))


@pytest.mark.slow
@pytest.mark.only("driver")
def test_an_output_of_billions(device):
    skip_if_emulated(device)
    if device.startswith("opencl"):
        pytest.skip("OpenCL may refuse a buffer of 4 GiB")
    length = 2**31 + 1003
    out = tw.evaluate("col % 251", out=tw.DeviceArray(length, "u8", device))
    for start in 0, 2**30 - 50, length - 2000:
        assert_same(out[start : start + 2000].numpy(), np.arange(start, start + 2000) % 251)


def test_scratch_does_not_grow_with_the_rows():
    sizes = {
        tw.explain(tw.evaluate, SOFTMAX, {"x": tw.Spec((rows, 4096), "bf16")}).scratch_size
        for rows in (2**12, 2**16, 2**20)
    }
    assert len(sizes) == 1


# ---- The same bits ----


@pytest.mark.parametrize(
    "kind, length", [("f32", 7), ("bf16", 128), ("f32", 1000), ("f16", 4104), ("f32", 70001)]
)
def test_a_rows_bits_depend_on_nothing_but_the_row(device, rng, kind, length):
    rows = max(2, min(300, (20000 if is_emulated(device) else 2000000) // length))
    values = normal(rng, (rows, length), kind)

    def bits(x, layout, axis=-1):
        out, sums = poisoned(x.shape, "f32", layout), np.zeros(x.shape[1 + axis])
        case = Evaluation(
            LAYER_NORM,
            {"x": place(x, layout)},
            None,
            out=out,
            expression2="sum(x)",
            want2=sums,
            kind2="f32",
            axis=axis,
        )
        results = case.run(device)
        return np.column_stack([np.moveaxis(results["out"], axis, 1), results["out2"]]).view(np.uint32)

    usual = bits(values, ROWS)
    assert_same(usual.view(np.float32)[:, :-1], layer_norm(values), 1e-4)
    assert_same(bits(values[-1:], ROWS), usual[-1:], note="alone")
    assert_same(bits(values.T, ROWS, 0), usual, note="along axis 0")
    for layout in COLUMNS, Layout(align=1, pad=1, shift=1), Layout(step=2, flips=(0, 1)):
        assert_same(bits(values, layout), usual, note=str(layout))


@pytest.mark.only("cpu")
@pytest.mark.parametrize("shape, axis", [((900, 700), 1), ((900, 700), 0), ((3, 400001), 1), ((2000003,), 0)])
def test_the_bits_do_not_depend_on_the_threads(device, rng, shape, axis):
    x, results = normal(rng, shape, "f32"), set()
    try:
        for count in (1, 2, 16):
            tw.set_threads(count)
            total = np.full_like(x.sum(axis), np.nan)  # new memory might hold the last result
            y, _ = tw.evaluate(LAYER_NORM, {"x": x}, axis=axis, expression2="sum(x)", out2=total)
            results.add(y.tobytes() + total.tobytes())
    finally:
        tw.set_threads(0)
    assert len(results) == 1


# ---- With no reduction ----


@pytest.mark.parametrize("kind", TYPES)
def test_a_copy_keeps_every_value(device, rng, kind):
    dtype = np.dtype(TYPES[kind])
    codes = rng.integers(
        0, 2 ** {"e2m1": 4, "e2m3": 6, "e3m2": 6}.get(kind, 8), (19, 40 * dtype.itemsize), np.uint8
    )
    x = place(codes.view(dtype), COLUMNS)
    with np.errstate(invalid="ignore"):
        assert_same(Evaluation("x", {"x": x}, x, kind).run(device)["out"], x)


@pytest.mark.draws(60, 12)
def test_casts_between_any_layouts(device, draw, rng):
    shape, _ = random_shape(rng, 3000)
    kinds = [pick(rng, [kind for kind in TYPES if kind != "ue8m0"]) for _ in range(2)]
    x = place(stored(rng.integers(-600, 600, shape) / 4, TYPES[kinds[0]]), any_layout(rng, len(shape)))
    Evaluation("x", {"x": x}, wide(x), out=poisoned(shape, kinds[1], any_layout(rng, len(shape)))).check(
        device
    )


def test_a_fill_takes_its_shape_from_the_output(device):
    row, col = np.ogrid[:9, :21]
    out = poisoned((2, 9, 21), "i32", Layout(order=(2, 0, 1), flips=(1,)))
    Evaluation("row * 100 + col + n", {"n": 7}, row * 100 + col + 7, out=out).check(device)
    Evaluation("-inf", {}, -np.inf, out=poisoned((5, 3), "bf16")).check(device)


def test_more_axes_than_a_problem_has(device, rng):
    x = place(small_integers(rng, (2, 3, 2, 3, 2, 3, 2, 5), "f32"), Layout(order=(6, 4, 2, 0, 7, 5, 3, 1)))
    Evaluation("x", {"x": x}, x).check(device)
    Evaluation("sum(x)", {"x": x}, x.sum(3), axis=3).check(device)


def test_a_rotary_embedding(device, rng):
    x = place(normal(rng, (3, 10, 64), "f32"))
    angles = np.arange(10)[:, None] * 10000.0 ** (-np.arange(32) / 32)
    a, b = x[..., :32], x[..., 32:]
    Evaluation(
        "t = row * pow(10000, -col / 32); a * cos(t) - b * sin(t)",
        {"a": a, "b": b},
        a * np.cos(angles) - b * np.sin(angles),
        out=a,
        expression2="a * sin(t) + b * cos(t)",
        want2=a * np.sin(angles) + b * np.cos(angles),
        out2=b,
        tolerance=5e-5,
    ).check(device)


# ---- Edges ----


@pytest.mark.parametrize("shape", [(0,), (0, 5), (3, 0), (2, 0, 4)], ids=str)
def test_empty_shapes(device, shape):
    x = poisoned(shape, "f32")
    Evaluation("x + 1", {"x": x}, np.zeros(shape)).check(device)
    Evaluation(LAYER_NORM, {"x": x}, np.zeros(shape)).check(device)
    zeros = np.zeros(shape[:-1])
    Evaluation("sum(x)", {"x": x}, zeros, expression2="mean(x)", want2=zeros + np.nan, kind2="f32").check(
        device
    )


def test_a_constant_nan_is_stored(device):
    """A compiler folds these, and PoCL's own functions then have no value."""
    for expression in "exp(nan) + tanh(nan) + erf(nan)", "sin(nan) + gelu(nan)":
        assert np.isnan(tw.evaluate(expression, out=np.zeros(20, np.float32), device=device)).all()


def test_no_axes(device):
    x = place(np.float32(3).reshape(()))
    Evaluation("x * s", {"x": x, "s": 2}, 6.0).check(device)


def test_a_layer_norm_with_a_large_mean(device):
    x = floats(40000, 40001, 40002, 40003)
    Evaluation(LAYER_NORM, {"x": x}, np.array([-1.3416, -0.4472, 0.4472, 1.3416]), tolerance=1e-4).check(
        device
    )


def test_a_softmax_of_extremes(device):
    x = floats([3e38, -3e38, 3e38], [-np.inf, -1e4, -np.inf], [-np.inf] * 3, [0, np.nan, 1])
    want = np.array([[0.5, 0, 0.5], [0, 1, 0], [np.nan] * 3, [np.nan] * 3])
    Evaluation(SOFTMAX, {"x": x}, want, tolerance=1e-7).check(device)


@pytest.mark.parametrize("spread", [1, 37, 20011])
@pytest.mark.parametrize("name, sign", [("max", 1), ("min", -1)])
def test_the_best_of_nans_infinities_and_ties(device, name, sign, spread):
    """The values lie `spread` apart, so that different threads and blocks meet them."""
    values = np.full((4, 4 * spread), -np.inf, np.float32)
    values[:, ::spread] = [[1, np.nan, 3, np.nan], [-np.inf] * 4, [2, 5, 5, 0], [-1, -0.0, 0.0, -1]]
    Evaluation(
        f"a{name}(x)",
        {"x": place(sign * values)},
        sign * np.array([np.nan, -np.inf, 5, 0]),
        expression2=f"arg{name}(x)",
        want2=spread * np.array([1, 0, 1, 1]),
    ).check(device)


def test_integers_keep_64_bits(device):
    least, big = np.iinfo(np.int64).min, 2**60
    x = place(np.array([[big, big + 1, 1 - big], [least] * 3, [2**62] * 3]))
    options = {"expression2": "argmax(x)", "want2": np.array([1, 0, 0])}
    Evaluation("sum(x)", {"x": x}, x.sum(-1), "i64", **options).check(device)
    Evaluation("amax(x)", {"x": x}, x.max(-1), "i64").check(device)


def test_the_edge_of_a_row_is_not_reduced(device):
    """No function of a made-up element beyond the end is neutral here."""
    x = place(np.full((3, 13), -2, np.float32))
    want = np.full(3, 13 * 3 - 2 * 100 + 2 * 1000)
    Evaluation("sum(x + 5) + amax(x) * 100 + amin(-x) * 1000", {"x": x}, want).check(device)


def test_a_reduction_of_what_does_not_vary(device, rng):
    x, y = (place(small_integers(rng, shape, "f32")) for shape in [(4, 11), (4, 1)])
    Evaluation("sum(y) + amax(x) + sum(1)", {"x": x, "y": y}, 11 * y[:, 0] + x.max(-1) + 11).check(device)


def test_sixteen_reductions_four_deep(device, rng):
    x = place(small_integers(rng, (3, 50), "f32"))
    text, want = "p0 = 0; ", 0
    for level in range(4):
        sums = " + ".join(f"sum(x > p{level} + {step})" for step in range(4))
        text += f"p{level + 1} = ({sums}) % 3 - 2; "
        want = sum((x > want + step).sum(-1, keepdims=True) for step in range(4)) % 3 - 2
    Evaluation(text + "x + p4", {"x": x}, x + want).check(device)


# ---- Blueprints ----


@pytest.mark.parametrize(
    "rows, length, layout", [(70, 96, ROWS), (9, 4099, PACKED), (33, 300, COLUMNS), (2, 70000, ROWS)]
)
def test_every_candidate(device, rng, rows, length, layout):
    case = exact_case(rng, rows, length, layout=layout)
    plan = case.explain(device)
    assert case.explain(device, plan.blueprint).blueprint == plan.blueprint
    for blueprint in plan.candidates:
        case.check(device, blueprint)


# ---- Bad input ----

X, Y = tw.Spec((3, 4), "f32"), tw.Spec((5,), "f32")


def pointed_at(message):
    """The rest of the expression, from where the message's caret stands."""
    text, caret = message.splitlines()[-2:]
    return text[caret.index("^") :]


@pytest.mark.parametrize(
    "expression, inputs, says, where",
    [
        ("x * 2 + y", {"x": X, "y": Y}, r"y is \[5\], which does not broadcast with \[3, 4\]", "y"),
        ("1 + amax(x)", {"x": tw.Spec((3, 0), "f32")}, "empty", "amax(x)"),
        ("sum(x) + argmin(x)", {"x": tw.Spec((0,), "i32")}, "empty", "argmin(x)"),
        ("x + z", {"x": X}, 'unknown name "z"', "z"),
        ("x + acc", {"x": X}, "acc", "acc"),
    ],
)
def test_an_error_points_at_its_place(device, expression, inputs, says, where):
    with pytest.raises(ValueError, match=says) as error:
        tw.explain(tw.evaluate, expression, inputs, device=device)
    assert pointed_at(str(error.value)) == where


def test_an_epilogue_has_no_reductions(device):
    with pytest.raises(ValueError, match="sum") as error:
        tw.explain(tw.matmul, X, X.T, epilogue="acc / sum(acc)", device=device)
    assert pointed_at(str(error.value)) == "sum(acc)"


@pytest.mark.parametrize(
    "expression, options, says",
    [
        ("sum(x)", {"axis": 2}, "axis is 2, and the tensors have 2 axes"),
        ("x", {"axis": -3}, "axis is -3"),
        ("sum(x)", {"out": X}, r"out is \[3, 4\]; the result is \[3\]"),
        ("x - sum(x)", {"out": tw.Spec((3,), "f32")}, r"out is \[3\]; the result is \[3, 4\]"),
        ("x", {"out": Y}, r"out is \[5\]"),
        ("x", {"out": tw.Spec((3, 4), "f32", (0, 1))}, "out"),
        ("x", {"out2": X}, "no expression2"),
        ("1", {}, "'x' is unused"),
        ("", {}, "expression"),
        (" + ".join(f"sum(x + {i})" for i in range(17)), {}, "16"),
        ("sum(x + " * 5 + "1" + ")" * 5, {}, "4"),
        ("sum(x)", {"blueprint": "colour=red"}, "colour"),
    ],
)
def test_a_bad_call_is_refused(device, expression, options, says):
    with pytest.raises(ValueError, match=says):
        tw.explain(tw.evaluate, expression, {"x": X}, device=device, **options)
