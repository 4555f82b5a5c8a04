"""Changes a nest item by item, so that what another thread writes to its other items is kept."""

from __future__ import annotations

import difflib
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .nests import MISSING, Items, Kind, assign_item, splice

Edit = tuple[Any, Any]  # a key and an item, as `Kind.assign` takes them
_END = slice(sys.maxsize, sys.maxsize)


class Place(NamedTuple):
    """A mutable nest or a variable. A container with attributes is two of these."""

    nest: Any
    kind: Kind

    def items(self) -> Items:
        """Gives what it holds now."""
        return self.kind.items(self.nest)

    def apply(self, edits: list[Edit]) -> None:
        """Makes these edits, in order."""
        for key, item in edits:
            self.kind.assign(self.nest, key, item)


class Change(NamedTuple):
    """What happened to one place."""

    place: Place
    before: Items
    after: Items


def is_same(a: Any, b: Any) -> bool:
    """Compares by identity, but for floats, which a mapping may make anew on each reading."""
    return a is b or (type(a) is type(b) is float and repr(a) == repr(b))


def differ(a: Items, b: Items) -> bool:
    """Compares items by identity."""
    return list(a) != list(b) or not all(map(operator.is_, a.values(), b.values()))


def changed_keys(a: Items, b: Items) -> list[Any]:
    """Ignores order. A key that is absent has the item MISSING."""
    return [key for key in b | a if a.get(key, MISSING) is not b.get(key, MISSING)]


def edits_between(kind: Kind, before: Items, after: Items) -> list[Edit]:
    """Gives the edits that turn one into the other."""
    if not differ(before, after):
        return []
    if kind.assign is splice:
        return _splices(list(before.values()), list(after.values()))
    moved: list[Any] = []
    if kind.assign is assign_item:  # from the first key that is out of order, each must go to the end
        remaining = iter(before)
        moved = [key for key in after if key not in remaining]
    keys = set(moved)
    in_place = [(key, after.get(key, MISSING)) for key in changed_keys(before, after) if key not in keys]
    return in_place + [(key, MISSING) for key in moved if key in before] + [(k, after[k]) for k in moved]


def repeating(kind: Kind, edits: list[Edit]) -> Callable[..., None]:
    """Gives what makes these edits to another nest, with other items."""
    assign, keys = kind.assign, [key for key, _ in edits]

    def repeat(nest: Any, *items: Any) -> None:
        for key, item in zip(keys, items):  # noqa: B905  (strict is slow)
            assign(nest, key, item)

    return repeat


def undo(changes: list[Change]) -> bool:
    """Takes back these changes and no later one. Tells whether that was possible for all of them."""
    undone = [(change.place, *_undoing(*change)) for change in changes]
    for place, edits, _ in undone:
        place.apply(edits)
    return all(is_whole for *_, is_whole in undone)


def _undoing(place: Place, before: Items, after: Items) -> tuple[list[Edit], bool]:
    kind, now = place.kind, place.items()
    if not differ(now, after):
        return edits_between(kind, now, before), True
    if kind.assign is splice:
        merged = _without_change(*(list(x.values()) for x in (before, after, now)))
        return ([], False) if merged is None else (_splices(list(now.values()), merged), True)
    keys = changed_keys(before, after)
    intact = {
        key: before.get(key, MISSING) for key in keys if now.get(key, MISSING) is after.get(key, MISSING)
    }
    wanted = dict.fromkeys(before, MISSING) | now | intact
    edits = edits_between(kind, now, {key: x for key, x in wanted.items() if x is not MISSING})
    return edits, len(intact) == len(keys)


def _common_start(a: Sequence[Any], b: Sequence[Any]) -> int:
    return next((k for k, is_same in enumerate(map(operator.is_, a, b)) if not is_same), min(len(a), len(b)))


def _common_ends(a: list[Any], b: list[Any]) -> tuple[int, int]:
    start = _common_start(a, b)
    return start, _common_start(a[start:][::-1], b[start:][::-1])


def _splices(before: list[Any], after: list[Any]) -> list[Edit]:
    """Removals come first, since a deque may be full. What is appended follows any other thread's items."""
    start, end = _common_ends(before, after)
    old, new = before[start : len(before) - end], after[start : len(after) - end]
    matcher = difflib.SequenceMatcher(None, list(map(id, old)), list(map(id, new)))
    removals: list[Edit] = []
    additions: list[Edit] = []
    for tag, *bounds in matcher.get_opcodes():
        first, last, new_first, new_last = (start + bound for bound in bounds)
        items = tuple(after[new_first:new_last])
        if tag == "replace" and len(items) == last - first:
            removals.append((slice(first, last), items))
        elif tag != "equal":
            removals += [(slice(first, last), ())] if last > first else []
            additions += (
                [(_END if last == len(before) else slice(new_first, new_first), items)] if items else []
            )
    return removals[::-1] + additions


def _without_change(before: list[Any], after: list[Any], now: list[Any]) -> list[Any] | None:
    """Gives None unless the changed items can be found again: by their neighbours, or as the only such."""
    start, end = _common_ends(before, after)
    removed, added = before[start : len(before) - end], after[start : len(after) - end]
    found = [k for k, x in enumerate(now) if added and x is added[0]]
    if _common_start(now, after) >= start + len(added):
        position = start
    elif _common_start(now[::-1], after[::-1]) >= end + len(added):
        position = len(now) - end - len(added)
    elif len(found) == 1 and _common_start(now[found[0] :], added) == len(added):
        position = found[0]
    else:
        return None
    is_twin = position != start and added and any(x is added[0] for x in before)
    return None if is_twin else now[:position] + removed + now[position + len(added) :]
