"""The CPU's ways round a gather: staged patches, spread data gradients, and depthwise layers in place."""

import numpy as np
import pytest
from test_convolutions import PASSES, Layer, passes

import tilewright as tw
from harness import (
    CHANNELS_LAST,
    PACKED,
    Case,
    any_layout,
    normal,
    pick,
    place,
    poisoned,
    small_integers,
    wide,
)
from routines import routines_of

pytestmark = pytest.mark.only("cpu")
layouts = pytest.mark.parametrize("layout", [PACKED, CHANNELS_LAST], ids=["first", "last"])
STEM = Layer(3, 3, 32, (61, 70), 7, stride=2, padding=3)
STRIDED = Layer(3, 40, 48, (14, 15), 3, stride=2, padding=1)
DEPTHWISE = Layer(3, 150, 150, (14, 17), 3, stride=2, padding=1, groups=150)
# Each with the layout and the pass in which it takes one of those ways, and a word of its blueprint.
DEFAULTS = [
    (STEM, PACKED, "forward", "_patches_"),
    (STEM, PACKED, "backward_weight", "_patches_"),
    (STEM, CHANNELS_LAST, "backward_data", "spread=1"),
    (STRIDED, PACKED, "backward_data", "spread=1"),
    (Layer(1, 40, 64, (7, 7), 3, padding=1), PACKED, "backward_data", "spread=1"),
    (DEPTHWISE, CHANNELS_LAST, "backward_data", "_lanes_"),
]
defaults = pytest.mark.parametrize(
    "layer, layout, which, word", DEFAULTS, ids=[f"{row[0]}-{row[2]}" for row in DEFAULTS]
)


def kernels(word):
    return [keys for name, keys in routines_of("cpu").items() if word in name]


def random_layer(rng, rank, channels, filters, groups, padding=(0, 1, 2, (0, 5))):
    def per_axis(*values):
        return tuple(pick(rng, values) for _ in range(rank))

    return Layer(
        pick(rng, [1, 2, 5]),
        groups * channels,
        groups * filters,
        tuple(int(side) for side in rng.integers(9, {1: 400, 2: 40, 3: 11}[rank], rank)),
        kernel=per_axis(1, 2, 3, 3, 5),
        stride=per_axis(1, 1, 2, 2, 3, 4),
        padding=per_axis(*padding),
        dilation=per_axis(1, 1, 2),
        groups=groups,
    )


def random_keys(rng, **most):
    return " ".join(f"{key}={rng.integers(1, limit)}" for key, limit in most.items() if rng.random() < 0.3)


@defaults
def test_it_is_the_default_and_one_problem(device, rng, layer, layout, which, word):
    case = layer.case(rng, which, "f32", (layout,) * 3)
    (blueprint,) = case.explain(device).blueprint.splitlines()
    assert word in blueprint
    case.check(device)
    case.check_random_blueprints(device, rng, 4)


@pytest.mark.draws(150, 0)
def test_random_patches(device, draw, rng):
    """The other kernels collect their operand from the same kind of copy."""
    rank, which = pick(rng, [1, 2, 2, 2, 3]), pick(rng, PASSES)
    layer = random_layer(
        rng, rank, pick(rng, [2, 3, 20]), pick(rng, [3, 40]), pick(rng, [1, 1, 2]), (1, (3, 5))
    )
    if which == "backward_data":
        layer.stride, layer.kernel, layer.padding = 1, 3, 1
    layout = pick(rng, [PACKED, PACKED, CHANNELS_LAST, None])
    placed = [layout or any_layout(rng, rank + 2) for _ in range(3)]
    case = layer.case(rng, which, pick(rng, ["f16", "bf16", "f32"]), placed)
    keys = random_keys(rng, kc=90, split=4, mc=300)
    for kernel in [*kernels("_patches_"), "kernel=f32_portable swap=0", "kernel=f32_portable swap=1"]:
        try:
            case.explain(device, f"{kernel} {keys}")
        except ValueError as error:  # a stride may step over all of the padding
            assert "no plain products" in str(error)
            continue
        case.check(device, f"{kernel} {keys}")


