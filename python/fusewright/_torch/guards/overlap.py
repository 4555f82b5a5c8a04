"""Keeps a graph that writes its arguments right when they come to overlap in a new way.

AOTAutograd builds the traced call's overlaps into the graph, and Dynamo does not guard on them. It also
looks only at storages, so it misses tensors that share memory by other means, as two from NumPy may.
"""

import functools
from collections.abc import Callable, Sequence, Set
from typing import Any

import torch

from ..._arrays.torch import LIBRARY
from ..._core import OverlapFinder
from ..lowering.symbols import last_offset
from ..private import inner_tensors, shares_storage, storage_key, view_base
from ..private.aot_tracing import Updates
from . import Check


def check_for(example_inputs: Sequence[Any], updates: Updates, trains: bool) -> Check | None:
    """Gives the check for such calls, if the graph needs one."""
    watched = [(k, k in updates.positions) for k, x in enumerate(example_inputs) if torch.is_tensor(x)]
    return (
        _Check(example_inputs, watched, updates, trains) if updates.positions and len(watched) > 1 else None
    )


class _Check:
    def __init__(
        self, inputs: Sequence[Any], watched: list[tuple[int, bool]], updates: Updates, trains: bool
    ):
        self._watched = watched
        paired = {k for pair in self._find_overlaps(tuple(inputs)) for k in pair}
        # The arguments, by storage, whose places in that storage the trace relies on.
        involved = updates.positions if updates.merges_arguments else paired
        self._groups = _groups_with(inputs, involved)
        # A trace that merges arguments does so again on each call, by storage and not by overlap.
        self._merged = updates.positions if updates.merges_arguments else None
        self._group_of = {k: number for number, group in enumerate(self._groups) for k in group}
        self._places = [places(inputs, group) for group in self._groups]
        # These are updated after the forward pass has saved its tensors. That gives every other view of their
        # storage a new version, even one that they do not overlap, and autograd would then refuse it.
        self._late = {k for k in updates.positions if trains and inputs[k].requires_grad} - paired
        # For arguments that are views of no tensor, AOTAutograd makes up a base, and traces it at a wrong
        # size.
        self._is_traced_right = not updates.merges_arguments or all(
            any(view_base(inputs[k]) is not None for k in group) for group in self._groups
        )

    @functools.cached_property
    def _find_overlaps(self) -> Callable[[tuple[Any, ...]], list[tuple[int, int]]]:
        return OverlapFinder(LIBRARY, self._watched, _address_ranges).find

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_find_overlaps"}

    def __call__(self, inputs: Any) -> bool:
        late, group_of = self._late, self._group_of
        may_share = late and any(shares_storage(inputs[k]) for k in late)
        if may_share and _groups_with(inputs, late):
            return True
        if self._merged and _groups_with(inputs, self._merged) != self._groups:
            return True
        pairs = self._find_overlaps(inputs)
        if not (pairs or group_of):
            return False
        is_known = self._is_traced_right and all(
            a in group_of and group_of[a] == group_of.get(b) for a, b in pairs
        )
        return not is_known or [places(inputs, group) for group in self._groups] != self._places


def storage_groups(inputs: Sequence[Any]) -> list[list[int]]:
    """Gives the positions of the arguments that share a storage with another, by storage."""
    sharers: dict[int | None, list[int]] = {}
    for k, value in enumerate(inputs):
        sharers.setdefault(storage_key(value), []).append(k)
    return [group for key, group in sharers.items() if key is not None and len(group) > 1]


def _groups_with(inputs: Sequence[Any], positions: Set[int]) -> list[list[int]]:
    return [group for group in storage_groups(inputs) if not positions.isdisjoint(group)]


def places(inputs: Sequence[Any], group: list[int]) -> list[object] | None:
    """Gives each argument's offset and the layout of its base, or None unless they share one storage."""
    if len({storage_key(inputs[k]) for k in group}) > 1:
        return None
    bases = [view_base(inputs[k]) for k in group]
    layouts = [None if x is None else (x.dtype, x.shape, x.stride(), x.storage_offset()) for x in bases]
    return [*(inputs[k].storage_offset() for k in group), *layouts]


def _address_ranges(tensor: Any) -> list[tuple[int, int]]:
    """Serves the tensors that the finder cannot read itself: complex and lazy ones, and subclasses."""
    return [
        (x.data_ptr(), x.data_ptr() + (last_offset(x.shape, x.stride()) + 1) * x.element_size())
        for x in inner_tensors(tensor)
        if x.numel() > 0 and x.data_ptr() != 0
    ]
