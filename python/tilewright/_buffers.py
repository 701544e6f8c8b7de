"""Arrays that stay on a device for which no framework has any, such as OpenCL or the simulator.

This is how the tests put guard bands round a kernel's outputs. It is not public: nothing checks that a window
lies inside its buffer, or that a call's `device` is the buffer's.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _core
from ._types import Spec


class Buffer:
    """Bytes of device memory, aligned to 256."""

    def __init__(self, device: object, size: int) -> None:
        self.handle = _core.allocate(device, size)

    def write(self, data: Any, offset: int = 0) -> None:
        _core.upload(self.handle, offset, data)

    def read(self, size: int, offset: int = 0) -> np.ndarray:
        data = np.empty(size, np.uint8)
        _core.download(self.handle, offset, data)
        return data


@dataclass(frozen=True, kw_only=True)
class Window(Spec):
    """An array whose first element lies `offset` bytes into a buffer."""

    buffer: Buffer
    offset: int = 0

    def address(self) -> tuple[object, int] | None:
        return self.buffer.handle, self.offset
