"""Sorts and top-k: their order, each way of computing them, and what fuses with them."""

import math

import pytest
import torch
from torch._subclasses import FakeTensorMode

import fusewright
from fusewright import DataType, FusionDefinition
from tile_cases import executor_of, normal
from traced_kernels import check, plan_and_run, whole


def with_ties(*shape, dtype=torch.float32):
    """Few distinct values. Among floats there are both zeros, both infinities, and NaN of either sign."""
    x = whole(*shape, dtype=torch.float64) * (normal(*shape) > -1)
    if dtype.is_floating_point:
        specials = torch.tensor([math.nan, -math.nan, math.inf, -math.inf], dtype=x.dtype)
        return torch.where(normal(*shape, seed=1) > 2.5, specials[whole(*shape, seed=2).long() % 4], x).to(
            dtype
        )
    return x.long().to(dtype) * (2**40 + 1 if dtype == torch.int64 else 1) if dtype != torch.bool else x > 0


def assert_sorts(x, axis, count, descending, device, **options):
    """Compares with PyTorch's stable sort on the CPU, down to the signs of zeros. Gives the plan."""
    sort = executor_of(lambda f, x: f.sort(x, axis, count, descending, True), [x], **options)
    values, indices = (result.cpu() for result in sort.execute([x.to(device)]))
    order = x.double().sort(dim=axis, descending=descending, stable=True).indices
    assert torch.equal(indices, order.narrow(axis, 0, x.shape[axis] if count is None else count))
    expected = x.double().gather(axis, indices)
    torch.testing.assert_close(1 / values.double(), 1 / expected, rtol=0, atol=0, equal_nan=True)
    return sort.plan([x]) if options else None


@pytest.mark.parametrize(
    "name", ["bool", "uint8", "int32", "int64", "float8_e5m2", "float16", "bfloat16", "float32", "float64"]
)
def test_order_of_each_type(executor, name):
    x = with_ties(5, 70, dtype=getattr(torch, name))
    assert_sorts(x, 1, None, False, executor)
    assert_sorts(x, 1, 9, True, executor)


@pytest.mark.parametrize(
    ("shape", "axis", "count", "split"),
    [
        ((130, 12), 1, None, (0, 0, 1, 0)),
        ((9, 100), 1, 3, (0, 0, 8, 0)),
        ((9, 128), 1, 40, (0, 0, 32, 0)),
        ((3, 1000), 1, 8, (0, 0, 256, 0)),
        ((3, 1001), 1, 200, (0, 0, 128, 0)),
        ((2, 2048), 1, None, (0, 0, 128, 0)),
        ((3, 50, 24), 1, 6, (0, 0, 0, 4)),
    ],
)
def test_networks(kernel_executor, shape, axis, count, split):
    plan = assert_sorts(
        with_ties(*shape), axis, count, True, kernel_executor, target="sm_90", tile_splits=[split]
    )
    assert len(plan.kernels) == 1 and "sort" in plan.kernels[0].tile


@pytest.mark.parametrize(
    ("dtype", "shape", "axis", "count", "step"),
    [
        (torch.float32, (12, 3001), 1, 5, "amin"),
        (torch.float32, (2, 1500), 1, 100, "sort"),
        (torch.float32, (1300, 2), 0, None, "merge"),
        (torch.float64, (2, 700), 1, 20, "sort"),
        (torch.bool, (2, 1100), 1, None, "scatter_add"),
    ],
)
def test_rows_longer_than_a_block(executor, dtype, shape, axis, count, step):
    plan = assert_sorts(with_ties(*shape, dtype=dtype), axis, count, False, executor, target="tiny")
    assert any(step in kernel.name for kernel in plan.kernels)


def route(logits):
    shares, experts = logits.softmax(-1).topk(6)
    return shares / shares.sum(-1, keepdim=True), experts.int()


def top_p(logits):
    ranked = logits.softmax(-1).sort(descending=True).values
    return ranked.masked_fill(ranked.cumsum(-1) - ranked >= 0.5, 0)


