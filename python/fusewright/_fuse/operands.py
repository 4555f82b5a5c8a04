"""Checks the operands of an operation, and brings them to one type."""

from collections.abc import Sequence

from .._arrays.base import Shape
from .._core import Promotion, Value, op_common_type
from . import dtypes
from .dtypes import ElementType
from .trace import Trace, active_trace, check_broadcasts_to, plain_number, refuse
from .traced import Operand, Traced

_NUMBER_TYPES = {bool: dtypes.bool, int: dtypes.int64, float: dtypes.float64}


def operand(name: str, value: object) -> Operand:
    """Gives a traced value or a Python number."""
    trace = active_trace(name)
    if isinstance(value, Traced):
        if value._trace is not trace:
            refuse(f"{name} got a value from an earlier trace", "Do not keep traced values between calls.")
        return value
    number = plain_number(value)
    if number is not None:
        return number
    if hasattr(value, "shape"):
        refuse(
            f"{name} got an array that is not an argument of the fused function",
            "Pass it as an argument, so that each call reads its values.",
        )
    raise TypeError(f"{name}: expected an array or a number, but got a {type(value).__name__}")


def array(name: str, value: object) -> Traced:
    """As `operand`, but a number becomes an array of rank 0."""
    checked = operand(name, value)
    if isinstance(checked, Traced) and not checked._is_number:
        return checked
    return filled(active_trace(name), (), (), checked, default_type(type_of(checked)))


def filled(
    trace: Trace, sizes: Sequence[Value | int], shape: Shape, fill: Operand, dtype: ElementType
) -> Traced:
    """Gives an array of open `sizes`, whose example's are `shape`."""
    check_fits("fill value", [fill], dtype)
    value = converted(trace, fill, dtype)
    if value.is_scalar:
        return Traced(trace, trace.fusion.full(sizes, value, dtype._core), shape)
    return Traced(trace, trace.fusion.map("copy", [trace.fusion.expand(value, sizes)]), shape)


def is_number(value: Operand) -> bool:
    """Tells whether it is a Python number, or stands for one."""
    return not isinstance(value, Traced) or value._is_number


def shape_of(value: Operand) -> Shape:
    """Gives the example's shape, without tying the trace to it."""
    return value._shape if isinstance(value, Traced) else ()


def type_of(value: Operand) -> ElementType:
    """Gives the type, which for a number is Python's."""
    return value.dtype if isinstance(value, Traced) else _NUMBER_TYPES[type(value)]


def default_type(of_number: ElementType) -> ElementType:
    """Gives the type of the array that a number becomes."""
    return dtypes.float32 if of_number is dtypes.float64 else of_number


def result_type(values: Sequence[Operand]) -> ElementType:
    """Arrays with axes outrank those without, and these numbers, unless their kind of type is higher."""
    stand_ins = [value._current if isinstance(value, Traced) else type(value)() for value in values]
    return dtypes.of_core(op_common_type(stand_ins, Promotion.PYTORCH))


def check_fits(name: str, values: Sequence[Operand], dtype: ElementType) -> None:
    """Checks that no Python int among the values would wrap in this type."""
    if dtype._category != dtypes.INTEGER:
        return
    limits = dtypes.iinfo(dtype)
    for value in values:
        if isinstance(value, int) and not limits.min <= value <= limits.max:
            raise OverflowError(
                f"{name}: an integer must fit {dtype.name}, but is {value}: use a wider type, by astype"
            )


def check_keeps_shape(name: str, value: Traced, target: Traced) -> None:
    """Checks that the value broadcasts to the target, also at the sizes of later calls."""
    check_broadcasts_to(name, value._shape, target._shape)
    if not value._is_number:
        fusion = target._trace.fusion
        fusion.expand(value._value, fusion.sizes(target._value))  # unused, so only its check remains


def cast(trace: Trace, value: Value, dtype: ElementType) -> Value:
    """Gives the value in this type."""
    return value if value.dtype == dtype._core else trace.fusion.cast(value, dtype._core)


def converted(trace: Trace, value: Operand, dtype: ElementType) -> Value:
    """As `cast`, for an operand."""
    if isinstance(value, Traced):
        return cast(trace, value._value, dtype)
    own = trace.fusion.constant(value, type_of(value)._core)
    return cast(trace, own, dtype)


def floating(x: Traced) -> Value:
    """Gives the array's value, as float32 if it is not floating."""
    return x._value if x.dtype._category == dtypes.FLOATING else cast(x._trace, x._value, dtypes.float32)
