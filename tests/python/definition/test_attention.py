"""`sdpfa_fwd`, `sdpfa_bwd` and `grouped_mm`."""

import pytest
import torch

from definition_cases import datatype, rebuilt, sample
from fusewright import DataType, FusionDefinition


def definitions(dtype, rank=4):
    """A forward and a backward pass. Both take dropout_p and is_causal last."""
    passes = []
    for is_backward in (False, True):
        with FusionDefinition() as fd:
            tensors = [
                fd.define_tensor([-1] * rank, dtype=datatype(dtype)) for _ in range(3 + 2 * is_backward)
            ]
            if is_backward:
                rows = fd.define_tensor([-1] * (rank - 1))
                state = [fd.define_tensor(shape, dtype=DataType.UInt64) for shape in ([2], [])]
                options = fd.define_scalar(), fd.define_scalar(DataType.Bool)
                results = fd.ops.sdpfa_bwd(*tensors, rows, *options, *state, None)
            else:
                results = fd.ops.sdpfa_fwd(*tensors, fd.define_scalar(), fd.define_scalar(DataType.Bool))
            for result in results:
                fd.add_output(result)
        passes.append(rebuilt(fd))
    return passes


def close(actual, expected):
    tolerance = 1e-5 if actual.dtype == torch.float32 else 8 * torch.finfo(actual.dtype).eps
    torch.testing.assert_close(actual.double().cpu(), expected.double().cpu(), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("query", "key", "is_causal"),
    [
        ((2, 4, 9, 16), (2, 4, 9, 16), True),
        ((2, 4, 5, 12), (2, 2, 7, 12), True),
        ((3, 6, 8), (3, 4, 8), False),
    ],
)
def test_results_and_gradients(quick_executor, dtype, query, key, is_causal):
    q, k, grad = (
        sample(*query, dtype=dtype),
        sample(*key, dtype=dtype).flip(0),
        sample(*query, dtype=dtype).flip(-1),
    )
    exact = [x.double().requires_grad_() for x in (q, k, k.flip(-2))]
    mask = torch.ones(query[-2], key[-2], dtype=torch.bool).tril(key[-2] - query[-2]) if is_causal else None
    expected = torch.nn.functional.scaled_dot_product_attention(*exact, mask, enable_gqa=True)
    forward, backward = definitions(dtype, len(query))
    operands = [x.detach().to(quick_executor, dtype) for x in exact]
    output, *saved = forward.validate([*operands, 0.0, is_causal])
    assert [x.dtype for x in (output, *saved)] == [dtype, torch.float32, torch.uint64, torch.uint64]
    close(output, expected)
    grads = backward.execute([grad.to(quick_executor), *operands, output, *saved, 0.0, is_causal])
    for actual, wanted in zip(grads, torch.autograd.grad(expected, exact, grad.double()), strict=True):
        close(actual, wanted)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_the_backward_pass_repeats_the_dropout(quick_executor, dtype):
    q, identity = (
        sample(1, 2, 16, 16, dtype=dtype).to(quick_executor),
        torch.eye(16, dtype=dtype, device=quick_executor),
    )
    operands = [q / 4, q.flip(2), identity.expand_as(q)]
    forward, backward = definitions(dtype)
    torch.manual_seed(0)
    weights, *saved = forward.execute([*operands, 0.5, False])
    assert 0.4 < (weights == 0).float().mean() < 0.6
    assert not torch.equal(weights, forward.execute([*operands, 0.5, False])[0])
    close(backward.execute([operands[2], *operands, weights, *saved, 0.5, False])[2], weights.mT)


def test_bad_attention(cpu_executor):
    forward, _ = definitions(torch.float32)
    q = sample(1, 3, 4, 8)
    for inputs, message in [
        ([q, q[..., :4], q, 0.0, False], "sdpfa_fwd: key must have shape"),
        ([q, q[:, :2], q[:, :2], 0.0, False], "heads must divide"),
        ([q, q, q, 1.0, False], "dropout_p must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            forward.execute(inputs)


@pytest.mark.parametrize("given", [["bias"], ["mask"], ["bias", "mask"]])
def test_a_bias_and_a_mask(quick_executor, given):
    exact = [sample(2, 3, 7, 8).roll(k, -2).requires_grad_() for k in range(3)]
    extras = {"bias": sample(3, 7, 7), "mask": torch.ones(7, 7, dtype=torch.bool).tril(1)}
    addend = extras["bias"] * ("bias" in given)
    addend = addend.masked_fill(~extras["mask"], -torch.inf) if "mask" in given else addend
    expected = torch.nn.functional.scaled_dot_product_attention(*exact, addend)
    inputs = [x.detach().to(quick_executor) for x in (*exact, *map(extras.get, given))]
    with FusionDefinition() as fd:
        q, k, v, *others = map(fd.from_pytorch, inputs)
        named = dict(zip(given, others, strict=True))
        output, rows, *state = fd.ops.sdpfa_fwd(q, k, v, **named)
        for result in (output, *fd.ops.sdpfa_bwd(q, q, k, v, output, rows, None, None, *state, **named)):
            fd.add_output(result)
    wanted = (expected, *torch.autograd.grad(expected, exact, exact[0]))
    for actual, reference in zip(rebuilt(fd).execute(inputs), wanted, strict=True):
        close(actual, reference)


@pytest.mark.parametrize("ranks", [(2, 3), (3, 2), (2, 2)])
def test_grouped_products(quick_executor, ranks):
    a, b = (sample(*[3, 16, 16][-rank:], dtype=torch.bfloat16) for rank in ranks)
    parts = [slice(0, 8), slice(8, 8), slice(8, 16)]
    if ranks == (2, 2):
        expected = torch.stack([a[:, part] @ b[part] for part in parts])
    elif a.ndim == 2:
        expected = torch.cat([a[part] @ each for part, each in zip(parts, b, strict=True)])
    else:
        expected = torch.cat([each @ b[:, part] for part, each in zip(parts, a, strict=True)], 1)
    inputs = [x.to(quick_executor) for x in (a, b, torch.tensor([8, 8, 16]))]
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.grouped_mm(*map(fd.from_pytorch, inputs)))
    close(*rebuilt(fd).execute(inputs), expected)
