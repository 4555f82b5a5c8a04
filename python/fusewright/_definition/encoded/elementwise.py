"""Elementwise operations with an operand of an encoded type."""

from __future__ import annotations

from collections.abc import Sequence

from ... import _core
from ..._core import DType, ElementwiseRule
from ..._datatype import DataType, is_floating
from ..._terms import Term
from . import complex_math, unsigned
from .complex_math import Complex
from .values import (
    COMPLEX_TYPES,
    Encoded,
    Item,
    Result,
    cast,
    common_type,
    complex_of,
    dtype_of,
    from_parts,
    parts_of,
    plain,
)

_KEEP_TYPE = {op.name for op in _core.ELEMENTWISE_OPS if op.rule == ElementwiseRule.KEEP}


def apply(f: _core.Fusion, name: str, items: Sequence[Item]) -> Result:
    """Extends `op_apply` to every type."""
    if not any(isinstance(x, Encoded) for x in items):
        return _core.op_apply(f, name, [x for x in items if not isinstance(x, Encoded)])
    if name in ("set", "segment_set"):
        return _by_parts(f, name, [], items, dtype_of(items[0]))
    if name in ("logical_not", "logical_and", "logical_or"):
        return apply(f, name, [cast(f, x, DataType.Bool) for x in items])
    if name == "where":
        if isinstance(items[0], Encoded):
            raise TypeError(f"where: the condition must have dtype bool, but has {items[0].dtype.value}")
        return _by_parts(f, name, [items[0]], items[1:], common_type(f, items[1:]))
    dtype = common_type(f, items)
    if dtype in COMPLEX_TYPES:
        return _on_complex(f, name, items, dtype)
    if name == "threshold":
        below = parts_of(apply(f, "le", items[:2]))
        return _by_parts(f, "where", below, [items[2], items[0]], dtype_of(items[0]))
    if dtype is DataType.UInt64:
        return _on_unsigned(f, name, items)
    wide = dtype if dtype is DataType.Double or "float" not in dtype.value else DataType.Float
    result = apply(f, name, [cast(f, x, wide) for x in items])
    return cast(f, result, dtype) if name in _KEEP_TYPE else result


def as_complex(f: _core.Fusion, x: Item, dtype: DataType) -> Complex:
    """Casts to a complex type, and gives the result as terms."""
    return Complex(*(Term(f, part) for part in parts_of(cast(f, x, dtype))))


def _by_parts(
    f: _core.Fusion, name: str, leading: Sequence[_core.Value | float], items: Sequence[Item], dtype: DataType
) -> Result:
    columns = zip(*(parts_of(cast(f, x, dtype)) for x in items), strict=True)
    return from_parts(dtype, [_core.op_apply(f, name, [*leading, *column]) for column in columns])


def _on_complex(f: _core.Fusion, name: str, items: Sequence[Item], dtype: DataType) -> Result:
    if name not in complex_math.FUNCTIONS:
        raise TypeError(f"{name}: the operands must be real, but have dtype {dtype.value}")
    result = complex_math.FUNCTIONS[name](*(as_complex(f, x, dtype) for x in items))
    return result.value if isinstance(result, Term) else complex_of(result.re.value, result.im.value)


def _on_unsigned(f: _core.Fusion, name: str, items: Sequence[Item]) -> Result:
    bits = [plain(f, x, DataType.Int) for x in items]
    if name in unsigned.FUNCTIONS:
        result = unsigned.FUNCTIONS[name](*(Term(f, x) for x in bits)).value
    else:
        result = _core.op_apply(f, name, bits)
    if is_floating(result.dtype):  # so the operation wants the numbers, and not their bits
        return apply(f, name, [cast(f, x, DataType.Float) for x in items])
    return result if result.dtype == DType.bool else Encoded(DataType.UInt64, (result,))
