"""What `torch.compile(mode=..., options=...)` may set."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

# The options that each of Inductor's modes stands for.
_MODES: dict[str, dict[str, Any]] = {
    "default": {},
    "reduce-overhead": {"cuda_graphs": True},
    "max-autotune": {"autotune": True, "cuda_graphs": True},
    "max-autotune-no-cudagraphs": {"autotune": True},
    "lite": {"fuse_random": False},
}


@dataclass(frozen=True)
class Options:
    """The options, with their defaults."""

    fuse_random: bool = True
    autotune: bool = False
    batch_invariant: bool = False
    cuda_graphs: bool = False


def parse(mode: str | None, options: Mapping[str, Any] | None) -> Options:
    """Gives the mode's options, overridden by those that are named."""
    if mode is not None and mode not in _MODES:
        raise ValueError(f"mode must be one of {', '.join(map(repr, _MODES))}, but is {mode!r}")
    chosen = {**_MODES[mode or "default"], **(options or {})}
    known = {field.name: type(field.default) for field in fields(Options)}
    for name, value in chosen.items():
        if name not in known:
            raise ValueError(f"an option must be one of {', '.join(map(repr, known))}, but is {name!r}")
        if type(value) is not known[name]:
            raise TypeError(f"option {name!r} must be a {known[name].__name__}, but is {value!r}")
    return Options(**chosen)
