"""Checks for what PyTorch's tracing gets wrong, or builds in where Dynamo does not guard."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from ..._stats import count_fallback

# Tells, from a call's arguments, that the traced graph would give a wrong result.
Check: TypeAlias = Callable[[Sequence[Any]], bool]


class Mistraced(Exception):
    """Every call of the graph must run in PyTorch. The message is the name of that fallback."""


def guarded(
    compiled: Callable[..., Any], original: Callable[..., Any], checks: Mapping[str, Check | None]
) -> Callable[..., Any]:
    """Gives a function that runs the original where a check tells it to, and counts that check's name."""
    needed = [(name, check) for name, check in checks.items() if check is not None]

    def run(*inputs: Any) -> Any:
        for name, is_mistraced in needed:
            if is_mistraced(inputs):
                count_fallback(name)
                return original(*inputs)
        return compiled(*inputs)

    return run if needed else compiled
