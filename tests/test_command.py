"""The tilewright command, run as a user runs it. TILEWRIGHT_BUILD names another build folder than build/."""

import gzip
import io
import itertools
import os
import pickle
import pty
import resource
import subprocess
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from harness import assert_same, exact_product, is_emulated, small_integers

COMMAND = Path(__file__).parents[1] / os.environ.get("TILEWRIGHT_BUILD", "build") / "tilewright"
A, B = np.arange(6, dtype=np.float32).reshape(2, 3), np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", A)
    np.save("b.npy", B)


def run(*words, **options):
    done = subprocess.run([COMMAND, *words], capture_output=True, text=True, errors="replace", **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def refusal(*words, **options):
    """The message. The folder must be as it was."""
    Path("c.npy").write_text("an earlier result")
    before = sorted(os.listdir())
    done = subprocess.run([COMMAND, *words], capture_output=True, text=True, errors="replace", **options)
    assert (done.returncode, done.stdout) == (1, "") and done.stderr.startswith("tilewright: "), done.stderr
    assert Path("c.npy").read_text() == "an earlier result" and sorted(os.listdir()) == before
    return done.stderr


def result(*words):
    run(*words, "-o", "c.npy")
    return np.load("c.npy")


def saved(array, version=None):
    np.lib.format.write_array(file := io.BytesIO(), np.asanyarray(array), version)
    return file.getvalue()


def with_header(text, data=b""):
    return b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text.encode() + data


def test_a_working_gpu_is_not_called_unavailable():
    mock = COMMAND.parent / "tests" / "c" / "mock_cuda"
    listing = run(
        "devices", env=os.environ | {"LD_LIBRARY_PATH": str(mock), "TILEWRIGHT_NVRTC_DIR": str(mock)}
    )
    assert "cuda:0" in listing and "cuda is not available" not in listing
    assert "(best is cuda:0)" in listing


def test_each_missing_driver_comes_with_what_to_install(tmp_path):
    hiding = ["CUDA_VISIBLE_DEVICES", "OCL_ICD_VENDORS", "VK_DRIVER_FILES", "VK_ICD_FILENAMES"]
    environment = os.environ | dict.fromkeys(hiding, str(tmp_path / "none")) | {"OCL_ICD_FILENAMES": ""}
    cpu, *missing, best = run("devices", env=environment).splitlines()
    assert cpu.startswith("cpu ") and best == "(best is cpu)"
    assert [line.split()[0] for line in missing] == ["(cuda", "(vulkan", "(opencl", "(webgpu"]
    assert all("install" in line or "nvidia-smi" in line for line in missing), missing


def test_the_best_device_is_never_an_imitation():
    real = [device for device in tw.devices()[1:] if not is_emulated(device)]
    assert tw.Device("best") == [*real, "cpu"][0]
    assert f"on {tw.Device('best')}" in run("matmul", "a.npy", "b.npy", "--device", "best", "--time")


def test_devices_version_and_help():
    listing = run("devices")
    listed = [line.split()[0] for line in listing.splitlines() if line[:1] not in "( "]
    # WebGPU's library is among Python's packages, which the command finds only once it is installed there.
    assert listed == [device for device in tw.devices() if device in listed or "webgpu" not in device]
    assert "cuda" in listing and "opencl" in listing
    assert run("--version") == f"tilewright {tw.__version__}\n"
    assert all(word in run("--help") for word in ("tilewright top-k", "--epilogue", "--seconds", "--stride"))
    assert run("help") == run("-h")


@pytest.mark.parametrize(
    "verb, has, lacks",
    [
        ("matmul", "--prologue-a", "--stride"),
        ("conv", "--stride", "--prologue-a"),
        ("evaluate", "--expression2", "--epilogue"),
        ("take", "--threads", "--input"),
        ("put", "--time", "--type"),
        ("top-k", "--output2", "--show"),
        ("explain", "--stride", "--seconds"),
        ("explain take", "--show", "--stride"),
        ("tune", "--seconds", "--output "),
        ("check", "--device", "--threads"),
        ("devices", "best", "--"),
        ("cache", "clear", "--"),
    ],
)
def test_help_for_each_verb(verb, has, lacks):
    text = run("help", *verb.split())
    assert text == run(*verb.split(), "--help") and text.startswith(f"usage: tilewright {verb.split()[0]}")
    options = text.replace("only --time", "")
    assert has in options and lacks not in options


def test_stored_quantized_operands(rng):
    w, x = rng.standard_normal((2, 6, 64), np.float32), small_integers(rng, (3, 64), "f16")
    q = tw.quantize(w, "q4g128 group=32")
    table = tw.quantize(w[0], "nf4")
    for name, tensor in [("w", q), ("wt", q.T), ("table", table)]:
        tw.save_quantized(f"{name}.twq", tensor)
    np.save("x.npy", x), np.save("i.npy", np.int32([5, 0]))
    for word in ("w.twq:t", "wt.twq"):
        got = result("matmul", "x.npy", word)
        assert got.dtype == np.float16
        assert_same(got, tw.matmul(x, q.T))
    assert_same(result("matmul", "wt.twq:t", "w.twq:t").view(ml_dtypes.bfloat16), tw.matmul(q, q.T))
    assert_same(result("take", "table.twq", "i.npy"), tw.dequantize(table)[[5, 0]])
    assert "put needs a plain table" in refusal("put", "table.twq", "i.npy", "x.npy", "-o", "c.npy")
    Path("cut.twq").write_bytes(Path("w.twq").read_bytes()[:-1])
    assert "cut.twq" in refusal("matmul", "x.npy", "cut.twq:t", "-o", "c.npy")


@pytest.mark.parametrize(
    "a, b",
    [
        ("f32:1x256", "Q4_K:256x40:t"),
        ("bf16:3x256", "iq2_xxs:2x256x40:t"),
        ("f16:3x40", "Q3_K order=tiles:40x256"),
        ("e4m3:3x32", "MXFP4:32x40:t"),
        ("fp8-block rows=1:3x70", "codes=i4 group=16:70x0:t"),
        ("u8:3x70", "i8:70x9:t"),
    ],
)
def test_timing_on_shapes_alone(a, b):
    assert "GFLOP/s on cpu" in run("matmul", a, b, "--time", "--threads", "1")


def test_threads():
    def most_threads(count):
        words = ["matmul", "f32:512x512", "f32:512x512", "--time", "--threads", str(count)]
        seen = 0
        with subprocess.Popen([COMMAND, *words], stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                seen = max(seen, len(os.listdir(f"/proc/{process.pid}/task")))
                time.sleep(0.01)
        assert process.returncode == 0
        return seen

    assert most_threads(3) - most_threads(1) >= 2


def test_matmul_with_an_epilogue(device):
    np.save("bias.npy", np.float32([1, 2, -40, 4]))
    np.save("two.npy", 2)
    inputs = ["--input", "bias=bias.npy", "--input", "s=0.5", "--input=two=two.npy", "--input", "n=-3"]
    c = result(
        "matmul",
        "a.npy",
        "b.npy",
        "--device",
        device,
        "--epilogue",
        "relu(acc + bias) * s + two * n",
        *inputs,
    )
    assert c.dtype == np.float32
    assert_same(c, np.maximum(A @ B + [1, 2, -40, 4], 0) / 2 - 6)


def test_prologues_types_and_time():
    words = [
        "--prologue-a",
        "-a",
        "--prologue-b",
        "b + 1",
        "--type",
        "i16",
        "--batch-invariant",
        "--precision",
        "tf32",
    ]
    c = result("matmul", "a.npy", "b.npy", *words)
    assert c.dtype == np.int16
    assert_same(c, -A @ (B + 1))
    assert "GFLOP/s on cpu" in run("matmul", "a.npy", "b.npy", "--time")


def test_every_pass_of_a_convolution(rng):
    x, w = small_integers(rng, (2, 4, 7, 8), "f32"), small_integers(rng, (6, 2, 3, 2), "f32")
    geometry = {"stride": 2, "dilation": (1, 2), "padding": ((0, 1), 2), "groups": 2}
    words = ["--stride", "2", "--dilation", "1,2", "--padding", "0:1,2", "--groups", "2"]
    y = tw.conv(x, w, **geometry)
    for name, array in {"x": x, "w": w, "y": y}.items():
        np.save(name, array)
    for more, want in {
        "x.npy w.npy": y,
        "y.npy w.npy --pass transposed --output-padding 0,1": tw.conv_transpose(
            y, w, output_padding=(0, 1), **geometry
        ),
        "y.npy w.npy --pass backward-data --shape 2x4x7x8": tw.conv_backward_data(y, w, x.shape, **geometry),
        "x.npy y.npy --pass backward-weight --shape 6x2x3x2": tw.conv_backward_weight(
            x, y, w.shape, **geometry
        ),
    }.items():
        assert_same(result("conv", *more.split(), *words), want)
    assert result("conv", "x.npy", "w.npy", "--groups", "2", "--padding", "same").shape == (2, 6, 7, 8)


def test_evaluate(device):
    words = ["m = amax(x); (x - m) * s", "--input", "x=a.npy", "--input", "s=2", "--device", device]
    second = ["--expression2", "m", "--output2", "m.npy", "--type2", "i16"]
    assert_same(result("evaluate", *words, "--axis", "-2", *second), 2 * (A - A.max(0)))
    assert np.load("m.npy").dtype == np.int16 and np.load("m.npy").tolist() == [3, 4, 5]


def test_a_fill_a_cast_and_a_single_number():
    assert_same(result("evaluate", "row * 3 + col", "--shape", "2x3"), A)
    assert result("evaluate", "x", "--input", "x=a.npy", "--type", "f16").dtype == np.float16
    np.save("v.npy", A[1])
    run("evaluate", "--input", "x=v.npy", "-o", "c.npy", "--", "-sum(x)")
    assert np.load("c.npy").tolist() == -12
    assert " us on cpu" in run("evaluate", "sum(x)", "--input", "x=a.npy", "--time")


def test_top_k_take_and_put(device):
    assert_same(result("top-k", "a.npy", "2", "--output2", "i.npy", "--device", device), A[:, :0:-1])
    assert np.load("i.npy").tolist() == [[2, 1], [2, 1]]
    np.save("table.npy", np.asfortranarray(B))
    assert_same(result("take", "table.npy", "i.npy", "--device", device), B[np.load("i.npy")])
    np.save("row.npy", -B[1])
    assert_same(
        result("put", "table.npy", "i.npy", "row.npy", "--device", device), B[[0, 1, 1]] * [[1], [-1], [-1]]
    )
    assert_same(np.load("table.npy"), B)


@pytest.mark.parametrize(
    "line",
    [
        "evaluate sum(x) --input x=f32:9x99",
        "take f16:9x8 i32:5",
        "put f16:9x8 i32:5 f32:8",
        "top-k f32:9x99 4",
    ],
)
def test_rows_are_explained_and_tuned(line):
    assert run("explain", *line.split()).strip()
    assert "us tuned" in run("tune", *line.split(), "--seconds", "0.2")


FORMS = {
    "Fortran order": (np.asfortranarray(A), None),
    "Fortran order in a batch": (np.asfortranarray([A, -A]), None),
    "big-endian": (A.astype(">f4"), None),
    "big-endian integers": (A.astype(">i8"), None),
    "half": (A.astype(np.float16), None),
    "big-endian halves in Fortran order": (np.asfortranarray(A.astype(">f2")), (3, 0)),
    "version 2": (A, (2, 0)),
    "version 3": (A, (3, 0)),
    "booleans": (A > 1, None),
    "bytes": (A.astype(np.uint8), None),
    "a vector": (A[1], None),
    "empty": (A[:0], None),
}


@pytest.mark.parametrize("form", FORMS)
def test_files_as_numpy_saves_them(form):
    Path("é ü:1.npy").write_bytes(saved(*FORMS[form]))
    assert_same(result("matmul", "é ü:1.npy", "b.npy"), exact_product(FORMS[form][0], B))


@pytest.mark.parametrize("scale", [np.float64(2), np.array(2, ">i4"), np.array([2], np.uint8)], ids=repr)
def test_inputs_as_numpy_saves_them(scale):
    np.save("s é=1.npy", scale)
    np.save("mask.npy", np.asfortranarray(A @ B > 25))
    inputs = ["--input", "s=s é=1.npy", "--input", "mask=mask.npy", "--epilogue", "where(mask, acc * s, -1)"]
    run("matmul", "a.npy", "b.npy", *inputs, "-o", "résultat 1.npy")
    assert_same(np.load("résultat 1.npy"), np.where(A @ B > 25, 2 * A @ B, -1))


def test_a_header_from_another_writer():
    Path("-a").write_bytes(with_header('{"shape":(2L,3L),"fortran_order":False,"descr":"f4"}', A.tobytes()))
    run("matmul", "-o", "c.npy", "--", "-a", "b.npy")
    assert_same(np.load("c.npy"), A @ B)


def test_a_result_with_no_axes():
    np.save("v.npy", A[1])
    assert_same(result("matmul", "v.npy", "v.npy"), np.array(50.0))


@pytest.mark.parametrize(
    "name, dtype",
    [("bf16", ml_dtypes.bfloat16), ("e4m3", ml_dtypes.float8_e4m3fn), ("e2m3", ml_dtypes.float6_e2m3fn)],
)
def test_types_that_numpy_saves_as_plain_bytes(name, dtype):
    np.save("a.npy", A.astype(dtype))
    assert name in refusal("matmul", "a.npy", "b.npy", "-o", "c.npy").partition("names no type")[2]
    assert_same(result("matmul", f"{name}:a.npy", "b.npy", "--type", "bf16").view(ml_dtypes.bfloat16), A @ B)


def test_an_e5m2_file_names_its_type():
    np.save("a.npy", A.astype(ml_dtypes.float8_e5m2))
    for word in ("a.npy", "e5m2:a.npy"):
        assert_same(result("matmul", word, "b.npy"), A @ B)
    assert "not e4m3" in refusal("matmul", "e4m3:a.npy", "b.npy", "-o", "c.npy")


def test_pipes():
    done = subprocess.run(
        [COMMAND, "matmul", "/dev/stdin", "b.npy", "-o", "/dev/fd/1", "--time"],
        input=saved(A),
        capture_output=True,
        check=True,
    )
    assert_same(np.load(io.BytesIO(done.stdout)), A @ B)
    assert b"GFLOP/s" in done.stderr


def zipped(array):
    np.savez(file := io.BytesIO(), array)
    return file.getvalue()


BAD_FILES = {
    "empty": b"",
    "text": b"1,2,3\n4,5,6\n",
    ".npz": zipped(A),
    "gzip": gzip.compress(saved(A)),
    "a pickle": pickle.dumps(A),
    "pickled": saved(A.astype(object)),
    "records": saved(np.zeros(3, [("é", "f4")]), (3, 0)),
    "'<c8'": saved(A.astype(np.complex64)),
    "'<U1'": saved([["x"]]),
    "version 4": b"\x93NUMPY\4\0" + saved(A)[8:],
    "lacks 'shape'": with_header("{'descr': '<f4', 'fortran_order': False}"),
    "damaged": with_header("{'descr': '<f4', 'fortran_order': False, 'shape': (-2, 3)}"),
    "too large": with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {2**40, 2**40}}}"),
    "cut short": with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {2**20, 2**30}}}"),
    "more than 32 axes": saved(np.ones([1] * 33)),
    "rank 0": saved(1.0),
    "must match": saved(A.T),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_with_the_cause(cause):
    Path("bad.npy").write_bytes(BAD_FILES[cause])
    message = refusal("matmul", "bad.npy", "b.npy", "-o", "c.npy")
    assert "bad.npy" in message and cause in message


