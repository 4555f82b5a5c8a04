"""Index operations, scans, batch norm, calls to PyTorch and random numbers."""

import pytest
import torch
import torch.nn.functional as F

from definition_cases import Cases, assert_same, datatype, rebuilt, sample
from fusewright import DataType, FusionDefinition, _core


def check(c):
    c.check()
    c.fd.validate(c.inputs)


def test_picking(executor):
    c = Cases(executor)
    a, rows, picks = sample(3, 4, 5), torch.tensor([3, 0]), torch.tensor([[[4, 0], [1, 1], [2, 3], [0, 4]]])
    x, i, j = c.tensor(a), c.tensor(rows), c.tensor(picks)
    c.expect(c.ops.index_select(x, i, -2), a.index_select(1, rows))
    c.expect(c.ops.index_select(x, c.ops.select(i, 0, 0), 2), a[:, :, 3:4])
    c.expect(c.ops.select(x, c.scalar(-2, DataType.Int), 1), a[:, -2])
    c.expect(c.ops.gather(x, j, 2), a.gather(2, picks))
    c.expect(c.ops.take_along_axis(x, j, -1), a.take_along_dim(picks, 2))
    c.expect(c.ops.triu(x, -1), a.triu(-1))
    check(c)


def test_placing_and_embedding(executor):
    c = Cases(executor)
    a, b, rows, picks = sample(4, 3), sample(3, 3), torch.tensor([3, 0, 3]), torch.tensor([[1, 0], [2, 3]])
    x, y, i, j = map(c.tensor, (a, b, rows, picks))
    c.expect(c.ops.scatter(x, j, y, 0), a.scatter(0, picks, b))
    c.expect(c.ops.scatter(x, j, 7, 0), a.scatter(0, picks, 7))
    c.expect(c.ops.index_put_accumulate(x, i, y), a.index_put([rows], b, True))
    c.expect(c.ops.embedding_fwd(j, x), a[picks])
    for order in (None, 1.0, 0.0, float("inf"), -float("inf")):
        expected = F.embedding(picks, a.clone(), None, 1.25, 2.0 if order is None else order)
        c.expect(c.ops.embedding_fwd(j, x, None, 1.25, order), expected)
    check(c)


def test_scans(executor):
    c = Cases(executor)
    a, b = sample(3, 5, dtype=torch.float16), sample(6, dtype=torch.int32)
    x, y = c.tensor(a), c.tensor(b)
    c.expect(c.ops.cumsum(x, 1), a.float().cumsum(1).half())
    c.expect(c.ops.cumprod(y, 0, 2), b.cumprod(0) * 2)
    c.expect(c.ops.cummin(y, 0), b.cummin(0).values)
    c.expect(c.ops.cummax(x, 0, 0.5), a.cummax(0).values.clamp(min=0.5))
    check(c)


@pytest.mark.parametrize(("training", "channels_last"), [(True, False), (False, True)])
def test_batch_norm(executor, training, channels_last):
    a, vectors = sample(4, 3, 5), [sample(3), sample(3) + 1, sample(3) * 2, sample(3).abs()]
    with FusionDefinition() as fd:
        tensors = [fd.define_tensor([-1] * rank) for rank in (3, 1, 1, 1, 1)]
        for result in fd.ops.batch_norm(*tensors, 0.25, 1e-3, training, channels_last):
            fd.add_output(result)
    inputs = [x.to(executor, copy=True) for x in (a.mT if channels_last else a, *vectors)]
    y, mean, inverse_deviation = rebuilt(fd).validate(inputs)
    expected = torch.native_batch_norm(a, *vectors, training, 0.25, 1e-3)
    assert_same(y.mT if channels_last else y, expected[0])
    assert_same(mean, expected[1] if training else vectors[2])
    assert_same(inverse_deviation, expected[2] if training else (vectors[3] + 1e-3).rsqrt())
    for actual, updated in zip(inputs[1:], vectors, strict=True):
        assert_same(actual, updated)


def test_calls_to_pytorch(executor):
    c = Cases(executor)
    a, b, v, w = sample(2, 1, 3, 4), sample(5, 4, 2), sample(4), sample(4, 4)
    x, y, u, weight = map(c.tensor, (a, b, v, w))
    c.expect(c.ops.matmul(-x, y), -a @ b)
    c.expect(c.ops.matmul(u, y), v @ b)
    c.expect(c.ops.matmul(u, u), v @ v)
    c.expect(c.ops.relu(c.ops.linear(x, weight, u)), F.linear(a, w, v).relu())
    found = c.ops.topk(y, c.scalar(3, DataType.Int), 0, False, True)
    for result, expected in zip(found, b.topk(3, 0, False), strict=True):
        c.expect(result, expected)
    c.expect(c.ops.argsort(y, 1, True), b.argsort(1, True))
    check(c)


