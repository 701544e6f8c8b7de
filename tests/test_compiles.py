"""Every routine compiles cleanly for every chip, with no GPU, and the shared pieces are portable C."""

import ctypes
import multiprocessing
import re
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

import sass
import tilewright as tw
from tilewright import Spec

ARCHS = [75, 80, 86, 89, 90, 100, 120]


def matmul(a, b=None, m=4096, n=4096, k=4096, **options):
    return tw.matmul, (Spec((m, k), a), Spec((n, k), b or a).T), options


def quantized(format, m, n=4096, k=4096, kind="bf16", **options):
    size = tw._core.quantized_size((format, (n, k), False))
    return tw.matmul, (Spec((m, k), kind), tw.Quantized(Spec((size,), "u8"), format, (n, k)).T), options


def gradient(format, m, n=4096, k=4096, kind="bf16", **options):
    weights = quantized(format, m, k, n)[1][1]
    return tw.matmul, (Spec((m, k), kind), weights.T), options


def experts(tokens, format=None, count=128, top=8, n=768, k=2048, gated=True, **options):
    """The first product of a layer, or else the second."""
    weights = Spec((count, n, k), "bf16").transpose(0, 2, 1)
    if format:
        size = tw._core.quantized_size((format, (count, n, k), False))
        weights = tw.Quantized(Spec((size,), "u8"), format, (count, n, k)).T
    if gated:
        options |= {"gate": weights, "epilogue": SWIGLU}
    else:
        options |= {"combine": True, "epilogue": "acc * p", "inputs": {"p": Spec((tokens, top), "f32")}}
    options["choices"] = Spec((tokens, top), "i64")
    return tw.matmul, (Spec((tokens, 1 if gated else top, k), "bf16"), weights), options


def images(count, channels, side):
    return Spec((count, side, side, channels), "f16").transpose(0, 3, 1, 2)


