"""Element types by their names in the array API standard, and PyTorch's rules for mixing them."""

from __future__ import annotations

import builtins
from collections.abc import Iterable
from typing import NamedTuple

from .. import _core
from .._arrays.base import DTYPES
from .._datatype import DataType, dtype_name

BOOLEAN, INTEGER, FLOATING = range(3)


class ElementType:
    """The type of a traced array's elements. It equals the same type of PyTorch, NumPy or `DataType`."""

    __slots__ = ("_category", "_core", "name")

    def __init__(self, name: str) -> None:
        self.name = name
        self._core = DTYPES[name]
        self._category = FLOATING if "float" in name else INTEGER if "int" in name else BOOLEAN

    def __repr__(self) -> str:
        return f"fusewright.{self.name}"

    def __eq__(self, other: object) -> builtins.bool:
        return self is other or self.name == _name_of(other)

    def __hash__(self) -> int:
        return hash(self.name)


_BY_NAME = {name: ElementType(name) for name in DTYPES}
_ORDER = list(_BY_NAME)
_PYTHON_TYPES = {"int": "int64", "float": "float64"}

bool = _BY_NAME["bool"]
uint8 = _BY_NAME["uint8"]
int8 = _BY_NAME["int8"]
int16 = _BY_NAME["int16"]
int32 = _BY_NAME["int32"]
int64 = _BY_NAME["int64"]
float8_e4m3fn = _BY_NAME["float8_e4m3fn"]
float8_e5m2 = _BY_NAME["float8_e5m2"]
float16 = _BY_NAME["float16"]
bfloat16 = _BY_NAME["bfloat16"]
float32 = _BY_NAME["float32"]
float64 = _BY_NAME["float64"]


def _name_of(dtype: object) -> str:
    if isinstance(dtype, type):  # numpy.float32, or float
        return _PYTHON_TYPES.get(dtype.__name__, dtype.__name__.rstrip("_"))
    if isinstance(dtype, DataType):
        return dtype.value
    return str(getattr(dtype, "name", None) or dtype_name(dtype))


def element_type(dtype: object, label: str = "dtype") -> ElementType:
    """Gives our type for any library's."""
    name = _name_of(dtype)
    if name not in _BY_NAME:
        raise TypeError(f"{label} must be one of {', '.join(_BY_NAME)}, but is {name}")
    return _BY_NAME[name]


def of_core(dtype: _core.DType) -> ElementType:
    """Gives our type for the extension's."""
    return _BY_NAME[dtype.name]


def computed_in(dtype: ElementType) -> ElementType:
    """Gives the type in which arithmetic on this one is done."""
    return float32 if dtype._category == FLOATING and dtype is not float64 else dtype


def joined(types: Iterable[ElementType]) -> ElementType:
    """Gives the smallest type that holds them all."""
    result = bool
    for dtype in types:
        low, high = sorted((result, dtype), key=lambda each: _ORDER.index(each.name))
        if low is uint8 and high is int8:
            result = int16
        else:
            result = computed_in(high) if low is not high and low._category == FLOATING else high
    return result


class FloatInfo(NamedTuple):
    """The limits of a floating type."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float


class IntegerInfo(NamedTuple):
    """The limits of an integer type."""

    bits: int
    max: int
    min: int


# Bits in all, bits of the fraction, the least exponent, and the largest value.
_FORMATS = {
    float8_e4m3fn: (8, 3, -6, 448.0),
    float8_e5m2: (8, 2, -14, 57344.0),
    float16: (16, 10, -14, 65504.0),
    bfloat16: (16, 7, -126, (2 - 2.0**-7) * 2.0**127),
    float32: (32, 23, -126, (2 - 2.0**-23) * 2.0**127),
    float64: (64, 52, -1022, (2 - 2.0**-52) * 2.0**1023),
}


def finfo(dtype: object, /) -> FloatInfo:
    """Gives the limits of a floating type: `bits`, `eps`, `max`, `min` and `smallest_normal`."""
    element = element_type(dtype)
    if element not in _FORMATS:
        raise TypeError(f"finfo: dtype must be floating, but is {element.name}")
    bits, fraction, least_exponent, largest = _FORMATS[element]
    return FloatInfo(bits, 2.0**-fraction, largest, -largest, 2.0**least_exponent)


def iinfo(dtype: object, /) -> IntegerInfo:
    """Gives the limits of an integer type: `bits`, `max` and `min`."""
    element = element_type(dtype)
    if element._category != INTEGER:
        raise TypeError(f"iinfo: dtype must be an integer type, but is {element.name}")
    bits = int(element.name.rpartition("int")[2])
    least = 0 if element is uint8 else -(1 << bits - 1)
    return IntegerInfo(bits, least + (1 << bits) - 1, least)
