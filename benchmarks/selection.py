"""Top-k and sorts of float32 rows, with values and indices, over k and the length of a row.

    python benchmarks/selection.py selection.json                        # times them on a GPU
    python benchmarks/selection.py selection.json --plot selection.svg   # needs matplotlib, but no GPU

Each case has 2^23 elements, unless --elements says otherwise.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from measuring import compiled, empty_caches, least_bytes, measure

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


def time_case(k: int, length: int, elements: int) -> dict:
    function, args, reference = build(k, length, elements)
    row = {"k": k, "length": length}
    for runner in RUNNERS:
        check = reference if runner == "fusewright" else lambda outputs, _x: outputs
        row |= measure(
            runner, compiled(function, runner), (function, args, check), least_bytes(function, args)
        )
    return row


def speedup(row: dict) -> float:
    return min(row[runner] for runner in RUNNERS[1:] if runner in row) / row["fusewright"]


def plot(figures: dict, path: Path) -> None:
    import matplotlib.pyplot as plt

    from report import GREY, STYLE

    with plt.rc_context(STYLE):
        figure, axes = plt.subplots(figsize=(7, 3.2))
        for k in [*COUNTS, SORT]:
            rows = [row for row in figures["rows"] if row["k"] == k and "fusewright" in row]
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
    options = parser.parse_args()
    if options.plot:
        plot(json.loads(options.json.read_text(encoding="utf-8")), options.plot)
        return
    rows = []
    with empty_caches():
        for k, length in cases():
            rows.append(row := time_case(k, length, options.elements))
            print(
                f"{k or 'sort':>5} {length:>7}", *(f"{row.get(runner, 0):9.1f}" for runner in RUNNERS), "us"
            )
    figures = {"gpu": torch.cuda.get_device_name(), "elements": options.elements, "rows": rows}
    options.json.write_text(json.dumps(figures, indent=1), encoding="utf-8")


if __name__ == "__main__":
    main()
