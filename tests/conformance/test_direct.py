"""The routine for depthwise convolutions and small groups."""

import numpy as np
import pytest
from test_convolutions import PASSES, Layer

import tilewright as tw
from harness import CHANNELS_LAST, PACKED, Case, any_layout, normal, pick, place, poisoned
from routines import routines_of

pytestmark = pytest.mark.only("driver", "sim")
DIRECT = "routine=direct"
EIGHTS = Layer(2, 40, 40, (9, 17), 3, padding=1, groups=5)


def skip_without_mma(device, keys):
    if "tile=mma" in keys and "direct_mma" not in routines_of(device):
        pytest.skip("the device has no mma.sync for these types")


@pytest.mark.parametrize(
    "layer, which, kind",
    [
        pytest.param(EIGHTS, "forward", "f16", marks=pytest.mark.smoke),
        (EIGHTS, "backward_data", "bf16"),
        (Layer(1, 48, 72, (9, 8), (2, 3), stride=2, padding=1, groups=3), "forward", "bf16"),
        (Layer(3, 36, 36, (9, 16), 5, stride=2, padding=2, groups=36), "backward_weight", "f16"),
        (Layer(1, 6, 6, (12, 16), 3, padding=1, groups=6), "backward_weight", "f32"),
        (Layer(2, 8, 8, (3, 5, 9), 3, padding=1, groups=8), "backward_weight", "f32"),
        (Layer(2, 8, 8, (3, 5, 9), 3, padding=1, groups=8), "forward", "f64"),
        (Layer(2, 20, 20, (300,), 4, padding=((3, 0),), groups=20), "forward", "bf16"),
    ],
    ids=str,
)
def test_each_kernel(device, rng, layer, which, kind):
    layer.case(rng, which, kind).check(device, DIRECT)


@pytest.mark.parametrize(
    "layer, kind, keys",
    [
        pytest.param(
            Layer(3, 20, 20, (9, 16), 3, padding=1, groups=5),
            "bf16",
            "tile=mma split=2",
            marks=pytest.mark.smoke,
        ),
        (Layer(2, 24, 48, (10, 9), (2, 3), stride=2, padding=1, groups=3), "f16", "tile=mma"),
        (Layer(3, 40, 40, (9, 10), 3, padding=1, groups=40), "f16", "tile=mma a.stages=1 split=1"),
        (Layer(3, 9, 12, (9, 10), 3, padding=1, groups=3), "f32", "tile=fma split=3"),
    ],
    ids=str,
)
def test_weight_gradients_by_patches(device, rng, layer, kind, keys):
    skip_without_mma(device, keys)
    layer.case(rng, "backward_weight", kind, [CHANNELS_LAST] * 3).check(device, f"{DIRECT} {keys}")


@pytest.mark.parametrize(
    "layer, which, kind, keys",
    [
        pytest.param(
            Layer(2, 5, 5, (9, 24), 3, padding=1, groups=5),
            "forward",
            "bf16",
            "run=8 height=2",
            marks=pytest.mark.smoke,
        ),
        (Layer(2, 6, 4, (3, 7, 10), (2, 2, 3), stride=2, padding=1, groups=2), "forward", "f32", "run=2"),
        (Layer(2, 3, 3, (7, 7), 2, dilation=2, padding=1, groups=3), "backward_data", "f16", "run=4"),
        pytest.param(
            Layer(3, 3, 3, (9, 12), 2, padding=1, groups=3),
            "backward_weight",
            "f16",
            "run=2 height=2 split=2",
            marks=pytest.mark.smoke,
        ),
        (Layer(2, 4, 8, (3, 7, 9), 2, stride=2, padding=1, groups=2), "backward_weight", "f32", "run=2"),
    ],
    ids=str,
)
def test_strips(device, rng, layer, which, kind, keys):
    layer.case(rng, which, kind, [PACKED] * 3).check(device, f"{DIRECT} strips=32 {keys}")


@pytest.mark.parametrize(
    "layer, layout, keys",
    [
        pytest.param(
            Layer(2, 12, 12, (17, 18), 3, stride=2, padding=1, groups=12),
            CHANNELS_LAST,
            "",
            marks=pytest.mark.smoke,
        ),
        (Layer(2, 6, 4, (10, 16), (2, 5), stride=(3, 2), padding=2, groups=2), PACKED, "strips=32"),
    ],
    ids=["patches", "strips"],
)
def test_a_strided_data_gradient_is_one_problem(device, rng, layer, layout, keys):
    case = layer.case(rng, "backward_data", "f16", [layout] * 3)
    case.check(device, keys)
    if not keys and "default limits" in tw.Device(device).description:
        pytest.skip("as one problem, its patches need more than WebGPU's default 16 KiB of shared memory")
    assert "\n" not in case.explain(device, keys).blueprint


