"""Reductions over ragged rows, against a loop over the rows."""

import itertools

import pytest
import torch

from definition_cases import INF, NAN, Cases, assert_same, sample
from fusewright import DataType, FusionDefinition, _core
from tile_cases import executor_of, normal

OPS = ["sum", "mean", "min", "max", "logsumexp", "argmax"]


def splits_of(lengths, first=0, dtype=torch.int32):
    return torch.tensor([first, *lengths]).cumsum(0).to(dtype)


def reduce_row(row, start, op, ties):
    if op == "argmax" and len(row) == 0:
        return torch.full(row.shape[1:], -1)
    if op == "argmax":
        return start + (row.argmax(0) if ties == "first" else len(row) - 1 - row.flip(0).argmax(0))
    if op in ("min", "max"):
        limits = (
            (-INF, INF)
            if row.is_floating_point()
            else (torch.iinfo(row.dtype).min, torch.iinfo(row.dtype).max)
        )
        padded = torch.cat([row, row.new_full((1, *row.shape[1:]), limits[op == "min"])])
        return getattr(padded, f"a{op}")(0)
    if op == "sum" and not row.is_floating_point():
        return row.sum(0)
    return getattr(row.double(), op)(0).to(row.dtype if row.is_floating_point() else torch.float32)


def by_rows(values, splits, op, ties="first"):
    bounds = itertools.pairwise(splits.tolist())
    return torch.stack([reduce_row(values[start:end], start, op, ties) for start, end in bounds])


def reducer(op, values, splits, **options):
    return executor_of(lambda f, x, ends: [f.segment_reduce(op, x, ends, False)], [values, splits], **options)


def softmax():
    with FusionDefinition() as fd:
        x, splits = fd.define_tensor([-1]), fd.define_tensor([-1], dtype=DataType.Int32)

        def spread(values, op):
            return fd.ops.segment_broadcast(fd.ops.segment_reduce(values, splits, op), splits, x.size(0))

        terms = fd.ops.exp(x - spread(x, "max"))
        fd.add_output(terms / spread(terms, "sum"))
    return fd


SPECIAL_ROWS = [
    [],
    [1, 3, 3, 2],
    [NAN, 5, NAN],
    [],
    [-INF, -INF],
    [INF, 1, INF],
    [-0.0, 0.0, -0.0],
    [-7, -2, -2],
    [],
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_empty_rows_nan_infinities_and_ties(executor, dtype):
    values = torch.tensor([9, *itertools.chain(*SPECIAL_ROWS), 9], dtype=dtype)
    splits = splits_of(map(len, SPECIAL_ROWS), first=1, dtype=torch.int64)
    cases = Cases(executor)
    with cases.fd:
        x, ends = cases.tensor(values), cases.tensor(splits)
        for op in OPS if dtype == torch.float32 else ["argmax"]:
            cases.expect(cases.ops.segment_reduce(x, ends, op), by_rows(values, splits, op))
        cases.expect(
            cases.ops.segment_reduce(x, ends, "argmax", "last"), by_rows(values, splits, "argmax", "last")
        )
    cases.check()


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64, torch.bfloat16])
def test_result_types(cpu_executor, dtype):
    values, splits = sample(20, 2, 3, dtype=dtype), splits_of([7, 0, 1, 12], dtype=torch.int16)
    cases = Cases(cpu_executor)
    with cases.fd:
        x, ends = cases.tensor(values), cases.tensor(splits)
        for op in OPS:
            cases.expect(cases.ops.segment_reduce(x, ends, op), by_rows(values, splits, op))
    cases.check()