def test_a_file_cut_anywhere():
    for size in [3, 6, 7, 9, 40, 127, 128, 151]:
        Path("cut.npy").write_bytes(saved(A)[:size])
        assert "cut.npy: the file is cut short" in refusal("matmul", "cut.npy", "b.npy", "-o", "c.npy")


@pytest.mark.parametrize(
    "line, says",
    [
        ("multiply", "no command 'multiply'"),
        ("matmul a.npy -o c.npy", "two operands"),
        ("evaluate x y -o c.npy", "one operand, so 'y' is one too many"),
        ("evaluate x+y --input x=a.npy --input y=b.npy -o c.npy", "does not broadcast"),
        ("evaluate x --input x=a.npy --axis last -o c.npy", "--axis is 'last'"),
        ("evaluate x --input x=a.npy --output2 d.npy -o c.npy", "needs --expression2"),
        ("evaluate x --input x=a.npy --expression2 x -o c.npy", "--output2"),
        ("take b.npy a.npy -o c.npy", "integer type"),
        ("take b.npy a.npy --epilogue acc -o c.npy", "does not go with"),
        ("put b.npy a.npy -o c.npy", "three operands"),
        ("top-k a.npy 4 -o c.npy", "k is 4"),
        ("matmul a.npy b.npy c.npy", "'c.npy' is one too many"),
        ("matmul a.npy b.npy", "-o"),
        ("matmul a.npy b.npy -o", "needs a value"),
        ("matmul a.npy missing.npy -o c.npy", "missing.npy: No such file"),
        ("matmul a.npy . -o c.npy", ".: Is a directory"),
        ("matmul a.npy b.npy -o nowhere/c.npy", "cannot write nowhere/c.npy: No such file"),
        ("matmul a.npy b.npy -o /dev/full", "No space left"),
        ("matmul a.npy f32:3x4 -o c.npy", "no values"),
        ("matmul f32:1x256 Q4_K:256x4:t -o c.npy", "no values"),
        ("matmul f32:1x200 Q4_K:200x4:t --time", "multiple of 256"),
        ("matmul f32:1x256 Q9_K:256x4:t --time", '"Q9_K"'),
        ("matmul f32:1x256 Q4_K:256x4:fortran --time", "c or t"),
        ("matmul f32:1x256 missing.twq:t --time", "missing.twq: No such file"),
        ("explain conv f32:1x32x32 Q4_0:1x32x32", "quantized"),
        ("take b.npy i32:4 --time", "random integers"),
        ("matmul a.npy b.npy --time --threads 0", "--threads is '0'"),
        ("help multiply", "no command 'multiply'"),
        ("matmul bf16:a.npy b.npy -o c.npy", "not bf16"),
        ("matmul a.npy b.npy -o c.npy --fast", "no option --fast"),
        ("matmul a.npy b.npy -o c.npy --stride 2", "--stride does not go"),
        ("matmul a.npy b.npy -o c.npy --type f33", "'f33'"),
        ("matmul a.npy b.npy -o c.npy --precision high", "exact tf32 fast split"),
        ("matmul a.npy b.npy -o c.npy --device tpu", "'tpu'"),
        ("matmul a.npy b.npy -o c.npy --input bias", "NAME=FILE"),
        ("matmul a.npy b.npy -o c.npy --epilogue rellu(acc)", "rellu"),
        ("matmul a.npy b.npy -o c.npy --blueprint colour=red", "colour"),
        ("explain conv f32:1x1x4x4 f32:1x1x3x3 --stride 1,2,3", "2 spatial axes"),
        ("explain conv f32:1x1x4x4 f32:1x1x3x3 --stride 0", "stride[0] is 0"),
        ("explain conv f32:1x1x4x4 f32:1x1x3x3 --padding 1:", "--padding is '1:'"),
        ("explain conv f32:1x1x4x4 f32:1x1x3x3 --pass backward-data", "--shape"),
        ("explain f32:4x4 f32:4x4:sideways", "channels-last"),
        ("tune f32:4x4 f32:4x4 --seconds soon", "'soon'"),
        ("cache clear everything", "kernels tuning all"),
    ],
)
def test_a_bad_command_line(line, says):
    assert says in refusal(*line.split())


