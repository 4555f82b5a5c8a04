"""Sees each first call of a fusion with a new layout: shows its progress, logs it, and tells observers."""

import contextlib
import contextvars
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, TextIO, TypeAlias

from . import _core
from ._callers import Line, caller

# The ordinal of a GPU, "CPU executor", "evaluator" or "simulator".
Place: TypeAlias = int | str
# Gives the plan for a target or, without one, that which runs. It is valid only while its receiver runs.
Planner: TypeAlias = Callable[[str | None], _core.Plan]

LOG = logging.getLogger("fusewright")
# While observers run for a graph of torch.compile: what the graph is, and where its primitives come from.
ORIGIN: contextvars.ContextVar["Origin | None"] = contextvars.ContextVar("origin", default=None)
OBSERVERS: list[Callable[[Planner, Place], None]] = []

_QUIET_SECONDS = 1.0
_REFRESH_SECONDS = 0.2
_ERASE_LINE = "\r\x1b[K"
_terminal = threading.Lock()


class Origin(NamedTuple):
    """The place of a fusion in the user's model."""

    role: str  # such as "forward pass"
    # From the position of a primitive to its module and its line.
    source_of: Callable[[int], tuple[str | None, Line | None]]


def watch(prepare: Callable[[], None], plan: Planner, place: Place) -> None:
    """Calls `prepare`, which plans and compiles. python/extension/executor.cpp calls it."""
    start, (compiled, disk_hits, _) = time.perf_counter(), _core.counts()
    with progress():
        prepare()
    if LOG.isEnabledFor(logging.INFO):
        now = _core.counts()
        LOG.info(
            "%s: prepared for %s in %.0f ms; kernels compiled: %d, read from disk: %d",
            caller(),
            place_name(place),
            (time.perf_counter() - start) * 1e3,
            now[0] - compiled,
            now[1] - disk_hits,
        )
        if place not in ("CPU executor", "evaluator") and LOG.isEnabledFor(logging.DEBUG):
            LOG.debug("%s", str(plan(None)).rstrip())
    for observer in OBSERVERS:
        observer(plan, place)


def place_name(place: Place) -> str:
    """Gives words such as "cuda:0" or "the simulator"."""
    return f"cuda:{place}" if isinstance(place, int) else f"the {place}"


def is_terminal(stream: TextIO | None) -> bool:
    """Tells whether the stream can redraw a line."""
    try:
        return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"
    except (AttributeError, ValueError):  # replaced by something plainer, or closed
        return False


def has_colour(stream: TextIO | None) -> bool:
    """Tells whether the stream is a terminal whose user has not turned colours off."""
    return is_terminal(stream) and not os.environ.get("NO_COLOR")


@contextlib.contextmanager
def progress(describe: Callable[[], str] | None = None) -> Iterator[None]:
    """Keeps a line on the terminal up to date while a long block runs, and then erases it."""
    stream = sys.stderr
    if not is_terminal(stream) or not _terminal.acquire(blocking=False):
        yield
        return
    finished = threading.Event()
    painter = threading.Thread(target=_paint, args=(stream, describe or _segments(), finished), daemon=True)
    try:
        painter.start()
        yield
    finally:
        finished.set()
        _terminal.release()
        if painter.is_alive():
            painter.join()


def _segments() -> Callable[[], str]:
    ready_before, wanted_before = _core.segment_counts()

    def describe() -> str:
        ready, wanted = _core.segment_counts()
        total = wanted - wanted_before
        if total == 0:
            return "choosing kernels"
        return f"compiling kernels, {min(ready - ready_before, total)} of {total} done"

    return describe


def _paint(stream: TextIO, describe: Callable[[], str], finished: threading.Event) -> None:
    start = time.perf_counter()
    if finished.wait(_QUIET_SECONDS):
        return
    with contextlib.suppress(OSError, ValueError):  # the terminal has gone
        while not finished.is_set():
            seconds = time.perf_counter() - start
            print(f"{_ERASE_LINE}fusewright: {describe()} ({seconds:.0f} s)", end="", file=stream, flush=True)
            finished.wait(_REFRESH_SECONDS)
        print(_ERASE_LINE, end="", file=stream, flush=True)
