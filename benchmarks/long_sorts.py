"""Times sorts and top-k of long rows, generated and in PyTorch, on types and sizes drawn at random.

    python benchmarks/long_sorts.py long_sorts.json --cases 200 --processes 8

It checks each result, and shows what torch.compile gains and loses by its choice. Processes compile
side by side, and take turns on the GPU.
"""

import argparse
import functools
import json
import multiprocessing
import random
import statistics
from pathlib import Path

import torch

from fusewright._core import Executor
from fusewright._torch.lowering.sort_costs import Sorting, alone, is_worth_generating
from measuring import gpu_turn
from windows import microseconds

DTYPES = ["float32"] * 3 + ["bfloat16", "bfloat16", "float16", "float64", "int64", "int32", "int16", "uint8"]
_MOST_ELEMENT_BITS = 24


def draw(seed: int) -> dict:
    choice = random.Random(seed)
    bits = choice.choice([choice.uniform(12, 18), choice.uniform(12, 23)])
    size = choice.choice([2 ** round(bits), int(2**bits) // 128 * 128, int(2**bits)])
    rows = choice.choice([1, *(int(2 ** choice.uniform(0, _MOST_ELEMENT_BITS - bits)) for _ in range(3))])
    kept = choice.choice([size, int(size / 2 ** choice.uniform(1, 8))])
    uses_indices = choice.random() < 0.8
    return {
        "dtype": choice.choice(DTYPES),
        "rows": rows,
        "size": size,
        "kept": kept,
        "uses_indices": uses_indices,
    }


def sorting_of(case: dict) -> Sorting:
    return Sorting(getattr(torch, case["dtype"]), *(case[name] for name in Sorting._fields[1:]))


def measure(seed: int) -> dict:
    sorting = sorting_of(case := draw(seed))
    x = torch.randn(sorting.rows, sorting.size, device="cuda")
    x = (x if sorting.dtype.is_floating_point else (x * 1e6).long()).to(sorting.dtype)
    ours = functools.partial(Executor(alone(sorting)).execute, [x])
    is_whole = sorting.kept == sorting.size
    theirs = (
        functools.partial(x.sort, descending=True) if is_whole else functools.partial(x.topk, sorting.kept)
    )
    results = ours()
    with gpu_turn():
        pairs = zip(results, x.sort(descending=True, stable=True), strict=False)
        agrees = all(torch.equal(got, expected[:, : sorting.kept]) for got, expected in pairs)
        times = {"generated": round(microseconds(ours), 1), "pytorch": round(microseconds(theirs), 1)}
    return {**case, **times, "agrees": agrees}


def report(rows: list[dict]) -> None:
    """Makes the choices again, so that recorded times can judge new constants."""
    for row in rows:
        if not row["agrees"]:
            print("differs:", row)
    print("| Operator | Cases | Generated | Mean gain | Least gain | Mean gain of the best choice |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, is_whole in (("sort", True), ("topk", False)):
        own = [row for row in rows if (row["kept"] == row["size"]) == is_whole]
        chosen = [row for row in own if is_worth_generating(sorting_of(row), getattr(torch, row["dtype"]))]
        gains = [row["pytorch"] / row["generated"] if row in chosen else 1 for row in own]
        best = statistics.geometric_mean(max(row["pytorch"] / row["generated"], 1) for row in own)
        mean = statistics.geometric_mean(gains)
        print(f"| `{name}` | {len(own)} | {len(chosen)} | {mean:.2f}x | {min(gains):.2f}x | {best:.2f}x |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", type=Path, help="the times; without --cases it is only read")
    parser.add_argument("--cases", type=int, default=0)
    parser.add_argument("--processes", type=int, default=8)
    args, lines = parser.parse_args(), []
    if args.cases:
        with multiprocessing.get_context("spawn").Pool(args.processes) as pool:
            for row in pool.imap_unordered(measure, range(args.cases)):
                lines.append(json.dumps(row))
                args.file.write_text("[" + ",\n ".join(lines) + "]\n")
    report(json.loads(args.file.read_text()))


if __name__ == "__main__":
    main()
