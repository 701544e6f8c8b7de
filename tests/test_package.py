"""The Python package on the host: kinds of array, result types, ownership and threads."""

import ast
import doctest
import gc
import inspect
import itertools
import multiprocessing
import subprocess
import sys
import sysconfig
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from harness import TYPES, assert_same, exact_product, small_integers

EXTENSION = Path(__file__).parents[1] / "python" / "extension"
A, B = np.arange(6, dtype=np.float32).reshape(2, 3), np.arange(12, dtype=np.float32).reshape(3, 4)


def test_the_docstrings_example():
    assert doctest.testmod(tw) == (0, 2)


def test_importing_loads_no_framework():
    code = "import sys, tilewright; sys.exit(any(name in sys.modules for name in ('torch', 'jax', 'cupy')))"
    subprocess.run([sys.executable, "-c", code], check=True)


PRODUCTS = [tw.matmul, tw.conv, tw.conv_transpose, tw.conv_backward_data, tw.conv_backward_weight]


@pytest.mark.parametrize("product", PRODUCTS)
def test_a_signature_the_stub_and_the_code_agree(product):
    stub = ast.parse(Path(tw.__file__).with_name("_core.pyi").read_text())
    nodes = {node.name: node for node in stub.body if hasattr(node, "name")}

    def fields(name):
        inherited = [] if (base := nodes[name].bases[0].id) == "TypedDict" else fields(base)
        return inherited + [line.target.id for line in nodes[name].body]

    typed = nodes[product.__name__].args
    parameters = inspect.signature(product).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
    assert [p.name for p in parameters if p.kind is p.POSITIONAL_ONLY] == [x.arg for x in typed.posonlyargs]
    assert set(defaults) == {*fields(typed.kwarg.annotation.slice.id), *(x.arg for x in typed.kwonlyargs)}

    x = np.arange(1, 2, dtype=np.float32).reshape(1, 1, 1)
    arguments = [x, x, x.shape][: len(typed.posonlyargs)]
    assert product(*arguments, **defaults) == product(*arguments) == 1
    for keyword in {"stride", "output_padding", "alpha"} - set(defaults):
        with pytest.raises(TypeError, match=f"{product.__name__}.. got an unexpected .* '{keyword}'"):
            product(*arguments, **{keyword: 1})
    for wrong in (arguments[:-1], [*arguments, x]):
        with pytest.raises(TypeError, match=f"takes {len(arguments)} positional arguments"):
            tw.explain(product, *wrong)


def test_only_an_operation_can_be_explained():
    for other in (print, lambda a, b: a, None):
        with pytest.raises(TypeError, match="it must be one such as tw.matmul"):
            tw.explain(other, A, B)


def test_a_numpy_result_is_an_ordinary_array():
    x = np.ones((2, 5, 6, 3), np.float16).transpose(0, 3, 1, 2)
    y = tw.conv(x, np.ones((4, 3, 2, 2), np.float16))
    assert y.flags.owndata and y.flags.writeable and y.transpose(0, 2, 3, 1).flags.c_contiguous
    assert (y == 12).all() and tw.matmul(A, B).flags.c_contiguous
    with pytest.raises((ValueError, MemoryError)):
        tw.matmul(np.broadcast_to(A[:1, :1], (2**26, 1)), np.broadcast_to(A[:1, :1], (1, 2**26)))


def test_devices():
    assert tw.devices()[0] == "cpu" and all(device.description for device in tw.devices())
    with pytest.raises(tw.NoDeviceError, match="tpu"):
        tw.Device("tpu")


def test_result_types():
    def result(a, b):
        return tw.matmul(np.ones((1, 1), TYPES[a]), np.ones((1, 1), TYPES[b])).dtype

    for a, b in itertools.product(["f16", "f32", "f64"], ["f16", "f32", "f64", "i8", "u16", "i32", "u64"]):
        assert result(a, b) == result(b, a) == np.result_type(TYPES[a], TYPES[b])
    for a, b, want in map(
        str.split, ["bf16 f16 f32", "e4m3 e5m2 bf16", "bf16 i8 bf16", "u8 i8 i32", "i16 i8 i64"]
    ):
        assert result(a, b) == TYPES[want]


@pytest.mark.parametrize("name", ["f16", "float16", np.float16, np.dtype(np.float16)])
def test_the_ways_to_name_a_type(name):
    assert tw.matmul(A, B, out_dtype=name).dtype == np.float16


