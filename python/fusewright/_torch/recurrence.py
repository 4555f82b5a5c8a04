"""The operator behind `fusewright.torch.linear_recurrence`, and its derivatives.

Its a and b have one shape and one floating type, `init` has that shape without the axis, and the axis counts
from 0 up.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from .._datatype import DataType
from .._definition.definition import FusionDefinition
from .private import in_forward_mode

DATA_TYPES = {
    torch.float16: DataType.Half,
    torch.bfloat16: DataType.BFloat16,
    torch.float32: DataType.Float,
    torch.float64: DataType.Double,
}

_library = torch.library.Library("fusewright", "FRAGMENT")
_library.define("linear_recurrence(Tensor a, Tensor b, int dim, Tensor? init, bool reverse) -> Tensor")
LINEAR_RECURRENCE = torch.ops.fusewright.linear_recurrence.default


@functools.cache
def _definition(
    dtype: torch.dtype, rank: int, dim: int, init_dtype: torch.dtype | None, reverse: bool
) -> FusionDefinition:
    with FusionDefinition() as fd:
        a, b = (fd.define_tensor([-1] * rank, dtype=DATA_TYPES[dtype]) for _ in range(2))
        init = (
            None if init_dtype is None else fd.define_tensor([-1] * (rank - 1), dtype=DATA_TYPES[init_dtype])
        )
        fd.add_output(fd.ops.linear_recurrence(a, b, dim, init, reverse))
    return fd


def _run(a: Tensor, b: Tensor, dim: int, init: Tensor | None, reverse: bool) -> Tensor:
    fd = _definition(b.dtype, b.ndim, dim, None if init is None else init.dtype, reverse)
    states: Tensor = fd.execute([x.detach() for x in (a, b, init) if x is not None])[0]
    return states


def _delayed(x: Tensor, first: Tensor | None, dim: int, reverse: bool) -> Tensor:
    """Gives each step the value of the step before it, and the first step `first`, or 0."""
    edge = torch.zeros_like(x.narrow(dim, 0, 1)) if first is None else first.unsqueeze(dim)
    rest = x.narrow(dim, 1 if reverse else 0, x.shape[dim] - 1)
    return torch.cat([rest, edge] if reverse else [edge, rest], dim)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, _, ctx.dim, init, ctx.reverse = inputs
    ctx.save_for_backward(a, init, output if a.requires_grad else None)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    a, init, states = ctx.saved_tensors
    dim, reverse = ctx.dim, ctx.reverse
    if a.shape[dim] == 0:
        return grad, grad, None, None if init is None else torch.zeros_like(init), None
    # The gradient of the states is the same recurrence, run the other way.
    total = recur(_delayed(a, None, dim, not reverse), grad, dim, None, not reverse)
    of_a = None if states is None else total * _delayed(states, init, dim, reverse)
    first = -1 if reverse else 0
    of_init = None if init is None else a.select(dim, first) * total.select(dim, first)
    return of_a, total, None, of_init, None


def _batched(
    info: Any, axes: tuple[Any, ...], a: Tensor, b: Tensor, dim: int, init: Tensor | None, reverse: bool
) -> tuple[Tensor, int]:
    def in_front(x: Tensor, axis: int | None) -> Tensor:
        return x.expand(info.batch_size, *x.shape) if axis is None else x.movedim(axis, 0)

    state = None if init is None else in_front(init, axes[3])
    return LINEAR_RECURRENCE(in_front(a, axes[0]), in_front(b, axes[1]), dim + 1, state, reverse), 0


class _Recurrence(torch.autograd.Function):
    """The operator with forward derivatives, and open to `torch.func`, which no registration can give it."""

    generate_vmap_rule = True
    backward = staticmethod(_backward)

    @staticmethod
    def forward(a: Tensor, b: Tensor, dim: int, init: Tensor | None, reverse: bool) -> Any:
        return LINEAR_RECURRENCE(a, b, dim, init, reverse)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        a, _, ctx.dim, init, ctx.reverse = inputs
        ctx.save_for_backward(a, init, output)
        ctx.save_for_forward(a, init, output)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        a, init, states = ctx.saved_tensors
        of_a, of_b, _, of_init, _ = tangents
        if a.shape[ctx.dim] > 0:
            of_b = of_b + of_a * _delayed(states, init, ctx.dim, ctx.reverse)
        return recur(a, of_b, ctx.dim, of_init, ctx.reverse)


_apply: Any = _Recurrence.apply
_apply_uncompiled: Any = torch.compiler.disable(_Recurrence.apply)  # type: ignore[no-untyped-call,unused-ignore]


def recur(a: Tensor, b: Tensor, dim: int, init: Tensor | None, reverse: bool) -> Tensor:
    """Calls the operator in the way that keeps every derivative. Dynamo would drop a custom `jvp`."""
    call = _apply
    if torch.compiler.is_compiling():
        call = _apply_uncompiled if in_forward_mode() else LINEAR_RECURRENCE
    states: Tensor = call(a, b, dim, init, reverse)
    return states


_library.impl("linear_recurrence", _run, "CompositeExplicitAutograd")
_library.impl("linear_recurrence", lambda _a, b, *_: b.new_empty(b.shape), "Meta")
torch.library.register_autograd(LINEAR_RECURRENCE, _backward, setup_context=_save, lib=_library)
torch.library.register_vmap(LINEAR_RECURRENCE, _batched, lib=_library)
