"""Divisions, sigmoids and powers in fewer instructions than the general ones, with their values."""

import re

import pytest
import torch

from fusewright._core import DType
from tile_cases import executor_of
from traced_kernels import check, whole

EVERY = torch.arange(-(1 << 15), 1 << 15).short().view(torch.bfloat16)
# Each way of scaling, on both sides of its limit, and divisors that leave ties among the subnormals.
SOME = [0.0, -0.0, 2**-133, 3 * 2**-130, 1.5 * 2**-65, 2**-64, -0.9, 6, 14, 2**64, 1.5 * 2**64, 1.75 * 2**127]


def divided_by_largest(f, x, y):
    largest = f.cast(f.reduce("amax", f.cast(y, DType.float32), [1], True), y.dtype)
    return [f.cast(f.map("div", [f.cast(x, DType.float32), f.cast(largest, DType.float32)]), x.dtype)]


def executor_for(x, y):
    executor = executor_of(divided_by_largest, [x, y])
    return executor, any("op_fma(" in kernel.source for kernel in executor.plan([x, y]).kernels)


def check_every_dividend(divisors):
    x = EVERY.to(divisors.device).view(-1, 1024).repeat(len(divisors), 1)
    y = divisors.repeat_interleave(len(EVERY)).view_as(x)
    executor, corrects = executor_for(x, y)
    assert not corrects
    (got,), expected = executor.execute([x, y]), x / y
    assert ((got.view(torch.int16) == expected.view(torch.int16)) | (got.isnan() & expected.isnan())).all()


def test_some_divisors(kernel_executor):
    check_every_dividend(torch.tensor([*SOME, torch.inf, torch.nan], device=kernel_executor).bfloat16())


def test_every_divisor(cuda):
    for divisors in EVERY.to(cuda).split(1024):
        check_every_dividend(divisors)


@pytest.mark.parametrize(
    "dtypes",
    [(torch.bfloat16, torch.float32), (torch.bfloat16, torch.float16), (torch.float16,) * 2],
    ids=str,
)
def test_other_types_correct_the_product(dtypes):
    _, corrects = executor_for(*(torch.empty(64, 1024, dtype=dtype, device="meta") for dtype in dtypes))
    assert corrects


SPECIAL = [0.0, -0.0, torch.inf, -torch.inf, torch.nan, 1e-45, -3e-39, 2**-126, 1, -3, 2**127, 3.4028234e38]


def any_floats(count, seed):
    bits = torch.randint(-(2**31), 2**31, (count,), generator=torch.Generator().manual_seed(seed))
    return torch.cat((torch.tensor(SPECIAL), bits.int().view(torch.float32)))[:count]