def test_two_outputs_come_as_a_pair():
    out, out2 = tw.matmul(A, B, epilogue="-acc", out2_dtype="i16")
    assert (out.dtype, out2.dtype) == (np.float32, np.int16)
    assert_same(-out, A @ B)
    assert_same(out2, A @ B)


def in_a_packed_record(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


@pytest.mark.parametrize(
    "change", [np.ndarray.tolist, lambda a: a.astype(">f4"), in_a_packed_record, lambda a: a > 2]
)
def test_arrays_that_c_cannot_read_as_they_lie(change):
    assert_same(tw.matmul(change(A), B), exact_product(change(A), B))


class Foreign:
    """Has DLPack and nothing else, and predates `max_version`."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_anything_with_dlpack():
    out = np.zeros((4, 2), np.float32)
    tw.matmul(Foreign(A), Foreign(B[::-1]), out=Foreign(out.T))
    assert_same(out.T, A @ B[::-1])


@pytest.mark.parametrize("wrap", [lambda array: array, Foreign])
@pytest.mark.parametrize("epilogue", ["acc + bias", "acc + nothing"])
def test_nothing_is_kept_after_a_call(wrap, epilogue):
    arrays = [A.copy(), B.copy(), np.ones(4), np.ones((2, 4))]
    references = [weakref.ref(array) for array in arrays]
    try:
        tw.matmul(
            *map(wrap, arrays[:2]), epilogue=epilogue, inputs={"bias": wrap(arrays[2])}, out=wrap(arrays[3])
        )
    except ValueError:
        assert "nothing" in epilogue
    del arrays
    assert [reference() for reference in references] == [None] * 4


X, QUANTIZED = np.ones((1, 2, 5, 5), np.float32), tw.quantize(np.ones((4, 32), np.float32), "q8")
RESIDENT = tw.to_device(A, "cpu"), tw.to_device(B, "cpu")
CALLS = {
    "two outputs": lambda: tw.matmul(A, B, bias=B[0], inputs={"s": 2.5}, epilogue2="acc * s"),
    "DLPack": lambda: tw.matmul(Foreign(A), B, device="cpu"),
    "overlap": lambda: tw.matmul(square := A[:, :2].copy(), square, out=square),
    "conv": lambda: tw.conv_backward_weight(X, X, (2, 2, 3, 3), stride=(1, 1), padding=[(1, 1), 1]),
    "quantized": lambda: tw.dequantize(tw.repack(QUANTIZED)),
    "DeviceArray": lambda: tw._core.download(tw.matmul(*RESIDENT), "y"),
    "download": lambda: tw._core.download(A.T, "a"),
    "explain": lambda: tw.explain(tw.matmul, tw.Spec((2, 3), "f32"), B).blueprint,
    "evaluate": lambda: tw.evaluate("x - s", {"s": np.float32(2), "x": A}, expression2="sum(x)"),
    "scalars": lambda: tw.evaluate("s + 1", {"s": 2}),
    "take": lambda: tw.take(QUANTIZED, [1, 0]),
    "put": lambda: tw.put(B.copy(), [1], B[0]),
    "top_k": lambda: tw.top_k(Foreign(A), 2),
    # CPython 3.11 itself keeps the arguments of a frame like Kernel._submit's when its allocation fails.
    "kernel": lambda: tw._core.launch(IDLE._definition, [0], (A, 1.5), (X,), "sim:sm_80", None),
}
IDLE = tw.kernel(
    "FN void f(SHARED u8 *s, tensor x, scalar a, tensor y) {}", "f", threads=1, constants={"A": 1}
)


@pytest.mark.parametrize("name", CALLS)
def test_any_of_pythons_allocations_may_fail(name):
    hooks = pytest.importorskip("_testcapi")

    def fails(nth):
        try:
            hooks.set_nomemory(nth, nth + 1)
            CALLS[name]()
        except MemoryError:
            return True
        finally:
            hooks.remove_mem_hooks()
        return False

    def sweep():
        failures = sum(map(fails, range(100)))
        gc.collect()
        sys._clear_type_cache()  # it keeps the names of attributes
        held = (A, B, X, QUANTIZED.data, A.dtype, Foreign, tw.Spec)
        return failures, sum(map(sys.getrefcount, held)), sys.getallocatedblocks()

    def check():
        want = CALLS[name]()
        counts = np.zeros((6, 3), np.int64)  # Python's own numbers would take blocks
        for row in counts:
            row[:] = sweep()
        before, after = counts[1], counts[5]
        assert after[0] > 0 and after[1] == before[1]
        assert after[2] - before[2] < 4, counts  # a leak would take a block in each sweep
        np.testing.assert_equal(CALLS[name](), want)

    # The hooks would strike pytest's other threads too, which a child does not have.
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join()
    assert child.exitcode == 0


def test_many_threads_at_once():
    def multiply(seed):
        rng = np.random.default_rng(seed)
        a, b = small_integers(rng, (100 + seed % 7, 200), "f32"), small_integers(rng, (200, 150), "f32")
        assert_same(tw.matmul(a, b, bias=seed), exact_product(a, b) + seed)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(multiply, range(60)))


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "int8"])
def test_pytorch_tensors(torch, name):
    a, b = (torch.tensor(array).to(getattr(torch, name)) for array in (A, B.T))
    y = tw.matmul(a, b.T, out_dtype=torch.float32)
    assert torch.equal(y, torch.tensor(A @ B))
    assert torch.equal(tw.matmul(a[0], b[0], out_dtype=torch.float32), y[0, 0])


def test_pytorch_tensors_that_are_not_what_their_memory_says(torch):
    a, b, want = torch.tensor(A), torch.tensor(B), torch.tensor(A @ B)
    assert torch.equal(tw.matmul(torch._neg_view(a), b), -want)
    assert torch.equal(tw.matmul(torch.nn.Parameter(a), B), want)
    for other in (b.to_sparse(), b.to("meta"), b.to(torch.complex64)):
        with pytest.raises(TypeError, match="^b "):
            tw.matmul(a, other)


WRITES = {
    "out": lambda x, y: tw.matmul(x, x, out=y),
    "out2": lambda x, y: tw.matmul(x, x, out2=y),
    "a view": lambda x, y: tw.matmul(x.numpy(), x[0], out=y[1]),
    "a kernel": lambda x, y: IDLE(x, 1.5, out=y, blocks=1, device="sim:sm_80"),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_autograd_learns_of_a_write(torch, write):
    x, y, w = torch.ones(2, 2), torch.ones(2, 2), torch.ones(2, 2, requires_grad=True)
    loss = (w * y).sum()
    tw.explain(tw.matmul, x, x, out=y)
    loss.backward(retain_graph=True)
    write(x, y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()

    with pytest.raises(ValueError, match="requires a gradient"):
        write(x, w * 2)
    with torch.no_grad():
        write(x, w)
    with torch.inference_mode():
        write(x, torch.ones(2, 2))


def test_jax_arrays():
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices("cpu")[0]):
        a, w = jax.numpy.asarray(A), jax.numpy.full((4, 32), 2.0)
        results = tw.matmul(a, B), tw.dequantize(tw.quantize(w, "mxfp4")), jax.numpy.zeros((2, 4))
    assert all(isinstance(y, jax.Array) for y in results)
    for got, want in zip(results, (A @ B, w, 0), strict=True):
        assert (got == want).all()
    with pytest.raises(TypeError, match="immutable"):
        tw.matmul(a, B, out=results[0])
    with pytest.raises(TypeError, match="a is being traced"):
        jax.jit(lambda x: tw.matmul(x, B))(a)


def test_a_pytorch_convolution_keeps_its_memory_format(torch):
    x, w = torch.ones(2, 4, 5, 6), torch.ones(8, 4, 3, 3)
    for memory_format in (torch.channels_last, torch.contiguous_format):
        y = tw.conv(x.to(memory_format=memory_format), w)
        assert y.is_contiguous(memory_format=memory_format) and (y == 36).all()


def test_explaining_needs_no_memory():
    huge = tw.Spec((2**18, 2**18), "f32")
    plan = tw.explain(tw.matmul, huge, huge.T)
    assert plan.blueprint in plan.candidates and str(plan)


def test_the_dlpack_declarations_match_the_published_header(torch):
    names = {
        "DL_MAJOR_VERSION": "DLPACK_MAJOR_VERSION",
        "DL_CPU": "kDLCPU",
        "DL_CUDA": "kDLCUDA",
        "DL_CUDA_HOST": "kDLCUDAHost",
        "DL_CUDA_MANAGED": "kDLCUDAManaged",
        "DL_INT": "kDLInt",
        "DL_UINT": "kDLUInt",
        "DL_FLOAT": "kDLFloat",
        "DL_BFLOAT": "kDLBfloat",
        "DL_BOOL": "kDLBool",
        "DL_E4M3": "kDLFloat8_e4m3fn",
        "DL_E5M2": "kDLFloat8_e5m2",
        "DL_UE8M0": "kDLFloat8_e8m0fnu",
        "DL_E2M3": "kDLFloat6_e2m3fn",
        "DL_E3M2": "kDLFloat6_e3m2fn",
        "DL_E2M1": "kDLFloat4_e2m1fn",
        "DL_READ_ONLY": "DLPACK_FLAG_BITMASK_READ_ONLY",
        "DL_COPIED": "DLPACK_FLAG_BITMASK_IS_COPIED",
        "DL_PADDED_TO_BYTES": "DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED",
    }
    fields = {
        ("dl_tensor", "DLTensor"): "data device_type=device.device_type device_id=device.device_id rank=ndim "
        "code=dtype.code bits=dtype.bits lanes=dtype.lanes shape strides byte_offset",
        ("dl_versioned", "DLManagedTensorVersioned"): "major=version.major flags tensor=dl_tensor",
        ("dl_exchange", "DLPackExchangeAPI"): "major=header.version.major older=header.prev_api "
        "describe=dltensor_from_py_object_no_sync current_stream=current_work_stream",
    }
    for (ours, theirs), pairs in fields.items():
        for pair in (pair.split("=") for pair in pairs.split()):
            names[f"offsetof({ours}, {pair[0]})"] = f"offsetof({theirs}, {pair[-1]})"
    source = '#include <cstddef>\n#include <ATen/dlpack.h>\n#include "dlpack_abi.h"\n'
    source += "".join(
        f'static_assert(long({ours}) == long({theirs}), "");\n' for ours, theirs in names.items()
    )
    folders = [Path(torch.__file__).parent / "include", EXTENSION]
    command = ["c++", "-fsyntax-only", "-xc++", "-", *(f"-I{folder}" for folder in folders)]
    subprocess.run(command, input=source, text=True, check=True)


def test_the_numpy_declarations_match_the_published_header():
    fields = "data=data rank=nd shape=dimensions strides=strides base=base dtype=descr flags=flags"
    facts = ["NP_WRITEABLE == NPY_ARRAY_WRITEABLE", "NP_NEWEST_ABI >= NPY_ABI_VERSION"]
    for ours, theirs in (pair.split("=") for pair in fields.split()):
        facts.append(f"offsetof(np_array, {ours}) == offsetof(PyArrayObject_fields, {theirs})")
    table = Path(np.get_include(), "numpy", "__multiarray_api.h").read_text()
    entries = "abi_version=GetNDArrayCVersion array_type=Type new_array=NewFromDescr"
    for ours, theirs in (pair.split("=") for pair in entries.split()):
        index = table.split(f"#define PyArray_{theirs} ")[1].split("PyArray_API[")[1].split("]")[0]
        facts.append(f"offsetof(np_api, {ours}) == {index} * sizeof(void *)")
    source = '#include "numpy_abi.h"\n#include <stddef.h>\n#include <numpy/ndarraytypes.h>\n'
    source += "".join(f'_Static_assert({fact}, "");\n' for fact in facts)
    folders = [np.get_include(), sysconfig.get_path("include"), EXTENSION]
    command = ["cc", "-fsyntax-only", "-xc", "-", *(f"-I{folder}" for folder in folders)]
    subprocess.run(command, input=source, text=True, check=True)


def test_tuning(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    a, out = np.ones((61, 61), np.float32), np.zeros((61, 61), np.float32)
    tuning = tw.tune(tw.matmul, a, a, out=out, seconds=0.2, progress=True)
    assert not out.any() and "] 1/" in capsys.readouterr().err
    assert 0 < tuning.seconds <= tuning.default_seconds
    assert tuning.blueprint in [trial.blueprint for trial in tuning.trials]
    assert tuning.blueprint in tw.describe_cache()
    tw.clear_cache("tuning")
    assert tuning.blueprint not in tw.describe_cache()


def test_an_exception_in_the_callback_ends_tuning(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    with pytest.raises(ZeroDivisionError):
        tw.tune(tw.matmul, A, B, progress=lambda trial: 1 / 0)
