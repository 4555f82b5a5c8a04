"""The part of `fd.ops` that reads shapes, rearranges elements and makes tensors."""

from collections.abc import Sequence

from ... import _core
from ..._datatype import DataType
from ..handles import Dims, Operand, Size, Value
from ..recording import Call
from .elementwise import Elementwise


class Shapes(Elementwise):
    """Operations on shapes. A size may be an int or a scalar of the fusion."""

    def shape(self, arg: Value) -> list[Value]:
        """Gives a tensor's sizes, as scalars."""
        return self._recording.shape(arg)

    def size(self, arg: Value, dim: int) -> Value:
        """Gives one of a tensor's sizes, as a scalar."""
        return self._recording.size(arg, dim)

    def broadcast(self, arg: Value, is_broadcast_dim: Sequence[bool]) -> Value:
        """Adds axes of size 1. There is one bool for each axis of the result, True for the new ones."""
        call = Call(self._recording, "broadcast")
        x = call.tensor("arg", arg)
        return call.result(
            _core.op_broadcast(call.fusion, x, call.flags("is_broadcast_dim", is_broadcast_dim))
        )

    def broadcast_in_dim(self, arg: Value, shape: Sequence[Size], broadcast_dims: Sequence[int]) -> Value:
        """Puts the axes of arg at `broadcast_dims`, and expands to `shape`; -1 leaves an axis alone."""
        call = Call(self._recording, "broadcast_in_dim")
        x = call.tensor("arg", arg)
        sizes = call.sizes("shape", shape)
        places = call.axes("broadcast_dims", broadcast_dims)
        return call.result(_core.op_broadcast_in_dim(call.fusion, x, sizes, places))

    def expand(self, arg: Value, shape: Sequence[Size]) -> Value:
        """Stretches axes of size 1, and may add leading ones; -1 keeps a size."""
        call = Call(self._recording, "expand")
        return call.result(call.fusion.expand(call.tensor("arg", arg), call.sizes("shape", shape)))

    def reshape(self, arg: Value, new_shape: Sequence[Size]) -> Value:
        """Gives the elements, in row-major order, a new shape. One size may be -1."""
        call = Call(self._recording, "reshape")
        return call.result(call.fusion.reshape(call.tensor("arg", arg), call.sizes("new_shape", new_shape)))

    def permute(self, arg: Value, dims: Sequence[int]) -> Value:
        """Reorders the axes: axis k of the result is axis dims[k] of arg."""
        call = Call(self._recording, "permute")
        return call.result(call.fusion.permute(call.tensor("arg", arg), call.axes("dims", dims)))

    def squeeze(self, arg: Value, dims: Dims, squeeze_expanded: bool = False) -> Value:
        """Drops axes, which must have size 1 or, with `squeeze_expanded`, have been expanded from it."""
        call = Call(self._recording, "squeeze")
        x = call.tensor("arg", arg)
        axes = call.axes("dims", dims)
        return call.result(call.fusion.squeeze(x, axes, call.flag("squeeze_expanded", squeeze_expanded)))

    def stride_order(self, arg: Value, stride_order: Sequence[int]) -> Value:
        """Lays the same values out in memory. Each axis gets the rank of its stride; 0 is the fastest."""
        call = Call(self._recording, "stride_order")
        x = call.tensor("arg", arg)
        return call.result(_core.op_stride_order(call.fusion, x, call.axes("stride_order", stride_order)))

    def slice(
        self,
        arg: Value,
        start_indices: Sequence[Size],
        end_indices: Sequence[Size],
        strides: Sequence[Size] | None = None,
        manual_normalization: bool = False,
    ) -> Value:
        """Takes start:end:stride along every axis.

        Bounds clamp to the size, and those known only at run time count from the end if negative.
        That costs nothing, so `manual_normalization` changes nothing.
        """
        call = Call(self._recording, "slice")
        x = call.tensor("arg", arg)
        starts = call.sizes("start_indices", start_indices)
        ends = call.sizes("end_indices", end_indices)
        steps = call.optional(call.sizes, "strides", strides)
        call.flag("manual_normalization", manual_normalization)
        return call.result(_core.op_slice(call.fusion, x, starts, ends, steps))

    def pad(self, arg: Value, pad_widths: Sequence[Size], value: Operand | None = None) -> Value:
        """Pads with `value`, or 0. Widths come as (before, after), last axis first; negative ones crop."""
        call = Call(self._recording, "pad")
        x = call.tensor("arg", arg)
        widths = call.sizes("pad_widths", pad_widths)
        return call.result(_core.op_pad(call.fusion, x, widths, call.optional(call.operand, "value", value)))

    def cat(self, tensors: Sequence[Value], dim: int = 0) -> Value:
        """Joins tensors of one type and rank along an axis."""
        call = Call(self._recording, "cat")
        return call.result(call.fusion.cat(call.tensors("tensors", tensors), call.axis("dim", dim)))

    def full(self, shape: Sequence[Size], fill_value: Operand, dtype: DataType) -> Value:
        """Makes a tensor in which every element is `fill_value`."""
        call = Call(self._recording, "full")
        sizes = call.sizes("shape", shape)
        call.keep("fill_value", fill_value)
        wanted = call.dtype("dtype", dtype)
        fill = call.castable(call.operand("fill_value", fill_value), wanted)
        return call.result(call.fusion.full(sizes, fill, wanted))

    def iota(
        self,
        length: Size,
        start: Operand | None = None,
        step: Operand | None = None,
        dtype: DataType = DataType.Int,
    ) -> Value:
        """Makes the `length` values start, start + step, ...; by default 0, 1, ..."""
        call = Call(self._recording, "iota")
        count = call.size("length", length)
        if dtype is DataType.UInt64:
            call.allow_unsigned(_core.DType.uint64)
        first = call.optional(call.operand, "start", start)
        stride = call.optional(call.operand, "step", step)
        return call.result(_core.op_iota(call.fusion, count, first, stride, call.dtype("dtype", dtype)))
