"""Operators that tracing gets wrong before the table of decompositions is asked."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ...private import hint, is_known
from ...private.dispatcher import Dispatch, intercepting, retyping
from ...private.joint_graph import is_traced_plainly
from ..aliases import axes_by_stride
from .checks import checked
from .interpolation import bilinear
from .losses import MIXING_TYPES, in_eager_type
from .rehearsal import is_refused
from .tracing import OWN_DECOMPOSITIONS
from .upsampling import upsample_nearest

aten = torch.ops.aten

_USUAL_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def _one_hot(dispatch: Dispatch, x: Tensor, num_classes: Any = -1) -> Any:
    """Tracing either drops the checks, or makes each a call."""
    if x.dtype != torch.int64:
        return dispatch.as_in_eager_mode(x, num_classes)
    if not is_traced_plainly(x) or num_classes < 1:
        return dispatch.as_traced(x, num_classes)
    x = checked(x, x >= 0, "one_hot", "Class values must be non-negative.")
    x = checked(x, x < num_classes, "one_hot", "Class values must be smaller than num_classes.")
    return (x.unsqueeze(-1) == torch.arange(num_classes, device=x.device)).long().contiguous()


def _interpolate(dispatch: Dispatch, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Tracing computes in floats, where eager mode has fixed-point weights for bytes."""
    proceed = dispatch.as_traced if x.is_floating_point() else dispatch.as_in_eager_mode
    return proceed(x, *args, **kwargs)


def _bilinear(dispatch: Dispatch, x: Tensor, sizes: Any, align_corners: bool, *scales: Any) -> Any:
    """Uses our own formula where it can."""
    is_vector = dispatch.operator is aten.upsample_bilinear2d.vec
    factors: Any = (scales[0] or [None, None]) if is_vector else [*scales, None, None][:2]
    numbers = [*x.shape[1:], *(sizes or ()), *factors]
    is_fixed = all(n is None or (type(n) in (int, float) and 0 < n < 1 << 15) for n in numbers)
    is_usual = is_fixed and x.dtype in _USUAL_FLOATS and is_traced_plainly(x)
    if not is_usual or is_refused(dispatch.operator, (x, sizes, align_corners, *scales), {}):
        return _interpolate(dispatch, x, sizes, align_corners, *scales)
    counts = sizes or [int(size * factor) for size, factor in zip(x.shape[2:], factors, strict=True)]
    return bilinear(x, counts, align_corners, factors)


def _loss(dispatch: Dispatch, *args: Any, **kwargs: Any) -> Any:
    """AOTAutograd settles the type of each output's gradient in a pass that applies no decomposition."""
    return in_eager_type(dispatch.operator, dispatch.as_traced, *args, **kwargs)


def _own_formula(dispatch: Dispatch, x: Tensor, *args: Any) -> Any:
    """Tracing's formula passes NaN on. In PyTorch 2.11 it also takes a row's padding for labels."""
    if is_refused(dispatch.operator, (x, *args), {}):
        return dispatch.as_in_eager_mode(x, *args)
    return (OWN_DECOMPOSITIONS[dispatch.operator] if is_traced_plainly(x) else dispatch.as_traced)(x, *args)


def _in_float32(dispatch: Dispatch, x: Tensor) -> Any:
    """The gradient is a difference of nearly equal terms, which must not be rounded to 16 bits first."""
    is_narrow = x.requires_grad and x.dtype in (torch.float16, torch.bfloat16)
    return dispatch.as_traced(x.float()).to(x.dtype) if is_narrow else dispatch.as_traced(x)


def _angle(dispatch: Dispatch, x: Tensor) -> Any:
    """In eager mode the angles of complex numbers are row-major, whatever the operand's strides."""
    return dispatch.as_traced(x).contiguous() if x.is_complex() else dispatch.as_traced(x)


def _dropout(dispatch: Dispatch, x: Tensor, p: float, train: bool) -> Any:
    """With nothing to drop, eager mode gives the tensor itself. An update of tracing's copy would be lost."""
    return (dispatch.as_traced if train and p != 0 else dispatch.as_in_eager_mode)(x, p, train)


def _copying(dispatch: Dispatch, x: Tensor, *args: Any) -> Any:
    """Tracing may give a view, where eager mode makes a copy."""
    return dispatch.as_traced(x, *args).clone()


def _type_of_counts(ids: Tensor, weights: Tensor | None = None, minlength: Any = 0) -> torch.dtype:
    """Tracing gives `bincount` the type of its ids."""
    if weights is None or is_known(ids.numel() == 0):
        return torch.int64
    return torch.float32 if weights.dtype == torch.float32 else torch.float64


def _is_permuted(x: Tensor) -> bool:
    """It may have gaps. An expanded tensor does not count, since `copy_` refuses it."""
    axes = [axis for axis in axes_by_stride(x) if hint(x.shape[axis]) > 1]
    return axes != sorted(axes) and all(hint(x.stride(axis)) > 0 for axis in axes)


def _keeping_strides(dispatch: Dispatch, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Tracing replaces an update by the operator that makes a new tensor, and these make a row-major one."""
    if not is_traced_plainly(x) or x.layout != torch.strided or not _is_permuted(x):
        return dispatch.as_traced(x, *args, **kwargs)
    return x.copy_(dispatch.as_traced(x.clone(), *args, **kwargs))


def _zero_each(_: Dispatch, tensors: list[Tensor]) -> None:
    for x in tensors:
        x.zero_()


_ROW_MAJOR_UPDATES = """
    tril_ triu_ cumsum_ cumprod_ masked_fill_ masked_scatter_ index_copy_ index_add_ index_reduce_ index_fill_
    scatter_ scatter_add_ scatter_reduce_ renorm_ addmm_ baddbmm_ addbmm_ zero_
"""
_PACKETS = [getattr(aten, name) for name in _ROW_MAJOR_UPDATES.split()]
_OVERRIDES: dict[Any, Callable[..., Any]] = {
    **{
        getattr(x, name): _keeping_strides for x in _PACKETS for name in x.overloads() if "imname" not in name
    },
    aten._foreach_zero_.default: _zero_each,
    aten.special_i0e.default: _in_float32,
    aten.special_i1e.default: _in_float32,
    aten.angle.default: _angle,
    aten.dropout.default: _dropout,
    aten.channel_shuffle.default: _copying,
    aten.one_hot.default: _one_hot,
    # Tracing's formulas for these two have neither the checks of eager mode nor its gradient at NaN.
    aten.hardshrink.default: Dispatch.as_in_eager_mode,
    aten.softshrink.default: Dispatch.as_in_eager_mode,
    aten.multi_margin_loss.default: _own_formula,
    aten.multilabel_margin_loss_forward.default: _own_formula,
    aten.upsample_bilinear2d.default: _bilinear,
    aten.upsample_bilinear2d.vec: _bilinear,
    aten.upsample_bicubic2d.default: _interpolate,
    aten.upsample_bicubic2d.vec: _interpolate,
    **{
        getattr(aten, f"{name}{rank}d").vec: upsample_nearest
        for name in ("upsample_nearest", "_upsample_nearest_exact")
        for rank in (1, 2, 3)
    },
    **dict.fromkeys(MIXING_TYPES, _loss),
}


@contextlib.contextmanager
def overrides() -> Iterator[None]:
    """Has tracing follow eager mode in these operators meanwhile."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(retyping(aten.bincount.default, _type_of_counts))
        for operator, override in _OVERRIDES.items():
            stack.enter_context(intercepting(operator, override))
        yield
