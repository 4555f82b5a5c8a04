"""`fd.ops` for the types of the IR, put together from its parts. `_encoded` extends it to the others."""

from ._attention import Attention
from ._indexing import Indexing
from ._random import Random
from ._reductions import Reductions
from ._sequences import Sequences
from ._shapes import Shapes


class Operations(Attention, Indexing, Random, Reductions, Sequences, Shapes):
    """Every operation, on values that are not encoded."""
