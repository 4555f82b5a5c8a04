"""Tells the traced function's changes of its state from those of other threads, as they happen.

Hooks on the tracing thread read the state just before and just after each *step*: an instruction, or a call
of a built-in, that may write. What changes within a step is the function's, and all else another thread's.
That holds because Python changes threads only in Python code, around a call, and in C code that lets it. The
two readings are made by built-ins alone, and a step ends where Python code or any other built-in begins.
Where that leaves room for another thread, the system's count of context switches tells whether one has run.
"""

from __future__ import annotations

import collections
import dis
import enum
import functools
import inspect
import operator
import re
import resource
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, repeat
from types import CodeType, FrameType
from typing import Any, NamedTuple

from .._callers import Line, caller
from .edits import Place, changed_keys, differ
from .nests import MISSING, Items, splice
from .scope import ARRAY_LIBRARIES, Scope, package_of

_STORING = re.compile(r"(STORE|DELETE)_(?!FAST).*|INPLACE_.*")
_CALLING = re.compile(r"CALL(_KW|_METHOD|_FUNCTION.*)?|FOR_ITER|LIST_EXTEND|SET_UPDATE|UNPACK_.*")
_SETTERS = frozenset("__setattr__ __delattr__ __setitem__ __delitem__".split())
_RESUMES = inspect.CO_GENERATOR | inspect.CO_COROUTINE
_CONTAINERS = (list, dict, set, bytearray, collections.deque)
_WRITING_MODULES = frozenset("builtins _bisect _collections _functools _heapq _operator".split())
_NEVER_WRITING = frozenset(
    "print input open __import__ len isinstance getattr hasattr get items keys values".split()
)
# These do the tracing. Of their code, only that of PyTorch's stateful objects writes to the user's state.
_MACHINERY = ARRAY_LIBRARIES | {"sympy", "mpmath", "opt_einsum"}
_STATEFUL = ("torch.nn.modules", "torch.nn.utils", "torch.optim", "torch.distributions", "torch.utils.hooks")
_ONLY_READING = frozenset("_wrapped_call_impl _call_impl __getattr__ forward".split())  # of torch.nn.modules
_BRIEF = 200e-6  # seconds. Longer compiled code may have let another thread run on another core.
_PAUSE = 20  # after a reading, for how many times its duration those that may be left out are
_call = getattr(operator, "call", operator.methodcaller("__call__"))  # Python 3.10 lacks the first

# A moment, the views' lengths, their items, what each reader gave, and another moment.
_Reading = list[Any]
_Moment = tuple[float, Any]  # the time, and this thread's use of resources
_usage = functools.partial(resource.getrusage, resource.RUSAGE_THREAD)
_Hook = Callable[[FrameType, str, Any], Any]


class _Step(enum.Enum):
    ALONE = enum.auto()  # no other thread runs during it
    UNKNOWN = enum.auto()  # compiled code of which nothing is known
    LOOKUP = enum.auto()  # is alone, and writes only to such as a defaultdict


class Change(NamedTuple):
    """What happened to one place."""

    place: int  # its position
    before: Items
    after: Items


class Write(NamedTuple):
    """What changed during one step."""

    changes: list[Change]
    line: Line
    is_sure: bool  # that it is the function's
    target: tuple[int, Any] | None = None  # the id of the nest that the step is for, and its key or None


