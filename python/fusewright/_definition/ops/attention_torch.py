"""Computes `sdpfa_fwd` and `sdpfa_bwd`, by the flash kernels or else by matrix products."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_FLASH_FEATURE_STEP = 8
_FLASH_MAX_FEATURES = 256


def forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    addend: Tensor | None,
    dropout_p: float,
    is_causal: float,
    scale: float | None = None,
) -> Sequence[Tensor]:
    """Gives the output, the logsumexp, and the two tensors of the generator's state, as int64."""
    scale = _checked_scale(query, key, dropout_p, scale)
    seed, offset = query.new_zeros(2, dtype=torch.int64), query.new_zeros((), dtype=torch.int64)
    if addend is None and _suits_flash(query, value):
        found = torch.ops.aten._scaled_dot_product_flash_attention(
            *map(_for_flash, (query, key, value)), dropout_p, bool(is_causal), scale=scale
        )
        # Without dropout, PyTorch leaves the state uninitialized.
        seed = found[6].view(torch.int64) if dropout_p else seed
        return _from_flash(found[0], query), found[1].reshape(query.shape[:-1]), seed, offset
    if dropout_p:
        seed[0].random_()
    q, k, v = _widened(query, key, value)
    scores = _scores(q, k, addend, is_causal, scale)
    # As in the flash kernels, a row that sees nothing has an infinite logsumexp, and so no weight.
    logsumexp = scores.logsumexp(-1)
    logsumexp = logsumexp.masked_fill(logsumexp == -math.inf, math.inf)
    weights = (scores - logsumexp[..., None]).exp() * _dropout(scores, dropout_p, seed)
    return (weights @ v).to(query.dtype), logsumexp, seed, offset


def backward(
    grad_output: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    logsumexp: Tensor,
    seed: Tensor,
    offset: Tensor,
    addend: Tensor | None,
    dropout_p: float,
    is_causal: float,
    scale: float | None = None,
) -> Sequence[Tensor]:
    """Gives the gradients of the query, the key and the value."""
    scale = _checked_scale(query, key, dropout_p, scale)
    if dropout_p and seed.numel() != 2:
        raise ValueError(
            f"sdpfa_bwd: philox_seed must have the 2 elements from sdpfa_fwd, but has {seed.numel()}"
        )
    if addend is None and _suits_flash(query, value):
        if seed.numel() != 2:
            seed = query.new_zeros(2, dtype=torch.int64)
        state = (x.to(query.device).contiguous().view(torch.uint64) for x in (seed, offset))
        grads = torch.ops.aten._scaled_dot_product_flash_attention_backward(
            *map(_for_flash, (grad_output, query, key, value, output)),
            logsumexp.reshape(-1, *logsumexp.shape[-2:]).contiguous(),
            *(None, None, query.shape[-2], key.shape[-2], dropout_p, bool(is_causal), *state),
            scale=scale,
        )
        return [_from_flash(grad, x) for grad, x in zip(grads, (query, key, value), strict=True)]
    q, k, v, grad, out = _widened(query, key, value, grad_output, output)
    weights = (_scores(q, k, addend, is_causal, scale) - logsumexp[..., None]).exp()
    kept = _dropout(weights, dropout_p, seed)
    grad_scores = weights * (grad @ v.mT * kept - (grad * out).sum(-1, True)) * scale
    shared = (grad_scores.mT @ q, (weights * kept).mT @ grad)
    sums = (x.unflatten(-3, (key.shape[-3], _group_size(query, key))).sum(-3) for x in shared)
    return [x.to(query.dtype) for x in (grad_scores @ k, *sums)]


def _group_size(query: Tensor, key: Tensor) -> int:
    return query.shape[-3] // max(key.shape[-3], 1)


def _checked_scale(query: Tensor, key: Tensor, dropout_p: float, scale: float | None) -> float:
    if not 0 <= dropout_p < 1:
        raise ValueError(f"sdpfa: dropout_p must be at least 0 and less than 1, but is {dropout_p}")
    if _group_size(query, key) * key.shape[-3] != query.shape[-3]:
        raise ValueError(f"sdpfa: key's heads must divide query's {query.shape[-3]}, but are {key.shape[-3]}")
    return 1 / math.sqrt(max(query.shape[-1], 1)) if scale is None else scale


def _suits_flash(query: Tensor, value: Tensor) -> bool:
    return (
        query.is_cuda
        and query.dtype in (torch.float16, torch.bfloat16)
        and query.shape[-1] == value.shape[-1] <= _FLASH_MAX_FEATURES
        and query.numel() * value.numel() > 0
        and torch.cuda.get_device_capability(query.device) >= (8, 0)
    )


def _for_flash(x: Tensor) -> Tensor:
    x = x.reshape(-1, *x.shape[-3:])
    padding = -x.shape[-1] % _FLASH_FEATURE_STEP
    if padding:
        return torch.nn.functional.pad(x, (0, padding)).contiguous()
    # The kernels read vectors.
    is_aligned = not any(step % _FLASH_FEATURE_STEP for step in (x.storage_offset(), *x.stride()[:-1]))
    return x if is_aligned and x.stride(-1) == 1 else x.clone(memory_format=torch.contiguous_format)


def _from_flash(x: Tensor, model: Tensor) -> Tensor:
    return x[..., : model.shape[-1]].reshape(model.shape)


def _widened(query: Tensor, key: Tensor, value: Tensor, *others: Tensor) -> list[Tensor]:
    shared = (x.repeat_interleave(_group_size(query, key), -3) for x in (key, value))
    return [x if x.dtype == torch.float64 else x.float() for x in (query, *shared, *others)]


def _scores(q: Tensor, k: Tensor, addend: Tensor | None, is_causal: float, scale: float) -> Tensor:
    scores = q @ k.mT * scale
    if addend is not None:
        scores += addend
    if not is_causal:
        return scores
    rows, columns = scores.shape[-2:]
    hidden = scores.new_ones(rows, columns, dtype=torch.bool).triu(columns - rows + 1)
    return scores.masked_fill(hidden, -math.inf)


def _dropout(model: Tensor, dropout_p: float, seed: Tensor) -> Tensor | float:
    if not dropout_p:
        return 1.0
    generator = torch.Generator(model.device).manual_seed(int(seed.flatten()[0]))
    drawn = torch.rand(model.shape, generator=generator, dtype=torch.float32, device=model.device)
    return (drawn >= dropout_p).to(model.dtype) / (1 - dropout_p)