@passes
@pytest.mark.parametrize("kind", ["bf16", "f32", "f64"])
def test_patches_that_span_more_than_the_workspace(device, rng, kind, which):
    case = Layer(1, 4, 8, (900, 600), 3, padding=400, dilation=400).case(rng, which, kind, (PACKED,) * 3)
    case.check(device)
    if kind == "f32":
        with pytest.raises(ValueError, match="workspace"):
            case.explain(device, f"{kernels('_patches_')[0]} kc=36 mc=36")


def test_a_padded_image_whose_pixels_cannot_be_counted(device, rng):
    x, w = small_integers(rng, (1, 2, 2, 2, 2), "f32"), small_integers(rng, (3, 2, 2, 2, 2), "f32")
    want = np.zeros((1, 3, 129, 129, 129), np.float32)
    want[0, :, 64, 64, 64] = (x * w).sum((1, 2, 3, 4))
    options = {"out": poisoned(want.shape, "f32", PACKED), "stride": 1 << 20, "padding": 1 << 26}
    Case(tw.conv, place(x, PACKED), place(w, PACKED), want=want, **options).check(device)


@pytest.mark.draws(150, 0)
def test_random_spread_gradients(device, draw, rng):
    rank = pick(rng, [1, 2, 2])
    layer = random_layer(rng, rank, pick(rng, [1, 3, 20]), pick(rng, [2, 40]), pick(rng, [1, 1, 2]))
    layer.stride = (pick(rng, [2, 2, 3]), *layer.stride[1:])
    weights = PACKED if layer.channels > 3 else pick(rng, [PACKED, CHANNELS_LAST])
    images = [pick(rng, [PACKED, CHANNELS_LAST, any_layout(rng, rank + 2)]) for _ in range(2)]
    case = layer.case(rng, "backward_data", pick(rng, ["bf16", "f32"]), (images[0], weights, images[1]))
    case.check(device)
    _, _, *sides = case.arguments[0].shape
    taps = int(np.prod(layer.kernel))
    case.check(device, "spread=1")
    case.check(device, f"spread=1 nc={sides[-1] * rng.integers(9, 40) + rng.integers(2)} kc=32")
    if weights is PACKED:
        case.check(
            device, f"spread=1 kernel=f32_portable mc={taps * rng.integers(1, 4)} {random_keys(rng, kc=9)}"
        )


@pytest.mark.parametrize(
    "layer, layout",
    [
        (Layer(2, 1, 2, (8, 8), 256, padding=124), PACKED),
        (Layer(2, 4, 2, (9, 9), 128, padding=60), CHANNELS_LAST),
        (Layer(1, 1, 1, (10,), 300000, padding=149995), PACKED),
    ],
    ids=["first", "last", "long"],
)
def test_a_filter_too_large_to_spread(device, rng, layer, layout):
    """However few pixels dy has, each tap's terms take a cache line."""
    layer.case(rng, "backward_data", "f32", (layout,) * 3).check(device)


@pytest.mark.draws(100, 0)
def test_random_depthwise_layers(device, draw, rng):
    rank, which = pick(rng, [1, 2, 2, 2, 3]), pick(rng, PASSES)
    layer = random_layer(rng, rank, 1, 1, pick(rng, [5, 18, 70, 75, 262 if rank < 3 else 6]))
    kind = pick(rng, ["bf16", "f32"])
    case = layer.case(rng, which, kind)
    keys = random_keys(rng, kc=30, split=4, mc=200, nc=100)
    for kernel in kernels("f32_lanes_") + (kernels("bf16_lanes_") if kind == "bf16" else []):
        case.check(device, f"{kernel} {keys}")


@pytest.mark.parametrize("kind, out_kind", [("f16", "f32"), ("f64", "f32")])
def test_a_wide_depthwise_filter_fits_the_workspace(device, rng, kind, out_kind):
    out = poisoned((1, 130, 20, 20), out_kind, CHANNELS_LAST)
    case = Layer(1, 130, 130, (20, 20), 11, padding=5, groups=130).case(rng, "forward", kind, out=out)
    for kernel in kernels("f64_lanes_" if kind == "f64" else "f32_lanes_"):
        case.check(device, kernel)
        assert case.explain(device, f"{kernel} strip=1024 nc=64")


