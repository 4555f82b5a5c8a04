"""Thin products beside cuBLAS, and attention with one query beside PyTorch's kernels, all in bfloat16.

    python benchmarks/products.py --json products.json                        # times them on a GPU
    python benchmarks/products.py --json products.json --plot products.svg    # needs matplotlib, but no GPU

Where the planner leaves a product to cuBLAS, the row says so.
"""

import itertools
import json
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F

import fusewright
from measuring import compiled, least_bytes, measure
from options import make_parser, parse_for_gpu, save

TOKENS = [1, 2, 4, 8, 16, 32, 64]
# Outputs and inputs.
WEIGHTS = [(768, 768), (3072, 768), (2048, 2048), (4096, 4096), (4096, 14336), (50257, 768), (128256, 4096)]
# Sequences, query heads, key heads and keys.
CACHES = [(b, 32, groups, keys) for b in (1, 16) for groups in (8, 32) for keys in (128, 1024, 8192)]


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def compare(function: Callable, args: tuple) -> dict:
    before, moved, row = fusewright.stats()["fallbacks"], least_bytes(function, args), {}
    for runner in ("fusewright", "eager"):
        row |= measure(runner, compiled(function, runner), (function, args), moved)
    row["generated"] = fusewright.stats()["fallbacks"] == before
    times = f"{row['fusewright']:8.1f} us, PyTorch {row['eager']:8.1f} us"
    print(
        f"{[list(x.shape) for x in args[:2]]!s:42}{times}{'' if row['generated'] else ', library'}",
        flush=True,
    )
    return row


def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return F.scaled_dot_product_attention(q, k, v, enable_gqa=True)


def time_product(weight: tuple[int, int], tokens: int) -> dict:
    args = normal(tokens, weight[1]), normal(*weight)
    return {"weight": weight, "tokens": tokens} | compare(lambda x, w: F.linear(x, w), args)


def time_attention(batch: int, heads: int, groups: int, keys: int) -> dict:
    args = normal(batch, heads, 1, 128), normal(batch, groups, keys, 128), normal(batch, groups, keys, 128)
    return {"cache": (batch, heads, groups, keys)} | compare(attend, args)


def plot(figures: dict, path: Path) -> None:
    import matplotlib.pyplot as plt

    from report import GREY, STYLE

    with plt.rc_context(STYLE):
        figure, axes = plt.subplots(figsize=(7, 3.2))
        for weight, group in itertools.groupby(figures["products"], lambda row: row["weight"]):
            tokens, leads = zip(
                *((row["tokens"], row["eager"] / row["fusewright"]) for row in group), strict=True
            )
            axes.plot(tokens, leads, marker=".", label=f"{weight[0]} x {weight[1]}")
        axes.axhline(1, color=GREY, linewidth=0.8)
        axes.set_xscale("log", base=2)
        axes.set_xticks(TOKENS, map(str, TOKENS))
        axes.yaxis.set_major_formatter("{x:g}x")
        axes.set(xlabel="Tokens", ylabel=f"Speed against cuBLAS, {figures['gpu']}")
        axes.legend(title="Outputs x inputs", loc="center left", bbox_to_anchor=(1, 0.5))
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--plot", type=Path, help="draws the figures of --json")
    options = parser.parse_args()
    if options.plot:
        plot(json.loads(options.json.read_text(encoding="utf-8")), options.plot)
        return
    parse_for_gpu(parser)
    products = [time_product(weight, tokens) for weight in WEIGHTS for tokens in TOKENS]
    attention = [time_attention(*cache) for cache in CACHES]
    save(options, {"gpu": torch.cuda.get_device_name(), "products": products, "attention": attention})


if __name__ == "__main__":
    main()
