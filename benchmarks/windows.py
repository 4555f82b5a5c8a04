"""Times depthwise convolutions and their gradients, generated and in PyTorch, on shapes drawn at random.

    python benchmarks/windows.py windows.json --cases 200 --processes 8

It checks each result, and shows what torch.compile gains and loses by its choice. Processes compile
side by side, and take turns on the GPU.
"""

import functools
import math
import random

import torch
from torch import Tensor

from choices import microseconds, print_gains, run
from fusewright._core import Executor
from fusewright._torch.lowering.operators.depthwise import CONVOLUTION, INPUT_GRADIENT, WEIGHT_GRADIENT
from fusewright._torch.rewrites.depthwise_costs import Depthwise, alone, is_worth_generating
from measuring import TOLERANCE, gpu_turn

aten = torch.ops.aten
PASSES = {"forward": CONVOLUTION, "input": INPUT_GRADIENT, "weight": WEIGHT_GRADIENT}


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
    for row in rows:
        if not row["error"] <= 10 * TOLERANCE[getattr(torch, row["dtype"])]:  # PyTorch may use TF32
            print("differs:", row)
    groups = {name: [row for row in rows if row["pass"] == name] for name in PASSES}
    print_gains("Pass", groups, lambda row: is_worth_generating(convolution_of(row), PASSES[row["pass"]]))


if __name__ == "__main__":
    run(__doc__, measure, report)
