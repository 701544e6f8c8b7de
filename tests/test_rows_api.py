"""The functions of rows in Python: their arguments, and the kinds, types and shapes of their results."""

import inspect

import numpy as np
import pytest

import tilewright as tw
from harness import TYPES, assert_same

X, IDS = np.arange(12, dtype=np.float32).reshape(3, 4), np.array([2, 0])
ARGUMENTS = {
    tw.evaluate: ["sum(x)", {"x": X}],
    tw.take: [X, IDS],
    tw.put: [X.copy(), IDS, X[0]],
    tw.top_k: [X, 2, 0],
}


@pytest.mark.parametrize("function", ARGUMENTS, ids=lambda function: function.__name__)
def test_a_signature_and_the_code_agree(function):
    arguments, name = ARGUMENTS[function], function.__name__
    bound = inspect.signature(function).bind(*arguments)
    bound.apply_defaults()
    np.testing.assert_equal(function(**bound.arguments), function(*arguments))
    first = next(iter(bound.arguments))
    for keyword in {"epilogue", "precision", "axis", "out", "out2", "k"} - set(bound.arguments):
        with pytest.raises(TypeError, match=f"{name}.. got an unexpected .* '{keyword}'"):
            function(*arguments, **{keyword: 1})
    with pytest.raises(TypeError, match=f"multiple values for argument '{first}'"):
        function(*arguments, **{first: arguments[0]})
    with pytest.raises(TypeError, match=f"lacks its argument '{first}'"):
        function()
    with pytest.raises(TypeError, match=f"takes {len(arguments)} positional"):
        function(*arguments, 1)
    with pytest.raises(TypeError, match=first):
        function(None, *arguments[1:])


@pytest.mark.parametrize("function", ARGUMENTS, ids=lambda function: function.__name__)
def test_each_is_explained_and_tuned(function, tmp_path, monkeypatch):
    def spec(value):
        if isinstance(value, dict):
            return {name: spec(entry) for name, entry in value.items()}
        return tw.Spec(value.shape, value.dtype) if isinstance(value, np.ndarray) else value

    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    specs = [spec(value) for value in ARGUMENTS[function]]
    assert tw.explain(function, *specs, device="sim:sm_80").source
    tuning = tw.tune(function, *specs, seconds=0.05)
    assert tuning.blueprint == tw.explain(function, *ARGUMENTS[function]).blueprint


@pytest.mark.parametrize(
    "expression, x, y, want",
    [
        ("x * y", "bf16", "bf16", "bf16"),
        ("x * y", "f16", "i8", "f16"),
        ("x * y", "bf16", "f16", "f32"),
        ("x * y", "f32", "f64", "f64"),
        ("x * y", "i8", "u16", "i64"),
        ("x / y", "i8", "i8", "f32"),
        ("x < y", "f16", "f16", "i64"),
        ("argmax(x + y)", "f16", "f16", "i64"),
    ],
)
def test_the_usual_type(expression, x, y, want):
    inputs = {"x": np.ones(3, TYPES[x]), "y": np.ones(3, TYPES[y]), "s": 2}
    assert tw.evaluate(f"({expression}) * s", inputs).dtype == TYPES[want]


def test_calls_that_differ_in_one_way_get_their_own_results():
    """The extension remembers each result's type and shape, and there are more calls than it has room for."""
    w = X[0]
    for _ in range(2):
        for expression, inputs, options, shape, kind in [
            ("sum(x) + y", {"x": X, "y": 1}, {}, (3,), "f32"),
            ("sum(x) + y", {"x": X, "y": 1}, {"axis": 0}, (4,), "f32"),
            ("sum(x) + y", {"x": X, "y": w}, {}, (3, 4), "f32"),
            ("sum(x) + y", {"y": X[:, :1], "x": w}, {}, (3,), "f32"),
            ("sum(x) + y", {"x": X[:, :1], "y": w}, {}, (3, 4), "f32"),
            ("sum(x) + y", {"x": X.astype("i4"), "y": 1}, {}, (3,), "i64"),
            ("sum(x) + y", {"x": X.astype("i4"), "y": 1.0}, {}, (3,), "f32"),
            ("abs(x) + y", {"x": X.astype("i4"), "y": 1.0}, {}, (3, 4), "f32"),
            ("x", {"x": X.astype("u2")}, {}, (3, 4), "u16"),
        ]:
            y = tw.evaluate(expression, inputs, **options)
            assert (y.shape, y.dtype) == (shape, TYPES[kind])
        assert [tw.top_k(X, k)[1].shape for k in (0, 1, 2)] == [(3, 0), (3, 1), (3, 2)]
        assert [tw.take(X, IDS[:n]).shape for n in (1, 2)] == [(1, 4), (2, 4)]
        assert all(tw.evaluate("x", {"x": np.empty((0, n))}).shape == (0, n) for n in range(2500))
    long = "x" + " " * 3000
    assert tw.evaluate(long + "+ 1", {"x": X}).shape == (3, 4)
    assert tw.evaluate(long + "* 0 < 1", {"x": w}).shape == (4,)


