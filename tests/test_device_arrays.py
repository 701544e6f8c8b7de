"""tw.to_device and its arrays, as a user meets them. The conformance suite runs every kernel on them."""

import copy
import ctypes
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices

import tilewright as tw
from harness import TYPES, any_layout, assert_same, exact_product, place, small_integers

A, B = np.arange(6, dtype=np.float32).reshape(2, 3), np.arange(12, dtype=np.float32).reshape(3, 4)


def values_of(array, device):
    assert isinstance(array, tw.DeviceArray) and array.device == device
    return array.numpy()


# ---- There and back ----


def test_every_type_and_layout_comes_back_as_it_went(device, rng):
    for kind in TYPES:
        for shape in [(), (5,), (3, 0, 2), (4, 1, 3), (2, 3, 4, 5)]:
            values = place(small_integers(rng, shape, kind), any_layout(rng, len(shape)))
            x = tw.to_device(values, device)
            assert (x.shape, x.dtype, x.ndim, x.size) == (shape, values.dtype, values.ndim, values.size)
            assert x.nbytes == values.nbytes and x.numpy().dtype == values.dtype
            assert_same(values_of(x, device), values)


def test_axes_keep_their_order_in_memory_and_lose_their_gaps(device):
    assert tw.to_device(B.T, device).strides == (1, 4)
    assert tw.to_device(B[::-1, ::2].T, device).strides == (1, 2)
    assert tw.to_device(np.zeros((2, 5, 7, 3)).transpose(0, 3, 1, 2), device).strides == (105, 1, 21, 3)