BIAS, RESIDUAL = Spec((4096,), "f16"), Spec((4096, 4096), "f16")
SWIGLU = "silu(gate) * acc"
SOFTMAX, LAYER_NORM = "e = exp(x - amax(x)); e / sum(e)", "d = x - mean(x); d * rsqrt(mean(d * d))"
Q, KV, LSE = Spec((4, 32, 2048, 128), "f16"), Spec((4, 8, 2048, 128), "f16"), Spec((4, 32, 2048), "f32")
POOL = Spec((2048, 8, 16, 128), "e4m3")
PROBLEMS = {
    "bf16": matmul("bf16"),
    "f16-transposed": (tw.matmul, (RESIDUAL.T, RESIDUAL), {}),
    "fused": matmul("f16", bias=BIAS, c=RESIDUAL, epilogue="gelu(acc + bias) + c"),
    "two-outputs": matmul("f16", bias=BIAS, epilogue="silu(acc + bias)", epilogue2="acc + bias"),
    "rotary": matmul(
        "f16", epilogue="t = row * pow(1e4, col // 2 / -64); acc * (col % 2 and sin(t) or cos(t))"
    ),
    "f32": matmul("f32"),
    "tf32": matmul("f32", precision="tf32"),
    "f64": matmul("f64", m=2048, n=2048),
    "fp8": matmul("e4m3", "e5m2"),
    "int8": matmul("u8", "i8"),
    "split": matmul("f32", precision="split"),
    "no-terms": matmul("f16", k=0, bias=BIAS),
    "int32": matmul("i32", m=512, n=512),
    "decode": matmul("bf16", m=4),
    "deep": matmul("f16", m=128, n=128, k=131072),
    "ragged": matmul("f16", m=1001, n=1003, k=999),
    "int4-decode": quantized("q4g128 order=tiles", 4),
    "int4-prefill": quantized("q4g128 order=tiles", 2048),
    "Q4_K": quantized("Q4_K", 64),
    "Q4_K-in-loader": quantized("Q4_K", 64, batch_invariant=True),
    "nf4-gradient": gradient("nf4 order=tiles", 2048),
    "nf4-short-gradient": gradient("nf4 order=tiles", 512),
    "gated": matmul("f16", gate=RESIDUAL.T, epilogue=SWIGLU),
    "gated-ragged": matmul("f16", m=300, n=14336, gate=Spec((14336, 4096), "f16").T, epilogue=SWIGLU),
    "experts-prefill": experts(4096),
    "experts-combine": experts(4096, n=2048, k=768, gated=False),
    "experts-int4": experts(2, "q4g128 order=tiles"),
    "experts-weight": (tw.matmul, (RESIDUAL, RESIDUAL), {"ends": Spec((8,), "i32"), "experts": 8}),
    "conv": (tw.conv, (images(64, 128, 28), images(128, 128, 3)), {"padding": 1}),
    "conv-stem": (tw.conv, (images(64, 3, 224), images(64, 3, 7)), {"padding": 3, "stride": 2}),
    "conv-depthwise": (tw.conv, (images(64, 192, 28), images(192, 1, 7)), {"padding": 3, "groups": 192}),
    "conv-groups": (tw.conv, (images(64, 256, 28), images(256, 8, 3)), {"padding": 1, "groups": 32}),
    "conv-phases": (
        tw.conv_backward_data,
        (images(64, 256, 14), images(256, 256, 3), (64, 256, 28, 28)),
        {"stride": 2, "padding": 1},
    ),
    "conv-weight": (
        tw.conv_backward_weight,
        (images(64, 128, 30), images(64, 128, 28), (128, 128, 3, 3)),
        {},
    ),
    "map": (tw.evaluate, ("silu(x) * y", {"x": RESIDUAL, "y": RESIDUAL}), {}),
    "rows-norm": (tw.evaluate, (LAYER_NORM, {"x": RESIDUAL}), {}),
    **{
        f"rows-few-of-{n}": (
            tw.evaluate,
            (f"{LAYER_NORM} * w + b + g", dict.fromkeys("xwbg", Spec((2, n), "bf16"))),
            {},
        )
        for n in (4096, 8191)
    },
    "rows-logits": (tw.evaluate, (SOFTMAX, {"x": Spec((4, 128256), "f32")}), {}),
    "take": (tw.take, (RESIDUAL, Spec((4096,), "i64")), {}),
    "take-Q4_K": (tw.take, (quantized("Q4_K", 1)[1][1].T, Spec((4096,), "i32")), {}),
    "put-cache": (tw.put, (RESIDUAL, Spec((64,), "i32"), BIAS), {}),
    "put-many": (tw.put, (RESIDUAL, Spec((4096,), "i64"), RESIDUAL), {}),
    "top-k-router": (tw.top_k, (Spec((4096, 256), "bf16"), 8), {}),
    "top-k-sampler": (tw.top_k, (Spec((4, 128256), "f32"), 64), {}),
    "top-k-f64": (tw.top_k, (Spec((4, 128256), "f64"), 64), {}),
    "attention": (tw.attention, (Q, KV, KV), {"causal": True}),
    "attention-decode": (
        tw.attention,
        (Spec((8, 32, 1, 128), "bf16"), POOL, POOL),
        {"pages": Spec((8, 256), "i32"), "k_lengths": Spec((8,), "i32")},
    ),
    "attention-backward": (tw.attention_backward, (Q, Q, KV, KV, Q, LSE), {"causal": True}),
}
ON_EVERY_CHIP = {"bf16", "fp8", "int8", "decode", "conv", "attention"}
QUICK = {("bf16", 90), ("decode", 90), ("fused", 80), ("f16-transposed", 75)}
# The dense 64 x 128 x 64 tile has 168 registers there, and keeps one word on the stack during its main loop.
KNOWN_SPILLS = {("Q4_K", 100): ["8 bytes stack frame, 4 bytes spill stores, 4 bytes spill loads"]}


def explain(problem, device, **forced):
    operation, arguments, options = PROBLEMS[problem]
    return tw.explain(operation, *arguments, **options, device=device, **forced)


def firsts_by_routine(problem, device):
    """The best candidate of each routine that could serve, the default first."""
    firsts = {}
    for candidate in explain(problem, device).candidates:
        firsts.setdefault(re.search(r"routine=(\w+)", candidate)[1], candidate)
    return firsts


def complaints(log):
    """ptxas numbers its notes on a serialized wgmma or an ignored setmaxnreg from C7500."""
    assert "spill stores" in log
    return [
        line for line in log.splitlines() if re.search(r"warning|\(C75\d\d\)|\b[1-9]\d* bytes spill", line)
    ]


@pytest.mark.parametrize(
    "problem, arch",
    [
        pytest.param(problem, arch, marks=[] if (problem, arch) in QUICK else pytest.mark.slow)
        for arch in ARCHS
        for problem in PROBLEMS
    ],
)
def test_no_spill_and_no_warning(problem, arch, pytestconfig):
    if arch in (86, 89) and problem not in ON_EVERY_CHIP and pytestconfig.getoption("effort") <= 1:
        pytest.skip("sm_80 and sm_120 stand for this chip, unless --effort is above 1")
    device = f"offline:sm_{arch}"
    for blueprint in firsts_by_routine(problem, device).values():
        found = complaints(explain(problem, device, blueprint=blueprint).compiler_log)
        if found and [line.lstrip("ptxas .") for line in found] == KNOWN_SPILLS.get((problem, arch)):
            pytest.xfail(found[0])
        assert not found, blueprint


