"""How encoded tensors lie in memory: the fusion's side, and the caller's.

A ComplexFloat is one int64, so that its loads and stores are vectors as any other type's. A ComplexDouble
is a last axis of two floats. Either way the fusion gets a view of the caller's array, and nothing is copied.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from ... import _core
from ..._core import DType
from ..._datatype import DataType
from ..._terms import Term
from .values import PART_TYPES, Encoded

_WORD_BITS = 32


def memory_type(dtype: DataType) -> DType:
    """Gives the type of the tensor that holds an encoded one."""
    return DType.int64 if dtype is DataType.ComplexFloat else PART_TYPES[dtype]


def tensor_input(f: _core.Fusion, dtype: DataType, sizes: Sequence[int]) -> Encoded:
    """Adds one input, and unpacks it."""
    memory = f.tensor_input(memory_type(dtype), [*sizes, 2] if dtype is DataType.ComplexDouble else sizes)
    parts = [memory]
    if dtype is DataType.ComplexDouble:
        parts = [f.squeeze(f.slice(memory, -1, k, k + 1), [-1]) for k in range(2)]
    elif dtype is DataType.ComplexFloat:
        words = (memory, f.map("shift_right", [memory, _WORD_BITS]))
        parts = [f.reinterpret(f.cast(word, DType.int32), DType.float32) for word in words]
    return Encoded(dtype, tuple(parts), memory)


def packed(f: _core.Fusion, x: Encoded) -> _core.Value:
    """Gives the tensor that holds x."""
    if x.dtype is DataType.ComplexDouble:
        return f.map("where", [f.map("eq", [f.iota(2), 0]), *(f.unsqueeze(part, [-1]) for part in x.parts)])
    if x.dtype is DataType.ComplexFloat:
        low, high = (Term(f, f.reinterpret(part, DType.int32)).to(DType.int64) for part in x.parts)
        return (high.map("shift_left", _WORD_BITS) | low.map("bit_and", 2**_WORD_BITS - 1)).value
    return x.parts[0]


def packed_order(x: Encoded, order: Sequence[int]) -> list[int]:
    """Gives the stride order of the tensor that holds x, from that of x."""
    if x.dtype is not DataType.ComplexDouble:
        return list(order)
    return [*(place % len(order) + 1 for place in order), 0]


def is_torch(array: object) -> bool:
    """Tells whether an array is PyTorch's, without importing that."""
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def packed_array(array: Any, dtype: DataType) -> Any:
    """Views a PyTorch tensor or a NumPy array as the fusion takes it."""
    name = memory_type(dtype).name
    if not is_torch(array):
        element = sys.modules["numpy"].dtype(name).newbyteorder(array.dtype.byteorder)
        return (array[..., None] if dtype is DataType.ComplexDouble else array[...]).view(element)
    torch = sys.modules["torch"]
    array = array.detach().resolve_conj().resolve_neg()
    return torch.view_as_real(array) if dtype is DataType.ComplexDouble else array.view(getattr(torch, name))


def unpacked_array(array: Any, dtype: DataType) -> Any:
    """Undoes `packed_array`."""
    if is_torch(array):
        torch = sys.modules["torch"]
        is_pair = dtype is DataType.ComplexDouble
        return torch.view_as_complex(array) if is_pair else array.view(getattr(torch, dtype.value))
    if dtype is DataType.Float8_e8m0fnu:
        from ..._arrays.numpy import extended_dtype  # which imports NumPy

        return array.view(extended_dtype(dtype.value))
    return array.view(dtype.value)[..., 0] if dtype is DataType.ComplexDouble else array.view(dtype.value)
