"""A compiled plan as plain records, which `_core.outline` fills in.

Buffers, launches and outputs mirror runtime/executable.h, and are all that an export needs. Nodes, tiles
and splits come from the plan, and explain them in reports.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple


class Node(NamedTuple):
    """One operation of the graph. Its operands are earlier nodes."""

    operation: str
    dtype: str
    shape: list[int]
    operands: list[int]
    text: str
    primitive: int = -1  # the position in the fusion of what it was first made for


class Output(NamedTuple):
    """A tensor within a buffer. If `whole`, it is the buffer's own."""

    node: int
    buffer: int
    sizes: list[int]
    strides: list[int]
    offset: int
    whole: bool


class Buffer(NamedTuple):
    """Memory that holds a tensor, whose elements have `width` bytes."""

    dtype: str
    width: int
    sizes: list[int]
    strides: list[int]
    alignment: int
    by_value: bool
    writable: bool
    workspace_offset: int | None  # of a temporary, where all of them share one allocation


class Argument(NamedTuple):
    """One parameter of a kernel, in a slot of 8 bytes."""

    kind: Literal["pointer", "value", "bits"]
    buffer: int
    byte_offset: int
    bits: int


class Launch(NamedTuple):
    """What it takes to launch a kernel, beyond its public attributes. Launches match `plan.kernels`."""

    is_dependent: bool  # a programmatic dependent launch
    arguments: list[Argument]
    tiles: Sequence[str] = ()


class Step(NamedTuple):
    """Kernels, or a call that the array library makes, or for an empty tensor neither."""

    call: str | None = None
    launches: Sequence[Launch] = ()
    nodes: Sequence[int] = ()


class Split(NamedTuple):
    """Why two steps are not one kernel."""

    first_step: int
    second_step: int
    reason: str


class Outline(NamedTuple):
    """A whole plan."""

    device: str
    architecture: int
    nodes: list[Node]
    inputs: list[int]  # their nodes; input k is buffer k
    outputs: list[Output]
    buffers: list[Buffer]
    workspace_bytes: int
    steps: list[Step]
    splits: list[Split]
    input_names: list[str]  # the user's, or "=" and the value of a constant; may be short, or hold empty ones

    def input_name(self, position: int) -> str | None:
        """Gives the user's name for an input, if it has one."""
        return "".join(self.input_names[position : position + 1]) or None
