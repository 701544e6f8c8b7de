"""An integer result wraps only if the output's own type cannot hold it. Python's integers are the oracle."""

import numpy as np
import pytest

import tilewright as tw
from harness import CHANNELS_LAST, COLUMNS, TYPES, Case, place, poisoned, skip_without_f64


def constants(kinds, x, y, k, kind, want, m=2, **options):
    a_kind, b_kind = (kinds.split() * 2)[:2]
    a, b = place(np.full((m, k), x, TYPES[a_kind])), place(np.full((k, 3), y, TYPES[b_kind]), COLUMNS)
    return Case(tw.matmul, a, b, out=poisoned((m, 3), kind), want=np.array(want, TYPES[kind]), **options)


@pytest.mark.parametrize(
    "kinds, x, y, k, kind, want, epilogue",
    [
        ("i8", 127, 127, 140000, "i64", 2258060000, None),
        ("i8", -128, -128, 131072, "u32", 2**31, None),
        ("u8", 255, 255, 40000, "f32", 65025, "acc / 40000"),
        ("u8", 255, 255, 40000, "i32", 601000000, "acc - 2000000000"),
        ("u8", 255, 255, 40000, "u8", 255, None),
        ("u8 i8", 255, -128, 66000, "f64", -255 * 128 * 66000, None),
    ],
)
def test_long_sums_of_bytes(device, kinds, x, y, k, kind, want, epilogue):
    case = constants(kinds, x, y, k, kind, want, epilogue=epilogue)
    case.check(device)
    case.check_every_routine(device, keys="split=1")


def test_long_sums_of_random_bytes(device, rng):
    a, b = rng.integers(240, 256, (19, 36001), np.uint8), rng.integers(240, 256, (36001, 14), np.uint8)
    want = a.astype(np.int64) @ b.astype(np.int64)
    case = Case(tw.matmul, place(a), place(b), out=poisoned(want.shape, "i64", COLUMNS), want=want)
    case.check_every_routine(device)


