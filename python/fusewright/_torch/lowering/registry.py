"""The table from ATen operators to their translations.

A translation is called as `translation(context, *args, **kwargs)`, with the node's own arguments: those
that the schema makes positional come by position, and trailing defaults are left out. A tensor comes as a
tensor `Value`, and a SymInt, SymFloat or SymBool as a scalar `Value`, also inside lists. All else comes as
it is. It returns what the operator does: a `Value`, or a sequence with None for an absent result.

A translation deals only in values. Its caller casts each result to the node's dtype, and sees to strides,
aliasing and fresh memory, so `clone` may return its argument. A node reaches its translation only if all
its tensors are dense, have dtypes that a fusion takes, and have sizes that do not depend on data, if it
asks for no pinned memory, and if eager mode accepts its types, shapes and numbers. Checks of data are the
translation's own.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from torch.fx import Node

from ..nodes import tensors_of
from ..private import is_mutating
from .context import ENCODED_DTYPES

Translation = Callable[..., Any]
_Function = TypeVar("_Function", bound=Translation)

TRANSLATIONS: dict[object, Translation] = {}
# For the nodes that have a tensor of an encoded type. See operators/encoded.py.
ENCODED_TRANSLATIONS: dict[object, Translation] = {}
# Operators that cost too much to recompute in the backward graph, or might not give the same bits again.
# The partitioner recognises reductions by their sizes, so they need no flag.
EXPENSIVE: set[object] = set()


class Declined(Exception):
    """Raised by a translation, before it adds to the fusion, to leave the node to PyTorch."""


def translations_for(node: Node) -> dict[object, Translation]:
    """Gives the table that applies to the types of a node's operands and results."""
    tensors = (x for each in (node, *node.all_input_nodes) for x in tensors_of(each))
    return ENCODED_TRANSLATIONS if any(x.dtype in ENCODED_DTYPES for x in tensors) else TRANSLATIONS


def overloads(operator: Any) -> list[Any]:
    """Gives an overload itself or, of a packet such as `aten.add`, each overload that writes nothing."""
    if not hasattr(operator, "overloads"):
        return [operator]
    found = (getattr(operator, name) for name in operator.overloads())
    return [overload for overload in found if not is_mutating(overload)]


def translates(*operators: Any, expensive: bool = False) -> Callable[[_Function], _Function]:
    """Registers a translation for overloads, such as `aten.add.Tensor`, or for whole packets."""

    def register(translation: _Function) -> _Function:
        for overload in (overload for operator in operators for overload in overloads(operator)):
            if TRANSLATIONS.setdefault(overload, translation) is not translation:
                raise ValueError(f"{overload} has two translations")
            if expensive:
                EXPENSIVE.add(overload)
        return translation

    return register
