"""What differs between array libraries: how to allocate, which stream is current, how to hand an array over.

The first operand's framework serves the whole call. None is imported here: each is already loaded by the
time that one of its arrays turns up.
"""

import sys
from typing import Any

import numpy as np

from ._strides import Shape
from ._types import LONG_NAMES

NUMPY_TYPES = {short: np.dtype(long) for short, long in LONG_NAMES.items()}
NUMPY_API = (sys.modules.get("numpy._core.multiarray") or sys.modules["numpy.core.multiarray"])._ARRAY_API
_DLPACK_CUDA = (2, 13)
_LEGACY_STREAM = 1  # DLPack's name for CUDA's default stream


def _in_bytes(strides: Shape, dtype: str) -> Shape:
    return tuple(stride * NUMPY_TYPES[dtype].itemsize for stride in strides)


class NumPy:
    """NumPy, and the defaults for the others."""

    def empty(self, like: Any, shape: Shape, dtype: str, strides: Shape | None = None) -> Any:
        """A new array on the device of `like`. Any strides count elements, and leave no gaps."""
        return np.ndarray(shape, NUMPY_TYPES[dtype], strides=strides and _in_bytes(strides, dtype))

    def from_host(self, like: Any, values: np.ndarray) -> Any:
        """The values, on the device of `like`."""
        return values

    def view_of_bytes(self, data: np.ndarray, dtype: str, shape: Shape, strides: Shape) -> Any:
        """A host array that lies in `data`. Strides count elements."""
        return np.ndarray(shape, NUMPY_TYPES[dtype], data, strides=_in_bytes(strides, dtype))

    def copy(self, array: Any) -> Any:
        return np.copy(array) if isinstance(array, np.ndarray) else array

    def stream(self, like: Any) -> int | None:
        """The current CUDA stream. If it is not known, the call uses the default one and waits for it."""
        return None

    def is_plain(self, kind: type) -> bool:
        """Whether the memory of an array of this type is always its values. If not, each one is checked."""
        return not (issubclass(kind, np.ndarray) and hasattr(kind, "mask"))

    def check(self, array: Any, name: str) -> None:
        """Refuses one of this framework's arrays whose memory does not hold its values."""
        if isinstance(array, list | tuple):  # NumPy would drop the masks of what is inside
            for item in array:
                if not isinstance(item, int | float):
                    self.check(item, name)
        elif not self.is_plain(type(array)) and np.any(array.mask):
            raise TypeError(
                f"{name} is a masked array ({type(array).__name__}), and its masked elements have no values; "
                "give them some with filled()"
            )

    def will_write(self, array: Any, name: str) -> None:
        """Comes before one of this framework's arrays is written, and may refuse."""

    def exportable(self, array: Any, name: str, writes: bool) -> Any:
        """One of this framework's arrays, in a state in which `__dlpack__` tells the truth about it."""
        return array

    def export(self, array: Any, name: str, like: Any, writes: bool) -> Any:
        """A DLPack capsule or a regular NumPy array, for any framework's array that C could not read."""
        if isinstance(array, np.ndarray | np.generic | list | tuple | int | float):
            if writes:
                raise ValueError(f"{name} must be an array whose elements are aligned, in native byte order")
            BY_TYPE[type(array)].check(array, name)
            array = np.asarray(array)
            return array.astype(array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="))
        if not hasattr(array, "__dlpack__"):
            raise TypeError(f"{name} is a {type(array).__name__}; it must be a NumPy array or have DLPack")
        array = BY_TYPE[type(array)].exportable(array, name, writes)
        stream = None
        if array.__dlpack_device__()[0] in _DLPACK_CUDA:
            stream = self.stream(like) or _LEGACY_STREAM
        try:
            try:
                return array.__dlpack__(stream=stream, max_version=(1, 1))
            except TypeError:  # a producer from before DLPack 1.0
                return array.__dlpack__(stream=stream)
        except BufferError as error:
            raise TypeError(f"{name} cannot be read through DLPack: {error}") from None


class PyTorch(NumPy):
    def __init__(self) -> None:
        self.torch = torch = sys.modules["torch"]
        self.types = {
            short: getattr(torch, long) for short, long in LONG_NAMES.items() if hasattr(torch, long)
        }

    def empty(self, like: Any, shape: Shape, dtype: str, strides: Shape | None = None) -> Any:
        if dtype not in self.types:
            raise TypeError(f"the result has type {dtype}, which PyTorch lacks; name another out_dtype")
        if not strides:  # PyTorch reads separate extents faster than a tuple of them
            return like.new_empty(*(shape or [()]), dtype=self.types[dtype])
        return like.new_empty_strided(shape, strides, dtype=self.types[dtype])

    def from_host(self, like: Any, values: np.ndarray) -> Any:
        return self.torch.tensor(values, device=like.device)

    def view_of_bytes(self, data: np.ndarray, dtype: str, shape: Shape, strides: Shape) -> Any:
        if not data.size:  # PyTorch takes no empty buffer
            return self.torch.empty(shape, dtype=self.types[dtype], device="cpu")
        return self.torch.frombuffer(data, dtype=self.types[dtype]).as_strided(shape, strides)

    def copy(self, array: Any) -> Any:
        return array.detach().clone()

    def stream(self, like: Any) -> int | None:
        return self.torch.cuda.current_stream(like.device).cuda_stream if like.is_cuda else None

    def is_plain(self, kind: type) -> bool:
        """A subclass that takes over dispatch, as every wrapper does, gives its memory its own meaning."""
        return getattr(kind, "__torch_dispatch__", None) is self.torch.Tensor.__torch_dispatch__

    def check(self, array: Any, name: str) -> None:
        if not self.is_plain(type(array)):
            raise TypeError(
                f"{name} is a {type(array).__name__}, whose memory need not hold its values; "
                "it must be a plain tensor"
            )
        if array.is_nested:
            raise TypeError(f"{name} is a nested tensor; it must be a plain one")
        if array.device.type not in ("cpu", "cuda") or array.layout != self.torch.strided:
            raise TypeError(f"{name} is {array.layout} on {array.device}; it must be dense, on a CPU or CUDA")
        try:
            address = array.untyped_storage().data_ptr()
        except RuntimeError:
            raise TypeError(
                f"{name} has no memory of its own, as under torch.func's vmap, grad or functionalize"
            ) from None
        if not address and array.numel():
            raise TypeError(f"{name} has no memory: its storage has been freed")

    def will_write(self, array: Any, name: str) -> None:
        if array.is_neg():
            raise ValueError(f"{name} is a negated view, which cannot be written")
        if array.requires_grad and self.torch.is_grad_enabled():
            raise ValueError(
                f"{name} requires a gradient, and autograd would not see it change: "
                "write it under torch.no_grad(), or use tilewright.torch"
            )
        # A backward pass that saved the old values will now raise.
        self.torch.autograd.graph.increment_version(array)

    def exportable(self, array: Any, name: str, writes: bool) -> Any:
        self.check(array, name)
        if not writes and array.data_ptr() % array.itemsize:  # as in some mapped safetensors files
            return array.detach().clone()
        return array.detach().resolve_neg()


class CuPy(NumPy):
    def __init__(self) -> None:
        self.cupy = sys.modules["cupy"]

    def empty(self, like: Any, shape: Shape, dtype: str, strides: Shape | None = None) -> Any:
        with like.device:
            array = self.cupy.empty(shape, NUMPY_TYPES[dtype])
        if not strides:
            return array
        return self.cupy.ndarray(shape, array.dtype, array.data, _in_bytes(strides, dtype))

    def from_host(self, like: Any, values: np.ndarray) -> Any:
        with like.device:
            return self.cupy.asarray(values)

    def copy(self, array: Any) -> Any:
        return array.copy(order="K")

    def stream(self, like: Any) -> int | None:
        return int(self.cupy.cuda.get_current_stream(like.device.id).ptr)


class ArrayApi(NumPy):
    """Any library of the array API standard. It has no strides to choose, and no stream to name."""

    def empty(self, like: Any, shape: Shape, dtype: str, strides: Shape | None = None) -> Any:
        namespace = like.__array_namespace__()
        if not hasattr(namespace, LONG_NAMES[dtype]):
            raise TypeError(f"the result has type {dtype}, which {namespace.__name__} lacks")
        return namespace.empty(shape, dtype=getattr(namespace, LONG_NAMES[dtype]), device=like.device)

    def from_host(self, like: Any, values: np.ndarray) -> Any:
        return like.__array_namespace__().asarray(values, device=like.device)

    def copy(self, array: Any) -> Any:
        return array.__array_namespace__().asarray(array, copy=True)


class Jax(ArrayApi):
    """A result is filled before anyone else can see it, so JAX's arrays stay immutable."""

    def will_write(self, array: Any, name: str) -> None:
        raise TypeError(f"{name} is a JAX array, which is immutable; leave it out and use the result")

    def exportable(self, array: Any, name: str, writes: bool) -> Any:
        if isinstance(array, sys.modules["jax"].core.Tracer):
            raise TypeError(f"{name} is being traced, as under jax.jit, so it has no memory to compute with")
        return array


class _ByType(dict[type, NumPy]):
    def __missing__(self, kind: type) -> NumPy:
        packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
        framework: type[NumPy] = ArrayApi if hasattr(kind, "__array_namespace__") else NumPy
        for package, known in (
            ("numpy", NumPy),
            ("torch", PyTorch),
            ("cupy", CuPy),
            ("jaxlib", Jax),
            ("jax", Jax),
        ):
            if package in packages:
                framework = known
        self[kind] = framework()
        return self[kind]


BY_TYPE = _ByType()
