"""The steps of a random fusion. Each takes a value and gives another, or None if it cannot."""

# Importing a module registers its steps, and their order decides what each seed gives.
from . import elementwise, reductions, views, memory, sorts, windows, products  # noqa: F401, I001
from .basics import STEPS

__all__ = ["STEPS"]
