"""The operator behind `fusewright.torch.linear_recurrence`, and its gradient.

Its a and b have one shape and one floating type, `init` has that shape without the axis, and the axis counts
from 0 up.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from .._datatype import DataType
from .._definition import FusionDefinition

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
    total = LINEAR_RECURRENCE(_delayed(a, None, dim, not reverse), grad, dim, None, not reverse)
    of_a = None if states is None else total * _delayed(states, init, dim, reverse)
    first = -1 if reverse else 0
    of_init = None if init is None else a.select(dim, first) * total.select(dim, first)
    return of_a, total, None, of_init, None


_library.impl("linear_recurrence", _run, "CompositeExplicitAutograd")
torch.library.register_fake(LINEAR_RECURRENCE, lambda _a, b, *_: b.new_empty(b.shape), lib=_library)
torch.library.register_autograd(LINEAR_RECURRENCE, _backward, setup_context=_save, lib=_library)
