"""Each library's arrays go in without a copy, and come back as its own, in order on its stream."""

import gc
import os
from types import SimpleNamespace

import numpy as np
import pytest

import fusewright as fw

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of a shared GPU
X = np.random.default_rng(0).standard_normal((6, 40), dtype=np.float32)


@fw.fuse
def centred(x, scale):
    mean = x.mean(axis=-1, keepdims=True)
    return (x - mean) * scale, x.argmax(axis=0), mean[:, 0] > 0


def jax_on(platform):
    jax = pytest.importorskip("jax")
    try:
        device = jax.devices(platform)[0]
    except RuntimeError:
        pytest.skip("needs a GPU, and JAX finds none")
    return SimpleNamespace(
        put=lambda x: jax.device_put(x, device),
        get=np.asarray,
        owns=lambda x: isinstance(x, jax.Array) and x.devices() == {device},
    )


@pytest.fixture
def cupy(cuda):
    return pytest.importorskip("cupy")


@pytest.fixture(params=["numpy", "jax", "jax-simulator", "jax-gpu", "cupy-gpu", "torch-gpu"])
def library(request):
    request.getfixturevalue("simulator" if "simulator" in request.param else "cpu_executor")
    if request.param == "numpy":
        return SimpleNamespace(put=np.array, get=np.asarray, owns=lambda x: type(x) is np.ndarray)
    if request.param.startswith("jax"):
        return jax_on("cuda" if "gpu" in request.param else "cpu")
    request.getfixturevalue("cuda")
    if request.param == "cupy-gpu":
        cupy = pytest.importorskip("cupy")
        return SimpleNamespace(put=cupy.asarray, get=cupy.asnumpy, owns=lambda x: type(x) is cupy.ndarray)
    torch = pytest.importorskip("torch")
    return SimpleNamespace(
        put=lambda x: torch.tensor(x).cuda(), get=lambda x: x.cpu().numpy(), owns=lambda x: x.is_cuda
    )


def test_results_are_the_library_s_own(library):
    results = centred(library.put(X), 2.0)
    assert all(map(library.owns, results))
    values, positions, signs = map(library.get, results)
    np.testing.assert_allclose(values, (X - X.mean(-1, keepdims=True)) * 2, atol=1e-6)
    np.testing.assert_array_equal(positions, X.argmax(0))
    np.testing.assert_array_equal(signs, X.mean(-1) > 0, strict=True)
    np.testing.assert_array_equal(library.get(results[0] + 1), values + 1)
    assert len(centred.plan(library.put(X), 2.0).kernels) >= 1


def test_views_and_degenerate_shapes_come_back(library):
    def views(x):
        return x.T, x[1:, 1::3], x[:0] + 1, x[2, 3, ...], x.reshape(-1), x[3:3]

    for got, expected in zip(fw.fuse(views)(library.put(X)), views(X), strict=True):
        assert library.owns(got)
        np.testing.assert_array_equal(library.get(got), expected, strict=True)


def test_a_definition_executes_and_validates(library):
    with fw.FusionDefinition() as fd:
        fd.add_output(fd.ops.softmax(fd.define_tensor([-1, -1]), -1))
    (y,) = fd.validate([library.put(X)])
    assert library.owns(y)
    np.testing.assert_allclose(library.get(y).sum(-1), 1, rtol=1e-5)


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_jax_types_and_memory(platform, cpu_executor):
    library, jnp = jax_on(platform), pytest.importorskip("jax.numpy")
    double = fw.fuse(lambda x: x + x)
    for dtype in (jnp.bfloat16, jnp.float16, jnp.int8, jnp.bool_):
        narrow = library.put(X.astype(dtype))
        np.testing.assert_array_equal(
            np.asarray(double(narrow)), np.asarray(narrow) + np.asarray(narrow), strict=True
        )
    results = [double(library.put(X + k)) for k in range(12)]  # each keeps its memory
    gc.collect()
    np.testing.assert_array_equal(np.stack(results), [(X + k) * 2 for k in range(12)])


