"""CuPy arrays. This module is imported only after the user has imported cupy."""

from types import SimpleNamespace
from typing import Any

import cupy

from .._core import DType
from .base import DTYPES, HOST, ArrayLibrary, Layout, Shape, element_range
from .numpy import LIBRARY as NUMPY, dtype_from_numpy, numpy_dtype


def _array_at(pointer: Any, dtype: Any, sizes: Shape, strides: Shape) -> Any:
    return cupy.ndarray(sizes, dtype, pointer, tuple(stride * dtype.itemsize for stride in strides))


class _CuPy(ArrayLibrary):
    """The copies on the host, which `validate` computes with, are NumPy's."""

    name = "CuPy array"
    out_of_memory = MemoryError  # the base of CuPy's own, which needs the size of a request

    def read(self, array: Any, label: str) -> Layout:
        if not isinstance(array, cupy.ndarray):
            return NUMPY.read(array, label)
        dtype, width, steps = dtype_from_numpy(array.dtype, label), array.itemsize, array.strides
        if any(step % width for step in steps):
            raise ValueError(
                f"{label} must be aligned to its {width}-byte elements, but has strides of {steps} bytes: "
                "pass array.copy()"
            )
        strides = tuple(step // width for step in steps)
        return Layout(array, array.data.ptr, dtype, array.shape, strides, array.data.device_id, True)

    def allocate(self, dtype: DType, sizes: Shape, strides: Shape, device: int) -> tuple[Any, int]:
        if device == HOST:
            return NUMPY.allocate(dtype, sizes, strides, device)
        element = numpy_dtype(dtype)
        with cupy.cuda.Device(device):
            pointer = cupy.cuda.alloc(len(element_range(sizes, strides)) * element.itemsize)
            return _array_at(pointer, element, sizes, strides), pointer.ptr

    def view(self, base: Any, sizes: Shape, strides: Shape, offset: int) -> Any:
        if not isinstance(base, cupy.ndarray):
            return NUMPY.view(base, sizes, strides, offset)
        if 0 in sizes:
            return self.allocate(dtype_from_numpy(base.dtype, "a view"), sizes, strides, base.device.id)[0]
        return _array_at(base.data + offset * base.itemsize, base.dtype, sizes, strides)

    def copy(self, target: Any, source: Any) -> None:
        target[...] = source

    def host_copy(self, array: Any, label: str) -> Any:
        layout = self.read(array, label)
        fresh, _ = NUMPY.allocate(layout.dtype, layout.sizes, layout.strides, HOST)
        fresh[...] = array.get()
        return fresh

    def stream(self, device: int) -> int:
        return int(cupy.cuda.get_current_stream(device).ptr)

    def release_cached_memory(self, device: int) -> None:
        with cupy.cuda.Device(device):
            if not cupy.cuda.get_current_stream().is_capturing():
                cupy.get_default_memory_pool().free_all_blocks()

    def shortcuts(self) -> object:
        own = [each for each in DTYPES.values() if each.compute_type == each or each == DType.float16]
        dtypes = {each: numpy_dtype(each) for each in own}
        return SimpleNamespace(
            array_type=cupy.ndarray, current_stream=cupy.cuda.get_current_stream, dtypes=dtypes
        )


LIBRARY = _CuPy()
