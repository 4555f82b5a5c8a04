"""Compares random functions under `fuse` with the plain ones: python tools/fuzz_functions.py numpy 0 3000"""

import argparse
import collections
import functools
import logging
import multiprocessing
import os
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor

from function_fuzzing.harness import verdict
from function_fuzzing.programs import program_for


def try_seed(options: argparse.Namespace, seed: int) -> str:
    """Gives the outcome, and prints the program if it failed."""
    logging.getLogger("fusewright").setLevel(logging.ERROR)
    program = program_for(seed, options.library, options.device)
    try:
        outcome, detail = verdict(program), ""
    except Exception as error:
        outcome = "different" if isinstance(error, AssertionError) else "failed"
        detail = "".join(traceback.format_exception(error, limit=-2))[-1200:]
    if detail or (outcome in ("refused", "unfused") and options.show_refused):
        print(f"seed {seed}, {outcome}: {program.layouts}\n{program.source}\n{detail}", flush=True)
    return outcome


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["numpy", "cupy", "torch", "jax"])
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--device", default="cpu", help="of PyTorch's tensors")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--show-refused", action="store_true")
    options = parser.parse_args()
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the processes share the GPU
    seeds = range(options.first, options.first + options.count)
    with ProcessPoolExecutor(options.processes, multiprocessing.get_context("spawn")) as pool:
        counts = collections.Counter(pool.map(functools.partial(try_seed, options), seeds))
    print(f"{options.library}: {', '.join(f'{count} {outcome}' for outcome, count in counts.most_common())}")
    return int(counts["different"] + counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
