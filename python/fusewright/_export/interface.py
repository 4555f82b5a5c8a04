"""The parameters of an exported launcher."""

from typing import NamedTuple

from .._arrays.base import DTYPES, element_range
from .._report.outline import Buffer, Outline


class Parameter(NamedTuple):
    """A buffer, or a number, that the caller supplies."""

    name: str
    buffer: Buffer
    is_input: bool

    @property
    def element(self) -> str:
        """The C++ type of an element."""
        return DTYPES[self.buffer.dtype].cuda_name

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
