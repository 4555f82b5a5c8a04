"""Runs random fusions as generated kernels, and compares them with the evaluator.

    python tools/fuzz.py 0 500                                # in the simulator
    python tools/fuzz.py 0 10000 --device host                # on the CPU executor
    python tools/fuzz.py 0 10000 --device cuda --processes 14

Each failure is shrunk, and left as a script. Run that with this folder on PYTHONPATH, and the device as its
argument. A seed gives the same fusion for as long as the fuzzer and the table of operations stay the same.
"""

import argparse
import multiprocessing
import multiprocessing.connection
import os
import sys
import time
from pathlib import Path

from fuzzing import harness, recipes

REPORT_SECONDS = 10
SHRINKING_SECONDS = 20
IDLE = -1


class Progress:
    """What the processes share."""

    def __init__(self, context, options):
        self.lock = context.Lock()
        self.next_seed, self.passed, self.failed, self.launches = (
            context.RawValue("q", start) for start in (options.first, 0, 0, 0)
        )
        self.running = context.RawArray("q", [IDLE] * options.processes)

    def add(self, counter, amount=1):
        with self.lock:
            counter.value += amount
            return counter.value - amount

    def __str__(self):
        return (
            f"{self.passed.value} passed, {self.failed.value} failed, {self.launches.value} kernels launched"
        )


def failure_of(recipe, device):
    try:
        recipes.run(recipe, device)
    except Exception as error:
        return error
    return None


def report(seed, recipe, reason, folder):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"seed_{seed}.py"
    path.write_text(recipes.script_for(recipe), encoding="utf-8")
    print(f"{path}: {' '.join(reason.split())[:300]}", flush=True)


def shrink_and_report(seed, recipe, error, options):
    errors, deadline = [error], time.monotonic() + options.shrink

    def fails(candidate):
        found = failure_of(candidate, options.device) if time.monotonic() < deadline else None
        if type(found) is type(error):
            errors.append(found)
        return type(found) is type(error)

    # After a fault on a GPU everything fails, which would shrink any recipe to nothing.
    if failure_of(recipes.Recipe((), 1, 0, (), (0,), {}, 1), options.device) is None:
        recipe = recipes.shrunk(recipe, fails)
    report(seed, recipe, f"{type(errors[-1]).__name__}: {errors[-1]}", options.failures)


def work(slot, progress, options, deadline):
    """Ends after a failure, which may have left the GPU's context unusable."""
    import fusewright

    while time.time() < deadline:
        seed = progress.add(progress.next_seed)
        if seed >= options.first + options.count:
            return
        progress.running[slot] = seed
        recipe, launches = recipes.recipe_for(seed, options.device), fusewright.stats()["launches"]
        error = failure_of(recipe, options.device)
        progress.add(progress.launches, fusewright.stats()["launches"] - launches)
        progress.running[slot] = IDLE
        progress.add(progress.passed if error is None else progress.failed)
        if error is not None:
            shrink_and_report(seed, recipe, error, options)
            if options.device == "cuda":
                return


def supervise(options):
    """Starts a process again whenever one ends early, so that a crash costs only its own seed."""
    context = multiprocessing.get_context("fork")
    progress, started = Progress(context, options), time.time()
    deadline, last_report = started + options.seconds, started
    workers = {}
    while True:
        has_work = progress.next_seed.value < options.first + options.count and time.time() < deadline
        for slot in set(range(options.processes) if has_work else ()) - set(workers):
            workers[slot] = context.Process(
                target=work, args=(slot, progress, options, deadline), daemon=True
            )
            workers[slot].start()
        if not workers:
            print(f"in all: {progress}, in {time.time() - started:.0f} s", flush=True)
            return progress.failed.value
        multiprocessing.connection.wait([worker.sentinel for worker in workers.values()], REPORT_SECONDS)
        for slot in [slot for slot, worker in workers.items() if not worker.is_alive()]:
            code, seed = workers.pop(slot).exitcode, progress.running[slot]
            if seed != IDLE:
                progress.add(progress.failed)
                progress.running[slot] = IDLE
                report(seed, recipes.recipe_for(seed, options.device), f"exit code {code}", options.failures)
        if time.time() - last_report >= REPORT_SECONDS:
            last_report = time.time()
            print(f"{last_report - started:.0f} s: {progress}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--device", choices=harness.EXECUTORS, default="cpu")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no fusion after this")
    parser.add_argument("--shrink", type=float, default=SHRINKING_SECONDS, help="seconds for each failure")
    parser.add_argument("--failures", type=Path, default=Path("fuzz-failures"), help="the scripts' folder")
    options = parser.parse_args()
    if options.first < 0 or options.processes < 1:
        parser.error("the first seed must be 0 or more, and the processes 1 or more")
    if options.device == "cuda":
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        import torch  # noqa: F401  (once, for all the processes; none has a context yet)
    return int(supervise(options) > 0)


if __name__ == "__main__":
    sys.exit(main())
