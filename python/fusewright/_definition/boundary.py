"""The numbers that a call passes beyond the user's own: imaginary parts, and the generator's state."""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import _core
from .._core import DType
from .._datatype import dtype_name


class _ComplexInput(NamedTuple):
    dtype: DType
    is_tensor: bool
    imaginary: int  # the place of its imaginary part among the trailing inputs


class Boundary:
    """Defines those trailing inputs, and supplies them on each call."""

    def __init__(self, fusion: _core.Fusion) -> None:
        self.input_names: list[str] = []  # of the user's own
        self.draw_count = 0
        self._fusion = fusion
        self._complex_inputs: dict[int, _ComplexInput] = {}
        self._trailing_count = 0
        self._state: list[_core.Value] = []
        self._seed_place = 0

    @property
    def is_plain(self) -> bool:
        """Whether a call can go straight to the executor."""
        return self._trailing_count == 0

    def value_input(self, dtype: DType, is_tensor: bool) -> _core.Value:
        """Adds a number, or a host tensor of rank 0. Kernels take a complex one as two parameters."""
        f, part = self._fusion, dtype.real_type
        real = f.host_tensor_input(part) if is_tensor else f.number_input(part)
        if not dtype.is_complex:
            return real
        self._complex_inputs[len(self.input_names)] = _ComplexInput(dtype, is_tensor, self._trailing_count)
        return f.map("make_complex", [real, self._trailing(part)])

    def next_stream(self) -> tuple[_core.Value, _core.Value]:
        """Gives the seed and the stream of one more draw from the generator."""
        if not self._state:
            self._seed_place = self._trailing_count
            self._state = [self._trailing(DType.int64), self._trailing(DType.int64)]
        self.draw_count += 1
        return self._state[0], self._fusion.map("add", [self._state[1], self.draw_count - 1])

    def seed_position(self) -> int:
        """Gives the position of the seed among the fusion's inputs. The offset follows it."""
        return len(self.input_names) + self._seed_place

    def inputs(self, given: object) -> list[Any]:
        """Gives the fusion's inputs, with zeros for the generator's state."""
        if not isinstance(given, list | tuple):
            raise TypeError(f"inputs must be a list or a tuple, but is of type {type(given).__name__}")
        flat, input_count = flattened(given), len(self.input_names)
        if len(flat) != input_count:
            raise ValueError(f"expected {input_count} inputs, but got {len(flat)}")
        flat += [0] * self._trailing_count
        for position, declared in self._complex_inputs.items():
            x = _checked(flat[position], declared, f"input {position}")
            # The executor refuses any other tensor, so it must not be read here.
            if getattr(x, "is_cpu", True) and not getattr(x, "ndim", 0):
                flat[input_count + declared.imaginary] = float(x.imag)
            flat[position] = x.real
        return flat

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


def _checked(x: Any, declared: _ComplexInput, label: str) -> Any:
    if not declared.is_tensor and isinstance(x, numbers.Complex):
        return complex(x)
    if not declared.is_tensor or not hasattr(x, "dtype"):
        expected = "a PyTorch tensor or a NumPy array" if declared.is_tensor else "a number"
        raise TypeError(f"{label} must be {expected}, but is of type {type(x).__name__}")
    if dtype_name(x.dtype) != declared.dtype.name:
        raise TypeError(f"{label} must have dtype {declared.dtype.name}, but has {dtype_name(x.dtype)}")
    return x.detach() if hasattr(x, "detach") else x
