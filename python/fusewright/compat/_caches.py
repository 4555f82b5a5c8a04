"""nvFuser's caches, through which equal definitions share their plans and kernels."""

from __future__ import annotations

import dataclasses
import functools
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from .. import _core
from .._definition.definition import FusionDefinition
from .._definition.handles import Value
from ._errors import FusionTypeError, raises_runtime_errors

_MAX_FUSIONS = 16384


@dataclasses.dataclass
class _Entry:
    id: int
    lines: tuple[str, ...]  # the script from which `FusionDefinition(id)` rebuilds it
    executors: dict[Any, _core.Executor] = dataclasses.field(default_factory=dict)


class Fusion:
    """A definition's recorded operations. Those of equal definitions are equal."""

    def __init__(self, fd: Any) -> None:
        self._fd = fd
        self.print_math = fd.fusion_ir

    def __str__(self) -> str:
        return str(self.print_math())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fusion) and self._fd._recording.fusion == other._fd._recording.fusion

    def __hash__(self) -> int:
        return hash(self._fd._recording.fusion)

    def inputs(self) -> list[Value]:
        """Gives the inputs, in order."""
        return [self._fd._recording.handles[name] for name in self._fd._recording.boundary.input_names]

    def outputs(self) -> list[Value]:
        """Gives the tensors that `execute` returns."""
        return list(self._fd._recording.outputs)


class FusionExecutorCache:
    """Runs a fusion, and has its kernels and plans."""

    def __init__(self, fusion: Fusion, fusion_id: int = 0) -> None:
        if not isinstance(fusion, Fusion):
            raise FusionTypeError(f"fusion must be a definition's `fusion`, but is {fusion!r}")
        self._fd = fd = fusion._fd
        self.get_cuda_kernel, self.get_scheduled_ir = fd.cuda_code_for, fd.scheduled_fusion_ir_for
        self.get_most_recent_scheduled_ir = fd.last_scheduled_fusion_ir

    def fusion(self) -> Fusion:
        """Gives the fusion."""
        return Fusion(self._fd)

    def execute(self, inputs: Sequence[Any], device: object = None, **options: Any) -> Any:
        """Runs it."""
        return self._fd.execute(inputs, device=device, **options)

    @raises_runtime_errors
    def is_compiled(self, inputs: Sequence[Any], device: object = None) -> bool:
        """Tells whether a call on these inputs would find its plan and kernels ready."""
        return bool(self._fd._complete().is_prepared(self._fd._fusion_inputs(inputs), device))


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

    def cache_compile(self, fusion: Fusion) -> FusionExecutorCache:
        """Gives what runs a fusion: that of an earlier equal one, if it is still kept."""
        fresh = FusionExecutorCache(fusion)
        kept: FusionExecutorCache = self._find(fusion._fd, fresh)
        return kept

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
            cache = self.cache_compile(Fusion(fd))
            cache._fd.fec = cache
            return cache._fd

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

    def cache_compile(self, fusion: Fusion) -> FusionExecutorCache:
        """Every definition is in this cache already."""
        return FusionExecutorCache(fusion)

    def _entry(self, fd: FusionDefinition) -> _Entry:
        entry: _Entry = self._find(fd, _Entry(self._misses, tuple(fd._recording.lines)))
        return entry

    def _lines(self, id: int) -> tuple[str, ...]:
        for entry in self._entries.values():
            if entry.id == id:
                return tuple(entry.lines)
        raise ValueError(f"id must be that of a definition in the FusionCache, but is {id!r}")
