"""`fd.ops` for the types of the IR, put together from its parts. `_encoded` extends it to the others."""

from .attention import Attention
from .indexing import Indexing
from .random import Random
from .reductions import Reductions
from .sequences import Sequences
from .shapes import Shapes


class Operations(Attention, Indexing, Random, Reductions, Sequences, Shapes):
    """Every operation, on values that are not encoded."""
