"""Two products with a softmax between them, in one pass over the keys and values.

Queries and keys are small whole numbers, so that the scores are exact in any order.
"""

import math

import pytest
import torch

from traced_kernels import bytes_moved, on, plan_and_run, whole

BF16, F16, FP8 = torch.bfloat16, torch.float16, torch.float8_e4m3fn
ONE_PASS = "two products in one pass"


def weigh(weights, v):
    """The second product. With float64 values it is the reference, which rounds no weight."""
    return weights.to(v.dtype) @ v


def attend(q, k, v):
    return weigh(((q @ k.mT).float() * 0.125).softmax(-1), v)


def attend_with_bias(q, k, v, bias):
    return weigh(((q @ k.mT).float() * 0.125 + bias).softmax(-1), v)


def attend_up_to(q, k, v, lengths):
    unused = torch.arange(k.shape[-2], device=q.device) >= lengths[:, None, None]
    return weigh(((q @ k.mT).float() * 0.125).masked_fill(unused, -math.inf).softmax(-1), v)


def operands(batch, queries, keys, width, value_width=None, dtype=BF16):
    q, k = (whole(batch, n, width, seed=n) // 3 for n in (queries, keys))
    v = torch.randn(batch, keys, value_width or width, generator=torch.Generator().manual_seed(2))
    return q.to(dtype), k.to(dtype), v.to(dtype)


def run(function, *args, device, target="h200", **options):
    with torch.no_grad():
        plan, result = plan_and_run(function, [on(x, device) for x in args], target=target, **options)
    return plan, result.cpu()


def in_one_pass(function, q, k, v, *rest, device, **options):
    """The result must be that of unrounded weights, rounded once, and finite just where eager mode's is."""
    plan, got = run(function, q, k, v, *rest, device=device, **options)
    assert any(ONE_PASS in kernel.tile for kernel in plan.kernels), plan
    exact, eager = function(q, k, v.double(), *rest), function(q, k, v, *rest)
    half_unit = torch.finfo(got.dtype).eps / 2
    torch.testing.assert_close(got.double(), exact, rtol=half_unit, atol=half_unit / 16, equal_nan=True)
    torch.testing.assert_close(got, eager, rtol=2 * half_unit, atol=4 * half_unit, equal_nan=True)
    return plan


@pytest.mark.parametrize(
    "batch, queries, keys, width, value_width, dtype",
    [
        (2, 4, 256, 128, 128, BF16),
        (1, 1, 37, 64, 64, F16),
        (3, 3, 200, 80, 80, BF16),
        (1, 16, 131, 32, 32, F16),
        (2, 11, 48, 48, 24, BF16),
        (1, 8, 9, 16, 40, BF16),
        (8, 2, 70, 256, 256, BF16),
    ],
)
def test_sizes(kernel_executor, batch, queries, keys, width, value_width, dtype):
    args = operands(batch, queries, keys, width, value_width, dtype)
    plan = in_one_pass(attend, *args, device=kernel_executor)
    assert "step 1" not in str(plan)


@pytest.mark.parametrize(
    "kinds, threads",
    [(["split"], 128), (["split", "prefetch"], 64), (["cluster"], 256), (["cluster", "prefetch"], 64)],
)
@pytest.mark.parametrize("queries, dtype", [(2, BF16), (12, F16)])
def test_the_keys_are_divided_over_blocks(kernel_executor, kinds, threads, queries, dtype):
    args = (*operands(4, queries, 1100, 32, dtype=dtype), torch.tensor([1093, 70, 1, 1100]))
    plan = in_one_pass(attend_up_to, *args, device=kernel_executor, tile_kinds=kinds, tile_threads=threads)
    assert all(kind in plan.kernels[0].tile for kind in kinds)


@pytest.mark.parametrize("target", ["tiny", "sm_80"])
def test_other_devices(simulator, target):
    in_one_pass(attend, *operands(2, 2, 700, 16), device=simulator, target=target)


def test_keys_and_values_are_read_once_and_no_score_is_written():
    q, k, v = (torch.empty(64, n, 128, dtype=BF16) for n in (4, 512, 512))
    plan, _ = run(attend, q, k, v, device="cpu", runs=False)
    assert len(plan.kernels) == 1
    assert bytes_moved(plan) == 2 * q.nbytes + k.nbytes + v.nbytes


def test_heads_share_keys_that_the_program_repeats(kernel_executor):
    def repeated(q, k, v):
        return attend(q, *(x[:, None].expand(-1, 3, -1, -1).flatten(0, 1) for x in (k, v)))

    _, k, v = operands(2, 1, 150, 32)
    plan = in_one_pass(repeated, operands(6, 2, 1, 32)[0], k, v, device=kernel_executor)
    assert "over 2 x 6 x 150 x 32" in str(plan)


def test_a_window_a_soft_cap_and_alibi(kernel_executor):
    def decorated(q, k, v, slopes, position):
        distance = position - torch.arange(k.shape[1], device=q.device)
        scores = 30 * ((q @ k.mT).float() / 240).tanh() - slopes[:, None] * distance
        return weigh(torch.where((distance >= 0) & (distance < 50), scores, -math.inf).softmax(-1), v)

    extra = torch.tensor([0.5, 0.25, 0.125, 0.0625]), torch.tensor(160)
    in_one_pass(decorated, *operands(2, 4, 171, 32), *extra, device=kernel_executor)


def test_scores_in_16_bits_keep_their_roundings(kernel_executor):
    def narrow(q, k, v, mask):
        return weigh((q @ k.mT * 0.3 + mask).softmax(-1, dtype=torch.float32), v)

    in_one_pass(narrow, *operands(2, 2, 90, 32), (whole(2, 1, 90) / 7).to(BF16), device=kernel_executor)


def test_a_softmax_that_is_spelled_out_and_normalises_last(kernel_executor):
    def spelled(q, k, v):
        scores = (q @ k.mT).float()
        weights = ((scores - scores.amax(-1, keepdim=True)) * 0.25).exp2()
        return weigh(weights / weights.sum(-1, keepdim=True), v)

    in_one_pass(spelled, *operands(2, 4, 100, 32), device=kernel_executor)


def test_pages(kernel_executor):
    def paged(q, k, v, table, lengths):
        return attend_up_to(q, k[table].flatten(1, 2), v[table].flatten(1, 2), lengths)

    _, k, v = operands(9, 1, 12, 32)
    table = torch.tensor([[8, 0, 3, 3, 1], [2, 5, -2, 6, 4]], dtype=torch.int32)
    args = operands(2, 4, 1, 32)[0], k, v, table, torch.tensor([60, 41])
    assert "step 1" not in str(in_one_pass(paged, *args, device=kernel_executor))


def test_a_float8_cache(kernel_executor):
    def widened(q, k, v):
        return attend(q, k.to(q.dtype), v if v.dtype == torch.float64 else v.to(q.dtype))

    q, k, v = operands(2, 4, 75, 128)
    assert "step 1" not in str(in_one_pass(widened, q, k.to(FP8), v.to(FP8), device=kernel_executor))


def test_values_that_are_part_of_the_keys(kernel_executor):
    q, k, _ = operands(2, 4, 64, 48)
    plan, got = run(lambda q, k: attend(q, k, k[..., :32]), q, k, device=kernel_executor)
    assert ONE_PASS in plan.kernels[0].tile
    torch.testing.assert_close(got.double(), attend(q, k, k[..., :32].double()), rtol=2**-8, atol=2**-12)


def test_transposed_values(kernel_executor):
    q, k, v = operands(2, 4, 96, 32)
    in_one_pass(attend, q, k, v.mT.contiguous().mT, device=kernel_executor)


@pytest.mark.parametrize("kinds", [["cluster"], ["split"]])
@pytest.mark.parametrize("dtype", [BF16, F16])
def test_masked_rows_and_numbers_that_are_not_finite(kernel_executor, kinds, dtype):
    q, k, v = operands(9, 2, 300, 16, dtype=dtype)
    bias = torch.zeros(9, 2, 300)
    bias[0, 0] = -math.inf  # NaN, but not for the other query
    bias[1] = torch.finfo(torch.float32).min  # the mean of the values
    bias[2, 0, 7], bias[2, 1, 299] = math.nan, math.inf
    bias[3:7, :, :200] = -math.inf
    v[3, 5, 0], v[3, 150, 1] = math.nan, math.inf  # a weight of 0 does not hide them
    k[4, 5, 0] = math.nan  # nor does a mask that is added
    v[5, 250, 2], v[5, 251, 3] = math.inf, -math.inf
    bias[7, :, :280] = torch.finfo(torch.float32).min
    v[6:8, :200] = torch.finfo(dtype).max
    bias[8] = torch.linspace(-300, 300, 300)
    in_one_pass(attend_with_bias, q // 2, k, v, bias, device=kernel_executor, tile_kinds=kinds)


@pytest.mark.parametrize("dtype", [BF16, F16])
def test_an_infinite_score_whose_weights_are_not_normalised(kernel_executor, dtype):
    def unnormalised(q, k, v, bias):
        scores = (q @ k.mT).float() * 0.125 + bias
        shift = scores.amax(-1, keepdim=True)
        weights = (scores - shift.masked_fill(shift.isinf(), 0)).exp()
        return weigh(weights, v) + weights.sum(-1, keepdim=True).to(v.dtype)

    q, k, v = operands(1, 2, 200, 16, dtype=dtype)
    bias = torch.zeros(1, 2, 200)
    bias[0, 0, 150] = math.inf
    assert unnormalised(q // 2, k, v, bias).isinf().any()
    in_one_pass(unnormalised, q // 2, k, v, bias, device=kernel_executor)


def scaled_by_queries(q, k, v, _):
    return weigh(((q @ k.mT).float() * q.permute(2, 1, 0) / 32).softmax(-1), v)


def gated(q, k, v, bias):
    gate = (q.float() * k[:, :1].float()).sum(-1, keepdim=True) / 32
    return weigh((gate * bias).softmax(-1), v) + gate


@pytest.mark.parametrize(
    "function, width, heads, queries",
    [
        (attend_with_bias, 16, 16, 4),
        (attend_with_bias, 64, 2, 4),
        (attend_with_bias, 16, 1, 1),
        (scaled_by_queries, 16, 16, 4),
        (gated, 32, 1, 4),
    ],
)
def test_scores_with_axes_that_the_first_product_lacks(kernel_executor, function, width, heads, queries):
    q, k, _ = operands(1, queries, 70, width)
    v, bias = operands(heads, 1, 70, 32)[2], whole(heads, 4 if queries > 1 else 16, 70).float() / 4
    _, got = run(function, q, k, v, bias, device=kernel_executor)
    torch.testing.assert_close(got, function(q, k, v, bias), rtol=2**-7, atol=2**-6)


def test_keys_under_a_mask_that_selects_may_be_anything(kernel_executor):
    q, k, v = operands(1, 2, 100, 16)
    k[:, 60:] = math.nan
    in_one_pass(attend_up_to, q, k, v, torch.tensor([60]), device=kernel_executor)


def test_the_largest_values_do_not_overflow(kernel_executor):
    q, k, v = operands(1, 2, 500, 16)
    in_one_pass(attend, q * 0, k, v.abs() * 2.0**124, device=kernel_executor)


def test_weights_that_are_returned_keep_their_rounding(kernel_executor):
    def with_weights(q, k, v):
        weights = ((q @ k.mT).float() * 0.125).softmax(-1).to(v.dtype)
        return torch.cat((weights @ v, weights), -1)

    q, k, v = operands(2, 4, 64, 32)
    plan, got = run(with_weights, q, k, v, device=kernel_executor)
    assert ONE_PASS not in str(plan)
    torch.testing.assert_close(
        got[..., :32].double(), got[..., 32:].double() @ v.double(), rtol=2**-8, atol=1e-6
    )


def test_the_log_of_the_sum_comes_from_the_same_pass(kernel_executor):
    def with_log(q, k, v):
        scores = (q @ k.mT).float() * 0.125
        top = scores.amax(-1, keepdim=True)
        weights = (scores - top).exp()
        total = weights.sum(-1, keepdim=True)
        return weigh(weights / total, v), total.log() + top

    q, k, v = operands(2, 4, 200, 32)
    with torch.no_grad():
        plan, got = plan_and_run(with_log, [x.to(kernel_executor) for x in (q, k, v)], target="h200")
    assert "step 1" not in str(plan) and ONE_PASS in plan.kernels[0].tile
    result, log = with_log(q, k, v.double())
    torch.testing.assert_close(got[0].cpu().double(), result, rtol=2**-8, atol=2**-12)
    torch.testing.assert_close(got[1].cpu(), log)


def test_batch_invariance(kernel_executor):
    generator = torch.Generator().manual_seed(0)
    q, k, v = (torch.randn(5, n, 32, generator=generator).to(BF16) for n in (12, 333, 333))

    def bits(*args, **options):
        def unrounded(q, k, v):
            weights = torch.bmm(q, k.mT).float().softmax(-1)
            return weights.to(v.dtype) @ v

        plan, got = run(unrounded, *args, device=kernel_executor, batch_invariant=True, **options)
        assert ONE_PASS in plan.kernels[0].tile
        return got

    all_rows = bits(q, k, v)
    assert torch.equal(bits(q[3:4, 9:10], k[3:4], v[3:4]), all_rows[3:4, 9:10])
    assert torch.equal(bits(q, k.mT.contiguous().mT, v.mT.contiguous().mT, skip_schedules=1), all_rows)
