"""Encoded values, their promotion and their casts."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from ... import _core
from ..._core import DType
from ..._datatype import CORE_TYPES, DataType, is_floating, wide_float
from ..._terms import Term

PART_TYPES = {
    DataType.ComplexFloat: DType.float32,
    DataType.ComplexDouble: DType.float64,
    DataType.UInt64: DType.int64,
    DataType.Float8_e8m0fnu: DType.uint8,
}
COMPLEX_TYPES = (DataType.ComplexFloat, DataType.ComplexDouble)
SIGN_BIT = -(2**63)
_MANTISSA_BITS = 23  # of a float32
_HALFWAY = 1 << (_MANTISSA_BITS - 1)
_NAN_EXPONENT = 255


class Encoded(NamedTuple):
    """A tensor or scalar of an encoded type. Its parts have one shape."""

    dtype: DataType
    parts: tuple[_core.Value, ...]
    memory: _core.Value | None = None  # the input that holds it
    order: Sequence[int] | None = None  # its stride order as an output


Result: TypeAlias = _core.Value | Encoded
Item: TypeAlias = _core.Value | Encoded | float


def dtype_of(x: Item) -> DataType:
    """Gives the type of a value, or that which a Python number has as a constant."""
    if isinstance(x, Encoded):
        return x.dtype
    return DataType((x.dtype if isinstance(x, _core.Value) else _core.op_common_type([x])).name)


def parts_of(x: Result) -> tuple[_core.Value, ...]:
    """Gives what holds a value of any type."""
    return x.parts if isinstance(x, Encoded) else (x,)


def from_parts(dtype: DataType, parts: Sequence[_core.Value]) -> Result:
    """Undoes `parts_of`."""
    return Encoded(dtype, tuple(parts)) if dtype in PART_TYPES else parts[0]


def complex_of(real: _core.Value, imaginary: _core.Value) -> Encoded:
    """Pairs two floats of one shape and type."""
    return Encoded(COMPLEX_TYPES[real.dtype == DType.float64], (real, imaginary))


def common_type(f: _core.Fusion, items: Sequence[Item]) -> DataType:
    """Extends the promotion of ir/definition/operations.h. UInt64 is the widest integer."""
    stand_ins = [_stand_in(f, x) for x in items]
    common = _core.op_common_type(stand_ins)
    if any(dtype_of(x) in COMPLEX_TYPES for x in items):
        return COMPLEX_TYPES[common == DType.float64]
    peers = [
        (_tier(stand_in), dtype_of(x))
        for x, stand_in in zip(items, stand_ins, strict=True)
        if _category(_core.op_common_type([stand_in])) == _category(common)
    ]
    top = max(tier for tier, _ in peers)
    deciding = {dtype for tier, dtype in peers if tier == top}
    if DataType.UInt64 in deciding:
        return DataType.UInt64
    return deciding.pop() if len(deciding) == 1 else DataType(common.name)


def cast(f: _core.Fusion, x: Item, dtype: DataType) -> Result:
    """Converts between any two types."""
    if isinstance(x, Encoded):
        if x.dtype is dtype:
            return Encoded(dtype, x.parts)
        if x.dtype in COMPLEX_TYPES and dtype in COMPLEX_TYPES:
            return Encoded(dtype, tuple(f.cast(part, PART_TYPES[dtype]) for part in x.parts))
        x = _decode(f, x, dtype)
    if dtype in CORE_TYPES:
        return f.cast(x, CORE_TYPES[dtype])
    if dtype in COMPLEX_TYPES:
        real = f.cast(x, PART_TYPES[dtype])
        zero = f.constant(0, real.dtype) if real.is_scalar else f.full(f.sizes(real), 0, real.dtype)
        return Encoded(dtype, (real, zero))
    source = Term(f, f.cast(x, CORE_TYPES[dtype_of(x)]))
    return Encoded(dtype, ((_to_unsigned if dtype is DataType.UInt64 else _to_exponent)(source).value,))


def plain(f: _core.Fusion, x: Item, dtype: DataType) -> _core.Value:
    """Casts to a type that is not encoded."""
    return parts_of(cast(f, x, dtype))[0]


def _category(dtype: DType) -> int:
    return 2 if is_floating(dtype) else int(dtype != DType.bool)


def _tier(x: _core.Value | float) -> int:
    return 0 if not isinstance(x, _core.Value) or x.is_scalar else 1 + (x.rank > 0)


def _stand_in(f: _core.Fusion, x: Item) -> _core.Value | float:
    if not isinstance(x, Encoded):
        return x
    return f.cast(x.parts[0], DType.float32) if x.dtype is DataType.Float8_e8m0fnu else x.parts[0]


def _decode(f: _core.Fusion, x: Encoded, wanted: DataType) -> _core.Value:
    """Gives a plain value whose cast to `wanted` is that of x."""
    first = Term(f, x.parts[0])
    if x.dtype is DataType.Float8_e8m0fnu:
        return _from_exponent(first).value
    if x.dtype is DataType.UInt64:
        target = DType.float32 if wanted is DataType.Float8_e8m0fnu else PART_TYPES.get(wanted)
        target = CORE_TYPES[wanted] if target is None else target
        return _from_unsigned(first, wide_float(target)).value if is_floating(target) else first.value
    if wanted is DataType.Bool:
        return (first.ne(0) | Term(f, x.parts[1]).ne(0)).value
    _warn(f"casting {x.dtype!r} to {wanted!r} discards the imaginary part")
    return first.value


def _warn(message: str) -> None:
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("fusewright."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def _from_unsigned(bits: Term, dtype: DType) -> Term:
    # The bit that halving drops must still break a tie.
    half = bits.map("shift_right_logical", 1) | (bits & 1)
    return (bits < 0).where(half.to(dtype) * 2, bits.to(dtype))


def _to_unsigned(x: Term) -> Term:
    if not is_floating(x.dtype):
        return x.to(DType.int64)
    x = x.to(wide_float(x.dtype))
    return (x >= 2.0**63).where((x - 2.0**63).to(DType.int64) | SIGN_BIT, x.to(DType.int64))


def _from_exponent(exponent: Term) -> Term:
    wide = exponent.to(DType.int32)
    bits = wide.map("shift_left", _MANTISSA_BITS)
    # The first mantissa bit makes both 2^-127, which is subnormal, and NaN.
    bits = (wide.eq(0) | wide.eq(_NAN_EXPONENT)).where(bits | _HALFWAY, bits)
    return Term(bits.fusion, bits.fusion.reinterpret(bits.value, DType.float32))


def _to_exponent(x: Term) -> Term:
    """Rounds the magnitude to the nearest power of two, with ties going up."""
    bits = Term(x.fusion, x.fusion.reinterpret(x.to(DType.float32).value, DType.int32)) & (2**31 - 1)
    finite = bits.map("min", _NAN_EXPONENT << _MANTISSA_BITS)
    rounded = (finite + _HALFWAY).map("shift_right", _MANTISSA_BITS)
    # The lowest power is subnormal, so its tie lies a bit further down.
    return (bits < _HALFWAY + _HALFWAY // 2).where(0, rounded).to(DType.uint8)
