"""The limits in docs/c-api.md: a call at one works on every device, and a call one past it is refused."""

import numpy as np
import pytest

import tilewright as tw
from harness import Case, operands, place, poisoned, product, small_integers, wide

LONGEST_SIDE = 2**31 - 2**20 - 1  # on a GPU


def test_32_axes_of_which_few_merge(device, rng):
    a = place(small_integers(rng, (*[2, 1] * 3, *[1] * 24, 3, 5), "f32"))
    b = place(small_integers(rng, (*[1, 2] * 3, *[1] * 24, 5, 4), "f32"))
    product(a, b).check(device)


def test_32_tensors_as_inputs(device, rng):
    shapes = [(24, 40), (40,), (24, 1), ()]
    inputs = {f"x{i}": place(small_integers(rng, shapes[i % 4], "f16")) for i in range(32)}
    total = sum(i * wide(x) for i, x in enumerate(inputs.values()))
    epilogue = "acc" + "".join(f" + {i} * x{i}" for i in range(32))
    a, b = operands(rng, 24, 40, 64, "f16")
    case = product(a, b, "f32", epilogue=epilogue, inputs=inputs, epilogue_oracle=lambda acc: acc + total)
    case.check_every_routine(device)


def longest(name):
    """4096 characters, 256 values and operations and 99 levels, which come to 97 * name - 3081."""
    differences = "".join(f" + ({name} - {i + 1})" for i in range(78))
    return (f"-{name}" + f" + {name}" * 20 + differences).ljust(4096)


def test_two_of_the_longest_expressions(device, rng):
    a, b = operands(rng, 24, 40, 8, "f32")
    want = 97 * (wide(a) @ wide(b)) - 3081
    out, out2 = (poisoned((24, 40), "f32") for _ in range(2))
    options = {"epilogue": longest("acc"), "epilogue2": longest("acc"), "want": want, "want2": want}
    Case(tw.matmul, a, b, out=out, out2=out2, **options).check(device)


def test_the_deepest_nest_of_calls(device, rng):
    case = product(
        *operands(rng, 24, 40, 8, "f32"), epilogue="abs(" * 100 + "acc" + ")" * 100, epilogue_oracle=abs
    )
    case.check(device)


@pytest.mark.parametrize(
    "options, says",
    [
        ({"epilogue": "acc".ljust(4097)}, "4096 characters"),
        ({"epilogue": "acc" + " + 1" * 101}, "100 levels"),
        ({"epilogue": "(" * 101 + "acc" + ")" * 101}, "100 levels"),
        ({"epilogue": "-acc" + "".join(f" + acc * {i}" for i in range(85))}, "256 values"),
        ({"epilogue": longest("acc"), "prologue_a": longest("a"), "prologue_b": "-b"}, "512 in all"),
        ({"inputs": {"x" * 20001: 1}}, "20000 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_expression_one_past_a_limit(device, options, says):
    with pytest.raises(ValueError, match=says):
        tw.matmul(np.ones((2, 2)), np.ones((2, 2)), device=device, **options)


@pytest.mark.parametrize("axis", range(3), ids="mnk")
def test_the_longest_side(device, axis):
    def plan(length):
        m, n, k = (length if i == axis else 8 for i in range(3))
        return tw.explain(tw.matmul, tw.Spec((m, k), "f16"), tw.Spec((k, n), "f16"), device=device)

    most, says = (2**52, "2.56 bytes") if device == "cpu" else (LONGEST_SIDE, f"the limit is {LONGEST_SIDE}")
    assert plan(most).blueprint
    with pytest.raises(ValueError, match=says):
        plan(most + 1)


def test_the_widest_stride_dilation_and_padding(device):
    x = place(np.zeros((1, 1, 2**20 + 1), np.float32))
    x[..., [0, -1]] = 1, 2
    w, want = place(np.float32([[[10, 100]]])), np.zeros(1025)
    want[:2] = 210, 20
    options = {"stride": 2**20, "dilation": 2**20, "padding": ((0, 2**30),)}
    Case(tw.conv, x, w, out=poisoned((1, 1, 1025), "f32"), want=want, **options).check(device)
    for name, past in {"stride": 2**20 + 1, "dilation": 2**20 + 1, "padding": 2**30 + 1}.items():
        with pytest.raises(ValueError, match=f"{name}.0. is {past}; .* at most {past - 1}"):
            tw.conv(x, w, device=device, **options | {name: past})


def test_the_most_forms_of_phase():
    """With this dilation each tap has a phase to itself, and no two phases are alike."""
    x, w = np.ones((1, 1, 1, 1), np.float32), np.arange(65 * 64, dtype=np.float32).reshape(1, 1, 65, 64)
    y = tw.conv_transpose(x, w[:, :, :64], stride=64, dilation=63)
    assert (y[..., ::63, ::63] == w[:, :, :64]).all() and y.sum(dtype=float) == w[:, :, :64].sum(dtype=float)
    with pytest.raises(ValueError, match="the limit is 4096"):
        tw.conv_transpose(x, w, stride=(65, 64), dilation=(64, 63))


@pytest.mark.parametrize(
    "a, b, options",
    [
        (tw.Spec((2**20, 2**14), "bf16", (0, 0)), tw.Spec((2**14, 64), "bf16"), {}),
        (tw.Spec((2**20, 2**14), "bf16", (1, 1)), tw.Spec((2**14, 64), "bf16"), {}),
        (tw.Spec((2**20, 2**14), "bf16", (0, 1)), tw.Spec((2**14, 64), "bf16"), {"prologue_a": "relu(a)"}),
        (tw.Spec((64, 2**14), "f16"), tw.Spec((2**14, 2**20), "f16", (0, 1)), {}),
        (tw.Spec((2**27, 1), "i8"), tw.Spec((1, 64), "i8"), {}),
        (tw.Spec((2**27, 1), "i8"), tw.Spec((1, 64), "i8"), {"batch_invariant": True}),
        (tw.Spec((2**20, 2**14), "bf16", (0, 0)), tw.Spec((2**14, 64), "bf16"), {"batch_invariant": True}),
    ],
    ids=[
        "broadcast",
        "overlapping",
        "prologue",
        "broadcast-b",
        "thin",
        "thin-invariant",
        "broadcast-invariant",
    ],
)
def test_scratch_stays_near_the_operands_size(device, a, b, options):
    assert tw.explain(tw.matmul, a, b, device=device, **options).scratch_size <= 2**27


@pytest.mark.parametrize("strides", [(0, 1), (1, 0), (0, 0)], ids=str)
@pytest.mark.parametrize("prologue", ["a", "a + 1", "a + x", "a + row"])
def test_a_prologue_of_a_broadcast_operand(device, rng, strides, prologue):
    values, x = place(small_integers(rng, 80, "f16")), place(small_integers(rng, 72, "f16"))
    a = np.ndarray(
        (40, 72),
        values.dtype,
        values.base,
        values.ctypes.data - values.base.ctypes.data,
        [2 * s for s in strides],
    )
    b = place(small_integers(rng, (72, 24), "f16"))
    want = (wide(a) + {"": 0, "1": 1, "x": wide(x), "row": np.arange(40)[:, None]}[prologue[4:]]) @ wide(b)
    inputs = {"x": x} if "x" in prologue else {}
    case = Case(
        tw.matmul, a, b, prologue_a=prologue, inputs=inputs, out=poisoned(want.shape, "f32"), want=want
    )
    case.check_every_routine(device)
