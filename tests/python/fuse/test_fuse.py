"""The decorator on NumPy arrays: arguments, traces, state, and errors."""

import collections
import dataclasses
import functools
import gc
import inspect
import logging
import math
import pickle
import random
import sys
import time
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fusewright as fw
from function_fuzzing.comparison import compare

pytestmark = pytest.mark.usefixtures("cpu_executor")
X = np.arange(12, dtype=np.float32).reshape(3, 4)
X.flags.writeable = False
SCALE, TABLE = 2.0, np.ones(4)


@fw.fuse
def rms_norm(x, weight, eps=1e-6):
    """Scales each row."""
    return x * fw.rsqrt((x * x).mean(axis=-1, keepdims=True) + eps) * weight


@pytest.fixture
def traces(caplog):
    """Gives what counts the traces so far."""
    caplog.set_level(logging.DEBUG, "fusewright")
    return lambda: sum(record.getMessage().startswith("traced ") for record in caplog.records)


def test_a_chain_is_one_kernel_for_every_float(simulator):
    rms_norm(X, X[0], 0.5)
    before = fw.stats()
    got = rms_norm(X, X[0], 0.25)
    assert (fw.stats()["launches"] - before["launches"], fw.stats()["compiled"]) == (1, before["compiled"])
    np.testing.assert_allclose(got, X / np.sqrt((X * X).mean(-1, keepdims=True) + 0.25) * X[0], rtol=1e-6)


def test_it_looks_like_its_function():
    assert (rms_norm.__name__, rms_norm.__doc__) == ("rms_norm", "Scales each row.")
    assert list(inspect.signature(rms_norm).parameters) == ["x", "weight", "eps"]
    assert pickle.loads(pickle.dumps(rms_norm)) is rms_norm
    assert compare(lambda x: rms_norm(x, 1) * 3, lambda: [X]) == {}
    assert compare(np.exp, lambda: [X]) == compare(np.cumsum, lambda: [X]) == {}


def test_one_trace_serves_all_floats(traces):
    fused = fw.fuse(lambda x, scale, axis=0: x.sum(axis=axis) * (1 - scale**2))
    for scale in (2.0, 0.5, -0.0):
        np.testing.assert_array_equal(fused(X, scale), X.sum(0) * (1 - scale**2), strict=True)
    assert traces() == 1
    np.testing.assert_array_equal(fused(X, 2.0, axis=1), X.sum(1) * -3)
    assert traces() == 2


def test_a_float_that_python_looks_at_is_checked(traces):
    fused = fw.fuse(lambda x, p: x * p if p > 0 else x * math.copysign(2, p))
    assert [fused(X, p)[0, 1] for p in (3.0, 4.0, 0.0, -0.0, 0.0, 5.0)] == [3, 4, 2, -2, 2, 5]
    assert traces() == 3


def test_static_floats_are_part_of_the_trace(traces):
    fused = fw.fuse(lambda x, p: x**p, static="p")
    assert [fused(X, 2.0)[0, 3], fused(X, 3.0)[0, 3], fused(X, p=2.0)[0, 3], fused(X, 2.0)[0, 3]] == [
        9,
        27,
        9,
        9,
    ]
    assert traces() == 3


def test_floats_compute_as_in_python():
    def function(x, t, dt):
        return x / fw.sqrt(1 - 0.999999999**t), t + dt, 1 / dt, dt**0.5, round(t), isinstance(dt, float)

    fused = fw.fuse(function)
    for dt in (0.1, -0.1):
        compare(function, lambda dt=dt: [X, 1e8, dt], fused)
    assert fused(X, 1e8, 0.1)[1] == 1e8 + 0.1
    with pytest.raises(ZeroDivisionError):
        fused(X, 1.0, 0.0)
    compare(lambda u, k, h: (u * k, u * h), lambda: [np.array([200], np.uint8), np.int64(2), np.float32(0.1)])


def test_sizes_and_ints_need_few_kernels():
    centre = fw.fuse(lambda x, step: x * step - x.sum(axis=0) / len(x))
    plans = [centre.plan(np.empty((rows, 256), np.float32), rows % 7 + 2) for rows in range(100, 130)]
    assert len({kernel.source for plan in plans for kernel in plan.kernels}) < 10
    for rows in (3, 2):
        compare(centre.__wrapped__, lambda rows=rows: [X[:rows], rows], centre)


def test_many_traces_are_warned_of_once(caplog):
    fused = fw.fuse(lambda x, step: x * step)
    with caplog.at_level(logging.WARNING, "fusewright"):
        assert [fused(np.ones(size), 1).size for size in range(40)] == list(range(40))
        assert not caplog.records
        assert [fused(X, step)[0, 1] for step in range(40)] == list(range(40))
    assert ["as a float" in record.getMessage() for record in caplog.records] == [True]


Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass(frozen=True, slots=True)
class Holder:
    value: object