class Authorship:
    """Follows these places from now on."""

    def __init__(self, places: list[Place], scope: Scope) -> None:
        self.writes: list[Write] = []
        self._foreign: set[tuple[int, Any]] = set()  # the items that have changed between steps
        self._codes, self._places = scope.codes, list(places)
        self._sights = [place.kind.sight(place.nest) for place in places]
        self._views = [view for sight in self._sights for view in sight.views]
        self._readers = [reader for sight in self._sights for reader in sight.readers]
        nests = [place.nest for place in places]
        self._holders = {id(x) for nest in nests for x in (nest, getattr(nest, "__dict__", nest))}
        self._has_defaults = any(isinstance(nest, collections.defaultdict) for nest in nests)
        self._last, self._before = list(self._reading()), list[Any]()
        self._step = _Step.ALONE
        self._owners: dict[FrameType, int] = {}  # the id of `self` in the built-in that each frame is calling
        self._where: tuple[FrameType, int, int] | None = None  # that step's frame, offset and line
        # By code and offset: whether a call has only ever led straight to Python code or to a built-in.
        self._is_plain_call: dict[tuple[int, int], bool] = {}
        self._is_unread = False  # whether the last event started such a call, with no reading
        self._pending: list[Iterator[Any]] = []  # the reading that will end the present step
        self._steps: dict[FrameType, _Step | None] = {}  # of each frame that is followed: the one it is in
        self._tracer = _reading_first(functools.partial(self._on_event, self._trace), self._pending)
        self._profiler = _reading_first(functools.partial(self._on_event, self._profile), self._pending)
        # The hooks of a debugger, a profiler or a coverage tool, which get their events as ever.
        self._their_tracer: Any = None
        self._their_profiler: Any = None
        self._their_frame_tracers: dict[FrameType, Any] = {}
        self._may_profile = False

    def run(self, function: Callable[..., Any], args: Iterable[Any], kwargs: dict[str, Any]) -> Any:
        """Calls the function, and notes its writes."""
        sys._getframe().f_trace_opcodes = True  # Python 3.12 gives such events only if that was set before
        sys._getframe().f_trace_opcodes = False
        self._install()
        try:
            return _called(function, args, kwargs)
        finally:
            has_seen_all = sys.gettrace() is self._tracer
            self._uninstall()
            if not has_seen_all and (changes := self._changes_until(list(self._reading()))):
                self.writes.append(Write(changes, caller(), is_sure=False))  # as after `breakpoint()`

    def unfollowed(self, function: Callable[..., Any], *args: Any) -> Any:
        """Calls a function that runs none of the user's code. The hooks would make it ten times as slow."""
        if sys.gettrace() is not self._tracer:
            return function(*args)
        self._uninstall()
        try:
            return function(*args)
        finally:
            self._install()

    def _install(self) -> None:
        self._their_tracer, self._their_profiler = sys.gettrace(), sys.getprofile()
        self._may_profile = self._their_profiler is None or callable(self._their_profiler)  # not one in C
        sys.settrace(self._tracer)
        if self._may_profile:
            sys.setprofile(self._profiler)

    def _uninstall(self) -> None:
        if sys.getprofile() is self._profiler:
            sys.setprofile(self._their_profiler)
        if sys.gettrace() is self._tracer:
            sys.settrace(self._their_tracer)

    def finish(self) -> bool:
        """Lets go of the state. Tells whether another thread has changed it, or may have."""
        self._note_foreign(list(self._reading()))
        self._where = None
        for held in (self._sights, self._views, self._readers, self._pending, self._last, self._before):
            held.clear()
        self._steps.clear()
        self._owners.clear()
        own = self._items_of(change for write in self.writes if write.is_sure for change in write.changes)
        self.writes = [write if write.is_sure else self._judged(write, own) for write in self.writes]
        self._places.clear()
        return bool(self._foreign) or not all(write.is_sure for write in self.writes)

    def _judged(self, write: Write, own: set[tuple[int, Any]]) -> Write:
        """Another thread may have run during this step.

        An item that only others have been seen to change is theirs. One that they have not been seen to
        change is the function's, if the step is for it.
        """
        changes, is_sure = [], True
        for change in write.changes:
            k, before, after = change
            items, nest = self._items_of([change]), id(self._places[k].nest)
            theirs = (items & self._foreign) - own - ({(k, None)} if write.target == (nest, None) else set())
            if rest := items - theirs:
                changes.append(Change(k, before | {key: after.get(key, MISSING) for _, key in theirs}, after))
                is_sure &= all(write.target in ((nest, None), (nest, key)) for _, key in rest)
                is_sure &= rest.isdisjoint(self._foreign)
        return Write(changes, write.line, is_sure)

    def _items_of(self, changes: Iterable[Change]) -> set[tuple[int, Any]]:
        """A sequence counts as one item."""
        return {
            (k, key)
            for k, before, after in changes
            for key in (
                [None] if self._places[k].kind.assign is splice else changed_keys(before, after) or [None]
            )
        }

    def _reading(self) -> Iterator[Any]:
        """Gives an iterator that runs no Python code."""
        start, end = (
            zip(iter(time.perf_counter, None), map(_call, [_usage]), strict=False) for _ in range(2)
        )
        of_views = [map(len, self._views), chain.from_iterable(filter(None, self._views))]
        return chain(start, map(list, chain(of_views, map(_call, self._readers))), end)

    def _changes_until(self, reading: _Reading) -> list[Change]:
        old, self._last = self._last, reading
        is_same = old[1] == reading[1] and list(map(len, old[3:-1])) == list(map(len, reading[3:-1]))
        if is_same and all(map(operator.is_, *(chain.from_iterable(x[2:-1]) for x in (old, reading)))):
            return []
        changes = []
        pairs = zip(self._sights, self._by_sight(old), self._by_sight(reading), strict=True)
        for k, (sight, first, second) in enumerate(pairs):
            is_same = all(
                len(a) == len(b) and all(map(operator.is_, a, b)) for a, b in zip(first, second, strict=True)
            )
            if not is_same and differ(before := sight.items(*first), after := sight.items(*second)):
                changes.append(Change(k, before, after))
        return changes

    def _by_sight(self, reading: _Reading) -> Iterator[list[list[Any]]]:
        lengths, items, read = iter(reading[1]), iter(reading[2]), iter(reading[3:-1])
        for sight in self._sights:
            yield [
                *(list(islice(items, next(lengths))) for _ in sight.views),
                *islice(read, len(sight.readers)),
            ]

    def _note_foreign(self, reading: _Reading) -> None:
        self._foreign |= self._items_of(self._changes_until(reading))

    def _on_event(self, handle: Any, reading: _Reading, frame: FrameType, event: str, arg: Any) -> Any:
        """Each event ends the present step, and may start another."""
        if reading or self._is_unread:
            self._end_step(reading, event, frame.f_code)
        result, step = handle(frame, event, arg)
        if step is None or (step is _Step.LOOKUP and not self._has_defaults):
            return result
        frame = (frame.f_back or frame) if event == "return" else frame
        self._step, self._where = step, (frame, frame.f_lasti, frame.f_lineno)
        if step is _Step.UNKNOWN and event != "c_call" and self._may_leave_unread(frame):
            self._is_unread = event == "opcode"
            return result
        self._before, self._pending[:] = [], [self._reading()]
        if step is _Step.UNKNOWN:  # a thread that has asked for its turn during the reading gets it here
            self._before = list(self._reading())
            if _is_unbroken(self._before[-1], (time.perf_counter(), _usage())):
                return result
            self._before = []
        self._before = [*self._reading()]  # `list` is a call, after which another thread may run
        return result

    def _may_leave_unread(self, frame: FrameType) -> bool:
        """Two readings for each call would take too long in a large model."""
        start, end = self._last[0][0], self._last[-1][0]
        is_plain = self._is_plain_call.get((id(frame.f_code), frame.f_lasti), False)
        return is_plain and time.perf_counter() - end < _PAUSE * (end - start)

    def _end_step(self, reading: _Reading, event: str, code: CodeType) -> None:
        assert self._where is not None
        (frame, offset, number), self._is_unread = self._where, False
        is_plain_call = event == "c_call" or (event == "call" and not code.co_flags & _RESUMES)
        if not reading and is_plain_call:
            return
        if reading:
            self._note_foreign(self._before)
        changes, site = self._changes_until(reading or list(self._reading())), (id(frame.f_code), offset)
        self._is_plain_call[site] = self._is_plain_call.get(site, is_plain_call) and not changes
        if changes:
            is_alone = self._step is not _Step.UNKNOWN and event != "call"  # which may come after a switch
            is_sure = bool(reading) and (is_alone or _is_unbroken(self._before[-1], reading[0]))
            line = Line(frame.f_code.co_filename, number) if id(frame.f_code) in self._codes else caller()
            self.writes.append(Write(changes, line, is_sure, self._target_in(frame)))

    def _target_in(self, frame: FrameType) -> tuple[int, Any] | None:
        """A container's method is for it, and a call in such as `__setattr__` for what that is given."""
        if frame in self._owners:
            return self._owners[frame], None
        if frame.f_code.co_name not in _SETTERS or frame.f_code.co_argcount < 2:
            return None
        nest, key = map(frame.f_locals.get, frame.f_code.co_varnames[:2])
        return (id(nest), key) if type(key) in (str, int) else None

    def _trace(self, frame: FrameType, event: str, arg: Any) -> tuple[Any, _Step | None]:
        if event == "opcode" and frame in self._steps:
            step = self._steps[frame] = _steps_in(frame.f_code).get(frame.f_lasti)
            return self._tracer, step
        theirs = self._their_tracer if event == "call" else self._their_frame_tracers.pop(frame, None)
        if theirs is not None:
            theirs = theirs(frame, event, arg) or (None if event == "call" else theirs)
            if sys.gettrace() is not self._tracer:  # it has installed itself again, or has stopped
                self._their_tracer = sys.gettrace()
                sys.settrace(self._tracer)
        if event == "call" and self._may_write(frame):
            self._steps[frame] = None
            frame.f_trace, frame.f_trace_opcodes = self._tracer, True
        if frame not in self._steps:
            return theirs, None
        if event == "return":
            del self._steps[frame]
            frame.f_trace, frame.f_trace_opcodes = theirs, False  # a generator may go on later
            return theirs, None if self._may_profile else self._step_around(frame)
        self._their_frame_tracers[frame] = theirs
        return self._tracer, None

    def _profile(self, frame: FrameType, event: str, arg: Any) -> tuple[None, _Step | None]:
        if self._their_profiler is not None:
            self._their_profiler(frame, event, arg)
        if event == "return":
            return None, self._step_around(frame)
        if event == "call":
            return None, None
        if event != "c_call":
            self._owners.pop(frame, None)
        step, owner = None, id(getattr(arg, "__self__", None))
        if event == "c_call" and owner in self._holders:
            step, self._owners[frame] = _step_of(arg), owner
        elif event == "c_call" and frame in self._steps and arg.__name__ != "append":
            step = _step_of(arg)
        if frame in self._steps:
            self._steps[frame] = step
        return None, step

    def _step_around(self, frame: FrameType) -> _Step | None:
        """Gives the step that goes on when this frame returns, as a sort does after its key."""
        return frame.f_back and self._steps.get(frame.f_back)

    def _may_write(self, frame: FrameType) -> bool:
        code, module = frame.f_code, str(frame.f_globals.get("__name__", "builtins"))
        if id(code) in self._codes or code is _called.__code__:
            return True
        if package_of(module) in _MACHINERY:
            is_reading = module.startswith(_STATEFUL[0]) and code.co_name in _ONLY_READING
            return module.startswith(_STATEFUL) and not is_reading
        return package_of(module) not in sys.stdlib_module_names or frame.f_back in self._steps


