"""Each of the CPU's routines gives the same bits on any number of threads."""

import numpy as np
import pytest

import tilewright as tw
from harness import normal

pytestmark = pytest.mark.only("cpu")


def assert_same_bits(operation, *operands, says="", **options):
    """`says` is what marks the routine in a plan's explanation."""
    assert says in tw.explain(operation, *operands, **options).explanation
    results = set()
    try:
        for count in (1, 2, 16):
            tw.set_threads(count)
            assert tw.thread_count() == count
            results.add(operation(*operands, **options).tobytes())
    finally:
        tw.set_threads(0)
    assert len(results) == 1


@pytest.mark.parametrize("kind", ["f32", "bf16", "f16", "f64"])
@pytest.mark.parametrize("orders", ["CC", "CF", "FC"])
@pytest.mark.parametrize("m, n, k", [(300, 310, 1100), (3, 700, 900), (700, 2, 5000), (24, 24, 30000)])
def test_products(device, rng, kind, orders, m, n, k):
    a, b = (
        np.asarray(normal(rng, shape, kind), order=x)
        for shape, x in zip([(m, k), (k, n)], orders, strict=True)
    )
    assert_same_bits(tw.matmul, a, b, out_dtype="f64" if kind == "f64" else "f32")


def test_a_batch_with_an_epilogue(device, rng):
    a, b, bias = (normal(rng, shape, "f32") for shape in [(37, 45, 70), (37, 70, 51), 51])
    assert_same_bits(tw.matmul, a, b, bias=bias, epilogue="gelu(acc + bias)")


@pytest.mark.parametrize("kind", [np.int8, np.int64])
def test_integers(device, rng, kind):
    a, b = (rng.integers(np.iinfo(kind).max, size=shape, dtype=kind) for shape in [(90, 700), (700, 110)])
    assert_same_bits(tw.matmul, a, b, out_dtype="f64")


@pytest.mark.parametrize("rows", [1, 70])
@pytest.mark.parametrize("way, says", [(0, "tiles"), (1, "along their rows"), (2, "in panels")])
def test_quantized_weights(device, rng, rows, way, says):
    if way and tw.Device("cpu").description.startswith("portable"):
        pytest.skip("needs vector instructions")
    a, weights = normal(rng, (rows, 2048), "f32"), tw.quantize(normal(rng, (500, 2048), "f32"), "q4g128")
    assert_same_bits(tw.matmul, a, weights.T, says=says, precision="fast", blueprint=f"int8={way}")


@pytest.mark.parametrize("kind", ["f32", "bf16"])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    "inputs, outputs, side, groups",
    [(3, 32, 7, 1), (48, 72, 3, 1), (96, 40, 1, 1), (64, 64, 3, 16), (80, 80, 5, 80)],
    ids=["stem", "dense", "pointwise", "grouped", "depthwise"],
)
def test_convolutions(device, rng, kind, channels_last, stride, inputs, outputs, side, groups):
    def image(n, c, h, w):
        if channels_last:
            return normal(rng, (n, h, w, c), kind).transpose(0, 3, 1, 2)
        return normal(rng, (n, c, h, w), kind)

    x, w = image(3, inputs, 30, 34), image(outputs, inputs // groups, side, side)
    dy = image(3, outputs, 30 // stride, 34 // stride)
    options = {"stride": stride, "padding": side // 2, "groups": groups, "out_dtype": "f32"}
    assert_same_bits(tw.conv, x, w, **options)
    assert_same_bits(tw.conv_backward_data, dy, w, x.shape, **options)
    assert_same_bits(tw.conv_backward_weight, x, dy, w.shape, **options)


@pytest.mark.parametrize("kind, says", [("f32", "groups at once"), ("f64", "lanes")])
def test_the_routines_for_groups(device, rng, kind, says):
    members = 4 if kind == "f32" else 1
    x, w = normal(rng, (3, 30, 34, 64), kind).transpose(0, 3, 1, 2), normal(rng, (64, members, 3, 3), kind)
    assert_same_bits(tw.conv, x, w, says=says, groups=64 // members)