def test_a_second_output_is_made_beside_a_given_one():
    out = np.empty((2, 3, 4), np.float16)
    first, second = tw.evaluate("x", {"x": X}, out=out, expression2="-x", out2_dtype="i8")
    assert first is out and second.dtype == np.int8
    assert_same(second, -out)


def test_the_first_array_decides_the_kind(torch):
    x, two = torch.tensor(X), torch.tensor(2.0)
    for inputs in {"s": 2, "x": x}, {"s": np.float32(2), "x": x}, {"x": x, "s": X * 0 + 2}:
        assert torch.equal(tw.evaluate("x * s", inputs), 2 * x)
    assert type(tw.evaluate("x * s", {"s": two, "x": X})) is np.ndarray
    assert torch.equal(tw.evaluate("n * s", {"n": 3, "s": two}), 3 * two)
    assert tw.evaluate("n * 2", {"n": 3}) == np.int64(6) and tw.evaluate("1 / 4") == np.float32(0.25)
    assert torch.equal(tw.take(x, IDS), x[IDS]) and tw.top_k(x, 1)[1].dtype == torch.int32


def test_autograd_learns_of_a_put(torch):
    x = torch.ones(3, 4, requires_grad=True)
    y = x.exp()
    with pytest.raises(ValueError, match="table requires a gradient"):
        tw.put(y, IDS, 0.0)
    with torch.no_grad():
        assert tw.put(y, IDS, 0.0) is y
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.sum().backward()


def test_host_arrays_are_copied_to_a_named_device(device):
    table = X.copy()
    assert_same(tw.evaluate("x - amax(x)", {"x": X}, device=device), X - X[:, 3:])
    assert_same(tw.put(table, IDS, -X[:2], device=device), np.array([-X[1], X[1], -X[0]]))


def test_device_arrays_stay_there(device):
    x = tw.to_device(X, device)
    values, ids = tw.top_k(tw.evaluate("s * x", {"s": np.float32(-1), "x": x}), 1)
    taken = tw.take(x.T, ids[:2, 0])
    assert taken.device == device and values.tolist() == [[0], [-4], [-8]]
    assert_same(taken.numpy(), X.T[[0, 0]])


@pytest.mark.parametrize("send", [np.copy, lambda x: tw.to_device(x, "cpu")], ids=["NumPy", "DeviceArray"])
def test_an_overlap_goes_through_a_copy(send):
    x = send(X)
    tw.evaluate("x", {"x": x[:, :3].T}, out=x[:, 1:])
    assert_same(np.asarray(x)[:, 1:], X[:, :3].T)
    x = send(X)
    tw.evaluate("sum(x)", {"x": x}, out=x[:, 0])
    assert_same(np.asarray(x)[:, 0], X.sum(1))
    square = np.arange(300 * 300, dtype=np.float32).reshape(300, 300) % 7
    w = send(square[0])
    tw.evaluate("sum(x * w)", {"x": send(square), "w": w}, out=w)
    assert_same(np.asarray(w), square @ square[0])
    x = send(X)
    assert_same(np.asarray(tw.put(x, send([1, 2]), x[:2])), X[[0, 0, 1]])


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda: tw.evaluate("x", [X]), TypeError, "it must map names"),
        (lambda: tw.evaluate("sum(x)", {"x": X}, axis=1.0), TypeError, "axis has 1.0"),
        (lambda: tw.evaluate("sum(x)", {"x": X}, axis=2**32), ValueError, "axis is 4294967296"),
        (lambda: tw.evaluate("x", {"x": X}, out=X.copy(), out_dtype="f16"), TypeError, "must agree"),
        (lambda: tw.evaluate("x", {"x": X}, out=X > 0), TypeError, "booleans"),
        (lambda: tw.evaluate("x", {"x": tw.Spec((2,), "f32")}), TypeError, "no values"),
        (lambda: tw.evaluate("x + y", {"x": X, "y": tw.to_device(X, "cpu")}), ValueError, "one device"),
        (lambda: tw.top_k(X, 2**32 + 1), ValueError, "k is 4294967297"),
        (lambda: tw.put(np.broadcast_to(X, (3, 4)), IDS, 0), ValueError, "table is read-only"),
        (lambda: tw.put(tw.quantize(np.ones((4, 32)), "q8"), IDS, 0), TypeError, "quantized"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
