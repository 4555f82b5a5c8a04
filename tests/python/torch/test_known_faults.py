"""Kinds of program that fusion compilers get wrong."""

import math

import pytest

torch = pytest.importorskip("torch")

import known_faults
from backend_support import check, check_calls, compiled, counting

F = torch.nn.functional
CASES = [name.removeprefix("case_") for name in vars(known_faults) if name.startswith("case_")]


@pytest.mark.parametrize("name", CASES)
def test_case(name, kernel_executor):
    assert check(getattr(known_faults, f"case_{name}"), kernel_executor)["launches"] > 0


def test_hardtanh_and_max_pool_pass_nan(kernel_executor):
    def function(x):
        return F.hardtanh(x), F.max_pool2d(x[None], 2), x.amax(0), x.cumsum(1), F.leaky_relu(x)

    def calls():
        return [(torch.tensor([[math.nan, 1, -math.inf, -math.inf], [2, math.inf, -math.inf, -math.inf]]),)]

    check_calls(function, calls, kernel_executor)


def test_half_chain_rounds_after_each_operator(kernel_executor):
    def function(x):
        return (x + 2048) - 2048, (x * 30000) / 30000

    check_calls(function, lambda: [(torch.arange(-9, 9).half() * 0.75,)], kernel_executor)


def test_training_keeps_the_two_zeros_apart(kernel_executor):
    def function(x):
        filled = [x.masked_fill(x > 0, zero) for zero in (0.0, -0.0)]
        return x * 2, [1 / z.detach() for z in (x * 0.0, x * -0.0, x + 0.0, x + -0.0, *filled)]

    check_calls(function, lambda: [(torch.tensor([-0.0, 1, 0, -1], requires_grad=True),)], kernel_executor)


def test_clamps_give_eager_modes_zeros(kernel_executor):
    def function(x):
        clamps = x.relu(), x.clamp(min=0), x.clamp_min(0), x.clamp_max(0), x.clamp(-1, 0), F.relu6(x)
        return [1 / z for z in clamps]

    check_calls(function, lambda: [(torch.tensor([-0.0, 0.0, -2, 3, math.nan]),)], kernel_executor)


def test_narrow_integers(kernel_executor):
    def function(x, y):
        return torch.lcm(x, y), (x > 0).view(torch.uint8) + 1

    def calls():
        return [(torch.tensor([-39, 61, 100, 0]).char(), torch.tensor([5, -7, 3, 2]).char())]

    check_calls(function, calls, kernel_executor)


def test_strides_that_tracing_misjudges(cpu_executor):
    def function(x):
        return 2**x, F.logsigmoid(x), x.roll(1, 1), x.roll((1, 2), (2, 3)), x.roll(1)

    def calls():
        orders = [(0, 3, 1, 2), (3, 2, 1, 0)]
        return [(torch.randn(2, 3, 4, 5).permute(order).requires_grad_(),) for order in orders]

    check_calls(function, calls, cpu_executor, dynamic=False)


def test_literals_are_fresh_in_each_call(executor):
    def function(x):
        weights = torch.tensor([0.5, 2.0], device=x.device)
        return x[:, [0, 2]] * weights, weights

    function, x = compiled(function), torch.arange(6.0, device=executor).view(2, 3)
    with counting() as growth:
        for _ in range(2):
            product, weights = function(x)
            assert product.tolist() == [[0, 4], [1.5, 10]] and weights.tolist() == [0.5, 2]
            weights.zero_()
    assert not growth["fallbacks"]


def test_entry_point_is_found_by_name(cpu_executor):
    if "fusewright" not in torch.compiler.list_backends(exclude_tags=()):
        pytest.skip("the package is not installed")
    torch.compiler.reset()
    x = torch.arange(4.0)
    assert torch.compile(lambda x: x * 2 + 1, backend="fusewright")(x).tolist() == [1, 3, 5, 7]
