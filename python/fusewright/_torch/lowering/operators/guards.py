"""Guards for what eager mode demands of symbolic sizes and numbers, and tracing does not.

`rehearsal.py` judges a call by the sizes that it is traced with. With these guards, a later call that eager
mode would judge otherwise is traced again.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...private import is_known
from ...private.dispatcher import guarded
from ..context import limits_of
from ..registry import overloads
from ..symbols import is_symbolic

aten = torch.ops.aten

GUARDS: dict[Any, Callable[..., None]] = {}


def with_guards(operator: Any, decomposition: Callable[..., Any] | None, *args: Any, **kwargs: Any) -> Any:
    """Adds the operator's guards, and then applies its decomposition, if it has one."""
    GUARDS[operator](*args, **kwargs)
    return NotImplemented if decomposition is None else decomposition(*args, **kwargs)


def _guards(*operators: Any) -> Callable[[Callable[..., None]], None]:
    def register(add: Callable[..., None]) -> None:
        GUARDS.update((overload, add) for operator in operators for overload in overloads(operator))

    return register


def _equal(first: Iterable[Any], second: Iterable[Any]) -> None:
    for a, b in zip(first, second, strict=False):
        guarded(a == b)


def _broadcasts(x: Tensor, sizes: Sequence[Any]) -> None:
    for own, size in zip(reversed(x.shape), reversed(sizes), strict=False):
        guarded(is_known(own == 1) or own == size)


def _without(sizes: Sequence[Any], *axes: int) -> list[Any]:
    return [size for k, size in enumerate(sizes) if k not in axes and k - len(sizes) not in axes]


@_guards(aten.index_add, aten.index_copy, aten.index_reduce)
def _slices(x: Tensor, axis: int, index: Tensor, source: Tensor, *_: Any, **__: Any) -> None:
    if x.ndim == source.ndim > 0:
        _equal([index.numel(), *_without(x.shape, axis)], [source.shape[axis], *_without(source.shape, axis)])


@_guards(aten.index_put.default)
def _index_put(x: Tensor, indices: list[Tensor | None], values: Tensor, *_: Any) -> None:
    given = [index for index in indices if index is not None]
    has_positions = given and all(index.dtype in (torch.int32, torch.int64) for index in given)
    if has_positions and values.ndim and any(map(is_symbolic, (x, values, *given))):
        _broadcasts(values, aten.index.Tensor(x, indices).shape)


@_guards(aten.put.default)
def _put(_: Tensor, index: Tensor, source: Tensor, *__: Any) -> None:
    guarded(index.numel() == source.numel())


@_guards(aten.select_scatter.default)
def _select_scatter(x: Tensor, source: Tensor, axis: int, _: Any) -> None:
    _equal(_without(x.shape, axis), source.shape)


@_guards(aten.diagonal_scatter.default)
def _diagonal_scatter(x: Tensor, source: Tensor, *where: int) -> None:
    _equal(x.diagonal(*where).shape, source.shape)


@_guards(aten.nll_loss2d_forward.default)
def _nll_loss2d(x: Tensor, target: Tensor, weight: Tensor | None, *_: Any) -> None:
    _equal(_without(x.shape, 1), target.shape)
    _equal(x.shape[1:2], [] if weight is None else [weight.numel()])


@_guards(aten.pow.Tensor_Scalar)
def _pow(x: Tensor, exponent: Any) -> None:
    if isinstance(exponent, torch.SymInt) and not x.is_floating_point():
        guarded(exponent < 0)


def _converts(positions: list[int], *args: Any, dtype: torch.dtype | None = None, **_: Any) -> None:
    """The numbers at these positions are converted to the result's type, which must hold them."""
    dtype = dtype or getattr(args[0], "dtype", torch.float32)
    if dtype.itemsize > 4 or dtype in (torch.bool, torch.bfloat16, torch.float32):
        return
    low, high = limits_of(dtype)
    for number in (args[k] for k in positions if k < len(args)):
        if isinstance(number, (torch.SymInt, torch.SymFloat)):
            for holds in (number >= -high, number >= low, number <= high):
                guarded(holds)


_guards(aten.scalar_tensor)(partial(_converts, [0]))
_guards(aten.full, aten.full_like, aten.fill.Scalar, aten.clamp_min, aten.clamp_max)(partial(_converts, [1]))
_guards(aten.clamp.default, aten.hardtanh, aten.threshold)(partial(_converts, [1, 2]))
_guards(aten.new_full, aten.masked_fill.Scalar, aten.constant_pad_nd)(partial(_converts, [2]))
_guards(aten.index_fill.int_Scalar, aten.scatter.value)(partial(_converts, [3]))