def test_a_write_that_fails_half_way_leaves_the_earlier_output():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (140, 140))

    assert "cannot write c.npy" in refusal("matmul", "a.npy", "b.npy", "-o", "c.npy", preexec_fn=limit)


FAILING_ALLOCATOR = """
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);
static _Atomic long count;
static int fails(void) { return ++count == atol(getenv("FAIL_AT")) && (errno = ENOMEM, write(2, "!", 1)); }
void *malloc(size_t size) { return fails() ? 0 : __libc_malloc(size); }
void *calloc(size_t many, size_t size) { return fails() ? 0 : __libc_calloc(many, size); }
void *realloc(void *old, size_t size) { return fails() ? 0 : __libc_realloc(old, size); }
void *aligned_alloc(size_t alignment, size_t size) { return fails() ? 0 : __libc_memalign(alignment, size); }
"""


@pytest.mark.skipif("TILEWRIGHT_BUILD" in os.environ, reason="a sanitizer has an allocator of its own")
@pytest.mark.parametrize(
    "line",
    [
        "matmul a.npy b.npy -o c.npy --input bias=v.npy",
        "put b.npy i.npy v.npy -o c.npy",
        "explain a.npy b.npy --show blueprint",
        "matmul a.npy w.twq -o c.npy --input bias=v.npy",
        "tune a.npy b.npy --seconds 1e-9",
        "cache",
    ],
)
def test_any_allocation_may_fail(line):
    """The C library's own too. Either the command says so and changes nothing, or it does its work."""
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", "fail.so"], input=FAILING_ALLOCATOR.encode(), check=True
    )
    np.save("v.npy", B[0])
    np.save("i.npy", [2])
    tw.save_quantized("w.twq", tw.quantize(B, "codes=u4 scale=ue8m0"))  # which holds B exactly
    environment = os.environ | {"LD_PRELOAD": "./fail.so", "TILEWRIGHT_CACHE_DIR": "cache"}
    run("tune", "a.npy", "b.npy", "--seconds", "1e-9", env=environment | {"FAIL_AT": "0"})
    for nth in itertools.count(1):
        Path("c.npy").write_text("an earlier result")
        before = sorted(Path().rglob("*"))
        done = subprocess.run(
            [COMMAND, *line.split()], capture_output=True, text=True, env=environment | {"FAIL_AT": str(nth)}
        )
        assert sorted(Path().rglob("*")) == before
        if done.returncode:
            assert done.returncode == 1 and "memory" in done.stderr, (nth, done.stderr)
            assert Path("c.npy").read_text() == "an earlier result"
        elif "-o" in line:
            assert_same(np.load("c.npy"), B[[0, 1, 0]] if line.startswith("put") else A @ B + B[0])
        else:
            assert "kernel=" in done.stdout
        if "!" not in done.stderr:
            break
    assert done.returncode == 0 and nth > 5


