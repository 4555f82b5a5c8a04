"""Checks the arguments of each call of the definition API, and keeps the call as a line of a script."""

import contextlib
import math
import numbers
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeVar

from .. import _core
from .._callers import caller
from .._datatype import CORE_TYPES, DataType
from .boundary import Boundary, unsigned_bits
from .handles import Scalar, Tensor, Value

_T = TypeVar("_T")
_Operand = TypeVar("_Operand", bound=_core.Value | float)
_AXIS_LIMIT = 2**31
_INTEGER_LIMIT = 2**63


def source_of(argument: object) -> str:
    """Gives the Python text of a call's argument."""
    if isinstance(argument, Value):
        return argument._name
    if isinstance(argument, Sequence) and not isinstance(argument, str):
        return f"[{', '.join(map(source_of, argument))}]"
    if isinstance(argument, numbers.Complex) and not isinstance(argument, numbers.Real):
        return f"complex({source_of(argument.real)}, {source_of(argument.imag)})"
    if not isinstance(argument, numbers.Real) or isinstance(argument, bool):
        return repr(argument)
    if isinstance(argument, numbers.Integral):
        return repr(int(argument))
    number = float(argument)
    if math.isfinite(number):
        return repr(number)
    return f'{"-" if math.copysign(1, number) < 0 else ""}float("{abs(number)}")'


class Recording:
    """A fusion under definition, with the script that rebuilds it."""

    tensor_type: type[Value] = Tensor
    scalar_type: type[Value] = Scalar

    def __init__(self) -> None:
        self.fusion = _core.Fusion()
        self.fusion.check_unused()
        self.is_open = True
        self.lines: list[str] = []
        self.callees: list[Callable[..., Sequence[Any]]] = []
        self.boundary = Boundary(self.fusion)
        self._handle_count = 0

    def function(self, name: str) -> str:
        """Gives the source of a function that records an equal fusion."""
        return (
            f"def {name}(fd: FusionDefinition) -> None:\n    " + ("\n    ".join(self.lines) or "pass") + "\n"
        )

    def script(self, module: str = "fusewright", name: str = "nvfuser_fusion") -> str:
        """Gives a program that defines an equal fusion."""
        imports = f"from {module} import DataType, FusionDefinition"
        return f"{imports}\n\n\n{self.function(name)}\n\nwith FusionDefinition() as fd:\n    {name}(fd)\n"

    def handle(self, value: _core.Value) -> Value:
        """Names a value that has just been made."""
        kind = self.scalar_type if value.is_scalar else self.tensor_type
        self._handle_count += 1
        return kind(self, value, f"{kind.__name__[0]}{self._handle_count - 1}")

    def as_flag(self, given: object) -> object:
        """Lets a dialect take more than bools for a flag."""
        return given

    def as_size(self, scalar: _core.Value) -> _core.Value:
        """Lets a dialect take more than integers for a size."""
        return scalar

    def apply(self, name: str, *operands: object) -> Value:
        """Records an elementwise operation."""
        call = Call(self, name, positional=True)
        call.allow_unsigned(*(x._value.dtype for x in operands if isinstance(x, Value)))
        values = [call.operand(f"argument {k}", operand) for k, operand in enumerate(operands)]
        return call.result(_core.op_apply(self.fusion, name, values))

    def shape(self, arg: Value) -> list[Value]:
        """Records the reading of every size."""
        call = Call(self, "shape")
        return call.results(self.fusion.sizes(call.tensor("arg", arg)))

    def size(self, arg: Value, dim: int) -> Value:
        """Records the reading of one size."""
        call = Call(self, "size")
        x = call.tensor("arg", arg)
        return call.result(self.fusion.size(x, call.axis("dim", dim)))


