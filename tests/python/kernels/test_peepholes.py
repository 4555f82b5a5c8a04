"""Dividing bfloat16s by a statistic of their row takes no division, and gives the bits of one."""

import pytest
import torch

from fusewright._core import DType
from tile_cases import executor_of

EVERY = torch.arange(-(1 << 15), 1 << 15).short().view(torch.bfloat16)
# Each way of scaling, on both sides of its limit, and divisors that leave ties among the subnormals.
SOME = [0.0, -0.0, 2**-133, 3 * 2**-130, 1.5 * 2**-65, 2**-64, -0.9, 6, 14, 2**64, 1.5 * 2**64, 1.75 * 2**127]


def divided_by_largest(f, x, y):
    largest = f.cast(f.reduce("amax", f.cast(y, DType.float32), [1], True), y.dtype)
    return [f.cast(f.map("div", [f.cast(x, DType.float32), f.cast(largest, DType.float32)]), x.dtype)]


def executor_for(x, y):
    executor = executor_of(divided_by_largest, [x, y])
    return executor, any("op_div(" in kernel.source for kernel in executor.plan([x, y]).kernels)


def check_every_dividend(divisors):
    x = EVERY.to(divisors.device).view(-1, 1024).repeat(len(divisors), 1)
    y = divisors.repeat_interleave(len(EVERY)).view_as(x)
    executor, divides = executor_for(x, y)
    assert not divides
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
def test_other_types_are_divided(dtypes):
    _, divides = executor_for(*(torch.empty(64, 1024, dtype=dtype, device="meta") for dtype in dtypes))
    assert divides