def test_a_definition_takes_numbers_and_gives_views_with_jax_arrays(cpu_executor):
    jax, x = pytest.importorskip("jax"), jax_on("cpu").put(X)
    with fw.FusionDefinition() as fd:
        t, scale, rows = (
            fd.define_tensor([-1, -1]),
            fd.define_scalar(),
            fd.define_scalar(dtype=fw.DataType.Int),
        )
        fd.add_output(fd.ops.cast(fd.ops.mul(fd.ops.reshape(t, [rows, -1]), scale), fw.DataType.Float))
        fd.add_output(fd.ops.permute(t, [1, 0]))
        fd.add_output(fd.ops.argmax(t, 0))
    for scale, rows in ((0.5, 2), (2.0, 2), (2.0, 3)):
        expected = X.reshape(rows, -1) * scale, X.T, X.argmax(0).astype(np.int32)
        for got, wanted in zip(fd.execute([x, scale, rows]), expected, strict=True):
            np.testing.assert_array_equal(np.asarray(got), wanted, strict=True)
    with pytest.raises(TypeError, match="input 0 must hold values, but is a JAX tracer"):
        jax.jit(lambda x: fd.execute([x, 1.0, 2]))(x)


def test_a_definition_cannot_overwrite_a_jax_array(cpu_executor):
    with fw.FusionDefinition() as fd:
        t = fd.define_tensor([-1, -1])
        fd.add_output(fd.ops.neg(t), t)
    with pytest.raises(ValueError, match="is overwritten, so it must be writable"):
        fd.execute([jax_on("cpu").put(X)])


def test_jax_is_ordered_on_the_gpu():
    library, jax = jax_on("cuda"), pytest.importorskip("jax")
    slow = jax.jit(lambda x: jax.lax.fori_loop(0, 50, lambda _, v: jax.numpy.roll(v, 1) + 1, x))
    fused = fw.fuse(lambda x: x - x.mean() + x.max() + 1)  # has a temporary
    x = library.put(np.zeros(1 << 24, np.float32))
    for _ in range(12):  # inputs are dropped, and their memory wanted again, while kernels are queued
        x = fused(slow(x)) + 1
    assert (float(x.min()), float(x.max())) == (12 * 52, 12 * 52)


def test_jax_gets_its_gpu_memory_back():
    x, negated = jax_on("cuda").put(np.ones(1 << 24, np.float32)), fw.fuse(lambda x: -x)
    before = x.device.memory_stats()["bytes_in_use"]
    for _ in range(100):
        x = negated(x)
    assert x.device.memory_stats()["bytes_in_use"] - before < 16 * x.nbytes
    assert float(x.max()) == float(x.min()) == 1


def test_cupy_layouts_memory_and_writes_on_the_gpu(cupy):
    def update(x, y):
        x += y
        return x[::-1]

    x, pool = cupy.asarray(X), cupy.get_default_memory_pool()
    for pick in (lambda x: x.T, lambda x: x[::-1, 1::2], lambda x: x[1, 1, ...], lambda x: x[:0]):
        np.testing.assert_array_equal(fw.fuse(lambda x: x * 2)(pick(x)).get(), pick(X) * 2)
    view = fw.fuse(lambda x: x[1::2, 2:])(x)
    assert view.data.mem is x.data.mem
    np.testing.assert_array_equal(view.get(), X[1::2, 2:])
    used = pool.used_bytes()
    result = fw.fuse(update)(x[:3], x[3:])
    assert result.data.mem is x.data.mem
    np.testing.assert_array_equal(x[:3].get(), X[:3] + X[3:])
    np.testing.assert_array_equal(result.get(), (X[:3] + X[3:])[::-1])
    doubled = fw.fuse(lambda x: x * 2)(x)
    assert pool.used_bytes() > used
    del doubled
    assert pool.used_bytes() == used


def test_cupy_is_ordered_on_its_gpu_stream(cupy):
    fused = fw.fuse(lambda x: x - x.mean() + x.max() + 1)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.zeros(1 << 24, np.float32)
        for _ in range(12):
            for _ in range(50):
                x += 1
            x = fused(x) + 1
        assert (float(x.min()), float(x.max())) == (12 * 52, 12 * 52)
        stream.begin_capture()  # sees only what is queued on this very stream
        y = fused(x)
        graph = stream.end_capture()
        x.fill(5)
        graph.launch(stream)
        assert float(y.min()) == float(y.max()) == 6
