"""Times each workload under several compilers, beside a copy of as many bytes.

    python benchmarks/kernels.py --peers benchmarks/recorded/kernels-h100.json    # quick: recorded peers
    python benchmarks/kernels.py --run fusewright,eager,inductor,inductor-tuned --json out.json

Each time is the median over replays of one CUDA graph that calls the function on several sets of inputs
in turn. A result that differs from the float32 eager reference gets no time.
"""

import json
import math
import statistics
from pathlib import Path

import torch

from measuring import compiled, empty_caches, least_bytes, measure
from options import add_workload_options, chosen_workloads, make_parser, parse_for_gpu, save
from registry import Workload
from timing import copy_microseconds

PEERS = ("eager", "inductor", "inductor-tuned")


def measure_workload(workload: Workload, runners: list[str]) -> dict:
    case = workload.build("cuda")
    moved = least_bytes(*case[:2])
    row = {"family": workload.family, "bytes": moved, "copy": copy_microseconds(moved)}
    for runner in runners:
        row |= measure(runner, compiled(case[0], runner), case, moved)
    return row


def best_peer(row: dict) -> float:
    return min((row[peer] for peer in PEERS if peer in row), default=math.nan)


def summarize(rows: dict[str, dict], runner: str) -> None:
    for family in [*dict.fromkeys(row["family"] for row in rows.values()), "all"]:
        members = [row for row in rows.values() if family in (row["family"], "all")]
        timed = [row for row in members if runner in row]
        if timed:
            speed = [best_peer(row) / row[runner] for row in timed]
            limit = statistics.geometric_mean(row["copy"] / row[runner] for row in timed)
            print(
                f"{runner:14} {family:11}{len(timed):3}/{len(members):<3} right   "
                f"vs best peer: geomean {statistics.geometric_mean(speed):.2f}x, worst {min(speed):.2f}x   "
                f"of copy speed: {limit:.0%}"
            )


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--run", default="fusewright", help="torch.compile backends, or " + ", ".join(PEERS))
    parser.add_argument("--peers", type=Path, help="an earlier --json file from the same kind of GPU")
    add_workload_options(parser)
    options = parse_for_gpu(parser)
    runners, gpu = options.run.split(","), torch.cuda.get_device_name()
    recorded = json.loads(options.peers.read_text()) if options.peers else {"gpu": gpu, "rows": {}}
    if recorded["gpu"] != gpu:
        parser.error(f"{options.peers} was recorded on {recorded['gpu']}, and this is {gpu}")

    columns = ["copy", *dict.fromkeys([*(PEERS if options.peers else ()), *runners])]
    print(f"{gpu + ', microseconds':44}" + "".join(f"{column:>15}" for column in columns))
    rows = {}
    for workload in chosen_workloads(options):
        old = recorded["rows"].get(workload.name, {})
        row = {peer: old[peer] for peer in PEERS if peer in old} | measure_workload(workload, runners)
        rows[workload.name] = row
        times = "".join(f"{row.get(column, math.nan):15.1f}" for column in columns)
        print(f"{workload.name:44}{times}", flush=True)
        save(options, {"gpu": gpu, "torch": torch.__version__, "rows": rows})
    for runner in runners:
        summarize(rows, runner)


if __name__ == "__main__":
    with empty_caches():
        main()
