"""Attention and its gradients against PyTorch in f64: shapes, types, layouts, expressions and extremes."""

import math
from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from attention_cases import (
    BIASED,
    CAUSAL,
    FORMS,
    Call,
    Form,
    any_lengths,
    eighths,
    exactly,
    heads_inside,
    i32,
)
from harness import ROWS, Layout, any_layout, assert_same, is_emulated, pick, place, wide

FLOATS = ["f16", "bf16", "f32"]

# ---- Random cases ----


@pytest.mark.smoke
def test_a_ragged_causal_batch(device, rng):
    CAUSAL.draw(rng, [70, 1, 33], [150, 129, 20]).check(device, rng)


@pytest.mark.parametrize("form", FORMS)
def test_many_lengths_of_one_form(device, rng, form):
    for _ in range(4 if is_emulated(device) else 12):
        FORMS[form].draw(rng, *any_lengths(rng)).check(device, rng)


def any_options(rng):
    options = {"causal": bool(rng.integers(2))}
    if rng.random() < 0.4:
        options["scale"] = pick(rng, [0.05, 0.25, -0.125, 0.0])
    if rng.random() < 0.4:
        options["score"] = pick(rng, ["30 * tanh(acc / 30)", "acc - abs(row - col) / (8 + 8 * head + batch)"])
    if rng.random() < 0.4:
        options["mask"] = pick(rng, MASKS[:6])
    return options


def any_form(rng, suits_hopper):
    sides = ["", "lengths", "packed", "packed lengths"]
    kv_heads, keys = pick(rng, [1, 1, 2, 3]), pick(rng, sides)
    if suits_hopper:
        kinds, layout = pick(rng, ["f16", "bf16"]), pick(rng, [heads_inside, lambda rank: ROWS])
        sizes, pages = [64, 128, 256, *(8 * rng.integers(1, 33, 3))], [8, 16, 40, 64, 128, 256]
    else:
        kind, layout = pick(rng, FLOATS), lambda rank: any_layout(rng, rank)
        kinds = " ".join([kind, pick(rng, [kind, kind, "e4m3"]), pick(rng, [kind, kind, "e4m3"])])
        sizes, pages = [1, 64, 255, 256, *rng.integers(1, 130, 5)], [1, 3, 16, 50, 64, 200]
    d = int(pick(rng, sizes))
    return Form(
        kinds,
        d,
        int(pick(rng, [d, d, pick(rng, sizes)])),
        (kv_heads * pick(rng, [1, 1, 2, 3, 4, 7]), kv_heads),
        pick(rng, sides),
        keys,
        pick(rng, pages) if "packed" not in keys and rng.random() < 0.4 else 0,
        layout,
        options=any_options(rng),
    )


@pytest.mark.draws(24, 24)
def test_random_forms(device, draw, rng, thorough):
    form = any_form(rng, suits_hopper=draw % 2)
    kinds = [pick(rng, [None, None, *FLOATS]) for _ in range(4)]
    for _ in range(3):
        call = form.draw(rng, *any_lengths(rng))
        call.forward(kinds[0]).check_every_routine(device)
        if not form.page:
            call.backward(rng, kinds).check_every_routine(device)


@pytest.mark.draws(3, 4)
def test_random_blueprints(device, draw, rng, thorough):
    call = replace(CAUSAL, d=[64, 128, 256, 80][draw % 4]).draw(rng, [290, 1, 64], [333, 520, 64])
    for case in call.forward(), call.backward(rng):
        case.check_random_blueprints(device, rng, 4)


@pytest.mark.only("driver")
@pytest.mark.parametrize("d, causal", [(64, False), (64, True), (128, False), (128, True), (256, True)])
def test_more_tiles_than_a_gpu_has_multiprocessors(device, rng, d, causal):
    if is_emulated(device):
        pytest.skip("an emulated GPU would take minutes")
    form = Form(d=d, heads=(12, 4), layouts=heads_inside, options={"causal": causal})
    form.draw(rng, [390] * 4, [450] * 4).check(device, rng)


@pytest.mark.parametrize("heads", [(71, 1), (130, 1), (64, 8)])
def test_large_groups_of_heads(device, rng, thorough, heads):
    for queries in 1, 3:
        replace(CAUSAL, heads=heads).draw(rng, [queries, 1], [200, 77]).check(device, rng)


# ---- Expressions ----

