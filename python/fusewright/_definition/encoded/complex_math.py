"""Complex arithmetic, as formulas on real terms. Branch cuts follow the sign of zero, as in C99."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

from ..._core import DType
from ..._terms import Like, Term

_LARGE_EXPONENT = 64  # from here on, exp alone may overflow where its product with a cosine does not
_FAR = 2.0**28  # from here on, z^2 + 1 rounds to z^2
_FLAT_TANH = 20  # from here on, tanh rounds to 1


class Complex:
    """Two floats of one type."""

    def __init__(self, re: Term, im: Term) -> None:
        self.re = re
        self.im = im

    def __neg__(self) -> Complex:
        return Complex(-self.re, -self.im)

    def __abs__(self) -> Term:
        return self.re.map("hypot", self.im)

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.re - other.re, self.im - other.im)

    def __mul__(self, other: Complex) -> Complex:
        return Complex(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)

    def __truediv__(self, other: Complex) -> Complex:
        # Smith's method, which squares nothing.
        is_wide = abs(other.re) >= abs(other.im)
        top, bottom = (
            choose(is_wide, self, self.times_minus_i()),
            choose(is_wide, other, other.times_minus_i()),
        )
        ratio = bottom.im / bottom.re
        divisor = bottom.im.fma(ratio, bottom.re)
        quotient = Complex(top.im.fma(ratio, top.re) / divisor, top.re.fma(-ratio, top.im) / divisor)
        return choose(other.is_zero(), self.scaled(math.inf), quotient)

    def scaled(self, factor: Like) -> Complex:
        """Multiplies by a real."""
        return Complex(self.re * factor, self.im * factor)

    def plus(self, addend: Like) -> Complex:
        """Adds a real."""
        return Complex(self.re + addend, self.im)

    def times_i(self) -> Complex:
        """Turns a quarter to the left."""
        return Complex(-self.im, self.re)

    def times_minus_i(self) -> Complex:
        """Turns a quarter to the right."""
        return Complex(self.im, -self.re)

    def to(self, dtype: DType) -> Complex:
        """Casts both parts."""
        return Complex(self.re.to(dtype), self.im.to(dtype))

    def constant(self, real: float) -> Complex:
        """Gives a scalar of this type."""
        f = self.re.fusion
        return Complex(Term(f, f.constant(real, self.re.dtype)), Term(f, f.constant(0, self.re.dtype)))

    def is_zero(self) -> Term:
        """Marks zeros of any sign."""
        return self.re.eq(0) & self.im.eq(0)


def choose(condition: Term, chosen: Complex, otherwise: Complex) -> Complex:
    """Chooses both parts by one condition."""
    return Complex(condition.where(chosen.re, otherwise.re), condition.where(chosen.im, otherwise.im))


def _is_infinite(x: Term) -> Term:
    return abs(x).eq(math.inf)


def _times(factor: Term, other: Term) -> Term:
    """Multiplies, but a factor of zero beats infinity and NaN."""
    return factor.eq(0).where(factor * factor.apply("copysign", 1, other), factor * other)


def _exp(z: Complex) -> Complex:
    is_large = z.re > _LARGE_EXPONENT
    first = is_large.where(z.re * 0.5, z.re).map("exp")
    second = is_large.where(first, 1)
    re, im = (z.re.eq(-math.inf).where(0, z.im).map(op) for op in ("cos", "sin"))
    return Complex(re * first * second, _times(_times(im, first), second))


def _expm1(z: Complex) -> Complex:
    half_sine, whole = (z.im * 0.5).map("sin"), _exp(z)
    near_zero = z.re.map("expm1") * z.im.map("cos") - 2 * half_sine * half_sine
    return Complex((abs(z.re) < 1).where(near_zero, whole.re - 1), whole.im)


def _log(z: Complex) -> Complex:
    large, small = abs(z.re).map("max", abs(z.im)), abs(z.re).map("min", abs(z.im))
    near_one = (large - 1).fma(large + 1, small * small).map("log1p") * 0.5
    magnitude = ((large > 0.5) & (large < 2)).where(near_one, abs(z).map("log"))
    return Complex(magnitude, z.im.map("atan2", z.re))


def _log1p(z: Complex) -> Complex:
    whole = _log(z.plus(1))
    near_zero = z.re.fma(z.re + 2, z.im * z.im).map("log1p") * 0.5
    return Complex((abs(z) < 0.5).where(near_zero, whole.re), whole.im)


def _sqrt(z: Complex) -> Complex:
    # Halving first keeps the largest floats from overflowing, but would lose the smallest.
    length = abs(z)
    mean = (length > 1).where(abs(z.re) * 0.5 + abs(z.scaled(0.5)), (abs(z.re) + length) * 0.5)
    large = mean.map("sqrt")
    small = z.is_zero().where(0, abs(z.im) / (large * 2))
    large, small = (_is_infinite(z.im).where(math.inf, x) for x in (large, small))
    is_left = z.re < 0
    return Complex(is_left.where(small, large), is_left.where(large, small).map("copysign", z.im))


def _sinh(z: Complex) -> Complex:
    return Complex(_times(z.re.map("sinh"), z.im.map("cos")), _times(z.im.map("sin"), z.re.map("cosh")))


def _cosh(z: Complex) -> Complex:
    sine, sinh = z.im.map("sin"), z.re.map("sinh")
    return Complex(
        z.re.map("cosh") * z.im.map("cos"), sinh.eq(0).where(_times(sinh, sine), _times(sine, sinh))
    )


# This and the inverse functions are in Kahan's forms, which neither cancel nor overflow early.
def _tanh(z: Complex) -> Complex:
    tangent, sinh = z.im.map("tan"), z.re.map("sinh")
    secant_squared = tangent.fma(tangent, 1)
    divisor = (secant_squared * sinh).fma(sinh, 1)
    near = Complex(secant_squared * sinh.fma(sinh, 1).map("sqrt") * sinh / divisor, tangent / divisor)
    decay = (abs(z.re) * -2).map("exp")
    far = Complex(z.re.apply("copysign", 1, z.re), _times(decay, 4 * tangent / secant_squared))
    return choose(abs(z.re) > _FLAT_TANH, far, near)


def _far_out(z: Complex) -> tuple[Term, Term]:
    """Marks where the inverse functions are a logarithm and an angle, and gives log(2 |z|)."""
    half = abs(z.scaled(0.5))
    return half > _FAR, half.map("log") + math.log(4)


def _asin(z: Complex) -> Complex:
    a, b, (is_far, height) = _sqrt((-z).plus(1)), _sqrt(z.plus(1)), _far_out(z)
    near = Complex(z.re.map("atan2", a.re * b.re - a.im * b.im), (a.re * b.im - a.im * b.re).map("asinh"))
    return choose(is_far, Complex(z.re.map("atan2", abs(z.im)), height.map("copysign", z.im)), near)


def _acosh(z: Complex) -> Complex:
    a, b, (is_far, height) = _sqrt(z.plus(-1)), _sqrt(z.plus(1)), _far_out(z)
    near = Complex((a.re * b.re + a.im * b.im).map("asinh"), 2 * a.im.map("atan2", b.re))
    return choose(is_far, Complex(height, z.im.map("atan2", z.re)), near)


def _acos(z: Complex) -> Complex:
    turned = _acosh(z)
    return Complex(abs(turned.im), -turned.re.map("copysign", z.im))


def _atanh(z: Complex) -> Complex:
    x = abs(z.re)
    distance = (1 - x).map("hypot", z.im)
    re = _is_infinite(distance).where(0, (x / distance * 4 / distance).map("log1p") * 0.25)
    angle = (2 * z.im).map("atan2", (1 - x) * (1 + x) - z.im * z.im)
    angle = (_is_infinite(distance) & ~z.im.is_nan()).where(x.apply("copysign", math.pi, z.im), angle)
    return Complex(re.map("copysign", z.re), angle * 0.5)


def _reciprocal(z: Complex) -> Complex:
    return z.constant(1) / z


def _sigmoid(z: Complex) -> Complex:
    is_left = z.re < 0
    small = _exp(choose(is_left, z, -z))
    return choose(is_left, small, z.constant(1)) / small.plus(1)


def _sign(z: Complex) -> Complex:
    length = abs(z)
    return choose(z.is_zero(), z.constant(0), Complex(z.re / length, z.im / length))


def _power(base: Complex, exponent: Complex) -> Complex:
    if exponent.im.value.constant == 0 and exponent.re.value.constant in _SMALL_POWERS:
        return _SMALL_POWERS[exponent.re.value.constant](base)
    # The exponential magnifies the logarithm's rounding, so that is done in float64.
    general = _exp(exponent.to(DType.float64) * _log(base.to(DType.float64))).to(base.re.dtype)
    general = choose(base.is_zero() & (exponent.re > 0), base.constant(0), general)
    return choose(exponent.is_zero(), base.constant(1), general)


def _lerp(start: Complex, end: Complex, weight: Complex) -> Complex:
    near_start = abs(weight) < 0.5
    return choose(near_start, start, end) + choose(near_start, weight, weight.plus(-1)) * (end - start)


def _turned(function: Callable[[Complex], Complex]) -> Callable[[Complex], Complex]:
    """Gives -i f(iz), which turns a hyperbolic function into a circular one, and back."""
    return lambda z: function(z.times_i()).times_minus_i()


Combine: TypeAlias = Callable[[Term], Term]


def product(z: Complex, multiply: Combine, add: Combine) -> Complex:
    """Multiplies many numbers, as lengths and angles. Quarter turns are counted apart, and stay exact."""
    wide = z.to(DType.float64)
    is_upright = abs(wide.im) > abs(wide.re)
    flat = choose(is_upright, wide.times_minus_i(), wide)
    turns = add(is_upright.to(DType.int64) + 2 * (flat.re < 0).to(DType.int64))
    angle = add(flat.re.eq(0).where(0, (flat.im / flat.re).map("atan")))
    length = multiply(abs(wide))
    result = Complex(length * angle.map("cos"), _times(angle.map("sin"), length))
    result = choose((turns & 1).ne(0), result.times_i(), result)
    return choose((turns & 2).ne(0), -result, result).to(z.re.dtype)


_SMALL_POWERS: dict[float | None, Callable[[Complex], Complex]] = {
    1: lambda z: z,
    2: lambda z: z * z,
    3: lambda z: z * z * z,
    0.5: _sqrt,
    -0.5: lambda z: _reciprocal(_sqrt(z)),
    -1: _reciprocal,
    -2: lambda z: _reciprocal(z * z),
}

# By their names in `fd.ops`.
FUNCTIONS: dict[str, Callable[..., Complex | Term]] = {
    "abs": abs,
    "acos": _acos,
    "acosh": _acosh,
    "add": Complex.__add__,
    "add_alpha": lambda a, b, alpha: a + b * alpha,
    "addcmul": lambda a, b, c, scale: a + b * c * scale,
    "asin": _asin,
    "asinh": _turned(_asin),
    "atan": _turned(_atanh),
    "atanh": _atanh,
    "cos": lambda z: _cosh(z.times_i()),
    "cosh": _cosh,
    "div": Complex.__truediv__,
    "eq": lambda a, b: a.re.eq(b.re) & a.im.eq(b.im),
    "exp": _exp,
    "exp2": lambda z: _exp(z.to(DType.float64).scaled(math.log(2))).to(z.re.dtype),
    "expm1": _expm1,
    "imag": lambda z: z.im,
    "isfinite": lambda z: (abs(z.re) < math.inf) & (abs(z.im) < math.inf),
    "isinf": lambda z: _is_infinite(z.re) | _is_infinite(z.im),
    "isnan": lambda z: z.re.is_nan() | z.im.is_nan(),
    "isreal": lambda z: z.im.eq(0),
    "lerp": _lerp,
    "log": _log,
    "log10": lambda z: _log(z).scaled(1 / math.log(10)),
    "log1p": _log1p,
    "log2": lambda z: _log(z).scaled(1 / math.log(2)),
    "mul": Complex.__mul__,
    "ne": lambda a, b: a.re.ne(b.re) | a.im.ne(b.im),
    "neg": Complex.__neg__,
    "pow": _power,
    "real": lambda z: z.re,
    "reciprocal": _reciprocal,
    "rsqrt": _SMALL_POWERS[-0.5],
    "sigmoid": _sigmoid,
    "sign": _sign,
    "silu": lambda z: z * _sigmoid(z),
    "sin": _turned(_sinh),
    "sinh": _sinh,
    "sqrt": _sqrt,
    "sub": Complex.__sub__,
    "sub_alpha": lambda a, b, alpha: a - b * alpha,
    "tan": _turned(_tanh),
    "tanh": _tanh,
    "truediv": Complex.__truediv__,
}
