"""Epilogues and their inputs, second outputs and prologues, on every routine."""

import math

import numpy as np
import pytest

import tilewright as tw
from harness import (
    COLUMNS,
    PACKED,
    ROWS,
    TYPES,
    Case,
    Layout,
    exact_product,
    operands,
    place,
    poisoned,
    product,
    small_integers,
    wide,
)

SHAPES = [("bf16", 136, 152, 72), ("bf16", 7, 152, 520), ("f32", 70, 75, 40)]
shapes = pytest.mark.parametrize("kind, m, n, k", SHAPES)


@pytest.mark.smoke
def test_a_fused_layer(device, rng):
    a, b = operands(rng, 136, 152, 72, "bf16")
    bias, c = (place(small_integers(rng, shape, "bf16")) for shape in [152, (136, 152)])
    before = exact_product(a, b) + wide(bias)
    Case(
        tw.matmul,
        a,
        b,
        bias=bias,
        c=c,
        inputs={"s": 0.5},
        out=poisoned(c.shape, "bf16"),
        epilogue="relu(acc + bias) * s + c",
        want=np.maximum(before, 0) / 2 + wide(c),
        out2=poisoned(c.shape, "bf16"),
        epilogue2="acc + bias",
        want2=before,
    ).check_every_routine(device)


@shapes
def test_inputs_of_every_shape_layout_and_type(device, rng, kind, m, n, k):
    inputs = {
        "across": place(small_integers(rng, n, kind)),
        "down": place(small_integers(rng, (m, 1), "f32")),
        "turned": place(small_integers(rng, (m, n), "f16"), COLUMNS),
        "whole": place(small_integers(rng, (2, m, n), kind)),
        "each": place(small_integers(rng, (2, 1, 1), "i8")),
        "odd": place(small_integers(rng, (m, n), "u8"), Layout(step=2, flips=(0,), shift=1)),
        "one": place(np.float64(3).reshape(())),
    }
    across, down, turned, whole, each, odd, one = map(wide, inputs.values())
    product(
        *operands(rng, m, n, k, kind, batch=(2,)),
        "f32",
        inputs=inputs,
        epilogue="(acc + across) * down - turned + whole * each + odd * one",
        epilogue_oracle=lambda acc: (acc + across) * down - turned + whole * each + odd * one,
    ).check_every_routine(device)


@shapes
def test_an_input_may_be_the_output(device, rng, kind, m, n, k):
    a, b = operands(rng, m, n, k, kind)
    out = place(small_integers(rng, (m, n), kind))
    want = 2 * exact_product(a, b) - wide(out)
    Case(tw.matmul, a, b, out=out, c=out, epilogue="2 * acc - c", want=want).check_every_routine(device)


def test_an_input_may_be_the_output_of_a_deep_product(device, rng):
    a, b = operands(rng, 24, 40, 9000, "f32")
    out = place(small_integers(rng, (24, 40), "f32"))
    Case(tw.matmul, a, b, out=out, c=out, want=exact_product(a, b) + out).check(device)


def test_both_outputs_see_an_input_before_either_is_written(device, rng):
    a, b = operands(rng, 136, 152, 72, "bf16")
    out, out2 = (place(small_integers(rng, (136, 152), "bf16")) for _ in range(2))
    acc = exact_product(a, b)
    Case(
        tw.matmul,
        a,
        b,
        inputs={"x": out, "y": out2},
        out=out,
        epilogue="acc + y",
        want=acc + wide(out2),
        out2=out2,
        epilogue2="acc - x",
        want2=acc - wide(out),
    ).check_every_routine(device)


@shapes
def test_row_and_col(device, rng, kind, m, n, k):
    a, b = place(small_integers(rng, (2, m, k), kind)), place(small_integers(rng, (k, n), kind), COLUMNS)
    row, col = np.ogrid[:m, :n]
    product(
        a,
        b,
        "f32",
        epilogue="where(col <= row, acc, row * 1000 + col)",
        epilogue_oracle=lambda acc: np.where(col <= row, acc, row * 1000 + col),
    ).check_every_routine(device)


@pytest.mark.parametrize("kind2, layout2", [("f32", ROWS), ("e4m3", PACKED), ("bf16", COLUMNS)], ids=str)
def test_a_second_output_has_its_own_type_and_layout(device, rng, kind2, layout2):
    a, b = operands(rng, 136, 147, 72, "bf16")
    product(
        a,
        b,
        epilogue="relu(acc)",
        epilogue_oracle=lambda acc: np.maximum(acc, 0),
        out2=poisoned((136, 147), kind2, layout2),
        want2=exact_product(a, b),
    ).check(device)


def test_an_input_may_have_a_functions_name(device, rng):
    """So a function that the language gains breaks no program."""
    options = {"epilogue": "max(min(acc, max), min)", "inputs": {"min": -2.0, "max": 3.0}}
    product(*operands(rng, 9, 8, 7, "f32"), epilogue_oracle=lambda acc: acc.clip(-2, 3), **options).check(
        device
    )


def test_scalars_of_every_type(device, rng):
    a, b = operands(rng, 40, 48, 32, "f16")
    for value in (2, 4):
        inputs = {kind: dtype(value) for kind, dtype in TYPES.items()} | {"int": -value, "float": value / 8}
        want = exact_product(a, b) + sum(map(float, inputs.values()))
        Case(
            tw.matmul,
            a,
            b,
            out=poisoned((40, 48), "f32"),
            want=want,
            inputs=inputs,
            epilogue=" + ".join(["acc", *inputs]),
        ).check(device)


