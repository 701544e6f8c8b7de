"""What generation asks of attention: lengths on the device, split keys, and bits that do not move."""

import re
from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from attention_cases import CAUSAL, FORMS, PACKED, PAGED, Call, Form, assert_same_bits, i32
from harness import assert_same, wide

GPUS = ("sim", "driver")

# ---- Split keys ----


@pytest.mark.only(*GPUS)
@pytest.mark.parametrize("form", ["causal", "packed", "paged"])
def test_any_split_of_the_keys(device, rng, form):
    """Some parts have no key, or only masked ones."""
    case = FORMS[form].draw(rng, [1, 2, 1, 0], [900, 130, 0, 40]).forward()
    for routine in case.every_routine(device):
        for split in 1, 2, 5, 37:
            case.check(device, f"{routine} split={split}")


def test_a_long_cache_that_is_nearly_empty(device, rng):
    for lengths in [1, 300], [0, 0], [4096, 4095]:
        CAUSAL.draw(rng, [1, 1], lengths, capacities=(1, 4096)).check(device)


# ---- Bits ----


def test_every_run_gives_the_same_bits(device, rng, thorough):
    for lengths in ([150, 70], [260, 70]), ([1, 1], [1500, 900]):
        call = CAUSAL.draw(rng, *lengths)
        for case in call.forward(), call.backward(rng):
            for blueprint in case.every_routine(device):
                first = case.run(device, blueprint)
                for _ in range(4):
                    for name, again in case.run(device, blueprint).items():
                        assert_same_bits(again, first[name])


@pytest.mark.only("cpu")
@pytest.mark.parametrize("kind", ["f32", "bf16"])
@pytest.mark.parametrize("lengths", [([500], [600]), ([1], [20000])])
def test_the_bits_do_not_depend_on_the_threads(device, rng, kind, lengths):
    call = replace(CAUSAL, kinds=kind, heads=(2, 1)).draw(rng, *lengths)
    try:
        for case in call.forward(), call.backward(rng):
            tw.set_threads(1)
            alone = case.run(device)
            for count in 2, 3, 16:
                tw.set_threads(count)
                for name, shared in case.run(device).items():
                    assert_same_bits(shared, alone[name])
    finally:
        tw.set_threads(0)


INVARIANT = {
    "causal": CAUSAL,
    "window": replace(CAUSAL, d=128, options={"causal": True, "mask": "row - col < 200"}),
    "f32": replace(
        CAUSAL, kinds="f32", d=64, heads=(2, 2), options={"causal": True, "score": "9 * tanh(acc)"}
    ),
}


@pytest.mark.parametrize("name", INVARIANT)
def test_a_querys_bits_are_the_same_in_prefill_and_decode(device, rng, name, request):
    """Scores grow, so that rows rescale, and at other keys than their neighbours do."""
    if name != "causal":
        request.getfixturevalue("thorough")
    form, n = INVARIANT[name], 600
    whole = form.draw(rng, [n], [n])
    whole.k[...] = wide(whole.k) * np.linspace(1, 12, n)[:, None]

    def run(blueprint, spans, capacity):
        """Each span of queries is a sequence, which has the keys up to its end."""
        part = form.draw(rng, [b - a for a, b in spans], [b for _, b in spans], (0, capacity))
        for i, (a, b) in enumerate(spans):
            part.q[i, :, : b - a] = whole.q[0, :, a:b]
            part.k[i, :, :b], part.v[i, :, :b] = whole.k[0, :, :b], whole.v[0, :, :b]
        call = Call(part.q, part.k, part.v, batch_invariant=True, **part.options)
        return call.forward(wants=()).run(device, blueprint)

    for blueprint in None, *whole.forward().every_routine(device)[: 0 if device == "cpu" else 1]:
        prefill = run(blueprint, [(0, n)], n)
        for spans, capacity in [
            ([(n - 1, n)], n),
            ([(256, 257)], 4096),
            ([(0, 1), (127, 128), (128, 129), (430, 431)], 512),
            ([(37, 200), (555, 560)], 700),
        ]:
            for key, got in run(blueprint, spans, capacity).items():
                for i, (a, b) in enumerate(spans):
                    assert_same_bits(got[i, :, : b - a], prefill[key][0, :, a:b])
    Call(whole.q, whole.k, whole.v, batch_invariant=True, **whole.options).check(device)


# ---- Bad lengths, starts and pages ----

# The form, the list, its entry and the bad value. The second of three sequences is the one that suffers.
BAD_ENTRIES = [
    (CAUSAL, "k_lengths", 1, 101),
    (CAUSAL, "k_lengths", 1, 2**31 - 1),
    (CAUSAL, "k_lengths", 1, -1),
    (CAUSAL, "q_lengths", 1, 41),
    (CAUSAL, "q_lengths", 1, -(2**31)),
    (PACKED, "k_lengths", 1, 99),
    (PACKED, "k_starts", 2, 2**31 - 1),
    (PACKED, "k_starts", 2, -5),
    (PACKED, "q_starts", 2, 2**30),
    (PAGED, "k_lengths", 1, 121),
    (PAGED, "pages", (1, 0), 16),
    (PAGED, "pages", (1, 1), 2**31 - 1),
    (PAGED, "pages", (1, 0), -2),
]


