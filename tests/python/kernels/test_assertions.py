"""Checks on data: an index out of range writes nothing, and leaves no result to read."""

import subprocess
import sys

import numpy as np
import pytest

torch = pytest.importorskip("torch")

import fusewright
from fusewright import DataType, FusionDefinition, _core
from fusewright._core import DType

BAD_INDICES = (-1, 5, 2**31 + 1, 2**32, 2**63 - 1, -(2**63))


@pytest.fixture(params=["cpu_executor", "simulator"])
def host(request):
    return request.getfixturevalue(request.param)


def indexing(combine):
    f = _core.Fusion()
    table, index = f.tensor_input(DType.int32, [-1]), f.tensor_input(DType.int64, [-1])
    if combine == "gather":
        f.output(f.gather(table, f.sizes(index), [index]))
    else:
        f.store_into(table, f.scatter(table, f.full(f.sizes(index), 9, DType.int32), [index], combine))
    return _core.Executor(f)


@pytest.mark.parametrize("combine", ["gather", "copy", "add"])
def test_an_index_out_of_range_raises_and_writes_nothing(host, combine):
    run, memory = indexing(combine).execute, torch.ones(64, dtype=torch.int32)
    table = memory[29:34]
    for index in BAD_INDICES:
        with pytest.raises(IndexError, match=r"(gather|scatter): index out of range"):
            run([table, torch.tensor([index, index])])
        assert memory.tolist() == [1] * 64
    results = run([table, torch.tensor([4, 2])])
    assert [*results, table][0][-1] == {"gather": 1, "copy": 9, "add": 10}[combine]


def picking(use):
    with FusionDefinition() as fd:
        table, ids = fd.define_tensor([-1, 6]), fd.define_tensor([4], dtype=DataType.Int)
        fd.add_output(fd.ops.neg(use(fd.ops, fd.ops.index_select(table, ids, 0), table)))
    return fd


# None of these needs the row at position 2.
PARTS = {
    "slice": lambda ops, rows, _: ops.slice(rows, [0, 0], [2, 6]),
    "stride": lambda ops, rows, _: ops.slice(ops.exp(rows), [0, 0], [4, 6], [3, 1]),
    "flat": lambda ops, rows, _: ops.slice(ops.reshape(rows, [24]), [0], [12]),
    "join": lambda ops, rows, table: ops.slice(ops.cat([table, rows]), [0, 0], [3, 6]),
    "gather": lambda ops, rows, _: ops.index_select(rows, ops.iota(2), 0),
    "nothing": lambda ops, rows, table: table,
    "its size": lambda ops, rows, _: ops.iota(rows.size(0)),
    "no row": lambda ops, rows, table: ops.cat([table, ops.slice(rows, [0, 0], [0, 6])]),
    "cropped": lambda ops, rows, _: ops.pad(rows, [0, 0, -4, 2]),
    "joined and dropped": lambda ops, rows, table: ops.slice(ops.cat([table, rows]), [0, 0], [2, 6]),
}


@pytest.mark.parametrize("use", PARTS.values(), ids=PARTS)
def test_an_index_is_checked_where_its_row_is_not_used(host, use):
    fd, table = picking(use), torch.randn(3, 6)
    with pytest.raises(IndexError, match="index_select: index out of range"):
        fd.execute([table, torch.tensor([0, 1, 3, 2])])
    fd.validate([table, torch.tensor([0, 1, 1, 2])])


UNUSED = {
    "scatter": lambda ops, x, ids: ops.scatter(x, ids, 1.0, 0),
    "index_put_accumulate": lambda ops, x, ids: ops.index_put_accumulate(x, ids, x),
    "segment_reduce": lambda ops, x, ids: ops.segment_reduce(x, ids, "sum"),
    "segment_broadcast": lambda ops, x, ids: ops.segment_broadcast(ops.slice(x, [0], [2]), ids, 3),
}


