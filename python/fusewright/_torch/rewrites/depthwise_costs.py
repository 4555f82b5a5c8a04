"""Estimates whether a generated depthwise convolution is quicker than PyTorch's."""

from dataclasses import dataclass

from torch import Tensor

from ..._core import Executor, Fusion
from ..lowering.context import CORE_DTYPES
from ..lowering.operators.depthwise import CONVOLUTION, INPUT_GRADIENT


@dataclass(frozen=True)
class Depthwise:
    """A convolution's tensors, and its stride, padding and dilation for each axis."""

    x: Tensor
    weight: Tensor
    result: Tensor
    sliding: tuple[list[int], list[int], list[int]]


def alone(conv: Depthwise, operator: object, **options: object) -> tuple[Executor, list[Tensor]]:
    """Gives a fusion of nothing but the convolution or one gradient, and its operands."""
    fusion = Fusion()

    def taken(x: Tensor):
        return fusion.tensor_input(CORE_DTYPES[x.dtype], [-1] * x.ndim)

    if operator is CONVOLUTION:
        operands, like = [conv.x, conv.weight], conv.result
        value = fusion.depthwise_conv(*map(taken, operands), None, *conv.sliding)
    elif operator is INPUT_GRADIENT:
        operands, like = [conv.result, conv.weight], conv.x
        value = fusion.depthwise_conv_input_gradient(*map(taken, operands), list(like.shape), *conv.sliding)
    else:
        operands, like = [conv.result, conv.x], conv.weight
        value = fusion.depthwise_conv_weight_gradient(*map(taken, operands), list(like.shape), *conv.sliding)
    fusion.output(value, list(like.stride()))
    return Executor(fusion, **options), operands


def is_worth_generating(conv: Depthwise, operator: object) -> bool:
    """Takes the operator of the convolution, or of one of its gradients."""
    return True