def softmax_of_best(logits):
    return logits.sort(descending=True).values[:, :10].softmax(-1)


def best_of_best(logits):
    return logits.topk(20).values.abs().topk(3, largest=False).values.cumsum(-1)


def gathered(logits):
    return logits.tanh().gather(1, (logits + 1).topk(5).indices).sum(-1)


@pytest.mark.parametrize("function", [route, top_p, softmax_of_best, best_of_best, gathered])
def test_one_kernel(kernel_executor, function):
    plan = check(function, normal(37, 96), device=kernel_executor, exact=False, target="sm_90")
    assert len(plan.kernels) == 1


def test_what_has_no_identity_follows_in_another_kernel(kernel_executor):
    check(lambda x: x.topk(5).values.var(-1), normal(7, 64), device=kernel_executor, exact=False)


def test_batch_invariance_keeps_a_sum_out_of_the_sort():
    plan, _ = plan_and_run(route, [normal(37, 96)], runs=False, target="sm_90", batch_invariant=True)
    assert not any("sort" in kernel.tile and kernel.name.endswith("_sum") for kernel in plan.kernels)


def test_a_scatter_writes_only_the_top(kernel_executor):
    def mask(x):
        values, indices = x.topk(3)
        return torch.zeros_like(x).scatter(1, indices, values)

    check(mask, normal(20, 48), device=kernel_executor)


def by_expert(experts):
    counts = experts.new_zeros(24).scatter_add(0, experts, torch.ones_like(experts))
    return counts, experts.argsort(stable=True)


def test_checked_indices_are_sorted_by_counting(kernel_executor):
    plan = check(by_expert, whole(5000, dtype=torch.int64).abs() * 2, device=kernel_executor)
    assert not any("merge" in kernel.name for kernel in plan.kernels)


def nearest(queries, points):
    return (queries[:, None] - points).square().sum(-1).topk(10, largest=False)


@pytest.mark.parametrize(("count", "width"), [(100_000, 3), (100_000, 32), (100_003, 32)])
def test_nearest_neighbours_store_no_distances(count, width):
    with FakeTensorMode(allow_non_fake_inputs=True):
        args = [torch.empty(2000, width), torch.empty(count, width)]
        plan, _ = plan_and_run(nearest, args, runs=False, target="sm_90")
    assert sum(kernel.bytes_written for kernel in plan.kernels) < 2000 * count * 4 / 5


def test_nearest_neighbours(kernel_executor):
    plan = check(
        lambda *sets: nearest(*sets).values, whole(200, 10), whole(2001, 10, seed=1), device=kernel_executor
    )
    assert any("gather" in kernel.name for kernel in plan.kernels)


def test_pytorch_sorts_very_long_rows(cpu_executor):
    before = fusewright.stats()["fallbacks"].get("aten.sort.default", 0)
    x = normal(2**18 + 1)
    assert torch.equal(torch.compile(lambda x: x.sort().values, backend="fusewright")(x), x.sort().values)
    assert fusewright.stats()["fallbacks"]["aten.sort.default"] == before + 1


def test_gradients(executor):
    def loss(x):
        return route(x)[0].square().sum() + x.sort(0).values.cumsum(0).sum() + x.median(1).values.sum()

    ours, theirs = (normal(9, 40).to(executor).requires_grad_() for _ in range(2))
    torch.compile(loss, backend="fusewright", fullgraph=True)(ours).backward()
    loss(theirs).backward()
    torch.testing.assert_close(ours.grad, theirs.grad)


def test_k_out_of_range(cpu_executor):
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.topk(fd.define_tensor([-1, -1], dtype=DataType.Float), 5)[0])
        with pytest.raises((IndexError, ValueError), match="topk: dim must be"):
            fd.ops.topk(fd.define_tensor([-1], dtype=DataType.Float), 1, 1)
    with pytest.raises(ValueError, match="topk: k must be from 0 to the axis's size 4, but is 5"):
        fd.execute([torch.zeros(2, 4), torch.zeros(1)])
