"""The decorator on JAX arrays, outside and inside JAX's transformations."""

import logging
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import fusewright as fw
from function_fuzzing.comparison import assert_same, compare

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of a shared GPU
jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax


@pytest.fixture(params=["cpu", "cuda"], autouse=True)
def _on_each_platform(request, cpu_executor):
    try:
        device = jax.devices(request.param)[0]
    except RuntimeError:
        pytest.skip("needs a GPU, and JAX finds none")
    with jax.default_device(device), jax.default_matmul_precision("highest"):
        yield


def sample(*shape):
    return jnp.asarray(np.random.default_rng(len(shape)).standard_normal(shape, np.float32))


def norm(x, w):
    centred = x - x.mean(-1, keepdims=True)
    return jax.nn.relu(centred * lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5) * w)


def kernel_calls(function, *args):
    return jax.jit(function).lower(*args).as_text().count("@fusewright")


GENERATED = """
jax.nn.softmax(x); jax.nn.logsumexp(x, 0); jax.nn.gelu(x) * s; jax.nn.silu(x); jax.nn.softplus(x)
x.std(0); x.argmax(1); jnp.where(x > 0, x, s); jnp.cumsum(x, 1); lax.cummax(x, 0, reverse=True); x[i] + 1
x[:, i * 9] + 1; x[i[0]] * 2; jnp.take(x, i * 9, axis=1); jnp.take_along_axis(x, i[:, None], 1)
lax.dynamic_slice(x, (i[0], 1), (2, 2)); x**3; x**-2; jnp.pad(x, 1) * 2; jnp.concatenate([x, -x])
jnp.stack([x, x]); x.T[::-1, ::2] + 1; jnp.roll(x, 1) * 2; jnp.tril(x); (x * 1e10).astype(jnp.int32)
jnp.log(x).astype(jnp.uint8); i // (i - 2); lax.div(i, i - 2); lax.rem(i, i - 2); x % 0.75
lax.round(x * 0 + 2.5); jnp.sign(jnp.log(x)); jnp.clip(x, -s, s); abs(x * 1j + 1)
x.astype(jnp.bfloat16) * s; (i > 0).any(); jax.nn.one_hot(i, 4); jnp.maximum(x, 1 - s**2)
jnp.linalg.norm(x, axis=0); jnp.isfinite(jnp.log(x)); jnp.asarray(s) * i; s * 2
jnp.tile(x, (2, 3)) * s; sum(x); jnp.unstack(x, axis=1)[2] + 1
"""


def test_everyday_functions_are_generated():
    texts = [text for text in re.split(r"; |\n", GENERATED) if text]
    function = eval("lambda x, i, s: {" + ", ".join(f"{text!r}: {text}" for text in texts) + "}")
    fused = fw.fuse(function)
    for s in (0.5, 2.0):
        assert compare(function, lambda s=s: [sample(3, 4), jnp.array([2, 0, -1]), s], fused) == {}


def test_one_trace_serves_all_floats(caplog):
    def function(x, s):
        scaled = jax.tree.map(lambda leaf: leaf * s, {"x": x})["x"]
        return jax.grad(lambda y, k: (jnp.where(y > 0, y, k) * jax.nn.leaky_relu(y, k)).sum())(scaled, s)

    fused = fw.fuse(function)
    with caplog.at_level(logging.DEBUG, "fusewright"):
        for s in (0.5, 2.0, 3.0):
            compare(function, lambda s=s: [sample(3), s], fused)
    assert caplog.messages.count("traced function") == 1


def test_what_is_not_generated_stays_with_xla():
    def function(x, w):
        return jnp.sort(jax.nn.softmax(jnp.tanh(x) @ w)) * 2

    fused = fw.fuse(function)
    assert set(compare(function, lambda: [sample(3, 4), sample(4, 4)], fused)) == {
        "jax.dot_general",
        "jax.sort",
    }
    assert kernel_calls(fused, sample(3, 4), sample(4, 4)) == 3
    plan = fused.plan(sample(3, 4), sample(4, 4))
    assert len(plan.kernels) == 3 and "jax.sort" in str(plan)


def scanned(f):
    return lambda x, w: lax.scan(lambda carry, row: (f(row, carry), carry), w, x)


def summed(f):
    return lambda x, w: (f(x, w) ** 2).sum()


