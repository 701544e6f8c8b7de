"""Kinds of input that have broken other libraries, each on every routine: many broke one path alone."""

import os
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np
import pytest
from test_convolutions import PASSES, STEM, Layer
from test_quantized import product as quantized_product
from test_quantized import weights

import tilewright as tw
from harness import (
    CHANNELS_LAST,
    COLUMNS,
    PACKED,
    POISON,
    ROWS,
    TYPES,
    Case,
    Layout,
    assert_same,
    exact_product,
    is_emulated,
    memory_of,
    normal,
    operands,
    place,
    poisoned,
    product,
    small_integers,
    stored,
    wide,
    window,
)
from routines import routines_of


@dataclass
class Form:
    """One pass of a convolution. Together, FORMS reach every kernel."""

    layer: Layer
    which: str

    def __str__(self):
        return f"{self.which}-{self.layer.groups}-groups"

    def case(self, rng, kind="f16", layouts=(CHANNELS_LAST,) * 3, **changes):
        return replace(self.layer, **changes).case(rng, self.which, kind, layouts)

    @property
    def spare(self):
        """To `tiled`, groups are only a batch, so it is spared the compiles that the dense forms make."""
        return ("fma", "mma") if self.layer.groups > 1 else ()

    def answer(self, case):
        """The case, with the result that its operands call for now that they have been changed."""
        layer, (a, b), zeros = self.layer, case.arguments[:2], np.zeros(case.options["out"].shape)
        x, w, dy, at = {
            "forward": (a, b, zeros, 0),
            "backward_data": (zeros, b, a, 2),
            "backward_weight": (a, zeros, b, 3),
        }[self.which]
        case.wants["out"] = layer.oracle(x, w, lambda shape: dy)[at]
        return case


DENSE = Layer(2, 32, 32, (6, 8), 3, padding=1)
DEPTHWISE, EIGHTS = replace(DENSE, groups=32), replace(DENSE, groups=4)
FORMS = [
    Form(DENSE, "forward"),
    Form(DENSE, "backward_weight"),
    Form(DEPTHWISE, "forward"),
    Form(DEPTHWISE, "backward_weight"),
    Form(EIGHTS, "backward_data"),
]
forms = pytest.mark.parametrize("form", FORMS, ids=str)


# ---- Offsets and counts beyond 32 and 16 bits ----


