"""What `batch_invariant` costs: each fusion's device time without it and with it.

The option also makes scatters deterministic, so the last rows are the cost of deterministic mode.
"""

import argparse
import math

import torch

from fusewright import DataType, FusionDefinition
from timing import device_microseconds


def layer_norm_backward(ops, x, grad, weight):
    x, grad, weight = (ops.cast(value, DataType.Float) for value in (x, grad, weight))
    centred = x - ops.mean(x, 1, keepdim=True)
    scale = ops.rsqrt(ops.mean(centred * centred, 1, keepdim=True) + 1e-5)
    normal, scaled = centred * scale, grad * weight
    inner = scaled - ops.mean(scaled, 1, keepdim=True) - normal * ops.mean(scaled * normal, 1, keepdim=True)
    return [
        ops.cast(y, DataType.BFloat16) for y in (inner * scale, ops.sum(grad * normal, 0), ops.sum(grad, 0))
    ]


# Each takes two matrices and a row, in bfloat16.
REDUCTIONS = {
    "RMS norm": (lambda ops, x, _, w: [ops.rms_norm(x, weight=w)], [(1, 4096), (64, 4096), (16384, 4096)]),
    "softmax": (
        lambda ops, x, *_: [ops.softmax(x)],
        [(262144, 128), (1, 131072), (512, 131072), (1024, 50257)],
    ),
    "sum of all": (lambda ops, x, *_: [ops.sum(x)], [(16384, 4096)]),
    "column sum": (lambda ops, x, *_: [ops.sum(x, 0)], [(16384, 4096)]),
    "layer norm backward": (layer_norm_backward, [(16384, 4096)]),
}
SCATTERS = [(50257, 16384, 768), (1024, 1048576, 16)]  # rows of the table, rows added, columns


def microseconds(body, inputs, batch_invariant):
    with FusionDefinition(batch_invariant=batch_invariant) as fd:
        for y in body(fd.ops, *map(fd.from_pytorch, inputs)):
            fd.add_output(y)
    if inputs[0].is_meta:
        print(fd.plan(inputs))
        return math.nan
    return device_microseconds(lambda *given: fd.execute(given), inputs, sum(x.nbytes for x in inputs))


def compare(name, shape, body, *inputs):
    usual, fixed = (microseconds(body, inputs, option) for option in (False, True))
    print(f"| {name} | {shape} | {usual:.1f} | {fixed:.1f} | {fixed / usual:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dry-run", action="store_true", help="prints the plans, and needs no GPU")
    device = "meta" if parser.parse_args().dry_run else "cuda"
    print("| Fusion | Shape | Default, µs | With the option, µs | Ratio |\n|---|---|--:|--:|--:|")
    for name, (body, shapes) in REDUCTIONS.items():
        for shape in shapes:
            inputs = [
                torch.randn(sizes, dtype=torch.bfloat16, device=device) for sizes in (shape, shape, shape[1:])
            ]
            compare(name, f"{shape[0]} x {shape[1]}", body, *inputs)
    for rows, added, columns in SCATTERS:
        compare(
            "scatter that adds, float32",
            f"{added} x {columns} into {rows} rows",
            lambda ops, *inputs: [ops.index_put_accumulate(*inputs)],
            torch.randn(rows, columns, device=device),
            torch.randint(rows, [added], device=device),
            torch.randn(added, columns, device=device),
        )


if __name__ == "__main__":
    main()
