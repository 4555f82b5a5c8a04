"""NumPy arrays, with ml_dtypes for the types that NumPy lacks."""

import functools
import importlib
import sys
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .._core import DType
from .base import ALIGNMENT, HOST, ArrayLibrary, Layout, Shape, dtype_named, element_range

_OUR_TYPES: dict[object, DType] = {}  # a dtype's name is slow to get


@functools.cache
def numpy_dtype(dtype: DType) -> Any:
    """NumPy's type for ours, which CuPy and JAX use too."""
    if dtype.compute_type == dtype or dtype == DType.float16:  # the only narrow float that NumPy has
        return np.dtype(dtype.name)
    try:
        return np.dtype(getattr(importlib.import_module("ml_dtypes"), dtype.name))
    except ImportError as error:
        raise RuntimeError(f"NumPy has no {dtype.name} of its own: run `pip install ml_dtypes`") from error


def dtype_from_numpy(dtype: Any, label: str) -> DType:
    """Undoes `numpy_dtype`."""
    if dtype not in _OUR_TYPES:
        _OUR_TYPES[dtype] = dtype_named(dtype.name, label)
    return _OUR_TYPES[dtype]


def _address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


class NumPy(ArrayLibrary):
    """Arrays in the host's memory."""

    name = "NumPy array"

    def read(self, array: Any, label: str) -> Layout:
        masked = sys.modules.get("numpy.ma")
        if masked is not None and isinstance(array, masked.MaskedArray):
            raise TypeError(f"{label} must be a plain array, but is a masked one: pass array.filled(value)")
        if isinstance(array, np.generic):
            array = np.asarray(array)
        dtype = dtype_from_numpy(array.dtype, label)
        if not array.dtype.isnative:
            raise ValueError(
                f"{label} must be in this machine's byte order, but has dtype {array.dtype.str}: "
                "pass array.astype(array.dtype.newbyteorder())"
            )
        address, width = _address(array), array.itemsize
        steps = [stride for size, stride in zip(array.shape, array.strides, strict=True) if size > 1]
        if array.size > 0 and any(step % width for step in steps):
            raise ValueError(
                f"{label} must be aligned to its {width}-byte elements, but has strides of "
                f"{array.strides} bytes: pass array.copy()"
            )
        strides = tuple(stride // width for stride in array.strides)
        return Layout(array, address, dtype, array.shape, strides, HOST, array.flags.writeable)

    def allocate(self, dtype: DType, sizes: Shape, strides: Shape, device: int) -> tuple[Any, int]:
        element = numpy_dtype(dtype)
        elements = element_range(sizes, strides)
        memory = np.empty(len(elements) * element.itemsize + ALIGNMENT, np.uint8)
        before = -elements.start * element.itemsize
        offset = before + -(_address(memory) + before) % ALIGNMENT
        array = np.ndarray(sizes, element, memory, offset, [stride * element.itemsize for stride in strides])
        return array, _address(array)

    def view(self, base: Any, sizes: Shape, strides: Shape, offset: int) -> Any:
        raw = base.view(f"V{base.itemsize}")  # as_strided loses some types of ml_dtypes
        first = as_strided(raw, (2,), (offset * base.itemsize,))[1:]
        return as_strided(first, sizes, [stride * base.itemsize for stride in strides]).view(base.dtype)

    def copy(self, target: Any, source: Any) -> None:
        np.copyto(target, source)

    def host_copy(self, array: Any, label: str) -> Any:
        layout = self.read(array, label)
        fresh, _ = self.allocate(layout.dtype, layout.sizes, layout.strides, HOST)
        self.copy(fresh, layout.array)
        return fresh


LIBRARY = NumPy()
