"""Each path of Hopper's routines, forced. The sizes leave partial tiles and make the ring wrap."""

import numpy as np
import pytest
import test_quantized as quantized
from test_convolutions import Layer

import tilewright as tw
from harness import (
    CHANNELS_LAST,
    COLUMNS,
    PACKED,
    ROWS,
    TYPES,
    Case,
    assert_same,
    normal,
    operands,
    place,
    poisoned,
    product,
    small_integers,
    wide,
)

pytestmark = pytest.mark.only("sim:sm_90", "cuda")


@pytest.fixture(autouse=True)
def hopper_only(device):
    if "sm_90" not in device + device.description:
        pytest.skip("these routines need sm_90")


@pytest.mark.parametrize(
    "kinds, layouts, blueprint",
    [
        ("bf16", "nt", "routine=specialized m=128 n=256 b.multicast=2 a.multicast=2 a.stages=2"),
        ("f16", "tn", "routine=specialized m=64 n=144 ping_pong=1 b.multicast=4 a.stages=3"),
        ("f16", "tn", "routine=specialized m=256 n=96 a.swizzle=32 split=2"),
        ("bf16", "nt", "routine=specialized m=128 n=64 ping_pong=1 a.swizzle=0 b.swizzle=64 split=3"),
        ("bf16", "tn", "routine=specialized m=128 n=32 k=32 a.swizzle=0 b.swizzle=0"),
        ("bf16", "nn", "routine=specialized m=128 n=128 k=128 a.swizzle=32 swap=1"),
        ("e4m3 e5m2", "nn", "routine=specialized m=256 n=128"),
        ("u8 i8", "tt", "routine=specialized m=128 n=160 ping_pong=1"),
        ("f16 bf16", "nn", "routine=specialized m=128 n=64 a.multicast=4"),
        ("bf16", "nn", "routine=specialized m=192 n=192 warps_n=2 b.multicast=2"),
        ("f16", "nt", "routine=specialized m=64 n=96 warps_n=2"),
        ("bf16", "nt", "routine=skinny m=24 n=64 cluster=3 split=3"),
        ("f16", "tn", "routine=skinny m=8 n=128 k=64 cluster=2 split=4 a.stages=2"),
        ("f16", "nn", "routine=skinny m=128 n=128 swap=1 cluster=1 split=1 a.stages=2"),
        ("i8", "nt", "routine=skinny m=64 n=256 cluster=2 split=2"),
        ("e4m3", "nt", "routine=skinny m=32 n=64 cluster=1 split=2"),
    ],
)
def test_operands(device, rng, kinds, layouts, blueprint):
    a, b = operands(rng, 264, 296, 328, kinds, layouts, (2,))
    product(a, b, "i32" if kinds[0] in "iu" else "f32").check(device, blueprint)


@pytest.mark.parametrize("n", [136, 144, 152, 160])
def test_one_kernel_serves_four_widths(device, rng, n):
    a, b = operands(rng, 300, 264, 136, "bf16")
    case = product(a, b, "bf16")
    blueprint = (
        "routine=specialized swap=1 m=128 n={} warps_n=1 ping_pong=0 split=1 a.multicast=2 b.multicast=2"
    )
    case.check(device, blueprint.format(n))
    assert (
        case.explain(device, blueprint.format(n)).source == case.explain(device, blueprint.format(160)).source
    )


@pytest.mark.parametrize(
    "layouts, blueprint",
    [
        ("tt", "routine=specialized swap=0 a.major=mn m=256 n=96"),
        ("nn", "routine=specialized swap=1 a.major=mn a.swizzle=32 m=128 n=64"),
        ("nn", "routine=skinny swap=0 b.major=mn m=32 n=128"),
    ],
)
def test_tf32_is_transposed_without_a_copy(device, rng, layouts, blueprint):
    a, b = operands(rng, 264, 296, 328, "f32", layouts)
    product(a, b, "f32", precision="tf32").check(
        device, blueprint + " a.repack=0 b.repack=0" * (layouts != "tt")
    )


