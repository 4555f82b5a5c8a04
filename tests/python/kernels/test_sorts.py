"""Sorts and top-k: their order, each way of computing them, and what fuses with them."""

import math

import pytest
import torch
from torch._functorch.aot_autograd import make_boxed_func
from torch._subclasses import FakeTensorMode

import fusewright
from fusewright import DataType, FusionDefinition
from fusewright._torch.backend import Options, trace
from fusewright._torch.lowering.compiled import CompiledGraph
from tile_cases import body_of, executor_of, normal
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
    ("dtype", "shape", "axis", "split"),
    [
        (torch.float32, (3, 1280), 1, (5, 1, 64, 4)),
        (torch.float32, (2, 801), 1, (13, 1, 64, 1)),
        (torch.bfloat16, (2, 3000), 1, (3, 2, 128, 4)),
        (torch.int32, (2, 4090), 1, (1, 16, 128, 2)),
        (torch.float32, (2, 5001), 1, (10, 4, 128, 1)),
    ],
)
@pytest.mark.parametrize("is_presorted", [False, True])
def test_merge_sorts(kernel_executor, dtype, shape, axis, split, is_presorted):
    x = with_ties(*shape, dtype=dtype)
    x = normal(*shape).mul(1000).to(dtype).sort(axis).values if is_presorted else x
    (kernel,) = assert_sorts(
        x, axis, None, True, kernel_executor, target="sm_90", tile_splits=[split]
    ).kernels
    assert f"merge_sort_row<SortTeam<128, 1, {split[2]}>, {split[1]}," in kernel.source


@pytest.mark.parametrize(
    ("dtype", "cluster"),
    [(torch.float32, 1), (torch.int64, 1), (torch.float32, 4), (torch.float16, 4), (torch.int16, 4)],
)
@pytest.mark.parametrize("is_tied", [False, True])
def test_radix_selection(kernel_executor, dtype, cluster, is_tied):
    x = with_ties(9, 2000, dtype=dtype) if is_tied else (normal(9, 2000) * 1000).to(dtype)
    x, count = x[:, : 500 * cluster], 70 * cluster
    options = {"target": "tiny", "tile_splits": [(0, cluster, 0, 0)]}
    least = executor_of(lambda f, x: f.sort(x, 1, count, False, False)[:1], [x], **options)
    expected = x.sort().values[:, :count]
    torch.testing.assert_close(least.execute([x.to(kernel_executor)])[0].cpu(), expected, rtol=0, atol=0)
    plan = assert_sorts(x, 1, count, True, kernel_executor, **options)
    assert any(
        f", {cluster}, " in line
        for k in plan.kernels
        for line in body_of(k).splitlines()
        if "select_row" in line
    )


ORDERED_TYPES = ["uint8", "int8", "int32", "int64", "bfloat16", "float32", "float64"]


def assert_order_statistics(device, name, size, step):
    def statistics(x):
        return x.nanmedian(1).values, x.kthvalue(size, 1).values, x[2].kthvalue(1).values

    dtype = getattr(torch, name)
    x = torch.cat([with_ties(1, size, dtype=dtype), (normal(2, size) * 1e3).long().to(dtype)])
    plan = check(statistics, x, device=device)
    assert not any("_sort" in kernel.name for kernel in plan.kernels)
    assert any(step in kernel.name for kernel in plan.kernels)


@pytest.mark.parametrize("name", ORDERED_TYPES)
def test_order_statistics_by_selection(executor, name):
    assert_order_statistics(executor, name, 1500, "rank")


@pytest.mark.parametrize("name", ORDERED_TYPES)
def test_order_statistics_by_counting(quick_executor, name):
    assert_order_statistics(quick_executor, name, 4500, "sum")


def test_the_kernels_that_count(simulator):
    assert_order_statistics(simulator, "uint8", 4500, "sum")


def test_blocks_that_hold_no_key_know_the_rank(kernel_executor):
    def ranked(x, ranks):
        return x.sort().values.gather(1, ranks)

    ranks = torch.tensor([[0], [69], [33]])
    check(ranked, normal(3, 70), ranks, device=kernel_executor, tile_splits=[(1, 2, 64, 2)])
    check(ranked, normal(3, 70), ranks, device=kernel_executor, tile_splits=[(1, 1, 64, 2)])


