"""Times sorts and top-k of long rows, generated and in PyTorch, on types and sizes drawn at random.

    python benchmarks/long_sorts.py long_sorts.json --cases 200 --processes 8

It checks each result, and shows what torch.compile gains and loses by its choice. Processes compile
side by side, and take turns on the GPU.
"""

import functools
import random

import torch

from choices import microseconds, print_gains, run
from fusewright._core import Executor
from fusewright._torch.lowering.sort_costs import Sorting, alone, is_worth_generating
from measuring import gpu_turn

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


def measure(seed: int) -> list[dict]:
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
    return [{**case, **times, "agrees": agrees}]


def report(rows: list[dict]) -> None:
    for row in rows:
        if not row["agrees"]:
            print("differs:", row)
    groups = {
        "`sort`": [row for row in rows if row["kept"] == row["size"]],
        "`topk`": [row for row in rows if row["kept"] != row["size"]],
    }
    print_gains(
        "Operator", groups, lambda row: is_worth_generating(sorting_of(row), getattr(torch, row["dtype"]))
    )


if __name__ == "__main__":
    run(__doc__, measure, report)
