"""What all front ends share: the trace in progress, and the ways in which tracing can stop."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, NoReturn

from .._callers import Line, caller

if TYPE_CHECKING:
    from .frontend import Frontend


class Untraceable(TypeError):
    """The function did something that no trace can repeat."""


class Mismatch(Exception):
    """A trace does not hold for this call. It has had no effect yet."""


class NotFusible(BaseException):
    """The call must run the plain function. The message is the name under which that is counted.

    It is no Exception, so that it passes the handlers of the traced function and of its libraries.
    """


class NotThisTime(NotFusible):
    """As NotFusible, for a reason that lies in this call's values. The next call may be traced."""


class _InProgress:
    """Tracing puts stand-ins in the function's globals and closures, so only one thread traces at a time."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.thread: int | None = None
        self.frontend: Frontend | None = None


IN_PROGRESS = _InProgress()


def active() -> Frontend | None:
    """Gives the front end with which this thread is tracing, if it is."""
    return IN_PROGRESS.frontend if IN_PROGRESS.thread == threading.get_ident() else None


@contextlib.contextmanager
def activated(frontend: Frontend) -> Iterator[None]:
    """Marks this thread, which holds the lock, as tracing."""
    IN_PROGRESS.frontend, IN_PROGRESS.thread = frontend, threading.get_ident()
    try:
        yield
    finally:
        IN_PROGRESS.frontend = IN_PROGRESS.thread = None


def refuse(problem: str, advice: str, line: Line | None = None) -> NoReturn:
    """Raises an error that quotes the user's line. The trace fails even if the function catches it."""
    line = line or caller()
    quoted = f"\n    {line.code}" if line.code else ""
    error = Untraceable(f"{line.path}:{line.number}: {problem}{quoted}\n{advice}")
    if (frontend := active()) is not None:
        frontend.refusal = error
    raise error


def refuse_value(line: Line | None = None) -> NoReturn:
    """Refuses to let Python see an array's values."""
    refuse(
        "cannot branch on a traced array, or take its values: they are known only when the kernels run",
        "Choose with `where`, combine conditions with &, | and ~, and use the array library's functions.",
        line,
    )
