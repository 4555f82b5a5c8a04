"""Memory-bound kernels that serving and training libraries still write by hand, in plain PyTorch.

Gathered tables are sized so that every row is read once, which keeps "copy speed" a true bound.
The exceptions: rope_cache_write counts its caches as read too, and message_passing reads each row many times.
"""

import math

import torch
import torch.nn.functional as F

from registry import fp32, randn, tokens, workload

FP8 = torch.float8_e4m3fn
FP8_MAX = 448.0


def matrix(*shape):
    return randn(*shape) * shape[-1] ** -0.5


def shuffled(*shape):
    return torch.randperm(math.prod(shape)).view(shape)


def nhwc(batch, channels, height, width):
    return randn(batch, height, width, channels).permute(0, 3, 1, 2)


def untied(choose, logits):
    """Replaces the few rows whose choice a rounding error could change."""
    nudge = 1e-3 * torch.randn_like(logits)
    firm = (choose(logits + nudge) == choose(logits - nudge)).all(-1, keepdim=True)
    return torch.where(firm, logits, logits[firm.int().argmax(0)])


# Weights read once for a few tokens.


@workload("matvec", (1, 4096, 14336), (4, 6144, 4096), (16, 14336, 4096))
def gemv(batch, outputs, inputs):
    return lambda x, w: F.linear(x, w), (randn(batch, inputs), matrix(outputs, inputs))


