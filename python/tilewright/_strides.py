"""The arithmetic of views. Strides and offsets count elements."""

import math
import operator
from collections.abc import Sequence
from typing import Any

Shape = tuple[int, ...]


def checked_shape(shape: int | Sequence[int]) -> Shape:
    extents = tuple(map(operator.index, shape if isinstance(shape, Sequence) else (shape,)))
    if min(extents, default=0) < 0:
        raise ValueError(f"shape is {extents}; no extent may be negative")
    return extents


def packed(shape: Sequence[int]) -> Shape:
    """Strides with no gaps, and the last axis the fastest."""
    strides, inside = [], 1
    for extent in reversed(shape):
        strides.append(inside)
        inside *= extent
    return tuple(strides[::-1])


def is_dense(shape: Shape, strides: Shape) -> bool:
    """Whether the elements lie one after another, with the axes in any order and none running backwards."""
    inside = 1
    for stride, extent in sorted(zip(strides, shape, strict=True)):
        if extent > 1 and stride != inside:
            return False
        inside *= extent
    return True


def span(shape: Shape, strides: Shape) -> range:
    """From the lowest element to the highest, counted from the first."""
    if 0 in shape:
        return range(0)
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return range(sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + 1)


def indexed(shape: Shape, strides: Shape, index: Any) -> tuple[Shape, Shape, int]:
    """The shape, strides and offset that NumPy's basic indexing selects."""
    items = list(index) if isinstance(index, tuple) else [index]
    if not any(item is ... for item in items):
        items.append(...)
    dots = [place for place, item in enumerate(items) if item is ...]
    unnamed = len(shape) - sum(item is not None and item is not ... for item in items)
    if len(dots) > 1 or unnamed < 0:
        raise IndexError(f"the index is {index!r}; it may name at most {len(shape)} axes, and have one ...")
    items[dots[0] : dots[0] + 1] = [slice(None)] * unnamed

    axes, kept, offset = zip(shape, strides, strict=True), [], 0
    for item in items:
        extent, stride = (1, 0) if item is None else next(axes)
        if item is None or isinstance(item, slice):
            taken = range(extent)[item or slice(None)]
            kept.append((len(taken), stride * taken.step if len(taken) > 1 else stride))
            offset += stride * taken.start if taken else 0
        elif isinstance(item, bool) or not hasattr(item, "__index__") or getattr(item, "shape", ()) != ():
            raise IndexError(
                f"an index is a {type(item).__name__}; views take integers, slices, None and ..."
            )
        elif -extent <= item < extent:
            offset += stride * range(extent)[item]
        else:
            raise IndexError(f"the index {item} is outside an axis of {extent}")
    return tuple(extent for extent, _ in kept), tuple(stride for _, stride in kept), offset


def reshaped(shape: Shape, strides: Shape, wanted: Sequence[int]) -> tuple[Shape, Shape]:
    """The shape, with any -1 worked out, and strides that keep the elements in the same order."""
    size, known = math.prod(shape), math.prod(extent for extent in wanted if extent != -1)
    new = checked_shape([size // max(known, 1) if extent == -1 else extent for extent in wanted])
    if math.prod(new) != size or list(wanted).count(-1) > 1:
        raise ValueError(f"shape is {tuple(wanted)}; it must hold the {size} elements of {shape}")
    if size == 0:
        return new, packed(new)

    # From the fastest axis on, each new one is cut from a run of `left` elements that lie `step` apart.
    old = [(extent, stride) for extent, stride in zip(shape, strides, strict=True) if extent > 1]
    found, left, step = [], 1, 1
    for extent in reversed(new):
        while left % extent:
            more, stride = old.pop()
            if left > 1 and stride != left * step:
                raise ValueError(f"no view of shape {new} can be made of {shape} with strides {strides}")
            left, step = left * more, step if left > 1 else stride
        found.append(step)
        left, step = left // extent, step * extent
    return new, tuple(found[::-1])
