"""Norms before thin products and rotary embeddings after them, in the product's kernel on tensor cores."""

import pytest
import torch
import torch.nn.functional as F

from fusewright._core import DType, Executor, Fusion
from traced_kernels import check, on, plan_and_run, whole

BF16, F16 = torch.bfloat16, torch.float16


def small(*shape, dtype=BF16, seed=0):
    return (whole(*shape, seed=seed + len(shape)) // 3).to(dtype)


def one_kernel(function, *args, device, kinds=(), **options):
    """Checks the results, and that a single launch on tensor cores gives them."""
    with torch.no_grad():
        plan = check(
            function, *args, device=device, target="h100", tile_kinds=["tensor cores", *kinds], **options
        )
    assert len(plan.kernels) == 1, plan
    assert all(kind in plan.kernels[0].tile for kind in ("tensor cores", *kinds)), plan
    return plan.kernels[0]


def planned(function, *shapes, **options):
    with torch.no_grad():
        args = [torch.empty(shape, dtype=BF16) for shape in shapes]
        return plan_and_run(function, args, runs=False, target="h100", **options)[0]


def centred(x):
    """Two statistics, of which the second needs the first. Every value is a small whole number."""
    shifted = x.float() - x.float().amax(-1, keepdim=True)
    return (shifted + (shifted * shifted).sum(-1, keepdim=True) % 5).to(x.dtype)


@pytest.mark.parametrize("kinds", [[], ["staged"], ["cluster"], ["cluster", "staged"], ["prefetch"]], ids=str)
@pytest.mark.parametrize("tokens, terms, skip", [(1, 1024, 0), (3, 524, 3), (11, 264, 9)])
def test_statistics_of_the_thin_operand(kernel_executor, kinds, tokens, terms, skip):
    # Every term is negative, and each token has its own max, so padding or another token's would show.
    x = small(tokens, terms) - 4 - torch.arange(tokens, dtype=BF16)[:, None]
    args = x, small(40, terms, seed=1)
    one_kernel(
        lambda x, w: F.linear(centred(x), w), *args, device=kernel_executor, kinds=kinds, skip_schedules=skip
    )


NORMS = {
    "rms": lambda x, gain: (
        gain * (x.float() * (x.float().pow(2).mean(-1, keepdim=True) + 1e-5).rsqrt()).to(x.dtype)
    ),
    "layer": lambda x, gain: F.layer_norm(x, gain.shape, gain, gain),
    "softmax": lambda x, gain: (x * gain).softmax(-1),
}


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("dtype, kinds", [(BF16, []), (F16, ["staged"])])
def test_a_norm_before_a_product(kernel_executor, name, dtype, kinds):
    """The matrix picks terms, so the results are the norm's."""
    source = torch.Generator().manual_seed(0)
    x, gain = (torch.randn(shape, generator=source).to(dtype) for shape in ((5, 200), (200,)))
    args = x + 1, gain, torch.eye(200, dtype=dtype)[::5].contiguous()
    one_kernel(
        lambda x, gain, w: F.linear(NORMS[name](x, gain), w),
        *args,
        device=kernel_executor,
        kinds=kinds,
        exact=False,
    )


def test_a_statistic_may_also_scale_the_results(kernel_executor):
    def quantised(x, w):
        scale = x.float().abs().amax(-1, keepdim=True)
        return F.linear((x / scale).to(x.dtype), w) * scale

    x = small(3, 96).clamp(-2, 2) * torch.tensor([[1], [4], [32]], dtype=BF16)
    one_kernel(quantised, x, small(24, 96, seed=1), device=kernel_executor)


def test_each_product_of_a_batch_has_its_own_statistics(kernel_executor):
    x = small(3, 2, 72) - torch.arange(6, dtype=BF16).view(3, 2, 1)
    one_kernel(lambda x, w: centred(x) @ w, x, small(3, 72, 32, seed=1), device=kernel_executor)


def test_products_that_share_a_norm_each_compute_it(kernel_executor):
    def project(x, *weights):
        normed = centred(x)
        return [F.linear(normed, w) for w in weights]

    args = small(2, 256), small(48, 256, seed=1), small(20, 256, seed=2)
    with torch.no_grad():
        plan = check(project, *args, device=kernel_executor, target="h100")
    assert len(plan.kernels) == 1 and str(plan).count("amax") == 2, plan


def test_a_plan_for_nearby_sizes_recomputes_the_norm_too(kernel_executor):
    fusion = Fusion()
    x, *weights = (fusion.tensor_input(DType.bfloat16, [-1, -1]) for _ in range(3))
    wide = fusion.cast(x, DType.float32)
    shifted = fusion.map("sub", [wide, fusion.reduce("amax", wide, [1], True)])
    for w in weights:
        fusion.output(fusion.product(fusion.cast(shifted, DType.bfloat16), fusion.permute(w, [1, 0])))
    executor = Executor(fusion, target="h100", dynamic=True)
    for tokens, terms in (5, 512), (7, 640), (6, 400):
        x, *weights = (on(small(rows, terms), kernel_executor) for rows in (tokens, 1024, 768))
        plan = executor.plan([x, *weights])
        assert len(plan.kernels) == 1 and str(plan).count("amax") == 2, plan
        expected = [F.linear((x - x.amax(1, keepdim=True)).double(), w.double()).float() for w in weights]
        torch.testing.assert_close(executor.execute([x, *weights]), expected, rtol=0, atol=0)


def test_a_product_may_replace_the_operand_of_its_norm(kernel_executor):
    def update(x, w):
        x.copy_(F.linear(centred(x), w))

    with torch.no_grad():
        check(update, small(2, 64), small(64, 64, seed=1), device=kernel_executor, target="h100")


def test_a_norm_that_is_needed_anyway_is_computed_once(simulator):
    def both(x, w):
        normed = centred(x)
        return normed, F.linear(normed, w)

    assert str(planned(both, (8, 1024), (2048, 1024))).count("amax") == 1


@pytest.mark.parametrize("rows, computed", [(2048, 2), (65536, 1)])
def test_only_short_products_compute_a_shared_norm_again(simulator, rows, computed):
    def project(x, *weights):
        normed = (x - x.float().amax(-1, keepdim=True)).to(x.dtype)
        return [F.linear(normed, w) for w in weights]

    plan = planned(project, (1, 2048), (rows, 2048), (rows - 128, 2048))
    assert str(plan).count("amax") == computed, plan


def test_a_tokens_bits_do_not_depend_on_its_batch_after_a_norm(kernel_executor):
    source = torch.Generator().manual_seed(0)
    x, w = (on(torch.randn(rows, 520, generator=source).to(BF16), kernel_executor) for rows in (40, 32))

    def first_token(x):
        def layer(x, w):
            return rotated(F.linear(NORMS["rms"](x, w[0]), w), x[:, :32], x[:, 32:64], "halves")

        return plan_and_run(layer, [x, w], batch_invariant=True, target="h100")[1][0]

    assert torch.equal(first_token(x[:1]), first_token(x))


def rotated(x, cos, sin, form):
    if form == "halves":
        first, second = x.chunk(2, -1)
        return x * cos + torch.cat((-second, first), -1) * sin
    if form == "joined halves":
        (first, second), cos, sin = x.chunk(2, -1), cos.chunk(2, -1)[0], sin.chunk(2, -1)[0]
        return torch.cat((first * cos - second * sin, second * cos + first * sin), -1)
    even, odd, cos, sin = x[..., ::2], x[..., 1::2], cos[..., ::2], sin[..., ::2]
    return torch.stack((even * cos - odd * sin, odd * cos + even * sin), -1).flatten(-2)


@pytest.mark.parametrize("form", ["halves", "interleaved"])
@pytest.mark.parametrize(
    "tokens, heads, width, transposed, kinds",
    [(1, 2, 128, False, []), (3, 3, 20, False, ["cluster"]), (9, 2, 32, True, [])],
)
def test_rotated_keys_go_from_the_product_into_a_cache(
    kernel_executor, form, tokens, heads, width, transposed, kinds
):
    def append(x, w, cos, sin, cache, slots):
        cache[slots] = rotated(F.linear(centred(x), w).view(tokens, heads, width), cos, sin, form)

    w = small(heads * width, 128, seed=1)
    angles = (small(tokens, 1, width, seed=seed) for seed in (2, 3))
    cache, slots = small(12, heads, width), torch.arange(tokens).flip(0) + 2
    args = small(tokens, 128), w.t().contiguous().t() if transposed else w, *angles, cache, slots
    assert "scatter" in one_kernel(append, *args, device=kernel_executor, kinds=kinds).name


def test_partners_may_be_far_apart(kernel_executor):
    def project(x, w, cos, sin):
        return rotated(F.linear(x, w).view(2, 2, 192), cos, sin, "joined halves")

    args = small(2, 64), small(384, 64, seed=1), small(192, seed=2), small(192, seed=3)
    one_kernel(project, *args, device=kernel_executor)


@pytest.mark.parametrize("tokens", [1, 4])
def test_a_decoders_projections_take_one_launch(simulator, tokens):
    def project(x, gain, cos, sin, *weights):
        normed = NORMS["rms"](x, gain)
        q, k, v = (F.linear(normed, w).view(tokens, -1, 128) for w in weights)
        return rotated(q, cos, sin, "halves"), rotated(k, cos, sin, "halves"), v

    shapes = (tokens, 2048), (2048,), *[(tokens, 1, 128)] * 2, (2048, 2048), *[(512, 2048)] * 2
    plan = planned(project, *shapes)
    assert len(plan.kernels) == 1, plan
