"""An output that the loss does not use has no part in the backward pass."""

import collections

import pytest

torch = pytest.importorskip("torch")

from backend_support import compiled, counting
from torch.autograd.graph import register_multi_grad_hook
from torch.utils.checkpoint import checkpoint

import fusewright
from fusewright._torch.backend import compile_graph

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


class Root(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sqrt()

    @staticmethod
    def backward(ctx, gradient):
        return gradient / 2 / ctx.saved_tensors[0].sqrt()


UPSTREAM = {
    "nothing": lambda w: w,
    "operator": torch.sqrt,
    "function": Root.apply,
    "checkpoint": lambda w: checkpoint(lambda y: (y * w).sqrt(), w + 1, use_reentrant=True),
}


@pytest.mark.parametrize("name", UPSTREAM)
def test_nothing_acts_on_the_way_to_its_parameter(cpu_executor, name):
    def steps(function):
        (x, w), seen = leaves(cpu_executor), []
        handle = w.register_hook(lambda gradient: seen.append(gradient.clone()))
        used, unused = function(x, UPSTREAM[name](w))
        used.sum().backward(retain_graph=True)
        assert w.grad is None and not seen
        unused.sum().backward()
        handle.remove()
        w.sum().backward()
        return x.grad, w.grad, seen

    close(steps(compiled(heads)), steps(heads), equal_nan=True)


def module_hook(y, hook):
    layer = torch.nn.Identity()
    layer.register_full_backward_hook(lambda _, inputs, outputs: hook(outputs[0]) and None)
    return layer(y)


# Each has `hook` see a gradient, given a leaf, a tensor that follows from it, and another leaf.
HOOKS = {
    "tensor": lambda w, y, x, hook: y.register_hook(lambda gradient: hook(gradient) and gradient * 2),
    "accumulated": lambda w, y, x, hook: w.register_post_accumulate_grad_hook(
        lambda w: hook(w.grad) and None
    ),
    "before a node": lambda w, y, x, hook: y.grad_fn.register_prehook(lambda given: hook(given[0]) and None),
    "after a node": lambda w, y, x, hook: y.grad_fn.register_hook(lambda made, _: hook(made[0]) and None),
    "a leaf's node": lambda w, y, x, hook: y.grad_fn.next_functions[0][0].register_hook(
        lambda _, given: hook(given[0]) and None
    ),
    "any": lambda w, y, x, hook: register_multi_grad_hook([y], hook, mode="any"),
    "all": lambda w, y, x, hook: register_multi_grad_hook(
        [x, w, y], lambda given: [hook(each) for each in given if each is not None]
    ),
    "module": lambda w, y, x, hook: module_hook(y, hook),
}


@pytest.mark.parametrize("name", HOOKS)
@pytest.mark.parametrize("wrap", [compiled, fusewright.fuse])
def test_no_hook_on_the_way_is_called(cpu_executor, name, wrap):
    def step(function):
        (x, w), seen = leaves(cpu_executor), []
        y = w * 0.01
        hooked = HOOKS[name](w, y, x, lambda gradient: seen.append(gradient * 1) or True)
        used, unused = function(x, (hooked if name == "module" else y) + 1)
        del y, hooked  # its hooks live on
        used.sum().backward(retain_graph=True)
        count = len(seen)
        unused.sum().backward()
        return x.grad, w.grad, count, seen

    twin = wrap(heads)
    for _ in range(2):
        close(step(twin), step(heads))


def test_other_hooks_stay_as_they_are(cpu_executor):
    (x, w), layer = leaves(cpu_executor), torch.nn.Identity()
    handle = layer.register_forward_hook(print)
    compiled(heads)(x, w * 2)[0].sum().backward()
    assert layer._forward_hooks[handle.id] is print


def test_a_local_table_that_looks_like_hooks_stays_as_it_is(cpu_executor):
    x, w = leaves(cpu_executor)
    layers = collections.OrderedDict({x.register_hook(torch.clone).id: torch.sin})
    compiled(heads)(x, w * 2)[0].sum().backward()
    assert list(layers.values()) == [torch.sin]


@pytest.mark.parametrize("name", ["tensor", "accumulated", "before a node", "after a node"])
def test_nor_is_a_hook_called_under_compiled_autograd(cpu_executor, name):
    def calls(used):
        (x, w), seen = leaves(cpu_executor), []
        y = w * 0.01
        HOOKS[name](w, y, x, lambda gradient: seen.append(gradient * 1) or True)
        loss = compiled(heads)(x, y + 1)[used].sum()
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
            loss.backward()
        return len(seen), w.grad is not None

    assert [calls(0), calls(1)] == [(0, False), (1, True)]


def gradients_of(function, inputs, used):
    output = function(*inputs)[used]
    output.backward(torch.ones_like(output))
    return [x.grad for x in inputs]


@pytest.mark.parametrize("name", ["apart", "one operand", "halves"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_under_compiled_autograd(cpu_executor, name, dynamic):
    twin = compiled(PROGRAMS[name], dynamic=dynamic)
    for rows, used in [(4, 0), (4, 1), (5, 0)]:
        expected = gradients_of(PROGRAMS[name], leaves(cpu_executor, rows), used)
        x, w = leaves(cpu_executor, rows)
        w.register_hook(lambda gradient: gradient * 1)
        loss = twin(x, w)[used].sum()
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend=compile_graph)):
            loss.backward()
        close([x.grad, w.grad], expected, equal_nan=True)


def pair(rows):
    from torch.testing._internal.two_tensor import TwoTensor

    return TwoTensor(rows, rows * 2)


def jagged(rows):
    return torch.nested.nested_tensor(list(rows.split([1, 3])), layout=torch.jagged)


def parts(gradient):
    if gradient is None or type(gradient) is torch.Tensor:
        return gradient
    return [gradient.values(), gradient.offsets()] if gradient.is_nested else [gradient.a, gradient.b]


@pytest.mark.filterwarnings("ignore:.*_stable_hash_for_caching")
@pytest.mark.parametrize("subclass", [pair, jagged])
def test_beside_a_subclass(cpu_executor, subclass):
    def function(s, w):
        return s.sqrt(), w.log(), s.sin()

    def gradients(function, used):
        x, w = leaves(cpu_executor)
        return list(map(parts, gradients_of(function, [subclass(x.detach()).requires_grad_(), w], used)))

    twin = compiled(function)
    for used in range(3):
        close(gradients(twin, used), gradients(function, used), equal_nan=True)


def test_beside_distributed_tensors(cpu_executor):
    from torch.distributed.tensor import DeviceMesh, DTensor, Shard
    from torch.testing._internal.distributed.fake_pg import FakeStore

    def gradients(function, used):
        shards = [DTensor.from_local(x.detach(), mesh, [Shard(0)]) for x in leaves(cpu_executor)]
        found = gradients_of(function, [x.requires_grad_() for x in shards], used)
        return [None if x is None else x.to_local() for x in found]

    torch.distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    try:
        mesh, twin = DeviceMesh("cpu", [0, 1]), compiled(PROGRAMS["apart"])
        for used in range(2):
            close(gradients(twin, used), gradients(PROGRAMS["apart"], used))
    finally:
        torch.distributed.destroy_process_group()


def test_beside_an_operator_with_an_effect(cpu_executor):
    def function(x, w):
        torch.ops.aten._print("traced with a token")
        return x.sin(), w.log()

    close(*(gradients_of(each, leaves(cpu_executor), 0) for each in (compiled(function), function)))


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


class Shifted(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y):
        return x * 2, y * 3

    @staticmethod
    def backward(ctx, first, second):
        return first + second.exp(), second + 1


@pytest.mark.parametrize("wrap", [compiled, fusewright.fuse])
def test_a_custom_function_runs_whole_or_not_at_all(cpu_executor, wrap):
    def function(x, w):
        first, second = Shifted.apply(x, w)
        return first, Root.apply(second), *Shifted.apply(x, x * 2), x.sin()

    twin = wrap(function)
    for used in (0, 2, 4):
        close(*(gradients_of(each, leaves(cpu_executor), used) for each in (twin, function)))


def test_a_second_derivative_is_refused_and_not_taken_for_zero(cpu_executor):
    x, _ = leaves(cpu_executor)
    [gradient] = torch.autograd.grad(compiled(lambda x: (x + 1).sin())(x).sum(), x, create_graph=True)
    close(gradient, (x + 1).cos())
    with pytest.raises(RuntimeError, match="double backward"):
        (gradient.square().sum() + x.sum()).backward()