def test_each_way_is_a_copy(device):
    source = A.copy()
    x = tw.to_device(source, device)
    again = tw.to_device(x, device)
    source[...] = x.numpy()[...] = again[...] = -1
    assert x.tolist() == A.tolist()
    for other in (copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert_same(values_of(other, device), A)
        assert other.buffer != x.buffer


@pytest.mark.parametrize(
    "source",
    [A.tolist(), A.astype(">f4"), np.broadcast_to(A[0], (2, 3)), A > 2, 2.5, np.float16(3)],
    ids=repr,
)
def test_whatever_a_product_takes_can_be_sent(source):
    assert tw.to_device(source, "sim:generic").tolist() == np.asarray(source).tolist()


def test_pytorchs_tensors_can_be_sent(torch):
    for where in ["cpu", "cuda"][: 1 + torch.cuda.is_available()]:
        tensor = torch.tensor(B, dtype=torch.bfloat16, device=where, requires_grad=True)[1:, ::2].T
        for source in (tensor, tensor._neg_view(), tensor[:0]):
            x = tw.to_device(source, "sim:generic")
            assert x.dtype == TYPES["bf16"] and x.tolist() == source.tolist()


def test_what_python_and_numpy_make_of_one():
    x = tw.to_device(A, "sim:generic")
    assert repr(x) == "DeviceArray((2, 3), 'f32', 'sim:generic')"
    assert len(x) == 2 and [row.tolist() for row in x] == A.tolist()
    assert x[0, 1] and not x[0, 0]
    assert np.asarray(x, np.int8).tolist() == A.tolist()


# ---- Views ----


def factors(data, size):
    found = []
    while size > 1 and len(found) < 4:
        found.append(data.draw(st.sampled_from([d for d in range(1, size + 1) if size % d == 0])))
        size //= found[-1]
    return data.draw(st.permutations([*found, data.draw(st.sampled_from([size, -1]))]))


@pytest.mark.only("cpu", "driver")
def test_views_read_and_write_what_numpys_do(device, for_all):
    @for_all(600, 100)
    def check(data):
        shape = data.draw(array_shapes(min_dims=0, max_dims=4, max_side=6))
        whole = np.arange(np.prod(shape), dtype=np.int16).reshape(shape)
        x = tw.to_device(whole, device)
        ours, theirs = x, whole
        for verb in data.draw(st.lists(st.sampled_from(["index", "transpose", "reshape"]), max_size=4)):
            if verb == "index":
                index = data.draw(basic_indices(theirs.shape, allow_newaxis=True))
                items = index if isinstance(index, tuple) else (index,)
                ours, theirs = ours[index], theirs[items if ... in items else (*items, ...)]
            elif verb == "transpose":
                axes = data.draw(st.permutations(range(theirs.ndim)))
                ours, theirs = ours.transpose(axes), theirs.transpose(axes)
            elif np.may_share_memory(theirs, changed := theirs.reshape(new := factors(data, theirs.size))):
                ours, theirs = ours.reshape(new), changed
            elif theirs.size:
                with pytest.raises(ValueError, match="no view"):
                    ours.reshape(new)
        assert_same(ours.numpy(), theirs)
        ours[...] = theirs[...] = -1 - theirs
        assert_same(x.numpy(), whole)


def test_the_other_views():
    values = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
    x = tw.to_device(values, "sim:generic")
    assert_same(x.T.numpy(), values.T)
    assert_same(x.mT.numpy(), values.swapaxes(1, 2))
    assert_same(x[1:, ::2].view("i32").numpy(), values[1:, ::2].view(np.int32))
    assert_same(x[:, 1].view(np.uint8).numpy(), values[:, 1].view(np.uint8))
    assert x[1, 2].as_strided((2, 3), (0, -10)).tolist() == [[20, 10, 0]] * 2
    assert x[np.int64(1), -1].offset == 40 and x[1].buffer == x.buffer


def test_assigning_converts_and_broadcasts(device):
    x = tw.DeviceArray((3, 4), "bf16", device)
    x[...] = 7
    x[:, 1] = [1.5, 2, 3]
    x[1:, 2:] = tw.to_device(np.int8([8, 9]), "sim:generic")
    assert x.tolist() == [[7, 1.5, 7, 7], [7, 2, 8, 9], [7, 3, 8, 9]]


def test_assigning_within_a_device_keeps_bits_and_allows_an_overlap(device):
    codes = np.uint64([0x7FF0_0000_0000_0001, 2**63, 1, 2**64 - 1])
    x = tw.to_device(codes.view(np.float64), device)
    x[1:] = x[:-1]
    assert_same(x.numpy().view(np.uint64), codes[[0, 0, 1, 2]])


# ---- Operations ----


def test_products_take_them_and_give_them(device):
    a, b, bias = (tw.to_device(x, device) for x in (A, B, B[1]))
    y, before = tw.matmul(a, b, bias=bias, inputs={"s": b[0, 2]}, epilogue="acc * s + bias", epilogue2="acc")
    assert tw.matmul(a, b, out=y, c=y, device=device) is y
    y.device.synchronize()
    assert_same(values_of(y, device), 3 * A @ B + B[1])
    assert_same(values_of(before, device), A @ B)
    assert values_of(tw.matmul(a[:0], b), device).shape == (0, 4)


def test_a_convolutions_result_stays_channels_last(device, rng):
    x = small_integers(rng, (2, 6, 5, 8), "f32").transpose(0, 3, 1, 2)
    w = small_integers(rng, (4, 8, 3, 3), "f32")
    y = tw.conv(tw.to_device(x, device), tw.to_device(w, device), padding=1)
    assert y.strides == (120, 1, 20, 4)
    assert_same(values_of(y, device), tw.conv(x, w, padding=1))


def test_quantized_weights_are_sent_made_and_stored_there(device, rng, tmp_path):
    x, w = small_integers(rng, (2, 64), "f32"), small_integers(rng, (16, 64), "f32")
    sent = tw.repack(tw.to_device(tw.quantize(w, "mxfp4"), device))
    made = tw.quantize(tw.to_device(w, device), "mxfp4")
    for q in (sent, made):
        assert_same(values_of(tw.matmul(tw.to_device(x, device), q.T), device), exact_product(x, w.T))
    assert_same(values_of(tw.dequantize(made), device), w)
    tw.save_quantized(tmp_path / "w", made)
    assert_same(tw.dequantize(tw.load_quantized(tmp_path / "w")), w)


def test_codes_are_imported_there(device, rng):
    parts = rng.integers(0, 256, (4, 16), np.uint8), np.ones((4, 2), TYPES["e4m3"])
    want = tw.dequantize(tw.from_codes(*parts, "nvfp4", (4, 32), tensor_scale=0.5))
    q = tw.from_codes(*(tw.to_device(x, device) for x in parts), "nvfp4", (4, 32), global_scale=2)
    assert_same(tw.dequantize(tw.to_device(q, "cpu")).numpy(), want)


@pytest.mark.only("sim", "driver")
def test_a_users_kernel_takes_them(device):
    source = """FN void twice(SHARED u8 *shared, tensor x, tensor y) {
        store_f32(y, thread_id(), 2 * load_f32(x, thread_id()));
    }"""
    y = tw.DeviceArray(4, "f32", device)
    tw.kernel(source, "twice", threads=4)(tw.to_device(B, device)[2], out=y, blocks=1)
    assert_same(y.numpy(), 2 * B[2])


def test_a_plan_is_for_their_device_unless_another_is_named(device):
    a, b = tw.to_device(A, device), tw.to_device(B, device)
    specs = tw.Spec(A.shape, "f32"), tw.Spec(B.shape, "f32")
    want = tw.explain(tw.matmul, *specs, device=device).blueprint
    assert tw.explain(tw.matmul, a, b).blueprint == want
    elsewhere = tw.to_device(A, "sim:sm_80"), tw.to_device(B, "sim:sm_80")
    assert tw.explain(tw.matmul, *elsewhere, device=device).blueprint == want
    assert tw.explain(tw.matmul, specs[0], B, out=np.zeros((2, 4), "f4"), device=device).blueprint == want


def test_threads_share_a_device(device):
    def work(factor):
        for _ in range(20):
            y = tw.matmul(tw.to_device(factor * A, device), b)
        return y.numpy()

    b = tw.to_device(B, device)
    with ThreadPoolExecutor(4) as pool:
        for factor, y in enumerate(pool.map(work, range(8))):
            assert_same(y, factor * A @ B)


@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="ASan keeps what is freed")
def test_memory_is_freed_with_the_last_view():
    class Heap(ctypes.Structure):
        _fields_ = (("counts", ctypes.c_size_t * 10),)

    def megabytes():
        """What malloc has given out, mapped or not. A process's size would also count what malloc keeps."""
        mallinfo2 = ctypes.CDLL(None).mallinfo2
        mallinfo2.restype = Heap
        counts = mallinfo2().counts
        return counts[4] + counts[7] >> 20

    row = tw.to_device(np.ones((64, 1 << 20), np.uint8), "sim:generic")[63]
    held = megabytes()
    assert row[-1].tolist() == 1
    del row
    assert megabytes() < held - 60


