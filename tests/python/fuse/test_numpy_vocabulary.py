"""NumPy's functions, decorated and plain, on NumPy's arrays and on CuPy's."""

import logging
import os
import re
import subprocess
import sys
import tracemalloc
import typing

import numpy as np
import pytest

import fusewright as fw
from function_fuzzing.comparison import compare

special = pytest.importorskip("scipy.special")
pytestmark = pytest.mark.usefixtures("cpu_executor")

# x is float64 of rank 3, m a float32 matrix, v a vector with a NaN, i holds small indices, and s is a float.
GENERATED = """
x.sum(); x.sum(axis=-1, keepdims=True); x.sum((0, 2)); x.sum(axis=()); x.prod(0); x.mean(1)
m.mean(dtype=float); x.max(0); x.min(); x.argmax(); x.argmin(axis=1, keepdims=True); (x > 0).any(0)
(x > -1).all(); x.var(1); i.mean(); x.std(ddof=1); np.std(x, axis=-1, correction=1)
np.count_nonzero(x > 0, axis=0); i.sum(); (x > 0).sum(); np.ptp(x); x.sum(where=x > 0)
x.max(1, where=x > 0, initial=-9); x.mean(where=x > -3); np.average(x, axis=0); x.cumsum()
np.cumulative_sum(x, axis=1, include_initial=True); np.cumprod(i); np.maximum.accumulate(x, 1)
np.add.reduce(x); np.logaddexp.reduce(x); np.add.reduceat(x, [0, 0, 2], 1)
np.maximum.reduceat(v, abs(i[:1])); np.subtract.outer(i, v); np.nanmean(v); np.nanstd(v, ddof=1)
np.nanvar(x, 0); np.nansum(v); np.nanmax(v); np.nanmin(x, 1); np.nancumsum(v); np.nan_to_num(v)
np.isclose(x, x[0]); np.fmax(v, 0); np.sign(v); x[x > 0].sum(); x[x > 0].mean(); (x[x > 0] ** 2).max()
m[m[:, 0] > -9].std(axis=0); x[1]; x[-1, 0, 0]; x[:, 1:]; x[..., ::2]; x[::-1, None, -2:0:-1]; x[5:2]
x[...]; x[i]; x[:, i]; x[i, i]; x[i[:, None], :, i]; x[0, :, i]; x[None, i, 1:]; x[:, i[0]] + 1
x[:, [0, 2]]; x[[k != 1 for k in range(len(x))]]; np.take(x, i, axis=2); x.take(i * 99, mode="clip")
np.take_along_axis(x, x.argmax(1, keepdims=True), 1); x[np.ix_(i, i)]; x.reshape(-1); x.T.reshape(2, -1)
x.ravel("F"); x.T.ravel(); x.flatten(); x.T; x.mT; x.transpose(1, 2, 0); x.T + 1; np.moveaxis(x, 0, -1)
np.expand_dims(x, (0, -1)); x[:1].squeeze(); np.broadcast_to(i, (2, len(i))); np.flip(x, 1); np.rot90(m)
np.split(x, [1], 1); np.unstack(x); np.atleast_3d(m); np.diagonal(x, 1, 2, 0); np.trace(m); np.tril(m)
np.triu(x, 1); np.concatenate([x, i], None); np.stack([x, -x], -1); np.hstack([m, m]); np.vstack([v, v])
np.append(v, s); np.column_stack([v, v]); np.roll(x, 1); np.roll(x, (1, -7), (0, 2)); np.repeat(x, 2, 1)
np.tile(i, (2, 3)); np.kron(m, m); np.pad(m, 1); np.pad(m, (1, 2), "edge"); np.pad(m, 2, "reflect")
np.pad(v, 2, "wrap"); np.pad(m, 1, constant_values=s)
np.lib.stride_tricks.sliding_window_view(x, 2, 1).sum(-1); np.diff(x, 2); np.diff(x > 0, axis=0)
np.gradient(m, s); np.trapezoid(x, dx=s); np.cross(x[..., :3], x[0, 0, :3]); np.polyval([1, 2, s], x)
np.meshgrid(v, i); np.sinc(x); np.where(x > 0, 0.1, 0.2) * m[0, 0]; np.where(m > 0, m, 0)
np.select([x < 0, x < 1], [-x, x * x], 7); x.clip(-0.5, x[0]); np.clip(i.astype("u1"), -1, 300)
np.round(x, 2); np.round(m); np.radians(x); x % 2; i // 2; 2**abs(i); m**2; abs(m) ** s; np.divmod(x, 2)
np.hypot(m, 1); np.cbrt(m); np.heaviside(x, 1); i.astype("u1") < 300; i.astype("u2") * np.int64(2); i / 2
x * 1j; abs(x + 2j); np.exp(1j * m); (x * 1j).imag; np.angle(x + 1j); (m * 1j).conj().mean()
i.astype("u4") + 1; ~i; +x; m.astype(np.float16) * 3; m.view(np.int32); x.astype(int); x.copy("F")
np.asarray(x); np.array(x); np.asarray(m, float); np.array([x.sum(), s]); np.ascontiguousarray(x.T)
x * np.array([0.3]); m * np.arange(m.shape[1]); np.zeros_like(x)
v + np.array([1.0] * (len(v) - 1) + [2.0]); np.ones_like(i); np.full_like(m, s); np.full((2, 3), 7)
np.eye(len(m), k=1); np.arange(len(x)) * s; np.arange(0, 1, 0.3); np.linspace(0, s, 5)
np.zeros(x.shape, int); np.tri(3) * s; np.indices((2, 3)); m @ m[0]; m.T @ m; x @ x[0, 0]
np.dot(m[0], m[1]); np.outer(v, i); np.inner(m, m); np.vdot(x, x); np.vecdot(x, x)
np.einsum("ijk,ijk->i", x, x); np.einsum("...k,k", x, x[0, 0]); np.einsum("ii", m[:2, :2])
np.einsum("ij->ji", m); np.tensordot(x, x, ([1, 2], [1, 2])); np.linalg.norm(x); np.linalg.norm(x, axis=1)
np.linalg.norm(m, 1, 0); np.cov(m); np.interp(x, [-1, 0, 2], [s, 3, 0])
np.interp(v, np.arange(len(v)), np.nan_to_num(v), left=9); np.bincount(abs(i))
np.bincount(abs(i), i * s, 7); np.searchsorted(np.arange(5), x, "right"); x + np.finfo(x.dtype).eps
x * np.sqrt(s); sum(row for row in x) / len(x); x * x.size; m * isinstance(m, np.ndarray); special.erf(x)
special.expit(m); special.gammaln(x * x); special.gamma(x); special.ndtr(x)
special.logit(special.expit(x)); special.xlogy(x, x * x); special.digamma(x * x + 1); special.i0(x)
special.softmax(x, 1); special.logsumexp(x, axis=0); special.entr(x); np.uint8(abs(x) * 9)
np.float32(x.sum()); m * np.float32(s); np.r_[v, 0]; np.maximum.reduce([x, -x]); np.exp([v[0], 1])
np.diag(v, -1); np.diag(m); np.average(x, 2, x[0, 0] ** 2); np.average(m, weights=m * m)
x * (np.exp is np.exp); x * (m.dtype == np.float32); x * isinstance(m[0, 0], np.float32)
x * (m.dtype.type is np.float32); np.delete(v, 1)
"""
# With CuPy's arrays, some of these are library calls.
GENERATED_FOR_NUMPY = """
np.allclose(x, x + 1); np.array_equal(x, x); np.gradient(x[0, 0], np.cumsum(x[0, 0] ** 2)); np.nanargmax(v)
x.flat[3]; m.T.flat[1::2]; list(i.flat); x[x[:, 0, 0] > -9, 1:, 0].mean(0); x[np.where(x > 0)].sum()
np.flatnonzero(v > 0.5).sum(); x.__setitem__(np.nonzero(x < 0), s); m.flat.__setitem__(slice(0, None, 3), s)
hasattr(x.sum(), "__len__"); hasattr(s, "__array__"); isinstance(x[0, 0, 0], typing.Iterable)
"""
LEFT_TO_THE_LIBRARY = """
np.sort(x) + 1; x.argsort(0); np.median(x, 1); np.fft.rfft(x * 2).real
np.linalg.inv(m[:3, :3] + 9 * np.eye(3)); np.histogram(x, 4); np.percentile(x, 30.0 * s)
np.linalg.qr(m)[1]; np.tile(m, (9, 9)) @ np.tile(m.T, (9, 9)); np.convolve(x[0, 0], [1, 2])
special.jv(2, x); np.add.reduceat(x[0, 0], abs(i))
"""
WRITES = """
x += 1; x[0] = s; x[1:] = x[:-1]; x[:, ::2] *= 2; x.T[0] = 1; x.reshape(-1)[::5] = 0; x[x < 0] = 0
x[x < 0] *= 2; x[x < 0] = -x[x < 0]; m[m[:, 0] > 0] = m[0] * 1; m[:, m[0] > 0] = 5; x[abs(i[:2])] = 3
np.add.at(v, i, 2); x.fill(s); np.multiply(x, 2, out=x); np.sqrt(x, out=x, where=x > 0)
np.copyto(m, 0, where=m < 0); x.sum(0, out=x[0]); m[...] = x[0, 0, 0]; i[:] = x[0, 0, 0]
v[0], v[1] = v[1], v[0]; x[x.argmax() % 2] += 1; np.clip(x, 0, 1, out=x); np.fill_diagonal(m, s)
x.real = 2
"""


