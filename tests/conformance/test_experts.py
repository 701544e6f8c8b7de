"""Mixtures of experts, by choices and by ends, against a plain loop in f64.

A routing is no part of a plan, so each test runs many through the same kernels."""

import numpy as np
import pytest
from test_gates import MIX, mixed, ones, placed
from test_quantized import ALL_GGUF, NAMES, weights

import tilewright as tw
from harness import (
    COLUMNS,
    ROWS,
    TYPES,
    Case,
    any_layout,
    assert_same,
    normal,
    pick,
    place,
    poisoned,
    small_integers,
    stored,
    wide,
)

smoke = pytest.mark.smoke


# ---- Routings ----


def routings(rng, tokens, top, experts):
    """Even, skewed, with unused experts and slots, all to one expert, and all to none."""
    shape, shares = (tokens, top), 1 / np.arange(1, experts + 1) ** 2
    few = rng.choice(experts, 2)
    yield rng.integers(0, experts, shape)
    yield rng.choice(rng.permutation(experts), shape, p=shares / shares.sum())
    yield rng.choice([-1, *few], shape)
    yield np.full(shape, experts - 1)
    yield np.full(shape, -1)


def ends_of(ids, experts):
    """Of the same choices sorted. Those of -1 become rows past the last end."""
    return np.cumsum(np.bincount(ids[ids >= 0], minlength=experts))


def choices_of(ends, rows):
    ids = np.searchsorted(ends, np.arange(rows), "right")
    return np.where(ids < len(ends), ids, -1)[:, None]


# ---- The plain loop ----


def by_loop(a, ids, n, row_of):
    """`row_of(x, expert, token, slot)` gives the result of a row that has an expert."""
    a, result = np.broadcast_to(wide(a), (*ids.shape, a.shape[-1])), np.zeros((*ids.shape, n))
    for (token, slot), expert in np.ndenumerate(ids):
        if expert >= 0:
            result[token, slot] = row_of(a[token, slot], expert, token, slot)
    return result


def products(a, b, ids):
    b = wide(b)
    return by_loop(a, ids, b.shape[-1], lambda x, expert, *_: x @ b[expert])


def combined(rows, kind):
    """The tests' sums of slots are exact in f32."""
    return wide(stored(rows, TYPES[kind])).sum(1)


def gradient_by_loop(a, b, ids, experts):
    a, b = (np.broadcast_to(wide(x), (*ids.shape, x.shape[-1])) for x in (a, b))
    return np.stack([a[ids == expert].T @ b[ids == expert] for expert in range(experts)])


def draw_of(rng, kind):
    return lambda *shape, layout=ROWS: place(small_integers(rng, shape, kind), layout)


def case_of(a, b, want, kind="f32", layout=ROWS, index="i32", **options):
    for name in options.keys() & {"choices", "ends"}:
        options[name] = place(np.asarray(options[name], TYPES[index]))
    return Case(tw.matmul, a, b, out=poisoned(want.shape, kind, layout), want=want, **options)


def check_every_routine(device, cases):
    cases = list(cases)
    for blueprint in cases[0].every_routine(device):
        for case in cases:
            case.check(device, blueprint)


# ---- Whole layers ----


@smoke
def test_a_gated_layer_in_two_calls(device, rng):
    tokens, top, experts, hidden, inner = 37, 3, 6, 64, 48
    x, p = normal(rng, (tokens, hidden), "bf16"), rng.random((tokens, top), np.float32)
    up, gate = normal(rng, (2, experts, inner, hidden), "bf16")
    down = normal(rng, (experts, hidden, inner), "bf16")
    for ids in routings(rng, tokens, top, experts):
        options = {"choices": ids, "device": device}
        h = tw.matmul(x[:, None], up.mT, gate=gate.mT, epilogue="silu(gate) * acc", **options)
        y = tw.matmul(h, down.mT, combine=True, epilogue="acc * p", inputs={"p": p}, **options)
        sums = products(x[:, None], gate.mT, ids)
        want = sums / (1 + np.exp(-sums)) * products(x[:, None], up.mT, ids)
        assert_same(h, want, np.abs(want) * 2**-7 + 2**-9)
        rows = products(h, down.mT, ids) * p[..., None]
        assert_same(y, rows.sum(1), np.abs(rows).sum(1) * 2**-7 + 2**-7)


