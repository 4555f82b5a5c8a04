"""The part of `fd.ops` that picks and places elements by index."""

from ... import _core
from ..handles import Operand, Size, Value
from ..recording import Call
from .elementwise import Elementwise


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
            return call.result(_core.op_take(f, x, f.reshape(picks, [-1]), axis, False))

    def select(self, arg: Value, index: Size, dim: int) -> Value:
        """Takes one slice, and drops the axis. A negative index counts from the end."""
        call = Call(self._recording, "select")
        x, pick = call.tensor("arg", arg), call.size("index", index)
        axis = call.axis_of("dim", dim, x.rank)
        with call.composite() as f:
            return call.result(_core.op_take(f, x, pick, axis, True))

    def gather(self, arg: Value, index: Value, dim: int) -> Value:
        """Takes elements along an axis, as `torch.gather` does. The result has the shape of the index."""
        call = Call(self._recording, "gather")
        x, picks = call.tensor("arg", arg), call.tensor("index", index)
        return call.result(_core.op_gather(call.fusion, x, picks, call.axis_of("dim", dim, x.rank)))

    def take_along_axis(self, arg: Value, index: Value, dim: int) -> Value:
        """Takes elements as `gather` does, after broadcasting the other axes of arg and the index."""
        call = Call(self._recording, "take_along_axis")
        x, picks = call.tensor("arg", arg), call.tensor("index", index)
        axis = call.axis_of("dim", dim, x.rank)
        return call.result(_core.op_take_along_axis(call.fusion, x, picks, axis, False))

    def scatter(self, arg: Value, index: Value, src: Operand, dim: int) -> Value:
        """Gives arg with src, a tensor or a scalar, put along an axis, as `torch.scatter` does."""
        call = Call(self._recording, "scatter")
        x, picks = call.tensor("arg", arg), call.tensor("index", index)
        axis = call.axis_of("dim", dim, x.rank)
        return call.result(_core.op_scatter(call.fusion, x, picks, call.operand("src", src), axis, "copy"))

    def index_put_accumulate(self, acc: Value, index: Value, value: Value) -> Value:
        """Gives acc with value[i] added to its row index[i]. A negative index counts from the end."""
        call = Call(self._recording, "index_put_accumulate")
        base, rows, added = call.tensor("acc", acc), call.tensor("index", index), call.tensor("value", value)
        if base.rank == 0:
            call.reject("acc", "of rank 1 or more", acc, ValueError)
        with call.composite() as f:
            return call.result(_core.op_index_put(f, base, [rows], added, "add"))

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
        call.optional(call.operand, "padding_idx", padding_idx)
        limit = call.optional(call.operand, "max_norm", max_norm)
        order = call.optional(call.operand, "norm_type", norm_type)
        call.optional(call.operand, "scale_grad_by_freq", scale_grad_by_freq)
        call.optional(call.operand, "sparse", sparse)
        return call.result(_core.op_embedding(call.fusion, table, rows, limit, 2 if order is None else order))

    def triu(self, arg: Value, diagonal: Size = 0) -> Value:
        """Zeroes what lies below a diagonal of the last two axes."""
        call = Call(self._recording, "triu")
        x, offset = call.tensor("arg", arg), call.size("diagonal", diagonal)
        return call.result(_core.op_triangle(call.fusion, x, offset, True))
