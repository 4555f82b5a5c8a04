"""The backward pass overwrites the activations that were saved for it, unless they are still wanted."""

import contextlib
import functools
import math

import pytest

torch = pytest.importorskip("torch")

from backend_support import compiled
from torch.autograd.graph import saved_tensors_hooks
from torch.profiler import ProfilerActivity, profile

# On a GPU, only large tensors are overwritten.
SHAPES = {"cpu": (96, 64), "cuda": (2048, 1024)}


def activation_bytes(device):
    return 4 * math.prod(SHAPES[device])


def layer(x, weight):
    return (x @ weight).sin()


def operands(device):
    torch.manual_seed(0)
    rows, width = SHAPES[device]
    # With fewer than 5 terms, the gradient's product would be generated, and need no activation in memory.
    return torch.randn(rows, 5, device=device), torch.randn(5, width, device=device, requires_grad=True)


def peak_bytes(call, device):
    """The most that the call has allocated at once, less what it has freed."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True, acc_events=True) as profiler:
        call()
    events = sorted(profiler.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return int(torch.tensor([0, *(event.nbytes() for event in events)]).cumsum(0).max())


@pytest.fixture
def device(kernel_executor):
    if kernel_executor == "cuda" and torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs sm_90, since kernels for older GPUs overwrite no input")
    return kernel_executor


def test_result_of_a_product_is_overwritten(device):
    twin, (x, weight) = compiled(layer), operands(device)
    with torch.no_grad():
        torch.testing.assert_close(twin(x, weight), layer(x, weight))
        assert peak_bytes(lambda: twin(x, weight), device) == activation_bytes(device)


@pytest.mark.parametrize("dynamic", [False, True])
def test_saved_activation_is_overwritten_unless_the_graph_is_retained(device, dynamic):
    twin, (x, weight) = compiled(layer, dynamic=dynamic), operands(device)
    tangent = torch.randn(SHAPES[device], device=device) / 64
    expected = torch.autograd.grad(layer(x, weight), weight, tangent)

    def backward(y, retain_graph):
        torch.testing.assert_close(torch.autograd.grad(y, weight, tangent, retain_graph), expected)

    backward(twin(x, weight), False)
    y = twin(x, weight)
    assert peak_bytes(lambda: backward(y, True), device) >= activation_bytes(device)
    backward(y, True)
    assert peak_bytes(lambda: backward(y, False), device) < activation_bytes(device) / 2


def test_graph_that_is_created_keeps_its_activations(device):
    twin, (x, weight) = compiled(layer), operands(device)
    loss, expected = (
        twin(x, weight).mean(0).sum(),
        torch.autograd.grad(layer(x, weight).mean(0).sum(), weight),
    )
    for create_graph in (True, False):
        torch.testing.assert_close(torch.autograd.grad(loss, weight, create_graph=create_graph), expected)


@pytest.mark.parametrize("unpack", [lambda x: x, torch.Tensor.detach, torch.from_dlpack])
def test_activation_that_a_hook_keeps_is_left_alone(device, unpack):
    twin, (x, weight), kept = compiled(layer), operands(device), []
    twin(x, weight)

    def pack(tensor):
        kept.append((tensor.detach(), tensor.detach().clone()))
        return kept[-1][0]

    with saved_tensors_hooks(pack, unpack):
        loss = twin(x, weight).mean(0).sum()
    got = torch.autograd.grad(loss, weight)
    torch.testing.assert_close(got, torch.autograd.grad(layer(x, weight).mean(0).sum(), weight))
    assert any(tensor.shape == SHAPES[device] for tensor, _ in kept)
    assert all(torch.equal(*pair) for pair in kept)


def test_activation_that_is_returned_is_left_alone(device):
    x, weight = operands(device)
    product, y = compiled(lambda x, weight: (product := x @ weight, product.sin()))(x, weight)
    y.mean(0).sum().backward()
    torch.testing.assert_close(product, x @ weight)


def test_an_activation_that_a_hook_has_seen_is_not_overwritten(device):
    twin, (x, weight) = compiled(layer), operands(device)
    peaks = []
    for hooks in (contextlib.nullcontext(), saved_tensors_hooks(lambda x: x, lambda x: x)):
        with hooks:
            result = twin(x, weight)
        tangent = torch.ones_like(result)
        peaks.append(peak_bytes(functools.partial(result.backward, tangent), device))
    assert peaks[0] < activation_bytes(device) <= peaks[1]
