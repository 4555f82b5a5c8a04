"""Times six fusions written with FusionDefinition, in bfloat16, and the cost of a warm call on the host.

    python benchmarks/definition_api.py --inductor --json out.json
    python benchmarks/definition_api.py --dry-run    # checks the script on the CPU, at small sizes

Results are checked and timed as in kernels.py. A first call includes defining, planning and compiling,
with empty caches. The exit status is 1 if a result is wrong.
"""

import argparse
import math
import re
import statistics
import sys
from collections.abc import Callable

import torch

import workloads
from fusewright import DataType, FusionDefinition
from fusewright._cli.demo import add_rms_norm, bias_gelu, define
from measuring import compiled, empty_caches, least_bytes, measure, wall_seconds
from options import make_parser, parse_for_gpu, save
from registry import Workload
from timing import copy_microseconds


def softmax(fd, dtype, x):
    fd.add_output(fd.ops.softmax(x, -1))


def column_sum(fd, dtype, x):
    fd.add_output(fd.ops.cast(fd.ops.sum(fd.ops.cast(x, DataType.Float), 0), dtype))


def layer_norm(fd, dtype, x, weight, bias):
    fd.add_output(fd.ops.layer_norm(x, weight=weight, bias=bias))


# Each definition, the PyTorch function that it must match, and their shape.
CASES = [
    (bias_gelu, workloads.bias_gelu, (16384, 4096)),
    (add_rms_norm, workloads.add_rms_norm, (16384, 4096)),
    (softmax, workloads.softmax, (16384, 4096)),
    (column_sum, workloads.column_sum, (16384, 4096)),
    (layer_norm, workloads.layer_norm, (16384, 5120)),
    (layer_norm, workloads.layer_norm, (65536, 768)),
]
DRY_RUN_ROWS = 8


def defined_on_first_call(definition: Callable) -> Callable:
    fd = None

    def call(*args):
        nonlocal fd
        if fd is None:
            fd = define(definition, DataType.BFloat16, args)
        return fd.execute(args)

    return call


def measure_case(definition: Callable, workload: Workload, device: str, with_inductor: bool) -> dict:
    case = workload.build(device)
    row = {}
    if device == "cuda":
        row["bytes"] = least_bytes(*case)
        row["copy"] = copy_microseconds(row["bytes"])
    row |= measure("fusewright", defined_on_first_call(definition), case, row.get("bytes"))
    if with_inductor:
        row |= measure("inductor", compiled(case[0], "inductor"), case, row.get("bytes"))
    return row


def host_microseconds(device: str, calls: int) -> dict[str, float]:
    """Times a warm call whose kernel is so short that the device keeps up with the host."""
    x, y = torch.randn(1024, device=device), torch.randn(1024, device=device)
    with FusionDefinition() as fd:
        a, b = (fd.define_tensor(shape=[-1], dtype=DataType.Float) for _ in range(2))
        fd.add_output(fd.ops.add(a, b))
    torch.testing.assert_close(fd.execute([x, y])[0], x + y, rtol=0, atol=0)
    rivals = {"fd.execute": lambda: fd.execute([x, y]), "torch.add": lambda: torch.add(x, y)}
    # They take turns, so that a busy moment on the host costs both.
    rounds = [{name: wall_seconds(call, calls) for name, call in rivals.items()} for _ in range(15)]
    return {name: 1e6 * statistics.median(times[name] for times in rounds) for name in rivals}


def row_text(name: str, row: dict, runners: list[str]) -> str:
    copy = row.get("copy", math.nan)
    text = f"{name:26}{copy:9.1f}"
    for runner in runners:
        time, first = row.get(runner, math.nan), row.get(f"{runner} first call s", math.nan)
        text += f"{time:16.1f}{copy / time:9.1%}{first * 1e3:15.0f}"
    return text


def parse_options() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("--inductor", action="store_true", help="time Inductor too; it needs Triton")
    parser.add_argument("--only", default="", help="a regular expression over workload names")
    parser.add_argument("--dry-run", action="store_true", help="run on the CPU, with no device times")
    return parse_for_gpu(parser)


def main() -> int:
    options = parse_options()
    device = "cpu" if options.dry_run else "cuda"
    runners = ["fusewright", "inductor"] if options.inductor else ["fusewright"]
    rows = {}
    gpu = None if options.dry_run else torch.cuda.get_device_name()
    report = {"gpu": gpu, "torch": torch.__version__, "rows": rows}

    print(gpu or "Dry run on the CPU")
    print(
        f"{'':26}{'copy us':>9}"
        + "".join(f"{r + ' us':>16}{'of copy':>9}{'first call ms':>15}" for r in runners)
    )
    for definition, builder, shape in CASES:
        workload = Workload("definition", builder, (DRY_RUN_ROWS, shape[1]) if options.dry_run else shape)
        if re.search(options.only, workload.name):
            rows[workload.name] = measure_case(definition, workload, device, options.inductor)
            print(row_text(workload.name, rows[workload.name], runners), flush=True)
            save(options, report)
    for runner in runners:
        key = f"{runner} first call s"
        if firsts := [row[key] for row in rows.values() if key in row]:
            report[f"median {key}"] = statistics.median(firsts)
            print(f"Median first call of {runner}: {statistics.median(firsts) * 1e3:.0f} ms")
    report["host us"] = host_microseconds(device, calls=3 if options.dry_run else 2000)
    print("Warm call on the host: " + ", ".join(f"{k} {us:.2f} us" for k, us in report["host us"].items()))
    save(options, report)
    return 0 if all("fusewright first call s" in row for row in rows.values()) else 1


if __name__ == "__main__":
    with empty_caches():
        sys.exit(main())
