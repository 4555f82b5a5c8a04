"""The part of `fd.ops` that sorts."""

from ..handles import Size, Value
from ..recording import Call
from .elementwise import Elementwise


class Sorting(Elementwise):
    """Sorts and top-k. NaN is the greatest value, and equal values keep their order."""

    def topk(
        self, arg: Value, k: Size, dim: int = -1, largest: bool = True, sorted: bool = False
    ) -> tuple[Value, Value]:
        """Gives the k largest or smallest values along an axis, and their indices. They are always sorted."""
        call = Call(self._recording, "topk")
        x, count = call.tensor("arg", arg), call.size("k", k)
        axis, descending = call.axis_of("dim", dim, x.rank), call.flag("largest", largest)
        call.flag("sorted", sorted)
        if isinstance(count, int) and count < 0:
            call.reject("k", "0 or more", k, ValueError)
        with call.composite() as f:
            values, indices = call.results(f.sort(x, axis, count, descending, False))
            return values, indices

    def argsort(self, arg: Value, dim: int, descending: bool = False, stable: bool = False) -> Value:
        """Gives the indices that sort along an axis. The sort is always stable."""
        call = Call(self._recording, "argsort")
        x = call.tensor("arg", arg)
        axis, descends = call.axis_of("dim", dim, max(x.rank, 1)), call.flag("descending", descending)
        call.flag("stable", stable)
        with call.composite() as f:
            return call.result(f.sort(x, axis, None, descends, True)[1])

    def sort(
        self, arg: Value, dim: int, descending: bool = False, stable: bool = False
    ) -> tuple[Value, Value]:
        """Gives the sorted values along an axis, and their indices.

        Without `stable`, a sort whose indices are not used may put -0 below +0, which is quicker.
        """
        call = Call(self._recording, "sort")
        x = call.tensor("arg", arg)
        axis = call.axis_of("dim", dim, max(x.rank, 1))
        flags = call.flag("descending", descending), call.flag("stable", stable)
        with call.composite() as f:
            values, indices = call.results(f.sort(x, axis, None, *flags))
            return values, indices
