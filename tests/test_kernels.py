"""Users' own kernels, on every device that compiles them."""

import math
import os
import runpy
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from harness import TYPES, allow_flushing, has_f64, skip_without_f64

pytestmark = pytest.mark.only("cpu", "driver", "sim:sm_90")

EXAMPLE = Path(__file__).parents[1] / "examples" / "row_softmax.py"
SIM = "sim:sm_90"

BYTE_FLOATS = {
    ml_dtypes.float8_e4m3fn: 8,
    ml_dtypes.float8_e5m2: 8,
    ml_dtypes.float8_e8m0fnu: 8,
    ml_dtypes.float6_e2m3fn: 6,
    ml_dtypes.float6_e3m2fn: 6,
    ml_dtypes.float4_e2m1fn: 4,
}
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]


def values_of(dtype, codes):
    return np.asarray(codes, np.uint64).astype(f"u{np.dtype(dtype).itemsize}").view(dtype)


def assert_same_bits(got, expected):
    """NaNs may differ in their payloads."""
    with np.errstate(invalid="ignore"):
        is_nan = np.isnan(expected)
        np.testing.assert_array_equal(np.isnan(got), is_nan)
    codes = f"u{got.itemsize}"
    np.testing.assert_array_equal(got.view(codes)[~is_nan], expected.view(codes)[~is_nan])


def check_scalars(device, columns):
    """Passes a row of `columns` at each launch, and compares what the kernel read with NumPy's casts."""
    source = "" if has_f64(device) else "#define store_f64(...)\n"
    source += "FN void read_all(SHARED u8 *shared, "
    source += "".join(f"scalar s{i}, " for i in range(len(columns))) + "tensor single, tensor wide) {"
    for i in range(len(columns)):
        source += f"store_f32(single, {i}, scalar_f32(s{i})); store_f64(wide, {i}, scalar_f64(s{i}));"
    read = tw.kernel(source + "}", "read_all", threads=1)
    results = [np.zeros((len(columns[0]), len(columns)), dtype) for dtype in (np.float32, np.float64)]
    for row, single, wide in zip(zip(*columns, strict=True), *results, strict=True):
        read(*row, out=(single, wide), blocks=1, device=device)
    for result in results[: 1 + has_f64(device)]:
        for got, column in zip(result.T, columns, strict=True):
            with np.errstate(invalid="ignore", over="ignore"):
                want = column.astype(result.dtype)
                is_f64_throughout = column.dtype == result.dtype == np.float64
                assert_same_bits(got, want if is_f64_throughout else allow_flushing(device, got, want))


def test_a_threads_number_may_be_shifted_in_64_bits(device):
    """Intel's compiler for CPUs drops such shifts of get_local_id()."""
    source = """FN void shift(SHARED u8 *shared, tensor y) {
        store_i64(y, thread_id(), (i64)((u64)thread_id() << 34) >> 32);
    }"""
    y = np.zeros(64, np.int64)
    tw.kernel(source, "shift", threads=64)(out=y, blocks=1, device=device)
    np.testing.assert_array_equal(y, 4 * np.arange(64))


def test_a_value_lasts_across_a_barrier_though_its_memory_is_written(device):
    """PoCL 7.1 may load it again."""
    source = """FN void replace(SHARED u8 *shared, tensor x, tensor old) {
        SHARED i32 *own = (SHARED i32 *)shared;
        GLOBAL i32 *place = (GLOBAL i32 *)x.data + thread_id();
        const i32 value = *place;
        *place = own[thread_id()] = 7;
        sync_block();
        store_i64(old, thread_id(), value + own[63 - thread_id()]);
    }"""
    x, old = np.arange(64, dtype=np.int32), np.zeros(64, np.int32)
    tw.kernel(source, "replace", threads=64, shared_bytes=256)(out=(x, old), blocks=1, device=device)
    np.testing.assert_array_equal(old, np.arange(64) + 7)


def test_booleans_last_across_a_barrier(device, rng):
    """If PoCL 3.1 makes a vector of them, it reads the wrong one back."""
    source = """FN void signs(SHARED u8 *shared, tensor x, tensor fourth) {
        GLOBAL i32 *row = (GLOBAL i32 *)x.data + 8 * thread_id();
        bool is_positive[8];
        UNROLLED(i, 8) is_positive[i] = row[i] > 0;
        UNROLLED(i, 8) row[i] = is_positive[i] ? 5 : 7;
        sync_block();
        store_i64(fourth, thread_id(), is_positive[3]);
    }"""
    x, fourth = rng.integers(-3, 4, (64, 8), np.int32), np.zeros(64, np.int32)
    want = x[:, 3] > 0
    tw.kernel(source, "signs", threads=64)(out=(x, fourth), blocks=1, device=device)
    np.testing.assert_array_equal(fourth, want)


