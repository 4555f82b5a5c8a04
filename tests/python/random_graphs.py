"""Seeded random graphs over every primitive, run as generated kernels against the evaluator.

    FUSEWRIGHT_SIMULATE=1 python tests/python/random_graphs.py 0 500
    python tests/python/random_graphs.py 0 5000 --device cuda --scale 64

Values are small integers for as long as they can be, so that results do not depend on the order of a sum,
and only such values reach comparisons and narrow types.
"""

import argparse
import math
import random
import sys
from dataclasses import dataclass

import torch

from fusewright import _core
from fusewright._core import DType

TORCH_TYPES = {
    DType.int8: torch.int8,
    DType.int32: torch.int32,
    DType.int64: torch.int64,
    DType.bfloat16: torch.bfloat16,
    DType.float16: torch.float16,
    DType.float32: torch.float32,
    DType.float64: torch.float64,
}
SIZES = [1, 2, 3, 4, 5, 7, 8, 12, 16, 24, 31, 32, 33, 48, 64, 96, 127, 128, 130, 256, 257, 515, 1024, 2051]
FILTERS = ["held", "streamed", "split", "cluster", "persistent", "ragged", "early", "keeps", "lanes"]
INEXACT = math.inf


@dataclass
class Tensor:
    value: _core.Value  # float64
    shape: list[int]
    bound: float  # of its integers


