"""Finding devices, and the CPU's threads."""

import itertools
from typing import Self

from . import _core


class Device(str):
    """A device's name, such as "cuda:0". Making one checks that it exists, or says what to install.

    `Device("best")` is the first real GPU of CUDA, Vulkan, OpenCL or WebGPU, in that order, or else
    the CPU."""

    description: str

    def __new__(cls, name: object) -> Self:
        full_name, description = _core.find_device(name)
        device = super().__new__(cls, full_name)
        device.description = description
        return device

    def synchronize(self) -> None:
        """Waits for the work that was queued on its DeviceArrays, and raises any fault in it."""
        _core.synchronize(self)


def devices() -> list[Device]:
    """The real devices present, the CPU first."""
    found: list[Device] = []
    for index in itertools.count():
        if (entry := _core.device_at(index)) is None:
            break
        found.append(Device(entry[0]))
    return found


def set_threads(count: int) -> None:
    """Limits the CPU's threads; 0 restores the default. No result depends on it."""
    _core.set_threads(count)


def thread_count() -> int:
    """The most threads that a product on the CPU uses."""
    return _core.thread_count()