def test_scalars_of_every_type_and_every_code_of_8_bits_or_fewer(device, rng):
    columns = [values_of(dtype, np.arange(256) % 2**bits) for dtype, bits in BYTE_FLOATS.items()]
    for dtype in [*INTEGERS, np.float16, ml_dtypes.bfloat16, np.float32, np.float64]:
        bits = 8 * np.dtype(dtype).itemsize
        edges = np.array([0, 1, 2 ** (bits - 1) - 1, 2 ** (bits - 1), 2**bits - 1], np.uint64)
        codes = np.concatenate([edges, rng.integers(0, 2**bits, 256 - len(edges), np.uint64)])
        columns.append(values_of(dtype, np.arange(256) if bits == 8 else codes))
    check_scalars(device, columns)


@pytest.mark.slow
def test_scalars_of_every_16_bit_float_code(device):
    codes = (np.arange(15 * 4370) % 2**16).reshape(15, -1)
    check_scalars(
        device, [values_of(dtype, part) for dtype in (np.float16, ml_dtypes.bfloat16) for part in codes]
    )


@pytest.mark.only("driver", "sim:sm_90", "sim:generic")
def test_f64_tensors_are_exact_with_or_without_f64(device, rng):
    source = """FN void convert(SHARED u8 *shared, tensor singles, tensor wholes, tensor doubles,
                                tensor widened, tensor rounded) {
        const int i = block_id(0) * THREADS + thread_id();
        store_f32(widened, i, load_f32(singles, i));
        store_i64(widened, singles.shape[0] + i, load_i64(wholes, i));
        store_i64(rounded, i, load_i64(doubles, i));
    }"""

    def padded(edges, others):
        return np.concatenate([np.array(edges, others.dtype), others])[:1024]

    singles = padded([0, -0.0, np.inf, -np.inf, np.nan], values_of(np.float32, rng.integers(0, 2**32, 1024)))
    edges = [0, -(2**63), 2**63 - 1, 2**53 + 1, 2**53 + 3, -(2**54) - 2, 2**54 - 1]
    wholes = padded(edges, rng.integers(-(2**63), 2**63, 1024) >> rng.integers(0, 64, 1024))
    edges = [0.5, 0.75, 1.5, -2.5, 2**24 + 1, 2**52 + 1, 2.0**63, -(2.0**63), np.inf, -np.inf, np.nan, 5e-324]
    doubles = padded(edges, rng.normal(size=1024) * 2.0 ** rng.integers(-3, 66, 1024))
    out = np.zeros((2, 1024)), np.zeros(1024, np.int64)
    tw.kernel(source, "convert", threads=64)(singles, wholes, doubles, out=out, blocks=16, device=device)
    with np.errstate(invalid="ignore"):
        want = np.stack([singles.astype(np.float64), wholes.astype(np.float64)])
    assert_same_bits(out[0], allow_flushing(device, out[0], want))
    nearest = np.rint(np.nan_to_num(doubles)).tolist()
    assert out[1].tolist() == [min(max(int(x), -(2**63)), 2**63 - 1) for x in nearest]


GATHER = """
FN i64 offset_of(tensor t, i64 i, i64 j, i64 k) {
    return i * t.strides[0] + j * t.strides[1] + k * t.strides[2];
}

FN void gather(SHARED u8 *shared, tensor x, tensor unused, scalar shift, tensor y, tensor count) {
    const i64 i = block_id(0), j = block_id(1), k = block_id(2) * THREADS + thread_id();
    if (k >= y.shape[2] || block_count(1) != y.shape[1]) return;
#if GAIN < 0 && BIG == 1 << 40
    store_i64(y, offset_of(y, i, j, k), GAIN * load_i64(x, offset_of(x, i, j, k)) + scalar_i64(shift));
#endif
    if (x.type == F16 && x.rank == 3) atomic_add_u32((GLOBAL u32 *)count.data, 1);
}
"""
gather = tw.kernel(GATHER, "gather", threads=4, constants={"GAIN": -3, "BIG": 2**40})


