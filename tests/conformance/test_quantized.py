"""Quantized operands: decoding against the gguf package and NumPy, products against the decoded values."""

import itertools

import numpy as np
import pytest

import tilewright as tw
from harness import (
    TYPES,
    Case,
    allow_flushing,
    assert_same,
    normal,
    pick,
    place,
    poisoned,
    small_integers,
    wide,
)

smoke = pytest.mark.smoke

# Elements and bytes of a block, and where its f16 fields are.
GGUF = {
    "Q4_0": (32, 18, [0]),
    "Q4_1": (32, 20, [0, 2]),
    "Q5_0": (32, 22, [0]),
    "Q5_1": (32, 24, [0, 2]),
    "Q8_0": (32, 34, [0]),
    "Q4_K": (256, 144, [0, 2]),
    "Q5_K": (256, 176, [0, 2]),
    "Q6_K": (256, 210, [208]),
    "MXFP4": (32, 17, []),
    "Q2_K": (256, 84, [80, 82]),
    "Q3_K": (256, 110, [108]),
    "IQ4_NL": (32, 18, [0]),
    "IQ4_XS": (256, 136, [0]),
}
# Few files have these, so most tests leave them out, and save their kernels.
RARE_GGUF = {
    "TQ2_0": (256, 66, [64]),
    "IQ3_S": (256, 110, [0]),
    "IQ3_XXS": (256, 98, [0]),
    "IQ2_S": (256, 82, [0]),
    "IQ2_XS": (256, 74, [0]),
    "IQ2_XXS": (256, 66, [0]),
}
ALL_GGUF = GGUF | RARE_GGUF
NAMES = ["q4g128", "q8", "nf4", "mxfp4", "mxfp8", "nvfp4", "fp8-block"]
CODES = {"i8": 8, "i4": 4, "i2": 2, "u8": 8, "u4": 4, "u2": 2, "e4m3": 8, "e5m2": 8, "e2m1": 4, "nf4": 4}
NF4 = [
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635),
    *(-0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725),
    *(0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941),
    *(0.7229568362236023, 1.0),
]


def random_gguf(rng, kind, shape):
    """Random bytes, with scales that keep every value within f16's normal range."""
    elements, size, halves = ALL_GGUF[kind]
    blocks = rng.integers(0, 256, (np.prod(shape) // elements, size), np.uint8)
    for at in halves:
        scales = rng.uniform(0.01, 0.1, (len(blocks), 1)) * rng.choice([-1, 1], (len(blocks), 1))
        blocks[:, at : at + 2] = scales.astype(np.float16).view(np.uint8)
    if kind == "MXFP4":
        blocks[:, 0] = rng.integers(122, 130, len(blocks))
    return tw.from_gguf(blocks, kind, shape)


def with_small_mins(rng, kind, shape):
    """A code of 0 then has a weight so small that it shows any rounding of the min beside the scale."""
    blocks, at = random_gguf(rng, kind, shape).data, GGUF[kind][2][1]
    blocks[:, at : at + 2].view(np.float16)[...] *= 2**-9
    return tw.from_gguf(blocks, kind, shape)


def weights(rng, format, shape, device="cpu"):
    """In the device's fastest order, unless the format names one. GGUF's k is rounded up to whole blocks."""
    kind = format.split()[0]
    if kind in ALL_GGUF:
        q = random_gguf(rng, kind, (*shape[:-1], shape[-1] + -shape[-1] % ALL_GGUF[kind][0]))
    else:
        q = tw.quantize(normal(rng, shape, "f32") * 2 ** rng.uniform(-1, 3, (*shape[:-1], 1)), format)
    return tw.quantize(q, format) if "order=" in format else tw.repack(q, device=device)


def levels_of(codes, kind):
    if kind == "nf4":
        return np.float32(NF4)[codes]
    if kind[0] == "e":
        return codes.view(TYPES[kind]).astype(np.float32)
    half = 1 << CODES[kind] - 1
    return (codes.astype(np.int32) ^ half) - half if kind[0] == "i" else codes.astype(np.int32)


def packed(codes, bits, word=np.uint8):
    """Along the last axis, the first code in the low bits."""
    count = 8 * np.dtype(word).itemsize // bits
    padded = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % count)]).astype(np.uint64)
    runs = padded.reshape(*codes.shape[:-1], -1, count)
    return (runs << np.arange(0, count * bits, bits, np.uint64)).sum(-1).astype(word)


