"""The ufuncs, and the other elementwise functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .... import _core
from ...._core import Fusion, Value
from ...._op_table import ARRAY_OPS
from ...numbers import Number, example, fixed_if_root, is_scalar
from ..array import Selection, Traced
from ..library_calls import refuse_real_target
from ..memory import Declined
from ..phantoms import miniature
from .registry import TAKING_SELECTIONS, rule

if TYPE_CHECKING:
    from ..frontend import Tracer

Body = Callable[..., Value]
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)


def primitive(name: str) -> Body:
    """Gives the body that is one row of ir/ops.h."""
    return lambda fusion, *operands: fusion.map(name, operands)


def _row(op: _core.ElementwiseOp) -> Body:
    return lambda fusion, *operands: op.apply(fusion, operands)


def _is_nan(f: Fusion, x: Value) -> Value:
    return f.map("ne", [x, x])


def _sign(f: Fusion, x: Value) -> Value:
    sign = f.cast(_core.op_apply(f, "sign", [x]), x.dtype)
    return f.map("where", [_is_nan(f, x), x, sign]) if x.dtype.is_floating else sign


def _remainder(f: Fusion, x: Value, y: Value) -> Value:
    rest = f.map("remainder", [x, y])
    return f.map("copysign", [rest, y]) if x.dtype.is_floating else rest


def _ignoring_nan(op: str) -> Body:
    def body(f: Fusion, x: Value, y: Value) -> Value:
        return f.map("where", [_is_nan(f, x), y, f.map("where", [_is_nan(f, y), x, f.map(op, [x, y])])])

    return body


def _conjugate(f: Fusion, x: Value) -> Value:
    if not x.dtype.is_complex:
        return f.map("copy", [x])
    return f.map("make_complex", [f.map("real_part", [x]), f.map("neg", [f.map("imag_part", [x])])])


def _rint(f: Fusion, x: Value) -> Value:
    return f.map("round", [x])


def _cbrt(f: Fusion, x: Value) -> Value:
    wide = f.cast(x, _core.DType.float64)  # a third is not exact, which float32 would show
    return f.map("copysign", [f.map("pow", [f.map("abs", [wide]), 1 / 3]), wide])


def _heaviside(f: Fusion, x: Value, at_zero: Value) -> Value:
    step = f.map("where", [_is_nan(f, x), x, f.cast(f.map("gt", [x, 0]), x.dtype)])
    return f.map("where", [f.map("eq", [x, 0]), at_zero, step])


def _of_full_floats(name: str) -> Body:
    def body(f: Fusion, *operands: Value) -> Value:
        if not (operands[0].dtype.is_floating or operands[0].dtype.is_complex) or operands[0].dtype.bits < 32:
            raise Declined
        return f.map(name, operands)

    return body


def _scaled(factor: float) -> Body:
    return lambda f, x: f.map("mul", [x, factor])


GENERATED: dict[Any, Body] = {
    getattr(np, name): _row(op)
    for name, op in ARRAY_OPS.items()
    if isinstance(getattr(np, name, None), np.ufunc)
} | {
    np.cbrt: _cbrt,
    np.conjugate: _conjugate,
    np.deg2rad: _scaled(math.pi / 180),
    np.degrees: _scaled(180 / math.pi),
    np.fabs: primitive("abs"),
    np.float_power: Fusion.power,
    np.fmax: _ignoring_nan("max"),
    np.fmin: _ignoring_nan("min"),
    np.fmod: primitive("fmod"),
    np.gcd: primitive("gcd"),
    np.heaviside: _heaviside,
    np.nextafter: _of_full_floats("nextafter"),
    np.rad2deg: _scaled(180 / math.pi),
    np.radians: _scaled(math.pi / 180),
    np.reciprocal: _of_full_floats("reciprocal"),
    np.remainder: _remainder,
    np.rint: _rint,
    np.sign: _sign,
    np.square: lambda f, x: f.map("mul", [x, x]),
}


def small(operand: Any) -> Any:
    """Gives a miniature of an array, and a number as it is."""
    if type(operand) is not Traced:
        return example(operand)
    return miniature(operand._phantom)[()] if operand._is_scalar else miniature(operand._phantom)


def operands_of(tracer: Tracer, given: Sequence[Any]) -> tuple[list[Any], Selection | None]:
    """Gives numbers and arrays. Selections by one mask become the arrays in which they lie."""
    first = next((x for x in given if type(x) is Selection), None)
    if first is None:
        return [x if is_scalar(x) else tracer.array(x) for x in given], None
    operands = [
        x if is_scalar(x) else x.with_mask_of(first) if type(x) is Selection else tracer.array(x)
        for x in given
    ]
    for x, operand in zip(given, operands, strict=True):
        if x.ndim != first.ndim if type(x) is Selection else np.ndim(operand) >= first.ndim:
            raise Declined
    return operands, first


def elementwise(
    tracer: Tracer, function: Callable[..., Any], given: Sequence[Any], body: Callable[..., Value]
) -> Any:
    """Generates `body(result's type, *operands)`, with the type and the layout that `function` gives."""
    operands, selection = operands_of(tracer, given)
    shape = np.broadcast_shapes(*(x.shape for x in operands if type(x) is Traced))
    model = function(*map(small, operands))
    if not hasattr(model, "dtype"):
        raise Declined
    try:
        value = body(model.dtype, *operands)
    except TypeError as error:  # kernels lack this operation for this type
        raise Declined from error
    if tracer.xp is not np and np.ndim(model):
        model = np.ascontiguousarray(model)
    result = tracer.fresh(value, shape, model)
    return result if selection is None else Selection(result, selection.mask)


def _loop_types(ufunc: Any, operands: Sequence[Any], options: dict[str, Any]) -> list[Any]:
    weak = [
        type(x) if type(x) in (int, float, complex) else np.asarray(x).dtype for x in map(small, operands)
    ]
    signature = (
        {"signature": (*[None] * ufunc.nin, np.dtype(options["dtype"]))} if options.get("dtype") else {}
    )
    types = list(ufunc.resolve_dtypes((*weak, None), casting="unsafe", **signature)[:-1])
    if ufunc in _COMPARISONS and types[0].kind in "iu":  # NumPy compares any Python int exactly
        limits = np.iinfo(types[0])
        if any(type(x) is int and not limits.min <= x <= limits.max for x in operands):
            types = [np.dtype(np.float64 if limits.bits < 64 else object)] * 2
    if len(set(types)) > 1:
        raise Declined
    return types


def _power(tracer: Tracer, dtype: Any, base: Any, exponent: Any) -> Value:
    exponent = fixed_if_root(exponent)
    is_constant = is_scalar(exponent) and type(exponent) is not Number and not np.iscomplexobj(exponent)
    x = tracer.value(base, dtype)
    if is_constant and exponent == -0.5 and x.dtype.is_floating:  # NumPy's `pow` ignores these two signs
        is_zero_or_infinite = tracer.fusion.map("eq", [x, tracer.fusion.map("add", [x, x])])
        x = tracer.fusion.map("where", [is_zero_or_infinite, tracer.fusion.map("abs", [x]), x])
    if is_constant and (exponent in (2, 3) or (x.dtype.is_floating and exponent in (1, 0.5, -0.5, -1, -2))):
        return tracer.fusion.power(x, int(exponent) if exponent == int(exponent) else float(exponent))
    y = tracer.value(exponent, dtype)
    if x.dtype.is_signed_integer and not is_constant and tracer.xp is np:
        y = tracer.check(y, tracer.fusion.map("ge", [y, 0]), "integers to negative powers are not allowed")
    return tracer.fusion.map("pow", [x, y])


def call(
    ufunc: Any,
    body: Body | None,
    tracer: Tracer,
    *args: Any,
    out: Any = None,
    where: Any = True,
    **options: Any,
) -> Any:
    """Is the rule for calling any ufunc. `body` generates it, if anything does."""
    if ufunc is np.divmod and out is None and where is True:
        return np.floor_divide(*args, **options), np.remainder(*args, **options)
    if body is None or options.keys() - {"dtype", "casting", "order", "subok"}:
        raise Declined

    def generate(dtype: Any, *operands: Any) -> Value:
        types = _loop_types(ufunc, operands, options)
        if ufunc is np.power:
            return _power(tracer, types[0], *operands)
        values = [tracer.value(*pair) for pair in zip(operands, types, strict=True)]
        value: Value = tracer.once((ufunc, *values), lambda: body(tracer.fusion, *values))
        return value

    result = elementwise(tracer, functools.partial(ufunc, **options), args, generate)
    target = out and out[0]
    if target is None or target is ...:
        return (
            result
            if target is None
            else tracer.fresh(result._value, result.shape, miniature(result._phantom))
        )
    if type(target) not in (Traced, Selection):
        refuse_real_target()
    (source, whole, *operands), selection = operands_of(tracer, [result, target, *args])
    if np.broadcast_shapes(source.shape, whole.shape) != whole.shape:
        raise ValueError(f"an output of shape {whole.shape} cannot hold a result of shape {source.shape}")
    ufunc(
        *map(small, operands),
        out=np.array(small(whole)) if whole.ndim or not whole._is_scalar else 0,
        **options,
    )
    if selection is not None and type(target) is not Selection:
        raise Declined
    write(tracer, whole, source, where)
    return target


def write(tracer: Tracer, target: Traced, source: Any, where: Any = True) -> None:
    """Casts and broadcasts into an array, at the places where a mask is true."""
    if type(source) is Traced:
        surplus = source.ndim - target.ndim
        source = source.reshape(source.shape[surplus:]) if surplus > 0 else source
        np.broadcast_to(source._phantom, target.shape)  # raises if it does not fit
    value = tracer.value(source, target.dtype)
    if where is not True:
        np.broadcast_to(tracer.array(where)._phantom, target.shape)
        value = tracer.fusion.map("where", [tracer.value(where, bool), value, target._value])
    is_whole = type(source) is Traced and source.shape == target.shape
    target._assign(value if is_whole else tracer.broadcast(value, target.shape))


@rule(np.ufunc.outer)
def _outer(ufunc: Any, tracer: Tracer, a: Any, b: Any) -> Any:
    a, b = tracer.array(a), tracer.array(b)
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b)


@rule(np.copyto)
def _copyto(tracer: Tracer, dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    source = src if is_scalar(src) else tracer.array(src)
    np.copyto(
        np.ones(1, dst.dtype),
        np.ones(1, source.dtype) if type(source) is Traced else example(source),
        casting,
    )
    write(tracer, dst, source, where)


@rule(np.ndarray.conj, np.ndarray.conjugate)
def _conjugate_method(tracer: Tracer, array: Traced) -> Any:
    return np.conjugate(array) if array.dtype.kind == "c" else array


@rule(np.ndarray.fill)
def _fill(tracer: Tracer, array: Traced, value: Any) -> None:
    array[...] = value if is_scalar(value) else value.reshape(())


@rule(np.where)
def _where(tracer: Tracer, condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(condition)

    def body(dtype: Any, condition: Any, x: Any, y: Any) -> Value:
        wrapped = (np.array(z).astype(dtype)[()] if type(z) is int else z for z in (x, y))
        return tracer.fusion.map(
            "where", [tracer.value(condition, bool), *(tracer.value(z, dtype) for z in wrapped)]
        )

    return elementwise(tracer, np.where, [condition, *choices], body)


@rule(np.clip)
def _clip(
    tracer: Tracer, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    given = {"max": min if a_min is None else a_min, "min": max if a_max is None else a_max}
    bounds = {op: bound for op, bound in given.items() if bound is not None}

    def model(x: Any, *limits: Any) -> Any:
        named = dict(zip(bounds, limits, strict=True))
        return np.clip(x, named.get("max"), named.get("min"))

    def body(dtype: Any, x: Any, *limits: Any) -> Value:
        value = tracer.value(x, dtype)
        for op, bound in zip(bounds, limits, strict=True):
            if type(bound) is int and dtype.kind in "iu":  # one that the type cannot reach limits nothing
                bound = sorted([np.iinfo(dtype).min, bound, np.iinfo(dtype).max])[1]
            value = tracer.fusion.map(op, [value, tracer.value(bound, dtype)])
        return value

    return elementwise(tracer, model, [a, *bounds.values()], body)


@rule(np.round, np.around)
def _round(tracer: Tracer, a: Any, decimals: int = 0) -> Any:
    def body(dtype: Any, x: Any) -> Value:
        f, value = tracer.fusion, tracer.value(x, dtype)
        if decimals == 0 or (dtype.kind in "iu" and decimals > 0):
            return value if dtype.kind in "iu" else f.map("round", [value])
        scale = tracer.literal(10.0 ** abs(decimals), dtype)
        there, back = ("mul", "div") if decimals > 0 else ("div", "mul")
        return f.map(back, [f.map("round", [f.map(there, [value, scale])]), scale])

    if type(a) is Traced and tracer.xp is np and np.round(model := small(a), decimals) is model:
        return a  # as older releases do for integers
    return elementwise(tracer, lambda x: np.round(x, decimals), [a], body)


TAKING_SELECTIONS.update([np.where, np.clip, np.round, np.around])