# ---- Bad input ----

X = tw.to_device(B, "sim:sm_80")
REFUSALS = [
    (lambda: tw.matmul(X.T, B), ValueError, r"b is on the host .* sim:sm_80 \(a DeviceArray\).*to_device"),
    (lambda: tw.matmul(A, X), ValueError, "b is on sim:sm_80 .* is on the host"),
    (lambda: tw.matmul(X.T, tw.to_device(B, "sim:sm_90")), ValueError, "b is on sim:sm_90 .* sim:sm_80"),
    (lambda: tw.matmul(X.T, X, bias=B[0]), ValueError, "bias is on the host"),
    (lambda: tw.matmul(X.T, X, out=np.zeros((4, 4))), ValueError, "out is on the host"),
    (lambda: tw.matmul(X.T, X, device="cpu"), ValueError, "device is cpu but the arrays are on sim:sm_80"),
    (lambda: X.as_strided((2,), (0,)).__setitem__(..., 1), tw.OverlapError, "itself"),
    (lambda: tw.pack_weights(X), ValueError, "not on the host"),
    (lambda: tw.to_device(A, "tpu"), tw.NoDeviceError, "tpu"),
    (lambda: tw.to_device(A, "offline:sm_90"), tw.UnsupportedError, "offline"),
    (lambda: tw.to_device(A.astype(complex), "cpu"), TypeError, "complex"),
    (lambda: tw.to_device(np.ma.masked_less(A, 1), "cpu"), TypeError, "masked"),
    (lambda: tw.to_device(tw.Spec((2,), "f32"), "cpu"), TypeError, "no values"),
    (lambda: tw.DeviceArray((-2, -3), "f32", "cpu"), ValueError, "negative"),
    (lambda: tw.DeviceArray((2**40, 2**40), "f32", "cpu"), MemoryError, "limit"),
    (lambda: X[3], IndexError, "3 is outside an axis of 3"),
    (lambda: X[0, -5], IndexError, "-5 is outside an axis of 4"),
    (lambda: X[0, 0, 0], IndexError, "at most 2 axes"),
    (lambda: X[[0, 1]], IndexError, "is a list"),
    (lambda: X[B > 0], IndexError, "is a ndarray"),
    (lambda: X[True], IndexError, "is a bool"),
    (lambda: X.transpose(0, 0), ValueError, "each of the 2 axes once"),
    (lambda: X.reshape(5, -1), ValueError, "the 12 elements"),
    (lambda: X.T.view("u8"), ValueError, "the last must be 1"),
    (lambda: X[:, 1:3].view("f64"), ValueError, "whole elements"),
    (lambda: X.as_strided((13,), (1,)), ValueError, "bytes 0 to 52; its buffer has 48"),
    (lambda: X.as_strided((2,), (-1,)), ValueError, "bytes -4 to 4"),
    (lambda: X.__setitem__(0, A), ValueError, "broadcast"),
]


@pytest.mark.parametrize("call, error, words", REFUSALS, ids=[words for *_, words in REFUSALS])
def test_bad_input_is_named_and_writes_nothing(call, error, words):
    with pytest.raises(error, match=words):
        call()
    assert_same(X.numpy(), B)
