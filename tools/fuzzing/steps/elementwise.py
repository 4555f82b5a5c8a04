"""Steps that work on each element alone."""

import math

from ..primitives import FLOATS, OPS, WIDE_FLOATS, Op
from ..writer import SMALL, UNBOUNDED, Tensor, Writer, type_code
from .basics import as_one_of, step, wide_and_small

# Of a result's natural size. A lost or repeated term moves a float64 result by far more.
RELATIVE_ERROR = {"float32": 2e-5, "float64": 1e-12}
# No approximate function of small whole numbers, times this, lies near the middle between two integers.
QUANTUM = 3.7313


def _bound_of(op: str, dtype: str, bounds: list[float]) -> float:
    if dtype not in FLOATS or UNBOUNDED in bounds:
        return 1 if dtype == "bool" else UNBOUNDED
    if op in ("copy", "neg", "abs", "min", "max", "where"):
        return max(bounds)
    slack = 1 if dtype in WIDE_FLOATS else 1.25
    return slack * {"add": sum(bounds), "sub": sum(bounds), "mul": math.prod(bounds)}.get(op, UNBOUNDED)


def _apply(w: Writer, op: Op, operands: list[Tensor]) -> Tensor:
    x, shape = operands[-1], w.broadcast(*(operand.shape for operand in operands))
    if op.name in ("signbit", "copysign"):
        operands = [*operands[:-1], w.without_nan(x)]
    dtype = "bool" if op.rule == "Predicate" else x.dtype
    bound = _bound_of(op.name, dtype, [operand.bound for operand in operands])
    return w.derive(x, "map", op.name, operands, dtype=dtype, shape=shape, bound=bound)


def combined(w: Writer, x: Tensor, y: Tensor) -> Tensor:
    if x.error or y.error:
        x, y = (x, y) if x.error else (y, x)
        y = y if y.error else w.tamed(w.cast(y, x.dtype))
        error = x.error + y.error + RELATIVE_ERROR[x.dtype] * SMALL
        return w.map("add", x, y, shape=w.broadcast(x.shape, y.shape), error=error)
    op = OPS[w.random.choice(["add", "add", "sub", "mul", "max"])]
    x = as_one_of(w, x, op.types)
    return _apply(w, op, [x, w.cast(y, x.dtype)])


@step(3, least_rank=0, takes_inexact=True)
def arithmetic(w: Writer, x: Tensor) -> Tensor:
    return combined(w, x, w.partner(x))


@step(3, least_rank=0)
def any_operation(w: Writer, x: Tensor) -> Tensor:
    op = w.random.choice(list(OPS.values()))
    x = as_one_of(w, x, op.types)
    if op.is_exact(x.dtype):
        operands = [x, *(w.partner(x) for _ in range(op.arity - 1))]
        w.random.shuffle(operands)
        if op.rule == "Select":
            operands[0] = w.cast(operands[0], "bool")
        return _apply(w, op, operands)
    x = wide_and_small(w, x)
    y = _apply(w, op, [x, *(w.tamed(w.partner(x)) for _ in range(op.arity - 1))])
    clamped = w.map("max", w.map("min", w.map("mul", y, QUANTUM), 99), -99)
    return w.map("add", w.map("round", clamped), 0, bound=99)


@step(1.5, least_rank=0)
def cast(w: Writer, x: Tensor) -> Tensor:
    return w.cast(x, w.any_type())


@step(0.3, least_rank=0)
def reinterpret(w: Writer, x: Tensor) -> Tensor:
    twins = {"int32": "float32", "float32": "int32", "int64": "float64", "float64": "int64"}
    x = w.without_nan(as_one_of(w, x, list(twins)))
    return w.derive(x, "reinterpret", x, type_code(twins[x.dtype]), dtype=twins[x.dtype], bound=UNBOUNDED)
