"""The element types of the definition API."""

from __future__ import annotations

import enum

from . import _core


class DataType(enum.Enum):
    """An element type, by nvFuser's name. The value is the name in PyTorch and NumPy.

    `Int` is int64, and `Index`, the type of sizes, is another name for it. `Null` means "not given".
    The complex types, `UInt64` and `Float8_e8m0fnu` are named, but no fusion takes them.
    """

    Bool = "bool"
    UInt8 = "uint8"
    Int8 = "int8"
    Int16 = "int16"
    Int32 = "int32"
    Int = "int64"
    Index = Int
    UInt64 = "uint64"
    Float8_e4m3fn = "float8_e4m3fn"
    Float8_e5m2 = "float8_e5m2"
    Float8_e8m0fnu = "float8_e8m0fnu"
    Half = "float16"
    BFloat16 = "bfloat16"
    Float = "float32"
    Double = "float64"
    ComplexFloat = "complex64"
    ComplexDouble = "complex128"
    Null = "null"

    def __repr__(self) -> str:
        return f"DataType.{self.name}"


CORE_TYPES = {
    datatype: _core.DType.__members__[datatype.value]
    for datatype in DataType
    if datatype.value in _core.DType.__members__
}


def dtype_name(dtype: object) -> str:
    """Gives the name that a PyTorch or NumPy dtype has in both libraries."""
    return str(dtype).removeprefix("torch.")
