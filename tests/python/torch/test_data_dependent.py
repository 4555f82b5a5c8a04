"""Sizes and numbers that depend on data."""

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F
from backend_support import check_calls, compiled, counting

INDEX, ITEM, NONZERO = "aten.index.Tensor", "aten._local_scalar_dense.default", "aten.nonzero.default"


@pytest.fixture(autouse=True)
def _captured():
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True):
        yield


def masked_loss(logits, labels):
    kept = labels != -100
    return F.cross_entropy(logits[kept], labels[kept], reduction="sum")


def experts(x, labels):
    result = torch.zeros_like(x)
    for expert in (1, 2):
        rows = (labels == expert).nonzero()[:, 0]
        result = result.index_add(0, rows, F.gelu(x[rows] * expert).softmax(-1))
    return result


def scaled(x, labels):
    return (x * labels.float().mean().item() + labels[0].item()).sin()


def leading(x, labels):
    count = (labels > 0).sum().item()
    torch._check(count >= 0)
    torch._check(count <= len(x))
    return x[:count].exp().t(), torch.arange(count, device=x.device) * 2, count + 1


def calls(trains=False):
    rows = ([-100, 1, 2, 1], [2, -100, -100, -100], [-100] * 4, [1, 1, 1, 2, 2])
    return [(torch.randn(len(labels), 6, requires_grad=trains), torch.tensor(labels)) for labels in rows]


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(
    ("function", "waits"), [(masked_loss, INDEX), (experts, NONZERO), (scaled, ITEM), (leading, ITEM)]
)
def test_only_the_operator_that_waits_is_left_to_pytorch(quick_executor, function, waits, trains):
    gradient = ["aten.index_put.default"] if trains and function is masked_loss else []
    check_calls(function, lambda: calls(trains), quick_executor, [waits, *gradient], fullgraph=True)


def test_the_rest_runs_in_kernels(kernel_executor):
    growth = check_calls(masked_loss, lambda: calls()[:3], kernel_executor, [INDEX], fullgraph=True)
    assert 3 < growth["launches"] <= 3 * 4


def test_a_new_number_needs_no_new_plan(kernel_executor, caplog):
    twin, x = (
        compiled(lambda x, y: (x * y.item()).sin(), fullgraph=True),
        torch.ones(5, device=kernel_executor),
    )
    with caplog.at_level("INFO", "fusewright"):
        for number in (2.0, 3.5, -1.0):
            torch.testing.assert_close(twin(x, torch.tensor(number)), (x * number).sin())
    assert caplog.text.count("prepared for") == 1


def test_an_update_before_the_wait_is_stored_in_place(quick_executor):
    def function(cache, labels):
        cache[1] = labels[:1] * 2.0
        return cache[labels > 0].sum(0) + cache[1]

    check_calls(function, calls, quick_executor, [INDEX], fullgraph=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[x > 9].max(),
        lambda x: x[x > 9].amin(0),
        lambda x: x[x > 9].argmax(0),
        lambda x: x[x > 0] + x[x > 1],
        lambda x: x[x > 9][0] + 1,
        lambda x: x[x > 0].view(-1, 2) * 2,
    ],
)
def test_a_size_that_eager_mode_refuses_is_an_error(cpu_executor, function):
    x = torch.tensor([0.5, 2.0, 3.0])
    for each in (function, compiled(function)):
        with pytest.raises((RuntimeError, IndexError)) as caught, counting():
            each(x)
        assert "fault in Fusewright" not in str(caught.value)


def test_a_gradient_that_cannot_be_traced(cpu_executor):
    def calls():
        return [(torch.arange(8.0).requires_grad_(),)]

    check_calls(lambda x: x[x > 2].var(), calls, cpu_executor, ["graph that AOTAutograd cannot trace"])
