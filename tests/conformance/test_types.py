"""Element types, rounding, accuracy, and results that repeat to the bit."""

import itertools

import numpy as np
import pytest

import tilewright as tw
from harness import (
    COLUMNS,
    TYPES,
    Case,
    assert_same,
    exact_product,
    normal,
    operands,
    place,
    poisoned,
    product,
    wide,
)

PAIRS = [
    "e4m3", "e5m2", "e4m3 e5m2", "e2m1", "e2m3 e3m2", "ue8m0 bf16", "bf16 f16", "f16 f32", "f64 bf16",
    "bf16 i8", "u8 f16", "bf16 e4m3", "f32 i32", "i16 f16",
]  # fmt: skip


@pytest.mark.only("cpu")
@pytest.mark.parametrize("a_kind", TYPES)
def test_every_pair_of_types(device, rng, a_kind):
    for b_kind, m in itertools.product(TYPES, [1, 37]):
        product(*operands(rng, m, 41, 43, f"{a_kind} {b_kind}"), "f32").check(device)


@pytest.mark.parametrize("kinds", PAIRS)
def test_narrow_and_mixed_operands(device, rng, kinds):
    product(*operands(rng, 136, 72, 144, kinds), "f32").check(device)


@pytest.mark.parametrize("layouts", ["nt", "nn", "tn"])
@pytest.mark.parametrize("kinds, kind", [("i8", "i32"), ("e4m3", "bf16")])
def test_layouts_of_bytes(device, rng, kinds, kind, layouts):
    product(*operands(rng, 136, 144, 272, kinds, layouts), kind).check_every_routine(device)


def any_integers(rng, shape, kind):
    return rng.integers(np.iinfo(TYPES[kind]).min, np.iinfo(TYPES[kind]).max, shape, TYPES[kind], True)


@pytest.mark.parametrize(
    "kinds", ["i8 i8", "u8 u8", "u8 i8", "i8 u8", "i16 i16", "u16 i8", "i32 u32", "i64 i64"]
)
def test_integers_are_exact_over_their_whole_range(device, rng, kinds):
    a_kind, b_kind = kinds.split()
    a, b = any_integers(rng, (72, 144), a_kind), any_integers(rng, (144, 80), b_kind)
    out = poisoned((72, 80), "i32" if a.itemsize == b.itemsize == 1 else "i64")
    Case(tw.matmul, place(a), place(b, COLUMNS), out=out, want=a.astype(np.int64) @ b.astype(np.int64)).check(
        device
    )


def test_sums_of_bytes_wrap(device):
    k = 40000
    a, b = place(np.full((2, k), 255, np.uint8)), place(np.full((k, 8), 255, np.uint8), COLUMNS)
    Case(tw.matmul, a, b, out=poisoned((2, 8), "i32"), want=255 * 255 * k - 2**32).check_every_routine(device)


@pytest.mark.parametrize("kind", [kind for kind in TYPES if kind != "ue8m0"])
def test_a_store_rounds_once_and_saturates(device, rng, kind):
    a, b = operands(rng, 72, 80, 64, "bf16")
    a *= (2.0 ** rng.integers(-6, 12, (72, 1))).astype(a.dtype)
    product(a, b, kind).check(device)


@pytest.mark.parametrize("kind", ["i8", "u8", "i16", "i64", "bf16", "f32"])
def test_integer_sums_saturate_at_the_store(device, rng, kind):
    a, b = (
        any_integers(rng, (72, 64), "i8") >> rng.integers(0, 8, (72, 1), np.int8),
        any_integers(rng, (64, 80), "i8"),
    )
    product(place(a), place(b, COLUMNS), kind).check(device)


@pytest.mark.parametrize(
    "kind, precision, roundoff",
    [
        ("f16", "exact", 0),
        ("bf16", "exact", 0),
        ("e4m3", "exact", 0),
        ("f32", "exact", 0),
        ("f64", "exact", 0),
        ("f32", "tf32", 2.0**-10),
        ("f32", "fast", 2.0**-8),
        ("e4m3", "fast", 2.0**-10),
    ],
)
def test_accuracy_on_random_reals(device, rng, kind, precision, roundoff):
    """Rounding errors of random sign grow as sqrt(k). `roundoff` is what each operand may lose beforehand."""
    if kind == "e4m3" and "sm_90" in device + device.description:
        roundoff = max(roundoff, 2.0**-13)  # Hopper's tensor core keeps 13 bits within each 128 of k
    k, sum_kind = 1040, "f64" if kind == "f64" else "f32"
    a, b = place(normal(rng, (72, k), kind)), place(normal(rng, (k, 80), kind), COLUMNS)
    bound = (k**0.5 * np.finfo(TYPES[sum_kind]).eps + roundoff / 2) * exact_product(
        abs(wide(a)), abs(wide(b))
    )
    product(a, b, sum_kind, precision=precision, tolerance=bound).check_every_routine(device)


@pytest.mark.parametrize("kind", ["f16", "bf16", "f32", "f64"])
def test_nan_and_infinity_reach_only_what_depends_on_them(device, rng, kind):
    a, b = operands(rng, 70, 75, 77, kind)
    a[3, 76], a[69, 0], b[5, 74], b[76, 0] = np.nan, np.inf, np.nan, -np.inf
    product(a, b).check_every_routine(device)


@pytest.mark.parametrize("kind", ["f16", "e4m3", "e5m2"])
def test_subnormal_operands_count(device, rng, kind):
    a, b = operands(rng, 72, 80, 64, kind)
    a[...] = rng.integers(0, 4, a.shape).astype(f"u{a.itemsize}").view(a.dtype)
    product(a, b, "f32").check(device)


@pytest.mark.parametrize("layouts", ["nn", "nt"])
def test_only_two_instruction_sets_take_subnormal_bf16_as_zero(rng, layouts):
    a, b = operands(rng, 3, 80, 64, "bf16", layouts)
    a[...] = rng.integers(0, 4, a.shape, np.uint16).view(a.dtype)
    b *= b.dtype.type(2.0**100)
    kept, flushed = product(a, b, "f32"), product(a, b, "f32", epilogue_oracle=np.zeros_like)
    for blueprint in kept.every_routine("cpu"):
        (flushed if "_amx" in blueprint or "_avx512bf16" in blueprint else kept).check("cpu", blueprint)


@pytest.mark.parametrize(
    "kind, m, n, k", [("bf16", 136, 136, 520), ("bf16", 8, 72, 8200), ("f32", 24, 24, 8200)]
)
def test_the_same_call_gives_the_same_bits(device, rng, kind, m, n, k):
    case = product(place(normal(rng, (m, k), kind)), place(normal(rng, (k, n), kind), COLUMNS), "f32")
    first = case.run(device)["out"]
    for _ in range(3):
        assert_same(case.run(device)["out"], first)


@pytest.mark.parametrize("constant, want", [("nan", 0), ("-1e30", -(2**31))])
def test_a_constant_that_no_integer_holds_is_still_stored(device, constant, want):
    assert tw.evaluate(constant, out=np.full(2, 7, np.int32), device=device).tolist() == [want, want]
