"""The elementwise part of `fd.ops`. Most of it follows from the table in ir/definition/elementwise.cpp."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from ... import _core
from ..._datatype import DataType
from ..._op_table import function_for
from ..handles import Operand, Value
from ..recording import Call, Recording


class Elementwise:
    """Operations on tensors, scalars and Python numbers. Shapes broadcast; scalars alone give a scalar."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    if TYPE_CHECKING:  # a type checker cannot see the methods that come from the table

        def __getattr__(self, name: str) -> Callable[..., Value]: ...

    def clamp(self, arg: Operand, min_val: Operand | None = None, max_val: Operand | None = None) -> Value:
        """Limits arg to the bounds that are given, and keeps its type. NaN stays."""
        call = Call(self._recording, "clamp")
        x = call.operand("arg", arg)
        low = call.optional(call.operand, "min_val", min_val)
        high = call.optional(call.operand, "max_val", max_val)
        return call.result(_core.op_clamp(call.fusion, x, low, high))

    def cast(self, arg: Operand, dtype: DataType) -> Value:
        """Converts to another type. Floats round to the nearest even, or truncate to integers."""
        call = Call(self._recording, "cast")
        call.keep("arg", arg)
        wanted = call.dtype("dtype", dtype)
        return call.result(call.fusion.cast(call.castable(call.operand("arg", arg), wanted), wanted))

    def gelu(self, arg: Operand, approximate: Literal["none", "tanh"] = "none") -> Value:
        """The Gaussian error linear unit, as in PyTorch. It keeps the floating type of arg."""
        call = Call(self._recording, "gelu")
        x = call.operand("arg", arg)
        in_tanh = call.choice("approximate", approximate, ("none", "tanh")) == "tanh"
        return call.result(call.fusion.gelu(x, in_tanh))


def _method(op: _core.ElementwiseOp) -> Callable[..., Value]:
    name = op.name
    return function_for(op, name, lambda self, *operands: self._recording.apply(name, *operands), "self")


for _op in _core.ELEMENTWISE_OPS:
    setattr(Elementwise, _op.name, _method(_op))
