"""`fd.ops`, put together from its parts."""

from .attention import Attention
from .convolutions import Convolutions
from .indexing import Indexing
from .random import Random
from .reductions import Reductions
from .sequences import Sequences
from .shapes import Shapes
from .sorting import Sorting


class Operations(Attention, Convolutions, Indexing, Random, Reductions, Sequences, Shapes, Sorting):
    """The operations that a fusion is made of. Negative dims count from the end.

    A reduction takes `dims` or `dim`, each an int or a list; with neither it reduces every axis.
    """
