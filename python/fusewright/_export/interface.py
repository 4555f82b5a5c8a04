"""The parameters of an exported launcher."""

from typing import NamedTuple

from .._arrays.base import element_range
from .._report.outline import Buffer, Outline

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
    is_input: bool

    @property
    def element(self) -> str:
        """The C++ type of an element."""
        return _C_TYPES.get(self.buffer.dtype, f"{self.buffer.dtype}_t")

    @property
    def type(self) -> str:
        """Its own C++ type."""
        const = "" if self.buffer.writable else "const "
        return self.element if self.buffer.by_value else f"{const}{self.element}*"

    @property
    def elements(self) -> range:
        """The offsets that it reaches."""
        return element_range(self.buffer.sizes, self.buffer.strides)


class Interface:
    """The caller supplies the inputs and the memory of the outputs. All else shares one workspace."""

    def __init__(self, outline: Outline, name: str) -> None:
        self.outline = outline
        self.name = name
        # By the number of their buffer.
        self.parameters = {
            k: Parameter(f"input{k}", outline.buffers[k], True) for k in range(len(outline.inputs))
        }
        for k, output in enumerate(outline.outputs):
            self.parameters.setdefault(
                output.buffer, Parameter(f"output{k}", outline.buffers[output.buffer], False)
            )
