"""The calls through which an executor has PyTorch run a node, with no Python frame between."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node, map_arg

from ..._core import PreparedCall, Value
from ..nodes import traced
from ..private import ATTENTION_BINDINGS, direct_call, is_mutating
from .symbols import last_offset

aten = torch.ops.aten

ALIGNMENT = 16
_NUMBER_KINDS = {torch.SymInt: "int", torch.SymFloat: "float", torch.SymBool: "bool"}
# These parse their arguments in about half the time that torch.ops takes.
_BINDINGS: dict[object, Callable[..., Any]] = {
    aten.mm.default: torch.mm,
    aten.mm.dtype: torch.mm,
    aten.bmm.default: torch.bmm,
    aten.addmm.default: torch.addmm,
    aten.convolution.default: torch.convolution,
    **ATTENTION_BINDINGS,
}
_PRODUCTS = (
    aten.mm.default,
    aten.mm.dtype,
    aten.bmm.default,
    aten.bmm.dtype,
    aten.mv.default,
    aten.addmm.default,
    aten.addmv.default,
    aten.baddbmm.default,
)
# These are known to keep nothing, and to leave no work on another stream.
_SELF_CONTAINED = (
    "aten.mm.",
    "aten.bmm.",
    "aten.addmm.",
    "aten.baddbmm.",
    "aten.convolution",
    "aten._scaled_dot_product",
)


@dataclass(frozen=True)
class Operand:
    """Stands, among a call's arguments, for the executor's operand at this position, or for its number."""

    position: int
    kind: str = "operand"  # for a number: "int", "float" or "bool"


def name_of(target: Any) -> str:
    """Gives an operator's name in the counts of fallbacks, such as `aten.mm.default`."""
    return str(target) if hasattr(target, "overloadpacket") else getattr(target, "__name__", str(target))


def is_plain_product(node: Node) -> bool:
    """Tells a product of two real tensors, plus at most an unscaled addend, that eager mode accepts."""
    if node.target not in _PRODUCTS or any(scale != 1 for scale in node.kwargs.values()):
        return False
    operands = [traced(x) for x in node.args if isinstance(x, Node)]
    first = operands[0]
    if first.dtype == torch.float16 and torch.backends.cuda.matmul.allow_fp16_accumulation:
        return False  # a generated product sums in float32
    return first.is_floating_point() and all(
        (x.dtype, x.device) == (first.dtype, first.device) for x in operands
    )


class Call:
    """A call's arguments, parted into what is fixed and what the executor supplies."""

    def __init__(self, target: Any) -> None:
        self.name = name_of(target)
        self.operands: list[Value] = []
        self.numbers: list[Value] = []
        self._target = target
        self._args: Sequence[Any] = ()
        self._kwargs: dict[str, Any] = {}

    def bind(self, args: Any, kwargs: Any, stand_in: Callable[[Node], Any]) -> None:
        """Takes the arguments. For a node, `stand_in` gives a constant, an `operand` or a `number`."""
        self._args, self._kwargs = map_arg(args, stand_in), dict(map_arg(kwargs, stand_in))

    def operand(self, value: Value) -> Operand:
        """Adds a tensor in memory, or an object."""
        self.operands.append(value)
        return Operand(len(self.operands) - 1)

    def number(self, scalar: Value, traced: Any) -> Operand:
        """Adds a scalar, which binding must be able to work out."""
        self.numbers.append(scalar)
        return Operand(len(self.numbers) - 1, _NUMBER_KINDS[type(traced)])

    def callee(self, *, counted: bool, many: bool) -> PreparedCall:
        """Gives what the executor calls. With `many`, the target returns several results."""
        return PreparedCall(
            _BINDINGS.get(self._target) or direct_call(self._target),
            [_described(argument) for argument in (*self._args, *self._kwargs.values())],
            tuple(self._kwargs),
            many=many,
            counted_as=self.name if counted else None,
            realign=_aligned if _needs_alignment(self._target) else None,
            self_contained=self.name.startswith(_SELF_CONTAINED),
        )


def _described(argument: Any) -> tuple[str, Any]:
    if type(argument) is Operand:
        return argument.kind, argument.position
    if isinstance(argument, (list, tuple, dict)):
        kind = next(kind for kind in (list, tuple, dict) if isinstance(argument, kind))
        items = [_described(item) for item in (argument.items() if isinstance(argument, dict) else argument)]
        if any(item_kind != "constant" for item_kind, _ in items):
            return kind.__name__, items
    return "constant", argument


def _needs_alignment(target: Any) -> bool:
    # A copy that eager mode would have made, and that we spare, may leave an operand off its alignment.
    if not hasattr(target, "overloadpacket") or is_mutating(target):
        return False
    if target.namespace == "aten":
        return "attention" in target.name()
    return target.namespace not in ("prims", "fusewright") and "c10d" not in target.namespace


def _aligned(tensor: Any) -> Any:
    if not isinstance(tensor, torch.Tensor):
        return tensor
    if tensor.layout != torch.strided or tensor.data_ptr() % ALIGNMENT == 0 or tensor.numel() == 0:
        return tensor
    span = last_offset(tensor.shape, tensor.stride()) + 1
    return tensor.as_strided((span,), (1,)).clone().as_strided(tensor.shape, tensor.stride())
