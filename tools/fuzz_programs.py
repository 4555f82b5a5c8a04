"""Runs random PyTorch programs under torch.compile, and compares them with eager mode.

    python tools/fuzz_programs.py 0 5000 --processes 2
    python tools/fuzz_programs.py 0 1000 --device cuda --processes 14 --seconds 500

Each failure is shrunk, and left as a script. Run that with this folder on PYTHONPATH, and the device as its
argument. A seed gives the same program on either device, for as long as the fuzzer and PyTorch stay the same.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from program_fuzzing.outcomes import Outcome
from program_fuzzing.supervisor import Settings, Supervisor

SHRINKING_SECONDS = 30


def parse_settings() -> Settings:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop, and print the totals")
    parser.add_argument("--shrink", type=float, default=SHRINKING_SECONDS, help="seconds for each failure")
    parser.add_argument("--failures", type=Path, default=Path("fuzz-failures"), help="the scripts' folder")
    given = parser.parse_args()
    if given.first < 0 or given.count < 1 or given.processes < 1:
        parser.error("the first seed must be 0 or more, and the count and the processes 1 or more")
    seeds = range(given.first, given.first + given.count)
    return Settings(seeds, given.device, given.processes, given.seconds, given.shrink, given.failures)


def main() -> int:
    """Fails if a program differs, or if none was compared."""
    settings = parse_settings()
    with tempfile.TemporaryDirectory(prefix="fuzz-programs-", ignore_cleanup_errors=True) as folder:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{folder}/traces"
        os.environ.setdefault("TORCHINDUCTOR_AUTOGRAD_CACHE", "0")
        os.environ.setdefault("FUSEWRIGHT_CACHE_DIR", f"{folder}/kernels")
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        if settings.device == "cpu":  # Dynamo would start CUDA, which a checkpoint around it refuses
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        totals = Supervisor(settings).run()
    return int(totals[Outcome.DIFFERENT] > 0 or totals[Outcome.SAME] == 0)


if __name__ == "__main__":
    sys.exit(main())
