"""Keeps a graph that trains from failing where it updates a view of a leaf, as through `detach`.

AOTAutograd copies the new value into such an argument in autograd's sight, and autograd refuses that.
"""

import functools
from collections.abc import Sequence
from typing import Any

from ..private import view_base
from ..private.aot_tracing import Updates
from . import Check

LEAF_VIEW_FALLBACK = "graph that updates a view of a leaf with a gradient"


def check_for(example_inputs: Sequence[Any], updates: Updates) -> Check | None:
    """Gives the check for such calls, if the graph needs one. Dynamo does not tell views from others."""
    watched = [k for k in updates.positions if example_inputs[k].requires_grad]
    return functools.partial(_has_view_of_leaf, watched) if watched else None


def _has_view_of_leaf(watched: list[int], inputs: Sequence[Any]) -> bool:
    return any(is_view_of_leaf(inputs[k]) for k in watched)


def is_view_of_leaf(tensor: Any) -> bool:
    """Takes a tensor that needs a gradient."""
    return (base := view_base(tensor)) is not None and base.is_leaf