TRANSFORMS = {
    "jit": jax.jit,
    "grad": lambda f: jax.grad(summed(f), (0, 1)),
    "jit of value_and_grad": lambda f: jax.jit(jax.value_and_grad(summed(f), 1)),
    "jvp": lambda f: lambda x, w: jax.jvp(f, (x, w), (x * x, w)),
    "vmap": lambda f: jax.vmap(f, (0, None)),
    "vmap of grad": lambda f: jax.jit(jax.vmap(jax.grad(summed(f)), (0, None))),
    "scan": scanned,
    "grad of scan": lambda f: jax.grad(lambda x, w: scanned(f)(x, w)[0].sum()),
    "hessian": lambda f: jax.hessian(summed(f), 1),
    "checkpoint": lambda f: jax.grad(summed(jax.checkpoint(f))),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_inside_a_transformation(name):
    ours, theirs = TRANSFORMS[name](fw.fuse(norm)), jax.jit(TRANSFORMS[name](norm))
    x, w = sample(3, 8), sample(8)
    assert_same(ours(x, w), theirs(x, w), tolerance=2e-4)
    assert kernel_calls(ours, x, w) >= 1


def test_the_backward_pass_is_one_fusion_and_follows_custom_rules():
    assert kernel_calls(lambda x, w: jax.vjp(fw.fuse(norm), x, w)[1](x), sample(3, 8), sample(8)) == 1

    @jax.custom_vjp
    def doubling(x):
        return x

    doubling.defvjp(lambda x: (x, None), lambda _, grad: (grad * 2,))
    gradient = jax.grad(fw.fuse(lambda x: (doubling(x * 3) + jax.nn.relu(x)).sum()))(jnp.zeros(2))
    assert gradient.tolist() == [6, 6]


def test_state_is_read_on_each_call_also_under_jit():
    state = {"w": sample(4), "table": np.ones(4, np.float32)}
    fused = fw.fuse(lambda x: x * state["w"] * np.exp(state["table"]))
    for _ in range(2):
        compare(fused.__wrapped__, lambda: [sample(3, 4)], fused)
        state["w"] += 1
        state["table"] += 1
    closing = jax.jit(lambda x, w: fw.fuse(lambda y: y * w)(x))
    assert closing(jnp.ones(2), 3.0).tolist() == [3, 3]


def test_arguments_can_be_donated_and_never_change():
    def bumped(x):
        x += 1
        return x - x.mean()

    x = jnp.arange(4.0)
    assert fw.fuse(bumped)(x).tolist() == [-1.5, -0.5, 0.5, 1.5] and x.tolist() == [0, 1, 2, 3]
    x = jnp.arange(4.0)  # one that the host has read may still be lent to NumPy
    assert jax.jit(fw.fuse(bumped), donate_argnums=0)(x).tolist() == [-1.5, -0.5, 0.5, 1.5]
    assert x.is_deleted()


def test_64_bits_follow_the_switch():
    fused = fw.fuse(lambda x: x.sum() + jnp.arange(2))
    compare(fused.__wrapped__, lambda: [jnp.ones(2, jnp.int8)], fused)
    with jax.enable_x64(True):
        compare(fused.__wrapped__, lambda: [jnp.ones(2, jnp.int8)], fused)


def test_the_size_of_a_named_axis_is_followed():
    centred = jax.vmap(fw.fuse(lambda x: x - lax.pmean(x, "rows")), axis_name="rows")
    for rows in (2, 3, 2):
        assert_same(centred(sample(rows, 4)), sample(rows, 4) - sample(rows, 4).mean(0))


def test_temporaries_and_a_long_run_of_calls(monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_SIMULATE", "1")
    fused, x = fw.fuse(lambda x: x - x.mean(0) + x.max(1)[::-1, None] + 1), jnp.zeros((256, 64))
    before = fw.stats()["launches"]
    for _ in range(12):
        x = fused(x) + 1
    assert (float(x.min()), float(x.max())) == (24, 24) and fw.stats()["launches"] - before >= 24


def test_branching_names_the_line():
    with pytest.raises(TypeError, match=rf"^{re.escape(__file__)}:\d+: cannot branch"):
        fw.fuse(lambda x: x if x.sum() > 0 else -x)(sample(3))


def test_sharded_arrays_are_not_gathered():
    if jax.config.jax_default_device.platform != "cpu":
        pytest.skip("several devices are made up on the CPU")
    script = """if True:
        import jax, numpy as np, fusewright as fw
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
        mesh = Mesh(np.array(jax.devices()), ["rows"])
        x = jax.device_put(np.arange(16.0, dtype="f").reshape(4, 4) / 9, NamedSharding(mesh, P("rows")))
        w = jax.numpy.arange(4.0)
        plain = lambda x, w: jax.nn.softmax(x * w)
        def by_shard(f):
            mapped = jax.shard_map(f, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P("rows"))
            return jax.jit(jax.value_and_grad(lambda x, w: (mapped(x, w) ** 2).sum(), (0, 1)))
        for make, is_fused in ((jax.jit, False), (by_shard, True)):
            ours, theirs = make(fw.fuse(plain)), make(plain)
            jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-6), ours(x, w), theirs(x, w))
            text = ours.lower(x, w).compile().as_text()
            assert "all-gather" not in text and ('target="fusewright"' in text) == is_fused
        assert fw.fuse(plain)(x, w).sharding.is_equivalent_to(x.sharding, 2)
        assert any("partitions" in name for name in fw.stats()["fallbacks"])
    """
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
