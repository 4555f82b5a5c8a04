"""The decorator on PyTorch tensors: PyTorch's meaning, gradients, and its switches."""

import gc
import logging
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fusewright as fw
from function_fuzzing.comparison import compare

torch = pytest.importorskip("torch")
F = torch.nn.functional


@pytest.fixture(autouse=True)
def _on_the_cpu(cpu_executor):
    pass


@pytest.fixture
def traces(caplog):
    """Gives what counts the traces so far."""
    caplog.set_level(logging.DEBUG, "fusewright")
    return lambda: sum(record.getMessage().startswith("traced ") for record in caplog.records)


def sample(*shape, **options):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape))).to(**options)


def test_methods_mean_what_they_mean_in_pytorch():
    def function(x, w):
        h = x.float()
        normed = w * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)
        return normed, x.std(0), x.max(0), x.unsqueeze(0) * x.size(0), F.silu(x).clamp(min=0), x.T, x.shape

    assert compare(function, lambda: [sample(8, 5, dtype=torch.half), sample(5, dtype=torch.half)]) == {}


def test_picks_and_writes_run_as_kernels(kernel_executor):
    def step(logits, labels, seen):
        seen[1::2] += 1
        return fw.logsumexp(logits, axis=-1) - logits[fw.arange(len(labels)), labels]

    logits, labels = sample(6, 40, device=kernel_executor), torch.arange(6, device=kernel_executor)
    seen, before = torch.zeros(4, device=kernel_executor), fw.stats()
    got = fw.fuse(step)(logits, labels, seen)
    torch.testing.assert_close(got, F.cross_entropy(logits, labels, reduction="none"))
    assert seen.tolist() == [0, 1, 0, 1] and fw.stats()["fallbacks"] == before["fallbacks"]


def test_one_trace_serves_all_floats(quick_executor, traces):
    def function(x, i, rate):
        x.add_(x, alpha=-rate)
        scaled = (1 - rate**2) * x / fw.sqrt(rate), x.sum() * rate, i * rate, 2**x, x**2 < rate
        return scaled, x.clamp(0, rate), torch.where(x > 0, x, rate), fw.layer_norm(x, eps=rate), rate + 1

    def arguments(rate):
        return (
            sample(4, 8, dtype=torch.bfloat16, device=quick_executor),
            torch.arange(3, device=quick_executor),
            rate,
        )

    fused = fw.fuse(function)
    for rate in (0.5, 0.25, 0.75):
        assert compare(function, lambda rate=rate: arguments(rate), fused) == {}
    assert traces() == 1


def test_each_call_gets_its_own_floats():
    fused, x = fw.fuse(lambda x, k: (x * k, k)), torch.ones(100_000)
    fused(x, 1.0)  # without a GPU, PyTorch 2.11 crashes once the first thread that traced has ended
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda k: fused(x, float(k)), range(200)))
    assert [(y.min().item(), y.max().item(), k) for y, k in results] == [(k, k, k) for k in range(200)]
    assert type(results[-1][1]) is float
    x.requires_grad_()
    products = [fused(x, k)[0].sum() for k in (2.0, 3.0, 4.0)]
    assert [torch.autograd.grad(y, x)[0][0] for y in products] == [2, 3, 4]


def test_an_update_of_data_is_fused():
    def step(p, g, rate):
        p.data -= rate * g

    assert compare(step, lambda: [sample(3).requires_grad_(), sample(3), 0.5]) == {}


@pytest.mark.parametrize(
    "step",
    [
        lambda p: p.data.sub_(1).sum(),
        lambda p: p[0].data.mul_(2).sum(),
        lambda p: (p.data.add_(1), (p * p).sum())[1],
        lambda p: p.detach().sub_(p.data * 2).sum(),
    ],
)
def test_autograd_sees_no_update_through_data(step):
    def outcome(step):
        p = sample(2, 3).requires_grad_()
        loss = p.sin().sum() + step(p)
        try:
            loss.backward()
        except RuntimeError as error:
            return p, "modified by an inplace operation" in str(error)
        return p, p.grad

    torch.testing.assert_close(outcome(fw.fuse(step)), outcome(step))


def test_a_check_of_linear_algebra_on_a_gpu_is_left_to_pytorch():
    with pytest.raises(TypeError, match=r"would run unfused.*check of linalg\.inv"):
        fw.fuse(lambda x: torch.linalg.inv(x)).plan(torch.empty(2, 2, device="meta"))


