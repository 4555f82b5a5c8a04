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
    """Operations that may be calls to PyTorch. Nothing fuses into a call, and it needs PyTorch's tensors."""

    def matmul(self, arg1: Value, arg2: Value) -> Value:
        """As `torch.matmul`. A thin product is generated."""
        call = Call(self._recording, "matmul")
        a, b = _factors(call, arg1=arg1, arg2=arg2)
        with call.composite() as f:
            left, right = f.sizes(a), f.sizes(b)
            batch = _core.op_broadcast_sizes(f, left[:-2], right[:-2])
            sizes = batch + left[-2:-1] + (right[-1:] if b.rank > 1 else [])
            return call.result(
                self._product("matmul", lambda torch, a, b: [torch.matmul(a, b)], [a, b], sizes)
            )

    def linear(self, arg1: Value, arg2: Value, bias: Value | None = None) -> Value:
        """As `torch.nn.functional.linear`, on the input arg1 and the weight arg2. A thin one is generated."""
        call = Call(self._recording, "linear")
        operands = _factors(call, arg1=arg1, arg2=arg2, **({} if bias is None else {"bias": bias}))
        if arg2.ndim > 2:
            call.reject("arg2", "of rank 1 or 2", arg2, ValueError)
        with call.composite() as f:
            x, weight, *addend = operands
            sizes = f.sizes(x)[:-1] + f.sizes(weight)[:-1]
            turned = f.permute(weight, list(reversed(range(weight.rank))))
            return call.result(self._product("linear", _linear, [*addend, x, turned], sizes))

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
            operands = [a, b, f.cast(ends, DType.int32)]
            return call.result(self._call_torch("_grouped_mm", _grouped_mm, operands, [(a.dtype, sizes)])[0])

    def _product(
        self,
        name: str,
        function: Callable[..., Sequence[Any]],
        operands: list[_core.Value],
        sizes: Sequence[Any],
    ) -> _core.Value:
        """Records the product of the last two operands, plus any that comes before them."""
        return self._call_torch(name, function, operands, [(operands[0].dtype, sizes)], is_product=True)[0]

    def _call_torch(
        self,
        name: str,
        function: Callable[..., Sequence[Any]],
        operands: Sequence[_core.Value],
        results: Sequence[tuple[DType, Sequence[_core.Value | int]]],
        numbers: Sequence[_core.Value | float] = (),
        is_product: bool = False,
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
        call = f.opaque(len(callees), name, operands, numbers, is_product)
        values = [
            f.opaque_result(call, k, dtype, sizes, _row_major_strides(f, sizes))
            for k, (dtype, sizes) in enumerate(results)
        ]
        callees.append(callee)
        return values


def _linear(torch: Any, *operands: Any) -> list[Any]:
    *bias, x, turned = operands
    return [torch.nn.functional.linear(x, turned.t(), *bias)]


def _grouped_mm(torch: Any, *operands: Any) -> list[Any]:
    return [torch.ops.aten._grouped_mm(*operands)]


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
