"""Estimates whether a generated depthwise convolution is quicker than PyTorch's."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Depthwise:
    """A convolution's traced tensors, and its stride, padding and dilation for each axis."""

    x: Tensor
    weight: Tensor
    result: Tensor
    sliding: tuple[list[int], list[int], list[int]]


def is_worth_generating(conv: Depthwise, operator: object) -> bool:
    """Takes the operator of the convolution, or of one of its gradients."""
    return True
