"""Users' own kernels. docs/kernels.md describes the language that they are written in."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from . import _core


class Kernel:
    """What `kernel` returns. It is compiled when it first meets a device and its arguments' types."""

    def __init__(self, definition: tuple[Any, ...]) -> None:
        self._definition = definition

    def __call__(self, *inputs: Any, out: Any, blocks: int | Sequence[int], device: object = None) -> Any:
        """Launches the kernel, and returns `out`.

        inputs: arrays, which are only read, and scalars: an int is i64, a float is f64, and a NumPy or
            ml_dtypes scalar keeps its type.
        out: the array, or tuple of arrays, that the kernel writes. It may read them too.
        blocks: how many blocks run, along 1 to 3 axes. With none, the kernel is only compiled.
        device: where host arrays are copied to run, such as "opencl" or "sim:sm_90".
        """
        _core.launch(self._definition, inputs, out if isinstance(out, tuple) else (out,), blocks, device)
        return out


def kernel(
    source: str | os.PathLike[str],
    name: str,
    *,
    threads: int,
    shared_bytes: int = 0,
    constants: Mapping[str, Any] | None = None,
) -> Kernel:
    """A kernel whose threads each call the function `name` of `source`, which is its text or a Path to it.

    The function takes the block's shared memory, then the inputs, then the outputs. Each constant becomes a
    macro, as do THREADS and SHARED_BYTES.
    """
    file = "source"
    if isinstance(source, os.PathLike):
        file, source = Path(source).name, Path(source).read_text(encoding="utf-8-sig")
    return Kernel((source, name, file, tuple(dict(constants or {}).items()), threads, shared_bytes))
