"""Arguments that share memory, in a graph that updates one of them."""

import pytest

torch = pytest.importorskip("torch")

from backend_support import check_calls, compiled, whole

from fusewright._torch.backend import UNTRACEABLE_FALLBACK
from fusewright._torch.private.aot_tracing import (
    MERGED_VIEW_FALLBACK,
    OVERLAP_FALLBACK,
)


def double_first(x, y):
    x.mul_(2)
    return y + 1


def parts(first, second):
    base = whole(60)
    return base[first : first + 20], base[second : second + 20]


def test_overlapping_arguments(kernel_executor):
    check_calls(double_first, lambda: [parts(0, 10), parts(0, 10)], kernel_executor)
    check_calls(double_first, lambda: [(whole(20),) * 2], kernel_executor)


def test_parts_of_one_storage_that_stay_apart(cpu_executor):
    check_calls(double_first, lambda: [parts(0, 20), parts(40, 3), (whole(20), whole(20))], cpu_executor)


@pytest.mark.parametrize("starts", [[(0, 30), (0, 10)], [(0, 10), (0, 30)], [(0, 10), (15, 10)]])
def test_overlap_changes_between_calls(starts, cpu_executor):
    check_calls(double_first, lambda: [parts(*pair) for pair in starts], cpu_executor, [OVERLAP_FALLBACK])


def test_overlapping_arguments_come_from_a_larger_tensor(cpu_executor):
    def calls():
        return [(base[:20], base[10:30]) for base in (whole(40), whole(90))]

    check_calls(double_first, calls, cpu_executor, [OVERLAP_FALLBACK])


def from_numpy(first, second):
    base = whole(60).numpy()
    return torch.from_numpy(base[first : first + 20]), torch.from_numpy(base[second : second + 20])


def parameters(first, second):
    return tuple(torch.nn.Parameter(x, requires_grad=False) for x in parts(first, second))


def complex_parts(first, second):
    base = torch.complex(whole(60), whole(60))
    return base[first : first + 20], base[second : second + 20]


@pytest.mark.parametrize("make", [from_numpy, parameters, complex_parts])
@pytest.mark.parametrize("starts", [[(0, 30), (0, 10)], [(0, 10), (0, 30)]])
def test_overlap_is_judged_by_addresses(cpu_executor, make, starts):
    def function(x, y):
        x.mul_(2)
        return x + y

    twin = compiled(function)
    for pair in starts:
        results = []
        for run in (twin, function):
            torch.manual_seed(0)
            arguments = make(*pair)
            results.append((run(*arguments), *arguments))
        torch.testing.assert_close(*results)


def test_parts_of_a_storage_that_grow_until_they_overlap(cpu_executor):
    def run(function):
        base = torch.arange(32.0)
        return [function(base[:size], base[8 : 8 + size]) for size in (4, 10, 5)], base

    def function(x, y):
        return x.mul_(2) + y

    for _ in range(2):  # the second time, with whatever the cache of traces has kept
        torch.testing.assert_close(run(compiled(function, dynamic=True)), run(function))


@pytest.mark.parametrize(
    "alias", [lambda x: x.view(torch.int32), lambda x: x.detach().requires_grad_()], ids=["type", "leaf"]
)
def test_an_overlap_that_cannot_be_traced(cpu_executor, alias):
    def calls():
        x = whole(8)
        return [(x, alias(x))]

    check_calls(lambda x, y: (x.mul_(2) + 1, y + 1), calls, cpu_executor, [UNTRACEABLE_FALLBACK])


@pytest.mark.parametrize(
    "view", [lambda x: x[1:], torch.Tensor.detach, lambda x: x.to(x.dtype), lambda x: x.unbind()[1]]
)
def test_a_returned_view_of_an_overlapping_argument(cpu_executor, view):
    def function(x, y):
        return x.mul_(2) + 1, view(y)

    def calls():
        base = whole(5, 3)
        return [(base[:-1], base[1:])]

    check_calls(function, calls, cpu_executor, [MERGED_VIEW_FALLBACK])


def test_two_overlapping_arguments_with_gradients_are_updated(cpu_executor):
    def run(wrap):
        x = torch.arange(8.0).view(2, 4).requires_grad_()
        base = x * 1
        wrap(lambda a, b: a.mul_(2).sum() + b.sin_().sum())(base[:, 1::2], base).backward()
        return base, x.grad

    torch.testing.assert_close(run(compiled), run(lambda f: f))


def test_overlapping_arguments_of_no_base_with_dynamic_sizes(cpu_executor):
    def run(wrap):
        x = torch.arange(24.0).reshape(6, 4).clone()
        result = wrap(lambda x, y: x.mul_(2).sum() + y)(x, x.view(2, 3, 4).detach())
        return x, result

    torch.testing.assert_close(run(lambda f: compiled(f, dynamic=True)), run(lambda f: f))
