"""The negative log likelihood. PyTorch's decompositions serve for the other losses."""

import torch
from torch import Tensor

from .tracing import decomposes, wide

aten = torch.ops.aten

_NONE, _MEAN = 0, 1


def _target_weights(
    x: Tensor, target: Tensor, weight: Tensor | None, ignored: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Gives which targets count, a class for each target, and its weight, which is 0 if it does not count."""
    target = target.long().reshape(()) if x.dim() == 1 else target.long()
    counts = target != ignored
    classes = torch.where(counts, target, 0)
    if weight is None:
        return counts, classes, counts.to(torch.promote_types(x.dtype, torch.float32))
    picked = wide(weight).gather(0, classes.reshape(-1)).reshape(classes.shape)
    return counts, classes, torch.where(counts, picked, 0)


@decomposes(aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
def _nll_loss(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int
) -> tuple[Tensor, Tensor]:
    axis = min(x.dim() - 1, 1)
    counts, classes, weights = _target_weights(x, target, weight, ignored)
    losses = -wide(x.gather(axis, classes.unsqueeze(axis)).squeeze(axis))
    losses = torch.where(counts, losses if weight is None else losses * weights, 0)
    if reduction == _NONE and x.dim() > 1:
        return losses.to(x.dtype), x.new_zeros(())
    total_weight = weights.sum()
    loss = losses.sum() / total_weight if reduction == _MEAN else losses.sum()
    return loss.to(x.dtype), total_weight.to(x.dtype)


@decomposes(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def _nll_loss_backward(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignored: int,
    total_weight: Tensor,
) -> Tensor:
    axis = min(x.dim() - 1, 1)
    counts, classes, weights = _target_weights(x, target, weight, ignored)
    share = -wide(grad) / wide(total_weight) if reduction == _MEAN else -wide(grad)
    slopes = torch.where(counts, share if weight is None else share * weights, 0).to(x.dtype)
    # A comparison for each element, and no tensor of targets by classes.
    every_class = torch.arange(x.shape[axis], device=x.device).reshape(-1, *[1] * (x.dim() - axis - 1))
    return torch.where(every_class == classes.unsqueeze(axis), slopes.unsqueeze(axis), 0).contiguous()
