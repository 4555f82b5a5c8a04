"""What a traced function sees in place of a module, or of something that answers differently each time."""

from __future__ import annotations

import io
import types
from collections.abc import Callable, Iterator
from typing import Any

from .scope import Scope
from .tracing import NotFusible, active, refuse

# Where chance and clocks live. A trace would keep the first answer for good.
_UNSTEADY_MODULES = ("random", "_random", "secrets", "time", "numpy.random", "cupy.random")


class StandIn:
    """Passes everything on to an object, but for what a subclass changes."""

    __slots__ = ("_original", "_wrap")

    def __init__(self, original: Any, wrap: Callable[[Any], Any] = lambda value: value) -> None:
        self._original = original
        self._wrap = wrap

    def __getattr__(self, name: str) -> Any:
        return self._wrap(getattr(self._original, name))

    def __eq__(self, other: object) -> bool:
        return bool(self._original == original_of(other))

    def __hash__(self) -> int:
        return hash(self._original)

    def __repr__(self) -> str:
        return repr(self._original)


def original_of(value: Any) -> Any:
    """Undoes any `StandIn`."""
    return value._original if issubclass(type(value), StandIn) else value


class Cached(StandIn):
    """Stands for a function under `functools.cache`, whose result is state: it may change between calls."""

    __slots__ = ("_ask",)

    def __init__(self, function: Any, ask: Callable[..., Any]) -> None:
        super().__init__(function)
        self._ask = ask

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Works as ever for other threads."""
        return self._ask(self._original, args, kwargs) if active() else self._original(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)


class _Unsteady(StandIn):
    """Works as ever for other threads."""

    __slots__ = ()

    def _check(self) -> Any:
        if active() is not None:
            name = getattr(self._original, "__name__", type(self._original).__name__)
            refuse(
                f"`{name}` gives something else on each call, and a trace would repeat its first answer",
                "Call it outside the fused function, and pass the result in.",
            )
        return self._original

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        is_seeded = _makes_generators(self._original) and args and type(args[0]) is int
        return (self._original if is_seeded else self._check())(*args, **kwargs)

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(original_of(value), self._original)

    def __iter__(self) -> Any:
        return self._check()

    def __next__(self) -> Any:
        return next(self._check())


def _makes_generators(value: Any) -> bool:
    names = ("default_rng", "Random", "RandomState", "SeedSequence", "MT19937", "PCG64", "Philox", "SFC64")
    return getattr(value, "__name__", "") in names


def _is_within(name: object, modules: tuple[str, ...]) -> bool:
    return any(name == module or str(name).startswith(f"{module}.") for module in modules)


def _is_unsteady(value: Any) -> bool:
    if issubclass(type(value), type):
        return (_makes_generators(value) or value.__name__ == "SystemRandom") and _is_within(
            value.__module__, _UNSTEADY_MODULES
        )
    if issubclass(type(value), io.IOBase):
        return False
    owner = getattr(value, "__self__", None) if callable(value) else None
    homes = [
        type(value).__module__,
        type(owner).__module__,
        getattr(value, "__module__", None) if callable(value) else None,
    ]
    return issubclass(type(value), Iterator) or any(_is_within(home, _UNSTEADY_MODULES) for home in homes)


def guard_against_chance(value: Any, scope: Scope) -> Any:
    """Gives the value, or a stand-in that refuses to draw random numbers or to read a clock."""

    def guard(member: Any) -> Any:
        return guard_against_chance(member, scope)

    if not issubclass(type(value), types.ModuleType):
        return _Unsteady(value, guard) if _is_unsteady(value) else value
    leads_there = value.__name__ in ("numpy", "cupy") and "random" in scope.names
    if leads_there or _is_within(value.__name__, _UNSTEADY_MODULES):
        return scope.stand_ins.setdefault(("guard", id(value)), StandIn(value, guard))
    return value


def check_steady(scope: Scope, library: str) -> None:
    """Gives up on code that may use chance or a clock by a way that no stand-in is on."""
    names = scope.names
    found = names & {"rvs", "manual_seed", "set_rng_state", "fork_rng", "urandom", "uuid4"}
    found |= names & {"owndata", "setflags", "writeable"}  # which the arrays of later calls would not show
    found |= names & {"Thread", "ThreadPool", "ThreadPoolExecutor"}  # whose writes would pass for foreign
    if names & {"datetime", "date"}:
        found |= names & {"now", "utcnow", "today"}
    if "torch" in names and library != "torch":
        found |= names & {"rand", "randn", "randint", "randperm", "bernoulli", "multinomial"}
    if found:
        raise NotFusible(f"function that uses `{min(found)}`")
