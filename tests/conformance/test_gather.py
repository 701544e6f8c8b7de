"""take and put, against NumPy's indexing."""

import numpy as np
import pytest
from test_quantized import GGUF, NAMES, RARE_GGUF, random_scheme, weights

import tilewright as tw
from harness import (
    COLUMNS,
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
    stored,
    wide,
)

INTEGERS = [kind for kind, dtype in TYPES.items() if np.dtype(dtype).kind in "iu"]


def put_into(indices, rows, *, out, **options):
    return tw.put(out, indices, rows, **options)


def any_codes(rng, shape, kind):
    """Every code of a type, with NaNs of all kinds."""
    dtype, most = np.dtype(TYPES[kind]), {"e2m1": 16, "e2m3": 64, "e3m2": 64}.get(kind, 256)
    return rng.integers(0, most, (*shape, dtype.itemsize), np.uint8).view(dtype)[..., 0]


def bits_of(array):
    return array.view(f"u{array.itemsize}")


def any_shape(rng, rank, extents):
    return tuple(pick(rng, extents) for _ in range(rank))


def any_indices(rng, rows, shape):
    kind = pick(rng, INTEGERS)
    values = np.asarray(rng.integers(-(kind[0] == "i"), min(rows, 128), shape))
    return place(values.astype(TYPES[kind]), some_layout(rng, len(shape)))


def some_layout(rng, rank):
    return any_layout(rng, rank) if rng.random() < 0.6 else ROWS


def taken(table, indices):
    rows = np.array(table[indices.astype(np.int64)])
    bits_of(rows)[indices == -1] = 0
    return rows


def after_putting(table, indices, rows):
    table, rows = table.copy(), np.broadcast_to(rows, indices.shape + table.shape[1:])
    for position in np.ndindex(indices.shape):
        if 0 <= int(indices[position]) < len(table):
            table[indices[position]] = rows[position]
    return table


def take(device, table, indices, kind=None, layout=ROWS):
    out = poisoned(indices.shape + tuple(table.shape[1:]), kind or table.dtype, layout)
    return Case(tw.take, table, indices, out=out).run(device)["out"]


def put(device, table, indices, rows):
    return Case(put_into, indices, rows, out=table).run(device)["out"]


def placed(q):
    return tw.Quantized(place(np.ravel(q.data)), q.format, q.shape, q.transposed)


# ---- take ----


@pytest.mark.smoke
def test_an_embedding(device, rng):
    table, indices = place(normal(rng, (50, 328), "bf16")), place(np.int64([[3, -1, 49], [0, 3, 7]]))
    assert_same(take(device, table, indices), taken(table, indices))


@pytest.mark.draws(150, 10)
def test_take_moves_the_codes_of_any_table(device, draw, rng):
    row = any_shape(rng, rng.integers(4), [1, 2, 3, 8, 16, 33])
    table = any_codes(rng, (rng.integers(1, 40), *row), pick(rng, list(TYPES)))
    table = place(table, some_layout(rng, table.ndim))
    indices = any_indices(rng, len(table), any_shape(rng, rng.integers(4), [1, 2, 5]))
    got = take(device, table, indices, layout=some_layout(rng, indices.ndim + len(row)))
    assert_same(bits_of(got), bits_of(taken(table, indices)))


@pytest.mark.draws(60, 6)
def test_rows_are_rounded_to_another_type(device, draw, rng):
    kinds = [kind for kind in TYPES if kind != "ue8m0"]
    source, target, shape = pick(rng, kinds), pick(rng, kinds), (9, pick(rng, [1, 7, 48]))
    values = stored(np.float16(rng.standard_normal(shape) * 100), TYPES[source])
    if target == "u64":  # which takes an integer's bits as they are
        values = stored(abs(wide(values)), values.dtype)
    indices, want = place(np.int32(rng.permutation(9))), stored(wide(values), TYPES[target])
    assert_same(take(device, place(values), indices, target), want[indices])
    assert_same(put(device, poisoned(shape, target), indices, place(values[indices])), want)


@pytest.mark.parametrize("count, n", [(700, 2056), (3, 70001), (100003, 1)])
def test_take_of_many_elements(device, rng, count, n):
    table, indices = place(normal(rng, (11, n), "f16")), place(rng.integers(-1, 11, count))
    assert_same(take(device, table, indices), taken(table, indices))


def test_take_from_a_broadcast_table_by_broadcast_indices(device, rng):
    table = np.broadcast_to(place(normal(rng, (6, 1, 8), "f32")), (6, 3, 8))
    indices = np.broadcast_to(place(np.int16([[5], [-1], [2]])), (3, 4))
    assert_same(take(device, table, indices), taken(table, indices))
    assert_same(take(device, table[..., 0], indices), taken(table[..., 0], indices))