MASKS = [
    "row - col < 37",
    "col < 4 or abs(row - col) <= 50",
    "row // 48 == col // 48",
    "(row - col) % 3 == 0 and col != 64",
    "col <= max(row, 90 + batch)",
    "not (col > 20 * (head + 1) and col < row - 10)",
    "ahead = col - row; ahead * ahead > 4900",
    "acc > -0.3",
    "(200 - col) // -70 + 2",
    "where(head % 2, col >= 128, min(row, col) < 0.5 * 129)",
    "sin(col / 40) > 0.31 and sqrt(row - 60) < 9.3",
    "col < -1",
]


@pytest.mark.parametrize("mask", MASKS)
def test_tiles_are_skipped_only_where_a_mask_is_false(device, rng, thorough, mask):
    form = replace(CAUSAL, values=eighths, options={"mask": mask, "scale": 0.125})
    form.draw(rng, [300, 2, 140], [300, 400, 70]).check(device, rng)


SCORES = [
    "-abs(acc - 0.3) + round(acc + 0.001) + relu(acc + 0.3)",
    "exp(acc / 4) - log(acc * acc + 1) + sqrt(acc * acc + 2) * rsqrt(3 + sin(acc))",
    "tanh(acc) + erf(acc / 2) * cos(acc) + sigmoid(acc)",
    "silu(acc) - gelu(-acc) + gelu_tanh(acc / 2)",
    "min(acc, 0.7) + max(acc / 2, -0.3 - acc) + clamp(acc, -1.1, 0.9) + clamp(0.1, acc - 1, acc + 1.3)",
    "where(col % 2, acc, -2 * acc) + (acc > 0.3) * acc + (acc < 0.3 and acc) + (col % 3 or acc)",
    "x = abs(acc + 0.3) + 1; pow(x, 0.75) + pow(1.25, acc) - pow(x, 1 / x) + acc / x",
    "(acc + 0.001) % 0.75 + (acc + 0.001) // 1.5 + (col / 1024 + 5.0001) % (7 + tanh(acc))",
    "where(col <= row, acc, -inf)",
    "(row - col) / 64",
]


@pytest.mark.parametrize("kind", ["f32", "bf16"])
@pytest.mark.parametrize("score", SCORES)
def test_every_function_and_its_derivative(device, rng, thorough, score, kind):
    form = Form(kind, 16, heads=(2, 1), values=eighths, options={"score": score, "scale": 0.25})
    form.draw(rng, [40], [33]).check(device, rng)


def test_a_slope_that_is_not_finite_where_it_is_masked(device, rng, thorough):
    options = {"score": "sqrt(acc)", "mask": "acc > 0.01", "scale": 0.25}
    Form(d=16, values=eighths, options=options).draw(rng, [40], [70]).check(device, rng)


@pytest.mark.parametrize("side", ["lengths", "packed lengths"])
def test_inputs_along_each_axis(device, rng, thorough, side):
    def inputs(rng, shape):
        def along(axis, kind):
            own = [extent if other == axis else 1 for other, extent in enumerate(shape)]
            return exactly(rng.integers(0, 3, own[axis:]), kind, Layout(step=2, flips=(0,)))

        named = {
            "b": along(0, "i8"),
            "h": along(1, "f16"),
            "mine": along(2, "i64"),
            "theirs": along(3, "i32"),
        }
        return {"inputs": named | {"s": 0.5}}

    options = {"score": "acc * (s + h) + b * theirs", "mask": "mine != theirs"}
    Form(queries=side, keys=side, inputs=inputs, options=options).draw(rng, [70, 3], [9, 140]).check(
        device, rng
    )


def test_an_input_hides_head_and_batch(device, rng, thorough):
    options = {"score": "acc * head", "mask": "col != batch", "inputs": {"head": 0.5, "batch": 2}}
    Form(options=options).draw(rng, [5, 5], [9, 9]).check(device, rng)


# ---- Extreme values ----


@pytest.mark.parametrize("form", ["causal", "biased"])
@pytest.mark.parametrize("direction", [1, -1])
def test_scores_that_grow_along_the_keys(device, rng, form, direction):
    """Random scores almost never move a running maximum far."""
    call = FORMS[form].draw(rng, [66, 66], [700, 700])
    call.k[...] = wide(call.k) * np.linspace(1, 30, 700)[::direction, None]
    call.check(device, rng)


