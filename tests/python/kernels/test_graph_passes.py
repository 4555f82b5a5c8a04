"""Shared launches, decomposed reductions and scans, rotations, and plans for GPUs without clusters."""

import math

import pytest
import torch

import fusewright
from fusewright._core import DType
from tile_cases import body_of, executor_of, normal


def on(device, *tensors):
    return [x.double().to(device) for x in tensors]


def clipped_step(f, *tensors):
    parameters, gradients = tensors[::2], tensors[1::2]
    squares = [f.reduce("sum", f.map("mul", [g, g]), range(g.rank), False) for g in gradients]
    total = f.reduce("sum", f.cat([f.unsqueeze(square, [0]) for square in squares], 0), [0], False)
    scale = f.map("rsqrt", [total])
    for parameter, gradient in zip(parameters, gradients, strict=True):
        f.store_into(parameter, f.map("sub", [parameter, f.map("mul", [gradient, scale])]))
    return [total]


def test_a_step_over_many_tensors_shares_its_launches(kernel_executor):
    shapes = [(300, 512), (301,), (7, 9), (1,), (40000,), (64, 64)] * 2
    inputs = on(kernel_executor, *(normal(*shape, seed=k) for k, shape in enumerate(shapes) for _ in "pg"))
    total = sum(g.square().sum() for g in inputs[1::2])
    expected = [p - g * total.rsqrt() for p, g in zip(inputs[::2], inputs[1::2], strict=True)]
    executor = executor_of(clipped_step, inputs)
    kernels = executor.plan(inputs).kernels
    assert len(kernels) <= 5
    assert "shared by" in kernels[-1].tile
    torch.testing.assert_close(executor.execute(inputs), [total])
    torch.testing.assert_close(inputs[::2], expected)


def test_hundreds_of_tensors_take_a_few_kernels_that_compile():
    inputs = [torch.empty(size, 768, device="meta") for size in (1, 768, 96) * 100 for _ in "pg"]
    kernels = executor_of(clipped_step, inputs).plan(inputs).kernels
    assert len(kernels) <= 40
    for source, kernel in {kernel.source: kernel for kernel in kernels if "shared by" in kernel.tile}.items():
        assert int(source.rpartition("TABLE(")[2].partition(")")[0]) * 8 <= 4096
        assert kernel.compile().spills == 0


def test_a_large_fill_does_not_move_ahead_of_a_call():
    def fn(x, w, rows):
        y = x.sin() @ w
        return y.new_zeros(20000, 512).index_add(0, rows, y)

    x, w, rows = torch.empty(512, 512), torch.empty(512, 512), torch.empty(512, dtype=torch.int64)
    assert fusewright.fuse(fn).plan(x, w, rows).kernels[0].bytes_written == x.nbytes


def test_groups_that_depend_on_one_another_share_no_launch(kernel_executor):
    def body(f, x, y):
        first, second = f.reduce("sum", x, [0], False), f.reduce("amax", y, [0], False)
        return [f.flip(first, [0]), f.scan("add", f.flip(second, [0]), 0)]

    x, y = inputs = on(kernel_executor, normal(50, 33), normal(70, 21))
    expected = [x.sum(0).flip(0), y.amax(0).flip(0).cumsum(0)]
    torch.testing.assert_close(executor_of(body, inputs).execute(inputs), expected)


def test_short_channel_groups_reduce_by_channel_first(kernel_executor):
    def body(f, x):
        return [
            f.reduce("amin", x, [1, 3], False),  # first, since a plan lists only so many operations
            f.logsumexp(x, [1, 3], False),
            *f.var_mean(x, [1, 3], 0, False),
        ]

    (x,) = inputs = on(kernel_executor, normal(2, 64, 4, 10))
    masked = x.clone()
    masked[0, :, 0, :7] = masked[1, :, 1] = -math.inf
    executor = executor_of(body, inputs, target="tiny")
    assert str(executor.plan(inputs)).count("amin") == 2
    for v in (x + 1e4, masked):
        expected = [v.amin((1, 3)), v.logsumexp((1, 3)), v.var((1, 3), correction=0), v.mean((1, 3))]
        torch.testing.assert_close(executor.execute([v]), expected, equal_nan=True)


