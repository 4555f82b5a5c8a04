"""What the debugging methods keep of a call, and the scripts that repeat one."""

import contextlib
import importlib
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

    def empty(self) -> Any:
        memory = sys.modules["torch"].empty(self.span(), dtype=self.dtype, device=self.device)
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


def fakes(described: Sequence[Any]) -> list[Any]:
    """Gives the inputs that were described, with PyTorch's fake tensors for the real ones."""
    if not any(isinstance(x, _Layout) for x in described):
        return list(described)
    with importlib.import_module("torch._subclasses").FakeTensorMode():
        return [x.empty() if isinstance(x, _Layout) else x for x in described]


def target() -> str | None:
    """Gives the architecture of the first GPU, if there is one that Fusewright has a description of."""
    with contextlib.suppress(RuntimeError, ValueError):
        _core.check_target(name := f"sm_{_core.gpu_info(0)[1]}")
        return name
    return None


def call_source(described: Sequence[Any]) -> str:
    """Gives the lines that run `fd` on inputs like those described."""
    for x in described:
        if getattr(x, "ndim", 0):
            raise TypeError(
                f"a script's inputs must be PyTorch tensors or numbers, but one is a {type(x).__name__}"
            )
    lines = "".join(f"    {x.source() if isinstance(x, _Layout) else source_of(x)},\n" for x in described)
    return f"\ninputs = [\n{lines}]\nfd.execute(inputs)\n"