def test_the_check_of_a_distribution_on_a_gpu_is_left_to_pytorch():
    fused = fw.fuse(lambda x, checks: torch.distributions.Normal(x, x, validate_args=checks).log_prob(x * 2))
    assert len(fused.plan(torch.empty(4, device="meta"), False).kernels) == 1
    with pytest.raises(TypeError, match=r"would run unfused.*check of a distribution"):
        fused.plan(torch.empty(4, device="meta"), True)


@pytest.mark.parametrize(
    ("text", "copies"),
    [("x.relu_()", 0), ("x.div_(torch.linalg.norm(x))", 0), ("x.add_(torch.linalg.inv(x))", 1)],
)
def test_only_a_function_that_may_fail_copies_what_it_writes(text, copies, monkeypatch):
    fused, copied = fw.fuse(eval(f"lambda x: {text}")), []
    monkeypatch.setattr(torch, "clone", lambda x: copied.append(x) or x.clone())
    fused(torch.eye(2))
    copied.clear()  # tracing copies the state of the random generator
    fused(torch.eye(2))
    assert len(copied) == copies


def test_a_backward_pass_keeps_its_floats_under_an_outer_no_grad():
    fused, x = fw.fuse(torch.enable_grad()(lambda x, k: (x * k).sum())), torch.ones(3, requires_grad=True)
    with torch.no_grad():
        sums = [fused(x, k) for k in (2.0, 3.0, 4.0, 5.0)]
    assert [torch.autograd.grad(y, x)[0][0] for y in sums] == [2, 3, 4, 5]


def test_a_float_that_an_operator_needs_is_checked():
    fused = fw.fuse(lambda x, eps: F.layer_norm(x, (5,), eps=eps))
    for eps in (0.5, 2.0):
        compare(fused.__wrapped__, lambda eps=eps: [sample(3, 5), eps], fused)


def test_a_size_that_changes_becomes_symbolic(traces):
    def function(x):
        return x - x.sum(0) / x.shape[0] if x.shape[0] < 9 else -x

    fused = fw.fuse(function)
    for rows in (3, 4, 5, 6, 7, 4):
        compare(function, lambda rows=rows: [sample(rows, 5)], fused)
    assert traces() == 2
    with torch.no_grad():
        compare(function, lambda: [sample(8, 5)], fused)
    for shape in ((10, 5), (1, 5), (4, 6)):
        compare(function, lambda shape=shape: [sample(*shape)], fused)
    compare(function, lambda: [sample(5, 8).T], fused)


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


