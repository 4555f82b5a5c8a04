"""The operators that libraries write by hand in Triton or CUDA, each as a few lines of PyTorch.

Fusewright generates their kernels, forward and backward. To change an operator, change its formula.
"""

import math

import torch
import torch.nn.functional as F

import fusewright

fused = torch.compile(backend="fusewright", fullgraph=True)


# Reductions.


@fused
def argmax(x, dim):
    return x.argmax(dim)


@fused
def max_with_index(x, dim):
    return tuple(x.max(dim))


@fused
def total(x, dim):
    return x.sum(dim)


@fused
def mean(x, dim):
    return x.mean(dim)


@fused
def var(x, dim, correction=1):
    return x.var(dim, correction=correction)


@fused
def var_mean(x, dim, correction=1):
    return torch.var_mean(x, dim, correction=correction)


@fused
def softmax(x, dim):
    return x.softmax(dim)


@fused
def masked_softmax(x, hidden, dim):
    """A row that is hidden altogether gives zeros."""
    return x.masked_fill(hidden, torch.finfo(x.dtype).min).softmax(dim).masked_fill(hidden, 0)


@fused
def cosine_similarity(x, y, dim, eps=1e-8):
    return (x * y).sum(dim) / (x.norm(dim=dim).clamp(min=eps) * y.norm(dim=dim).clamp(min=eps))


# Norms. Images are batch x channels x height x width.


def standardized(x, dims, eps):
    variance, centre = torch.var_mean(x.float(), dims, correction=0, keepdim=True)
    return (x - centre) * torch.rsqrt(variance + eps)


def scaled_by_channel(x, weight, bias):
    return (x * weight[:, None, None] + bias[:, None, None]).to(weight.dtype)


@fused
def batch_norm(x, running_mean, running_var, weight, bias, training=True, momentum=0.1, eps=1e-5):
    """In training, the kernels also update the running statistics in place."""
    return F.batch_norm(x, running_mean, running_var, weight, bias, training, momentum, eps)


@fused
def group_norm(x, groups, weight, bias, eps=1e-5):
    grouped = x.unflatten(1, (groups, -1))
    return scaled_by_channel(standardized(grouped, (2, 3, 4), eps).flatten(1, 2), weight, bias)


@fused
def instance_norm(x, weight, bias, eps=1e-5):
    return scaled_by_channel(standardized(x, (2, 3), eps), weight, bias)


@fused
def layer_norm(x, weight, bias, eps=1e-5):
    return (standardized(x, -1, eps) * weight + bias).to(x.dtype)


@fused
def rms_norm(x, weight, eps=1e-5):
    return (x * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + eps) * weight).to(x.dtype)


# Activations.


@fused
def dropout(x, p):
    """The backward kernel draws the same mask again."""
    return F.dropout(x, p)


@fused
def gelu(x):
    return x * 0.5 * (1 + torch.erf(x / math.sqrt(2)))


@fused
def shifted_gelu(x, bias):
    return F.gelu(x + bias)


@fused
def geglu(x):
    state, gate = x.chunk(2, -1)
    return state * F.gelu(gate)


@fused
def relu(x):
    return torch.where(x <= 0, 0, x)


@fused
def leaky_relu(x, slope=0.01):
    return torch.where(x > 0, x, x * slope)


@fused
def prelu(x, slopes):
    return torch.where(x > 0, x, x * slopes[:, None, None])


@fused
def silu(x):
    return x * torch.sigmoid(x)


# Pooling.


@fused
def max_pool2d(x, size):
    return F.max_pool2d(x, size)


@fused
def adaptive_avg_pool2d(x, sizes):
    return F.adaptive_avg_pool2d(x, sizes)


if __name__ == "__main__":
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    x, weight = torch.randn(64, 512, requires_grad=True), torch.ones(256, requires_grad=True)
    rms_norm(geglu(x), weight).square().sum().backward()
    print(f"On {x.device}, the gradient has norm {weight.grad.norm():.1f}.")
    print("Left to PyTorch:", fusewright.stats()["fallbacks"])
