"""Forty programs drawn at random from everyday idioms, so that no scheduler can be tuned to them.

    MIXED_SEEDS=1,2 python benchmarks/kernels.py --workloads mixed --run fusewright,inductor

Each seed picks another forty, and the default is 0. As a script, this prints their source.
"""

import itertools
import math
import os
import random

import torch
import torch.nn.functional as F

from registry import WORKLOADS, workload

SEEDS = [int(seed) for seed in os.environ.get("MIXED_SEEDS", "0").split(",")]
ELEMENTS = 2**24
INNER = [(w,) for w in (6, 24, 80, 250, 768, 1000, 2560, 4096, 11008, 32000)]
INNER += [
    (12, 64),
    (20, 128),
    (197, 384),
    (77, 77),
    (96, 56, 56),
    (320, 32, 32),
    (28, 28, 192),
    (180, 240, 3),
]


class Program:
    """Lines that update `x`, which is float32 from the first line to the last."""

    def __init__(self, seed: int):
        self.pick, self.lines, self.inputs = random.Random(seed), [], {}
        self.dtype = self.pick.choice((torch.bfloat16, torch.bfloat16, torch.float16, torch.float32))
        inner = self.pick.choice(INNER)
        rows = max(4, int(ELEMENTS * self.pick.uniform(1, 3)) // math.prod(inner))
        self.scope = {"torch": torch, "F": F}
        self.emit(f"x = {self.tensor(rows, *inner)}")
        for step in self.pick.sample(STEPS, self.pick.randint(2, 4)):
            step(self)
        self.pick.choice(ENDINGS)(self)
        self.source = f"def fn({', '.join(self.inputs)}):\n" + "".join(f"    {line}\n" for line in self.lines)

    @property
    def shape(self) -> list[int]:
        return list(self.scope["x"].shape)

    def emit(self, line: str) -> None:
        self.lines.append(line)
        exec(line, self.scope)

    def tensor(self, *shape: int, dtype: torch.dtype | None = None) -> str:
        name = f"t{len(self.inputs)}"
        self.scope[name] = self.inputs[name] = torch.empty(shape, dtype=dtype or self.dtype, device="meta")
        return name if dtype else f"{name}.float()"

    def axis(self, least: int = 2) -> int:
        axes = [k for k, size in enumerate(self.shape) if size >= least]
        return self.pick.choice([*axes, axes[-1]])

    def axes(self) -> tuple[int, ...]:
        rank = len(self.shape)
        groups = [(self.axis(),)] * 3 + [tuple(range(rank - 1)), tuple(range(1, rank))]
        return self.pick.choice(groups + [(0, 2, 3), (2, 3)] * (rank == 4))

    def build(self) -> tuple:
        def fill(t: torch.Tensor) -> torch.Tensor:
            if t.dtype == torch.int64:
                return torch.randperm(len(t))
            values = torch.randn(t.shape)
            return values > -1 if t.dtype == torch.bool else values.to(t.dtype)

        exec(self.source, scope := {"torch": torch, "F": F, "__name__": __name__})
        return scope["fn"], tuple(map(fill, self.inputs.values()))


def activation(p):
    p.emit(
        "x = " + p.pick.choice(("F.gelu(x)", "F.silu(x)", "x.relu()", "3 * (x / 3).tanh()", "F.softplus(x)"))
    )


def affine(p):
    axis = p.axis()
    shape = [size if k == axis else 1 for k, size in enumerate(p.shape)]
    p.emit(f"x = x * {p.tensor(*shape)} + {p.tensor(*shape)}")


def residual(p):
    p.emit(f"x = x + {p.tensor(*p.shape)}")


def mask(p):
    p.emit(f"x = x.where({p.tensor(*p.shape[1:], dtype=torch.bool)}, 0)")


def gate(p):
    if p.shape[axis := p.axis()] % 2 == 0 and p.shape[axis] > 4:
        p.emit(f"a, b = x.chunk(2, {axis}); x = a * b.sigmoid()")


def rotate_pairs(p):
    if p.shape[-1] % 2 == 0:
        p.emit("a, b = x[..., 0::2], x[..., 1::2]; x = torch.stack((a - b / 2, b + a / 2), -1).flatten(-2)")


def shift(p):
    p.emit(
        "x = " + p.pick.choice(("x.roll(3, {0})", "x.flip({0})", "x - x.roll(1, {0}) / 2")).format(p.axis())
    )


def pad(p):
    widths = [0, 0] * (len(p.shape) - 1 - p.axis()) + p.pick.choice(([1, 1], [3, 0], [0, 8]))
    p.emit(f"x = F.pad(x, {widths})")


def smooth(p):
    size = p.shape[axis := p.axis(6)] - 2
    p.emit(
        "x = " + " + ".join(f"x.narrow({axis}, {k}, {size}) * {w}" for k, w in enumerate((0.25, 0.5, 0.25)))
    )


def transpose(p):
    rank = len(p.shape)
    p.emit("x = " + ("x.t()" if rank == 2 else p.pick.choice(("x.movedim(1, -1)", "x.movedim(-1, 1)"))))


def join(p):
    shape, axis = p.shape, p.axis()
    shape[axis] = max(1, shape[axis] // 4)
    p.emit(f"x = torch.cat((x, {p.tensor(*shape)}), {axis})")


def reorder_rows(p):
    p.emit(f"x = x[{p.tensor(p.shape[0], dtype=torch.int64)}]")


def normalize(p):
    over = f"{p.axes()}, keepdim=True"
    kinds = (f"v, m = torch.var_mean(x, {over}); x = (x - m) * (v + 0.1).rsqrt()",)
    kinds += (f"x = x * (x.square().mean({over}) + 0.1).rsqrt()", f"x = x / (x.abs().amax({over}) + 0.1)")
    p.emit(p.pick.choice((*kinds, f"x = x.log_softmax({p.axis()})")))


def whole(p):
    p.lines.append("return x.to(t0.dtype).contiguous()")


def reduced(p):
    kind = p.pick.choice(("square().mean({})", "amax({})", "var({})", "logsumexp({})"))
    p.lines.append(f"return x.{kind.format(p.axes())}")


def both(p):
    p.lines.append(f"return x.to(t0.dtype).contiguous(), x.abs().sum({p.axes()})")


def scanned(p):
    p.lines.append(f"return x.abs().cumsum({p.axis()}).contiguous()")


STEPS = (activation, affine, residual, mask, gate, rotate_pairs, shift, pad, smooth, transpose, join)
STEPS += (reorder_rows, normalize, normalize, normalize)
ENDINGS = (whole,) * 5 + (reduced, reduced, both, both, scanned)
PROGRAMS_PER_SEED = 40


@workload("mixed", *itertools.product(SEEDS, range(PROGRAMS_PER_SEED)))
def mixed(seed, number):
    return Program(1000 * seed + number).build()


if __name__ == "__main__":
    for each in WORKLOADS:
        program = Program(1000 * each.shape[0] + each.shape[1])
        print(f"# {each.name}: t0 is {program.dtype}, {tuple(program.inputs['t0'].shape)}\n{program.source}")
