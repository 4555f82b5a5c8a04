"""Element types by their names in the array API standard."""

from __future__ import annotations

import builtins
from typing import Any, NamedTuple

from ..._arrays.base import DTYPES
from ..._datatype import DataType, dtype_name, smallest_normal
from ..modules import original_of


class ElementType:
    """The type of an array's elements. It equals the same type of any array library, and of `DataType`."""

    __slots__ = ("_core", "name")

    def __init__(self, name: str) -> None:
        self.name = name
        self._core = DTYPES[name]

    @property
    def dtype(self) -> Any:
        """NumPy's type. With this, NumPy, CuPy and JAX take an ElementType for one of theirs."""
        from ..._arrays.numpy import numpy_dtype

        return numpy_dtype(self._core)

    def __repr__(self) -> str:
        return f"fusewright.{self.name}"

    def __eq__(self, other: object) -> builtins.bool:
        return self is other or self.name == _name_of(other)

    def __hash__(self) -> int:
        return hash(self.name)


_BY_NAME = {name: ElementType(name) for name in DTYPES}
_PYTHON_TYPES = {"int": "int64", "float": "float64", "complex": "complex128"}

bool = _BY_NAME["bool"]
uint8 = _BY_NAME["uint8"]
uint16 = _BY_NAME["uint16"]
uint32 = _BY_NAME["uint32"]
uint64 = _BY_NAME["uint64"]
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
complex64 = _BY_NAME["complex64"]
complex128 = _BY_NAME["complex128"]


def _name_of(dtype: object) -> str:
    dtype = original_of(dtype)
    if isinstance(dtype, type):  # numpy.float32, or float
        return _PYTHON_TYPES.get(dtype.__name__, dtype.__name__.rstrip("_"))
    if isinstance(dtype, DataType):
        return dtype.value
    return str(getattr(dtype, "name", None) or dtype_name(dtype))


def element_type(dtype: Any, label: str = "dtype") -> ElementType:
    """Gives our type for any library's, or for an array's."""
    dtype = original_of(dtype)
    name = _name_of(
        dtype.dtype
        if hasattr(dtype, "ndim") and hasattr(dtype, "size") and not isinstance(dtype, type)
        else dtype
    )
    if name not in _BY_NAME:
        raise TypeError(f"{label} must be one of {', '.join(_BY_NAME)}, but is {name}")
    return _BY_NAME[name]


def isdtype(dtype: object, kind: object) -> builtins.bool:
    """Tells whether a type is of this kind, such as "integral" or "real floating", or of one in a tuple."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    core = element_type(dtype)._core
    kinds = {
        "bool": core == bool._core,
        "signed integer": core.is_signed_integer,
        "unsigned integer": core.is_integer and not core.is_signed_integer,
        "integral": core.is_integer,
        "real floating": core.is_floating,
        "complex floating": core.is_complex,
        "numeric": core != bool._core,
    }
    if isinstance(kind, str) and kind not in kinds:
        raise ValueError(f"isdtype: kind must be a dtype or one of {', '.join(kinds)}, but is {kind!r}")
    return kinds[kind] if isinstance(kind, str) else element_type(dtype) == kind


class FloatInfo(NamedTuple):
    """The limits of a floating type."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: ElementType


class IntegerInfo(NamedTuple):
    """The limits of an integer type."""

    bits: int
    max: int
    min: int
    dtype: ElementType


def finfo(dtype: object, /) -> FloatInfo:
    """Gives the limits of a floating type: `bits`, `eps`, `max`, `min` and `smallest_normal`."""
    core = element_type(dtype)._core.real_type
    if not core.is_floating:
        raise TypeError(f"finfo: dtype must be floating, but is {core.name}")
    limits = (2.0**-core.fraction_bits, core.largest, -core.largest, smallest_normal(core))
    return FloatInfo(core.bits, *limits, _BY_NAME[core.name])


def iinfo(dtype: object, /) -> IntegerInfo:
    """Gives the limits of an integer type: `bits`, `max` and `min`."""
    core = element_type(dtype)._core
    if not core.is_integer:
        raise TypeError(f"iinfo: dtype must be an integer type, but is {core.name}")
    least = -(1 << core.bits - 1) if core.is_signed_integer else 0
    return IntegerInfo(core.bits, least + (1 << core.bits) - 1, least, _BY_NAME[core.name])


class __array_namespace_info__:
    """What the array API standard lets a program ask of a namespace."""

    def capabilities(self) -> dict[str, object]:
        """No size may depend on an array's values."""
        return {"boolean indexing": False, "data-dependent shapes": False, "max dimensions": 64}

    def default_device(self) -> str:
        """Outside a fused function, new arrays are NumPy's."""
        return "cpu"

    def devices(self) -> tuple[str, ...]:
        """The `device` of any array will do, too."""
        return ("cpu",)

    def default_dtypes(self, *, device: object = None) -> dict[str, ElementType]:
        """Gives the types of new arrays."""
        return {"real floating": float32, "complex floating": complex64, "integral": int64, "indexing": int64}

    def dtypes(self, *, device: object = None, kind: object = None) -> dict[str, ElementType]:
        """Gives the standard's types of this kind, by name."""
        standard = {name: x for name, x in _BY_NAME.items() if not x._core.is_floating or x._core.bits >= 32}
        return {name: x for name, x in standard.items() if kind is None or isdtype(x, kind)}
