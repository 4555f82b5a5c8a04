"""The functions of the array API standard that are not elementwise. The arrays' library computes them."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any, TypeAlias

from .calling import call, delegated
from .dtypes import complex64, float32

Array: TypeAlias = Any
Axis: TypeAlias = int | Sequence[int] | None
Shape: TypeAlias = int | Sequence[int]


def _options(dtype: object, device: object, *numbers: object) -> dict[str, Any]:
    """Python's floats make arrays of float32 in every library."""
    for kind, default in ((complex, complex64), (float, float32)):
        if dtype is None and builtins.any(isinstance(x, kind) and not hasattr(x, "dtype") for x in numbers):
            dtype = default
    return {name: value for name, value in (("dtype", dtype), ("device", device)) if value is not None}


def asarray(x: Any, /, *, dtype: object = None, device: object = None, copy: bool | None = None) -> Array:
    """Gives an array as it is, or an array of a number or of nested lists."""
    return call("asarray", x, copy=copy, **_options(dtype, device, x))


def full(shape: Shape, fill_value: Any, *, dtype: object = None, device: object = None) -> Array:
    """Gives an array of one value. A float gives float32."""
    return call("full", shape, fill_value, **_options(dtype, device, fill_value))


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: object = None,
    device: object = None,
) -> Array:
    """Gives the numbers from start, or 0, up to but without stop."""
    bounds = (0, start) if stop is None else (start, stop)
    return call("arange", *bounds, step, **_options(dtype, device, *bounds, step))


def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """Sorts along an axis. This is a library call."""
    ascending = call("sort", flip(x, axis) if descending else x, axis=axis, stable=stable)
    return flip(ascending, axis) if descending else ascending


def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """Gives the positions that would sort along an axis. This is a library call."""
    ascending = call("argsort", flip(x, axis) if descending else x, axis=axis, stable=stable)
    return x.shape[axis] - 1 - flip(ascending, axis) if descending else ascending


@delegated
def zeros(shape: Shape, *, dtype: object = float32, device: object = None) -> Any:
    """Gives an array of zeros, by default of float32."""


@delegated
def ones(shape: Shape, *, dtype: object = float32, device: object = None) -> Any:
    """Gives an array of ones, by default of float32."""


@delegated
def empty(shape: Shape, *, dtype: object = float32, device: object = None) -> Any:
    """Gives an array whose values are yet to be written, by default of float32."""


@delegated
def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: object = float32, device: object = None
) -> Any:
    """Gives a matrix with ones on diagonal k, by default of float32."""


@delegated
def linspace(
    start: Any,
    stop: Any,
    /,
    num: int,
    *,
    dtype: object = float32,
    device: object = None,
    endpoint: bool = True,
) -> Any:
    """Gives evenly spaced numbers, by default of float32."""


@delegated
def full_like(x: Array, /, fill_value: Any, *, dtype: object = None, device: object = None) -> Any:
    """Gives an array of one value, with the shape and by default the type of x."""


@delegated
def zeros_like(x: Array, /, *, dtype: object = None, device: object = None) -> Any:
    """Gives zeros, with the shape and by default the type of x."""


@delegated
def ones_like(x: Array, /, *, dtype: object = None, device: object = None) -> Any:
    """Gives ones, with the shape and by default the type of x."""


@delegated
def empty_like(x: Array, /, *, dtype: object = None, device: object = None) -> Any:
    """As `empty`, with the shape and by default the type of x."""


@delegated
def from_dlpack(x: Any, /, *, device: object = None, copy: bool | None = None) -> Any:
    """Gives an array that shares the memory of a real array."""


@delegated
def meshgrid(*arrays: Array, indexing: str = "xy") -> Any:
    """Gives the coordinates of a grid, from those along each of its axes."""


@delegated
def tril(x: Array, /, k: int = 0) -> Any:
    """Zeroes what lies above diagonal k of the last two axes."""


@delegated
def triu(x: Array, /, k: int = 0) -> Any:
    """Zeroes what lies below diagonal k of the last two axes."""


@delegated
def result_type(*arrays_and_dtypes: Any) -> Any:
    """Gives the type to which these are promoted."""


@delegated
def can_cast(from_: Any, to: object, /) -> Any:
    """Tells whether promotion may turn the first type into the second."""


@delegated
def sum(x: Array, /, axis: Axis = None, *, dtype: object = None, keepdims: bool = False) -> Any:
    """Adds up along axes, by default all."""


@delegated
def prod(x: Array, /, axis: Axis = None, *, dtype: object = None, keepdims: bool = False) -> Any:
    """Multiplies along axes, by default all."""