@workload("matvec", (1, 14336, 4096))
def norm_gate_up_swiglu(batch, hidden, width):
    def fn(x, gain, gate, up):
        h = x.float()
        h = (h * (h.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * gain).to(x.dtype)
        return F.silu(F.linear(h, gate)) * F.linear(h, up)

    return fn, (randn(batch, width), randn(width), matrix(hidden, width), matrix(hidden, width))


@workload("matvec", (1, 14336, 4096))
def gemv_int8(batch, outputs, inputs):
    w = (tokens(255, outputs, inputs) - 127).to(torch.int8)
    return lambda x, w, scale: F.linear(x, w.to(x.dtype)) * scale, (
        randn(batch, inputs),
        w,
        randn(outputs) * 1e-3,
    )


@workload("matvec", (1, 14336, 4096), (8, 8192, 8192))
def gemv_int4(batch, outputs, inputs):
    def fn(x, packed, scale, offset):
        codes = torch.stack((packed & 15, packed >> 4), -1).view(outputs, -1, 128)
        return F.linear(x, ((codes.to(x.dtype) - 8) * scale + offset).view(outputs, inputs))

    packed = tokens(256, outputs, inputs // 2).to(torch.uint8)
    scale, offset = (randn(outputs, inputs // 128, 1) * 1e-2 for _ in range(2))
    return fn, (randn(batch, inputs), packed, scale, offset)


@workload("matvec", (64, 4096, 16))
def lora_per_request(batch, width, rank):
    def fn(x, base, a, b, adapter):
        return base + 2 * (b[adapter] @ (a[adapter] @ x[..., None])).squeeze(-1)

    a, b = matrix(batch, rank, width), matrix(batch, width, rank)
    return fn, (randn(batch, width), randn(batch, width), a, b, shuffled(batch))


@workload("matvec", (2, 8, 768, 2048))
def gathered_experts(batch, chosen, hidden, width):
    def fn(x, gate_up, down, experts, shares):
        gate, up = torch.einsum("tehw,tw->teh", gate_up[experts], x).chunk(2, -1)
        y = torch.einsum("tewh,teh->tew", down[experts], F.silu(gate) * up)
        return (y.float() * shares[..., None]).sum(1).to(x.dtype)

    gate_up, down = matrix(batch * chosen, 2 * hidden, width), matrix(batch * chosen, width, hidden)
    return fn, (randn(batch, width), gate_up, down, shuffled(batch, chosen), fp32(batch, chosen).softmax(-1))


# One new token against a cache or a state.


def attend(q, k, v, lengths):
    """q is [batch, heads, dim]; k and v are [batch, fewer heads, length, dim]."""
    batch, groups, length, dim = k.shape
    scores = (q.view(batch, groups, -1, dim) @ k.mT).float() * dim**-0.5
    unused = torch.arange(length, device=q.device) >= lengths[:, None, None, None]
    return (scores.masked_fill(unused, -math.inf).softmax(-1).to(q.dtype) @ v).flatten(1, 2)


def nearly_full(batch, length):
    return length - tokens(16, batch)


@workload("decode", (1, 32, 8, 8192), (32, 32, 8, 2048))
def gqa_decode(batch, heads, groups, length):
    k, v = (randn(batch, groups, length, 128) for _ in range(2))
    return attend, (randn(batch, heads, 128), k, v, nearly_full(batch, length))


@workload("decode", (16, 64, 8, 4096))
def paged_decode(batch, heads, groups, length):
    def fn(q, k_pages, v_pages, table, lengths):
        k, v = (pages[table].flatten(1, 2).transpose(1, 2) for pages in (k_pages, v_pages))
        return attend(q, k, v, lengths)

    k, v = (randn(batch * length // 16, 16, groups, 128) for _ in range(2))
    return fn, (
        randn(batch, heads, 128),
        k,
        v,
        shuffled(batch, length // 16).int(),
        nearly_full(batch, length),
    )


@workload("decode", (16, 32, 8, 4096))
def fp8_cache_decode(batch, heads, groups, length):
    def fn(q, k, v, k_scale, v_scale, lengths):
        return attend(q * k_scale, k.to(q.dtype), v.to(q.dtype), lengths) * v_scale

    k, v = ((8 * randn(batch, groups, length, 128)).to(FP8) for _ in range(2))
    k_scale, v_scale = (randn(1).sigmoid() / 4 for _ in range(2))
    return fn, (randn(batch, heads, 128), k, v, k_scale, v_scale, nearly_full(batch, length))


@workload("decode", (256, 32, 8))
def rope_cache_write(count, heads, groups):
    def fn(qkv, angles, positions, slots, k_cache, v_cache):
        cos, sin = angles[positions, None].chunk(2, -1)

        def rotate(x):
            low, high = x.float().chunk(2, -1)
            return torch.cat((low * cos - high * sin, high * cos + low * sin), -1).to(x.dtype)

        q, k, v = qkv.view(count, -1, 128).split((heads, groups, groups), 1)
        k_cache[slots] = rotate(k)
        v_cache[slots] = v
        return rotate(q)

    qkv, caches = randn(count, (heads + 2 * groups) * 128), [randn(count, groups, 128) for _ in range(2)]
    return fn, (qkv, fp32(count, 128).cos(), shuffled(count), shuffled(count), *caches)


@workload("decode", (32, 128, 64, 128))
def mamba_step(batch, heads, dim, size):
    def fn(state, x, dt, a, b, c, skip, z):
        dt = F.softplus(dt.float())[..., None, None]
        new = state * (dt * a[:, None, None]).exp() + dt * x.float()[..., None] * b.float()[:, None, None]
        state.copy_(new)
        y = (new * c.float()[:, None, None]).sum(-1) + skip[:, None] * x
        return (y * F.silu(z.float())).to(x.dtype)

    x, z, b, c = randn(batch, heads, dim), randn(batch, heads, dim), randn(batch, size), randn(batch, size)
    return fn, (
        fp32(batch, heads, dim, size),
        x,
        randn(batch, heads),
        -fp32(heads).exp(),
        b,
        c,
        fp32(heads),
        z,
    )


@workload("decode", (64, 32, 128))
def gated_delta_step(batch, heads, dim):
    def fn(state, q, k, v, log_decay, beta):
        q, k = (F.normalize(t.float(), dim=-1)[..., None] for t in (q, k))
        decayed = state * log_decay.exp()[..., None, None]
        surprise = (v - (decayed * k).sum(-2)) * beta.float().sigmoid()[..., None]
        new = decayed + k * surprise[..., None, :]
        state.copy_(new)
        return ((new * q).sum(-2) * dim**-0.5).to(v.dtype)

    q, k, v = (randn(batch, heads, dim) for _ in range(3))
    return fn, (fp32(batch, heads, dim, dim), q, k, v, -fp32(batch, heads).abs(), randn(batch, heads))


# Routing and sampling.


@workload("select", (8192, 128, 8))
def route_top_k(count, experts, chosen):
    def fn(logits):
        shares, ids = logits.softmax(-1).topk(chosen)
        return shares / shares.sum(-1, keepdim=True), ids.int()

    return fn, (untied(lambda x: fn(x)[1], fp32(count, experts)),)


@workload("select", (256, 256, 8))
def route_grouped_top_k(count, experts, chosen):
    def fn(logits, bias):
        scores = logits.sigmoid()
        grouped = (scores + bias).view(count, 8, -1)
        best = grouped.topk(2).values.sum(-1).topk(4).indices
        closed = torch.ones_like(grouped[..., 0], dtype=torch.bool).scatter(1, best, False)
        ids = grouped.masked_fill(closed[..., None], -math.inf).flatten(1).topk(chosen).indices
        shares = scores.gather(1, ids)
        return 2.5 * shares / shares.sum(-1, keepdim=True), ids.int()

    bias = fp32(experts) / 10
    return fn, (untied(lambda x: fn(x, bias)[1], fp32(count, experts)), bias)


@workload("select", (64, 151936, 50))
def vocabulary_top_k(batch, vocabulary, k):
    return lambda logits: (logits.float() / 0.7).topk(k).values.softmax(-1), (randn(batch, vocabulary),)


@workload("select", (64, 128256))
def top_p(batch, vocabulary):
    def fn(logits, p):
        probs = logits.softmax(-1)
        ranked = probs.sort(descending=True).values
        least = ranked.masked_fill(ranked.cumsum(-1) - ranked >= p, 1).amin(-1, keepdim=True)
        kept = probs.masked_fill(probs < least, 0)
        return kept / kept.sum(-1, keepdim=True)

    def reference(output, logits, p):  # rounding may move the cut by a few tokens
        probs = logits.double().softmax(-1)
        kept = probs.masked_fill(probs < probs.masked_fill(output == 0, 1).amin(-1, keepdim=True), 0)
        mass = kept.sum(-1, keepdim=True)
        return torch.where((mass - p).abs() < 2e-4, (kept / mass).float(), fn(logits, p))

    return fn, (3 * fp32(batch, vocabulary), 0.9 + 0.05 * fp32(batch, 1).sigmoid()), reference


@workload("select", (128, 151936))
def gumbel_argmax(batch, vocabulary):
    def fn(logits, temperature, uniform):
        return (logits.float() / temperature - (-uniform.log()).log()).argmax(-1)

    uniform = fp32(batch, vocabulary).uniform_(1e-6, 1 - 1e-4)
    return fn, (3 * randn(batch, vocabulary), 0.5 + fp32(batch, 1).sigmoid(), uniform)


@workload("select", (8192, 8, 256))
def sort_by_expert(count, chosen, experts):
    def fn(ids):
        ids = ids.flatten()
        counts = ids.new_zeros(experts).scatter_add(0, ids, torch.ones_like(ids))
        return counts, counts.cumsum(0), ids.argsort(stable=True)

    return fn, (tokens(experts, count, chosen),)


# Narrow formats.


def to_fp8(x):
    scale = x.abs().amax(-1, keepdim=True).clamp(min=1e-10) / FP8_MAX
    return (x / scale).clamp(-FP8_MAX, FP8_MAX).to(FP8), scale.squeeze(-1)


@workload("quantise", (8192, 8192))
def per_token_int8(rows, width):
    def unrounded(x, smooth):
        x = x.float() * smooth
        scale = x.abs().amax(-1, keepdim=True) / 127
        return x / scale, scale

    def fn(x, smooth):
        codes, scale = unrounded(x, smooth)
        return codes.round().to(torch.int8), scale

    def reference(outputs, x, smooth):  # either neighbour is right at a tie
        codes, scale = unrounded(x, smooth)
        return torch.where(
            (outputs[0] - codes).abs() < 0.501, outputs[0], codes.round().to(torch.int8)
        ), scale

    return fn, (randn(rows, width), 0.5 + fp32(width).sigmoid()), reference


@workload("quantise", (32768, 2048))
def silu_mul_group_fp8(rows, width):
    def fn(gate_up):
        gate, up = gate_up.float().chunk(2, -1)
        codes, scale = to_fp8((F.silu(gate) * up).view(rows, -1, 128))
        return codes.view(rows, width), scale.t().contiguous()

    return fn, (randn(rows, 2 * width),)


@workload("quantise", (8192, 7168))
def mxfp8_both_axes(rows, width):
    def along_rows(x):
        blocks = x.float().unflatten(1, (-1, 32))
        exponent = ((blocks.abs().amax(-1, keepdim=True).view(torch.int32) >> 23) - 8).clamp(1, 253)
        inverse = ((254 - exponent) << 23).view(torch.float32)
        codes = (blocks * inverse).clamp(-FP8_MAX, FP8_MAX).to(FP8)
        return codes.flatten(1), exponent.squeeze(-1).to(torch.uint8)

    return lambda x: (*along_rows(x), *along_rows(x.t().contiguous())), (randn(rows, width),)


@workload("quantise", (8192, 7168))
def nvfp4_pack(rows, width):
    def fn(x):
        blocks = x.float().view(rows, -1, 16)
        size = blocks.abs()
        scale = (size.amax(-1, keepdim=True) * (1 / 6)).clamp(2**-6, FP8_MAX).to(FP8)
        step, codes = scale.float(), (blocks < 0).to(torch.uint8) << 3
        for n, midpoint in enumerate((0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)):  # a tie goes to the even code
            codes = codes + (size >= midpoint * step if n % 2 else size > midpoint * step)
        return (codes[..., 0::2] | codes[..., 1::2] << 4).flatten(1), scale.squeeze(-1)

    return fn, (randn(rows, width),)


@workload("quantise", (8192, 4096))
def hadamard_per_token_fp8(rows, width):
    def fn(x):
        x = x.float()
        for stage in range(7):  # blocks of 128
            a, b = x.view(rows, -1, 2, 1 << stage).unbind(2)
            x = torch.stack((a + b, a - b), 2)
        return to_fp8(x.view(rows, width) * 128**-0.5)

    return fn, (randn(rows, width),)


# Each output reads a few neighbours.


@workload("window", (4, 2048, 8192))
def causal_conv1d_silu(batch, length, width):
    def fn(x, w, b):
        return F.silu(F.conv1d(x.mT, w, b, padding=3, groups=width)[..., :length]).mT.contiguous()

    return fn, (randn(batch, length, width), matrix(width, 1, 4), randn(width))


@workload("window", (64, 128, 56, 56))
def depthwise7_layer_norm(batch, channels, height, width):
    def fn(x, w, b, gain, shift):
        y = F.conv2d(x, w, b, padding=3, groups=channels)
        return F.layer_norm(y.permute(0, 2, 3, 1), (channels,), gain, shift, 1e-6)

    return fn, (
        nhwc(batch, channels, height, width),
        randn(channels, 1, 7, 7) / 7,
        *(randn(channels) for _ in range(3)),
    )


@workload("window", (64, 144, 56, 56))
def silu_depthwise3_silu_pool(batch, channels, height, width):
    def fn(x, w, b):
        y = F.silu(F.conv2d(F.silu(x), w, b, padding=1, groups=channels))
        return y, y.mean((2, 3))

    return fn, (nhwc(batch, channels, height, width), randn(channels, 1, 3, 3) / 3, randn(channels))


@workload("window", (8, 256, 100, 168))
def bilinear_upsample_add(batch, channels, height, width):
    def fn(coarse, fine):
        return fine + F.interpolate(coarse, scale_factor=2.0, mode="bilinear")

    return fn, (nhwc(batch, channels, height // 2, width // 2), nhwc(batch, channels, height, width))


# Rows found through an index.


@workload("index", (16384, 32, 128))
def embedding_bag_fp32(bags, size, width):
    def fn(table, ids, weights):
        return F.embedding_bag(ids, table, mode="sum", per_sample_weights=weights)

    return fn, (fp32(bags * size, width), shuffled(bags, size), fp32(bags, size))


@workload("index", (169343, 2315598, 128))
def message_passing_fp32(nodes, edges, width):
    def fn(x, source, target, weight):
        return torch.zeros_like(x).index_add(0, target, x[source] * weight[:, None])

    return fn, (fp32(nodes, width), tokens(nodes, edges), tokens(nodes, edges).sort().values, fp32(edges))


@workload("index", (4096, 8, 4096))
def unpermute_combine(count, chosen, width):
    def fn(y, places, shares, shared):
        return ((y[places] * shares[..., None]).sum(1) + shared).to(y.dtype)

    shares = fp32(count, chosen).softmax(-1)
    return fn, (randn(count * chosen, width), shuffled(count, chosen), shares, randn(count, width))


# A small write into a large tensor. `fn.bytes` is what must move, in place of the inputs' sizes.


@workload("update", (8, 4096, 1024))
def slice_of_a_cache(batch, length, width):
    def fn(cache, key):
        cache[:, 100:101] = key.tanh()
        return cache[:, :101].float().sum(1)

    fn.bytes = batch * 103 * width * 2
    return fn, (randn(batch, length, width), randn(batch, 1, width))


@workload("update", (2048, 16, 1024))
def rows_through_a_view(pages, size, width):
    def fn(cache, keys, slots):
        cache[1].view(-1, width)[slots] = keys
        return keys * 2

    fn.bytes = 3 * 32 * width * 2
    return fn, (randn(2, pages, size, width), randn(32, width), shuffled(pages * size)[:32])


@workload("update", (4096, 4096))
def boundary_conditions_fp32(rows, width):
    def fn(u):
        u[0], u[-1] = u[1], u[-2]
        u[:, 0] = 0
        return u[1].clone()

    fn.bytes = 4 * (6 * width + 8 * rows)
    return fn, (fp32(rows, width),)


@workload("complex", (4, 2048, 32, 128))
def complex_rope(batch, length, heads, dim):
    def fn(x, turns):
        pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * torch.view_as_complex(turns)[:, None]).flatten(3).to(x.dtype)

    return fn, (randn(batch, length, heads, dim), fp32(length, dim // 2, 2))
