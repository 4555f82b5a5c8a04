"""What the generator knows of a tensor that has a name."""

from dataclasses import dataclass

import torch

# Inputs are multiples of 1/2 up to 2. After five doublings they still fit bfloat16, the coarsest type.
EXACT_DOUBLINGS = 5
ROUNDED = EXACT_DOUBLINGS + 1


@dataclass(eq=False)
class Memory:
    """Shared by all the values that may overlap in any call."""

    doublings: int = 0  # bounds the magnitude; ROUNDED or more if an element may have been rounded
    shows_bits: bool = False  # through a view of another type, so nothing rounded may be written to it


@dataclass
class Value:
    name: str
    memory: Memory
    writable: bool = True  # no two of its elements have one address
    dtype: torch.dtype = torch.float32
    shapes: tuple[torch.Size, ...] = ()  # in each call

    @property
    def is_whole(self) -> bool:
        return not (self.dtype.is_floating_point or self.dtype.is_complex)

    @property
    def is_exact(self) -> bool:
        """Whether every correct implementation gives the same bits."""
        return self.is_whole or self.memory.doublings <= EXACT_DOUBLINGS

    def broadcasts_to(self, other: "Value") -> bool:
        return all(
            len(ours) <= len(theirs)
            and all(a in (1, b) for a, b in zip(reversed(ours), reversed(theirs), strict=False))
            for ours, theirs in zip(self.shapes, other.shapes, strict=True)
        )
