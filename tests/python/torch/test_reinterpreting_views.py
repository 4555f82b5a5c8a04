"""`as_strided` and views of another type, which see a tensor's memory and not its elements."""

import pytest

torch = pytest.importorskip("torch")

from backend_support import check_calls, compiled, whole

from fusewright._torch.guards.as_strided import WINDOW_FALLBACK
from fusewright._torch.private.aot_tracing import (
    RETYPED_VIEW_FALLBACK,
)


def test_as_strided_follows_each_calls_offset(kernel_executor):
    def function(x):
        return x.as_strided((4,), (2,), 1) * 2, x.as_strided((3,), (5,)) * 2, x.view(3, 3).diagonal(1) * 2

    def calls():
        base = torch.arange(40.0)
        return [(base[start : start + 9],) for start in (0, 3, 16)]

    check_calls(function, calls, kernel_executor)


def window_after_update(x):
    return torch.as_strided(x.add_(1), (12,), (1,)) + 1


def placed_window_after_update(x):
    return x.add_(1).as_strided((2, 2), (1, 4), 3) + 1


def update_through_window(x):
    x.as_strided((12,), (1,)).add_(1)
    return x + 1


def list_update_through_window(x):
    window = x.as_strided((12,), (1,))
    torch._foreach_add_([window], 1)
    return window * 2


def window_on_updated_result(x):
    return (x.t() * 2).cumsum_(0).as_strided((12,), (1,)) + 1


@pytest.mark.parametrize(
    ("function", "layouts", "left"),
    [
        (window_after_update, ["gaps"], 1),
        (window_after_update, ["whole", "offset"], 0),
        (placed_window_after_update, ["whole", "offset", "whole"], 1),
        (update_through_window, ["gaps"], 1),
        (update_through_window, ["offset", "whole"], 0),
        (list_update_through_window, ["gaps"], 1),
        (window_on_updated_result, ["whole"], 1),
    ],
)
def test_as_strided_on_an_update(function, layouts, left, cpu_executor):
    def calls():
        made = {
            "whole": lambda: torch.arange(24.0).reshape(4, 6).clone(),
            "offset": lambda: torch.arange(36.0)[2:26].view(4, 6),
            "gaps": lambda: torch.arange(36.0).view(4, 9)[:, :6],
        }
        return [(made[name](),) for name in layouts]

    growth = check_calls(function, calls, cpu_executor, [WINDOW_FALLBACK] * left)
    assert sum(growth["fallbacks"].values()) == left


def test_reinterpreting_view_of_an_updated_input(kernel_executor):
    def function(x):
        before = x.view(torch.uint8) + 1
        x.neg_()
        return before

    x, twin = (torch.arange(8.0, device=kernel_executor) for _ in range(2))
    torch.testing.assert_close((compiled(function)(twin), twin), (function(x), x))


@pytest.mark.parametrize("view", [lambda y: y.view(torch.int16), lambda y: torch.view_as_complex(y).conj()])
def test_a_view_of_another_type_and_a_copy_share_nothing(kernel_executor, view):
    def function(x):
        y = x * 2
        return view(y), y.clone()

    check_calls(function, lambda: [(whole(3, 2),)], kernel_executor)


@pytest.mark.parametrize(
    "view",
    [
        lambda y: y[:, 1:].view(torch.int16),
        lambda y: y.view(torch.int32).view(torch.int16),
        lambda y: torch.view_as_complex(y[1:]),
    ],
)
def test_a_view_of_another_type_shares_its_bases_memory(kernel_executor, view):
    check_calls(lambda x: (y := x * 2, view(y)), lambda: [(whole(3, 2),)], kernel_executor)


def test_as_strided_reaches_beyond_a_part_of_a_view_of_another_type(cpu_executor):
    def function(x):
        return (x * 2).view(torch.int16)[2:6].unfold(0, 2, 1).as_strided((8,), (1,)) + 1

    check_calls(function, lambda: [(whole(6),)], cpu_executor, ["aten.as_strided.default"])


@pytest.mark.parametrize("dtype", [torch.int16, torch.float64, torch.complex64])
def test_a_returned_view_of_another_type_with_changing_sizes(cpu_executor, dtype):
    def function(x):
        return x[: len(x) - 1].view(dtype)

    check_calls(function, lambda: [(whole(5, 4)[1:],)], cpu_executor, [RETYPED_VIEW_FALLBACK], dynamic=True)
