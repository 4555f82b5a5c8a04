"""The decorator: arguments, traces, writes in place, gradients and errors."""

import collections
import dataclasses
import inspect
import itertools
import logging
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fusewright as fw

torch = pytest.importorskip("torch")
X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture(autouse=True)
def _on_the_evaluator(evaluator):
    pass


@fw.fuse
def rms_norm(x, weight, eps=1e-6):
    """Scales each row."""
    return x * fw.rsqrt((x * x).mean(axis=-1, keepdims=True) + eps) * weight


def counting(function, **options):
    """Gives the fused function, and a list that grows with each trace."""
    traces = []

    def counted(*args, **kwargs):
        traces.append(args)
        return function(*args, **kwargs)

    counted.__signature__ = inspect.signature(function)
    return fw.fuse(counted, **options), traces


def test_a_chain_is_one_kernel_for_every_float(kernel_executor):
    x, weight = torch.randn(8, 256, device=kernel_executor), torch.randn(256, device=kernel_executor)
    rms_norm(x, weight, 0.5)
    before = fw.stats()
    torch.testing.assert_close(
        rms_norm(x, weight, 0.25), torch.nn.functional.rms_norm(x, (256,), weight, 0.25)
    )
    assert (fw.stats()["launches"] - before["launches"], fw.stats()["compiled"]) == (1, before["compiled"])


def test_picks_and_writes_run_as_kernels(kernel_executor):
    def step(logits, labels, seen):
        seen[1::2] += 1
        return fw.logsumexp(logits, axis=-1) - logits[fw.arange(len(labels)), labels]

    logits, labels = (
        torch.randn(6, 40, device=kernel_executor),
        torch.randint(40, (6,), device=kernel_executor),
    )
    seen = torch.zeros(4, device=kernel_executor)
    expected = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
    torch.testing.assert_close(fw.fuse(step)(logits, labels, seen), expected)
    assert seen.tolist() == [0, 1, 0, 1]


def test_plan_needs_only_layouts():
    x, weight = (
        torch.empty(shape, dtype=torch.bfloat16, device="meta") for shape in ((16384, 4096), (4096,))
    )
    (kernel,) = rms_norm.plan(x, weight=weight, target="sm_80").kernels
    assert (kernel.bytes_read, kernel.bytes_written) == (x.nbytes + weight.nbytes, x.nbytes)
    assert "plan for sm_90" in str(rms_norm.plan(x, weight))


def test_it_looks_like_its_function():
    assert (rms_norm.__name__, rms_norm.__doc__) == ("rms_norm", "Scales each row.")
    assert list(inspect.signature(rms_norm).parameters) == ["x", "weight", "eps"]
    assert pickle.loads(pickle.dumps(rms_norm)) is rms_norm

    class Layer:
        scale = 3

        @fw.fuse
        def forward(self, x):
            return rms_norm(x, 1) * self.scale

    np.testing.assert_allclose(Layer().forward(X), rms_norm(X, 1) * 3, rtol=1e-6)


def test_one_trace_serves_all_sizes_and_floats():
    fused, traces = counting(lambda x, scale, axis=0: x.sum(axis=axis) * scale)
    for x, scale in ((X, 2.0), (X[:1, :2], np.float32(0.5)), (X.T, -1.0)):
        np.testing.assert_array_equal(fused(x, scale), x.sum(0) * scale)
    assert len(traces) == 1
    np.testing.assert_array_equal(fused(X, 2.0, axis=1), X.sum(1) * 2)
    assert fused(X.astype(np.int8), 2).dtype == np.int64
    assert len(traces) == 3


def test_a_function_that_reads_sizes_is_traced_for_each_shape():
    fused, traces = counting(lambda x: x / x.shape[0] if x.shape[0] > 2 else -x)
    for x, expected in ((X, X / 3), (X[:2], -X[:2]), (X, X / 3)):
        np.testing.assert_array_equal(fused(x), expected)
    assert len(traces) == 2


