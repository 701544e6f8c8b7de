"""What a row becomes: random operands, a reference result, and the calls that compete on them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import tilewright as tw

from .rows import COMPILED, Row, Settings

Operands = dict[str, Any]  # "out", and what is read: in a product "a", "b" and the epilogue's inputs
Call = Callable[[], Any]  # returns the result
Binder = Callable[[Operands], Call]  # does ahead of time whatever is not to be timed

DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "tf32": torch.float32,
    "f64": torch.float64,
    "e4m3": torch.float8_e4m3fn,
    "i8": torch.int8,
    "i32": torch.int32,
    "i64": torch.int64,
}
NUMPY_DTYPES = (torch.float32, torch.float64, torch.int8, torch.int32)
FUNCTIONS = {
    "relu": torch.relu,
    "silu": F.silu,
    "tanh": torch.tanh,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
}

# An element may be off by this share of its own size plus the result's root mean square.
TOLERANCES = {"f16": 2**-9, "bf16": 2**-7, "f32": 2**-14, "tf32": 2**-7, "f64": 2**-40, "i32": 0, "i64": 0}
FAST_TOLERANCE = 2**-4


def formula(text: str) -> Callable[..., Tensor]:
    """An epilogue of the tables, which is also Python, as a function of acc, bias and residual."""
    function: Callable[..., Tensor] = eval(f"lambda acc, bias, residual: {text or 'acc'}", dict(FUNCTIONS))
    return function


def fill_randomly(tensor: Tensor, scale: float = 1.0) -> None:
    if tensor.dtype == torch.int8:
        tensor.random_(-127, 128)
    else:
        tensor.copy_(torch.randn(tensor.shape, device=tensor.device) * scale)


def allow_tf32(allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = allowed
    torch.backends.cudnn.allow_tf32 = allowed


def cheapest_view(value: Any) -> Any:
    """NumPy's arrays cost less a call than PyTorch's, which shows in the smallest products."""
    on_host = isinstance(value, Tensor) and value.is_cpu and value.dtype in NUMPY_DTYPES
    return value.numpy() if on_host else value


class Case(ABC):
    flops: int
    is_bound_by_memory = False  # so it is also held against a copy
    function: Callable[..., Any]  # tilewright's
    results: tuple[str, ...] = ("out",)  # the operands that are checked. Of several, a call returns a tuple

    def __init__(self, row: Row, settings: Settings, operand_type: str, out_type: str) -> None:
        self.row, self.settings = row, settings
        on_gpu = settings.device != "cpu" and torch.cuda.is_available()
        self.device = torch.device("cuda" if on_gpu else "cpu")
        self.dtype, self.out_dtype = DTYPES[operand_type], DTYPES[out_type]
        self.precision = "tf32" if operand_type == "tf32" else row.get("precision", settings.precision)
        self.tolerance = TOLERANCES["tf32" if self.precision == "tf32" else out_type]
        if self.precision == "fast" and self.tolerance:
            self.tolerance = FAST_TOLERANCE

    @abstractmethod
    def blank(self) -> Operands:
        """Uninitialized operands."""

    @abstractmethod
    def random(self) -> Operands: ...

    @abstractmethod
    def arguments(self, operands: Operands) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """What tilewright's function is called with."""

    @abstractmethod
    def peers(self) -> dict[str, Binder]: ...

    @abstractmethod
    def reference(self, operands: Operands) -> Tensor: ...

    def error_scale(self, expected: Tensor) -> Tensor:
        """What the tolerance is a share of."""
        return expected.abs() + expected.square().mean().sqrt()

    def ours(self, operands: Operands, **forced: Any) -> Call:
        positional, options = self.arguments(operands)
        return partial(self.function, *positional, **options, **forced)

    def plan(self, operands: Operands, **forced: Any) -> Any:
        positional, options = self.arguments(operands)
        return tw.explain(self.function, *positional, **options, **{"device": self.settings.device} | forced)

    def comparable(self, result: Tensor) -> Tensor:
        """What is held against the reference."""
        return result

    def copy(self, operands: Operands) -> Operands:
        return {name: tensor.copy_(operands[name]) for name, tensor in self.blank().items()}

    def traffic(self, operands: Operands) -> int:
        """The bytes that one call must move."""
        return sum(x.nbytes for x in operands.values())


class ProductCase(Case):
    depth: int  # terms in each sum

    def __init__(self, row: Row, settings: Settings, operand_type: str, out_type: str) -> None:
        super().__init__(row, settings, operand_type, out_type)
        self.epilogue = row["epilogue"]
        self.inputs = [name for name in ("bias", "residual") if re.search(rf"\b{name}\b", self.epilogue)]

    @abstractmethod
    def empty(self) -> Operands:
        """Uninitialized operands, with a bias and a residual whether or not they are used."""

    @abstractmethod
    def product(self, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
        """PyTorch's call."""

    def arguments(self, operands: Operands) -> tuple[tuple[Any, ...], dict[str, Any]]:
        options = {"out": cheapest_view(operands["out"])}
        if self.epilogue:
            options["epilogue"] = self.epilogue
            options["inputs"] = {name: cheapest_view(operands[name]) for name in self.inputs}
        if self.precision != "exact":
            options["precision"] = self.precision
        return (cheapest_view(operands["a"]), cheapest_view(operands["b"])), options

    def blank(self) -> Operands:
        return {name: x for name, x in self.empty().items() if name in ("a", "b", "out", *self.inputs)}

    def random(self) -> Operands:
        operands = self.blank()
        for name in ("a", *self.inputs):
            fill_randomly(operands[name])
        # Sums of the size of the other inputs keep an epilogue away from its flat parts.
        fill_randomly(operands["b"], self.depth**-0.5 if self.epilogue else 1.0)
        return operands

    def fused(self) -> Callable[..., Tensor]:
        """The whole row in PyTorch, as a function of a, b, bias and residual."""
        folds_bias = "acc + bias" in self.epilogue
        product, finish = self.product, formula(self.epilogue.replace("acc + bias", "acc"))

        def run(a: Tensor, b: Tensor, bias: Tensor | None, residual: Tensor | None) -> Tensor:
            return finish(product(a, b, bias if folds_bias else None), bias, residual)

        return run

    def fused_peers(self) -> dict[str, Binder]:
        functions = {"torch": self.fused()}
        if self.epilogue and self.device.type == "cuda" and self.settings.compiles_peers:
            torch.compiler.reset()
            functions[COMPILED] = torch.compile(self.fused(), dynamic=False, fullgraph=True)
        return {name: binder(function) for name, function in functions.items()}

    def reference(self, operands: Operands) -> Tensor:
        # In f32, cuDNN may take a weight gradient by a transform that errs more than 16 bits do.
        is_coarse = self.out_dtype.itemsize == 2 and self.row.get("pass") != "weight"
        wide = torch.float32 if is_coarse else torch.float64
        widened = {name: operands[name].to(wide) for name in ("a", "b", *self.inputs)}
        allow_tf32(False)
        torch.backends.cudnn.benchmark = False
        result: Tensor = binder(self.fused())(widened)()
        allow_tf32(self.precision in ("tf32", "fast"))
        torch.backends.cudnn.benchmark = True
        return result


def binder(function: Callable[..., Tensor]) -> Binder:
    return lambda x: partial(function, x["a"], x["b"], x.get("bias"), x.get("residual"))
