"""nvFuser's caches, through which equal definitions share their plans and kernels."""

from __future__ import annotations

import dataclasses
import functools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, ClassVar

from .. import _core
from .._definition.definition import FusionDefinition

_MAX_FUSIONS = 16384


@dataclasses.dataclass
class _Entry:
    id: int
    lines: tuple[str, ...]  # the script from which `FusionDefinition(id)` rebuilds it
    executors: dict[Any, _core.Executor] = dataclasses.field(default_factory=dict)


class LRUCache:
    """Keeps the `max_fusions` definitions that were used last."""

    def __init__(self, max_fusions: int = _MAX_FUSIONS) -> None:
        if not isinstance(max_fusions, int) or max_fusions < 1:
            raise ValueError(f"max_fusions must be an int of 1 or more, but is {max_fusions!r}")
        self._max_fusions = max_fusions
        self._entries: OrderedDict[_core.Fusion, Any] = OrderedDict()
        self._lookups = self._misses = 0

    def num_fusions(self) -> int:
        """Gives the number of definitions kept."""
        return len(self._entries)

    def stats(self) -> str:
        """Describes the use of the cache."""
        return f"{self.num_fusions()} fusions, {self._lookups} lookups, {self._lookups - self._misses} hits"

    def _find(self, fd: FusionDefinition, fresh: Any) -> Any:
        """Gives what is kept for an equal definition, or else keeps `fresh`."""
        key = fd._recording.fusion.copy()
        self._lookups += 1
        self._misses += key not in self._entries
        self._entries[key] = found = self._entries.pop(key, fresh)
        if len(self._entries) > self._max_fusions:
            self._entries.popitem(last=False)
        return found


class LruFusionCache(LRUCache):
    """Decorates a function that makes a definition, so that it gives an earlier equal one instead."""

    def __call__(self, define: Callable[..., FusionDefinition]) -> Callable[..., Any]:
        """Gives the function, with this cache's `stats` and `num_fusions` as attributes."""

        @functools.wraps(define)
        def cached(*args: Any, **kwargs: Any) -> Any:
            fd = define(*args, **kwargs)
            if not isinstance(fd, FusionDefinition):
                raise TypeError(f"{define.__name__} must return a FusionDefinition, but returned {fd!r}")
            return self._find(fd, fd)

        vars(cached).update(stats=self.stats, num_fusions=self.num_fusions)
        return cached


class FusionCache(LRUCache):
    """The process's cache, which also numbers the definitions."""

    _instance: ClassVar[FusionCache | None] = None

    @classmethod
    def get(cls, max_fusions: int = _MAX_FUSIONS) -> FusionCache:
        """Gives the cache. `max_fusions` counts only if that makes it."""
        if cls._instance is None:
            cls._instance = cls(max_fusions)
        return cls._instance

    @classmethod
    def reset(cls) -> None:
        """Forgets every definition. Those that exist still run."""
        if cls._instance is not None:
            cls._instance._entries.clear()
            cls._instance._lookups = cls._instance._misses = 0

    def _entry(self, fd: FusionDefinition) -> _Entry:
        entry: _Entry = self._find(fd, _Entry(self._misses, tuple(fd._recording.lines)))
        return entry

    def _lines(self, id: int) -> tuple[str, ...]:
        for entry in self._entries.values():
            if entry.id == id:
                return tuple(entry.lines)
        raise ValueError(f"id must be that of a definition in the FusionCache, but is {id!r}")