def test_the_median_of_all_elements(executor):
    check(lambda x: x.permute(2, 0, 1).median(), normal(5, 9, 41), device=executor)


def test_a_gathered_rank_is_checked(cpu_executor):
    ranked = torch.compile(
        lambda x, ranks: x.sort(descending=True).values.gather(1, ranks), backend="fusewright"
    )
    x, ranks = normal(2, 5000), torch.tensor([[0], [4999]])
    assert torch.equal(ranked(x, ranks), torch.stack([x[0].max(), x[1].min()])[:, None])
    with pytest.raises(IndexError):
        ranked(x, ranks + 1)


@pytest.mark.parametrize(("target", "is_one"), [("h200", True), ("sm_80", False)])
def test_a_cluster_holds_a_vocabulary(target, is_one):
    with FakeTensorMode(allow_non_fake_inputs=True):
        plan, _ = plan_and_run(top_p, [torch.empty(64, 32000)], runs=False, target=target)
    assert (len(plan.kernels) == 1) == is_one


def test_a_scan_follows_the_sort_of_a_cluster(kernel_executor):
    plan = check(lambda x: x.sort().values.cumsum(-1), whole(3, 1200), device=kernel_executor)
    assert len(plan.kernels) == 1 and "cluster" in plan.kernels[0].tile