@pytest.mark.parametrize("which", ["forward", "backward_weight"])
def test_the_largest_groups(device, rng, which):
    skip_without_mma(device, "tile=mma")
    Layer(2, 64, 64, (5, 8), 3, padding=1, groups=2).case(rng, which, "f16").check(
        device, f"{DIRECT} tile=mma"
    )


def test_a_nan_weight_reaches_only_its_own_phase(device, rng):
    case = Layer(1, 4, 4, (8, 8), 2, stride=2, groups=4).case(rng, "backward_data", "f32")
    case.arguments[1][2, 0, 1, 0] = case.wants["out"][0, 2, 1::2, ::2] = np.nan
    case.check(device, DIRECT)


def test_a_blueprint_may_still_have_a_line_for_each_phase(device, rng):
    case = Layer(1, 4, 4, (8,), 3, stride=2, padding=1, groups=4).case(rng, "backward_data", "f32")
    lines = case.explain(device, f"{DIRECT} width=7 run=7").blueprint
    assert len(lines.splitlines()) == 2
    case.check(device, lines)


@pytest.mark.draws(0, 10)
def test_random_layers_and_candidates(device, draw, rng):
    rank, which, groups = pick(rng, [1, 2, 2, 2, 3]), pick(rng, PASSES), int(rng.integers(2, 14))
    inputs, outputs = pick(rng, [(1, 1), (1, 1), (1, 2), (3, 2), (4, 4), (8, 8), (16, 8)])

    def per_axis(*values):
        return tuple(pick(rng, values) for _ in range(rank))

    layer = Layer(
        2,
        groups * inputs,
        groups * outputs,
        tuple(int(side) for side in rng.integers(5, 5 + 40 // rank**2, rank)),
        kernel=per_axis(2, 3, 3),
        stride=per_axis(1, 1, 2),
        padding=per_axis(1, 2, (0, 3)),
        dilation=per_axis(1, 1, 2),
        groups=groups,
    )
    layouts = [pick(rng, [CHANNELS_LAST, CHANNELS_LAST, PACKED, any_layout(rng, rank + 2)]) for _ in range(3)]
    layouts = pick(rng, [layouts, layouts, [PACKED] * 3])
    case = layer.case(rng, which, pick(rng, ["f16", "bf16", "f32"]), layouts)
    case.check(device, pick(rng, [line for line in case.explain(device).candidates if DIRECT in line]))


def test_a_nan_reaches_only_the_outputs_whose_taps_meet_it(device, rng):
    case = EIGHTS.case(rng, "forward", "f16")
    case.arguments[0][1, 11, 4, 13] = np.nan
    case.wants["out"][1, 8:16, 3:6, 12:15] = np.nan
    case.check(device, DIRECT)


@pytest.mark.parametrize("keys", ["tile=fma width=7", "tile=mma", "strips=32 run=8 height=2"])
def test_a_weight_gradient_meets_only_the_nans_that_its_group_reads(device, rng, keys):
    skip_without_mma(device, keys)
    case = Layer(2, 4, 4, (8, 10), 3, stride=2, groups=4).case(rng, "backward_weight", "f16", [PACKED] * 3)
    case.arguments[0][:, :, -1, :] = case.arguments[0][:, :, :, -1] = np.nan
    case.arguments[0][1, 2, 3, 3] = case.wants["out"][2, 0, 1, 1] = np.nan
    case.check(device, f"{DIRECT} {keys}")


def test_an_image_has_the_same_bits_in_any_batch(device, rng):
    x, w = normal(rng, (3, 8, 9, 9), "f32"), place(normal(rng, (8, 1, 3, 3), "f32"))

    def first_image(images):
        out = poisoned((images, 8, 7, 7), "f32", CHANNELS_LAST)
        case = Case(tw.conv, place(x[:images], CHANNELS_LAST), w, out=out, groups=8, batch_invariant=True)
        assert DIRECT in case.explain(device).blueprint
        return case.run(device)["out"][0]

    assert np.array_equal(first_image(1), first_image(3))