@pytest.mark.parametrize("queries", [1, 130])
def test_each_key_counts_once(device, rng, queries):
    """Every weight is 1 and v marks a key's place, so one key more or less is beyond any rounding."""
    keys = 2500 if queries == 1 else 400
    call = CAUSAL.draw(rng, [queries, queries], [keys, keys - 143])
    call.q[...], marks = 0, np.eye(32)[np.arange(keys) % 32]
    call.v[...] = np.where(np.isnan(wide(call.v)), np.nan, marks)
    (y, _), (lse, _) = call.oracle.forward()
    call.forward(wants=[(y, 1e-6 * y), (lse, 1e-5)]).check_every_routine(device)


def with_bias(rng, kind, bias):
    """Rows of `bias` serve in turn, on q and k whose products are 0."""
    form = BIASED if kind == "f32" else Form(kind, inputs=BIASED.inputs, options=BIASED.options)
    call = form.draw(rng, [len(bias)], [bias.shape[1]])
    call.q[...], call.options["inputs"]["bias"][...] = 0, bias
    return call


@pytest.fixture(params=["f32", "bf16"])
def biased_kind(request):
    if request.param != "f32":
        request.getfixturevalue("thorough")
    return request.param


def test_finite_scores_of_any_size(device, rng, biased_kind):
    lowest = float(np.finfo(np.float32).min)
    bias = np.repeat([[lowest], [-lowest], [1e12], [-1e12], [-1e30], [lowest], [lowest], [0], [1e12]], 200, 1)
    bias[5, 150:], bias[6, 170:], bias[7, :140], bias[8, :77] = 0, -lowest, -math.inf, -1e12
    call = with_bias(rng, biased_kind, bias)
    (y, _), (lse, _) = call.oracle.forward()
    call.forward(wants=[(y, 1e-5), (lse, 1e-6 * abs(lse))]).check_every_routine(device)


@pytest.mark.parametrize("scale", [2.0**40, -(2.0**40), 2.0**-140, 0.0])
def test_a_scale_of_any_size(device, rng, scale):
    """Products are exact and many of them tie, so the greatest share the weight evenly."""
    form = replace(CAUSAL, values=lambda rng, shape: rng.integers(-1, 2, shape))
    call = replace(form, options={"causal": True, "scale": scale * 1.25}).draw(rng, [40, 1], [200, 300])
    (y, _), (lse, _) = call.oracle.forward()
    call.forward(wants=[(y, 1e-5), (lse, 1e-6 * abs(lse) + 1e-6)]).check_every_routine(device)


def test_a_nan_counts_only_where_it_is_seen(device, rng, biased_kind):
    bias = np.zeros((4, 200))
    bias[0, 130] = bias[1, 130] = bias[2, :] = math.nan
    bias[3, :] = -math.inf
    call = with_bias(rng, biased_kind, bias)
    call.options["mask"][..., :2, 130], call.options["mask"][..., 2, :] = [True, False], False
    (y, _), _ = call.oracle.forward()
    assert np.isnan(y[:, :, 0]).all() and not np.isnan(y[:, :, 1]).any() and not y[:, :, 2:].any()
    call.check(device)
    call.options["mask"][..., 0, 130] = False
    Call(call.q, call.k, call.v, call.layouts, **call.options).check(device, rng)


def test_a_million_keys_are_as_accurate_as_a_few(device, rng):
    if is_emulated(device):
        pytest.skip("an emulated GPU would take minutes")
    k, v = exactly(rng.standard_normal((1, 1, 1 << 20, 4))), exactly(1 + rng.random((1, 1, 1 << 20, 4)))
    for invariant in False, True:
        call = Call(exactly(rng.standard_normal((1, 1, 3, 4)) / 4), k, v, batch_invariant=invariant)
        (y, _), (lse, _) = call.oracle.forward()
        call.forward(wants=[(y, 4e-6), (lse, 4e-6)]).check_every_routine(device)


# ---- Inputs that broke other libraries ----


def column(values, kind="f32"):
    return exactly(np.reshape(values, (1, 1, -1, 1)), kind)