@pytest.mark.parametrize("tokens, top", [(2, 3), (90, 2)])
def test_gated_choices_on_every_routine(device, rng, tokens, top):
    draw, experts, n, k = draw_of(rng, "bf16"), 3, 136, 72
    a, both = draw(tokens, 1, k), draw(experts, k, 2 * n, layout=COLUMNS)
    b, gate = both[..., n:], both[..., :n]

    def case(ids):
        want = mixed(products(a, b, ids), products(a, gate, ids))
        return case_of(a, b, want, gate=gate, choices=ids, epilogue=MIX)

    check_every_routine(device, map(case, routings(rng, tokens, top, experts)))


@pytest.mark.only("sim:sm_90")
def test_sorted_rows_are_multicast(device, rng):
    draw, tokens, top, experts, n, k = draw_of(rng, "bf16"), 90, 2, 3, 264, 72
    a, (b, gate) = draw(tokens, 1, k), (draw(experts, k, n, layout=COLUMNS) for _ in range(2))
    for ids in routings(rng, tokens, top, experts):
        want = mixed(products(a, b, ids), products(a, gate, ids))
        case = case_of(a, b, want, gate=gate, choices=ids, epilogue=MIX)
        case.check(device, "routine=specialized m=128 n=256 a.repack=1 a.multicast=2 b.multicast=1")


def test_combining_with_a_bias_for_each_expert_and_a_weight_for_each_slot(device, rng):
    """Tokens are as many as experts, and slots as columns, so no shape tells the inputs apart."""
    draw, tokens, top, k = draw_of(rng, "bf16"), 24, 8, 72
    a, b = draw(tokens, top, k), draw(tokens, k, top, layout=COLUMNS)
    bias, p = draw(tokens, top), draw(tokens, top)

    def case(ids):
        rows = by_loop(a, ids, top, lambda x, e, t, s: (x @ wide(b[e]) + wide(bias[e])) * wide(p[t, s]))
        options = {"epilogue": "(acc + bias) * p", "bias": bias, "inputs": {"p": p}}
        return case_of(a, b, combined(rows, "bf16"), "bf16", choices=ids, combine=True, **options)

    check_every_routine(device, map(case, routings(rng, tokens, top, tokens)))


def test_ends_on_every_routine(device, rng):
    draw, rows, experts = draw_of(rng, "f16"), 300, 7
    a, b = draw(rows, 88), draw(experts, 88, 72)

    def case(ids):
        ends = ends_of(ids, experts)
        return case_of(a, b, products(a[:, None], b, choices_of(ends, rows))[:, 0], ends=ends)

    check_every_routine(device, map(case, routings(rng, rows, 1, experts)))


def test_inputs_of_every_reach_coordinates_and_a_second_output(device, rng):
    draw, tokens, top, experts, n = draw_of(rng, "f32"), 45, 2, 4, 40
    a, b, c = draw(tokens, 1, 24), draw(experts, 24, n), draw(tokens, top, n)
    inputs = {"scale": draw(experts, 1, 1, 1), "token": draw(tokens, 1, n), "column": draw(n), "s": 3}
    scale, token, column, _ = inputs.values()
    options = {"epilogue": "acc * scale + token * s + column + c", "epilogue2": "acc + row * 100 + col"}
    for ids in routings(rng, tokens, top, experts):
        want = by_loop(
            a, ids, n, lambda x, e, t, s: x @ b[e] * scale[e, 0, 0] + token[t] * 3 + column + c[t, s]
        )
        want2 = by_loop(a, ids, n, lambda x, e, t, s: x @ b[e] + (t * top + s) * 100 + np.arange(n))
        outputs = {"out": c, "out2": poisoned(c.shape, "i32"), "want": want, "want2": want2}
        Case(tw.matmul, a, b, choices=place(ids), c=c, inputs=inputs, **options, **outputs).check(device)


