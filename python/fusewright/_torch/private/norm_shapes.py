"""Mends rules by which PyTorch works out the layout of a traced tensor. Its tables of rules are private."""

from typing import Any

import torch
from torch._decomp import decomposition_table, meta_table
from torch._subclasses import fake_impls
from torch._subclasses.fake_tensor import FakeTensorMode

aten = torch.ops.aten

_VECTOR_NORM = aten.linalg_vector_norm.default
# Each takes a tensor, an order and the axes. The rules of the others end in that of the first.
_NORMS = (_VECTOR_NORM, aten.norm.ScalarOpt_dim, aten.norm.ScalarOpt_dim_dtype)


def mend_norm_shapes() -> None:
    """In PyTorch 2.11, a traced norm keeps an axis of size 1 that is counted from the end.

    Dynamo uses that shape before any backend sees the graph, and AOTAutograd sizes gradients by it. So the
    rule itself must change, for the whole process. A release that has it right is left alone.
    """
    rule = decomposition_table.get(_VECTOR_NORM)
    if rule is None or rule(torch.empty(1, device="meta"), 2, [-1]).ndim == 0:
        return

    def for_symbolic_sizes(x: torch.Tensor, ord: Any = 2, dim: Any = None, *args: Any, **kwargs: Any) -> Any:
        return rule(x, ord, _from_the_start(dim, x.ndim), *args, **kwargs)

    decomposition_table[_VECTOR_NORM] = for_symbolic_sizes
    for norm in _NORMS:
        fake_impls.op_implementations_dict.setdefault(norm, _for_fixed_sizes)
    FakeTensorMode.cache_clear()


def mend_zero_strides() -> None:
    """In PyTorch 2.11, a tensor is traced as contiguous after `zero_()`, and so is what follows from it.

    AOTAutograd decides by those strides which outputs are views, in a pass that applies no decomposition.
    """
    rule, permuted = meta_table.get(aten.zero.default), torch.empty(2, 2, device="meta").t()
    if rule is None or rule(permuted).stride() == permuted.stride():
        return

    def keeping_strides(mode: Any, _: Any, x: torch.Tensor) -> torch.Tensor:
        with mode:
            return torch.empty_like(x)

    fake_impls.op_implementations_dict.setdefault(aten.zero.default, keeping_strides)
    FakeTensorMode.cache_clear()


def _for_fixed_sizes(
    mode: Any, norm: Any, x: torch.Tensor, order: Any = 2, axes: Any = None, *args: Any, **kwargs: Any
) -> Any:
    counted = _from_the_start(axes, x.ndim)
    if counted is axes:
        return NotImplemented  # to PyTorch's own rule
    with mode:
        return norm(x, order, counted, *args, **kwargs)


def _from_the_start(axes: Any, rank: int) -> Any:
    """Gives `axes` itself if none counts from the end. One out of range stays, to be refused."""
    listed = [axes] if isinstance(axes, int) else list(axes or ())
    counted = [axis + rank if -rank <= axis < 0 else axis for axis in listed]
    return axes if counted == listed else counted
