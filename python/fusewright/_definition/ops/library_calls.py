"""The part of `fd.ops` that PyTorch computes, between the generated kernels."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from ... import _core
from ..._arrays import library_of
from ..._core import DType
from ..handles import Value
from ..recording import Call
from .elementwise import Elementwise


class LibraryCalls(Elementwise):
    """Operations that are calls to PyTorch. Nothing fuses into them, and they need PyTorch's tensors."""

    def matmul(self, arg1: Value, arg2: Value) -> Value:
        """Calls `torch.matmul`."""
        call = Call(self._recording, "matmul")
        a, b = _factors(call, arg1=arg1, arg2=arg2)
        with call.composite() as f:
            left, right = f.sizes(a), f.sizes(b)
            batch = _core.op_broadcast_sizes(f, left[:-2], right[:-2])
            sizes = batch + left[-2:-1] + (right[-1:] if b.rank > 1 else [])
            return call.result(self._product("matmul", [a, b], sizes))

    def linear(self, arg1: Value, arg2: Value, bias: Value | None = None) -> Value:
        """Calls `torch.nn.functional.linear` on the input arg1 and the weight arg2."""
        call = Call(self._recording, "linear")
        operands = _factors(call, arg1=arg1, arg2=arg2, **({} if bias is None else {"bias": bias}))
        if arg2.ndim > 2:
            call.reject("arg2", "of rank 1 or 2", arg2, ValueError)
        with call.composite() as f:
            sizes = f.sizes(operands[0])[:-1] + f.sizes(operands[1])[:-1]
            return call.result(self._product("linear", operands, sizes))

    def grouped_mm(self, mat1: Value, mat2: Value, offsets: Value) -> Value:
        """Calls `torch._grouped_mm`: one product for each group, where `offsets` has the groups' ends.

        Groups divide the rows of a matrix mat1 where mat2 has rank 3, the columns of a matrix mat2 where mat1
        has, and otherwise the summed axis.
        """
        call = Call(self._recording, "grouped_mm")
        a, b = _factors(call, mat1=mat1, mat2=mat2)
        ends = call.tensor("offsets", offsets)
        if (a.rank, b.rank) not in ((2, 2), (2, 3), (3, 2)):
            call.reject(
                "mat1 and mat2", "two matrices, or one and a tensor of rank 3", [mat1, mat2], ValueError
            )
        if ends.rank != 1 or not ends.dtype.is_integer:
            call.reject("offsets", "integers of rank 1", offsets)
        with call.composite() as f:
            sizes = [*(f.sizes(ends) if a.rank == b.rank else []), f.size(a, -2), f.size(b, -1)]
            return call.result(self._product("_grouped_mm", [a, b, f.cast(ends, DType.int32)], sizes))

    def _product(self, name: str, operands: list[_core.Value], sizes: Sequence[Any]) -> _core.Value:
        """Records a call of ATen's operator of this name."""
        result = (operands[0].dtype, sizes)
        return self._call_torch(
            name, lambda torch, *x: [getattr(torch.ops.aten, name)(*x)], operands, [result]
        )[0]

    def _call_torch(
        self,
        name: str,
        function: Callable[..., Sequence[Any]],
        operands: Sequence[_core.Value],
        results: Sequence[tuple[DType, Sequence[_core.Value | int]]],
        numbers: Sequence[_core.Value | float] = (),
    ) -> list[_core.Value]:
        """Records function(torch, *operands, *numbers), whose results have these types and sizes.

        Equal fusions share their callees, so `name` must identify `function`: pass options as `numbers`.
        """

        def callee(known: Sequence[int], *tensors: Any) -> Sequence[Any]:
            torch = sys.modules.get("torch")
            if torch is None or not isinstance(tensors[0], torch.Tensor):
                found = library_of(tensors[0], name).name
                raise TypeError(f"{name}: the inputs must be PyTorch tensors, but are {found}s")
            # The types are declared already, so autocast must not change them.
            with torch.no_grad(), torch.autocast(tensors[0].device.type, enabled=False):
                return tuple(function(torch, *tensors, *known))

        f, callees = self._recording.fusion, self._recording.callees
        call = f.opaque(len(callees), name, operands, numbers)
        values = [
            f.opaque_result(call, k, dtype, sizes, _row_major_strides(f, sizes))
            for k, (dtype, sizes) in enumerate(results)
        ]
        callees.append(callee)
        return values


def _factors(call: Call, **given: Value) -> list[_core.Value]:
    values = [call.tensor(name, tensor) for name, tensor in given.items()]
    for name, tensor in given.items():
        if tensor.ndim == 0 and name != "bias":
            call.reject(name, "of rank 1 or more", tensor, ValueError)
        if values[0].dtype.is_encoded and not values[0].dtype.is_complex:
            call.reject(name, "of a dtype that PyTorch multiplies", tensor)
        if tensor._value.dtype != values[0].dtype:
            call.reject(name, f"of {next(iter(given))}'s dtype {values[0].dtype.name}", tensor)
    return values


def _row_major_strides(f: _core.Fusion, sizes: Sequence[_core.Value | int]) -> list[_core.Value]:
    strides = [f.constant(1, DType.int64)]
    for size in reversed(sizes):
        strides.insert(0, f.map("mul", [strides[0], f.map("max", [size, 1])]))
    return strides[1:]
