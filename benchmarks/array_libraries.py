"""Times chains of array operations under `fusewright.fuse`, beside cupy.fuse, jax.jit and plain CuPy.

A figure is the wall time of one call in a long run of them, so it is the GPU's time or the host's, whichever
is longer. The chain at 1,024 elements shows the host's. The last rows run only under JAX.
"""

import argparse
import json
import os
import re
import statistics
import time
from collections.abc import Callable

import numpy as np

import fusewright

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
CALLS, ROUNDS, SETS = 100, 5, 2
SLOW_MICROSECONDS = 20e3  # such a call is timed once


def bias_gelu(xp, x, bias):
    v = x + bias
    return 0.5 * v * (1 + xp.tanh(0.7978845608 * (v + 0.044715 * v * v * v)))


def squared_distance(xp, x, y):
    return xp.sum((x - y) * (x - y), axis=1)


def softmax(xp, x):
    e = xp.exp(x - xp.max(x, axis=1)[:, None])  # cupy.fuse has no keepdims
    return e / xp.sum(e, axis=1)[:, None]


def standardize_columns(xp, x):
    centred = x - xp.sum(x, axis=0) * (1 / 16384)
    return centred / xp.sqrt(xp.sum(centred * centred, axis=0) * (1 / 16384))


def stencil(xp, x):
    return x[1:-1, 2:] + x[1:-1, :-2] + x[2:, 1:-1] + x[:-2, 1:-1] - 4 * x[1:-1, 1:-1]


LARGE = (16384, 4096)
CHAINS = {
    "bias + GELU": (bias_gelu, [LARGE, LARGE[1:]]),
    "bias + GELU, 1,024 elements": (bias_gelu, [(1, 1024), (1024,)]),
    "squared distance of rows": (squared_distance, [LARGE, LARGE]),
    "softmax": (softmax, [LARGE]),
    "standardize columns": (standardize_columns, [LARGE]),
    "5-point stencil": (stencil, [LARGE]),
}


def microseconds(function: Callable, sets: list[list], finish: Callable) -> float:
    def mean(calls: int) -> float:
        start = time.perf_counter()
        for call in range(calls):
            result = function(*sets[call % SETS])
        finish(result)
        return (time.perf_counter() - start) / calls * 1e6

    single = mean(1)
    return single if single > SLOW_MICROSECONDS else statistics.median(mean(CALLS) for _ in range(ROUNDS))


def runners(chain: Callable, inputs: list) -> dict[str, tuple]:
    """For each: the function, its sets of inputs, and what waits for a result."""
    import cupy
    import jax
    import torch

    def on(xp):
        def chained(*arrays):  # cupy.fuse needs a name that C allows
            return chain(xp, *arrays)

        return chained

    of_cupy = [[x.copy() for x in inputs] for _ in range(SETS)], lambda _: cupy.cuda.Device().synchronize()
    cupy.cuda.Device().synchronize()
    of_jax = [[jax.numpy.from_dlpack(x).copy() for x in inputs] for _ in range(SETS)], jax.block_until_ready
    of_torch = (
        [[torch.from_dlpack(x) for x in each] for each in of_cupy[0]],
        lambda _: torch.cuda.synchronize(),
    )
    return {
        "CuPy": (on(cupy), *of_cupy),
        "cupy.fuse": (cupy.fuse(on(cupy)), *of_cupy),
        "fuse on CuPy": (fusewright.fuse(on(cupy)), *of_cupy),
        "fuse on PyTorch": (fusewright.fuse(on(fusewright)), *of_torch),
        "jax.jit": (jax.jit(on(jax.numpy)), *of_jax),
        "fuse on JAX": (fusewright.fuse(on(jax.numpy)), *of_jax),
        "fuse in jax.jit": (jax.jit(fusewright.fuse(on(jax.numpy))), *of_jax),
    }


def measure(chain: Callable, shapes: list[tuple[int, ...]]) -> dict[str, float | None]:
    import cupy

    inputs = [cupy.random.standard_normal(shape, dtype=np.float32) for shape in shapes]
    expected, row = chain(cupy, *inputs), {}
    for name, (function, sets, finish) in runners(chain, inputs).items():
        try:
            result = function(*sets[0])
        except Exception as error:
            if name.startswith("fuse"):
                raise
            print(f"  {name} cannot run the next row: {type(error).__name__}: {str(error)[:200]}")
            row[name] = None
            continue
        finish(result)
        error = float(cupy.abs(cupy.from_dlpack(result) - expected).max() / cupy.abs(expected).max())
        assert error < 1e-4, f"{name} is wrong, by {error:.1e}"
        row[name] = microseconds(function, sets, finish)
    return row


def jax_cases() -> dict[str, tuple[Callable, Callable, list[tuple[int, ...]]]]:
    """For each: the function to decorate, what is made of it inside `jax.jit`, and the inputs' shapes."""
    import jax

    def layer_norm(x, weight, bias):
        return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(
            x.var(-1, keepdims=True) + 1e-5
        ) * weight + bias

    def both_passes(function):
        def run(gradient, *inputs):
            result, backward = jax.vjp(function, *inputs)
            return result, backward(gradient)

        return run

    return {
        "softmax, 2048 x 50257": (lambda x: jax.nn.softmax(x), lambda f: f, [(2048, 50257)]),
        "layer norm, forward and backward": (layer_norm, both_passes, [LARGE, LARGE, LARGE[1:], LARGE[1:]]),
        "standardize columns by mean and std": (lambda x: (x - x.mean(0)) / x.std(0), lambda f: f, [LARGE]),
    }


def measure_in_jit(function: Callable, around: Callable, shapes: list[tuple[int, ...]]) -> dict[str, float]:
    import jax

    keys = iter(jax.random.split(jax.random.key(0), SETS * len(shapes)))
    sets = [[jax.random.normal(next(keys), shape) for shape in shapes] for _ in range(SETS)]
    jitted = {
        "jax.jit": jax.jit(around(function)),
        "fuse in jax.jit": jax.jit(around(fusewright.fuse(function))),
    }
    for expected, result in zip(*(jax.tree.leaves(each(*sets[0])) for each in jitted.values()), strict=True):
        error = float(abs(result - expected).max() / abs(expected).max())
        assert error < 1e-4, f"fuse is wrong, by {error:.1e}"
    return {name: microseconds(each, sets, jax.block_until_ready) for name, each in jitted.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="the chains to run")
    parser.add_argument("--json", metavar="FILE", help="where to write the figures")
    options = parser.parse_args()
    rows = {}
    jobs = {title: (measure, case) for title, case in CHAINS.items()}
    jobs |= {title: (measure_in_jit, case) for title, case in jax_cases().items()}
    for title, (run, case) in jobs.items():
        if re.search(options.only, title):
            rows[title] = run(*case)
            cells = (
                f"{name} {'-' if time is None else f'{time:.1f} us'}" for name, time in rows[title].items()
            )
            print(f"{title}: {', '.join(cells)}", flush=True)
    if options.json:
        with open(options.json, "w") as file:
            json.dump(rows, file, indent=1)


if __name__ == "__main__":
    main()
