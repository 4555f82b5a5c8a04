"""The CPU executor's results: at the edges of functions, over many blocks, and on any number of threads."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest

import fusewright as fw
import ulps
from fusewright import _core
from fuzzing.harness import compare, running_on

pytestmark = pytest.mark.usefixtures("cpu_executor")


@pytest.fixture(params=[16, 32, 64])
def vectors(request, monkeypatch):
    """A width that the processor lacks gives the next that it has."""
    monkeypatch.setenv("FUSEWRIGHT_VECTOR_BYTES", str(request.param))


def executor_for(body, arrays, **options):
    f = _core.Fusion()
    for y in body(f, *(f.tensor_input(_core.DType.__members__[x.dtype.name], [-1] * x.ndim) for x in arrays)):
        f.output(y)
    return _core.Executor(f, **options)


def beside_the_evaluator(body, *arrays):
    executor = executor_for(body, arrays)
    with running_on("evaluator"):
        expected = executor.execute(arrays)
    return zip(executor.execute(arrays), expected, strict=True)


def edges(dtype):
    limits = np.finfo(dtype)
    # Where exp overflows, becomes subnormal, and vanishes.
    logs = [math.log(limits.max), -math.log(limits.tiny), -math.log(limits.smallest_subnormal)]
    middles = np.array([0.5, 1, 2, math.pi / 2, 1e5, 1e22, limits.tiny, *logs, logs[2] + math.log(2)], dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny / 3, limits.max, np.inf, np.nan, *middles]
    sizes += [*np.nextafter(middles, dtype(0)), *np.nextafter(middles, dtype(np.inf))]
    return np.array([*sizes, *(-size for size in sizes)], dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_are_right_at_their_edges(vectors, dtype):
    """NaN, infinities and the signs of zeros are the evaluator's, and numbers within 4 ulps of its own."""
    for op in (op for op in ulps.MEASURED if op.arity < 3 and op.name not in ulps.DOMAINS):
        operands = np.array(list(itertools.product(edges(dtype), repeat=op.arity))).T
        ((got, expected),) = beside_the_evaluator(lambda f, *x, op=op: [f.map(op.name, list(x))], *operands)
        with np.errstate(all="ignore"):
            is_near = abs(got - expected) <= 4 * np.spacing(np.minimum(abs(got), abs(expected)))
        is_near &= np.isfinite(got) & np.isfinite(expected) & (got != expected)
        if op.name == "sigmoid":  # the evaluator's formula overflows where the result is subnormal
            is_near |= (expected == 0) & (got < np.finfo(dtype).tiny)
        compare(got[~is_near], expected[~is_near], 0, op.name)


def test_exp_of_float64_is_within_4_ulps_of_the_c_librarys(vectors):
    x = np.random.default_rng(0).uniform(-750, 709, 200_000)
    ((got, expected),) = beside_the_evaluator(lambda f, x: [f.map("exp", [x])], x)
    assert (abs(got - expected) <= 4 * np.spacing(expected)).all()


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_every_narrow_float_and_every_tie_converts_as_in_the_evaluator(vectors, name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    codes = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    with np.errstate(all="ignore"):
        wide = codes.astype(np.float32)
        ties = np.append(
            wide[:-1] / 2 + wide[1:] / 2,
            wide[np.isfinite(wide)].max() * np.linspace(1, 1.25, 1025, dtype="f4"),
        )
        singles = np.concatenate(
            [wide, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), edges(np.float32)]
        )

    def both_ways(f, narrow, single):
        return [f.cast(narrow, single.dtype), f.cast(single, narrow.dtype)]

    for got, expected in beside_the_evaluator(both_ways, codes, singles):
        compare(got, expected, 0, name)


def centred(xp, x, axis):
    return x - x.mean(axis=axis, keepdims=True)


# Sizes that no block divides, with enough work for threads to share.
CASES = {
    "whole sum": ((1_000_003,), lambda xp, x: (x * x).sum()),
    "long rows": ((3, 300_007), lambda xp, x: centred(xp, x, 1) / x.std(axis=1, keepdims=True)),
    "short rows": ((100_003, 5), lambda xp, x: xp.exp(x) / xp.exp(x).sum(axis=1, keepdims=True)),
    "columns": ((10_007, 67), lambda xp, x: (x.var(axis=0), x.max(axis=0), x.argmin(axis=0))),
    "wide columns": ((131, 5003), lambda xp, x: centred(xp, x, 0)),
    "rows and columns": ((701, 1009), lambda xp, x: centred(xp, x, 0) * centred(xp, x, 1)),
    "channels": ((17, 13, 3001), lambda xp, x: centred(xp, x, (0, 2))),
    "nested": ((37, 41, 601), lambda xp, x: x.sum(axis=2).max(axis=1).sum()),
    "pairs": ((701, 3), lambda xp, x: ((x[:, None] + x[None]) ** 2).sum(axis=-1).min(axis=1)),
    "transposed": ((773, 773), lambda xp, x: x + 2 * x.T),
    "stencil": ((773, 775), lambda xp, x: x[2:, 1:-1] + x[1:-1, :-2] - x[::-1, ::-1][1:-1, 2:]),
    "few pieces": ((503, 1001), lambda xp, x: xp.concat([x[:, 7:], x[:, :300] * 2], axis=1) + 1),
    "many pieces": (
        (503, 301),
        lambda xp, x: xp.concat([x[:, k:] * k for k in range(40)], axis=1).sum(axis=0),
    ),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CASES)
