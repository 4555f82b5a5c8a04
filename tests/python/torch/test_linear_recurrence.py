"""fusewright.torch.linear_recurrence, inside and outside torch.compile."""

import pytest
import torch
from backend_support import compiled, counting

from fusewright.torch import linear_recurrence
from runtime_support import run_script


def pooling(gates, inputs, init, reverse=False):
    forget = gates.sigmoid()
    return linear_recurrence(1 - forget, forget * inputs.tanh(), 0, init, reverse)


def pooling_by_steps(gates, inputs, init):
    states = [init]
    for forget, x in zip(gates.sigmoid(), inputs.tanh(), strict=True):
        states.append(forget * x + (1 - forget) * states[-1])
    return torch.stack(states[1:])


def leaves(device, *shapes, dtype=torch.float64):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=dtype, device=device, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize("reverse", [False, True])
def test_gradcheck(executor, reverse):
    args = leaves(executor, (4, 1, 2), (4, 1, 2), (2,))
    assert torch.autograd.gradcheck(lambda *xs: pooling(*xs, reverse), args)


@pytest.mark.parametrize("steps", [1, 3])
def test_second_gradients_with_broadcasts(cpu_executor, steps):
    args = leaves(cpu_executor, (2, 1), (2, steps), ())
    assert torch.autograd.gradgradcheck(lambda a, b, init: linear_recurrence(a, b, -1, init), args)


@pytest.mark.parametrize("compiles", [False, True])
def test_forward_derivatives(cpu_executor, compiles):
    args = tuple(x.detach() for x in leaves(cpu_executor, (5, 2), (5, 2), (2,)))

    def tangents(*xs):
        return torch.func.jvp(pooling, xs, xs)[1]

    expected = torch.func.jvp(pooling_by_steps, args, args)[1]
    torch.testing.assert_close((compiled(tangents) if compiles else tangents)(*args), expected)


def test_gradients_of_each_sample(cpu_executor):
    args = leaves(cpu_executor, (5, 3, 2), (5, 2), (3, 2))
    got, expected = (
        torch.vmap(torch.func.grad(lambda *xs, f=f: f(*xs).sum(), (0, 1, 2)), (1, None, 0))(*args)
        for f in (pooling, pooling_by_steps)
    )
    torch.testing.assert_close(got, expected)


def test_numbers_and_no_steps(cpu_executor):
    assert linear_recurrence(0.5, torch.tensor([4, 0, 1]), 0, init=8).tolist() == [8, 4, 3]
    ones = torch.ones(1000, dtype=torch.bfloat16)
    decayed = linear_recurrence(0.999, ones, 0)
    assert (decayed.dtype, decayed[-1].item()) == (torch.bfloat16, 632)
    assert linear_recurrence(ones, ones, 0)[-1].item() == 1000
    a, init = leaves(cpu_executor, (0, 2), (2,))
    linear_recurrence(a, a, 0, init).sum().backward()
    assert init.grad.tolist() == [0, 0]


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiled_pooling_is_one_kernel_with_no_fallback(kernel_executor, dynamic):
    args = leaves(kernel_executor, (20, 3, 8), (20, 3, 8), (3, 8), dtype=torch.float32)
    with counting() as forward:
        states = compiled(pooling, fullgraph=True, dynamic=dynamic)(*args)
    weights = torch.randn_like(states)
    with counting() as backward:
        gradients = torch.autograd.grad(states, args, weights)
    expected = pooling_by_steps(*args)
    torch.testing.assert_close((states, gradients), (expected, torch.autograd.grad(expected, args, weights)))
    assert forward["launches"] == 1
    assert backward["launches"] <= 2  # the gradient of the initial state may have a kernel of its own
    assert forward["fallbacks"] == backward["fallbacks"] == {}


def test_another_backend_calls_the_operator(cpu_executor):
    args = leaves(cpu_executor, (5, 2), (5, 2), (2,))
    states = torch.compile(pooling, backend="aot_eager", fullgraph=True)(*args)
    torch.testing.assert_close(states, pooling_by_steps(*args))


def test_bad_arguments_are_named():
    x = torch.ones(2, 3)
    with pytest.raises(TypeError, match="b must be a tensor, but is a list"):
        linear_recurrence(x, [1.0], 0)
    with pytest.raises(TypeError, match="must be real"):
        linear_recurrence(x, x.to(torch.complex64), 0)
    with pytest.raises(IndexError, match="dim must be an axis of a tensor of rank 2, but is 2"):
        linear_recurrence(x, x, 2)
    with pytest.raises(ValueError, match=r"init must broadcast to shape \[3\], but has \[2\]"):
        linear_recurrence(x, x, 0, torch.ones(2))


def test_the_module_is_imported_on_first_use():
    script = """
        import sys, fusewright
        assert "torch" not in sys.modules
        print(fusewright.torch.linear_recurrence.__name__)
    """
    assert run_script(script).strip() == "linear_recurrence"
