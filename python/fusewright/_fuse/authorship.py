"""Tells the traced function's changes of its state from those of other threads.

A change of a place that the function cannot write is another thread's. The other places are read just before
and just after each of the function's steps. What changes within a step is the function's, and all else is
another thread's. That holds because Python changes threads only in Python code, around a call, and in C code
that lets it. Where a step leaves room for another thread, the count of context switches tells if one ran.

Steps are seen through hooks, which make tracing several times as slow. So there are none where every risk is
remote, and the author of a change then stays unknown.
"""

from __future__ import annotations

import inspect
import sys
import sysconfig
from collections.abc import Callable, Container, Iterable
from itertools import compress
from types import FrameType
from typing import Any, NamedTuple

from .._callers import Line, caller
from .edits import Change, Place, changed_keys
from .nests import MISSING, splice
from .readings import Reader, Reading, now, ran_alone
from .steps import Step, Steps, Target, followed
from .writable import Risk

# All this rests on the names of Python's instructions, and on where it changes threads.
_IS_KNOWN_PYTHON = sys.version_info < (3, 14) and not sysconfig.get_config_var("Py_GIL_DISABLED")
_RESUMES = inspect.CO_GENERATOR | inspect.CO_COROUTINE
_REST = 20  # after a reading, plain calls go unread for this many times its duration
_READ_PER_OPERATION = 64  # items, on average, of the places that the function cannot write
_Item = tuple[int, Any]  # the id of a place, and a key or None


class Write(NamedTuple):
    """What changed during one step."""

    changes: list[Change]
    line: Line
    is_sure: bool  # that it is the function's
    target: Target | None = None


class _Started(NamedTuple):
    step: Step
    frame: FrameType
    site: tuple[int, int]  # the id of the code, and the offset
    line: int


class Authorship:
    """Watches these places from now on. `codes` are the user's."""

    def __init__(self, places: list[Place], risk_of: Callable[[Place], Risk], codes: Container[int]) -> None:
        risks = [risk_of(place) if _IS_KNOWN_PYTHON else Risk.REMOTE for place in places]
        writable = list(compress(places, risks))
        others = [place for place, risk in zip(places, risks, strict=True) if not risk]
        self.writes: list[Write] = []
        self._codes = codes
        self._writable, self._others = Reader(writable), Reader(others)
        self._steps = Steps(writable, codes, self._start_step, self._end_step)
        self._uses_hooks = Risk.REAL in risks
        self._foreign: set[_Item] = set()  # that other threads have changed
        self._started: _Started | None = None
        # By site: whether a call has only ever led straight to Python code or to a built-in.
        self._is_plain_call: dict[tuple[int, int], bool] = {}
        self._operations, self._period = 0, 1 + self._others.size() // _READ_PER_OPERATION

    def run(self, function: Callable[..., Any], args: Iterable[Any], kwargs: dict[str, Any]) -> Any:
        """Calls the function, and notes its writes."""
        if self._uses_hooks:
            self._steps.install()
        try:
            return followed(function, *args, **kwargs)
        finally:
            has_seen_all = self._steps.uninstall()
            if not has_seen_all and (changes := self._writable.changes()):
                self.writes.append(Write(changes, caller(), is_sure=False))

    def operate(self, operation: Callable[[], Any], is_plain: Callable[[], bool]) -> Any:
        """Calls an array operation. A plain one runs none of the user's code, and so without hooks."""
        had_hooks = self._uses_hooks and self._steps.uninstall()
        try:
            self._operations += 1
            if self._operations % self._period == 0:  # another thread may set a value only for a while
                self._foreign |= _items_of(self._others.changes())
            if had_hooks and not is_plain():
                self._steps.install()
                had_hooks = False
            return operation()
        finally:
            if had_hooks:
                self._steps.install()

    def finish(self) -> bool:
        """Lets go of the state. Tells whether another thread has changed it, or may have."""
        self._foreign |= _items_of(self._writable.changes() + self._others.changes())
        self._started = None
        for held in (self._writable, self._others, self._steps):
            held.clear()
        own = _items_of(change for write in self.writes if write.is_sure for change in write.changes)
        self.writes = [write if write.is_sure else self._judged(write, own) for write in self.writes]
        return bool(self._foreign) or not all(write.is_sure for write in self.writes)

    def _start_step(self, step: Step, frame: FrameType, event: str) -> Iterable[Any]:
        """Gives the reading before the step, or nothing if it goes unread."""
        site = (id(frame.f_code), frame.f_lasti)
        self._started = _Started(step, frame, site, frame.f_lineno)
        is_plain_call = step is Step.UNKNOWN and event != "c_call" and self._is_plain_call.get(site)
        if is_plain_call and not self._writable.has_rested(_REST):  # two readings for each are too slow
            self._started = self._started if event == "opcode" else None
            return ()
        self._steps.pending[:] = [self._writable.reading()]
        if step is Step.UNKNOWN:  # a thread that has asked for its turn during the reading gets it here
            before = list(self._writable.reading())
            if ran_alone(before[-1], now()):
                return before
        return self._writable.reading()

    def _end_step(self, after: Reading, frame: FrameType, event: str) -> None:
        started, self._started = self._started, None
        is_plain_call = event == "c_call" or (event == "call" and not frame.f_code.co_flags & _RESUMES)
        if started is None or (is_plain_call and not after):
            return
        if after:
            self._foreign |= _items_of(self._writable.changes(self._steps.before))
        changes, code = self._writable.changes(after), started.frame.f_code
        was_plain = self._is_plain_call.get(started.site, is_plain_call)
        self._is_plain_call[started.site] = was_plain and not changes
        if changes:
            is_atomic = started.step is not Step.UNKNOWN and event != "call"  # which may come after a switch
            is_sure = bool(after) and (is_atomic or ran_alone(self._steps.before[-1], after[0]))
            line = Line(code.co_filename, started.line) if id(code) in self._codes else caller()
            self.writes.append(Write(changes, line, is_sure, self._steps.target_in(started.frame)))

    def _judged(self, write: Write, own: set[_Item]) -> Write:
        """Sorts the changes of a step during which another thread may have run.

        An item that only other threads have been seen to change is theirs. One that they have not been seen
        to change is the function's, if the step was meant for it.
        """
        changes, is_sure = [], True
        for change in write.changes:
            place, before, after = change
            items, whole = _items_of([change]), (id(place.nest), None)
            theirs = (items & self._foreign) - own - ({(id(place), None)} if write.target == whole else set())
            if rest := items - theirs:
                kept = {key: after.get(key, MISSING) for _, key in theirs}
                changes.append(Change(place, before | kept, after))
                is_sure &= all(write.target in (whole, (id(place.nest), key)) for _, key in rest)
                is_sure &= rest.isdisjoint(self._foreign)
        return Write(changes, write.line, is_sure)


def _items_of(changes: Iterable[Change]) -> set[_Item]:
    """A sequence counts as one item, and so does the order of a dict."""
    items: set[_Item] = set()
    for place, before, after in changes:
        keys = [] if place.kind.assign is splice else changed_keys(before, after)
        items.update((id(place), key) for key in keys or [None])
    return items
