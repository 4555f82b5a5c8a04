"""Picks the boxes of a plan's picture: one for each operation that a step computes."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field

from .._callers import printable
from .facts import type_text
from .outline import Node, Outline

_SHORT_TYPES = {"bfloat": "bf", "float": "f", "uint": "u", "int": "i"}
_LONGEST_LABEL = 30


@dataclass(eq=False)
class Box:
    """An operation, an end of the graph, a reference to a distant box, or a bend of an arrow."""

    kind: str  # "operation", "reduction", "call", "input", "output", "reference" or "bend"
    label: str = ""
    detail: str = ""
    tooltip: str = ""
    step: int | None = None  # whose colour it has
    sources: list[Box] = field(default_factory=list)
    recomputed: bool = False
    row: int = 0
    x: float = 0
    y: float = 0


def _short_type(node: Node) -> str:
    dtype = re.sub(r"^[a-z]+(?=\d)", lambda found: _SHORT_TYPES[found[0]], node.dtype)
    return f"{dtype} {'×'.join(map(str, node.shape))}".strip()  # noqa: RUF001


def _fitted(label: str) -> str:
    return printable(label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "…")


def _constants(nodes: list[Node]) -> dict[int, str]:
    """Gives the text of each node that is one number all over."""
    found: dict[int, str] = {}
    for number, node in enumerate(nodes):
        if node.operation == "constant":
            found[number] = f"{float(re.split(r'[(,)]', node.text.partition(' = ')[2])[1]):.4g}"
        elif node.operation in ("view", "cast") and node.operands[0] in found:
            found[number] = found[node.operands[0]]
    return found


def _only_passes_on(node: Node, nodes: list[Node]) -> bool:
    """Broadcasts and the picking of results would crowd out the work."""
    if node.operation != "view":
        return node.operation == "result"
    source = nodes[node.operands[0]].shape
    spreads = math.prod(source) < math.prod(node.shape)
    return spreads or (
        source != node.shape and [n for n in source if n != 1] == [n for n in node.shape if n != 1]
    )


class _Picker:
    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._nodes = outline.nodes
        self._constants = _constants(outline.nodes)
        self._shown: dict[int, Box] = {}  # by node: its latest box
        for position, number in enumerate(outline.inputs):
            node = self._nodes[number]
            self._shown[number] = Box(
                "input",
                _fitted(outline.input_name(position) or f"input {position}"),
                _short_type(node),
                node.text,
            )

    def pick(self) -> list[list[Box]]:
        calls = (number for number, node in enumerate(self._nodes) if node.operation == "call")
        steps: list[list[Box]] = []
        for number, step in enumerate(self._outline.steps):
            if step.call is not None:
                steps.append([self._box(next(calls), number, step.call)])
            else:
                steps.append([self._box(k, number) for k in step.nodes if self._is_drawn(k)])
        steps.append([])  # for outputs that no step makes
        for position, output in enumerate(self._outline.outputs):
            node, source = self._nodes[output.node], self._source(output.node)
            box = Box("output", f"output {position}", _short_type(node), type_text(node.dtype, output.sizes))
            box.sources = [source] if source else []
            steps[source.step if source and source.step is not None else -1].append(box)
        return steps

    def _is_drawn(self, number: int) -> bool:
        return number not in self._constants and not _only_passes_on(self._nodes[number], self._nodes)

    def _source(self, number: int) -> Box | None:
        while number not in self._shown:
            if not self._nodes[number].operands:
                return None
            number = self._nodes[number].operands[0]
        return self._shown[number]

    def _box(self, number: int, step: int, call: str | None = None) -> Box:
        node = self._nodes[number]
        kind = "call" if call else "reduction" if re.search(r"axes=|scan", node.text) else "operation"
        label = (call or node.operation).removesuffix(".default")
        if any(operand in self._constants for operand in node.operands):
            label += f"({', '.join(self._constants.get(operand, '·') for operand in node.operands)})"
        sources = dict.fromkeys(self._source(operand) for operand in node.operands)
        box = Box(
            kind,
            _fitted(label),
            "" if call else _short_type(node),
            node.text,
            step,
            list(filter(None, sources)),
        )
        box.recomputed = number in self._shown
        self._shown[number] = box
        return box


def pick_boxes(outline: Outline) -> list[list[Box]]:
    """Gives each step's boxes, every one after its sources, and last the outputs that no step makes."""
    return _Picker(outline).pick()
