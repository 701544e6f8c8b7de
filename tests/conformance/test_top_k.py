"""top_k, against a stable sort."""

import numpy as np
import pytest
from test_gather import INTEGERS, any_codes, any_shape, bits_of, some_layout

import tilewright as tw
from harness import (
    ROWS,
    TYPES,
    Case,
    assert_same,
    normal,
    pick,
    place,
    poisoned,
    small_integers,
    stored,
    wide,
)


def largest_first(x, k, axis):
    if x.dtype.kind in "iu":
        keys = [~x]
    else:
        with np.errstate(invalid="ignore"):
            values = wide(x)
        keys = [np.where(np.isnan(values), 0, -values), ~np.isnan(values)]
    return np.lexsort(keys, axis).take(range(k), axis)


def check(device, x, k, axis=-1, kinds=(None, "i32"), layouts=(ROWS, ROWS), blueprint=None):
    want = largest_first(x, k, axis)
    out, out2 = (
        poisoned(want.shape, kinds[0] or x.dtype, layouts[0]),
        poisoned(want.shape, kinds[1], layouts[1]),
    )
    got = Case(tw.top_k, x, k, axis=axis, out=out, out2=out2).run(device, blueprint)
    assert_same(got["out2"].astype(np.int64), want)
    values = np.take_along_axis(x, want, axis)
    if kinds[0]:
        assert_same(got["out"], stored(values, out.dtype))
    else:
        assert_same(bits_of(got["out"]), bits_of(values))


@pytest.mark.smoke
def test_a_router(device, rng):
    check(device, place(normal(rng, (37, 60), "bf16")), 6)


@pytest.mark.smoke
def test_a_sampler(device, rng):
    check(device, place(normal(rng, (2, 9001), "f32")), 50)


@pytest.mark.draws(200, 12)
def test_any_axis_layout_and_type(device, draw, rng):
    shape, length = (
        list(any_shape(rng, rng.integers(3), [1, 2, 5])),
        pick(rng, [1, 2, 7, 64, 65, 128, 700, 4099]),
    )
    axis, k = int(rng.integers(len(shape) + 1)), min(length, pick(rng, [1, 2, 3, 8, 33, 64]))
    shape.insert(axis, length)
    x = pick(rng, [any_codes, any_codes, small_integers])(rng, shape, pick(rng, list(TYPES)))
    index_kind = pick(rng, [kind for kind in INTEGERS if np.iinfo(TYPES[kind]).max >= length - 1])
    first, *layouts = (some_layout(rng, len(shape)) for _ in range(3))
    check(device, place(x, first), k, axis - len(shape) * (draw % 2), (None, index_kind), layouts)


@pytest.mark.parametrize("kind", ["f16", "f32", "f64"])
def test_nans_come_first_and_zeros_are_equal(device, kind):
    row = [-0.0, np.inf, 0.0, -np.nan, -np.inf, -0.0, np.nan, np.finfo(TYPES[kind]).smallest_subnormal]
    x = place(np.array(row, TYPES[kind]))
    assert largest_first(x, 8, 0).tolist() == [3, 6, 1, 7, 0, 2, 5, 4]
    check(device, x, 8)


@pytest.mark.parametrize("kind", ["i32", "i64"])
def test_rows_in_awkward_orders(device, kind):
    """The last rows have their largest all in the same few threads, and at the very end."""
    at, least = np.arange(8200), np.iinfo(TYPES[kind]).min
    rows = [at, -at, np.full_like(at, least), at % 128, at % 2, np.where(at < 8197, least, at)]
    for blueprint in [None] if device == "cpu" else ["split=1", "split=2", "split=64"]:
        check(device, place(np.array(rows, TYPES[kind])), 64, blueprint=blueprint)


def test_a_vocabulary(device, rng):
    check(device, place(normal(rng, (2, 128256), "bf16")), 64, kinds=("f32", "i64"))


def test_more_slices_than_one_chunk_holds(device, rng):
    check(device, place(normal(rng, (300000,), "f32")), 64, blueprint=None if device == "cpu" else "split=80")


def test_many_short_rows(device, rng):
    check(device, place(normal(rng, (3001, 8), "f32")), 2, kinds=("f16", "u8"))


def test_nothing_to_select(device):
    for shape, k in [((3, 5), 0), ((3, 0), 0), ((0, 5), 2)]:
        check(device, place(np.ones(shape, np.float32)), k)


def test_the_usual_results():
    values, indices = tw.top_k(np.float16([[1, 3, 2]]), 2)
    assert (values.dtype, values.tolist()) == (np.float16, [[3, 2]])
    assert (indices.dtype, indices.tolist()) == (np.int32, [[1, 2]])


@pytest.mark.parametrize("shape", [(1, 1 << 33), (50, 1 << 24), (1 << 20, 128256)])
def test_scratch_is_bounded(shape):
    assert tw.explain(tw.top_k, tw.Spec(shape, "f32"), 64, device="sim:sm_80").scratch_size <= 2 << 20


def test_bad_calls():
    x, out = np.ones((2, 300), np.float32), np.ones((2, 1), np.float32)
    for k in (-1, 65):
        with pytest.raises(ValueError, match=f"k is {k}; it must be 0 to 64"):
            tw.top_k(x, k)
    with pytest.raises(ValueError, match="k is 3, .* axis 0 have only 2"):
        tw.top_k(x, 3, axis=0)
    with pytest.raises(ValueError, match="axis is 2"):
        tw.top_k(x, 1, axis=2)
    with pytest.raises(ValueError, match=r"out is \[2, 1\]; the result is \[2, 2\]"):
        tw.top_k(x, 2, out=out)
    with pytest.raises(TypeError, match="out2 is u8, which cannot hold"):
        tw.top_k(x, 1, out2=out.astype(np.uint8))
    with pytest.raises(TypeError, match="out2 is f32"):
        tw.top_k(x, 1, out2=out)