# Around the ends of chunks and of the groups within them, with one row over many chunks.
LENGTHS = [0, 15, 1, 16, 17, 0, 0, 207, 256, 3584, 4096, 1, 0, 80_000, *[3, 0, 9] * 400, 4097, 0, 0]


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        (lambda n: normal(n + 3), {"target": "sm_90"}),
        (lambda n: normal(n + -n % 8), {"target": "sm_90", "dynamic": True}),
        (lambda n: normal(2 * n)[::2], {"target": "tiny"}),
        (lambda n: normal(n, 3), {"target": "sm_90"}),
        (lambda n: normal(n, 12), {"target": "tiny", "dynamic": True}),
        (lambda n: normal(2, n).T, {"target": "tiny"}),
    ],
    ids=["odd", "vectors", "strided", "three columns", "twelve columns", "transposed"],
)
def test_rows_of_every_length_in_every_layout(kernel_executor, layout, options):
    splits = splits_of(LENGTHS)
    # Sums of small whole numbers are exact, so no element may be lost or counted twice.
    values = layout(sum(LENGTHS)).mul_(8).round_()
    strided_splits = splits.repeat_interleave(2).to(kernel_executor)[::2]
    executor = reducer("sum", values, splits, **options)
    (sums,) = executor.execute([values.to(kernel_executor), strided_splits])
    assert torch.equal(sums.cpu(), by_rows(values, splits, "sum"))


def test_one_executor_follows_sizes_near_and_far(kernel_executor):
    executor = None
    # The last two have rows so short that their chunks are smaller.
    for lengths in [[700, 0, 2300], [701, 1, 3003], [2500, 3, 0], [0, 1] * 900, [1, 0] * 1100]:
        splits = splits_of(lengths)
        values = normal(sum(lengths), 4).mul_(8).round_()
        executor = executor or reducer("sum", values, splits, target="sm_90", dynamic=True)
        (sums,) = executor.execute([values.to(kernel_executor), splits.to(kernel_executor)])
        assert torch.equal(sums.cpu(), by_rows(values, splits, "sum"))


@pytest.mark.parametrize(("count", "lengths"), [(0, [0, 0]), (1, [0, 1, 0]), (5, []), (3, [0] * 700 + [3])])
def test_hardly_any_values_or_rows(executor, count, lengths):
    values, splits = normal(count), splits_of(lengths)
    (maxima,) = reducer("max", values, splits).execute([values.to(executor), splits.to(executor)])
    assert_same(maxima, by_rows(values, splits, "max") if lengths else torch.empty(0))


def test_softmax(executor):
    lengths = [0, 1, 3000, *[5, 0, 2] * 100, 700]
    values = normal(sum(lengths)) * 30
    (got,) = softmax().execute([values.to(executor), splits_of(lengths).to(executor)])
    assert_same(got, torch.cat([row.softmax(0) for row in values.split(lengths)]))


def test_broadcast_gives_zero_outside_the_rows(executor):
    rows = torch.tensor([[1, 2], [3, 4], [5, 6]], dtype=torch.float16)
    cases = Cases(executor)
    with cases.fd:
        spread = cases.ops.segment_broadcast(
            cases.tensor(rows), cases.tensor(splits_of([2, 0, 1], first=1)), 5
        )
        cases.expect(spread, torch.tensor([[0, 0], [1, 2], [1, 2], [5, 6], [0, 0]], dtype=torch.float16))
    cases.check()


def test_producers_and_consumers_are_fused():
    with FusionDefinition() as fd:
        x, y = fd.define_tensor([-1]), fd.define_tensor([-1])
        splits = fd.define_tensor([-1], dtype=DataType.Int32)
        fd.add_output(fd.ops.sqrt(fd.ops.segment_reduce(fd.ops.exp(x) * y, splits, "mean")))
    inputs = [torch.empty(1 << 26), torch.empty(1 << 26), torch.empty(16385, dtype=torch.int32)]
    over_values, over_rows = fd.plan(inputs, target="sm_90").kernels
    assert "op_exp" in over_values.source
    assert "op_sqrt" in over_rows.source
    assert over_values.compile().spills == over_rows.compile().spills == 0


BAD_SPLITS = {
    "decreasing": [0, 9000, 20, 9000],
    "overrunning": [0, 20, 30, 9001],
    "negative": [-5, 20, 30, 9000],
    "huge": [2**31 - 1, -(2**31), 2**31 - 1, 5],
}