@pytest.mark.draws(120, 3)
def test_random_shapes_layouts_and_blueprints(device, draw, rng):
    tokens, n, k = (pick(rng, [1, 2, 7, 16, 33, 64, 130, 300]) for _ in range(3))
    top, experts = pick(rng, [1, 2, 5]), pick(rng, [1, 3, 8, 70])
    kind = pick(rng, ["f32", "bf16", "bf16", "f16", "f64", "i8"])
    form = pick(rng, ["choices", "combine", "ends", "choices' gradient", "ends' gradient"])
    out_kind = "f64" if kind == "f64" else "i32" if kind == "i8" and form != "combine" else "f32"
    has_ends, has_gate = "ends" in form, "gradient" not in form and rng.random() < 0.4

    def layout(rank):
        return pick(rng, [ROWS, COLUMNS, any_layout(rng, rank)])

    def rows_of(width):
        shape = (tokens, width) if has_ends else (tokens, pick(rng, [1, top]), width)
        return draw_of(rng, kind)(*shape, layout=layout(len(shape)))

    a, dy = rows_of(k), rows_of(n)
    b, gate = (draw_of(rng, kind)(experts, k, n, layout=layout(3)) for _ in range(2))
    x, grad = (a[:, None], dy[:, None]) if has_ends else (a, dy)
    out_layout, index = layout(2 if form in ("combine", "ends") else 3), pick(rng, ["i32", "i64", "i16"])
    for turn, ids in enumerate(routings(rng, tokens, 1 if has_ends else top, experts)):
        options = {"ends": ends_of(ids, experts)} if has_ends else {"choices": ids}
        ids = choices_of(options["ends"], tokens) if has_ends else ids
        if "gradient" in form:
            want, options["experts"] = gradient_by_loop(x, grad, ids, experts), experts
        else:
            want = products(x, b, ids)
            if has_gate:
                want = want - 2 * products(x, gate, ids)
                options |= {"gate": gate, "epilogue": "acc - 2 * gate"}
            want, options["combine"] = want if form == "choices" else want.sum(1), form == "combine"
        case = case_of(a, dy if "gradient" in form else b, want, out_kind, out_layout, index, **options)
        case.check_random_blueprints(device, rng, 2 if device == "cpu" else int(turn == 1))


@pytest.mark.parametrize("format", [*NAMES, *ALL_GGUF])
def test_quantized_weights(device, rng, format, pytestconfig):
    if (
        device != "cpu"
        and format not in ("q4g128", "mxfp4", "Q6_K", "IQ3_XXS")
        and pytestconfig.getoption("effort") <= 1
    ):
        pytest.skip("each format is another kernel, so this one waits for --effort")
    tokens, top, experts, n, k = 3 if format == "mxfp4" else 40, 2, 3, 72, 256
    a = place(normal(rng, (tokens, 1, k), "bf16"))
    b, gate = (weights(rng, format, (experts, n, k), device).T for _ in range(2))
    values = [wide(tw.dequantize(x)) for x in (b, gate)]
    for ids in routings(rng, tokens, top, experts):
        want = products(a, values[0] - 2 * values[1], ids)
        bound = products(np.abs(wide(a)), np.abs(values[0]) + 2 * np.abs(values[1]), ids)
        options = {"gate": placed(gate), "choices": ids, "epilogue": "acc - 2 * gate"}
        for precision in ["exact", "fast"] if device == "cpu" else ["exact"]:
            case = case_of(a, placed(b), want, tolerance=bound * 2**-8, precision=precision, **options)
            case.check(device)


def test_the_data_gradient_of_quantized_weights(device, rng):
    dy, q = place(normal(rng, (20, 2, 72), "bf16")), weights(rng, "q4g128", (3, 72, 128), device)
    values = wide(tw.dequantize(q))
    for ids in routings(rng, 20, 2, 3):
        want, bound = products(dy, values, ids), products(np.abs(wide(dy)), np.abs(values), ids)
        case_of(dy, placed(q), want.sum(1), tolerance=bound.sum(1) * 2**-8, choices=ids, combine=True).check(
            device
        )


@pytest.mark.parametrize("routing", ["choices", "ends"])
def test_the_weights_gradient_on_every_routine(device, rng, routing):
    draw, tokens, top, experts = draw_of(rng, "bf16"), 150, 2 if routing == "choices" else 1, 4
    x, dy, c = draw(tokens, 1, 72), draw(tokens, top, 80), draw(experts, 72, 80)

    def case(ids):
        ends = ends_of(ids, experts)
        if routing == "choices":
            want = gradient_by_loop(x, dy, ids, experts) + wide(c)
            return case_of(x, dy, want, choices=ids, experts=experts, c=c)
        want = gradient_by_loop(x, dy, choices_of(ends, tokens), experts) + wide(c)
        return case_of(x[:, 0], dy[:, 0], want, ends=ends, experts=experts, c=c)

    check_every_routine(device, map(case, routings(rng, tokens, top, experts)))


