"""The functions through which an executor has PyTorch run a node."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node, map_arg

from .._core import Value
from .._stats import count_fallback
from .private import direct_call, is_mutating

aten = torch.ops.aten
Callee = Callable[..., Sequence[object]]

_ALIGNMENT = 16
_NUMBER_KINDS = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
# These parse their arguments in about half the time that torch.ops takes.
_BINDINGS: dict[object, Callable[..., Any]] = {
    aten.mm.default: torch.mm,
    aten.bmm.default: torch.bmm,
    aten.addmm.default: torch.addmm,
    aten.convolution.default: torch.convolution,
}


@dataclass(frozen=True)
class Operand:
    """Stands, among a call's arguments, for the executor's operand at this position."""

    position: int


@dataclass(frozen=True)
class Number:
    """Stands for a number that binding works out."""

    position: int
    kind: type


def name_of(target: Any) -> str:
    """Gives an operator's name in the counts of fallbacks, such as `aten.mm.default`."""
    return str(target) if hasattr(target, "overloadpacket") else getattr(target, "__name__", str(target))


class Call:
    """A call's arguments, parted into what is fixed and what the executor supplies."""

    def __init__(self, target: Any) -> None:
        self.name = name_of(target)
        self.operands: list[Value] = []
        self.numbers: list[Value] = []
        function = _BINDINGS.get(target) or direct_call(target)
        self._function = _aligning(function) if _needs_alignment(target) else function
        self._args: Sequence[Any] = ()
        self._kwargs: dict[str, Any] = {}

    def bind(self, args: Any, kwargs: Any, stand_in: Callable[[Node], Any]) -> None:
        """Takes the arguments. For a node, `stand_in` gives a constant, an `operand` or a `number`."""
        self._args, self._kwargs = map_arg(args, stand_in), dict(map_arg(kwargs, stand_in))

    def operand(self, value: Value) -> Operand:
        """Adds a tensor in memory, or an object."""
        self.operands.append(value)
        return Operand(len(self.operands) - 1)

    def number(self, scalar: Value, traced: Any) -> Number:
        """Adds a scalar, which binding must be able to work out."""
        self.numbers.append(scalar)
        return Number(len(self.numbers) - 1, _NUMBER_KINDS[type(traced)])

    def callee(self, *, counted: bool, many: bool) -> Callee:
        """Gives a function from (numbers, *operands) to results. With `many`, the target returns several."""
        function, name, kwargs = self._function, self.name, self._kwargs
        leading = next((k for k, arg in enumerate(self._args) if arg != Operand(k)), len(self._args))
        rest = tuple(self._args[leading:])

        def call_directly(_: object, *operands: object) -> Any:
            if counted:
                count_fallback(name)
            result = function(*operands[:leading], *rest, **kwargs)
            return result if many else (result,)

        def call_by_template(numbers: Sequence[float], *operands: object) -> Any:
            def fill(item: Any) -> Any:
                if type(item) is Operand:
                    return operands[item.position]
                return item.kind(numbers[item.position]) if type(item) is Number else item

            if counted:
                count_fallback(name)
            result = function(*operands[:leading], *_filled(rest, fill), **_filled(kwargs, fill))
            return result if many else (result,)

        return call_directly if leading == len(self.operands) and not self.numbers else call_by_template


def _filled(template: Any, fill: Callable[[Any], Any]) -> Any:
    if isinstance(template, list):
        return [_filled(item, fill) for item in template]
    if isinstance(template, tuple):
        return tuple([_filled(item, fill) for item in template])
    if isinstance(template, dict):
        return {key: _filled(item, fill) for key, item in template.items()}
    return fill(template)


def _needs_alignment(target: Any) -> bool:
    # A copy that eager mode would have made, and that we spare, may leave an operand off its alignment.
    if not hasattr(target, "overloadpacket") or is_mutating(target):
        return False
    if target.namespace == "aten":
        return "attention" in target.name()
    return target.namespace not in ("prims", "fusewright") and "c10d" not in target.namespace


def _aligning(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*[_aligned(arg) if isinstance(arg, torch.Tensor) else arg for arg in args], **kwargs)

    return call


def _aligned(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.layout != torch.strided or tensor.data_ptr() % _ALIGNMENT == 0 or tensor.numel() == 0:
        return tensor
    span = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)) + 1
    return tensor.as_strided((span,), (1,)).clone().as_strided(tensor.shape, tensor.stride())
