"""The operations of `fd.ops` that move and make elements, and the layouts of inputs and outputs."""

import torch
import torch.nn.functional as F

from definition_cases import DTYPES, Cases, assert_same, datatype, on_device, sample, widened
from fusewright import DataType, FusionDefinition


def test_views(executor):
    a = sample(4, 1, 6)
    cases = Cases(executor)
    ops, x = cases.ops, cases.tensor(a)
    rows, _, columns = x.shape()
    stretched = ops.expand(x, [2, -1, 3, columns])
    cases.expect(stretched, a.expand(2, 4, 3, 6))
    cases.expect(ops.broadcast(x, [True, False, False, True, False]), a[None, :, :, None])
    cases.expect(ops.broadcast_in_dim(x, [rows, 2, 5, -1], [0, 2, 3]), a[:, None].expand(4, 2, 5, 6))
    cases.expect(ops.reshape(x, [-1, rows * columns / 3]), a.reshape(3, 8))
    cases.expect(ops.reshape(ops.permute(x, [2, 0, -2]), [8, 3]), a.permute(2, 0, 1).reshape(8, 3))
    cases.expect(ops.squeeze(x, [1]), a[:, 0])
    cases.expect(ops.squeeze(stretched + 1.0, [0, 2], squeeze_expanded=True), a[:, 0] + 1)
    cases.expect(ops.slice(x, [1, 0, 2], [3, 1, 100]), a[1:3, :, 2:])
    cases.expect(ops.slice(x, [0, 0, 1], [rows, 1, columns], [3, 1, 2]), a[::3, :, 1::2])
    cases.expect(ops.slice(x, [9, 0, 0], [12, 1, 6]), a[9:])
    start = cases.scalar(-2, DataType.Int)
    cases.expect(ops.slice(x, [start, 0, 0], [4, 1, start]), a[-2:, :, :-2])
    cases.expect(ops.pad(x, [-1, 2, 0, 0, 1, -3], 1.5), F.pad(a, [-1, 2, 0, 0, 1, -3], value=1.5))
    cases.expect(ops.cat([x, ops.slice(x, [0, 0, 0], [0, 1, 6]), -x]), torch.cat([a, -a]))
    cases.check()


def test_movement_takes_every_type(executor):
    cases = Cases(executor)
    ops = cases.ops
    for dtype in DTYPES:
        a = sample(3, 4, dtype=dtype)
        x, wide = cases.tensor(a), widened(a)
        moved = ops.cat([ops.pad(x, [1, 0]), ops.full([3, 1], 1, datatype(dtype))], -1)
        expected = torch.cat([F.pad(wide, [1, 0]), torch.ones(3, 1, dtype=wide.dtype)], 1)
        cases.expect(ops.reshape(ops.permute(moved, [1, 0]), [18]), expected.T.reshape(18).to(dtype))
        if dtype != torch.bool:
            cases.expect(ops.iota(18, 20, -1, datatype(dtype)), torch.arange(20, 2, -1).to(dtype))
    cases.expect(ops.iota(18), torch.arange(18))
    length, step = cases.scalar(18, DataType.Int32), cases.scalar(0.5, DataType.Double)
    cases.expect(ops.iota(length, None, step, DataType.Float), torch.arange(18) * 0.5)
    cases.expect(ops.full([length], step, DataType.Half), torch.full([18], 0.5).half())
    cases.check()


def test_any_strides_and_sizes_run_whatever_was_declared(executor):
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1], contiguity=True)
        y = fd.define_tensor([-1], contiguity=[True], stride_order=[0])
        fd.add_output(fd.ops.mean(x * y, 1))
    base = sample(9, 12)
    for a in (base, base.T, base[1:, 3::2], base[:1].expand(5, 12), base[:0], base[:, :1], base):
        b = sample(a.shape[1] + 1)[1:]
        (output,) = fd.execute([on_device(a, executor), on_device(b, executor)])
        assert_same(output, (a * b).mean(1))


def test_a_scalar_that_sets_a_shape_may_change(executor):
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1])
        fd.add_output(fd.ops.sum(fd.ops.reshape(x, [fd.define_scalar(DataType.Int), -1]), 1))
    a = sample(12)
    for rows in (3, 4, 3):
        assert_same(fd.execute([a.to(executor), rows])[0], a.reshape(rows, -1).sum(1))


def test_only_views_of_inputs_share_memory(executor):
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1])
        y = x + 1.0
        for output in (fd.ops.permute(x, [1, 0]), x, y, y, fd.ops.cat([x]), fd.ops.cast(x, DataType.Float)):
            fd.add_output(output)
    a = sample(3, 4).to(executor)
    view, *fresh = fd.execute([a])
    assert (view.data_ptr(), view.stride()) == (a.data_ptr(), (1, 4))
    assert len({tensor.data_ptr() for tensor in (a, *fresh)}) == 6
    for output, expected in zip(fresh, (a, a + 1, a + 1, a, a), strict=True):
        assert torch.equal(output, expected)


def test_stride_order(executor):
    with FusionDefinition() as fd:
        y = -fd.define_tensor([-1] * 4)
        fd.add_output(y, [3, 0, 2, 1])
        fd.add_output(fd.ops.stride_order(y, [3, 0, 2, 1]))
    a = sample(2, 3, 4, 5)
    for output in fd.execute([a.to(executor)]):
        assert output.stride() == (60, 1, 15, 3)
        assert_same(output, -a)


def test_an_aliased_output_overwrites_its_input(executor):
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1], dtype=DataType.Half)
        transposed = fd.ops.permute(x, [1, 0])
        fd.add_output(transposed + x, x)
        fd.add_output(transposed)
    old = sample(4, 4, dtype=torch.half)
    a = old.to(executor, copy=True)
    (output,) = fd.validate([a])
    assert_same(a, old.T + old)
    assert_same(output, old.T)


def test_a_host_scalar_tensor_joins_device_tensors(executor):
    a, scale = sample(5).to(executor), torch.tensor(3.0, dtype=torch.float64)
    with FusionDefinition() as fd:
        fd.add_output(fd.from_pytorch(a) * fd.from_pytorch(scale))
    assert "is_cpu=True" in repr(fd)
    assert_same(fd.execute([a, scale])[0], a.cpu() * 3)
