"""Nested regions, control flow, associative scans and flex attention."""

import functools
import warnings

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F
from backend_support import check_calls, compiled, counting
from torch._higher_order_ops import map as map_rows, scan, while_loop
from torch._higher_order_ops.associative_scan import associative_scan, associative_scan_op
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from fusewright._torch.private import higher_order
from fusewright._torch.rewrites import regions

MM = "aten.mm.default"


def block(x, weight):
    return x + F.silu(F.rms_norm(x, [8]) @ weight)


def stack_of(layer):
    def function(x, *weights):
        for weight in weights:
            x = layer(x, weight)
        return x.t().sin()

    return function


@pytest.mark.parametrize(("trains", "dynamic"), [(False, False), (True, False), (True, True)])
def test_regions_give_the_kernels_of_the_plain_model(kernel_executor, trains, dynamic):
    def calls():
        return [tuple(torch.randn(rows, 8, requires_grad=trains) for rows in (5, 8, 8, 8))]

    plain, nested = (
        check_calls(stack_of(layer), calls, kernel_executor, [MM], fullgraph=True, dynamic=dynamic)
        for layer in (block, torch.compiler.nested_compile_region(block))
    )
    assert (nested["launches"], nested["fallbacks"]) == (plain["launches"], plain["fallbacks"])


def test_equal_regions_are_traced_once(cpu_executor, monkeypatch):
    bodies, inline = [], regions._inline
    monkeypatch.setattr(regions, "_inline", lambda node, body: (bodies.append(body), inline(node, body)))
    tensors = [torch.randn(8, 8, requires_grad=True) for _ in range(5)]
    compiled(stack_of(torch.compiler.nested_compile_region(block)))(*tensors)
    assert len(bodies) == 2 * 4 and len(set(bodies)) <= 2 * 2  # the last layer's gradient is transposed


def test_regions_in_regions_and_checkpoints(quick_executor):
    inner = torch.compiler.nested_compile_region(
        lambda x: x.sin() * torch.tensor([1.0, 2.0], device=x.device)
    )
    outer = torch.compiler.nested_compile_region(lambda x: inner(x.exp()) + 1)

    def function(x):
        return torch.utils.checkpoint.checkpoint(inner, outer(inner(x[1:])), use_reentrant=False)

    check_calls(function, lambda: [(torch.randn(4, 2, requires_grad=True),)], quick_executor, fullgraph=True)


def branching(x, limit):
    return torch.cond(x.sum() > limit, lambda y: (y * 2).softmax(-1), lambda y: y.cos() * limit, (x + 1,)) * x


def looping(x, limit):
    def step(count, y):
        return count + 1, (y * x).sin() + 1

    return while_loop(lambda count, _: count < limit, step, (torch.zeros_like(limit), x.exp()))[1] * 2


def scanning(x, limit):
    def step(state, row):
        state = (state * limit + row).tanh()
        return state, state.sum()

    state, sums = scan(step, torch.zeros_like(x[0]), x)
    return state + sums.mean()


def mapping(x, limit):
    return map_rows(lambda row, scale: (row * scale).softmax(0), x, limit) + x


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("function", [branching, looping, scanning, mapping])
def test_bodies_are_compiled(quick_executor, function, trains):
    def calls():
        return [(torch.randn(4, 6, requires_grad=trains), torch.tensor(limit)) for limit in (3.0, -30.0)]

    counts_steps = ["aten._local_scalar_dense.default"] if trains and function is looping else []
    if counts_steps and quick_executor == "cuda":  # the backward pass counts in tensors on the host
        counts_steps += [
            f"aten.{x}" for x in ("add.Tensor", "lt.Scalar", "rsub.Scalar", "sub.Tensor", "zeros.default")
        ]
    check_calls(function, calls, quick_executor, counts_steps, fullgraph=True)


def test_a_loop_that_counts_in_python_plans_its_body_once(kernel_executor, caplog):
    def function(x):
        return while_loop(lambda k, _: k < 6, lambda k, y: (k + 1, y.sin() + k), (0, x))[1]

    x = torch.randn(9, device=kernel_executor)
    with caplog.at_level("INFO", "fusewright"), counting() as growth:
        result = compiled(function, fullgraph=True)(x)
    torch.testing.assert_close(result, functools.reduce(lambda y, k: y.sin() + k, range(6), x))
    assert growth["launches"] == 6 and caplog.text.count("prepared for") == 1


def online_softmax(m1, s1, m2, s2):
    top = torch.maximum(m1, m2)
    return top, s1 * (m1 - top).exp() + s2 * (m2 - top).exp()


# For each: the combiner, its number of leaves, and the most kernels that it may take.
COMBINERS = {
    "sum": (lambda a, b: (a + b,), 1, 1),
    "product": (lambda a, b: (b * a,), 1, 1),
    "least": (lambda a, b: (torch.minimum(a, b),), 1, 1),
    "logsumexp": (lambda a, b: (torch.logaddexp(a, b),), 1, 1),
    "either": (lambda a, b: (a + b - a * b,), 1, 1),
    "state space": (lambda a1, b1, a2, b2: (a2 * a1, a2 * b1 + b2), 2, 2),
    "online softmax": (online_softmax, 2, 3),
    "velocities": (lambda a, b: ((a + b) / (1 + a * b),), 1, 12),
}


def in_sequence(combine, xs):
    states = [tuple(x[0] for x in xs)]
    for step in range(1, len(xs[0])):
        states.append(combine(*states[-1], *(x[step] for x in xs)))
    return tuple(map(torch.stack, zip(*states, strict=True)))