@pytest.mark.slow
@pytest.mark.parametrize("length", [128, 768, 8192, 32768, 50257, 131072, 10**7])
def test_a_row_stays_in_registers(length):
    """An array that a compiler indexes at run time goes to the stack, which takes ten times as long."""
    for expression in SOFTMAX, LAYER_NORM:
        plan = tw.explain(tw.evaluate, expression, {"x": Spec((64, length), "bf16")}, device="offline:sm_90")
        assert set(re.findall(r"(\d+) bytes stack frame", plan.compiler_log)) == {"0"}


@pytest.mark.slow
@pytest.mark.parametrize("problem", PROBLEMS)
def test_no_wgmma_is_serialized(problem):
    """What .ci/checks/nvrtc12.sh asks of an older compiler, whose register counts differ."""
    assert not [line for line in complaints(explain(problem, "offline:sm_90").compiler_log) if "C75" in line]


def compile_main_loops(kind, k):
    unsplit = {"blueprint": "routine=skinny split=1"}
    calls = [matmul(kind, m=4, k=k, **unsplit), matmul(kind, k=k, blueprint="routine=specialized split=1")]
    for format in ("q8", "q4g128", "Q4_K") if kind != "e4m3" else ():
        calls += [quantized(f"{format} order=tiles", m, k=k, kind=kind, **unsplit) for m in (4, 256)]
        calls.append(quantized(f"{format} order=tiles", 4, 1, 128 * k, kind, blueprint="routine=skinny"))
    if kind != "e4m3" and k == 4096:
        calls.append(quantized("mxfp4 order=tiles", 16, 28672, kind=kind, **unsplit))
        calls.append(quantized("mxfp4 order=tiles", 2048, kind=kind, blueprint="routine=specialized swap=1"))
    calls += [PROBLEMS["conv-phases"]] if kind == "f16" else []
    calls += [PROBLEMS["attention"], PROBLEMS["attention-backward"]] if (kind, k) == ("f16", 4096) else []
    for operation, arguments, options in calls:
        tw.explain(operation, *arguments, **options, out_dtype="f32", device="offline:sm_90")


@pytest.mark.slow
@pytest.mark.parametrize("k", [4096, 2**17 + 256])
@pytest.mark.parametrize("kind", ["f16", "bf16", "e4m3"])
def test_no_register_of_a_running_wgmma_is_used(kind, k, tmp_path, monkeypatch):
    """The machine code comes from the cache, which only a new process fills with every kernel."""
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(compile_main_loops, kind, k).result()
    multiplying = 0
    for entry in tmp_path.rglob("*.kernel"):
        _, magic, rest = entry.read_bytes().partition(b"\x7fELF")
        entry.write_bytes(magic + rest)
        listing = sass.disassemble(entry)
        multiplying += bool(sass.WGMMA.search(listing))
        assert sass.hazards(listing) == []
    assert multiplying >= 2


@pytest.mark.slow
@pytest.mark.parametrize("arch", ARCHS)
def test_any_nvrtc_serves_any_chip(arch):
    """What .ci/checks/nvrtc12.sh asks of the oldest, which knows no chip after sm_90, nor fp8 on sm_89."""
    operation, arguments, _ = matmul("e4m3", m=256, n=256)
    options = {"c": Spec((256, 256), "e4m3"), "out_dtype": "e4m3", "device": f"offline:sm_{arch}"}
    assert "error" not in tw.explain(operation, *arguments, **options).compiler_log


DEQUANTIZE = """
#include <tilewright.h>
const char *dequantize_on(const char *name) {
    static _Alignas(16) char codes[8192], values[16384];
    const int64_t shape[] = {64, 128};
    tw_tensor from = {codes, .rank = 2, .shape = shape, .format = "q4g128 order=tiles"};
    tw_quantize_args args = {&from, &(tw_tensor){values, TW_BF16, 2, shape}};
    if (!tw_device_find(name, &args.device) && !tw_quantized_size(&from, &from.size)) tw_dequantize(&args);
    return tw_last_error();
}"""


@pytest.fixture(scope="module")
def dequantize_on(tmp_path_factory):
    root, caller = Path(__file__).parents[1], tmp_path_factory.mktemp("caller") / "caller.so"
    flags = [f"-I{root}/include", f"-L{root}/build", f"-Wl,-rpath,{root}/build", "-ltilewright"]
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", caller, *flags]
    subprocess.run(command, input=DEQUANTIZE, text=True, check=True)
    function = ctypes.CDLL(caller).dequantize_on
    function.restype = ctypes.c_char_p
    return function