def listed(block):
    return [text for text in re.split(r"; |\n", block) if text]


def arguments(shape, xp=np):
    draw = np.random.default_rng(0)
    x, m, v = (
        draw.standard_normal(shape),
        draw.standard_normal(shape[1:], np.float32),
        draw.random(shape[2] + 6),
    )
    v[2] = np.nan
    return *(xp.asarray(each) for each in (x, m, v, np.array([2, 0, -1, 0][: shape[0]]))), 0.5 * shape[0]


def function_of(body, xp=np, functions=special):
    variables = {"np": xp, "special": functions, "typing": typing, "__name__": __name__}
    exec(f"def function(x, m, v, i, s):\n    {body}", variables)
    return variables["function"]


def left_by(function, xp=np):
    fused, left = fw.fuse(function), {}
    for shape in ((3, 4, 5), (4, 6, 3)):
        left |= compare(function, lambda shape=shape: arguments(shape, xp), fused)
    return left


@pytest.mark.parametrize("text", listed(GENERATED + GENERATED_FOR_NUMPY))
def test_expression_is_generated(text):
    assert left_by(function_of(f"return {text}")) == {}


@pytest.mark.parametrize("text", listed(WRITES))
def test_write_is_generated(text):
    assert left_by(function_of(f"row = x[0]; {text}; return row, row + 1")) == {}


