"""Attention in Python: its arguments, the kinds and layouts of its results, and its errors."""

import inspect

import numpy as np
import pytest

import tilewright as tw
from harness import TYPES, assert_same

RNG = np.random.default_rng(0)
Q, K, V = (RNG.standard_normal(shape, np.float32) for shape in [(2, 4, 3, 8), (2, 2, 5, 8), (2, 2, 5, 6)])
DY, LSE = np.ones((2, 4, 3, 6), np.float32), np.full((2, 4, 3), 2, np.float32)
ARGUMENTS = {tw.attention: [Q, K, V], tw.attention_backward: [DY, Q, K, V, DY, LSE]}
LENGTHS = np.int32([5, 2])


@pytest.mark.parametrize("function", ARGUMENTS, ids=lambda function: function.__name__)
def test_a_signature_and_the_code_agree(function):
    arguments = ARGUMENTS[function]
    bound = inspect.signature(function).bind(*arguments)
    bound.apply_defaults()
    np.testing.assert_equal(function(**bound.arguments), function(*arguments))
    for keyword in {"epilogue", "precision", "bias", "return_lse", "out2", "lse"} - set(bound.arguments):
        with pytest.raises(TypeError, match=f"unexpected .* '{keyword}'"):
            function(*arguments, **{keyword: 1})
    with pytest.raises(TypeError, match=f"lacks its argument '{list(bound.arguments)[2]}'"):
        function(*arguments[:2])
    with pytest.raises(TypeError, match=f"takes {len(arguments)} positional"):
        function(*arguments, True)
    for i in range(len(arguments)):
        with pytest.raises(TypeError, match=f"{list(bound.arguments)[i]} is a NoneType"):
            function(*arguments[:i], None, *arguments[i + 1 :])


@pytest.mark.parametrize("function", ARGUMENTS, ids=lambda function: function.__name__)
def test_each_is_explained_and_tuned(function, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    specs = [tw.Spec(x.shape, x.dtype) for x in ARGUMENTS[function]]
    tuning = tw.tune(function, *specs, k_lengths=tw.Spec((2,), "i32"), seconds=0.05)
    assert tuning.blueprint == tw.explain(function, *ARGUMENTS[function], k_lengths=LENGTHS).blueprint


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3), (2, 0, 1, 3)])
@pytest.mark.parametrize("kind", ["NumPy", "DeviceArray", "PyTorch"])
def test_results_are_of_qs_kind_and_laid_out_as_their_tensors(order, kind):
    def send(x):
        x = np.ascontiguousarray(x.transpose(order)).transpose(np.argsort(order))
        if kind == "PyTorch":
            return pytest.importorskip("torch").from_numpy(x)
        return x if kind == "NumPy" else tw.to_device(x, "cpu")

    q, k, v = map(send, (Q, K, V))
    y, lse = tw.attention(q, k, v, return_lse=True)
    want, want_lse = tw.attention(Q, K, V, return_lse=True)
    gradients = tw.attention_backward(send(DY), q, k, v, y, lse)
    wants = want, *tw.attention_backward(DY, Q, K, V, want, want_lse)
    for got, values in zip((y, *gradients), wants, strict=True):
        assert type(got) is type(lse) is type(q) and np.asarray(got).transpose(order).flags.c_contiguous
        assert_same(np.asarray(got), values, 1e-5)


def test_the_usual_types_and_given_outputs():
    q, k = Q.astype(TYPES["bf16"]), K.astype(TYPES["e4m3"])
    y, lse = tw.attention(q, k, k, return_lse=True)
    assert (y.dtype, lse.dtype, tw.attention(q, k, k, out_dtype="f16").dtype) == (q.dtype, "f4", "f2")
    assert [x.dtype for x in tw.attention_backward(y, q, k, k, y, lse)] == [q.dtype] * 3
    first, second = tw.attention(q, k, k, out=y, out2=lse)
    assert first is y and second is lse
    dk = np.empty(K.shape, np.float32)
    gradients = tw.attention_backward(y, q, k, k, y, lse, out=(None, dk, None), out_dtype="f32")
    assert gradients[1] is dk and [x.dtype for x in gradients] == ["f4"] * 3


def test_a_boolean_array_is_a_mask(torch):
    mask = np.arange(5) < LENGTHS[:, None, None, None]
    want = tw.attention(Q, K, V, k_lengths=LENGTHS)
    assert_same(tw.attention(Q, K, V, mask=mask), want, 1e-6)
    assert_same(tw.attention(*map(torch.tensor, (Q, K, V)), mask=torch.tensor(mask)).numpy(), want, 1e-6)
    assert not tw.attention(Q, K, V, mask=np.False_).any() and tw.attention(Q, K, V, mask=True).all()


def test_an_overlap_goes_through_a_copy():
    q = Q.copy()
    assert_same(tw.attention(q, K, K, out=q), tw.attention(Q, K, K))


