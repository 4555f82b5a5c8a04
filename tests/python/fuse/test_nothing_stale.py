"""Ways in which a function could keep an answer, or a placeholder, from the call that traced it.

Each scenario runs once with the decorator and once without, and both must give the same.
"""

import contextvars
import dataclasses
import functools
import gc
import io
import math
import os
import queue
import sys
import threading
import types
import weakref

import numpy as np
import pytest

import fusewright as fw
from function_fuzzing.comparison import assert_same

pytestmark = pytest.mark.usefixtures("cpu_executor")
SCENARIOS = []


def scenario(play):
    SCENARIOS.append(play)
    return play


def ramp(xp=np):
    return xp.arange(1.0, 5.0)


class Box:
    factor = 2.0


def around(fused, change, *args):
    """Gives the results before and after a change."""
    before = fused(*args)
    change()
    return [before, fused(*args)]


@scenario
def attributes_of_a_container(fuse):
    class Config(dict):
        pass

    config = Config()
    config.rate = 2.0
    return around(fuse(lambda x, c: x * c.rate), lambda: setattr(config, "rate", 3.0), ramp(), config)


@scenario
def attributes_named_by_strings(fuse):
    def function(x, box):
        setattr(box, "last", x * 2)  # noqa: B010
        return x + (box.bias if hasattr(box, "bias") else 0)

    box = Box()
    return [around(fuse(function), lambda: setattr(box, "bias", 3.0), ramp(), box), box.last]


@scenario
def attributes_of_a_function(fuse):
    def helper(x):
        helper.calls += 1
        return x * helper.scale

    helper.scale, helper.calls = 2.0, 0
    return [around(fuse(lambda x: helper(x)), lambda: setattr(helper, "scale", 3.0), ramp()), helper.calls]


@scenario
def methods_of_built_in_containers(fuse):
    log, table = [], {"k": 2.0}
    append, get = log.append, table.get
    return [around(fuse(lambda x: append(x * get("k"))), lambda: table.update(k=3.0), ramp()), log]


@scenario
def holders_that_cannot_be_seen_into(fuse):
    local, variable, box, results = threading.local(), contextvars.ContextVar("k"), Box(), queue.Queue()
    reference, found = weakref.ref(box), []
    functions = [fuse(lambda x: x * local.k), fuse(lambda x: x * variable.get())]
    functions += [fuse(lambda x: x * reference().factor), fuse(lambda x: results.put(x * 2))]
    for k in (2.0, 3.0):
        local.k = box.factor = k
        variable.set(k)
        found += [function(ramp()) for function in functions] + [results.get_nowait()]
    return found


@scenario
def the_environment(fuse):
    with pytest.MonkeyPatch.context() as patch:
        fused = fuse(lambda x: x * float(os.environ.get("A_SCALE", "2")))
        return around(fused, lambda: patch.setenv("A_SCALE", "3"), ramp())


@scenario
def overloads(fuse):
    state, scaled = [2.0], functools.singledispatch(lambda x: x)
    scaled.register(np.ndarray, lambda x: x * state[0])
    return around(fuse(lambda x: scaled(x)), lambda: state.insert(0, 3.0), ramp())


@scenario
def special_methods(fuse):
    state = {"k": 2.0}

    class Layer:
        def __init__(self, w):
            self.w = w * state["k"]

        def __call__(self, x):
            return x * self.w

    fused, layer = fuse(lambda layer, x: type(layer)(x)(x)), Layer(ramp())
    found = around(fused, lambda: state.update(k=3.0), layer, ramp())
    Layer.__call__ = lambda self, x: x - self.w
    return [found, fused(layer, ramp())]


@scenario
def objects_that_are_compared(fuse):
    @dataclasses.dataclass(unsafe_hash=True)
    class Mode:
        level: int

    table = {Mode(1): 2.0, Mode(2): 3.0}
    functions = [fuse(lambda x, mode: x * (mode == Mode(1))), fuse(lambda x, mode: x * table[mode])]
    return [function(ramp(), Mode(k)) for function in functions for k in (1, 2)]


