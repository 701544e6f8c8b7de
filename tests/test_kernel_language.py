"""Every name of the kernels' language, on every device. Each group of names shares one kernel."""

import math
import re
import runpy
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import tilewright as tw
from harness import TYPES, has_f64, is_emulated, is_old_lavapipe, stored
from routines import plane_size_of
from test_kernels import MATHEMATICS

pytestmark = pytest.mark.only("cpu", "driver", "sim:sm_90", "sim:generic")

ROOT = Path(__file__).parents[1]
Generator = np.random.Generator


def run(source: str, device: str, *inputs: Any, out: Any, blocks: int = 1, **definition: Any) -> Any:
    """Where the simulator stands for CUDA, NVRTC must take the source too."""
    kernel = tw.kernel(source, "run", **definition)
    if device == "sim:sm_90":
        kernel(*inputs, out=out, blocks=0, device="offline:sm_90")
    return kernel(*inputs, out=out, blocks=blocks, device=device)


def numbers_of(device: str) -> list[str]:
    return ["i32", "u32", "i64", "u64", "f32", *["f64"] * has_f64(device)]


# ---- Names ----

CODES = "F16 BF16 F32 F64 TF32 FLEX32 E4M3 E5M2 E2M1 E2M3 E3M2 UE8M0 I8 I16 I32 I64 U8 U16 U32 U64".split()
# Keywords and functions of C++, OpenCL C, CUDA and C's library; the library's own names; and the language's,
# with its structs' members.
TAKEN = """dot half step class local global kernel constant private new this template float4 uint min max y1
    index select length mix threadIdx warpSize norm printf sum fragment swizzled decode_f32 load_code NONE
    tw_shared tw_room sim_host gelu tile accumulator block_sum quantized rsqrtf tw_call TW_ROOM
    TW_RANK_LIMIT user_run z w data type rank shape strides code rows cols"""
OWN_NAMES = (
    "".join(f"FN int {name}(int value) {{ return value + {i}; }}\n" for i, name in enumerate(TAKEN.split()))
    + """
#define LOAD(kind, t) load_##kind(t, 0)
typedef struct namespace { int half, tile; } operator;
enum { image2d_t = 3, TILE_SUMS };
FN int nothing(void) { return plane_max(0); }
FN void run(SHARED u8 *shared, tensor x, tensor y) {
    const struct namespace this_one = {image2d_t, TILE_SUMS};
    operator shuffle = this_one;
    #pragma unroll
    for (int relu = 0; relu < 1; relu++)
        store_i64(y, 0, shuffle.half * shuffle.tile + SUM + words + nothing());
    store_i64(y, 1, LOAD(i64, x) + __LINE__);
"""
    + "".join(f"store_i64(y, {2 + i}, {name}(100));\n" for i, name in enumerate(TAKEN.split()))
    + "}"
)


def test_a_users_names_clash_with_nothing(device: str) -> None:
    count, constants = len(TAKEN.split()), {"SUM": 20, "words": 300, "TILE_TYPE": 99}
    y = run(OWN_NAMES, device, np.int32([5000]), out=np.zeros(2 + count, int), threads=1, constants=constants)
    line = 1 + OWN_NAMES[: OWN_NAMES.index("__LINE__")].count("\n")
    assert y.tolist() == [332, 5000 + line, *range(100, 100 + count)]


@pytest.mark.parametrize(
    "name, device", [("sim", "sim:sm_90"), ("tw_cpu", "cpu"), ("tw_0", "cpu"), ("_", "sim:generic")]
)
def test_a_kernels_own_name_clashes_with_nothing(name: str, device: str) -> None:
    source = f"FN void {name}(SHARED u8 *shared, tensor y) {{ store_i64(y, 0, 7); }}"
    assert tw.kernel(source, name, threads=1)(out=np.zeros(1, int), blocks=1, device=device) == 7


@pytest.mark.parametrize("name", ["tensor", "scalar", "quantized", "u8"])
def test_a_kernel_may_have_the_name_of_a_parameters_type(name: str) -> None:
    source = f"""FN void {name}(SHARED u8 *shared, scalar s, quantized q, tensor y) {{
        store_i64(y, 0, scalar_i64(s) + q.shape[1]);
    }}"""
    weights = tw.quantize(np.ones((1, 32), np.float32), "q8")
    assert tw.kernel(source, name, threads=1)(7, weights, out=np.zeros(1, int), blocks=1) == 39