def test_requantizing_integer_sums(device, rng):
    a, b = operands(rng, 136, 144, 272, "i8")
    bias, scale = (
        place(small_integers(rng, 144, "i32")),
        place((2.0 ** rng.integers(-2, 3, 144)).astype(np.float32)),
    )
    product(
        a,
        b,
        bias=bias,
        inputs={"scale": scale},
        epilogue="(acc + bias) * scale",
        epilogue_oracle=lambda acc: (acc + bias) * scale,
    ).check_every_routine(device)


def test_an_integer_epilogue_is_exact(device, rng):
    a, b = operands(rng, 72, 80, 64, "i8")
    bias = place(rng.integers(2**29, 2**30, 80, np.int32))
    product(a, b, "i32", bias=bias, epilogue_oracle=lambda acc: acc + bias).check(device)


@shapes
def test_prologues(device, rng, kind, m, n, k):
    """Neither maps 0 to 0, so applying one to the zeros beyond an edge would show."""
    a, b = operands(rng, m, n, k - 3, kind)
    shift, scale = place(small_integers(rng, k - 3, kind)), place(small_integers(rng, n, "f32"))
    Case(
        tw.matmul,
        a,
        b,
        out=poisoned((m, n), "f32"),
        inputs={"shift": shift, "scale": scale},
        prologue_a="relu(a) + shift + 1",
        prologue_b="b * scale - 2",
        want=exact_product(np.maximum(wide(a), 0) + wide(shift) + 1, wide(b) * scale - 2),
    ).check_every_routine(device)


def test_a_prologue_sees_its_operands_coordinates_and_batch(device, rng):
    a, b = place(small_integers(rng, (72, 72), "f16")), place(small_integers(rng, (3, 72, 80), "i8"))
    scale = place(small_integers(rng, (3, 1, 1), "f16"))
    Case(
        tw.matmul,
        a,
        b,
        out=poisoned((3, 72, 80), "f32"),
        inputs={"scale": scale},
        prologue_a="where(col <= row, a, 0)",
        prologue_b="b * scale",
        want=exact_product(np.tril(a), b * wide(scale)),
    ).check(device)


erf = np.vectorize(math.erf)
FUNCTIONS = {
    "abs(acc)": np.abs,
    "round(acc)": np.rint,
    "exp(acc)": np.exp,
    "log(acc)": np.log,
    "sqrt(acc)": np.sqrt,
    "rsqrt(acc)": lambda x: 1 / np.sqrt(x),
    "tanh(acc)": np.tanh,
    "erf(acc)": erf,
    "sigmoid(acc)": lambda x: 1 / (1 + np.exp(-x)),
    "relu(acc)": lambda x: np.maximum(x, 0),
    "gelu(acc)": lambda x: x * np.vectorize(math.erfc)(-x / 2**0.5) / 2,
    "gelu_tanh(acc)": lambda x: x / (1 + np.exp(-2 * (2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
    "silu(acc)": lambda x: x / (1 + np.exp(-x)),
    "min(acc, 1)": lambda x: np.minimum(x, 1),
    "max(1, acc)": lambda x: np.maximum(1, x),
    "clamp(acc, -1, 2)": lambda x: np.clip(x, -1, 2),
    "3 / acc": lambda x: 3 / x,
    "-acc * (acc > 1)": lambda x: -x * (x > 1),
}


@pytest.mark.parametrize(
    "kind, error", [("f64", 8 * 2.0**-52), ("f32", 8 * 2.0**-23), ("f16", 1.5 * 2.0**-10)]
)
def test_functions(device, kind, error):
    """Column i holds function i, so that one kernel serves them all."""
    x = np.concatenate([np.linspace(-10, 10, 641), [2.0**-10, -(2.0**-10), np.nan]]).astype(TYPES[kind])
    epilogue = (
        "".join(f"where(col == {i}, {text}, " for i, text in enumerate(FUNCTIONS))
        + "0"
        + ")" * len(FUNCTIONS)
    )
    with np.errstate(all="ignore"):
        want = np.stack([function(wide(x)) for function in FUNCTIONS.values()], 1)
    Case(
        tw.matmul,
        place(x[:, None]),
        place(np.ones((1, len(FUNCTIONS)), x.dtype)),
        epilogue=epilogue,
        out=poisoned(want.shape, kind),
        want=want,
        tolerance=error * np.maximum(abs(want), abs(wide(x))[:, None]),
    ).check(device)


def test_an_epilogue_so_long_that_it_is_called(device, rng):
    a, b = operands(rng, 136, 152, 72, "bf16")
    c = place(small_integers(rng, (136, 152), "f32"))
    epilogue = "acc" + "".join(f" + round(exp({i} * c / 1000)) * c" for i in range(20)) + " + row - col"
    rows, cols = np.indices(c.shape)
    want = exact_product(a, b) + 20 * wide(c) + rows - cols
    Case(
        tw.matmul, a, b, c=c, epilogue=epilogue, out=poisoned(c.shape, "f32"), want=want
    ).check_every_routine(device)
