"""`fusewright.NAME` on each library's arrays, fused and not, against NumPy and PyTorch."""

import inspect
import re

import numpy as np
import pytest

import fusewright as fw
from function_fuzzing.comparison import compare, on_host
from fusewright._fuse.namespace.elementwise import FROM_TABLE

torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")
F = torch.nn.functional
pytestmark = pytest.mark.usefixtures("cpu_executor")
LIBRARIES = {"numpy": np.array, "torch": torch.tensor, "jax": jax.numpy.array}

# The same text runs on NumPy and on Fusewright. x has rank 3, and i holds small indices.
STANDARD = """
xp.sum(x); xp.sum(x, axis=(0, 2), keepdims=True); xp.sum(x, axis=()); xp.prod(x, axis=(0, 1)); xp.mean(i)
xp.max(x, axis=0); xp.min(x); xp.argmax(x); xp.argmin(x, axis=1, keepdims=True); xp.any(x > 0, axis=0)
xp.all(x); xp.var(x, axis=1); xp.std(x, correction=1); xp.count_nonzero(x > 0, axis=0); xp.vecdot(x, x)
xp.cumulative_sum(i); xp.diff(x, n=2); xp.cumulative_prod(x, axis=1, include_initial=True)
xp.take(x, i, axis=2); xp.take(x, i); xp.reshape(x, (2, -1))
xp.take_along_axis(x, i[None, None], axis=-1); xp.permute_dims(x, (1, 2, 0)); xp.moveaxis(x, 0, -1)
xp.flip(x); xp.expand_dims(x, axis=(0, -1)); xp.squeeze(x[:1], axis=0); xp.broadcast_to(i, (2, 3))
xp.broadcast_arrays(x, x[0])[1]; xp.concat([x, x * 2], axis=1); xp.concat([x, x], axis=None)
xp.stack([x, -x], axis=-1); xp.unstack(x, axis=1)[2]; xp.roll(x, 1); xp.roll(x, 1, axis=(0, 2))
xp.repeat(x, 2, axis=1); xp.tile(i, (2, 3)); xp.tril(x); xp.triu(x, k=1); xp.where(x > 0, x, 0)
xp.where(x > 0, s, x); xp.clip(x, -s, x[0]); xp.clip(x, max=0); xp.zeros_like(x); xp.ones_like(i)
xp.full_like(x, s); xp.full((2, 3), 7); xp.arange(9, 0, -2); xp.ones((2,), dtype=xp.int8)
xp.zeros(3, dtype=x.dtype); xp.linspace(0, s, 5); xp.asarray(x, copy=True); xp.asarray(s) * 2
xp.astype(x * 3, xp.int32); xp.eye(2, 3, k=1); xp.sign(xp.where(x > 0, x, xp.nan))
x * float(xp.finfo(x.dtype).eps); xp.matmul(x, xp.matrix_transpose(x)); xp.sort(x); xp.argsort(x, axis=0)
xp.meshgrid(i, i)[0]; xp.tensordot(x, x, axes=3); xp.searchsorted(xp.sort(i), i); xp.square(x)
xp.maximum(x, s); xp.subtract(1, x); xp.less(s, x); xp.real(x); xp.imag(x); xp.conj(x)
xp.nextafter(x, x * 2); xp.empty_like(x).shape; xp.isdtype(x.dtype, "real floating")
xp.can_cast(xp.int8, i.dtype); xp.isin(i, i[:1]); xp.result_type(x, xp.float16) == xp.float32
"""


@pytest.fixture(autouse=True)
def _jax_on_the_cpu():
    """On a GPU its products have only the precision of TF32."""
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def inputs(make=np.array):
    x = np.random.default_rng(0).standard_normal((3, 4, 5), np.float32)
    return make(x), make(np.array([2, 0, -1], np.int32)), 0.5


