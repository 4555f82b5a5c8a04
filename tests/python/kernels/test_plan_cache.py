"""Where sizes are expected to change, a new size takes over the cuts and tiles of one nearby."""

import pytest
import torch

from fusewright import _core
from fusewright._core import DType
from tile_cases import CASES, Case, normal, shaped, wide


def planned(executor, inputs):
    return [(kernel.tile, kernel.blocks) for kernel in executor.plan(inputs).kernels]


def executor_for(case, inputs, dynamic=True, target="sm_90"):
    return _core.Executor(case.fusion(inputs), target=target, dynamic=dynamic)


def rows(count, width=768):
    return [torch.empty(count, width, dtype=torch.bfloat16, device="meta")]


def test_nearby_sizes_need_no_new_kernel():
    executor = executor_for(CASES["persistent"], rows(8000))
    sources = [[k.source for k in executor.plan(rows(count)).kernels] for count in range(8000, 6000, -136)]
    assert all(later == sources[0] for later in sources)


@pytest.mark.parametrize("later", [rows(40), rows(8000, 769), rows(8000, 1100)], ids=["far", "odd", "wide"])
def test_sizes_that_need_another_tile_are_planned_afresh(later):
    case = CASES["persistent"]
    executor = executor_for(case, later)
    executor.plan(rows(8000))
    assert planned(executor, later) == planned(executor_for(case, later), later)


def test_a_size_keeps_its_plan():
    executor = executor_for(CASES["persistent"], rows(1))
    counts = [900, 1300, 1900, 1000, 640, 2800]
    first = [planned(executor, rows(count)) for count in counts]
    assert [planned(executor, rows(count)) for count in counts] == first


@pytest.mark.parametrize("width", [512, 1024, 2048])
def test_a_loop_that_blocks_share_keeps_its_blocks(width):
    case = Case((), lambda f, x: f.var_mean(wide(f, x), [0], 1, False), shaped())
    count = 2**26 // width
    executor = executor_for(case, rows(count, width))
    first, later = (executor.plan(rows(n, width)).kernels for n in (count, count * 3 // 4))
    assert "loop x grid" in first[0].tile
    assert [kernel.source for kernel in later] == [kernel.source for kernel in first]
    assert later[0].blocks >= first[0].blocks * 3 // 4


def test_other_executors_plan_every_size_afresh():
    case = CASES["persistent"]
    executor = executor_for(case, rows(1), dynamic=False)
    for count in (900, 1300, 640):
        assert planned(executor, rows(count)) == planned(executor_for(case, rows(1)), rows(count))


@pytest.mark.parametrize("kind", ["persistent", "split columns", "held in a block", "staged odd rows"])
def test_refitted_tiles_are_right(kernel_executor, kind):
    case = CASES[kind]
    (model,) = case.inputs(torch.float32, kernel_executor)
    executor = executor_for(case, [model], target="tiny")
    count, width = model.shape
    for shape in [(count, width), (count * 3 // 4, width), (count * 7 // 5, width), (count, width - 8)]:
        case.check([normal(*shape).to(model)], executor)


def test_bins_that_grow_still_fit_a_shared_launch():
    f, ops = _core.Fusion(), ["neg", "abs", "ceil", "floor", "trunc"]
    for op in ops:
        bins, index, x = (f.tensor_input(t, [-1]) for t in (DType.float32, DType.int32, DType.float32))
        f.store_into(bins, f.scatter(bins, f.map(op, [x]), [index], "add"))
    executor = _core.Executor(f, dynamic=True, target="sm_90")
    for count in (2048, 2049):
        sizes = [(count, torch.float32), (200_000, torch.int32), (200_000, torch.float32)] * len(ops)
        kernels = executor.plan([torch.empty(n, dtype=dtype) for n, dtype in sizes]).kernels
        assert len(kernels) < len(ops) and all(kernel.compile().cubin for kernel in kernels)
