"""The same bits on every run, from scatters in deterministic mode, and at every batch size."""

import functools
import math

import numpy as np
import pytest
import torch

from definition_cases import INF, NAN, sample
from fusewright import DataType, FusionDefinition
from tile_cases import executor_of


def bits(x):
    return x.cpu().contiguous().reshape(-1).view(torch.uint8)


def assert_same_bits(actual, expected, note=""):
    assert len(actual) == len(expected)
    for number, (a, b) in enumerate(zip(actual, expected, strict=True)):
        assert a.shape == b.shape and torch.equal(bits(a), bits(b)), f"output {number} {note}"


def add(f, values):
    return functools.reduce(lambda a, b: f.map("add", [a, b]), values)


@pytest.fixture
def deterministic_mode():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def sums_of_all_kinds(f, x):
    rows = [f.softmax(x, 1), f.layer_norm(x, [1], None, None, 1e-5)[0], f.scan("add", x, 1)]
    return [*rows, f.reduce("sum", x, [0], False), *f.var_mean(x, [0, 1], 0, False)]


@pytest.mark.parametrize("shape", [(4096, 1000), (6, 300001)], ids=str)
def test_a_hundred_runs_give_the_same_bits_on_a_gpu(cuda, shape):
    x = sample(*shape).to(cuda)
    executor = executor_of(sums_of_all_kinds, [x])
    first = executor.execute([x])
    for _ in range(99):
        assert all(map(torch.equal, executor.execute([x]), first))


def accumulation():
    with FusionDefinition() as fd:
        table, index = fd.define_tensor([-1, -1]), fd.define_tensor([-1], dtype=DataType.Int)
        fd.add_output(fd.ops.index_put_accumulate(table, index, fd.define_tensor([-1, -1])))
    return fd


def test_a_hundred_deterministic_scatters_give_the_same_bits_on_a_gpu(cuda, deterministic_mode):
    table, updates = sample(50, 96).to(cuda), sample(40000, 96).to(cuda)
    index = torch.randint(50, (40000,), device=cuda)
    compiled = torch.compile(torch.index_add, backend="fusewright")
    fd = accumulation()
    (first,) = fd.execute([table, index, updates])
    torch.testing.assert_close(first, table.double().index_add(0, index, updates.double()).float())
    for _ in range(99):
        assert torch.equal(fd.execute([table, index, updates])[0], first)
        assert torch.equal(compiled(table, 0, index, updates), first)


