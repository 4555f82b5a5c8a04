"""Tells whether other threads may have run the user's code."""

from __future__ import annotations

import sys
import threading
from types import FrameType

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
