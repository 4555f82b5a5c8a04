"""What a fused function gets in place of an array."""

from __future__ import annotations

import importlib
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias

from .._arrays.base import Shape
from .._core import Value
from . import dtypes
from .trace import Axis, Trace, refuse


class _Deferred:
    """A module of this package that imports `Traced`, and so is imported only when a method needs it."""

    def __init__(self, name: str) -> None:
        self._name = f"{__package__}.{name}"

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self._name), name)


if TYPE_CHECKING:
    from . import dispatch, elementwise, indexing, operands, reductions, shapes
else:
    dispatch, elementwise, indexing, operands, reductions, shapes = map(
        _Deferred, ("dispatch", "elementwise", "indexing", "operands", "reductions", "shapes")
    )

_STATIC_ADVICE = "If it is a float argument that seldom changes, fix it with @fusewright.fuse(static=NAME)."


class View(NamedTuple):
    """How an array follows from another whose memory it would share."""

    base: Traced
    derive: Callable[[Value], Value]
    # Gives the base's new value from its old one and the view's new one.
    update: Callable[[Value, Value], Value] | None


def _binary(name: str, *, reflected: bool = False) -> Callable[[Traced, Operand], Traced]:
    def apply(self: Traced, other: Operand) -> Traced:
        function: Callable[..., Traced] = getattr(elementwise, name)
        return function(other, self) if reflected else function(self, other)

    return apply


def _in_place(name: str) -> Callable[[Traced, Operand], Traced]:
    def apply(self: Traced, other: Operand) -> Traced:
        result = _binary(name)(self, other)
        if self._is_number or self._trace.rebinds:
            return result
        if result.dtype._category > self.dtype._category:
            raise TypeError(f"{name}: a {result.dtype.name} result cannot be written to {self.dtype.name}")
        operands.check_keeps_shape(name, result, self)
        self._assign(operands.cast(self._trace, result._value, self.dtype))
        return self

    return apply


