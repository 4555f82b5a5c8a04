"""An activation is stored once, and freed at its last use."""

import weakref

import pytest

torch = pytest.importorskip("torch")

from backend_support import compiled


def test_saved_activation_is_stored_once(kernel_executor):
    x, w = (torch.randn(8, 8, device=kernel_executor, requires_grad=True) for _ in range(2))
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        hidden, _ = compiled(lambda x, w: ((h := x.tanh()), h @ w))(x, w)
    owners = {tensor.untyped_storage().data_ptr() for tensor in saved}
    assert owners <= {tensor.untyped_storage().data_ptr() for tensor in (x, w, hidden)}


probed = []


@torch.library.custom_op("fusewright_tests::probe", mutates_args=())
def probe(x: torch.Tensor) -> torch.Tensor:
    probed.append([reference() is None for reference in probed[0]])
    return x.clone()


probe.register_fake(torch.empty_like)
probe.register_autograd(lambda _, gradient: probe(gradient))


def test_backward_frees_an_activation_at_its_last_use(kernel_executor):
    x, w = (torch.randn(8, 8, device=kernel_executor, requires_grad=True) for _ in range(2))
    probed[:] = [[]]

    def watch(tensor):
        if tensor.shape == (8, 5):
            probed[0].append(weakref.ref(tensor.untyped_storage()))
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(watch, lambda t: t):
        loss = compiled(lambda x, w: (probe(x) @ w[:, :5]).sin().sum())(x, w)
    loss.backward()
    assert probed[0] and all(probed[-1])