@pytest.mark.parametrize("text", listed(LEFT_TO_THE_LIBRARY))
def test_another_function_is_a_counted_library_call(text):
    assert left_by(function_of(f"return {text}"))


@pytest.mark.parametrize(
    "text", ["x.sort()", "np.fill_diagonal(m, v[3:])", "x[x > 9] = v[:0]", "np.put(v, i, s)"]
)
def test_a_library_call_may_write(text):
    left_by(function_of(f"y = x + 1; {text}; return y, x * 2"))


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("np.einsum(m, [0, 1], [1])", "numpy.einsum"),
        ("special.beta(abs(m), 2)", "scipy.special.beta"),
        ("np.vectorize(abs)(v)", "function that hands an array to code that needs its values"),
        ("x[1:].base is x", "function that uses an array's `base`"),
        ("x.flags.owndata", "function that uses `owndata`"),
        ("m.flat == 0", "function that uses an array's `flat`"),
        ("x.sum() == None", "function that combines an element of an array with a NoneType"),
    ],
)
def test_what_is_left_to_numpy_is_named(text, name):
    assert list(left_by(function_of(f"return {text}"))) == [name]


def test_a_library_call_is_counted_by_name_on_each_call():
    fused, before = fw.fuse(lambda x: np.sort(-x)), fw.stats()["fallbacks"].get("numpy.sort", 0)
    assert [fused(np.arange(3) * k).tolist() for k in (1, 2)] == [[-2, -1, 0], [-4, -2, 0]]
    assert fw.stats()["fallbacks"]["numpy.sort"] == before + 2
    assert "numpy.sort" in str(fused.plan(np.arange(3)))


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_positions_of_a_mask_take_no_memory():
    fused, x = fw.fuse(lambda x: np.nonzero(x > 0)[0].sum()), np.ones(1 << 22, np.int8)
    fused.plan(x[:9])  # so that imports are not counted
    assert peak_bytes(lambda: fused.plan(x)) < x.nbytes