@pytest.mark.slow
@pytest.mark.parametrize("arch", ARCHS)
def test_the_quantizer_compiles(arch, dequantize_on, tmp_path, monkeypatch):
    """It has no plan, so C calls it on a device that can only refuse the launch."""
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    assert b"only plans and compiles" in dequantize_on(f"offline:sm_{arch}".encode())
    assert list(tmp_path.glob("cache/*.kernel"))


@pytest.mark.parametrize("routine", ["specialized", "skinny", "tiled"])
def test_a_long_epilogue_is_compiled_once_and_a_short_one_inlined(routine):
    """ptxas reports on each function. A copy for each of a thread's sums would take it minutes."""

    def log(gelus):
        operation, arguments, _ = matmul("bf16")
        options = {"epilogue": "gelu(" * gelus + "acc" + ")" * gelus, "blueprint": f"routine={routine}"}
        return tw.explain(
            operation, *arguments, out_dtype="f32", **options, device="offline:sm_90"
        ).compiler_log

    assert "put_out_value" in log(10) and not complaints(log(10))
    assert "put_out_value" not in log(1)


def plan_of(problem, device="offline:sm_90"):
    operation, arguments, options = problem
    return tw.explain(operation, *arguments, **options, device=device)


@pytest.mark.slow
def test_only_many_rows_have_weights_decoded_into_bounded_scratch():
    assert plan_of(PROBLEMS["nf4-gradient"]).scratch_size == 4096 * 4096 * 2
    assert plan_of(PROBLEMS["nf4-short-gradient"]).scratch_size == 0
    assert plan_of(PROBLEMS["int4-prefill"]).scratch_size == 0
    assert plan_of(gradient("nf4 order=tiles", 1024, k=2**17)).scratch_size <= 2**26
    assert plan_of(gradient("nf4 order=tiles", 2048, k=2**17)).scratch_size == 2**30
    assert plan_of(gradient("nf4 order=tiles", 2048, batch_invariant=True)).scratch_size == 0
    assert plan_of(experts(4096, "q4g128", count=256)).scratch_size < 2**28


@pytest.mark.slow
@pytest.mark.parametrize("batch, keys, split", [(1, 128, 1), (1, 640, 10), (1, 1024, 16), (8, 1024, 1)])
def test_a_decode_step_splits_its_keys_where_processors_would_idle(batch, keys, split):
    cache = Spec((batch, 8, keys, 128), "bf16")
    plan = plan_of((tw.attention, (Spec((batch, 32, 1, 128), "bf16"), cache, cache), {}))
    assert f"split={split}" in plan.blueprint.split()


@pytest.mark.slow
def test_explain_says_what_would_be_faster():
    def advice(*arguments, **options):
        return re.findall(r"With (.*) it would take", str(plan_of(quantized(*arguments, **options))))

    assert advice("Q4_K", 64) == ["the weights repacked in order=tiles"]
    assert advice("q4g128 order=tiles", 2048, kind="f32") == ["bf16 activations"]
    assert advice("q4g128 order=tiles", 2048, kind="f32", precision="fast") == []
    assert advice("q4g128 order=tiles", 4) == []


def test_a_spill_and_a_serialized_wgmma_would_be_noticed():
    assert not complaints("ptxas . 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads")
    assert complaints("ptxas . 40 bytes stack frame, 40 bytes spill stores, 40 bytes spill loads")
    assert complaints("ptxas info : (C7510) Potential Performance Loss\n0 bytes spill stores")


@pytest.mark.slow
def test_the_problems_reach_every_routine():
    with pytest.raises(ValueError, match="must be one of") as refusal:
        explain("bf16", "offline:sm_90", blueprint="routine=none")
    reached = {routine for problem in PROBLEMS for routine in firsts_by_routine(problem, "offline:sm_90")}
    assert reached == set(str(refusal.value).partition("one of ")[2].split(", "))


STRICT = (
    "-fsyntax-only -pedantic-errors -Werror -Wno-constant-logical-operand -Wno-tautological-compare".split()
)
LANGUAGES = {
    "opencl": "clang -x cl -cl-std=CL1.2 -Xclang -cl-ext=-all".split(),
    "sim:sm_90": "clang -x c -std=c11 -DARCH=90".split(),
}


@pytest.mark.slow
@pytest.mark.parametrize("device", LANGUAGES)
@pytest.mark.parametrize(
    "problem", ["fused", "deep", "Q4_K", "Q4_K-in-loader", "conv", "conv-depthwise", "attention-decode"]
)
def test_the_shared_pieces_are_standard(problem, device):
    """OpenCL C 1.2 with no extension (so without f64 or half), and C11."""
    start = '#line 1 "prelude"\n'
    _, *sources = explain(problem, device).source.split(start)
    assert sources
    for source in sources:
        subprocess.run([*LANGUAGES[device], *STRICT, "-"], input=source, text=True, check=True)
