"""Making, reading and storing quantized tensors.

The result of each function is of its first argument's kind, and on its device. As in `matmul`, `device` names
where host arrays are copied for the work. A new tensor is in the order that this device reads fastest, unless
the format has an `order` key.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from . import _core
from ._frameworks import BY_TYPE
from ._quantized import Quantized
from ._types import Array, name_of

_QUANTIZE, _DEQUANTIZE, _ROWS, _GPTQ_V1, _GPTQ_V2, _AWQ = range(-2, 4)
_HEADER_SIZE = 512


def _check(q: object) -> None:
    if not isinstance(q, Quantized):
        raise TypeError(f"q is a {type(q).__name__}; it must be a tilewright.Quantized")


def _order_for(format: str, like: Array, device: object) -> str:
    fastest = _core.fastest_format(format, like, device)
    return format if "order=" in format else fastest


def _empty(like: Array, format: str, shape: Sequence[int], transposed: bool = False) -> Quantized:
    size = _core.quantized_size((format, shape, transposed))
    return Quantized(BY_TYPE[type(like)].empty(like, (size,), "u8", False), format, tuple(shape), transposed)


def _recode(verb: int, source: Any, result: Any, device: object, parts: Sequence[Any] = (None,) * 4) -> Any:
    _core.recode(verb, device, source, result, *parts)
    return result


def quantize(w: Array | Quantized, format: str, /, *, device: object = None) -> Quantized:
    """Rounds `w` to the nearest values of `format`, along its last axis. Use weights as `matmul(x, q.T)`.

    format: "q4g128", "q8", "nf4", "mxfp4", "mxfp8", "nvfp4" or "fp8-block"; or keys, such as
        "codes=i4 scale=f16 group=32"; or a name and then keys.

    A `w` that is already in that format is reordered, and loses nothing.
    """
    if isinstance(w, Quantized):
        result = _empty(w.data, _order_for(format, w, device), w.shape, w.transposed)
    else:
        result = _empty(w, _order_for(format, w, device), np.shape(w))
    _recode(_QUANTIZE, w, result, device)
    return result


def repack(q: Quantized, /, *, device: object = None) -> Quantized:
    """The same values in the order that the device reads fastest: `q` itself, if it is in that order."""
    _check(q)
    fastest = _core.fastest_format(q.format, q, device)
    return (
        q
        if ("order=tiles" in fastest) == ("order=tiles" in q.format)
        else quantize(q, fastest, device=device)
    )


def dequantize(q: Quantized, /, *, dtype: Any = "f32", device: object = None) -> Array:
    """The values of `q`, as f32, f16 or bf16."""
    _check(q)
    _core.quantized_size((q.format, q.shape, q.transposed))  # refuses a bad shape before it is allocated
    result = BY_TYPE[type(q.data)].empty(q.data, q.shape, name_of(dtype, "dtype"), False)
    return _recode(_DEQUANTIZE, q, result, device)


def from_gguf(raw: Array, type: str, shape: Sequence[int], /) -> Quantized:
    """GGUF's blocks, used where they lie: nothing is copied. On a GPU, `repack` makes them faster.

    raw: contiguous bytes of any shape, such as a part of a mapped file.
    type: "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K" or "MXFP4".
    shape: (n, k), with any batch axes before them. GGUF lists a tensor's extents the other way round.
    """
    if isinstance(raw, bytes | bytearray | memoryview):
        raw = np.frombuffer(raw, np.uint8)
    q = Quantized(raw, type, tuple(shape))
    size = _core.quantized_size((type, q.shape, False))
    _core.fastest_format(type, q, None)  # refuses what is not contiguous bytes
    if q.nbytes != size:
        raise ValueError(f"raw has {q.nbytes} bytes; {list(q.shape)} in the format {type} takes {size}")
    return q


def _import(
    verb: int, codes: Array, format: str, shape: Sequence[int], device: object, *parts: Any
) -> Quantized:
    result = _empty(codes, _order_for(format, codes, device), shape)
    _recode(verb, codes, result, device, parts)
    return result


def from_codes(
    codes: Array,
    scales: Array,
    format: str,
    shape: Sequence[int],
    /,
    *,
    zeros: Array | None = None,
    group_index: Array | None = None,
    tensor_scale: Array | None = None,
    device: object = None,
) -> Quantized:
    """Codes and scales that were made elsewhere, as MX, NVFP4 and block-scaled fp8 weights are published.

    codes: bytes [..., n, k * bits / 8], with the first code in the low bits.
    scales, zeros: an entry for each block, in the format's scale type and in u8.
    group_index: i32 [..., k], for a format with indexed=1.
    tensor_scale: an f32 for each matrix, for a format that has one.
    """
    return _import(_ROWS, codes, format, shape, device, scales, zeros, group_index, tensor_scale)


def _keys(qweight: Array, scales: Array, bits: int, group_size: int) -> str:
    for name, array in (("qweight", qweight), ("scales", scales)):
        if np.ndim(array) < 2:
            raise ValueError(f"{name} has shape {list(np.shape(array))}; it must be a matrix")
    if bits not in (2, 4, 8):
        raise ValueError(f"bits is {bits}; it must be 2, 4 or 8")
    return (
        f"codes=u{bits} scale={name_of(scales.dtype, 'scales')} group={0 if group_size == -1 else group_size}"
    )


def from_gptq(
    qweight: Array,
    qzeros: Array,
    scales: Array,
    g_idx: Array | None = None,
    /,
    *,
    bits: int = 4,
    group_size: int = 128,
    checkpoint_format: str = "gptq",
    device: object = None,
) -> Quantized:
    """A GPTQ layer as [n, k], without loss. The keywords are those of the model's quantization_config.

    checkpoint_format: "gptq", which stores each zero point less 1, or "gptq_v2".
    """
    if checkpoint_format not in ("gptq", "gptq_v2"):
        raise ValueError(f"checkpoint_format is {checkpoint_format!r}; it must be 'gptq' or 'gptq_v2'")
    format = _keys(qweight, scales, bits, group_size)
    k = qweight.shape[-2] * 32 // bits
    if g_idx is not None and g_idx.tolist() == [i // group_size if group_size > 0 else 0 for i in range(k)]:
        g_idx = None
    format += "" if g_idx is None else " indexed=1"
    shape = (*qweight.shape[:-2], qweight.shape[-1], k)
    verb = _GPTQ_V1 if checkpoint_format == "gptq" else _GPTQ_V2
    return _import(verb, qweight, format, shape, device, scales, qzeros, g_idx, None)


def from_awq(
    qweight: Array, qzeros: Array, scales: Array, /, *, group_size: int = 128, device: object = None
) -> Quantized:
    """A 4-bit AWQ layer in the GEMM layout as [n, k], without loss."""
    format = _keys(qweight, scales, 4, group_size)
    shape = (*qweight.shape[:-2], qweight.shape[-1] * 8, qweight.shape[-2])
    return _import(_AWQ, qweight, format, shape, device, scales, qzeros, None, None)


def save_quantized(path: str | os.PathLike[str], q: Quantized, /) -> None:
    """Writes `q` to a file that every later release can load. A failure leaves an earlier file whole."""
    _check(q)
    stored = _core.stored_bytes(q)
    partial = Path(f"{os.fspath(path)}.{os.urandom(4).hex()}.partial")
    try:
        partial.write_bytes(stored)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def load_quantized(path: str | os.PathLike[str], /) -> Quantized:
    """Maps a file of `save_quantized`. Its data is a NumPy array, which is copied on writing."""
    stored = np.memmap(path, np.uint8, "c") if os.path.getsize(path) else np.empty(0, np.uint8)
    try:
        size, format, shape, transposed = _core.read_header(stored)
    except OSError as error:
        raise OSError(f"{os.fspath(path)}: {error}") from None
    return Quantized(np.asarray(stored[_HEADER_SIZE : _HEADER_SIZE + size]), format, shape, transposed)