def test_arguments_and_results_nest():
    def function(pair, held, *, extra):
        total = pair.low + pair.high * extra["k"] + held.value
        return {
            "sum": [total, None],
            "same": pair,
            "held": Holder(total).value,
            "new": types.SimpleNamespace(a=-total),
        }

    compare(functools.partial(function, extra={"k": 2.0}), lambda: [Pair(X, X + 1), Holder(2.0)])
    assert fw.fuse(lambda x: x)(X) is X
    assert fw.fuse(lambda x: Holder(x + 1))(X).value[0, 0] == 1
    fresh = fw.fuse(lambda x: [np.zeros(2), []])
    first, second = fresh(X), fresh(X)
    assert first[1] is not second[1] and not np.shares_memory(first[0], second[0])


def test_scalars_are_copies():
    def total(x):
        s = x[0]
        for k in range(1, len(x)):
            s += x[k]
        return s

    compare(total, lambda: [np.array([1.0, 2.0, 3.0])])
    compare(lambda t: t - t.mean(), lambda: [1_700_000_000 + np.arange(4)])


def test_results_keep_their_order_in_memory_and_their_zeros():
    assert fw.fuse(lambda x: x + 1)(np.ones((3, 4), order="F")).flags.f_contiguous
    assert not np.signbit(fw.fuse(lambda x: x % 2.0)(np.array([-0.0])))[0]


def test_globals_and_closures_are_checked_on_each_call(monkeypatch, traces):
    offset = 0.0

    def helper(x):
        return x * SCALE + np.exp(TABLE)

    fused = fw.fuse(lambda x: helper(x) + offset)
    for step in range(5):
        np.testing.assert_allclose(fused(X), helper(X) + offset)
        offset += 1
        monkeypatch.setitem(globals(), "SCALE", SCALE + 1)
        monkeypatch.setitem(globals(), "TABLE", TABLE.copy())
        np.testing.assert_allclose(fused(X), helper(X) + offset)
        TABLE[0] = step
    assert traces() == 2  # the second has the floats as parameters
    assert globals()["np"] is inspect.getmodule(np.ndarray) and type(TABLE) is np.ndarray


class Solver:
    dt = 0.1

    def __init__(self):
        self.u, self.t, self.history = np.ones(3), 0.0, []

    @property
    def rate(self):
        return -self.u

    def step(self):
        self.u = self.u + self.dt * self.rate
        self.t += self.dt
        return self.u.sum()

    fused_step = fw.fuse(step)


def test_a_method_reads_and_writes_its_instance_and_does_not_keep_it(traces):
    ours, theirs = Solver(), Solver()
    for step in range(8):
        assert ours.fused_step() == pytest.approx(theirs.step())
        assert ours.t == theirs.t and vars(ours).keys() == vars(theirs).keys()
        ours.history.append(step)  # which the method does not name
        if step == 4:
            ours.dt = theirs.dt = 0.5
    assert traces() <= 4
    gone = [weakref.ref(ours), weakref.ref(ours.u)]
    del ours
    gc.collect()
    assert [each() for each in gone] == [None, None]


def test_an_argument_is_freed_without_the_collector():
    x = np.ones(3)
    gone = weakref.ref(x)
    gc.disable()
    try:
        fw.fuse(lambda held: np.sort(held["x"] + 1))({"x": x})
        del x
        assert gone() is None
    finally:
        gc.enable()


def test_writes_into_containers_and_variables_are_kept():
    count = 0

    def step(state, log):
        nonlocal count
        count += 1
        state["u"] = state.pop("v") + count
        log.append(state["u"].sum())
        log.reverse()

    fused, log = fw.fuse(step), []
    for expected in (1, 2):
        state = {"v": np.zeros(2)}
        fused(state, log)
        assert (count, list(state), state["u"].tolist()) == (expected, ["u"], [expected] * 2)
    assert log == [4, 2]


def test_a_failed_trace_leaves_no_stand_in_behind():
    state = {"u": X}
    with pytest.raises(KeyError):
        fw.fuse(lambda state: state.update(v=state["u"]) or state["w"])(state)
    assert state["u"] is state["v"] is X


@functools.cache
def cached_table():
    return np.arange(4)


def test_a_cache_in_a_helper_gets_real_arrays():
    compare(lambda x: x * cached_table() + np.ones(4), lambda: [X])
    assert type(cached_table()) is np.ndarray


def test_an_import_inside_the_function_is_like_a_global(monkeypatch, tmp_path):
    def function(x):
        import numpy.linalg
        import settings_of_a_test
        from numpy import zeros

        total = zeros(4)
        total += numpy.linalg.norm(numpy.asarray(x), axis=0) * settings_of_a_test.gain
        return total

    (tmp_path / "settings_of_a_test.py").write_text("gain = 1.0")
    monkeypatch.syspath_prepend(tmp_path)
    fused = fw.fuse(function)
    fused(X)  # which is the first to import it
    sys.modules["settings_of_a_test"].gain = 2.0
    assert compare(function, lambda: [X], fused) == {}


def test_fresh_closures_share_a_trace(traces):
    fused = fw.fuse(lambda f, x: f(x))
    for k in range(4):
        weight = np.full(4, k)
        assert fused(lambda x, weight=weight: x + weight, X)[0, 0] == k
    assert traces() == 1


