"""The part of `fd.ops` that picks and places elements by index."""

from __future__ import annotations

from ... import _core
from ..._core import DType
from ..._datatype import is_floating, wide_float
from ..handles import Operand, Size, Tensor, Value
from ..recording import Call
from .elementwise import Elementwise

_RENORM_EPSILON = 1e-7  # PyTorch's


def broadcast_size(fusion: _core.Fusion, a: _core.Value, b: _core.Value) -> _core.Value:
    """Gives the size that two sizes broadcast to, if they do."""
    return fusion.map("where", [fusion.map("eq", [a, 1]), b, a])


class Indexing(Elementwise):
    """Operations by index. An index out of range raises IndexError when the fusion runs."""

    def index_select(self, arg: Value, index: Value, dim: int) -> Value:
        """Takes the slices along an axis that an index of rank 0 or 1 lists."""
        call = Call(self._recording, "index_select")
        x, picks = call.tensor("arg", arg), call.tensor("index", index)
        axis = call.axis_of("dim", dim, x.rank)
        if picks.rank > 1:
            call.reject("index", "of rank 0 or 1", index, ValueError)
        with call.composite() as f:
            return call.result(_take(f, x, f.reshape(picks, [-1]) if picks.rank == 0 else picks, axis))

    def select(self, arg: Value, index: Size, dim: int) -> Value:
        """Takes one slice, and drops the axis. A negative index counts from the end."""
        call = Call(self._recording, "select")
        x, pick = call.tensor("arg", arg), call.size("index", index)
        axis = call.axis_of("dim", dim, x.rank)
        with call.composite() as f:
            position = f.constant(pick, DType.int64) if isinstance(pick, int) else pick
            return call.result(_take(f, x, position, axis, wrap=True))

    def gather(self, arg: Value, index: Value, dim: int) -> Value:
        """Takes elements along an axis, as `torch.gather` does. The result has the shape of the index."""
        call = Call(self._recording, "gather")
        x, picks, axis = _aligned_arguments(call, arg, index, dim)
        with call.composite() as f:
            return call.result(f.gather(x, f.sizes(picks), _along(picks, axis)))

    def take_along_axis(self, arg: Value, index: Value, dim: int) -> Value:
        """Takes elements as `gather` does, after broadcasting the other axes of arg and the index."""
        call = Call(self._recording, "take_along_axis")
        x, picks, axis = _aligned_arguments(call, arg, index, dim)
        with call.composite() as f:
            sizes = [broadcast_size(f, a, b) for a, b in zip(f.sizes(x), f.sizes(picks), strict=True)]
            sizes[axis] = f.size(picks, axis)
            source = f.expand(x, [-1 if k == axis else size for k, size in enumerate(sizes)])
            return call.result(f.gather(source, sizes, _along(picks, axis)))

    def scatter(self, arg: Value, index: Value, src: Operand, dim: int) -> Value:
        """Gives arg with src, a tensor or a scalar, put along an axis, as `torch.scatter` does."""
        call = Call(self._recording, "scatter")
        x, picks, axis = _aligned_arguments(call, arg, index, dim)
        source = call.operand("src", src)
        if isinstance(src, Tensor) and src.ndim != x.rank:
            call.reject("src", f"a scalar, or of arg's rank {x.rank}", src, ValueError)
        with call.composite() as f:
            if isinstance(source, _core.Value) and not source.is_scalar:
                updates = f.gather(source, f.sizes(picks), list(range(x.rank)))
            else:
                updates = f.full(f.sizes(picks), source, x.dtype)
            return call.result(f.scatter(x, updates, _along(picks, axis)))

    def index_put_accumulate(self, acc: Value, index: Value, value: Value) -> Value:
        """Gives acc with value[i] added to its row index[i]. A negative index counts from the end."""
        call = Call(self._recording, "index_put_accumulate")
        base, rows, added = call.tensor("acc", acc), call.tensor("index", index), call.tensor("value", value)
        if base.rank == 0:
            call.reject("acc", "of rank 1 or more", acc, ValueError)
        inner = list(range(rows.rank, rows.rank + base.rank - 1))
        with call.composite() as f:
            updates = f.expand(added, [*f.sizes(rows), *f.sizes(base)[1:]])
            return call.result(f.scatter(base, updates, [f.unsqueeze(rows, inner), *inner], "add", wrap=True))

    def embedding_fwd(
        self,
        input: Value,
        weight: Value,
        padding_idx: Operand | None = None,
        max_norm: Operand | None = None,
        norm_type: Operand | None = None,
        scale_grad_by_freq: Operand | None = None,
        sparse: Operand | None = None,
    ) -> Value:
        """Looks rows of the weight up, and scales those whose norm is over `max_norm` down to it.

        The weight never changes. The other options concern only gradients, and do nothing.
        """
        call = Call(self._recording, "embedding_fwd")
        rows, table = call.tensor("input", input), call.tensor("weight", weight)
        if table.rank != 2:
            call.reject("weight", "of rank 2", weight, ValueError)
        call.optional(call.operand, "padding_idx", padding_idx)
        limit = call.optional(call.operand, "max_norm", max_norm)
        order = call.optional(call.operand, "norm_type", norm_type)
        call.optional(call.operand, "scale_grad_by_freq", scale_grad_by_freq)
        call.optional(call.operand, "sparse", sparse)
        if limit is not None and not is_floating(table.dtype):
            call.reject("weight", "floating with max_norm", weight)
        with call.composite() as f:
            found = _take(f, table, rows, 0)
            if limit is not None:
                found = _limit_norm(f, found, limit, 2 if order is None else order)
            return call.result(found)

    def triu(self, arg: Value, diagonal: Size = 0) -> Value:
        """Zeroes what lies below a diagonal of the last two axes."""
        call = Call(self._recording, "triu")
        x, offset = call.tensor("arg", arg), call.size("diagonal", diagonal)
        if x.rank < 2:
            call.reject("arg", "of rank 2 or more", arg, ValueError)
        with call.composite() as f:
            distance = f.map("sub", [f.iota(f.size(x, -1)), f.unsqueeze(f.iota(f.size(x, -2)), [1])])
            kept = _core.op_apply(f, "ge", [distance, offset])
            return call.result(f.map("where", [kept, x, f.constant(0, x.dtype)]))


