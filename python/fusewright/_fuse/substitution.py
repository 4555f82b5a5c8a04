"""Runs a function with stand-ins wherever it may find an array or a float, and records what it leaves behind.

Stand-ins go into the very lists, dicts, objects, closures and globals that the function reaches. Afterwards
each gets its contents back, and any change is recorded as a write that every call repeats.
"""

from __future__ import annotations

import builtins
import contextlib
import copy
import functools
import inspect
import re
import sys
import threading
import types
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple, NoReturn

from .._callers import Line
from . import nests
from .authorship import Authorship, Write
from .edits import Change, Place, changed_keys, differ, edits_between, is_same, repeating, undo
from .frontend import Call, Frontend, Origin
from .modules import Cached, StandIn, original_of
from .nests import MISSING, Items, Kind, Role, attributes, new_tuple, splice
from .numbers import Number
from .recording import Recording, unfused
from .scope import CACHED, VARIABLE, Scope, referents_of
from .tracing import Mismatch, NotFusible, NotThisTime, activated, active, refuse
from .writable import Writable

_MOST_ANSWERS = 32  # each costs a partial trace, and some time in every call
_NESTS = (Role.MUTABLE, Role.IMMUTABLE)
DISTURBED = "function whose state another thread changed while it was traced"
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_OF_IDENTITY = (Role.ARRAY, Role.TENSOR, Role.MUTABLE)
_TEXT_OF_A_STAND_IN = re.compile(r"Traced\(|FunctionalTensor\(|FakeTensor\(|JitTracer[(<]|Traced<")


def first_line(function: Any) -> Line | None:
    """Gives the line of the `def`, for a problem that has no line of its own."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code and Line(code.co_filename, code.co_firstlineno)


def positional_names(function: Callable[..., Any], count: int) -> list[str]:
    """Gives a name for each of the first arguments."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # a built-in may have no signature
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    return (names + [f"{rest}[{k}]" for k in range(count - len(names))])[:count]


def origins_of(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], scope: Scope) -> list[Origin]:
    """Says where each node of a call is. Raises for a call that no key can describe."""
    found: list[Origin] = []
    seen: dict[int, object] = {}

    def visit(value: Any, name: str, parameter: str | None) -> None:
        kind = scope.kind_of(value)
        if kind.role is Role.FIXED or id(value) in seen:
            return
        if kind.role is not Role.IMMUTABLE:
            found.append(Origin(name, parameter))
        if kind.role not in (Role.NUMBER, Role.IMMUTABLE):
            seen[id(value)] = value
        for key, item in kind.items(value).items() if kind.role in _NESTS else ():
            if isinstance(value, dict | set) and scope.kind_of(key).role in _OF_IDENTITY:
                raise NotFusible(f"function whose {name} has arrays or objects as its keys")
            if isinstance(value, tuple | list | dict):
                visit(item, f"{name}[{key!r}]", parameter)
            else:
                visit(item, str(key) if type(value) is types.FunctionType else f"{name}.{key}", None)

    visit(function, getattr(function, "__name__", "self"), None)
    for name, arg in zip(positional_names(function, len(args)), args, strict=True):
        visit(arg, name, name.partition("[")[0])
    found.append(Origin("kwargs", None))
    for name, arg in kwargs.items():
        visit(arg, *((name, name) if type(name) is str else (f"cached[{name}]", None)))
    for variable in scope.variables:
        visit(variable.get(), variable.name, None)
    seen.clear()  # `visit` refers to itself, and so would hold the arrays for long
    return found


def contents_of(nodes: list[Any], scope: Scope) -> dict[int, list[Items]]:
    """Gives `Call.contents`."""
    kinds = [*((x, scope.kind_of(x)) for x in nodes), *((x, VARIABLE) for x in scope.variables)]
    mutable = ((x, kind.parts or [kind]) for x, kind in kinds if kind.role is Role.MUTABLE)
    return {id(x): [part.items(x) for part in parts] for x, parts in mutable}


