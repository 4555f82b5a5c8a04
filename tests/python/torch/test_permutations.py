"""Scatters through a sort's order become gathers, and a sparse gradient is summed apart from its table."""

import pytest

torch = pytest.importorskip("torch")

import rewrite_support
from rewrite_support import agree, calls, whole

from traced_kernels import check

aten = torch.ops.aten
device, graphs = rewrite_support.device, rewrite_support.graphs


def scatters_of_floats(graphs):
    targets = (aten.index_put, aten.index_copy, aten.index_add, aten.scatter_add)
    found = calls(graphs, aten.scatter.src, *(target.default for target in targets))
    return [node for node in found if node.meta["val"].is_floating_point()]


def by_inverse(rows, order):
    inverse = torch.empty_like(order)
    inverse[order] = torch.arange(len(order), device=order.device)
    return rows[inverse].unflatten(0, (-1, 3)).sum(1)


def by_sorting_again(rows, order):
    return rows.index_select(0, order.argsort()).unflatten(0, (-1, 3)).sum(1)


def by_copying(rows, order):
    return torch.empty_like(rows).index_copy(0, order, rows).unflatten(0, (-1, 3)).sum(1)


def by_adding_rows(rows, order):
    return rows.new_ones(16, len(rows) // 3).index_add(1, order // 3, rows.t())


def by_adding_elements(rows, order):
    tokens = order.div(3, rounding_mode="floor")[:, None].expand_as(rows)
    return rows.new_zeros(len(rows) // 3, 16).scatter_add(0, tokens, rows)


@pytest.mark.parametrize(
    "unsort", [by_inverse, by_sorting_again, by_copying, by_adding_rows, by_adding_elements]
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_moving_tokens_to_their_experts_and_back(graphs, device, unsort, dynamic):
    def function(x, scales, experts):
        order = experts.flatten().argsort(stable=True)
        return unsort(x[order // 3] * scales, order)

    torch._dynamo.mark_static(x := whole(device, 7, 16), 1)
    agree(function, x, whole(device, 21, 16), torch.randint(4, (7, 3), device=device), dynamic=dynamic)
    assert dynamic or not scatters_of_floats(graphs)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, keys: x.new_ones(13, 16).index_copy(0, keys.argsort(), x),
        lambda x, keys: x.new_ones(3, 16).index_add(0, keys.argsort() // 5, x),
        lambda x, keys: x.new_ones(12, 16).index_add(0, keys.sort().values // 2, x),
        lambda x, keys: x.new_ones(6, 16).index_add(0, keys.argsort() // 2, x, alpha=2),
        lambda x, keys: x.new_ones(12, 16).index_put((keys.argsort(),), x[:1]),
        lambda x, keys: x.new_ones(12, 16).index_add(0, keys.view(2, 6).argsort().flatten(), x),
    ],
)
def test_scatters_that_miss_rows_or_change_them(graphs, device, function):
    agree(function, whole(device, 12, 16, grad=False), torch.randperm(12, device=device))
    assert scatters_of_floats(graphs)


def test_a_descending_sort_does_not_invert(graphs, device):
    def function(x, keys):
        return torch.zeros_like(x).index_copy(0, keys.argsort().argsort(descending=True), x)

    agree(function, whole(device, 12, 16), torch.randperm(12, device=device))


@pytest.mark.parametrize("padding", [-1, 5])
def test_a_narrow_table_gets_no_wide_gradient(kernel_executor, padding):
    def function(grad, index):
        return aten.embedding_dense_backward(grad, index, 200, padding, False)

    index = torch.tensor([[5, 0, 199, 5], [7, 7, 0, 7]])
    plan = check(function, whole("cpu", 2, 4, 64, grad=False), index, device=kernel_executor)
    assert sum(kernel.bytes_written for kernel in plan.kernels) < 200 * 64 * 4


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_a_mask_may_leave_an_embedding_no_index(device):
    def function(table, index):
        return torch.nn.functional.embedding(index[index > 100], table)

    agree(function, whole(device, 200, 16), torch.tensor([1, 3, 1], device=device))