# Every device's own compiler takes this as it stands.
ORDINARY_C = """
#define IS_ON true
#define APPLY(function, x) (function)(x)
enum { NO = false, YES };
FN int first(const int *__restrict list), twice(int);
FN int first(const int *__restrict list) { return *list; }
FN int twice(int n) { return 2 * n; }
FN void run(SHARED u8 *shared, tensor y) {
    const int t = thread_id();
    int list[YES + 1] = {3, 4};
    void *second = list + 1;
#if IS_ON && !false
    store_i64(y, 0, sizeof list);
#endif
    switch (t + 1) { case false: break; case true: store_i64(y, 1, first(list)); }
    store_i64(y, 2, APPLY(twice, (int)APPLY(sqrtf, 9.0f)) + block_sum(t));
    store_i64(y, 3, *(int *)(t ? list : second));
}
"""


def test_ordinary_c(device: str) -> None:
    assert run(ORDINARY_C, device, out=np.zeros(4, int), threads=1).tolist() == [8, 3, 6, 4]


CONST_SIZES = """
FN int last(const int list[2]) { return list[1]; }
FN void run(SHARED u8 *shared, tensor y) {
    const int n = 4, half = n / 2;
    const u8 code = F32;
    typedef struct { int at[half]; } pair;
    const pair two = {{5, 6}};
    int list[n] = {1}, rows[][half] = {{2, 3}, {4}}, bytes[sizeof list] = {0}, coded[code + 1] = {0}, bare[

        n << 1];
    bare[7] = 0;
    for (int (*row)[half] = rows; row < rows + 2; row++) bare[7] += last(*row);
    store_i64(y, 0, 10 * list[0] + list[n - 1] + bytes[15] + coded[F32]);
    store_i64(y, 1, last(two.at));
    store_i64(y, 2, bare[7]);
    store_i64(y, 3, sizeof rows + sizeof bytes + sizeof bare);
    store_i64(y, 4, sizeof coded / sizeof(int) - F32);
}
"""


def test_a_const_variable_may_size_an_array_with_an_initializer(device: str) -> None:
    assert run(CONST_SIZES, device, out=np.zeros(5, int), threads=1).tolist() == [10, 6, 3, 112, 1]


@pytest.mark.parametrize("device", ["cpu", "sim:generic"])
def test_a_const_variable_sizes_an_array_under_a_debugger(device: str, monkeypatch: Any) -> None:
    """GCC knows the variable's value only if it optimizes."""
    monkeypatch.setenv("TILEWRIGHT_CC", "cc -O0")
    monkeypatch.setenv("TILEWRIGHT_SIM_CC", "cc -O0")
    body = "const int n = 4; int list[n]; store_i64(y, 0, sizeof list);"
    source = f"FN void run(SHARED u8 *shared, tensor y) {{ {body} }}"
    assert run(source, device, out=np.zeros(1, int), threads=1) == 16


def test_the_functions_of_f64_convert_any_argument_on_cuda_too() -> None:
    """Its compiler refuses an array whose size is negative."""
    checks = [
        f"char {name}_of_{kind}[sizeof({name}({', '.join([f'({kind})1'] * row[1])})) == 8 ? 1 : -1];"
        for name, row in MATHEMATICS.items()
        for kind in ("f32", "int")
    ]
    kernel = tw.kernel(f"FN void run(SHARED u8 *shared, tensor y) {{ {''.join(checks)} }}", "run", threads=1)
    kernel(out=np.zeros(1), blocks=0, device="offline:sm_90")


@pytest.mark.parametrize("device, limit", [("cpu", 128 << 10), ("sim:generic", 224 << 10)])
def test_variables_that_would_overrun_a_threads_stack_are_refused(device: str, limit: int) -> None:
    source = """FN void run(SHARED u8 *shared, tensor y) {
        const int count = COUNT;
        u8 own[count];
        ROLLED(i, count) own[i] = i + thread_id();
        sync_block();
        store_i64(y, 1 + thread_id(), own[load_i64(y, 0)]);
    }"""
    y = np.array([7, 0, 0])
    assert run(source, device, out=y, threads=2, constants={"COUNT": limit - 2048}).tolist() == [7, 7, 8]
    with pytest.raises(tw.CompileError, match=f"source:3: .*variables are too large; the limit is {limit}"):
        run(source, device, out=y, threads=2, constants={"COUNT": limit})


