"""Finds the user's own line beneath the frames of libraries."""

import linecache
import os
import sys
import threading
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import NamedTuple

_LIBRARIES = frozenset(
    """fusewright nvfuser torch functorch numpy scipy cupy cupyx jax contextlib functools threading runpy
    concurrent""".split()
)


def printable(text: str) -> str:
    """Spells out control characters, and bytes of a path that are no text, as escapes."""
    return "".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in text)


class Line(NamedTuple):
    """A line of a program. It prints as `file.py:12`."""

    path: str
    number: int

    def __str__(self) -> str:
        return f"{printable(os.path.basename(self.path))}:{self.number}"

    @property
    def code(self) -> str:
        """The text of the line, or nothing if its file cannot be read."""
        return printable(linecache.getline(self.path, self.number).strip())


def caller() -> Line:
    """Gives the innermost line that is the user's."""
    # Autograd runs a GPU's backward pass on a thread of its own, while the main one waits in `backward`.
    line = _first_of_user(traceback.walk_stack(sys._getframe())) or _first_of_user(
        traceback.walk_stack(sys._current_frames().get(threading.main_thread().ident or 0, sys._getframe()))
    )
    return line or Line("<unknown>", 0)


def line_of(error: BaseException) -> Line | None:
    """Gives the innermost line of the user's through which an error has passed."""
    return _first_of_user(reversed(list(traceback.walk_tb(error.__traceback__))))


def _first_of_user(frames: Iterable[tuple[FrameType, int]]) -> Line | None:
    for frame, number in frames:
        name = frame.f_globals.get("__name__") or "torch"  # generated code has none
        if str(name).partition(".")[0] not in _LIBRARIES:
            return Line(frame.f_code.co_filename, number)
    return None
