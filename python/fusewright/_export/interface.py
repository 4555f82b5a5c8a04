"""What an exported launcher takes, and where the rest of a plan's buffers lie."""

from typing import NamedTuple

from .._arrays.base import ALIGNMENT, element_range
from .._report.outline import WORKSPACE, Buffer, Outline

_WORKSPACE_ALIGNMENT = 256
_C_TYPES = {
    "bool": "bool",
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float8_e4m3fn": "__nv_fp8_e4m3",
    "float8_e5m2": "__nv_fp8_e5m2",
    "float32": "float",
    "float64": "double",
}


class Parameter(NamedTuple):
    """A buffer, or a number, that the caller supplies."""

    name: str
    buffer: Buffer
    alignment: int
    by_value: bool = False
    is_input: bool = True
    written: bool = True

    @property
    def element(self) -> str:
        """The C++ type of an element."""
        return _C_TYPES.get(self.buffer.dtype, f"{self.buffer.dtype}_t")

    @property
    def type(self) -> str:
        """Its own C++ type."""
        return self.element if self.by_value else f"{'' if self.written else 'const '}{self.element}*"

    @property
    def elements(self) -> range:
        """The offsets that it reaches."""
        return element_range(self.buffer.sizes, self.buffer.strides)


class Interface:
    """The caller supplies the inputs and the memory of the outputs. All else shares one workspace."""

    def __init__(self, outline: Outline, name: str) -> None:
        self.outline = outline
        self.name = name
        self.parameters = {
            k: Parameter(f"input{k}", outline.buffers[k], each.alignment, each.by_value, True, each.written)
            for k, each in enumerate(outline.inputs)
        }
        for k, output in enumerate(outline.outputs):
            own = Parameter(f"output{k}", outline.buffers[output.buffer], ALIGNMENT, is_input=False)
            self.parameters.setdefault(output.buffer, own)
        self.workspace_bytes = 0
        # By step: where each buffer that is alive starts in the workspace.
        self.offsets: list[dict[int, int]] = []
        self._share_workspace()

    def _share_workspace(self) -> None:
        alive: dict[int, range] = {}
        for step in self.outline.steps:
            for number in step.allocate:
                if number not in self.parameters:
                    buffer = self.outline.buffers[number]
                    alive[number] = self._gap(
                        alive, len(element_range(buffer.sizes, buffer.strides)) * buffer.width
                    )
            alive[WORKSPACE] = self._gap(alive, step.workspace_bytes)
            self.offsets.append({number: place.start for number, place in alive.items()})
            for number in (*step.release, WORKSPACE):
                alive.pop(number, None)

    def _gap(self, alive: dict[int, range], size: int) -> range:
        """Gives the first free place of this size."""
        size += -size % _WORKSPACE_ALIGNMENT
        start = 0
        for taken in sorted(alive.values(), key=lambda place: (place.start, place.stop)):
            if taken.start - start >= size:
                break
            start = max(start, taken.stop)
        self.workspace_bytes = max(self.workspace_bytes, start + size)
        return range(start, start + size)