@scenario
def errors_that_the_function_handles(fuse):
    def factor(a):
        try:
            return np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return a * 0

    def invert(x):
        try:
            with np.errstate(divide="raise"):
                return 1 / x
        except FloatingPointError:
            return x

    factor, invert = fuse(factor), fuse(invert)
    return [[factor(np.eye(2) * k), invert(ramp() + k)] for k in (-1, 4, -1)]


@scenario
def exact_types(fuse):
    return fuse(lambda x, k: x * k if type(k) is float and type(x) is np.ndarray else -x)(ramp(), 2.0)


@scenario
def iterators_and_text(fuse):
    pairs, text = fuse(lambda x: zip(x, x * 2, strict=True)), fuse(lambda x: f"{x.sum()}")
    return [[list(pairs(ramp() * k)), text(ramp() * k)] for k in (1, 2)]


@scenario
def a_view_at_a_computed_place(fuse):
    fused, matrices = fuse(lambda m: m[np.argmax(m[:, 0])]), [np.eye(2), 1 - np.eye(2)]
    for m in matrices:
        fused(m)[:] = 7
    return matrices


@scenario
def shapes_that_depend_on_values(fuse):
    solve, repeat = fuse(lambda a, b: np.linalg.lstsq(a, b)[:2]), fuse(lambda n: np.repeat(n, n))
    return [solve(np.vander(ramp(), 3), ramp() ** 3), [repeat(np.arange(3) * k) for k in (1, 2)]]


@scenario
def an_output_by_position(fuse):
    x, y = ramp(), ramp()
    fuse(lambda x, y: np.cumsum(np.clip(x, 2, 3, y), 0, None, x))(x, y)
    return [x, y]


@scenario
def a_library_that_overwrites_a_copy(fuse):
    linalg, b = pytest.importorskip("scipy.linalg"), ramp()
    return [fuse(lambda a, b: linalg.solve(a, b.copy(), overwrite_b=True))(np.eye(4) + 1, b), b]


@scenario
def a_callback(fuse):
    box = Box()
    fused = fuse(lambda x: np.piecewise(x, [x > 1], [lambda y: y * box.factor, 0]))
    return around(fused, lambda: setattr(box, "factor", 3.0), ramp())


@scenario
def a_python_bool(fuse):
    return fuse(lambda x: np.allclose(x, x) + np.allclose(x, x * 1))(ramp())


@scenario
def chance_by_another_name(fuse):
    stats = pytest.importorskip("scipy.stats")
    fused = fuse(lambda x: x + stats.norm.rvs(size=4))
    return bool((fused(ramp()) != fused(ramp())).all())


@scenario
def sizes_as_ints_in_pytorch(fuse):
    torch = pytest.importorskip("torch")
    functions = [fuse(lambda x: x / np.sqrt(x.shape[0])), fuse(lambda x: x * isinstance(len(x), int))]
    return [function(torch.ones(size)) for function in functions for size in (2, 3)]


@scenario
def a_learning_rate(fuse):
    torch = pytest.importorskip("torch")
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.5)
    fused = fuse(lambda x: x * optimizer.param_groups[0]["lr"])
    return around(fused, lambda: optimizer.param_groups[0].update(lr=0.25), ramp(torch))


@scenario
def a_loss_scale_in_half_precision(fuse):
    torch = pytest.importorskip("torch")
    return fuse(lambda x, k: x.sum() * k)(torch.full([2], 0.125).half(), 1e5)


@scenario
def seeds_in_pytorch(fuse):
    torch = pytest.importorskip("torch")
    functions = [
        fuse(lambda x: [torch.randn(4), x + torch.randn(4)][1]),
        fuse(lambda x: [torch.manual_seed(1), x + torch.randn(4)][1]),
        fuse(lambda x: x + torch.nn.functional.dropout(torch.randn(4))),
    ]
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return [function(ramp(torch)) for function in functions * 2]


