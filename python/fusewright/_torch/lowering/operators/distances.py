"""Distances between rows. The differences are never stored: each is computed inside its reduction."""

import math
from typing import Any

import torch
from torch import Tensor

from .tracing import decomposes

aten = torch.ops.aten


def _differences(x: Tensor, y: Tensor) -> Tensor:
    return x.unsqueeze(-2) - y.unsqueeze(-3)


def _norms(differences: Tensor, order: float) -> Tensor:
    if differences.numel() == 0:
        return differences.sum(-1)
    norms: Tensor = torch.linalg.vector_norm(differences, order, -1)
    return norms.contiguous()


def _pulls(grad: Tensor, differences: Tensor, order: float, distances: Tensor) -> Tensor:
    """Gives the gradient for each difference, and 0 where a distance has no slope."""
    grad, distances, sizes = grad.unsqueeze(-1), distances.unsqueeze(-1), differences.abs()
    if order == 0:
        return torch.zeros_like(differences)
    if order == 1:
        return grad * differences.sign()
    if order == math.inf:
        return grad * differences.sign() * (sizes == distances)
    slopes = (
        differences / distances if order == 2 else differences.sign() * (sizes / distances) ** (order - 1)
    )
    return torch.where((differences == 0) | (distances == 0), 0, grad * slopes)


@decomposes(aten._cdist_forward.default)
def _cdist(x: Tensor, y: Tensor, order: float, _: int | None = None) -> Tensor:
    return _norms(_differences(x, y), order)


@decomposes(aten._cdist_backward.default)
def _cdist_backward(grad: Tensor, x: Tensor, y: Tensor, order: float, distances: Tensor) -> Tensor:
    return _pulls(grad, _differences(x, y), order, distances).sum(-2).contiguous()


@decomposes(aten._pdist_forward.default)
def _pdist(x: Tensor, order: float = 2.0) -> Any:
    if not isinstance(x.shape[0], int):
        return NotImplemented  # triu_indices takes only fixed sizes
    if not x.is_floating_point():
        return NotImplemented
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return _norms(x[first] - x[second], order)


@decomposes(aten._pdist_backward.default)
def _pdist_backward(grad: Tensor, x: Tensor, order: float, distances: Tensor) -> Tensor:
    count = x.shape[0]
    if count < 2:
        return x.new_zeros(x.shape)
    rows = torch.arange(count, device=x.device)
    first, second = torch.minimum(rows[:, None], rows), torch.maximum(rows[:, None], rows)
    # A row with itself reads any pair: its differences are 0.
    pairs = (first * (2 * count - first - 3) // 2 + second - 1).clamp(min=0)
    return _cdist_backward(grad[pairs], x, x, order, distances[pairs])
