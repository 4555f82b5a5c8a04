"""Checks for what PyTorch's tracing gets wrong, or builds in where Dynamo does not guard."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from ..._stats import count_fallback
from ..sources import warn

# Tells, from a call's arguments, that the traced graph would give a wrong result.
Check: TypeAlias = Callable[[Sequence[Any]], bool]


class Mistraced(Exception):
    """Every call of the graph must run in PyTorch. The message is the name of that fallback."""


def fall_back(original: Callable[..., Any], inputs: Sequence[Any], name: str) -> Any:
    """Runs a whole graph in PyTorch, counts that under this name, and warns of it."""
    count_fallback(name)
    warn(f"this call runs in PyTorch, with nothing fused, since it has a {name}.")
    return original(*inputs)


def guarded(
    compiled: Callable[..., Any], original: Callable[..., Any], checks: Mapping[str, Check | None]
) -> Callable[..., Any]:
    """Gives a function that runs the original where a check tells it to."""
    needed = [(name, check) for name, check in checks.items() if check is not None]

    def run(*inputs: Any) -> Any:
        for name, is_mistraced in needed:
            if is_mistraced(inputs):
                return fall_back(original, inputs, name)
        return compiled(*inputs)

    return run if needed else compiled
