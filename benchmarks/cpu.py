"""Times the CPU executor beside NumPy, numexpr and jax.jit, and two models beside eager PyTorch.

    python benchmarks/cpu.py --json out.json
    python benchmarks/cpu.py --elements 100000000 --threads 1 --no-peers --no-models

Each thread count runs in a new process that may use only that many cores, which is the one limit that every
library obeys. A time is the least of several calls, each of which allocates its results. Memory is how far
one call raises the process's peak, less its outputs. Every result is checked against NumPy's in float64.
"""

import argparse
import copy
import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import fusewright as fw

# transformers would take the neighbouring kernels.py for its optional package of that name.
sys.path[:] = [folder for folder in sys.path if Path(folder).resolve() != Path(__file__).resolve().parent]

ROW = 1000


def polynomial(xp, x):
    return (((0.3 * x + 1.5) * x - 2.0) * x + 0.7) * x + 4.0


def haversine(xp, lat1, lon1, lat2, lon2):
    a = xp.sin((lat2 - lat1) / 2) ** 2 + xp.cos(lat1) * xp.cos(lat2) * xp.sin((lon2 - lon1) / 2) ** 2
    return 12742.0 * xp.asin(xp.sqrt(a))


def neighbours(u):
    return u[:-2, 1:-1], u[2:, 1:-1], u[1:-1, :-2], u[1:-1, 2:], u[1:-1, 1:-1]


def stencil(xp, u):
    north, south, west, east, centre = neighbours(u)
    return north + south + west + east - 4 * centre


def rms_norm(xp, x, weight):
    return x / xp.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-6) * weight


def softmax(xp, x):
    e = xp.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def column_statistics(xp, x):
    return x.mean(axis=0), x.std(axis=0), x.min(axis=0), x.max(axis=0)


def pairwise_minimum(xp, a, b):
    return ((a[:, None] - b[None]) ** 2).sum(axis=-1).min(axis=1)


@dataclass(frozen=True)
class Case:
    function: Callable
    shapes: Callable[[int], list[tuple[int, ...]]]  # of the inputs, for a number of elements
    # For numexpr, which reduces only as its last step: an expression over a, b, ..., and their values.
    expression: str | None = None
    operands: Callable = lambda *arrays: arrays


