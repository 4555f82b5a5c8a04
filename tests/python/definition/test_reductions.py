"""The reductions and norms of `fd.ops`, against PyTorch."""

import pytest
import torch
import torch.nn.functional as F

from definition_cases import DTYPES, FLOATS, INF, NAN, Cases, sample, widened
from fusewright import DataType


def expect_floating_reductions(cases, x, a):
    ops, exact, wide = cases.ops, a.double(), widened(a).dtype
    cases.expect(ops.mean(x, 1), exact.mean(1).to(a.dtype))
    cases.expect(ops.var(x, [1]), exact.var(1).to(wide))
    variance, mean = ops.var_mean(x, [-1], 0, True)
    cases.expect(variance, exact.var(1, correction=0, keepdim=True).to(wide))
    cases.expect(mean, exact.mean(1, keepdim=True).to(wide))
    cases.expect(ops.softmax(x, 1), exact.softmax(1).to(a.dtype))
    cases.expect(ops.log_softmax(x, 1), exact.log_softmax(1).to(a.dtype))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_reductions_match_pytorch(executor, dtype):
    a = sample(6, 7, dtype=dtype)
    cases = Cases(executor)
    ops, x, exact = cases.ops, cases.tensor(a), a.double()
    total = dtype if dtype.is_floating_point else torch.int64
    floating = dtype if dtype.is_floating_point else torch.float32
    terms = exact if dtype.is_floating_point else a
    cases.expect(ops.sum(x, 1), terms.sum(1).to(total))
    cases.expect(ops.prod(x, dim=1), terms.prod(1).to(total))
    cases.expect(ops.max(x, [1], True), exact.amax(1, True).to(dtype))
    cases.expect(ops.min(x, dims=(-1,)), exact.amin(1).to(dtype))
    cases.expect(ops.argmax(x, 1), exact.argmax(1))
    cases.expect(ops.argmin(x, 1, keepdim=True), exact.argmin(1, True))
    cases.expect(ops.any(x, 1), exact.any(1))
    cases.expect(ops.all(x, 1), exact.all(1))
    cases.expect(ops.logsumexp(x, 1), exact.logsumexp(1).to(floating))
    mean, squares, count = ops.welford(x, [1])
    statistic = torch.float64 if dtype == torch.float64 else torch.float32
    cases.expect(mean, exact.mean(1).to(statistic))
    cases.expect(squares, (exact.var(1) * 6).to(statistic))
    cases.expect(count, torch.full([6], 7))
    if dtype.is_floating_point:
        expect_floating_reductions(cases, x, a)
    cases.check()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_norms_match_pytorch(executor, dtype):
    a, (weight, bias) = sample(3, 4, 10, dtype=dtype), sample(2, 10, dtype=dtype)
    cases = Cases(executor)
    ops, x, w, b = cases.ops, cases.tensor(a), cases.tensor(weight), cases.tensor(bias)
    exact, scale, shift = a.double(), weight.double(), bias.double()
    cases.expect(ops.layer_norm(x, [10], w, b), F.layer_norm(exact, [10], scale, shift).to(dtype))
    cases.expect(ops.layer_norm(x, weight=w, eps=0.5), F.layer_norm(exact, [10], scale, eps=0.5).to(dtype))
    cases.expect(ops.layer_norm(x, bias=b), F.layer_norm(exact, [10], None, shift).to(dtype))
    cases.expect(ops.rms_norm(x, [x.size(2)], w, 0.5), F.rms_norm(exact, [10], scale, 0.5).to(dtype))
    cases.expect(ops.rms_norm(x * 1e-4), F.rms_norm(widened(a) * 1e-4, [10]))
    cases.check()


def test_axes(executor):
    a = sample(3, 1, 5, 4).permute(3, 1, 0, 2)
    cases = Cases(executor)
    ops, x = cases.ops, cases.tensor(a)
    cases.expect(ops.sum(x), a.sum())
    cases.expect(ops.sum(x, DataType.Double), a.double().sum())
    cases.expect(ops.argmax(x), a.argmax())
    cases.expect(ops.sum(x, [3, 0], True), a.sum([0, 3], True))
    cases.expect(ops.sum(x * 4.0, [0, 3], dtype=DataType.Int32), (a * 4).int().sum([0, 3]).int())
    cases.expect(ops.mean(x, 1), a[:, 0])
    cases.expect(ops.var(x, [1]), torch.full((4, 3, 5), NAN))
    cases.expect(ops.softmax(x, 1), torch.ones_like(a))
    cases.expect(ops.layer_norm(x, [3, -1]), F.layer_norm(a, [3, 5]))
    point = cases.tensor(torch.tensor(2.5))
    cases.expect(ops.sum(point, [0]), torch.tensor(2.5))
    cases.expect(ops.softmax(point, -1), torch.tensor(1.0))
    cases.expect(ops.argmax(point), torch.tensor(0))
    cases.check()


def test_special_values(executor):
    rows = [
        [1, NAN, 3, NAN],
        [-INF, -INF, 0, 1],
        [-INF] * 4,
        [1, INF, 2, INF],
        [INF, -INF, 0, 0],
        [2, 7, 7, 2],
        [1000, 1000, -1000, 999],
    ]
    a = torch.tensor(rows)
    cases = Cases(executor)
    x = cases.tensor(a)
    for name in "sum prod argmax argmin any all mean var logsumexp softmax log_softmax".split():
        cases.expect(getattr(cases.ops, name)(x, 1), getattr(a, name)(1))
    cases.expect(cases.ops.max(x, 1), a.amax(1))
    cases.expect(cases.ops.min(x, 1), a.amin(1))
    cases.check()


def test_no_elements_give_the_identity(executor):
    cases = Cases(executor)
    ops, x = cases.ops, cases.tensor(torch.empty(3, 0))
    identities = {
        "sum": 0.0,
        "prod": 1.0,
        "max": -INF,
        "min": INF,
        "logsumexp": -INF,
        "mean": NAN,
        "var": NAN,
        "any": False,
        "all": True,
    }
    for name, identity in identities.items():
        cases.expect(getattr(ops, name)(x, 1), torch.full([3], identity))
        cases.expect(getattr(ops, name)(x, 0), torch.full([0], identity))
    cases.expect(ops.argmax(x, 0), torch.empty(0, dtype=torch.int64))
    cases.expect(ops.softmax(x, 1), torch.empty(3, 0))
    cases.expect(ops.layer_norm(x), torch.empty(3, 0))
    cases.check()
