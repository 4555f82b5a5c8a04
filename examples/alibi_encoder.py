"""A small encoder in the manner of DNABERT-2: ALiBi attention, a gated MLP, and masked pooling.

It is plain PyTorch. Compiled by Fusewright, only its matrix products are library calls.
"""

import math

import torch
import torch.nn.functional as F
from torch import nn

import fusewright


class Attention(nn.Module):
    """Each head's scores fall with distance at its own slope, so no position is embedded."""

    def __init__(self, width, heads, dropout):
        super().__init__()
        self.heads = heads
        self.project = nn.Linear(width, 3 * width)
        self.drop = nn.Dropout(dropout)
        self.merge = nn.Linear(width, width)

    def forward(self, x, present):
        query, key, value = self.project(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        # The biases are computed inside the softmax's kernel, and are never stored.
        slopes = torch.exp2(torch.arange(1, self.heads + 1, device=x.device) * (-8 / self.heads))
        places = torch.arange(x.shape[1], device=x.device)
        biases = -slopes[:, None, None] * (places[:, None] - places).abs()
        scores = query @ key.mT / math.sqrt(query.shape[-1]) + biases
        scores = scores.masked_fill(~present[:, None, None], torch.finfo(scores.dtype).min)
        weights = self.drop(scores.softmax(-1).to(value.dtype))
        return self.merge((weights @ value).transpose(1, 2).flatten(2))


class GatedMlp(nn.Module):
    def __init__(self, width, dropout):
        super().__init__()
        self.widen = nn.Linear(width, 8 * width, bias=False)
        self.drop = nn.Dropout(dropout)
        self.narrow = nn.Linear(4 * width, width)

    def forward(self, x):
        gate, state = self.widen(x).chunk(2, -1)
        return self.narrow(self.drop(F.gelu(gate) * state))


class Layer(nn.Module):
    def __init__(self, width, heads, dropout):
        super().__init__()
        self.attention, self.attention_norm = Attention(width, heads, dropout), nn.LayerNorm(width)
        self.mlp, self.mlp_norm = GatedMlp(width, dropout), nn.LayerNorm(width)

    def forward(self, x, present):
        x = self.attention_norm(x + self.attention(x, present))
        return self.mlp_norm(x + self.mlp(x))


class Encoder(nn.Module):
    """Gives the mean and the maximum of each sequence's states. Token 0 is padding."""

    def __init__(self, vocabulary=64, width=32, heads=4, layers=2, dropout=0.1):
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width, padding_idx=0)
        self.norm = nn.LayerNorm(width)
        self.layers = nn.ModuleList(Layer(width, heads, dropout) for _ in range(layers))

    def forward(self, tokens):
        present = tokens != 0
        x = self.norm(self.embed(tokens))
        for layer in self.layers:
            x = layer(x, present)
        padding, lengths = ~present[..., None], present.sum(1, keepdim=True)
        mean = x.masked_fill(padding, 0).sum(1) / lengths.clamp(min=1)
        maximum = x.masked_fill(padding, -math.inf).max(1).values.masked_fill(lengths == 0, 0)
        return mean, maximum


def train(device, steps=20):
    """Learns which sequences have token 1, and gives the loss of each step."""
    torch.manual_seed(0)
    encoder, head = Encoder(layers=1).to(device), nn.Linear(64, 2).to(device)
    optimizer = torch.optim.AdamW([*encoder.parameters(), *head.parameters()], lr=3e-3)
    tokens = torch.randint(2, 64, (16, 24), device=device)
    labels = torch.arange(16, device=device) % 2
    tokens[1::2, 3], tokens[:8, 16:] = 1, 0

    @torch.compile(backend="fusewright", fullgraph=True)
    def loss_of(tokens, labels):
        return F.cross_entropy(head(torch.cat(encoder(tokens), -1)), labels)

    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = loss_of(tokens, labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    losses = train("cuda" if torch.cuda.is_available() else "cpu")
    print(f"The loss went from {losses[0]:.3f} to {losses[-1]:.3f}.")
    print("Left to PyTorch:", sorted(fusewright.stats()["fallbacks"]))
