"""ggml's product of GGUF weights and f32 activations on the CPU, from the libraries that llama.cpp installs.

They are looked for in the folder GGML_LIBRARY_DIR, and then where the system keeps libraries. Build
them for the processor at hand: conda-forge's use no AVX2, and are many times slower.
"""

import ctypes
import functools
import itertools
import os
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .case import Binder, Call, Operands

TYPES = {"f32": 0, "Q4_0": 2, "Q8_0": 8, "Q4_K": 12, "Q6_K": 14}
QUIET = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_void_p)(lambda *_: None)


class Pool(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


@functools.cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL(str(Path(os.environ.get("GGML_LIBRARY_DIR", "")) / "libggml-cpu.so"))


def call(name: str, *arguments: Any, result: Any = c_void_p) -> Any:
    function = library()[f"ggml_{name}"]
    function.restype = result
    value = function(*arguments)
    return c_void_p(value) if result is c_void_p else value


@functools.cache
def backend() -> c_void_p:
    call("log_set", QUIET, None)
    cpu: c_void_p = call("backend_cpu_init")
    call("backend_cpu_set_n_threads", cpu, torch.get_num_threads())
    return cpu


def repacking_buffers() -> list[c_void_p]:
    """The kinds of memory in which llama.cpp keeps weights that it has rearranged for this processor."""
    address = call(
        "backend_reg_get_proc_address", call("backend_cpu_reg"), b"ggml_backend_dev_get_extra_bufts"
    )
    kinds = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), c_void_p)(address.value)(
        call("backend_get_device", backend())
    )
    return [c_void_p(kind) for kind in itertools.takewhile(bool, kinds)]


def make_graph(kind: str, m: int, n: int, k: int, memory: c_void_p) -> tuple[c_void_p, ...]:
    """The weights, the activations, their product and its graph. They last as long as the process."""
    own, rest = (call("init", Pool(1 << 20, None, True)) for _ in range(2))
    weights = call("new_tensor_2d", own, TYPES[kind], c_int64(k), c_int64(n))
    x = call("new_tensor_2d", rest, TYPES["f32"], c_int64(k), c_int64(m))
    y, graph = call("mul_mat", rest, weights, x), call("new_graph", rest)
    call("build_forward_expand", graph, y)
    call("backend_alloc_ctx_tensors_from_buft", own, memory)
    call("backend_alloc_ctx_tensors", rest, backend())
    return weights, x, y, graph


def bind(kind: str, n: int, memory: c_void_p, operands: Operands) -> Call:
    m, k = operands["a"].shape
    weights, x, y, graph = make_graph(kind, m, n, k, memory)
    for tensor, values in ((weights, operands["b"]), (x, operands["a"])):
        call("backend_tensor_set", tensor, c_void_p(values.data_ptr()), c_size_t(0), c_size_t(values.nbytes))
    floats = (ctypes.c_float * (m * n)).from_address(call("get_data", y).value)
    out, compute, cpu = (
        torch.frombuffer(floats, dtype=torch.float32).view(m, n),
        library().ggml_backend_graph_compute,
        backend(),
    )

    def run() -> Tensor:
        compute(cpu, graph)
        return out

    return run


def serves(kind: str, n: int, memory: c_void_p) -> bool:
    """ggml aborts if weights are put in memory that cannot hold them, so it is asked first."""
    y = make_graph(kind, 1, n, 256, memory)[2]
    return bool(call("backend_dev_supports_op", call("backend_get_device", backend()), y, result=c_bool))


def products(kind: str, n: int) -> dict[str, Binder]:
    try:
        memories = [
            call("backend_cpu_buffer_type"),
            *filter(functools.partial(serves, kind, n), repacking_buffers()),
        ]
    except OSError as error:
        reason = f"{error}; install llama.cpp and set GGML_LIBRARY_DIR"

        def missing(_: Operands) -> Call:
            raise OSError(reason)

        return {"ggml": missing}
    names = [call("backend_buft_name", memory, result=c_char_p).decode().lower() for memory in memories]
    return {
        f"ggml {name}": functools.partial(bind, kind, n, memory)
        for name, memory in zip(names, memories, strict=True)
    }
