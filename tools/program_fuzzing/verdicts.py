"""Decides whether a backend gives eager mode's answer for a script."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

from . import baseline
from .negation import ExactNegation
from .outcomes import Outcome
from .rounding import Rounding
from .runs import Backend, Key, Run, reads_changed_memory, unspoiled

ERROR: Key = ("the program", "error")


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    differences: dict[Key, str] = field(default_factory=dict)  # in the order of their discovery
    error: Exception | None = None

    @property
    def symptoms(self) -> set[str]:
        """The kinds of difference, which a shrunk program must keep."""
        return {type(self.error).__name__ if key == ERROR else key[1] for key in self.differences}

    def __str__(self) -> str:
        found = [f"{aspect} of {label}: {text}" for (label, aspect), text in self.differences.items()]
        return "; ".join(found) or self.outcome.value


def judge(script: str, device: str, backend: Backend = "fusewright") -> Verdict:
    eager = Run(device).execute(script)
    if eager.error is not None:
        return Verdict(Outcome.REFUSED, error=eager.error)
    if not all(tensor.isfinite().all() for tensor in eager.values.values()):
        return Verdict(Outcome.OVERFLOWED)

    # These two runs round alike, and differ at most in the order in which gradients are added.
    rounding, reference = Rounding(script, eager), unspoiled(script, device)
    if reference.error is not None or not all(rounding.is_near(*item) for item in reference.values.items()):
        return Verdict(Outcome.SPOILED)

    ours = Run(device, backend).execute(script)
    differences = _differences(ours, eager, rounding)
    if not differences:
        return Verdict(Outcome.SAME)
    # Eager mode's gradient is then right only by luck, as where `maximum(x, x)` compares x with itself.
    if all(aspect == "gradient" for _, aspect in differences) and reads_changed_memory(script, device):
        return Verdict(Outcome.SPOILED)

    # Or eager mode gives the same values, once it negates every complex zero alike.
    if _differs_by_negation_alone(script, ours):
        return Verdict(Outcome.UNSIGNED)

    # The baseline excuses what it gets wrong itself, and what it does not reach.
    theirs = Run(device, baseline.compile_graph).execute(script)
    excused, reached = _differences(theirs, eager, rounding), {ERROR, *theirs.facts, *theirs.values}
    left = {key: text for key, text in differences.items() if key in reached and key not in excused}
    if any(aspect == "strides" for _, aspect in left):
        # Tracing gives the same strides under any overlap, also where the baseline ran in eager mode.
        traced = _differences(Run(device, baseline.TRACER).execute(script), eager, rounding)
        left = {key: text for key, text in left.items() if key[1] != "strides" or key not in traced}
    return Verdict(Outcome.DIFFERENT if left else Outcome.INHERITED, left or differences, ours.error)


def replay(path: str) -> None:
    """Judges a failure's script on the device that the command line names, and exits with 1 if it fails."""
    verdict = judge(Path(path).read_text(encoding="utf-8"), sys.argv[1] if len(sys.argv) > 1 else "cpu")
    print(f"{verdict.outcome.value}: {verdict}" if verdict.differences else verdict)
    if verdict.error is not None:
        raise verdict.error
    sys.exit(verdict.outcome is Outcome.DIFFERENT)


def _differs_by_negation_alone(script: str, ours: Run) -> bool:
    with ExactNegation() as negation:
        exact = Run(ours.device).execute(script)
    if not negation.has_corrected or exact.error is not None:
        return False
    with ExactNegation():  # also in the runs that set the tolerance
        return not _differences(ours, exact, Rounding(script, exact))


def _differences(run: Run, eager: Run, rounding: Rounding) -> dict[Key, str]:
    found = {}
    if run.error is not None:
        found[ERROR] = f"{type(run.error).__name__}: {' '.join(str(run.error).split())[:300]}"
    for key, fact in run.facts.items():
        if fact != eager.facts[key]:
            found[key] = f"{fact}, where eager mode has {eager.facts[key]}"
    for key, got in run.values.items():
        expected = eager.values[key]
        if got.shape != expected.shape:
            found[key] = "another shape"
        elif not rounding.explains(key, got):
            worst = (got.double() - expected.double()).abs().argmax()
            found[key] = f"{got.flatten()[worst]:.6g}, where eager mode has {expected.flatten()[worst]:.6g}"
    return found
