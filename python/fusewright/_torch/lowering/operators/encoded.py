"""The operators that kernels run on complex, uint16, uint32, uint64 and e8m0 tensors.

The other translations assume plain types, so a node with such a tensor is translated only from here.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import Node

from ...._core import DType, Value, op_apply, op_reduce
from ...nodes import tensors_of
from ..aliases import overwrites_input
from ..context import CORE_DTYPES, Context
from ..registry import ENCODED_TRANSLATIONS, TRANSLATIONS, Declined, overloads, translations_for
from .bits import readers
from .rehearsal import probe
from .terms import Term, positions
from .views import select

aten = torch.ops.aten

# These only move elements, so their ordinary translations serve every type.
_MOVERS = """clone alias detach lift_fresh_copy view _unsafe_view squeeze unsqueeze expand permute transpose t
    slice select unbind split split_with_sizes flip repeat roll cat stack slice_scatter select_scatter
    slice_backward select_backward index index_select gather zeros zeros_like new_zeros
    ones ones_like new_ones"""
# The functions of a complex number, which have the same names in ATen and in ir/definition/elementwise.cpp.
# rsqrt stays with PyTorch, which at an infinity gives NaN on a CPU and zero on a GPU.
_FUNCTIONS = "abs neg exp log sqrt reciprocal sin cos tanh"
_LEAST_E8M0 = 2.0**-127
_above_least_e8m0 = probe(lambda x: x.to(torch.float8_e8m0fnu), 1.25 * _LEAST_E8M0)


def _translates(translation: Any, *operators: Any) -> None:
    ENCODED_TRANSLATIONS.update((overload, translation) for op in operators for overload in overloads(op))


def _moved(translation: Any, context: Context, *args: Any, **kwargs: Any) -> Any:
    sources = [x for node in context.node.all_input_nodes for x in tensors_of(node)]
    if any(x.is_complex() for x in sources) and not all(x.is_complex() for x in tensors_of(context.node)):
        raise Declined  # eager mode drops the imaginary part, with a warning
    return translation(context, *args, **kwargs)


def _complex(context: Context, x: Value | complex, dtype: DType) -> Value:
    if not dtype.is_complex:
        raise Declined
    if isinstance(x, complex):
        x = context.map("make_complex", x.real, x.imag)
    return context.cast(x, dtype)


def _function(name: str, context: Context, *operands: Any) -> Value:
    dtype = operands[0].dtype if name == "abs" else context.dtype
    return op_apply(context.fusion, name, [_complex(context, x, dtype) for x in operands])


def _add(name: str, context: Context, x: Any, y: Any, alpha: Any = 1) -> Value:
    if isinstance(alpha, Value) or alpha != 1:
        y = _function("mul", context, y, alpha)
    return _function(name, context, x, y)


def _power(context: Context, x: Value, exponent: Any) -> Value:
    if isinstance(exponent, Value) or exponent not in (2, 3):  # eager mode multiplies just for these
        raise Declined
    square = _function("mul", context, x, x)
    return square if exponent == 2 else _function("mul", context, square, x)


def _parts(context: Context, z: Value) -> tuple[Term, Term]:
    if not z.dtype.is_complex:
        raise Declined
    whole = Term(context.fusion, z)
    return whole.map("real_part"), whole.map("imag_part")


def _angle(context: Context, z: Value) -> Value:
    real, imaginary = _parts(context, z)
    return imaginary.map("atan2", real).value


def _sign(context: Context, z: Value) -> Value:
    length = Term(context.fusion, _function("abs", context, z))
    return context.map("make_complex", *(length.eq(0).where(0, x / length).value for x in _parts(context, z)))


def _comparison(name: str, context: Context, x: Value, y: Any) -> Value:
    dtype = CORE_DTYPES.get(torch.result_type(context.meta(x), context.meta(y)), DType.object)
    return op_apply(context.fusion, name, [_complex(context, each, dtype) for each in (x, y)])


def _copy(context: Context, target: Value, source: Value, *_: Any) -> Any:
    if source.dtype != target.dtype and not target.dtype.is_complex:
        raise Declined
    return TRANSLATIONS[aten.copy.default](context, target, source)


def _where(context: Context, condition: Value, x: Value, y: Value) -> Value:
    return context.map(
        "where", context.cast(condition, DType.bool), *(context.cast(z, context.dtype) for z in (x, y))
    )


def _reduce(
    name: str, context: Context, x: Value, axes: Sequence[int] | None = None, keep: bool = False, **_: Any
) -> Value:
    return op_reduce(context.fusion, name, _complex(context, x, context.dtype), axes or None, keep, None)


def _cast(context: Context, x: Value, *_: Any, **__: Any) -> Value:
    if context.meta(x).device != context.result.device:
        raise Declined
    if (
        context.dtype == DType.float8_e8m0fnu != x.dtype
        and _above_least_e8m0(context.result.device) > _LEAST_E8M0
    ):
        size = abs(Term(context.fusion, x).to(DType.float32))  # this release rounds its subnormals up
        return (size > _LEAST_E8M0).where(size.map("max", 2 * _LEAST_E8M0), size).value
    return x


def _conjugate(context: Context, z: Value | complex) -> Value:
    """The gradient of a product with a Python number conjugates that number."""
    real, imaginary = _parts(context, _complex(context, z, context.dtype))
    return context.map("make_complex", real.value, (-imaginary).value)


def _polar(context: Context, length: Value, angle: Value) -> Value:
    return context.map(
        "make_complex", *(context.map("mul", length, context.map(op, angle)) for op in ("cos", "sin"))
    )


def _is_translated(node: Node) -> bool:
    return node.target in translations_for(node) or overwrites_input(node)


def _view(translation: Any, context: Context, x: Value, *_: Any) -> Value:
    """Computes a view, unless it is returned or handed to PyTorch, and so must share its base's memory."""
    if not all(map(_is_translated, readers(context.node))):
        raise Declined
    result: Value = translation(context, x)
    return result