@pytest.mark.parametrize(
    "kind, kind2, n, layout, blueprint",
    [
        ("bf16", None, 296, ROWS, "routine=specialized m=128 n=256"),
        ("bf16", None, 296, ROWS, "routine=specialized m=128 n=160 ping_pong=1"),
        ("f16", "f32", 200, ROWS, "routine=specialized m=64 n=112 ping_pong=1"),
        ("e4m3", "f64", 208, ROWS, "routine=specialized m=128 n=64"),
        ("f16", None, 201, PACKED, "routine=specialized m=128 n=128"),
        ("bf16", "bf16", 200, COLUMNS, "routine=specialized m=128 n=64 swap=0"),
        ("bf16", None, 200, ROWS, "routine=specialized m=128 n=64 swap=1 split=2"),
        ("bf16", None, 200, ROWS, "routine=specialized m=192 n=128 warps_n=2"),
        ("f16", "bf16", 200, ROWS, "routine=specialized m=256 n=104 swap=1 split=1"),
        ("bf16", None, 200, COLUMNS, "routine=skinny swap=0 m=160 cluster=2 split=2"),
        ("f16", "i8", 202, PACKED, "routine=skinny cluster=2 split=2"),
    ],
)
def test_outputs_and_inputs(device, rng, kind, kind2, n, layout, blueprint):
    m = 300
    a, b = operands(rng, m, n, 136, "bf16")
    shapes = {"bias": (n,), "residual": (m, n), "gain": (m, 1)}
    inputs = {name: place(small_integers(rng, shape, "bf16")) for name, shape in shapes.items()}
    bias, residual, gain = map(wide, inputs.values())
    case = product(
        a,
        b,
        kind,
        layout,
        lambda acc: acc * gain + bias + residual + np.arange(m)[:, None],
        epilogue="acc * gain + bias + residual + row",
        inputs=inputs,
    )
    if kind2:
        case.options |= {"out2": poisoned((m, n), kind2, layout), "epilogue2": "acc - bias"}
        case.wants["out2"] = wide(a) @ wide(b) - bias
    case.check(device, blueprint)


@pytest.mark.parametrize("which", ["forward", "backward_data", "backward_weight"])
@pytest.mark.parametrize(
    "layer, layout, blueprint",
    [
        (
            Layer(3, 72, 40, (9, 14), (2, 3), (1, 2), ((0, 2), (2, 1)), (3, 1)),
            CHANNELS_LAST,
            "routine=specialized",
        ),
        (Layer(2, 64, 96, (11, 8), 3, padding=1), CHANNELS_LAST, "routine=skinny cluster=2 split=2"),
        (
            Layer(3, 64, 64, (12, 16), 3, padding=(1, 2), dilation=(1, 2)),
            CHANNELS_LAST,
            "routine=specialized m=128 n=32 a.multicast=2",
        ),
        (Layer(2, 32, 48, (7, 10), 3, padding=1), PACKED, "routine=specialized split=2 a.multicast=2 n=16"),
        (Layer(2, 80, 64, (75,), 5, stride=2, padding=((2, 0),)), CHANNELS_LAST, "routine=specialized"),
        (Layer(2, 16, 24, (4, 6, 7), (2, 3, 4), padding=(1, 0, 2)), CHANNELS_LAST, "routine=specialized"),
    ],
    ids=str,
)
def test_convolutions(device, rng, which, layer, layout, blueprint):
    layer.case(rng, which, "f16", (layout,) * 3).check(device, blueprint)


@pytest.mark.parametrize("kind, precision", [("bf16", "exact"), ("f32", "tf32")])
def test_a_weight_gradient_pads_its_channels(device, rng, kind, precision):
    case = Layer(3, 24, 40, (9, 14), 3, padding=1).case(rng, "backward_weight", kind, (CHANNELS_LAST,) * 3)
    case.options["precision"] = precision
    case.check(device, "routine=specialized fold=0 a.swizzle=128 split=2")
    with pytest.raises(ValueError, match="channels are padded needs a split"):
        case.explain(device, "routine=specialized fold=0 a.swizzle=128 split=1")


@pytest.mark.parametrize(
    "which, blueprint",
    [
        ("forward", "routine=specialized"),
        ("forward", "routine=skinny split=4 cluster=2"),
        ("backward_data", "routine=specialized split=2"),
        ("backward_weight", "routine=specialized split=2"),
    ],
)
def test_large_groups(device, rng, which, blueprint):
    layer = Layer(2, 3 * 64, 3 * 32, (9, 8), 3, padding=1, groups=3)
    layer.case(rng, which, "f16", (CHANNELS_LAST,) * 3).check(device, blueprint)
    with pytest.raises(ValueError, match="group"):
        Layer(2, 3 * 40, 3 * 40, (9, 8), 3, groups=3).case(rng, which, "f16", (CHANNELS_LAST,) * 3).explain(
            device, f"{blueprint} k=64 a.swizzle=128"
        )


