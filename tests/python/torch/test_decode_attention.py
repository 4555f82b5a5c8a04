"""Attention with a few queries, as generated kernels."""

import pytest

torch = pytest.importorskip("torch")

from backend_support import compiled, counting

from fusewright._torch.rewrites import decode_attention, editing

F = torch.nn.functional


@pytest.fixture
def device(kernel_executor, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(editing, "_TENSOR_CORE_DEVICE", kernel_executor)
    monkeypatch.setattr(decode_attention, "_MIN_KEYS", 1)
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


@pytest.mark.parametrize(
    "read, is_stored",
    [
        (lambda x: x[:, :, :24], True),
        (lambda x: torch.cat((x, x[:, :, :1] + 1), 2), True),
        (lambda x: x.index_copy_(2, torch.tensor([3], device=x.device), x[:, :, :1] + 1), True),
        (lambda x: x * 0.5, False),
    ],
)
def test_a_large_cache_stays_with_the_library_if_it_is_in_memory(device, monkeypatch, read, is_stored):
    monkeypatch.setattr(decode_attention, "_MAX_STORED_BYTES", 1024)
    with counting() as growth:
        attend = compiled(lambda q, k, v: F.scaled_dot_product_attention(q, read(k), read(v)))
        attend(*(normal(device, 1, 2, n, 16) for n in (1, 32, 32)))
    assert any("scaled_dot_product" in name for name in growth["fallbacks"]) == is_stored


def test_training_stays_with_the_library(device):
    q, k, v = (normal(device, 1, 2, n, 16).requires_grad_() for n in (1, 32, 32))
    with torch.enable_grad(), counting() as growth:
        compiled(lambda *x: F.scaled_dot_product_attention(*x))(q, k, v)
    assert any("scaled_dot_product" in name for name in growth["fallbacks"])