def test_large_results_are_right_and_the_same_with_any_number_of_threads(monkeypatch, name, dtype):
    shape, function = CASES[name]
    x = np.random.default_rng(0).random(shape, dtype)
    fused = fw.fuse(lambda x: [function(fw, x)])

    def results(threads):
        monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
        (y,) = fused(x)
        return y if isinstance(y, tuple) else (y,)

    expected = function(np, x.astype(np.float64))
    tolerance = 200 * np.finfo(dtype).eps
    for alone, shared, exact in zip(
        results(1), results(7), expected if isinstance(expected, tuple) else [expected], strict=True
    ):
        assert alone.tobytes() == shared.tobytes()
        np.testing.assert_allclose(alone, exact, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_long_sums_do_not_drift(dtype):
    x = np.full((1 << 20, 2), 0.1, dtype)
    sums = fw.fuse(lambda x: (x.sum() / 2, x.sum(axis=0)[0], fw.cumulative_sum(x, axis=0)[-1, 0]))(x)
    assert [y.item() for y in sums] == [float(x[0, 0]) * len(x)] * 3


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "i4", "i8", "f4", "f8"])
def test_rows_and_columns_of_every_kind_of_length_reduce_exactly(vectors, dtype):
    def body(f, x):
        names = ["sum", "amin", "amax"]
        return [f.reduce(name, x, [axis], False) for name in names for axis in (0, 1)]

    for length in (3, 8, 9, 31, 32, 47, 511, 512, 640, 20_001):
        x = np.random.default_rng(length).integers(-100, 100, (37, length)).astype(dtype)
        for got, expected in beside_the_evaluator(body, x):
            compare(got, expected, 0, f"rows of {length}")


@pytest.mark.parametrize("columns", [5, 100, 70_001])
def test_a_batch_invariant_row_has_the_same_bits_in_any_batch_and_layout(columns):
    x = np.random.default_rng(0).standard_normal((33, columns)) ** 5

    def body(f, x):
        return [f.reduce("sum", x, [1], False), f.logsumexp(x, [1], False), f.scan("add", x, 1)]

    executor = executor_for(body, [x], batch_invariant=True)
    for batch in (x[:1], x[:2], np.asfortranarray(x)):
        for part, whole in zip(executor.execute([batch]), executor.execute([x]), strict=True):
            np.testing.assert_array_equal(part, whole[: len(batch)])


def test_a_padded_polynomial_takes_no_degree_from_the_gaps_of_its_input():
    memory = np.full((50, 8), 1e18)
    degrees = memory[:, 2:6]
    degrees[:] = 2

    def body(f, n):
        return [f.pad(f.map("legendre", [f.map("mul", [n, 0.0]), n]), [0, 0, 2, 2], 0.0)]

    ((got, expected),) = beside_the_evaluator(body, degrees)
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("shape", [(3, 3), (70, 50), (5, 3000), (9, 4, 7)])
def test_the_last_update_in_row_major_order_wins_whatever_the_layouts(shape):
    def body(f, x, values, index):
        return [f.scatter(x, values, [index], "copy"), f.reduce("sum", values, [0], False)]

    index = np.random.default_rng(0).integers(0, math.prod(shape) // 2, shape)
    values = np.arange(index.size, dtype="f8").reshape(shape)
    for layouts in itertools.product([np.ascontiguousarray, np.asfortranarray], repeat=2):
        for got, expected in beside_the_evaluator(
            body, np.zeros(index.size), layouts[0](values), layouts[1](index)
        ):
            np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "i4"])
def test_small_integers_divide_exactly(dtype):
    limits = np.iinfo(dtype)
    near = [limits.min, limits.min // 3, 0, limits.max // 2, limits.max]
    numbers = np.unique(np.clip(np.add.outer(near, np.arange(-70, 71)), limits.min, limits.max)).astype(dtype)
    operands = np.meshgrid(numbers, numbers)
    for got, expected in beside_the_evaluator(
        lambda f, *x: [f.map(op, list(x)) for op in ("div", "floor_div")], *operands
    ):
        np.testing.assert_array_equal(got, expected)
