"""Fits the cost model's constants to tile timings, and states its error on other workloads.

    python benchmarks/fit_costs.py benchmarks/recorded/tiles-h200.json.gz --hold-out mixed:1x --write

It needs no GPU. tiles.py records the timings, on any GPU. `--write` puts the constants in
scheduler/cost/constants.h; build again to use them.
"""

import argparse
import gzip
import json
import re
from pathlib import Path

import numpy as np

from fusewright import _core

HEADER = Path(__file__).parents[1] / "scheduler" / "cost" / "constants.h"
CONSTANT = re.compile(r"(double (\w+) = )([\d.e+-]+)")

# The model must above all rank the tiles of one workload. Its absolute times only decide what is fused.
LEVEL_WEIGHT = 0.4
PRIOR_WEIGHT = 0.25  # keeps a constant that the timings say little about near its present value
OUTLIER = 0.08  # larger errors count less than their square
ITERATIONS = 40


class Timings:
    """The tiles of some workloads on one GPU."""

    def __init__(self, record: dict, names: list[str]) -> None:
        plans = [(k, plan) for k, name in enumerate(names) for plan in record["workloads"][name]]
        self.gpu, self.device, self.names = record["gpu"], record["device"], names
        self.workload = np.array([k for k, _ in plans])
        self.measured = np.log([plan["us"] for _, plan in plans])
        self.counts = [counts for _, plan in plans for counts in plan["counts"]]
        self.plan_of_kernel = [k for k, (_, plan) in enumerate(plans) for _ in plan["counts"]]

    def estimated(self, constants: np.ndarray) -> np.ndarray:
        """The logarithm of each plan's time."""
        times = _core.estimate_microseconds(self.device, self.counts, constants.tolist())
        return np.log(np.bincount(self.plan_of_kernel, times))

    def residuals(self, constants: np.ndarray) -> np.ndarray:
        error = self.estimated(constants) - self.measured
        level = (np.bincount(self.workload, error) / np.bincount(self.workload))[self.workload]
        error = error - (1 - LEVEL_WEIGHT) * level
        return error / np.sqrt(np.hypot(error, OUTLIER) / OUTLIER)

    def losses(self, constants: np.ndarray) -> np.ndarray:
        """For each workload, the time of the tile that the model would choose over that of the best."""
        estimated = self.estimated(constants)
        groups = [self.workload == k for k in range(len(self.names))]
        return np.exp([self.measured[g][estimated[g].argmin()] - self.measured[g].min() for g in groups])

    def summary(self, constants: np.ndarray) -> str:
        losses, error = self.losses(constants), np.abs(self.estimated(constants) - self.measured)
        mean = np.exp(np.log(losses).mean())
        return (
            f"{self.gpu}, {len(self.names)} workloads: the choice is {mean - 1:.1%} slower than the best "
            f"tile, at worst {losses.max() - 1:.0%} ({self.names[losses.argmax()]}); "
            f"the median estimate is {np.expm1(np.median(error)):.0%} off"
        )


def fit(sets: list[Timings], start: np.ndarray) -> np.ndarray:
    """Levenberg-Marquardt on the constants' logarithms, which keeps them positive."""

    def residuals(shift: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [PRIOR_WEIGHT * shift, *(each.residuals(start * np.exp(shift)) for each in sets)]
        )

    shift, damping, unit = np.zeros(len(start)), 1.0, np.eye(len(start))
    current = residuals(shift)
    for _ in range(ITERATIONS):
        slopes = np.stack([(residuals(shift + 1e-4 * step) - current) / 1e-4 for step in unit], axis=1)
        step = np.linalg.solve(slopes.T @ slopes + damping * unit, -slopes.T @ current)
        trial = residuals(shift + step)
        if trial @ trial < current @ current:
            shift, current, damping = shift + step, trial, damping / 3
        else:
            damping *= 5
    return start * np.exp(shift)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("timings", nargs="+", type=Path, help="files from tiles.py")
    parser.add_argument(
        "--hold-out", default="^$", help="a regular expression for the workloads not to fit to"
    )
    parser.add_argument("--write", action="store_true", help=f"rewrite {HEADER.name}")
    options = parser.parse_args()
    fitted, held_out = [], []
    for path in options.timings:
        record = json.loads(gzip.decompress(path.read_bytes()))
        for sets, is_held in ((fitted, False), (held_out, True)):
            names = [
                name for name in record["workloads"] if bool(re.search(options.hold_out, name)) == is_held
            ]
            sets.extend([Timings(record, names)] if names else [])
    header = HEADER.read_text(encoding="utf-8")
    present = {name: float(value) for _, name, value in CONSTANT.findall(header)}
    start = np.array([*present.values()])
    constants = fit(fitted, start)
    for title, values in (("With the present constants", start), ("With the fitted ones", constants)):
        print(title)
        for role, sets in (("fitted to", fitted), ("held out", held_out)):
            print("".join(f"  {role}: {each.summary(values)}\n" for each in sets), end="")
    if options.write:
        new = dict(zip(present, constants, strict=True))
        HEADER.write_text(
            CONSTANT.sub(lambda match: f"{match[1]}{new[match[2]]:.3g}", header), encoding="utf-8"
        )


if __name__ == "__main__":
    main()
