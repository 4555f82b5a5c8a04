"""What the debugging methods keep of a call, and the scripts that repeat one."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import _core
from .._arrays.base import element_range
from .._definition.recording import source_of


class _Layout(NamedTuple):
    """A PyTorch tensor without its memory, which a finished call must not keep alive."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: Any
    device: Any

    def span(self) -> int:
        return self.offset + len(element_range(self.sizes, self.strides))

    def on_meta(self) -> Any:
        memory = sys.modules["torch"].empty(self.span(), dtype=self.dtype, device="meta")
        return memory.as_strided(self.sizes, self.strides, self.offset)

    def source(self) -> str:
        # Zero is the one index that is always in range.
        maker = "randn" if self.dtype.is_floating_point or self.dtype.is_complex else "zeros"
        wide = ", dtype=torch.complex64" if self.dtype.is_complex else ""
        memory = f'torch.{maker}({self.span()}{wide}, device="{self.device}").to({self.dtype})'
        return f"{memory}.as_strided({tuple(self.sizes)}, {self.strides}, {self.offset})"


def layouts(inputs: Sequence[Any]) -> list[Any]:
    """Gives the inputs, with each PyTorch tensor replaced by its layout."""
    return [
        _Layout(x.shape, x.stride(), x.storage_offset(), x.dtype, x.device) if hasattr(x, "stride") else x
        for x in inputs
    ]


def stand_ins(described: Sequence[Any]) -> list[Any]:
    """Gives inputs that plan as those described did."""
    return [x.on_meta() if isinstance(x, _Layout) else x for x in described]


def target(inputs: Sequence[Any]) -> str | None:
    """Gives the architecture of the GPU that the inputs, or those described, are on."""
    for x in inputs:
        device = getattr(x, "device", None)
        if getattr(device, "type", None) == "cuda" and _core.gpu_count():
            return f"sm_{_core.gpu_info(getattr(device, 'index', 0))[1]}"
    return None


def call_source(described: Sequence[Any]) -> str:
    """Gives the lines that run `fd` on inputs like those described."""
    for x in described:
        if getattr(x, "ndim", 0):
            raise TypeError(
                f"a script's inputs must be PyTorch tensors or numbers, but one is a {type(x).__name__}"
            )
    lines = "".join(f"    {x.source() if isinstance(x, _Layout) else source_of(x)},\n" for x in described)
    return f"\ninputs = [\n{lines}]\noutputs = fd.execute(inputs)\n"