def test_a_full_disk_under_what_is_printed():
    with open("/dev/full", "w") as full:
        done = subprocess.run([COMMAND, "explain", "a.npy", "b.npy"], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1 and b"No space left" in done.stderr


def test_explain_agrees_with_python():
    plan = tw.explain(tw.matmul, tw.Spec((5, 600), "bf16"), tw.Spec((700, 600), "bf16").T)
    assert run("explain", "bf16:5x600", "bf16:600x700:t") == str(plan)
    assert (
        run("explain", "matmul", "bf16:5x600", "bf16:600x700:t", "--show", "candidates").splitlines()
        == plan.candidates
    )


def test_tuning_draws_a_bar_and_its_result_is_listed_used_and_cleared(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", os.path.abspath("cache"))
    empty, product = run("cache"), ["f32:64x64", "f32:64x64"]
    terminal, stderr = pty.openpty()
    printed = subprocess.check_output(
        [COMMAND, "tune", *product, "--seconds", "0.2"], stderr=stderr, text=True
    )
    assert b"] 1/" in os.read(terminal, 4096)
    os.close(terminal), os.close(stderr)
    blueprint = printed.splitlines()[1]
    assert blueprint in run("cache", "clear", "kernels")
    assert run("explain", *product, "--show", "blueprint").strip() == blueprint
    assert run("cache", "clear") == empty