@pytest.mark.parametrize("groups", [1, 4])
def test_a_long_weight_gradient_of_bytes(device, groups):
    x, dy = (place(np.full((10, 4, side, side), 255, np.uint8), CHANNELS_LAST) for side in (65, 64))
    out = poisoned((4, 4 // groups, 2, 2), "i64")
    case = Case(tw.conv_backward_weight, x, dy, out.shape, groups=groups, out=out, want=255**2 * 40960)
    case.check_every_routine(device)


@pytest.mark.parametrize("operation", [tw.conv, tw.conv_transpose])
def test_a_long_filter_of_bytes(device, operation):
    is_forward = operation is tw.conv
    x = place(np.full((1, 2 * 34000, 1), 255, np.uint8))
    w = place(np.full((2, 34000, 1) if is_forward else (2 * 34000, 1, 1), 255, np.uint8))
    Case(operation, x, w, groups=2, out=poisoned((1, 2, 1), "i64"), want=255**2 * 34000).check(device)


@pytest.mark.parametrize(
    "epilogue, inputs, kind, want",
    [
        ("acc + 3000000000", {}, "i64", 3000001600),
        ("acc + x", {"x": np.int64([2**40] * 3)}, "i64", 2**40 + 1600),
        ("acc + x", {"x": np.int64([2**40] * 3)}, "f64", 2**40 + 1600),
        ("acc + x", {"x": np.int32([2**31 - 1] * 3)}, "u32", 2**31 + 1599),
        ("acc + x", {"x": np.int32([2**31 - 1] * 3)}, "i32", 2**31 - 1),
        ("acc + x", {"x": np.uint64([2**63] * 3)}, "u64", 2**63 + 1600),
        ("acc + x", {"x": np.int64([2**63 - 1600] * 3)}, "f64", 2**63),
        ("max(acc, x)", {"x": np.uint64([2**63] * 3)}, "f32", 2**63),
        ("max(acc, x)", {"x": 2**40}, "i64", 2**40),
        ("min(acc * acc * acc, 7)", {}, "i8", 7),
        ("acc * x * x", {"x": 2**40}, "f32", 1600 * 2**80),
        ("acc * 0.5 + x * x", {"x": 2**40}, "f32", 2**80),
        ("acc * 0.5 + x", {"x": np.int32([2**30] * 3)}, "f64", 2**30 + 800),
        ("acc + x - y", {"x": 2**62 + 1, "y": 2**62}, "f32", 1601),
        ("acc * 0.5 + (x - y)", {"x": 2**62 + 1, "y": 2**62}, "f32", 801),
        ("where(acc * 0.5 > 1, x * x, 0) + (x > 0)", {"x": 2**40}, "f32", 2**80),
        ("-acc", {}, "u64", 0),
        ("x", {"x": np.uint64([2**63] * 3)}, "i32", 2**31 - 1),
        ("(acc * x * x + 7) % 1000", {"x": 2**40}, "f32", 7),
        ("acc * 0.5 + x // 3", {"x": -(2**63)}, "u8", 0),
    ],
)
def test_an_epilogue_is_wider_than_the_sums(device, epilogue, inputs, kind, want):
    inputs = {name: place(x) if isinstance(x, np.ndarray) else x for name, x in inputs.items()}
    constants("i8", 10, 10, 16, kind, want, epilogue=epilogue, inputs=inputs).check_every_routine(device)


def test_a_prologue_can_widen_the_sums(device):
    constants("i8", 100, 100, 16, "i64", 16 * 10**10, prologue_a="a * 1000000").check(device)
    constants("i8", 64, 1, 16, "f32", 2**66, prologue_a="a * s", inputs={"s": 2**56}).check(device)


@pytest.mark.parametrize(
    "kinds, x, y, k, kind, want",
    [
        ("u64", 2**63, 1, 1, "f64", 2**63),
        ("u64 i8", 2**63, 1, 1, "f64", 2**63),
        ("u64 i8", 2**63, 1, 1, "u64", 2**63),
        ("u64", 2**63, 1, 1, "u32", 2**32 - 1),
        ("i64", 2**40, -(2**40), 3, "f32", -3 * 2**80),
        ("i64", 2**32, 2**31, 1, "u64", 2**63),
        ("i32", -(2**31), -(2**31), 2, "f64", 2**63),
        ("u32", 2**31, 2**31, 8, "f64", 2**65),
        ("i64", 2**60 + 1, 1, 3, "i64", 3 * 2**60 + 3),
        ("i16", -3, 1, 1, "u64", 0),
    ],
)
def test_sums_of_wide_integers(device, kinds, x, y, k, kind, want):
    if kinds == "u64" and kind == "u32":  # saturating a u64 sum takes f64
        skip_without_f64(device)
    constants(kinds, x, y, k, kind, want).check(device)


def test_a_second_output_counts(device):
    options = {"out2": poisoned((2, 3), "i64"), "want2": 255**2 * 40000}
    constants("u8", 255, 255, 40000, "i32", 2**31 - 1, **options).check(device)


@pytest.mark.parametrize("kinds", ["i32 i32", "i64 i64", "u64 u64", "u64 i64", "i8 u64"])
@pytest.mark.parametrize("keys", ["swap=0", "swap=1"])
def test_a_wide_sum_is_rounded_once(device, rng, kinds, keys):
    def draw(shape, kind):
        limits = np.iinfo(TYPES[kind])
        values = rng.integers(limits.min, limits.max, shape, TYPES[kind], endpoint=True)
        return values >> rng.integers(0, limits.bits, (shape[0], 1), TYPES[kind])

    a, b = draw((21, 300), kinds.split()[0]), draw((19, 300), kinds.split()[1]).T
    a[0], a[1], b[:, 0] = np.iinfo(a.dtype).min, np.iinfo(a.dtype).max, np.iinfo(b.dtype).max
    want = (a.astype(object) @ b.astype(object)).astype(np.float64)
    Case(tw.matmul, place(a), place(b), out=poisoned(want.shape, "f64"), want=want).check(device, keys)


@pytest.mark.parametrize(
    "kind, a, b, want",
    [
        ("i32", [2**30 + 1, -(2**30)], [2**30 - 1, 2**30], -1),
        ("i64", [2**62 + 1, 2**62], [2**62, -(2**62)], 2**62),
    ],
)
def test_large_terms_cancel_exactly(device, kind, a, b, want):
    a, b = (place(np.pad(np.array(x, TYPES[kind]), (0, 3000))) for x in (a, b))
    a[[1, -1]], b[[1, -1]] = a[[-1, 1]], b[[-1, 1]]
    Case(tw.matmul, a, b, out=poisoned((), "f32"), want=want).check(device)
