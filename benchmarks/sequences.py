"""Times QRNN's pooling and ragged reductions in float32, each beside its peers.

    python benchmarks/sequences.py --json out.json
    python benchmarks/sequences.py --dry-run    # checks the script on the CPU, at small sizes

The peers are a copy, a kernel with one thread for each channel, and CUB's DeviceSegmentedReduce. The last two
need nvcc. Every result is checked first. The exit status is 1 if a speed target is missed.
"""

import argparse
import ctypes
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from fusewright import DataType, FusionDefinition
from options import make_parser, parse_for_gpu, save
from timing import copy_microseconds, device_microseconds

# Each case names the peer that its target is set against, and the least speed as a multiple of that peer's.
POOLINGS = {(512, 64, 1024): ("copy", 0.85), (65536, 1, 256): ("thread per channel", 10)}
ROWS = {"mean 4096": ("CUB", 1 / 1.05), "mean 8": ("CUB", 2), "half in one row": ("CUB", 2)}
VALUES = 1 << 26
DRY_RUN_VALUES = 1 << 14


class Peers:
    def __init__(self, library: Path) -> None:
        if not library.exists():
            source = Path(__file__).with_name("sequence_peers.cu")
            flags = ["-O3", "-std=c++17", "-arch=native", "-shared", "-Xcompiler", "-fPIC"]
            subprocess.run(["nvcc", *flags, source, "-o", library], check=True)
        self._library = ctypes.CDLL(str(library.resolve()))

    def _call(self, name: str, *args: object) -> None:
        words = [ctypes.c_void_p(x.data_ptr()) if torch.is_tensor(x) else x for x in args]
        status = getattr(self._library, name)(
            *words, ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        )
        if status != 0:
            raise RuntimeError(f"{name} failed with CUDA error {status}")

    def pool(self, gates: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
        states = torch.empty_like(inputs)
        self._call("pool", gates, inputs, states, len(inputs), inputs[0].numel())
        return states

    def reduce_rows(self, op: str, values: torch.Tensor, splits: torch.Tensor) -> torch.Tensor:
        rows = len(splits) - 1
        results, scratch = values.new_empty(rows), values.new_empty(1024)
        size = ctypes.c_size_t(scratch.nbytes)
        self._call("reduce_rows", int(op == "max"), values, splits, results, rows, scratch, size)
        return results


def pooling() -> FusionDefinition:
    with FusionDefinition() as fd:
        gates, inputs = (fd.define_tensor([-1, -1, -1], dtype=DataType.Float) for _ in range(2))
        forget = fd.ops.sigmoid(gates)
        fd.add_output(fd.ops.linear_recurrence(1 - forget, forget * fd.ops.tanh(inputs), 0))
    return fd


def ragged(op: str) -> FusionDefinition:
    with FusionDefinition() as fd:
        values = fd.define_tensor([-1], dtype=DataType.Float)
        splits = fd.define_tensor([-1], dtype=DataType.Int32)

        def spread(x, op):
            return fd.ops.segment_broadcast(fd.ops.segment_reduce(x, splits, op), splits, values.size(0))

        if op == "softmax":
            terms = fd.ops.exp(values - spread(values, "max"))
            fd.add_output(terms / spread(terms, "sum"))
        else:
            fd.add_output(fd.ops.segment_reduce(values, splits, op))
    return fd


def random_splits(kind: str, count: int, device: str) -> torch.Tensor:
    """Rows end at random places. Beside a row with half of the values, the others have a mean of 4096."""
    mean = 8 if kind == "mean 8" else 4096
    spread = count // 2 if kind == "half in one row" else count
    ends = torch.randint(spread, (spread // mean - 1,), device=device).sort().values
    if spread < count:
        ends = torch.cat([ends[: len(ends) // 2 + 1], ends[len(ends) // 2 :] + count - spread])
    return torch.cat([ends.new_zeros(1), ends, ends.new_full((1,), count)]).int()


def ragged_reference(op: str, values: torch.Tensor, splits: torch.Tensor) -> torch.Tensor:
    x, rows = values.double(), len(splits) - 1
    row = torch.repeat_interleave(splits.diff().long())

    def sums(terms):
        running = torch.cat([terms.new_zeros(1), terms.cumsum(0)])
        return running[splits.long()].diff()

    if op == "sum":
        return sums(x)
    if op in ("softmax", "logsumexp"):
        return x.exp() / sums(x.exp())[row] if op == "softmax" else sums(x.exp()).log()
    largest = values.new_full((rows,), -torch.inf).scatter_reduce(0, row, values, "amax")
    if op == "max":
        return largest
    hits = (values == largest[row]).nonzero()[:, 0]
    return row.new_full((rows,), -1).scatter_reduce(0, row[hits], hits, "amin", include_self=False)


def check(got: torch.Tensor, expected: torch.Tensor, mask: torch.Tensor | None = None) -> None:
    got, expected = (got, expected) if mask is None else (got[mask], expected[mask])
    if not got.is_floating_point():
        assert torch.equal(got, expected)
        return
    finite = expected.isfinite()
    assert torch.equal(got[~finite].double(), expected[~finite].double())
    error = ((got - expected)[finite].norm() / expected[finite].norm()).item()
    assert error < 1e-5, f"relative error {error:.1e}"


def timings(runners: dict[str, Callable], args: tuple, moved: int) -> dict[str, float]:
    times = {name: device_microseconds(run, args, moved) for name, run in runners.items()}
    return times | {"copy": copy_microseconds(moved)}


def measure_pooling(shape: tuple[int, ...], peers: Peers | None) -> dict[str, float]:
    fd = pooling()
    if peers is None:
        fd.validate([torch.randn(8, *shape[1:]) for _ in range(2)])
        return {}
    args = tuple(torch.randn(shape, device="cuda") for _ in range(2))
    check(fd.execute(args)[0], peers.pool(*args))
    runners = {"fusewright": lambda *inputs: fd.execute(inputs), "thread per channel": peers.pool}
    return timings(runners, args, 3 * args[0].nbytes)


def measure_rows(op: str, kind: str, peers: Peers | None) -> dict[str, float]:
    count, device = (VALUES, "cuda") if peers else (DRY_RUN_VALUES, "cpu")
    torch.manual_seed(0)
    args = torch.randn(count, device=device), random_splits(kind, count, device)
    fd, expected = ragged(op), ragged_reference(op, *args)
    check(fd.execute(args)[0], expected)
    if peers is None:
        return {}
    runners = {"fusewright": lambda *inputs: fd.execute(inputs)}
    if op in ("sum", "max"):
        # CUB gives an empty row the lowest finite number.
        check(peers.reduce_rows(op, *args), expected, args[1].diff() > 0)
        runners["CUB"] = lambda *inputs: peers.reduce_rows(op, *inputs)
    return timings(runners, args, sum(x.nbytes for x in (*args, *fd.execute(args))))


def cases(peers: Peers | None) -> Iterator[tuple[str, Callable, tuple[str, float]]]:
    for shape, target in POOLINGS.items():
        yield f"pooling {'x'.join(map(str, shape))}", lambda s=shape: measure_pooling(s, peers), target
    for op in ("sum", "max", "argmax", "logsumexp", "softmax"):
        for kind, target in ROWS.items():
            yield f"{op}, {kind}", lambda o=op, k=kind: measure_rows(o, k, peers), target


def parse_options() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("--only", default="", help="a regular expression over the cases' names")
    parser.add_argument("--peers", type=Path, help="where to keep the peers' library between runs")
    parser.add_argument("--dry-run", action="store_true", help="run on the CPU, with no peers and no times")
    return parse_for_gpu(parser)


def main(folder: Path) -> int:
    options = parse_options()
    peers = None if options.dry_run else Peers(options.peers or folder / "peers.so")
    print(torch.cuda.get_device_name() if peers else "Dry run on the CPU")
    rows, misses = {}, 0
    for name, measure, (peer, least) in cases(peers):
        if not re.search(options.only, name):
            continue
        times = rows[name] = measure()
        line = f"{name:28}" + ", ".join(f"{runner} {time:.1f} us" for runner, time in times.items())
        if peer in times:
            speed = times[peer] / times["fusewright"]
            misses += speed < least
            line += f"; {speed:.2f} times the speed of {peer}, target {least:.2f}"
        print(line, flush=True)
        save(options, rows)
    return 1 if misses else 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
