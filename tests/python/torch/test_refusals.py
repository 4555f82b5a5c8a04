"""What eager mode refuses is refused when compiled, be it for types, shapes, numbers or data."""

import math

import pytest
import torch
import torch.nn.functional as F
from backend_support import check_calls, compiled, counting

from fusewright._torch.lowering.operators import checks, rehearsal

aten = torch.ops.aten
ones, tensor = torch.ones, torch.tensor


def index(*positions):
    return tensor(positions)


def assert_refused_alike(twin, function, *args):
    with pytest.raises((RuntimeError, IndexError)) as expected:
        function(*args)
    while_tracing = torch._dynamo.exc.TorchRuntimeError  # newer releases find some then, in other words
    with pytest.raises((expected.type, while_tracing)) as got:
        twin(*args)
    assert got.type is while_tracing or str(got.value) == str(expected.value)


def index_add(x, at, source):
    return x.index_add(0, at, source)


REFUSED = {
    "narrow source": lambda: (lambda x, i, s: x.index_copy(0, i, s), ones(2, 3), index(0), ones(1, 1)),
    "large narrow source": lambda: (index_add, ones(900, 70), index(0), ones(1, 69)),
    "too few values": lambda: (torch.put, ones(4), index(0, 1), ones(1)),
    "index type": lambda: (lambda x, i: x.index_fill(0, i, 2), ones(4), index(0).int()),
    "operand type": lambda: (F.silu, index(1, 2)),
    "mixed types": lambda: (F.binary_cross_entropy, ones(3), ones(3).double()),
    "large mixed types": lambda: (lambda x, w: F.layer_norm(x, (300,), w), ones(50, 300), ones(300).double()),
    "class weights": lambda: (F.nll_loss, ones(2, 3, 2, 2), ones(2, 2, 2).long(), ones(4)),
    "overflowing fill": lambda: (lambda x: x.masked_fill(x > 0, -1e9), ones(3).half()),
    "negative power": lambda: (lambda x: x**-1, index(1, 2)),
    "fixed divisor": lambda: (lambda x: x % 0, index(1, 2)),
    "wide bounds": lambda: (lambda x: x.uniform_(-1e6, 1e6), ones(3).half()),
}


@pytest.mark.parametrize("name", REFUSED)
def test_types_shapes_and_numbers(cpu_executor, name):
    function, *args = REFUSED[name]()
    assert_refused_alike(compiled(function), function, *args)


# Each gives a function, and its arguments for a size that they agree on and one that may differ.
RESIZED = {
    "index_add": (index_add, lambda n, m: (ones(3, n), index(0, 1), ones(2, m))),
    "index_copy": (lambda x, i, s: x.index_copy(0, i, s), lambda n, m: (ones(9), torch.arange(n), ones(m))),
    "index_put": (lambda x, i, v: x.index_put((i,), v), lambda n, m: (ones(3, n), index(0, 1), ones(2, m))),
    "put": (torch.put, lambda n, m: (ones(9), torch.arange(n), ones(m))),
    "select_scatter": (lambda x, s: x.select_scatter(s, 0, 1), lambda n, m: (ones(3, n), ones(m))),
    "nll_loss2d": (F.nll_loss, lambda n, m: (ones(2, 3, n, 2), ones(2, m, 2).long())),
}


@pytest.mark.parametrize("name", RESIZED)
def test_symbolic_sizes_that_come_to_disagree(cpu_executor, name):
    function, make = RESIZED[name]
    twin = compiled(function)
    with counting() as growth:
        for size in (4, 5, 6):
            torch.testing.assert_close(twin(*make(size, size)), function(*make(size, size)))
    assert not growth["fallbacks"]
    assert_refused_alike(twin, function, *make(7, 5))


def test_a_symbolic_number_that_comes_to_overflow(cpu_executor):
    def function(x, fill):
        return x.masked_fill(x > 1, fill)

    twin, x = compiled(function), index(1, 2).char()
    assert [twin(x, fill).tolist() for fill in (5, 6, 127)] == [[1, 5], [1, 6], [1, 127]]
    assert_refused_alike(twin, function, x, 128)


def test_calls_that_are_wrong_only_when_shrunk_stay_fused(cpu_executor):
    def function(x, at):
        pooled, source = F.avg_pool2d(x, 20), x[0, :, 0].flatten()
        return F.glu(x), F.group_norm(x, 4), F.pixel_shuffle(x, 2), pooled, x.put(at, source)

    def calls():
        return [(torch.randn(2, 12, 20, 20).double(), torch.arange(240).view(20, 12))]

    check_calls(function, calls, cpu_executor)


