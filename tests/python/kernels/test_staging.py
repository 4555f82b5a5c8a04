"""Accesses that go through shared memory, in the layouts and types that the cases of tiles leave out."""

import pytest
import torch

from tile_cases import Case, normal, plus_next, shaped, softmax_in_place


def staged(body, **fields):
    return Case(("staged",), body, shaped(), **fields)


def whole_numbers(dtype, *shape):
    return (normal(*shape).abs() * 12).to(dtype)


def plus_turned(f, x, y):
    return [f.map("add", [x, f.permute(y, [1, 0])])]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int64], ids=str)
def test_elements_of_every_size_at_an_odd_offset(kernel_executor, dtype):
    x = whole_numbers(dtype, 71 * 139 + 1).to(kernel_executor)[1:].view(71, 139)
    staged(plus_turned).check([x, whole_numbers(dtype, 139, 71).to(kernel_executor)])


@pytest.mark.parametrize("axis", [0, 1], ids=["tiled", "interleaved"])
def test_rows_that_the_lanes_or_slots_of_a_thread_share(kernel_executor, axis):
    sizes = [18, 4, 139]

    def body(f, x, y):
        return plus_turned(f, f.reshape(f.expand(f.unsqueeze(x, [axis]), sizes), [72, 139]), y)

    inputs = [normal(sizes[1 - axis], 139).to(kernel_executor), normal(139, 72).to(kernel_executor)]
    for threads, shows in ((0, "threads x 4 elements; d0"), (2, "unrolled x 2 threads x 4 elements; d0")):
        staged(body, splits=((0, 0, 0, 0), (0, 0, threads, 4)), shows=shows).check(inputs)


def test_the_start_of_a_tensor_of_over_2_to_the_31_elements(kernel_executor):
    x = torch.empty(2**31 + 64, dtype=torch.uint8, device=kernel_executor)
    x[:8192] = whole_numbers(torch.uint8, 8192)
    (sums,) = staged(plus_next).executor([x]).execute([x])
    assert torch.equal(sums, x[1:4009] + x[:4008])


def test_a_store_in_place_leaves_its_neighbours_alone(kernel_executor):
    x = normal(41, 101).to(kernel_executor)
    expected = torch.cat([x[:, :1], x[:, 1:98].softmax(1), x[:, 98:]], 1)
    staged(softmax_in_place).executor([x[:, 1:98]]).execute([x[:, 1:98]])
    torch.testing.assert_close(x, expected)


def test_windows_that_overlap(kernel_executor):
    windows = normal(900).to(kernel_executor).unfold(0, 97, 3)
    staged(lambda f, x: [f.softmax(x, 1)]).check([windows])


@pytest.mark.parametrize("vectors", [3, 5, 15])
def test_short_rows_of_an_odd_number_of_vectors(kernel_executor, vectors):
    x = normal(67, 4 * vectors).to(kernel_executor)
    staged(lambda f, x: [f.softmax(x, 1)]).check([x])