@pytest.mark.parametrize("layout", [CHANNELS_LAST, PACKED], ids=["last", "first"])
def test_phases_that_share_a_problem(device, rng, layout):
    case = Layer(3, 24, 40, (10, 12), 2, stride=2).case(rng, "backward_data", "bf16", (layout,) * 3)
    assert "\n" not in case.explain(device).blueprint
    case.check(device, "routine=specialized" if layout is CHANNELS_LAST else None)


@pytest.mark.parametrize("layout", [CHANNELS_LAST, PACKED], ids=["last", "first"])
@pytest.mark.parametrize(
    "layer, kind, keys",
    [
        (Layer(3, 40, 72, (12, 14), 3, 2, 1), "bf16", "run=4 m=64 n=32 ping_pong=1 b.multicast=2"),
        (Layer(2, 48, 24, (10, 6), 4, 2, 1), "f16", "run=4 m=128 n=32 ping_pong=0 a.multicast=2"),
        (Layer(3, 40, 72, (12, 14), 3, 2, 1), "f16", "run=1 m=64 n=32 ping_pong=1 a.multicast=2"),
        (Layer(4, 40, 72, (12, 14), 1, 2), "f16", "run=4 m=64 n=32 ping_pong=1 b.multicast=2"),
        (Layer(4, 40, 72, (12, 14), 3, 2, 2, 2), "bf16", "run=1 m=128 n=16 ping_pong=0"),
        (Layer(2, 16, 32, (9, 8), (5, 3), (3, 2), ((0, 3), (4, 1)), (2, 1)), "f16", ""),
        (Layer(2, 16, 32, (6, 5), (2, 3), (2, 1), (0, 2), (3, 2)), "bf16", ""),
        (Layer(2, 19, 16, (2, 2), 3, 2, 1), "bf16", ""),
        (Layer(2, 24, 16, (160,), 16, 8, 4), "f16", ""),
        (Layer(1, 8, 16, (4, 6, 8), 3, 2, 1), "f16", ""),
        (Layer(2, 16, 32, (8, 6), 3, 2, 1), "i8", ""),
    ],
    ids=str,
)
def test_one_kernel_takes_all_the_phases(device, rng, layer, kind, keys, layout):
    case = layer.case(rng, "backward_data", kind, (layout,) * 3)
    assert case.explain(device, f"fold=1 {keys}").blueprint.count("routine=") == 1
    for repack in range(1 + (len(layer.sides) < 3)):
        case.check(device, f"fold=1 out.repack={repack} {keys}")


def plan_phases(device, dy, w, **options):
    dx = (dy[0], w[1], 2 * dy[2], 2 * dy[3])
    kind = options.pop("kind", "f16")
    specs = tw.Spec(dy, kind), tw.Spec(w, kind)
    return tw.explain(tw.conv_backward_data, *specs, dx, stride=2, padding=1, device=device, **options)


def test_interleaving_keeps_to_the_limit_on_scratch(device):
    """Nine channels are padded to sixteen there."""
    assert plan_phases(device, (64, 16, 256, 256), (16, 9, 3, 3)).scratch_size <= (3 * 128 + 65) << 20


def test_phases_stay_apart_where_they_must(device):
    deep = plan_phases(device, (1, 4096, 2, 2), (4096, 64, 3, 3))
    short = plan_phases(device, (2, 16, 8, 8), (16, 64, 3, 3), kind="f32", precision="split")
    assert len(deep.blueprint.splitlines()) == 4 and "parts" not in short.blueprint
    with pytest.raises(ValueError, match="run=3 is neither"):
        plan_phases(device, (2, 64, 8, 8), (64, 64, 3, 3), blueprint="fold=1 run=3")


@pytest.mark.parametrize("precision", ["tf32", "split"])
def test_folded_phases_with_no_tap_in_f32(device, rng, precision):
    case = Layer(2, 24, 136, (8, 6), 1, 2).case(rng, "backward_data", "f32", precision=precision)
    case.check(device, "fold=1 run=4")