def test_static_floats_are_part_of_the_trace():
    fused, traces = counting(lambda x, p: x * math.copysign(2, p), static="p")
    assert [fused(X, p)[0, 1] for p in (0.0, -0.0, 0.0)] == [2, -2, 2]
    assert fused(X, p=-1.0)[0, 1] == -2
    assert len(traces) == 3


def test_numbers_compute_in_double_as_in_python():
    got = fw.fuse(lambda x, beta, step: x / fw.sqrt(1 - beta**step))(X, 0.999999999, 3.0)
    np.testing.assert_allclose(got, X / math.sqrt(1 - 0.999999999**3), rtol=1e-6)
    assert got.dtype == np.float32


def test_many_traces_are_warned_of_once(caplog):
    fused = fw.fuse(lambda x, step: x * step)
    with caplog.at_level(logging.WARNING, "fusewright"):
        assert [fused(X, step)[0, 1] for step in range(40)] == list(range(40))
    assert ["as a float" in record.getMessage() for record in caplog.records] == [True]


def test_arguments_and_results_nest():
    Pair = collections.namedtuple("Pair", "low high")
    fused = fw.fuse(lambda pair, *, extra: {"sum": [pair.low + pair.high * extra["k"], None], "same": pair})
    result = fused(Pair(X, X), extra={"k": 2.0})
    np.testing.assert_array_equal(result["sum"][0], X * 3)
    assert result["sum"][1] is None and result["same"].high is X
    assert fw.fuse(lambda x: x)(X) is X
    assert not np.shares_memory(fw.fuse(lambda x: x.copy())(X), X)


def test_threads_trace_and_call_at_once():
    fused = fw.fuse(lambda x, k: x * k + x.shape[0])
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda k: fused(X, k % 5)[0, 1], range(50))) == [k % 5 + 3 for k in range(50)]


def write_whole(x, y):
    x -= 0.5 * y
    return x + 1


def write_slices(x, y):
    row, alias = x[0], x
    x[:, 1] += y[:, 2]
    x[::-2, None, 2:] = 7
    row *= 2
    return row + alias[1], x.T * 1


def write_computed(x, y):
    z = x * 2
    before, view = z.copy(), z.reshape(-1)
    z[z > 9] = -1
    z /= 4
    return before, view


@pytest.mark.parametrize("function", [write_whole, write_slices, write_computed])
def test_writes_in_place_agree_with_numpy(function):
    ours, theirs = X.copy(), X.copy()
    np.testing.assert_equal(fw.fuse(function)(ours, X + 1), function(theirs, X + 1))
    np.testing.assert_array_equal(ours, theirs)


def test_a_tensor_that_needs_a_gradient_is_never_detached_silently():
    x, weight = torch.randn(2, 4), torch.nn.Parameter(torch.ones(4))
    with torch.no_grad():
        assert not rms_norm(x, weight).requires_grad
    with pytest.raises(RuntimeError, match=r"rms_norm: weight needs a gradient.*torch\.compile"):
        rms_norm(x, weight)
    assert len(rms_norm.plan(x, weight).kernels) == 1
    with torch.autograd.forward_ad.dual_level(), pytest.raises(RuntimeError, match="x needs a gradient"):
        rms_norm(torch.autograd.forward_ad.make_dual(x, x), weight.detach())


def test_branching_names_the_line():
    def clamped(x):
        if x.sum() > 0:
            return x
        return -x

    with pytest.raises(TypeError) as caught:
        fw.fuse(clamped)(X)
    line = clamped.__code__.co_firstlineno + 1
    assert str(caught.value).startswith(f"{__file__}:{line}: cannot branch")
    assert "if x.sum() > 0:" in str(caught.value) and "fusewright.where" in str(caught.value)