@pytest.mark.parametrize("tokens, experts", [(30, 300), (4300, 3)])
def test_more_experts_or_choices_than_a_block_sorts_at_once(device, rng, tokens, experts):
    draw, ids = draw_of(rng, "f32"), rng.integers(-1, experts, (tokens, 2))
    a, b, keys = draw(tokens, 2, 8), draw(experts, 8, 8), "routine=tiled m=32 sort=1 band=3"
    case_of(a, b, products(a, b, ids), choices=ids, index="i64").check(device, keys * (device != "cpu"))


@pytest.mark.parametrize("tokens, n, k", [(0, 8, 8), (5, 0, 8), (5, 8, 0)])
def test_an_empty_side(device, rng, tokens, n, k):
    draw, ids = draw_of(rng, "f32"), rng.integers(-1, 3, (tokens, 2))
    a, want = draw(tokens, 2, k), np.zeros((tokens, 2, n)) + (ids >= 0)[..., None]
    case_of(a, draw(3, k, n), want, choices=ids, epilogue="acc + 1").check(device)
    case_of(a, draw(tokens, 2, n), np.zeros((3, k, n)), choices=ids, experts=3).check(device)


# ---- Inputs that broke other libraries ----


@pytest.mark.parametrize("sizes", [[2, 0, 3], [0, 0, 0]])
def test_an_empty_expert(device, sizes):
    x, want = place(ones(5, 8)), np.zeros((3, 8, 8)) + np.reshape(sizes, (3, 1, 1))
    case_of(x, x, want, ends=np.cumsum(sizes), experts=3).check(device)


def test_rows_past_the_last_group(device):
    x, w, has_expert = place(ones(8, 8)), place(ones(2, 8, 8)), np.arange(8)[:, None] < 5
    x[5:] = np.nan
    for b in w, w.mT:  # for y, and for dx
        case_of(x, b, ones(8, 8) * 8 * has_expert, ends=[2, 5]).check(device)
    case_of(x, x, ones(2, 8, 8) * [[[2]], [[3]]], ends=[2, 5], experts=2).check(device)


@pytest.mark.parametrize("unread", [0.5, np.nan])
def test_a_choice_of_minus_one(device, rng, unread):
    x, w = draw_of(rng, "f32")(1, 1, 8), place(np.float32([np.eye(8), np.full((8, 8), np.nan)]))
    options = {"epilogue": "acc * p", "inputs": {"p": place(np.float32([[0.5, unread]]))}}
    case_of(x, w, wide(x[0]) / 2, choices=[[0, -1]], combine=True, **options).check(device)


@pytest.mark.only("cpu", "sim", "cuda")
def test_rows_beyond_32_bit_offsets(device):
    rows, stride, top = 52430, 40960, 10
    if device.startswith("cuda"):
        torch = pytest.importorskip("torch")
        memory = torch.empty(rows * stride, dtype=torch.float16, device=device).view(rows, stride)
    else:
        memory = tw.DeviceArray((rows, stride), "f16", device)  # only the pages that are touched exist
    ids = np.full((rows, top), -1, np.int32)
    ids[-1] = np.arange(top)
    x, w = memory[:, None, :8], ones(top, 8, 8, dtype=np.float16) / 8
    x[-1] = 1
    ids, w = (
        torch.from_numpy(x).to(device) if device.startswith("cuda") else tw.to_device(x, device)
        for x in (ids, w)
    )
    assert tw.matmul(x, w, choices=ids, combine=True)[-2:].tolist() == [[0] * 8, [10] * 8]


# ---- Bad input ----


