"""A kernel asks L2 for its first loads while the previous kernel still runs."""

import re

import pytest
import torch
import torch.nn.functional as F

from traced_kernels import check, plan_and_run, whole


def prefetched(kernel):
    """The tensor of each early request."""
    return re.findall(r"prefetch_line<\d+>\((\w+),", kernel.source)


def kernels_of(function, *args, target="h200"):
    return plan_and_run(function, args, runs=False, target=target)[0].kernels


def test_only_large_inputs_are_prefetched():
    (kernel,) = kernels_of(lambda x, bias, y: x + bias + y, whole(512, 1024), whole(1024), whole(512, 1024))
    assert len(set(prefetched(kernel))) == 2
    assert kernel.source.rindex("prefetch_line<") < kernel.source.rindex("wait_for_predecessor()")


def test_a_stencil_asks_once_and_two_halves_twice():
    (stencil,) = kernels_of(lambda x: x[2:] + x[1:-1] + x[:-2], whole(512, 1024))
    (halves,) = kernels_of(lambda x: x[:, :512] * x[:, 512:], whole(512, 1024))
    assert (len(prefetched(stencil)), len(prefetched(halves))) == (1, 2)


def test_what_the_previous_kernel_writes_is_left_out():
    def twice(x, y):
        sums = x.cumsum(1)
        return sums, sums.flip(1) + y

    first, second = kernels_of(twice, whole(512, 1024), whole(512, 1024))
    assert (len(prefetched(first)), len(prefetched(second))) == (1, 1)


def test_no_early_start_after_a_library_call_or_before_sm_90():
    x = whole(512, 512)
    (after_product,) = kernels_of(lambda x, y: (x @ x).relu() * y, x, x.clone())
    (on_ampere,) = kernels_of(torch.relu, x, target="sm_80")
    assert prefetched(after_product) == prefetched(on_ampere) == []


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.pad(x, [5, 3, 2, 1]),
        lambda x: x.flip(0, 1).sum(0),
        lambda x: x.t().contiguous(),
        lambda x: x.mul_(2).sum(1),
    ],
    ids=["padded", "flipped", "transposed", "in place"],
)
def test_requests_stay_inside_the_tensor(kernel_executor, function):
    """The simulator checks the address of each."""
    assert prefetched(check(function, whole(203, 132), device=kernel_executor).kernels[0])


def test_a_gather_is_issued_in_the_first_pass(kernel_executor):
    def weighted(x, table, at):
        return (x - x.amax(1, keepdim=True)) * table[at]

    args = whole(40, 64), whole(9, 64, seed=1), torch.arange(40) % 9
    (kernel,) = check(weighted, *args, device=kernel_executor, tile_kinds=["held", "prefetch"]).kernels
    assert kernel.source.rindex("= load<") < kernel.source.index("// Pass 2")


def test_the_batch_size_does_not_decide_what_is_prefetched():
    for rows in (2, 8, 9, 4096):
        (kernel,) = kernels_of(torch.add, whole(rows, 4096), whole(4096))
        assert len(prefetched(kernel)) == 1
