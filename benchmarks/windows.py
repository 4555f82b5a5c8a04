"""Times depthwise convolutions and their gradients, generated and in PyTorch, on shapes drawn at random.

    python benchmarks/windows.py windows.json --cases 200 --processes 8

It checks each result, and shows what torch.compile gains and loses by its choice. Processes compile
side by side, and take turns on the GPU.
"""

import argparse
import functools
import json
import math
import multiprocessing
import random
import statistics
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from fusewright._core import Executor
from fusewright._torch.lowering.operators.depthwise import CONVOLUTION, INPUT_GRADIENT, WEIGHT_GRADIENT
from fusewright._torch.rewrites.depthwise_costs import Depthwise, alone, is_worth_generating
from measuring import TOLERANCE, gpu_turn

aten = torch.ops.aten
PASSES = {"forward": CONVOLUTION, "input": INPUT_GRADIENT, "weight": WEIGHT_GRADIENT}
_CALLS, _TRIALS = 4, 3
_HEAD_START_CYCLES = 600_000  # the host queues the calls meanwhile


def draw(seed: int) -> dict:
    """Odd seeds keep to the settings of common image models, for which cuDNN has its quickest kernels."""
    pick = random.Random(seed).choice
    if seed % 2:
        side, channels, taps = (
            pick([7, 14, 19, 28, 56, 57, 112]),
            pick([32, 96, 144, 256, 384, 960]),
            pick([3, 5, 7]),
        )
        return {
            "dtype": pick(["bfloat16", "bfloat16", "float16", "float32"]),
            "channels_last": pick([True, True, True, False]),
            "shape": [math.ceil(pick([1e6, 5e6, 2e7, 5e7]) / channels / side**2), channels, side, side],
            "multiplier": 1,
            "taps": taps,
            "stride": pick([1, 1, 2]),
            "padding": taps // 2,
            "dilation": 1,
        }
    if pick([True, True, False]):
        plane = [pick([7, 8, 14, 19, 28, 33, 56, 57, 64, 112, 150])] * 2
        taps, channels = pick([3, 3, 3, 5, 5, 7, 7, 9, 13]), pick([3, 16, 30, 72, 96, 144, 256, 384, 960])
    else:
        plane = [pick([50, 197, 512, 1500, 2048, 4099])]
        taps, channels = pick([2, 3, 4, 4, 7, 15, 31, 127]), pick([30, 80, 256, 1024, 4096])
    elements, dilation = pick([1e5, 2e6, 1e7, 2e7, 4e7]), pick([1] * 6 + [2])
    return {
        "dtype": pick(["bfloat16", "bfloat16", "float16", "float32"]),
        "channels_last": pick([True, False]),
        "shape": [math.ceil(elements / channels / math.prod(plane)), channels, *plane],
        "multiplier": pick([1] * 11 + [2]),
        "taps": taps,
        "stride": pick([1] * 7 + [2] * 3 + [3]),
        "padding": taps // 2 * dilation,
        "dilation": dilation,
    }


def convolution_of(case: dict) -> Depthwise:
    _, channels, *plane = case["shape"]
    weight_sizes = channels * case["multiplier"], 1, *[case["taps"]] * len(plane)
    sliding = ((case[name],) * len(plane) for name in ("stride", "padding", "dilation"))
    return Depthwise(
        getattr(torch, case["dtype"]), case["channels_last"], tuple(case["shape"]), weight_sizes, *sliding
    )


def in_pytorch(conv: Depthwise, name: str, x: Tensor, weight: Tensor, grad: Tensor) -> Tensor:
    settings = *conv.sliding, False, [0] * (x.ndim - 2), x.shape[1]
    if name == "forward":
        return aten.convolution(x, weight, None, *settings)
    wanted = [name == "input", name == "weight", False]
    return aten.convolution_backward(grad, x, weight, None, *settings, wanted)[wanted.index(True)]


def microseconds(call: Callable[[], object]) -> float:
    """The least of a few trials, since another process may be making its first call."""
    times = []
    for _ in range(_TRIALS):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(_HEAD_START_CYCLES)
        start.record()
        for _ in range(_CALLS):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e3 / _CALLS)
    return min(times)


def measure(seed: int) -> list[dict]:
    case, rows = draw(seed), []
    conv = convolution_of(case)
    tensors = tuple(tensor.normal_() for tensor in conv.tensors("cuda"))
    for name, operator in PASSES.items():
        fusion, inputs = alone(conv, operator, tensors)
        ours = functools.partial(Executor(fusion).execute, inputs)
        theirs = functools.partial(in_pytorch, conv, name, *tensors)
        got, expected = ours()[0].float(), theirs().float()
        error = ((got - expected).norm() / expected.norm()).item()
        with gpu_turn():
            times = {"generated": microseconds(ours), "pytorch": microseconds(theirs)}
        rows.append({**case, "pass": name, **times, "error": error})
    return rows


def report(rows: list[dict]) -> None:
    """Makes the choices again, so that recorded times can judge new constants."""
    for row in rows:
        if not row["error"] <= 10 * TOLERANCE[getattr(torch, row["dtype"])]:  # PyTorch may use TF32
            print("differs:", row)
    print("| Pass | Cases | Generated | Mean gain | Least gain | Mean gain of the best choice |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, operator in PASSES.items():
        own = [row for row in rows if row["pass"] == name]
        chosen = [is_worth_generating(convolution_of(row), operator) for row in own]
        ratios = [row["pytorch"] / row["generated"] for row in own]
        gains = [ratio if is_ours else 1 for ratio, is_ours in zip(ratios, chosen, strict=True)]
        mean, best = statistics.geometric_mean(gains), statistics.geometric_mean(max(x, 1) for x in ratios)
        print(f"| {name} | {len(own)} | {sum(chosen)} | {mean:.2f}x | {min(gains):.2f}x | {best:.2f}x |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", type=Path, help="the times; without --cases it is only read")
    parser.add_argument("--cases", type=int, default=0)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--processes", type=int, default=8)
    args, rows = parser.parse_args(), []
    if args.cases:
        with multiprocessing.get_context("spawn").Pool(args.processes) as pool:
            for more in pool.imap_unordered(measure, range(args.first_seed, args.first_seed + args.cases)):
                rows += more
                args.file.write_text(json.dumps(rows))
    report(json.loads(args.file.read_text()))


if __name__ == "__main__":
    main()
