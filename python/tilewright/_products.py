"""Matrix products and convolutions. The extension checks the arguments and allocates the results."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

from . import _core
from ._errors import OverlapError
from ._frameworks import BY_TYPE
from ._quantized import Quantized

Array = Any  # NumPy's, or anything with DLPack
PerAxis = int | Sequence[int]
Padding = int | Literal["same", "valid"] | Sequence[int | Sequence[int]]

_FORWARD, _TRANSPOSED, _BACKWARD_DATA, _BACKWARD_WEIGHT = range(4)


class Options(TypedDict, total=False):
    """The keywords that every product takes. `matmul` describes them."""

    out: Array | None
    out_dtype: Any
    bias: Array | float | None
    c: Array | float | None
    epilogue: str | None
    inputs: Mapping[str, Array | float] | None
    out2: Array | None
    out2_dtype: Any
    epilogue2: str | None
    prologue_a: str | None
    prologue_b: str | None
    precision: Literal["exact", "tf32", "fast"]
    batch_invariant: bool
    device: object
    blueprint: str | None


def _product(a: Array, b: Array, geometry: tuple[Any, ...] | None, options: Any) -> Any:
    # `explain` and `tune` call the public functions with another verb.
    verb = options.pop("_verb", _core.run)
    try:
        return verb(a, b, geometry, options)
    except OverlapError:
        pass

    def copy(array: Array) -> Array:
        if isinstance(array, Quantized):
            return Quantized(copy(array.data), array.format, array.shape, array.transposed)
        return BY_TYPE[type(array)].copy(array)

    # Copying what is read, and not what is written, leaves an output that overlaps itself an error.
    inputs = {name: copy(value) for name, value in (options.get("inputs") or {}).items()}
    copies = {"bias": copy(options.get("bias")), "c": copy(options.get("c")), "inputs": inputs}
    return verb(copy(a), copy(b), geometry, options | copies)


def matmul(a: Array, b: Array, /, **options: Unpack[Options]) -> Array:
    """`epilogue(a @ b)`, with shapes as `numpy.matmul`. The result is of a's kind and on its device.

    out, out_dtype: where the result goes, or the type of a new one.
    epilogue: an expression over `acc` and the inputs, such as "gelu(acc + bias) * s". By default, `bias` and
        `c` are added.
    inputs: the expressions' names, each a number or an array that broadcasts to the result.
    bias, c: short for the inputs of those names.
    epilogue2, out2, out2_dtype: any of these asks for a second output, by default "acc" in the first one's
        type. The call then returns both.
    prologue_a, prologue_b: expressions over `a` or `b` and the inputs, applied before the product.
    precision: "exact" (the default), "tf32" or "fast".
    batch_invariant: makes a row's bits independent of how many other rows come with it.
    device: where host arrays are copied to be multiplied, such as "opencl".
    blueprint: "key=value ...", to force how the product is computed.
    """
    return _product(a, b, None, options)


def _sides(padding: Padding) -> tuple[Any, Any, bool]:
    """The zeros before each axis, those after it, and whether to pad for the same size instead."""
    if isinstance(padding, str):
        if padding not in ("same", "valid"):
            raise ValueError(f"padding is {padding!r}; it must be 'same', 'valid' or numbers")
        return None, None, padding == "same"
    if not isinstance(padding, list | tuple):
        return padding, None, False
    pairs = [entry if isinstance(entry, list | tuple) else (entry, entry) for entry in padding]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"padding is {padding!r}; each axis takes an integer or a pair (before, after)")
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs], False


def conv(
    x: Array,
    w: Array,
    /,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    **options: Unpack[Options],
) -> Array:
    """Convolves x [n, c_in, ...] with w [c_out, c_in / groups, ...], over 1 to 3 spatial axes.

    `padding` is "same", "valid", an integer, or for each axis an integer or a pair (before, after). The
    result is channels-last if x is. The options are `matmul`'s; a 1-D input runs along the output's channels.
    """
    return _product(x, w, (_FORWARD, stride, dilation, *_sides(padding), None, groups, None), options)


def conv_transpose(
    x: Array,
    w: Array,
    /,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    **options: Unpack[Options],
) -> Array:
    """The transposed convolution of x [n, c_in, ...] with w [c_in, c_out / groups, ...]."""
    geometry = (_TRANSPOSED, stride, dilation, *_sides(padding), output_padding, groups, None)
    return _product(x, w, geometry, options)


def conv_backward_data(
    dy: Array,
    w: Array,
    x_shape: Sequence[int],
    /,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    **options: Unpack[Options],
) -> Array:
    """The gradient of `conv(x, w, ...)` with respect to x, in dy's layout."""
    geometry = (_BACKWARD_DATA, stride, dilation, *_sides(padding), None, groups, x_shape)
    return _product(dy, w, geometry, options)


def conv_backward_weight(
    x: Array,
    dy: Array,
    w_shape: Sequence[int],
    /,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    **options: Unpack[Options],
) -> Array:
    """The gradient of `conv(x, w, ...)` with respect to w, in x's layout."""
    geometry = (_BACKWARD_WEIGHT, stride, dilation, *_sides(padding), None, groups, w_shape)
    return _product(x, dy, geometry, options)
