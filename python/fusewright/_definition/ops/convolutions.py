"""The part of `fd.ops` for depthwise convolutions."""

from collections.abc import Sequence
from typing import TypeAlias

from ..handles import Size, Value
from ..recording import Call
from .elementwise import Elementwise

PerAxis: TypeAlias = int | Sequence[int]


def _sliding(
    call: Call, stride: PerAxis, padding: PerAxis, dilation: PerAxis
) -> tuple[list[int], list[int], list[int]]:
    def listed(name: str, x: PerAxis) -> list[int]:
        return call.integers(name, [x] if isinstance(x, int) else x)

    return listed("stride", stride), listed("padding", padding), listed("dilation", dilation)


class Convolutions(Elementwise):
    """Convolutions in which each filter reads one channel."""

    def depthwise_conv(
        self,
        arg: Value,
        weight: Value,
        bias: Value | None = None,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
    ) -> Value:
        """Gives PyTorch's conv1d, conv2d or conv3d with a group for each channel.

        arg is [batch, channels, positions...], and weight is [channels * multiplier, 1, taps...].
        """
        call = Call(self._recording, "depthwise_conv")
        x, filters = call.tensor("arg", arg), call.tensor("weight", weight)
        shift = call.optional(call.tensor, "bias", bias)
        sliding = _sliding(call, stride, padding, dilation)
        return call.result(call.fusion.depthwise_conv(x, filters, shift, *sliding))

    def depthwise_conv_input_grad(
        self,
        grad: Value,
        weight: Value,
        shape: Sequence[Size],
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
    ) -> Value:
        """Gives the gradient of the arg of `depthwise_conv`, which has this shape."""
        call = Call(self._recording, "depthwise_conv_input_grad")
        operands = call.tensor("grad", grad), call.tensor("weight", weight), call.sizes("shape", shape)
        sliding = _sliding(call, stride, padding, dilation)
        with call.composite() as fusion:
            return call.result(fusion.depthwise_conv_input_gradient(*operands, *sliding))

    def depthwise_conv_weight_grad(
        self,
        grad: Value,
        arg: Value,
        shape: Sequence[Size],
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
    ) -> Value:
        """Gives the gradient of the weight of `depthwise_conv`, which has this shape."""
        call = Call(self._recording, "depthwise_conv_weight_grad")
        operands = call.tensor("grad", grad), call.tensor("arg", arg), call.sizes("shape", shape)
        sliding = _sliding(call, stride, padding, dilation)
        with call.composite() as fusion:
            return call.result(fusion.depthwise_conv_weight_gradient(*operands, *sliding))