BEYOND_VULKAN = """
FN void run(SHARED u8 *shared, tensor y) {
    const char word[] = "ab" "c";
    int n __attribute__((aligned(16))) = 0;
    GLOBAL i64 *__restrict__ out = (GLOBAL i64 *)y.data;
half:
    if (++n < 3) goto half;
    switch (n) case 3: if (n) { case 4: n += word[2]; }
    __asm__ volatile("" : : : "memory");
    *out = n;
}
"""


@pytest.mark.only("cpu", "cuda", "opencl", "sim:sm_90")
def test_what_vulkan_refuses_is_legal_elsewhere(device: str) -> None:
    assert run(BEYOND_VULKAN, device, out=np.zeros(1, np.int64), threads=1) == 3 + ord("c")


BASICS = {
    "sizeof(i8) + sizeof(u8) + sizeof(i16) + sizeof(u16) + sizeof(i32) + sizeof(u32) + sizeof(f32)": 18,
    "sizeof(i64) + sizeof(u64) + sizeof(u32x2) + sizeof(u32x4)": 40,
    "(bool)2 + 2 * true + 4 * false + THREADS + SHARED_BYTES": 3 + 1 + 24,
    "thread_id() + block_id(0) + block_count(0)": 1,
    "(sync_block(), atomic_add_u32((GLOBAL u32 *)y.data + 1, 0))": 0,
    "f32_bits(INFINITY) + (NAN != NAN)": 0x7F800001,
    "f32_bits(bits_f32(0x40400001))": 0x40400001,
    "scalar_i64(s) + scalar_f32(s) + load_f32(x, 0) + load_i64(x, 0)": 24,
    "(s.type == I64) + (x.type == BF16) + s.code + x.rank + x.shape[0] + x.strides[0]": 14,
    **{f"type_bytes({name.upper()})": np.dtype(TYPES[name]).itemsize for name in TYPES},
    "type_bytes(TF32) + type_bytes(FLEX32)": 8,
}
WITH_F64 = {"scalar_f64(s) + load_f64(x, 0) + f64_bits(bits_f64(3)) + sizeof(f64)": 23}


def test_the_basics(device: str) -> None:
    cases = BASICS | (WITH_F64 if has_f64(device) else {})
    source = "FN void run(SHARED u8 *shared, scalar s, tensor x, tensor y) { store_f32(y, 0, 0);"
    source += "".join(f"store_i64(y, {i}, {case});\n" for i, case in enumerate(cases))
    source += "\n#if HAS_F64\nstore_f64(y, 0, load_f64(y, 0));\n#endif\n}"
    x = np.full(3, 5, TYPES["bf16"])
    y = run(source, device, 7, x, out=np.zeros(len(cases), np.int64), threads=1, shared_bytes=24)
    assert dict(zip(cases, y.tolist(), strict=True)) == cases


def test_the_front_end_numbers_types_as_the_library_does() -> None:
    def codes(path: str) -> dict[str, str]:
        return dict(re.findall(rf"#define ({'|'.join(CODES)}) (\d+)", (ROOT / path).read_text()))

    assert codes("kernels/user/names.h") == codes("src/shared/numbers.h")
    assert len(codes("src/shared/numbers.h")) == len(CODES)


# ---- Vectors ----

COPY = """{{
    {real} values[{count}];
    load_vector(x{i}, from, left, values, {count});
    UNROLLED(e, {count}) values[e] = values[e] == 0 ? 4 : e % 3 ? values[e] : 2 * values[e];
    store_vector(x{i}, 160 + to, left + 1, values, {count});
}}"""