@scenario
def parameters_and_their_attributes(fuse):
    torch = pytest.importorskip("torch")
    p = torch.nn.Parameter(ramp(torch), requires_grad=False)
    fused = fuse(lambda p: p * isinstance(p, torch.nn.Parameter) * getattr(p, "boost", 1.0))
    return around(fused, lambda: setattr(p, "boost", 3.0), p)


@scenario
def a_jitted_helper_with_state(fuse):
    jax = pytest.importorskip("jax")
    w = ramp(jax.numpy)
    helper = jax.jit(lambda x: x * w)
    fused = fuse(lambda x: helper(x) + w)
    return [fused(w * 2), fused(w[:1] * 2), helper(w)]


@scenario
def the_state_of_a_custom_derivative(fuse):
    jax, state = pytest.importorskip("jax"), {"k": 2.0}
    scaled = jax.custom_jvp(lambda x: x * state["k"])
    scaled.defjvp(lambda x, t: (scaled(*x), t[0] * state["k"]))
    fused = jax.value_and_grad(fuse(lambda x: scaled(x).sum()))
    return around(fused, lambda: state.update(k=3.0), ramp(jax.numpy))


@scenario
def an_exponent_that_becomes_a_root(fuse):
    x = np.array([-np.inf, -0.0, 0.0, 4.0, np.inf])
    fused = fuse(lambda x, p: 1 / x**p)
    with np.errstate(all="ignore"):
        arrays = (x, pytest.importorskip("torch").from_numpy(x))
        return [fused(each, p) for each in arrays for p in (2.5, 0.5, -0.5, 2.5)]


@scenario
def a_numpy_array_for_jax(fuse):
    jnp = pytest.importorskip("jax.numpy")
    return fuse(lambda x: jnp.sin(x))(ramp())


@scenario
def what_a_cache_hands_out(fuse):
    found, state = [], {"k": 2.0}
    for xp in map(pytest.importorskip, ("numpy", "torch", "jax.numpy")):
        table = functools.cache(lambda n, xp=xp: xp.ones(n) * state["k"])
        fused = fuse(lambda x, table=table: x * table(len(x)) + table(1))
        found += [fused(ramp(xp)), fused(ramp(xp)[:3]), table(4) * 1]
        if xp.__name__ != "jax.numpy":
            table(4)[0] = 7
        found.append(fused(ramp(xp)))
        state["k"] += 1
        found += around(fused, table.cache_clear, ramp(xp))
    return found


@scenario
def a_cached_method_and_a_write_into_its_result(fuse):
    class Grid:
        def __init__(self, k):
            self.k = k

        @functools.cache  # noqa: B019
        def total(self):
            return np.full(4, self.k)

        def add(self, x):
            np.add(self.total(), x, out=self.total())

        def refine(self, x):
            self.k += 1
            return x * self.total()

    add, grids, before = fuse(Grid.add), [Grid(1.0), Grid(2.0)], fw.stats()["fallbacks"]
    for grid in grids * 2:
        add(grid, ramp())
    assert fw.stats()["fallbacks"] == before
    return [[grid.total() for grid in grids], fuse(Grid.refine)(Grid(3.0), ramp())]


INSTALLED = """
import functools
import numpy as np

GAIN, TABLE, _LOADED = 2.0, np.ones(4), {}
_window = functools.cache(lambda: np.ones(4))

def table(): return TABLE
def window(): return _window()
def scaled(x): return x * GAIN
def loaded(name): return _LOADED.setdefault(name, np.ones(4))
def weighted(x): return x * (np.asarray(TABLE) + 1)

class Filter:
    def __call__(self, x): return x * TABLE * GAIN

FILTER = Filter()
"""


