"""The translations of ATen's operators. Importing a module registers its own."""

from . import (  # noqa: F401
    activations,
    binning,
    bits,
    creation,
    depthwise,
    distances,
    elementwise,
    encoded,
    foreach,
    indexing,
    ordering,
    pooling,
    quantizing,
    reductions,
    signal,
    special,
    views,
)
from .decomposed import decompositions
from .overrides import overrides

__all__ = ["decompositions", "overrides"]
