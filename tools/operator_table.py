"""Runs PyTorch's OpInfo samples through the backend, and writes the table in docs/operator-results.md."""

import argparse
import dataclasses
import faulthandler
import fnmatch
import gc
import json
import logging
import multiprocessing
import queue
import re
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import torch

import opinfo

PAGE = Path(__file__).resolve().parent.parent / "docs" / "operator-results.md"
PATIENCE_SECONDS = 120
SAVING_SECONDS = 2
# One dtype of an operator with more samples than this takes long enough to keep a run from ending.
MANY_SAMPLES = 250
MARKER = "<!-- tools/operator_table.py writes the rest of this page. -->"


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    parser.add_argument("--only", nargs="+", metavar="PATTERN", help="operators, such as add or 'nn.*pool*'")
    parser.add_argument("--dtypes", nargs="+", default=list(opinfo.DTYPES), metavar="DTYPE")
    parser.add_argument("--samples", type=int, help="at most this many for each operator and dtype")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dynamic", action="store_true", help="trace with symbolic sizes")
    parser.add_argument("--seconds", type=float, help="start no operator after this long")
    parser.add_argument("--json", type=Path, help="keep the results so far here, and leave the page alone")
    parser.add_argument("--resume", action="store_true", help="run only what the --json file lacks")
    parser.add_argument("--from-json", type=Path, help="run nothing, and write the page from these results")
    options = parser.parse_args()
    if options.resume and not (options.json and options.json.is_file()):
        parser.error("--resume needs --json, with the file of an earlier run")
    if options.resume:
        earlier = json.loads(options.json.read_text())
        for name, value in conditions(options).items():
            if earlier.get(name, value) != value:
                parser.error(f"--resume: {options.json} was made with {name} {earlier[name]}, not {value}")
    return options


def conditions(options):
    """What all the results of one report have in common."""
    return {
        "torch": torch.__version__,
        "device": torch.cuda.get_device_name() if options.device == "cuda" else "the CPU",
        "limit": options.samples,
        "dtypes": sorted(options.dtypes),
        "seed": options.seed,
        "dynamic": options.dynamic,
    }


def start_worker():
    torch.set_num_threads(1)
    logging.disable(logging.CRITICAL)
    opinfo.operators()
    gc.freeze()  # or every collection walks all of PyTorch


def check_watched(name, dtype, options):
    """Ends the process if one graph hangs."""

    def watch():
        faulthandler.dump_traceback_later(PATIENCE_SECONDS, exit=True)

    try:
        return opinfo.check(
            name, dtype, options.device, options.samples, options.seed, options.dynamic, watch
        )
    finally:
        faulthandler.cancel_dump_traceback_later()


class Worker:
    """A process that is replaced when it dies or its GPU context is lost."""

    def __init__(self):
        self.start()

    def start(self):
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), start_worker)
        self.pool.submit(int)  # so that it imports PyTorch now

    def stop(self):
        self.pool.shutdown()

    def check(self, name, dtype, options):
        try:
            outcome = self.pool.submit(check_watched, name, dtype, options).result()
        except Exception as error:
            outcome = opinfo.Outcome(failures=[f"{error!r:.400}"])
        if outcome and any(
            word in text for text in outcome.failures for word in ("CUDA", BrokenProcessPool.__name__)
        ):
            self.stop()
            self.start()
        return outcome


class Results:
    """What the workers have found. An operator counts once all its dtypes are done."""

    def __init__(self, options, names):
        self.options, self.names = options, names
        self.done = json.loads(options.json.read_text())["operators"] if options.resume else {}
        self.begun, self.lock, self.saved_at = {}, threading.Lock(), time.monotonic()

    def add(self, name, dtype, outcome):
        if outcome and outcome.failures:
            print(f"{name} {dtype}: {len(outcome.failures)} failed: {outcome.failures[0]}", flush=True)
        with self.lock:
            found = self.begun.setdefault(name, {})
            found[dtype] = outcome
            if found.keys() == set(self.options.dtypes):
                self.done[name] = {d: dataclasses.asdict(found[d]) for d in self.options.dtypes if found[d]}
            if time.monotonic() - self.saved_at > SAVING_SECONDS:
                self.save()

    def save(self):
        """By a rename, so that a run that is killed leaves a whole file."""
        if path := self.options.json:
            draft = path.with_name(f"{path.name}.part")
            draft.write_text(json.dumps(self.report()))
            draft.replace(path)
        self.saved_at = time.monotonic()

    def report(self):
        return {
            **conditions(self.options),
            "unstarted": len(set(self.names) - set(self.done)),
            "operators": dict(sorted(self.done.items())),
        }


