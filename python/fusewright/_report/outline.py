"""A plan as plain records, which `_core.outline` fills in. scheduler/plan.h explains their meaning."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

WORKSPACE = -1  # stands for a buffer: the scratch memory of the step that is running


class Node(NamedTuple):
    """One operation of the graph. Its operands are earlier nodes."""

    operation: str
    dtype: str
    shape: list[int]
    operands: list[int]
    text: str


class Input(NamedTuple):
    """Input k is also buffer k."""

    node: int
    alignment: int
    by_value: bool
    written: bool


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


class Argument(NamedTuple):
    """One 8-byte word that a kernel takes."""

    kind: Literal["pointer", "value", "bits"]
    buffer: int
    byte_offset: int
    bits: int


class Launch(NamedTuple):
    """What it takes to launch a kernel, beyond its public attributes. Launches match `plan.kernels`."""

    early: bool
    arguments: list[Argument]
    tiles: Sequence[str] = ()


class Step(NamedTuple):
    """Kernels, or a call that the array library makes, or for an empty tensor neither."""

    allocate: list[int]
    release: list[int]
    call: str | None = None
    launches: Sequence[Launch] = ()
    nodes: Sequence[int] = ()
    workspace_bytes: int = 0
    microseconds: float = 0  # estimated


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
    inputs: list[Input]
    outputs: list[Output]
    buffers: list[Buffer]
    steps: list[Step]
    splits: list[Split]
