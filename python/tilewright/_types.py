"""Element types, and the descriptions of arrays that the extension reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes  # noqa: F401  (gives NumPy the names of the narrow floats)
import numpy as np

from ._strides import Shape, packed

Array = Any  # NumPy's, or anything with DLPack
PerAxis = int | Sequence[int]
Padding = int | Literal["same", "valid"] | Sequence[int | Sequence[int]]

# What NumPy, ml_dtypes, PyTorch and JAX all call each of the library's types.
LONG_NAMES = {
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "e2m1": "float4_e2m1fn",
    "e2m3": "float6_e2m3fn",
    "e3m2": "float6_e3m2fn",
    "ue8m0": "float8_e8m0fnu",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_SHORT_NAMES = {long: short for short, long in LONG_NAMES.items()} | {"bool": "u8"}
LONG_NAMES |= {"tf32": "float32", "flex32": "float32"}


def name_of(dtype: Any, argument: str) -> str:
    """The library's name for any framework's dtype."""
    name = str(dtype).removeprefix("torch.")
    if name in LONG_NAMES:
        return name
    if name not in _SHORT_NAMES and not isinstance(dtype, str):
        try:
            name = np.dtype(dtype).name
        except (TypeError, ValueError):
            pass
    if name not in _SHORT_NAMES:
        raise TypeError(f"{argument} has type {name}; it must be one of {', '.join(LONG_NAMES)}")
    return _SHORT_NAMES[name]


class Resident:
    """What the extension reads of a DeviceArray, which it cannot import."""

    __slots__ = ("_fields",)
    _fields: tuple[object, int, np.dtype, Shape, Shape]  # buffer, offset in bytes, type, shape, strides


@dataclass(frozen=True)
class Spec:
    """Stands for an array in `explain`. Strides count elements; by default the last axis is the fastest."""

    shape: Sequence[int]
    dtype: Any
    strides: Sequence[int] | None = None

    def __post_init__(self) -> None:
        if self.strides is not None and len(self.strides) != len(self.shape):
            raise ValueError(f"strides is {self.strides} and shape is {self.shape}; their lengths must agree")

    def fields(self) -> tuple[Sequence[int], Any, Sequence[int]]:
        """The shape, the type and the strides, with the default spelled out."""
        return self.shape, self.dtype, packed(self.shape) if self.strides is None else self.strides

    def transpose(self, *axes: int) -> "Spec":
        """The same memory with its axes in this order, as in NumPy."""
        shape, dtype, strides = self.fields()
        return Spec(tuple(shape[axis] for axis in axes), dtype, tuple(strides[axis] for axis in axes))

    @property
    def T(self) -> "Spec":
        return self.transpose(*reversed(range(len(self.shape))))