def _aligned_arguments(
    call: Call, arg: Value, index: Value, dim: int
) -> tuple[_core.Value, _core.Value, int]:
    x, picks = call.tensor("arg", arg), call.tensor("index", index)
    if picks.rank != x.rank:
        call.reject("index", f"of arg's rank {x.rank}", index, ValueError)
    return x, picks, call.axis_of("dim", dim, x.rank)


def _along(picks: _core.Value, axis: int) -> list[int | _core.Value]:
    return [picks if k == axis else k for k in range(picks.rank)]


def _take(f: _core.Fusion, x: _core.Value, picks: _core.Value, axis: int, wrap: bool = False) -> _core.Value:
    """Replaces one axis of x by the axes of an index."""
    sizes = f.sizes(x)
    sizes[axis : axis + 1] = f.sizes(picks) if picks.rank else []
    after = range(axis + picks.rank, len(sizes))
    if picks.rank:
        picks = f.unsqueeze(picks, [*range(axis), *after])
    return f.gather(x, sizes, [*range(axis), picks, *after], wrap)


def _limit_norm(
    f: _core.Fusion, rows: _core.Value, limit: _core.Value | float, order: _core.Value | float
) -> _core.Value:
    wide = wide_float(rows.dtype)
    x, limit, order = f.cast(rows, wide), f.cast(limit, wide), f.cast(order, wide)
    magnitudes = f.map("abs", [x])
    total = f.reduce("sum", f.power(magnitudes, order), [-1], True)
    root = f.power(total, f.map("reciprocal", [order]))
    largest = f.reduce("amax", magnitudes, [-1], True)
    norm = f.map("where", [f.map("eq", [order, float("inf")]), largest, root])
    scaled = f.map("mul", [x, f.map("div", [limit, f.map("add", [norm, _RENORM_EPSILON])])])
    return f.cast(f.map("where", [f.map("gt", [norm, limit]), scaled, x]), rows.dtype)
