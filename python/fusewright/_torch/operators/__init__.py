"""The translations of ATen's operators. Importing a module registers its own."""

from . import activations, creation, elementwise, foreach, indexing, internal, pooling, reductions, views  # noqa: F401
from .decomposed import decompositions

__all__ = ["decompositions"]
