"""The backward pass reads nothing that may change where eager mode would not care."""

import pytest

torch = pytest.importorskip("torch")

import rewrite_support
from backend_support import compiled
from rewrite_support import calls
from torch.utils.checkpoint import checkpoint

aten = torch.ops.aten
F = torch.nn.functional
close = torch.testing.assert_close
graphs = rewrite_support.graphs


def same_gradient(function, use, device, *, checkpointed=False, **options):
    """`use` calls the function on a tensor that it may change, and gives a tensor that needs a gradient."""
    torch.manual_seed(0)
    weight = torch.randn(4, 6, device=device, requires_grad=True)

    def gradient(function):
        def step(weight):
            return use(function, weight * 1).exp()

        result = checkpoint(step, weight, use_reentrant=False) if checkpointed else step(weight)
        return torch.autograd.grad(result.sum(), weight)

    close(gradient(compiled(function, **options)), gradient(function))


def call(function, h):
    return function(h)


def residual(function, h):
    h += function(h)
    return h


def change_the_result(function, h):
    return function(h).mul_(0.5)


def change_another_row(function, h):
    result = function(h)
    h.detach().data[1:].zero_()
    return result


def change_an_expanded_input(function, h):
    result = function(h[:, ::2, None].expand(4, 3, 2))
    h.mul_(3)
    return result


def use_the_first_result(function, h):
    result = function(h)[0]
    h.add_(1)
    return result


CASES = {
    "updated argument": (lambda h: F.gelu(h.add_(1)), call),
    "updated view": (lambda h: (h[1:].mul_(2) + 1).sin(), call),
    "residual": (lambda h: (h + 1).sin(), residual),
    "operand of a product": (lambda h: h.clone() @ h.clone().t() @ h.clone() / 9, residual),
    "copied result": (lambda h: h.tanh().clone(), change_the_result),
    "result that could replace a value": (lambda h: (h @ h.t()).tanh() * 1, change_the_result),
    "saved row": (lambda h: h[0].sin() + (h + 1).cos(), change_another_row),
    "expanded input": (lambda h: (h + 1).sin(), change_an_expanded_input),
    "window": (lambda h: (h.as_strided((3, 3), (2, 5)) + 1).sin().sum(), residual),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("checkpointed", [False, True])
def test_memory_that_changes_between_the_passes(quick_executor, case, checkpointed):
    same_gradient(*CASES[case], quick_executor, checkpointed=checkpointed)


def test_an_input_that_only_an_unused_result_saves(quick_executor):
    same_gradient(lambda h: (h.sigmoid(), h * h), use_the_first_result, quick_executor, checkpointed=True)


@pytest.mark.parametrize("case", ["updated argument", "residual", "expanded input"])
def test_the_copy_is_made_by_a_kernel_at_any_size(kernel_executor, case):
    same_gradient(*CASES[case], kernel_executor, checkpointed=True, dynamic=True)


@pytest.mark.parametrize("case", ["updated argument", "residual", "copied result"])
@pytest.mark.parametrize("budget", [0.0, 0.5])
def test_pytorchs_own_choice_is_made_safe(cpu_executor, case, budget):
    with torch._functorch.config.patch(activation_memory_budget=budget):
        same_gradient(*CASES[case], cpu_executor, checkpointed=True)


def test_a_buffer_that_each_call_updates(quick_executor):
    def function(x, count):
        scale = count + 1
        count.add_(1)
        return (x * scale).sin()

    def gradient(function):
        x, count = (
            torch.ones(5, device=quick_executor, requires_grad=True),
            torch.zeros(5, device=quick_executor),
        )
        return torch.autograd.grad(function(function(x, count), count).sum(), x)

    close(gradient(compiled(function)), gradient(function))


@pytest.mark.parametrize(
    "function", [lambda x, k: x.sin() * k, lambda x, _: x.exp(), lambda x, _: x[1:].t() @ x[1:]]
)
def test_what_eager_mode_saves_is_not_copied(graphs, cpu_executor, function):
    twin, x = compiled(function), torch.randn(4, 6, requires_grad=True)
    for number in (2.0, 3.0):
        twin(x, number).sum().backward()
    assert not calls(graphs, aten.clone.default)


@pytest.mark.parametrize("fuse_random", [True, False])
@pytest.mark.parametrize("checkpointed", [False, True])
def test_no_budget_draws_a_mask_again(quick_executor, fuse_random, checkpointed):
    def block(x):
        return F.dropout(x.exp(), 0.5) * x

    def function(x):
        return checkpoint(block, x, use_reentrant=False) if checkpointed else block(x)

    with torch._functorch.config.patch(activation_memory_budget=0.0):
        assert_one_mask(compiled(function, options={"fuse_random": fuse_random}), quick_executor)


def assert_one_mask(function, device):
    x = (torch.rand(16, 64, device=device) + 1).requires_grad_()
    y = function(x)
    y.sum().backward()
    assert 0.3 < (y == 0).float().mean() < 0.7
    assert torch.equal(x.grad == 0, y == 0)


def test_a_nested_region_trains_with_dropout(quick_executor):
    block = torch.compiler.nested_compile_region(lambda x: F.dropout(x.exp(), 0.3) * x)
    assert_one_mask(compiled(lambda x: block(block(x) / 30), fullgraph=True), quick_executor)


@pytest.mark.parametrize("checkpointed", [False, True])
def test_the_operand_of_a_nested_region_is_updated(cpu_executor, checkpointed):
    block = torch.compiler.nested_compile_region(lambda x: (x + 1).sin())

    def function(h):
        return residual(block, residual(block, h))

    same_gradient(function, call, cpu_executor, checkpointed=checkpointed, fullgraph=True)


class ScaleGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.save_for_backward(x)
        ctx.scale = scale
        return x.sin()

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0].cos() * ctx.scale, None