def test_sizes_that_do_not_fit_raise_at_the_line_even_after_a_good_call():
    rms_norm(X, X[0])
    with pytest.raises(ValueError, match=r"shapes \(3, 4\) and \(3,\) do not broadcast") as caught:
        rms_norm(X, X[:, 0])
    assert "rms_norm" in [entry.name for entry in caught.traceback]


def add_in_place(x, y):
    z = x * 2
    z += y
    return z


def add_to_rows(x, y):
    z = x * 2
    z[:1] *= y[:1]
    return z


def fill_by_mask(x, y):
    z = x * 2
    z[y > 5] = 0
    return z


@pytest.mark.parametrize(
    "function",
    [
        add_in_place,
        add_to_rows,
        fill_by_mask,
        write_whole,
        lambda x, y: fw.layer_norm(x, y),
        lambda x, y: fw.layer_norm(x, bias=y),
        lambda x, y: fw.rms_norm(x, y),
        lambda x, y: fw.rms_norm(x, eps=y),
        lambda x, y: fw.full_like(x, y),
        lambda x, y: fw.concat([x, y]),
        lambda x, y: fw.stack([x, y]),
        lambda x, y: fw.broadcast_to(x, (3, 4)) + y,
        lambda x, y: fw.take_along_axis(x, (y * 0).astype(int), axis=1),
        lambda x, y: x[2] + y[-3],
        lambda x, y: x[1:2].squeeze(0) + y.reshape(-1, 2).sum(),
    ],
)
def test_a_trace_gives_at_other_sizes_what_a_fresh_one_would(function):
    def outcome(fused, shapes):
        try:
            return fused(*(X[:rows, :columns].copy() for rows, columns in shapes))
        except (ValueError, IndexError) as error:
            return str(error)

    warm = fw.fuse(function)
    warm(X.copy(), X.copy())
    for shapes in itertools.product([(3, 4), (1, 4), (3, 1), (2, 3), (0, 4)], repeat=2):
        np.testing.assert_equal(outcome(warm, shapes), outcome(fw.fuse(function), shapes), str(shapes))


@pytest.mark.parametrize("name", ["sqrt", "log", "log2", "log10", "arccos", "arcsin", "arctanh"])
def test_a_namesake_of_a_numpy_function_is_refused(name):
    with pytest.raises(TypeError, match=rf"math\S*\.{name} cannot be traced"):
        fw.fuse(lambda x: getattr(np.emath, name)(x))(-X)


def test_a_namesake_of_a_pytorch_function_is_refused():
    def relu(x):
        if torch.overrides.has_torch_function_unary(x):
            return torch.overrides.handle_torch_function(relu, (x,), x)
        return x.clamp(0, 6)

    with pytest.raises(TypeError, match=rf"{__name__}\.relu cannot be traced"):
        fw.fuse(relu)(X)


def assign_to_transpose(x):
    x.T[0] = 1


def add_a_fraction(x):
    y = x.astype(int)
    y += 0.5