def test_random_numbers(executor):
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.uniform(2, 4, [4096]))
        x = fd.define_tensor([-1], dtype=DataType.Half)
        fd.add_output(fd.ops.rand_like(x))
        fd.add_output(fd.ops.normal(1, 3, x.shape(), DataType.Double))
        fd.add_output(fd.ops.randn_like(x, rng_seed=5, rng_offset=1))
    inputs = [torch.zeros(4096, dtype=torch.float16, device=executor)]
    torch.manual_seed(1)
    first, second = fd.execute(inputs), fd.validate(inputs)
    torch.manual_seed(1)
    assert all(map(torch.equal, first, rebuilt(fd).execute(inputs)))
    assert list(map(torch.equal, first, second)) == [False, False, False, True]
    assert [x.dtype for x in first] == [torch.float32, torch.float16, torch.float64, torch.float16]
    assert 2 <= first[0].min() < first[0].max() < 4 and 0 <= first[1].min() < first[1].max() < 1
    for drawn, mean, deviation in zip(first, (3, 0.5, 1, 0), (3**-0.5, 12**-0.5, 3, 1), strict=True):
        assert drawn.double().mean().item() == pytest.approx(mean, abs=5 * deviation / 64)
        assert drawn.double().std().item() == pytest.approx(deviation, rel=0.06)
    assert torch.stack([x.double() for x in first]).corrcoef().triu(1).abs().max() < 5 / 64
    assert fd.plan(inputs).kernels
    with pytest.raises(ValueError, match="expected 1 inputs, but got 0"):
        fd.execute([])


def test_call_k_on_a_gpu_draws_at_offset_k(cuda):
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.uniform(0, 1, [64]))
        fd.add_output(fd.ops.uniform(0, 1, [64], rng_seed=9, rng_offset=fd.define_scalar(DataType.Int)))
    torch.manual_seed(9)
    for k in range(3):
        assert torch.equal(*fd.execute([k]))


def test_each_replay_of_a_cuda_graph_draws_anew(cuda):
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.uniform(0, 1, [4096]))
        fd.add_output(fd.ops.rand_like(fd.define_tensor([-1])))
    inputs, graph = [torch.zeros(4096, device=cuda)], torch.cuda.CUDAGraph()
    fd.execute(inputs)
    with torch.cuda.graph(graph):
        outputs = fd.execute(inputs)

    def replayed():
        graph.replay()
        return torch.stack(outputs)

    torch.manual_seed(3)
    first, second = replayed(), replayed()
    torch.manual_seed(3)
    assert torch.equal(first, replayed())
    assert torch.cat([first, second]).corrcoef().triu(1).abs().max() < 5 / 64
    assert first.mean().item() == pytest.approx(0.5, abs=0.02)


def test_a_seed_in_memory_gives_the_same_draws_and_moves_no_input(executor):
    with FusionDefinition() as fd:
        drawn = fd.ops.uniform(0, 1, [8])
        fd.add_output(drawn + fd.define_tensor([-1]))
    x = torch.zeros(8, device=executor)
    with pytest.raises(TypeError, match="input 0 must have dtype float32"):
        fd.execute([x.double()])
    captured = _core.Executor(fd._recording.fusion.reading_from_memory(1))
    seed = torch.tensor(7, device=executor)
    assert torch.equal(*captured.execute([x, seed, 2]), *fd._complete().execute([x, 7, 2]))


def test_cpu_scalars_join_tensors_on_any_device(executor):
    inputs = [
        torch.tensor(2.5, dtype=torch.float64),
        torch.tensor(3),
        sample(4, dtype=torch.half).to(executor),
    ]
    with FusionDefinition() as fd:
        scale, shift, x = map(fd.from_pytorch, inputs)
        fd.add_output(x * scale + shift)
        fd.add_output(scale * shift)
    scaled, alone = fd.validate(inputs)
    assert scaled.device == alone.device == inputs[2].device
    assert_same(scaled, inputs[2].cpu().float() * 2.5 + 3)
    assert alone.item() == 7.5


def test_validate_allows_for_the_sums_of_a_matrix_product(executor):
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.matmul(fd.define_tensor([-1, -1]), fd.define_tensor([-1, -1])))
    a, b = sample(32, 512), sample(512, 16)
    inputs = [a.to(executor), b.to(executor)]
    fd.validate(inputs, [a.double() @ b.double()])
    with pytest.raises(AssertionError):
        fd.validate(inputs, [a @ b + 1e-2])


