"""The functions through which an executor has PyTorch run a node."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch.fx.node import map_aggregate

import torch

from .._stats import count_fallback
from .private import direct_call, is_mutating

aten = torch.ops.aten
Callee = Callable[..., Sequence[object]]

_ALIGNMENT = 16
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


def make_callee(
    target: Any, args: Sequence[Any], kwargs: dict[str, Any], *, counted: bool, many: bool
) -> Callee:
    """Gives a function from (numbers, *operands) to a sequence of results.

    With `many`, the target itself returns a sequence.
    """
    function = _BINDINGS.get(target) or direct_call(target)
    if _needs_alignment(target):
        function = _aligning(function)
    name = name_of(target)
    leading = next((k for k, arg in enumerate(args) if arg != Operand(k)), len(args))
    rest = tuple(args[leading:])

    def call_directly(_: object, *operands: object) -> Any:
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

    leaves: list[Any] = []
    map_aggregate((rest, kwargs), leaves.append)
    is_direct = counted and not any(isinstance(leaf, (Operand, Number)) for leaf in leaves)
    return call_directly if is_direct else call_by_template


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