@pytest.mark.parametrize(
    ("operator", "args"),
    [
        (aten.uniform.default, (ones(3, 7), 0.25, 0.5)),
        (aten.poisson.default, (ones(3, 7), None)),
        (aten.native_dropout.default, (ones(3, 7), 0.25, True)),
        (aten.rand.default, ([3, 7],)),
        (aten.randn_like.default, (ones(3, 7),)),
        (aten.randint.low, (2, 5, [3, 7])),
        (aten.randperm.default, (21,)),
    ],
)
def test_trying_an_operator_leaves_the_generator_alone(monkeypatch, operator, args):
    monkeypatch.setattr(torch, "set_rng_state", None)  # which would undo the draws of other threads
    state = torch.get_rng_state()
    assert not rehearsal.is_refused(operator, args, {})
    assert torch.equal(torch.get_rng_state(), state)


def quantize(x, zero):
    return torch.fake_quantize_per_channel_affine(x, ones(2), zero, 0, 0, 255)


def divide(x, y):
    return torch.div(x, y, rounding_mode="trunc")


HALVES, PAIR = tensor([0.5, 0.5]), index(7, 8)
# Each gives a function, its first arguments, a good and a bad last argument, and words of the error.
BAD_DATA = {
    "input of BCE": (lambda t, p: F.binary_cross_entropy(p, t), [HALVES], [0.0, 1], [0, math.nan], "input"),
    "target of BCE": (F.binary_cross_entropy, [HALVES], [0.0, 1], [0, 1.5], "target should be between"),
    "floor_divide": (torch.floor_divide, [PAIR], [2, -1], [2, 0], "ZeroDivisionError"),
    "div": (divide, [PAIR], [2, -1], [2, 0], "ZeroDivisionError"),
    "remainder": (torch.remainder, [PAIR], 3, 0, "ZeroDivisionError"),
    "fmod": (torch.fmod, [PAIR], [2, -1], [0, 2], "ZeroDivisionError"),
    "unused quotient": (lambda x, y: (x // y)[:1], [PAIR], [2, -1], [2, 0], "ZeroDivisionError"),
    "bernoulli": (torch.bernoulli, [], [0.0, 1], [0.5, 1.5], "p_in <= 1"),
    "bernoulli_": (lambda x, p: x.clone().bernoulli_(p), [HALVES], [0.0, 1], [-0.5, 1], "p_in >= 0"),
    "normal": (torch.normal, [HALVES], [0.0, 0], [1.0, -1], "std >= 0"),
    "large class": (lambda x: F.one_hot(x, 3), [], [0, 2], [0, 3], "smaller than num_classes"),
    "negative class": (lambda x: F.one_hot(x, 3), [], [0, 2], [-1, 2], "non-negative"),
    "labels": (F.multilabel_margin_loss, [HALVES], [1, -1], [-1, 2], "out of range"),
    "zero point": (lambda x, z: quantize(x, z.int()), [HALVES], [0, 255], [0, 256], "zero_point"),
    "masked_fill": (lambda x, v: x.masked_fill(x > 0, v), [HALVES.half()], -math.inf, 1e6, "overflow"),
    "index_fill": (lambda x, i, v: x.index_fill(0, i, v), [PAIR.char(), index(0)], -128, 128, "overflow"),
}


@pytest.mark.parametrize("name", BAD_DATA)
@pytest.mark.parametrize("host", ["cpu_executor", "simulator"])
def test_data(request, host, name):
    request.getfixturevalue(host)
    function, first, good, bad, words = BAD_DATA[name]
    twin = compiled(function)
    with counting() as growth:
        torch.testing.assert_close(twin(*first, tensor(good)), function(*first, tensor(good)))
    assert not growth["fallbacks"]
    for each in (function, twin):
        with pytest.raises(RuntimeError, match=words):
            each(*first, tensor(bad))


def test_a_check_that_is_left_to_pytorch():
    assert checks.checked(PAIR, PAIR > 0, "log", "x must be positive").tolist() == [7, 8]
    with pytest.raises(RuntimeError, match="log: x must exceed 7"):
        checks.checked(PAIR, PAIR > 7, "log", "x must exceed 7")


def test_a_symbolic_divisor_of_zero(cpu_executor):
    twin = compiled(lambda x, divisor: x // (divisor - 5))
    assert [twin(PAIR, divisor).tolist() for divisor in (7, 8)] == [[3, 4], [2, 2]]
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        twin(PAIR, 5)


INDEXING = {
    "embedding": lambda x, i: F.embedding(i, x),
    "nll_loss": lambda x, i: F.cross_entropy(x, i),
    "index_copy": lambda x, i: x.index_copy(0, i, x * 2),
    "index_select": lambda x, i: x.index_select(0, i),
    "index": lambda x, i: x[i],
}


@pytest.mark.parametrize("name", INDEXING)
@pytest.mark.parametrize("trains", [False, True])
def test_a_bad_index_names_the_operator(simulator, name, trains):
    with pytest.raises(IndexError, match=rf"\b{name}: index out of range"):
        compiled(INDEXING[name])(ones(2, 3, requires_grad=trains), index(0, 3))