class Call:
    """One call. Each argument passes through the method for its kind, and the result through the last."""

    def __init__(
        self, recording: Recording, name: str, *, owner: str = "fd.ops", positional: bool = False
    ) -> None:
        if not recording.is_open:
            raise RuntimeError(f"{name}: the definition is complete; add to it only inside its `with` block")
        self.fusion = recording.fusion
        self._recording = recording
        self._name = name
        self._owner = owner
        self._positional = positional
        self._arguments: dict[str, object] = {}
        self._takes_unsigned = False

    def reject(self, name: str, expected: str, given: object, error: type[Exception] = TypeError) -> NoReturn:
        """Raises an error that names the argument, what was expected and what came."""
        shown = isinstance(given, Value | DataType | numbers.Number | str | list | tuple | None)
        found = repr(given) if shown else f"a {type(given).__module__}.{type(given).__qualname__}"
        raise error(f"{self._name}: {name} must be {expected}, but is {found}")

    def keep(self, name: str, given: object) -> None:
        """Puts a checked argument in the script."""
        self._arguments[name] = given

    def tensor(self, name: str, given: object) -> _core.Value:
        """Takes a tensor."""
        self.keep(name, given)
        if not isinstance(given, Tensor):
            self.reject(name, "a tensor of the fusion", given)
        return self._own(name, given)

    def tensors(self, name: str, given: object) -> list[_core.Value]:
        """Takes a list of tensors."""
        return self._each(name, given, self.tensor)

    def allow_unsigned(self, *dtypes: _core.DType) -> None:
        """Lets later operands be ints above int64's range, if one of these types is uint64."""
        self._takes_unsigned |= _core.DType.uint64 in dtypes

    def operand(self, name: str, given: object) -> _core.Value | float:
        """Takes a tensor, a scalar or a Python number."""
        self.keep(name, given)
        if isinstance(given, Value):
            return self._own(name, given)
        if isinstance(given, bool):
            return given
        if isinstance(given, numbers.Integral):
            if self._takes_unsigned and int(given) >= _INTEGER_LIMIT:
                bits = unsigned_bits(int(given), f"{self._name}: {name}")
                return self.fusion.constant(bits, _core.DType.uint64)
            return self._integer(name, given)
        if isinstance(given, numbers.Real):
            return float(given)
        if not isinstance(given, numbers.Complex):
            self.reject(name, "a tensor or scalar of the fusion, or a number", given)
        return self.fusion.map("make_complex", [float(given.real), float(given.imag)])

    def castable(self, x: _Operand, dtype: _core.DType | None) -> _Operand | _core.Value:
        """Drops the imaginary part, with a warning, where a cast to `dtype` would."""
        keeps_all = dtype is None or dtype.is_complex or dtype == _core.DType.bool
        if keeps_all or not isinstance(x, _core.Value) or not x.dtype.is_complex:
            return x
        problem = f"{self._name}: a cast to a real type discards the imaginary part"
        warnings.warn_explicit(problem, UserWarning, *caller())
        return self.fusion.map("real_part", [x])

    def size(self, name: str, given: object) -> _core.Value | int:
        """Takes an int or a scalar."""
        self.keep(name, given)
        if isinstance(given, Scalar):
            return self._recording.as_size(self._own(name, given))
        return self._integer(name, given, "an int or a scalar of the fusion")

    def sizes(self, name: str, given: object) -> list[_core.Value | int]:
        """Takes a list of ints and scalars."""
        return self._each(name, given, self.size)

    def integers(self, name: str, given: object) -> list[int]:
        """Takes a list of ints."""
        return self._each(name, given, self._integer)

    def axis(self, name: str, given: object) -> int:
        """Takes one axis."""
        self.keep(name, given)
        axis = self._integer(name, given)
        if abs(axis) >= _AXIS_LIMIT:
            self.reject(name, "an axis of the tensor", given, IndexError)
        return axis

    def axis_of(self, name: str, given: object, rank: int) -> int:
        """Takes one axis of a tensor, and counts it from 0 up."""
        axis = self.axis(name, given)
        if not -rank <= axis < rank:
            self.reject(name, f"an axis of a tensor of rank {rank}", given, IndexError)
        return axis % rank

    def axes(self, name: str, given: object) -> list[int]:
        """Takes a list of axes, or one alone."""
        return self._each(name, [given] if isinstance(given, numbers.Integral) else given, self.axis)

    def flag(self, name: str, given: object) -> bool:
        """Takes a bool."""
        self.keep(name, given)
        flag = self._recording.as_flag(given)
        if not isinstance(flag, bool):
            self.reject(name, "a bool", given)
        return flag

    def flags(self, name: str, given: object) -> list[bool]:
        """Takes a list of bools."""
        return self._each(name, given, self.flag)

    def choice(self, name: str, given: object, known: Sequence[str]) -> str:
        """Takes one of some words."""
        if not isinstance(given, str) or given not in known:
            error = ValueError if isinstance(given, str) else TypeError
            self.reject(name, f"one of {', '.join(map(repr, known))}", given, error)
        self.keep(name, given)
        return given

    def dtype(self, name: str, given: object) -> _core.DType:
        """Takes a DataType."""
        if not isinstance(given, DataType):
            self.reject(name, "a DataType", given)
        if given not in CORE_TYPES:
            self.reject(name, f"one of {', '.join(known.name for known in CORE_TYPES)}", given)
        self.keep(name, given)
        self.allow_unsigned(CORE_TYPES[given])
        return CORE_TYPES[given]

    def optional(self, take: Callable[[str, object], _T], name: str, given: object) -> _T | None:
        """Takes what `take` does, or nothing."""
        return None if given is None or given is DataType.Null else take(name, given)

    @contextlib.contextmanager
    def composite(self) -> Iterator[_core.Fusion]:
        """Makes the errors of the primitives recorded meanwhile name this call."""
        self.fusion.set_label(self._name)
        try:
            yield self.fusion
        finally:
            self.fusion.set_label("")

    def input(self, value: _core.Value) -> Value:
        """Ends a call that adds an input."""
        handle = self.result(value)
        self._recording.boundary.input_names.append(handle._name)
        return handle

    def value_input(self, dtype: _core.DType, *, is_tensor: bool) -> Value:
        """Ends a call that adds an input which kernels take by value."""
        return self.input(self._recording.boundary.value_input(dtype, is_tensor))

    def result(self, value: _core.Value) -> Value:
        """Ends a call that gives one value."""
        handle = self._recording.handle(value)
        self.finish(f"{handle._name} = ")
        return handle

    def results(self, values: Sequence[_core.Value]) -> list[Value]:
        """Ends a call that gives several."""
        handles = [self._recording.handle(value) for value in values]
        self.finish(f"{source_of(handles)} = ")
        return handles

    def finish(self, target: str = "") -> None:
        """Ends the call, and adds it to the script."""
        arguments = (
            source_of(given) if self._positional else f"{name}={source_of(given)}"
            for name, given in self._arguments.items()
        )
        self._recording.lines.append(f"{target}{self._owner}.{self._name}({', '.join(arguments)})")

    def _each(self, name: str, given: object, take: Callable[[str, object], _T]) -> list[_T]:
        if not isinstance(given, list | tuple | range):
            self.reject(name, "a list or a tuple", given)
        arguments = self._arguments | {name: given}
        items = [take(f"{name}[{k}]", item) for k, item in enumerate(given)]
        self._arguments = arguments  # the script has the list, and not its items
        return items

    def _own(self, name: str, given: Value) -> _core.Value:
        if given._recording is not self._recording:
            raise ValueError(
                f"{self._name}: {name} must belong to this fusion, but is {given._name} of another fusion"
            )
        self.allow_unsigned(given._value.dtype)
        return given._value

    def _integer(self, name: str, given: object, expected: str = "an int") -> int:
        if not isinstance(given, numbers.Integral) or isinstance(given, bool):
            self.reject(name, expected, given)
        if not -_INTEGER_LIMIT <= int(given) < _INTEGER_LIMIT:
            self.reject(name, "an int that fits 64 bits", given, ValueError)
        return int(given)
