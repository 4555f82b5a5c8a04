"""Operators whose results are defined to the bit: representations, order and integer sequences."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from backend_support import check_calls, compiled, counting

HALVES = [torch.float16, torch.bfloat16]


def assert_same(function, *arguments, fallbacks=(), **options):
    with counting() as growth:
        got = compiled(function, **options)(*arguments)
    torch.testing.assert_close(got, function(*arguments), rtol=0, atol=0, equal_nan=True)
    assert sorted(growth["fallbacks"]) == list(fallbacks)
    return growth


def all_codes(dtype, device):
    integer = torch.int16 if dtype.itemsize == 2 else torch.int8
    return torch.arange(256**dtype.itemsize, device=device).to(integer)


@pytest.mark.parametrize("dtype", [*HALVES, torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_views_of_narrow_floats_fuse_with_arithmetic(kernel_executor, dtype):
    def function(codes):
        values = (codes + 1).view(dtype).float()
        return values, values.masked_fill(values.isnan(), 0).to(dtype).view(codes.dtype) - 1

    assert assert_same(function, all_codes(dtype, kernel_executor))["launches"] <= 1


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_data_packed_in_narrow_floats_keeps_every_bit(quick_executor, dtype):
    def function(codes, packed):
        return packed[1:].view(torch.uint8) ^ 5, (codes ^ 5).view(dtype)

    codes = all_codes(dtype, quick_executor)
    with counting() as growth:
        unpacked, packed = compiled(function)(codes, codes.view(dtype))
    assert torch.equal(unpacked, codes[1:].view(torch.uint8) ^ 5)
    assert torch.equal(packed.view(torch.int16), codes ^ 5)
    assert growth["fallbacks"] == {}


def test_views_across_widths(quick_executor):
    dtypes = [torch.uint8, torch.int16, torch.int32, torch.int64]

    def function(*xs):
        views = [(x + 1).view(dtype) for x in xs for dtype in dtypes]
        return (
            [view - 1 for view in views],
            (xs[0] & 63).view(torch.float64) * 2,
            (xs[3] & 1).view(torch.bool) ^ True,
        )

    words = torch.randint(-(2**63), 2**63 - 1, (3, 4), device=quick_executor)
    assert assert_same(function, *(words.clone().view(dtype) for dtype in dtypes))["launches"] <= 6


def test_a_returned_view_shares_memory(quick_executor):
    def function(x):
        y = x + 1
        return y, y.view(torch.uint8), y.view(torch.float64)

    check_calls(function, lambda: [(torch.arange(6),)], quick_executor)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_every_narrow_float(kernel_executor, dtype):
    def function(x, goals):
        return torch.nextafter(x, goals), torch.frexp(x), [x.round(decimals=n) for n in (-2, 0, 1, 3)]

    goals = torch.tensor([[-math.inf], [0.0], [1.0], [math.nan]], dtype=dtype, device=kernel_executor)
    assert_same(function, all_codes(dtype, kernel_executor).view(dtype), goals)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_frexp_and_ldexp_past_the_range_of_a_power(kernel_executor, dtype):
    limits = torch.finfo(dtype)
    x = torch.tensor(
        [0, -1.5, limits.tiny / 8, limits.max, math.inf, math.nan], dtype=dtype, device=kernel_executor
    )
    powers = torch.tensor([[-2000], [-1100], [-160], [-1], [0], [200], [1500]], device=kernel_executor)
    assert_same(lambda x, n: (torch.frexp(x), torch.ldexp(x, n)), x.repeat(7, 1), powers)


def test_ldexp_of_integers_takes_the_type_of_the_exponent(quick_executor):
    def calls():
        return [(torch.tensor([True, False]), torch.tensor([3, -5]), torch.tensor(2.0, dtype=torch.float16))]

    check_calls(
        lambda a, b, n: (torch.ldexp(a, n), torch.ldexp(b, n), torch.ldexp(b, b)), calls, quick_executor
    )


def test_integer_linspace_and_logspace(quick_executor):
    def function():
        options = {"dtype": torch.int64, "device": quick_executor}
        cases = itertools.product([(0, 7), (-4.7, 50), (90, -3), (1, 12)], [1, 22, 34])
        spaced = [torch.linspace(*ends, count, **options) for ends, count in cases]
        return torch.cat(spaced), torch.logspace(0, 6, 13, **options), torch.logspace(9, 1, 9, 3, **options)

    assert_same(function)


def test_triangle_indices(cpu_executor):
    def function():
        cases = list(itertools.product([(0, 3), (1, 1), (3, 7), (7, 3), (40, 40)], [-9, -2, 0, 1, 5]))
        return [
            f(*sizes, offset) for f in (torch.tril_indices, torch.triu_indices) for sizes, offset in cases
        ]

    assert_same(function)


def test_windows(cpu_executor):
    def function():
        kinds = [getattr(torch, f"{kind}_window") for kind in "bartlett blackman hamming hann kaiser".split()]
        windows = [f(count, periodic) for f in kinds for count in (0, 1, 8, 9) for periodic in (True, False)]
        return (
            windows,
            torch.kaiser_window(9, False, 3.0),
            torch.hamming_window(6, True, 0.3, 0.2),
            kinds[3](5),
        )

    check_calls(function, lambda: [()], cpu_executor)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8, torch.int64], ids=str)
def test_values_by_rank(quick_executor, dtype):
    x = (torch.randn(6, 38, device=quick_executor) * 20).long().to(dtype)
    if dtype.is_floating_point:
        x[0], x[1, :30], x[2, :25], x[3, 5] = math.nan, math.inf, -math.inf, math.nan

    def function(x):
        return x.nanmedian(1).values, x.median(1).values, x.kthvalue(2, 0).values, x[4:].median()

    assert_same(function, x)


def test_median_in_kernels(kernel_executor):
    x = torch.randn(5, 70, device=kernel_executor).half()
    assert_same(lambda x: x.median(1).values, x)


def test_an_index_among_equal_values_is_pytorchs(cpu_executor):
    assert_same(lambda x: x.median(1), torch.randint(3, (4, 9)))
    long = torch.randint(3, (3, 5000)).float()
    long[1, [7, 4000]] = math.nan
    assert_same(lambda x: (x.median(1), x.nanmedian(1)), long)


def test_searches(quick_executor):
    def function(x, bounds):
        places = torch.bucketize(x, bounds[0]), torch.searchsorted(bounds, x, right=True)
        return places, torch.isin(x, bounds), torch.isin(x, 2, invert=True)

    x = torch.randint(-9, 10, (3, 20), device=quick_executor).float()
    x[0, 0] = math.nan
    assert_same(function, x, torch.randint(-7, 8, (3, 11), device=quick_executor).sort().values)


def test_rrelu(quick_executor):
    check_calls(F.rrelu, lambda: [(torch.randn(40, requires_grad=True),)], quick_executor)
    x = torch.randn(4000, device=quick_executor, requires_grad=True)
    with counting() as growth:
        y = compiled(lambda x: F.rrelu(x, 0.25, 0.75, training=True))(x)
        (slopes,) = torch.autograd.grad(y.sum(), x)
    assert growth["fallbacks"] == {}
    torch.testing.assert_close(y, x * slopes)
    drawn = slopes[x < 0]
    assert (slopes[x > 0] == 1).all() and 0.25 <= drawn.min() < 0.26 and 0.74 < drawn.max() <= 0.75
    assert abs(drawn.mean() - 0.5) < 0.02


def test_fake_quantization(quick_executor):
    def function(x, scales, zeros):
        return (
            torch.fake_quantize_per_tensor_affine(x, 0.03, 10, 0, 63),
            torch.fake_quantize_per_channel_affine(x, scales, zeros, 1, -8, 7),
        )

    def calls():
        return [
            (torch.randn(5, 3, 9, requires_grad=True), torch.rand(3) + 0.1, torch.tensor([-2, 0, 3]).int())
        ]

    check_calls(function, calls, quick_executor)


def test_rare_spellings(cpu_executor):
    def function(x, y):
        shrunk = x.clone().resize_as_(y[:2, :2])
        aten = torch.ops.aten
        return (
            shrunk,
            aten._add_relu(x, y),
            aten._stack([x, y], 1),
            aten._foreach_powsum([x, y], 3),
            aten.range(1, 4, 0.5),
        )

    check_calls(function, lambda: [(torch.randn(3, 4), torch.randn(3, 4))], cpu_executor)
