"""Sums of exponentials read a long row once, however they are spelled."""

import re

import pytest
import torch

import fusewright as fw
from tile_cases import body_of, normal


def shifted(xp, x):
    return x - xp.amax(x, 1, keepdims=True) if xp is torch else x - fw.max(x, axis=1, keepdims=True)


def total(x):
    return x.sum(axis=1)


ONE_PASS = {
    "exp2": lambda xp, x, w: total(xp.exp2(shifted(xp, x))),
    "factor": lambda xp, x, w: total(xp.exp(shifted(xp, x) * 0.125)),
    "factor first": lambda xp, x, w: total(xp.exp2(1.5 * shifted(xp, x))),
    "divisor": lambda xp, x, w: total(xp.exp(shifted(xp, x) / 0.7)),
    "weight": lambda xp, x, w: total(xp.exp(shifted(xp, x)) * w),
    "own weight": lambda xp, x, w: total(x * xp.exp(shifted(xp, x) * 2)),
    "weighted mean": lambda xp, x, w: total(xp.exp(shifted(xp, x)) * w) / total(xp.exp(shifted(xp, x))),
}
TWO_PASSES = {
    "negative factor": lambda xp, x, w: total(xp.exp(shifted(xp, x) * -0.01)),
    "weight from the max": lambda xp, x, w: total(xp.exp(shifted(xp, x)) * shifted(xp, x)),
    "weight from a mean": lambda xp, x, w: total(
        xp.exp(shifted(xp, x)) * (w + w.mean(axis=1, keepdims=True))
    ),
}
SPELLINGS = ONE_PASS | TWO_PASSES


def fused(name):
    return fw.fuse(lambda x, w: SPELLINGS[name](fw, x, w))


@pytest.mark.parametrize("name", SPELLINGS)
def test_loops_over_a_long_row(name):
    x = torch.empty(256, 1 << 22, device="meta")
    kernels = fused(name).plan(x, torch.empty_like(x), target="sm_90").kernels
    long_ones = [kernel for kernel in kernels if "streamed" in kernel.tile]
    loops = sum(len(re.findall(r"NO_UNROLL", body_of(kernel))) for kernel in long_ones)
    assert loops == (1 if name in ONE_PASS else 2)


@pytest.mark.parametrize("name", SPELLINGS)
def test_values(kernel_executor, name):
    x, w = normal(3, 70000) * 4, normal(3, 70000, seed=1).abs()
    found = fused(name)(x.to(kernel_executor), w.to(kernel_executor))
    expected = SPELLINGS[name](torch, x.double(), w.double())
    torch.testing.assert_close(found.cpu(), expected.float())


def test_tiny_weights_keep_their_digits(kernel_executor):
    x, w = normal(2, 5000), torch.full((2, 5000), 1e-36)
    found = fused("weight")(x.to(kernel_executor), w.to(kernel_executor))
    expected = SPELLINGS["weight"](torch, x.double(), w.double())
    torch.testing.assert_close(found.cpu(), expected.float(), rtol=1e-5, atol=0)
