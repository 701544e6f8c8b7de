"""Arrays that stay on a device between calls, in the library's own memory."""

import dataclasses
import math
import operator
from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from . import _core, _strides
from ._devices import Device
from ._frameworks import BY_TYPE, NUMPY_TYPES, NumPy
from ._quantized import Quantized
from ._strides import Shape
from ._types import Array, Resident, name_of

_MOST_BYTES = 1 << 56  # of a buffer, in C


def _on_host(array: Array, name: str) -> np.ndarray:
    """Any array as NumPy's, with the same strides. One that is on the host already is not copied."""
    data, offset, type_name, shape, strides = _core.download(array, name)
    dtype = NUMPY_TYPES[type_name]
    return np.ndarray(shape, dtype, data, offset, [stride * dtype.itemsize for stride in strides])


def _strides_of(values: np.ndarray) -> Shape:
    return tuple(stride // values.itemsize for stride in values.strides)


def _without_gaps(values: np.ndarray) -> np.ndarray:
    return values if _strides.is_dense(values.shape, _strides_of(values)) else values.copy(order="K")


def _spread(arguments: tuple[Any, ...]) -> tuple[int, ...]:
    """Integers that were given one by one, or as one sequence."""
    is_one_sequence = len(arguments) == 1 and isinstance(arguments[0], Sequence)
    return tuple(map(operator.index, arguments[0] if is_one_sequence else arguments))


class DeviceArray(Resident):
    """An array in a device's memory, which every operation takes. `to_device` makes one from values.

    Calls on such arrays only queue their work, and their results are DeviceArrays too. The memory is freed
    with the last view of it."""

    __slots__ = ("__weakref__", "_capacity", "_device")

    def __init__(self, shape: int | Sequence[int], dtype: Any, device: object) -> None:
        """A new array whose values are not set, as `numpy.empty` gives."""
        shape, dtype = _strides.checked_shape(shape), NUMPY_TYPES[name_of(dtype, "dtype")]
        self._device = device if isinstance(device, Device) else Device(device)
        self._capacity: int = math.prod(shape) * dtype.itemsize
        if self._capacity > _MOST_BYTES:
            raise MemoryError(f"{list(shape)} of {dtype} takes {self._capacity} bytes; the limit is 2^56")
        self._fields = (_core.allocate(self._device, self._capacity), 0, dtype, shape, _strides.packed(shape))

    # ---- What it is ----

    @property
    def device(self) -> Device:
        return self._device

    @property
    def buffer(self) -> int:
        """Its memory, for other libraries: what C's tw_allocate() gave, such as a pointer or a cl_mem."""
        return _core.handle_of(self._fields[0])

    @property
    def offset(self) -> int:
        """Bytes from the start of the buffer to the first element."""
        return self._fields[1]

    @property
    def dtype(self) -> np.dtype:
        return self._fields[2]

    @property
    def shape(self) -> Shape:
        return self._fields[3]

    @property
    def strides(self) -> Shape:
        """In elements."""
        return self._fields[4]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __repr__(self) -> str:
        return f"DeviceArray({self.shape}, {name_of(self.dtype, 'dtype')!r}, {self.device!r})"

    # ---- Views ----

    def _view(self, dtype: np.dtype, shape: Shape, strides: Shape, skipped: int = 0) -> "DeviceArray":
        """Every view is made here, so none reaches outside the buffer. `skipped` counts elements."""
        elements, size = _strides.span(shape, strides), dtype.itemsize
        offset = self.offset + (skipped * size if elements else 0)
        start, end = offset + elements.start * size, offset + elements.stop * size
        if start < 0 or end > self._capacity:
            raise ValueError(f"the view spans bytes {start} to {end}; its buffer has {self._capacity}")
        view = object.__new__(DeviceArray)
        view._device, view._capacity = self._device, self._capacity
        view._fields = (self._fields[0], offset, dtype, shape, strides)
        return view

    def __getitem__(self, index: Any) -> "DeviceArray":
        return self._view(self.dtype, *_strides.indexed(self.shape, self.strides, index))

    def transpose(self, *axes: int | Sequence[int]) -> "DeviceArray":
        """With its axes in this order, or by default reversed."""
        given = _spread(axes) or tuple(reversed(range(self.ndim)))
        order = [axis + self.ndim if axis < 0 else axis for axis in given]
        if sorted(order) != list(range(self.ndim)):
            raise ValueError(f"axes is {given}; it must name each of the {self.ndim} axes once")
        shape, strides = (tuple(values[axis] for axis in order) for values in (self.shape, self.strides))
        return self._view(self.dtype, shape, strides)

    @property
    def T(self) -> "DeviceArray":
        return self.transpose()

    @property
    def mT(self) -> "DeviceArray":
        """With the last two axes exchanged."""
        return self.transpose(*range(self.ndim - 2), -1, -2)

    def reshape(self, *shape: int | Sequence[int]) -> "DeviceArray":
        """As NumPy's, except that it refuses what would need a copy."""
        return self._view(self.dtype, *_strides.reshaped(self.shape, self.strides, _spread(shape)))

    def view(self, dtype: Any) -> "DeviceArray":
        """The same bytes as another type. If its size differs, so does the extent of the last axis."""
        new = NUMPY_TYPES[name_of(dtype, "dtype")]
        had, has = self.dtype.itemsize, new.itemsize
        if had == has:
            return self._view(new, self.shape, self.strides)
        if not self.shape or (self.shape[-1] > 1 and self.strides[-1] != 1):
            raise ValueError(
                f"the strides are {self.strides}; to change an element's size, the last must be 1"
            )
        *strides, row = (count * had for count in (*self.strides[:-1], self.shape[-1]))
        if any(count % has for count in (self.offset, row, *strides)):
            raise ValueError(f"the offset, the rows and their strides must be whole elements of {new}")
        return self._view(new, (*self.shape[:-1], row // has), (*(count // has for count in strides), 1))

    def as_strided(self, shape: Sequence[int], strides: Sequence[int]) -> "DeviceArray":
        """Any view of the buffer that has the same first element. Strides count elements."""
        if len(strides) != len(shape):
            raise ValueError(f"strides is {strides} and shape is {shape}; their lengths must agree")
        return self._view(self.dtype, _strides.checked_shape(shape), tuple(map(operator.index, strides)))

    # ---- Copies to and from the host, which wait for the work before them ----

    def numpy(self) -> np.ndarray:
        """A copy on the host."""
        return _without_gaps(_on_host(self, "the array"))

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError(f"the array is on {self.device}, so NumPy can only have a copy of it")
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return to_device, (self.numpy(), str(self.device))

    # ---- Assignment, which is queued ----

    def __setitem__(self, index: Any, values: Array | float) -> None:
        """Converts and broadcasts as NumPy does. Values of this type and device do not cross to the host."""
        view = self[index]
        if not (
            isinstance(values, DeviceArray) and (values.dtype, values.device) == (self.dtype, self.device)
        ):
            converted = np.empty(view.shape, self.dtype)
            converted[...] = values if isinstance(values, int | float) else _on_host(values, "the value")
            values = to_device(converted, self.device)
        bits = f"u{8 * self.dtype.itemsize}"  # which any device can copy, with or without f64
        _core.evaluate("value", {"value": values.view(bits)}, out=view.view(bits))


@overload
def to_device(array: Quantized, device: object, /) -> Quantized: ...
@overload
def to_device(array: Array, device: object, /) -> Any: ...
def to_device(array: Any, device: object, /) -> Any:
    """A copy of any array in the memory of `device`, as a DeviceArray; or a Quantized whose data is one.

    The axes keep their order in memory, so transposed weights and channels-last images stay so.
    """
    if isinstance(array, Quantized):
        return dataclasses.replace(array, data=to_device(array.data, device))
    values = _without_gaps(_on_host(array, "array"))
    copy = DeviceArray(values.shape, values.dtype, device).as_strided(values.shape, _strides_of(values))
    _core.upload(copy._fields[0], 0, values.ravel(order="K").view(np.uint8))
    return copy


class _Framework(NumPy):
    def empty(self, like: Any, shape: Shape, dtype: str, strides: Shape | None = None) -> Any:
        array = DeviceArray(shape, dtype, like.device)
        return array.as_strided(shape, strides) if strides else array

    def from_host(self, like: Any, values: np.ndarray) -> Any:
        return to_device(values, like.device)

    def copy(self, array: Any) -> Any:
        copy = DeviceArray(array.shape, array.dtype, array.device)
        copy[...] = array
        return copy


BY_TYPE[DeviceArray] = _Framework()