@scenario
def the_state_of_an_installed_package(fuse):
    found = []
    for text in "TABLE GAIN table() window() scaled(x) loaded('a') weighted(x) FILTER(x) Filter()(x)".split():
        package = types.ModuleType("installed")
        package.__file__ = "/site-packages/installed.py"
        exec(INSTALLED, vars(package))
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(sys.modules, "installed", package)
            fused, before = fuse(eval(f"lambda x: x + p.{text}", {"p": package})), fw.stats()["fallbacks"]
            found.append(fused(ramp()))
            package.GAIN, package.TABLE = 3.0, ramp()
            package.window()[0] = package.loaded("a")[0] = 9
            found.append(fused(ramp()))
        assert fw.stats()["fallbacks"] == before
    return found


def test_the_search_visits_an_installed_package_s_objects_once(monkeypatch):
    package = types.ModuleType("installed")
    package.__file__ = "/site-packages/installed.py"
    exec("GRAPH = []\nGRAPH += [GRAPH] * 30\ndef size(): return len(GRAPH)", vars(package))
    monkeypatch.setitem(sys.modules, "installed", package)
    counts, referents = [], gc.get_referents
    monkeypatch.setattr(gc, "get_referents", lambda *x: counts.append(len(x)) or referents(*x))
    assert_same(fw.fuse(lambda x: x * package.size())(ramp()), ramp() * 30)
    assert max(counts) == 1


def outcome(function, *args):
    """Gives the result or the error's type, and then the first arguments."""
    try:
        return [function(*args), *args[:3]]
    except Exception as error:
        return [type(error).__name__, *args[:3]]


@scenario
def writes_before_an_error(fuse):
    def pick(x, y, log, i, xp):
        x += 1
        log.append(1)
        y[:2] = x[i]
        x *= 2

    def factor(x, y, log, i, xp):
        x += 1
        y[:] = xp.linalg.cholesky(xp.diag(x - i[1])).sum()
        x *= 2

    def place(x, y, log, i, xp):
        x[i] = y[:2]

    def handle(x, y, log, i, xp):
        x += 1
        try:
            return y[i]
        except IndexError:
            return y

    return [
        outcome(fused, ramp(xp), ramp(xp), [], xp.asarray([0, k]), xp)
        for xp in (np, pytest.importorskip("torch"))
        for fused in map(fuse, (pick, factor, place, handle))
        for k in (1, 9, 1)
    ]


@scenario
def a_late_bad_index_into_a_large_array(fuse):
    def count(x, y, i):
        np.add.at(x, i, 1)
        x[i[:2] + 1] += y[i[:2] > 0].max()

    fused, start = fuse(count), np.arange(50_000)
    indices = [start, np.append(start[1:], 10**6), start * 0, start - 200_000]
    return [outcome(fused, np.zeros(200_000), np.ones(2), i) for i in indices]


@scenario
def numbers_of_python_s_own(fuse):
    def function(x, y):
        if np.array_equal(x, y):
            return ~int(np.allclose(x, y))
        return np.allclose(x, y) is True, np.array_equiv(x, y) is False, np.count_nonzero(x > y)

    fused = fuse(function)
    return [fused(ramp(), ramp() + k) for k in (0, 1e-12, -1, 0)]


@scenario
def a_list_times_an_element(fuse):
    functions = [fuse(lambda x: x[0] * [1, 2]), fuse(lambda x: (1, 2) * x[1]), fuse(lambda x: x[0] + [1, 2])]
    return [outcome(function, x) for function in functions for x in (ramp(), np.arange(1, 3))]


@scenario
def dropout_that_does_nothing(fuse):
    torch = pytest.importorskip("torch")
    x, dropout = ramp(torch), torch.nn.functional.dropout
    fused = fuse(lambda x, p: [dropout(x, p), dropout(x, 0.5, False), torch.dropout(x, p, train=True)])
    return [y is x for p in (0.0, 0.5) for y in fused(x, p)]


@scenario
def floats_as_leaves(fuse):
    jax = pytest.importorskip("jax")
    doubled = fuse(lambda tree: jax.tree.map(lambda leaf: leaf * 2, tree))
    mapped = fuse(lambda x, k: jax.vmap(lambda y, k: y * math.sqrt(k), (0, None))(x, k))
    return [[doubled({"x": ramp(jax.numpy), "k": k}), mapped(ramp(jax.numpy), k)] for k in (0.1, 0.2)]