@pytest.mark.parametrize("repack", [0, 1])
def test_folded_phases_read_their_own_inputs_and_weights(device, rng, repack):
    layer = Layer(5, 16, 32, (24, 20), 3, 2, 1)
    out = place(small_integers(rng, (5, 16, 24, 20), "f16"), PACKED)
    case = layer.case(
        rng, "backward_data", "f16", out=out, c=out, epilogue="acc - c", epilogue_oracle=lambda acc: acc - out
    )
    case.arguments[1][3, 2, 1, 1] = case.wants["out"][:, 2, ::2, ::2] = np.nan
    case.check(device, f"fold=1 out.repack={repack} run=4 m=64 ping_pong=1")


@pytest.mark.parametrize("routine", ["specialized", "skinny", "tiled"])
@pytest.mark.parametrize("size", [(8, 9), (7, 7)], ids=str)
def test_folded_pixels(device, rng, size, routine):
    case = Layer(5, 24, 40, size, 1).case(rng, "backward_weight", "bf16", (PACKED,) * 3)
    case.check(device, f"routine={routine} fold=1")


@pytest.mark.parametrize("which", ["forward", "backward_weight"])
@pytest.mark.parametrize("routine", ["specialized", "tiled"])
@pytest.mark.parametrize(
    "layer, layout",
    [
        (Layer(2, 3, 64, (22, 26), 7, stride=2, padding=3), CHANNELS_LAST),
        (Layer(2, 1, 24, (9, 13), (2, 3), padding=((1, 0), (0, 2))), PACKED),
        (Layer(70, 3, 40, (16, 32), (8, 16), stride=(8, 16)), PACKED),
        (Layer(30, 5, 16, (61,), 4, stride=8, padding=5), CHANNELS_LAST),
    ],
    ids=str,
)
def test_folded_stems(device, rng, layer, layout, routine, which):
    layer.case(rng, which, "f16", (layout,) * 3).check(device, f"routine={routine} fold=1")


def test_a_deep_product_is_split_alike_for_every_m(device, rng):
    a, b = normal(rng, (150, 8200), "bf16"), place(normal(rng, (8200, 24), "bf16"), COLUMNS)
    cases = [product(place(a[:m]), b, "f32", batch_invariant=True) for m in (1, 150)]
    assert all("split=8" in case.explain(device).blueprint for case in cases)
    one, many = (case.run(device)["out"] for case in cases)
    assert_same(one, many[:1])
    assert_same(many, wide(a) @ wide(b), 0.02)


def test_padding_of_a_type_without_zero(device):
    x, w = (
        place(np.full(shape, 2.0**power, TYPES["ue8m0"]))
        for shape, power in [((1, 1, 4), -120), ((8, 1, 3), 120)]
    )
    Case(tw.conv, x, w, padding=1, out=poisoned((1, 8, 4), "f32"), want=[2, 3, 3, 2]).check(device)
    with pytest.raises(ValueError, match="fold=1 needs"):
        tw.conv(x, w, padding=1, device=device, blueprint="fold=1")


@pytest.mark.parametrize("blueprint", ["fold=1", "fold=0 a.repack=1"])
def test_images_too_many_to_copy_are_not(device, blueprint):
    x, w = tw.Spec((50000, 3, 224, 224), "f16"), tw.Spec((64, 3, 8, 8), "f16")
    with pytest.raises(ValueError, match=r"copy at most \d+ pixels"):
        tw.explain(tw.conv, x, w, stride=8, padding=1, device=device, blueprint=blueprint)


def test_an_invariant_epilogue_rounds_alike_in_both_routines(device, rng):
    a, b = (place(normal(rng, shape, "bf16")) for shape in [(130, 64), (64, 128)])
    inputs = {name: place(normal(rng, (128,), "f32")) for name in "gs"} | {"t": 0.3}
    case = product(a, b, "f32", epilogue="acc * g + s * t + g * s", inputs=inputs, batch_invariant=True)
    first, second = (case.run(device, f"routine={name}")["out"] for name in ("skinny", "specialized"))
    assert_same(first, second)


# ---- Quantized records ----

PERSISTENT = "routine=specialized swap=1 a.repack=0 split=1"