@pytest.mark.parametrize("order", ["rows", "tiles"])
@pytest.mark.parametrize("format", [*NAMES, *GGUF])
def test_take_decodes_every_format(device, rng, format, order):
    q = weights(rng, format + " order=tiles" * (order == "tiles"), (70, 512))
    indices = place(np.int32([69, 0, -1, 64, 13]))
    assert_same(take(device, placed(q), indices, "f32"), taken(tw.dequantize(q), indices))


@pytest.mark.parametrize("format", RARE_GGUF)
def test_take_decodes_the_rare_types(device, rng, format, pytestconfig):
    if device != "cpu" and format != "IQ2_XS" and pytestconfig.getoption("effort") <= 1:
        pytest.skip("each format is another kernel, so this one waits for --effort")
    q, indices = weights(rng, format, (70, 512)), place(np.int32([69, 0, -1, 64, 13]))
    assert_same(take(device, placed(q), indices, "f32"), taken(tw.dequantize(q), indices))
    assert_same(take(device, placed(q.T), indices, "f32"), taken(tw.dequantize(q.T), indices))


@pytest.mark.draws(60, 6)
def test_take_decodes_any_scheme_along_either_side(device, draw, rng):
    q, values = random_scheme(rng, (pick(rng, [1, 5, 130]), pick(rng, [1, 36, 200, 257])))
    q, values = (q.T, values.T) if draw % 2 else (q, values)
    indices, kind = any_indices(rng, len(values), (2, 3)), pick(rng, ["f32", "bf16"])
    got = take(device, placed(q), indices, kind, some_layout(rng, 3))
    assert_same(got, stored(taken(values, indices), TYPES[kind]), note=q.format)


def test_the_usual_results(rng):
    table, indices = normal(rng, (5, 32), "f16"), np.uint8([[4, 0]])
    assert tw.take(table, indices).dtype == np.float16
    rows = tw.take(tw.quantize(table, "q8"), indices)
    assert (rows.dtype, rows.shape) == (np.float32, (1, 2, 32))


# ---- put ----


@pytest.mark.smoke
@pytest.mark.parametrize("count", [5, 600])
def test_a_write_into_a_cache(device, rng, count):
    """The rows' axes do not merge, and so share m with the indices."""
    table = place(normal(rng, (400, 2, 16), "f16"), Layout((1, 0, 2)))
    indices, rows = place(np.int32(rng.integers(-1, 400, count))), place(normal(rng, (count, 2, 16), "f16"))
    indices[-2] = indices[0] = 7
    assert_same(put(device, table, indices, rows), after_putting(table, indices, rows))


@pytest.mark.draws(150, 10)
def test_put_moves_the_codes_of_the_last_of_equal_indices(device, draw, rng):
    kind, row = pick(rng, list(TYPES)), any_shape(rng, rng.integers(3), [1, 2, 3, 8, 16])
    table = place(any_codes(rng, (pick(rng, [1, 7, 120]), *row), kind), some_layout(rng, 1 + len(row)))
    indices = any_indices(rng, len(table), any_shape(rng, rng.integers(3), [1, 2, 19, 45]))
    shape = [extent if rng.random() < 0.85 else 1 for extent in indices.shape + row][rng.random() < 0.2 :]
    rows = place(any_codes(rng, shape, kind), some_layout(rng, len(shape)))
    want = after_putting(bits_of(table), indices, bits_of(rows))
    assert_same(bits_of(put(device, table, indices, rows)), want)


def test_the_last_wins_across_more_axes_than_one_launch_has(device, rng):
    shape = (2, 2, 2, 2, 2, 2, 2)
    indices = place(np.int32(rng.integers(0, 40, shape)), Layout(tuple(range(7))[::-1]))
    table, rows = place(np.zeros((40, 3), np.float32)), place(normal(rng, (*shape, 3), "f32"))
    assert_same(put(device, table, indices, rows), after_putting(table, indices, rows))


