"""The routine for a few rows, forced."""

import itertools
import re

import numpy as np
import pytest
import test_quantized as quantized

import tilewright as tw
from harness import (
    Case,
    any_layout,
    operands,
    pick,
    place,
    poisoned,
    product,
    small_integers,
    wide,
)

pytestmark = pytest.mark.only("driver", "sim")
smoke = pytest.mark.smoke
FEW_ROWS = "routine=few_rows"


@pytest.mark.parametrize(
    "m, kinds, layouts, keys",
    [
        pytest.param(3, "f16", "nt", "n=8 run=2 warps_n=2 k=16 b.stages=2 split=1", marks=smoke),
        (1, "f32", "nt", "n=1 run=1 warps_n=4 k=4"),
        (16, "bf16", "nn", "m=4 n=32 run=2 warps_n=2 k=2 b.stages=1"),
        (7, "f32", "tn", "m=3 n=64 warps_n=2 k=3 split=5"),
        (5, "f64", "nt", ""),
        (2, "u8 i8", "nn", ""),
        (9, "bf16 e4m3", "nt", "b.vector=4 a.vector=2"),
        (4, "ue8m0", "nt", ""),
    ],
)
def test_plain_weights(device, rng, m, kinds, layouts, keys):
    a, b = operands(rng, m, 72, 1104, kinds, layouts)
    product(a, b, "f32").check(device, f"{FEW_ROWS} {keys}")


def test_a_few_columns_are_swapped(device, rng):
    case = product(*operands(rng, 70, 3, 200, "f16", "nn"), "f32")
    assert "swap=1" in case.explain(device, FEW_ROWS).blueprint
    case.check(device, FEW_ROWS)


@pytest.mark.draws(0, 8)
def test_any_layout_with_an_epilogue(device, draw, rng):
    m, n, k = rng.integers(1, 17), rng.integers(1, 100), rng.integers(1, 700)
    kinds, layouts = pick(rng, ["f16", "bf16 f32", "f32", "i8"]), [any_layout(rng, 3) for _ in "ab"]
    a, b = operands(rng, m, n, k, kinds, layouts, batch=(2,))
    bias = place(small_integers(rng, n, "f32"))
    want = np.maximum(wide(a) @ wide(b) + bias, 0) + np.arange(m)[:, None]
    out = poisoned(want.shape, "f32", any_layout(rng, 3))
    case = Case(tw.matmul, a, b, out=out, bias=bias, epilogue="relu(acc + bias) + row", want=want)
    case.check(device, pick(rng, case.explain(device, FEW_ROWS).candidates))


@pytest.mark.parametrize(
    "format, order",
    [
        *itertools.product([*quantized.NAMES, *quantized.GGUF], ["rows", "tiles"]),
        *itertools.product(["TQ2_0", "IQ3_S", "IQ2_XS"], ["rows"]),
    ],
)
def test_each_weight_is_decoded_exactly(device, rng, format, order):
    """Each row of A picks one k. Only a scale for the whole tensor is applied in another order."""
    q = quantized.weights(rng, f"{format} order={order}", (76, 1200))
    a = place(np.float32(np.arange(q.shape[1]) == rng.integers(0, q.shape[1], (16, 1))))
    case = quantized.product(a, q.T)
    case.tolerance *= format == "nvfp4"
    case.check(device, f"{FEW_ROWS} m=1 run=1 k={pick(rng, [32, 64])}")


@pytest.mark.parametrize("format, precision", [("Q4_K", "exact"), ("Q4_K", "fast"), ("Q2_K", "fast")])
def test_only_fast_rounds_a_min(device, rng, format, precision):
    q = quantized.with_small_mins(rng, format, (76, 512))
    a = place(np.float16(np.arange(512) == rng.integers(0, 512, (16, 1))))
    case = quantized.product(a, q.T, precision=precision)
    case.tolerance = np.abs(tw.dequantize(q)).max(1) * 2**-15 * (precision == "fast")
    case.check(device, f"{FEW_ROWS} m=1 run=1 k=64")


@pytest.mark.parametrize(
    "format, along",
    [
        pytest.param("Q4_K order=rows", "k", marks=smoke),
        ("q4g128 order=tiles", "k"),
        ("q8 order=rows", "k"),
        ("Q5_0 order=rows", "k"),
        ("Q6_K order=rows", "n"),
        ("Q3_K order=rows", "n"),
        ("q4g128 order=rows", "n"),
        ("nf4 order=tiles", "n"),
    ],
)
def test_weights_packed_along_either_side(device, rng, format, along):
    q = quantized.weights(rng, format, (76, 1216) if along == "k" else (300, 200))
    b = q.T if along == "k" else q
    quantized.product(quantized.activations(rng, (2, b.shape[0]), "f16"), b).check(device, FEW_ROWS)


@pytest.mark.draws(0, 8)
def test_any_scheme(device, draw, rng):
    m, n, k = rng.integers(1, 5), rng.integers(1, 200), rng.integers(1, 700)
    along_k = rng.random() < 0.7
    q, _ = quantized.random_scheme(rng, (2, n, k) if along_k else (2, k, n))
    case = quantized.product(quantized.activations(rng, (m, k), "bf16"), q.T if along_k else q)
    case.check(device, pick(rng, case.explain(device, f"{FEW_ROWS} swap=0").candidates))


@pytest.mark.parametrize("layouts", ["nt", "nn"])
def test_an_infinity_reaches_its_own_outputs_alone(device, rng, layouts):
    """Threads past n's edge read column 0, and those past k's edge must not multiply anything by 0."""
    a, b = operands(rng, 3, 40, 72, "f16", layouts)
    a[...], b[...] = abs(a) + 1, abs(b) + 1
    a[2, -1] = b[0, 0] = b[-1, -1] = np.inf
    product(a, b).check(device, FEW_ROWS)


def test_a_short_k_leaves_a_blueprint_that_parses(device):
    a, b = tw.Spec((1, 2), "f16"), tw.Spec((2, 2**16), "f16")
    candidates = tw.explain(tw.matmul, a, b, device=device, blueprint=FEW_ROWS).candidates
    widest = max(candidates, key=lambda line: int(re.search(r" n=(\d+)", line)[1]))
    assert tw.explain(tw.matmul, a, b, device=device, blueprint=widest).blueprint == widest


@smoke
@pytest.mark.parametrize(
    "m, options, keys, reason",
    [
        (17, {}, "", "at most 16 rows"),
        (1, {"batch_invariant": True}, "", "batch_invariant"),
        (1, {}, "run=4 n=12", "n=12 must be"),
        (1, {}, "k=12", "k=12 is no multiple"),
        (1, {}, "b.stages=3", "b.stages=3"),
        (1, {}, "a.loader=async", "a.loader"),
    ],
)
def test_refusals(device, m, options, keys, reason):
    a, b = tw.Spec((m, 256), "f16"), tw.Spec((64, 256), "f16").T
    with pytest.raises(ValueError, match=reason):
        tw.explain(tw.matmul, a, b, device=device, blueprint=f"{FEW_ROWS} swap=0 {keys}", **options)


def test_narrow_loads_may_be_few(device, rng):
    """Sixteen rows of wide integer sums leave no registers for many."""
    a, b = operands(rng, 16, 2, 4097, "i32", "nt")
    product(a, b, "i64").check(device, "routine=few_rows swap=0")
