"""Reductions over all pairs of two sets store nothing for each pair."""

import pytest
import torch
from torch._subclasses import FakeTensorMode

from traced_kernels import check, plan_and_run, whole


def squared_distances(x, y):
    return (x[:, None] - y[None]).square().sum(-1)


def kernel_sum(x, y, weights):
    return ((-squared_distances(x, y)).exp()[:, :, None] * weights).sum(1)


def sinkhorn_step(x, y, weights):
    cost = squared_distances(x, y)
    return (-(weights[:, 0] - cost).logsumexp(1)[:, None] - cost).logsumexp(0)


def forces(x, y, weights):
    return (
        (y[None] - x[:, None]) * ((squared_distances(x, y) + 0.1) ** -1.5 * weights[:, 0])[..., None]
    ).sum(1)


FUNCTIONS = [kernel_sum, sinkhorn_step, forces]


@pytest.mark.parametrize("width", [3, 10])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_values(kernel_executor, function, width):
    x, y, weights = whole(164, width) / 16, whole(172, width, seed=1) / 16, whole(172, 4).abs() / 64
    check(function, x, y, weights, device=kernel_executor, exact=False)


@pytest.mark.parametrize(("count", "width"), [(100_000, 3), (2_000_000, 3), (2_000_000, 32)])
@pytest.mark.parametrize("function", [kernel_sum, forces])
def test_memory_is_linear(function, count, width):
    with FakeTensorMode(allow_non_fake_inputs=True):
        args = [torch.empty(count, columns) for columns in (width, width, 4)]
        plan, _ = plan_and_run(function, args, runs=False, target="sm_90")
    assert sum(kernel.bytes_written for kernel in plan.kernels) < 1000 * count * width
