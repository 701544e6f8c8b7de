"""Gated products: a second operand like b, whose sums the epilogue reads."""

import numpy as np
import pytest
from test_quantized import weights

import tilewright as tw
from harness import (
    COLUMNS,
    ROWS,
    Case,
    any_layout,
    exact_product,
    normal,
    operands,
    pick,
    place,
    poisoned,
    small_integers,
    wide,
)
from routines import routines_of

smoke = pytest.mark.smoke
MIX = "gate * 2 - acc * abs(gate)"  # exact, and changed by any exchange of the two


def mixed(acc, gate):
    return gate * 2 - acc * np.abs(gate)


def gated(a, b, gate, kind="f32", layout=ROWS, **options):
    want = mixed(exact_product(a, b), exact_product(a, gate))
    out = poisoned(want.shape, kind, layout)
    return Case(tw.matmul, a, b, gate=gate, epilogue=MIX, out=out, want=want, **options)


def apart(rng, m, n, k, kind, layout=COLUMNS):
    a, b = operands(rng, m, n, k, kind, [ROWS, layout])
    return a, b, place(small_integers(rng, (k, n), kind.split()[-1]), layout)


def placed(q):
    return tw.Quantized(place(q.data.ravel()), q.format, q.shape, q.transposed)


@smoke
def test_swiglu(device, rng):
    a, b, gate = (place(normal(rng, shape, "bf16")) for shape in ((70, 96), (72, 96), (72, 96)))
    acc, sums = exact_product(a, b.T), exact_product(a, gate.T)
    want = sums / (1 + np.exp(-sums)) * acc
    options = {"want": want, "tolerance": np.abs(want) * 2**-7 + 2**-9}
    out = poisoned(want.shape, "bf16")
    Case(tw.matmul, a, b.T, gate=gate.T, epilogue="silu(gate) * acc", out=out, **options).check(device)


@pytest.mark.parametrize("m", [5, 150])
def test_two_tensors_halves_and_an_interleaving_on_every_routine(device, rng, m):
    n, k = 136, 72
    a, both = operands(rng, m, 2 * n, k, "bf16")
    cases = [gated(*apart(rng, m, n, k, "bf16")), gated(a, both[:, n:], both[:, :n])]
    cases.append(gated(a, both[:, 1::2], both[:, ::2]))
    for blueprint in cases[0].every_routine(device):
        for case in cases:
            case.check(device, blueprint)


@pytest.mark.parametrize("keys", ["m=128 ping_pong=1", "m=256 ping_pong=0 a.multicast=2"])
def test_tokens_along_n_on_hopper(device, rng, keys):
    if "specialized" not in routines_of(device):
        pytest.skip("it has no wgmma")
    layout = COLUMNS if "multicast" in keys else ROWS
    gated(*apart(rng, 150, 200, 136, "bf16", layout)).check(device, f"routine=specialized swap=1 n=80 {keys}")


@pytest.mark.draws(60, 2)
def test_random_shapes_layouts_and_blueprints(device, draw, rng):
    m, n, k = (pick(rng, [1, 2, 7, 16, 33, 64, 130, 300]) for _ in range(3))
    kind = pick(rng, ["f32", "bf16", "bf16", "f16", "f64", "i8"])
    layouts = [pick(rng, [ROWS, COLUMNS, any_layout(rng, 2)]) for _ in range(4)]
    a, b = operands(rng, m, n, k, kind, layouts[:2])
    gate = place(small_integers(rng, (k, n), kind), pick(rng, layouts[1:3]))
    out_kind = {"f64": "f64", "i8": "i32"}.get(kind, "f32")
    gated(a, b, gate, out_kind, layouts[3]).check_random_blueprints(device, rng, 4 if device == "cpu" else 1)


def test_batches_a_prologue_inputs_and_a_second_output(device, rng):
    a, b = place(small_integers(rng, (2, 1, 20, 48), "f16")), place(small_integers(rng, (3, 48, 40), "f16"))
    gate, bias = place(small_integers(rng, b.shape, "f16")), place(small_integers(rng, (40,), "f16"))
    acc, sums = (exact_product(np.abs(wide(a)), x) for x in (b, gate))
    out, out2 = (poisoned(acc.shape, "f32") for _ in range(2))
    options = {"prologue_a": "abs(a)", "epilogue": "relu(gate + bias) * acc", "epilogue2": "gate"}
    wants = {"want": np.maximum(sums + wide(bias), 0) * acc, "want2": sums}
    Case(tw.matmul, a, b, gate=gate, bias=bias, out=out, out2=out2, **options, **wants).check(device)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("keys", ["split=1", "split=1 swap=1 kc=64", "split=3 swap=0", "split=3 swap=1"])
def test_a_long_sum_in_runs_and_in_slices(device, rng, keys):
    a, b, gate = apart(rng, 5, 70, 70001, "f32")
    acc, sums = exact_product(a, b), exact_product(a, gate)
    out = poisoned(acc.shape, "f32")
    Case(tw.matmul, a, b, gate=gate, epilogue="gate - 2 * acc", out=out, want=sums - 2 * acc).check(
        device, keys
    )


def test_nothing_to_sum(device, rng):
    a, b, gate = apart(rng, 20, 24, 0, "f32")
    out = poisoned((20, 24), "f32")
    Case(tw.matmul, a, b, gate=gate, epilogue="gate + acc + 3", out=out, want=3).check(device)


@pytest.mark.parametrize("format, m", [("q4g128", 3), ("Q4_K", 70)])
@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_quantized_weights(device, rng, format, m, precision):
    if precision == "fast" and device != "cpu":
        pytest.skip("on a GPU it changes only how a scale is rounded, which test_hopper.py checks")
    a = place(normal(rng, (m, 512), "bf16"))
    b, gate = (weights(rng, format, (72, 512), device).T for _ in range(2))
    values = [wide(tw.dequantize(x)) for x in (b, gate)]
    bound = np.abs(wide(a)) @ (np.abs(values[0]) + 2 * np.abs(values[1]))
    options = {"want": wide(a) @ (values[0] - 2 * values[1]), "tolerance": bound * 2**-8}
    out = poisoned((m, 72), "f32")
    options |= {"epilogue": "acc - 2 * gate", "precision": precision}
    Case(tw.matmul, a, placed(b), gate=placed(gate), out=out, **options).check(device)


def test_an_input_may_still_be_called_gate(device, rng):
    a, b = operands(rng, 20, 24, 16, "f32")
    options = {"epilogue": "acc * gate", "inputs": {"gate": 2}, "want": 2 * exact_product(a, b)}
    Case(tw.matmul, a, b, out=poisoned((20, 24), "f32"), **options).check(device)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


@pytest.mark.parametrize(
    "options, says",
    [
        ({"gate": ones(8, 5)}, r"gate is \[8, 5\]"),
        ({"gate": ones(8, 6, dtype=np.float16)}, "gate.*f16"),
        ({"gate": tw.quantize(ones(6, 8), "q8").T}, "gate"),
        ({"epilogue": None}, "gate is unused"),
        ({"prologue_a": "a * gate"}, "only an epilogue"),
        ({"prologue_b": "-b"}, "prologue_b"),
        ({"inputs": {"gate": 2}}, "gate"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(device, options, says):
    options = {"gate": ones(8, 6), "epilogue": "gate * acc"} | options
    with pytest.raises((TypeError, ValueError), match=says):
        tw.matmul(ones(4, 8), ones(8, 6), device=device, **options)
