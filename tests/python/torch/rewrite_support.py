"""What the tests of the rewrites and of the partition share."""

import pytest
import torch
from backend_support import compiled, layout, observe

from fusewright._torch import stage
from fusewright._torch.autograd import missing_tangents
from fusewright._torch.rewrites import convolutions, editing, layouts, matmul, small_matmul


@pytest.fixture(params=["cpu_executor", "cuda"])
def device(request, monkeypatch):
    torch.manual_seed(0)
    name = request.getfixturevalue(request.param)
    monkeypatch.setattr(editing, "_TENSOR_CORE_DEVICE", name)
    return name


@pytest.fixture
def graphs(monkeypatch):
    """The graphs that reach the translator. Small tensors count as large ones."""
    monkeypatch.setattr(matmul, "_MIN_FLOPS_PER_COPIED_BYTE", 0)
    monkeypatch.setattr(small_matmul, "_MAX_GENERATED_ROWS", 0)
    monkeypatch.setattr(convolutions, "_MIN_FOLDED_PIXELS", 0)
    monkeypatch.setattr(layouts, "_MIN_ELEMENTS", 0)
    monkeypatch.setattr(missing_tangents, "_MIN_BYTES", 0)
    monkeypatch.setattr("fusewright._torch.backend.cache_tag", lambda *_: None)
    seen, start = [], stage.Pass._start

    def spy(self, module, *rest):
        seen.append(module.graph)
        start(self, module, *rest)

    monkeypatch.setattr(stage.Pass, "_start", spy)
    return seen


def whole(device, *shape, dtype=torch.bfloat16, grad=True):
    """Small whole numbers, whose products and short sums are exact in 16 bits."""
    return torch.randint(-2, 3, shape).to(device, dtype).requires_grad_(grad)


def normal(device, *shape, dtype=torch.float32):
    return torch.randn(shape).to(device, dtype).requires_grad_()


def agree(function, *args, **options):
    got, expected = observe(compiled(function, **options), args, 0), observe(function, args, 0)
    torch.testing.assert_close(got, expected, equal_nan=True)
    assert layout(got) == layout(expected)


def calls(graphs, *targets):
    return [node for graph in graphs for node in graph.nodes if node.target in targets]


def shapes(node):
    return [tuple(x.meta["val"].shape) for x in node.all_input_nodes]


def saved(graphs):
    """The type and shape of each tensor that the backward pass gets from the forward pass's own work."""
    inputs = graphs[1].find_nodes(op="placeholder")
    metas = [node.meta["val"] for node in inputs if not node.name.startswith(("primals", "tangents"))]
    return sorted(((x.dtype, tuple(x.shape)) for x in metas if torch.is_tensor(x)), key=str)
