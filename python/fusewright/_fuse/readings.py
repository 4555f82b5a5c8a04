"""Reads the state at one instant. Only built-ins run during a reading, so no other thread does."""

from __future__ import annotations

import functools
import operator
import resource
import time
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from .edits import Change, Place, differ

# A moment, the lengths of the views, their items, what each reader gave, and another moment. It is a plain
# list, because making anything else would run Python code.
Reading = list[Any]
Moment = tuple[float, Any]  # the time, and this thread's use of resources
_BRIEF = 200e-6  # seconds. Longer compiled code may have let another thread run on another core.
_usage = functools.partial(resource.getrusage, resource.RUSAGE_THREAD)
_call = getattr(operator, "call", operator.methodcaller("__call__"))  # Python 3.10 lacks the first


def now() -> Moment:
    """Gives the present moment."""
    return time.perf_counter(), _usage()


def ran_alone(start: Moment, end: Moment) -> bool:
    """A thread that hands over to another loses its core, unless it goes on computing in C."""
    switches = operator.attrgetter("ru_nvcsw", "ru_nivcsw")
    return switches(start[1]) == switches(end[1]) and end[0] - start[0] < _BRIEF


def _are_same(first: list[list[Any]], second: list[list[Any]]) -> bool:
    """Compares the lists' items by identity."""
    items = chain.from_iterable(first), chain.from_iterable(second)
    return list(map(len, first)) == list(map(len, second)) and all(map(operator.is_, *items))


class Reader:
    """Reads these places, and tells how each reading differs from the last."""

    def __init__(self, places: list[Place]) -> None:
        self._sights = [(place, place.kind.sight(place.nest)) for place in places]
        self._views = [view for _, sight in self._sights for view in sight.views]
        self._readers = [reader for _, sight in self._sights for reader in sight.readers]
        self._last = list(self.reading())

    def reading(self) -> Iterator[Any]:
        """Gives an iterator whose list is a reading of that later instant."""
        start, end = (
            zip(iter(time.perf_counter, None), map(_call, [_usage]), strict=False) for _ in range(2)
        )
        of_views = [map(len, self._views), chain.from_iterable(filter(None, self._views))]
        return chain(start, map(list, chain(of_views, map(_call, self._readers))), end)

    def size(self) -> int:
        """Counts the lists and items in a reading."""
        return sum(map(len, self._last[1:-1]))

    def has_rested(self, factor: float) -> bool:
        """Tells whether the time since the last reading is that many times its duration."""
        start, end = self._last[0][0], self._last[-1][0]
        return bool(time.perf_counter() - end >= factor * (end - start))

    def changes(self, reading: Reading | None = None) -> list[Change]:
        """Gives what has changed from the last reading to this one, or to now."""
        old, new = self._last, reading or list(self.reading())
        self._last = new
        if old[1] == new[1] and _are_same(old[2:-1], new[2:-1]):
            return []
        found = (
            Change(place, sight.items(*first), sight.items(*second))
            for (place, sight), first, second in zip(self._sights, *map(self._split, (old, new)), strict=True)
            if not _are_same(first, second)
        )
        return [change for change in found if differ(change.before, change.after)]

    def clear(self) -> None:
        """Lets go of the state."""
        for held in (self._sights, self._views, self._readers, self._last):
            held.clear()

    def _split(self, reading: Reading) -> Iterator[list[list[Any]]]:
        """Gives the lists of each place in turn."""
        lengths, items, read = iter(reading[1]), iter(reading[2]), iter(reading[3:-1])
        for _, sight in self._sights:
            of_views = [list(islice(items, next(lengths))) for _ in sight.views]
            yield [*of_views, *islice(read, len(sight.readers))]