CASES = [
    Case(polynomial, lambda n: [(n,)], "(((c03 * a + c15) * a - 2) * a + c07) * a + 4"),
    Case(
        haversine,
        lambda n: [(n,)] * 4,
        "12742 * arcsin(sqrt(sin((c - a) / 2) ** 2 + cos(a) * cos(c) * sin((d - b) / 2) ** 2))",
    ),
    Case(stencil, lambda n: [(math.isqrt(n),) * 2], "a + b + c + d - 4 * e", neighbours),
    Case(rms_norm, lambda n: [(n // ROW, ROW), (ROW,)]),
    Case(softmax, lambda n: [(n // ROW, ROW)]),
    Case(column_statistics, lambda n: [(n // ROW, ROW)]),
    Case(pairwise_minimum, lambda n: [(math.isqrt(n), 3)] * 2),  # n pairs of points
]


def least_milliseconds(calls: dict[str, Callable], repeats: int) -> dict[str, float]:
    """The calls take turns, so that a busy spell of the machine favours none."""
    times = dict.fromkeys(calls, math.inf)
    for _ in range(repeats):
        for name, call in calls.items():
            time.sleep(0.02)  # until the last one's threads have stopped spinning
            start = time.perf_counter()
            call()
            times[name] = min(times[name], (time.perf_counter() - start) * 1e3)
    return times


def as_tuple(results):
    return results if isinstance(results, tuple | list) else (results,)


def extra_megabytes(call: Callable) -> float:
    def peak():
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))

    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = peak()
    results = as_tuple(call())
    return max(peak() - before - sum(result.nbytes for result in results), 0) / 1e6


def peers(case: Case, arrays: list[np.ndarray]) -> dict[str, Callable]:
    import jax
    import numexpr

    jax.config.update("jax_enable_x64", True)
    jitted = jax.jit(lambda *given: case.function(jax.numpy, *given))
    placed = [jax.device_put(array) for array in arrays]
    calls = {
        "numpy": lambda: case.function(np, *arrays),
        "jax": lambda: jax.block_until_ready(jitted(*placed)),
    }
    if case.expression is not None:
        # A literal with a point would make numexpr compute in float64.
        number = arrays[0].dtype.type
        names = dict(zip("abcde", case.operands(*arrays), strict=False))
        names |= {"c03": number(0.3), "c15": number(1.5), "c07": number(0.7)}
        calls["numexpr"] = lambda: numexpr.evaluate(case.expression, names)
    return calls


def measure_case(case: Case, dtype: str, options: argparse.Namespace) -> dict:
    random = np.random.default_rng(0)
    arrays = [random.random(shape, dtype) * 2 - 1 for shape in case.shapes(options.elements)]
    fused = fw.fuse(lambda *given: case.function(fw, *given))
    calls = {"fusewright": lambda: fused(*arrays)} | ({} if options.no_peers else peers(case, arrays))
    expected = as_tuple(case.function(np, *(array.astype(np.float64) for array in arrays)))
    for name, call in calls.items():
        for got, want in zip(as_tuple(call()), expected, strict=True):
            error = np.linalg.norm(np.asarray(got) - want) / np.linalg.norm(want)
            assert got.dtype == dtype and error < 1000 * np.finfo(dtype).eps, f"{name} is off by {error}"
    memory = {f"{name} MB": extra_megabytes(calls[name]) for name in ("fusewright", "numpy") if name in calls}
    return {
        "name": f"{case.function.__name__}, {dtype}",
        **least_milliseconds(calls, options.repeats),
        **memory,
    }


def resnet_inference():
    import timm
    import torch

    images = torch.randn(8, 3, 224, 224)
    return timm.create_model("resnet18").eval(), torch.no_grad()(lambda model: model(images))


def gpt2_training():
    import torch
    import transformers

    sizes = {"n_layer": 4, "n_embd": 256, "n_head": 4, "vocab_size": 8192}
    config = transformers.GPT2Config(**sizes, bos_token_id=1, eos_token_id=2, use_cache=False)
    ids = torch.randint(config.vocab_size, (8, 128))

    def step(model):
        model.zero_grad()
        loss = model(input_ids=ids, labels=ids).loss
        loss.backward()
        return loss

    return transformers.GPT2LMHeadModel(config).train(), step


def measure_model(make: Callable, repeats: int) -> dict:
    import torch

    torch.manual_seed(0)
    model, step = make()
    compiled = torch.compile(copy.deepcopy(model), backend="fusewright")
    # The two draw different masks for dropout, which moves the loss a little.
    torch.testing.assert_close(step(compiled), step(model), rtol=1e-2, atol=1e-4)
    calls = {"fusewright": lambda: step(compiled), "eager": lambda: step(model)}
    return {"name": make.__name__, **least_milliseconds(calls, repeats)}


def measure(options: argparse.Namespace) -> list[dict]:
    cases = [case for case in CASES if options.only in case.function.__name__]
    rows = [measure_case(case, dtype, options) for case in cases for dtype in ("float32", "float64")]
    models = [] if options.no_models else [resnet_inference, gpt2_training]
    return rows + [measure_model(make, options.repeats) for make in models if options.only in make.__name__]


def measure_on(threads: int) -> list[dict]:
    cores = sorted(os.sched_getaffinity(0))[:threads]
    output = subprocess.run(
        [sys.executable, __file__, *sys.argv[1:], "--child"],
        env=os.environ
        | {"OMP_NUM_THREADS": str(threads), "NUMEXPR_NUM_THREADS": str(threads), "JAX_PLATFORMS": "cpu"},
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(output.stdout.splitlines()[-1])


def print_table(threads: int, rows: list[dict], first: list[dict]) -> None:
    """Each peer's column is its time over ours."""
    others = ["numpy", "numexpr", "jax", "eager"]
    print(
        f"\n{f'threads: {threads}':30}{'ms':>9}",
        *(f"{name:>8}" for name in [*others, "scaling", "MB", "numpy MB"]),
    )
    for row, alone in zip(rows, first, strict=True):
        ratios = [f"{row[name] / row['fusewright']:8.2f}" if name in row else " " * 8 for name in others]
        memory = [f"{row[name]:8.1f}" for name in ("fusewright MB", "numpy MB") if name in row]
        scaling = alone["fusewright"] / row["fusewright"]
        print(f"{row['name']:30}{row['fusewright']:9.2f}", *ratios, f"{scaling:8.2f}", *memory)
    speedups = [[row[name] / row["fusewright"] for row in rows if name in row] for name in others]
    means = [f"{statistics.geometric_mean(each):8.2f}" if each else " " * 8 for each in speedups]
    print(f"{'geometric mean':39}", *means, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--json", type=Path, help="where to write every figure")
    parser.add_argument("--elements", type=int, default=10_000_000)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--only", default="", help="a part of the names to run")
    parser.add_argument("--no-peers", action="store_true", help="leaves out NumPy, numexpr and JAX")
    parser.add_argument("--no-models", action="store_true")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(measure(options)))
        return
    if not all(1 <= count <= len(os.sched_getaffinity(0)) for count in options.threads):
        parser.error(f"this process may use {len(os.sched_getaffinity(0))} cores")
    figures = {}
    for threads in options.threads:
        figures[threads] = measure_on(threads)
        print_table(threads, figures[threads], figures[options.threads[0]])
    if options.json:
        options.json.write_text(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