@pytest.mark.parametrize("by_column", [False, True], ids=["by row", "by column"])
def test_a_shared_float32_divisor_gives_the_bits_of_a_division(kernel_executor, by_column):
    rows, columns = (64, 512) if kernel_executor == "cpu" else (8192, 8192)
    divisors = torch.cat(
        (any_floats(rows // 2, 1), 1 + torch.rand(rows // 2 - 1), torch.tensor([2 - 2**-23]))
    )
    x = any_floats(columns, 2).repeat(rows, 1).to(kernel_executor)
    y = divisors[:, None].to(kernel_executor)
    if by_column:
        x, y = x.T.contiguous(), y.T
    executor = executor_of(lambda f, x, y: [f.map("div", [x, y])], [x, y])
    assert "op_div(" not in executor.plan([x, y]).kernels[0].source
    (got,), expected = executor.execute([x, y]), x / y
    places = (got.view(torch.int32) - expected.view(torch.int32)).abs()
    allowed = 2 * ((expected.abs() < 2**-100) & (x != 0) & y.isfinite())
    assert ((places <= allowed) | (got.isnan() & expected.isnan())).all()


def test_every_fraction_of_a_shared_divisor(cuda):
    y = (torch.arange(1 << 23, dtype=torch.int32, device=cuda) + (127 << 23)).view(torch.float32)[:, None]
    x = torch.cat((torch.ones_like(y), 1 + torch.rand(len(y), 7, device=cuda)), 1)
    (got,) = executor_of(lambda f, x, y: [f.map("div", [x, y])], [x, y]).execute([x, y])
    assert torch.equal(got, x / y)


@pytest.mark.parametrize("adds_if_true", [False, True])
def test_a_choice_of_a_sum_or_a_difference_is_one_fma(kernel_executor, adds_if_true):
    def body(f, condition, a, b):
        choices = [f.map("add", [b, a]), f.map("sub", [a, b])]
        return [f.map("where", [condition, *(choices if adds_if_true else choices[::-1])])]

    a, b = torch.cartesian_prod(any_floats(32, 4), any_floats(32, 5)).repeat(2, 1).T.to(kernel_executor)
    inputs = [torch.arange(len(a), device=kernel_executor) < len(a) // 2, a, b]
    executor = executor_of(body, inputs)
    assert "op_sub(" not in executor.plan(inputs).kernels[0].source
    (got,), expected = executor.execute(inputs), torch.where(inputs[0] == adds_if_true, a + b, a - b)
    assert ((got.view(torch.int32) == expected.view(torch.int32)) | (got.isnan() & expected.isnan())).all()


def test_a_shared_divisor_overflows_only_where_a_division_does(kernel_executor):
    y = torch.cat((torch.tensor([float.fromhex("0x1.dcf94cp-1")]), 0.5 + torch.rand(255) / 2))[:, None]
    x = (y.double() * 2.0**128).float().view(torch.int32) + torch.arange(-6, 2, dtype=torch.int32)
    x = torch.cat((x.view(torch.float32), -x.view(torch.float32)), 1)
    inputs = [x.to(kernel_executor), y.to(kernel_executor)]
    (got,) = executor_of(lambda f, x, y: [f.map("div", [x, y])], inputs).execute(inputs)
    assert (x / y == torch.finfo(torch.float32).max).any()
    assert torch.equal(got.cpu(), x / y)


def test_sigmoid_has_the_bits_of_its_formula(cuda):
    x = torch.cat((any_floats(1 << 22, 3), torch.linspace(-110, 20, 1 << 22))).to(cuda)
    (got,) = executor_of(lambda f, x: [f.map("sigmoid", [x])], [x]).execute([x])
    torch.testing.assert_close(got, x.sigmoid(), rtol=0, atol=2**-149, equal_nan=True)


@pytest.mark.parametrize("exponent", [1.5, -1.5, 4])
def test_powers_without_pow(executor, exponent):
    x = torch.tensor([*SPECIAL, 0.3, 1e20, 1e-20, 7e9]).to(executor)
    got = torch.compile(lambda x: x**exponent, backend="fusewright", dynamic=False)(x)
    expected = (x.double() ** exponent).float()
    torch.testing.assert_close(got, expected, rtol=1e-6, atol=1e-44, equal_nan=True)
    assert torch.equal(got.signbit() | got.isnan(), expected.signbit() | expected.isnan())


@pytest.mark.parametrize("order", [("min", "max"), ("max", "min")], ids=" then ".join)
@pytest.mark.parametrize(("low", "high"), [(-448, 448), (-1e-40, 1e-40), (-1, 3), (0, 0), (2, -2)])
def test_a_symmetric_clamp_is_one_instruction(kernel_executor, order, low, high):
    limits = {"min": (torch.clamp_max, high), "max": (torch.clamp_min, low)}

    def clamp(x):
        for name in order:
            x = limits[name][0](x, limits[name][1])
        return x

    plan = check(clamp, any_floats(4096, 5), device=kernel_executor)
    assert ("clamp_magnitude(" in plan.kernels[0].source) == (high == -low > 0)


def test_a_symmetric_clamp_keeps_the_sign_of_zero(kernel_executor):
    x = torch.tensor([0.0, -0.0, -5.0, 5.0], device=kernel_executor)
    got = torch.compile(lambda x: x.clamp(-1, 1), backend="fusewright")(x)
    assert got.signbit().tolist() == [False, True, True, False]


def test_functions_of_doubles_take_a_vector_at_a_time(kernel_executor):
    def density(x, y):
        d = (x / y).erf() + y.sqrt()
        return d.exp() - x, d.sum(1)

    x, y = whole(37, 64, dtype=torch.float64), whole(37, 64, dtype=torch.float64, seed=1).abs() + 1
    plan = check(density, x, y, device=kernel_executor, exact=False, tile_kinds=["vectorized"])
    assert re.search(r"\+\+v0\) \{\n.* = op_erf\(.*\n *\}", plan.kernels[0].source)


def test_butterflies_exchange_clamped_values(kernel_executor):
    def transform(x):
        for stage in range(6):
            a, b = x.view(len(x), -1, 2, 1 << stage).unbind(2)
            x = torch.stack((a + b, a - b), 2).flatten(1).clamp(-30, 30)
        return x

    (kernel,) = check(transform, whole(16, 256), device=kernel_executor).kernels
    assert "shuffle_xor(" in kernel.source
