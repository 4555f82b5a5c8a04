"""Times what the host does: a call of one small compiled kernel, and the first step of a second process.

    python benchmarks/host_time.py --run fusewright,inductor --json out.json

"call" is the wall-clock time of one call among many that the device keeps up with. The runners take turns,
and each gets the median of its rounds. The floor is a backend whose graph only returns its input.
With PyTorch 2.11 it includes Dynamo's marker for the profiler, which Fusewright leaves out.

"start" runs one step of a model of models.py in two processes, which share caches that start empty.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import torch

import fusewright
import models
from measuring import empty_caches, synchronize, wall_seconds
from options import make_parser, parse_for_gpu, save


def small_kernel() -> Callable:
    # Dynamo keeps what it compiles with the code, so each runner gets code of its own.
    return eval("lambda x, y: torch.sigmoid(x * y + 1)")


def compiled(runner: str) -> Callable:
    backend, _, mode = runner.partition(":")
    if backend == "eager":
        return small_kernel()
    if backend == "floor":
        return torch.compile(small_kernel(), backend=lambda *_: lambda x, y: (x,))
    return torch.compile(small_kernel(), backend=backend, mode=mode or None)


def call_microseconds(runners: list[str], device: str, rounds: int, calls: int) -> dict[str, float]:
    x, y = torch.randn(2, 1024, device=device).unbind()
    x, y = x.clone(), y.clone()
    functions = {runner: compiled(runner) for runner in ["floor", *runners]}
    samples = {runner: [] for runner in functions}
    for runner in runners:
        for _ in range(3):
            torch.testing.assert_close(functions[runner](x, y), small_kernel()(x, y))
    for _ in range(rounds + 1):
        for runner, function in functions.items():
            synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                function(x, y)
            samples[runner].append(1e6 * (time.perf_counter() - start) / calls)
    return {runner: statistics.median(times[1:]) for runner, times in samples.items()}


def first_step(name: str, runner: str) -> dict[str, float]:
    torch.manual_seed(0)
    with torch.device(models.DEVICE):
        model, forward = models.MODELS[name]()
    training = "train" in name
    step = models.Step(model.train(training), forward, training).compiled(runner)
    figures = {"first step s": wall_seconds(step)}
    figures["traces read"] = torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"]
    if runner.startswith("fusewright"):
        counts = fusewright.stats()
        figures |= {"kernels compiled": counts["compiled"], "kernels read": counts["disk_hits"]}
    return figures


def two_processes(name: str, runner: str, dry_run: bool) -> dict[str, dict]:
    command = [sys.executable, __file__, "--child", "--model", name, "--run", runner]
    command += ["--dry-run"] if dry_run else []
    with empty_caches():
        outputs = {
            process: subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
            for process in ("first process", "second process")
        }
    return {process: json.loads(output.splitlines()[-1]) for process, output in outputs.items()}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument(
        "--run", default="fusewright,inductor", help="BACKEND or BACKEND:MODE, with commas between"
    )
    parser.add_argument("--only", choices=["call", "start"], help="one of the two measurements")
    parser.add_argument("--model", choices=models.MODELS, default="bert-infer-batch1", help="for the start")
    parser.add_argument("--dry-run", action="store_true", help="checks the script on the CPU")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parse_for_gpu(parser)
    if options.dry_run:
        models.DEVICE = "cpu"
    if options.child:
        print(json.dumps(first_step(options.model, options.run)))
        return
    runners, report = options.run.split(","), {}
    if options.only != "start":
        with empty_caches():
            extent = (1, 2) if options.dry_run else (25, 400)
            report["call us"] = times = call_microseconds(runners, models.DEVICE, *extent)
        for runner, microseconds in times.items():
            share = f"   {microseconds / times['inductor']:.2f} of Inductor's" if "inductor" in times else ""
            print(f"call   {runner:28}{microseconds:6.1f} us{share}", flush=True)
    for runner in runners if options.only != "call" else ():
        report.setdefault("start", {})[runner] = processes = two_processes(
            options.model, runner, options.dry_run
        )
        for process, figures in processes.items():
            row = "   ".join(f"{key} {value:.3g}" for key, value in figures.items())
            print(f"start  {runner:28}{process:16}{row}", flush=True)
    save(options, report)


if __name__ == "__main__":
    main()
