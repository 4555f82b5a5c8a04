"""Kernels as a user would write them."""

import torch
import triton
import triton.language as tl


@triton.jit
def _add(target, source, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, tl.load(target + at, at < count) + tl.load(source + at, at < count), at < count)


def add_rows(cache, rows):
    _add[(triton.cdiv(rows.numel(), 256),)](cache, rows, rows.numel(), BLOCK=256)


@triton.autotune([triton.Config({"BLOCK": size}) for size in (128, 512)], key=[])
@triton.jit
def _multiply(result, a, b, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(result + at, tl.load(a + at, at < count) * tl.load(b + at, at < count), at < count)


def multiply(a, b):
    result, count = torch.empty_like(a), a.numel()
    _multiply[lambda meta: (triton.cdiv(count, meta["BLOCK"]),)](result, a, b, count)
    return result


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return multiply(x, x)

    @staticmethod
    def backward(ctx, grad):
        return multiply(*ctx.saved_tensors, grad.contiguous()) * 2
