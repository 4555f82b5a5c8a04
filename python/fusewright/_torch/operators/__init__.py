"""The translations of ATen's operators. Importing a module registers its own."""

from . import elementwise, reductions, views
from .decomposed import decompositions

__all__ = ["decompositions", "elementwise", "reductions", "views"]
