"""An output that the loss does not use has no part in the backward pass."""

import pytest

torch = pytest.importorskip("torch")

from backend_support import compiled, counting

import fusewright

close = torch.testing.assert_close
CHANGED = "modified by an inplace operation"


def leaves(device, rows=4):
    """Each holds a zero, at which the gradient of a logarithm or a root is infinite."""
    return [torch.arange(rows * 3.0, device=device).view(rows, 3).requires_grad_() for _ in range(2)]


def halves(x, w):
    first, second = (x * w).split([1, 2], 1)
    return second.sin(), first.log()


def across_a_break(x, w):
    root = w.sqrt()
    torch._dynamo.graph_break()
    return x.sin(), x * root


def rows_of_a_product(x, w):
    y = x * w
    root = y[0].sqrt()
    return y[1:].sin(), root


PROGRAMS = {
    "apart": lambda x, w: (x.sin(), w.log()),
    "one operand": lambda x, w: (x * w, x.log()),
    "flattened": lambda x, w: ((y := (x * w).flatten()).sin(), y.sqrt()),
    "product": lambda x, w: (x.sum(), x > 0, (x @ w.t()).sqrt()),
    "complex": lambda x, w: (x.cos(), torch.complex(x, w).log()),
    "halves": halves,
    "row": rows_of_a_product,
    "across a break": across_a_break,
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("dynamic", [False, True])
def test_it_gives_neither_nan_nor_zeros(quick_executor, name, dynamic):
    def gradients(function, rows, used):
        x, w = leaves(quick_executor, rows)
        outputs = function(x, w)
        sum(outputs[k].real.sum() for k in used).backward()
        return x.grad, w.grad

    function = PROGRAMS[name]
    twin = compiled(function, dynamic=dynamic)
    with counting() as growth:
        for call in [(4, [0]), (4, [0, -1]), (5, [0])]:
            close(gradients(twin, *call), gradients(function, *call), equal_nan=True)
    assert not [name for name in growth["fallbacks"] if "zeros" in name or "graph" in name]


def heads(x, w):
    return x.sin(), (x * w).exp()


@pytest.mark.parametrize("wrap", [compiled, fusewright.fuse])
def test_what_only_it_needs_may_change(quick_executor, wrap):
    x, w = leaves(quick_executor)
    used, unused = wrap(heads)(x, w)
    w.detach().add_(1)
    unused.detach().zero_()
    used.sum().backward(retain_graph=True)
    used.sum().backward(retain_graph=True)
    close(x.grad, 2 * x.cos())
    assert w.grad is None
    for loss in (unused.sum(), unused.sum() + used.sum()):
        with pytest.raises(RuntimeError, match=CHANGED):
            loss.backward(retain_graph=True)


def test_what_the_loss_needs_may_not_change(cpu_executor):
    x, w = leaves(cpu_executor)
    used, _ = compiled(heads)(x, w)
    for each in (x, w):
        each.detach().add_(1)
    with pytest.raises(RuntimeError, match=CHANGED):
        used.sum().backward()


def test_a_hook_on_its_parameter_never_gets_none(cpu_executor):
    x, w = leaves(cpu_executor)
    w.register_hook(lambda gradient: gradient.clamp(-1, 1))
    compiled(heads)(x, w)[0].sum().backward()
    close(x.grad, x.cos())


class Pair(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2, x * 3

    @staticmethod
    def backward(ctx, first, second):
        return first * (second.exp() + 1)


def test_a_custom_function_gets_zeros_for_it(cpu_executor):
    x, w = leaves(cpu_executor)
    compiled(lambda x, w: (*Pair.apply(x), w.log()))(x, w)[0].sum().backward()
    assert x.grad.unique().tolist() == [2] and w.grad is None


def test_a_second_derivative_is_refused_and_not_taken_for_zero(cpu_executor):
    x, _ = leaves(cpu_executor)
    [gradient] = torch.autograd.grad(compiled(lambda x: (x + 1).sin())(x).sum(), x, create_graph=True)
    close(gradient, (x + 1).cos())
    with pytest.raises(RuntimeError, match="double backward"):
        (gradient.square().sum() + x.sum()).backward()
