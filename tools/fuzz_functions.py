"""Compares random functions under `fuse` with the plain ones: python tools/fuzz_functions.py numpy 0 3000"""

import argparse
import collections
import logging
import sys
import traceback

from function_fuzzing.harness import verdict
from function_fuzzing.programs import program_for


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["numpy", "cupy", "torch", "jax"])
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--device", default="cpu", help="of PyTorch's tensors")
    parser.add_argument("--show-refused", action="store_true")
    options = parser.parse_args()
    logging.getLogger("fusewright").setLevel(logging.ERROR)
    counts = collections.Counter()
    for seed in range(options.first, options.first + options.count):
        program = program_for(seed, options.library, options.device)
        try:
            outcome, detail = verdict(program), ""
        except Exception as error:
            outcome = "different" if isinstance(error, AssertionError) else "failed"
            detail = "".join(traceback.format_exception(error, limit=-2))[-1200:]
        counts[outcome] += 1
        if detail or (outcome in ("refused", "unfused") and options.show_refused):
            print(f"seed {seed}, {outcome}: {program.layouts}\n{program.source}\n{detail}", flush=True)
    print(f"{options.library}: {', '.join(f'{count} {outcome}' for outcome, count in counts.most_common())}")
    return int(counts["different"] + counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