@pytest.mark.parametrize(
    "a, b, options, says",
    [
        ((4, 1, 8), (3, 7, 6), {"choices": (4, 2)}, r"\[3, 7, 6\]"),
        ((5, 1, 8), (3, 8, 6), {"choices": (4, 2)}, r"\[5, 1, 8\]"),
        ((4, 3, 8), (3, 8, 6), {"choices": (4, 2)}, r"\[4, 3, 8\]"),
        ((4, 8), (3, 8, 6), {"choices": (4, 2)}, r"\[4, 8\]"),
        ((4, 1, 8), (8, 6), {"choices": (4, 2)}, r"\[8, 6\]"),
        ((4, 1, 8), (3, 8, 6), {"choices": (4,)}, "choices"),
        ((4, 1, 8), (3, 8, 6), {"choices": ones(4, 2)}, "choices.*f32"),
        ((4, 1, 8), (0, 8, 6), {"choices": (4, 2)}, "experts"),
        ((4, 1, 8), (4097, 8, 1), {"choices": (4, 2)}, "4096"),
        ((4, 1, 8), (3, 8, 6), {"choices": (4, 2), "out": ones(4, 6)}, r"out is \[4, 6\]"),
        ((4, 1, 8), (3, 8, 6), {"choices": (4, 2), "bias": ones(4, 6)}, "bias"),
        ((4, 1, 8), (3, 8, 6), {"choices": (4, 2), "prologue_a": "-a"}, "prologue"),
        ((4, 1, 8), (3, 8, 6), {"choices": (4, 2), "ends": (3,)}, "choices and ends"),
        ((4, 1, 8), (3, 8, 6), {"choices": (4, 2), "combine": True, "out_dtype": "i32"}, "i32"),
        ((4, 1, 8), (3, 8, 6), {"choices": (4, 2), "combine": True, "epilogue2": "acc"}, "combine"),
        ((4, 1, 8), (4, 2, 6), {"choices": (4, 2), "experts": 0}, "experts is 0"),
        ((4, 1, 8), (4, 2, 6), {"choices": (4, 2), "experts": 2**32 + 3}, "experts is 4294967299"),
        ((4, 8), (3, 8, 6), {"ends": (2,)}, "ends"),
        ((4, 8), (3, 8, 6), {"ends": (3,), "combine": True}, "combine"),
        ((4, 8), (5, 6), {"ends": (3,), "experts": 3}, r"\[5, 6\]"),
        ((4, 8), (8, 6), {"combine": True}, "combine"),
        ((4, 8), (4, 6), {"experts": 3}, "needs choices or ends"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_arguments_that_disagree(device, a, b, options, says):
    options = {name: np.zeros(x, np.int32) if isinstance(x, tuple) else x for name, x in options.items()}
    with pytest.raises((TypeError, ValueError), match=says):
        tw.matmul(ones(*a), ones(*b), device=device, **options)


def refuses_or_gives(device, case, says):
    """The CPU sees the integers before it starts. Elsewhere the guard bands show that nothing strayed."""
    if device != "cpu":
        return case.check(device)
    with pytest.raises(ValueError, match=says):
        case.call(tw.matmul, lambda x: x)
    assert np.isnan(case.options["out"]).all()


@pytest.mark.parametrize("bad", [3, -2, 2**31, 2**32 + 1, -(2**63)])
def test_a_choice_out_of_range(device, rng, bad):
    draw, ids = draw_of(rng, "f32"), rng.integers(0, 3, (9, 2))
    a, b = draw(9, 2, 8), draw(3, 8, 8)
    want = products(a, b, ids)
    ids[4, 1], want[4, 1] = bad, np.nan
    options, says = {"choices": ids, "index": "i64"}, "choices.*3 experts"
    refuses_or_gives(device, case_of(a, b, want, **options), says)
    refuses_or_gives(device, case_of(a, b, want.sum(1), combine=True, **options), says)
    refuses_or_gives(device, case_of(a, a, np.full(b.shape, np.nan), experts=3, **options), says)


@pytest.mark.parametrize("ends", [[5, 2, 8], [-1, 2, 8], [2, 5, 9], [2, 2**31 - 1, 8], [-(2**31), 0, 0]])
def test_ends_that_fall_or_pass_the_rows(device, ends):
    x, w = place(ones(8, 8)), place(ones(3, 8, 8))
    refuses_or_gives(device, case_of(x, w, x * np.nan, ends=ends), r"ends\[")
    refuses_or_gives(device, case_of(x, x, w * np.nan, ends=ends, experts=3), r"ends\[")


# ---- Plans ----


@pytest.mark.only("cuda")
def test_one_captured_graph_serves_any_routing(device, rng, torch):
    tokens, top, experts, side = 200, 2, 6, 128
    x, (up, gate, down) = (
        small_integers(rng, (tokens, 1, side), "f16"),
        rng.integers(-1, 2, (3, experts, side, side)),
    )
    a, *stacks = (torch.tensor(values, device=device).half() for values in (x, up, gate, down))
    choices, graph = torch.zeros(tokens, top, dtype=torch.int32, device=device), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        h = tw.matmul(a, stacks[0].mT, gate=stacks[1].mT, choices=choices, epilogue="acc - 2 * gate")
        y = tw.matmul(h, stacks[2].mT, choices=choices, combine=True, out_dtype="f32")
    for ids in routings(rng, tokens, top, experts):
        choices.copy_(torch.from_numpy(ids))
        graph.replay()
        assert_same(y.cpu().numpy(), products(products(x, (up - 2 * gate).mT, ids), down.mT, ids).sum(1))


@pytest.mark.parametrize("experts, top, hidden, inner", [(128, 8, 2048, 768), (8, 2, 4096, 14336)])
def test_scratch_is_at_most_the_uncombined_output_and_64_mib(device, experts, top, hidden, inner):
    if not device.startswith(("cpu", "cuda", "sim:sm_90")):
        pytest.skip("more kernels to compile, for the same passes")
    tokens = 16384
    x, h = tw.Spec((tokens, 1, hidden), "bf16"), tw.Spec((tokens, top, inner), "bf16")
    up, down = (
        tw.Spec((experts, k, n), "bf16", (k * n, 1, k)) for k, n in ((hidden, inner), (inner, hidden))
    )
    options = {"choices": tw.Spec((tokens, top), "i32"), "device": device}
    first = tw.explain(tw.matmul, x, up, gate=up, epilogue="silu(gate) * acc", **options)
    second = tw.explain(tw.matmul, h, down, combine=True, **options)
    assert max(first.scratch_size, second.scratch_size) <= tokens * top * hidden * 2 + (64 << 20)


def test_a_tokens_bits_can_be_independent_of_the_others(device, rng):
    x, w, ids = (
        normal(rng, (90, 1, 600), "bf16"),
        normal(rng, (3, 40, 600), "bf16"),
        rng.integers(0, 3, (90, 2)),
    )
    options = {"combine": True, "batch_invariant": True, "out_dtype": "f32", "device": device}
    whole = tw.matmul(x, w.mT, choices=ids, **options)
    assert_same(tw.matmul(x[7:8], w.mT, choices=ids[7:8], **options), whole[7:8])


@pytest.mark.only("cpu")
@pytest.mark.parametrize("format", ["f32", "bf16", "q4g128"])
def test_the_same_bits_on_any_number_of_threads(device, rng, format):
    x, dy = normal(rng, (700, 1, 1280), "bf16"), normal(rng, (700, 2, 200), "bf16")
    w = normal(rng, (9, 200, 1280), "f32")
    w = tw.quantize(w, format).T if format == "q4g128" else w.astype(TYPES[format]).mT
    options = {"choices": list(routings(rng, 700, 2, 9))[1], "out_dtype": "f32", "precision": "fast"}
    results = []
    try:
        for threads in 1, 2, 7:
            tw.set_threads(threads)
            y = tw.matmul(x, w, gate=w, epilogue="silu(gate) * acc", combine=True, **options)
            results.append(y.tobytes() + tw.matmul(x, dy, experts=9, **options).tobytes())
    finally:
        tw.set_threads(0)
    assert len(set(results)) == 1


@pytest.mark.only("cpu")
def test_experts_of_many_blocks(device, rng):
    draw, ids = draw_of(rng, "f32"), rng.integers(-1, 3, (500, 4))
    a, b, p = draw(500, 1, 4), draw(3, 4, 4200), draw(500, 4)
    want = (products(a, b, ids) * wide(p)[..., None]).sum(1) + (ids >= 0).sum(1)[:, None] * np.arange(4200)
    case_of(a, b, want, choices=ids, combine=True, epilogue="acc * p + col", inputs={"p": p}).check(device)
