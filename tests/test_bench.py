"""The benchmark harness, on small rows on the CPU. No speed is asserted."""

import importlib
import json
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")

ROOT = Path(__file__).parents[1]
MATMUL = """group,name,a,b,out,batch,m,n,k,layout,epilogue
plain,batch,f32,f32,f32,3,33,20,17,tn,
fused,gelu,f32,f32,f32,1,33,20,17,nt,gelu(acc + bias) * residual
"""
CONV = """group,name,pass,dtype,n,c_in,c_out,size,kernel,stride,pad,dilation,groups,epilogue
forward,line,forward,f32,2,4,6,19,3,2,1,1,2,relu(acc + bias + residual)
backward,data,data,f32,2,4,6,9x8,3x3,2,1,1,1,
backward,weight,weight,f32,2,4,6,9x8,3x3,1,2,2,1,
"""
ROWS = """group,name,function,dtype,rows,cols
rows,rms,rms_norm,bf16,5,96
rows,layer,layer_norm,f16,5,96
rows,softmax,softmax,f32,5,96
rows,argmax,argmax,f32,1,960
rows,sum,sum,f32,1,8000000
"""
EXPERTS = """group,name,experts,top,hidden,ffn,tokens,dtype,weights
layer,layer,5,2,64,48,9,bf16,
gated,gated,,,64,48,9,f32,
"""
KERNELS = """group,name,example,a,b,out,batch,m,n,k,layout,epilogue,threads,side,depth,stages
gelu,gelu,gelu,f16,,f16,,,1000,,,,,,,
tiles,tiles,tile_product,f16,f16,f16,1,70,64,40,nn,,64,64,16,2
"""
ATTENTION = """group,name,pass,dtype,batch,heads,kv_heads,queries,keys,d,form,page
prefill,causal,forward,bf16,2,4,2,40,40,16,causal,
prefill,paged,forward,f16,2,4,2,3,40,16,causal,16
expression,window,forward,f32,1,2,2,50,1100,16,window,
expression,softcap,forward,f32,1,2,1,40,40,16,softcap,
backward,gradients,backward,bf16,2,4,2,40,50,16,full,
"""


def run(*arguments):
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=200, check=True).stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "table", [MATMUL, CONV, ROWS, ATTENTION, EXPERTS], ids=["matmul", "conv", "rows", "attention", "experts"]
)
def test_every_row_gets_a_ratio_and_a_refusal_stops_nothing(table, tmp_path):
    path, output = tmp_path / "rows-cpu.csv", tmp_path / "results.json"
    path.write_text(table)
    run("bench", path, "--rounds", 1, "--blueprint", "nonsense=1", "-o", output)
    results = json.loads(output.read_text())["results"]
    assert len(results) == table.count("\n") - 1
    tables = run("bench.report", output)
    for result in results:
        assert list(result["errors"]) == ["nonsense=1"]
        assert f"| {result['peer_us'] / result['us']:.2f} | {result['peer']}" in tables
        assert bool(result["copy_us"]) == (result["row"]["name"] == "sum")


@pytest.mark.slow
def test_a_device_that_pytorch_lacks_is_raced_on_every_kind_of_row(tmp_path):
    products, convolutions, output = tmp_path / "products.csv", tmp_path / "convs.csv", tmp_path / "out.json"
    products.write_text(MATMUL + "quantized,q4_k,f16,Q4_K,f16,1,1,16,256,nt,\n")
    convolutions.write_text(CONV)
    options = ["--device", "sim:generic", "--rounds", 1, "--candidates", 1, "-o", output]
    run("bench", f"{products},{convolutions}", "gelu", "q4_k", "forward", *options)
    results = json.loads(output.read_text())["results"]
    assert [(len(x["variants"]), x["errors"]) for x in results] == [(2, {})] * 3


@pytest.mark.slow
def test_the_examples_of_kernels_are_raced(tmp_path):
    path, output = tmp_path / "kernels.csv", tmp_path / "results.json"
    path.write_text(KERNELS)
    run("bench", path, "--device", "sim:generic", "--rounds", 1, "-o", output)
    results = json.loads(output.read_text())["results"]
    assert [(x["us"] > 0 < x["peer_us"], x["errors"]) for x in results] == [(True, {})] * 2


