"""Bad input gets an error that names the argument, its value and the rule, and the output is untouched."""

import re

import numpy as np
import pytest

import tilewright as tw


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


A, B, X, W = ones(2, 3), ones(3, 4), ones(1, 4, 6, 6), ones(2, 4, 3, 3)
FROZEN = np.broadcast_to(ones(2, 4), (2, 4))
FOLDED = np.lib.stride_tricks.as_strided(ones(4), (2, 4), (0, 4))

# The arguments, the options, the exception, and the pieces of its message.
MATMUL = {
    "inner extents": ((A, ones(5, 4)), {}, ValueError, ["[2, 3]", "[5, 4]", "must match"]),
    "batches": ((ones(2, 2, 3), ones(5, 3, 4)), {}, ValueError, ["2 and 5", "broadcast"]),
    "rank 0": ((ones(), B), {}, ValueError, ["a has rank 0"]),
    "rank 33": ((ones(*[1] * 33), ones(1, 1)), {}, ValueError, ["33", "32"]),
    "no array": (("text", B), {}, TypeError, ["a is a str"]),
    "None": ((A, None), {}, TypeError, ["b is a NoneType"]),
    "complex": ((A, ones(3, 4, dtype=np.complex64)), {}, TypeError, ["b has type complex64", "f32"]),
    "objects": ((ones(2, 3, dtype=object), B), {}, TypeError, ["a has type object"]),
    "a Spec": ((tw.Spec((2, 3), "f32"), B), {}, TypeError, ["a is a Spec"]),
    "out's shape": ((A, B), {"out": ones(4, 2)}, ValueError, ["out is [4, 2]", "[2, 4]"]),
    "read-only out": ((A, B), {"out": FROZEN}, ValueError, ["out is read-only"]),
    "boolean out": ((A, B), {"out": ones(2, 4, dtype=bool)}, TypeError, ["out holds booleans"]),
    "out on itself": ((A, B), {"out": FOLDED}, ValueError, ["out is [2, 4]", "[0, 1]", "itself"]),
    "out is a list": ((A, B), {"out": [[0] * 4] * 2}, ValueError, ["out must be an array"]),
    "out_dtype": ((A, B), {"out_dtype": "f33"}, TypeError, ["out_dtype", "f33"]),
    "out_dtype and out": ((A, B), {"out_dtype": "f16"}, TypeError, ["f32", "f16", "agree"]),
    "out2's shape": ((A, B), {"out2": ones(2, 5)}, ValueError, ["out2 is [2, 5]"]),
    "bias's shape": ((A, B), {"bias": ones(5)}, ValueError, ["bias is [5]", "[2, 4]"]),
    "c's rank": ((A, B), {"c": ones(3, 2, 4)}, ValueError, ["c is [3, 2, 4]"]),
    "misspelt name": (
        (A, B),
        {"epilogue": "acc + bais", "bias": 1},
        ValueError,
        ["bais", "bias", "column 7"],
    ),
    "misspelt function": ((A, B), {"epilogue": "rellu(acc)"}, ValueError, ["rellu", "relu"]),
    "unused input": ((A, B), {"epilogue": "acc", "inputs": {"s": 2}}, ValueError, ["'s' is unused"]),
    "cut expression": ((A, B), {"epilogue": "acc +"}, ValueError, ["epilogue", "expected"]),
    "C in an expression": ((A, B), {"epilogue": "acc; return"}, ValueError, ["column 4"]),
    "deep expression": ((A, B), {"epilogue": "(" * 2000 + "acc" + ")" * 2000}, ValueError, ["limit"]),
    "null character": ((A, B), {"epilogue": "acc\0+ 1"}, ValueError, ["epilogue", "null"]),
    "epilogue's type": ((A, B), {"epilogue": 5}, TypeError, ["epilogue is 5"]),
    "acc in a prologue": ((A, B), {"prologue_a": "acc"}, ValueError, ["prologue_a", "acc"]),
    "reserved name": ((A, B), {"inputs": {"acc": 1}}, ValueError, ["'acc'"]),
    "a name twice": ((A, B), {"bias": 1, "inputs": {"bias": 2}}, ValueError, ["two inputs", "bias"]),
    "many inputs": ((A, B), {"inputs": {f"x{i}": 1 for i in range(33)}}, ValueError, ["limit is 32"]),
    "inputs' type": ((A, B), {"inputs": [1]}, TypeError, ["inputs", "list"]),
    "huge scalar": ((A, B), {"bias": 2**64}, ValueError, ["bias", "64 bits"]),
    "precision": ((A, B), {"precision": "high"}, ValueError, ["'high'", "'exact'"]),
    "keyword": ((A, B), {"alpha": 1}, TypeError, ["alpha"]),
    "blueprint": ((A, B), {"blueprint": "colour=red"}, ValueError, ["colour"]),
    "device": ((A, B), {"device": "tpu"}, ValueError, ["'tpu'", "cuda:0"]),
    "device's number": ((A, B), {"device": "cuda:63"}, tw.NoDeviceError, []),
}
CONV = {
    "ranks": ((X, ones(2, 4, 3)), {}, ValueError, ["[1, 4, 6, 6]", "[2, 4, 3]", "rank"]),
    "no spatial axis": ((A, A), {}, ValueError, ["1 to 3 spatial axes"]),
    "channels": ((X, ones(2, 3, 3, 3)), {}, ValueError, ["4 channels", "3 * 1"]),
    "groups": ((X, ones(3, 1, 3, 3)), {"groups": 3}, ValueError, ["4 % 3 = 1"]),
    "no groups": ((X, W), {"groups": 0}, ValueError, ["groups is 0"]),
    "zero stride": ((X, W), {"stride": (1, 0)}, ValueError, ["stride[1] is 0"]),
    "negative padding": ((X, W), {"padding": -1}, ValueError, ["padding[0] is -1"]),
    "padding's name": ((X, W), {"padding": "full"}, ValueError, ["'full'", "'same'"]),
    "axes": ((X, W), {"dilation": (1, 1, 1)}, ValueError, ["dilation", "2 spatial axes"]),
    "fraction": ((X, W), {"stride": 1.5}, TypeError, ["stride", "1.5"]),
    "stride with no axes": ((X, W), {"stride": np.array(2)}, TypeError, ["stride is array(2)"]),
    "wide kernel": ((ones(1, 1, 4, 4), ones(1, 1, 3, 3)), {"dilation": 2, "stride": 2}, ValueError, ["5 > "]),
    "bias's length": ((X, W), {"bias": ones(4)}, ValueError, ["bias is [4]", "channels"]),
    "coordinates": ((X, W), {"epilogue": "acc + row"}, ValueError, ["row"]),
    "prologue": ((X, W), {"prologue_a": "a"}, ValueError, ["prologue"]),
}


