"""The private layer of primitives, on which front ends are built, against PyTorch."""

import itertools
import math
import pickle

import pytest
import torch
import torch.nn.functional as F

from definition_cases import assert_same, datatype, sample
from fusewright import _core

DType = _core.DType


class Program:
    def __init__(self, device):
        self.f = _core.Fusion()
        self.device = device
        self.inputs = []
        self.expected = []

    def tensor(self, x):
        self.inputs.append(x.to(self.device))
        return self.f.tensor_input(DType.__members__[datatype(x.dtype).value], [-1] * x.ndim)

    def expect(self, value, expected):
        self.f.output(value)
        self.expected.append(expected)

    def run(self):
        loaded = pickle.loads(pickle.dumps(self.f))  # so that every primitive here is saved too
        assert loaded == self.f
        return _core.Executor(loaded).execute(self.inputs)

    def check(self):
        for k, (output, expected) in enumerate(zip(self.run(), self.expected, strict=True)):
            assert_same(output, expected, f"output {k}")


def test_slices_clamp_as_pythons_do(cpu_executor):
    p = Program(cpu_executor)
    a = torch.arange(5)
    x = p.tensor(a)
    bounds = [None, -(2**63), -6, -2, 0, 1, 4, 5, 2**63 - 1]
    for start, stop, step in itertools.product(bounds, bounds, [-(2**63), -2, -1, 1, 3, 2**63 - 1]):
        picked = torch.tensor(a.tolist()[start:stop:step], dtype=torch.int64)
        piece = p.f.slice(x, 0, start, stop, step)
        p.expect(piece, picked)
        update = p.f.map("add", [piece, 10])
        p.expect(p.f.slice_scatter(x, update, 0, start, stop, step), a.index_put([picked], picked + 10))
    p.check()


def test_views(executor):
    p = Program(executor)
    a = sample(4, 9, dtype=torch.bfloat16)
    f, x = p.f, p.tensor(a)
    p.expect(f.flip(x, [0, -1]), a.flip(0, 1))
    p.expect(f.windows(x, 1, 3, 2), a.unfold(1, 3, 2))
    p.expect(f.reduce("amax", f.windows(x, 1, 3, 2, 2), [-1], False), F.max_pool1d(a, 3, 2, dilation=2))
    p.expect(f.as_strided(f.reshape(x, [-1]), [3, 2], [f.size(x, 1), 4], 5), a.as_strided([3, 2], [9, 4], 5))
    p.expect(f.unsqueeze(x, [-1, 0]), a[None, :, :, None])
    p.expect(
        f.slice_scatter(x, 7, 1, 1, None, 3), a.slice_scatter(torch.full((4, 3), 7).to(a), 1, 1, None, 3)
    )
    p.expect(f.reinterpret(f.cast(x, DType.float32), DType.int32), a.float().view(torch.int32))
    p.check()


def test_gather_scatter_and_scan(executor):
    p = Program(executor)
    a, rows, picks = sample(5, 4), torch.tensor([4, -1, 0], dtype=torch.int32), torch.tensor([[3, 0], [1, 2]])
    f, x, i, j = p.f, p.tensor(a), p.tensor(rows), p.tensor(picks)
    column = f.unsqueeze(i, [1])
    selected = f.gather(x, [f.size(i, 0), f.size(x, 1)], [column, 1], wrap=True)
    p.expect(selected, a[rows])
    p.expect(f.gather(x, f.sizes(j), [0, j]), a.gather(1, picks))
    p.expect(f.scatter(x, selected, [column, 1], "add", wrap=True), a.index_put([rows], a[rows], True))
    p.expect(f.scatter(x, f.full([2, 2], 9, DType.float32), [0, j]), a.scatter(1, picks, 9))
    p.expect(f.scan("add", x, 0), a.cumsum(0))
    p.expect(f.scan("logaddexp", x, -1), a.logcumsumexp(1))
    p.check()


def test_pairs_and_statistics(executor):
    p = Program(executor)
    a = sample(3, 8)
    f, x = p.f, p.tensor(a)
    results = [
        *f.reduce_pair("argmin", x, [1], False),
        *f.reduce_pair("moments", x, [1], False),
        *f.layer_norm(x, [1], None, None, 0.25),
    ]
    expected = [*a.min(1), a.sum(1), a.var(1) * 7, *torch.native_layer_norm(a, [8], None, None, 0.25)]
    for result, reference in zip(results, expected, strict=True):
        p.expect(result, reference)
    p.check()


def test_random_bits_are_philox(executor):
    p = Program(executor)
    seed = p.tensor(torch.tensor(0))
    # The published answer of Philox-4x32-10 for a key and a counter of zero.
    words = torch.tensor([[0x6627E8D5, 0xE169C58D], [0xBC57AC4C, 0x9B00DBD8]]).int()
    p.expect(p.f.random(seed, 0, [2, 2]), words)
    p.check()


def test_sizes_are_computed_as_dynamo_does(cpu_executor):
    p = Program(cpu_executor)
    f = p.f
    n = f.size(p.tensor(torch.empty(7)), 0)
    half = f.map("div", [f.cast(n, DType.float64), 2])
    p.expect(f.iota(f.cast(f.map("ceil", [half]), DType.int64)), torch.arange(4))
    p.expect(f.iota(f.map("neg", [f.map("floor_div", [n, -2])])), torch.arange(4))
    p.expect(f.iota(f.map("where", [f.map("gt", [half, 3]), f.map("pow", [n, 2]), 0])), torch.arange(49))
    p.check()