def assert_close(got, expected):
    assert len(got) == len(expected)
    for (text, a), b in zip(got.items(), expected.values(), strict=True):
        np.testing.assert_allclose(on_host(a), on_host(b), 2e-5, 2e-6, err_msg=text)
        assert np.shape(a) == np.shape(b), text


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_standard_s_functions_agree_with_numpy_s(library):
    texts = [text for text in re.split(r"; |\n", STANDARD) if text]
    function = eval("lambda xp, x, i, s: {" + ", ".join(f"{text!r}: {text}" for text in texts) + "}")
    expected = function(np, *inputs())
    assert_close(function(fw, *inputs(LIBRARIES[library])), expected)
    assert_close(fw.fuse(function)(fw, *inputs(LIBRARIES[library])), expected)


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_elementwise_functions_agree_with_pytorch_s(library):
    def function(x, y, i, j):
        def operands(name, count):
            return ((i, j) if name.startswith("bitwise") else (x, y))[:count]

        return {
            name: f(*operands(name, len(inspect.signature(f).parameters))) for name, f in FROM_TABLE.items()
        }

    values = [
        np.float32([0.3, -0.7, 2.5]),
        np.float32([1.5, 0.25, -3]),
        np.int32([5, -3, 0]),
        np.int32([1, 2, 0]),
    ]
    with np.errstate(all="ignore"):
        expected = function(*map(torch.tensor, values))
        np.testing.assert_allclose(expected["equal"], [False] * 3)
        assert_close(function(*map(LIBRARIES[library], values)), expected)
        assert_close(fw.fuse(function)(*map(LIBRARIES[library], values)), expected)


def beyond_the_standard(x, w, eps):
    return {
        "softmax": fw.softmax(x, 0),
        "log_softmax": fw.log_softmax(x),
        "logsumexp": fw.logsumexp(x, axis=1, keepdims=True),
        "layer_norm": fw.layer_norm(x, w, w, eps=eps),
        "rms_norm": fw.rms_norm(x, w, eps=eps),
        "gelu": fw.gelu(x, approximate="tanh") + fw.gelu(x) + fw.silu(x),
        "numbers": x * fw.rsqrt(eps) + fw.erf(eps) + fw.gelu(1),
    }


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_other_functions_agree_with_pytorch_s(library):
    x, w = torch.randn(5, 8, generator=torch.manual_seed(0)), torch.linspace(-1, 1, 8)
    expected = {
        "softmax": x.softmax(0),
        "log_softmax": x.log_softmax(-1),
        "logsumexp": x.logsumexp(1, keepdim=True),
        "layer_norm": F.layer_norm(x, (8,), w, w, 0.25),
        "rms_norm": F.rms_norm(x, (8,), w, 0.25),
        "gelu": F.gelu(x, approximate="tanh") + F.gelu(x) + F.silu(x),
        "numbers": x * 2 + torch.tensor(0.25).erf() + F.gelu(torch.tensor(1.0)),
    }
    arguments = [LIBRARIES[library](x.numpy()), LIBRARIES[library](w.numpy()), 0.25]
    assert_close(beyond_the_standard(*arguments), expected)
    assert compare(beyond_the_standard, lambda: arguments) == {}


def test_a_narrow_norm_is_rounded_once():
    x, w = torch.randn(5, 8, generator=torch.manual_seed(0)).bfloat16(), torch.linspace(-1, 1, 8).bfloat16()
    expected = F.layer_norm(x.float(), (8,), w.float()).bfloat16()
    assert torch.equal(fw.fuse(fw.layer_norm)(x, w), expected)


def test_new_arrays_belong_to_the_trace_s_library_or_to_their_device():
    assert type(fw.zeros(2)) is np.ndarray and fw.zeros(2).dtype == fw.full(2, 0.5).dtype == np.float32
    for make in LIBRARIES.values():
        x = make(np.ones(2, np.float32))
        assert type(fw.arange(2, device=x.device)) is type(fw.fuse(lambda x: fw.arange(2))(x)) is type(x)


def test_descending_sorts_are_stable():
    x = np.array([1, 3, 1, 2])
    assert fw.sort(x, descending=True).tolist() == [3, 2, 1, 1]
    assert fw.argsort(x, descending=True).tolist() == [1, 3, 0, 2]


def test_limits_agree_with_pytorch():
    for dtype in [torch.uint8, torch.int8, torch.int64, torch.bfloat16, torch.float64, torch.float8_e4m3fn]:
        ours, theirs = (module.finfo if dtype.is_floating_point else module.iinfo for module in (fw, torch))
        assert ours(dtype)._asdict() == {
            field: getattr(theirs(dtype), field) for field in ours(dtype)._fields
        }


def test_a_type_equals_every_library_s():
    assert fw.float32 == torch.float32 and fw.float32 == np.float32 and np.dtype("float32") == fw.float32
    assert fw.float32 == fw.DataType.Float and fw.bool == np.bool_ and fw.int64 == "int64"
    assert fw.float32 != torch.float16
    assert list(fw.__array_namespace_info__().dtypes(kind="real floating")) == ["float32", "float64"]