class RandomGraph:
    def __init__(self, seed, scale):
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.limit = 12000 * scale
        self.fusion = _core.Fusion()
        self.inputs = []  # (storage, shape, strides, offset)
        self.writable = []
        self.pool = [self.new_input(self.random_shape())]
        steps = [name for name in vars(RandomGraph) if name.startswith("step_")] + ["step_reduce"] * 3
        for _ in range(self.random.randint(1, 9)):
            result = getattr(self, self.random.choice(steps))(self.pick())
            if result is not None and math.prod(result.shape) <= 4 * self.limit:
                self.pool.append(result)
        for tensor in [self.pool[-1], *self.random.sample(self.pool, self.random.randint(0, 1))]:
            self.add_output(tensor)

    def pick(self):
        return self.random.choice(self.pool[-2:] if self.random.random() < 0.7 else self.pool)

    def axis(self, x):
        return self.random.randrange(len(x.shape))

    def axes(self, x):
        return self.random.sample(range(len(x.shape)), self.random.choice([1, self.axis(x) + 1]))

    def random_shape(self):
        while True:
            rank = self.random.choice([1, 2, 2, 2, 3, 3, 4])
            shape = [self.random.choice(SIZES) * self.random.choice([1, 1, 1, 8]) for _ in range(rank)]
            if self.limit / 400 <= math.prod(shape) <= self.limit:
                return shape

    def random_strides(self, shape, gaps):
        order = list(reversed(range(len(shape))))
        if self.random.random() < 0.3:
            self.random.shuffle(order)
        strides, stride = [0] * len(shape), 1
        for axis in order:
            strides[axis] = stride
            stride = stride * shape[axis] + (self.random.choice([1, 8]) if gaps else 0)
        return strides, stride

    def raw_input(self, shape, dtype, low, high):
        strides, span = self.random_strides(shape, gaps=self.random.random() < 0.15)
        offset = self.random.choice([0] * 8 + [1, 4])
        storage = torch.randint(low, high, (span + offset,), generator=self.generator)
        self.inputs.append((storage.to(TORCH_TYPES[dtype]), shape, strides, offset))
        return self.fusion.tensor_input(dtype, [-1] * len(shape))

    def new_input(self, shape):
        value = self.raw_input(shape, self.random.choice(list(TORCH_TYPES)), -4, 5)
        self.writable.append((value, shape))
        return Tensor(self.fusion.cast(value, DType.float64), shape, 4)

    def narrowed(self, x, dtype):
        return self.fusion.cast(self.fusion.map("fmod", [x.value, 64.0]), dtype)

    def add_output(self, x):
        targets = [entry for entry in self.writable if entry[1] == x.shape]
        if x.bound < 1e15 and targets and self.random.random() < 0.3:
            self.writable = [entry for entry in self.writable if entry is not targets[0]]
            self.fusion.store_into(targets[0][0], self.narrowed(x, targets[0][0].dtype))
            return
        narrow = x.bound < 1e15 and self.random.random() < 0.5
        value = self.narrowed(x, self.random.choice(list(TORCH_TYPES))) if narrow else x.value
        self.fusion.output(self.fusion.store(value, self.random_strides(x.shape, gaps=False)[0]))

    def partner(self, x):
        def fits(y):
            return len(y.shape) == len(x.shape) and all(
                a == b or 1 in (a, b) for a, b in zip(x.shape, y.shape, strict=True)
            )

        known = [y for y in self.pool if y is not x and fits(y)]
        if known and self.random.random() < 0.75:
            return self.random.choice(known)
        return self.new_input([size if self.random.random() < 0.7 else 1 for size in x.shape])

    def binary(self, x, y):
        op = self.random.choice(["add", "sub", "mul", "max"])
        bound = x.bound * y.bound if op == "mul" else x.bound + y.bound
        shape = list(map(max, x.shape, y.shape))
        return Tensor(self.fusion.map(op, [x.value, y.value]), shape, bound if bound < 1e15 else INEXACT)

    def step_binary(self, x):
        return self.binary(x, self.partner(x))

    def step_narrow(self, x):
        if x.bound < 1e15:
            narrow = self.narrowed(x, self.random.choice(list(TORCH_TYPES)))
            return Tensor(self.fusion.cast(narrow, DType.float64), x.shape, 64)
        return None

    def step_reduce(self, x):
        axes = self.axes(x)
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        kind = self.random.choice(["sum", "sum", "amax", "amin", "argmax", "argmin", "var", "logsumexp"])
        if kind in ("sum", "amax", "amin"):
            bound = x.bound * math.prod(x.shape) / math.prod(shape)
            result = Tensor(self.fusion.reduce(kind, x.value, axes, True), shape, bound)
        elif x.bound > 1e6:
            return None
        elif kind == "var":
            moments = self.fusion.var_mean(x.value, axes, 0, True)
            result = Tensor(self.fusion.map("add", moments), shape, INEXACT)
        elif kind == "logsumexp":
            result = Tensor(self.fusion.logsumexp(x.value, axes, True), shape, INEXACT)
        else:
            position = self.fusion.reduce_pair(kind, x.value, axes, True)[1]
            result = Tensor(self.fusion.cast(position, DType.float64), shape, math.prod(x.shape))
        if self.random.random() < 0.4:
            return result
        self.pool.append(result)
        return self.binary(x, result)

    def step_scan(self, x):
        axis = self.axis(x)
        value = self.fusion.scan(self.random.choice(["add", "max", "min"]), x.value, axis)
        return Tensor(value, x.shape, x.bound * x.shape[axis])

    def step_permute(self, x):
        order = self.random.sample(range(len(x.shape)), len(x.shape))
        return Tensor(self.fusion.permute(x.value, order), [x.shape[axis] for axis in order], x.bound)

    def step_reshape(self, x):
        rest, shape = math.prod(x.shape), []
        for _ in range(self.random.randint(0, 2)):
            shape.append(self.random.choice([size for size in SIZES + x.shape if rest % size == 0]))
            rest //= shape[-1]
        shape.insert(self.random.randint(0, len(shape)), rest)
        return Tensor(self.fusion.reshape(x.value, shape), shape, x.bound)

    def resized(self, x, value, axis, size):
        return Tensor(value, [*x.shape[:axis], size, *x.shape[axis + 1 :]], x.bound)

    def step_slice(self, x):
        axis = self.axis(x)
        start, step = self.random.choice([0, 1, x.shape[axis] // 2]), self.random.choice([1, 1, 2, 3])
        count = len(range(start, x.shape[axis], step))
        value = self.fusion.slice(x.value, axis, start, None, step)
        return self.resized(x, value, axis, count) if count else None

    def step_flip(self, x):
        return Tensor(self.fusion.flip(x.value, [self.axis(x)]), x.shape, x.bound)

    def step_cat(self, x):
        axis = self.axis(x)
        other = self.step_binary(x)
        if other.shape != x.shape:
            return None
        x = Tensor(x.value, x.shape, max(x.bound, other.bound))
        return self.resized(x, self.fusion.cat([x.value, other.value], axis), axis, 2 * x.shape[axis])

    def step_roll(self, x):
        axis = self.axis(x)
        cut = self.random.choice([1, x.shape[axis] // 2])
        pieces = [self.fusion.slice(x.value, axis, cut, None), self.fusion.slice(x.value, axis, 0, cut)]
        return self.binary(x, Tensor(self.fusion.cat(pieces, axis), x.shape, x.bound))

    def step_pool(self, x):
        padded = self.fusion.pad(x.value, [1, 1], 1.0)
        step, last = self.random.choice([1, 2]), len(x.shape) - 1
        windows = self.fusion.windows(padded, last, 3, step)
        value = self.fusion.reduce("amax", windows, [last + 1], False)
        return self.resized(x, value, last, (x.shape[last] - 1) // step + 1)

    def step_iota(self, x):
        positions = self.fusion.map("mul", [self.fusion.iota(x.shape[-1]), 3])
        shape = [1] * (len(x.shape) - 1) + x.shape[-1:]
        return self.binary(x, Tensor(self.fusion.cast(positions, DType.float64), shape, 3 * x.shape[-1]))

    def step_random(self, x):
        bits = self.fusion.map("bit_and", [self.fusion.random(7, len(self.pool), x.shape), 3])
        return self.binary(x, Tensor(self.fusion.cast(bits, DType.float64), x.shape, 3))

    def subscripts(self, shape, axis, limit):
        sizes = [size if k == axis or self.random.random() < 0.5 else 1 for k, size in enumerate(shape)]
        index = self.raw_input(sizes, DType.int64, 0, limit)
        return [index if k == axis else k for k in range(len(shape))]

    def step_gather(self, x):
        axis = self.axis(x)
        result = self.resized(x, None, axis, self.random.choice([1, 5, x.shape[axis]]))
        subscripts = self.subscripts(result.shape, axis, x.shape[axis])
        return Tensor(self.fusion.gather(x.value, result.shape, subscripts), result.shape, x.bound)

    def step_scatter(self, x):
        axis = self.axis(x)
        base = self.new_input(self.resized(x, None, axis, self.random.choice([1, 7, 64])).shape)
        subscripts = self.subscripts(x.shape, axis, base.shape[axis])
        value = self.fusion.scatter(base.value, x.value, subscripts, self.random.choice(["add", "max"]))
        return Tensor(value, base.shape, base.bound + x.bound * x.shape[axis])

    def executor(self):
        """Forces random legal tiles as well as the cheapest, in either form."""
        return _core.Executor(
            self.fusion,
            dynamic=self.random.random() < 0.3,
            target=self.random.choice(["tiny", "tiny", "tiny", None, None, "sm_80"]),
            tile_filter=self.random.sample(FILTERS, self.random.choice([0, 1, 1, 2])),
            skip_schedules=self.random.choice([0, self.random.randrange(60)]),
        )

    def run(self, executor, device):
        storages = [storage.to(device, copy=True) for storage, *_ in self.inputs]
        views = [storage.as_strided(*entry[1:]) for storage, entry in zip(storages, self.inputs, strict=True)]
        return [tensor.cpu() for tensor in executor.execute(views) + storages]

    def expected(self):
        storages = [storage.clone() for storage, *_ in self.inputs]
        views = [storage.as_strided(*entry[1:]) for storage, entry in zip(storages, self.inputs, strict=True)]
        results = _core.Executor(self.fusion.returning_writes()).reference(views)
        written = self.fusion.written_inputs
        for position, result in zip(written, results[self.fusion.output_count :], strict=True):
            views[position].copy_(result)
        return results[: self.fusion.output_count] + storages


def check(seed, device, scale=1):
    graph = RandomGraph(seed, scale)
    for got, want in zip(graph.run(graph.executor(), device), graph.expected(), strict=True):
        largest = want.abs().max().item() if want.dtype == torch.float64 else 0
        torch.testing.assert_close(got, want, rtol=0, atol=1e-9 * max(largest, 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--scale", type=int, default=1, help="multiplies the tensors' sizes")
    options = parser.parse_args()
    failed = 0
    for seed in range(options.first, options.first + options.count):
        try:
            check(seed, options.device, options.scale)
        except Exception as error:
            failed += 1
            print(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:400]}", flush=True)
    print(f"{options.count - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
