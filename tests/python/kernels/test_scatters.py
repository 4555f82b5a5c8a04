"""Scatters move whole vectors, merge runs of equal targets, and keep few bins in shared memory."""

import pytest
import torch
import torch.nn.functional as F

from traced_kernels import check, whole


def targets(count, limit, ordered=False):
    drawn = torch.randint(limit, (count,), generator=torch.Generator().manual_seed(count))
    return drawn.sort().values if ordered else drawn


@pytest.mark.parametrize("how", ["sum", "amax", "amin"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int32], ids=str)
def test_few_bins_are_kept_in_shared_memory(kernel_executor, dtype, how):
    base, values = whole(13, dtype=dtype), whole(5003, dtype=dtype, seed=1)
    plan = check(
        lambda base, at, values: base.scatter_reduce(0, at, values, how),
        *(base, targets(5003, 12), values),
        device=kernel_executor,
    )
    assert "update_bins" in plan.kernels[-1].source


def test_bins_keep_the_sign_of_zero_and_nan(kernel_executor):
    base, at, values = -torch.zeros(4), torch.arange(4000) % 3, torch.zeros(4000)
    values[1::3], values[2] = -0.0, torch.nan
    ours = torch.compile(torch.index_add, backend="fusewright")
    got = ours(base.to(kernel_executor), 0, at.to(kernel_executor), values.to(kernel_executor)).cpu()
    assert got[2].isnan() and got[[0, 1, 3]].signbit().tolist() == [False, True, True]


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("width", [1, 30, 128])
def test_rows_are_added_in_runs(kernel_executor, width, ordered):
    base, values = whole(9001, width), whole(1201, width, seed=1)
    at = targets(1201, 90, ordered) * 100
    plan = check(
        lambda base, at, values: base.index_add_(0, at, values), base, at, values, device=kernel_executor
    )
    assert "add_update" in plan.kernels[-1].source


def test_replaced_rows_are_stored_as_vectors(kernel_executor):
    base, values = whole(300, 64, dtype=torch.bfloat16), whole(100, 64, dtype=torch.bfloat16, seed=1)
    at = torch.arange(100) * 7 % 300
    plan = check(
        lambda base, at, values: base.index_copy_(0, at, values), base, at, values, device=kernel_executor
    )
    assert "store<16, Scattered>" in plan.kernels[-1].source


@pytest.mark.parametrize("padding", [None, 3])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("is_ragged", [False, True], ids=["regular", "ragged"])
def test_embedding_bag(kernel_executor, is_ragged, mode, padding):
    ids = targets(96, 11)
    ids[:8] = 3
    table = whole(11, 24)
    table[3:5, 0] = torch.nan  # a max keeps it only from a bag's first member

    def bags(table, ids, offsets):
        if is_ragged:
            return F.embedding_bag(ids, table, offsets, mode=mode, padding_idx=padding)
        return F.embedding_bag(ids.view(12, 8), table, mode=mode, padding_idx=padding)

    check(bags, table, ids, torch.tensor([0, 8, 8, 9, 50]), device=kernel_executor, exact=False)


def test_bags_of_one_index(quick_executor):
    check(F.embedding_bag, targets(5, 10).view(5, 1), whole(10, 8), device=quick_executor)


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_embedding_bag_gradients(quick_executor, mode):
    ids, offsets = targets(96, 11).to(quick_executor), torch.tensor([0, 8, 8, 9, 50], device=quick_executor)

    def gradients(function):
        table, weights = (x.to(quick_executor).requires_grad_() for x in (whole(11, 24), whole(96, seed=1)))
        function(table, weights).square().sum().backward()
        return table.grad, weights.grad

    def bags(table, weights):
        given = weights if mode == "sum" else None
        return F.embedding_bag(ids, table, offsets, mode=mode, per_sample_weights=given, padding_idx=3)

    torch.compiler.reset()
    torch.testing.assert_close(gradients(torch.compile(bags, backend="fusewright")), gradients(bags))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_histc(kernel_executor, dtype):
    x = whole(40, 101, dtype=dtype) / 4
    x[0, :3] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    check(lambda x: torch.histc(x, 12, -1.5, 1.5), x, device=kernel_executor)


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize(("unroll", "threads"), [(4, 2), (2, 16), (4, 1)])
def test_the_rows_of_a_thread_are_adjacent(kernel_executor, unroll, threads, ordered):
    def passed_on(base, x, sources, at):
        return base.index_add_(0, at, x[sources])

    args = whole(9001, 256), whole(50, 256, seed=1), targets(1203, 50), targets(1203, 90, ordered) * 100
    plan = check(
        passed_on, *args, device=kernel_executor, tile_splits=[(1, 0, 0, 4), (unroll, 0, threads, 1)]
    )
    assert f"{unroll} unrolled" in plan.kernels[-1].tile
    assert "(i1 + u1)" in plan.kernels[-1].source
