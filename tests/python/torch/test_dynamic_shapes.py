"""Sizes and scalars that change between calls."""

import math

import pytest

torch = pytest.importorskip("torch")

from backend_support import check_calls, compiled, counting

from fusewright._torch.backend import Options, trace
from fusewright._torch.guards.as_strided import WINDOW_FALLBACK
from fusewright._torch.lowering.compiled import CompiledGraph

F = torch.nn.functional


def kernel_texts(function, calls, **options):
    """The distinct kernels that an H100 would compile for these calls."""
    texts = set()

    def compiler(module):
        graph = CompiledGraph(module)

        def run(*inputs):
            texts.update(kernel.source for kernel in graph.plan(inputs).kernels)
            return module(*inputs)

        return torch._functorch.aot_autograd.make_boxed_func(run)

    torch.compiler.reset()
    planned = torch.compile(function, backend=lambda *graph: trace(*graph, compiler, Options()), **options)
    with counting():
        for args in calls:
            planned(*args)
    return texts


def softmax(x):
    return x.softmax(-1)


def test_batch_sizes_share_kernels():
    calls = ((torch.empty(rows, 1024),) for rows in range(2, 2 + 200 * 7, 7))
    assert 1 <= len(kernel_texts(softmax, calls, dynamic=True)) <= 6


def test_widths_share_kernels():
    widths = torch.randperm(4095, generator=torch.Generator().manual_seed(0))[:200] + 2
    calls = ((torch.empty(64, width),) for width in widths.tolist())
    assert 1 <= len(kernel_texts(softmax, calls, dynamic=True)) <= 40


@pytest.mark.parametrize("kind", [float, int])
def test_scalars_share_kernels(kind, kernel_executor):
    function, x = compiled(lambda x, s: x * s), torch.arange(8.0, device=kernel_executor)
    with counting() as growth:
        results = [function(x, kind(s * 1.5)) for s in range(2, 1002)]
    torch.testing.assert_close(results, [x * kind(s * 1.5) for s in range(2, 1002)])
    assert growth["kernels"] <= 2 and growth["launches"] == 1000 and not growth["fallbacks"]


def test_arithmetic_on_sizes(kernel_executor):
    def function(x):
        rows, width = x.shape
        half = x[:, : width // 2].reshape(-1)
        scaled = x / math.sqrt(width) + rows % 3 - rows / width + math.ceil(width / 4)
        return scaled, half * torch.arange(half.numel(), device=x.device), rows * width + 1, rows / 2

    def calls():
        return [(torch.randn(shape, requires_grad=True),) for shape in [(4, 10), (5, 16), (7, 9)]]

    check_calls(function, calls, kernel_executor, dynamic=True)


def test_one_graph_serves_all_sizes(executor):
    def function(x, w, gain):
        hidden = F.layer_norm(x @ w, (8,), gain)
        return torch.cat([hidden, hidden.flip(1)], 1).transpose(0, 1).softmax(0)

    def calls():
        shapes = [((batch, length, 6), (6, 8), (8,)) for batch, length in [(3, 5), (2, 11), (9, 4)]]
        return [
            tuple(torch.randn(s, dtype=torch.float64, requires_grad=True) for s in call) for call in shapes
        ]

    torch._dynamo.utils.counters.clear()
    check_calls(function, calls, executor, ["aten.mm.default"], dynamic=True)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 1


@pytest.mark.parametrize("window_on_update", [False, True])
def test_strides_and_updates(window_on_update, kernel_executor):
    def function(x, y, other):
        x.add_(y.t())
        seen = x if window_on_update else other
        return (x * 2).t()[1:], seen.as_strided((2, 2), (1, seen.stride(0))) + 1

    def calls():
        return [
            (torch.randn(a, b + 3)[:, :b], torch.randn(b, a), torch.randn(a, b + 3)[:, :b])
            for a, b in [(4, 6), (9, 5)]
        ]

    check_calls(function, calls, kernel_executor, [WINDOW_FALLBACK] * window_on_update, dynamic=True)


def test_backward_takes_a_float_as_it_came(cpu_executor):
    function, x = compiled(lambda x, s: x * s, dynamic=True), torch.ones(4, requires_grad=True)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        function(x, 1.5).sum().backward()
    assert [tensor.item() for tensor in saved] == [1.5] and x.grad.tolist() == [1.5] * 4
