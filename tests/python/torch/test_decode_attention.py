"""Attention with a few queries, as generated kernels."""

import math

import pytest

torch = pytest.importorskip("torch")

from backend_support import compiled, counting
from torch.nn.attention import SDPBackend, sdpa_kernel

from fusewright._torch.rewrites import editing
from traced_kernels import plan_and_run

F = torch.nn.functional


@pytest.fixture
def device(kernel_executor, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(editing, "_TENSOR_CORE_DEVICE", kernel_executor)
    monkeypatch.setattr("fusewright._torch.backend.cache_tag", lambda *_: None)
    with torch.no_grad():
        yield kernel_executor


def normal(device, *shape, dtype=torch.bfloat16):
    return torch.randn(shape).to(device, dtype)


def check_generated(function, *args, fast=None):
    """Rounding the weights and the result costs two half units of the largest value's last place."""
    with counting() as growth:
        got = (fast or compiled(function))(*args)
    assert growth["fallbacks"] == {}
    eager = function(*args)
    exact = function(*(x.double() if x.is_floating_point() else x for x in args))
    torch.testing.assert_close(
        got.double(), exact, rtol=0, atol=2 * torch.finfo(got.dtype).eps, equal_nan=True
    )
    assert got.dtype == eager.dtype
    assert all(a == b for a, b, size in zip(got.stride(), eager.stride(), got.shape, strict=True) if size > 1)
    return got


@pytest.mark.parametrize("queries, keys, dtype", [(1, 64, torch.bfloat16), (8, 37, torch.float16)])
def test_grouped_heads(device, queries, keys, dtype):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in (q, k, v)), enable_gqa=True)

    cache = (normal(device, 2, keys, 2, 32, dtype=dtype) for _ in range(2))
    check_generated(attend, normal(device, 2, queries, 4, 32, dtype=dtype), *cache)


def test_a_query_whose_keys_are_all_masked_gives_zeros(device):
    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, scale=0.3)

    mask = torch.arange(40, device=device) < torch.tensor([0, 17], device=device)[:, None, None, None]
    got = check_generated(attend, *(normal(device, 2, 1, n, 16) for n in (1, 40, 40)), mask)
    assert not got[0].any()


def test_a_paged_and_repeated_cache_with_a_bias(device):
    def attend(q, k_pages, v_pages, table, bias):
        k, v = (x[table].flatten(1, 2).transpose(1, 2).repeat_interleave(2, 1) for x in (k_pages, v_pages))
        return F.scaled_dot_product_attention(q, k, v, bias)

    pages = (normal(device, 7, 8, 2, 16) for _ in range(2))
    table = torch.tensor([[6, 0, 3], [2, 5, 1]], device=device)
    check_generated(attend, normal(device, 2, 4, 1, 16), *pages, table, normal(device, 1, 4, 1, 24))


def test_a_repeated_cache_that_grows(device):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k.repeat_interleave(2, 1), v.repeat_interleave(2, 1))

    fast, q = compiled(attend), normal(device, 1, 2, 1, 16)
    for keys in (30, 31, 32, 33):
        check_generated(attend, q, *(normal(device, 1, 1, keys, 16) for _ in range(2)), fast=fast)


def in_one_pass(function, *args, **options):
    plan, got = plan_and_run(function, args, target="h200", **options)
    assert "step 1" not in str(plan) and "in one pass" in plan.kernels[0].tile, plan
    return got


@pytest.mark.parametrize("heads, queries", [(4, 1), (8, 8), (18, 1), (6, 5)])
def test_it_takes_one_pass(device, heads, queries):
    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)

    q, k, v = (normal(device, 2, *sizes, 64) for sizes in ((heads, queries), (1, 301), (1, 301)))
    mask = (torch.rand(2, 1, queries, 301) < 0.7).to(device)
    exact = attend(q.double(), k.double(), v.double(), mask)
    torch.testing.assert_close(in_one_pass(attend, q, k, v, mask).double(), exact, rtol=2**-8, atol=2**-14)


@pytest.mark.parametrize("kinds", [["cluster"], ["split"]])
def test_masks_and_numbers_that_are_not_finite(device, kinds):
    q, k, v = (normal(device, 6, 2, n, 16) for n in (1, 300, 300))
    mask = torch.zeros(6, 1, 1, 300, dtype=q.dtype, device=device)
    mask[0] = -math.inf
    mask[1:4, ..., :200] = -math.inf
    mask[4, ..., :280] = torch.finfo(q.dtype).min
    v[1, 0, 5, 0], k[2, 1, 250, 0] = math.nan, math.nan
    v[3:5, :, :200] = torch.finfo(q.dtype).max
    v[5, 0, 9, 3] = math.inf
    got = in_one_pass(lambda *x: F.scaled_dot_product_attention(*x), q, k, v, mask, tile_kinds=kinds)
    with sdpa_kernel(SDPBackend.MATH):
        exact = F.scaled_dot_product_attention(q.double(), k.double(), v.double(), mask.double())
    torch.testing.assert_close(got.double(), exact, rtol=2**-8, atol=2**-14, equal_nan=True)


def test_a_cache_that_grows_needs_few_kernels(device):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, enable_gqa=True)

    fast, q = compiled(attend), normal(device, 1, 4, 1, 16)
    with counting() as growth:
        for keys in range(200, 240):
            check_generated(attend, q, *(normal(device, 1, 2, keys, 16) for _ in range(2)), fast=fast)
    assert growth["kernels"] <= 12


def test_batch_invariance(device):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, enable_gqa=True)

    q, k, v = normal(device, 40, 4, 2, 32), normal(device, 40, 1, 270, 32), normal(device, 40, 1, 270, 32)
    together = in_one_pass(attend, q, k, v, batch_invariant=True)
    alone = in_one_pass(attend, q[7:8, :, 1:], k[7:8], v[7:8], batch_invariant=True)
    assert torch.equal(alone, together[7:8, :, 1:])


def test_training_stays_with_the_library(device):
    q, k, v = (normal(device, 1, 2, n, 16).requires_grad_() for n in (1, 32, 32))
    with torch.enable_grad(), counting() as growth:
        compiled(lambda *x: F.scaled_dot_product_attention(*x))(q, k, v)
    assert any("scaled_dot_product" in name for name in growth["fallbacks"])
