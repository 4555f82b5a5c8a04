"""Top-k and sorts of float32 rows, with values and indices, over k and the length of a row.

    python benchmarks/selection.py selection.json                        # times them on a GPU
    python benchmarks/selection.py selection.json --plot selection.svg   # needs matplotlib, but no GPU

Each case has 2^23 elements, unless --elements says otherwise.
"""

import argparse
import itertools
import json
import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import torch
from torch._inductor import metrics
from torch._inductor.runtime.benchmarking import benchmarker

import fusewright
from measuring import compiled, empty_caches, gpu_turn, least_bytes, measure

LENGTHS = [8, 32, 128, 512, 1000, 4096, 16384, 50257, 262144]
COUNTS = [1, 8, 64, 256, 1024]
RUNNERS = ["fusewright", "eager", "inductor"]
SORT = 0  # in place of k


def cases() -> Iterator[tuple[int, int]]:
    for k in [*COUNTS, SORT]:
        yield from ((k, length) for length in LENGTHS if k <= length)


def build(k: int, length: int, elements: int) -> tuple[Callable, tuple, Callable]:
    def function(x):
        return tuple(x.sort(descending=True, stable=True) if k == SORT else x.topk(k))

    def reference(_outputs, x):  # PyTorch's top-k leaves the order of equal values open
        return tuple(part[:, : k or None] for part in x.sort(descending=True, stable=True))

    return function, (torch.randn(max(elements // length, 1), length, device="cuda"),), reference


def start_process() -> None:
    """Inductor, too, times its choices on a quiet GPU."""
    benchmarker.benchmark_gpu = gpu_turn()(benchmarker.benchmark_gpu)


def time_case(k: int, length: int, runner: str, elements: int) -> dict:
    """Gives no time after a failure, and where Inductor only calls the operator that eager mode does."""
    function, args, reference = build(k, length, elements)
    candidate, kernels = compiled(function, runner), metrics.generated_kernel_count
    calls = fusewright.stats()["fallbacks"]
    candidate(*args)
    if runner == "inductor" and metrics.generated_kernel_count == kernels:
        return {}
    found = {} if fusewright.stats()["fallbacks"] == calls else {"is_fallback": True}
    check = reference if runner == "fusewright" else lambda outputs, _x: outputs
    with gpu_turn():
        figures = measure(runner, candidate, (function, args, check), least_bytes(function, args))
    return {runner: round(figures[runner], 1), **found} if figures else {}


def urgency(task: tuple[tuple[int, int], str]) -> int:
    """Inductor's sorts take the longest to compile. For a top-k it has so far had no kernel to time."""
    (k, _), runner = task
    return 1 if runner != "inductor" else 0 if k == SORT else 2


def time_cases(path: Path, elements: int, processes: int) -> None:
    """Rewrites the file after each figure."""
    os.environ |= {"TORCHINDUCTOR_COMPILE_THREADS": "1", "OMP_NUM_THREADS": "1"}
    context = multiprocessing.get_context("spawn")
    rows = {case: {"k": case[0], "length": case[1]} for case in cases()}
    figures = {"gpu": torch.cuda.get_device_name(), "elements": elements, "rows": list(rows.values())}
    tasks = sorted(itertools.product(rows, RUNNERS), key=urgency)
    with empty_caches(), ProcessPoolExecutor(processes, context, start_process) as pool:
        futures = {pool.submit(time_case, *case, runner, elements): case for case, runner in tasks}
        for future in as_completed(futures):
            k, length = futures[future]
            if found := future.result():
                rows[k, length] |= found
                print(f"{k or 'sort':>5} {length:>7}", found, flush=True)
                path.write_text(json.dumps(figures).replace(' {"k"', '\n {"k"') + "\n", encoding="utf-8")


def speedup(row: dict) -> float:
    return min(row[runner] for runner in RUNNERS[1:] if runner in row) / row["fusewright"]


def plot(figures: dict, path: Path) -> None:
    import matplotlib.pyplot as plt

    from report import GREY, STYLE

    with plt.rc_context(STYLE):
        figure, axes = plt.subplots(figsize=(7, 3.2))
        for k in [*COUNTS, SORT]:
            rows = [row for row in figures["rows"] if row["k"] == k and {"fusewright", "eager"} <= row.keys()]
            style = {"label": "sort", "color": "black"} if k == SORT else {"label": f"k = {k}"}
            axes.plot([row["length"] for row in rows], [speedup(row) for row in rows], marker=".", **style)
        axes.axhline(1, color=GREY, linewidth=0.8)
        axes.set_xscale("log", base=2)
        axes.set_yscale("log", base=2)
        axes.set_xticks(LENGTHS, [f"{length:,}" for length in LENGTHS])
        axes.yaxis.set_major_formatter("{x:g}x")
        axes.grid(axis="y")
        axes.set_xlabel("Length of a row")
        axes.set_ylabel(f"Speed against the best peer, {figures['gpu']}")
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("json", type=Path)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--elements", type=int, default=2**23)
    parser.add_argument("--processes", type=int, default=8)
    options = parser.parse_args()
    if options.plot:
        plot(json.loads(options.json.read_text(encoding="utf-8")), options.plot)
    else:
        time_cases(options.json, options.elements, options.processes)


if __name__ == "__main__":
    main()
