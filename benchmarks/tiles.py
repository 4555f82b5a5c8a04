"""Times many tiles of each workload, to show how far the cost model's choice is from the best of them.

    python benchmarks/tiles.py --json tiles.json

The tiles are the model's cheapest, a sample of dearer ones, and the cheapest of each kind.
"""

import functools
import itertools
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import torch

from fusewright import _core
from fusewright._torch.lowering import compiled as backend
from measuring import compiled, least_bytes
from options import add_workload_options, chosen_workloads, make_parser, parse_for_gpu, save
from registry import Workload
from timing import replay_microseconds, rotated_inputs, settle

RANKS = [0, 1, 2, 3, 4, 6, 9, 13, 18, 25, 35, 50, 70, 100, 140]
KINDS = [
    "held",
    "held;",
    "streamed",
    "streamed;",
    "split",
    "cluster",
    "prefetch",
    "keeps",
    "staged",
    "peeled",
]
CLUSTERS = [f"{size} blocks x" for size in (2, 4, 8, 16)]
BLOCKS = [f"blocks of {threads}" for threads in (128, 256, 512)]
RANKS_OF_A_KIND = [0, 5]
REPLAYS = 3
MAX_SPILLED_BYTES = 32  # past this, the executor would run another tile


def translated(fn, args) -> tuple[Callable, list]:
    """What makes executors of the backend's fusion for `fn`, and the fusion's inputs."""
    seen = []

    def record(fusion, **options):
        executor = _core.Executor(fusion, **options)

        def execute_boxed(inputs):
            seen.extend([functools.partial(_core.Executor, fusion, **options), list(inputs)])
            return executor.execute_boxed(inputs)

        return mock.Mock(execute_boxed=execute_boxed)

    with mock.patch.object(backend, "Executor", record):
        compiled(fn, "fusewright")(*args)
    make_executor, inputs = seen
    return make_executor, inputs


def candidates(
    make_executor: Callable, inputs: list, pool: ThreadPoolExecutor
) -> list[tuple[_core.Executor, list]]:
    """Executors with different tiles, the model's choice first, each with a description of its kernels."""
    filters = [[kind, block] for kind in KINDS + CLUSTERS for block in BLOCKS]
    choices = [([], rank) for rank in RANKS] + list(itertools.product(filters, RANKS_OF_A_KIND))
    executors = [make_executor(tile_filter=kinds, skip_schedules=rank) for kinds, rank in choices]
    distinct = {}
    for executor, plan in zip(executors, pool.map(lambda e: e.plan(inputs), executors), strict=True):
        distinct.setdefault(str(plan), (executor, plan))

    def describe(entry):
        executor, plan = entry
        kernels = [
            {"tile": k.tile, "blocks": k.blocks, "registers": binary.registers, "spills": binary.spills}
            for k, binary in ((k, k.compile()) for k in plan.kernels)
        ]
        if all(kernel["spills"] < MAX_SPILLED_BYTES for kernel in kernels):
            executor.execute(inputs)
            return executor, kernels
        return None, kernels

    return list(pool.map(describe, distinct.values()))


def microseconds(executor: _core.Executor, input_sets: list) -> float:
    """Captures by hand, since torch.cuda.graph collects garbage each time."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        outputs = [executor.execute(inputs) for inputs in input_sets]
        graph.capture_end()
    return replay_microseconds(graph, REPLAYS) / len(outputs)


def sweep(workload: Workload, pool: ThreadPoolExecutor) -> list[dict]:
    fn, args, *_ = workload.build("cuda")
    moved = least_bytes(fn, args)
    make_executor, inputs = translated(fn, args)
    found = candidates(make_executor, inputs, pool)
    input_sets = rotated_inputs(inputs, moved)
    torch.cuda.synchronize()
    settle()
    rows = []
    for executor, kernels in found:
        rows.append({"kernels": kernels})
        if executor is not None:
            rows[-1]["us"] = microseconds(executor, input_sets)
        if torch.cuda.memory_reserved() > torch.cuda.mem_get_info()[1] / 2:
            torch.cuda.empty_cache()  # each graph had a pool of its own
            settle()
    torch.cuda.empty_cache()
    return rows


def main() -> None:
    parser = make_parser(__doc__)
    add_workload_options(parser)
    options = parse_for_gpu(parser)
    report, losses = {}, []
    with ThreadPoolExecutor() as pool:
        for workload in chosen_workloads(options):
            rows = report[workload.name] = sweep(workload, pool)
            times = [row["us"] for row in rows if "us" in row]
            losses.append(times[0] / min(times))
            print(
                f"{workload.name:44}{len(times):3} tiles, chosen {times[0]:7.1f}, best {min(times):7.1f} us",
                flush=True,
            )
            save(options, report)
    print(f"Chosen against best: geomean {statistics.geometric_mean(losses):.3f}, worst {max(losses):.3f}")


if __name__ == "__main__":
    main()
