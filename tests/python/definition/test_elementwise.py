"""Every elementwise operation of `fd.ops`, for every type that it takes, against PyTorch."""

import operator

import numpy as np
import pytest
import torch

from definition_cases import DTYPES, INF, NAN, NARROW, Cases, datatype, sample, widened
from fusewright import DataType, FusionDefinition, _core

FLOAT_FUNCTIONS = [
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "sin", "sinh", "tan", "tanh"),
    *("exp", "exp2", "expm1", "log", "log10", "log1p", "log2"),
    *("erf", "erfc", "erfinv", "lgamma", "reciprocal", "rsqrt", "sqrt", "sigmoid"),
]
PREDICATES = ["isfinite", "isinf", "isnan", "isneginf", "isposinf", "isreal", "signbit", "logical_not"]
ORDERINGS = ["eq", "ne", "lt", "le", "gt", "ge"]
COMPARISONS = [*ORDERINGS, "logical_and", "logical_or", "logical_xor"]


def special_values(dtype):
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if dtype.is_floating_point:
        finite = [-20, -2.5, -1, -0.3, -0.0, 0, 1e-3, 0.5, 1, 1.5, 3, 20]
        return torch.tensor([-INF, *finite, INF, NAN]).to(dtype)
    info = torch.iinfo(dtype)
    return torch.tensor([info.min + 1, -7, -1, 0, 1, 2, 3, 6, info.max]).to(dtype)


def in_float64(function, *operands):
    """The function as its operands' type would give it, were it correctly rounded."""
    return function(*(x.double() for x in operands)).to(operands[0].dtype)


def unary_references(x):
    wide = widened(x)
    floating = wide if x.is_floating_point() else x.float()
    whole = not x.is_floating_point()
    references = {name: in_float64(getattr(torch, name), floating) for name in FLOAT_FUNCTIONS}
    references |= {name: getattr(torch, name)(wide) for name in PREDICATES}
    references |= dict.fromkeys(("set", "segment_set", "real"), x)
    references["erfcinv"] = in_float64(lambda y: -torch.special.ndtri(y / 2) / 2**0.5, floating)
    for name in ("ceil", "floor", "trunc", "round"):
        references[name] = x if whole else getattr(torch, name)(wide).to(x.dtype)
    for name in ("abs", "relu", "sign"):
        references[name] = x if x.dtype == torch.bool else getattr(torch, name)(wide).to(x.dtype)
    if x.dtype != torch.bool:
        references["neg"] = -wide
        references["frac"] = x - x if whole else torch.frac(wide).to(x.dtype)
    if whole:
        references["bitwise_not"] = ~x
    else:
        references["silu"] = torch.nn.functional.silu(wide).to(x.dtype)
    return references


def integer_references(a, b):
    def dividing(function):
        return torch.where(b == 0, 0, function(a, torch.where(b == 0, 1, b)))

    bits = torch.iinfo(a.dtype).bits
    counts = b.numpy().astype(np.uint64)
    unsigned = a.numpy().view(f"uint{bits}").astype(np.uint64)
    shifted = np.where(counts < bits, unsigned >> counts % np.uint64(bits), np.uint64(0))
    return {
        "div": dividing(lambda a, b: torch.div(a, b, rounding_mode="trunc")),
        "floor_divide": dividing(torch.floor_divide),
        "mod": dividing(torch.fmod),
        "fmod": dividing(torch.fmod),
        "remainder": dividing(torch.remainder),
        "logical_right_shift": torch.from_numpy(shifted.astype(a.numpy().dtype)),
    } | {
        name: getattr(torch, name)(a, b)
        for name in ("sub", "pow", "gcd", "bitwise_left_shift", "bitwise_right_shift")
    }


