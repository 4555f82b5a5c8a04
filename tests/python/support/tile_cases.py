"""One small fusion for each kind of tile, and the means to force that kind on it.

As a script, it runs every one on the GPU, for compute-sanitizer to watch.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

import torch

from fusewright import _core
from fusewright._core import DType
from fusewright._definition.validation import validate

SCHEDULES_TRIED = 64


def core_type(dtype):
    return DType.__members__[str(dtype).removeprefix("torch.")]


def executor_of(body, inputs, **options):
    """`body` takes the fusion and a tensor like each input, and gives the outputs."""
    f = _core.Fusion()
    for y in body(f, *(f.tensor_input(core_type(x.dtype), [-1] * x.ndim) for x in inputs)):
        f.output(y)
    return _core.Executor(f, **options)


def body_of(kernel):
    """The kernel's own text, without the helpers before it."""
    return kernel.source[kernel.source.index("// Computes:") :]


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + math.prod(shape)))


@dataclass(frozen=True)
class Case:
    """`body` takes the fusion and its inputs, floats as float32, and gives the outputs."""

    kinds: tuple[str, ...]  # of tile
    body: Callable
    data: Callable  # gives the inputs, floats as float32
    calls: str = ""  # a helper that the kernel must call
    avoids: str = ""  # a pattern that its text must not have
    target: str = "tiny"
    splits: tuple[tuple[int, int, int, int], ...] = ()  # unroll, cluster, threads, vector; 0 for any
    shows: str = ""  # a part of the tile's description

    def inputs(self, dtype, device):
        return [(x.to(dtype) if x.is_floating_point() else x).to(device) for x in self.data()]

    def fusion(self, inputs):
        f = _core.Fusion()
        f_inputs = [f.tensor_input(core_type(x.dtype), [-1] * x.ndim) for x in inputs]
        for y in self.body(f, *f_inputs):
            f.output(f.cast(y, f_inputs[0].dtype) if y.dtype == DType.float32 else y)
        return f

    def describes(self, kernel):
        body = body_of(kernel)
        is_avoided = bool(self.avoids) and re.search(self.avoids, body)
        words = [{"vectorized": "elements"}.get(kind, kind) for kind in self.kinds] + [self.shows]
        return all(word in kernel.tile for word in words) and self.calls in body and not is_avoided

    def executor(self, inputs, target=None, **options):
        """Takes the cheapest schedule of this kind, wherever the cost model ranks it."""
        fusion = self.fusion(inputs)
        for skipped in range(SCHEDULES_TRIED):
            executor = _core.Executor(
                fusion,
                target=target or self.target,
                tile_kinds=self.kinds,
                tile_splits=self.splits,
                skip_schedules=skipped,
                **options,
            )
            if any(map(self.describes, executor.plan(inputs).kernels)):
                return executor
        raise AssertionError(f"no tile is {self.kinds} and calls {self.calls!r}:\n{executor.plan(inputs)}")

    def check(self, inputs, executor=None):
        """Compares the outputs, and the inputs that are overwritten, with the float64 evaluator's."""
        return validate(self.fusion(inputs), executor or self.executor(inputs), inputs, None, {})


def wide(f, x):
    return f.cast(x, DType.float32)


def bias_gelu(f, x, bias):
    return [f.gelu(f.map("add", [wide(f, x), wide(f, bias)]), False)]


def plus_transposed(f, x, y):
    return [f.map("add", [wide(f, x), f.permute(wide(f, y), [1, 0])])]


def plus_next(f, x):
    return [f.map("add", [wide(f, f.slice(x, 0, 1, 4009, 1)), wide(f, f.slice(x, 0, 0, 4008, 1))])]


def softmax(f, x):
    return [f.softmax(wide(f, x), 1)]


def biased_softmax(f, x, bias):
    return softmax(f, f.map("add", [wide(f, x), wide(f, bias)]))


def layer_norm(f, x):
    return f.layer_norm(wide(f, x), [1], None, None, 1e-5)


def group_norm(f, x):
    """Of images whose channels, in groups, come last."""
    return f.layer_norm(wide(f, x), [1, 3], None, None, 1e-5)


def column_sum(f, x):
    return [f.reduce("sum", wide(f, x), [0], False)]


def row_sum(f, x):
    return [f.reduce("sum", wide(f, x), [1], False)]


def norm_and_column_sum(f, x):
    normalized, _ = f.rms_norm(wide(f, x), [1], None, 1e-5)
    return [normalized, f.reduce("sum", normalized, [0], False)]


def max_of_sums(f, x):
    sums = f.reduce("sum", wide(f, x), [2], True)
    return [f.map("sub", [wide(f, x), f.reduce("amax", sums, [1], True)])]


def cumulative_sum(axis):
    return lambda f, x: [f.scan("add", wide(f, x), axis)]


def embedding_softmax(f, table, rows):
    picked = f.gather(table, [f.size(rows, 0), f.size(table, 1)], [rows, 1])
    return softmax(f, picked)


def add_to_rows(f, base, updates, rows):
    return [f.scatter(wide(f, base), wide(f, updates), [rows, 1], "add")]


def decaying_sum(f, x):
    return [f.recurrence(f.map("sigmoid", [wide(f, x)]), wide(f, x), 1, None, False)]