def test_a_result_that_is_not_written_on_such_a_device_is_caught(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from bench import contest, rows

    row = next(row for row in rows.read_table("matmul-cpu", 0) if row["name"] == "one-64")
    race = contest.Contest(contest.make_case(row, rows.Settings("sim:generic")), lambda *_: None)
    race.case.ours(race.resident_sets[0])()  # what an earlier contender leaves behind
    with pytest.raises(ArithmeticError, match="4096 of 4096 elements"):
        race.enter_resident("idle", lambda _: lambda: None, 1)


@pytest.mark.slow
def test_new_kernels_are_timed():
    assert "a new call takes" in run("bench.compile_time", "--device", "cpu", "--side", 256)


@pytest.mark.parametrize("wrong", [float("nan"), 0.01])
def test_one_wrong_element_is_caught(wrong, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from bench import contest, rows

    row = next(row for row in rows.read_table("matmul-cpu", 0) if row["name"] == "one-64")
    race = contest.Contest(contest.make_case(row, rows.Settings("cpu")), lambda *_: None)
    result = race.expected.float()
    race.check(result, 1)
    result[5, 7] += wrong
    with pytest.raises(ArithmeticError, match=r"1 of 4096 elements, first at \[5, 7\]"):
        race.check(result, 1)


def test_only_a_sound_peer_that_does_the_same_job_gives_a_ratio(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from bench import contest, report, rows

    row = next(row for row in rows.read_table("matmul-cpu", 0) if row["name"] == "one-64")
    race = contest.Contest(contest.make_case(row, rows.Settings("cpu")), lambda *_: None)
    monkeypatch.setattr(contest.clocks, "race", lambda times, *_, **__: times)

    def result(peers, **errors):
        made = report.Result(row, errors=errors)
        race.race({"default": 10.0} | peers, set(peers), made)
        return made

    dense = {"dense a": 30.0, "dense b": 40.0}
    assert result(dense | {"int4": 14.0}).ratio == 1.4
    assert result(dense | {"int4": 90.0}).ratio is None
    assert result(dense).ratio is None and "3.00 times as long" in result(dense).rivals()
    assert result({"avx512": 50.0}, amx="crashed").ratio is None


@pytest.mark.parametrize("table", ["census", "census-cpu"])
def test_a_census_follows_its_seed_and_every_row_can_be_run(table, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from bench import contest, rows

    first, again, other = (rows.read_table(table, seed) for seed in (0, 0, 1))
    assert first == again and len({row["name"] for row in first + other}) > 1.9 * len(first)
    convs = [row for row in first if "pass" in row]
    assert len({(row["pass"], row["channels"]) for row in convs}) == 6
    for row in first:
        case = contest.make_case(row, rows.Settings("cpu"))
        case.device = pytest.importorskip("torch").device("meta")
        operands = case.empty()
        assert case.product(operands["a"], operands["b"], None).shape == operands["out"].shape, row


def test_the_planner_chooses_well_on_samples_that_the_fit_did_not_see(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    model, samples = (importlib.import_module(f"bench.fit.{name}") for name in ("model", "samples"))
    held_out, seen = samples.read(samples.HELD_OUT), [x.row for x in samples.read(samples.TRAINING)]
    assert not any(x.row in seen for x in held_out)
    timings = model.Timings(held_out)
    regrets = timings.regrets(model.built_in_coefficients())
    is_real = [
        held_out[i].row["group"] not in ("product", "convolution") for i in timings.samples[timings.starts]
    ]
    real, odd = regrets[is_real], regrets[[not x for x in is_real]]
    assert len(real) > 120 and statistics.geometric_mean(real) < 1.06 and max(real) < 1.6
    assert len(odd) > 120 and statistics.geometric_mean(odd) < 1.09 and max(odd) < 1.8
    assert statistics.geometric_mean(timings.us / timings.best_us[timings.rows]) > 1.15, "any choice would do"


@pytest.mark.slow
def test_a_model_on_the_cpu_gets_a_ratio():
    for name in ("torchvision", "transformers"):
        pytest.importorskip(name)
    lines = run("bench.models", "cpu-mobilenet-*-f32", "--small", "--batch", 2, "--rounds", 1).splitlines()
    assert len(lines) == 4 and lines[-1].startswith("f32")


@pytest.mark.parametrize("factor", [0, -1, 2, float("nan")])
def test_a_wrong_gradient_is_caught_however_small_it_is(factor, monkeypatch):
    pytest.importorskip("torchvision")
    monkeypatch.syspath_prepend(ROOT)
    from bench import models, networks

    workload = networks.for_cpu("efficientnet_b0", trains=True, is_f32=True, batch=2, small=True)
    workload.agreement = networks.Workload.agreement  # the wider limits of 16 bits
    gradients = models.make_step(workload, ours=False, compiled=False)
    results = []
    expected = models.first_outcome(workload, lambda: results.extend(gradients()) or results)
    assert models.compare(expected, expected) == {"difference": 0, "worst_tensor": 0}
    results[0] *= factor
    with pytest.raises(ArithmeticError, match="WRONG RESULT"):
        models.compare(models.first_outcome(workload, lambda: results), expected)


FAULTY = """
import os, sys, time
from bench import __main__, case, contest
contest.COMPILE_SECONDS = 8
ours = case.Case.ours
faults = {"crash": os.abort, "hang": lambda: time.sleep(99)}
case.Case.ours = lambda self, operands: faults.get(self.row["name"]) or ours(self, operands)
sys.exit(__main__.main())
"""


@pytest.mark.slow
def test_a_crash_or_a_hang_loses_only_its_row(tmp_path):
    path, output = tmp_path / "rows-cpu.csv", tmp_path / "results.json"
    rows = [f"plain,{name},f32,f32,f32,1,8,8,8,nn," for name in ("crash", "hang", "sound")]
    path.write_text("\n".join([MATMUL.splitlines()[0], *rows]))
    command = [sys.executable, "-c", FAULTY, path, "--rounds", "1", "-o", output]
    assert subprocess.run(command, cwd=ROOT, capture_output=True, timeout=200).returncode == 1
    crash, hang, sound = json.loads(output.read_text())["results"]
    assert "crashed" in crash["errors"]["default"] and "hung" in hang["errors"]["default"]
    assert crash["peer_us"] and hang["peer_us"] and sound["us"]
