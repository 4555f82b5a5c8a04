"""Processor time and memory for defining and planning ever deeper graphs, up to CUDA text. Needs no GPU."""

import multiprocessing
import resource
import time

import numpy as np

from fusewright import DataType, FusionDefinition

GRAPHS = {
    "`a = sin(a) + cos(a)`": (lambda ops, a, _: ops.sin(a) + ops.cos(a), [64, 1024, 4096]),
    "`a = a * x + x`": (lambda ops, a, x: a * x + x, [500, 5000, 50000]),
}


def measure(name, depth):
    start, before = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with FusionDefinition() as fd:
        a = x = fd.define_tensor([-1], dtype=DataType.Float)
        for _ in range(depth):
            a = GRAPHS[name][0](fd.ops, a, x)
        fd.add_output(a)
    kernels = fd.plan([np.zeros(1 << 20, np.float32)]).kernels
    seconds = time.process_time() - start
    megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    distinct = len({kernel.source for kernel in kernels})
    print(
        f"| {name} | {depth:,} | {seconds:.2f} | {megabytes:.0f} | {len(kernels)} | {distinct} |", flush=True
    )


def main():
    print("| Step | Depth | Seconds | MiB | Kernels | Distinct |\n|---|--:|--:|--:|--:|--:|", flush=True)
    for name, (_, depths) in GRAPHS.items():
        for depth in depths:
            # A process of its own has a peak of its own.
            process = multiprocessing.Process(target=measure, args=(name, depth))
            process.start()
            process.join()


if __name__ == "__main__":
    main()
