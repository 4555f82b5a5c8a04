"""Times the features of programs that were written for Inductor or nvFuser.

    python benchmarks/drop_in.py --json out.json
    python benchmarks/drop_in.py --only flex

Each part compiles and warms its candidates, and then times them in turns.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import fusewright.compat
from measuring import empty_caches, wall_seconds
from options import make_parser, parse_for_gpu, save

BACKENDS = ("fusewright", "inductor")
# By name, the candidates of one comparison.
Calls = dict[str, Callable[[], object]]


@torch.library.custom_op("drop_in::store", mutates_args=["cache"])
def store(cache: torch.Tensor, rows: torch.Tensor) -> None:
    cache[: len(rows)] = rows


def cache_write() -> tuple[Calls, int]:
    """A custom operator stores 3 rows of a 16 MB cache."""
    cache, rows = torch.zeros(4096, 1024), torch.ones(3, 1024)
    twins = {
        name: torch.compile(lambda *args: store(*args), backend=name, fullgraph=True) for name in BACKENDS
    }
    return {name: lambda twin=twin: twin(cache, rows) for name, twin in twins.items()}, 500


def regions() -> tuple[Calls, int]:
    """A training step of 12 transformer layers of width 1024 on 8 x 1024 tokens, with and without regions."""

    def layer(x, first, heads, merge, second, up, down):
        q, k, v = (F.rms_norm(x, [1024], first) @ heads).view(8, -1, 3, 16, 64).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2) @ merge
        return x + F.gelu(F.rms_norm(x, [1024], second) @ up) @ down

    def model(block, x):
        for own in weights:
            x = block(x, *own)
        return x.float().square().mean()

    shapes = [(1024,), (1024, 3072), (1024, 1024), (1024,), (1024, 4096), (4096, 1024)]
    weights = [[(torch.randn(shape) / 32).bfloat16().requires_grad_() for shape in shapes] for _ in range(12)]
    x, leaves = torch.randn(8, 1024, 1024).bfloat16().requires_grad_(), [w for own in weights for w in own]
    twin = torch.compile(model, backend="fusewright", fullgraph=True)
    blocks = {"plain": layer, "regions": torch.compiler.nested_compile_region(layer)}
    return {
        name: lambda block=block: torch.autograd.grad(twin(block, x), leaves)
        for name, block in blocks.items()
    }, 5


def flex() -> tuple[Calls, int]:
    """Causal flex attention with a relative bias, forward and backward, at 4 x 32 x 8192 x 64 in bfloat16."""

    def attend(q, k, v):
        return flex_attention(q, k, v, lambda score, b, h, row, column: score + (column - row) / 64, mask)

    mask = create_block_mask(lambda b, h, row, column: row >= column, None, None, 8192, 8192)
    *operands, grad = (torch.randn(4, 32, 8192, 64).bfloat16().requires_grad_(k < 3) for k in range(4))
    twins = {name: torch.compile(attend, backend=name, fullgraph=True) for name in BACKENDS}
    return {
        name: lambda twin=twin: torch.autograd.grad(twin(*operands), operands, grad)
        for name, twin in twins.items()
    }, 2


def nvfuser_call() -> tuple[Calls, int]:
    """A warm call of one small kernel, natively and through the layer for nvFuser."""
    fusewright.compat.install()
    import nvfuser_direct

    calls, inputs = {}, [torch.ones(64), torch.ones(64)]
    for name, module in (("native", fusewright), ("nvfuser", nvfuser_direct)):
        with module.FusionDefinition() as fd:
            fd.add_output(fd.ops.add(*map(fd.from_pytorch, inputs)))
        calls[name] = lambda fd=fd: fd.execute(inputs)
    return calls, 5000


PARTS = {part.__name__: part for part in (cache_write, regions, flex, nvfuser_call)}


def warmed(calls: Calls) -> dict[str, dict[str, float]]:
    figures = {}
    for name, call in calls.items():
        start = time.perf_counter()
        call()
        figures[name] = {"first call s": time.perf_counter() - start}
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
        call()
        figures[name]["peak MB"] = (torch.cuda.max_memory_allocated() - held) / 1e6
    return figures


def timed(calls: Calls, count: int) -> dict[str, float]:
    """The median of seven turns, in microseconds."""
    turns = [[wall_seconds(call, count) * 1e6 for call in calls.values()] for _ in range(7)]
    return dict(zip(calls, map(statistics.median, zip(*turns, strict=True)), strict=True))


def main(options: argparse.Namespace) -> None:
    report = {}
    for name in options.only or PARTS:
        with torch.device("cuda"):
            calls, count = PARTS[name]()
        report[name] = warmed(calls)
        for candidate, microseconds in timed(calls, count).items():
            report[name][candidate]["us"] = microseconds
            print(
                name,
                candidate,
                *(f"{key}: {value:.2f}" for key, value in report[name][candidate].items()),
                sep="  ",
            )
    save(options, report)


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, help="the parts to run")
    with empty_caches():
        main(parse_for_gpu(parser))
