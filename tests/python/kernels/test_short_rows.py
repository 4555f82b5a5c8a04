"""A thread takes a short row of any length as one vector."""

import pytest
import torch
import torch.nn.functional as F

from traced_kernels import check, whole


def centred(x, y):
    return x + y - x.amax(1, keepdim=True)


def gated(x, y):
    a, b = torch.cat((x, y), 1).chunk(2, 1)
    return a * b.flip(1) + a.cumsum(1)


def both_sums(x, y):
    padded = F.pad(x * y, [0, 0, 3, 0])
    return padded, padded.sum(0), padded.amax(1)


def gathered(x, y):
    return x[torch.arange(len(x), device=x.device) * 5 % len(x)] - y


@pytest.mark.parametrize("function", [centred, gated, both_sums, gathered])
@pytest.mark.parametrize("kinds", [[], ["staged"]], ids=["direct", "staged"])
@pytest.mark.parametrize(
    ("length", "dtype"), [(3, torch.int16), (7, torch.float32), (6, torch.int8)], ids=str
)
def test_a_row_is_one_vector(kernel_executor, function, kinds, length, dtype):
    x, y = (whole(1203, length, dtype=dtype, seed=seed) for seed in range(2))
    plan = check(function, x, y, device=kernel_executor, tile_kinds=kinds, tile_splits=[(0, 0, 1, length)])
    assert any(f"{length} elements; blocks" in kernel.tile for kernel in plan.kernels)


@pytest.mark.parametrize(("first", "second"), [(5, 7), (7, 5), (7, 9)])
def test_another_length_does_not_keep_the_vector(kernel_executor, first, second):
    compiled = torch.compile(centred, backend="fusewright", dynamic=True)
    for length in (first, second):
        x = whole(60_000, length).to(kernel_executor)
        assert torch.equal(compiled(x, x), centred(x, x))