def centred_rows(f, x, splits):
    largest = f.segment_reduce("max", wide(f, x), splits, False)
    return [largest, f.map("sub", [wide(f, x), f.segment_broadcast(largest, splits, f.size(x, 0))])]


def with_noise(f, x):
    bits = f.random(f.constant(7, DType.int64), 0, f.sizes(x))
    return [f.map("where", [f.map("lt", [bits, 0]), wide(f, x), 0.0])]


def softmax_in_place(f, x):
    f.store_into(x, f.cast(softmax(f, x)[0], x.dtype))
    return []


def each_alone(f, *tensors):
    return [
        *softmax(f, tensors[0]),
        *column_sum(f, tensors[1]),
        *(y for x in tensors[2:] for y in row_sum(f, x)),
    ]


def shaped(*shapes):
    return lambda: [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]


def with_rows(count, limit, *shapes):
    return lambda: [*shaped(*shapes)(), (torch.arange(count) * 7 % limit)[:, None]]


def with_splits(*shape):
    """One row is empty, and one crosses many chunks."""
    return lambda: [normal(*shape), torch.tensor([0, 3, 3, 40, shape[0] - 17, shape[0]], dtype=torch.int32)]


CASES = {
    "pointwise": Case(("pointwise", "vectorized"), bias_gelu, shaped((37, 264), (264,))),
    "pointwise, peeled": Case(("pointwise", "peeled"), bias_gelu, shaped((1003,), (1003,))),
    "transposed": Case(("transposed", "vectorized"), plus_transposed, shaped((72, 136), (136, 72))),
    "held in a warp": Case(("held",), softmax, shaped((37, 72)), "combine_lanes", avoids="barrier"),
    "held in a block": Case(("held",), layer_norm, shaped((13, 1000)), "block_barrier", avoids="cluster"),
    "held in a wide block": Case(
        ("held",),
        softmax,
        shaped((5, 8200)),
        "block_barrier",
        target="sm_90",
        splits=((0, 0, 512, 0),),
        shows="512 threads",
    ),
    "held in a cluster": Case(("held", "cluster"), softmax, shaped((5, 2056))),
    "held, peeled": Case(("held", "peeled"), softmax, shaped((13, 1003))),
    "streamed": Case(("streamed",), layer_norm, shaped((5, 6152)), avoids="cluster|split"),
    "streamed in a cluster": Case(("streamed", "cluster"), softmax, shaped((3, 6152))),
    "streamed, peeled": Case(("streamed", "peeled"), softmax, shaped((9, 3001))),
    "split columns": Case(("split",), column_sum, shaped((1201, 40))),
    "split rows": Case(("split",), row_sum, shaped((2, 30008))),
    "persistent": Case(("persistent", "prefetch"), norm_and_column_sum, shaped((203, 264))),
    "nested": Case(("held",), max_of_sums, shaped((7, 12, 40))),
    "scan along memory": Case(("scan", "held"), cumulative_sum(1), shaped((13, 520))),
    "scan along memory, streamed": Case(("scan", "streamed"), cumulative_sum(1), shaped((5, 3001))),
    "scan across memory": Case(("scan", "streamed"), cumulative_sum(0), shaped((301, 40))),
    "scan in a cluster": Case(("scan", "cluster"), cumulative_sum(1), shaped((3, 2056))),
    "staged short rows": Case(("held", "staged"), layer_norm, shaped((301, 13))),
    "staged odd rows": Case(("held", "staged"), softmax, shaped((41, 97))),
    "staged, transposed": Case(("transposed", "staged"), plus_transposed, shaped((71, 139), (139, 71))),
    "staged in a cluster": Case(("held", "cluster", "staged"), biased_softmax, shaped((5, 1003), (1003,))),
    "staged, streamed": Case(
        ("streamed", "staged"), biased_softmax, shaped((9, 3001), (3001,)), avoids="Tile:.*prefetch"
    ),
    "staged, persistent": Case(("persistent", "staged", "prefetch"), norm_and_column_sum, shaped((203, 97))),
    "held channel groups": Case(("held",), group_norm, shaped((3, 50, 4, 8)), shows="d2 ="),
    "staged offset": Case(("pointwise", "staged"), plus_next, shaped((4009,)), "fetch_chunk"),
    "gather": Case(("held",), embedding_softmax, with_rows(29, 11, (11, 136))),
    "scatter": Case(("pointwise",), add_to_rows, with_rows(29, 11, (11, 72), (29, 72)), "scatter"),
    "recurrence": Case(("scan", "streamed"), decaying_sum, shaped((5, 3001))),
    "segments": Case(("segmented",), centred_rows, with_splits(9000, 3), "write_rows"),
    "random": Case(("pointwise",), with_noise, shaped((37, 264)), "random_word"),
    "shared launch": Case(
        (), each_alone, shaped((9, 520), (3001, 40), (7, 72), (5, 72)), target="sm_90", shows="shared by"
    ),
    "in place": Case(("held",), softmax_in_place, shaped((13, 520))),
    "in place, streamed": Case(("streamed",), softmax_in_place, shaped((5, 3001))),
}


if __name__ == "__main__":
    for case in CASES.values():
        case.check(case.inputs(torch.bfloat16, "cuda"))
    print(f"{len(CASES)} kinds of tile ran")
