"""The operators that are taken apart while a graph is traced."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from ...private import get_decompositions, hint, is_known, suggest_memory_format
from ..aliases import axes_by_stride
from ..registry import overloads
from . import losses, norms  # noqa: F401  # they register their decompositions
from .guards import GUARDS, with_guards
from .rehearsal import unless_refused
from .tracing import OWN_DECOMPOSITIONS, decomposes

aten = torch.ops.aten

# PyTorch's decompositions of these are right and give good graphs.
_BY_PYTORCH = """
    _batch_norm_no_update _batch_norm_with_update_functional batch_norm_backward cudnn_batch_norm
    cudnn_batch_norm_backward miopen_batch_norm_backward
    binary_cross_entropy_backward binary_cross_entropy_with_logits
    huber_loss huber_loss_backward mse_loss mse_loss_backward smooth_l1_loss
    soft_margin_loss soft_margin_loss_backward
    reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
    reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_nearest2d_backward
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d
    pixel_shuffle pixel_unshuffle channel_shuffle rot90 im2col col2im unfold_backward block_diag
    _chunk_cat
    _unsafe_masked_index _unsafe_masked_index_put_accumulate
    addr linalg_cross trace renorm _weight_norm_interface mvlgamma special_ndtr
"""


# Eager mode keeps channels-last for these on these devices, and PyTorch's decompositions do not.
_KEEP_LAYOUT = {
    aten.reflection_pad2d.default: ("cpu",),
    aten.reflection_pad3d.default: ("cpu",),
    aten.replication_pad2d.default: ("cpu",),
    aten.replication_pad3d.default: ("cpu",),
    aten.channel_shuffle.default: ("cpu", "cuda"),
}


def _keeping_layout(
    decompose: Callable[..., Tensor], devices: tuple[str, ...], x: Tensor, setting: Any
) -> Tensor:
    y = decompose(x, setting)
    return y.contiguous(memory_format=suggest_memory_format(x)) if x.device.type in devices else y


def _of_floats(decompose: Callable[..., Tensor], x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Eager mode interpolates bytes with fixed-point weights, which depend on the processor."""
    return decompose(x, *args, **kwargs) if x.is_floating_point() else NotImplemented


def _on_distinct_elements(scatter: Any, base: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Tracing keeps the strides of an expanded base, where eager mode gives each element its own place."""
    pairs = zip(base.shape, base.stride(), strict=True)
    is_expanded = any(is_known(stride == 0) and hint(size) > 1 for size, stride in pairs)
    return scatter(base.clone(), *args, **kwargs) if is_expanded and hint(base.numel()) else NotImplemented


# Tracing misjudges the strides of these results.
def _laid_out_as_a_sum(operator: Any, *operands: Any) -> Any:
    if all(x.is_contiguous() for x in operands if isinstance(x, Tensor)):
        return NotImplemented
    result = operator(*(x.contiguous() if isinstance(x, Tensor) else x for x in operands))
    order = axes_by_stride(torch.add(*operands))
    memory = torch.empty_permuted(result.shape, order, dtype=result.dtype, device=result.device)
    return aten.copy(memory, result)


for _packet in (aten.copysign, aten.floor_divide, aten.special_xlog1py, aten.xlogy):
    for _overload in overloads(_packet):
        decomposes(_overload)(partial(_laid_out_as_a_sum, _overload))


@decomposes(aten.pow.Scalar)
def _power_of_number(base: Any, x: Tensor) -> Any:
    return NotImplemented if x.is_contiguous() else aten.pow.Scalar(base, x.contiguous())


@decomposes(aten.log_sigmoid_forward.default)
def _log_sigmoid(x: Tensor) -> Any:
    is_right = x.device.type != "cpu" or x.is_contiguous()
    return NotImplemented if is_right else aten.log_sigmoid_forward(x.contiguous())


@decomposes(aten.roll.default)
def _roll(x: Tensor, shifts: list[int], axes: Sequence[int] = ()) -> Any:
    layout = suggest_memory_format(x)
    if x.device.type != "cpu" or not axes or layout == torch.contiguous_format:
        return NotImplemented
    return aten.roll(x.contiguous(), shifts, axes).contiguous(memory_format=layout)


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Gives the table that tracing applies. It is explicit, since PyTorch's own sets drift."""
    table = get_decompositions([getattr(aten, name) for name in _BY_PYTORCH.split()])
    for operator, devices in _KEEP_LAYOUT.items():
        table[operator] = partial(_keeping_layout, table[operator], devices)
    for operator in (aten.upsample_bilinear2d.default, aten.upsample_bicubic2d.default):
        table[operator] = partial(_of_floats, table[operator])
    table |= OWN_DECOMPOSITIONS
    for operator in losses.MIXING_TYPES:
        table[operator] = partial(losses.in_eager_type, operator, table[operator])
    table = {operator: unless_refused(operator, rule) for operator, rule in table.items()}
    for operator in (aten.slice_scatter.default, aten.select_scatter.default, aten.diagonal_scatter.default):
        table[operator] = partial(_on_distinct_elements, operator)
    return table | {operator: partial(with_guards, operator, table.get(operator)) for operator in GUARDS}