@pytest.mark.parametrize(
    "format, kind, keys",
    [
        ("q4g128", "bf16", "m=128 n=256"),
        ("Q4_K", "f16", "m=256 n=48 b.multicast=2 a.stages=2"),
    ],
)
def test_records_tile_after_tile(device, rng, format, kind, keys):
    q = quantized.weights(rng, f"{format} order=tiles", (2, 328, 424))
    x = quantized.activations(rng, (2, 260, q.shape[2]), kind)
    case = quantized.product(x, q.T, kind, bias=quantized.activations(rng, (328,), "f32"))
    case.tolerance += np.abs(case.wants["out"]) * 2**-8
    case.check(device, f"{PERSISTENT} {keys}")


@pytest.mark.parametrize("keys", [f"{PERSISTENT} m=256 n=32", "routine=skinny n=256 warps_n=8"])
def test_records_and_their_gate_have_a_tensor_scale_each(device, rng, keys):
    x, w = quantized.activations(rng, (24, 256), "bf16"), normal(rng, (2, 200, 256), "f32")
    pair = [tw.quantize(matrix, "nvfp4 order=tiles") for matrix in (w[0], w[1] * 5)]
    acc, gate = (quantized.product(x, q.T) for q in pair)
    options = {"want": acc.wants["out"] - gate.wants["out"], "tolerance": acc.tolerance + gate.tolerance}
    options |= {"gate": gate.arguments[1], "epilogue": "acc - gate", "out": acc.options["out"]}
    Case(tw.matmul, *acc.arguments, **options).check(device, keys)


@pytest.mark.parametrize("key", ["ping_pong=1", "warps_n=2", "a.multicast=2"])
def test_what_records_refuse(device, rng, key):
    q = quantized.weights(rng, "q4g128 order=tiles", (256, 128))
    with pytest.raises(ValueError, match="quantized records"):
        quantized.product(quantized.activations(rng, (256, 128), "bf16"), q.T).explain(
            device, f"{PERSISTENT} m=128 n=64 {key}"
        )


@pytest.mark.parametrize("format", ["mxfp4", "MXFP4"])
def test_mx_weights_are_exact_with_any_scale(device, rng, format):
    """Scales below 2 take a shorter way, unless one in their record is larger. Each row of x picks one k."""
    exponents = rng.integers(0, 128, (256, 12), np.uint8)
    exponents[0, :2], exponents[[63, 70, 130], [4, 11, 1]] = (0, 127), (128, 252, 200)
    codes = rng.integers(0, 256, (256, 12, 16), np.uint8)
    if format == "MXFP4":
        q = tw.from_gguf(np.concatenate([exponents[..., None], codes], -1), format, (256, 384))
    else:
        exponents[200, 7] = 255
        q = tw.from_codes(codes.reshape(256, -1), exponents.view(TYPES["ue8m0"]), format, (256, 384))
    x = place(np.eye(384)[rng.integers(0, 16) :: 16].astype(TYPES["bf16"]))
    case = quantized.product(x, tw.quantize(q, f"{format} order=tiles").T)
    case.tolerance = 0
    case.check(device, "routine=skinny swap=0 n=256 split=1")


@pytest.mark.parametrize("format, kind", [("Q4_K", "bf16"), ("Q5_K", "bf16"), ("Q2_K", "f16")])
def test_a_weight_with_a_min_is_rounded_once(device, rng, format, kind):
    q = tw.quantize(quantized.with_small_mins(rng, format, (72, 256)), f"{format} order=tiles")
    case = quantized.product(place(np.eye(256)[rng.integers(0, 16) :: 16].astype(TYPES[kind])), q.T)
    case.check(device, "routine=skinny swap=0 m=16 split=1")


@pytest.mark.parametrize("format, kind", [("Q4_K", "bf16"), ("Q5_K", "f16"), ("Q6_K", "bf16")])
def test_fast_rounds_scales_and_mins(device, rng, format, kind):
    """A weight is then within three roundings of the largest in its group."""
    q = quantized.weights(rng, f"{format} order=tiles", (72, 256))
    case = quantized.product(place(np.eye(256).astype(TYPES[kind])), q.T, precision="fast")
    largest = np.abs(case.wants["out"]).reshape(8, 32, 72).max(1).repeat(32, 0)
    case.tolerance = largest * 3 * (2**-8 if kind == "bf16" else 2**-11) + 2**-20
    case.check(device, "routine=skinny swap=0 m=16 split=1")
