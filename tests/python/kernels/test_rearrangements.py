"""Rolls, butterflies and selections of rows are one kernel each, and keep eager mode's values."""

import pytest
import torch

from traced_kernels import check, whole


def hadamard(x, stages):
    for stage in range(stages):
        a, b = x.view(len(x), -1, 2, 1 << stage).unbind(2)
        x = torch.stack((a + b, a - b), 2)
    return x.view(len(x), -1)


@pytest.mark.parametrize(("stages", "width"), [(2, 24), (7, 384), (9, 512)])
def test_a_hadamard_transform_is_one_kernel(kernel_executor, stages, width):
    def scaled(x):
        y = hadamard(x, stages)
        return y - y.abs().amax(1, keepdim=True)

    (kernel,) = check(scaled, whole(11, width), device=kernel_executor, target="sm_90").kernels
    assert stages < 7 or "shuffle_xor(t" in kernel.source


def test_partners_in_other_warps_are_recomputed(kernel_executor):
    check(lambda x: hadamard(x, 12), whole(2, 4096), device=kernel_executor)


@pytest.mark.parametrize("width", [37, 1001])
def test_a_butterfly_across_rows_of_odd_length(kernel_executor, width):
    check(lambda x: (hadamard(x.t(), 1).t() * 3).sum(1), whole(2, width), device=kernel_executor)


def rotate_half(x, turn):
    x = x * 2 + 1
    low, high = x.chunk(2, -1)
    return x + torch.cat((-high, low), -1) * turn


def rotate_pairs(x, turn):
    a, b = (x * turn)[..., 0::2], (x * turn)[..., 1::2]
    return torch.stack((a - b * turn[::2], b + a * turn[::2]), -1).flatten(-2)


def padded_rotation(x, turn):
    return torch.nn.functional.pad(rotate_half(x, turn), [3, 1])


def rotate_rows(x, turn):
    top, bottom = (x * turn).chunk(2)
    return torch.cat((top - bottom, top + bottom)) + 1


def unlike_halves(x, turn):
    low, high = x.chunk(2, -1)
    return torch.cat((low * high, turn[: len(turn) // 2].expand_as(low)), -1) + 1


@pytest.mark.parametrize("width", [12, 64])
@pytest.mark.parametrize("function", [rotate_half, rotate_pairs, padded_rotation, rotate_rows, unlike_halves])
def test_butterflies(kernel_executor, function, width):
    x, turn = whole(22, width, dtype=torch.bfloat16), whole(width, dtype=torch.bfloat16, seed=1)
    assert len(check(function, x, turn, device=kernel_executor, target="sm_90").kernels) == 1


@pytest.mark.parametrize(("shift", "axis"), [(1, 0), (-1, 1), (5, 1), (8, 1)])
def test_a_roll_computes_its_source_once(kernel_executor, shift, axis):
    (kernel,) = check(lambda x: (x * x).roll(shift, axis), whole(13, 40), device=kernel_executor).kernels
    assert kernel.source.split("// Computes:")[1].count("op_mul(") <= 1 + ("peeled" in kernel.tile)


def centred(x):
    return x - x.amax(-1, keepdim=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, rows: centred(x)[rows],
        lambda x, rows: centred(x).flip(0),
        lambda x, rows: centred(x)[:, 2:3].contiguous(),
        lambda x, rows: x.log_softmax(-1)[rows] * 2,
    ],
    ids=["gather", "flip", "slice", "online"],
)
def test_rows_are_selected_before_they_are_reduced(kernel_executor, function):
    plan = check(function, whole(19, 5, 72), torch.arange(19) * 7 % 19, device=kernel_executor, exact=False)
    assert len(plan.kernels) == 1


def test_rows_that_are_also_used_whole_stay_where_they_are(kernel_executor):
    def both(x, rows):
        y = centred(x)
        return y[rows], y.sum(0), centred(x.t())[:, 3:9].contiguous()

    check(both, whole(19, 72), torch.arange(7) * 5 % 19, device=kernel_executor)


def test_a_selected_row_out_of_range_is_still_an_error(simulator):
    with pytest.raises(IndexError, match="out of range"):
        check(lambda x, rows: centred(x)[rows], whole(19, 72), torch.tensor([0, 19]), device=simulator)


def test_a_permutation_of_columns_follows_their_reduction(simulator):
    x, order = whole(64, 256), torch.arange(256).flip(0)
    plan = check(lambda x, order: x.sum(0, keepdim=True)[:, order], x, order, device=simulator)
    assert len(plan.kernels) == 2


@pytest.mark.parametrize("columns", [1, 8], ids=["whole rows", "each element"])
def test_a_gather_after_a_butterfly(kernel_executor, columns):
    def rotated(x, y, at):
        z = x * y
        z = z + 2 * torch.cat((-z[:, 4:], z[:, :4]), 1)
        return z.gather(0, at.expand(-1, 8))

    at = whole(50, columns, dtype=torch.int64, seed=2).abs()
    (kernel,) = check(rotated, whole(9, 8), whole(9, 8, seed=1), at, device=kernel_executor).kernels
    assert columns == 1 or "shuffle_xor(" not in kernel.source
