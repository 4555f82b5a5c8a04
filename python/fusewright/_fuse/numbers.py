"""What a fused function gets in place of a float."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from .tracing import Mismatch, active, refuse

if TYPE_CHECKING:
    from .recording import Recording

_T = TypeVar("_T")


def is_scalar(value: object) -> bool:
    """Tells a Python number, a NumPy scalar, or a `Number`."""
    numpy = sys.modules.get("numpy")
    return issubclass(type(value), (Number, int, float, complex, *([numpy.generic] if numpy else ())))


def is_real_float(value: object) -> bool:
    """Tells the values for which a `Number` can stand."""
    return type(value) is float or (
        type(value).__module__ == "numpy" and type(value).__name__ in ("float16", "float32", "float64")
    )


def example(value: Any) -> Any:
    """Gives what a `Number` is in the call that is being traced, and anything else as it is."""
    return value._value if type(value) is Number else value


def fixed(value: Any) -> Any:
    """As `example`, and ties the trace to that value."""
    return value._fixed() if type(value) is Number else value


def fixed_if_root(exponent: Any) -> Any:
    """As `fixed` for 0.5 and -0.5, where a library may take a root, which is not `pow` at -inf and -0.0."""
    return fixed(exponent) if type(exponent) is Number and abs(exponent) == 0.5 else exponent


def compute(function: Callable[..., Any], operands: tuple[Any, ...], name: str | None = None) -> Any:
    """Applies a function to numbers, now and in each call. `name` is its name in the array API standard."""
    value = function(*map(example, operands))
    numbers = [operand for operand in operands if type(operand) is Number]
    if not numbers:
        return value
    (recording,), kind = {number._owner() for number in numbers}, type(value)

    def step(*values: Any) -> Any:
        result = function(*values)
        if type(result) is not kind:  # as the root of a negative number is complex
            raise Mismatch
        return result

    slots = [x._slot if type(x) is Number else recording.constant(x) for x in operands]
    slot = recording.before(step if function is operator.pow else function, *slots)
    if not is_real_float(value):
        recording.expect(slot, value)
        return value
    in_double = all(isinstance(example(x), int | float) for x in (value, *operands))
    return Number(recording, slot, value, (name, operands) if name and in_double else None)


def _unary(function: Callable[[Any], Any], name: str | None = None) -> Callable[[Number], Any]:
    return lambda self: compute(function, (self,), name)


def _binary(function: Callable[[Any, Any], Any], name: str | None = None) -> Callable[[Number, Any], Any]:
    return lambda self, other: compute(function, (self, other), name) if is_scalar(other) else NotImplemented


def _reflected(function: Callable[[Any, Any], Any], name: str | None = None) -> Callable[[Number, Any], Any]:
    return lambda self, other: compute(function, (other, self), name) if is_scalar(other) else NotImplemented


class Number:
    """A float whose value may change from call to call, without a new trace.

    Where Python needs the value, as `if` and `math.sqrt` do, the trace is tied to what it saw.
    """

    __slots__ = ("_formula", "_is_fixed", "_recording", "_slot", "_value")
    __array_priority__ = 1000

    def __init__(
        self, recording: Recording, slot: int, value: Any, formula: tuple[str, tuple[Any, ...]] | None = None
    ) -> None:
        self._recording = recording
        self._slot = slot
        self._value = value
        self._formula = formula
        self._is_fixed = False

    def _owner(self) -> Recording:
        frontend = active()
        if frontend is None or frontend.recording is not self._recording:
            refuse("got a float from an earlier trace", "Return it from the fused function.")
        return self._recording

    def _fixed(self) -> Any:
        if not self._is_fixed:
            self._owner().expect(self._slot, self._value)
            self._is_fixed = True
        return self._value

    def _lowered(
        self, leaf: Callable[[Any], _T], apply: Callable[[str, list[_T]], _T], known: dict[int, _T]
    ) -> _T:
        """Repeats the formula in a kernel's terms. `known` remembers, by slot."""
        self._owner()
        pending = [self]
        while pending:
            number = pending[-1]
            name, operands = number._formula or ("", ())
            missing = [x for x in operands if type(x) is Number and x._slot not in known]
            if missing:
                pending += missing
            elif pending.pop()._slot not in known:
                lowered = [known[x._slot] if type(x) is Number else leaf(x) for x in operands]
                known[number._slot] = apply(name, lowered) if name else leaf(number)
        return known[self._slot]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(x, float)` holds. A real subclass would let C code read the value unseen."""
        return type(self._value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._value, name)
        return found if name in ("dtype", "shape", "ndim", "size") else getattr(self._fixed(), name)

    def __float__(self) -> float:
        return float(self._fixed())

    def __complex__(self) -> complex:
        return complex(self._fixed())

    def __hash__(self) -> int:
        return hash(self._fixed())

    def __format__(self, spec: str) -> str:
        return format(self._fixed(), spec)

    def __repr__(self) -> str:
        return repr(self._fixed() if active() else self._value)

    def __str__(self) -> str:
        return str(self._fixed())

    def __round__(self, digits: int | None = None) -> Any:
        return compute(lambda value: round(value, digits), (self,))

    def __copy__(self) -> Number:
        return self

    def __deepcopy__(self, memo: object) -> Number:
        return self

    def __array__(self, dtype: object = None, copy: object = None) -> Any:
        return sys.modules["numpy"].array(self._fixed(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__" and ufunc.nout == 1 and not kwargs and all(map(is_scalar, args)):
            return compute(ufunc, args, ufunc.__name__ if ufunc.__name__ in _SHARED_UFUNCS else None)
        return self._frontend().call_ufunc(ufunc, method, args, kwargs)

    def __jax_array__(self) -> Any:
        return self._frontend().operand(self)

    def _frontend(self) -> Any:
        self._owner()
        return active()

    __bool__ = _unary(bool)
    __int__ = _unary(int)
    __trunc__ = _unary(math.trunc)
    __floor__ = _unary(math.floor)
    __ceil__ = _unary(math.ceil)
    __neg__ = _unary(operator.neg, "negative")
    __pos__ = _unary(operator.pos, "positive")
    __abs__ = _unary(abs, "abs")
    __add__ = _binary(operator.add, "add")
    __radd__ = _reflected(operator.add, "add")
    __sub__ = _binary(operator.sub, "subtract")
    __rsub__ = _reflected(operator.sub, "subtract")
    __mul__ = _binary(operator.mul, "multiply")
    __rmul__ = _reflected(operator.mul, "multiply")
    __truediv__ = _binary(operator.truediv, "divide")
    __rtruediv__ = _reflected(operator.truediv, "divide")
    __pow__ = _binary(operator.pow, "pow")
    __rpow__ = _reflected(operator.pow, "pow")
    __floordiv__ = _binary(operator.floordiv, "floor_divide")
    __rfloordiv__ = _reflected(operator.floordiv, "floor_divide")
    __mod__ = _binary(operator.mod, "remainder")
    __rmod__ = _reflected(operator.mod, "remainder")
    __lt__ = _binary(operator.lt)
    __le__ = _binary(operator.le)
    __gt__ = _binary(operator.gt)
    __ge__ = _binary(operator.ge)
    __eq__ = _binary(operator.eq)
    __ne__ = _binary(operator.ne)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self


# The ufuncs that have the same name in the array API standard and in PyTorch.
_SHARED_UFUNCS = frozenset(
    """add subtract multiply divide negative maximum minimum sqrt exp expm1 log log1p log2 log10 sin cos tan
    tanh floor ceil""".split()
)
