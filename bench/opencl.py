"""tilewright's C interface and CLBlast, on buffers that stay on an OpenCL device."""

import ctypes
import os
from ctypes import POINTER, byref, c_bool, c_char_p, c_double, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .case import Call, Operands

LIBRARY = os.environ.get("TILEWRIGHT_LIBRARY", Path(__file__).parents[1] / "build" / "libtilewright.so")

TW_TYPES = {torch.float16: 1, torch.bfloat16: 2, torch.float32: 3, torch.float64: 4}
CL_MEM_CONTEXT, CL_CONTEXT_DEVICES = 0x1106, 0x1081
CLBLAST_ROW_MAJOR, CLBLAST_AS_IS, CLBLAST_TRANSPOSED = 101, 111, 112
CLBLAST_GEMMS: dict[torch.dtype, tuple[str, Any]] = {
    torch.float32: ("CLBlastSgemm", c_float),
    torch.float64: ("CLBlastDgemm", c_double),
}


class TwTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("type", c_int),
        ("rank", c_int),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("offset", c_int64),
    )


class TwArgs(ctypes.Structure):
    _fields_ = (
        *((name, POINTER(TwTensor)) for name in ("a", "b", "out")),
        *((name, c_void_p) for name in ("conv", "epilogue", "bias", "c", "inputs")),
        ("input_count", c_int),
        *((name, c_void_p) for name in ("out2", "epilogue2", "prologue_a", "prologue_b")),
        ("precision", c_int),
        ("batch_invariant", c_bool),
        ("device", c_void_p),
        ("stream", c_void_p),
        ("host_memory", c_bool),
        ("blueprint", c_char_p),
        *((name, c_void_p) for name in ("scratch", "scratch_size", "get_scratch", "scratch_context")),
    )


# What tw_header_sizes() gave in the first release: tw_tensor, tw_input, tw_convolution and tw_args.
SIZES = (ctypes.c_uint32 * 5)(4, ctypes.sizeof(TwTensor), 32, 64, ctypes.sizeof(TwArgs))


class Buffer:
    """A dense tensor's copy on the device."""

    def __init__(self, queue: "Queue", tensor: Tensor) -> None:
        self.queue, self.host, self.memory = queue, tensor.to("cpu", copy=True), c_void_p()
        self.size, self.address = c_size_t(tensor.nbytes), c_void_p(self.host.data_ptr())
        queue.invoke("tw_allocate", self.size, byref(self.memory))
        queue.invoke("tw_upload", self.memory, c_size_t(0), self.address, self.size)
        shape, strides = ((c_int64 * tensor.ndim)(*x) for x in (tensor.shape, tensor.stride()))
        self.tensor = TwTensor(self.memory, TW_TYPES[tensor.dtype], tensor.ndim, shape, strides)

    def __del__(self) -> None:
        self.queue.tw.tw_release(self.queue.device, self.queue.stream, self.memory)

    def fetch(self) -> Tensor:
        self.queue.invoke("tw_download", self.address, self.memory, c_size_t(0), self.size)
        return self.host

    def as_clblast_matrix(self) -> tuple[c_void_p, c_size_t, c_size_t]:
        return self.memory, c_size_t(0), c_size_t(max(self.host.stride()))


class Queue:
    """A command queue on the device's own context, which both contenders use."""

    def __init__(self, name: str) -> None:
        self.tw, cl = ctypes.CDLL(str(LIBRARY)), ctypes.CDLL("libOpenCL.so.1")
        self.tw.tw_last_error.restype = c_char_p
        cl.clCreateCommandQueue.restype = c_void_p
        self.device, self.stream, context, device_id = (c_void_p() for _ in range(4))
        self.check(self.tw.tw_device_find(name.encode(), byref(self.device)))
        probe, size = Buffer(self, torch.zeros(1)), c_size_t(ctypes.sizeof(c_void_p))
        cl.clGetMemObjectInfo(probe.memory, CL_MEM_CONTEXT, size, byref(context), None)
        cl.clGetContextInfo(context, CL_CONTEXT_DEVICES, size, byref(device_id), None)
        del probe
        self.stream = c_void_p(cl.clCreateCommandQueue(context, device_id, c_int64(0), None))
        if not self.stream:
            raise RuntimeError(f"no command queue could be made on {name}")

    def check(self, status: int) -> None:
        if status:
            raise RuntimeError(self.tw.tw_last_error().decode())

    def invoke(self, name: str, *arguments: Any) -> None:
        self.check(getattr(self.tw, name)(self.device, self.stream, *arguments))

    def finish(self) -> None:
        self.invoke("tw_synchronize")

    def upload(self, operands: Operands) -> list[Buffer]:
        if len(operands) > 3 or operands["a"].ndim > 2 or operands["a"].dtype not in TW_TYPES:
            raise NotImplementedError("on OpenCL only plain products of two float matrices are raced")
        operands["out"].fill_(torch.nan)
        return [Buffer(self, operands[name]) for name in ("a", "b", "out")]

    def tilewright(self, blueprint: str | None, operands: Operands) -> Call:
        buffers = self.upload(operands)
        args = TwArgs(*(ctypes.pointer(x.tensor) for x in buffers), device=self.device, stream=self.stream)
        args.blueprint = blueprint and blueprint.encode()

        def call() -> Buffer:
            self.check(self.tw.tw_matmul(byref(args), SIZES))
            return buffers[2]

        return call

    def clblast(self, operands: Operands) -> Call:
        a, b, out = self.upload(operands)
        name, scalar = CLBLAST_GEMMS[a.host.dtype]
        gemm = getattr(ctypes.CDLL("libclblast.so.1"), name)
        orders = [CLBLAST_AS_IS if x.host.stride(1) == 1 else CLBLAST_TRANSPOSED for x in (a, b)]
        sizes = [c_size_t(x) for x in (*out.host.shape, a.host.shape[1])]

        def call() -> Buffer:
            product = (scalar(1), *a.as_clblast_matrix(), *b.as_clblast_matrix())
            addend = (scalar(0), *out.as_clblast_matrix())
            if status := gemm(
                CLBLAST_ROW_MAJOR, *orders, *sizes, *product, *addend, byref(self.stream), None
            ):
                raise RuntimeError(f"{name} returned {status}")
            return out

        return call


queue_of = cache(Queue)
