"""SciPy's Python functions are traced, and their checks of the data hold on every call."""

import warnings

import numpy as np
import pytest

import fusewright as fw
from function_fuzzing.comparison import assert_same, compare

stats = pytest.importorskip("scipy.stats")
linalg = pytest.importorskip("scipy.linalg")
vq = pytest.importorskip("scipy.cluster.vq")
pytestmark = pytest.mark.usefixtures("cpu_executor")

FUNCTIONS = {
    "zscore": lambda x: stats.zscore(x, axis=-1, ddof=1),
    "zscore of all": lambda x: stats.zscore(x, axis=None),
    "zscore without NaN": lambda x: stats.zscore(x, nan_policy="omit"),
    "skew": lambda x: stats.skew(x * 2, bias=False),
    "kurtosis": lambda x: stats.kurtosis(x, keepdims=True),
    "moment": lambda x: stats.moment(x, 3),
    "sem": lambda x: stats.sem(x, nan_policy="omit"),
    "gmean": lambda x: stats.gmean(x),
    "hmean": lambda x: stats.hmean(x, weights=x),
    "variation": lambda x: stats.variation(x),
    "entropy": lambda x: stats.entropy(x, base=2),
    "circmean": lambda x: stats.circmean(x / 9),
    "whiten": lambda x: vq.whiten(x),
}


def sample(shape=(5, 7), dtype=np.float64, changed=None):
    x = (np.random.default_rng(1).random(shape) * 9 + 1).astype(dtype)
    if changed is not None:
        x[..., 1] = changed
        x[0] = x[0] if x.ndim == 1 else x[1]
    return x


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(
    ("shape", "dtype"), [((5, 7), np.float64), ((3, 30), np.float32), ((6, 9), np.int64)]
)
def test_it_makes_no_library_call(name, shape, dtype):
    assert compare(FUNCTIONS[name], lambda: [sample(shape, dtype)]) == {}


def outcome(function, x):
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="ignore"):
        warnings.simplefilter("always")
        try:
            result = function(x)
        except ValueError as error:
            return str(error), None
    return {str(each.message) for each in caught}, result


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("shape", [(5, 7), (9,)])
def test_other_data_gives_its_own_results_warnings_and_errors(name, shape):
    fused = fw.fuse(FUNCTIONS[name])
    for changed in (None, np.nan, 3.0, 3.0, np.inf, -1.0, 0.0, np.nan, None):
        (said, got), (meant, want) = (
            outcome(f, sample(shape, changed=changed)) for f in (fused, FUNCTIONS[name])
        )
        assert said == meant, changed
        if want is not None:
            np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12, strict=True)


def test_random_numbers_are_drawn_anew_in_each_call():
    sketch = linalg.clarkson_woodruff_transform

    def results(wrap):
        np.random.seed(0)
        generator = np.random.default_rng(0)
        functions = [
            lambda x: sketch(x, 3),
            lambda x: sketch(x, 3, generator),
            lambda x: sketch(x, 3, 7),
            lambda x: x + sketch(np.eye(7), 5),
            lambda x: stats.bws_test(x[:2].ravel(), x[2:4].ravel()).pvalue,
        ]
        return [function(sample()) for function in map(wrap, functions) for _ in range(2)]

    assert_same(results(fw.fuse), results(lambda plain: plain))


def test_a_result_keeps_its_attributes():
    x = sample((5, 3))
    assert_same(vars(fw.fuse(lambda x: stats.directional_stats(x))(x)), vars(stats.directional_stats(x)))
    assert fw.fuse(lambda x: stats.spearmanr(x[0], x[0]))(x).correlation == 1
