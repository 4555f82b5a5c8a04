"""The names that a definition gives to what it takes and computes."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NoReturn, TypeAlias

from .. import _core
from .._datatype import DataType

if TYPE_CHECKING:
    from .recording import Recording


def _operator(name: str, *, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        if not isinstance(other, Value | numbers.Complex):
            return NotImplemented  # type: ignore[no-any-return]
        return self._recording.apply(name, *((other, self) if reflected else (self, other)))

    return apply


class Value:
    """A tensor or a scalar of one fusion.

    Its operators are the operations of `fd.ops`; `/` is `div` and `%` is `mod`, so both truncate integers.
    """

    __slots__ = ("_name", "_recording", "_value")
    # Makes NumPy's scalars leave their operators to ours.
    __array_ufunc__ = None

    def __init__(self, recording: Recording, value: _core.Value, name: str) -> None:
        self._recording = recording
        self._value = value
        self._name = name

    @property
    def ndim(self) -> int:
        """The rank; 0 for a scalar."""
        return self._value.rank

    def dtype(self) -> DataType:
        """Gives the element type."""
        return DataType(self._value.dtype.name)

    def shape(self) -> list[Value]:
        """Gives a tensor's sizes, as scalars."""
        return self._recording.shape(self)

    def size(self, dim: int) -> Value:
        """Gives one of a tensor's sizes, as a scalar."""
        return self._recording.size(self, dim)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._name}: {self.dtype()!r}, rank {self.ndim}>"

    def __bool__(self) -> NoReturn:
        raise TypeError(f"{self._name} has no value until the fusion runs; choose with fd.ops.where instead")

    def __neg__(self) -> Value:
        return self._recording.apply("neg", self)

    def __abs__(self) -> Value:
        return self._recording.apply("abs", self)

    def __invert__(self) -> Value:
        return self._recording.apply("bitwise_not", self)

    __add__ = _operator("add")
    __radd__ = _operator("add", reflected=True)
    __sub__ = _operator("sub")
    __rsub__ = _operator("sub", reflected=True)
    __mul__ = _operator("mul")
    __rmul__ = _operator("mul", reflected=True)
    __truediv__ = _operator("div")
    __rtruediv__ = _operator("div", reflected=True)
    __mod__ = _operator("mod")
    __rmod__ = _operator("mod", reflected=True)
    __pow__ = _operator("pow")
    __rpow__ = _operator("pow", reflected=True)
    __and__ = _operator("bitwise_and")
    __rand__ = _operator("bitwise_and", reflected=True)
    __or__ = _operator("bitwise_or")
    __ror__ = _operator("bitwise_or", reflected=True)
    __xor__ = _operator("bitwise_xor")
    __rxor__ = _operator("bitwise_xor", reflected=True)
    __lshift__ = _operator("bitwise_left_shift")
    __rlshift__ = _operator("bitwise_left_shift", reflected=True)
    __rshift__ = _operator("bitwise_right_shift")
    __rrshift__ = _operator("bitwise_right_shift", reflected=True)
    __lt__ = _operator("lt")
    __le__ = _operator("le")
    __gt__ = _operator("gt")
    __ge__ = _operator("ge")
    __eq__ = _operator("eq")  # type: ignore[assignment]
    __ne__ = _operator("ne")  # type: ignore[assignment]
    __hash__ = object.__hash__


class Tensor(Value):
    """A tensor of a fusion. Its rank and type are known; its sizes come with each call."""

    __slots__ = ()


class Scalar(Value):
    """A number of a fusion: a constant, an input, a size, or arithmetic on these."""

    __slots__ = ()


Operand: TypeAlias = Value | complex
Size: TypeAlias = Value | int
Dims: TypeAlias = int | Sequence[int]
