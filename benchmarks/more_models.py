"""Decoders, a mixture of experts, and convolutional and graph networks, for `models.py --more`.

Time the decoding steps with CUDA graphs, as people serve them. The error of the mixture of experts is large
under any compiler, since rounding changes some routes.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Built = tuple[nn.Module, Callable[[nn.Module], Tensor]]  # a model, and its forward pass on fixed inputs


@contextlib.contextmanager
def in_bfloat16() -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.bfloat16)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


class Int8Linear(nn.Module):
    """Weight-only int8, with a scale for each row."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach().float()
        scale = weight.abs().amax(1) / 127
        self.register_buffer("weight", (weight / scale[:, None]).round().to(torch.int8))
        self.register_buffer("scale", scale.bfloat16())

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.to(x.dtype)) * self.scale


class Int4Linear(nn.Module):
    """Weight-only int4, two to a byte, with a scale for each group of 128 (or fewer) inputs."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        groups = linear.weight.detach().float().unflatten(1, (-1, min(128, linear.in_features)))
        scale = groups.abs().amax(-1, keepdim=True) / 7
        codes = ((groups / scale).round() + 8).to(torch.uint8)
        self.register_buffer("packed", codes[..., 0::2] | codes[..., 1::2] << 4)
        self.register_buffer("scale", scale.bfloat16())

    def forward(self, x: Tensor) -> Tensor:
        codes = torch.stack((self.packed & 15, self.packed >> 4), -1).flatten(-2)
        return F.linear(x, ((codes.to(x.dtype) - 8) * self.scale).flatten(1))


def quantized(model: nn.Module, kind: type[nn.Module] | None) -> nn.Module:
    for parent in list(model.modules()) if kind else ():
        for name, child in list(parent.named_children()):
            if isinstance(child, nn.Linear):
                setattr(parent, name, kind(child))
    return model


class Decoder(nn.Module):
    """One token against a full static cache. Every call is at the same position, so calls repeat."""

    def __init__(self, model: nn.Module, batch: int, positions: int) -> None:
        import transformers

        super().__init__()
        self.model, config = model, model.config
        self.cache = transformers.StaticCache(config=config, max_cache_len=positions)
        for layer in self.cache.layers:
            like = torch.empty(batch, config.num_key_value_heads, 1, config.head_dim, dtype=torch.bfloat16)
            layer.lazy_initialization(like, like)
            layer.keys.normal_()
            layer.values.normal_()
            layer.cumulative_length.fill_(positions - 8)

    def forward(self, ids: Tensor) -> Tensor:
        logits = self.model(input_ids=ids, past_key_values=self.cache, use_cache=True).logits
        for layer in self.cache.layers:
            layer.cumulative_length.sub_(1)
        return logits


def decode(batch: int, kind: type[nn.Module] | None = None) -> Built:
    import transformers

    # Llama-3-8B's widths. The vocabulary is 32000, so that the head does not outweigh four layers.
    config = transformers.LlamaConfig(
        vocab_size=32000,
        hidden_size=4096,
        intermediate_size=14336,
        num_hidden_layers=4,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=8192,
    )
    with in_bfloat16():
        model = quantized(transformers.LlamaForCausalLM(config), kind)
    ids = torch.randint(3, config.vocab_size, (batch, 1))
    return Decoder(model, batch, 2048), lambda m: m(ids)


def moe() -> Built:
    import transformers

    # Qwen3-30B-A3B's widths with 32 of its 128 experts. Weights are bf16, as grouped_mm needs when compiled.
    config = transformers.Qwen3MoeConfig(
        vocab_size=32000,
        hidden_size=2048,
        moe_intermediate_size=768,
        num_hidden_layers=2,
        num_attention_heads=32,
        num_key_value_heads=4,
        head_dim=128,
        num_experts=32,
        num_experts_per_tok=8,
        norm_topk_prob=True,
        use_cache=False,
    )
    with in_bfloat16():
        model = transformers.Qwen3MoeForCausalLM(config)
    ids = torch.randint(3, config.vocab_size, (2, 2048))
    return model, lambda m: m(input_ids=ids, labels=ids).loss


def classifier(model: nn.Module, batch: int) -> Built:
    images = torch.randn(batch, 3, 224, 224).contiguous(memory_format=torch.channels_last)
    labels = torch.randint(1000, (batch,))
    return model.to(memory_format=torch.channels_last), lambda m: F.cross_entropy(m(images), labels)


def convnext() -> Built:
    import timm

    model = timm.create_model("convnext_tiny", depths=(1, 1, 1, 1), ls_init_value=0.5)
    return classifier(model, 128)


def efficientnet() -> Built:
    from timm.models._efficientnet_builder import decode_arch_def
    from timm.models.efficientnet import EfficientNet

    # One block from each of B0's first four stages.
    blocks = ["ds_r1_k3_s1_e1_c16", "ir_r1_k3_s2_e6_c24", "ir_r1_k5_s2_e6_c40", "ir_r1_k3_s2_e6_c80"]
    model = EfficientNet(decode_arch_def([[f"{block}_se0.25"] for block in blocks]), act_layer=nn.SiLU)
    return classifier(model, 128)


class GraphNet(nn.Module):
    """A mean-aggregating layer and two graph-attention layers over an edge list."""

    def __init__(self, given: int, width: int, heads: int, classes: int) -> None:
        super().__init__()
        self.own, self.others = nn.Linear(given, width), nn.Linear(given, width)
        self.project = nn.ModuleList(nn.Linear(width, width) for _ in range(2))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.attend = nn.Parameter(torch.randn(2, 2, heads, width // heads) * 0.1)
        self.heads, self.head = heads, nn.Linear(width, classes)

    def forward(self, x: Tensor, source: Tensor, target: Tensor) -> Tensor:
        degree = x.new_zeros(len(x)).index_add(0, target, x.new_ones(len(target))).clamp(min=1)
        neighbours = torch.zeros_like(x).index_add(0, target, x[source]) / degree[:, None]
        x = F.relu(self.own(x) + self.others(neighbours))
        for k, (project, norm) in enumerate(zip(self.project, self.norms, strict=True)):
            h = project(x).unflatten(1, (self.heads, -1))
            left, right = (h * self.attend[k, 0]).sum(-1), (h * self.attend[k, 1]).sum(-1)
            score = F.leaky_relu(left.index_select(0, source) + right.index_select(0, target), 0.2)
            rows = target[:, None].expand_as(score)
            top = torch.zeros_like(left).scatter_reduce(0, rows, score.detach(), "amax", include_self=False)
            weight = (score - top.index_select(0, target)).exp()
            weight = weight / torch.zeros_like(left).scatter_add(0, rows, weight).index_select(0, target)
            messages = h.index_select(0, source) * weight[..., None]
            x = x + F.elu(norm(messages.new_zeros(h.shape).index_add(0, target, messages).flatten(1)))
        return self.head(x)


def gnn() -> Built:
    nodes, edges = 169343, 1166243  # ogbn-arxiv's
    x, labels = torch.randn(nodes, 128), torch.randint(40, (nodes,))
    source, target = torch.randint(nodes, (edges,)), torch.randint(nodes, (edges,))
    return GraphNet(128, 128, 4, 40), lambda m: F.cross_entropy(m(x, source, target), labels)


class Residual(nn.Module):
    def __init__(self, given: int, width: int) -> None:
        super().__init__()
        layers = [(nn.GroupNorm(32, n), nn.SiLU(), nn.Conv2d(n, width, 3, padding=1)) for n in (given, width)]
        self.branch = nn.Sequential(*layers[0], *layers[1])
        self.shortcut = nn.Identity() if given == width else nn.Conv2d(given, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.shortcut(x) + self.branch(x)


class UNet(nn.Module):
    """As in diffusion models, without attention."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.first, self.last = nn.Conv2d(4, widths[0], 3, padding=1), nn.Conv2d(widths[0], 4, 3, padding=1)
        self.down = nn.ModuleList(Residual(a, b) for a, b in itertools.pairwise(widths))
        self.up = nn.ModuleList(Residual(a + b, a) for a, b in itertools.pairwise(widths))

    def forward(self, x: Tensor) -> Tensor:
        x, skipped = self.first(x), []
        for block in self.down:
            skipped.append(x)
            x = block(F.avg_pool2d(x, 2))
        for block in reversed(self.up):
            x = block(torch.cat((F.interpolate(x, scale_factor=2), skipped.pop()), 1))
        return self.last(x)


def unet() -> Built:
    images = torch.randn(8, 4, 128, 128, dtype=torch.bfloat16)
    return UNet([128, 256, 512]).bfloat16(), lambda m: m(images)


MORE_MODELS = {
    "decode-batch1-infer": lambda: decode(1),
    "decode-batch8-infer": lambda: decode(8),
    "decode-int8-infer": lambda: decode(1, Int8Linear),
    "decode-int4-infer": lambda: decode(1, Int4Linear),
    "qwen3-moe-train": moe,
    "convnext-train": convnext,
    "efficientnet-train": efficientnet,
    "gnn-train": gnn,
    "unet-infer": unet,
}