def random_scheme(rng, shape):
    """Any general scheme, from random codes and scales, and its values as NumPy works them out."""
    kind, scale = pick(rng, list(CODES)), pick(rng, ["f32", "f16", "bf16", "e4m3", "ue8m0"])
    group, rows = pick(rng, [0, 8, 16, 32, 48, 128, 256]), pick(rng, [1, 1, 0, 5, 128])
    *batch, n, k = shape
    down, across = np.arange(n) // (rows or n), np.arange(k) // (group or k)
    blocks = (*batch, down[-1] + 1, across[-1] + 1)
    codes = rng.integers(0, 1 << CODES[kind], shape, np.uint8)
    if kind in ("e4m3", "e5m2"):
        codes = (normal(rng, shape, "f32") * 4).astype(TYPES[kind]).view(np.uint8)
    scales = (2 ** rng.uniform(-4, 1, blocks)).astype(TYPES[scale])
    format, parts = f"codes={kind} scale={scale} group={group} rows={rows}", {}
    if rng.random() < 0.15:
        across = rng.permutation(across)
        format, parts["group_index"] = format + " indexed=1", np.broadcast_to(np.int32(across), (*batch, k))
    elif group != 48:
        format += pick(rng, [" order=rows", " order=tiles"])
    levels = levels_of(codes, kind)
    if kind[0] == "u":
        parts["zeros"] = rng.integers(0, 1 << CODES[kind], blocks, np.uint8)
        levels = levels - parts["zeros"][..., down, :][..., across]
    values = levels.astype(np.float32) * scales.astype(np.float32)[..., down, :][..., across]
    if rng.random() < 0.3:
        format, parts["tensor_scale"] = format + " tensor_scale=1", np.float32(rng.uniform(0.5, 2, batch))
        values = values * parts["tensor_scale"][..., None, None]
    return tw.from_codes(packed(codes, CODES[kind]), scales, format, shape, **parts), values


def product(a, b, kind="f32", **options):
    """Each decoded value may be rounded once, to the other operand's type or to 16 bits."""
    values = [wide(tw.dequantize(x) if isinstance(x, tw.Quantized) else x) for x in (a, b)]
    plain = [x.dtype for x in (a, b) if not isinstance(x, tw.Quantized)]
    rounding = {TYPES["f32"]: 2**-20, TYPES["f16"]: 2**-11}.get(plain[0].type, 2**-8) if plain else 2**-7
    want, bound = values[0] @ values[1], np.abs(values[0]) @ np.abs(values[1])
    if options.get("precision") == "fast":
        rounding = 2**-6
    if "bias" in options:
        want = np.maximum(want + wide(options["bias"]), 0)
        options["epilogue"] = "relu(acc + bias)"
    tolerance = bound * (rounding + 2**-20) + np.abs(want) * 2**-22 + 1e-30
    a, b = (
        tw.Quantized(place(x.data.ravel()), x.format, x.shape, x.transposed)
        if isinstance(x, tw.Quantized)
        else x
        for x in (a, b)
    )
    return Case(tw.matmul, a, b, out=poisoned(want.shape, kind), want=want, tolerance=tolerance, **options)


def activations(rng, shape, kind):
    return place(normal(rng, shape, kind))


# ---- Decoding ----


