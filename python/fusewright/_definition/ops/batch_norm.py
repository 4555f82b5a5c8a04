"""`fd.ops.batch_norm`."""

from __future__ import annotations

from ... import _core
from ..._datatype import is_floating, wide_float
from ..handles import Operand, Value
from ..recording import Call, Recording


def batch_norm(
    recording: Recording,
    arg: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    momentum: Operand,
    eps: Operand,
    training: bool,
    channels_last: bool,
) -> list[Value]:
    """Records the norm, and in training the update of the running statistics."""
    call = Call(recording, "batch_norm")
    x = call.tensor("arg", arg)
    if x.rank < 2 or not is_floating(x.dtype):
        call.reject("arg", "floating, and of rank 2 or more", arg, ValueError if x.rank < 2 else TypeError)
    given = {"weight": weight, "bias": bias, "running_mean": running_mean, "running_var": running_var}
    vectors = _channel_vectors(call, given)
    rate, epsilon = call.operand("momentum", momentum), call.operand("eps", eps)
    _check_running(call, recording, running_mean, running_var, call.flag("training", training))
    channel = x.rank - 1 if call.flag("channels_last", channels_last) else 1
    axes = [k for k in range(x.rank) if k != channel]
    wide = wide_float(x.dtype)
    with call.composite() as f:
        for name, vector in vectors.items():
            f.expect_sizes(vector, [f.size(x, channel)], name)
        x = f.cast(x, wide)
        widened = {name: f.cast(vector, wide) for name, vector in vectors.items()}
        if training or running_mean is None:
            variance, mean = f.var_mean(x, axes, 0, False)
        else:
            variance, mean = widened["running_var"], widened["running_mean"]
        inverse_deviation = f.map("rsqrt", [f.map("add", [variance, f.cast(epsilon, wide)])])
        steps = [("sub", mean), ("mul", inverse_deviation)]
        steps += [(op, widened[name]) for op, name in (("mul", "weight"), ("add", "bias")) if name in widened]
        result = x
        for op, vector in steps:
            result = f.map(op, [result, f.unsqueeze(vector, axes)])
        if training and running_mean is not None:
            count = f.cast(f.count(x, axes), wide)
            unbiased = f.map("mul", [variance, f.map("div", [count, f.map("sub", [count, 1])])])
            for name, new in (("running_mean", mean), ("running_var", unbiased)):
                blended = _core.op_apply(f, "lerp", [widened[name], new, f.cast(rate, wide)])
                _core.op_alias_output(f, blended, vectors[name])
        return call.results([result, mean, inverse_deviation])


def _channel_vectors(call: Call, given: dict[str, Value | None]) -> dict[str, _core.Value]:
    vectors = {}
    for name, vector in given.items():
        call.keep(name, vector)
        if vector is not None:
            vectors[name] = call.tensor(name, vector)
            if vector.ndim != 1:
                call.reject(name, "of rank 1", vector, ValueError)
    return vectors


def _check_running(
    call: Call, recording: Recording, mean: Value | None, variance: Value | None, training: bool
) -> None:
    if (mean is None) != (variance is None):
        call.reject("running_var", "given exactly when running_mean is", variance, ValueError)
    if mean is None or variance is None or not training:
        return
    # An update cannot be taken back, so both are checked before the first.
    written = call.fusion.written_inputs
    free = [value for position, value in enumerate(recording.inputs) if position not in written]
    for name, vector in (("running_mean", mean), ("running_var", variance)):
        if vector._value not in free:
            call.reject(name, "an input that nothing else overwrites, in training", vector, ValueError)
        free.remove(vector._value)