def assert_refused(operation, out, device, arguments, options, exception, pieces):
    with pytest.raises(exception) as caught:
        operation(*arguments, **{"out": out, "device": device} | options)
    for piece in pieces:
        assert piece in str(caught.value)
    assert (out == 1).all()


@pytest.mark.parametrize("fault", MATMUL)
def test_matmul(device, fault):
    assert_refused(tw.matmul, ones(2, 4), device, *MATMUL[fault])


@pytest.mark.parametrize("fault", CONV)
def test_conv(device, fault):
    assert_refused(tw.conv, ones(1, 2, 4, 4), device, *CONV[fault])


def test_an_impossible_output_padding():
    with pytest.raises(ValueError, match=re.escape("output_padding[0] is 2") + ".*max"):
        tw.conv_transpose(X, ones(4, 2, 3, 3), stride=2, output_padding=2)


def test_a_gradient_of_the_wrong_shape():
    with pytest.raises(ValueError, match=re.escape("dy is [1, 2, 5, 4]")):
        tw.conv_backward_data(ones(1, 2, 5, 4), W, X.shape)
    with pytest.raises(ValueError, match="w_shape.*-3"):
        tw.conv_backward_weight(X, ones(1, 2, 4, 4), (2, 4, -3, 3))


def test_outputs_that_overlap_each_other(device):
    out = ones(2, 4)
    assert_refused(tw.matmul, out, device, (A, B), {"out2": out[::-1]}, tw.OverlapError, ["out2"])


def test_a_result_too_large_to_address_is_refused_before_any_allocation():
    a, b = np.broadcast_to(ones(1), (2**40, 1)), np.broadcast_to(ones(1), (1, 2**40))
    with pytest.raises(ValueError, match="too large"):
        tw.matmul(a, b)
