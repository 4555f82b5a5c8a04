"""Random operators."""

import math

import pytest

torch = pytest.importorskip("torch")

from backend_support import compiled, counting
from torch.utils.checkpoint import checkpoint

F = torch.nn.functional
COUNT = 20000


def samples(x):
    return {
        "rand": torch.rand(x.shape, device=x.device),
        "rand_like in bfloat16": torch.rand_like(x, dtype=torch.bfloat16),
        "rand in float64": torch.rand(x.shape, dtype=torch.float64, device=x.device),
        "randn": torch.randn(x.shape, device=x.device),
        "randn_like": torch.randn_like(x, dtype=torch.float64),
        "randint": torch.randint(-3, 8, x.shape, device=x.device),
        "wide randint": torch.randint(2**40, x.shape, device=x.device),
        "randint_like": torch.randint_like(x, 5, dtype=torch.uint8),
        "bernoulli": torch.bernoulli(x * 0.25),
        "bernoulli_": x.clone().bernoulli_(0.7),
        "uniform_": x.clone().uniform_(-2, 5),
        "normal_": x.clone().normal_(3, 0.5),
        "normal": torch.normal(x * 2, x * 3),
        "exponential_": x.clone().exponential_(2),
        "log_normal_": x.clone().log_normal_(),
        "cauchy_": x.clone().cauchy_(),
        "geometric_": x.clone().geometric_(0.3),
        "dropout": F.dropout(x, 0.2),
    }


def distance(a, b):
    """Kolmogorov and Smirnov's, between two samples of one size."""
    a, b = a.double().flatten().sort().values, b.double().flatten().sort().values
    points = torch.cat([a, b])
    return (
        torch.searchsorted(a, points, right=True) - torch.searchsorted(b, points, right=True)
    ).abs().max() / len(a)


def test_distributions_match_eager(executor):
    x = torch.ones(COUNT // 100, 100, device=executor).t()
    torch.manual_seed(0)
    with counting() as growth:
        got = compiled(samples, fullgraph=True)(x)
    assert not growth["fallbacks"]
    for name, expected in samples(x).items():
        assert (got[name].dtype, got[name].stride()) == (expected.dtype, expected.stride()), name
        # Equal distributions exceed this once in 100,000 times.
        assert distance(got[name], expected) < 2.5 * math.sqrt(2 / COUNT), name
    assert got["rand_like in bfloat16"].max() < 1 and got["exponential_"].min() > 0
    correlations = torch.stack([sample.double().flatten() for sample in got.values()]).corrcoef()
    assert correlations.fill_diagonal_(0).abs().max() < 5 / math.sqrt(COUNT)


def test_manual_seed_repeats_and_calls_differ(executor):
    function, x = compiled(lambda x: x + torch.rand_like(x)), torch.zeros(64, device=executor)
    torch.manual_seed(7)
    first, second = function(x), function(x)
    torch.manual_seed(7)
    assert torch.equal(function(x), first) and torch.equal(function(x), second)
    assert not torch.equal(first, second)


def test_layers_that_share_a_kernel_draw_their_own_bits(executor):
    def masks(x, weight):
        return [F.dropout(x @ (weight * (k + 1)), 0.5) @ weight != 0 for k in range(3)]

    first, second, third = compiled(masks)(torch.ones(8, 32, device=executor), torch.eye(32, device=executor))
    assert all(
        0.3 < (a != b).float().mean() < 0.7 for a, b in [(first, second), (second, third), (first, third)]
    )


@pytest.mark.parametrize(("p", "kept"), [(0.0, 1), (1.0, 0), (1e-12, 1)])
def test_dropout_at_the_ends(p, kept, cpu_executor):
    assert compiled(lambda x: F.dropout(x + 1, p))(torch.zeros(99)).tolist() == [kept] * 99


@pytest.mark.parametrize("where", ["nowhere", "inside", "outside"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_backward_has_the_forward_mask(where, dynamic, executor):
    def block(x):
        return F.dropout(x, 0.5) * torch.rand_like(x)

    def checkpointed(function):
        return lambda x: checkpoint(function, x, use_reentrant=False)

    function = compiled(checkpointed(block) if where == "inside" else block, dynamic=dynamic)
    x = torch.ones(12, 20, device=executor, requires_grad=True)
    with counting() as growth:
        result = (checkpointed(function) if where == "outside" else function)(x)
        result.sum().backward()
    assert torch.equal(x.grad, result) and 0.3 < (result == 0).float().mean() < 0.7
    assert not growth["fallbacks"]


def test_unfused_numbers_are_eager_modes(executor):
    def function(x):
        return (
            torch.rand_like(x) * 2
            + torch.randint(-(2**31), 2**31, x.shape, dtype=torch.int32, device=x.device) % 4
        )

    x = torch.ones(50, device=executor)
    torch.manual_seed(3)
    got = compiled(function, options={"fuse_random": False})(x)
    torch.manual_seed(3)
    assert torch.equal(got, function(x))


def test_each_replay_of_a_cuda_graph_draws_again(cuda):
    function, x = compiled(lambda x: F.dropout(x, 0.5)), torch.ones(4096, device=cuda)
    function(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function(x)
    graph.replay()
    first = result.clone()
    graph.replay()
    assert 0.4 < (result == first).float().mean() < 0.6
