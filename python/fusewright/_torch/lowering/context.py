"""What a translation knows of its node."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch.fx import Node

from ..._arrays.base import DTYPES
from ..._core import DType, Fusion, Value

# A tensor or a run-time scalar, or a Python number.
Operand: TypeAlias = Value | float
Size: TypeAlias = Value | int

CORE_DTYPES: dict[torch.dtype, DType] = {getattr(torch, name): dtype for name, dtype in DTYPES.items()}
ENCODED_DTYPES = frozenset(dtype for dtype, core in CORE_DTYPES.items() if core.is_encoded)
TORCH_DTYPES: dict[DType, torch.dtype] = {core: dtype for dtype, core in CORE_DTYPES.items()}


def limits_of(dtype: torch.dtype) -> tuple[float, float]:
    """Gives the least and the greatest finite number of a type other than bool."""
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    return limits.min, limits.max


@dataclass
class Context:
    """One node, while it is translated. `node.args` and `node.target` are there for the rare need."""

    fusion: Fusion
    node: Node
    result: Any  # what tracing gave for the node: a fake tensor, or a sequence of them
    _operands: dict[Node, Value]
    # Gives a symbolic number, or arithmetic on such, as a scalar; a fixed one as a Python number.
    # Never compare a symbolic number, or call `int` on it: that adds a guard, and so a recompilation.
    scalar: Callable[[Any], Any]

    @property
    def dtype(self) -> DType:
        """The type of the result, or of the first of several."""
        return CORE_DTYPES[self._first_result().dtype]

    @property
    def shape(self) -> list[Size]:
        """The sizes of the result, or of the first of several."""
        return list(map(self.scalar, self._first_result().shape))

    def meta(self, argument: Any) -> Any:
        """Gives what tracing gave for an argument: a fake tensor, a symbolic number or the number itself."""
        if not isinstance(argument, Value):
            return argument
        return next(node.meta["val"] for node, value in self._operands.items() if value is argument)

    def shape_of(self, argument: Value) -> list[Size]:
        """Gives an argument's sizes: an int where a size is fixed, and a scalar where it is symbolic."""
        return list(map(self.scalar, self.meta(argument).shape))

    def cast(self, operand: Operand, dtype: DType) -> Value:
        """Gives a tensor, a scalar or a Python number in this type."""
        if not isinstance(operand, Value):
            return self.fusion.constant(operand, dtype)
        return operand if operand.dtype == dtype else self.fusion.cast(operand, dtype)

    def map(self, op: str, *operands: Operand) -> Value:
        """Applies a row of ir/ops.h. Nothing promotes, but a Python number takes its neighbour's type."""
        return self.fusion.map(op, operands)

    def _first_result(self) -> Any:
        result = self.result
        return result if isinstance(result, torch.Tensor) else next(r for r in result if r is not None)
