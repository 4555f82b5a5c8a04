"""The error for a fault of our own, with a script that repeats it."""

import textwrap
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from .._core import InternalError
from .lowering.symbols import SYMBOLIC, is_number, is_symbolic
from .nodes import attribute
from .private import hint

_PROLOGUE = """\
import math
from math import inf, nan

import torch
from torch import device

import fusewright._torch.backend


def tensor(sizes, strides, offset, dtype, place):
    span = offset + 1 + sum(max(size - 1, 0) * stride for size, stride in zip(sizes, strides))
    fill = torch.rand(span, device=place) if dtype.is_floating_point else torch.zeros(span, device=place)
    return fill.to(dtype).as_strided(sizes, strides, offset)
"""


def fault(error: Exception, module: GraphModule, inputs: Sequence[object]) -> InternalError:
    """Gives the error to raise. Its attribute `script` has the script alone."""
    script = _script(module, inputs)
    result = InternalError(
        f"{type(error).__name__}: {error}\n\n"
        f"This is a fault in Fusewright. Please report it, with this script:\n\n{script}"
    )
    result.script = script  # type: ignore[attr-defined]
    return result


def _script(module: GraphModule, inputs: Sequence[object]) -> str:
    """Writes a script that compiles the graph, for inputs laid out like these, or else as traced."""
    traced = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
    dynamic = any(isinstance(x, SYMBOLIC) or (_is_strided(x) and is_symbolic(x)) for x in traced)
    lines = "".join(f"    {_expression(value)},\n" for value in inputs[: len(traced)] or traced)
    call = f'torch.compile(Graph(), backend="fusewright", dynamic={dynamic})(*inputs)'
    return f"{_PROLOGUE}\n\n{_class_text('Graph', module)}\n\ninputs = [\n{lines}]\n{call}\n"


def _class_text(name: str, module: GraphModule) -> str:
    members = []
    for member, value in {x.target: attribute(x) for x in module.graph.find_nodes(op="get_attr")}.items():
        if isinstance(value, GraphModule):
            members.append(f"{_class_text(member, value)}\n{member} = {member}()\n")
        else:
            members.append(f"{member} = {_expression(value)}\n")
    members.append(module.graph.python_code("self").src.strip() + "\n")
    return f"class {name}(torch.nn.Module):\n" + textwrap.indent("\n".join(members), "    ")


def _is_strided(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def _expression(value: Any) -> str:
    if _is_strided(value):
        layout = (
            f"{[*map(hint, value.shape)]}, {[*map(hint, value.stride())]}, {hint(value.storage_offset())}"
        )
        return f'tensor({layout}, {value.dtype}, "{value.device}")'
    return repr(hint(value)) if is_number(value) else "None"