@scenario
def constants_that_python_looks_at_in_jax(fuse):
    jnp = pytest.importorskip("jax.numpy")
    return fuse(lambda x: x[jnp.arange(4) > 1] * float(jnp.sqrt(2.0)))(ramp(jnp))


@scenario
def objects_of_numpy_and_scipy(fuse):
    spline, box = pytest.importorskip("scipy.interpolate").CubicSpline(ramp(), ramp() ** 2), Box()
    scaled, normal = np.vectorize(lambda k: k * box.factor), pytest.importorskip("scipy.stats").norm(0, 2)
    functions = [lambda x: x * spline(2.5), lambda x: x * spline.c[3, 1], lambda x: x * scaled(2)]
    functions = [*map(fuse, functions), fuse(lambda x: normal.pdf(x))]
    found = [function(ramp()) for function in functions]
    spline.c[...], box.factor = 1, 3.0
    return found + [function(ramp()) for function in functions]


@scenario
def a_stream(fuse):
    fused, stream = fuse(lambda x, stream: x * stream.write("a")), io.StringIO()
    return [fused(ramp(), stream), fused(ramp(), stream), stream.getvalue()]


@scenario
def an_error_state_around_the_call(fuse):
    fused = fuse(lambda x: 1 / x)
    found = [fused(ramp())]
    with np.errstate(divide="raise"):
        return [*found, outcome(fused, ramp() * 0)]


@scenario
def checks_that_give_no_result(fuse):
    torch = pytest.importorskip("torch")
    normal = functools.partial(torch.distributions.Normal, validate_args=True)
    functions = [lambda x: torch.linalg.inv(x.diag()), lambda x: normal(x, x).log_prob(x * 2)]
    functions = list(map(fuse, [*functions, lambda x: (torch._assert_async(x.min() > 0), x * 2)]))
    return [outcome(function, ramp(torch) * k) for function in functions for k in (1, 0, 2)]


@scenario
def the_default_device(fuse):
    torch = pytest.importorskip("torch")
    fused, x = fuse(lambda x: torch.zeros(len(x))), ramp(torch)
    found = fused(x)
    with torch.device("meta"):
        return [found, fused(x).device]


@scenario
def pytorch_s_functions_that_look_at_values(fuse):
    torch = pytest.importorskip("torch")
    functions = [lambda x: x[x.argmax()], lambda x: x.quantile(0.3), torch.func.grad(lambda x: (x * x).sum())]
    return [fuse(function)(ramp(torch)) for function in functions]


@scenario
def elements_one_at_a_time(fuse):
    def running_sum(x):
        for k, element in zip(range(1, 4), x.flat, strict=False):
            x.flat[k] += element

    def shifted(x):
        x.flat[1:] = x[:-1]

    def transposed(x):
        x.reshape(2, 2).T.flat[1] = 7

    functions = [running_sum, shifted, transposed, lambda x: x.flat[[True, False, True, True]]]
    functions.append(lambda x: np.reshape(x.reshape(2, 2).T, -1, copy=False))
    return [outcome(fuse(function), ramp()) for function in functions]


@scenario
def a_new_leaf(fuse):
    torch = pytest.importorskip("torch")
    return fuse(lambda x: x * torch.ones(4, requires_grad=True))(ramp(torch)).requires_grad


@scenario
def a_built_in_as_a_result(fuse):
    return fuse(lambda x: (x + 1, isinstance))(ramp())[1] is isinstance


@pytest.mark.parametrize("play", SCENARIOS, ids=lambda play: play.__name__)
def test_the_decorator_changes_nothing(play):
    assert_same(play(fw.fuse), play(lambda function: function))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_assigned_shape_reaches_the_callers_array():
    @fw.fuse
    def as_rows(x):
        x.shape = (2, -1)
        return x.sum(axis=1)

    x = np.arange(6.0)
    assert as_rows(x).tolist() == [3, 12] and x.shape == (2, 3)