@pytest.mark.slow
def test_host_arrays_are_copied_to_a_named_device():
    options = {"k_lengths": LENGTHS, "causal": True}
    assert_same(
        tw.attention(Q, K, V, **options, device="sim:generic"), tw.attention(Q, K, V, **options), 1e-5
    )


def zeros(*shape, dtype="f4"):
    return np.zeros(shape, dtype)


@pytest.mark.parametrize(
    "changes, error, words",
    [
        ({"q": zeros(2, 3, 3, 8)}, ValueError, "q has 3 heads and k has 2; .* must divide"),
        ({"q": zeros(2, 4, 3, 257), "k": zeros(2, 2, 5, 257)}, ValueError, "head size is 257; .* 1 to 256"),
        ({"v": zeros(2, 2, 5, 0)}, ValueError, "v's head size is 0"),
        ({"q": Q[0]}, ValueError, r"q is \[4, 3, 8\]; it must be \[batch, heads, queries, d\]"),
        ({"q": zeros()}, ValueError, r"q is \[\]"),
        ({"v": zeros(1, 2, 2, 5, 6)}, ValueError, r"v is \[1, 2, 2, 5, 6\]"),
        ({"k": K[..., :7]}, ValueError, r"k is \[2, 2, 5, 7\]; .* must be \[2, 2, 5, 8\]"),
        ({"v": V[:, :, :4]}, ValueError, r"v is \[2, 2, 4, 6\]; .* must be \[2, 2, 5, 6\]"),
        ({"q": Q.astype("f8")}, TypeError, "q is f64; it must be f16, bf16 or f32"),
        ({"k": K.astype("f2")}, TypeError, "k is f16 and q is f32"),
        ({"k": tw.quantize(zeros(2, 2, 5, 32), "q8")}, TypeError, "k is quantized"),
        ({"out": zeros(2, 4, 3, 8)}, ValueError, r"out is \[2, 4, 3, 8\]; .* must be \[2, 4, 3, 6\]"),
        ({"out_dtype": "i32"}, TypeError, "out is i32"),
        ({"out2": zeros(2, 4, 3, dtype="f2")}, TypeError, "lse is f16; it must be f32"),
        ({"scale": "1"}, TypeError, "scale is a .*str.*; it must be a number"),
        ({"scale": float("nan")}, ValueError, "scale is nan; it must be finite"),
        ({"score": "acc + bais"}, ValueError, 'score, column 7: unknown name "bais"'),
        ({"mask": "col <= rwo"}, ValueError, 'mask, column 8: unknown name "rwo"'),
        ({"score": "acc - amax(acc)"}, ValueError, "amax"),
        ({"score": 1}, TypeError, "score is 1; it must be a str"),
        ({"inputs": {"w": 3}}, ValueError, "the input 'w' is unused"),
        ({"mask": zeros(3, 5)}, TypeError, "mask has type f32; it must be an expression or hold booleans"),
        ({"mask": zeros(5, 3, dtype="?")}, ValueError, r"mask is \[5, 3\], which does not broadcast"),
        ({"mask": zeros(5, dtype="?"), "inputs": {"mask": 1}}, ValueError, "mask"),
        ({"k_lengths": LENGTHS.astype("i8")}, TypeError, "k_lengths is i64; it must be i32"),
        ({"q_lengths": LENGTHS[:1]}, ValueError, r"q_lengths is \[1\]; .* must be \[2\]"),
        ({"q_starts": LENGTHS}, ValueError, r"\[heads, queries, d\] with q_starts"),
        ({"pages": LENGTHS}, ValueError, r"pages is \[2\]"),
        ({"pages": LENGTHS[:, None], "k_starts": LENGTHS}, ValueError, "paged or packed, not both"),
        ({"k_lengths": tw.to_device(LENGTHS, "cpu")}, ValueError, "one device"),
    ],
)
def test_bad_input_is_named(changes, error, words):
    with pytest.raises(error, match=words):
        tw.attention(**{"q": Q, "k": K, "v": V} | changes)


@pytest.mark.parametrize(
    "changes, error, words",
    [
        ({"pages": zeros(2, 1, dtype="i4")}, ValueError, "pages is set, which attention_backward does not"),
        ({"out": Q.copy()}, TypeError, "it must be a tuple of three"),
        ({"out": (None, Q.copy(), None)}, ValueError, r"dk is \[2, 4, 3, 8\]"),
        ({"out": (None, (dk := K.copy()), dk[..., :6])}, tw.OverlapError, "d[kv]"),
        ({"lse": LSE[0]}, ValueError, r"lse is \[4, 3\]"),
    ],
)
def test_bad_input_to_the_backward_pass_is_named(changes, error, words):
    with pytest.raises(error, match=words):
        tw.attention_backward(**{"dy": DY, "q": Q, "k": K, "v": V, "y": DY, "lse": LSE} | changes)
