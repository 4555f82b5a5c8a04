"""Measures the error of every floating-point operation, in units in the last place, against float64.

    python tools/ulps.py --device cuda

Prints the table of docs/accuracy.md. On the CPU it measures the simulator, whose functions are the
C library's.
"""

import argparse

import ml_dtypes
import numpy as np

from fusewright import _core
from fuzzing.harness import EXECUTORS, numpy_type, running_on, to_numpy, to_torch
from fuzzing.primitives import OPS, Op

SAMPLES = 1 << 18
TYPES = ["float32", "float16", "bfloat16"]
MEASURED = [op for op in OPS.values() if "float32" in op.types and op.rule not in ("Predicate", "Select")]

# Each operand's interval, where not every number is tried. Integer bounds give whole numbers.
_POLYNOMIAL = [(-1.5, 1.5), (0, 20)]
DOMAINS: dict[str, list[tuple[float, float]]] = {
    "copysign": [(-1e38, 1e38)] * 2,
    "floor_div": [(-1000.0, 1000.0), (0.01, 100.0)],
    "ldexp": [(-1000.0, 1000.0), (-150, 150)],
    "lgamma": [(0.0, 1e30)],
    "digamma": [(0.0, 1e30)],
    "trigamma": [(0.0, 1e30)],
    **{f"bessel_{kind}": [(0.0, 100.0)] for kind in ("j0", "j1", "y0", "y1")},
    "airy_ai": [(-100.0, 100.0)],
    "zeta": [(1.0, 50.0), (0.0, 100.0)],
    "igamma": [(0.0, 100.0), (0.0, 100.0)],
    "igammac": [(0.0, 100.0), (0.0, 100.0)],
    "legendre": _POLYNOMIAL,
    "laguerre": _POLYNOMIAL,
    "chebyshev": [*_POLYNOMIAL, (-1.5, 1.5)],
    "hermite": [*_POLYNOMIAL, (1, 2)],
}


def samples(random: np.random.Generator, count: int, domain: tuple[float, float] | None) -> np.ndarray:
    """A third each: any bit pattern, about 1 in size, and of sizes from 2^-12 to 2^12."""
    if domain is not None and isinstance(domain[0], int):
        return random.integers(domain[0], domain[1] + 1, count).astype(np.float32)
    kinds = [
        np.frombuffer(random.bytes(4 * count), np.float32),
        random.standard_normal(count),
        random.standard_normal(count) * 2.0 ** random.integers(-12, 13, count),
    ]
    values = np.choose(random.integers(0, 3, count), kinds).astype(np.float32)
    if domain is None:
        return values
    inside = (values > domain[0]) & (values < domain[1])
    return np.where(inside, values, random.uniform(*domain, count)).astype(np.float32)


def units_of_error(got: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """Infinity counts as the next power of two, and a wrong NaN as infinitely far. Skips subnormals."""
    limits = ml_dtypes.finfo(got.dtype)
    top = 2.0**limits.maxexp
    a, b = np.clip(got.astype(np.float64), -top, top), np.clip(exact, -top, top)
    exponents = np.frexp(np.clip(abs(b), float(limits.tiny), float(limits.max)))[1]
    units = abs(a - b) / np.ldexp(float(limits.eps), exponents - 1)
    units = np.where(np.isnan(units), np.where(np.isnan(a) == np.isnan(b), 0, np.inf), units)
    return units[~((abs(b) < float(limits.tiny)) & (abs(a) <= float(limits.tiny)))]


def _results(op: Op, operands: list[list[np.ndarray]], device: str) -> list[np.ndarray]:
    """One result for each list of operands. The device "evaluator" computes with the C library."""
    fusion = _core.Fusion()
    for arrays in operands:
        dtype = _core.DType.__members__[arrays[0].dtype.name]
        fusion.output(fusion.store(fusion.map(op.name, [fusion.tensor_input(dtype, [-1]) for _ in arrays])))
    inputs = [
        to_torch(array, device) if device == "cuda" else array for arrays in operands for array in arrays
    ]
    with running_on(EXECUTORS.get(device, device)):
        return [to_numpy(result) for result in _core.Executor(fusion).execute(inputs)]


def measure(op: Op, device: str, count: int) -> list[np.ndarray]:
    """The errors of the samples, for each of TYPES."""
    random = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        drawn = [samples(random, count, domain) for domain in DOMAINS.get(op.name, [None] * op.arity)]
        operands = [[values.astype(numpy_type(dtype)) for values in drawn] for dtype in TYPES]
        wide = [[values.astype(np.float64) for values in arrays] for arrays in operands]
        pairs = zip(_results(op, operands, device), _results(op, wide, "evaluator"), strict=True)
        return [units_of_error(got, exact) for got, exact in pairs]


def _figure(units: float) -> str:
    """Rounded up, so that it is a bound on what was seen."""
    return f"{np.ceil(units * 10) / 10:.1f}" if units < 100 else f"{np.ceil(units):.0f}"


def _domain_text(op: Op) -> str:
    return "; ".join(f"{low:g} to {high:g}" for low, high in DOMAINS.get(op.name, [])) or "all"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=EXECUTORS, default="cpu")
    parser.add_argument("--samples", type=int, default=SAMPLES, help="for each operation and type")
    parser.add_argument("--only", nargs="+", choices=[op.name for op in MEASURED], metavar="OPERATION")
    options = parser.parse_args()
    print(
        "| Operation | Operands | float32 | float32, 99.9% | float16 | bfloat16 |\n|---|---|--:|--:|--:|--:|"
    )
    for op in MEASURED:
        if options.only and op.name not in options.only:
            continue
        single, *narrow = measure(op, options.device, options.samples)
        figures = [
            single.max(),
            np.quantile(single, 0.999, method="higher"),
            *(units.max() for units in narrow),
        ]
        print(f"| `{op.name}` | {_domain_text(op)} | {' | '.join(map(_figure, figures))} |", flush=True)


if __name__ == "__main__":
    main()
