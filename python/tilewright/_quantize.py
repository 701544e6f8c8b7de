"""Making, reading and storing quantized tensors.

The result of each function is of its first argument's kind, and on its device. As in `matmul`, `device` names
where host arrays are copied for the work. A new tensor is in the order that this device reads fastest, unless
the format has an `order` key.
"""

import os
from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np

from . import _core
from ._frameworks import BY_TYPE
from ._quantized import Quantized
from ._types import Array, name_of

_QUANTIZE, _DEQUANTIZE, _ROWS, _GPTQ_V1, _GPTQ_V2, _AWQ, _GPTQ_V1_BY_FIELD = range(-2, 5)


def _check(q: object) -> None:
    if not isinstance(q, Quantized):
        raise TypeError(f"q is a {type(q).__name__}; it must be a tilewright.Quantized")


def _order_for(format: str, like: Array, device: object) -> str:
    fastest = _core.fastest_format(format, like, device)
    return format if "order=" in format else fastest


def _empty(like: Array, format: str, shape: Sequence[int], transposed: bool = False) -> Quantized:
    size = _core.quantized_size((format, shape, transposed))
    return Quantized(BY_TYPE[type(like)].empty(like, (size,), "u8"), format, tuple(shape), transposed)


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
    result = BY_TYPE[type(q.data)].empty(q.data, q.shape, name_of(dtype, "dtype"))
    return _recode(_DEQUANTIZE, q, result, device)


def from_gguf(raw: Array, type: str | Enum, shape: Sequence[int], /) -> Quantized:
    """GGUF's blocks, used where they lie: nothing is copied. On a GPU, `repack` makes them faster.

    raw: contiguous bytes of any shape, such as a part of a mapped file.
    type: a name in either case, or a member of the `gguf` package's GGMLQuantizationType. It is one of
        Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS IQ3_S IQ3_XXS IQ2_S IQ2_XS IQ2_XXS
        TQ2_0 MXFP4.
    shape: (n, k), with any batch axes before them. GGUF lists a tensor's extents the other way round.
    """
    if isinstance(raw, bytes | bytearray | memoryview):
        raw = np.frombuffer(raw, np.uint8)
    if not isinstance(type, str | Enum):
        raise TypeError(f"type is {type!r}; it must be a name, such as 'Q4_K', or a GGMLQuantizationType")
    # In capitals, ggml's "mxfp4" is not taken for the format of that name, which has another layout.
    name, *keys = (type.name if isinstance(type, Enum) else type).strip().split(" ")
    type = " ".join([name.upper(), *keys])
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


def _as_array(scale: Any, name: str, like: Array) -> Array:
    """Numbers become an f32 array beside `like`."""
    if not isinstance(scale, int | float | list | tuple | np.generic):
        return scale
    BY_TYPE[type(scale)].check(scale, name)
    with np.errstate(over="ignore"):
        values = np.array(scale, np.float32)
    if not np.isfinite(values).all() or np.any((values == 0) & (np.array(scale) != 0)):
        raise ValueError(f"{name} is {scale}; it must be within the range of f32")
    return BY_TYPE[type(like)].from_host(like, values)


def _reciprocal(global_scale: Any) -> Any:
    BY_TYPE[type(global_scale)].check(global_scale, "global_scale")
    values = np.array(global_scale.tolist() if hasattr(global_scale, "tolist") else global_scale, np.float64)
    if not (np.isfinite(values) & (values != 0)).all():
        raise ValueError(f"global_scale is {values}; it must be finite, and not 0")
    return (1 / values).tolist()


def from_codes(
    codes: Array,
    scales: Array,
    format: str,
    shape: Sequence[int],
    /,
    *,
    zeros: Array | None = None,
    group_index: Array | None = None,
    tensor_scale: Array | float | None = None,
    global_scale: Array | float | None = None,
    device: object = None,
) -> Quantized:
    """Codes and scales that were made elsewhere, as MX, NVFP4 and block-scaled fp8 weights are published.

    codes: bytes [..., n, k * bits / 8], with the first code in the low bits.
    scales, zeros: an entry for each block, in the format's scale type and in u8.
    group_index: integers [..., k], for a format with indexed=1.
    tensor_scale: for a format that has one, a float for each matrix or one for all, which multiplies.
    global_scale: instead of that, its reciprocal, which compressed-tensors stores as `weight_global_scale`.
    """
    if global_scale is not None:
        if tensor_scale is not None:
            raise ValueError("tensor_scale and global_scale are both given; each stands for the other")
        tensor_scale = _reciprocal(global_scale)
    tensor_scale = _as_array(tensor_scale, "tensor_scale", codes)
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
    zeros_by_field: bool = False,
    device: object = None,
) -> Quantized:
    """A GPTQ layer as [n, k], without loss. The model's quantization_config has the first keywords.

    checkpoint_format: "gptq", which stores each zero point less 1, or "gptq_v2".
    zeros_by_field: the writer of a "gptq" checkpoint took 1 from each zero point on its own, and not from
        whole words. It matters only where a zero point is 0: see docs/quantization.md.
    """
    if checkpoint_format not in ("gptq", "gptq_v2"):
        raise ValueError(f"checkpoint_format is {checkpoint_format!r}; it must be 'gptq' or 'gptq_v2'")
    format = _keys(qweight, scales, bits, group_size)
    k = qweight.shape[-2] * 32 // bits
    BY_TYPE[type(g_idx)].check(g_idx, "g_idx")
    if g_idx is not None and g_idx.tolist() == [i // group_size if group_size > 0 else 0 for i in range(k)]:
        g_idx = None
    format += "" if g_idx is None else " indexed=1"
    shape = (*qweight.shape[:-2], qweight.shape[-1], k)
    verb = _GPTQ_V2 if checkpoint_format == "gptq_v2" else _GPTQ_V1_BY_FIELD if zeros_by_field else _GPTQ_V1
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
    _core.save_quantized(os.fspath(path), q)


def load_quantized(path: str | os.PathLike[str], /, *, mapped: bool = False) -> Quantized:
    """Reads a file of `save_quantized`, and checks it. Its data is a NumPy array.

    mapped: maps the file instead, so that processes share its memory. A page is copied when it is written.
        The file must then not be cut or written in place, as `cp` does; `save_quantized` over it is safe.
    """
    if not mapped:
        return Quantized(*_core.load_quantized(os.fspath(path)))
    with open(path, "rb") as file:
        try:
            return Quantized(*_core.map_quantized(file.fileno(), os.fstat(file.fileno()).st_size))
        except OSError as error:
            raise OSError(f"{os.fspath(path)}: {error}") from None
