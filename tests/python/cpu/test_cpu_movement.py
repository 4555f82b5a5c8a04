"""Joins, pads, transposes and scatters that are large enough to be cut into boxes and blocks."""

import random

import numpy as np
import pytest

import fusewright as fw
from fusewright import _core

pytestmark = pytest.mark.usefixtures("cpu_executor")

STEPS = [
    "np.pad(x, [(A, B), (B, A)])",
    "np.pad(x, A, mode='reflect')",
    "np.pad(x, (A, B), mode='edge')",
    "np.roll(x, A * 7, AXIS) - x",
    "np.concatenate([x, np.flip(x, AXIS)[: len(x) - A * (1 - AXIS)] * 2], AXIS)",
    "np.concatenate([x.sum(AXIS, keepdims=True), x], AXIS)",
    "np.flip(x, AXIS)",
    "x[A::2, ::-1]",
    "x[:, ::-3].repeat(3, 1)",
    "x.T",
    "x - x.max(AXIS, keepdims=True)",
    "np.cumsum(x, AXIS)",
    "x[np.arange(len(x)) * 5 % len(x)]",
]


def whole(*shape, dtype=np.int64):
    return np.random.default_rng(0).integers(-50, 50, shape).astype(dtype)


@pytest.mark.parametrize("seed", range(60))
def test_chains_of_joins_and_pads(seed):
    choice = random.Random(seed)
    steps = [
        (step, {"np": np, "AXIS": choice.randrange(2), "A": choice.randint(1, 5), "B": choice.randint(0, 40)})
        for step in choice.choices(STEPS, k=choice.randint(2, 4))
    ]
    functions = [eval(f"lambda x: {step}", names) for step, names in steps]

    def chain(x):
        for function in functions:
            x = function(x)
        return x, x.sum(seed % 2)

    x = whole(
        choice.randint(100, 200), choice.randint(200, 400), dtype=[np.int64, np.int32, np.int8][seed % 3]
    )
    for result, expected in zip(fw.fuse(chain)(x), chain(x), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


def test_a_join_that_overwrites_its_own_operand():
    def function(x, y):
        x[:] = np.concatenate([x[:, :100] * 2, y[:, 100:] + x[:, 100:]], 1)

    x, expected, y = whole(200, 300), whole(200, 300), whole(200, 300)[::-1]
    fw.fuse(function)(x, y)
    function(expected, y)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("bad", [300, -301, np.iinfo(np.int64).min, np.iinfo(np.int64).max])
@pytest.mark.parametrize("place", [0, 12345, 19999])
def test_an_index_in_one_operand_of_a_join_is_checked(bad, place):
    function = fw.fuse(lambda x, i: np.concatenate([x, x[i], x]) + 1)
    x, i = whole(300), np.arange(20000) % 300
    np.testing.assert_array_equal(function(x, i), np.concatenate([x, x[i], x]) + 1)
    i[place] = bad
    with pytest.raises(IndexError):
        function(x, i)


@pytest.mark.parametrize("ufunc", [np.add, np.maximum], ids=["add", "maximum"])
@pytest.mark.parametrize("columns", [(), (3,), (40,)], ids=str)
def test_runs_of_equal_targets(ufunc, columns):
    def function(totals, targets, x):
        ufunc.at(totals, targets, x)

    targets = np.repeat(whole(500) % 7, whole(500) % 30)
    x = whole(len(targets), *columns, dtype=np.float32) / 7
    totals, expected = np.zeros((2, 7, *columns), np.float32)
    totals = totals.copy()
    fw.fuse(function)(totals, targets, x)
    function(expected, targets, x)
    np.testing.assert_array_equal(totals, expected)


@pytest.mark.parametrize("width", range(1, 7))
def test_a_pad_does_not_change_random_bits(width):
    def draw(padding):
        f = _core.Fusion()
        x = f.tensor_input(_core.DType.int32, [-1])
        bits = f.random(f.constant(7, _core.DType.int64), 0, f.sizes(x))
        f.output(f.cast(f.pad(f.map("add", [x, bits]), [padding, 0], 0), _core.DType.int64))
        return _core.Executor(f).execute([np.zeros(9, np.int32)])[0][padding:]

    np.testing.assert_array_equal(draw(width), draw(0))