def binary_references(a, b):
    a, b = widened(a), widened(b)
    floats = (a, b) if a.is_floating_point() else (a.float(), b.float())
    references = {
        name: getattr(torch, name)(a, b) for name in [*COMPARISONS, "add", "mul", "minimum", "maximum"]
    }
    references |= {"truediv": torch.div(*floats)}
    for name in ("atan2", "copysign", "hypot", "logaddexp"):
        references[name] = in_float64(getattr(torch, name), *floats)
    if a.is_floating_point():
        references |= {
            name: in_float64(getattr(torch, name), a, b)
            for name in ("sub", "div", "pow", "fmod", "remainder")
        }
        references["floor_divide"] = torch.floor_divide(a, b)
        return references | {"mod": references["fmod"], "nextafter": torch.nextafter(a, b)}
    references |= {name: getattr(torch, name)(a, b) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")}
    return references if a.dtype == torch.bool else references | integer_references(a, b)


def longer_references(a, b, c):
    """Gives the name, the arguments and the result of each operation on three operands or more."""
    x, y, z = widened(a), widened(b), widened(c)
    yield "threshold", [a, 1, 0], torch.where(x <= 1, torch.zeros_like(x), x).to(a.dtype)
    yield "clamp", [a, 1, 2], x.double().clamp(1, 2).to(a.dtype)
    yield "clamp", [a, None, 1000], a
    if a.dtype == torch.bool:
        return
    yield "add_alpha", [a, b, 3], x + y * 3
    yield "sub_alpha", [a, b, 3], x - y * 3
    yield "addcmul", [a, b, c, 2], x + y * z * 2
    yield "lerp", [a, b, c], torch.lerp(x, y, z) if a.is_floating_point() else x + z * (y - x)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_operations_match_pytorch(executor, dtype):
    values = special_values(dtype)
    count = len(values)
    a, b = values[:, None].expand(count, count), values.expand(count, count)
    cases = Cases(executor)
    x, y = cases.tensor(a), cases.tensor(b)
    for name, expected in unary_references(a).items():
        result = getattr(cases.ops, name)(x)
        if name == "signbit" and dtype in NARROW:
            # Widening leaves the sign of a NaN open.
            result = cases.ops.logical_and(result, x == x)
            expected = expected & ~widened(a).isnan()
        cases.expect(result, expected)
    for name, expected in binary_references(a.contiguous(), b.contiguous()).items():
        result = getattr(cases.ops, name)(x, y)
        if name == "copysign" and dtype in NARROW:  # as for signbit
            result = cases.ops.where(y == y, result, cases.ops.abs(result))
            expected = torch.where(widened(b).isnan(), expected.abs(), expected)
        cases.expect(result, expected)
    larger = torch.where(widened(a) > widened(b), widened(a), widened(b))
    cases.expect(cases.ops.where(x > y, x, y), larger.to(dtype))
    plain = sample(3, count, count, dtype=dtype).unbind()
    handles = {id(tensor): cases.tensor(tensor) for tensor in plain}
    for name, arguments, expected in longer_references(*plain):
        operands = [handles.get(id(entry), entry) for entry in arguments]
        cases.expect(getattr(cases.ops, name)(*operands), expected)
    small = (widened(plain[0]).double().abs() % 100).to(dtype)
    handle = cases.tensor(small)
    for target in DTYPES:
        cases.expect(cases.ops.cast(handle, datatype(target)), widened(small).to(target))
    cases.check()


def test_every_operation_is_checked_and_the_rest_are_refused():
    checked = {"where"}
    every_binary = {*binary_references(*torch.ones(2, 1)), *binary_references(*torch.ones(2, 1).int())}
    for dtype in DTYPES:
        a = sample(4, dtype=dtype)
        unary, binary = unary_references(a), binary_references(a, a)
        checked |= {*unary, *binary, *(name for name, _, _ in longer_references(a, a, a))}
        fd = FusionDefinition()
        x = fd.from_pytorch(a)
        for name in {"neg", "frac", "silu", "bitwise_not", "imag"} - unary.keys():
            with pytest.raises(TypeError, match=f"{name}: .* dtype"):
                getattr(fd.ops, name)(x)
        for name in every_binary - binary.keys():
            with pytest.raises(TypeError, match=f"{name}: the operands must be"):
                getattr(fd.ops, name)(x, x)
    assert checked - {"clamp"} | {"imag", "complex"} == {op.name for op in _core.ELEMENTWISE_OPS}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64], ids=str)
