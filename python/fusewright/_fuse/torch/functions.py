"""`fusewright.NAME` for PyTorch tensors: PyTorch's functions, under the standard's names and arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F

from ..._op_table import ARRAY_OPS
from ..numbers import Number, example, fixed, is_scalar
from ..tracing import active

_RENAMED = {"bitwise_invert": "bitwise_not", "equal": "eq", "clip": "clamp", "conj": "conj_physical"}
_CREATING = frozenset("arange asarray empty eye full linspace ones zeros".split())


def as_tensor(number: Any, like: torch.Tensor) -> torch.Tensor:
    """Gives a number as a tensor of rank 0, in the type that it would be promoted to beside `like`."""
    dtype = torch.result_type(like, example(number))
    if type(number) is not Number:
        return like.new_full((), number, dtype=dtype)
    return (like.new_ones((), dtype=torch.float64) * host_tensor(number)).to(dtype)


def host_tensor(number: Number) -> torch.Tensor:
    """Gives a float as a float64 tensor of rank 0 on the host, which kernels take by value."""
    tensor: torch.Tensor = number._frontend().operand(number)
    return tensor


def _axes(x: torch.Tensor, axis: Any) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else (axis,) if isinstance(axis, int) else tuple(axis)


def _sizes(shape: Any) -> tuple[Any, ...]:
    return tuple(shape) if isinstance(shape, Sequence) else (shape,)


def _floating(x: torch.Tensor) -> torch.Tensor:
    return x if x.is_complex() else x.to(torch.result_type(x, 1.0))


def _reduction(
    function: Callable[..., Any], prepare: Callable[[Any], Any] = lambda x: x
) -> Callable[..., Any]:
    """PyTorch would take an empty tuple for all axes."""

    def reduce(x: torch.Tensor, axis: Any, keepdims: bool, **options: Any) -> Any:
        axes = _axes(x, axis)
        if not axes:
            return function(prepare(x[None]), (0,), keepdim=False, **options)
        return function(prepare(x), axes, keepdim=keepdims, **options)

    return reduce


def _prod(x: torch.Tensor, axes: tuple[int, ...], keepdim: bool, **options: Any) -> torch.Tensor:
    for axis in sorted((axis % x.ndim for axis in axes), reverse=True):
        x = x.prod(axis, keepdim, **options)
    return x


def _cumulative(function: Callable[..., Any], identity: int) -> Callable[..., Any]:
    def scan(x: torch.Tensor, axis: int | None, include_initial: bool, **options: Any) -> Any:
        if axis is None and x.ndim > 1:
            raise ValueError(f"an array of rank {x.ndim} needs an axis")
        y = function(x, axis or 0, **options)
        return (
            F.pad(y, [0, 0] * (x.ndim - 1 - (axis or 0) % x.ndim) + [1, 0], value=identity)
            if include_initial
            else y
        )

    return scan


def _take(x: Any, indices: torch.Tensor, axis: int | None) -> Any:
    if axis is None:
        return x.flatten()[indices.long()]
    return x[(*[slice(None)] * range(x.ndim)[axis], indices.long())]


def _where(condition: Any, x1: Any, x2: Any) -> Any:
    if not torch.is_tensor(condition):
        condition = (x1 if torch.is_tensor(x1) else x2).new_full((), bool(condition))
    return torch.where(condition.bool(), x1, x2)


def _reshape(x: torch.Tensor, shape: Any, copy: bool | None = None) -> torch.Tensor:
    return x.view(shape) if copy is False else (x.clone() if copy else x).reshape(shape)


def _asarray(x: Any, copy: bool | None, **options: Any) -> Any:
    if is_scalar(x):
        return _full((), x, **options)
    tensor = torch.as_tensor(x, **options)
    return tensor.clone() if copy else tensor


def _eye(rows: int, columns: int | None = None, *, k: int, dtype: torch.dtype, device: Any = None) -> Any:
    down, across = (
        torch.arange(size, device=device) for size in (rows, rows if columns is None else columns)
    )
    return (down[:, None] + k == across).to(dtype)


def _expand_dims(x: torch.Tensor, axis: Any) -> torch.Tensor:
    places = range(x.ndim + len(_sizes(axis)))
    return functools.reduce(torch.unsqueeze, sorted(places[each] for each in _sizes(axis)), x)


def _squeeze(x: torch.Tensor, axis: Any) -> torch.Tensor:
    if axis is not None and any(x.shape[each] != 1 for each in _sizes(axis)):
        raise ValueError(f"squeeze: axis {axis} must have size 1, but the shape is {tuple(x.shape)}")
    return x.squeeze(_axes(x, axis))


def _roll(x: torch.Tensor, shift: Any, axis: Any) -> torch.Tensor:
    if axis is None:
        return x.roll(sum(_sizes(shift)))
    return x.roll((shift,) * len(_sizes(axis)) if isinstance(shift, int) else shift, axis)


def _linspace(start: Any, stop: Any, num: int, endpoint: bool, dtype: torch.dtype, device: Any = None) -> Any:
    positions, steps = torch.arange(num, dtype=torch.float64, device=device), max(num - endpoint, 1)
    return torch.where(positions == steps, stop, positions * ((stop - start) / steps) + start).to(dtype)


def _full(shape: Any, fill_value: Any, dtype: Any = None, device: Any = None) -> Any:
    if torch.is_tensor(fill_value):
        return fill_value.to(device, dtype).expand(_sizes(shape)).clone(memory_format=torch.contiguous_format)
    if type(fill_value) is Number and dtype is not None:
        return (torch.ones(_sizes(shape), dtype=torch.float64, device=device) * fill_value).to(dtype)
    return torch.full(_sizes(shape), fixed(fill_value), dtype=dtype, device=device)


def _result_type(*given: Any) -> Any:
    dtypes = [getattr(x, "dtype", x) for x in given if not is_scalar(x)]
    common = functools.reduce(torch.promote_types, dtypes)
    for number in filter(is_scalar, given):
        common = torch.result_type(torch.empty(1, dtype=common, device="meta"), example(number))
    return common


_OWN: dict[str, Callable[..., Any]] = {
    "all": _reduction(torch.all, torch.Tensor.bool),
    "any": _reduction(torch.any, torch.Tensor.bool),
    "argmax": lambda x, axis, keepdims: torch.argmax(x, axis, keepdims),
    "argmin": lambda x, axis, keepdims: torch.argmin(x, axis, keepdims),
    "argsort": lambda x, axis, stable: torch.argsort(x, dim=axis, stable=stable),
    "asarray": _asarray,
    "astype": lambda x, dtype, **options: x.to(dtype=dtype, **options),
    "broadcast_arrays": torch.broadcast_tensors,
    "broadcast_to": lambda x, shape: x.broadcast_to(_sizes(shape)),
    "can_cast": lambda from_, to: _result_type(from_, to) == to,
    "concat": lambda arrays, axis: torch.cat([x.flatten() if axis is None else x for x in arrays], axis or 0),
    "count_nonzero": _reduction(torch.sum, torch.Tensor.bool),
    "cumulative_prod": _cumulative(torch.cumprod, 1),
    "cumulative_sum": _cumulative(torch.cumsum, 0),
    "diff": lambda x, n, axis, **ends: torch.diff(x, n, axis, **ends),
    "empty": lambda shape, **options: torch.empty(shape, **options),
    "expand_dims": _expand_dims,
    "eye": _eye,
    "flip": lambda x, axis: x.flip(_axes(x, axis)),
    "full": _full,
    "full_like": lambda x, fill_value, **options: _full(
        x.shape, fill_value, **{"dtype": x.dtype, "device": x.device, **options}
    ),
    "gelu": F.gelu,
    "imag": lambda x: x.imag if x.is_complex() else torch.zeros_like(x),
    "linspace": _linspace,
    "log_softmax": lambda x, axis: _floating(x).log_softmax(axis),
    "logsumexp": _reduction(torch.logsumexp),
    "matrix_transpose": lambda x: x.mT,
    "max": _reduction(torch.amax),
    "mean": _reduction(torch.mean, _floating),
    "min": _reduction(torch.amin),
    "ones": lambda shape, **options: torch.ones(shape, **options),
    "permute_dims": lambda x, axes: x.permute(tuple(axes)),
    "positive": torch.clone,
    "prod": _reduction(_prod),
    "repeat": lambda x, repeats, axis: x.repeat_interleave(repeats, axis),
    "reshape": _reshape,
    "result_type": _result_type,
    "roll": _roll,
    "sign": lambda x: torch.where(x.isnan(), x, x.sgn()),
    "silu": lambda x: F.silu(_floating(x)),
    "softmax": lambda x, axis: _floating(x).softmax(axis),
    "sort": lambda x, axis, stable: torch.sort(x, dim=axis, stable=stable).values,
    "squeeze": _squeeze,
    "stack": lambda arrays, axis: torch.stack(list(arrays), axis),
    "std": _reduction(torch.std, _floating),
    "sum": _reduction(torch.sum),
    "take": _take,
    "take_along_axis": lambda x, indices, axis: x.take_along_dim(
        torch.where(indices < 0, indices + x.shape[axis], indices).long(), axis
    ),
    "tensordot": lambda x1, x2, axes: torch.tensordot(x1, x2, axes),
    "tile": lambda x, repetitions: x.tile(_sizes(repetitions)),
    "tril": lambda x, k: x.tril(k),
    "triu": lambda x, k: x.triu(k),
    "unstack": lambda x, axis: x.unbind(axis),
    "var": _reduction(torch.var, _floating),
    "vecdot": lambda x1, x2, axis: (x1.conj() * x2).sum(axis),
    "where": _where,
    "zeros": lambda shape, **options: torch.zeros(shape, **options),
}
# These take a number on either side.
_TAKING_NUMBERS = frozenset("add subtract multiply divide pow remainder floor_divide".split())


def call(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Calls the function."""
    frontend: Any = active()
    if name in _CREATING and frontend is not None and not any(map(torch.is_tensor, args)):
        kwargs.setdefault("device", frontend.device)
    if name == "clip" and all(x is None for x in args[1:]):
        return args[0].clone()
    tensor = next(filter(torch.is_tensor, args), None)
    if tensor is not None and name in (*ARRAY_OPS, "nextafter", "clip"):
        if name == "clip" and not any(map(torch.is_tensor, args[1:])):
            return torch.clamp(*args)
        keeps = (
            name in _TAKING_NUMBERS or name in ("equal", "not_equal") or name.startswith(("less", "greater"))
        )
        args = [
            as_tensor(x, tensor)
            if is_scalar(x) and not (keeps and (k or name in ("add", "subtract", "multiply", "divide")))
            else x
            for k, x in enumerate(args)
        ]
    return (_OWN.get(name) or getattr(torch, _RENAMED.get(name, name)))(*args, **kwargs)
