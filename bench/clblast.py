"""CLBlast as a peer on an OpenCL device, in the buffers of tilewright's DeviceArrays."""

import ctypes
from ctypes import byref, c_double, c_float, c_int64, c_size_t, c_void_p
from typing import Any

import tilewright as tw

from .case import Call, Operands

CL_MEM_CONTEXT, CL_CONTEXT_DEVICES = 0x1106, 0x1081
ROW_MAJOR, AS_IS, TRANSPOSED = 101, 111, 112
GEMMS: dict[str, tuple[str, Any]] = {
    "float32": ("CLBlastSgemm", c_float),
    "float64": ("CLBlastDgemm", c_double),
}

queues: dict[str, c_void_p] = {}  # CLBlast's own, on each device's context


def queue_beside(array: tw.DeviceArray) -> c_void_p:
    if array.device not in queues:
        cl, context, device_id = ctypes.CDLL("libOpenCL.so.1"), c_void_p(), c_void_p()
        cl.clCreateCommandQueue.restype, size = c_void_p, c_size_t(ctypes.sizeof(c_void_p))
        cl.clGetMemObjectInfo(c_void_p(array.buffer), CL_MEM_CONTEXT, size, byref(context), None)
        cl.clGetContextInfo(context, CL_CONTEXT_DEVICES, size, byref(device_id), None)
        if not (queue := cl.clCreateCommandQueue(context, device_id, c_int64(0), None)):
            raise RuntimeError(f"no command queue could be made on {array.device}")
        queues[array.device] = c_void_p(queue)
    return queues[array.device]


def finish() -> None:
    for queue in queues.values():
        ctypes.CDLL("libOpenCL.so.1").clFinish(queue)


def bind(operands: Operands) -> Call:
    a, b, out = (operands[name] for name in ("a", "b", "out"))
    if len(operands) > 3 or not a.ndim == b.ndim == 2 or a.dtype.name not in GEMMS:
        raise NotImplementedError("CLBlast is raced only on plain products of two f32 or f64 matrices")
    name, scalar = GEMMS[a.dtype.name]
    gemm = getattr(ctypes.CDLL("libclblast.so.1"), name)
    orders = [AS_IS if x.strides[1] == 1 else TRANSPOSED for x in (a, b)]
    sizes = [c_size_t(x) for x in (*out.shape, a.shape[1])]
    left, right, result = ((c_void_p(x.buffer), c_size_t(0), c_size_t(max(x.strides))) for x in (a, b, out))
    arguments = (*orders, *sizes, scalar(1), *left, *right, scalar(0), *result, byref(queue_beside(a)), None)

    def call() -> tw.DeviceArray:
        if status := gemm(ROW_MAJOR, *arguments):
            raise RuntimeError(f"{name} returned {status}")
        return out

    return call
