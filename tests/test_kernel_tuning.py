"""Tuning users' kernels over their candidates."""

import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw

# Candidates differ in speed alone, but for FAULT. `mark` shows which ran, well within the tolerance.
# The longest DELAY takes tens of milliseconds on any device, which outlasts the pauses of a busy machine.
SOURCE = """
FN void pick(SHARED u8 *shared, tensor x, tensor at, tensor y, tensor mark) {
    const int i = block_id(0) * THREADS + thread_id();
    f32 value = load_f32(x, load_i64(at, i) - 1000000);
    ROLLED(turn, i ? 0 : DELAY) UNROLLED(j, 256) value = value * 0.5f + value * 0.5f;
    store_f32(y, i, load_f32(y, i) * KEPT + value + FAULT);
    if (i == 0) store_f32(mark, 0, 1000 + NUMBER);
}
"""
COUNT = 64


def kernel_of(*changes):
    usual = {"WIDTH": 16, "DELAY": 0, "KEPT": 0, "FAULT": 0}
    constants = [usual | {"NUMBER": i} | change for i, change in enumerate(changes)]
    return tw.kernel(SOURCE, "pick", threads=lambda c: c["WIDTH"], constants=constants)


def call_of(device="cpu", count=COUNT):
    """Small random numbers in place of `at` would lead far out of bounds."""
    x, at = np.arange(count, dtype=np.float32), np.arange(count, dtype=np.int32)[::-1] + 1000000
    out = np.zeros(count, np.float32), np.zeros(1, np.float32)
    return (x, at), {"out": out, "blocks": lambda c: count // c["THREADS"], "device": device}


def number_launched(kernel, **call):
    inputs, options = call_of(**call)
    y, mark = kernel(*inputs, **options)
    np.testing.assert_array_equal(y, inputs[0][::-1])
    return mark[0] - 1000


def slow_then_fast():
    return kernel_of({"DELAY": 20000}, {"WIDTH": 32})


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    tw.clear_cache()


@pytest.mark.only("cpu", "driver", "sim:sm_90")
@pytest.mark.parametrize("is_resident", [False, True])
def test_the_fastest_right_candidate_serves_from_then_on(device, is_resident):
    pick = kernel_of({"DELAY": 60000}, {"FAULT": 9}, {"WIDTH": 4096}, {"WIDTH": 32})
    assert number_launched(pick, device=device) == 0
    inputs, options = call_of(device)
    if is_resident:
        inputs = [tw.to_device(array, device) for array in inputs]
        options["out"] = tuple(tw.to_device(array, device) for array in options["out"])
    tuning = tw.tune(pick, *inputs, **options)
    assert not any((out.numpy() if is_resident else out).any() for out in options["out"])
    first, wrong, refused, last = (trial.failure for trial in tuning.trials)
    assert first is last is None and "wrong result: output 0" in wrong and "threads is 4096" in refused
    assert tuning.blueprint.startswith("candidate=3 threads=32 shared_bytes=0 blocks=2 WIDTH=32 DELAY=0")
    assert tuning.seconds < tuning.default_seconds
    assert number_launched(pick, device=device) == 3


def test_a_result_is_listed_and_serves_only_its_own_call_in_any_process(tmp_path):
    inputs, options = call_of()
    tw.tune(slow_then_fast(), *inputs, **options)
    assert "call kernel pick; input 0 f32 [64]" in tw.describe_cache()
    assert "\ncandidate=1 threads=32" in tw.describe_cache()
    later = (
        f"import runpy; t = runpy.run_path({__file__!r}); print(t['number_launched'](t['slow_then_fast']()))"
    )
    assert float(subprocess.run([sys.executable, "-c", later], capture_output=True, check=True).stdout) == 1
    assert number_launched(slow_then_fast(), count=2 * COUNT) == 0
    assert number_launched(kernel_of({"DELAY": 20000}, {"WIDTH": 32}, {})) == 0

    (file,) = tmp_path.glob("*.tuning")
    file.write_text(file.read_text().replace("candidate=1", "candidate=7"))
    assert float(subprocess.run([sys.executable, "-c", later], capture_output=True, check=True).stdout) == 0


def test_outputs_that_hold_the_result_hide_no_fault():
    """The second candidate leaves half of y as it was, and the third adds to it."""
    pick = kernel_of({}, {"WIDTH": 32}, {"KEPT": 1})
    inputs, options = call_of()
    pick(*inputs, **options)
    tuning = tw.tune(pick, *inputs, **options | {"blocks": lambda c: 4 if c["THREADS"] == 16 else 1})
    assert ["wrong result" in (trial.failure or "") for trial in tuning.trials] == [False, True, True]


APPEND = """FN void append(SHARED u8 *shared, tensor count, tensor list) {
    store_i64(list, atomic_add_u32((GLOBAL u32 *)count.data, 1), 1000000 + ERROR);
}"""


def test_integer_outputs_are_fresh_at_each_launch_and_must_agree_exactly():
    """The simulator would report a second launch on the same count."""
    append = tw.kernel(APPEND, "append", threads=4, constants=[{"ERROR": 0}, {"ERROR": 1}])
    out = np.zeros(1, np.uint32), np.zeros(4, np.int32)
    first, second = tw.tune(append, out=out, blocks=1, device="sim:sm_90").trials
    assert first.failure is None and "holds 1000001" in second.failure


def test_what_cannot_be_tuned_is_refused():
    one = tw.kernel("FN void one(SHARED u8 *shared, tensor y) { store_i64(y, 0, 1); }", "one", threads=1)
    for out, options, error, words in [
        (np.ones(1, np.int32), {}, ValueError, "changes no output"),
        (np.zeros(1, np.int32), {"blocks": 0}, ValueError, "no blocks"),
        (np.zeros(1, np.int32), {"memory": 1}, MemoryError, "its budget is 1"),
        (tw.Spec((1,), "i32"), {}, TypeError, "Spec"),
    ]:
        with pytest.raises(error, match=words):
            tw.tune(one, out=out, **{"blocks": 1} | options)
    assert "tuning results: 0" in tw.describe_cache()
    with pytest.raises(ZeroDivisionError):
        tw.tune(one, out=np.zeros(1, np.int32), blocks=1, progress=lambda trial: 1 / 0)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_small_update_in_place_hides_no_fault(dtype):
    """The second candidate stops halfway, the third takes each step twice, and the last only rounds twice."""
    source = """FN void descend(SHARED u8 *shared, tensor gradient, tensor w) {
        const int i = block_id(0) * THREADS + thread_id();
        ROLLED(turn, i < END ? TURNS : 0) store_f32(w, i, load_f32(w, i) - RATE * load_f32(gradient, i));
    }"""
    ways = [(64, 1, 0.004), (32, 1, 0.004), (64, 2, 0.004), (64, 2, 0.002)]
    constants = [{"END": end, "TURNS": turns, "RATE": np.float32(rate)} for end, turns, rate in ways]
    descend = tw.kernel(source, "descend", threads=64, constants=constants)
    tuning = tw.tune(descend, np.ones(64, dtype), out=np.linspace(2, 4, 64, dtype=dtype), blocks=1)
    assert ["wrong result" in (trial.failure or "") for trial in tuning.trials] == [False, True, True, False]
