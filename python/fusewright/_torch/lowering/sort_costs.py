"""Estimates whether a generated sort or top-k of long rows is quicker than PyTorch's on a GPU.

The planner estimates ours. The model of PyTorch's is fitted to benchmarks/long_sorts.py. Fusion is taken to
save nothing, and both estimates are for the GPU that was measured.
"""

import functools
from typing import NamedTuple

import torch

from ..._core import Executor, Fusion, planned_microseconds
from ..private.dispatcher import in_eager_mode
from .context import CORE_DTYPES

BLOCK_ROW = 4096  # both sort a row of this length in one block, and ours is quicker for every type

_MEASURED_GPU = "h200"
_MARGIN = 1.05


class _Speed(NamedTuple):
    """A radix sort or selection takes a pass for each byte of an element."""

    fixed: float
    fixed_per_byte: float
    bulk: float  # for 2**23 elements
    bulk_per_byte: float

    def microseconds(self, width: int, elements: int) -> float:
        return (
            self.fixed
            + self.fixed_per_byte * width
            + (self.bulk + self.bulk_per_byte * width) * elements / 2**23
        )


_SHORT_ROWS = _Speed(4, 1, 50, 45)
_ONE_ROW = _Speed(10, 11, 46, 85)
_MANY_ROWS = _Speed(22, 9, 60, 108)
_MANY_LONG_ROWS = _Speed(22, 9, 150, 98)
_SELECTION = _Speed(15, 6, 0, 27)
_LONG_ROW = 2**16
_SEPARATE_ROW = 10**6  # such rows are sorted one after another


class Sorting(NamedTuple):
    """A sort of rows, of which the first `kept` elements are wanted."""

    dtype: torch.dtype
    rows: int
    size: int
    kept: int
    uses_indices: bool


def alone(sorting: Sorting) -> Fusion:
    """Gives a fusion of nothing but the sort, in descending order."""
    fusion = Fusion()
    x = fusion.tensor_input(CORE_DTYPES[sorting.dtype], [-1, -1])
    for result in fusion.sort(x, 1, sorting.kept, True, False)[: 1 + sorting.uses_indices]:
        fusion.output(result)
    return fusion


def generated_microseconds(sorting: Sorting) -> float:
    """The planner's estimate."""
    with in_eager_mode():
        x = torch.empty(sorting.rows, sorting.size, dtype=sorting.dtype, device="meta")
        return planned_microseconds(Executor(alone(sorting)).plan([x], _MEASURED_GPU))


def _library_sort(width: int, rows: int, size: int) -> float:
    if size <= BLOCK_ROW:
        return _SHORT_ROWS.microseconds(width, rows * size)
    if rows == 1 or size >= _SEPARATE_ROW:
        return rows * _ONE_ROW.microseconds(width, size)
    return (_MANY_ROWS if size < _LONG_ROW else _MANY_LONG_ROWS).microseconds(width, rows * size)


def library_microseconds(sorting: Sorting) -> float:
    """PyTorch's top-k selects, and then sorts what it keeps. Both always find the indices."""
    dtype, rows, size, kept, _ = sorting
    selection = _SELECTION.microseconds(dtype.itemsize, rows * size) if kept < size else 0
    return selection + _library_sort(dtype.itemsize, rows, kept)


@functools.lru_cache(maxsize=1024)
def is_worth_generating(sorting: Sorting, key_type: torch.dtype) -> bool:
    """`key_type` is the elements' type, or a narrower one that the planner will know to hold them."""
    return _MARGIN * generated_microseconds(sorting._replace(dtype=key_type)) <= library_microseconds(sorting)