def test_a_custom_backward_reads_its_tensors_when_it_runs(graphs, cpu_executor):
    x, scale = torch.randn(4, requires_grad=True), torch.ones(4)
    y = compiled(lambda x: ScaleGradient.apply(x, scale) * 2)(x)
    scale.mul_(3)
    close(torch.autograd.grad(y.sum(), x)[0], x.cos() * 6)
    assert not calls(graphs, aten.clone.default)


def test_a_nested_region_trains_with_max_pooling(quick_executor):
    block = torch.compiler.nested_compile_region(lambda x: F.max_pool2d(x, 2, 1).sin())
    same_gradient(lambda h: block(block(h[None])), call, quick_executor, fullgraph=True)


def unpacked(weight):
    return torch.stack([weight & 15, weight >> 4], -1).flatten(1)[:, ::2] - 8.0


@pytest.mark.parametrize(
    ("dtype", "widen"),
    [
        (torch.int8, lambda weight: weight.float()),
        (torch.float8_e4m3fn, lambda weight: weight.float()),
        (torch.uint8, unpacked),
        (torch.uint8, lambda weight: torch.linspace(-1, 1, 16, device=weight.device)[weight.long() & 15]),
    ],
)
def test_a_frozen_quantized_weight_is_saved_as_it_is(quick_executor, dtype, widen):
    def function(x, weight, scales):
        return F.silu(F.linear(x, widen(weight) * scales))

    with torch.device(quick_executor):
        x, weight, scales = (
            torch.randn(4, 64, requires_grad=True),
            torch.randint(99, (96, 64)).to(dtype),
            torch.rand(96, 1) / 99,
        )
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each):
        result = compiled(function)(x, weight, scales)
    assert [each.data_ptr() for each in saved if each.numel() >= weight.numel()] == [weight.data_ptr()]
    gradients = (torch.autograd.grad(y.sum(), x) for y in (result, function(x, weight, scales)))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_a_quantized_weight_that_the_call_updates_is_copied(quick_executor):
    def function(x, weight):
        y = x @ weight.float()
        weight.add_(1)
        return y

    x, weight = (
        torch.ones(2, 64, device=quick_executor, requires_grad=True),
        torch.ones(64, 64, device=quick_executor, dtype=torch.int8),
    )
    compiled(function)(x, weight).sum().backward()
    assert x.grad.unique().tolist() == [64]


def test_a_value_that_the_backward_trace_made_forces_no_copy(cpu_executor, graphs):
    """The forward pass saves the probabilities, which are no gradient."""
    weight, labels = torch.randn(6, 6), torch.arange(4)
    same_gradient(
        lambda h: (y := h @ weight, F.cross_entropy(y, labels))[::-1], lambda f, h: f(h)[0], cpu_executor
    )
    assert not [x for x in calls(graphs, aten.clone.default) if x.name.startswith("saved_primals")]
