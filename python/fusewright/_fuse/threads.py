"""What tracing must know of other threads, and how it keeps out of their way."""

from __future__ import annotations

import contextlib
import sys
import threading
import warnings
from collections.abc import Iterator
from types import FrameType
from typing import Any

# A thread that is still in the same call of one of these has run nothing else meanwhile.
_WAITS = {("threading", "wait"), ("threading", "_wait_for_tstate_lock"), ("selectors", "select")}


def _innermost_frames() -> dict[int, FrameType]:
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return frames


class OtherThreads:
    """Where they were when this was made. Most processes have some that only wait."""

    def __init__(self) -> None:
        self._start = _innermost_frames()
        self.exist = bool(self._start)

    def may_have_run(self) -> bool:
        """Is False only if each has waited ever since."""
        calls = {(frame.f_globals.get("__name__"), frame.f_code.co_name) for frame in self._start.values()}
        return self.exist and (not calls <= _WAITS or _innermost_frames() != self._start)


@contextlib.contextmanager
def silenced_warnings() -> Iterator[list[type]]:
    """Ignores this thread's warnings, and lists their categories.

    `warnings.catch_warnings` would take those of other threads too, and undo their changes of the filters.
    """
    caught: list[type] = []
    threads = {threading.get_ident()}

    class Matching(type):
        def __subclasscheck__(cls, category: type) -> bool:
            if threading.get_ident() in threads:
                caught.append(category)
            return threading.get_ident() in threads

    own: Any = Matching("OfThisThread", (Warning,), {})
    filters: Any = warnings.filters
    warnings.simplefilter("ignore", own)
    try:
        yield caught
    finally:
        threads.clear()  # another thread may have copied the filters
        with contextlib.suppress(ValueError):
            filters.remove(("ignore", None, own, None, 0))