@pytest.mark.parametrize("length", [1 << 16, 70001])
def test_a_scan_of_one_long_row_spreads_over_the_device(kernel_executor, length):
    (x,) = inputs = on(kernel_executor, normal(length))
    executor = executor_of(lambda f, x: [f.scan("add", x, 0), f.scan("max", x, 0)], inputs, target="sm_80")
    assert executor.plan(inputs).kernels[0].blocks > 1
    torch.testing.assert_close(executor.execute(inputs), [x.cumsum(0), x.cummax(0).values])


@pytest.mark.parametrize(
    ("shape", "axis", "count"), [((40, 250), 1, 243), ((3, 97, 8), 1, 90), ((300, 6), 0, 299)]
)
def test_the_first_results_of_a_scan_are_stored_by_its_kernel(kernel_executor, shape, axis, count):
    (x,) = inputs = on(kernel_executor, normal(*shape))
    executor = executor_of(
        lambda f, x: [f.map("abs", [f.slice(f.scan("max", x, axis), axis, 0, count)])], inputs
    )
    assert len(executor.plan(inputs).kernels) == 1
    assert torch.equal(executor.execute(inputs)[0], x.cummax(axis).values.narrow(axis, 0, count).abs())


def test_a_scan_of_long_columns_pads_its_chunks_in_no_memory(kernel_executor):
    (x,) = inputs = on(kernel_executor, normal(4099, 16))
    executor = executor_of(lambda f, x: [f.scan("max", x, 0)], inputs, target="sm_80")
    written = [kernel.bytes_written for kernel in executor.plan(inputs).kernels]
    assert len(written) > 1
    assert sum(written) < 1.1 * x.nbytes
    assert torch.equal(executor.execute(inputs)[0], x.cummax(0).values)


@pytest.mark.parametrize("half", [1, 5, 32])
def test_a_rotation_loads_without_guards(kernel_executor, half):
    def body(f, x):
        turned = f.cat([f.map("neg", [f.slice(x, 1, half, None)]), f.slice(x, 1, 0, half)], 1)
        return [f.map("add", [x, turned])]

    (x,) = inputs = on(kernel_executor, normal(19, 2 * half))
    executor = executor_of(body, inputs)
    assert body_of(executor.plan(inputs).kernels[0]).count("load<") == 2
    torch.testing.assert_close(executor.execute(inputs), [x + torch.cat([-x[:, half:], x[:, :half]], 1)])


def test_a_second_reading_starts_where_the_first_ended(kernel_executor):
    def body(f, x):
        return [f.map("sub", [x, f.mean(x, [0, 1], True)])]

    (x,) = inputs = on(kernel_executor, normal(301, 136))
    executor = executor_of(body, inputs, target="tiny")
    assert ["gridDim.x - 1" in body_of(kernel) for kernel in executor.plan(inputs).kernels] == [
        False,
        False,
        True,
    ]
    torch.testing.assert_close(executor.execute(inputs), [x - x.mean()])


@pytest.mark.parametrize("target", ["sm_75", "sm_80", "sm_89"])
def test_gpus_without_clusters_get_tiles_that_they_can_run(kernel_executor, target):
    def body(f, x):
        wide = f.cast(x, DType.float64)
        return [f.softmax(wide, 1), f.softmax(wide, 0)]

    inputs = [normal(3, 150001).to(kernel_executor)]
    executor = executor_of(body, inputs, target=target)
    assert all(kernel.cluster == 1 for kernel in executor.plan(inputs).kernels)
    torch.testing.assert_close(executor.execute(inputs), [inputs[0].double().softmax(d) for d in (1, 0)])
