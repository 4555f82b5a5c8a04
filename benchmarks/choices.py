"""What the benchmarks of torch.compile's choice between a generated kernel and PyTorch's have in common."""

import argparse
import json
import multiprocessing
import statistics
from collections.abc import Callable
from pathlib import Path

import torch

_CALLS, _TRIALS = 4, 3
_HEAD_START_CYCLES = 600_000  # the host queues the calls meanwhile


def microseconds(call: Callable[[], object]) -> float:
    """The least of a few trials, since another process may be making its first call."""
    times = []
    for _ in range(_TRIALS):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(_HEAD_START_CYCLES)
        start.record()
        for _ in range(_CALLS):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e3 / _CALLS)
    return min(times)


def print_gains(heading: str, groups: dict[str, list[dict]], is_generated: Callable[[dict], bool]) -> None:
    """Makes the choices again, so that recorded times can judge new constants."""
    print(f"| {heading} | Cases | Generated | Mean gain | Least gain | Mean gain of the best choice |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, rows in groups.items():
        chosen = [is_generated(row) for row in rows]
        ratios = [row["pytorch"] / row["generated"] for row in rows]
        gains = [ratio if is_ours else 1 for ratio, is_ours in zip(ratios, chosen, strict=True)]
        mean, best = statistics.geometric_mean(gains), statistics.geometric_mean(max(x, 1) for x in ratios)
        print(f"| {name} | {len(rows)} | {sum(chosen)} | {mean:.2f}x | {min(gains):.2f}x | {best:.2f}x |")


def run(description: str, measure: Callable[[int], list[dict]], report: Callable[[list[dict]], None]) -> None:
    """The command line. It measures the case of each seed, and reports on the file of times."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", type=Path, help="the times; without --cases it is only read")
    parser.add_argument("--cases", type=int, default=0)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--processes", type=int, default=8)
    args, lines = parser.parse_args(), []
    if args.cases:
        with multiprocessing.get_context("spawn").Pool(args.processes) as pool:
            for rows in pool.imap_unordered(measure, range(args.first_seed, args.first_seed + args.cases)):
                lines += map(json.dumps, rows)
                args.file.write_text("[" + ",\n ".join(lines) + "]\n")
    report(json.loads(args.file.read_text()))