@smoke
@pytest.mark.parametrize("kind", ALL_GGUF)
def test_gguf_decodes_as_its_own_package_does(device, rng, kind):
    gguf = pytest.importorskip("gguf", reason="the gguf package is the oracle")
    shape = (2, 67, 1024)  # enough to draw every entry of a codebook
    raw = random_gguf(rng, kind, shape).data
    if kind == "MXFP4":
        raw[:5, 0] = [0, 1, 2, 254, 255]
    with np.errstate(over="ignore"):
        want = gguf.quants.dequantize(raw, gguf.GGMLQuantizationType[kind]).reshape(shape)
    q = tw.from_gguf(raw, kind, want.shape)
    assert q.data is raw
    got = tw.dequantize(q, device=device)
    if kind == "MXFP4":  # whose two least scales, which GGUF halves, are subnormal
        scales = np.repeat(2.0 ** (raw[:, 0] - 128.0), 32).reshape(want.shape)
        want = allow_flushing(device, got, want, np.minimum(np.abs(want), scales))
    assert_same(got, want)
    if kind != "MXFP4":  # which has no -0 in GGUF
        assert_same(np.signbit(got), np.signbit(want))
    if kind.startswith(("IQ2", "IQ3")):
        with pytest.raises((TypeError, ValueError), match="order=tiles needs .* codebook"):
            tw.quantize(q, f"{kind} order=tiles", device=device)
        assert tw.repack(q, device=device).data.tobytes() == raw.tobytes()
        return
    tiles = tw.quantize(q, f"{kind} order=tiles", device=device)
    assert_same(tw.dequantize(tiles.T, device=device), want.swapaxes(1, 2))
    assert tw.quantize(tiles, f"{kind} order=rows", device=device).data.tobytes() == raw.tobytes()


