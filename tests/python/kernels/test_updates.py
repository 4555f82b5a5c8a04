"""An update of a part of an argument writes only that part, and all else sees the version that it should."""

import re

import pytest
import torch

from traced_kernels import bytes_moved, check, whole

SLOTS = torch.tensor([5, 0, 17])


def one_element(u):
    u[0, 0] = 1


def a_slice_that_is_then_read(u):
    u[:, 10:11] = u[:, 10:11] * 2 + 1
    return u[:, 9:12].sum(1)


def boundaries(u):
    u[0], u[-1] = u[1], u[-2]
    u[:, 0] = 0
    return u[1].clone()


def overlapping_shift(u):
    u[2, 1:] = u[2, :-1].clone()


def rows_through_a_view(u):
    u[32:].view(-1, 16)[SLOTS.to(u.device)] = u[:3, :16] + 1


def columns_through_a_transpose(u):
    u.t()[SLOTS.to(u.device)] = -u[0, 0]


def added_rows_of_two_halves(u):
    for half in u.chunk(2):
        half.index_add_(0, SLOTS.to(u.device) % 2, u[-3:].clone())


def a_product_after_the_update(u):
    u[3] = 2
    return u[:8] @ u[:8].t()


def the_old_value_is_returned(u):
    old = u[4] * 1
    u[4] = 7
    return old


def a_strided_slice(u):
    u[5, ::3] = 0


SMALL_UPDATES = [
    one_element,
    a_slice_that_is_then_read,
    boundaries,
    overlapping_shift,
    rows_through_a_view,
    columns_through_a_transpose,
    added_rows_of_two_halves,
    a_product_after_the_update,
    the_old_value_is_returned,
    a_strided_slice,
]


@pytest.mark.parametrize("function", SMALL_UPDATES)
def test_a_small_update_moves_little(kernel_executor, function, monkeypatch):
    monkeypatch.setitem(globals(), "SLOTS", SLOTS.to(kernel_executor))
    u = whole(64, 64)
    assert bytes_moved(check(function, u, device=kernel_executor)) < u.nbytes * 3 // 4


def old_and_new_meet(u):
    old = u.clone()
    u[1:3] += 1
    return u * old.flip(0)


def permutes_itself(u):
    u[torch.arange(64, device=u.device).flip(0)] = u.clone()


def returns_a_copy_between_updates(u):
    between = u.index_fill(0, torch.arange(2, device=u.device), 3)
    u.copy_(between)
    u[0] = 4
    return between


def multiplies_the_old_rows(u):
    old = u.clone()[:-1]
    u[1:] = old
    return old @ u[:, :8]


def writes_one_value_twice(u):
    rows = torch.cat([u[0:2], u[6:8]])
    u.copy_(torch.cat([rows, rows, u[8:]]))


@pytest.mark.parametrize(
    "function",
    [
        old_and_new_meet,
        permutes_itself,
        returns_a_copy_between_updates,
        multiplies_the_old_rows,
        writes_one_value_twice,
    ],
)
def test_every_reader_sees_its_own_version(kernel_executor, function):
    check(function, whole(64, 64), device=kernel_executor)
    check(function, whole(64, 64).t(), device=kernel_executor)


def test_a_call_reads_a_stored_view_before_its_argument_changes(kernel_executor):
    def program(x, z, w):
        old = x.clone()[:4]
        z.copy_(old)
        x.mul_(2)
        return old @ (w + x.amax())

    check(program, whole(64, 64), whole(4, 64), whole(64, 8), device=kernel_executor)


def test_two_arguments_swap_a_row(kernel_executor):
    def swap(a, b):
        a[3], b[3] = b[3].clone(), a[3].clone()

    plan = check(swap, whole(64, 64), whole(64, 64, seed=1), device=kernel_executor)
    assert bytes_moved(plan) < 64 * 64


def test_a_stencil_in_place_writes_each_array_once(kernel_executor):
    def sweep(a, b):
        b[1:-1, 1:-1] = a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1]
        a[1:-1, 1:-1] = b[1:-1, :-2] + b[1:-1, 2:] + b[2:, 1:-1] + b[:-2, 1:-1]

    a, b = whole(34, 66), whole(34, 66, seed=1)
    plan = check(sweep, a, b, device=kernel_executor)
    assert [kernel.bytes_written for kernel in plan.kernels] == [a[1:-1, 1:-1].nbytes] * 2


def test_a_new_state_is_stored_before_it_is_reduced(kernel_executor):
    def step(state, x):
        state.mul_(2).add_(x)
        return (state * x).sum(1)

    (kernel,) = check(step, whole(40, 64), whole(40, 64, seed=1), device=kernel_executor).kernels
    assert re.search(r"// Pass 1: .*write", kernel.source)


@pytest.mark.parametrize("kinds", [["held"], ["streamed"]], ids=str)
def test_a_store_waits_for_a_later_pass_that_reads_the_old_value(kernel_executor, kinds):
    def step(state, x):
        old = state.clone()
        state.copy_(x + state.amax(0))
        return (old - x.amax(1, keepdim=True)).sum(1)

    check(step, whole(300, 16), whole(300, 16, seed=1), device=kernel_executor, tile_kinds=kinds)