def in_running_order(names):
    """The longest come first, so that no process is left alone at the end, and then the quickest."""
    rows = re.findall(r"^\| `([\w.]+)` \|(.*)", PAGE.read_text(), re.MULTILINE)
    samples = {name: max(map(int, re.findall(r" (\d+)", cells)), default=0) for name, cells in rows}

    def key(name):
        count = samples.get(name, 0)
        return -count if count > MANY_SAMPLES else count

    return sorted(names, key=key)


def run(options):
    started, workers = time.monotonic(), [Worker() for _ in range(options.jobs)]
    patterns = options.only or ["*"]
    names = [name for name in opinfo.operators() if any(fnmatch.fnmatchcase(name, p) for p in patterns)]
    results, pending = Results(options, names), queue.SimpleQueue()
    results.save()
    for name in in_running_order(name for name in names if name not in results.done):
        for dtype in options.dtypes:
            pending.put((name, dtype))

    def work(worker):
        while options.seconds is None or time.monotonic() - started < options.seconds:
            try:
                name, dtype = pending.get_nowait()
            except queue.Empty:
                break
            results.add(name, dtype, worker.check(name, dtype, options))
        worker.stop()

    with ThreadPoolExecutor(options.jobs) as threads:
        list(threads.map(work, workers))
    results.save()
    return results.report()


def gathered(outcomes, key):
    return sorted({item for outcome in outcomes.values() for item in outcome[key]})


def kind_of(outcomes):
    if gathered(outcomes, "failures"):
        return "failed"
    if not any(outcome["right"] for outcome in outcomes.values()):
        return "untested"
    if gathered(outcomes, "fallbacks"):
        return "fallback"
    return "split" if any(outcome["untraced"] for outcome in outcomes.values()) else "fused"


def summary(report):
    operators = report["operators"].values()
    kinds = [kind_of(outcomes) for outcomes in operators]
    outcomes = [outcome for each in operators for outcome in each.values()]
    limit = (
        f"at most {report['limit']} samples for each operator and dtype"
        if report["limit"]
        else "every sample"
    )
    rows = {
        "Operators with no fallback": kinds.count("fused"),
        "Operators with no fallback in the samples that PyTorch traces as one graph": kinds.count("split"),
        "Operators with a fallback in some sample": kinds.count("fallback"),
        "Operators with a wrong result or an error": kinds.count("failed"),
        "Operators not tested: random, sparse, complex only, or never one graph": kinds.count("untested"),
        "Operators not run in time": report["unstarted"],
        "Samples right": sum(outcome["right"] for outcome in outcomes),
        "Samples right, with their gradients": sum(outcome["with_gradient"] for outcome in outcomes),
        "Samples failed": sum(len(outcome["failures"]) for outcome in outcomes),
    }
    lines = [f"PyTorch {report['torch']} on {report['device']}, {limit}.", "", "| | Count |", "|---|--:|"]
    return lines + [f"| {label} | {count} |" for label, count in rows.items() if count or "wrong" in label]


def cell(outcome):
    if outcome is None:
        return ""
    text = f"{outcome['right']}{'g' if outcome['with_gradient'] else ''}"
    return f"{text}, **{len(outcome['failures'])} failed**" if outcome["failures"] else text


def table(report):
    lines = [f"| Operator | {' | '.join(opinfo.DTYPES)} | Left to PyTorch |", "|---|--:|--:|--:|--:|---|"]
    for name, outcomes in report["operators"].items():
        if kind_of(outcomes) != "untested":
            cells = " | ".join(cell(outcomes.get(dtype)) for dtype in opinfo.DTYPES)
            left = sorted({f"`{fallback.split('.')[1]}`" for fallback in gathered(outcomes, "fallbacks")})
            lines.append(f"| `{name}` | {cells} | {', '.join(left)} |")
    return lines


def main():
    options = parse_arguments()
    report = json.loads(options.from_json.read_text()) if options.from_json else run(options)
    print("\n".join(summary(report)))
    if not options.json and not options.only and options.dtypes == list(opinfo.DTYPES):
        kept = PAGE.read_text().partition(MARKER)[0]
        PAGE.write_text("\n".join([kept + MARKER, "", *summary(report), "", *table(report), ""]))
    return int(any(kind_of(outcomes) == "failed" for outcomes in report["operators"].values()))


if __name__ == "__main__":
    sys.exit(main())