@dataclasses.dataclass
class Holder:
    value: object


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: math.sqrt(x[0, 0]), TypeError, "fusewright.sqrt for math.sqrt"),
        (lambda x: x + X, TypeError, "not an argument of the fused function"),
        (lambda x: X + x, TypeError, "not an argument of the fused function"),
        (lambda x: torch.ones(4) * x, TypeError, "not an argument of the fused function"),
        (lambda x: x + "1", TypeError, "expected an array or a number, but got a str"),
        (lambda x: x @ x.T, TypeError, "matrix product is not fused"),
        (lambda x: np.sort(x), TypeError, "numpy.sort cannot be traced"),
        (lambda x: np.linalg.norm(x), TypeError, "numpy.linalg.norm cannot be traced"),
        (lambda x: x.cumsum(0), AttributeError, "use fusewright.cumulative_sum"),
        (lambda x: np.add.reduce(x), TypeError, "numpy.add.reduce cannot be traced"),
        (lambda x: np.exp(x, where=True), TypeError, r"Use fusewright.exp\(x\)"),
        (lambda x: np.asarray(x), TypeError, "cannot make a real array"),
        (lambda x: torch.var(x), TypeError, "Use fusewright.var"),
        (lambda x: x.sum(dim=0), TypeError, "dim"),
        (lambda x: x.float(), AttributeError, r"'float': use x.astype\(dtype\)"),
        (lambda x: x.softmax(0), AttributeError, "use fusewright.softmax"),
        (lambda x: x[x > 0], TypeError, "cannot pick by a mask"),
        (lambda x: x[x], TypeError, "indices must be integers"),
        (lambda x: x[[0, 1]], TypeError, "an index must be"),
        (lambda x: x[3], IndexError, r"index 3 is out of range for axis 0 of shape \(3, 4\)"),
        (lambda x: x[0, 0, 0], IndexError, "at most 2 indices"),
        (lambda x: x[x.astype(int)], IndexError, "out of range"),
        (lambda x: x.sum(axis=2), IndexError, "sum: axis 2 is out of range"),
        (lambda x: x.sum(axis=(0, -2)), ValueError, "twice"),
        (lambda x: x.reshape(5, -1), ValueError, r"\(3, 4\) cannot take shape \(5, -1\)"),
        (lambda x: fw.concat([x, x.T]), ValueError, "may differ only along axis 0"),
        (lambda x: x.astype("complex64"), TypeError, "dtype must be one of"),
        (lambda x: Holder(x), TypeError, "not in a Holder"),
        (assign_to_transpose, TypeError, "another view"),
        (add_a_fraction, TypeError, "float32 result cannot be written to int64"),
    ],
)
def test_a_mistake_in_the_function_is_explained(function, error, message):
    with pytest.raises(error, match=message):
        fw.fuse(function)(X)


def test_a_mistake_in_the_call_is_explained():
    with pytest.raises(TypeError, match="rms_norm: weight must be a NumPy array, as x is, but is a PyTorch"):
        rms_norm(X, torch.ones(4))
    with pytest.raises(TypeError, match="the dtype of x must be one of"):
        rms_norm(X.astype(np.complex64), X)
    with pytest.raises(TypeError, match=r"weight\[0\] must be an array.*but is a set"):
        rms_norm(X, [set()])
    with pytest.raises(TypeError, match="missing 1 required positional argument: 'weight'"):
        rms_norm(X)
    with pytest.raises(ValueError, match="x is overwritten, so it must be writable"):
        fw.fuse(write_whole)(np.broadcast_to(X, X.shape), X)
    with pytest.raises(ValueError, match="static must name parameters among x, y, but has 'z'"):
        fw.fuse(static="z")(write_whole)
    with pytest.raises(TypeError, match=r"target must name a GPU.*of type ndarray; pass the function's own"):
        fw.fuse(lambda x, target: x - target).plan(X, target=X)
    with pytest.raises(TypeError, match=r"exp works only inside .*@fusewright\.fuse"):
        fw.exp(X)


def test_a_value_cannot_outlive_its_trace():
    kept = []
    fw.fuse(lambda x: kept.append(x) or -x)(X)
    with pytest.raises(TypeError, match="from an earlier trace"):
        fw.fuse(lambda x: x + kept[0])(X)


def test_a_long_chain_traces_without_recursion():
    def chain(x):
        for _ in range(1200):
            x = x[::-1]
        return x + 1

    np.testing.assert_array_equal(fw.fuse(chain)(X), X + 1)


def test_a_float_argument_costs_no_kernel_of_its_own():
    def step(parameters, rate):
        return [parameter * rate for parameter in parameters]

    parameters = [np.empty(size, np.float32) for size in range(2000, 3000, 100)]
    (kernel,) = fw.fuse(step).plan(parameters, 0.1).kernels
    assert kernel.bytes_written == sum(parameter.nbytes for parameter in parameters)