def test_outputs_take_the_strides_asked_for(executor):
    p = Program(executor)
    a = sample(3, 4)
    f, x = p.f, p.tensor(a)
    f.output(f.map("neg", [x]), [1, f.size(x, 0)])
    f.output(f.expand(f.reduce("sum", x, [0], True), [3, -1]), [0, 1])
    f.output(f.store(x, [8, 2]))
    outputs = p.run()
    assert [output.stride() for output in outputs] == [(1, 3), (0, 1), (8, 2)]
    for output, expected in zip(outputs, [-a, a.sum(0).expand(3, 4), a], strict=True):
        assert_same(output, expected)


def test_an_opaque_call_gets_sizes_tensors_and_objects(executor):
    f = _core.Fusion()
    x, offset = f.tensor_input(DType.float32, [-1]), f.object_input()
    doubled = f.map("mul", [f.size(x, 0), 2])
    call = f.opaque(0, "tile", [f.map("neg", [x]), offset], [doubled])
    f.output(f.map("abs", [f.opaque_result(call, 0, DType.float32, [doubled], [1])]))

    def tile(numbers, negated, settings):
        return [negated.repeat(numbers[0] // len(negated)) + settings["offset"]]

    runner = _core.Executor(f, callees=[tile])
    for a in (sample(3), sample(5)):
        assert_same(runner.execute([a.to(executor), {"offset": 1}])[0], (1 - a.repeat(2)).abs())


@pytest.mark.parametrize(
    ("define", "error", "message"),
    [
        (lambda f, x: f.map("plus", [x, x]), ValueError, "named 'plus'"),
        (lambda f, x: f.map("add", [x]), ValueError, "expected 2 operands, but got 1"),
        (lambda f, x: f.reduce("argmax", x, [0], False), ValueError, "two results"),
        (lambda f, x: f.scan("sub", x, 0), ValueError, "combine must be"),
        (lambda f, x: f.reinterpret(x, DType.int64), TypeError, "float32 with int64"),
        (lambda f, x: f.slice(x, 0, None, None, 0), ValueError, "step must not be 0"),
        (lambda f, x: f.windows(x, 0, 3, 1, 2), ValueError, "spans 5 elements"),
        (lambda f, x: f.as_strided(x, [3], [2]), IndexError, "reaches from 0 to 4"),
        (lambda f, x: f.as_strided(x, [3], [2**62]), ValueError, "does not fit 64 bits"),
        (lambda f, x: f.gather(x, [4], [x]), TypeError, "an index must be an integer"),
        (lambda f, x: f.gather(x, [5], [0]), IndexError, "must not be longer than"),
        (lambda f, x: f.gather(x, [4], [1]), IndexError, "a subscript must be an axis"),
        (lambda f, x: f.scatter(x, x, []), ValueError, "expected 1 subscripts"),
        (lambda f, x: f.with_strides(x, [-1]), ValueError, "must not be negative"),
        (lambda f, x: f.opaque_result(x, 0, DType.int8, [], []), TypeError, "must come from `opaque`"),
    ],
)
def test_bad_primitives(cpu_executor, define, error, message):
    p = Program(cpu_executor)
    with pytest.raises(error, match=message):
        p.f.output(define(p.f, p.tensor(sample(4))))
        p.run()


@pytest.mark.parametrize("scattered_before", [False, True])
def test_operation_that_fails_takes_its_scatter_back(scattered_before):
    f = _core.Fusion()
    x, index = f.tensor_input(DType.float32, [-1]), f.tensor_input(DType.int64, [-1])
    if scattered_before:
        f.scatter(x, x, [index])
    with pytest.raises(ValueError, match="expected 2 operands"):
        f.as_one_operation("both", lambda: f.map("add", [f.scatter(x, x, [index])]))
    assert f.scatters == scattered_before


@pytest.mark.parametrize("source", [torch.float32, torch.float64], ids=str)
def test_floats_become_integers_by_saturating(executor, source):
    p = Program(executor)
    x = p.tensor(torch.tensor([-1.9, 300.7, 2.0**40, math.inf, -math.inf, math.nan], dtype=source))
    wide = torch.tensor([-1, 300, 2**40, 2**63 - 1, -(2**63), 0])
    p.expect(p.f.cast(x, DType.int64), wide)
    p.expect(p.f.cast(x, DType.int32), wide.clamp(-(2**31), 2**31 - 1).int())
    p.expect(p.f.cast(x, DType.int16), wide.short())
    p.expect(p.f.cast(x, DType.uint8), wide.byte())
    p.check()


@pytest.mark.parametrize(
    ("op", "other", "rounds"), [("max", 0.0, False), ("max", 0.1, True), ("mul", 0.0, True)]
)
def test_only_what_may_be_inexact_is_rounded(kernel_executor, op, other, rounds):
    p = Program(kernel_executor)
    x = torch.linspace(-2, 2, 64).bfloat16()
    wide = p.f.map(op, [p.f.map("neg", [p.f.cast(p.tensor(x), DType.float32)]), other])
    expected = (-x.float()).clamp(min=other) if op == "max" else -x.float() * other
    p.expect(p.f.cast(p.f.cast(wide, DType.bfloat16), DType.float32), expected.bfloat16().float())
    (kernel,) = _core.Executor(p.f).plan(p.inputs, "sm_90").kernels
    assert ("round_to<" in kernel.source) == rounds
    assert torch.equal(p.run()[0].cpu(), p.expected[0])