def test_tensors_keep_their_shapes_strides_and_types(device, rng):
    x = rng.normal(0, 30, (9, 6, 2)).astype(np.float16).T[:, ::-2]
    whole, count = np.full((2, 3, 20), 99, np.int8), np.full((), 1000, np.uint32)
    y = whole[:, :, 1:19:2]
    assert gather(x, np.empty(0), 7, out=(y, count), blocks=(2, 3, 3), device=device)[0] is y
    expected = np.full_like(whole, 99)
    expected[:, :, 1:19:2] = np.clip(-3 * np.rint(x) + 7, -128, 127)
    np.testing.assert_array_equal(whole, expected)
    assert count == 1000 + x.size

    gather(x, np.empty(0), 7, out=(y, count), blocks=(2, 0, 3), device=device)
    assert count == 1000 + x.size


@pytest.mark.parametrize("kind", ["f32", "f64"])
def test_float_constants_keep_every_bit(device, kind):
    if kind == "f64":
        skip_without_f64(device)
    dtype = TYPES[kind]
    limits = np.finfo(dtype)
    numbers = [0.1, -1 / 3, 0, -0.0, limits.max, limits.tiny, np.inf, -np.inf, np.nan]
    numbers = [*np.array(numbers, dtype), np.float16(-0.1), ml_dtypes.float8_e4m3fn(448)]
    body = "".join(f"store_{kind}(y, {i}, 1 * C{i});" for i in range(len(numbers)))
    constants = {f"C{i}": float(number) if kind == "f64" else number for i, number in enumerate(numbers)}
    put = tw.kernel(
        f"FN void put(SHARED u8 *shared, tensor y) {{ {body} }}", "put", threads=1, constants=constants
    )
    y = put(out=np.ones(len(numbers), dtype), blocks=1, device=device)
    assert_same_bits(y, np.array([float(number) for number in numbers], dtype))


def test_the_most_arguments(device):
    """They take 4 KiB, and OpenCL promises room for 1."""
    inputs = [np.full((1,) * 6 + (i + 1,), i, np.int32) for i in range(31)]
    parameters = "".join(f"tensor x{i}, " for i in range(31))
    body = "".join(f"store_i64(y, {i}, load_i64(x{i}, {i}) * x{i}.shape[6]);" for i in range(31))
    gather = tw.kernel(f"FN void f(SHARED u8 *shared, {parameters} tensor y) {{ {body} }}", "f", threads=1)
    y = gather(*inputs, out=np.zeros((1,) * 6 + (31,), np.int32), blocks=1, device=device)
    assert y.ravel().tolist() == [i * (i + 1) for i in range(31)]


def test_a_product_with_the_most_inputs(device):
    a = np.ones((64, 64), np.float16)
    inputs = {f"x{i}": np.full(64, i, np.float32) if i % 8 else i for i in range(32)}
    epilogue = "acc" + "".join(f" + {i} * x{i}" for i in range(32))
    y = tw.matmul(a, a, epilogue=epilogue, inputs=inputs, out_dtype="f32", device=device)
    assert (y == 64 + sum(i * i for i in range(32))).all()


def test_the_softmax_example(device, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["row_softmax.py", device])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert "the largest relative error" in capsys.readouterr().out


def in_f64(function):
    return lambda x: np.vectorize(function)(x.astype(np.float64))


# Each function of the manual: its oracle, its number of arguments, and the ulps that OpenCL allows it.
MATHEMATICS = {
    **{name: (getattr(np, name), 1, 0) for name in ("fabs", "floor", "ceil", "trunc", "rint")},
    **{name: (getattr(np, name), 1, 3) for name in ("sqrt", "exp", "exp2", "expm1", "log", "log2")},
    **{name: (getattr(np, name), 2, 0) for name in ("fmod", "fmin", "fmax", "copysign")},
    "log1p": (np.log1p, 1, 2),
    "sin": (np.sin, 1, 4),
    "cos": (np.cos, 1, 4),
    "tanh": (np.tanh, 1, 5),
    "erf": (in_f64(math.erf), 1, 16),
    "erfc": (in_f64(math.erfc), 1, 16),
    "pow": (np.power, 2, 16),
    "fma": (lambda x, y, z: x * y + z, 3, 1),
}