class Traced:
    """An array, or a float argument, while a fused function is traced. It has a shape but no values.

    Operators, indexing and methods follow the array API standard, and types mix as in PyTorch.
    """

    __slots__ = ("_current", "_seen_writes", "_shape", "_trace", "_view")

    def __init__(self, trace: Trace, value: Value, shape: Shape, view: View | None = None) -> None:
        self._trace = trace
        self._current = value
        self._shape = shape
        self._view = view
        self._seen_writes = trace.writes

    @property
    def _value(self) -> Value:
        if self._view is not None and self._seen_writes != self._trace.writes:
            self._current = self._view.derive(self._view.base._value)
            self._seen_writes = self._trace.writes
        return self._current

    @property
    def _is_number(self) -> bool:
        return self._current.is_scalar

    def _viewed(
        self,
        shape: Shape,
        derive: Callable[[Value], Value],
        update: Callable[[Value, Value], Value] | None = None,
    ) -> Traced:
        return Traced(self._trace, derive(self._value), shape, View(self, derive, update))

    def _assign(self, value: Value) -> None:
        target = self
        while target._view is not None:
            base, _, update = target._view
            if update is None:
                refuse(
                    "only an array or a slice of one can be written in place, and this is another view",
                    "Write `y = y + ...` in place of `y += ...`, or take `.copy()` first.",
                )
            target, value = base, update(base._value, value)
        target._current = value
        self._trace.writes += 1

    @property
    def dtype(self) -> dtypes.ElementType:
        """The type of the elements."""
        return dtypes.of_core(self._current.dtype)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._shape)

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes. A function that reads them is traced again for each shape."""
        self._trace.reads_sizes = True
        return self._shape

    @property
    def size(self) -> int:
        """The number of elements. Reading it has the same effect as reading `shape`."""
        return math.prod(self.shape)

    @property
    def T(self) -> Traced:
        """The array with its axes reversed."""
        return shapes.permute_dims(self, range(self.ndim)[::-1])

    @property
    def mT(self) -> Traced:
        """The array with its last two axes swapped."""
        return shapes.matrix_transpose(self)

    def astype(self, dtype: object) -> Traced:
        """Gives the values in another type, which may be any library's."""
        return elementwise.astype(self, dtype)

    def copy(self) -> Traced:
        """Gives an array that later writes to this one leave as it is."""
        return elementwise.astype(self, self.dtype)

    def clip(self, min: Operand | None = None, max: Operand | None = None) -> Traced:
        """Limits the values to a range."""
        return elementwise.clip(self, min, max)

    def reshape(self, *shape: int | Sequence[int]) -> Traced:
        """Gives the elements in another shape, in which one size may be -1."""
        return shapes.reshape(self, shape[0] if len(shape) == 1 else shape)  # type: ignore[arg-type]

    def squeeze(self, axis: Axis = None) -> Traced:
        """Drops axes of size 1."""
        return shapes.squeeze(self, axis)

    def sum(self, axis: Axis = None, *, dtype: object = None, keepdims: bool = False) -> Traced:
        """Adds up along axes, by default all."""
        return reductions.sum(self, axis, dtype=dtype, keepdims=keepdims)

    def prod(self, axis: Axis = None, *, dtype: object = None, keepdims: bool = False) -> Traced:
        """Multiplies along axes, by default all."""
        return reductions.prod(self, axis, dtype=dtype, keepdims=keepdims)

    def mean(self, axis: Axis = None, *, keepdims: bool = False) -> Traced:
        """Averages along axes, by default all."""
        return reductions.mean(self, axis, keepdims=keepdims)

    def var(self, axis: Axis = None, *, correction: float = 0, keepdims: bool = False) -> Traced:
        """Gives the variance. Its divisor is the count less `correction`, where PyTorch's default is 1."""
        return reductions.var(self, axis, correction=correction, keepdims=keepdims)

    def std(self, axis: Axis = None, *, correction: float = 0, keepdims: bool = False) -> Traced:
        """Gives the square root of `var`."""
        return reductions.std(self, axis, correction=correction, keepdims=keepdims)

    def max(self, axis: Axis = None, *, keepdims: bool = False) -> Traced:
        """Gives the largest values along axes, by default all."""
        return reductions.max(self, axis, keepdims=keepdims)

    def min(self, axis: Axis = None, *, keepdims: bool = False) -> Traced:
        """Gives the smallest values along axes, by default all."""
        return reductions.min(self, axis, keepdims=keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Traced:
        """Gives the position of the first largest value."""
        return reductions.argmax(self, axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Traced:
        """Gives the position of the first smallest value."""
        return reductions.argmin(self, axis, keepdims=keepdims)

    def any(self, axis: Axis = None, *, keepdims: bool = False) -> Traced:
        """Tells whether some value is not zero."""
        return reductions.any(self, axis, keepdims=keepdims)

    def all(self, axis: Axis = None, *, keepdims: bool = False) -> Traced:
        """Tells whether no value is zero."""
        return reductions.all(self, axis, keepdims=keepdims)

    def __repr__(self) -> str:
        return "Traced(number)" if self._is_number else f"Traced({self.dtype.name}{list(self._shape)})"

    def __getattr__(self, name: str) -> Callable[..., Traced]:
        return dispatch.method(self, name)

    def __getitem__(self, index: Any) -> Traced:
        return indexing.get_item(self, index)

    def __setitem__(self, index: Any, value: Operand) -> None:
        indexing.set_item(self, index, value)

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("an array of rank 0 has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Traced]:
        return iter(shapes.unstack(self))

    def __bool__(self) -> NoReturn:
        refuse(
            "cannot branch on a traced value, which is known only when the kernel runs",
            "Choose with fusewright.where(condition, a, b), and combine conditions with &, | and ~. "
            + _STATIC_ADVICE,
        )

    def __float__(self) -> NoReturn:
        refuse(
            "cannot make a Python number of a traced value, which is known only when the kernel runs",
            "Use fusewright's functions, such as fusewright.sqrt for math.sqrt. " + _STATIC_ADVICE,
        )

    __int__ = __index__ = __float__

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        refuse(
            "cannot make a real array of a traced one",
            "Use fusewright's function of the same name, or make this call outside the fused function.",
        )

    def __matmul__(self, other: object) -> NoReturn:
        refuse("a matrix product is not fused", "Compute it outside the fused function, and pass it in.")

    __rmatmul__ = __matmul__

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return sys.modules["fusewright"]

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if method != "__call__":
            dispatch.refuse_call(f"numpy.{ufunc.__name__}.{method}", args)
        return dispatch.from_numpy(ufunc, args, kwargs)

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        return dispatch.from_numpy(function, args, kwargs)

    @classmethod
    def __torch_function__(cls, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        return dispatch.from_torch(function, args, kwargs or {})

    def __neg__(self) -> Traced:
        return elementwise.FROM_TABLE["negative"](self)

    def __pos__(self) -> Traced:
        return elementwise.FROM_TABLE["positive"](self)

    def __abs__(self) -> Traced:
        return elementwise.FROM_TABLE["abs"](self)

    def __round__(self) -> Traced:
        return elementwise.FROM_TABLE["round"](self)

    def __invert__(self) -> Traced:
        return elementwise.FROM_TABLE["bitwise_invert"](self)

    __add__ = _binary("add")
    __radd__ = _binary("add", reflected=True)
    __iadd__ = _in_place("add")
    __sub__ = _binary("subtract")
    __rsub__ = _binary("subtract", reflected=True)
    __isub__ = _in_place("subtract")
    __mul__ = _binary("multiply")
    __rmul__ = _binary("multiply", reflected=True)
    __imul__ = _in_place("multiply")
    __truediv__ = _binary("divide")
    __rtruediv__ = _binary("divide", reflected=True)
    __itruediv__ = _in_place("divide")
    __floordiv__ = _binary("floor_divide")
    __rfloordiv__ = _binary("floor_divide", reflected=True)
    __ifloordiv__ = _in_place("floor_divide")
    __mod__ = _binary("remainder")
    __rmod__ = _binary("remainder", reflected=True)
    __imod__ = _in_place("remainder")
    __pow__ = _binary("pow")
    __rpow__ = _binary("pow", reflected=True)
    __ipow__ = _in_place("pow")
    __xor__ = _binary("bitwise_xor")
    __rxor__ = _binary("bitwise_xor", reflected=True)
    __ixor__ = _in_place("bitwise_xor")
    __lshift__ = _binary("bitwise_left_shift")
    __rlshift__ = _binary("bitwise_left_shift", reflected=True)
    __ilshift__ = _in_place("bitwise_left_shift")
    __rshift__ = _binary("bitwise_right_shift")
    __rrshift__ = _binary("bitwise_right_shift", reflected=True)
    __irshift__ = _in_place("bitwise_right_shift")
    __and__ = _binary("bitwise_and")
    __rand__ = _binary("bitwise_and", reflected=True)
    __iand__ = _in_place("bitwise_and")
    __or__ = _binary("bitwise_or")
    __ror__ = _binary("bitwise_or", reflected=True)
    __ior__ = _in_place("bitwise_or")
    __lt__ = _binary("less")
    __le__ = _binary("less_equal")
    __gt__ = _binary("greater")
    __ge__ = _binary("greater_equal")
    __eq__ = _binary("equal")  # type: ignore[assignment]
    __ne__ = _binary("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__


Operand: TypeAlias = Traced | float
