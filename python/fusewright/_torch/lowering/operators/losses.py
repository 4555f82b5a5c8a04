"""The negative log likelihood, and what PyTorch's decompositions of the other losses get wrong."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .checks import checked
from .rehearsal import result_type
from .tracing import decomposes, wide

aten = torch.ops.aten

_NONE, _MEAN = 0, 1

# Tracing promotes their operands' types, where eager mode may write into a tensor like one of them.
MIXING_TYPES = (
    aten.binary_cross_entropy.default,
    aten.binary_cross_entropy_with_logits.default,
    aten.huber_loss.default,
    aten.soft_margin_loss.default,
)


def in_eager_type(operator: Any, compute: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Computes a loss, and gives it the type that it has in eager mode."""
    loss = compute(*args, **kwargs)
    if len({arg.dtype for arg in args if isinstance(arg, Tensor)}) == 1:
        return loss
    return loss.to(result_type(operator, args, kwargs) or loss.dtype)


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    return losses if reduction == _NONE else losses.mean() if reduction == _MEAN else losses.sum()


def _in_unit_interval(x: Tensor, name: str) -> Tensor:
    problem = f"all elements of {name} should be between 0 and 1"
    return checked(x, (x >= 0) & (x <= 1), "binary_cross_entropy", problem)


@decomposes(aten.binary_cross_entropy.default)
def _binary_cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = _MEAN
) -> Tensor:
    p, t = _in_unit_interval(wide(x), "input"), _in_unit_interval(wide(target), "target")
    losses = (t - 1) * (-p).log1p().clamp(min=-100) - t * p.log().clamp(min=-100)
    return _reduced(losses if weight is None else losses * weight, reduction).to(x.dtype)


@decomposes(aten.smooth_l1_loss_backward.default)
def _smooth_l1_loss_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int, beta: float) -> Tensor:
    """Keeps NaN, which PyTorch's decomposition turns into 0."""
    difference = wide(x) - wide(target)
    slopes = (difference / beta).clamp(-1, 1) if beta else difference.sign()
    share = wide(grad) / x.numel() if reduction == _MEAN else wide(grad)
    return (slopes * share).to(torch.result_type(x, target))


@decomposes(aten.multi_margin_loss.default)
def _multi_margin_loss(
    x: Tensor,
    target: Tensor,
    p: float = 1,
    margin: float = 1,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
) -> Tensor:
    """As in eager mode, a margin that is NaN counts as 0."""
    scores, labels = torch.atleast_2d(wide(x)), target.reshape(-1, 1)
    margins = margin - scores.gather(1, labels) + scores
    counts = (margins > 0) & (torch.arange(scores.shape[1], device=x.device) != labels)
    losses = (torch.where(counts, margins, 0) ** p).sum(1) / scores.shape[1]
    if weight is not None:
        losses = losses * wide(weight).gather(0, labels[:, 0])
    return _reduced(losses if target.ndim else losses.squeeze(0), reduction).to(x.dtype)


@decomposes(aten.multilabel_margin_loss_forward.default)
def _multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    """Gives the loss, and marks each row's labels, which end at its first -1."""
    scores, labels = torch.atleast_2d(wide(x)), torch.atleast_2d(target)
    count = scores.shape[1]
    if x.device.type == "cpu":  # a GPU does not look past a row's first -1
        holds = (labels >= -1) & (labels < count)
        labels = checked(labels, holds, "multilabel_margin_loss", "a target is out of range of the classes")
    classes = torch.arange(count, device=x.device)
    is_listed = classes < torch.where(labels < 0, classes, count).amin(1, keepdim=True)
    is_target = (torch.where(is_listed, labels, -1).unsqueeze(2) == classes).any(1)
    margins = 1 - scores.gather(1, torch.where(is_listed, labels, 0)).unsqueeze(2) + scores.unsqueeze(1)
    counts = is_listed.unsqueeze(2) & ~is_target.unsqueeze(1) & (margins > 0)
    losses = (torch.where(counts, margins, 0).sum((1, 2)) / count).reshape(x.shape[:-1])
    return _reduced(losses, reduction).to(x.dtype), is_target.to(x.dtype).reshape(target.shape)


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
        return losses.to(x.dtype).contiguous(), x.new_zeros(())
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