@pytest.mark.parametrize("kind, suffix", [("f32", "f"), ("f64", "")])
def test_the_manuals_mathematics(device, rng, kind, suffix):
    """A device may flush subnormals, so no argument is one, and results that are one are not compared."""
    if kind == "f64":
        skip_without_f64(device)
    dtype = TYPES[kind]
    specials = [
        sign * size for size in (0, 0.5, 1, 2, 2.5, 3, 80, 1e30, np.inf, np.nan) for sign in (1.0, -1.0)
    ]
    drawn = rng.standard_normal((2, 624)) * 2 ** rng.uniform(-8, 8, (2, 624))
    x, y = np.hstack([np.reshape(np.meshgrid(specials, specials), (2, -1)), drawn]).astype(dtype)
    z = x * np.copysign(1, y)  # the sum does not cancel, so fma need not be fused
    calls = {f"{name}{suffix}({', '.join('xyz'[: row[1]])})": row for name, row in MATHEMATICS.items()}
    calls |= {"x / y": (np.divide, 2, 2.5), f"fmin{suffix}(x, NAN)": (np.positive, 1, 0)}
    calls |= {"x - INFINITY": (lambda x: x - np.inf, 1, 0), f"pow{suffix}(x, 2)": (np.square, 1, 16)}
    source = "FN void apply(SHARED u8 *shared, tensor xs, tensor ys, tensor zs, tensor results) {"
    source += "const int i = block_id(0) * THREADS + thread_id();"
    source += "".join(f"const {kind} {name} = load_{kind}({name}s, i);" for name in "xyz")
    source += "".join(f"store_{kind}(results, {n * x.size} + i, {call});" for n, call in enumerate(calls))
    results = np.zeros((len(calls), x.size), dtype)
    apply = tw.kernel(source + "}", "apply", threads=64)
    apply(x, y, z, out=results, blocks=0, device="offline:sm_90")
    apply(x, y, z, out=results, blocks=x.size // 64, device=device)
    for got, (call, (oracle, count, ulps)) in zip(results, calls.items(), strict=True):
        with np.errstate(all="ignore"):
            exact = oracle(*np.longdouble([x, y, z][:count]))
            want = exact.astype(dtype)
            is_right = (got == want) | (abs(got - exact) <= ulps * np.spacing(abs(want)))
        if not call.startswith(("fmin", "fmax")):  # of two zeros, these may give either
            is_right &= np.signbit(got) == np.signbit(want)
        is_right |= np.isnan(got) & np.isnan(want) | (exact != 0) & (abs(exact) < np.finfo(dtype).tiny)
        assert is_right.all(), f"{call} at (x, y, got, want) = {np.transpose([x, y, got, want])[~is_right]}"


FILL = "FN void fill(SHARED u8 *shared, scalar s, tensor y) { store_f32(y, block_id(0), scalar_f32(s)); }"


@pytest.mark.only("driver")
def test_blocks_past_one_dispatch_know_their_place(device):
    source = """FN void place(SHARED u8 *shared, tensor y) {
        store_i64(y, (i64)block_id(1) * block_count(0) + block_id(0), block_id(0) + block_count(0));
    }"""
    length = 2 * 65535 + 1
    y = tw.kernel(source, "place", threads=1)(
        out=np.zeros((2, length), np.int32), blocks=(length, 2), device=device
    )
    assert (y == np.arange(length) + length).all()


def test_only_a_new_type_or_constant_compiles(device, monkeypatch, capfd, tmp_path):
    monkeypatch.setenv("TILEWRIGHT_LOG", "1")
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))

    def compiles(value, size, constant=0):
        fill = tw.kernel(
            FILL + "enum { USED = ONLY_HERE };", "fill", threads=1, constants={"ONLY_HERE": constant}
        )
        assert (fill(value, out=np.zeros(size, np.float32), blocks=size, device=device) == value).all()
        return sum(line.startswith("compile") for line in capfd.readouterr().err.splitlines())

    assert [compiles(1.5, 3), compiles(-2.0, 3), compiles(8.0, 70)] == [1, 0, 0]
    assert [compiles(np.float16(1.5), 3), compiles(1.5, 3, constant=1)] == [1, 1]


def test_a_second_process_compiles_nothing(device, tmp_path):
    def log():
        environment = os.environ | {"TILEWRIGHT_LOG": "1", "TILEWRIGHT_CACHE_DIR": str(tmp_path)}
        return subprocess.run(
            [sys.executable, EXAMPLE, device], env=environment, capture_output=True, check=True
        ).stderr

    assert b"compile user_row_softmax" in log()
    assert b"compile" not in log()


@pytest.mark.parametrize("device", ["opencl", "vulkan", SIM, "offline:sm_90"])
def test_a_compile_error_has_the_users_file_and_line(device, tmp_path):
    path = tmp_path / 'my "é".h'
    path.write_bytes(
        b"\xef\xbb\xbf// one\r\nFN void bad(SHARED u8 *shared, tensor y) {\r\n  misspelt = 1;\r\n} // end"
    )
    try:
        with pytest.raises(tw.CompileError, match=r"my _.*_\.h[:(]3\b.*misspelt"):
            tw.kernel(path, "bad", threads=1, constants={"A": 1})(out=np.zeros(1), blocks=0, device=device)
        with pytest.raises(tw.CompileError, match="the call of fill with its inputs and outputs"):
            tw.kernel(FILL, "fill", threads=1)(np.zeros(1), out=np.zeros(1), blocks=0, device=device)
    except tw.NoDeviceError as error:
        pytest.skip(str(error))