def _as_real(context: Context, z: Value) -> Value:
    parts = (context.fusion.unsqueeze(context.map(op, z), [-1]) for op in ("real_part", "imag_part"))
    return positions(context, 2).eq(0).where(*parts).value


def _as_complex(context: Context, x: Value) -> Value:
    return context.map("make_complex", select(context, x, -1, 0), select(context, x, -1, 1))


def _as_type(context: Context, x: Value) -> Value:
    if x.dtype.storage_type != context.dtype.storage_type:
        raise Declined
    return context.fusion.reinterpret(x, context.dtype)


for _overload in (each for name in _MOVERS.split() for each in overloads(getattr(aten, name))):
    if _overload in TRANSLATIONS:
        ENCODED_TRANSLATIONS[_overload] = partial(_moved, TRANSLATIONS[_overload])
for _name in _FUNCTIONS.split():
    _translates(partial(_function, _name), getattr(aten, _name).default)
_translates(partial(_function, "mul"), aten.mul.Tensor, aten.mul.Scalar)
_translates(partial(_function, "truediv"), aten.div.Tensor, aten.div.Scalar)
_translates(partial(_add, "add"), aten.add.Tensor, aten.add.Scalar)
_translates(partial(_add, "sub"), aten.sub.Tensor, aten.sub.Scalar)
_translates(
    lambda context, x, y, alpha=1: _add("sub", context, y, x, alpha), aten.rsub.Tensor, aten.rsub.Scalar
)
_translates(_power, aten.pow.Tensor_Scalar)
_translates(_angle, aten.angle.default)
_translates(_sign, aten.sgn.default)
_translates(partial(_comparison, "eq"), aten.eq.Tensor, aten.eq.Scalar)
_translates(partial(_comparison, "ne"), aten.ne.Tensor, aten.ne.Scalar)
_translates(_copy, aten.copy.default)
_translates(_where, aten.where.self)
_translates(partial(_reduce, "sum"), aten.sum.default, aten.sum.dim_IntList)
_translates(partial(_reduce, "mean"), aten.mean.default, aten.mean.dim)
_translates(partial(_moved, _cast), aten._to_copy.default, torch.ops.prims.convert_element_type.default)
_translates(lambda context, *parts: context.map("make_complex", *parts), aten.complex.default)
_translates(_polar, aten.polar.default)
_translates(_conjugate, aten._conj_physical.default)
_translates(partial(_view, _conjugate), aten._conj.default)
_translates(partial(_view, _as_real), aten.view_as_real.default)
_translates(partial(_view, _as_complex), aten.view_as_complex.default)
_translates(partial(_view, _as_type), aten.view.dtype)