def _called(function: Callable[..., Any], args: Iterable[Any], kwargs: dict[str, Any]) -> Any:
    """Is a frame to follow even if the function is a built-in."""
    return function(*args, **kwargs)


def _reading_first(handle: Callable[..., Any], pending: list[Iterator[Any]]) -> _Hook:
    """Gives a hook that lists what is pending before any Python code runs, and passes that to `handle`."""
    readings = map(list, map(chain.from_iterable, repeat(pending)))
    handlers = map(functools.partial, repeat(handle), readings)
    hook: _Hook = type("Hook", (), {"__call__": property(functools.partial(next, handlers))})()
    return hook


def _is_unbroken(start: _Moment, end: _Moment) -> bool:
    """A thread that hands over to another loses its core, unless it goes on computing in C."""
    switches = operator.attrgetter("ru_nvcsw", "ru_nivcsw")
    return switches(start[1]) == switches(end[1]) and end[0] - start[0] < _BRIEF


def _step_of(built_in: Any) -> _Step | None:
    """The other built-ins of Python and of the array libraries write to no container, and many wait."""
    owner = getattr(built_in, "__self__", None)
    package = package_of(getattr(built_in, "__module__", None) or type(owner).__module__)
    if issubclass(type(owner), _CONTAINERS) or package in _WRITING_MODULES:
        return None if built_in.__name__ in _NEVER_WRITING else _Step.ALONE
    return None if package in sys.stdlib_module_names or package in _MACHINERY else _Step.UNKNOWN


@functools.lru_cache(maxsize=1024)
def _steps_in(code: CodeType) -> dict[int, _Step | None]:
    """Gives the step at each offset. A call is unknown until it turns out to be of Python or a built-in."""
    steps: dict[int, _Step | None] = {}
    step = None
    for use in reversed(list(dis.get_instructions(code))):
        if _STORING.fullmatch(use.opname) or (use.opname == "BINARY_OP" and use.argrepr.endswith("=")):
            step = _Step.ALONE
        elif use.opname == "BINARY_SUBSCR":
            step = _Step.LOOKUP
        elif use.opname != "EXTENDED_ARG":  # which may get the event of the instruction after it
            step = _Step.UNKNOWN if _CALLING.fullmatch(use.opname) else None
        steps[use.offset] = step
    return steps
