"""cuBLASLt's own choices of algorithm, some of which beat the one that PyTorch takes."""

import ctypes
from ctypes import byref, c_double, c_float, c_int, c_int8, c_int64, c_size_t, c_uint64, c_void_p, sizeof
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from .case import Binder, Call, Operands
from .rows import Row

ALGORITHMS = 8
WORKSPACE_BYTES = 64 << 20

# The values of library_types.h, cublas_api.h and cublasLt.h.
DATA_TYPES = {"f32": 0, "tf32": 0, "f64": 1, "f16": 2, "i8": 3, "i32": 10, "bf16": 14, "e4m3": 28}
COMPUTE_TYPES = {"f32": 68, "f64": 70, "i32": 72, "tf32": 77}
EPILOGUES = {"": 1, "acc + bias": 4, "acc + bias + residual": 4, "gelu_tanh(acc + bias)": 36}
DESC_TRANSA, DESC_TRANSB, DESC_EPILOGUE, DESC_BIAS_POINTER, DESC_FAST_ACCUM = 3, 4, 7, 8, 25
LAYOUT_BATCH_COUNT, LAYOUT_BATCH_OFFSET = 5, 6
PREFERENCE_MAX_WORKSPACE = 1

SCALARS: dict[str, Any] = {"f32": c_float, "tf32": c_float, "f64": c_double, "i32": c_int}


class HeuristicResult(ctypes.Structure):
    _fields_ = (("algorithm", c_uint64 * 8), ("workspace_size", c_size_t), ("rest", c_int * 6))


@cache
def library() -> ctypes.CDLL:
    """The copy that PyTorch has loaded."""
    return ctypes.CDLL(f"libcublasLt.so.{str(torch.version.cuda).split('.')[0]}")


def invoke(name: str, *arguments: Any) -> None:
    if status := getattr(library(), f"cublasLt{name}")(*arguments):
        raise RuntimeError(f"cublasLt{name} returned {status}")


class Object:
    """One of cuBLASLt's opaque objects, whose functions all start with its kind."""

    def __init__(self, kind: str, *arguments: Any) -> None:
        self.kind, self._as_parameter_ = kind, c_void_p()
        invoke(f"{kind}Create", byref(self._as_parameter_), *arguments)

    def set(self, attribute: int, value: Any) -> None:
        invoke(f"{self.kind}SetAttribute", self, attribute, byref(value), c_size_t(sizeof(value)))


@cache
def handle_and_workspace() -> tuple[Object, Tensor]:
    return Object(""), torch.empty(WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")


def pointer(tensor: Tensor) -> c_void_p:
    return c_void_p(tensor.data_ptr())


def layout(type_name: str, batch: int, rows: int, columns: int, order: str) -> Object:
    """cuBLASLt is column-major: the extent that runs along memory comes first."""
    along, across = (columns, rows) if order == "n" else (rows, columns)
    made = Object("MatrixLayout", DATA_TYPES[type_name], c_uint64(along), c_uint64(across), c_int64(along))
    if batch > 1:
        made.set(LAYOUT_BATCH_COUNT, c_int(batch))
        made.set(LAYOUT_BATCH_OFFSET, c_int64(rows * columns))
    return made


class Product:
    """A row as out' = b' a', since a row-major matrix read by columns is its transpose."""

    def __init__(self, row: Row, fast: bool) -> None:
        batch, m, n, k = (int(row[key]) for key in ("batch", "m", "n", "k"))
        order_a, order_b = row["layout"][0], row["layout"][1]
        self.a = layout(row["a"], batch, m, k, order_a)
        self.b = layout(row["b"], batch, k, n, order_b)
        self.out = layout(row["out"], batch, m, n, "n")
        sums = {"tf32": "tf32", "f64": "f64", "i8": "i32"}.get(row["a"], "f32")
        self.alpha, self.beta = SCALARS[sums](1), SCALARS[sums](int("residual" in row["epilogue"]))
        self.operation = Object("MatmulDesc", COMPUTE_TYPES[sums], DATA_TYPES[sums])
        self.operation.set(DESC_TRANSA, c_int(order_b == "t"))
        self.operation.set(DESC_TRANSB, c_int(order_a == "t"))
        self.operation.set(DESC_EPILOGUE, c_int(EPILOGUES[row["epilogue"]]))
        if fast and row["a"] == "e4m3":
            self.operation.set(DESC_FAST_ACCUM, c_int8(1))

    def suggestions(self) -> list[HeuristicResult]:
        preference = Object("MatmulPreference")
        preference.set(PREFERENCE_MAX_WORKSPACE, c_uint64(WORKSPACE_BYTES))
        results, count = (HeuristicResult * ALGORITHMS)(), c_int()
        problem = (handle_and_workspace()[0], self.operation, self.b, self.a, self.out, self.out)
        invoke("MatmulAlgoGetHeuristic", *problem, preference, ALGORITHMS, results, byref(count))
        return list(results)[: count.value]

    def run(self, algorithm: HeuristicResult, x: Operands) -> Any:
        if "bias" in x:
            self.operation.set(DESC_BIAS_POINTER, pointer(x["bias"]))
        handle, workspace = handle_and_workspace()
        product = (byref(self.alpha), pointer(x["b"]), self.b, pointer(x["a"]), self.a)
        addend = (byref(self.beta), pointer(x["residual" if "residual" in x else "out"]), self.out)
        stream = c_void_p(torch.cuda.current_stream().cuda_stream)
        how = (byref(algorithm), pointer(workspace), c_size_t(WORKSPACE_BYTES), stream)
        invoke("Matmul", handle, self.operation, *product, *addend, pointer(x["out"]), self.out, *how)
        return x["out"]

    def bind(self, algorithm: HeuristicResult, operands: Operands) -> Call:
        return partial(self.run, algorithm, operands)


def algorithms(row: Row, fast: bool) -> dict[str, Binder]:
    if row["epilogue"] not in EPILOGUES:
        return {}
    try:
        product = Product(row, fast)
        return {f"cublasLt{i}": partial(product.bind, x) for i, x in enumerate(product.suggestions())}
    except (OSError, RuntimeError) as error:
        return {"cublasLt": partial(refuse, error)}


def refuse(error: Exception, _: Operands) -> Call:
    """A contender that fails is reported, where one left out would not be."""
    raise error
