"""The special functions, over their whole ranges and at their edges."""

import math

import mpmath
import pytest
import torch
from backend_support import check_calls, compiled, counting

special = torch.special
UNARY = [
    *(getattr(special, f"bessel_{kind}") for kind in ("j0", "j1", "y0", "y1")),
    *(getattr(special, f"modified_bessel_{kind}") for kind in ("i0", "i1", "k0", "k1")),
    *(special.scaled_modified_bessel_k0, special.scaled_modified_bessel_k1, special.spherical_bessel_j0),
    *(special.i0e, special.i1e, special.airy_ai, special.erfcx, special.log_ndtr, special.digamma),
]
POLYNOMIALS = [getattr(special, name) for name in dir(special) if "_polynomial_" in name]
DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


def assert_accurate(functions, arguments, device, dtype, atol=0.0, wide_rtol=1e-10):
    """Compares with eager mode on the CPU in float64, which is the more accurate."""
    narrow = [x.to(dtype) for x in arguments]
    with counting() as growth:
        results = compiled(lambda *xs: [f(*xs) for f in functions])(*(x.to(device) for x in narrow))
    assert growth["fallbacks"] == {}
    rtol, floor = (4e-6, 1e-37) if dtype == torch.float32 else (wide_rtol, 1e-300)
    for k, (f, got) in enumerate(zip(functions, results, strict=True)):
        expected = f(*(x.double() for x in narrow)).to(dtype)
        torch.testing.assert_close(
            got.cpu(),
            expected,
            rtol=rtol,
            atol=max(atol * rtol, floor),
            equal_nan=True,
            msg=f"{k}: {{}}".format,
        )


def both_sides(low, high, count):
    x = torch.logspace(low, high, count, dtype=torch.float64)
    return torch.cat([x, -x])


@DTYPES
def test_functions_without_roots_keep_their_relative_accuracy(kernel_executor, dtype):
    functions = [*UNARY[4:10], special.i0e, special.i1e, special.erfcx, lambda x: special.airy_ai(x.abs())]
    edges = torch.tensor([0.0, math.inf, -math.inf, math.nan, 1e30, -1e30])
    x = torch.cat([both_sides(-30, -1, 30), both_sides(-1, 1.9, 400), both_sides(2.9, 9, 20), edges])
    assert_accurate(functions, [x], kernel_executor, dtype)


@DTYPES
def test_functions_with_roots(kernel_executor, dtype):
    functions = [special.spherical_bessel_j0, special.log_ndtr, special.digamma]
    edges = torch.tensor([0.0, -0.0, -3.0, math.inf, -math.inf, math.nan])
    assert_accurate(functions, [torch.cat([both_sides(-6, 2.2, 500), edges])], kernel_executor, dtype, atol=1)


def exactly(function, *arguments):
    """For where eager mode has only six digits, even in float64."""
    columns = [x.flatten().tolist() for x in arguments]
    values = [float(function(*point)) for point in zip(*columns, strict=True)]
    return torch.tensor(values, dtype=arguments[0].dtype).view(arguments[0].shape)


@DTYPES
def test_oscillating_functions(kernel_executor, dtype):
    x = torch.linspace(0.1, 15, 40, dtype=dtype)
    got = compiled(lambda x: [*(f(x) for f in UNARY[:4]), special.airy_ai(2 - x)])(x.to(kernel_executor))
    expected = [
        exactly(lambda x, f=f, n=n: f(n, x), x) for f in (mpmath.besselj, mpmath.bessely) for n in (0, 1)
    ]
    error = 4e-6 if dtype == torch.float32 else 1e-10
    expected.append(exactly(mpmath.airyai, 2 - x))
    torch.testing.assert_close(got, expected, rtol=error, atol=error, check_device=False)


