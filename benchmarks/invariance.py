"""What `batch_invariant` and deterministic mode cost: each function's device time without and with them."""

import argparse

import torch
import torch.nn.functional as F

from fusewright._timing import device_microseconds
from measuring import check, least_bytes


def layer_norm_backward(x, grad, weight):
    mean, scale = torch.native_layer_norm(x, weight.shape, weight, weight, 1e-5)[1:]
    return torch.ops.aten.native_layer_norm_backward(
        grad, x, weight.shape, mean, scale, weight, weight, [True] * 3
    )


# Each takes two matrices and a row.
ROWS = {
    "RMS norm": (lambda x, _, w: F.rms_norm(x, w.shape, w), [(1, 4096), (64, 4096), (16384, 4096)]),
    "softmax": (lambda x, *_: x.softmax(1), [(1, 131072), (1024, 131072), (1024, 50257), (262144, 128)]),
    "layer norm backward": (layer_norm_backward, [(16384, 4096)]),
    "column sum": (lambda x, *_: x.sum(0), [(16384, 4096)]),
    "sum of all": (lambda x, *_: x.sum(), [(16384, 4096)]),
}
SCATTERS = [(50257, 16384, 768), (1024, 1048576, 16)]  # rows of the table, rows added, columns


def microseconds(fn, args, **options):
    torch.compiler.reset()
    compiled = torch.compile(fn, backend="fusewright", fullgraph=True, dynamic=False, options=options)
    if args[0].is_cuda:
        return device_microseconds(compiled, args, least_bytes(fn, args))
    check(compiled, fn, args)
    return float("nan")


def print_row(name, shape, usual, strict):
    print(f"| {name} | {shape} | {usual:.1f} | {strict:.1f} | {strict / usual:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dry-run", action="store_true", help="checks the script on the CPU, with few rows")
    device, most_rows = ("cpu", 4) if parser.parse_args().dry_run else ("cuda", 2**31)
    print("| Function | Shape | Default, µs | With the option, µs | Ratio |\n|---|---|--:|--:|--:|")
    for name, (fn, shapes) in ROWS.items():
        for rows, columns in shapes:
            x, grad = torch.randn(2, min(rows, most_rows), columns, dtype=torch.bfloat16, device=device)
            args = (x.clone(), grad.clone(), x[0].clone())
            times = microseconds(fn, args), microseconds(fn, args, batch_invariant=True)
            print_row(name, f"{rows} x {columns}", *times)
    for rows, added, columns in SCATTERS:
        updates = torch.randn(min(added, most_rows), columns, device=device)
        index = torch.randint(min(rows, most_rows), [len(updates)], device=device)
        args = (torch.randn(min(rows, most_rows), columns, device=device), index, updates)
        times = [
            microseconds(lambda x, i, u: x.index_add(0, i, u), args, batch_invariant=on)
            for on in (False, True)
        ]
        print_row("`index_add`, float32", f"{added} x {columns} into {rows} rows", *times)


if __name__ == "__main__":
    main()
