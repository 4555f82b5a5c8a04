"""Cuts a thread's run into *steps* that may write: single instructions, and calls of built-ins.

A trace hook sees the instructions and a profile hook the built-ins. Each of their events ends the present
step, and may start another. The hooks of a debugger, a profiler or a coverage tool get their events as ever.
"""

from __future__ import annotations

import collections
import dis
import enum
import functools
import re
import sys
from collections.abc import Callable, Container, Iterable, Iterator
from itertools import chain, repeat
from types import CodeType, FrameType
from typing import Any

from .edits import Place
from .readings import Reading
from .scope import ARRAY_LIBRARIES, package_of

_STORING = re.compile(r"(STORE|DELETE)_(?!FAST).*|INPLACE_.*")
_CALLING = re.compile(r"CALL(_KW|_METHOD|_FUNCTION.*)?|FOR_ITER|LIST_EXTEND|SET_UPDATE|UNPACK_.*")
_SETTERS = frozenset("__setattr__ __delattr__ __setitem__ __delitem__".split())
CONTAINERS = (list, dict, set, bytearray, collections.deque)
_WRITING_MODULES = frozenset("builtins _bisect _collections _functools _heapq _operator".split())
_NEVER_WRITING = frozenset(
    "print input open __import__ len isinstance getattr hasattr get items keys values".split()
)
# These do the tracing. Of their code, only that of PyTorch's stateful objects writes to the user's state.
_TRACING_PACKAGES = ARRAY_LIBRARIES | {"sympy", "mpmath", "opt_einsum"}
STATEFUL = ("torch.nn.modules", "torch.nn.utils", "torch.optim", "torch.distributions", "torch.utils.hooks")
_CALLING_A_MODULE = frozenset("_wrapped_call_impl _call_impl __getattr__ forward".split())

Target = tuple[int, Any]  # the id of the nest that a step is meant to change, and the key or None
_Hook = Callable[[FrameType, str, Any], Any]


class Step(enum.Enum):
    """Whether another thread can run during one."""

    ATOMIC = enum.auto()
    UNKNOWN = enum.auto()  # compiled code of which nothing is known
    LOOKUP = enum.auto()  # is atomic, and writes only to a defaultdict


