"""Settings that change after a function has been compiled."""

import contextlib
import math

import pytest

torch = pytest.importorskip("torch")

from backend_support import compiled, counting
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel

from fusewright._torch.backend import FORWARD_MODE_FALLBACK

F = torch.nn.functional
close = torch.testing.assert_close


@contextlib.contextmanager
def setting(owner, name, value):
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def test_attention_follows_the_backend_that_is_chosen_later(cpu_executor):
    twin, x = compiled(lambda x: F.scaled_dot_product_attention(x, x, x) * 2), torch.randn(1, 2, 8, 16)
    for backend, call in [(SDPBackend.FLASH_ATTENTION, "flash"), (SDPBackend.MATH, "bmm")] * 2:
        with sdpa_kernel(backend), counting() as growth:
            twin(x)
        assert growth["fallbacks"] and all(call in name for name in growth["fallbacks"])


@pytest.mark.parametrize("trains", [False, True])
def test_float16_accumulation_turned_on_later(cuda, trains):
    layer, x = torch.nn.Linear(64, 64).to(cuda).half(), torch.randn(8, 64, device=cuda).half()
    twin = compiled(lambda x: layer(x).relu())
    with torch.set_grad_enabled(trains):
        early = twin(x)
        with setting(torch.backends.cuda.matmul, "allow_fp16_accumulation", True):
            close(twin(x), layer(x).relu())
            if trains:
                early.sum().backward()


def test_a_replay_follows_cudnns_switch_for_tf32(cuda):
    convolve, x = torch.nn.Conv2d(64, 64, 3).to(cuda), torch.randn(8, 64, 32, 32, device=cuda)
    twin = compiled(convolve, mode="reduce-overhead")
    for allowed in (True, False):
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=allowed):
            results, expected = [twin(x) for _ in range(4)], convolve(x)
    close(results, [expected] * 4, rtol=2e-5, atol=2e-5)


def test_a_zero_that_is_built_into_the_graph_keeps_its_sign(cpu_executor):
    twin = compiled(lambda x, value: x.masked_fill(x > 0, value))
    for value in (0.0, -0.0, 1.5, 0.0, -0.0):
        assert math.copysign(1, twin(torch.ones(2), value)[0]) == math.copysign(1, value)


@pytest.mark.parametrize("warm", [False, True])
def test_tangents_of_forward_mode_are_kept(cpu_executor, warm):
    twin, x, tangent = compiled(lambda x: (x * x).sum()), torch.randn(5), torch.randn(5)
    if warm:
        twin(x)
    with forward_ad.dual_level():
        with counting() as growth:
            twin(x)
        result = forward_ad.unpack_dual(twin(forward_ad.make_dual(x, tangent)))
    close(result.tangent, (2 * x * tangent).sum())
    assert growth["fallbacks"] == {FORWARD_MODE_FALLBACK: 1}
    with counting() as growth:
        twin(x)
    assert not growth["fallbacks"]