@pytest.mark.slow
def test_vectors_of_every_type_at_any_offset_and_edge(device: str, rng: Generator) -> None:
    kinds, counts = list(TYPES), rng.permuted([3, 16, *[2, 4] * 4, *[8] * 8])
    reals = [
        "i64" if kind[0] == "i" else "f64" if "64" in kind and has_f64(device) else "f32" for kind in kinds
    ]
    source = "FN void run(SHARED u8 *shared"
    source += "".join(f", tensor x{i}" for i in range(len(kinds)))
    source += ") { const int t = thread_id(), from = t & 1 ? t : t / 8 * 16, to = 32 * t + (t & 2) / 2;"
    source += "const int left = t & 4 ? t / 8 - 2 : 99;"
    source += "".join(COPY.format(i=i, real=reals[i], count=counts[i]) for i in range(len(kinds))) + "}"
    xs = tuple(np.append(rng.integers(1, 3, 160), np.ones(64 * 32)).astype(TYPES[kind]) for kind in kinds)
    for x, count in zip(run(source, device, out=xs, threads=64), counts, strict=True):
        y, want = x[160:].reshape(64, 32), np.ones((64, 32))
        for t in range(64):
            first, left = t if t & 1 else t // 8 * 16, t // 8 - 2 if t & 4 else 99
            for e in range(min(count, left + 1)):
                want[t, (t & 2) // 2 + e] = 4 if e >= left else float(x[first + e]) * (1 if e % 3 else 2)
        np.testing.assert_array_equal(y.astype(float), want, err_msg=f"{count} of {x.dtype}")


# ---- The epilogue's functions ----


def gelu(x: Any) -> Any:
    return x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


CURVES = {
    "rsqrt": lambda x: x**-0.5,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": gelu,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
}
ROUGH = CURVES | {
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
}
APPROXIMATE = {f"{name}_approximate": oracle for name, oracle in ROUGH.items()}
CHOICES = {
    "min(x, y)": np.minimum,
    "max(x, y)": np.maximum,
    "clamp(x, 1, y)": lambda x, y: np.minimum(np.maximum(x, 1), y),
    "abs(x)": lambda x, y: abs(x),
    "relu(x)": lambda x, y: np.maximum(x, 0),
    "max(x, 2)": lambda x, y: np.maximum(x, 2),
}


def extremes(rng: Generator, kind: str, count: int) -> Any:
    """Integers over their whole range, or whole floats whose sums are exact."""
    if kind[0] == "f":
        return rng.integers(-(2**16), 2**16, count).astype(TYPES[kind]) * (2**20 + 1 if kind == "f64" else 1)
    limits = np.iinfo(TYPES[kind])
    return rng.integers(limits.min, limits.max, count, TYPES[kind])


def test_the_epilogues_functions(device: str, rng: Generator) -> None:
    kinds, x = numbers_of(device), rng.normal(0, 2, 64).astype(np.float32).astype(float)
    curves = [
        (f"{name}((f32)x)", oracle, 1e-6) for name, oracle in (CURVES | {"rsqrtf": CURVES["rsqrt"]}).items()
    ]
    curves += [(f"{name}(x)", oracle, 1e-14) for name, oracle in CURVES.items() if "f64" in kinds]
    curves += [(f"{name}(x)", oracle, 2**-10) for name, oracle in APPROXIMATE.items()]
    source = "FN void run(SHARED u8 *shared, tensor xs, tensor curves"
    source += "".join(f", tensor of_{kind}" for kind in kinds) + ") { const int t = thread_id();"
    source += f"const {kinds[-1]} x = load_{kinds[-1]}(xs, t);"
    source += "".join(f"store_{kinds[-1]}(curves, {64 * i} + t, {row[0]});" for i, row in enumerate(curves))
    for kind in kinds:
        source += (
            f"{{ GLOBAL {kind} *at = (GLOBAL {kind} *)of_{kind}.data + t; const {kind} x = at[0], y = at[64];"
        )
        source += "".join(f"at[{64 * i}] = {call};" for i, call in enumerate(CHOICES)) + "}"
    tables = [extremes(rng, kind, 64 * len(CHOICES)).reshape(-1, 64) for kind in kinds]
    for table in tables[4:]:
        table[0, 0] = table[1, 1] = np.nan
    wanted = [[oracle(*table[:2]) for oracle in CHOICES.values()] for table in tables]
    results = np.zeros((len(curves), 64))
    run(source + "}", device, x, out=(results, *tables), threads=64)
    for got, (call, oracle, tolerance) in zip(results, curves, strict=True):
        with np.errstate(invalid="ignore"):
            want = oracle(x)
        is_close = abs(got - want) <= tolerance * np.maximum(abs(x), abs(want))
        assert (is_close | np.isnan(got) & np.isnan(want)).all(), call
    for table, want in zip(tables, wanted, strict=True):
        np.testing.assert_array_equal(table, want, err_msg=str(table.dtype))


# ---- Planes and blocks ----

REDUCTIONS = {
    "sum": lambda x: np.full_like(x, x.sum(dtype=x.dtype)),
    "scan": lambda x: x.cumsum(dtype=x.dtype),
    "min": lambda x: np.full_like(x, x.min()),
    "max": lambda x: np.full_like(x, x.max()),
}
TOGETHER = {f"{team}_{verb}(x)": oracle for team in ("plane", "block") for verb, oracle in REDUCTIONS.items()}
TOGETHER["shuffle(x, PLANE_SIZE + (lane_id() ^ 1))"] = lambda x: x.reshape(-1, 2)[:, ::-1].ravel()
VOTES = {
    "plane_any(t == 40)": lambda t: np.full_like(t, 40 in t),
    "plane_all(t != 40)": lambda t: np.full_like(t, 40 not in t),
    "block_any(t == 40) + 2 * block_any(t < 0)": np.ones_like,
    "block_all(t != 40) + 2 * block_all(t >= 0)": lambda t: np.full_like(t, 2),
    "plane_ballot(t % 3)": lambda t: np.full_like(t, sum(1 << i for i, own in enumerate(t) if own % 3)),
    "plane_id() * PLANE_SIZE + lane_id()": lambda t: t,
    "(own[t] = t, sync_plane(), own[t ^ 1])": lambda t: t ^ 1,
    "(sync_warp(), own[t] = 2 * t, sync_warp(), own[t ^ 1])": lambda t: 2 * (t ^ 1),
    "(own[t] + block_sum(0)) * (HAS_SHUFFLE == SHUFFLES)": lambda t: 2 * t,
}


def test_planes_and_blocks_of_which_the_last_plane_is_short(device: str, rng: Generator) -> None:
    """Each type takes its turn at the verbs, since compilers for CPUs are slow over many barriers."""
    kinds, threads, plane = numbers_of(device), 70, plane_size_of(device)
    turns = {kind: list(TOGETHER)[i % 2 :: 2] if i < 4 else list(TOGETHER) for i, kind in enumerate(kinds)}
    source = "FN void run(SHARED u8 *shared, tensor votes" + "".join(f", tensor of_{kind}" for kind in kinds)
    source += ") { const int t = thread_id(); SHARED int *own = (SHARED int *)shared;"
    source += "".join(f"store_i64(votes, {threads * i} + t, {call});\n" for i, call in enumerate(VOTES))
    for kind, calls in turns.items():
        source += f"{{ GLOBAL {kind} *at = (GLOBAL {kind} *)of_{kind}.data + t; const {kind} x = *at;"
        source += "".join(f"at[{threads * i}] = {call};\n" for i, call in enumerate(calls)) + "}"
    inputs = [np.arange(threads, dtype=np.uint64), *(extremes(rng, kind, threads) for kind in kinds)]
    oracles = [VOTES, *({call: TOGETHER[call] for call in calls} for calls in turns.values())]
    tables = tuple(np.tile(x, (len(calls), 1)) for x, calls in zip(inputs, oracles, strict=True))
    lacks_shuffles = device.startswith(("opencl", "webgpu", "sim:generic")) or (
        device.startswith("vulkan") and "subgroups" not in device.description
    )
    constants = {"SHUFFLES": int(not lacks_shuffles)}
    run(source + "}", device, out=tables, threads=threads, shared_bytes=4 * threads, constants=constants)
    for x, table, calls in zip(inputs, tables, oracles, strict=True):
        for got, (call, oracle) in zip(table, calls.items(), strict=True):
            teams = [x] if call.startswith("block") else np.split(x, range(plane, threads, plane))
            np.testing.assert_array_equal(got, np.hstack(list(map(oracle, teams))), f"{call} of {x.dtype}")


def test_the_languages_own_shared_memory_and_planes_are_held_against_the_device() -> None:
    def compile_only(body: str, **definition: int) -> None:
        source = f"#define TILE_TYPE F16\nFN void run(SHARED u8 *shared, tensor y) {{ {body}; }}"
        tw.kernel(source, "run", **definition)(out=np.zeros(1), blocks=0, device="sim:generic")

    with pytest.raises(ValueError, match="shared_bytes is 32768; it must be 0 to 32256"):
        compile_only("block_sum(1)", threads=64, shared_bytes=32768)
    with pytest.raises(ValueError, match="threads is 48; tiles need whole planes"):
        compile_only("tile_await(0)", threads=48)


# ---- Atomics ----

ATOMICS = """
#define UPDATE(space, words, x)                                                   \\
    atomic_add((space i32 *)words, x), atomic_add(words + 1, x);                  \\
    atomic_min((space i32 *)words + 2, x), atomic_min(&words[3], x);              \\
    atomic_max((space i32 *)words + 4, x), atomic_max(&words[5], x);              \\
    atomic_add((space f32 *)words + 6, x);                                        \\
    if (atomic_compare_and_swap(words + 7, 0, 9) == 0) atomic_add(words + 8, 1);  \\
    if (atomic_compare_and_swap((space i32 *)words + 9, 0, -9) == -9) atomic_add(words + 10, 1);

FN void run(SHARED u8 *shared, tensor xs, tensor all, tensor each, tensor before) {
    const int t = thread_id(), i = block_id(0) * THREADS + t, x = (int)load_i64(xs, i);
    GLOBAL u32 *far = (GLOBAL u32 *)all.data;
    SHARED u32 *near = (SHARED u32 *)shared;
    if (t < 11) near[t] = t == 3 ? ~0u : 0;
    sync_block();
    UPDATE(GLOBAL, far, x)
    UPDATE(SHARED, near, x)
    store_i64(before, 3 * i, atomic_add(far + 11, 1));
    store_i64(before, 3 * i + 1, (i64)atomic_add((GLOBAL f32 *)far + 12, 1.0));
    store_i64(before, 3 * i + 2, atomic_max((GLOBAL i32 *)far + 13, 1));
    sync_block();
    if (t < 11) store_i64(each, 11 * block_id(0) + t, near[t]);
}
"""


def test_atomics(device: str, rng: Generator) -> None:
    def expected(x: Any) -> list[int]:
        bits, single = x.view(np.uint32), np.float32(x.sum()).view(np.uint32)
        words = [x.sum(), x.sum(), x.min(), bits.min(), x.max(), bits.max(), single, 9, 1, -9, x.size - 1]
        return [int(word) % 2**32 for word in words]

    x = rng.integers(-999, 999, (4, 32), np.int32)
    out = np.zeros(14, np.uint32), np.zeros((4, 11), np.uint32), np.zeros((x.size, 3), np.int32)
    out[0][3] = 2**32 - 1
    whole, each, before = run(ATOMICS, device, x.ravel(), out=out, blocks=4, threads=32, shared_bytes=44)
    assert whole[:11].tolist() == expected(x.ravel())
    assert each.tolist() == list(map(expected, x))
    assert sorted(before[:, 0]) == list(range(x.size))
    if not is_old_lavapipe(device):  # which gives wrong values after a loop that threads leave apart
        assert sorted(before[:, 1]) == list(range(x.size))
        assert sorted(before[:, 2]) == [0] + [1] * (x.size - 1)


# ---- Quantized tensors ----

READ = """
FN void run(SHARED u8 *shared, quantized q, tensor y) {
    const i64 offset = q.rank > 2 ? (q.shape[0] - 1) * q.strides[0] : 0;
    const int rows = (int)q.shape[q.rank - 2], cols = (int)q.shape[q.rank - 1], col = block_id(0) * COUNT;
    for (int row = thread_id(); row < rows; row += THREADS) {
        f32 values[COUNT];
        load_quantized_vector(q, offset, row, block_id(0), values, COUNT);
        if (col < cols) values[0] += load_quantized(q, offset, row, col);
        store_vector(y, row * y.strides[0] + col, COUNT, values, COUNT);
    }
}
"""


@pytest.mark.slow
@pytest.mark.parametrize("format, count", [("nvfp4 order=tiles", 12), ("Q4_K", 2), ("IQ2_XXS", 8)])
def test_quantized_tensors(device: str, rng: Generator, format: str, count: int) -> None:
    """A batch with a ragged edge, a transposed matrix, and a codebook."""
    blocks = rng.integers(0, 60, 5 * 144, np.uint8)  # so that no scale is a NaN
    if format == "Q4_K":
        q = tw.from_gguf(blocks, format, (5, 256)).T
    elif format == "IQ2_XXS":
        q = tw.from_gguf(blocks[: 5 * 66], format, (5, 256))
    else:
        q = tw.quantize(rng.normal(size=(2, 70, 90)).astype(np.float32), format)
    got = np.ones((q.shape[-2], 32 * count), np.float32)
    run(READ, device, q, out=got, blocks=32, threads=8, constants={"COUNT": count})
    want = np.zeros_like(got)
    want[:, : q.shape[-1]] = tw.dequantize(q).reshape(-1, *q.shape[-2:])[-1]
    want[:, ::count] *= 2
    np.testing.assert_array_equal(got, want)


# ---- Tiles ----

# y = (s @ c) * sum(s) along the rows, where s = a @ b - amax(a @ b) + row + 3 * col.
# Two planes halve the rows.
TILES = """
enum { K = 16, N = 32, P = 16, HALF = M / 2, ROWS = TILE_OWN_ROWS(HALF), COLS = TILE_OWN_COLS(N) };

FN void run(SHARED u8 *shared, tensor as, tensor bs, tensor cs, tensor y) {
    const tile a = tile_at(shared, M, K), b = tile_transposed(tile_at(shared + TILE_BYTES(M, K), N, K));
    const tile c = tile_at(shared + TILE_BYTES(M, K) + TILE_BYTES(N, K), N, P);
    SHARED u8 *spare = shared + 12288 + plane_id() * TILE_SPARE_BYTES(HALF, N);
    const tile_layout first = tile_layout_of(HALF, N, spare), second = tile_layout_of(HALF, P, spare);
    const int row = plane_id() * HALF;
    tile_fetch(a, as, as.strides[0], 0, 8);
    tile_fetch(b, bs, 0, 0, 0);
    for (int i = thread_id(); i < c.rows * c.cols; i += THREADS) tile_set(c, i / P, i % P, load_f32(cs, i));
    tile_await(0);
    accumulator of_first[TILE_SUMS(HALF, N)], of_second[TILE_SUMS(HALF, P)];
    tile_clear(first, of_first);
    tile_multiply(first, of_first, a, row, b, 0);

    f32 s[ROWS * COLS], tops[ROWS], totals[ROWS];
    tile_values(first, of_first, s);
    UNROLLED(i, ROWS) tops[i] = s[i * COLS], totals[i] = 0;
    UNROLLED(i, ROWS * COLS) tops[i / COLS] = max(tops[i / COLS], s[i]);
    tile_row_max(first, tops);
    UNROLLED(i, ROWS * COLS) {
        s[i] += row + tile_row(first, i / COLS) + 3 * tile_col(first, i % COLS) - tops[i / COLS];
        totals[i / COLS] += s[i];
    }
    tile_row_sum(first, totals);

    tile_clear(second, of_second);
    tile_multiply_values(second, of_second, first, s, c, 0);
    tile_scale_rows(second, of_second, totals);
    ROLLED(i, 1) sync_block();
    tile_store(second, of_second, y, 0, row, 0);
}
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["f16", "bf16", "f32"])
def test_tiles_with_work_on_the_rows_between_two_products(device: str, rng: Generator, kind: str) -> None:
    """The integers are so small that bf16 holds every operand. Each launch has other edges and strides."""
    if kind != "f16" and is_emulated(device) and not device.startswith("sim"):
        pytest.skip("the device has no unit for that type, and the simulators run it without one")
    definition = {"threads": 2 * plane_size_of(device), "shared_bytes": 24 << 10}
    m = 32 if "llvmpipe" in tw.Device(device).description else 64  # which is slow to compile matrices
    definition |= {"constants": {"M": m, "TILE_TYPE": 1 + CODES.index(kind.upper())}}
    for rows, depth, order in [(m, 16, "C"), (m - 14, 8, "C"), (m, 13, "C"), (m // 2 + 1, 16, "F")]:
        a, b, c = (rng.integers(-2, 3, shape) for shape in [(2, rows, 8 + depth), (32, 16), (32, 16)])
        whole = np.zeros((64, 16), np.float32, order)
        inputs = [np.array(a, TYPES[kind], order=order), np.array(b, TYPES[kind], order=order).T]
        run(TILES, device, *inputs, c.astype(np.int8), out=whole[:rows, : 16 - depth % 2], **definition)
        s = a[1, :, 8:] @ b.T[:depth]
        s += np.arange(rows)[:, None] + 3 * np.arange(32) - s.max(1, keepdims=True)
        want = np.zeros_like(whole)
        want[:rows, : 16 - depth % 2] = (s @ c * s.sum(1, keepdims=True))[:, : 16 - depth % 2]
        np.testing.assert_array_equal(whole, want)


# ---- The examples and the manual ----

EXAMPLES = ROOT / "examples" / "own_kernels.py"


def test_the_examples(
    device: str, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    monkeypatch.setattr(sys, "argv", ["own_kernels.py", device])
    runpy.run_path(str(EXAMPLES), run_name="__main__")
    assert "all three are right" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.only("cuda", "sim:sm_90")
def test_the_examples_as_they_are_timed(device: str, rng: Generator) -> None:
    examples = runpy.run_path(str(EXAMPLES))
    a, b = (rng.integers(-3, 4, shape).astype(np.float16) for shape in [(130, 328), (328, 136)])
    c = examples["product"](a, b, np.zeros((130, 136), np.float16), (128, 128, 64, 3), device)
    np.testing.assert_array_equal(c, stored(a.astype(float) @ b, np.float16))
    x = rng.normal(0, 2, 2000).astype(np.float16)
    y = examples["gelu"](x, np.zeros_like(x), device)
    assert (abs(y - gelu(x.astype(float))) <= 2**-9 * abs(x)).all()


@pytest.mark.slow
def test_the_examples_machine_code(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    pytest.importorskip("triton", reason="it has the disassembler")
    from sass import disassemble

    def instructions(file: str, *arguments: Any, **definition: Any) -> set[str]:
        monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / file))
        source = f"// not yet compiled\n{(ROOT / 'examples' / file).read_text()}"
        tw.kernel(source, **definition)(*arguments[1:], out=arguments[0], blocks=0, device="offline:sm_90")
        (entry,) = [path.read_bytes() for path in (tmp_path / file).rglob("*") if path.is_file()]
        (tmp_path / "cubin").write_bytes(entry[entry.index(b"\x7fELF") :])
        listing = disassemble(tmp_path / "cubin")
        assert not re.search(r"\b(LDL|STL)\b", listing)
        return set(re.findall(r"\b[A-Z]+(?:\.\w+)+", listing))

    line, matrix = np.zeros(8, np.float16), np.zeros((8, 8), np.float16)
    assert instructions("gelu.h", line, line, name="vector_gelu", threads=128) >= {"LDG.E.128", "STG.E.128"}
    tiling = {"threads": 128, "shared_bytes": 107520, "constants": {"SIDE": 128, "DEPTH": 64, "STAGES": 3}}
    wanted = {"LDGSTS.E.BYPASS.LTC128B.128", "LDSM.16.M88.4", "HMMA.16816.F32", "STG.E.128"}
    assert instructions("tile_product.h", *[matrix] * 3, name="tile_product", **tiling) >= wanted


@pytest.mark.parametrize("file", ["gelu.h", "prefix_sum.h", "tile_product.h"])
def test_the_manual_shows_an_example_as_it_is(file: str) -> None:
    assert (ROOT / "examples" / file).read_text() in (ROOT / "docs/kernels.md").read_text()


def test_the_declared_the_documented_and_the_tested_names_agree() -> None:
    def words(text: str) -> set[str]:
        return set(re.findall(r"(?<![.\w])[A-Za-z_]\w*", text))

    header = (ROOT / "kernels/user/names.h").read_text()
    text = subprocess.check_output(["cc", "-E", "-P", "-w", "-DHAS_F64", "-"], input=header, text=True)
    text = re.sub(r'"[^"]*"|= \w+|\([^)]*\)|(struct|__vector)[^{]*{[^}]*}', "", text)
    keywords = "extern typedef const signed unsigned char short int long float double void"
    declared = words(text) - words(keywords) | words(" ".join(re.findall(r"#define (\w+) \d", header)))
    declared |= words(
        "FN GLOBAL SHARED UNROLLED ROLLED THREADS SHARED_BYTES PLANE_SIZE HAS_F64 HAS_SHUFFLE TILE_TYPE"
    )

    manual = (ROOT / "docs/kernels.md").read_text().partition("\n## The names")[2].partition("\n## ")[0]
    cells = " ".join(re.findall(r"^\| (`.*?) \|", manual, re.MULTILINE))
    documented = words(re.sub(r"\([^)]*\)", "", " ".join(re.findall("`(.*?)`", cells))))
    documented |= {name for name in MATHEMATICS if name + "f" in documented}
    assert documented == declared

    sources = [
        *BASICS,
        *WITH_F64,
        COPY,
        *CURVES,
        "rsqrtf",
        *APPROXIMATE,
        *CHOICES,
        *TOGETHER,
        *VOTES,
        ATOMICS,
    ]
    sources += [READ, TILES, *(name + end for name in MATHEMATICS for end in ("", "f"))]
    sources += ["HAS_F64 store_f32 store_f64 scalar TILE_TYPE"]  # in the text round those
    assert documented - words(" ".join(sources)) == set()