def test_a_users_if_reads_an_undefined_name_as_zero(device):
    source = "#if !UNDEFINED\nFN void one(SHARED u8 *shared, tensor y) { store_f32(y, 0, 1); }\n#endif"
    assert tw.kernel(source, "one", threads=1)(out=np.zeros(1, np.float32), blocks=1, device=device)[0] == 1


def test_a_fault_on_the_simulator_leaves_the_output_untouched():
    y = np.zeros(4, np.float32)
    with pytest.raises(tw.DeviceError, match="out of bounds"):
        tw.kernel(FILL, "fill", threads=1)(1.0, out=y, blocks=5, device=SIM)
    assert not y.any()


Y = np.zeros(4, np.float32)
REFUSALS = [
    ({"name": "fill()"}, {}, ValueError, r"name is 'fill\(\)'; it must be a C identifier"),
    ({"name": "f" * 129}, {}, ValueError, "at most 128"),
    ({"source": b"FN"}, {}, TypeError, "source"),
    ({"source": "FN\0"}, {}, ValueError, "null character"),
    ({"threads": 0}, {}, ValueError, "threads is 0; it must be 1 to 1024"),
    ({"threads": 2**32 + 1}, {}, ValueError, "threads is 4294967297"),
    ({"shared_bytes": 2**20}, {}, ValueError, "shared_bytes is 1048576"),
    ({"constants": {"1A": 1}}, {}, ValueError, "'1A'"),
    ({"constants": {"A": "1"}}, {}, TypeError, "A"),
    ({"constants": {"A": Y}}, {}, TypeError, "the constant A is a tensor"),
    ({"constants": {"THREADS": 2}}, {}, ValueError, "THREADS is already defined"),
    ({"constants": {f"A{i}": i for i in range(33)}}, {}, ValueError, "33 constants"),
    ({}, {"blocks": -1}, ValueError, r"blocks\[0\] is -1"),
    ({}, {"blocks": (1, 65536)}, ValueError, r"blocks\[1\] is 65536"),
    ({}, {"blocks": (1, 1, 1, 1)}, ValueError, "1 to 3 entries"),
    ({}, {"blocks": 1.0}, TypeError, "blocks"),
    ({}, {"out": ()}, ValueError, "needs an output"),
    ({}, {"out": [0.0]}, ValueError, "output 0 must be an array"),
    ({}, {"out": np.broadcast_to(Y, (2, 4))}, ValueError, "output 0 is read-only"),
    ({}, {"out": np.lib.stride_tricks.as_strided(Y, (2,), (0,))}, tw.OverlapError, "must be distinct"),
    ({}, {"out": (Y[:3], Y[2:])}, tw.OverlapError, "output 1 shares elements with output 0"),
    ({}, {"inputs": [Y]}, tw.OverlapError, "output 0 shares elements with input 0"),
    ({}, {"inputs": ["1"]}, TypeError, "input 0"),
    ({}, {"inputs": [1] * 32}, ValueError, "takes 32 in all"),
    ({}, {"inputs": [np.ones((1,) * 32)] * 8}, ValueError, "257 axes in all"),
]


@pytest.mark.parametrize("definition, call, error, words", REFUSALS, ids=[row[3] for row in REFUSALS])
def test_bad_arguments_are_refused(definition, call, error, words):
    fill = tw.kernel(**{"source": FILL, "name": "fill", "threads": 1} | definition)
    call = {"inputs": [1.0], "out": Y, "blocks": 1, "device": SIM} | call
    with pytest.raises(error, match=words):
        fill(*call.pop("inputs"), **call)
    assert not Y.any()


@pytest.mark.only("cuda")
def test_pytorchs_tensors_stream_and_graph(device):
    torch = pytest.importorskip("torch")
    softmax = runpy.run_path(str(EXAMPLE))["softmax"]
    x = torch.zeros(8, 300, dtype=torch.bfloat16, device=device)
    y, graph = torch.zeros(x.shape, device=device), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        softmax(x, 2, out=y, blocks=len(x))
    assert not y.any()
    x.normal_()
    graph.replay()
    torch.testing.assert_close(y, torch.softmax(2 * x.float(), 1))
