"""`sdpfa_fwd` and `sdpfa_bwd`."""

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


def test_bad_attention(evaluator):
    forward, _ = definitions(torch.float32)
    q = sample(1, 3, 4, 8)
    for inputs, message in [
        ([q, q[..., :4], q, 0.0, False], "sdpfa_fwd: key must have shape"),
        ([q, q[:, :2], q[:, :2], 0.0, False], "heads must divide"),
        ([q, q, q, 1.0, False], "dropout_p must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            forward.execute(inputs)
