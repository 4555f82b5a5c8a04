"""The element types of the definition API."""

import enum

from . import _core


class DataType(enum.Enum):
    """An element type, by nvFuser's name. The value is the name in PyTorch and NumPy.

    `Int` is int64, and `Index`, the type of sizes, is another name for it. `Null` means "not given".
    The 4-bit types are named, but no fusion takes them.
    """

    Bool = "bool"
    UInt8 = "uint8"
    Int8 = "int8"
    Int16 = "int16"
    Int32 = "int32"
    Int = "int64"
    Index = Int
    UInt16 = "uint16"
    UInt32 = "uint32"
    UInt64 = "uint64"
    Float8_e4m3fn = "float8_e4m3fn"
    Float8_e5m2 = "float8_e5m2"
    Float8_e8m0fnu = "float8_e8m0fnu"
    Float4_e2m1fn = "float4_e2m1fn"
    Float4_e2m1fn_x2 = "float4_e2m1fn_x2"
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


def smallest_normal(dtype: _core.DType) -> float:
    """Gives the least positive number of a float type that has full precision."""
    exponent_bits = dtype.real_type.bits - dtype.fraction_bits - 1
    return 2.0 ** (2 - (1 << exponent_bits - 1))


def dtype_name(dtype: object) -> str:
    """Gives the name that a PyTorch or NumPy dtype has in both libraries."""
    return str(dtype).removeprefix("torch.")
