"""The value that holds a quantized tensor. The extension reads it, so it imports nothing of the package."""

import math
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Quantized:
    """Matrices that are quantized along their last axis, for either operand of `matmul`.

    It is no more than its four fields, so it can be taken apart and put together again with no copy."""

    data: Any  #: contiguous bytes, in any framework's array and on any device
    format: str
    shape: tuple[int, ...]
    transposed: bool = False  #: it was quantized with the last two axes of `shape` exchanged

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))
        object.__setattr__(self, "_description", (self.format, self.shape, self.transposed))

    @property
    def T(self) -> "Quantized":
        """The same bytes with the last two axes exchanged."""
        shape = (*self.shape[:-2], *self.shape[:-3:-1])
        return Quantized(self.data, self.format, shape, not self.transposed)

    mT = T

    @property
    def nbytes(self) -> int:
        return int(math.prod(self.data.shape))

    def __repr__(self) -> str:
        return f"Quantized({self.format!r}, shape={self.shape}{', transposed=True' * self.transposed})"
