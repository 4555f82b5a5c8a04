"""Element types by their names in the array API standard, and PyTorch's rules for mixing them."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Iterable
from typing import NamedTuple

from .. import _core
from .._arrays.base import PLAIN_DTYPES
from .._datatype import DataType, dtype_name, smallest_normal

BOOLEAN, INTEGER, FLOATING = range(3)


class ElementType:
    """The type of a traced array's elements. It equals the same type of PyTorch, NumPy or `DataType`."""

    __slots__ = ("_category", "_core", "name")

    def __init__(self, name: str) -> None:
        self.name = name
        self._core = PLAIN_DTYPES[name]
        self._category = FLOATING if self._core.is_floating else INTEGER if self._core.is_integer else BOOLEAN

    def __repr__(self) -> str:
        return f"fusewright.{self.name}"

    def __eq__(self, other: object) -> builtins.bool:
        return self is other or self.name == _name_of(other)

    def __hash__(self) -> int:
        return hash(self.name)


_BY_NAME = {name: ElementType(name) for name in PLAIN_DTYPES}
_BY_CORE = {dtype._core: dtype for dtype in _BY_NAME.values()}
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
    return _BY_CORE[dtype]


def computed_in(dtype: ElementType) -> ElementType:
    """Gives the type in which arithmetic on this one is done."""
    return _BY_CORE[dtype._core.compute_type]


def joined(types: Iterable[ElementType]) -> ElementType:
    """Gives the smallest type that holds them all."""
    return of_core(functools.reduce(_core.promote_types, (dtype._core for dtype in types), bool._core))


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


def finfo(dtype: object, /) -> FloatInfo:
    """Gives the limits of a floating type: `bits`, `eps`, `max`, `min` and `smallest_normal`."""
    core = element_type(dtype)._core
    if not core.is_floating:
        raise TypeError(f"finfo: dtype must be floating, but is {core.name}")
    return FloatInfo(core.bits, 2.0**-core.fraction_bits, core.largest, -core.largest, smallest_normal(core))


def iinfo(dtype: object, /) -> IntegerInfo:
    """Gives the limits of an integer type: `bits`, `max` and `min`."""
    core = element_type(dtype)._core
    if not core.is_integer:
        raise TypeError(f"iinfo: dtype must be an integer type, but is {core.name}")
    least = -(1 << core.bits - 1) if core.is_signed_integer else 0
    return IntegerInfo(core.bits, least + (1 << core.bits) - 1, least)