def spoil(rng, form, name, entry, value):
    """A good call's passes, whose list then changes."""
    call = form.draw(rng, [40, 20, 7], [100, 70, 50])
    cases = [call.forward()] + ([] if form.page else [call.backward(rng)])
    call.options[name][entry] = value
    return cases


@pytest.mark.parametrize("form, name, entry, value", BAD_ENTRIES)
def test_the_cpu_refuses_a_bad_entry_before_it_writes(rng, form, name, entry, value):
    for case in spoil(rng, form, name, entry, value):
        with pytest.raises(ValueError, match=rf"{name}\[1.* is {value}\b"):
            case.call(case.operation, lambda array: array)
        assert all(np.isnan(wide(output)).all() for output in case.outputs().values())


@pytest.mark.only(*GPUS)
@pytest.mark.parametrize("form, name, entry, value", BAD_ENTRIES)
def test_a_bad_entry_gives_nan_and_stays_inside_on_a_gpu(device, rng, form, name, entry, value):
    """A run fails if a byte outside the outputs changes, and the simulator checks what is read too."""
    forward, *backward = spoil(rng, form, name, entry, value)
    (want, error), _ = forward.wants
    for blueprint in forward.every_routine(device):
        y = wide(forward.run(device, blueprint)["y"])
        first, second = (y[:, :40], y[:, 40:60]) if form is PACKED else (y[0], y[1])
        assert np.isnan(second[:, : 20 if form is CAUSAL else None][:, -1]).all(), blueprint
        wanted, bound = (want[:, :40], error[:, :40]) if form is PACKED else (want[0], error[0])
        assert_same(first, wanted, bound + 2.0**-8 * abs(wanted), blueprint)
        for case in backward:
            case.run(device, blueprint)


def test_starts_that_do_not_begin_at_0(device, rng):
    case, _ = spoil(rng, PACKED, "q_starts", 0, 3)
    if device == "cpu":
        with pytest.raises(ValueError, match=r"q_starts\[0\] is 3"):
            case.run(device)
    else:
        for blueprint in case.every_routine(device):
            assert np.isnan(wide(case.run(device, blueprint)["y"][:, 3:40])).all()


# ---- One plan for every length ----


def kernels_in_cache():
    return int(re.search(r"kernels: (\d+)", tw.describe_cache())[1])


@pytest.mark.only(*GPUS)
@pytest.mark.parametrize("grows_by", ["lengths", "slicing", "joining"])
def test_nothing_is_compiled_after_the_first_token(device, grows_by, tmp_path, monkeypatch, request):
    """Planning compiles all that a run needs. The score's constant makes the kernels this test's own."""
    if not device.startswith("sim:sm_90") or grows_by != "joining":
        request.getfixturevalue("thorough")
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    options = {"causal": True, "score": f"acc * 1.{len(grows_by)}{ord(grows_by[0])}", "device": device}

    def plan(n):
        rows = n if grows_by == "joining" else 4200
        k = tw.Spec((1, 2, 4200 if grows_by == "lengths" else n, 64), "bf16", (rows * 128, rows * 64, 64, 1))
        lengths = {"k_lengths": i32([n])} if grows_by == "lengths" else {}
        tw.explain(tw.attention, tw.Spec((1, 8, 1, 64), "bf16"), k, k, **lengths, **options)

    plan(11)
    first = kernels_in_cache()
    for n in range(12, 4108):
        plan(n)
    assert kernels_in_cache() == first > 0


@pytest.mark.only("cuda")
@pytest.mark.parametrize("page", [0, 64])
def test_one_graph_serves_every_length(device, rng, torch, page):
    form = Form(d=128, heads=(8, 2), keys="lengths", page=page, options={"causal": True})

    def draw(lengths):
        call = form.draw(rng, [1, 1], lengths, capacities=(1, 4096))
        lists = {name: torch.tensor(x) for name, x in call.options.items() if name != "causal"}
        return call, lists | {name: torch.tensor(wide(getattr(call, name))).bfloat16() for name in "qkv"}

    call, tensors = draw([1, 1])
    held = {name: x.to(str(device)) for name, x in tensors.items()}
    for blueprint in None, *call.forward().every_routine(device):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = tw.attention(**held, causal=True, blueprint=blueprint)
        for lengths in [4096, 1], [0, 129], [1000, 3333]:
            call, tensors = draw(lengths)
            for name, x in tensors.items():
                held[name].copy_(x)
            graph.replay()
            (want, error), _ = call.oracle.forward()
            assert_same(y.double().cpu().numpy(), want, error + 2.0**-8 * abs(want))


# ---- Tuning ----


class EnoughError(Exception):
    pass


@pytest.mark.parametrize("form, backward", [("packed", False), ("paged", False), ("causal", True)])
def test_candidates_agree_and_the_winner_is_used(
    device, rng, thorough, form, backward, tmp_path, monkeypatch
):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    call, trials = FORMS[form].draw(rng, [70, 20], [300, 90]), []
    case = call.backward(rng) if backward else call.forward()

    def note(trial):
        trials.append(trial)
        if trial.tried == min(4, trial.total):
            raise EnoughError

    def tune(*arguments, **options):
        tw.tune(case.operation, *arguments, **options, device=device, seconds=600, progress=note)

    try:
        with pytest.raises(EnoughError):
            case.call(tune, lambda array: array)
        assert [trial.failure for trial in trials] == [None] * len(trials)
        assert "stored result of tuning" in str(case.explain(device))
        case.check(device)
    finally:
        tw.clear_cache("tuning")
