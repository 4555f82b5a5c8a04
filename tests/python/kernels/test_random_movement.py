"""Seeded programs of shifts, joins, butterflies and updates in place, at odd sizes and under many tiles.

MOVEMENT_PROGRAMS sets how many run.
"""

import os
import random

import pytest
import torch
import torch.nn.functional as F

from traced_kernels import check, whole

SIZES = [2, 3, 4, 6, 8, 13, 16, 24, 64, 66, 131, 264]


class Program:
    """Lines that change `x`, a value, and `u` and `w`, two arguments. All numbers stay small and whole."""

    def __init__(self, seed):
        self.pick, self.lines = random.Random(seed), []
        shape = [self.pick.choice(SIZES[:8]) for _ in range(self.pick.randint(1, 2))] + [
            self.pick.choice(SIZES)
        ]
        dtype = self.pick.choice([torch.int8, torch.int16, torch.float32, torch.float64])
        self.args = [whole(*shape, dtype=dtype, seed=k) for k in range(2)]
        if self.pick.random() < 0.2:
            self.args[0] = self.args[0].transpose(0, -1).contiguous().transpose(0, -1)
        self.scope = {"torch": torch, "F": F, "u": self.args[0].clone(), "w": self.args[1].clone()}
        self.emit("x = u + w" if self.pick.random() < 0.5 else "x = u.clone()")
        steps = [self.shift, self.pad, self.join, self.taps, self.pairs, self.halves, self.centre]
        for step in self.pick.choices(
            steps + [self.update, self.put, self.reread] * 2, k=self.pick.randint(2, 5)
        ):
            step()
        self.lines.append("return x.contiguous() + 1")
        self.source = "def function(u, w):\n" + "".join(f"    {line}\n" for line in self.lines)

    def emit(self, line):
        self.lines.append(line)
        exec(line, self.scope)

    def axis(self):
        shape = self.scope["x"].shape
        axis = self.pick.choice([*range(len(shape)), len(shape) - 1])
        return axis, shape[axis]

    def shift(self):
        axis, size = self.axis()
        self.emit(
            self.pick.choice([f"x = x.roll({self.pick.randint(-size, size)}, {axis})", f"x = x.flip({axis})"])
        )

    def pad(self):
        widths = [0, 0] * (self.scope["x"].ndim - 1 - self.axis()[0]) + self.pick.choice(
            [[1, 1], [3, 0], [0, 8]]
        )
        self.emit(f"x = F.pad(x, {widths})")

    def join(self):
        axis, size = self.axis()
        self.emit(f"x = torch.cat((x, -x.narrow({axis}, 0, {self.pick.randint(1, size)})), {axis})")

    def taps(self):
        axis, size = self.axis()
        count = min(size, self.pick.randint(2, 4))
        self.emit("x = " + " - ".join(f"x.narrow({axis}, {k}, {size - count + 1})" for k in range(count)))

    def pairs(self):
        if self.scope["x"].shape[-1] % 2 == 0:
            self.emit("a, b = x[..., 0::2], x[..., 1::2]; x = torch.stack((a - b, b + a), -1).flatten(-2)")

    def halves(self):
        axis, size = self.axis()
        if size % 2 == 0:
            self.emit(f"a, b = x.chunk(2, {axis}); x = torch.cat((-b, a + b), {axis})")

    def centre(self):
        self.emit(f"x = x - x.amax({self.axis()[0]}, keepdim=True)")

    def windows(self):
        """Two windows of one shape in the arguments."""
        first, second = [], []
        for size in self.args[0].shape:
            count = self.pick.choice([1, size, self.pick.randint(1, size)])
            for window in (first, second):
                start = self.pick.randint(0, size - count)
                window.append(f"{start}:{start + count}")
        return (f"{self.pick.choice('uw')}[{', '.join(window)}]" for window in (first, second))

    def update(self):
        target, source = self.windows()
        self.emit(f"{target} {self.pick.choice(['=', '+='])} {self.pick.choice(['3', f'{source} * 2'])}")

    def put(self):
        name, size = self.pick.choice("uw"), len(self.args[0]) - 1
        rows = f"torch.arange({self.pick.randint(1, size)}, device=u.device).flip(0)"
        self.emit(f"{name}[1:][{rows}] = {self.pick.choice('uw')}[0] - 1")

    def reread(self):
        self.emit(
            f"x = x + {next(self.windows())}.amax()" if self.pick.random() < 0.7 else "x = u - w.flip(0)"
        )


@pytest.mark.parametrize("seed", range(int(os.environ.get("MOVEMENT_PROGRAMS", "8"))))
def test_program(kernel_executor, seed):
    program = Program(seed)
    print(program.args[0].shape, program.args[0].dtype, program.source, sep="\n")
    exec(program.source, scope := {"torch": torch, "F": F, "__name__": __name__})
    options = {"tile_kinds": ["patched"] * (seed % 2), "skip_schedules": seed % 5 * 2}
    check(scope["function"], *program.args, device=kernel_executor, **options)
