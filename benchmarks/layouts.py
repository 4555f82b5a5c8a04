"""Layouts in which threads cannot take whole vectors from memory: odd sizes, offsets and few channels.

python benchmarks/kernels.py --workloads layouts --run fusewright,inductor
"""

import torch

import registry
import workloads
from workloads import randn

registry.WORKLOADS.clear()


@registry.workload("layouts", (4097, 8191))
def add_transposed(rows, columns):
    return lambda x, y: x + y.t(), (randn(rows, columns), randn(columns, rows))


@registry.workload("layouts", (1 << 26,))
def difference(count):
    return lambda x: x[1:-7] - x[:-8], (randn(count),)


@registry.workload("layouts", (16384, 4104))
def offset_softmax(rows, width):
    return lambda x: x[:, 1:-7].softmax(-1), (randn(rows, width),)


@registry.workload("layouts", (256, 3, 224, 224))
def relu_to_nhwc(*shape):
    return lambda x: x.relu().contiguous(memory_format=torch.channels_last), (randn(*shape),)


registry.workload("layouts", (16, 256, 64, 64), (32, 512, 32, 32), (32, 640, 32, 32))(
    workloads.group_norm_nhwc
)