def record(frontend: Frontend, stand_ins: Mapping[int, Any]) -> Recording:
    """Runs the function once. `stand_ins` has one for each of the call's traced arrays, by slot."""
    frontend.recording = Recording(len(frontend.call.nodes))
    substitution = _Substitution(frontend, stand_ins)
    with activated(frontend), _importing_stand_ins(frontend):
        try:
            function, args, kwargs = substitution.enter()
            substitution.answers = [x for key, x in kwargs.items() if type(key) is int]
            result = substitution.run(function, args, {k: x for k, x in kwargs.items() if type(k) is not int})
            if frontend.refusal is not None:
                raise frontend.refusal
            frontend.recording.returned = substitution.slot_of(result)
            substitution.record_writes()
        finally:
            substitution.leave()
    return frontend.recording


class Unanswered(BaseException):
    """Stops tracing at a call of a cached function. It holds a trace that only makes that call."""


class Answer(NamedTuple):
    """What such a trace gives in place of the fused function's result.

    The call then starts again with the value among its keyword arguments, under an int. So it is checked and
    substituted like any argument.
    """

    value: Any


def _answer(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Answer:
    try:
        return Answer(function(*args, **kwargs))
    except Exception:
        raise NotFusible("function that calls a cached one, which failed") from None


@contextlib.contextmanager
def _importing_stand_ins(frontend: Frontend) -> Iterator[None]:
    """An import inside the function gives what a global would. For all other code it is as ever."""
    scope, original = frontend.call.scope, builtins.__import__

    def importing(*args: Any, **kwargs: Any) -> Any:
        module = original(*args, **kwargs)
        is_traced = active() is frontend and id(sys._getframe(1).f_code) in scope.codes
        return frontend.wrapped(module) if is_traced else module

    if scope.imports:
        builtins.__import__ = importing
    try:
        yield
    finally:
        if builtins.__import__ is importing:  # or else another thread has put its own hook around it
            builtins.__import__ = original


class _TypeOfType(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        frontend = active()
        return frontend.class_of(args[0]) if frontend and len(args) == 1 else type(*args, **kwargs)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, type)


class _Type(metaclass=_TypeOfType):
    """Stands for `type`, which would show a stand-in's own."""


class _Question(StandIn):
    """Stands for `hasattr` or `isinstance`, which would answer for a stand-in."""

    def __call__(self, value: Any, about: Any, /) -> Any:
        frontend = active()
        return self._original(frontend.model_of(value) if frontend else value, about)


_BUILT_INS = {"type": _Type, "hasattr": _Question(hasattr), "isinstance": _Question(isinstance)}


def _expect_contents(array: Any, contents: bytes) -> None:
    if array.tobytes() != contents:
        raise Mismatch


def _replace(place: Place, items: Items) -> None:
    """Sets the items at these keys, which the place has."""
    is_sequence = place.kind.assign is splice
    place.apply([(slice(key, key + 1), (x,)) if is_sequence else (key, x) for key, x in items.items()])


class _Substitution:
    def __init__(self, frontend: Frontend, stand_ins: Mapping[int, Any]) -> None:
        self._frontend = frontend
        self._call: Call = frontend.call
        self._recording = frontend.recording
        self._stand_ins = stand_ins
        self._floats = set(self._call.floats)
        self._count = 0  # of the nodes so far
        self._seen: dict[int, Any] = {}  # by the id of a node: what stands for it
        self._slots: dict[int, tuple[int, object]] = {}  # by id: its slot, and itself, which keeps the id
        self._places: list[Place] = []
        self._wanted: list[tuple[Items, Items]] = []  # of each place: its items, and their stand-ins
        self._placed: list[Items] = []  # what each holds when the function starts
        self._originals: dict[int, tuple[Any, Any]] = {}  # by id: a stand-in in a place, and what it replaces
        self._reached: list[Any] = []  # every value, as often as it is met
        self._constants: list[tuple[int, bytes]] = []
        self.answers: list[Any] = []  # what cached functions gave, in the order of their first calls
        self._questions: dict[Hashable, int] = {}

    def enter(self) -> list[Any]:
        roots = [self._visit(root) for root in self._call.roots]
        for variable in self._call.scope.variables:
            (old,) = self._call.contents[id(variable)]
            value = old[variable.name]
            new = _BUILT_INS.get(variable.name, value) if value is MISSING else self._visit(value)
            self._places.append(Place(variable, VARIABLE))
            self._wanted.append((old, {variable.name: new}))
        for place, (old, new) in zip(self._places, self._wanted, strict=True):
            self._put_stand_ins(place, old, new)
        authorship = self._authorship() if self._call.others.exist else None
        placed = [place.items() for place in self._places]
        if authorship and not all(map(self._is_as_read, placed, self._wanted)):
            authorship.finish()
            raise NotThisTime(DISTURBED)
        self._placed, self._frontend.authorship = placed, authorship
        return roots

    def _authorship(self) -> Authorship:
        scope, kwargs = self._call.scope, self._call.roots[2]
        places = [place for place in self._places if place.nest is not kwargs]  # the function gets a copy
        writable = Writable(scope, self._reached, has_unknown_code=self._frontend.calls_unseen_code)
        return Authorship(places, writable.risk_of, scope.codes)

    def run(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        authorship = self._frontend.authorship
        return authorship.run(function, args, kwargs) if authorship else function(*args, **kwargs)

    def leave(self) -> None:
        """Takes back the function's writes and the stand-ins, and keeps what other threads have written.

        Raises if they have written anything, since the function may have seen that.
        """
        authorship, self._frontend.authorship = self._frontend.authorship, None
        ends = (Change(x, placed, x.items()) for x, placed in zip(self._places, self._placed, strict=False))
        changes = [change for change in ends if differ(change.before, change.after)]
        try:
            if authorship and authorship.finish() and self._call.others.may_have_run():
                self._give_up(authorship.writes)
            if not undo(changes):
                self._refuse_sharing(first_line(self._call.roots[0]))
        finally:
            for place in self._places:
                found = ((key, self._originals.get(id(x))) for key, x in place.items().items())
                _replace(place, {key: pair[1] for key, pair in found if pair})
            writes = authorship.writes if authorship else []
            for held in (self._places, self._wanted, self._placed, self._originals, self._reached, writes):
                held.clear()

    def _put_stand_ins(self, place: Place, old: Items, new: Items) -> None:
        if keys := changed_keys(old, new):
            now = place.items()  # two closures may share a variable, and another thread may have set it
            keys = [key for key in keys if key in now and is_same(now[key], old[key])]
            self._originals |= {id(new[key]): (new[key], old[key]) for key in keys}
            _replace(place, {key: new[key] for key in keys})
            if place.kind.assign is nests.assign_item and type(place.nest) is not dict:
                now = place.items()  # a subclass may store something else than it is given
                self._originals |= {id(now[k]): (now[k], old[k]) for k in keys if isinstance(old[k], tuple)}

    def _is_as_read(self, placed: Items, wanted: tuple[Items, Items]) -> bool:
        """Tells whether a place held what the call's key says, when it got its stand-ins."""
        old, originals = wanted[0], self._originals
        return placed.keys() == old.keys() and all(
            is_same(originals[id(x)][1] if id(x) in originals else x, old[key]) for key, x in placed.items()
        )

    def _give_up(self, writes: list[Write]) -> NoReturn:
        stuck = [x.line for x in reversed(writes) if not (x.is_sure and undo(x.changes))]
        if stuck:  # the plain function would make that write a second time
            self._refuse_sharing(stuck[-1])
        raise NotThisTime(DISTURBED)

    def _refuse_sharing(self, line: Line | None) -> NoReturn:
        refuse(
            "a write during tracing cannot be told apart from another thread's",
            "Make the write outside the fused function, or hold a lock around the whole call.",
            line,
        )

    def _is_stand_in(self, value: Any) -> bool:
        return type(value) is Number or self._frontend.is_traced(value)

    def _visit(self, value: Any) -> Any:
        self._reached.append(value)
        if id(value) in self._seen:
            return self._seen[id(value)]
        kind = self._call.scope.kind_of(value)
        if type(value) is CACHED:
            return self._seen.setdefault(id(value), Cached(value, self._ask))
        if kind.role is Role.FIXED:
            return self._frontend.wrapped(value)
        if kind.role is Role.IMMUTABLE:
            wrapped = self._frontend.wrapped(value)  # a method of a random generator, for one
            old = kind.items(value)
            new = {key: self._visit(item) for key, item in old.items()}
            if type(value) is types.MethodType:  # which must get its very own `self`
                return new["__func__"].__get__(value.__self__) if type(value.__func__) is CACHED else wrapped
            return kind.stored(value, new) if wrapped is value and differ(new, old) else wrapped
        slot, self._count = self._count, self._count + 1
        if kind.role is Role.NUMBER:
            if slot in self._floats:
                return Number(self._recording, slot, value)
            self._recording.expect(slot, value)
            return value
        stand_in = self._stand_ins.get(slot, value)
        if type(value) is types.FunctionType:
            stand_in = self._frontend.wrapped(value)
        self._seen[id(value)], self._slots[id(stand_in)] = stand_in, (slot, stand_in)
        if kind.role is Role.MUTABLE:
            for part, old in zip(kind.parts or [kind], self._call.contents[id(value)], strict=True):
                new = {key: self._visit(item) for key, item in old.items()}
                self._places.append(Place(value, part))
                self._wanted.append((old, new))
        elif slot not in self._stand_ins:  # a NumPy array that another library takes as a constant
            self._constants.append((slot, value.tobytes()))
            self._recording.before(_expect_contents, slot, self._recording.constant(self._constants[-1][1]))
        return stand_in

    def _ask(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Stands for a call of a cached function. That runs outside the trace, or it would keep stand-ins."""
        given = (*args, *kwargs.values())
        question = (function, given, tuple(kwargs), tuple(x.__class__ for x in given))
        position = self._questions.setdefault(question, len(self._questions))
        if position < len(self.answers):
            return self.answers[position]
        recording = self._recording
        has_written = self.record_writes()
        recording.returned = recording.after(_answer, *map(self.slot_of, (function, args, kwargs)))
        if has_written or recording.results or position >= _MOST_ANSWERS:
            raise NotFusible("function that calls a cached one with arrays, after a write, or many times")
        trace = recording.finish(tuple, unfused("").plan, [], [], [], (None, tuple, []))  # of no kernel
        raise Unanswered(trace._replace(plan=lambda nodes, _: trace.run(nodes)))

    def record_writes(self) -> bool:
        """Adds a step for each write so far to a container or a variable. Tells whether there was one."""
        writes: list[tuple[Callable[..., Any], list[int]]] = []
        for slot, contents in self._constants:
            if self._call.nodes[slot].tobytes() != contents:
                self._refuse(f"writes to {self._call.origins[slot].name}, a NumPy array that is not traced")
        for place, placed in zip(self._places, self._placed, strict=True):
            if edits := edits_between(place.kind, placed, place.items()):
                slots = [self.slot_of(item) for _, item in edits]
                if place.kind is VARIABLE:
                    writes.append((place.nest.set, slots))
                else:
                    writes.append((repeating(place.kind, edits), [self._slot_of_nest(place.nest), *slots]))
        if writes and any(type(x) in _LOCKS for x in self._reached):  # which a trace would not hold
            raise NotFusible("function that writes to its state and reaches a lock")
        for write, slots in writes:
            self._recording.after(write, *slots)
        return bool(writes)

    def _slot_of_nest(self, nest: Any) -> int:
        return self._slots[id(self._seen[id(nest)])][0]

    def slot_of(self, value: Any) -> int:
        """Gives the slot in which each call finds what this value stands for."""
        if id(value) not in self._slots:
            self._slots[id(value)] = (-1, value)
            self._slots[id(value)] = (self._new_slot(value), value)
        if self._slots[id(value)][0] < 0:
            self._refuse(f"makes a {type(value).__name__} that contains itself")
        return self._slots[id(value)][0]

    def _new_slot(self, value: Any) -> int:
        recording = self._recording
        if type(value) is Number:
            value._owner()
            return value._slot
        if self._frontend.is_traced(value):
            slot = recording.constant()
            recording.results[slot] = value
            return slot
        value = self._frontend.plain(original_of(value))
        kind = self._call.scope.kind_of(value)
        if kind.role in (Role.ARRAY, Role.TENSOR):  # each call must get one of its own
            if type(value).__module__ != "numpy":
                raise NotFusible("function that gives an array of another library than its arguments'")
            return recording.after(functools.partial(copy.deepcopy, copy.deepcopy(value)))
        hides_stand_in = kind.role is Role.FIXED and any(map(self._is_stand_in, referents_of(value)))
        if hides_stand_in or (isinstance(value, tuple) and getattr(value, "__dict__", None)):
            raise NotFusible(f"function that gives a {type(value).__name__}, whose attributes are not seen")
        if kind.role not in _NESTS:
            if isinstance(value, Iterator) or (type(value) is str and _TEXT_OF_A_STAND_IN.search(value)):
                raise NotFusible("function that gives an iterator, or the text of an array")
            return recording.constant(value)
        if type(value) is types.BuiltinMethodType and value in kind.items(value):
            return recording.constant(value)
        if type(value) is types.FunctionType:
            if value.__closure__ and id(value.__code__) in self._call.scope.codes:
                self._refuse("gives a closure, which may hold traced values")
            return recording.constant(value)
        if kind.role is Role.MUTABLE and not type(value).__module__.startswith(("builtins", "collections")):
            return self._new_object(value)
        items = kind.items(value)
        slots = [self.slot_of(item) for item in items.values()]
        if type(value) is tuple:
            return recording.after(lambda *parts: parts, *slots)
        if isinstance(value, tuple):
            return recording.after(functools.partial(new_tuple, type(value)), *slots)
        return recording.after(_building(value, kind, list(items)), *slots)

    def _new_object(self, value: Any) -> int:
        """An object of the user's has attributes, and as a subclass of dict or list it has items too."""
        cls, everything = type(value), attributes(type(value), None)
        base = next(
            base for base in cls.__mro__ if type(vars(base).get("__new__")) is types.BuiltinFunctionType
        )
        slot = self._recording.after(functools.partial(base.__new__, cls))
        for part in [container, everything] if (container := nests.built_in_kind(value)) else [everything]:
            items = part.items(value)
            self._recording.after(_storing(part, list(items)), slot, *map(self.slot_of, items.values()))
        return slot

    def _refuse(self, problem: str) -> None:
        advice = "Return arrays and numbers, in tuples, lists, dicts or objects."
        refuse(f"the fused function {problem}", advice, first_line(self._call.roots[0]))


def _storing(kind: Kind, keys: list[Any]) -> Callable[..., Any]:
    return lambda nest, *items: kind.stored(nest, dict(zip(keys, items, strict=True)))


def _building(model: Any, kind: Kind, keys: list[Any]) -> Callable[..., Any]:
    """Gives what makes a container like this one, of other items."""
    empty = kind.stored(copy.copy(model), {}) if kind.role is Role.MUTABLE else None
    store = _storing(kind, keys)
    return lambda *items: store(copy.copy(empty), *items)
