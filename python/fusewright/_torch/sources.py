"""Tells where in the user's model a node comes from, and warns of costly fallbacks there."""

import functools
import os
import re
import warnings
from typing import Any

import torch

from .._callers import Line, caller, printable
from .nodes import Node

_FRAME = re.compile(r'^ *File "(.*)", line (\d+), in ', re.MULTILINE)
_LIBRARIES = tuple(os.path.dirname(path) + os.sep for path in (torch.__file__, os.path.dirname(__file__)))
# Dynamo's name for the variable that a module's path starts from, and for a step along that path.
_ROOT, _STEP = re.compile(r"^[LG]\['self'\]\.?|^[LG]\['(\w+)'\]"), re.compile(r"\._modules\['(.*?)'\]")
# By file, what `warnings` has shown already.
_shown: dict[str, dict[Any, Any]] = {}


def line_of(node: Node) -> Line | None:
    """Gives the innermost line that is the user's. A gradient has that of its forward operator."""
    return _innermost(node.meta.get("stack_trace") or "")


@functools.lru_cache(maxsize=1024)
def _innermost(stack: str) -> Line | None:
    frames = (Line(path, int(number)) for path, number in reversed(_FRAME.findall(stack)))
    return next((line for line in frames if not line.path.startswith(_LIBRARIES)), None)


def module_of(node: Node) -> str | None:
    """Gives the innermost module's path and class, such as `layers.0.norm (LayerNorm)`."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    if not stack:
        return None
    path, kind = list(stack.values())[-1]
    name = _ROOT.sub(r"\1", _STEP.sub(r".\1", path))
    return printable(f"{name} ({getattr(kind, '__name__', str(kind).rpartition('.')[2])})".lstrip())


def warn(message: str, line: Line | None = None) -> None:
    """Warns at a line of the user's, by default the running one. Python shows it once for that line."""
    path, number = line or caller()
    warnings.warn_explicit(
        f"Fusewright: {message}", UserWarning, path, number, registry=_shown.setdefault(path, {})
    )