def test_gelu_and_constant_powers(executor, dtype):
    a = torch.cat([torch.tensor([-30, -0.0, 0, 30, NAN]).to(dtype), sample(59, dtype=dtype) * 2])
    cases = Cases(executor)
    x = cases.tensor(a)
    for approximate in ("none", "tanh"):
        expected = torch.nn.functional.gelu(a.double(), approximate=approximate)
        cases.expect(cases.ops.gelu(x, approximate), expected.to(dtype))
    for exponent in (0, 1, 2, 3, 0.5, -0.5, -1, -2, 1.5):
        cases.expect(x**exponent, widened(a) ** exponent)
    cases.check()


def test_operators_and_scalars(executor):
    a, b = torch.tensor([-7, -1, 5, 9], dtype=torch.int32), torch.tensor([2, 3, 1, 4], dtype=torch.int32)
    cases = Cases(executor)
    x, y = cases.tensor(a), cases.tensor(b)
    for name in ["add", "sub", "mul", "pow", "and_", "or_", "xor", "lshift", "rshift", *ORDERINGS]:
        apply = getattr(operator, name)
        cases.expect(apply(x, y), apply(a, b))
        cases.expect(apply(3, y), apply(torch.tensor(3), b))
    for apply in (operator.neg, operator.abs, operator.invert):
        cases.expect(apply(x), apply(a))
    cases.expect(x / y, torch.div(a, b, rounding_mode="trunc"))
    cases.expect(x % y, torch.fmod(a, b))
    cases.expect(np.float32(0.5) * x, a.double() * 0.5)
    scale = cases.scalar(0.25, DataType.Double)
    cases.expect(x * cases.ops.exp(scale), a.double() * np.exp(0.25))
    cases.expect(x + cases.scalar(1.001, DataType.BFloat16), a + 1.0)
    cases.expect(x * cases.scalar(True, DataType.Bool) + x.size(0) * 2, a + 8)
    cases.expect(x + cases.fd.define_scalar(-INF, DataType.Half), a - INF)
    cases.check()


D = DataType


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ((D.Half, 1), (D.Half, 1), D.Float),
        ((D.Half, 1), (D.BFloat16, 1), D.Float),
        ((D.Float8_e5m2, 1), (D.Double, 1), D.Double),
        ((D.UInt8, 1), (D.Int8, 1), D.Int16),
        ((D.Int, 1), (D.Half, 1), D.Float),
        ((D.Int, 1), 1.5, D.Double),
        ((D.Bool, 1), 1.5, D.Double),
        ((D.Bool, 1), 2, D.Int),
        ((D.Int, 1), D.Float, D.Float),
        ((D.Float, 1), D.Double, D.Float),
        ((D.Float, 1), (D.Double, 0), D.Float),
        ((D.Int32, 1), (D.Double, 0), D.Double),
        ((D.Int32, 1), D.Int, D.Int32),
        ((D.Int8, 0), 300, D.Int8),
        ((D.Float, 0), (D.Double, 0), D.Double),
        (D.Int32, D.Int, D.Int),
    ],
)
def test_promotion(first, second, expected):
    fd = FusionDefinition()

    def define(kind):
        if isinstance(kind, tuple):
            return fd.define_tensor([-1] * kind[1], dtype=kind[0])
        return fd.define_scalar(kind) if isinstance(kind, DataType) else kind

    a, b = define(first), define(second)
    assert fd.ops.add(a, b).dtype() == fd.ops.add(b, a).dtype() == expected


def test_where_keeps_narrow_floats():
    fd = FusionDefinition()
    condition, half = fd.define_tensor([-1], dtype=D.Bool), fd.define_tensor([-1], dtype=D.Half)
    assert fd.ops.where(condition, half, 0.0).dtype() == D.Half
    assert fd.ops.where(condition, half, fd.ops.cast(half, D.BFloat16)).dtype() == D.Float
    assert fd.ops.where(condition, 1.0, 0.0).dtype() == D.Double