class Steps:
    """Calls `start` and `end` around each step that may write to these places. `codes` are the user's."""

    def __init__(
        self,
        places: list[Place],
        codes: Container[int],
        start: Callable[[Step, FrameType, str], Iterable[Any]],
        end: Callable[[Reading, FrameType, str], None],
    ) -> None:
        self.before: Reading = []  # what `start` gave, listed as the very last thing before the step
        self.pending: list[Iterator[Any]] = []  # the reading to make at the next event, which `end` gets
        self._codes, self._start, self._end = codes, start, end
        self._nests = {id(x) for nest, _ in places for x in (nest, getattr(nest, "__dict__", nest))}
        self._has_defaultdict = any(isinstance(nest, collections.defaultdict) for nest, _ in places)
        self._frames: dict[FrameType, Step | None] = {}  # those that are followed, with their present steps
        self._receivers: dict[FrameType, int] = {}  # the id of the nest whose method each frame is calling
        self._tracer = _reading_first(functools.partial(self._on_event, self._trace), self.pending)
        self._profiler = _reading_first(functools.partial(self._on_event, self._profile), self.pending)
        self._their_tracer: Any = None
        self._their_profiler: Any = None
        self._their_frame_tracers: dict[FrameType, Any] = {}
        self._may_profile = False

    def install(self) -> None:
        """Sets the hooks."""
        sys._getframe().f_trace_opcodes = True  # Python 3.12 gives such events only if that was set before
        sys._getframe().f_trace_opcodes = False
        self._their_tracer, self._their_profiler = sys.gettrace(), sys.getprofile()
        self._may_profile = self._their_profiler is None or callable(self._their_profiler)  # not one in C
        sys.settrace(self._tracer)
        if self._may_profile:
            sys.setprofile(self._profiler)

    def uninstall(self) -> bool:
        """Puts the earlier hooks back. Tells whether ours were still set, as `breakpoint()` replaces them."""
        if sys.getprofile() is self._profiler:
            sys.setprofile(self._their_profiler)
        if was_set := sys.gettrace() is self._tracer:
            sys.settrace(self._their_tracer)
        return was_set

    def clear(self) -> None:
        """Lets go of the frames and the state."""
        for held in (self.before, self.pending, self._frames, self._receivers, self._their_frame_tracers):
            held.clear()

    def target_in(self, frame: FrameType) -> Target | None:
        """A container's method is meant for that container, and a step of `__setattr__` for its arguments."""
        if frame in self._receivers:
            return self._receivers[frame], None
        if frame.f_code.co_name not in _SETTERS or frame.f_code.co_argcount < 2:
            return None
        nest, key = map(frame.f_locals.get, frame.f_code.co_varnames[:2])
        return (id(nest), key) if type(key) in (str, int) else None

    def _on_event(self, handle: _Hook, reading: Reading, frame: FrameType, event: str, arg: Any) -> Any:
        self._end(reading, frame, event)
        result, step = handle(frame, event, arg)
        if step is not None and (step is not Step.LOOKUP or self._has_defaultdict):
            before = self._start(step, (frame.f_back or frame) if event == "return" else frame, event)
            self.before = [*before]  # no call may follow, not even `list`: another thread may run after one
        return result

    def _trace(self, frame: FrameType, event: str, arg: Any) -> tuple[Any, Step | None]:
        if event == "opcode" and frame in self._frames:
            step = self._frames[frame] = _steps_in(frame.f_code).get(frame.f_lasti)
            return self._tracer, step
        theirs = self._their_tracer if event == "call" else self._their_frame_tracers.pop(frame, None)
        if theirs is not None:
            theirs = theirs(frame, event, arg) or (None if event == "call" else theirs)
            if sys.gettrace() is not self._tracer:  # it has installed itself again, or has stopped
                self._their_tracer = sys.gettrace()
                sys.settrace(self._tracer)
        if event == "call" and self._may_write(frame):
            self._frames[frame] = None
            frame.f_trace, frame.f_trace_opcodes = self._tracer, True
        if frame not in self._frames:
            return theirs, None
        if event == "return":
            del self._frames[frame]
            frame.f_trace, frame.f_trace_opcodes = theirs, False  # a generator may go on later
            return theirs, None if self._may_profile else self._step_around(frame)
        self._their_frame_tracers[frame] = theirs
        return self._tracer, None

    def _profile(self, frame: FrameType, event: str, arg: Any) -> tuple[None, Step | None]:
        if self._their_profiler is not None:
            self._their_profiler(frame, event, arg)
        if event in ("call", "return"):
            return None, self._step_around(frame) if event == "return" else None
        step = None
        if event != "c_call":
            self._receivers.pop(frame, None)
        elif (receiver := id(getattr(arg, "__self__", None))) in self._nests:
            step, self._receivers[frame] = _step_of(arg), receiver
        elif frame in self._frames and arg.__name__ != "append":  # which changes only its own list
            step = _step_of(arg)
        if frame in self._frames:
            self._frames[frame] = step
        return None, step

    def _step_around(self, frame: FrameType) -> Step | None:
        """Gives the step that goes on when this frame returns, as a sort does after its key."""
        return frame.f_back and self._frames.get(frame.f_back)

    def _may_write(self, frame: FrameType) -> bool:
        code, module = frame.f_code, str(frame.f_globals.get("__name__", "builtins"))
        if id(code) in self._codes or code is followed.__code__:
            return True
        if module.startswith("torch.nn.modules") and code.co_name in _CALLING_A_MODULE:
            return False
        if package_of(module) in _TRACING_PACKAGES:
            return module.startswith(STATEFUL)
        return package_of(module) not in sys.stdlib_module_names or frame.f_back in self._frames


def followed(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls the function from a frame that is followed, since it may be a built-in that has none."""
    return function(*args, **kwargs)


def _reading_first(handle: Callable[..., Any], pending: list[Iterator[Any]]) -> _Hook:
    """Gives a hook that calls `handle(reading, frame, event, arg)`.

    Another thread may run as soon as Python code starts. So built-ins make the pending reading before that,
    when Python looks up the hook's `__call__`.
    """
    readings = map(list, map(chain.from_iterable, repeat(pending)))
    handlers = map(functools.partial, repeat(handle), readings)
    hook: _Hook = type("Hook", (), {"__call__": property(functools.partial(next, handlers))})()
    return hook


def _step_of(built_in: Any) -> Step | None:
    """The other built-ins of Python and of the array libraries write to no container, and many wait."""
    owner = getattr(built_in, "__self__", None)
    package = package_of(getattr(built_in, "__module__", None) or type(owner).__module__)
    if issubclass(type(owner), CONTAINERS) or package in _WRITING_MODULES:
        return None if built_in.__name__ in _NEVER_WRITING else Step.ATOMIC
    return None if package in sys.stdlib_module_names or package in _TRACING_PACKAGES else Step.UNKNOWN


@functools.lru_cache(maxsize=1024)
def _steps_in(code: CodeType) -> dict[int, Step | None]:
    """Gives the step at each offset. A call is unknown until it turns out to be of Python or a built-in."""
    steps: dict[int, Step | None] = {}
    step = None
    for use in reversed(list(dis.get_instructions(code))):
        if _STORING.fullmatch(use.opname) or (use.opname == "BINARY_OP" and use.argrepr.endswith("=")):
            step = Step.ATOMIC
        elif use.opname == "BINARY_SUBSCR":
            step = Step.LOOKUP
        elif use.opname != "EXTENDED_ARG":  # which may get the event of the instruction after it
            step = Step.UNKNOWN if _CALLING.fullmatch(use.opname) else None
        steps[use.offset] = step
    return steps
