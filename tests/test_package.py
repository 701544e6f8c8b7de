"""The Python package on the host: kinds of array, result types, ownership and threads."""

import doctest
import itertools
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from harness import TYPES, assert_same, exact_product, small_integers

A, B = np.arange(6, dtype=np.float32).reshape(2, 3), np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_the_docstrings_example():
    assert doctest.testmod(tw) == (0, 2)


def test_importing_loads_no_framework():
    code = "import sys, tilewright; sys.exit(any(name in sys.modules for name in ('torch', 'jax', 'cupy')))"
    subprocess.run([sys.executable, "-c", code], check=True)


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


def test_pytorch_tensors_that_are_not_what_their_memory_says(torch):
    a, b, want = torch.tensor(A), torch.tensor(B), torch.tensor(A @ B)
    assert torch.equal(tw.matmul(torch._neg_view(a), b), -want)
    assert torch.equal(tw.matmul(torch.nn.Parameter(a), B), want)
    for other in (b.to_sparse(), b.to("meta"), b.to(torch.complex64)):
        with pytest.raises(TypeError, match="^b "):
            tw.matmul(a, other)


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
    folders = [Path(torch.__file__).parent / "include", Path(__file__).parents[1] / "python" / "extension"]
    command = ["c++", "-fsyntax-only", "-xc++", "-", *(f"-I{folder}" for folder in folders)]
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