def test_a_library_call_does_not_make_a_small_update_copy_its_target():
    @fw.fuse
    def update(table, x):
        table[:2] = np.linalg.inv(x)[0]

    table = np.zeros(1 << 20)
    update(table, np.eye(2))
    assert peak_bytes(lambda: update(table, np.eye(2) / 2)) < table.nbytes / 8
    assert table[:3].tolist() == [2, 0, 0]
    with pytest.raises(np.linalg.LinAlgError, match=r"test_numpy_vocabulary\.py:\d+"):
        update(table, np.zeros((2, 2)))


def test_each_error_state_is_traced_once(caplog):
    fused = fw.fuse(lambda x: x * 2)
    with caplog.at_level(logging.DEBUG, "fusewright"):
        for state in ["raise", "ignore"] * 3:
            with np.errstate(over=state):
                assert len(compare(lambda x: x * 2, lambda: [np.ones(2)], fused)) == (state == "raise")
    assert caplog.messages.count("traced <lambda>") == 2


@pytest.mark.parametrize("way", ["cpu_executor", "simulator"])
def test_float64_is_rounded_once_to_float16(way, request):
    request.getfixturevalue(way)
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(float)
    ties = (halves + np.append(halves[1:], 65536))[::-61] / 2
    x = np.append(
        np.outer([1, -1], [np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)]),
        [np.nan, np.inf, 1e300, 1e-300],
    )
    fused = fw.fuse(lambda x, k: (x.astype(np.float16), np.ones(1, np.float16) * k))
    with np.errstate(all="ignore"):
        for k in (1 + 2**-11 + 2**-40, 1 + 3 * 2**-11 - 2**-40):
            found = fused(x, k)
            np.testing.assert_array_equal(found[0], x.astype(np.float16), strict=True)
            assert found[1] == np.float16(k)


def test_stencils_and_tables_are_one_kernel(simulator):
    def function(x, m, v, i, s):
        padded = np.pad(x[0], 1, "edge")
        return np.interp(padded[2:, 1:-1] - padded[:-2, 1:-1], [-1, 0, 2], [s, 3, 0]) + np.gradient(m, axis=0)

    assert compare(function, lambda: arguments((3, 4, 5))) == {}
    assert len(fw.fuse(function).plan(*arguments((3, 512, 512))).kernels) == 1


@pytest.mark.parametrize("part", range(8))
def test_cupy_s_functions_on_the_gpu(part, cuda):
    cupy, functions = pytest.importorskip("cupy"), pytest.importorskip("cupyx.scipy.special")
    texts = [f"return {text}" for text in listed(GENERATED + LEFT_TO_THE_LIBRARY)] + listed(WRITES)
    failures, compared = [], 0
    for text in texts[part::8]:
        function = function_of(text, cupy, functions)
        try:
            function(*arguments((3, 4, 5), cupy))
        except Exception:  # CuPy lacks it, or takes no list there
            continue
        compared += 1
        try:
            compare(function, lambda: arguments((3, 4, 5), cupy))
        except Exception as error:
            failures.append(f"{text}: {type(error).__name__}: {' '.join(str(error).split())[:200]}")
    assert not failures and compared > 10, "\n".join(failures)


def test_scipy_s_array_api_functions_are_traced():
    script = """if True:
        import numpy as np, fusewright as fw
        from scipy import integrate, special, stats
        from function_fuzzing.comparison import compare
        functions = (lambda x: special.erf(x), lambda x: special.softmax(x, 1))
        for f in (*functions, integrate.trapezoid, stats.zscore):
            assert compare(f, lambda: [np.arange(1.0, 13).reshape(3, 4)]) == {}
    """
    environment = os.environ | {"SCIPY_ARRAY_API": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
