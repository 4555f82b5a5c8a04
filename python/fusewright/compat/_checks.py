"""Where nvFuser raises and the definition API does not. Most of it applies only on request."""

import numbers
import re
from collections.abc import Callable, Sequence
from typing import Any

from .._datatype import DataType
from .._definition.handles import Scalar, Tensor, Value
from .._definition.recording import Call

is_strict = False

_NARROW_FLOATS = ("Half", "BFloat16", "Float8")
_NUMBERS = {"bool": bool, "integer": numbers.Integral, "floating": numbers.Real, "complex": numbers.Complex}
_TYPE_WORDS = {"bool": "bool", "integer": "int", "floating": "float", "complex": "complex"}
_TENSOR_NAME = re.compile(r"\bT\d+\b")


def _category(x: object) -> str | None:
    dtype = x.dtype() if isinstance(x, Value) else x
    if isinstance(dtype, DataType):
        return next((category for category, word in _TYPE_WORDS.items() if word in dtype.value), None)
    return next((category for category, kind in _NUMBERS.items() if isinstance(x, kind)), None)


def is_whole(x: Value) -> bool:
    """Tells whether a value is of bools or integers."""
    return _category(x) in ("bool", "integer")


def is_narrow(x: Value) -> bool:
    """Tells whether a value is a float of under 32 bits."""
    return x.dtype().name.startswith(_NARROW_FLOATS)


def _check_category(call: Call, name: str, given: object, model: object) -> None:
    is_checked = isinstance(given, Scalar) or (is_strict and isinstance(given, numbers.Number))
    if is_checked and _category(model) not in (None, _category(given)):
        call.reject(name, f"of the dtype's category, {_category(model)}", given)


def _pad(call: Call, arg: object, value: object = None, **_others: object) -> None:
    if isinstance(arg, Tensor):
        _check_category(call, "value", value, arg)


def _iota(
    call: Call, start: object = None, step: object = None, dtype: object = DataType.Int, **_others: object
) -> None:
    _check_category(call, "start", start, dtype)
    _check_category(call, "step", step, dtype)


def _slice(call: Call, strides: object = None, **_others: object) -> None:
    if is_strict and isinstance(strides, list | tuple):
        steps = [step._value.constant if isinstance(step, Value) else step for step in strides]
        if any(step not in (1, None) for step in steps):
            call.reject("strides", "1 each", strides, ValueError)


def _var_mean(call: Call, arg: object, **_others: object) -> None:
    if is_strict and isinstance(arg, Tensor) and is_narrow(arg):
        call.reject("arg", "cast to Float first", arg)


# Each takes the arguments of its operation by keyword.
OPERATIONS: dict[str, Callable[..., None]] = {
    "pad": _pad,
    "iota": _iota,
    "slice": _slice,
    "var_mean": _var_mean,
}


def check_strides(call: Call, strides: Any) -> None:
    """Refuses a negative stride."""
    if is_strict and any(stride < 0 for stride in call.integers("strides", strides)):
        call.reject("strides", "0 or more each", strides, ValueError)


def check_contiguity(call: Call, shape: Any, contiguity: object, stride_order: Any) -> None:
    """Requires None, in the order of memory, for each axis of size 1."""
    if not is_strict or not isinstance(contiguity, list | tuple):
        return
    sizes = call.integers("shape", shape)
    rank = len(sizes)
    order = call.axes("stride_order", stride_order or range(rank - 1, -1, -1))
    if len(contiguity) != rank or len(order) != rank:
        return  # the definition has the error for that
    for size, place in zip(sizes, order, strict=True):
        if size == 1 and contiguity[rank - 1 - place % rank] is not None:
            call.reject("contiguity", "None for each axis of size 1", contiguity, ValueError)


def check_output(call: Call, output: object, lines: Sequence[str]) -> None:
    """Refuses a tensor that is computed only from CPU scalars. `lines` are the definition's script."""
    if not is_strict or not isinstance(output, Tensor):
        return
    on_host: set[str] = set()
    for line in lines:
        targets, _, expression = line.partition(" = ")
        sources = set(_TENSOR_NAME.findall(expression))
        if "is_cpu=True" in expression or (sources and sources <= on_host):
            on_host.update(_TENSOR_NAME.findall(targets))
    if output._name in on_host:
        call.reject("output", "computed from more than CPU scalars", output, ValueError)
