"""What can become of a program, and the totals of a run."""

import enum
from collections import Counter


class Outcome(enum.Enum):
    SAME = "the same"
    DIFFERENT = "different"
    REFUSED = "eager mode refuses"
    OVERFLOWED = "eager mode overflows"
    SPOILED = "eager mode's gradient is spoiled"
    UNSIGNED = "eager mode loses the sign of a zero"
    INHERITED = "aot_eager is wrong too"


def summary(totals: Counter[Outcome]) -> str:
    reasons = [outcome for outcome in Outcome if outcome not in (Outcome.SAME, Outcome.DIFFERENT)]
    counts = ", ".join(f"{reason.value}: {totals[reason]}" for reason in reasons)
    return (
        f"{totals[Outcome.SAME] + totals[Outcome.DIFFERENT]} compared, "
        f"{sum(totals[reason] for reason in reasons)} set aside ({counts}), "
        f"{totals[Outcome.DIFFERENT]} different"
    )
