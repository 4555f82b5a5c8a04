"""Long float64 sums against exact arithmetic, and scatters that accumulate elements of under 4 bytes."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch

from tile_cases import executor_of

COUNT = 1 << 17
# Adding these one after another is off by thousands of units in the last place.
TENTHS = torch.full((COUNT,), 0.1, dtype=torch.float64)


def run(body, *inputs):
    return [y.cpu() for y in executor_of(body, inputs).execute(list(inputs))]


def test_a_long_variance_is_right_to_its_last_places(executor):
    whole = np.random.default_rng(0).integers(-4, 5, COUNT)
    mean = Fraction(int(whole.sum()), COUNT)
    variance = Fraction(int((whole**2).sum()), COUNT) - mean**2
    x = torch.from_numpy(whole).double().reshape(512, 256).to(executor)
    got = run(lambda f, x: f.var_mean(x, [0, 1], 0, False), x)
    assert [y.item() for y in got] == pytest.approx([float(variance), float(mean)], rel=1e-14, abs=0)


def test_the_evaluators_float64_sums_do_not_drift(evaluator):
    def every_sum(f, x, one_row, zeros):
        return [
            f.reduce("sum", x, [0], True),
            f.segment_reduce("sum", x, one_row, False),
            f.scatter(f.full([1], 0, x.dtype), x, [zeros], "add"),
            f.scan("add", x, 0),
            f.recurrence(f.full(f.sizes(x), 1, x.dtype), x, 0, None, False),
        ]

    results = run(every_sum, TENTHS, torch.tensor([0, COUNT]), torch.zeros(COUNT, dtype=torch.int64))
    assert [y[-1].item() for y in results] == [0.1 * COUNT] * 5


def test_the_evaluators_float64_sums_of_exponentials_do_not_drift(evaluator):
    x = torch.cat([torch.tensor([1.0]).double(), TENTHS])
    exact = 1 + math.log1p(COUNT * math.exp(0.1 - 1))
    results = run(lambda f, x: [f.logsumexp(x, [0], True), f.scan("logaddexp", x, 0)], x)
    assert [y[-1].item() for y in results] == pytest.approx([exact] * 2, rel=4e-16, abs=0)


@pytest.mark.parametrize("row", [[0.1, math.inf, 0.3], [0.1, math.inf, -math.inf], [1e308, 1e308, 0.1]])
@pytest.mark.parametrize("host", ["cpu_executor", "evaluator"])
def test_compensated_sums_keep_infinities_and_nan(host, row, request):
    request.getfixturevalue(host)
    x = torch.tensor(row, dtype=torch.float64)
    sums, logs = run(lambda f, x: [f.scan("add", x, 0), f.scan("logaddexp", x, 0)], x)
    torch.testing.assert_close(sums, x.cumsum(0), equal_nan=True)
    torch.testing.assert_close(logs, x.logcumsumexp(0), equal_nan=True)


SMALL_TYPES = [torch.bool, torch.uint8, torch.int8, torch.int16]
COMBINERS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


@pytest.mark.parametrize("dtype", SMALL_TYPES, ids=str)
def test_small_elements_accumulate_inside_their_tensor(executor, dtype):
    """Each table starts and ends inside a word. The simulator refuses any access beyond it."""

    def scatter_each(f, updates, index, *tables):
        for table, combine in zip(tables, COMBINERS, strict=True):
            f.store_into(table, f.scatter(table, updates, [index], combine))
        return []

    random = np.random.default_rng(0)
    numbers = random.integers(-(2**15), 2**15, 600) | 1 if dtype != torch.bool else np.arange(600) % 150 == 0
    updates, index = torch.from_numpy(numbers).to(dtype), torch.from_numpy(random.integers(0, 6, 600))
    memory = (torch.arange(32).reshape(4, 8) % 3).to(dtype)
    expected = memory.numpy().copy()
    for row, combiner in zip(expected, COMBINERS.values(), strict=True):
        combiner.at(row[1:7], index.numpy(), updates.numpy())
    memory = memory.to(executor)
    run(scatter_each, updates.to(executor), index.to(executor), *memory[:, 1:7])
    np.testing.assert_array_equal(memory.cpu().numpy(), expected)
