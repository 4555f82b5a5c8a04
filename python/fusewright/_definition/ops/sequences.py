"""The part of `fd.ops` for scans, linear recurrences and ragged rows."""

from ... import _core
from ..._core import DType
from ..handles import Operand, Size, Tensor, Value
from ..recording import Call
from .elementwise import Elementwise

_REDUCTIONS = ("sum", "mean", "min", "max", "logsumexp", "argmax")
_TIES = ("first", "last")


class Sequences(Elementwise):
    """Operations along sequences.

    Ragged row r is `values[row_splits[r] : row_splits[r + 1]]`. Splits that decrease or leave the values
    raise IndexError when the fusion runs.
    """

    def cumsum(self, arg: Value, dim: int, init: Operand | None = None) -> Value:
        """Gives the running sums, starting from `init`. Bools and integers give Int."""
        return self._scan("cumsum", arg, dim, init)

    def cumprod(self, arg: Value, dim: int, init: Operand | None = None) -> Value:
        """Gives the running products, starting from `init`. Bools and integers give Int."""
        return self._scan("cumprod", arg, dim, init)

    def cummin(self, arg: Value, dim: int, init: Operand | None = None) -> Value:
        """Gives the smallest value so far, starting from `init`. NaN wins."""
        return self._scan("cummin", arg, dim, init)

    def cummax(self, arg: Value, dim: int, init: Operand | None = None) -> Value:
        """Gives the largest value so far, starting from `init`. NaN wins."""
        return self._scan("cummax", arg, dim, init)

    def _scan(self, name: str, arg: Value, dim: int, init: Operand | None) -> Value:
        call = Call(self._recording, name)
        x = call.tensor("arg", arg)
        axis = call.axis_of("dim", dim, max(x.rank, 1))
        first = call.optional(call.operand, "init", init)
        return call.result(_core.op_scan(call.fusion, name, x, axis, first))

    def linear_recurrence(
        self, a: Operand, b: Operand, dim: int, init: Operand | None = None, reverse: bool = False
    ) -> Value:
        """Gives h[t] = a[t] * h[t - 1] + b[t] along an axis, or with `reverse`, a[t] * h[t + 1] + b[t].

        a and b broadcast. `init` is the state before the first step, and broadcasts to their shape without
        the axis. The default is 0.
        """
        call = Call(self._recording, "linear_recurrence")
        operands = [call.operand("a", a), call.operand("b", b)]
        if not isinstance(a, Tensor) and not isinstance(b, Tensor):
            call.reject("b", "a tensor where a is none", b)
        axis = call.axis_of("dim", dim, max(x.ndim for x in (a, b) if isinstance(x, Tensor)))
        state = call.optional(call.operand, "init", init)
        backwards = call.flag("reverse", reverse)
        with call.composite() as f:
            promoted = _core.op_apply(f, "add", operands).dtype
            wide = promoted if promoted.is_floating else DType.float32
            factors, terms = (f.cast(x, wide) for x in operands)
            states = f.recurrence(factors, terms, axis, state, backwards)
            # Where `add` only widens a narrow float, the result goes back to it.
            given = {
                x.dtype for x in operands if isinstance(x, _core.Value) and x.rank > 0 and x.dtype.is_floating
            }
            return call.result(f.cast(states, given.pop() if len(given) == 1 else wide))

    def segment_reduce(self, values: Value, row_splits: Value, op: str, ties: str = "first") -> Value:
        """Reduces each ragged row of axis 0 by "sum", "mean", "min", "max", "logsumexp" or "argmax".

        Argmax gives an index into `values`: the "first" or the "last" of `ties`, and -1 for an empty row.
        """
        call = Call(self._recording, "segment_reduce")
        x, splits = call.tensor("values", values), call.tensor("row_splits", row_splits)
        name, last = call.choice("op", op, _REDUCTIONS), call.choice("ties", ties, _TIES) == "last"
        with call.composite() as f:
            return call.result(f.segment_reduce(name, x, splits, last))

    def segment_broadcast(self, rows: Value, row_splits: Value, size: Size) -> Value:
        """Spreads each row's value over the row's elements, of which axis 0 gets `size` in all.

        An element that lies in no row gets 0.
        """
        call = Call(self._recording, "segment_broadcast")
        x, splits = call.tensor("rows", rows), call.tensor("row_splits", row_splits)
        count = call.size("size", size)
        with call.composite() as f:
            return call.result(f.segment_broadcast(x, splits, count))