@pytest.mark.parametrize("dtype", [torch.float8_e5m2, torch.float16, torch.bfloat16], ids=str)
def test_a_deterministic_sum_keeps_a_nan_that_one_kernel_rounds_again(executor, dtype):
    def body(f, base, x, y, index):
        return [f.scatter(base, f.slice_scatter(x, y, 1, 1, None, 2), [0, index], "add")]

    base, x, y = torch.zeros(63, 64), torch.ones(63, 128), torch.ones(63, 64)
    x[5, 8] = NAN
    inputs = [*(t.to(dtype) for t in (base, x, y)), (torch.arange(128) // 2).expand(63, 128)]
    inputs[1].view(torch.uint8)[5, 8 * dtype.itemsize] &= 0xFE  # not the payload that rounding gives
    (sums,) = executor_of(body, inputs, deterministic=True).execute([t.to(executor) for t in inputs])
    expected = torch.full((63, 64), 2.0)
    expected[5, 4] = NAN
    torch.testing.assert_close(sums.float().cpu(), expected, equal_nan=True)


def test_deterministic_mode_is_read_at_each_call_and_frees_a_sum_from_its_order(kernel_executor):
    table, updates, index = sample(5, 8), sample(3000, 8), torch.arange(3000) % 5
    fd, order = accumulation(), torch.randperm(3000, generator=torch.Generator().manual_seed(0))

    def run(order):
        return fd.execute([x.to(kernel_executor) for x in (table, index[order], updates[order])])

    run(order)
    compiled = torch.compile(torch.index_add, backend="fusewright")
    torch.use_deterministic_algorithms(True)
    try:
        first = run(torch.arange(3000))
        assert_same_bits(run(order), first)
        on_device = [x.to(kernel_executor) for x in (table, index[order], updates[order])]
        assert_same_bits([compiled(on_device[0], 0, *on_device[1:])], first)
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_deterministic_sum_is_accurate_and_keeps_special_values(kernel_executor, dtype):
    limits = torch.finfo(dtype)
    least = limits.tiny * limits.eps
    special = [
        [],
        [-0.0],
        [0.0, -0.0],
        [1, -1],
        [INF, -limits.max, -limits.max],
        [-INF, 1],
        [INF, -INF],
        [NAN, INF],
    ]
    special += [[least] * 3, [limits.max, limits.max, -limits.max], [limits.max] * 2, [1, limits.eps / 2] * 2]
    sums = [-0.0, -0.0, 0.0, 0.0, INF, -INF, NAN, NAN, 3 * least, limits.max, INF, 2]
    scales = [limits.tiny, 1e-9, 1, limits.max / 1e6]
    rows = special + [(sample(999, dtype=dtype).abs() * scale).tolist() for scale in scales]
    index = torch.tensor([number for number, row in enumerate(rows) for _ in row])
    updates = torch.tensor([value for row in rows for value in row], dtype=dtype)
    inputs = [x.to(kernel_executor) for x in (torch.full([len(rows)], -0.0, dtype=dtype), updates, index)]
    executor = executor_of(lambda f, x, u, i: [f.scatter(x, u, [i], "add")], inputs, deterministic=True)
    result = executor.execute(inputs)[0].tolist()
    assert list(map(repr, result[: len(sums)])) == [repr(float(value)) for value in sums]
    np.testing.assert_allclose(result[len(sums) :], list(map(math.fsum, rows[len(sums) :])), rtol=limits.eps)


def test_the_last_of_several_deterministic_writes_lasts(kernel_executor):
    updates, index = sample(700, 3, dtype=torch.bfloat16), torch.arange(700).reshape(700, 1) % 4
    inputs = [x.to(kernel_executor) for x in (torch.ones(5, 3, dtype=torch.bfloat16), updates, index)]
    executor = executor_of(lambda f, x, u, i: [f.scatter(x, u, [i, 1])], inputs, deterministic=True)
    assert_same_bits(executor.execute(inputs), [torch.cat([updates[-4:], torch.ones_like(updates[:1])])])


def row_results(f, x):
    axes = list(range(1, x.rank))
    products = f.reduce("sum", f.map("mul", [x, x]), axes, False)
    return [f.softmax(x, 1), f.layer_norm(x, axes, None, None, 1e-5)[0], products, f.scan("add", x, 1)]


def assert_batch_invariant(body, x, batches, **options):
    """Also whatever the strides, and whichever tile is forced."""
    executor = executor_of(body, [x], batch_invariant=True, **options)
    whole = executor.execute([x])
    for result, reference in zip(whole, executor.reference([x]), strict=True):
        torch.testing.assert_close(
            result.cpu(), reference.to(x.dtype), rtol=1e-4, atol=1e-4 * x[0].numel() ** 0.5
        )
    for batch in batches:
        rows = slice(len(x) - batch, None)
        assert_same_bits(executor.execute([x[rows]]), [y[rows] for y in whole], f"at batch size {batch}")
    turned = x.transpose(0, -1).contiguous().transpose(0, -1)
    forced = executor_of(body, [x], batch_invariant=True, skip_schedules=5, **options)
    assert_same_bits(forced.execute([turned]), whole, "with other strides and tiles")


@pytest.mark.parametrize("row", [(6,), (200,), (1031,), (4096,), (37, 12)], ids=str)
def test_a_row_has_the_same_bits_at_any_batch_size(kernel_executor, row):
    assert_batch_invariant(row_results, sample(19, *row).to(kernel_executor), [1, 4], target="tiny")


@pytest.mark.parametrize("length", [5, 100, 1031])
def test_a_column_has_the_same_bits_among_any_number_of_columns(kernel_executor, length):
    def body(f, x):
        columns = f.permute(x, [1, 0])
        return [f.logsumexp(columns, [0], False), *f.var_mean(columns, [0], 0, False)]

    assert_batch_invariant(body, sample(40, length).to(kernel_executor), [1, 3])


def test_a_row_that_blocks_share_has_the_same_bits_at_any_batch_size(kernel_executor):
    x = sample(3, 270000).to(kernel_executor)
    assert_batch_invariant(lambda f, x: [f.logsumexp(x, [1], False), *f.var_mean(x, [1], 0, False)], x, [1])


@pytest.mark.parametrize("row", [(20,), (768,), (4096,), (50257,), (300000,), (64, 56)], ids=str)
def test_a_row_has_the_same_bits_at_batch_sizes_that_fill_a_gpu(cuda, row):
    x = torch.randn(min(2**25 // math.prod(row), 20000), *row, device=cuda)
    executor = executor_of(row_results, [x], batch_invariant=True)
    whole = executor.execute([x])
    for batch in (1, 2, 7, 100):
        assert_same_bits(executor.execute([x[:batch]]), [y[:batch] for y in whole], f"at batch size {batch}")


def test_the_option_reaches_both_front_ends(kernel_executor):
    x = sample(40, 4096).to(kernel_executor)
    expected = executor_of(lambda f, x: [f.reduce("sum", x, [1], False)], [x], batch_invariant=True).execute(
        [x]
    )
    with FusionDefinition(batch_invariant=True) as fd:
        fd.add_output(fd.ops.sum(fd.from_pytorch(x), 1))
    compiled = torch.compile(lambda x: x.sum(1), backend="fusewright", options={"batch_invariant": True})
    for rows in (40, 1):
        assert_same_bits([*fd.execute([x[:rows]]), compiled(x[:rows])], [expected[0][:rows]] * 2)
    with pytest.raises(TypeError, match="batch_invariant must be a bool, but is 1"):
        FusionDefinition(batch_invariant=1)


def test_a_tile_that_is_fixed_is_taken_even_where_registers_run_out():
    def body(f, *xs):
        return [f.reduce("sum", add(f, xs), [1], False)]

    inputs = [torch.empty(64, 16384, dtype=torch.float64, device="meta") for _ in range(24)]
    kernels = executor_of(body, inputs, batch_invariant=True).plan(inputs).kernels
    assert "d0 = 4 unrolled x 512 threads x 8 elements" in kernels[-1].tile

    def ragged(f, splits, *xs):
        return [f.segment_reduce("sum", add(f, xs), splits, False)]

    inputs.insert(0, torch.empty(9, dtype=torch.int64, device="meta"))
    assert executor_of(ragged, inputs).plan(inputs).kernels
