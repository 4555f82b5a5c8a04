"""Shifted, strided and repeated loads come from patches: a few aligned requests, shared among taps."""

import pytest
import torch
import torch.nn.functional as F

from traced_kernels import check, whole


def laplacian(u):
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]


def periodic(u):
    return sum(u.roll(shift, axis) for axis in range(3) for shift in (-1, 1))


def padded_taps(x):
    x = F.pad(x, [3, 2])
    return x[:, :-5] - x[:, 5:] + x[:, 1:-4]


def shifted_row_sums(x):
    return (x[:, 1:] * x[:, :-1]).sum(1, dtype=torch.float32)


# A function, the shape of its argument, and the kinds of its tile.
PROGRAMS = {
    "a stencil": (laplacian, (34, 66), ()),
    "a stencil on odd rows": (laplacian, (19, 259), ("peeled",)),
    "a periodic stencil": (periodic, (8, 12, 64), ()),
    "guarded taps": (padded_taps, (21, 72), ()),
    "a pad that skews each row": (lambda x: F.pad(x, [3, 0]), (37, 77), ()),
    "a join of odd widths": (lambda x: torch.cat((x, x[:, :35] + 1), 1), (31, 61), ()),
    "a flip": (lambda x: x.flip(1), (21, 72), ()),
    "every third element": (lambda x: x[:, 1::3] + x[:, 2::3], (21, 192), ()),
    "two interleaved halves": (lambda x: torch.stack(x.chunk(2), -1) + 1, (22, 72), ()),
    "a streamed reduction": (shifted_row_sums, (5, 2049), ("streamed", "prefetch")),
}


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("name", PROGRAMS)
def test_patches_give_eager_modes_values(kernel_executor, name, dtype):
    function, shape, kinds = PROGRAMS[name]
    plan = check(function, whole(*shape, dtype=dtype), device=kernel_executor, tile_kinds=["patched", *kinds])
    assert dtype == torch.float32 or "load_run" in plan.kernels[0].source


@pytest.mark.parametrize("offset", [1, 2, 4])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float64], ids=str)
def test_no_request_leaves_a_tensor_at_any_offset(kernel_executor, dtype, offset):
    x = whole(offset + 23 * 67, dtype=dtype)[offset:].view(23, 67)
    check(padded_taps, x, device=kernel_executor, tile_kinds=["patched"])


def test_gathered_rows_of_odd_length(kernel_executor):
    table, rows = whole(13, 250, dtype=torch.bfloat16), torch.arange(29) * 5 % 13
    plan = check(lambda x, i: x[i, 1:249], table, rows, device=kernel_executor, tile_kinds=["patched"])
    assert "without_skew" in plan.kernels[0].source, plan


def test_a_tile_holds_neighbours_along_two_dimensions(kernel_executor):
    def blurred(x):
        y = x.exp()
        return y[:-2] + y[1:-1] + y[2:]

    plan = check(blurred, whole(66, 128) / 8, device=kernel_executor, exact=False, tile_kinds=["patched"])
    (kernel,) = plan.kernels
    assert kernel.tile.count("elements") == 2
