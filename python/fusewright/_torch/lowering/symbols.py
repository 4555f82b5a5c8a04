"""Turns PyTorch's symbolic numbers into scalars of a fusion, which binding works out for each call."""

import functools
from collections.abc import Iterable
from typing import Any

import torch

from ..._core import DType, Fusion, Value
from ..private import expression_of, is_ragged_size
from .registry import Declined

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

# By the name of SymPy's class.
_FOLDS = {
    "Add": "add",
    "Mul": "mul",
    "Max": "max",
    "Min": "min",
    "And": "bit_and",
    "Or": "bit_or",
    "FloorDiv": "floor_div",
    "CleanDiv": "floor_div",
    "Mod": "remainder",
    "PythonMod": "remainder",
    "PowByNatural": "pow",
    "Equality": "eq",
    "Unequality": "ne",
    "StrictLessThan": "lt",
    "LessThan": "le",
    "StrictGreaterThan": "gt",
    "GreaterThan": "ge",
    "BitwiseFn_bitwise_and": "bit_and",
    "BitwiseFn_bitwise_or": "bit_or",
}
_ON_FLOATS = {
    "IntTrueDiv": "div",
    "FloatTrueDiv": "div",
    "FloatPow": "pow",
    "Pow": "pow",
    "ToFloat": "copy",
    "TruncToFloat": "trunc",
    "OpaqueUnaryFn_sqrt": "sqrt",
    "OpaqueUnaryFn_log2": "log2",
}
_ROUNDINGS = {
    "FloorToInt": "floor",
    "floor": "floor",
    "CeilToInt": "ceil",
    "ceiling": "ceil",
    "TruncToInt": "trunc",
    "RoundToInt": "round",
}
_UNARY = {"Abs": "abs", "Not": "bit_not", "Identity": "copy"}


def is_number(meta: Any) -> bool:
    """Tells a traced number, symbolic or not, from a tensor or an object."""
    return isinstance(meta, (*SYMBOLIC, int, float)) and not is_ragged_size(meta)


def is_symbolic(tensor: torch.Tensor) -> bool:
    """Tells whether a size or a stride may change between calls."""
    return not all(type(number) is int for number in (*tensor.shape, *tensor.stride()))


def last_offset(sizes: Iterable[Any], strides: Iterable[Any]) -> Any:
    """Gives how far a tensor's last element lies from its first. It adds no guard on symbolic numbers."""
    return sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))


class Symbols:
    """The expressions that a graph's inputs give, and those that follow from them."""

    def __init__(self, fusion: Fusion) -> None:
        self._fusion = fusion
        self._scalars: dict[Any, Any] = {}

    def define(self, number: Any, scalar: Value) -> None:
        """Records where a symbolic number comes from."""
        expression = expression_of(number)
        if expression.free_symbols:
            self._scalars.setdefault(expression, scalar)

    def scalar(self, number: Any) -> Any:
        """Gives a scalar, or a Python number if it is fixed. Declines what the inputs do not settle."""
        if not isinstance(number, SYMBOLIC):
            return number
        result = self._evaluate(expression_of(number))
        if isinstance(number, torch.SymFloat):
            return self._fusion.cast(result, DType.float64) if isinstance(result, Value) else float(result)
        return result

    def scalars(self, numbers: Iterable[Any]) -> list[Any]:
        """Applies `scalar` to each."""
        return [number if type(number) is int else self.scalar(number) for number in numbers]

    def settles(self, numbers: Iterable[Any]) -> bool:
        """Tells whether `scalars` would succeed."""
        try:
            self.scalars(numbers)
        except Declined:
            return False
        return True

    def _evaluate(self, expression: Any) -> Any:
        if expression not in self._scalars:
            self._scalars[expression] = self._compute(expression)
        return self._scalars[expression]

    def _compute(self, expression: Any) -> Any:
        name = type(expression).__name__
        if name in ("BooleanTrue", "BooleanFalse"):
            return bool(expression)
        if expression.is_Number:
            return int(expression) if expression.is_Integer else float(expression)
        operands = [self._evaluate(argument) for argument in expression.args]
        if name == "Pow" and expression.exp.is_Integer and expression.exp >= 0:
            name = "PowByNatural"
        if name in _FOLDS:
            result = functools.reduce(functools.partial(self._combine, _FOLDS[name]), operands)
            # As in `s / 2`, which SymPy writes with a fraction once it knows that s is even.
            return self._round("round", result) if expression.is_integer else result
        if name in _ON_FLOATS:
            return self._fusion.map(_ON_FLOATS[name], [self._fusion.cast(x, DType.float64) for x in operands])
        if name in _ROUNDINGS:
            return self._round(_ROUNDINGS[name], operands[0])
        if name in _UNARY:
            return self._fusion.map(_UNARY[name], operands)
        raise Declined

    def _combine(self, op: str, left: Any, right: Any) -> Value:
        if _is_real(left) or _is_real(right):
            left, right = self._fusion.cast(left, DType.float64), self._fusion.cast(right, DType.float64)
        return self._fusion.map(op, [left, right])

    def _round(self, op: str, number: Any) -> Any:
        return self._fusion.cast(self._fusion.map(op, [number]), DType.int64) if _is_real(number) else number


def _is_real(number: Any) -> bool:
    return number.dtype == DType.float64 if isinstance(number, Value) else isinstance(number, float)
