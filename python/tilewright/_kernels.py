"""Users' own kernels. docs/kernels.md describes the language that they are written in."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import _core

Constants = Mapping[str, Any]
Blocks = int | Sequence[int]


def _given(value: Any, constants: Constants) -> Any:
    return value(constants) if callable(value) else value


class Kernel:
    """What `kernel` returns. It is compiled when it first meets a device and its arguments' types."""

    def __init__(self, definition: tuple[Any, ...], macros: Sequence[Constants]) -> None:
        self._definition = definition
        self._macros = macros  # of each candidate

    def _submit(
        self, tuning: object, inputs: tuple[Any, ...], /, out: Any, blocks: Any, device: object = None
    ) -> None:
        grids = [_given(blocks, macros) for macros in self._macros]
        _core.launch(
            self._definition, grids, inputs, out if isinstance(out, tuple) else (out,), device, tuning
        )

    def __call__(
        self, *inputs: Any, out: Any, blocks: Blocks | Callable[[Constants], Blocks], device: object = None
    ) -> Any:
        """Launches the kernel, and returns `out`.

        inputs: arrays or Quantized ones, which are only read, and scalars: an int is i64, a float is f64,
            and a NumPy or ml_dtypes scalar keeps its type.
        out: the array, or tuple of arrays, that the kernel writes. It may read them too.
        blocks: how many blocks run, along 1 to 3 axes. With none, the kernel is only compiled. It may
            be a function of the constants, THREADS and SHARED_BYTES among them.
        device: where host arrays are copied to run, such as "opencl" or "sim:sm_90". By default they stay
            where they are, and the CPU runs the kernel.
        """
        self._submit(None, inputs, out, blocks, device)
        return out


def kernel(
    source: str | os.PathLike[str],
    name: str,
    *,
    threads: int | Callable[[Constants], int],
    shared_bytes: int | Callable[[Constants], int] = 0,
    constants: Constants | Sequence[Constants] | None = None,
) -> Kernel:
    """A kernel whose threads each call the function `name` of `source`, which is its text or a Path to it.

    The function takes the block's shared memory, then the inputs, then the outputs. Each constant becomes a
    macro, as do THREADS and SHARED_BYTES.

    `constants` may be a list of mappings, which are candidates for `tune`. The first serves until then.
    `threads` may be a function of the constants, and `shared_bytes` of those and THREADS.
    """
    file = "source"
    if isinstance(source, os.PathLike):
        file, source = Path(source).name, Path(source).read_text(encoding="utf-8-sig")
    is_list = isinstance(constants, Sequence) and any(isinstance(each, Mapping) for each in constants)
    candidates: Any = constants if is_list else [constants or {}]
    ways, macros = [], []
    for own in map(dict, candidates):
        known = own | {"THREADS": _given(threads, own)}
        known["SHARED_BYTES"] = _given(shared_bytes, known)
        ways.append((tuple(own.items()), known["THREADS"], known["SHARED_BYTES"]))
        macros.append(known)
    return Kernel((source, name, file, tuple(ways)), macros)
