"""Softmax, layer norm and its backward at 40 widths, each moving 256 MB. Cliffs would show here.

python benchmarks/kernels.py --workloads widths --run fusewright,inductor --json widths.json
"""

import registry
import workloads

MOVED_BYTES = 256 << 20
POWERS_OF_TWO = [1 << power for power in range(3, 19)]
PRIMES = [13, 31, 97, 197, 509, 1021, 4099, 8191, 20011, 50021, 131071]
OTHERS = [24, 48, 80, 384, 768, 1000, 1536, 3072, 5120, 12288, 28672, 100000, 200000]

registry.WORKLOADS.clear()
for builder, tensors in (
    (workloads.softmax, 2),
    (workloads.layer_norm, 2),
    (workloads.layer_norm_backward, 3),
):
    shapes = [
        (MOVED_BYTES // (2 * tensors * width), width) for width in sorted(POWERS_OF_TWO + PRIMES + OTHERS)
    ]
    registry.workload(builder.__name__, *shapes)(builder)
