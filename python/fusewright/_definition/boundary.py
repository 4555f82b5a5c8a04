"""Converts between a call and its fusion: encoded types, and the generator's state."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from .. import _core
from .._core import DType
from .._datatype import DataType, dtype_name
from .encoded import memory
from .encoded.values import COMPLEX_TYPES, PART_TYPES, Encoded, cast


class _Input(NamedTuple):
    dtype: DataType
    sizes: tuple[int, ...] | None  # None for a number
    imaginary: int | None = None  # the place of its imaginary part among the trailing inputs


class Boundary:
    """Defines the inputs that need converting, and converts them on each call."""

    def __init__(self, fusion: _core.Fusion) -> None:
        self.draw_count = 0
        self.output_types: dict[int, DataType] = {}
        self._fusion = fusion
        self._inputs: dict[int, _Input] = {}
        self._trailing_count = 0
        self._state: list[_core.Value] = []
        self._seed_place = 0

    @property
    def is_plain(self) -> bool:
        """Whether a call can go straight to the executor."""
        return not (self.draw_count or self._inputs or self.output_types)

    def key(self) -> Hashable:
        """Gives a value that is equal for boundaries that convert alike."""
        return tuple(self._inputs.items()), tuple(self.output_types.items())

    def tensor_input(self, position: int, dtype: DataType, sizes: Sequence[int]) -> Encoded:
        """Adds a tensor input of an encoded type."""
        result = memory.tensor_input(self._fusion, dtype, sizes)
        self._inputs[position] = _Input(dtype, tuple(sizes))
        return result

    def value_input(self, position: int, dtype: DataType, *, is_tensor: bool) -> _core.Value | Encoded:
        """Adds a number, or a host tensor of rank 0, of an encoded type."""
        f, part = self._fusion, PART_TYPES[dtype]
        if dtype is DataType.Float8_e8m0fnu and not is_tensor:
            return cast(f, f.number_input(DType.float32), dtype)
        parts = [f.host_tensor_input(part) if is_tensor else f.number_input(part)]
        place = self._trailing_count if dtype in COMPLEX_TYPES else None
        if place is not None:
            parts.append(f.full([], self._trailing(part), part) if is_tensor else self._trailing(part))
        self._inputs[position] = _Input(dtype, () if is_tensor else None, place)
        return Encoded(dtype, tuple(parts))

    def next_stream(self) -> tuple[_core.Value, _core.Value]:
        """Gives the seed and the stream of one more draw from the generator."""
        if not self._state:
            self._seed_place = self._trailing_count
            self._state = [self._trailing(DType.int64), self._trailing(DType.int64)]
        self.draw_count += 1
        return self._state[0], self._fusion.map("add", [self._state[1], self.draw_count - 1])

    def seed_position(self, input_count: int) -> int:
        """Gives the position of the seed among the fusion's inputs. The offset follows it."""
        return input_count + self._seed_place

    def inputs(self, given: object, input_count: int) -> list[Any]:
        """Gives the fusion's inputs, with zeros for the generator's state."""
        if not isinstance(given, list | tuple):
            raise TypeError(f"inputs must be a list or a tuple, but is of type {type(given).__name__}")
        flat = flattened(given)
        if len(flat) != input_count:
            raise ValueError(f"expected {input_count} inputs, but got {len(flat)}")
        flat += [0] * self._trailing_count
        for position, declared in self._inputs.items():
            label = f"input {position}"
            x: Any = flat[position]
            x = _number(x, declared.dtype, label) if declared.sizes is None else _array(x, declared, label)
            if declared.imaginary is not None:
                # The executor checks where a host tensor is, and only then may it be read.
                is_readable = declared.sizes is None or getattr(x, "is_cpu", True)
                flat[input_count + declared.imaginary] = float(x.imag) if is_readable else 0.0
                x = x.real
            elif declared.sizes is not None:
                if memory.is_torch(x) and x.is_conj() and position in self._fusion.written_inputs:
                    raise ValueError(f"{label} is overwritten, so it must be writable, but is a lazy view")
                x = memory.packed_array(x, declared.dtype)
            flat[position] = x
        return flat

    def outputs(self, arrays: list[Any]) -> list[Any]:
        """Gives the caller's outputs."""
        for position, dtype in self.output_types.items():
            arrays[position] = memory.unpacked_array(arrays[position], dtype)
        return arrays

    def overwritten(self, position: int, array: Any) -> Any:
        """Gives the new value of an input as the caller sees it."""
        declared = self._inputs.get(position)
        return array if declared is None else memory.unpacked_array(array, declared.dtype)

    def _trailing(self, dtype: DType) -> _core.Value:
        self._trailing_count += 1
        return self._fusion.trailing_input(dtype)


def flattened(inputs: Sequence[Any]) -> list[Any]:
    """Replaces each list or tuple among the inputs by its items."""
    return [x for item in inputs for x in (item if isinstance(item, list | tuple) else [item])]


def unsigned_bits(number: int, label: str) -> int:
    """Gives the int64 that has the bits of a uint64."""
    if not 0 <= number < 2**64:
        raise ValueError(f"{label} must fit uint64, but is {number}")
    return number - 2**64 * (number >= 2**63)


def _number(x: object, dtype: DataType, label: str) -> complex:
    if dtype is DataType.UInt64 and isinstance(x, numbers.Integral):
        return unsigned_bits(int(x), label)
    if dtype in COMPLEX_TYPES and isinstance(x, numbers.Complex):
        return complex(x)
    expected = "an integer" if dtype is DataType.UInt64 else "a number"
    raise TypeError(f"{label} must be {expected}, but is of type {type(x).__name__}")


def _array(x: Any, declared: _Input, label: str) -> Any:
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(x, numpy.generic):
        x = numpy.asarray(x)
    if not memory.is_torch(x) and (numpy is None or not isinstance(x, numpy.ndarray)):
        raise TypeError(
            f"{label} must be a PyTorch tensor or a NumPy array, but is of type {type(x).__name__}"
        )
    found = getattr(x.dtype, "name", None) or dtype_name(x.dtype)
    if found != declared.dtype.value:
        raise TypeError(f"{label} must have dtype {declared.dtype.value}, but has {found}")
    sizes = list(declared.sizes or ())
    if len(sizes) != x.ndim or any(size not in (-1, real) for size, real in zip(sizes, x.shape, strict=True)):
        raise ValueError(f"{label} must have shape {sizes} (-1 is any size), but has {list(x.shape)}")
    return x.detach() if memory.is_torch(x) else x
