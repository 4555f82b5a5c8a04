"""Real NumPy arrays that cost no memory, on which NumPy answers questions about traced ones.

A *phantom* has an array's type, shape and strides, and lies on pages that are never written. A
*miniature* has its type and its order of axes in memory, with at most two elements along each.
"""

import functools
import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._arrays.base import Shape, element_range

_MAP_NORESERVE = 0x4000  # Python names it from 3.13 on


@functools.cache
def _pages(bits: int) -> mmap.mmap:
    return mmap.mmap(-1, 1 << bits, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)


def phantom(shape: Sequence[int], dtype: Any, strides: Sequence[int] | None = None) -> Any:
    """Gives a phantom, by default row-major. Strides count bytes."""
    dtype = np.dtype(dtype)
    if strides is None:
        strides = [step * dtype.itemsize for step in dense_strides(shape, range(len(shape)))]
    reach = element_range(shape, strides)
    pages = _pages(max((len(reach) + dtype.itemsize).bit_length(), 24))
    return np.ndarray(shape, dtype, pages, -reach.start, strides)


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> list[int]:
    """Gives strides in elements, for axes that are listed from the slowest to the fastest."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * max(shape[axis], 1)
    return strides


def axis_order(array: Any) -> list[int]:
    """Lists the axes from the slowest to the fastest."""
    if array.flags.c_contiguous:
        return list(range(array.ndim))
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def phantom_like(shape: Shape, model: Any) -> Any:
    """Gives a dense phantom with the type of a miniature result and, at equal rank, its order of axes."""
    model = np.asarray(model)
    order = axis_order(model) if model.ndim == len(shape) else range(len(shape))
    return phantom(shape, model.dtype, [step * model.itemsize for step in dense_strides(shape, order)])


def miniature(array: Any) -> Any:
    """Gives a miniature of ones."""
    corner = array[(*(slice(2 if stride else 1) for stride in array.strides), ...)]
    small = np.ones_like(corner, order="K")
    shape = tuple(min(size, 2) for size in array.shape)
    return small if small.shape == shape else np.broadcast_to(small, shape)


def shape_only(shape: Shape) -> Any:
    """Gives an array whose elements have no bytes, so that even a copy of it is free."""
    return np.empty(shape, np.dtype([]))