@pytest.mark.parametrize("name", COMBINERS)
def test_associative_scans_and_their_gradients(quick_executor, name):
    combine, leaves, _ = COMBINERS[name]
    torch.manual_seed(0)
    xs = [torch.rand(11, 3, device=quick_executor, requires_grad=True) for _ in range(leaves)]
    with counting() as growth:
        got = compiled(lambda *xs: associative_scan_op(combine, xs, ()), fullgraph=True)(*xs)
        results = [
            (ys, torch.autograd.grad(sum(y.sin().sum() for y in ys), xs))
            for ys in (tuple(got), in_sequence(combine, xs))
        ]
    torch.testing.assert_close(*results)
    assert not growth["fallbacks"]


@pytest.mark.parametrize("extreme", [torch.maximum, torch.minimum])
def test_ties_in_a_scan_share_the_gradient(quick_executor, extreme):
    def combine(a, b):
        return [extreme(a, b)]

    x = torch.tensor([1, 1, 0, 2, 2, 2, 0, 0, torch.inf], device=quick_executor, requires_grad=True)
    weights = torch.arange(1.0, 10, device=quick_executor)
    got = compiled(lambda x: associative_scan_op(combine, [x], ()), fullgraph=True)(x)
    results = [(y, torch.autograd.grad(y, x, weights)) for (y,) in (got, in_sequence(combine, [x]))]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("name", ["sum", "state space", "online softmax"])
def test_an_associative_scan_is_a_generated_scan(kernel_executor, name):
    combine, leaves, most = COMBINERS[name]
    xs = torch.rand(leaves, 100, 4, device=kernel_executor).unbind()
    with counting() as growth:
        got = compiled(lambda *xs: associative_scan_op(combine, xs, ()), fullgraph=True)(*xs)
    torch.testing.assert_close(tuple(got), in_sequence(combine, xs))
    assert growth["launches"] <= most


def test_associative_scan_backwards_along_an_inner_axis(cuda):
    x = torch.randint(9, (3, 500), device=cuda, dtype=torch.int32)
    with counting() as growth:
        got = compiled(lambda x: associative_scan(torch.add, x * 2, 1, reverse=True), fullgraph=True)(x)
    torch.testing.assert_close(got, (x * 2).flip(1).cumsum(1, dtype=x.dtype).flip(1))
    assert not growth["fallbacks"]


def attend(x, slopes=None, mask=None):
    def biased(score, batch, head, row, column):
        return score + slopes[head] * (column - row)

    return flex_attention(x * 2, x.sin(), x, None if slopes is None else biased, mask) + 1


def test_flex_attention_without_its_kernel_warns_once_of_its_memory(cpu_executor):
    x = torch.randn(1, 2, 512, 16)
    with warnings.catch_warnings(record=True) as caught, torch.no_grad():
        warnings.simplefilter("always")
        twin = compiled(attend, fullgraph=True)
        results = twin(x), twin(x)
    torch.testing.assert_close(results[1], F.scaled_dot_product_attention(x * 2, x.sin(), x) + 1)
    (warning,) = (w for w in caught if "flex_attention" in str(w.message))
    assert "2.1 MB" in str(warning.message)
    assert (warning.filename, warning.lineno) == (__file__, attend.__code__.co_firstlineno + 4)


def test_inductor_gets_flex_attention_and_nothing_else(cpu_executor, monkeypatch):
    given = []

    def compile_with_inductor(module, examples, autotune):
        given.extend(node.target for node in module.graph.nodes if hasattr(node.target, "namespace"))
        return module

    monkeypatch.setattr("fusewright._torch.rewrites.flex_attention._KERNEL_DEVICE", "cpu")
    monkeypatch.setattr(higher_order, "has_triton", lambda: True)
    monkeypatch.setattr(higher_order, "compile_with_inductor", compile_with_inductor)
    monkeypatch.setattr("torch.nn.attention.flex_attention._validate_device", lambda *_: None)
    x, slopes = torch.randn(1, 2, 8, 16, requires_grad=True), torch.rand(2)
    scores = slopes[:, None, None] * (torch.arange(8) - torch.arange(8)[:, None])
    results = (
        compiled(attend, fullgraph=True)(x, slopes),
        F.scaled_dot_product_attention(x * 2, x.sin(), x, scores) + 1,
    )
    torch.testing.assert_close(*((y, torch.autograd.grad(y.sum(), x)) for y in results))
    assert [target.name() for target in given] == ["flex_attention", "flex_attention_backward"]


@pytest.mark.parametrize("dynamic", [False, True])
def test_flex_attention_trains_on_inductors_kernels(cuda, dynamic):
    pytest.importorskip("triton")
    twin = compiled(attend, fullgraph=True, dynamic=dynamic)
    for length in (256, 384)[: 1 + dynamic]:
        mask = create_block_mask(lambda b, h, row, column: row >= column, None, None, length, length)
        x, slopes = torch.randn(2, 3, length, 32, device=cuda, requires_grad=True), torch.rand(3, device=cuda)
        with counting() as growth:
            results = [(y := f(x, slopes, mask), torch.autograd.grad(y.sum(), x)) for f in (twin, attend)]
        torch.testing.assert_close(*results, rtol=2e-3, atol=2e-3)
        assert sorted(growth["fallbacks"]) == ["inductor_flex_attention", "inductor_flex_attention_backward"]