@DTYPES
def test_polygamma(kernel_executor, dtype):
    functions = [lambda x, n=n: torch.polygamma(n, x) for n in (1, 3, 7)] + [
        lambda x: torch.polygamma(2, x.abs())
    ]
    # Eager mode's trigamma has nine digits.
    assert_accurate(functions, [both_sides(-3, 2.7, 200)], kernel_executor, dtype, wide_rtol=1e-8)


@DTYPES
def test_zeta(kernel_executor, dtype):
    s = torch.tensor([0.5, 1, 1.001, 1.5, 2, 3, 4.5, 10, 40, math.nan])
    q = torch.tensor([-20.25, -3, -0.75, 0, 1e-3, 0.5, 1, 2.5, 17, 300, 1e6, math.nan])
    assert_accurate([special.zeta], [s[:, None], q], kernel_executor, dtype)


@DTYPES
def test_incomplete_gamma(kernel_executor, dtype):
    a = torch.tensor([[1e-9], [1e-3], [0.5], [1], [3.5], [30], [900], [9999], [1e4], [1e5]], dtype=dtype)
    a, x = torch.broadcast_tensors(a, (a + a.sqrt() * torch.tensor([-5, -2, -0.5, 0, 0.1, 1.5, 6])).abs())
    got = compiled(lambda a, x: [torch.igamma(a, x), torch.igammac(a, x)])(
        a.to(kernel_executor), x.to(kernel_executor)
    )
    with mpmath.workdps(40):
        upper = exactly(lambda a, x: mpmath.gammainc(a, x, regularized=True), a, x)
        lower = exactly(lambda a, x: 1 - mpmath.gammainc(a, x, regularized=True), a, x)
    error = 2e-7 if dtype == torch.float32 else 1e-9
    torch.testing.assert_close(got, [lower, upper], rtol=error, atol=0, check_device=False)


def test_edges_of_the_incomplete_gamma(kernel_executor):
    x = torch.tensor([-1, 0, 1, math.inf])
    assert_accurate([torch.igamma, torch.igammac], [x[:, None], x], kernel_executor, torch.float32)


@DTYPES
def test_orthogonal_polynomials(kernel_executor, dtype):
    x = torch.tensor([-3.25, -1, -0.875, 0, 0.3125, 0.5, 1, 2.125])
    degree = torch.tensor([-2, -0.5, 0, 1, 2.7, 3, 8, 11])
    assert len(POLYNOMIALS) == 12
    assert_accurate(POLYNOMIALS, [x[:, None], degree], kernel_executor, dtype, atol=1)


def test_chebyshev_polynomials_of_high_degree(kernel_executor):
    functions = [f for f in POLYNOMIALS if f.__name__.startswith("special_chebyshev")]
    x, degree = torch.tensor([-1, -0.7, 0.1, 0.9, 1]), torch.tensor([64, 65, 1000, 1001])
    assert len(functions) == 4
    assert_accurate(functions, [x[:, None], degree], kernel_executor, torch.float64, atol=1)


def test_a_huge_degree_takes_no_steps_where_the_value_is_known(executor):
    degree = torch.tensor([2.0**50, 2.0**50 + 1], dtype=torch.float64)
    ends = torch.tensor([[-1.0], [1.0]])
    assert_accurate([special.legendre_polynomial_p], [ends, degree], executor, torch.float64)
    assert_accurate([special.laguerre_polynomial_l], [torch.zeros(1), degree], executor, torch.float64)


def test_gradients_of_special_functions(quick_executor):
    functions = [torch.lgamma, torch.digamma, torch.i0, special.i0e, special.i1, special.i1e, special.erfcx]
    functions += [special.log_ndtr, lambda x: torch.mvlgamma(x + 2, 3), lambda x: torch.polygamma(1, x)]
    functions += [lambda x: torch.igamma(x.detach() + 1, x), lambda x: special.zeta(x.detach() + 1, x)]

    def calls():
        return [(torch.linspace(0.25, 6, 24, dtype=torch.float64, requires_grad=True),)]

    check_calls(lambda x: [f(x) for f in functions], calls, quick_executor)