@pytest.mark.parametrize(
    ("define", "error", "message"),
    [
        (lambda ops, x, i: ops.index_select(x, i, 2), IndexError, "dim must be an axis"),
        (lambda ops, x, i: ops.gather(x, i, 0), ValueError, "index must be of arg's rank 2"),
        (lambda ops, x, i: ops.take_along_axis(x, x, 0), TypeError, "take_along_axis: an index must be"),
        (lambda ops, x, i: ops.triu(i), ValueError, "rank 2 or more"),
        (lambda ops, x, i: ops.matmul(x, i), TypeError, "arg2 must be of arg1's dtype"),
        (lambda ops, x, i: ops.topk(x, -1), ValueError, "k must be 0 or more"),
        (lambda ops, x, i: ops.rand_like(i), TypeError, "must be floating"),
        (lambda ops, x, i: ops.rand_like(x, rng_seed=1), ValueError, "rng_offset must be given"),
        (lambda ops, x, i: ops.batch_norm(x, None, None, i, -i, 0.1, 0.1, True), ValueError, "an input"),
    ],
)
def test_a_bad_call_leaves_the_fusion_usable(cpu_executor, define, error, message):
    c = Cases(cpu_executor)
    x, i = c.tensor(sample(2, 3)), c.tensor(torch.tensor([1, 0]))
    with pytest.raises(error, match=message):
        define(c.ops, x, i)
    c.expect(-x, -sample(2, 3))
    c.check()


def test_empty_tensors_rank_0_and_narrow_types(cpu_executor):
    c = Cases(cpu_executor)
    a, b, none = sample(0, 3), sample(3, 3, dtype=torch.bfloat16), torch.zeros(0, dtype=torch.int32)
    x, y, i, point = map(c.tensor, (a, b, none, sample()))
    c.expect(c.ops.matmul(c.ops.permute(x, [1, 0]), x), torch.zeros(3, 3))
    c.expect(c.ops.linear(x, x), torch.zeros(0, 0))
    c.expect(c.ops.matmul(y, y), b @ b)
    c.expect(c.ops.index_select(y, i, 1), b[:, :0])
    c.expect(c.ops.select(c.ops.select(y, 2, 0), 1, 0), b[2, 1])
    c.expect(c.ops.cumsum(y > 0, 0), (b > 0).cumsum(0))
    c.expect(c.ops.cummax(y > 0, 0), (b > 0).cummax(0).values)
    c.expect(c.ops.triu(y > 0), (b > 0).triu())
    c.expect(c.ops.cumsum(point, 0), sample())
    c.expect(c.ops.argsort(point, 0), torch.tensor(0))
    c.expect(c.ops.topk(y, 0)[0], b[:, :0])
    c.expect(c.ops.rand_like(x), a)
    c.expect(c.ops.uniform(2, 2, [], DataType.BFloat16), torch.tensor(2, dtype=torch.bfloat16))
    c.expect(
        c.ops.index_put_accumulate(point + c.ops.full([2], 0, DataType.Float), i, point), sample().expand(2)
    )
    check(c)


# For each: the definition of a result from two tensors, and what eager mode makes of it.
ROUNDED_EACH_STEP = {
    "cancellation": (lambda o, x, y: x * y - 1, lambda x, y: x * y - 1),
    "long sum": (lambda o, x, y: o.sum(x * y - 1), lambda x, y: (x * y - 1).sum()),
    "mean": (lambda o, x, y: o.mean(x * y, 1), lambda x, y: (x * y).mean(1)),
    "long product": (lambda o, x, y: o.prod(x / y, 0), lambda x, y: (x / y).prod(0)),
    "matmul": (lambda o, x, y: o.sum(o.linear(x, y) * x.size(0), 0), lambda x, y: (x @ y.T * len(x)).sum(0)),
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ROUNDED_EACH_STEP)
def test_validate_accepts_eager_16_bit_references_and_no_wrong_one(cpu_executor, name, dtype):
    define, eager = ROUNDED_EACH_STEP[name]
    x, y = (1 + torch.randn(2, 16, 200, generator=torch.Generator().manual_seed(0)) / 8).to(dtype)
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.cast(define(fd.ops, fd.from_pytorch(x), fd.from_pytorch(y)), datatype(dtype)))
    fd.validate([x, y], [eager(x, y)])
    with pytest.raises(AssertionError, match="differs from its reference"):
        fd.validate([x, y], [eager(x * 1.1, y)])


@pytest.mark.parametrize("factor", [0, 2])
def test_validate_refuses_a_wrong_long_product(cpu_executor, factor):
    x = (1 + sample(4, 4096) / 100).bfloat16()
    with FusionDefinition() as fd:
        wide = fd.ops.cast(fd.from_pytorch(x), DataType.Float)
        fd.add_output(fd.ops.cast(fd.ops.prod(wide, 1), DataType.BFloat16))
    fd.validate([x], [x.float().prod(1)])
    with pytest.raises(AssertionError, match="differs from its reference"):
        fd.validate([x], [x.float().prod(1) * factor])