@defaults
def test_an_epilogue_reads_the_output(device, rng, layer, layout, which, word):
    case = layer.case(rng, which, "f32", (layout,) * 3)
    out = place(small_integers(rng, case.options["out"].shape, "f32"), layout)
    case.options |= {"out": out, "c": out, "epilogue": "acc - c"}
    case.wants["out"] = case.wants["out"] - wide(out)
    assert word in case.explain(device).blueprint
    case.check(device)


@layouts
@pytest.mark.parametrize("layer", [STEM, STRIDED, DEPTHWISE], ids=str)
def test_a_nan_in_dy_reaches_only_its_own_window(device, rng, layer, layout):
    x, w = (np.abs(array) + 1 for array in layer.draw(rng, "f32"))

    def make_dy(shape):
        dy = np.ones(shape, np.float32)
        dy[0, 0, 0, 0], dy[1, 1, -1, -1], dy[2, 2, 3, 4] = np.nan, np.inf, -np.inf
        return dy

    _, dy, dx, _ = layer.oracle(x, w, make_dy)
    assert 0.8 < np.isfinite(dx).mean() < 1
    operands, out = (place(dy, layout), place(w, layout)), poisoned(x.shape, "f32", layout)
    Case(tw.conv_backward_data, *operands, x.shape, out=out, want=dx, **layer.geometry()).check(device)


@defaults
def test_the_same_bits_on_any_number_of_threads(device, rng, layer, layout, which, word):
    case = layer.case(rng, which, "f32", (layout,) * 3)
    for array in case.arguments[:2]:
        array[...] = normal(rng, array.shape, "f32")
    results = {case.run(device, case.explain(device).blueprint)["out"].tobytes()}
    try:
        for count in (1, 2, 16):
            tw.set_threads(count)
            results.add(case.run(device)["out"].tobytes())
    finally:
        tw.set_threads(0)
    assert len(results) == 1


@pytest.mark.parametrize("stride", [1, 2])
def test_a_gradient_has_the_same_bits_in_any_batch(device, rng, stride):
    dy, w = normal(rng, (9, 64, 7, 7), "f32"), place(normal(rng, (64, 40, 3, 3), "f32"), PACKED)

    def first_image(images):
        shape = (images, 40, 7 * stride, 7 * stride)
        options = {"out": poisoned(shape, "f32", PACKED), "stride": stride, "padding": 1}
        case = Case(
            tw.conv_backward_data, place(dy[:images], PACKED), w, shape, batch_invariant=True, **options
        )
        return case.run(device)["out"][0]

    assert np.array_equal(first_image(1), first_image(9))


def test_keys_without_spread_still_mean_a_problem_for_each_phase(device, rng):
    case = STRIDED.case(rng, "backward_data", "f32", (PACKED,) * 3)
    blueprint = case.explain(device, "swap=1").blueprint
    assert len(blueprint.splitlines()) == 4
    case.check(device, blueprint)


def test_what_is_refused(device, rng):
    plain = Layer(2, 8, 8, (20, 20), 3, padding=1)
    for which, kind, keys, reason in [
        ("forward", "f32", "spread=1", "serves data gradients"),
        ("backward_data", "f64", "spread=1", "f32 sums"),
        ("backward_data", "f32", "spread=1 swap=0", "needs swap=1"),
        ("backward_data", "f32", "spread=1 split=2", "cannot be split"),
        ("backward_data", "f32", "spread=1 mc=10", "part a channel's taps"),
        ("backward_data", "f32", "spread=1 nc=40", "less than a row"),
        ("forward", "f32", f"{kernels('_patches_')[0]} swap=1", "unswapped"),
    ]:
        with pytest.raises(ValueError, match=reason):
            plain.case(rng, which, kind, (PACKED,) * 3).explain(device, keys)
