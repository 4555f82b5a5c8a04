"""What the executor needs of an array library."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._core import DType

HOST = -1  # any other device is the ordinal of a GPU
ALIGNMENT = 16
DTYPES = {name: dtype for name, dtype in DType.__members__.items() if name != "object"}

Shape = tuple[int, ...]


class Layout(NamedTuple):
    """Where an array's elements lie. Strides count elements."""

    array: Any  # what was given, unless its values had first to be put in memory
    address: int
    dtype: DType
    sizes: Shape
    strides: Shape
    device: int
    writable: bool


class ArrayLibrary(ABC):
    """One library. `label` is what an error calls the array."""

    name: str
    out_of_memory: type[Exception] = RuntimeError  # for when the driver has no room for a kernel
    # For a library that runs fusions itself: what takes an executor and its inputs, and gives the outputs.
    execute: Any = None

    @abstractmethod
    def read(self, array: Any, label: str) -> Layout:
        """Describes an array that a kernel can read."""

    def read_layout(self, array: Any, label: str, spaces: dict[int, int]) -> Layout:
        """For planning. An array without memory gets an address from `spaces`, which inputs share."""
        return self.read(array, label)

    @abstractmethod
    def allocate(self, dtype: DType, sizes: Shape, strides: Shape, device: int) -> tuple[Any, int]:
        """A fresh array, and its address, which is a multiple of ALIGNMENT."""

    @abstractmethod
    def view(self, base: Any, sizes: Shape, strides: Shape, offset: int) -> Any:
        """Shares the base's memory, from `offset` elements past its first."""

    @abstractmethod
    def copy(self, target: Any, source: Any) -> None:
        """Copies between arrays of one shape. The target may have strides of zero."""

    @abstractmethod
    def host_copy(self, array: Any, label: str) -> Any:
        """A copy on the host, with the same strides."""

    def stream(self, device: int) -> int:
        """The CUstream on which the library queues this thread's work."""
        return 0

    def release_cached_memory(self, device: int) -> None:
        """Gives the driver what the library's pool holds and does not use."""
        return

    def mark_written(self, arrays: Sequence[Any]) -> None:
        """Tells the library that these arrays are about to change."""
        return

    def shortcuts(self) -> object:
        """What lets python/extension/arrays.cpp skip this class, or None."""
        return None


def dtype_named(name: str, label: str) -> DType:
    """Our type for a library's, by the name that PyTorch and NumPy share."""
    if name not in DTYPES:
        raise TypeError(f"{label} must have one of the dtypes {', '.join(DTYPES)}, but has {name}")
    return DTYPES[name]


def row_major_strides(sizes: Sequence[int]) -> Shape:
    """The strides of a dense array whose last axis is the fastest."""
    return tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))


def element_range(sizes: Sequence[int], strides: Sequence[int]) -> range:
    """The offsets from an array's lowest element to its highest."""
    if 0 in sizes:
        return range(0)
    reaches = [(size - 1) * stride for size, stride in zip(sizes, strides, strict=True)]
    return range(sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + 1)