def bump(a, b):
    a += 1
    b *= 2
    return a + b


@pytest.mark.parametrize(
    ("split", "is_fused"),
    [
        (lambda x: (x, x), True),
        (lambda x: (x[:, 0], x[:, 1]), True),
        (lambda x: (x[1:], x[:-1]), False),
        (lambda x: (x, x[::-1]), False),
    ],
)
def test_arguments_that_share_memory_see_each_other_s_writes(split, is_fused):
    fused = fw.fuse(bump)
    fused(*(x.copy("K") for x in split(X.copy())))
    assert (compare(bump, lambda: split(X.copy()), fused) == {}) == is_fused


def test_arrays_that_kernels_cannot_take_run_unfused_with_a_warning(caplog):
    with caplog.at_level(logging.WARNING, "fusewright"):
        assert fw.fuse(lambda x: x.sum())(np.ma.masked_greater(X, 2)) == 3
    assert "runs unfused" in caplog.text
    with pytest.raises(TypeError, match="would run unfused"):
        fw.fuse(lambda x: x).plan(np.array(["a"]))


def test_threads_trace_and_call_at_once():
    fused = fw.fuse(lambda x, k: x * k + x.shape[0] + np.sum(TABLE))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda k: fused(X, k % 5)[0, 1], range(50))) == [k % 5 + 7 for k in range(50)]


def swallowing(x):
    try:
        return x * float(x.sum())
    except TypeError:
        return x


def into_a_real_array(x):
    np.ndarray(4).__iadd__(x[0])


def importing_chance(x):
    from random import random

    return x + random()


GENERATOR, COUNTER = np.random.default_rng(0), iter(range(9))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "cannot branch"),
        (lambda x: math.sqrt(x[0, 0]), "take its values"),
        (lambda x: x.tolist(), "take its values"),
        (swallowing, "take its values"),
        (lambda x: x[x > 0], "size of this array depends"),
        (lambda x: len(x[x > 0]), "size of this array depends"),
        (lambda x: x[x > 0] + x[x > 1], "size of this array depends"),
        (lambda x: np.unique(x), "size of this array depends"),
        (lambda x: np.where(x > 0), "size of this array depends"),
        (importing_chance, "something else on each call"),
        (into_a_real_array, "into a real array"),
        (lambda x: x + np.random.rand(4), "something else on each call"),
        (lambda x: x + GENERATOR.normal(), "something else on each call"),
        (lambda x: x + random.random(), "something else on each call"),
        (lambda x: x + time.time(), "something else on each call"),
        (lambda x: x + next(COUNTER), "something else on each call"),
        (lambda x: lambda: x, "gives a closure"),
    ],
)
def test_what_cannot_be_traced_names_its_line(function, message):
    with pytest.raises(TypeError, match=message) as caught:
        fw.fuse(function)(X)
    path, line, _ = str(caught.value).split(":", 2)
    assert path == __file__ and int(line) - function.__code__.co_firstlineno in range(5)


@pytest.mark.parametrize(
    "text",
    """x[3]; x[0, 0, 0]; x[x]; x.sum(axis=2); x.reshape(5, -1); x + x.T; np.concatenate([x, x.T]); x[:0].max()
    x.sum(dim=0); x.float(); x.astype(int).__iadd__(0.5); x.astype("u1") + 300; x.__setitem__(0, 1); x @ x
    (x > 0) - (x > 1); x + "1"; x[x.astype(int)]; x[x > 99].max()""".replace("\n    ", "; ").split("; "),
)
def test_a_mistake_raises_as_in_numpy(text):
    function = eval(f"lambda x: {text}")
    with pytest.raises(Exception) as plain:
        function(X)
    with pytest.raises(plain.type) as fused:
        fw.fuse(function)(X)
    assert "<string>" in str(fused.value) or "<string>" in [str(entry.path) for entry in fused.traceback]


def test_a_mistake_in_the_call_is_explained():
    with pytest.raises(TypeError, match="missing 1 required positional argument: 'weight'"):
        rms_norm(X)
    with pytest.raises(ValueError, match="static must name parameters among a, b, but has 'z'"):
        fw.fuse(static="z")(bump)
    with pytest.raises(TypeError, match=r"target must name a GPU.*of type ndarray; pass the function's own"):
        fw.fuse(lambda x, target: x - target).plan(X, target=X)


def test_a_long_chain_traces_without_recursion():
    def chain(x, s):
        for _ in range(1200):
            x, s = x[::-1], s + 1
        return x + s

    np.testing.assert_array_equal(fw.fuse(chain)(X, 0.0), X + 1200)


def test_a_float_argument_costs_no_kernel_of_its_own():
    def step(parameters, rate):
        return [parameter * rate for parameter in parameters]

    parameters = [np.empty(size, np.float32) for size in range(2000, 3000, 100)]
    (kernel,) = fw.fuse(step).plan(parameters, 0.1).kernels
    assert kernel.bytes_written == sum(parameter.nbytes for parameter in parameters)