@pytest.mark.parametrize("splits", BAD_SPLITS.values(), ids=BAD_SPLITS)
@pytest.mark.parametrize("host", ["cpu_executor", "evaluator", "simulator"])
def test_bad_splits_raise_on_the_host(request, host, splits):
    """The simulator would report an access out of bounds, or a race, as an internal error."""
    request.getfixturevalue(host)
    inputs = [normal(9000), torch.tensor(splits, dtype=torch.int32)]
    message = "row_splits must" if host == "evaluator" else "out of range"
    with pytest.raises(IndexError, match=message):
        reducer("sum", *inputs).execute(inputs)
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.segment_broadcast(fd.define_tensor([-1]), fd.from_pytorch(inputs[1]), 9000))
    with pytest.raises(IndexError, match=message):
        fd.execute([normal(3), inputs[1]])


@pytest.mark.parametrize("shape", [(3_000_000,), (1_000_001,), (50_000, 72)])
@pytest.mark.parametrize("rows", [5, 700, 400_000])
def test_large_rows_are_right_and_repeatable_on_the_gpu(cuda, shape, rows):
    values = normal(*shape).mul_(64).round_() / 64
    splits = (
        (torch.rand(rows // (shape[-1] if len(shape) > 1 else 1) + 2) ** 3 * shape[0]).sort().values.int()
    )
    for op in OPS:
        executor = reducer(op, values, splits)
        first, second = (executor.execute([values.cuda(), splits.cuda()])[0] for _ in range(2))
        assert_same(first, executor.execute([values, splits])[0], op)
        assert torch.equal(first.view(torch.uint8), second.view(torch.uint8))


def test_bad_arguments_are_named():
    with FusionDefinition() as fd:
        x, splits = fd.define_tensor([-1]), fd.define_tensor([-1], dtype=DataType.Int)
        with pytest.raises(ValueError, match="op must be one of 'sum', 'mean'"):
            fd.ops.segment_reduce(x, splits, "prod")
        with pytest.raises(ValueError, match="ties must be one of 'first', 'last', but is 'any'"):
            fd.ops.segment_reduce(x, splits, "argmax", ties="any")
        with pytest.raises(TypeError, match="row_splits must be integers"):
            fd.ops.segment_reduce(x, x, "sum")
        fd.add_output(fd.ops.segment_broadcast(x, splits, 4))
    with pytest.raises(ValueError, match="rows must have 1 elements along axis 0"):
        fd.execute([torch.ones(2), torch.tensor([0, 4])])
    with pytest.raises(ValueError, match="row_splits must have one entry more"):
        fd.execute([torch.ones(0), torch.zeros(0, dtype=torch.int64)])


def test_a_chunk_that_outgrows_the_registers_still_has_a_tile():
    f = _core.Fusion()
    x, y = (f.tensor_input(_core.DType.float64, [-1]) for _ in range(2))
    f.output(f.segment_reduce("sum", f.map("mul", [x, y]), f.tensor_input(_core.DType.int32, [-1]), False))
    inputs = [normal(9000).double(), normal(9000).double(), splits_of([9000])]
    assert "segmented" in _core.Executor(f, target="tiny").plan(inputs).kernels[0].tile


@pytest.mark.parametrize("columns", [3, 32])
def test_rows_of_very_many_chunks(kernel_executor, columns):
    """A warp shares the work of a few such rows or columns, and leaves each of many to its own lane."""
    splits = splits_of([5, 150_000 // columns, 0, 140_000 // columns])
    values = normal(int(splits[-1]), columns).mul_(8).round_()
    executor = reducer("sum", values, splits, target="tiny")
    (sums,) = executor.execute([values.to(kernel_executor), splits.to(kernel_executor)])
    assert torch.equal(sums.cpu(), by_rows(values, splits, "sum"))


@pytest.mark.parametrize("op", ["sum", "max"])
@pytest.mark.parametrize(
    ("count", "columns"), [(1, (2, 3)), (2, (40, 3)), (3, (2, 2)), (3, (40, 3))], ids=str
)
def test_few_values_whose_columns_do_not_flatten(kernel_executor, op, count, columns):
    x = (normal(count, *columns) * 9).int().to(kernel_executor)
    splits = splits_of([0, count - 1, 1]).to(kernel_executor)
    for values in (x.mT, x[:, :, :1].expand_as(x)):
        (result,) = reducer(op, values, splits).execute([values, splits])
        assert torch.equal(result.cpu().long(), by_rows(values.cpu(), splits.cpu(), op).long())
