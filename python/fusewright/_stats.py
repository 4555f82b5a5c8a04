"""This process's counts."""

import threading
from typing import TypedDict

from . import _core
from ._core import count_fallback as count_fallback

_replays = 0
_lock = threading.Lock()


class Stats(TypedDict):
    """A snapshot of the counts."""

    compiled: int
    disk_hits: int
    launches: int
    replays: int
    fallbacks: dict[str, int]


def stats() -> Stats:
    """Returns a snapshot of this process's counts.

    `compiled` counts the kernels that were compiled, `disk_hits` those that the disk cache had, and
    `launches` the runs of generated kernels, simulated ones too. `fallbacks` maps the name of each
    operator that was left to PyTorch to its number of calls. `replays` counts the replays of CUDA
    graphs, whose kernels and operators count only when they are recorded.
    """
    compiled, disk_hits, launches = _core.counts()
    fallbacks = {operator: count for operator, count in _core.call_counts().items() if count}
    return Stats(
        compiled=compiled, disk_hits=disk_hits, launches=launches, replays=_replays, fallbacks=fallbacks
    )


def count_replay() -> None:
    """Records one replay of a CUDA graph."""
    global _replays
    with _lock:
        _replays += 1
