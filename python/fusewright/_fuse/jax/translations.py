"""The meaning of JAX's primitives, in a fusion's."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np
from jax.lax import GatherScatterMode, RoundingMethod

from ... import _core
from ..._arrays.base import DTYPES
from ..._core import DType, Fusion, Value
from ..._op_table import FLOAT_FUNCTIONS

Translation = Any  # a function of the fusion, the equation and the operands


class Declined(Exception):
    """XLA keeps this equation."""


def type_of(variable: Any) -> DType:
    """Gives the fusion's type for that of a jaxpr's variable."""
    return DTYPES[variable.aval.dtype.name]


def _mapped(name: str) -> Translation:
    return lambda f, eqn, *operands: f.map(name, operands)


def _public(name: str) -> Translation:
    return lambda f, eqn, *operands: _core.op_apply(f, name, operands)


def _reduced(reducer: Any) -> Translation:
    def translate(f: Fusion, eqn: Any, x: Value) -> Value:
        if eqn.primitive.name in ("reduce_or", "reduce_and") and x.dtype != DType.bool:
            raise Declined
        return f.reduce(reducer, x, eqn.params["axes"], False)

    return translate


def _position(reducer: Any) -> Translation:
    return lambda f, eqn, x: f.reduce_pair(reducer, x, eqn.params["axes"], False)[1]


def _scanned(op: str) -> Translation:
    def translate(f: Fusion, eqn: Any, x: Value) -> Value:
        axis = eqn.params["axis"]
        flipped = [axis] * eqn.params["reverse"]
        return f.flip(f.scan(op, f.flip(x, flipped), axis), flipped)

    return translate


def _same(f: Fusion, eqn: Any, *operands: Value) -> Any:
    return operands if eqn.primitive.multiple_results else operands[0]


def _convert(f: Fusion, eqn: Any, x: Value) -> Value:
    """XLA saturates a float that an integer type cannot hold, and makes 0 of NaN."""
    dtype = type_of(eqn.outvars[0])
    if dtype.is_floating and dtype.bits == 8:
        raise Declined
    if not (x.dtype.is_floating and dtype.is_integer):
        return f.cast(x, dtype)
    x, limits = f.cast(x, x.dtype.compute_type), np.iinfo(dtype.name)
    value = f.map("where", [f.map("ne", [x, x]), 0, f.cast(x, dtype)])
    value = f.map("where", [f.map("le", [x, float(limits.min)]), int(limits.min), value])
    return f.map("where", [f.map("ge", [x, float(limits.max)]), int(limits.max), value])


def _dividing(name: str) -> Translation:
    """For an integer divisor of 0, XLA gives all bits set as the quotient and the dividend as the rest."""

    def translate(f: Fusion, eqn: Any, x: Value, y: Value) -> Value:
        value = f.map(name, [x, y])
        if not x.dtype.is_integer:
            return value
        return f.map("where", [f.map("eq", [y, 0]), f.constant(-1, x.dtype) if name == "div" else x, value])

    return translate


def _integer_pow(f: Fusion, eqn: Any, x: Value) -> Value:
    exponent, square = eqn.params["y"], f.cast(x, x.dtype.compute_type)
    factors = []
    for bit in reversed(f"{abs(exponent):b}"):
        factors += [square] * int(bit)
        square = f.map("mul", [square, square])
    product = (
        functools.reduce(lambda a, b: f.map("mul", [a, b]), factors)
        if factors
        else f.full(eqn.outvars[0].aval.shape, 1, x.dtype)
    )
    return f.map("reciprocal", [product]) if exponent < 0 else product


def _round(f: Fusion, eqn: Any, x: Value) -> Value:
    if eqn.params["rounding_method"] == RoundingMethod.TO_NEAREST_EVEN:
        return f.map("round", [x])
    whole = f.map("trunc", [x])
    is_tie = f.map("eq", [f.map("abs", [f.map("sub", [x, whole])]), 0.5])
    return f.map(
        "where",
        [is_tie, f.map("add", [whole, f.map("copysign", [f.constant(1, x.dtype), x])]), f.map("round", [x])],
    )


def _sign(f: Fusion, eqn: Any, x: Value) -> Value:
    sign = f.cast(_core.op_apply(f, "sign", [x]), x.dtype)
    return f.map("where", [f.map("gt", [f.map("abs", [x]), 0]), sign, x]) if x.dtype.is_floating else sign


def _select_n(f: Fusion, eqn: Any, which: Value, *cases: Value) -> Value:
    value = cases[0]
    for k, case in enumerate(cases[1:], 1):
        value = f.map("where", [which if which.dtype == DType.bool else f.map("ge", [which, k]), case, value])
    return value


def _broadcast_in_dim(f: Fusion, eqn: Any, x: Value) -> Value:
    return _core.op_broadcast_in_dim(f, x, eqn.params["shape"], eqn.params["broadcast_dimensions"])


def _reshape(f: Fusion, eqn: Any, x: Value) -> Value:
    order = eqn.params["dimensions"]
    return f.reshape(x if order is None else f.permute(x, order), eqn.params["new_sizes"])


def _iota(f: Fusion, eqn: Any) -> Value:
    shape, axis = eqn.params["shape"], eqn.params["dimension"]
    return _core.op_broadcast_in_dim(f, f.iota(shape[axis]), shape, [axis])


def _split(f: Fusion, eqn: Any, x: Value) -> list[Value]:
    ends = [0, *itertools.accumulate(map(int, eqn.params["sizes"]))]
    return [f.slice(x, eqn.params["axis"], start, stop) for start, stop in itertools.pairwise(ends)]


def _tile(f: Fusion, eqn: Any, x: Value) -> Value:
    wide = [size for pair in zip(eqn.params["reps"], eqn.invars[0].aval.shape, strict=True) for size in pair]
    return f.reshape(
        _core.op_broadcast_in_dim(f, x, wide, list(range(1, len(wide), 2))), eqn.outvars[0].aval.shape
    )


def _unstack(f: Fusion, eqn: Any, x: Value) -> list[Value]:
    axis = eqn.params["axis"]
    return [f.squeeze(f.slice(x, axis, k, k + 1), [axis]) for k in range(len(eqn.outvars))]


def _pad(f: Fusion, eqn: Any, x: Value, fill: Value) -> Value:
    widths = eqn.params["padding_config"]
    if any(interior or min(low, high) < 0 for low, high, interior in widths):
        raise Declined
    return f.pad(x, [int(width) for low, high, _ in reversed(widths) for width in (low, high)], fill)


def _clamped(f: Fusion, start: Value, last: int) -> Value:
    return f.map("min", [f.map("max", [f.cast(start, DType.int64), 0]), int(last)])


def _dynamic_slice(f: Fusion, eqn: Any, x: Value, *starts: Value) -> Value:
    for axis, (start, size, whole) in enumerate(
        zip(starts, eqn.params["slice_sizes"], eqn.invars[0].aval.shape, strict=True)
    ):
        if size != whole:
            x = _core.op_take(
                f, x, f.map("add", [f.iota(size), _clamped(f, start, whole - size)]), axis, False
            )
    return x


def _gather(f: Fusion, eqn: Any, x: Value, indices: Value) -> Value:
    """A window starts where an index says, moved back so that it lies inside the operand."""
    numbers, window, shape = (
        eqn.params["dimension_numbers"],
        eqn.params["slice_sizes"],
        eqn.outvars[0].aval.shape,
    )
    batch = [axis for axis in range(len(shape)) if axis not in numbers.offset_dims]
    batched = dict(zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True))
    offsets, subscripts, inside = iter(numbers.offset_dims), list[Any](), list[Value]()
    for axis, size in enumerate(eqn.invars[0].aval.shape):
        along = (
            batch[batched[axis]]
            if axis in batched
            else None
            if axis in numbers.collapsed_slice_dims
            else next(offsets)
        )
        if axis not in numbers.start_index_map:
            subscripts.append(f.constant(0, DType.int64) if along is None else along)
            continue
        column = numbers.start_index_map.index(axis)
        start = f.cast(f.squeeze(f.slice(indices, -1, column, column + 1), [-1]), DType.int64)
        start = f.unsqueeze(start, numbers.offset_dims)
        subscripts.append(_clamped(f, start, size - window[axis]))
        inside.append(f.map("eq", [start, subscripts[-1]]))
        if along is not None:
            steps = f.unsqueeze(f.iota(window[axis]), [k for k in range(len(shape)) if k != along])
            subscripts[-1] = f.map("add", [subscripts[-1], steps])
    value = f.gather(x, shape, subscripts)
    for holds in inside if eqn.params["mode"] == GatherScatterMode.FILL_OR_DROP else ():
        value = f.map("where", [holds, value, constant(f, eqn.params["fill_value"], x.dtype)])
    return value


def constant(f: Fusion, number: Any, dtype: DType) -> Value:
    """Gives a tensor of rank 0."""
    number = np.asarray(number).item()
    if isinstance(number, complex):
        return f.map(
            "make_complex", [constant(f, part, dtype.real_type) for part in (number.real, number.imag)]
        )
    return f.full([], number - 2**64 if isinstance(number, int) and number >= 2**63 else number, dtype)


_SAME_NAME = """abs add bessel_i0e bessel_i1e ceil digamma eq floor ge gt le lt max min mul ne neg shift_left
shift_right_logical sub"""
_OTHER_NAME = {
    "add_any": "add",
    "and": "bit_and",
    "complex": "make_complex",
    "erf_inv": "erfinv",
    "imag": "imag_part",
    "logistic": "sigmoid",
    "not": "bit_not",
    "or": "bit_or",
    "real": "real_part",
    "xor": "bit_xor",
}
# These compute nothing, so whatever needs their result repeats them.
VIEWS: dict[str, Translation] = {
    **dict.fromkeys(["copy", "pvary", "stop_gradient"], _same),
    "broadcast_in_dim": _broadcast_in_dim,
    "iota": _iota,
    "reshape": _reshape,
    "rev": lambda f, eqn, x: f.flip(x, eqn.params["dimensions"]),
    "slice": lambda f, eqn, x: _core.op_slice(
        f, x, *(eqn.params[k] for k in ("start_indices", "limit_indices", "strides"))
    ),
    "split": _split,
    "squeeze": lambda f, eqn, x: f.squeeze(x, eqn.params["dimensions"]),
    "transpose": lambda f, eqn, x: f.permute(x, eqn.params["permutation"]),
    "unstack": _unstack,
}
TRANSLATIONS: dict[str, Translation] = {
    **VIEWS,
    **{name: _mapped(name) for name in (*_SAME_NAME.split(), *FLOAT_FUNCTIONS)},
    **{name: _mapped(ours) for name, ours in _OTHER_NAME.items()},
    "argmax": _position("argmax"),
    "argmin": _position("argmin"),
    "clamp": lambda f, eqn, low, x, high: f.map("min", [f.map("max", [x, low]), high]),
    "concatenate": lambda f, eqn, *pieces: f.cat(pieces, eqn.params["dimension"]),
    "conj": lambda f, eqn, x: f.map(
        "make_complex", [f.map("real_part", [x]), f.map("neg", [f.map("imag_part", [x])])]
    ),
    "convert_element_type": _convert,
    "cumlogsumexp": _scanned("logaddexp"),
    "cummax": _scanned("max"),
    "cummin": _scanned("min"),
    "cumprod": _scanned("mul"),
    "cumsum": _scanned("add"),
    "div": _dividing("div"),
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "integer_pow": _integer_pow,
    "is_finite": _public("isfinite"),
    "one_minus_square": lambda f, eqn, x: f.map("mul", [f.map("add", [x, 1]), f.map("sub", [1, x])]),
    "pad": _pad,
    "pow": lambda f, eqn, x, y: f.map("pow", [x, f.cast(y, x.dtype)]),
    "reduce_and": _reduced("amin"),
    "reduce_max": _reduced("amax"),
    "reduce_min": _reduced("amin"),
    "reduce_or": _reduced("amax"),
    "reduce_prod": _reduced("prod"),
    "reduce_sum": _reduced("sum"),
    "rem": _dividing("fmod"),
    "round": _round,
    "select_n": _select_n,
    "sign": _sign,
    "square": lambda f, eqn, x: f.map("mul", [x, x]),
    "stack": lambda f, eqn, *pieces: f.cat(
        [f.unsqueeze(x, [eqn.params["axis"]]) for x in pieces], eqn.params["axis"]
    ),
    "tile": _tile,
}