@pytest.mark.only("cpu")
@pytest.mark.parametrize("kind", [kind for kind in ALL_GGUF if kind != "MXFP4"])
def test_any_bytes_decode_to_the_same_bits(device, rng, kind):
    """Scales may be subnormal, infinite or NaN. take() alone has the vector decoders."""
    gguf = pytest.importorskip("gguf", reason="the gguf package is the oracle")
    elements, size, halves = ALL_GGUF[kind]
    raw = rng.integers(0, 256, (200, 4352 // elements, size), np.uint8)
    for at in halves:
        raw[:4, 0, at : at + 2] = np.float16([[np.inf], [-np.inf], [0.0], [-0.0]]).view(np.uint8)
    with np.errstate(invalid="ignore"):
        want = gguf.quants.dequantize(raw.reshape(200, -1), gguf.GGMLQuantizationType[kind])
    q = tw.from_gguf(raw, gguf.GGMLQuantizationType[kind], want.shape)
    for got in tw.dequantize(q), tw.take(q, np.arange(200)):
        assert_same(got, want)
        assert_same(np.signbit(got)[want == 0], np.signbit(want)[want == 0])


@smoke
@pytest.mark.draws(150, 8)
def test_general_schemes_decode_as_numpy_does(device, draw, rng):
    q, values = random_scheme(rng, (*pick(rng, [(), (2,)]), rng.integers(1, 140), rng.integers(1, 300)))
    assert_same(tw.dequantize(q, device=device), values, note=q.format)
    assert_same(
        tw.dequantize(q.T, dtype="bf16", device=device), values.swapaxes(-1, -2).astype(TYPES["bf16"])
    )


# ---- Quantizing ----


@smoke
@pytest.mark.only("driver", "sim")
@pytest.mark.parametrize("format", [*NAMES, "codes=u2 scale=f16 rows=0"])
def test_every_device_quantizes_as_the_cpu_does(device, rng, format):
    w = normal(rng, (2, 200, 70), "bf16").swapaxes(1, 2)
    q = tw.quantize(w, format, device=device)
    want = tw.quantize(w, q.format)
    if device.startswith(("opencl", "vulkan", "webgpu")):  # whose division need not round correctly
        assert np.mean(np.isclose(tw.dequantize(q), tw.dequantize(want), rtol=1e-6)) > 0.99
    else:
        assert q.data.tobytes() == want.data.tobytes()


@pytest.mark.parametrize("kind", ["i8", "i4", "i2", "u8", "u4", "u2"])
@pytest.mark.parametrize(
    "keys", ["scale=f32", "scale=bf16", "scale=f16", "scale=ue8m0", "scale=e4m3 tensor_scale=1"]
)
def test_integers_are_within_half_a_step(rng, kind, keys):
    w = normal(rng, (9, 4, 24), "f32") * np.float32(2 ** rng.uniform(-2, 2, (9, 4, 1)))
    w[0, 0], w[1, 1], w[2, 2] = 0, abs(w[1, 1]), -abs(w[2, 2])
    got = tw.dequantize(tw.quantize(w.reshape(9, -1), f"codes={kind} group=24 {keys}")).reshape(w.shape)
    low, high, bits = np.minimum(w.min(-1), 0), np.maximum(w.max(-1), 0), CODES[kind]
    step = (high - low) / (2**bits - 1) if kind[0] == "u" else np.maximum(high, -low) / (2 ** (bits - 1) - 1)
    growth = 2 if "ue8m0" in keys else 1.125 if "e4m3" in keys else 1.008
    assert_same(got, w, step[..., None] / 2 * growth * 1.001)


def saturated(values, kind):
    greatest = {"e2m1": 6, "e4m3": 448}[kind]
    return np.clip(values, -greatest, greatest).astype(TYPES[kind]).astype(np.float32)


@pytest.mark.parametrize("format, kind, greatest_exponent", [("mxfp4", "e2m1", 2), ("mxfp8", "e4m3", 8)])
def test_mx_follows_its_specification(rng, format, kind, greatest_exponent):
    w = np.float32(normal(rng, (50, 32), "bf16") * 2.0 ** rng.integers(-60, 60, (50, 1)))
    scale = np.float32(2 ** (np.floor(np.log2(wide(abs(w).max(1, keepdims=True)))) - greatest_exponent))
    assert_same(tw.dequantize(tw.quantize(w, format)), saturated(w / scale, kind) * scale)


def test_nvfp4_fp8_blocks_and_nf4_follow_their_recipes(rng):
    w = normal(rng, (128, 16), "f32")
    tensor_scale = abs(w).max() / np.float32(6) / np.float32(448)
    scale = saturated(abs(w).max(1, keepdims=True) / np.float32(6) / tensor_scale, "e4m3")
    assert_same(
        tw.dequantize(tw.quantize(w, "nvfp4")),
        saturated(w / tensor_scale / scale, "e2m1") * scale * tensor_scale,
    )
    scale = abs(w).max() / np.float32(448)
    assert_same(tw.dequantize(tw.quantize(w, "fp8-block")), saturated(w / scale, "e4m3") * scale)
    scale = abs(w).max(1, keepdims=True)
    nearest = abs((w / scale)[..., None] - np.float32(NF4)).argmin(-1)
    assert_same(tw.dequantize(tw.quantize(w, "nf4")), np.float32(NF4)[nearest] * scale)


@pytest.mark.parametrize("format", NAMES)
@pytest.mark.parametrize("size", [0, 1e-38, 1e-20, 1e20, 1e38])
def test_any_finite_size_comes_back(rng, format, size):
    w = np.float32(rng.uniform(-3, 3, (3, 70)) * size)
    assert_same(tw.dequantize(tw.quantize(w, format)), w, size + 1e-37)


@pytest.mark.parametrize("kind", CODES)
@pytest.mark.parametrize("scale", ["e4m3", "f16", "bf16", "ue8m0"])
def test_small_values_are_kept_or_refused(rng, kind, scale):
    """They must come back about as well as large ones do. With a tensor scale they always can."""
    format, w = f"codes={kind} scale={scale} group=32", normal(rng, (8, 256), "f32")

    def error(format, size):
        return np.linalg.norm(tw.dequantize(tw.quantize(w * np.float32(size), format)) / size - w)

    usual = error(f"{format} tensor_scale=1", 1)
    for size in 2.0 ** np.arange(4, -100, -3):
        assert error(f"{format} tensor_scale=1", size) == pytest.approx(usual, rel=0.01)
        try:
            assert error(format, size) < 3 * usual, size
        except ValueError as refusal:
            assert f"below the range of {scale}" in str(refusal) and scale in ("e4m3", "f16") and size < 0.25


@smoke
def test_a_small_row_is_refused_unless_it_is_negligible(device, rng):
    w = normal(rng, (2, 8, 64), "f32")
    w[0, 0], w[1, 5] = 0, w[1, 5] * 1e-4
    with pytest.raises(ValueError, match="below the range of e4m3"):
        tw.quantize(w, "codes=i8 scale=e4m3 group=32", device=device)
    w[1, 5] *= 1e-20
    for format in ("codes=i8 scale=f16 group=32", "codes=i8 scale=e4m3 rows=2"):
        assert_same(tw.dequantize(tw.quantize(w, format, device=device)), w, 0.03)


# ---- Published layouts ----


def less_one_by_word(zeros, bits):
    """GPTQModel's convert_gptq_v2_to_v1_format_module(), as of its version 6."""
    return packed(zeros, bits, np.int32) - np.int32({2: 0x55555555, 4: 0x11111111, 8: 0x01010101}[bits])


def less_one_by_field(zeros, bits):
    """Its later _revert_gptq_v1_qzeros_correction()."""
    return packed((zeros - 1) & (1 << bits) - 1, bits, np.int32)


def less_one_unmasked(zeros, bits):
    """AutoGPTQ's QuantLinear.pack(), in which a zero point of 0 sets all the bits above it."""
    fields = (zeros - 1).astype(np.uint32).reshape(len(zeros), -1, 32 // bits)
    return np.bitwise_or.reduce(fields << np.arange(0, 32, bits, np.uint32), -1).astype(np.int32)


GPTQ_WRITERS = {
    "by word": (less_one_by_word, {}),
    "by field": (less_one_by_field, {"zeros_by_field": True}),
    "unmasked": (less_one_unmasked, {}),
    "version 2": (lambda zeros, bits: packed(zeros, bits, np.int32), {"checkpoint_format": "gptq_v2"}),
}


def test_a_gptq_zero_point_of_0_has_borrowed_from_the_next():
    qzeros = np.uint32([[0x71F00830 - 0x11111111]])
    q = tw.from_gptq(np.full((1, 8), 0x55555555, np.int32), qzeros, np.ones((1, 8), np.float16))
    assert tw.dequantize(q)[:, 0].tolist() == [5, 2, -3, 5, 5, -10, 4, -2]


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("writer", GPTQ_WRITERS)
@pytest.mark.parametrize("group_size, shuffled", [(-1, False), (64, False), (64, True)])
def test_gptq_loses_nothing(rng, bits, writer, group_size, shuffled):
    n, k = 48, 160
    g_idx = np.arange(k) // (k if group_size < 0 else group_size)
    g_idx = rng.permutation(g_idx) if shuffled else g_idx
    codes, zeros = (rng.integers(0, 1 << bits, shape) for shape in [(n, k), (g_idx.max() + 1, n)])
    zeros[0, :8] = 0, (1 << bits) - 1, 0, 0, 0, 1, 1, 2
    if writer == "unmasked":  # it keeps a 0 only at the top of a word
        zeros[(zeros == 0) & ((np.arange(n) + 1) % (32 // bits) > 0)] = 1
    scales = normal(rng, zeros.shape, "f16")
    pack, options = GPTQ_WRITERS[writer]
    layer = packed(codes, bits, np.int32).T, pack(zeros, bits), scales
    q = tw.from_gptq(*layer, np.int32(g_idx), bits=bits, group_size=group_size, **options)
    assert ("indexed" in q.format) == shuffled
    assert_same(tw.dequantize(q), (codes - zeros[g_idx].T) * wide(scales[g_idx].T))
    for kind in (np.int64, np.uint8):
        assert_same(
            tw.from_gptq(*layer, kind(g_idx), bits=bits, group_size=group_size, **options).data, q.data
        )


@smoke
def test_awq_loses_nothing(device, rng):
    def in_awq_order(codes):
        return packed(codes.reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].reshape(codes.shape), 4, np.int32)

    assert in_awq_order(np.arange(8)[None]) == 0x75316420
    codes, zeros, scales = (
        rng.integers(0, 16, (256, 72)),
        rng.integers(0, 16, (2, 72)),
        normal(rng, (2, 72), "f16"),
    )
    q = tw.from_awq(in_awq_order(codes), in_awq_order(zeros), scales, device=device)
    assert_same(tw.dequantize(q.T), (codes - zeros.repeat(128, 0)) * wide(scales.repeat(128, 0)))


# ---- Products ----


@pytest.mark.parametrize("format", [pytest.param(NAMES[0], marks=smoke), *NAMES[1:], *GGUF])
@pytest.mark.parametrize("m", [1, 70])
def test_weights_in_the_fastest_order(device, rng, format, m):
    q = weights(rng, format, (136, 328), device)
    product(activations(rng, (m, q.shape[1]), "bf16"), q.T).check(device)


@pytest.mark.parametrize(
    "format", [pytest.param(kind, marks=smoke) if kind == "IQ2_S" else kind for kind in RARE_GGUF]
)
def test_products_of_the_rare_types(device, rng, format):
    q = weights(rng, format, (70, 512), device)
    product(activations(rng, (3 if format.endswith("_S") else 40, 512), "bf16"), q.T).check(device)


@pytest.mark.only("cpu", "sim")
def test_two_codebooks_meet(device, rng):
    product(weights(rng, "IQ2_XXS", (20, 256)), weights(rng, "IQ3_S", (256, 256))).check(device)


@pytest.mark.parametrize("format", [*NAMES, *GGUF])
@pytest.mark.parametrize("kind", ["bf16", "f16"])
def test_each_weight_is_rounded_once_at_most(device, rng, format, kind):
    q = weights(rng, format, (72, 256), device)
    identity = place(np.eye(256).astype(TYPES[kind])[rng.permutation(256)])
    case = product(identity, q.T)
    case.tolerance += (
        np.abs(case.wants["out"]).max(0) * 2**-16 * (format in ("Q4_1", "Q5_1", "Q2_K", "Q4_K", "Q5_K"))
        + 2**-24
    )
    case.check(device)


@pytest.mark.only("sim:sm_90")
def test_huge_activations_do_not_overflow_before_small_weights_are_scaled(device):
    q = tw.quantize(np.tile(np.float32([0, 15 / 1024]), (64, 64)), "q4g128 order=tiles")
    x = np.full((1, 128), 2.0**122, TYPES["bf16"])
    y = tw.matmul(x, q.T, out_dtype="f32", blueprint="routine=skinny", device=device)
    assert_same(y, np.full((1, 64), 2.0**122 * 15 / 16, np.float32))


@pytest.mark.only("sim:sm_90")
def test_hopper_scales_the_sums_of_a_few_rows_and_rounds_no_weight(device, rng):
    q, columns = weights(rng, "q4g128", (200, 384), device), rng.permutation(384)[:16]
    options = {"out_dtype": "f32", "blueprint": "routine=skinny n=256 split=1", "device": device}
    assert_same(
        tw.matmul(np.eye(384, dtype=np.float16)[columns], q.T, **options), tw.dequantize(q).T[columns]
    )


@pytest.mark.parametrize("format", [*NAMES, *ALL_GGUF])
@pytest.mark.parametrize("m", [1, 3, 8, 37])
@pytest.mark.parametrize("precision", ["exact", "fast"])
@pytest.mark.only("cpu")
def test_weights_on_the_cpu(device, rng, format, m, precision):
    q = weights(rng, f"{format} order=rows", (75, 1200))
    case = product(
        activations(rng, (m, q.shape[1]), "f32"),
        q.T,
        bias=activations(rng, (75,), "f32"),
        precision=precision,
    )
    case.check(device)
    for blueprint in case.explain(device).candidates[:4]:
        case.check(device, blueprint)


@pytest.mark.parametrize("format", [pytest.param("Q4_K", marks=smoke), "Q6_K", "MXFP4", "q4g128"])
def test_weights_where_they_lie_on_every_routine(device, rng, format):
    q = weights(rng, f"{format} order=rows", (40, 256))
    product(activations(rng, (9, 256), "f16"), q.T).check_every_routine(device)


@pytest.mark.draws(200, 12)
def test_any_scheme_on_either_side(device, draw, rng):
    m, n, k = pick(rng, [1, 5, 33]), rng.integers(1, 80), rng.integers(1, 200)
    batches = pick(rng, [((), ()), ((2,), ()), ((), (3,)), ((2, 1), (3,))])
    which = pick(rng, ["a", "b", "b", "ab"])
    operands = []
    for name, batch, shape in zip("ab", batches, [(m, k), (k, n)], strict=True):
        if name not in which:
            operands.append(activations(rng, batch + shape, pick(rng, ["f32", "f16", "bf16", "e4m3"])))
        elif rng.random() < (0.8 if name == "b" else 0.2):
            operands.append(random_scheme(rng, batch + shape[::-1])[0].T)
        else:
            operands.append(random_scheme(rng, batch + shape)[0])
    product(*operands, bias=activations(rng, (n,), "f32")).check_random_blueprints(device, rng, 1)


@pytest.mark.parametrize("m", [1, 200])
def test_fp8_blocks_on_both_sides(device, rng, m):
    x, q = weights(rng, "fp8-block rows=1", (m, 400), device), weights(rng, "fp8-block", (136, 400), device)
    product(x, q.T).check(device)


@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_a_nan_reaches_its_own_outputs_alone(device, rng, precision):
    scales, x = np.ones((70, 2), TYPES["bf16"]), small_integers(rng, (5, 160), "bf16")
    scales[3, 1] = x[2, 7] = np.nan
    codes = rng.integers(0, 256, (70, 80), np.uint8)
    q = tw.from_codes(codes, scales, "codes=i4 scale=bf16 group=128", (70, 160), device=device)
    got = wide(tw.matmul(x, q.T, precision=precision, device=device))
    assert_same(np.isnan(got), (np.arange(5) == 2)[:, None] | (np.arange(70) == 3))


@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_batch_invariant_rows(device, rng, precision):
    q, x = weights(rng, "q4g128", (72, 640), device), normal(rng, (70, 640), "bf16")
    options = {"out_dtype": "f32", "batch_invariant": True, "precision": precision, "device": device}
    assert_same(tw.matmul(x[:1], q.T, **options), tw.matmul(x, q.T, **options)[:1])


@pytest.mark.parametrize("m, n, k", [(0, 3, 8), (3, 0, 8), (3, 4, 0)])
def test_empty_sides(device, m, n, k):
    q = tw.quantize(np.ones((n, k), np.float32), "q4g128", device=device)
    assert q.nbytes == 0 or n * k > 0
    assert_same(tw.matmul(np.ones((m, k), np.float32), q.T, device=device), np.zeros((m, n)))


@smoke
@pytest.mark.parametrize("rows", [4, 4096])
def test_weights_are_not_expanded(device, rows):
    """For many rows a GPU must be told so. test_compiles.py checks the bound on its default."""
    x = tw.Spec((rows, 4096), "bf16")
    options = {"device": device, "blueprint": "swap=0 b.repack=0" if device != "cpu" and rows > 16 else None}
    for format in ("q4g128", "q4g128 order=tiles", "Q4_K"):
        size = tw._core.quantized_size((format, (4096, 4096), False))
        q = tw.Quantized(tw.Spec((size,), "u8"), format, (4096, 4096))
        assert tw.explain(tw.matmul, x, q.T, **options).scratch_size < 2**24
        if device != "cpu":
            break  # each takes a compile


@pytest.mark.only("driver", "sim")
@pytest.mark.parametrize(
    "format, cols, kind",
    [
        ("nf4 order=tiles", 200, "bf16"),
        ("Q5_K order=rows", 256, "f32"),
        ("q4g128 order=rows", 132, "f16"),
    ],
)
def test_weights_decoded_into_scratch_or_by_the_loader(device, rng, format, cols, kind):
    """A layer and its gradient. One of the two is transposed as it is decoded, unless the unit takes both."""
    q = weights(rng, format, (2, 76, cols))
    for b in q.T, q:
        case = product(activations(rng, (2, 40, b.shape[1]), kind), b)
        case.check(device, "swap=0 b.repack=1 split=1")
    case.check(device, "routine=tiled swap=0 b.repack=0 split=1")


EXPANDING = [
    "routine=skinny swap=0 b.repack=0 m=40 n=128 cluster=2 split=2",
    "routine=specialized swap=1 a.repack=0 m=128 n=32 b.multicast=2 split=1",
    "routine=skinny swap=0 b.repack=0 m=16 n=256 b.stages=2 cluster=1 split=1",
    "routine=specialized swap=1 a.repack=0 m=256 n=48 split=2",
    "routine=skinny swap=0 b.repack=0 m=8 n=256 warps_n=4 cluster=1 split=1",
]


@pytest.mark.only("cuda", "sim:sm_90")
@pytest.mark.parametrize(
    "format, blueprint", list(zip([*NAMES, *GGUF, "TQ2_0", "codes=u2 group=8"], itertools.cycle(EXPANDING)))
)
def test_a_gradient_decodes_in_the_main_loop(device, rng, format, blueprint):
    q = weights(rng, f"{format} order=tiles", (2, 200, 328))
    product(activations(rng, (2, 37, 200), "bf16"), q).check(device, blueprint)


def test_a_gradient_has_batch_invariant_rows(device, rng):
    q, dy = weights(rng, "q4g128", (328, 136), device), normal(rng, (70, 328), "bf16")
    options = {"out_dtype": "f32", "batch_invariant": True, "device": device}
    assert_same(tw.matmul(dy[:1], q, **options), tw.matmul(dy, q, **options)[:1])


@pytest.mark.only("driver", "sim")
def test_f32_activations_are_rounded_only_on_request(device, rng):
    q, x = weights(rng, "q4g128", (72, 256), device), activations(rng, (40, 256), "f32")
    for precision in "exact", "split", "fast":
        product(x, q.T, precision=precision).check(device)


def test_result_types(rng):
    q = weights(rng, "q8", (4, 4))
    for kind, result in [("f16", "f16"), ("bf16", "bf16"), ("f32", "f32"), ("e4m3", "bf16"), ("i8", "bf16")]:
        assert tw.matmul(small_integers(rng, (2, 4), kind), q.T).dtype == TYPES[result]
    assert tw.matmul(q, q.T).dtype == TYPES["bf16"]
    assert tw.matmul(np.ones(4, np.float32), q.T).shape == (4,)


# ---- Weights outside f16's range ----


@pytest.mark.parametrize("order", ["rows", "tiles"])
@pytest.mark.parametrize("format", ["q4g128", "q8", "nf4", "mxfp4", "codes=i4 scale=bf16 group=16", "mxfp8"])
def test_f16_activations_meet_weights_of_any_size(device, rng, format, order):
    """Each row has a size of its own, and in the last rows it changes from one group of 128 to the next."""
    sizes = np.repeat(10.0 ** np.resize([-9, 6, 0, -25, 25], (70, 1)), 424, 1)
    if format != "q8":
        sizes[-4:] = np.repeat(
            10.0 ** np.array([[-9, 6, -9, 0], [6, -9, 6, 0], [0, 0, 9, 9], [9, 0, 0, 0]]), 128, 1
        )[:, :424]
    q = tw.quantize(np.float32(normal(rng, (70, 424), "f32") * sizes), f"{format} order={order}")
    a = activations(rng, (5, 424), "f16")
    a[1, 128:], a[2, :128], a[2, 256:] = 0, 0, 0
    product(a, q.T).check_every_routine(device)


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_1", "Q4_K", "Q6_K"])
def test_f16_scales_can_make_weights_that_f16_cannot_hold(device, rng, kind):
    elements, size, halves = GGUF[kind]
    blocks = rng.integers(0, 256, (64, 512 // elements, size), np.uint8)
    for at in halves:
        blocks[..., at : at + 2] = np.resize(np.float16([60000, 2**-24]), (64, 1, 1)).view(np.uint8)
    q = tw.repack(tw.from_gguf(blocks, kind, (64, 512)), device=device)
    product(activations(rng, (5, 512), "f16"), q.T).check(device)