@delegated
def mean(x: Array, /, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """Averages along axes, by default all."""


@delegated
def max(x: Array, /, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """Gives the largest values along axes, by default all."""


@delegated
def min(x: Array, /, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """Gives the smallest values along axes, by default all."""


@delegated
def any(x: Array, /, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """Tells whether some value along the axes is not zero."""


@delegated
def all(x: Array, /, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """Tells whether no value along the axes is zero."""


@delegated
def count_nonzero(x: Array, /, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """Counts the values along the axes that are not zero."""


@delegated
def argmax(x: Array, /, axis: int | None = None, *, keepdims: bool = False) -> Any:
    """Gives the position of the first largest value along an axis, or in the flattened array."""


@delegated
def argmin(x: Array, /, axis: int | None = None, *, keepdims: bool = False) -> Any:
    """Gives the position of the first smallest value along an axis, or in the flattened array."""


@delegated
def var(x: Array, /, axis: Axis = None, *, correction: float = 0, keepdims: bool = False) -> Any:
    """Gives the variance. Its divisor is the count less `correction`, where PyTorch's default is 1."""


@delegated
def std(x: Array, /, axis: Axis = None, *, correction: float = 0, keepdims: bool = False) -> Any:
    """Gives the square root of `var`."""


@delegated
def cumulative_sum(
    x: Array, /, axis: int | None = None, *, dtype: object = None, include_initial: bool = False
) -> Any:
    """Gives the running sums along an axis, after a 0 if `include_initial`."""


@delegated
def cumulative_prod(
    x: Array, /, axis: int | None = None, *, dtype: object = None, include_initial: bool = False
) -> Any:
    """Gives the running products along an axis, after a 1 if `include_initial`."""


@delegated
def diff(x: Array, /, n: int = 1, axis: int = -1, *, prepend: Array = None, append: Array = None) -> Any:
    """Gives the differences between neighbours along an axis, `n` times over."""


@delegated
def matmul(x1: Array, x2: Array, /) -> Any:
    """Gives the matrix product."""


@delegated
def tensordot(x1: Array, x2: Array, /, *, axes: int | Sequence[Sequence[int]] = 2) -> Any:
    """Multiplies, and sums over these axes of each."""


@delegated
def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Any:
    """Gives the dot products along an axis."""


@delegated
def searchsorted(x1: Array, x2: Any, /, *, side: str = "left", sorter: Array = None) -> Any:
    """Gives the places in the sorted x1 at which the values of x2 belong."""


@delegated
def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Any:
    """Tells which values of x1 are among those of x2."""


@delegated
def take(x: Array, indices: Array, /, axis: int | None = None) -> Any:
    """Picks along an axis, or in the flattened array. A negative index counts from the end."""


@delegated
def take_along_axis(x: Array, indices: Array, /, axis: int = -1) -> Any:
    """Picks along an axis, with indices of their own for each position along the other axes."""


@delegated
def reshape(x: Array, /, shape: Shape, *, copy: bool | None = None) -> Any:
    """Gives the elements, in row-major order, in another shape. One size may be -1."""


@delegated
def permute_dims(x: Array, /, axes: Sequence[int]) -> Any:
    """Gives the array with its axes in this order."""


@delegated
def matrix_transpose(x: Array, /) -> Any:
    """Swaps the last two axes."""


@delegated
def moveaxis(x: Array, source: Shape, destination: Shape, /) -> Any:
    """Moves axes to new places, and keeps the others in order."""


@delegated
def expand_dims(x: Array, /, axis: Shape = 0) -> Any:
    """Adds axes of size 1, at these places of the result."""


@delegated
def squeeze(x: Array, /, axis: Axis = None) -> Any:
    """Drops axes of size 1, by default all of them."""


@delegated
def broadcast_to(x: Array, /, shape: Shape) -> Any:
    """Repeats the array along new leading axes and those of size 1."""


@delegated
def broadcast_arrays(*arrays: Array) -> Any:
    """Gives the arrays in their common shape."""


@delegated
def broadcast_shapes(*shapes: Sequence[int]) -> Any:
    """Gives the shape to which these broadcast."""


@delegated
def flip(x: Array, /, axis: Axis = None) -> Any:
    """Reverses the order along axes, by default all."""


@delegated
def concat(arrays: Sequence[Array], /, axis: int | None = 0) -> Any:
    """Joins arrays along an axis or, with None, flattened."""


@delegated
def stack(arrays: Sequence[Array], /, axis: int = 0) -> Any:
    """Joins arrays of one shape along a new axis."""


@delegated
def unstack(x: Array, /, axis: int = 0) -> Any:
    """Splits the array along an axis, which the pieces lack."""


@delegated
def roll(x: Array, /, shift: Shape, axis: Axis = None) -> Any:
    """Rotates the elements along axes or, with None, in the flattened array."""


@delegated
def repeat(x: Array, repeats: Any, /, axis: int | None = None) -> Any:
    """Repeats each element, along an axis or in the flattened array."""


@delegated
def tile(x: Array, repetitions: Shape, /) -> Any:
    """Repeats the whole array along its last axes."""
