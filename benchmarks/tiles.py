"""Times many tiles of each workload, and records them with the cost model's counts for fit_costs.py.

    python benchmarks/tiles.py --target h200 --workloads workloads,mixed --json tiles.json.gz

The tiles are the model's cheapest, a sample of dearer ones, and the cheapest of each kind. Several processes
compile at once, and take turns on the GPU.
"""

import contextlib
import functools
import gzip
import importlib
import itertools
import json
import multiprocessing
import os
import statistics
from collections.abc import Callable
from unittest import mock

import torch

from fusewright import _core
from fusewright._torch.lowering import compiled as backend
from measuring import compiled, least_bytes
from options import add_workload_options, chosen_workloads, make_parser, parse_for_gpu
from registry import Workload
from timing import replay_microseconds, rotated_inputs

RANKS = [0, 1, 3, 6, 10, 16, 25, 40, 70]
KINDS = [
    "held",
    "streamed",
    "split",
    "cluster",
    "prefetch",
    "keeps results",
    "staged",
    "peeled",
    "patched",
]
THREADS = [128, 512]
REPLAYS = 3
MAX_SPILLED_BYTES = 32  # past this, the executor would run another tile

gpu_turn = None  # a lock that the processes share


class Translated(BaseException):
    """Ends a compiled call before it runs."""


def translated(fn, args) -> tuple[Callable, list]:
    """What makes executors of the backend's fusion for `fn`, and the fusion's inputs."""
    seen = []

    def record(fusion, **options):
        def execute_boxed(inputs):
            seen.extend([functools.partial(_core.Executor, fusion, **options), list(inputs)])
            raise Translated

        return mock.Mock(execute_boxed=execute_boxed)

    with mock.patch.object(backend, "Executor", record), contextlib.suppress(Translated):
        compiled(fn, "fusewright")(*args)
    make_executor, inputs = seen
    return make_executor, inputs


def candidates(make_executor: Callable, inputs: list, target: str) -> list[tuple[_core.Executor, _core.Plan]]:
    """Executors with different tiles that do not spill, the model's choice first."""
    choices = [{"skip_schedules": rank} for rank in RANKS]
    kinds = [[], *([kind] for kind in KINDS)]
    choices += [{"tile_kinds": each, "tile_threads": n} for each, n in itertools.product(kinds, THREADS)]
    distinct = {}
    for options in choices:
        executor = make_executor(target=target, **options)
        plan = executor.plan(inputs)
        distinct.setdefault(str(plan), (executor, plan))
    return [
        (executor, plan)
        for executor, plan in distinct.values()
        if _core.resource_usages(plan) and all(k.compile().spills < MAX_SPILLED_BYTES for k in plan.kernels)
    ]


class Captures:
    """Captures graphs into one pool: memory that went back to the driver would slow the kernels."""

    def __init__(self) -> None:
        self.stream, self.pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        self.latest = None  # keeps the pool alive

    def microseconds(self, executor: _core.Executor, input_sets: list) -> float:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self.stream):
            graph.capture_begin(pool=self.pool)
            outputs = [executor.execute(inputs) for inputs in input_sets]
            graph.capture_end()
        self.latest = graph
        return replay_microseconds(graph, REPLAYS) / len(outputs)


captures = functools.cache(Captures)


def sweep(target: str, workload: Workload) -> tuple[str, tuple | None, list[dict]]:
    with gpu_turn:
        fn, args, *_ = workload.build("cuda")
        moved = least_bytes(fn, args)
        torch.cuda.synchronize()
    make_executor, inputs = translated(fn, args)
    found = candidates(make_executor, inputs, target)
    for executor, _ in found:
        executor.prepare(inputs, inputs[0].device.index)  # runs nothing, as another process may be timing
    device, rows = None, []
    with gpu_turn:
        input_sets = rotated_inputs(inputs, max(moved, 50_000_000))
        torch.cuda.synchronize()
        for executor, plan in found:
            device, usages = _core.resource_usages(plan)
            time = captures().microseconds(executor, input_sets)
            counts = [[float(f"{count:.4g}") for count in usage] for usage in usages]
            rows.append({"us": round(time, 2), "tiles": [k.tile for k in plan.kernels], "counts": counts})
    return workload.name, device, rows


def start_process(lock, modules: list[str]) -> None:
    global gpu_turn
    gpu_turn = lock
    for module in modules:
        importlib.import_module(module)


def main() -> None:
    parser = make_parser(__doc__)
    add_workload_options(parser)
    parser.add_argument("--target", required=True, help="the GPU to plan for, such as h200 or sm_80")
    parser.add_argument("--processes", type=int, default=min(os.cpu_count() or 1, 14))
    options = parse_for_gpu(parser)
    context = multiprocessing.get_context("spawn")
    report, losses = {"gpu": torch.cuda.get_device_name(), "workloads": {}}, []
    with context.Pool(
        options.processes, start_process, (context.Lock(), options.workloads.split(","))
    ) as pool:
        for name, device, rows in pool.imap_unordered(
            functools.partial(sweep, options.target), chosen_workloads(options)
        ):
            if not rows or not rows[0]["counts"]:
                continue
            report["device"], report["workloads"][name] = device, rows
            times = [row["us"] for row in rows]
            losses.append(times[0] / min(times))
            print(
                f"{name:44}{len(times):3} tiles, chosen {times[0]:7.1f}, best {min(times):7.1f} us",
                flush=True,
            )
            if options.json:
                options.json.write_bytes(gzip.compress(json.dumps(report).encode(), 1, mtime=0))
    print(f"Chosen against best: geomean {statistics.geometric_mean(losses):.3f}, worst {max(losses):.3f}")


if __name__ == "__main__":
    main()