def test_a_custom_function_reads_its_state_on_each_call():
    class Scaling(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * scale

    function = fw.fuse(lambda x: Scaling.apply(x))
    for scale in (2, 3, torch.full((1,), 4.0), torch.full((1,), 5.0)):
        assert function(torch.ones(1)).item() == scale


def test_gradients_are_pytorch_s(quick_executor):
    def function(x, w, scale):
        with torch.no_grad():
            shift = x.mean()
        return ((Doubling.apply(x) * x - shift).softmax(-1) * w * scale).square().sum()

    fused = fw.fuse(function)
    for scale in (0.5, 3.0):
        leaves = [sample(*shape, device=quick_executor).requires_grad_() for shape in ((4, 8), (8,))]
        got, expected = (torch.autograd.grad(f(*leaves, scale), leaves) for f in (fused, function))
        torch.testing.assert_close(got, expected)
        with torch.no_grad():
            assert not fused(*leaves, scale).requires_grad


def test_a_module_s_parameters_are_read_on_each_call_and_it_is_not_kept():
    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.norm, self.gain = torch.nn.Linear(5, 5), torch.nn.BatchNorm1d(5), 2.0

        def plain(self, x):
            return self.norm(self.linear(x)).relu() * self.gain

        forward = fw.fuse(plain)

    ours, theirs, x = Block(), Block(), sample(6, 5)
    theirs.load_state_dict(ours.state_dict())
    for step in range(3):
        for block, run in ((ours, ours), (theirs, theirs.plain)):
            run(x).square().sum().backward()
            torch.optim.SGD(block.parameters(), 0.01).step()
            block.train(step == 0)
            block.gain += 1
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    gone = weakref.ref(ours), weakref.ref(ours.linear.weight)
    del ours, block, run
    gc.collect()
    assert [each() for each in gone] == [None, None]


def test_switches_and_seeds_are_followed():
    fused, x = fw.fuse(lambda x: (x @ x.T + torch.ones(1), torch.rand_like(x))), sample(3, 4)

    def outcome(function):
        torch.manual_seed(1)
        return function(x)

    torch.testing.assert_close(outcome(fused), outcome(fused.__wrapped__))
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(outcome(fused), outcome(fused.__wrapped__))
    with torch.inference_mode():
        torch.testing.assert_close(outcome(fused), outcome(fused.__wrapped__))


def test_transforms_and_overlap_run_the_plain_function():
    def bump(a, b):
        a += 1
        return a * b

    square, x = fw.fuse(lambda x: x * x), sample(3, 4)
    square(x), square(x[0])
    torch.testing.assert_close(torch.func.jvp(square, (x,), (torch.ones_like(x),))[1], 2 * x)
    torch.testing.assert_close(torch.func.vmap(square)(x), x * x)
    fused = fw.fuse(bump)
    assert (
        compare(bump, lambda: [sample(3), sample(3)], fused)
        == compare(bump, lambda: [sample(3)] * 2, fused)
        == {}
    )
    assert compare(bump, lambda: (lambda y: [y[1:], y[:-1]])(sample(4)), fused)


def test_a_numpy_constant_is_checked():
    table = np.ones(4, np.float32)
    fused = fw.fuse(lambda x: x * torch.tensor(np.exp(table)))
    for _ in range(2):
        compare(fused.__wrapped__, lambda: [sample(4)], fused)
        table += 1


def test_it_runs_inside_torch_compile():
    fused, x = fw.fuse(lambda x: x.softmax(0)), sample(4)
    torch.testing.assert_close(
        torch.compile(lambda x: fused(x) * 2, backend="eager", fullgraph=True)(x), x.softmax(0) * 2
    )


def test_plan_needs_only_layouts():
    x, weight = (
        torch.empty(shape, dtype=torch.bfloat16, device="meta") for shape in ((16384, 4096), (4096,))
    )
    (kernel,) = fw.fuse(fw.rms_norm).plan(x, weight=weight, eps=0.1, target="sm_80").kernels
    assert (kernel.bytes_read, kernel.bytes_written) == (x.nbytes + weight.nbytes, x.nbytes)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "cannot branch"),
        (lambda x: x * x.sum().item(), "take its values"),
        (lambda x: np.exp(x), "take its values"),
        (lambda x: x if x.grad is None else x - x.grad, "`grad` cannot be traced"),
    ],
)
def test_what_cannot_be_traced_names_its_line(function, message):
    with pytest.raises(TypeError, match=message) as caught:
        fw.fuse(function)(sample(3))
    assert str(caught.value).startswith(f"{__file__}:{function.__code__.co_firstlineno}: ")


def test_a_mistake_raises_pytorch_s_error_from_its_line():
    with pytest.raises(RuntimeError) as caught:
        fw.fuse(lambda x: x + x[:2])(sample(3))
    assert "<lambda>" in [entry.name for entry in caught.traceback]


def test_an_update_of_a_leaf_is_refused_as_in_eager_mode(cpu_executor):
    @fw.fuse
    def halve(x):
        x[:2] *= 0.5
        return x.sum()

    leaf = torch.ones(4, requires_grad=True)
    for _ in range(2):
        assert halve(leaf * 2) == 6
        with pytest.raises(RuntimeError, match="leaf Variable"):
            halve(leaf)
    assert leaf.tolist() == [1, 1, 1, 1]
    with torch.no_grad():
        version = leaf._version
        assert (halve(leaf), halve(leaf)) == (3, 2.5) and leaf._version > version


def test_an_inference_tensor_is_updated_only_in_inference_mode(cpu_executor):
    fused = fw.fuse(lambda x: x.add_(1) * 2)
    with torch.inference_mode():
        x = torch.zeros(2)
        assert fused(x).tolist() == [2, 2]
    assert fused(torch.zeros(2)).tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="Inplace update to inference tensor"):
        fused(x)


@pytest.mark.parametrize("hide", [lambda x: x.data, lambda x: x.detach()])
def test_a_view_of_a_leaf_is_updated_out_of_autograds_sight(cpu_executor, hide):
    @fw.fuse
    def step(x):
        hide(x).sub_(1)
        return x * x

    leaf = torch.full((2, 2), 3.0, requires_grad=True)
    step(leaf[0]).sum().backward()
    assert (leaf.tolist(), leaf.grad.tolist()) == ([[2, 2], [3, 3]], [[4, 4], [0, 0]])


def test_a_failed_update_of_a_large_table_names_its_line(cpu_executor):
    def put(table, rows):
        table[rows] = 2

    line = put.__code__.co_firstlineno + 1
    with pytest.raises(IndexError, match=f"^test_torch_functions.py:{line}: .*out of range"):
        fw.fuse(put)(torch.zeros(70_000), torch.tensor([0, 80_000]))
