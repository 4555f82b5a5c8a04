"""The reductions and norms of `fd.ops`."""

from collections.abc import Callable, Sequence

from ... import _core
from ..._datatype import DataType
from ..handles import Dims, Operand, Size, Value
from ..recording import Call
from .elementwise import Elementwise


def _reduction(name: str, doc: str) -> Callable[..., Value]:
    def method(
        self: Elementwise,
        arg: Value,
        dims: Dims | DataType | None = None,
        keepdim: bool = False,
        dtype: DataType | None = None,
        *,
        dim: Dims | None = None,
    ) -> Value:
        call = Call(self._recording, name)
        if isinstance(dims, DataType) and dtype is None:
            dims, dtype = None, dims
        if dim is not None and dims is not None:
            call.reject("dim", "left out when dims is given", dim)
        x = call.tensor("arg", arg)
        axes = call.optional(call.axes, "dims", dims) if dim is None else call.axes("dim", dim)
        keep = call.flag("keepdim", keepdim)
        wanted = call.optional(call.dtype, "dtype", dtype)
        return call.result(_core.op_reduce(call.fusion, name, call.castable(x, wanted), axes, keep, wanted))

    method.__name__, method.__qualname__, method.__doc__ = name, name, doc
    return method


class Reductions(Elementwise):
    """Operations that combine the elements along axes."""

    sum = _reduction("sum", "Adds up. Bools and integers give Int; `dtype` casts arg first.")
    prod = _reduction("prod", "Multiplies up. Bools and integers give Int; `dtype` casts arg first.")
    max = _reduction(
        "max", "Gives the largest value. NaN wins, and no elements give the lowest value of the type."
    )
    min = _reduction(
        "min", "Gives the smallest value. NaN wins, and no elements give the highest value of the type."
    )
    mean = _reduction("mean", "Gives the mean of floats, in their type; `dtype` casts arg first.")
    argmax = _reduction(
        "argmax", "Gives the first row-major position, over the reduced axes, of the largest value or of NaN."
    )
    argmin = _reduction(
        "argmin",
        "Gives the first row-major position, over the reduced axes, of the smallest value or of NaN.",
    )
    any = _reduction("any", "Tells whether some element is nonzero.")
    all = _reduction("all", "Tells whether every element is nonzero.")
    logsumexp = _reduction(
        "logsumexp", "Gives log(sum(exp(arg))) without overflow. Floats keep their type; others give Float."
    )

    def var(self, arg: Value, dims: Dims, correction: Operand = 1, keepdim: bool = False) -> Value:
        """Gives the variance, with the divisor max(count - correction, 0). Narrow floats give Float."""
        call = Call(self._recording, "var")
        return call.result(
            _core.op_var(call.fusion, *_variance_arguments(call, arg, dims, correction, keepdim))
        )

    def var_mean(
        self, arg: Value, dims: Dims, correction: Operand = 1, keepdim: bool = False
    ) -> tuple[Value, Value]:
        """Gives the variance, as `var` does, and then the mean."""
        call = Call(self._recording, "var_mean")
        arguments = _variance_arguments(call, arg, dims, correction, keepdim)
        variance, mean = call.results(_core.op_var_mean(call.fusion, *arguments))
        return variance, mean

    def welford(self, arg: Value, dims: Dims) -> tuple[Value, Value, Value]:
        """Gives the mean, the sum of squared deviations from it, and the count."""
        call = Call(self._recording, "welford")
        values = _core.op_welford(call.fusion, call.tensor("arg", arg), call.axes("dims", dims))
        mean, squares, count = call.results(values)
        return mean, squares, count

    def softmax(self, arg: Value, dim: int = -1) -> Value:
        """Gives exp(arg) / sum(exp(arg)) along an axis, without overflow, in the floating type of arg."""
        call = Call(self._recording, "softmax")
        return call.result(call.fusion.softmax(call.tensor("arg", arg), call.axis("dim", dim)))

    def log_softmax(self, arg: Value, dim: int = -1) -> Value:
        """Gives the logarithm of `softmax`, without underflow."""
        call = Call(self._recording, "log_softmax")
        return call.result(call.fusion.log_softmax(call.tensor("arg", arg), call.axis("dim", dim)))

    def layer_norm(
        self,
        arg: Value,
        normalized_shape: Sequence[Size] | None = None,
        weight: Value | None = None,
        bias: Value | None = None,
        eps: Operand = 1e-5,
    ) -> Value:
        """Gives (arg - mean) / sqrt(variance + eps) * weight + bias over the last axes, in the type of arg.

        `normalized_shape` has the sizes of those axes, with -1 for any size. Without it, they are as many
        as the weight or the bias has, or else one.
        """
        call = Call(self._recording, "layer_norm")
        x = call.tensor("arg", arg)
        scale = call.optional(call.tensor, "weight", weight)
        shift = call.optional(call.tensor, "bias", bias)
        sizes = _normalized_sizes(call, normalized_shape, scale or shift)
        return call.result(_core.op_layer_norm(call.fusion, x, sizes, scale, shift, call.operand("eps", eps)))

    def rms_norm(
        self,
        arg: Value,
        normalized_shape: Sequence[Size] | None = None,
        weight: Value | None = None,
        eps: Operand | None = None,
    ) -> Value:
        """Gives arg / sqrt(mean(arg^2) + eps) * weight over the last axes, chosen as in `layer_norm`.

        The default `eps` is the machine epsilon of Double for Double, and of Float for other types.
        """
        call = Call(self._recording, "rms_norm")
        x = call.tensor("arg", arg)
        scale = call.optional(call.tensor, "weight", weight)
        sizes = _normalized_sizes(call, normalized_shape, scale)
        epsilon = call.optional(call.operand, "eps", eps)
        return call.result(_core.op_rms_norm(call.fusion, x, sizes, scale, epsilon))

    def batch_norm(
        self,
        arg: Value,
        weight: Value | None,
        bias: Value | None,
        running_mean: Value | None,
        running_var: Value | None,
        momentum: Operand,
        eps: Operand,
        training: bool,
        channels_last: bool = False,
    ) -> tuple[Value, Value, Value]:
        """Gives the result, and each channel's mean and inverse deviation. Narrow floats give Float.

        In training, the running statistics must be inputs, and are updated in place.
        """
        call = Call(self._recording, "batch_norm")
        x = call.tensor("arg", arg)
        given = {"weight": weight, "bias": bias, "running_mean": running_mean, "running_var": running_var}
        for name, vector in given.items():
            call.keep(name, vector)
        vectors = [call.optional(call.tensor, name, vector) for name, vector in given.items()]
        rate, epsilon = call.operand("momentum", momentum), call.operand("eps", eps)
        how = _core.BatchNorm(*vectors, rate, epsilon, call.flag("training", training))
        channel = -1 if call.flag("channels_last", channels_last) else 1
        normalized, mean, scale = call.results(_core.op_batch_norm(call.fusion, x, channel, how))
        return normalized, mean, scale


def _variance_arguments(
    call: Call, arg: Value, dims: Dims, correction: Operand, keepdim: bool
) -> tuple[_core.Value, list[int], _core.Value | float, bool]:
    # In the other reductions, the third argument is keepdim.
    if isinstance(correction, bool):
        call.reject("correction", "a number", correction)
    return (
        call.tensor("arg", arg),
        call.axes("dims", dims),
        call.operand("correction", correction),
        call.flag("keepdim", keepdim),
    )


def _normalized_sizes(
    call: Call, given: object, parameter: _core.Value | None
) -> Sequence[_core.Value | int]:
    if given is None:
        return [-1] * (max(parameter.rank, 1) if parameter else 1)
    return call.sizes("normalized_shape", given)