def check_far_apart(case, device, axis, sign=1, **routines):
    """Stretches one axis of each array over 4 GiB of one buffer, of which little is ever touched."""
    room, slices = 2**14, {}  # each array has so many bytes for each index on that axis
    try:
        buffer = tw.DeviceArray(2**32 + 2**23, "u8", device)
    except MemoryError as error:
        pytest.skip(str(error))

    def stretch(array):
        moved = np.moveaxis(array, axis, 0)
        order = np.argsort(moved.strides[1:])[::-1]
        parts = [part.transpose(order) for part in moved]
        step = -(-(2**32) // (len(parts) - 1) // (4 * room)) * 4 * room
        starts = (len(slices) * room + step * np.arange(len(parts)))[::sign].tolist()
        slices[id(array)] = list(zip(starts, parts, strict=True))
        strides = np.array(np.empty(parts[0].shape, "u1").strides)[np.argsort(order)].tolist()
        strides.insert(axis, sign * step // array.itemsize)
        return window(buffer, starts[0], array.shape, array.dtype, strides)

    far, out = case.call(partial(Case, case.operation), stretch), case.options["out"]
    for blueprint in far.every_routine(device, **routines):
        memory_of(out)[...] = POISON
        for start, part in chain(*slices.values()):
            data = np.frombuffer(part.tobytes() + bytes([POISON] * 64), np.uint8)
            buffer[start : start + data.size] = data
        far.call(far.operation, None, device=device, blueprint=blueprint)
        for start, part in slices[id(out)]:
            part[...] = buffer[start : start + part.nbytes].numpy().view(out.dtype).reshape(part.shape)
        assert_same(out, stored(case.wants["out"], out.dtype), note=blueprint)


@pytest.mark.parametrize(
    "kind, side, k, axis, sign, keys",
    [
        ("f16", 1, 1, 0, 1, ""),
        ("f16", 64, 64, 0, 1, ""),
        ("f16", 24, 264, 0, -1, "split=2"),
        ("f16", 64, 64, 1, 1, ""),
        ("f16", 64, 64, 2, 1, ""),
        ("i8", 64, 64, 0, 1, ""),
    ],
)
def test_offsets_beyond_32_bits(device, rng, kind, side, k, axis, sign, keys):
    """The stretched axis reaches 2^31 elements of f16, and 2^32 of i8."""
    a, b = operands(rng, side, side, k, kind, "nt" if kind == "i8" else "nn", (2,))
    c = place(small_integers(rng, (2, side, side), kind))
    case = product(a, b, c=c, epilogue_oracle=lambda acc: acc + c)
    check_far_apart(case, device, axis, sign, keys=keys)


@forms
@pytest.mark.parametrize("axis", [0, 2], ids=["images", "rows"])
def test_pixels_beyond_32_bits(device, rng, form, axis):
    check_far_apart(form.case(rng), device, axis, spare=form.spare)


@pytest.mark.slow
def test_a_sum_of_more_than_2_to_the_31_terms():
    x = np.zeros(2**31 + 64, np.int8)  # pages that are only read take no memory
    x[[0, 2**31 - 1, 2**31, -1]] = 1, 2, 4, 8
    assert tw.matmul(x, x) == 85


@pytest.fixture
def torch(device, torch):
    yield torch
    torch.cuda.empty_cache()


@pytest.fixture
def roomy(device, torch):
    if torch.cuda.mem_get_info(device)[0] < 24 << 30:
        pytest.skip("needs 24 GiB of free GPU memory")


@pytest.mark.only("cuda")
@pytest.mark.parametrize("precision", ["exact", "tf32"])
def test_more_than_2_to_the_31_outputs(device, torch, roomy, precision):
    a, b, y = (
        torch.ones(shape, device=device) for shape in [(131073, 128, 32), (32, 128), (131073, 128, 128)]
    )
    for blueprint in Case(tw.matmul, a, b, out=y, precision=precision).every_routine(device):
        tw.matmul(a, b, out=y.fill_(torch.nan), precision=precision, blueprint=blueprint)
        assert y.min() == y.max() == 32, blueprint


@pytest.mark.only("cuda")
@forms
def test_more_than_2_to_the_31_pixels_and_channels(device, rng, torch, roomy, form):
    """The case's two images come last, after 2^31 elements of zeros."""
    case, images = form.case(rng), 2**31 // (32 * 6 * 8) + 3
    is_gradient = form.which == "backward_weight"

    def on_device(array, is_long):
        tensor = torch.tensor(array, device=device)
        if not is_long:
            return tensor
        whole = torch.zeros(images, 6, 8, 32, dtype=tensor.dtype, device=device).permute(0, 3, 1, 2)
        whole[-2:] = tensor
        return whole

    a, b = on_device(case.arguments[0], True), on_device(case.arguments[1], is_gradient)
    out = on_device(case.options["out"], not is_gradient)
    shape = [tuple(out.shape)] * (form.which != "forward")
    long = Case(case.operation, a, b, *shape, **case.options | {"out": out})
    for blueprint in long.every_routine(device):
        out.fill_(torch.nan)
        long.call(long.operation, None, blueprint=blueprint)
        assert_same((out if is_gradient else out[-2:]).cpu().numpy(), case.wants["out"], note=blueprint)
        assert is_gradient or not out[:-2].any(), blueprint


@pytest.mark.only("cuda")
def test_more_than_2_to_the_32_quantized_weights(device, torch, roomy):
    w = torch.ones(2**16 + 64, 2**16, dtype=torch.float16, device=device)
    w[-1] = 0.5
    q, x = tw.quantize(w, "mxfp4"), torch.ones(1, 2**16, dtype=torch.float16, device=device)
    for blueprint in Case(tw.matmul, x, q.T, out_dtype="f32").every_routine(device):
        y = tw.matmul(x, q.T, out_dtype="f32", blueprint=blueprint)[0]
        assert (y[:-1] == 2**16).all() and y[-1] == 2**15, blueprint


@pytest.mark.only("cuda")
@pytest.mark.parametrize("axis", range(3), ids="mnk")
def test_the_longest_side_that_a_gpu_takes(device, torch, roomy, axis):
    length = 2**31 - 2**20 - 1
    x = torch.zeros(length, dtype=torch.int8, device=device)
    x[0], x[-1], one = 2, 3, torch.ones(1, 1, dtype=torch.int8, device=device)
    a, b = [(x[:, None], one), (one, x[None]), (x, x)][axis]
    y = tw.matmul(a, b, out_dtype="i8", blueprint="a.repack=0 b.repack=0")  # a padded copy takes 32 GiB
    assert y == 13 if axis == 2 else torch.equal(y.flatten(), x)


def refuse_the_simulator(device):
    if device.startswith("sim"):
        pytest.skip("the simulator would take minutes over so many blocks")


@pytest.mark.parametrize("kind", ["f32", "f16"])
def test_more_than_65535_batches(device, kind):
    refuse_the_simulator(device)
    batches, side = 65537, 1 if is_emulated(device) else 3 if device == "cpu" else 16
    a = poisoned((batches, side, 8), kind)
    a[...] = (np.arange(batches) % 2039)[:, None, None]
    b = poisoned((batches, 8, side), kind, COLUMNS)
    b[...] = 1
    out = poisoned((batches, side, side), "f32", PACKED)
    Case(tw.matmul, a, b, out=out, want=8 * a[:, :1, :1]).check_every_routine(device)


@pytest.mark.smoke
@pytest.mark.only("cpu", "driver")
@pytest.mark.parametrize("shape", [(65537, 1, 1), (65537, 1)], ids=["products", "rows"])
def test_a_grid_longer_than_one_dispatch(device, shape):
    a = place(np.arange(65537, dtype=np.float32).reshape(shape), PACKED)
    out = poisoned(shape, "f32", PACKED)
    Case(tw.matmul, a, place(np.ones((*shape[:-2], 1, 1), np.float32)), out=out, want=a).check(device)


@pytest.mark.parametrize("images, groups", [(65537, 2), (1, 65544)])
def test_more_than_65535_images_or_groups(device, rng, images, groups):
    refuse_the_simulator(device)
    x, w = (small_integers(rng, shape, "f16") for shape in [(images, groups, 2), (groups, 1, 3)])
    want = wide(x) * w[:, 0, 1:2] + wide(x)[..., ::-1] * w[:, 0, ::-2]
    x, w, out = place(x, CHANNELS_LAST), place(w), poisoned(x.shape, "f16", CHANNELS_LAST)
    Case(tw.conv, x, w, padding=1, groups=groups, out=out, want=want).check_every_routine(device)


# ---- Sums of nothing ----


@pytest.mark.parametrize("kind", ["f32", "bf16"])
def test_k_of_zero_gives_zeros_and_the_epilogue_still_applies(device, rng, kind):
    a, b = operands(rng, 2, 3, 0, kind, batch=(3,))
    product(a, b).check_every_routine(device)
    bias = place(np.float32([1, 2, 3]))
    product(a, b, bias=bias, epilogue_oracle=lambda acc: acc + bias).check_every_routine(device)


@pytest.mark.parametrize(
    "kind, options", [("f16", {"prologue_a": "a + 1"}), ("f32", {"prologue_b": "b + 1"}), ("ue8m0", {})]
)
def test_k_of_zero_with_operands_that_would_be_copied(device, rng, kind, options):
    product(*operands(rng, 5, 7, 0, kind), "f32", **options).check(device)


@pytest.mark.parametrize("groups", [1, 4])
def test_no_images_and_no_channels(device, groups):
    x, dy, w = (place(np.ones(shape, np.float16)) for shape in [(0, 4, 5), (0, 4, 3), (4, 4 // groups, 3)])
    Case(tw.conv, x, w, groups=groups, out=poisoned(dy.shape, "f16"), want=0).check(device)
    dw = poisoned(w.shape, "f16")
    Case(tw.conv_backward_weight, x, dy, w.shape, groups=groups, out=dw, want=0).check_every_routine(device)
    x, w, y = place(np.ones((2, 0, 5), np.float16)), w[:, :0], poisoned((2, 4, 3), "f16")
    Case(tw.conv, x, w, groups=groups, out=y, want=0).check_every_routine(device)


# ---- Addresses and strides ----


@pytest.mark.parametrize("shifted", ["a", "b", "bias", "out"])
def test_a_misaligned_pointer(device, shifted):
    layouts = {name: Layout(shift=name == shifted) for name in ("a", "b", "bias", "out")}
    a = place(np.ones((8, 64), np.float16), layouts["a"])
    b = place(np.ones((64, 64), np.float16), layouts["b"])
    bias = place(np.arange(1, 65, dtype=np.float16), layouts["bias"])
    out = poisoned((8, 64), "f16", layouts["out"])
    Case(tw.matmul, a, b, bias=bias, out=out, want=65 + np.arange(64)).check_every_routine(device)


@pytest.mark.smoke
@pytest.mark.only("cpu", "driver")
def test_everything_starts_two_bytes_into_its_buffer(device):
    shifted = Layout(align=1, shift=1)
    a, b = place(np.ones((3, 8), np.float16), shifted), place(np.ones((8, 5), np.float16), shifted)
    Case(tw.matmul, a, b, out=poisoned((3, 5), "f16", shifted), want=8).check_every_routine(device)


@pytest.mark.smoke
@pytest.mark.only("cpu", "driver")
@pytest.mark.parametrize("kind", ["f16", "f32"])
def test_sizes_that_fill_no_subgroup(device, kind):
    ones = place(np.ones((33, 33), TYPES[kind]))
    Case(tw.matmul, ones, ones, out=poisoned((33, 33), "f32"), want=33).check_every_routine(device)
    terms, ones = place(np.arange(1, 101, dtype=TYPES[kind])[None]), place(np.ones((100, 1), TYPES[kind]))
    Case(tw.matmul, terms, ones, out=poisoned((1, 1), "f32"), want=5050).check_every_routine(device)


def test_a_misaligned_residual_and_second_output(device, rng):
    a, b = operands(rng, 72, 64, 64, "f16")
    c, out2 = (
        place(small_integers(rng, (72, 64), "f16"), Layout(shift=1)),
        poisoned((72, 64), "f16", Layout(shift=3)),
    )
    case = product(a, b, c=c, out2=out2, want2=exact_product(a, b), epilogue_oracle=lambda acc: acc + c)
    case.check_every_routine(device)


@forms
def test_misaligned_images_and_filters(device, rng, form):
    form.case(rng, layouts=[replace(CHANNELS_LAST, shift=1)] * 3).check_every_routine(
        device, spare=form.spare
    )


def test_an_operand_broadcast_from_one_element(device):
    a, b = place(np.ones((2, 4))), np.broadcast_to(place(np.ones(1)), (4, 1))
    Case(tw.matmul, a, b, out=poisoned((2, 1), "f64"), want=4).check_every_routine(device)


@pytest.mark.parametrize("a_shape, b_shape", [((2, 1, 64), (1, 64, 1)), ((1, 72, 1), (2, 1, 80))])
def test_a_stride_of_zero_on_each_axis(device, rng, a_shape, b_shape):
    a = np.broadcast_to(place(small_integers(rng, a_shape, "bf16")), (2, 72, 64))
    b = np.broadcast_to(place(small_integers(rng, b_shape, "bf16")), (2, 64, 80))
    product(a, b).check_every_routine(device)


@forms
def test_images_broadcast_from_one_pixel(device, rng, form):
    """So is the gradient of a sum."""
    case = form.case(rng)
    a, b, *shape = case.arguments
    if form.which == "backward_weight":
        b = np.broadcast_to(b[:1, :, :1, :1], b.shape)
    else:
        a = np.broadcast_to(a[:1, :, :1, :1], a.shape)
    case.arguments = a, b, *shape
    form.answer(case).check_every_routine(device, spare=form.spare)


def test_rows_that_overlap_one_another(device, rng):
    a = np.lib.stride_tricks.sliding_window_view(place(small_integers(rng, 640, "f16")), 64)[::8]
    product(a, place(small_integers(rng, (64, 80), "f16"))).check_every_routine(device)


@pytest.mark.parametrize("kind, corner, side", [("f64", 4, 12), ("bf16", 64, 200)])
@pytest.mark.parametrize("layout", [ROWS, COLUMNS], ids=["rows", "columns"])
def test_interleaved_blocks_of_one_matrix(device, rng, kind, corner, side, layout):
    matrix = place(small_integers(rng, (side, side), kind), layout)
    a, b, out = matrix[corner:, :corner], matrix[:corner, corner:], matrix[corner:, corner:]
    case = Case(tw.matmul, a, b, out=out, c=out, epilogue="c - acc", want=out - exact_product(a, b))
    case.check_every_routine(device)


def test_an_output_that_shares_elements_in_the_devices_memory_is_refused(device, monkeypatch):
    """Without Python's copies, the refusals are those that a caller in C gets."""
    monkeypatch.setattr(tw._frameworks.BY_TYPE[tw.DeviceArray], "copy", lambda array: array)
    buffer = tw.DeviceArray(4096, "u8", device)
    a, b = (window(buffer, offset, (8, 8), np.float32, (8, 1)) for offset in (0, 1024))
    for strides, offset, says in [
        ((0, 1), 2048, "itself"),
        ((8, 1), 252, "with a"),
        ((-8, 1), 1500, "with b"),
    ]:
        with pytest.raises(tw.OverlapError, match=says):
            tw.matmul(a, b, out=window(buffer, offset, (8, 8), np.float32, strides))


def test_host_arrays_are_copied_there_and_back(device, rng):
    a, b = operands(rng, 72, 80, 64, "f16", [Layout(flips=(0,)), COLUMNS])
    whole = np.zeros((72, 160), np.float16)
    assert tw.matmul(a, b, out=whole[:, ::2], device=device).base is whole
    assert_same(whole[:, ::2], exact_product(a, b))
    assert not whole[:, 1::2].any()


@pytest.mark.parametrize("operand", [0, 1])
def test_an_output_that_overlaps_an_operand_gets_the_right_result(device, rng, operand):
    pair = operands(rng, 72, 72, 72, "f32")
    want = exact_product(*pair)
    assert_same(tw.matmul(*pair, out=pair[operand], device=device), want)


# ---- Precision ----


@pytest.mark.parametrize("kind, value", [("f32", 1024.5), ("f64", 2**24 + 0.5)])
@pytest.mark.parametrize("side", [1, 256])
def test_operands_are_not_silently_rounded(device, kind, value, side):
    a, b = place(np.full((side, side), value, TYPES[kind])), place(np.eye(side, dtype=TYPES[kind]))
    product(a, b).check_every_routine(device)


def test_an_earlier_call_for_tf32_is_not_remembered(device):
    a, b = place(np.full((256, 256), 1024.5, np.float32)), place(np.eye(256, dtype=np.float32))
    product(a, b, precision="tf32", tolerance=0.5).check(device)
    product(a, b).check(device)


@pytest.mark.parametrize("form", [Form(replace(DENSE, kernel=1, padding=0), "forward"), *FORMS[1:]], ids=str)
def test_a_convolution_of_f32_is_not_silently_tf32(device, rng, form):
    case = form.case(rng, "f32")
    case.arguments[0][...] = 1024.5
    form.answer(case).check_every_routine(device, spare=form.spare)


@pytest.mark.parametrize(
    "m, n, k, x, y",
    [(1, 1, 2, 255, 127), *[(64, 64, 64, x, y) for x, y in [(255, 127), (-128, -128), (255, 255)]]],
)
def test_products_of_bytes_do_not_saturate(device, m, n, k, x, y):
    a, b = (
        np.full(shape, value, "u1" if value == 255 else "i1") for shape, value in [((m, k), x), ((k, n), y)]
    )
    case = Case(tw.matmul, place(a), place(b, COLUMNS), out=poisoned((m, n), "i32"), want=k * x * y)
    case.check_every_routine(device)


@pytest.mark.parametrize("form", [FORMS[0], FORMS[2]], ids=str)
def test_convolutions_of_bytes_do_not_saturate(device, rng, form):
    case = form.case(rng, "i8")
    x, w = case.arguments
    x[...], w[...] = -1, 127
    case.arguments = x.view(np.uint8), w
    form.answer(case).check_every_routine(device, spare=form.spare)


@pytest.fixture
def threads():
    yield tw.set_threads
    tw.set_threads(0)


@pytest.mark.parametrize(
    "kind, n, k, layout",
    [
        ("f64", 128, 90, COLUMNS),
        ("f32", 72, 1100, COLUMNS),
        ("bf16", 136, 2056, COLUMNS),
        ("f16", 136, 520, ROWS),
    ],
)
def test_batch_invariant_rows(device, rng, threads, kind, n, k, layout):
    rows, b = normal(rng, (257, k), kind), place(normal(rng, (k, n), kind), layout)

    def multiply(start, count):
        threads(1 + count % 4)
        a = place(rows[start : start + count])
        return product(a, b, "f64" if kind == "f64" else "f32", batch_invariant=True)

    whole = multiply(0, 257).run(device)["out"]
    assert_same(whole, exact_product(rows, b), 1e-2)
    for start, count in [(0, 1), (0, 2), (200, 1), (5, 17), (120, 70)]:
        assert_same(multiply(start, count).run(device)["out"], whole[start:][:count], note=f"{count} rows")


def test_batch_invariance_holds_in_a_forced_routine(device, rng):
    rows, b = normal(rng, (70, 520), "f16"), place(normal(rng, (520, 72), "f16"), COLUMNS)
    one, many = (product(place(a), b, "f32", batch_invariant=True) for a in (rows[-1:], rows))
    for blueprint in many.every_routine(device):
        assert_same(
            one.run(device, blueprint)["out"], many.run(device, blueprint)["out"][-1:], note=blueprint
        )


@pytest.mark.parametrize("form", FORMS[::2], ids=str)
def test_batch_invariant_images(device, rng, form):
    a, w = normal(rng, (9, 32, 6, 8), "f16"), normal(rng, (32, 32 // form.layer.groups, 3, 3), "f16")

    def last_image(count):
        case = form.case(rng, images=count)
        case.arguments[0][...], case.arguments[1][...] = a[-count:], w
        case.options |= {"batch_invariant": True, "out": poisoned(a[-count:].shape, "f32", CHANNELS_LAST)}
        return case.run(device)["out"][-1]

    assert_same(last_image(1), last_image(9))


# ---- Edges ----


@pytest.mark.parametrize("which", PASSES)
@pytest.mark.parametrize("groups", [1, 8])
def test_padding_wider_than_the_kernel(device, which, groups):
    x, w, dy = (np.tile(np.float16(values), (1, groups, 1)) for values in ([1, 2], [1, 2, 3], [1] * 8))
    x, w, dy = place(x), place(w.swapaxes(0, 1)), place(dy)
    operation, arguments, shape, want = {
        "forward": (tw.conv, (x, w), dy.shape, [0, 0, 3, 8, 5, 2, 0, 0]),
        "backward_data": (tw.conv_backward_data, (dy, w, x.shape), x.shape, [6, 6]),
        "backward_weight": (tw.conv_backward_weight, (x, dy, w.shape), w.shape, [3, 3, 3]),
    }[which]
    case = Case(operation, *arguments, padding=4, groups=groups, out=poisoned(shape, "f16"), want=want)
    case.check_every_routine(device)


@forms
@pytest.mark.parametrize(
    "changes",
    [{"padding": (4, (0, 7))}, {"sides": (5, 5), "padding": 0, "dilation": 2}],
    ids=["wide padding", "just fits"],
)
def test_windows_at_their_extremes(device, rng, form, changes):
    form.case(rng, **changes).check_every_routine(device, spare=form.spare)


def test_a_dilated_kernel_that_is_one_too_wide(device):
    """C rounds (4 - 5) / 2 to 0, which would leave one output."""
    x, w, dy = (np.ones((1, 1, side, side), np.float32) for side in (4, 3, 1))
    for operation, *arguments in [
        (tw.conv, x, w),
        (tw.conv_backward_data, dy, w, x.shape),
        (tw.conv_backward_weight, x, dy, w.shape),
    ]:
        with pytest.raises(ValueError, match="= 5 > 0 . 4 . 0"):
            operation(*arguments, dilation=2, stride=2, device=device)


@pytest.mark.parametrize("m", [1, 50])
def test_a_short_last_block_of_weights(device, m):
    codes, scales = np.full((128, 520), 0x22, np.uint8), np.full((128, 65), 0x38, np.uint8)
    q = tw.from_codes(codes, scales, "nvfp4", (128, 1040), tensor_scale=np.float32(1), device=device)
    case = quantized_product(place(np.ones((m, 1040), np.float16)), q.T)
    case.wants["out"], case.tolerance = 1040, 0
    case.check_every_routine(device)


@pytest.mark.parametrize("format", ["q4g128", "mxfp8", "Q4_0"])
def test_a_short_last_block_in_other_formats(device, rng, format):
    """What follows each row of x is NaN, which a weight of 0 would not hide."""
    q = weights(rng, format, (70, 136), device)
    x = place(normal(rng, (3, q.shape[1]), "f16"), Layout(pad=8))
    quantized_product(x, q.T).check_every_routine(device)


@pytest.mark.parametrize("layouts", ["nt", "tn"])
def test_a_nan_just_past_an_operands_edge_is_not_read(device, rng, layouts):
    padded = [Layout("rows" if layout == "n" else "columns", pad=8) for layout in layouts]
    product(*operands(rng, 67, 69, 71, "f16", padded, (2,))).check_every_routine(device)


@pytest.mark.parametrize(
    "form", [*FORMS, Form(STEM, "forward"), Form(replace(DENSE, groups=8), "forward")], ids=str
)
@pytest.mark.parametrize("operand", [0, 1])
def test_a_nan_stays_in_its_group_and_window(device, rng, form, operand):
    """A filter's NaN is at its centre, which never meets padding; dy's is where no tap does."""
    case = form.case(rng)
    array = case.arguments[operand]
    array[1, -1, array.shape[2] // 2, array.shape[3] // 2] = np.nan
    assert 0 < np.isnan(form.answer(case).wants["out"]).mean() < 0.2
    case.check_every_routine(device)


# ---- Streams and graphs. test_streams.py has each framework's ways. ----


def calls_on_every_routine(device, torch):
    """Yields an input, a call that reads it, and how many of its elements each output adds up."""

    def ones(*shape):
        return torch.ones(shape, dtype=torch.float16, device=device)

    x, image = ones(32, 128), ones(2, 3, 3, 32).permute(0, 3, 1, 2)
    for case, terms in [
        (Case(tw.matmul, x, ones(128, 64)), 128),
        (Case(tw.matmul, x, ones(128, 65)), 128),  # is repacked
        (Case(tw.matmul, x[:1], tw.quantize(ones(64, 128), "mxfp4").T), 128),
        (Case(tw.conv, image, ones(32, 8, 3, 3), groups=4, padding=0), 72),
    ]:
        for blueprint in case.every_routine(device):
            yield (
                case.arguments[0],
                partial(case.operation, *case.arguments, **case.options, blueprint=blueprint),
                terms,
            )


@pytest.mark.only("cuda")
def test_a_graph_of_each_routine_outlives_another_on_its_stream(device, torch):
    stream = torch.cuda.Stream(device)
    for x, call, terms in calls_on_every_routine(device, torch):
        graph, other = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            y = call()
        with torch.cuda.graph(other, stream=stream):
            call()
        del other
        for value in (1, 2):
            x.fill_(value)
            graph.replay()
            assert (y == value * terms).all(), call.keywords


@pytest.mark.only("cuda")
def test_each_routine_keeps_to_its_stream(device, torch):
    for x, call, terms in calls_on_every_routine(device, torch):
        x.fill_(0)
        y = call()
        torch.cuda.synchronize(device)
        with torch.cuda.stream(torch.cuda.Stream(device)):
            torch.cuda._sleep(20_000_000)
            x.fill_(2)
            assert (call(out=y) == 2 * terms).all(), call.keywords


# ---- Processes ----


def start(code, **environment):
    """A new process that runs `code`. A variable given as None is unset."""
    environment = {name: value for name, value in (os.environ | environment).items() if value is not None}
    command = [sys.executable, "-c", f"import os, numpy as np, tilewright as tw\n{code}"]
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def finish(process):
    try:
        log = process.communicate(timeout=200)[1]
    finally:
        process.kill()
    assert process.returncode == 0, log
    return log


def test_fork_leaves_a_working_pool_on_both_sides():
    code = """
import signal
x = np.ones((512, 512))
works = lambda: bool((tw.matmul(x, x) == 512).all())
assert works()
if (child := os.fork()) == 0:
    signal.alarm(100)
    os._exit(not works())
assert works() and os.waitpid(child, 0)[1] == 0
"""
    finish(start(code, TILEWRIGHT_NUM_THREADS="4"))


@pytest.mark.only("driver", "sim:sm_90")
def test_the_kernel_cache_under_races_damage_and_no_home(device, tmp_path):
    def run(processes=1, **environment):
        """How many kernels were compiled."""
        code = (
            f"x = np.ones((128, 128), np.float16)\nassert (tw.matmul(x, x, device='{device}') == 128).all()"
        )
        environment = {"TILEWRIGHT_CACHE_DIR": str(tmp_path), "TILEWRIGHT_LOG": "1"} | environment
        logs = [finish(process) for process in [start(code, **environment) for _ in range(processes)]]
        return sum(line.startswith("compile") for log in logs for line in log.splitlines())

    assert run(8) > 0
    assert run() == 0
    for entry in tmp_path.glob("*.kernel"):
        os.truncate(entry, entry.stat().st_size // 2)
    assert run() > 0
    assert run() == 0
    (tmp_path / "file").touch()
    assert run(TILEWRIGHT_CACHE_DIR=str(tmp_path / "file" / "unwritable")) > 0
    assert run(TILEWRIGHT_CACHE_DIR=None, XDG_CACHE_HOME=None, HOME=None) > 0


@pytest.mark.slow
@pytest.mark.parametrize("isa", [*{name.split("_")[-1]: 0 for name in routines_of("cpu")}][1:])
def test_under_each_lesser_instruction_set(isa):
    """Forcing a microkernel leaves the packing, the decoders and the epilogue to the best set."""
    arguments = [
        __file__,
        "--device=cpu",
        "-m",
        "not slow",
        "-k",
        "not fork",
        "-qx",
        "-p",
        "no:cacheprovider",
    ]
    finish(
        start(
            f"import sys, pytest\nsys.stdout = sys.stderr\nsys.exit(pytest.main({arguments}))",
            TILEWRIGHT_ISA=isa,
        )
    )