@pytest.mark.parametrize("rows, step", [(1, 1), (1000, 1), (1 << 21, 1), (1 << 21, 1024)])
def test_a_million_indices(device, rng, rows, step):
    count = 20000 if is_emulated(device) else 10**6
    indices, positions = (
        np.int32(rng.integers(0, rows // step, count) * step),
        np.arange(count, dtype=np.int32),
    )
    want = np.full(rows, -1, np.int32)
    np.maximum.at(want, indices, positions)
    assert_same(put(device, poisoned((rows,), "i32"), place(indices), place(positions)), want)


@pytest.mark.parametrize("count, n", [(700, 2056), (9, 70001)])
def test_put_of_many_elements(device, rng, count, n):
    table, indices = place(normal(rng, (count // 2, n), "f16")), place(rng.integers(-1, count // 2, count))
    rows = place(normal(rng, (count, n), "f16"))
    assert_same(put(device, table, indices, rows), after_putting(table, indices, rows))


def test_a_few_hundred_rows_are_put_in_one_launch():
    cache, rows = tw.Spec((8, 4096, 128), "bf16").transpose(1, 0, 2), tw.Spec((512, 8, 128), "bf16")
    plan = tw.explain(tw.put, cache, tw.Spec((512,), "i64"), rows, device="sim:sm_80")
    assert str(plan).count("Kernel ") == 1


# ---- Edges and bad input ----


def test_nothing_to_move(device):
    table, none = place(np.ones((4, 3), np.float32)), place(np.zeros((2, 0), np.int32))
    assert take(device, table, none).shape == (2, 0, 3)
    assert_same(put(device, table, none, place(np.zeros(3, np.float32))), table)
    assert take(device, table[:, :0], place(np.int32([1]))).shape == (1, 0)
    assert_same(take(device, table[:0], place(np.int32([-1, -1]))), np.zeros((2, 3)))
    assert put(device, table[:0], place(np.int32([-1])), place(np.zeros(3, np.float32))).size == 0


BAD = {
    "i8": [5, -2, -128],
    "u8": [255],
    "u32": [2**32 - 1],
    "i64": [2**32 + 1, -(2**32) + 1, 2**62, -(2**63), 2**63 - 1],
    "u64": [2**32, 2**63 + 1, 2**64 - 1],
}


@pytest.mark.only("driver", "sim")
@pytest.mark.parametrize("kind, count", [("i8", 1), ("u8", 1), ("u32", 1), ("i64", 200), ("u64", 1)])
def test_a_bad_index_reads_and_writes_nothing_on_a_gpu(device, rng, kind, count):
    indices = place(np.array([*BAD[kind] * count, 4], TYPES[kind]))
    for table_kind in ("f16", "i32"):
        table = place(np.arange(1, 41).reshape(5, 8).astype(TYPES[table_kind]))
        want = np.full((len(indices), 8), 0 if table_kind in INTEGERS else np.nan)
        want[-1] = table[4]
        assert_same(take(device, table, indices), want)
    rows = place(np.int32(rng.integers(100, 200, want.shape)))
    assert_same(put(device, table, indices, rows), after_putting(table, indices, rows))


@pytest.mark.parametrize("kind, bad", [(kind, bad) for kind in BAD for bad in BAD[kind]])
def test_the_cpu_refuses_a_bad_index_before_it_writes(kind, bad):
    table, out = np.ones((5, 2), np.float32), np.zeros((2, 3, 2), np.float32)
    indices = place(np.array([[0, 1, 2], [3, 4, bad]], TYPES[kind]), COLUMNS)
    message = rf"indices\[1, 2\] is {bad}; .* 5 rows"
    with pytest.raises(ValueError, match=message):
        tw.take(table, indices, out=out)
    with pytest.raises(ValueError, match=message):
        tw.put(table, indices, out)
    assert table.all() and not out.any()


def test_bad_calls():
    table, indices = np.ones((4, 32), np.float32), np.int32([0, 1])
    with pytest.raises(TypeError, match="indices is f32"):
        tw.take(table, np.float32([0]))
    with pytest.raises(ValueError, match=r"table is \[\]"):
        tw.take(np.ones((), np.float32), indices)
    with pytest.raises(ValueError, match=r"out is \[2, 3\]; the result is \[2, 32\]"):
        tw.take(table, indices, out=np.ones((2, 3), np.float32))
    with pytest.raises(ValueError, match="a quantized table must have two axes"):
        tw.take(tw.quantize(table[None], "q8"), indices)
    with pytest.raises(ValueError, match=r"\[3, 32\], which does not broadcast to \[2, 32\]"):
        tw.put(table, indices, table[:3].copy())
    with pytest.raises(ValueError, match=r"indices\[0\] is 0"):
        tw.put(table[:0], indices, table[0])


def test_rows_that_lie_in_the_table_are_read_first():
    table = np.arange(4)
    tw.put(table, np.int32([1, 2, 3]), table[:3])
    assert table.tolist() == [0, 0, 1, 2]


def test_the_tuners_samples_are_not_refused(device, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    table, indices = tw.Spec((2, 64), "f32"), tw.Spec((40,), "i32")
    tw.tune(tw.take, table, indices, device=device, seconds=0.2, progress=False)
    tw.tune(tw.put, table, indices, tw.Spec((40, 64), "f32"), device=device, seconds=0.2, progress=False)
