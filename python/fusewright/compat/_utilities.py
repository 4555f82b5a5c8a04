"""nvFuser's module-level functions."""

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from .._datatype import DataType, dtype_name
from ._errors import raises_runtime_errors

_SCALAR_TYPES = {
    bool: DataType.Bool,
    int: DataType.Int,
    float: DataType.Double,
    complex: DataType.ComplexDouble,
}


def _release(text: object) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", str(text).partition("+")[0])]


def _by_release(compare: Callable[[Any, Any], Any]) -> Callable[[str, object], bool]:
    return lambda self, other: bool(compare(_release(self), _release(other)))


class _Version(str):
    """A string that orders by its numbers, so that 0.2.36 comes after 0.2.9."""

    __lt__ = _by_release(operator.lt)
    __le__ = _by_release(operator.le)
    __gt__ = _by_release(operator.gt)
    __ge__ = _by_release(operator.ge)


def version() -> str:
    """Gives the release of nvFuser whose API this follows."""
    return _Version("0.2.36")


def torch_dtype_to_nvfuser_dtype(dtype: Any) -> DataType:
    """Gives the DataType for a PyTorch dtype or a type of Python number."""
    try:
        return _SCALAR_TYPES.get(dtype) or DataType(dtype_name(dtype))
    except ValueError:
        raise TypeError(f"dtype must be a PyTorch dtype that DataType names, but is {dtype!r}") from None


def python_scalar_to_nvfuser_dtype(a: complex) -> DataType:
    """Gives the DataType of a Python number."""
    for kind, dtype in _SCALAR_TYPES.items():
        if isinstance(a, kind):
            return dtype
    raise TypeError(f"a must be a bool, an int, a float or a complex, but is {a!r}")


def compute_contiguity(sizes: Sequence[int], strides: Sequence[int]) -> list[bool | None]:
    """Tells for each axis whether its stride just spans the next one. Broadcast axes give None."""
    _check_lengths(sizes, strides)
    contiguity: list[bool | None] = []
    span = 1
    for size, stride in zip(reversed(sizes), reversed(strides), strict=True):
        if size == 1 or stride == 0:
            contiguity.append(None)
        else:
            contiguity.append(stride == span)
            span = size * stride
    return contiguity[::-1]


def compute_tensor_descriptor(
    sizes: Sequence[int], strides: Sequence[int]
) -> tuple[list[bool | None], list[int]]:
    """Gives the contiguity, slowest axis first, and the stride order. Expanded axes keep their places."""
    _check_lengths(sizes, strides)
    axes = range(len(sizes))
    by_stride = iter(sorted((k for k in axes if strides[k] != 0), key=lambda k: -strides[k]))
    order = [k if strides[k] == 0 else next(by_stride) for k in axes]
    contiguity = compute_contiguity([sizes[k] for k in order], [strides[k] for k in order])
    return contiguity, [len(sizes) - 1 - order.index(k) for k in axes]


@raises_runtime_errors
def _check_lengths(sizes: Sequence[int], strides: Sequence[int]) -> None:
    if len(sizes) != len(strides):
        raise ValueError(f"strides must be as many as the {len(sizes)} sizes, but are {list(strides)}")
