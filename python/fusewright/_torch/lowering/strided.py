"""as_strided and its scatter, which see a tensor's memory as one row of elements."""

from typing import Any

import torch

from ..._core import DType, Fusion, Value
from ..private import hint, is_known
from .aliases import axes_by_stride, is_dense
from .registry import Declined
from .symbols import Symbols, last_offset


class Strided:
    """Moves between tensors and rows. Sizes, strides and offsets are as traced."""

    def __init__(self, fusion: Fusion, symbols: Symbols) -> None:
        self._fusion = fusion
        self._symbols = symbols

    def row_of(self, value: Value, meta: torch.Tensor) -> Value:
        """Gives the memory that eager mode would hold a tensor in, from its first element on."""
        if is_dense(meta.shape, meta.stride()):
            ordered = self._fusion.permute(value, axes_by_stride(meta))
            return self._fusion.reshape(ordered, [self._symbols.scalar(meta.numel())])
        span = last_offset(meta.shape, meta.stride()) + 1
        row = self._fusion.full([self._symbols.scalar(span if hint(meta.numel()) else 0)], 0, value.dtype)
        return self._scatter(row, value, meta.shape, meta.stride(), 0)

    def view(self, row: Value, meta: torch.Tensor, offset: Any) -> Value:
        """Gives the tensor that has these sizes and strides and starts at this element of the row."""
        if hint(offset) < 0:
            raise Declined
        sizes, strides = self._symbols.scalars(meta.shape), self._symbols.scalars(meta.stride())
        return self._fusion.as_strided(row, sizes, strides, self._symbols.scalar(offset))

    def update(self, base: Value, meta: torch.Tensor, update: Value, window: tuple[Any, Any, Any]) -> Value:
        """Gives the base with the update written over a window: sizes, strides and a relative offset."""
        sizes, strides, offset = window
        last = offset + last_offset(sizes, strides)
        span = last_offset(meta.shape, meta.stride())
        if hint(offset) < 0 or hint(last) > hint(span):
            raise Declined
        update = self._fusion.cast(update, base.dtype)
        if is_known(offset == 0) and is_known(last == span) and is_dense(sizes, strides):
            order = sorted(range(len(sizes)), key=lambda axis: -hint(strides[axis]))
            row = self._fusion.reshape(self._fusion.permute(update, order), [self._symbols.scalar(span + 1)])
        else:
            row = self._scatter(self.row_of(base, meta), update, sizes, strides, offset)
        return self.view(row, meta, 0)

    def _scatter(self, row: Value, update: Value, sizes: Any, strides: Any, offset: Any) -> Value:
        fusion, scalar = self._fusion, self._symbols.scalar
        places = fusion.full([], scalar(offset), DType.int64)
        for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
            if is_known(stride == 0):  # one writer for each element
                update, size = fusion.slice(update, axis, 0, 1), torch.sym_min(size, 1)
            steps = fusion.map("mul", [fusion.iota(scalar(size)), scalar(stride)])
            places = fusion.map("add", [fusion.unsqueeze(places, [axis]), steps])
        return fusion.scatter(row, update, [places])