@pytest.mark.parametrize("name", UNUSED)
def test_an_unused_operation_checks_its_indices(host, name):
    with FusionDefinition() as fd:
        x, ids = fd.define_tensor([3]), fd.define_tensor([3], dtype=DataType.Int)
        UNUSED[name](fd.ops, x, ids)
        fd.add_output(-x)
    with pytest.raises(IndexError, match=f"{name}: .*out of range"):
        fd.execute([torch.ones(3), torch.tensor([0, 1, 7])])
    assert [x.tolist() for x in fd.execute([torch.ones(3), torch.tensor([0, 1, 2])])] == [[-1] * 3]


def test_so_does_a_fused_function_of_numpy_arrays(host):
    first = fusewright.fuse(lambda x, ids: (x * 2, x[ids])[0])
    assert first(np.ones(2), np.array([1])).tolist() == [2, 2]
    with pytest.raises(IndexError):
        first(np.ones(2), np.array([2]))


WHOLES = {
    "columns": lambda ops, rows, _: ops.slice(rows, [0, 3], [4, 6]),
    "flat": lambda ops, rows, _: ops.reshape(ops.permute(ops.exp(rows), [1, 0]), [3, 8]),
    "padded": lambda ops, rows, _: ops.pad(rows, [0, 0, 1, 1]),
}


@pytest.mark.parametrize("use", WHOLES.values(), ids=WHOLES)
def test_no_check_is_added_where_every_index_is_used(use):
    plan = picking(use).plan([torch.randn(3, 6), torch.zeros(4, dtype=torch.int64)])
    assert len(plan.kernels) == 1 and "amax" not in str(plan)


def test_a_check_of_a_condition_raises_its_own_message(host):
    f = _core.Fusion()
    x = f.tensor_input(DType.float32, [-1, -1])
    f.set_label('root "of"')
    f.output(f.map("sqrt", [f.check(x, f.map("ge", [x, 0.0]), "the operand is negative")]))
    run = _core.Executor(f).execute
    assert run([torch.tensor([[4.0, 9.0]])])[0].tolist() == [[2, 3]]
    with pytest.raises(RuntimeError, match=r"^root _of_: the operand is negative$"):
        run([torch.tensor([[4.0, -9.0]])])


# A failed assertion ends a process's use of CUDA, so each program gets a process.
PROLOGUE = """
import torch, torch.nn.functional as F
from fusewright import DataType, FusionDefinition
torch.set_default_device("cuda")
x, good, bad = torch.randn(3, 3), torch.tensor([0, 1, 2]), torch.tensor([1, 2, 3])
def twice(function, **options):
    twin = torch.compile(function, backend="fusewright", **options)
    for _ in range(3):
        twin(x, good).sum().item()
    print("warm")
    return twin(x, bad)
def ragged():
    with FusionDefinition() as fd:
        values, splits = fd.define_tensor([-1]), fd.define_tensor([-1], dtype=DataType.Int)
        fd.add_output(fd.ops.segment_reduce(values, splits, "sum"))
    fd.execute([x[0], bad])[0].sum().item()
    print("warm")
    return fd.execute([x[0], bad.flip(0)])[0]
"""
PROGRAMS = {
    "embedding": "twice(lambda x, i: F.embedding(i, x)[:1] * 2)",
    "nll_loss": "twice(lambda x, i: F.cross_entropy(x, i))",
    "index_copy": "twice(lambda x, i: x.index_copy_(0, i, x.sin()), mode='reduce-overhead')",
    "index_select": "twice(lambda x, i: x.index_select(0, i) * 2, options={'autotune': True})",
    "segment_reduce": "ragged()",
}


@pytest.mark.parametrize("operation", PROGRAMS)
def test_a_gpu_gives_no_result_after_an_index_out_of_range(cuda, operation):
    script = f"{PROLOGUE}\nprint('result', {PROGRAMS[operation]}.sum().item())"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode != 0 and "warm" in done.stdout and "result" not in done.stdout, done.stderr
    lines = (done.stdout + done.stderr).splitlines()
    assert any(operation in line and "out of range" in line and "Assertion" in line for line in lines), lines
