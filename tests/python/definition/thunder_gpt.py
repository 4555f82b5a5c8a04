"""Trains a small GPT through Thunder's nvFuser executor and in eager mode: `thunder_gpt.py DEVICE`.

It prints both runs' losses. On the CPU, Thunder is told that its executor takes CPU tensors.
"""

import copy
import json
import sys
from unittest import mock

import torch
import torch.nn.functional as F

import fusewright.compat

WORDS, WIDTH, HEADS, LENGTH, STEPS = 300, 32, 2, 16, 13


class Block(torch.nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.norm, self.dropout = torch.nn.LayerNorm(WIDTH), torch.nn.Dropout(dropout)
        self.heads, self.merge = torch.nn.Linear(WIDTH, 3 * WIDTH), torch.nn.Linear(WIDTH, WIDTH)
        up, down = torch.nn.Linear(WIDTH, 4 * WIDTH), torch.nn.Linear(4 * WIDTH, WIDTH)
        self.mlp = torch.nn.Sequential(torch.nn.LayerNorm(WIDTH), up, torch.nn.GELU(), down)

    def forward(self, x):
        heads = self.heads(self.norm(x)).view(-1, LENGTH, 3, HEADS, WIDTH // HEADS).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(heads[0], heads[1], heads[2], is_causal=True)
        x = x + self.dropout(self.merge(mixed.transpose(1, 2).reshape(x.shape)))
        return x + self.dropout(self.mlp(x))


class Gpt(torch.nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.words = torch.nn.Embedding(WORDS, WIDTH)
        self.places = torch.nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.layers = torch.nn.Sequential(
            Block(dropout), torch.nn.LayerNorm(WIDTH), torch.nn.Linear(WIDTH, WORDS)
        )

    def forward(self, tokens, labels):
        return F.cross_entropy(self.layers(self.words(tokens) + self.places).view(-1, WORDS), labels.view(-1))


def step(weights, gradients, velocities):
    for weight, gradient, velocity in zip(weights, gradients, velocities):  # noqa: B905
        velocity.mul_(0.9).add_(gradient)
        weight.sub_(velocity * 0.2)


def losses(model, jit, tokens):
    weights = [weight.detach() for weight in model.parameters()]
    velocities, labels = list(map(torch.zeros_like, weights)), tokens.roll(-1, 1)
    labels[:, -1] = -100
    forward, update, found = jit(model), jit(step), []
    for _ in range(STEPS):
        loss = forward(tokens, labels)
        update(weights, list(torch.autograd.grad(loss, list(model.parameters()))), velocities)
        found.append(loss.item())
    return found


def thunder_on_cpu():
    import thunder.executors.nvfuserex as loader

    with mock.patch.object(torch.cuda, "is_available", lambda: True):
        import thunder.executors.nvfuserex_impl as executor
    executor.DeviceType = mock.Mock(CUDA=executor.DeviceType.CPU)
    executor.cpu = None  # to which it compares a device, to find host scalars
    executor.nvfuser_version = lambda: loader.LooseVersion(executor.nvfuser.version())
    return executor.ex


def main(device):
    fusewright.compat.install()
    import thunder

    executor = thunder.nvfuser_executor if device == "cuda" else thunder_on_cpu()
    report, ran = {}, []
    original = sys.modules["nvfuser_direct"].FusionDefinition.execute

    def execute(fd, *args, **kwargs):
        ran.append(repr(fd))
        return original(fd, *args, **kwargs)

    sys.modules["nvfuser_direct"].FusionDefinition.execute = execute
    for dropout in (0.0, 0.1) if device == "cuda" else (0.0,):  # Thunder seeds draws only on a GPU
        torch.manual_seed(0)
        model, tokens = Gpt(dropout).to(device), torch.randint(WORDS, (8, LENGTH), device=device)
        report[f"dropout {dropout}"] = {
            "thunder": losses(copy.deepcopy(model), lambda f: thunder.jit(f, executors=[executor]), tokens),
            "eager": losses(model, lambda f: f, tokens),
        }
    report["used"] = [
        name for name in ("take_along_axis", "uniform", "alias_input") if name in "".join(set(ran))
    ]
    print(json.dumps(report))


if __name__ == "__main__":
    main(sys.argv[1])
