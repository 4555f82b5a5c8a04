"""Thin matrix products as generated kernels, with what fuses into them.

Most operands are small whole numbers, whose sums are exact in any order, so results must equal eager mode's.
"""

import pytest
import torch
import torch.nn.functional as F

from fusewright import DataType, FusionDefinition
from traced_kernels import bytes_moved, check, on, plan_and_run, whole

BF16, F16, FP8 = torch.bfloat16, torch.float16, torch.float8_e4m3fn
CORES = {"tile_kinds": ["tensor cores"]}


def small(*shape, dtype=BF16, seed=0):
    return (whole(*shape, seed=seed + len(shape)) // 3).to(dtype)


def codes(*shape, dtype=torch.uint8):
    if dtype == FP8:  # no NaN
        return (codes(*shape) & 0xF7).view(FP8)
    bounds = torch.iinfo(dtype)
    return torch.randint(bounds.min, bounds.max + 1, shape, generator=torch.Generator().manual_seed(1)).to(
        dtype
    )


def on_tensor_cores(function, *args, device, **options):
    with torch.no_grad():
        plan = check(function, *args, device=device, **CORES | options)
    assert "step 1" not in str(plan) and "tensor cores" in plan.kernels[0].tile, plan
    return plan


@pytest.mark.parametrize(
    "tokens, rows, terms, dtype",
    [(1, 32, 64, BF16), (3, 37, 200, F16), (9, 50, 96, BF16), (16, 20, 20, F16), (2, 17, 12, BF16)],
)
def test_linear(kernel_executor, tokens, rows, terms, dtype):
    args = small(tokens, terms, dtype=dtype), small(rows, terms, dtype=dtype), small(rows, dtype=dtype)
    on_tensor_cores(F.linear, *args, device=kernel_executor)


@pytest.mark.parametrize("tokens, terms, rows", [(2, 64, 64), (5, 37, 24), (1, 9, 12)])
def test_a_matrix_whose_rows_are_terms(kernel_executor, tokens, terms, rows):
    on_tensor_cores(torch.bmm, small(2, tokens, terms), small(2, terms, rows), device=kernel_executor)


def test_the_thin_operand_may_be_on_the_right(kernel_executor):
    on_tensor_cores(torch.mm, small(40, 32), small(32, 3), device=kernel_executor)
    on_tensor_cores(torch.mv, small(40, 32), small(32), device=kernel_executor)


def test_a_product_spelled_as_multiply_and_sum(kernel_executor):
    def spelled(x, w):
        return (x.float()[:, None] * w.float()).sum(-1)

    on_tensor_cores(spelled, small(4, 64), small(32, 64), device=kernel_executor)


@pytest.mark.parametrize("kinds", [["prefetch"], ["split"], ["split", "prefetch"]])
@pytest.mark.parametrize("skip", [0, 1, 7])
def test_loops_over_the_terms(kernel_executor, kinds, skip):
    def gated(x, gate, up):
        return F.linear(x, gate).relu() * F.linear(x, up).sign()

    args = small(3, 736), small(20, 736), small(20, 736, seed=1)
    options = {"tile_kinds": ["tensor cores", *kinds], "skip_schedules": skip}
    tile = on_tensor_cores(gated, *args, device=kernel_executor, **options).kernels[0].tile
    assert all(kind in tile for kind in kinds)


@pytest.mark.parametrize("kinds", [["cluster"], ["staged"], ["cluster", "staged", "prefetch"]])
@pytest.mark.parametrize("tokens, terms, skip", [(1, 1024, 0), (3, 740, 5), (13, 200, 11)])
def test_blocks_divide_the_terms_or_stage_the_thin_operand(kernel_executor, kinds, tokens, terms, skip):
    def gated(x, gate, up):
        return F.linear(x, gate).relu() * F.linear(-x, up).sign()

    args = small(tokens, terms), small(20, terms), small(20, terms, seed=1)
    options = {"tile_kinds": ["tensor cores", *kinds], "skip_schedules": skip, "batch_invariant": False}
    (kernel,) = on_tensor_cores(gated, *args, device=kernel_executor, target="h100", **options).kernels
    assert all(kind in kernel.tile for kind in kinds)


def nibbles(packed):
    return torch.stack((packed & 15, packed >> 4), -1).flatten(-2)


def signed_nibbles(packed):
    return torch.stack((packed << 4 >> 4, packed >> 4), -1).flatten(-2)


def fields_of_words(packed, bits):
    shifts = torch.arange(0, 32, bits, device=packed.device, dtype=torch.int32)
    return (packed[..., None] >> shifts & (1 << bits) - 1).flatten(-2)


def grouped(weights, scale):
    return (weights.unflatten(1, (2, -1)) * scale).flatten(1)


FORMATS = {  # the weights from the stored codes, the scales and a type; the codes' type; weights to a code
    "int8": (lambda q, s, t: q.to(t), torch.int8, 1),
    "uint8": (lambda q, s, t: grouped(q.to(t), s), torch.uint8, 1),
    "uint8 with a zero point": (lambda q, s, t: grouped(q.to(t) - 128, s), torch.uint8, 1),
    "int4": (lambda q, s, t: grouped(nibbles(q).to(t) - 8, s), torch.uint8, 2),
    "int4 with offsets": (
        lambda q, s, t: (nibbles(q).to(t).view(len(q), 2, -1) * s + s).flatten(1),
        torch.uint8,
        2,
    ),
    "signed int4": (lambda q, s, t: signed_nibbles(q).to(t), torch.int8, 2),
    "int4 in halves": (lambda q, s, t: torch.cat((q % 16, q // 16), 1).to(t), torch.uint8, 2),
    "int4 in words": (lambda q, s, t: grouped((fields_of_words(q, 4) - 8).to(t), s), torch.int32, 8),
    "int2 in words": (
        lambda q, s, t: grouped(fields_of_words(q, 2).float(), s.float()).to(t),
        torch.int32,
        16,
    ),
    "wrapping": (lambda q, s, t: (nibbles(q) - 8).to(t), torch.uint8, 2),
    "lookup table": (lambda q, s, t: s.flatten()[:16][nibbles(q).long()], torch.uint8, 2),
    "fp8": (lambda q, s, t: grouped(q.to(t), s), FP8, 1),
}


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("dtype", [BF16, F16])
def test_weights_are_unpacked_with_eager_modes_bits(kernel_executor, name, dtype):
    """Each token picks one weight of each row, so every rounding shows."""
    if (
        dtype == F16
        and kernel_executor == "cpu"
        and name not in ("int8", "uint8", "int4", "signed int4", "wrapping")
    ):
        pytest.skip("the simulator takes a sample")
    unpack, stored, per_code = FORMATS[name]
    x = torch.eye(128, dtype=dtype)[torch.tensor([0, 1, 2, 3, 12, 37, 64, 94, 127])]
    scale = torch.randn(48, 2, 1, generator=torch.Generator().manual_seed(0)).to(dtype)
    packed = codes(48, 128 // per_code, dtype=stored)

    def linear(x, packed, scale):
        return F.linear(x, unpack(packed, scale, dtype))

    plan = on_tensor_cores(linear, x, packed, scale, device=kernel_executor, target="h100")
    assert bytes_moved(plan) <= x.nbytes + packed.nbytes + scale.nbytes + 9 * 48 * 2


@pytest.mark.parametrize("scale_type", [BF16, F16, torch.int8])
def test_one_load_brings_the_scales_of_several_chunks(kernel_executor, scale_type):
    dtype = F16 if scale_type == F16 else BF16

    def linear(x, packed, scale):
        weights = (nibbles(packed).to(dtype) - 8).unflatten(1, (-1, 128)) * scale.to(dtype)
        return F.linear(x, weights.flatten(1))

    args = small(2, 14336, dtype=dtype), codes(20, 7168), small(20, 112, 1, dtype=scale_type)
    kinds = ["tensor cores", "cluster"]  # few blocks, so that each warp takes several chunks
    plan = on_tensor_cores(linear, *args, device=kernel_executor, target="h100", tile_kinds=kinds)
    assert "part_of" in plan.kernels[0].source


def test_an_infinity_reaches_only_its_own_sums(kernel_executor):
    x, w = small(3, 44).abs() + 1, small(19, 44)
    w[18, 43], w[0, 0], x[2, 40] = torch.inf, torch.nan, torch.inf
    on_tensor_cores(F.linear, x, w, device=kernel_executor)


@pytest.mark.parametrize("skip", range(3))
def test_a_prefetched_tap_is_zero_in_the_padding(kernel_executor, skip):
    def windowed(x, taps, w):
        windows = F.pad(x.float(), (1, 1)).unfold(1, 2, 1).unfold(2, 3, 3)
        return F.linear((windows * taps.float()).sum((-1, -2))[:, 0].to(w.dtype), w)

    args = torch.ones(3, 3, 3070, dtype=BF16), torch.ones(2, 3, dtype=BF16), torch.eye(1024, dtype=BF16)[-16:]
    check(
        windowed, *args, device=kernel_executor, tile_kinds=["tensor cores", "prefetch"], skip_schedules=skip
    )


def experts_product(x, weights, chosen):
    return torch.einsum("tehw,tw->teh", weights[chosen], x)


def test_chosen_experts_are_not_copied(kernel_executor):
    args = small(2, 64), small(5, 24, 64), torch.tensor([[4, 0], [-1, 2]])
    with torch.no_grad():
        plan = check(experts_product, *args, device=kernel_executor, **CORES)
    assert (
        "tensor cores" in str(plan) and max(kernel.bytes_written for kernel in plan.kernels) <= 2 * 2 * 24 * 4
    )


def test_an_expert_out_of_range_is_an_error(simulator):
    with pytest.raises(IndexError, match="out of range"):
        plan_and_run(
            experts_product, [small(2, 64), small(5, 24, 64), torch.tensor([[4, 0], [5, 2]])], **CORES
        )


def test_a_product_writes_into_a_cache(kernel_executor):
    def store(x, w, cache, slots):
        cache[slots] = F.linear(x, w)

    args = small(2, 64), small(32, 64), small(6, 32), torch.tensor([4, 1])
    with torch.no_grad():
        plan = check(store, *args, device=kernel_executor, **CORES)
    assert "tensor cores" in plan.kernels[0].tile and "scatter" in plan.kernels[0].name, plan


def test_a_product_may_replace_its_own_operand(kernel_executor):
    def update(x, w):
        x.copy_(F.linear(x, w))

    with torch.no_grad():
        assert "call" not in str(check(update, small(2, 64), small(64, 64), device=kernel_executor))


def planned(function, *shapes, dtype=BF16, target="h100", **options):
    args = [torch.zeros(shape, dtype=dtype) for shape in shapes]
    with torch.no_grad():
        return plan_and_run(function, args, runs=False, target=target, **options)[0]


def test_products_of_one_operand_share_a_launch(kernel_executor):
    def project(x, *weights):
        return [F.linear(x, w) for w in weights]

    assert len(planned(project, (4, 1024), (1024, 1024), (256, 1024), (256, 1024)).kernels) == 1
    args = small(4, 64), small(48, 64), small(20, 64), small(20, 64, seed=1)
    with torch.no_grad():
        assert len(check(project, *args, device=kernel_executor, target="h100").kernels) == 1


def test_the_definition_api_generates_them(kernel_executor):
    with FusionDefinition() as fd:
        x, w, bias = (fd.define_tensor([-1] * rank, dtype=DataType.BFloat16) for rank in (3, 2, 1))
        fd.add_output(fd.ops.matmul(fd.ops.linear(x, w, bias), w))
    args = [on(x, kernel_executor) for x in (small(2, 3, 32), small(24, 32), small(24))]
    assert "call" not in str(fd.plan(args, target="h100"))
    torch.testing.assert_close(fd.execute(args), [F.linear(*args) @ args[1]], rtol=0, atol=0)
    with pytest.raises((RuntimeError, ValueError), match=r"size|shape"):
        fd.execute([*args[:2], args[2][:5]])


def test_a_computed_matrix_allows_more_tokens_only_if_it_is_then_never_written(simulator):
    shapes = (48, 1024), (1024, 1024)
    assert "call" not in str(planned(lambda x, w: F.linear(x, w * 2), *shapes))
    assert "call" in str(planned(lambda x, w: F.linear(x, w.softmax(-1)), *shapes))
    assert "mul, matmul" not in str(planned(lambda x, w: (F.linear(x, y := w * 2), y @ w), *shapes))


def test_the_plan_says_why_a_product_stays_with_the_library(simulator):
    assert "not generated: the library is quicker where the thinner operand is 128 wide" in str(
        planned(F.linear, (128, 64), (256, 64))
    )
    assert "not generated: the rows of its matrix are not aligned" in str(
        planned(F.linear, (2, 63), (256, 63))
    )


@pytest.mark.parametrize(
    "target, dtype", [("sm_75", F16), ("sm_90", torch.float32), ("sm_90", torch.float64)]
)
def test_other_tiles_serve_where_tensor_cores_cannot(simulator, target, dtype):
    plan = check(F.linear, small(1, 64, dtype=dtype), small(24, 64, dtype=dtype), device="cpu", target=target)
    assert "call" not in str(plan) and "tensor cores" not in str(plan)


@pytest.mark.parametrize("target", ["sm_80", "sm_90", "sm_120"])
def test_kernels_compile_without_spills(simulator, target):
    def linear(x, w):
        return F.linear(x, nibbles(w.view(torch.uint8)).to(x.dtype) * x[0, 0])

    (kernel,) = planned(linear, (8, 1024), (512, 256), target=target, **CORES).kernels
    assert "tensor cores" in kernel.tile and kernel.compile().spills == 0


def test_a_tokens_bits_do_not_depend_on_its_batch(kernel_executor):
    source = torch.Generator().manual_seed(0)
    x, w = (on(torch.randn(rows, 520, generator=source).to(BF16), kernel_executor) for rows in (40, 24))

    def first_token(x, w):
        return plan_and_run(F.linear, [x, w], batch_invariant=True)[1][0]

    alone = first_token(x[:1], w)
    assert torch.equal(alone, first_token(x, w))
    assert torch.equal(alone, first_token(x[:5], w.t().contiguous().t()))