@pytest.mark.parametrize(
    ("dtype", "shape", "axis", "count", "step"),
    [
        (torch.float32, (12, 3001), 1, 5, "amin"),
        (torch.float32, (2, 1500), 1, 100, "sort"),
        (torch.float32, (2700, 2), 0, None, "merge"),
        (torch.float64, (2, 700), 1, 20, "sort"),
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


@pytest.mark.parametrize("lengths", [(100, 37), (37, 100), (128, 64)])
def test_top_ks_of_rows_of_different_lengths(kernel_executor, lengths):
    def joined(x, y):
        return x.topk(5).values * 3 + y.topk(5).values

    check(
        joined, *(whole(6, n, seed=n) * whole(6, n) for n in lengths), device=kernel_executor, target="h100"
    )


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_the_median_of_nothing(executor):
    def compiled(function):
        return torch.compile(function, backend="fusewright", fullgraph=True)

    x = -torch.ones(30, device=executor)
    assert compiled(lambda x: x[x > 0].median())(x).isnan()
    with pytest.raises(IndexError):
        compiled(lambda x: x[x > 0].median(0).values)(x)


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


def test_few_distinct_keys_are_sorted_by_counting(kernel_executor):
    plan = assert_sorts(
        with_ties(2, 17_000, dtype=torch.bool), 1, None, False, kernel_executor, target="sm_90"
    )
    assert any("scatter_add" in kernel.name for kernel in plan.kernels)


@pytest.mark.parametrize(
    ("dtype", "shape", "count", "is_generated"),
    [
        (torch.float32, (256, 32768), None, True),
        (torch.bfloat16, (64, 131072), 16384, True),
        (torch.bfloat16, (1, 2**23), None, False),
    ],
)
def test_pytorch_takes_what_it_sorts_sooner(dtype, shape, count, is_generated):
    fallbacks = []

    def compiler(module):
        fallbacks.extend(CompiledGraph(module).fallbacks)
        return make_boxed_func(module.forward)

    torch.compiler.reset()
    function = torch.compile(
        lambda x: x.topk(count) if count else x.sort(),
        backend=lambda *graph: trace(*graph, compiler, Options()),
    )
    with FakeTensorMode(allow_non_fake_inputs=True):
        function(torch.empty(shape, dtype=dtype, device="cuda"))
    assert (not fallbacks) == is_generated


def by_expert(experts):
    counts = experts.new_zeros(24).scatter_add(0, experts, torch.ones_like(experts))
    return counts, experts.argsort(stable=True)


def test_checked_indices_are_sorted_by_counting(kernel_executor):
    experts = whole(20_000, dtype=torch.int64).abs() * 2
    plan = check(by_expert, experts, device=kernel_executor, target="sm_90")
    assert not any("merge" in kernel.name or "cluster" in kernel.tile for kernel in plan.kernels)


def nearest(queries, points, count=10):
    return (queries[:, None] - points).square().sum(-1).topk(count, largest=False)


@pytest.mark.parametrize(("count", "width"), [(100_000, 3), (100_000, 32), (100_003, 32)])
def test_nearest_neighbours_store_no_distances(count, width):
    with FakeTensorMode(allow_non_fake_inputs=True):
        args = [torch.empty(2000, width), torch.empty(count, width)]
        plan, _ = plan_and_run(nearest, args, runs=False, target="sm_90")
    assert sum(kernel.bytes_written for kernel in plan.kernels) < 2000 * count * 4 / 5


def test_nearest_neighbours(kernel_executor):
    sets = whole(161, 10), whole(401, 10, seed=1)
    plan = check(lambda *sets: nearest(*sets).values, *sets, device=kernel_executor)
    assert any("gather" in kernel.name for kernel in plan.kernels)


def is_running(plan):
    return any("running_top_k" in kernel.name for kernel in plan.kernels)


@pytest.mark.parametrize(
    ("queries", "points", "width", "count"),
    [
        (10**6, 10**6, 3, 16),
        (10**6 + 3, 10**6 + 3, 128, 32),
        (30_011, 10**7 + 1, 33, 5),
        (10**6, 10**6, 3, 200),
    ],
)
def test_a_large_search_takes_linear_memory(queries, points, width, count):
    with FakeTensorMode(allow_non_fake_inputs=True):
        args = [torch.empty(queries, width), torch.empty(points, width)]
        plan, _ = plan_and_run(lambda *sets: nearest(*sets, count), args, runs=False, target="sm_90")
    assert is_running(plan)
    assert sum(kernel.bytes_written for kernel in plan.kernels) <= 20 * count * max(queries, 200_000)


def test_a_running_top_k_does_not_spill(simulator):
    with FakeTensorMode(allow_non_fake_inputs=True):
        args = [torch.empty(200_000, 32)] * 2
        plan, _ = plan_and_run(lambda *sets: nearest(*sets, 32), args, runs=False, target="sm_90")
    assert is_running(plan) and plan.kernels[0].compile().spills == 0


@pytest.mark.parametrize(
    ("queries", "points", "width", "count", "largest"),
    [
        (301, 2003, 3, 32, False),
        (70, 8009, 3, 5, True),
        (131, 4001, 11, 7, False),
        (270, 2000, 32, 3, True),
        (300, 9001, 3, 100, False),
    ],
)
def test_running_top_k_of_distances(kernel_executor, queries, points, width, count, largest):
    """Whole coordinates give many ties. Fewer than 257 queries have their rows cut into chunks."""

    def distances(queries, points):
        return (queries[:, None] - points).square().sum(-1)

    sets = whole(queries, width), whole(points, width, seed=1)
    sets[0][5, 0] = sets[1][-2, 1] = math.nan
    sets[1][3, 2] = math.inf
    plan, found = plan_and_run(
        lambda *sets: distances(*sets).topk(count, largest=largest), [x.to(kernel_executor) for x in sets]
    )
    assert is_running(plan)
    expected = [x[:, :count] for x in distances(*sets).sort(descending=largest, stable=True)]
    torch.testing.assert_close([x.cpu() for x in found], expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("dtype", "shape", "axis"), [(torch.float32, (4001, 3, 47), 0), (torch.bfloat16, (260, 4001), 1)]
)
def test_order_of_a_running_top_k(kernel_executor, dtype, shape, axis):
    x = with_ties(*shape, dtype=dtype)
    assert is_running(assert_sorts(x, axis, 9, axis == 0, kernel_executor, target="tiny"))


def test_a_running_top_k_keeps_equal_values(kernel_executor):
    sets = whole(131, 2), whole(4001, 2, seed=1)
    assert is_running(check(lambda *sets: nearest(*sets).values, *sets, device=kernel_executor))


def test_a_running_top_k_of_changing_sizes(kernel_executor):
    least = executor_of(lambda f, x: f.sort(x, 1, 7, False, True), [whole(2, 2)], target="tiny", dynamic=True)
    for shape in [(131, 4001), (140, 4099)]:
        x = whole(*shape) * whole(*shape, seed=1)
        assert torch.equal(least.execute([x.to(kernel_executor)])[1].cpu(), x.argsort(stable=True)[:, :7])
        assert is_running(least.plan([x]))


def test_batch_invariance_takes_no_running_top_k():
    plan, _ = plan_and_run(nearest, [whole(131, 2), whole(4001, 2)], runs=False, batch_invariant=True)
    assert not is_running(plan)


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
