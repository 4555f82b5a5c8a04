"""An operator that raises in eager mode does so when compiled, even if nothing needs its result."""

import pytest

torch = pytest.importorskip("torch")

from backend_support import compiled, counting

import fusewright

F = torch.nn.functional


def ignoring(function):
    return lambda x, at: (function(x, at), x.sin())[1]


def overwritten(x, at):
    y = x.clone()
    y[at] = 1
    return y.copy_(x.sin())


gather = ignoring(lambda x, at: x[at] * 2)
region = torch.compiler.nested_compile_region(ignoring(lambda x, at: x[at] * 2))
# The last index is 2 in a good call, and 3 in a bad one.
PROGRAMS = {
    "gather": gather,
    "layout alone": lambda x, at: x + torch.zeros_like(x[at]),
    "no element": lambda x, at: x + x[at][:0].sum(),
    "overwritten scatter": overwritten,
    "loss": ignoring(F.cross_entropy),
    "one_hot": ignoring(lambda x, at: F.one_hot(at, 3)),
    "division": ignoring(lambda x, at: at // (at - 3)),
    "assertion": ignoring(lambda x, at: torch._assert_async(at.max() < 3)),
    "inverse": lambda x, at: torch.linalg.inv(x * (3 - at)),
    "cholesky": lambda x, at: torch.linalg.cholesky(x * (3 - at)),
    "branch": lambda x, at: torch.cond(x.sum() > 0, gather, lambda x, at: x.cos(), (x, at)),
    "region": lambda x, at: region(x, at) + 1,
    "inverse in a region": lambda x, at: inverse(x * (3 - at)) + 1,
}


@torch.compiler.nested_compile_region
def inverse(x):
    return torch.linalg.inv(x)


def assert_checks(twin, function, device, trains):
    x = torch.eye(3, device=device, requires_grad=trains)
    good, bad = (torch.tensor([0, 1, last], device=device) for last in (2, 3))
    results = [each(x, good) for each in (twin, function)]
    torch.testing.assert_close(*results)
    if trains:
        torch.testing.assert_close(*(torch.autograd.grad(result.sum(), x) for result in results))
    with pytest.raises((IndexError, RuntimeError), match=r"(?i)range|bounds|class|zero|assert|linalg"):
        twin(x, bad)


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_it_raises(cpu_executor, name, trains):
    with counting() as growth:
        assert_checks(compiled(PROGRAMS[name], fullgraph=True), PROGRAMS[name], cpu_executor, trains)
    assert not [name for name in growth["fallbacks"] if name.startswith(("graph", "fusewright"))]


def test_it_raises_under_fuse(cpu_executor):
    assert_checks(fusewright.fuse(gather), gather, cpu_executor, trains=False)


def test_a_kernel_checks_in_the_forward_pass_alone(simulator):
    twin, x = compiled(gather, dynamic=True), torch.eye(3, requires_grad=True)
    assert_checks(twin, gather, simulator, trains=True)
    result = twin(x, torch.arange(3))
    with counting() as growth:
        result.backward(torch.ones(3, 3))
    assert growth == {"fallbacks": {}, "launches": 1, "kernels": 0}


def test_an_update_of_an_argument_counts_as_a_use(simulator):
    def store(cache, at, rows):
        cache[at] = rows

    with counting() as growth:
        compiled(store)(torch.zeros(64, 8), torch.arange(3), torch.ones(3, 8))
    assert growth["launches"] == 1
