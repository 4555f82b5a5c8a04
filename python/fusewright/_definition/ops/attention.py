"""`fd.ops.sdpfa_fwd` and `sdpfa_bwd`: PyTorch's flash attention, with its arguments and results."""

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ... import _core
from ..._core import DType
from ..._datatype import DataType
from ..handles import Operand, Tensor, Value
from ..recording import Call
from .library_calls import LibraryCalls


class Attention(LibraryCalls):
    """Scaled dot-product attention over the last two axes, which are the positions and the features."""

    def sdpfa_fwd(
        self,
        query: Value,
        key: Value,
        value: Value,
        dropout_p: Operand | None = None,
        is_causal: Operand | None = None,
        scale: Operand | None = None,
        *,
        bias: Value | None = None,
        mask: Value | None = None,
    ) -> tuple[Value, Value, Value, Value]:
        """Gives the output, each row's logsumexp, and the seed and the offset that `sdpfa_bwd` takes.

        `bias` is added to the scores, and those count where `mask` is true. Both broadcast.
        """
        call = Call(self._recording, "sdpfa_fwd")
        q, k, v = _operands(call, query=query, key=key, value=value)
        options = _options(call, dropout_p=dropout_p, is_causal=is_causal, scale=scale)
        addend = _addend(call, q, bias, mask)

        def record() -> list[_core.Value]:
            sizes = _check_sizes(call.fusion, q, k, v)
            state: list[Any] = [(DType.int64, [2]), (DType.int64, [])]
            results = [(q.dtype, sizes), (q.dtype.compute_type, sizes[:-1]), *state]
            return self._call_torch(
                "sdpfa_fwd", _in_torch("forward", 3), [q, k, v, *addend], results, options
            )

        output, logsumexp, *state = call.fusion.as_one_operation("sdpfa_fwd", record)
        found = call.results([output, logsumexp, *(call.fusion.cast(x, DType.uint64) for x in state)])
        return found[0], found[1], found[2], found[3]

    def sdpfa_bwd(
        self,
        grad_output: Value,
        query: Value,
        key: Value,
        value: Value,
        output: Value,
        logsumexp: Value,
        dropout_p: Operand | None,
        is_causal: Operand | None,
        philox_seed: Value,
        philox_offset: Value,
        scale: Operand | None = None,
        *,
        bias: Value | None = None,
        mask: Value | None = None,
    ) -> tuple[Value, Value, Value]:
        """Gives the gradients of the query, the key and the value."""
        call = Call(self._recording, "sdpfa_bwd")
        q, k, v, grad, out = _operands(
            call, query=query, key=key, value=value, grad_output=grad_output, output=output
        )
        rows = call.tensor("logsumexp", logsumexp)
        if rows.dtype != q.dtype.compute_type:
            call.reject("logsumexp", f"of dtype {q.dtype.compute_type.name}", logsumexp)
        state = [_state(call, "philox_seed", philox_seed), _state(call, "philox_offset", philox_offset)]
        options = _options(call, dropout_p=dropout_p, is_causal=is_causal, scale=scale)
        addend = _addend(call, q, bias, mask)

        def record() -> list[_core.Value]:
            f = call.fusion
            sizes = _check_sizes(f, q, k, v)
            for name, x in (("grad_output", grad), ("output", out), ("logsumexp", rows)):
                f.expect_sizes(x, sizes[:-1] if x is rows else sizes, name)
            results = [(x.dtype, f.sizes(x)) for x in (q, k, v)]
            return self._call_torch(
                "sdpfa_bwd",
                _in_torch("backward", 8),
                [grad, q, k, v, out, rows, *state, *addend],
                results,
                options,
            )

        grad_query, grad_key, grad_value = call.results(call.fusion.as_one_operation("sdpfa_bwd", record))
        return grad_query, grad_key, grad_value


def _in_torch(name: str, count: int) -> Callable[..., Any]:
    """Importing PyTorch waits for the first call. After `count` tensors, one more is the scores' addend."""

    def call(torch: Any, *arguments: Any) -> Any:
        rest = list(arguments[count:])
        addend = rest.pop(0) if torch.is_tensor(rest[0]) else None
        return getattr(import_module(".attention_torch", __package__), name)(
            *arguments[:count], addend, *rest
        )

    return call


def _operands(call: Call, **given: Value) -> list[_core.Value]:
    values = [call.tensor(name, tensor) for name, tensor in given.items()]
    query = values[0]
    if query.rank < 3 or not query.dtype.is_floating:
        error = ValueError if query.rank < 3 else TypeError
        call.reject("query", "floating, and of rank 3 or more", given["query"], error)
    for (name, tensor), x in zip(given.items(), values, strict=True):
        if x.dtype != query.dtype:
            call.reject(name, f"of query's dtype {query.dtype.name}", tensor)
        if x.rank != query.rank:
            call.reject(name, f"of query's rank {query.rank}", tensor, ValueError)
    return values


def _addend(call: Call, query: _core.Value, bias: Value | None, mask: Value | None) -> list[_core.Value]:
    """Gives the one tensor, if any, that adds the bias to the scores and hides those outside the mask."""
    f, dtype = call.fusion, query.dtype.compute_type
    added, kept = call.optional(call.tensor, "bias", bias), call.optional(call.tensor, "mask", mask)
    for name, x, given in (("bias", added, bias), ("mask", kept, mask)):
        if x is not None and x.rank > query.rank:
            call.reject(name, f"of at most query's rank {query.rank}", given, ValueError)
    if added is not None and not added.dtype.is_floating:
        call.reject("bias", "floating", bias)
    if kept is None:
        return [] if added is None else [f.cast(added, dtype)]
    if kept.dtype != DType.bool:
        call.reject("mask", "of dtype bool", mask)
    return [f.map("where", [kept, f.cast(added or 0, dtype), -math.inf])]


def _state(call: Call, name: str, given: Value) -> _core.Value:
    found = call.tensor(name, given)
    if given.dtype() not in (DataType.UInt64, DataType.Int):
        call.reject(name, "UInt64 or Int", given)
    return call.fusion.cast(found, DType.int64)


def _options(call: Call, **given: Operand | None) -> list[_core.Value | float]:
    """Gives dropout_p, is_causal and, if there is one, the scale."""
    found = []
    for name, option in given.items():
        if isinstance(option, Tensor):
            call.reject(name, "a scalar", option)
        call.keep(name, option)
        if option is not None or name != "scale":
            found.append(0 if option is None else call.operand(name, option))
    return found


def _check_sizes(f: _core.Fusion, q: _core.Value, k: _core.Value, v: _core.Value) -> list[_core.Value]:
    """Gives the sizes of the output. Several heads of the query may share one of the key."""
    sizes = f.sizes(q)
    f.expect_sizes(k, [*sizes[:-3], -1, -1, sizes[-1]], "key")
    f.expect_sizes(v, [*f.sizes(k)[:-1], -1], "value")
    return [*sizes[:-1], f.size(v, -1)]