def test_a_row_wholly_masked(device, thorough):
    mask = place(np.array([[True, True], [False, False]]))
    call = Call(column([1, 1]), column([1, 1]), column([2, 4]), mask=mask)
    results = call.forward().check(device) | call.backward(column([1, 1])).check(device)
    wants = {
        "y": [3, 0],
        "lse": [1 + math.log(2), -math.inf],
        "dq": [0, 0],
        "dk": [-0.5, 0.5],
        "dv": [0.5, 0.5],
    }
    for name, want in wants.items():
        assert_same(results[name].ravel(), np.array(want), 1e-6, name)


@pytest.mark.parametrize("want, keys", [([2.5, 3], 5), ([0, 0, 0, 1, 1.5], 2)])
def test_causal_meets_the_last_key_with_the_last_query(device, rng, want, keys):
    call = CAUSAL.draw(rng, [len(want)], [keys])
    call.q[...], call.v[...] = 0, np.arange(1, keys + 1)[:, None]
    for blueprint in (case := call.forward()).every_routine(device):
        assert (wide(case.check(device, blueprint)["y"]) == np.array(want)[:, None]).all()


def test_backward_with_one_key(device, rng, thorough):
    q, k, dy = (exactly(np.full((1, 1, 1, 16), value), "f16") for value in (4, -8, 1))
    call = Call(q, k, exactly(eighths(rng, q.shape), "f16"))
    for blueprint in call.forward().every_routine(device):
        results = call.forward().check(device, blueprint) | call.backward(dy).check(device, blueprint)
        for name, want in {"y": call.v, "dq": 0 * dy, "dk": 0 * dy, "dv": dy}.items():
            assert_same(results[name], want, note=name)


def test_backward_through_views(device, rng, thorough):
    whole = Form(d=64).draw(rng, [100, 100], [256, 256])
    call = Call(whole.q, whole.k[:, :, :128], whole.v[:, :, :128])
    transposed = exactly(eighths(rng, call.q.shape), "bf16", Layout("columns"))
    for dy in transposed, np.broadcast_to(exactly([1], "bf16"), call.q.shape):
        call.backward(dy).check_every_routine(device)


def test_keys_that_all_sequences_share(device, rng, thorough):
    one = Form().draw(rng, [70], [90])
    k, v = (np.broadcast_to(x, (3, *x.shape[1:])) for x in (one.k, one.v))
    Call(Form().draw(rng, [70] * 3, [1] * 3).q, k, v).check(device, rng)


def test_sequences_further_apart_than_32_bits_reach(device, rng, torch):
    """Five with a stride of 2^30, in memory that the CPU maps only where it is touched."""
    if not device.startswith(("cpu", "cuda")):
        pytest.skip("it needs 8 GiB of the device's memory")
    call = Form(d=64, options={"causal": True}).draw(rng, [9] * 5, [40] * 5)
    memory = torch.empty(4 * 2**30 + 2**16, dtype=torch.bfloat16, device=str(device))

    def spread(x, offset):
        values = torch.from_numpy(wide(x))
        return memory.as_strided(x.shape, (2**30, *values.stride()[1:]), offset * 2**13).copy_(values)

    for blueprint in (case := call.forward()).every_routine(device):
        q, k, v, out = (spread(x, i) for i, x in enumerate((call.q, call.k, call.v, case.options["out"])))
        tw.attention(q, k, v, causal=True, out=out, blueprint=blueprint)
        y, error = case.wants[0]
        assert_same(out.double().cpu().numpy(), y, error + 2.0**-8 * abs(y))


def test_more_sequences_than_a_grid_has(device):
    if is_emulated(device):
        pytest.skip("an emulated GPU would take minutes")
    values = np.arange(65537.0).reshape(-1, 1, 1, 1) % 251 + np.zeros(8)
    q, v, lengths = exactly(0 * values, "bf16"), exactly(values, "bf16"), i32([1] * len(values))
    call = Call(q, q, v, k_lengths=lengths)
    call.forward(wants=[(values, 0), (0 * values[..., 0], 1e-7)]).check_every_routine(device)


@pytest.mark.parametrize("q_lengths, k_lengths", [([], []), ([0, 0], [5, 5]), ([5, 5], [0, 0]), ([0], [0])])
def test_empty_shapes(device, rng, q_lengths, k_lengths):
    call = CAUSAL.draw(rng, q_lengths, k_lengths)
    for case in call.forward(), call.backward(rng):
        case.check(device)


def test_no_heads(device):
    q = tw.to_device(np.empty((2, 0, 5, 8), np.float32), device)
    assert tw.attention(q, q, q).shape == q.shape
