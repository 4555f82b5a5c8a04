"""What `fuse` needs of an array library, and what it tells that library's front end of a call."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .authorship import Authorship
from .modules import guard_against_chance, original_of
from .nests import Items
from .numbers import Number, example, fixed
from .recording import Recording, Trace
from .scope import Scope, Variable
from .threads import OtherThreads
from .tracing import Untraceable


class Origin(NamedTuple):
    """Where a node of a call was found."""

    name: str  # such as `weights[0]` or `self.dt`
    parameter: str | None  # None for state: what is reached through an attribute, a closure or a global


class History:
    """Remembers values from trace to trace. One that has changed once is expected to change again."""

    def __init__(self) -> None:
        self._first: dict[object, str | None] = {}

    def varies(self, place: object, value: object) -> bool:
        """Notes the value, and tells whether this place has had another."""
        if self._first.setdefault(place, repr(value)) != repr(value):
            self._first[place] = None
        return self._first[place] is None


@dataclass
class Call:
    """A call for which there is no trace yet."""

    roots: tuple[Any, tuple[Any, ...], dict[str, Any]]  # the function, and its arguments
    scope: Scope
    nodes: list[Any]
    contents: dict[int, list[Items]]  # by id, what the key saw in each part of a mutable node or a variable
    others: OtherThreads  # since before the key was read
    origins: list[Origin]
    options: dict[str, Any]
    literals: History  # of the function
    sizes: History  # of calls that differ from this one only in sizes and strides
    only_plans: bool
    arrays: list[int] = field(default_factory=list)  # the slots of the arrays that are traced
    floats: list[int] = field(default_factory=list)  # and of the floats
    may_be_symbolic: bool = True  # whether the function may see sizes that are no ints
    has_symbolic_sizes: bool = False


class Frontend(ABC):
    """Traces one call."""

    library: str  # whose functions `fusewright.NAME` calls
    switches: tuple[Variable, ...] = ()  # of the library, which become part of each key

    def __init__(self, call: Call) -> None:
        self.call = call
        self.recording = Recording(len(call.nodes))
        self.refusal: Untraceable | None = None
        self.authorship: Authorship | None = None  # while the function runs beside other threads
        self.calls_unseen_code = False  # whether the library may call user code outside the scope

    @abstractmethod
    def takes(self, array: Any) -> bool:
        """Tells whether this array can be traced."""

    @abstractmethod
    def trace(self) -> Trace:
        """Calls `substitution.record` with stand-ins for the arrays, and compiles what that leaves."""

    @abstractmethod
    def is_traced(self, value: object) -> bool:
        """Tells the stand-ins, and what is computed from them."""

    def wrapped(self, value: Any) -> Any:
        """Gives what the function sees in place of a module, a library's function, or another constant."""
        return guard_against_chance(value, self.call.scope)

    def plain(self, value: Any) -> Any:
        """Gives the constant for which a result stands."""
        return value

    def class_of(self, value: Any) -> type:
        """Gives what `type` gives in the plain function."""
        cls: type = (
            value.__class__ if type(value) is Number or self.is_traced(value) else type(original_of(value))
        )
        return cls

    def model_of(self, value: Any) -> Any:
        """Gives something with the attributes and the class that this has in the plain function."""
        return example(original_of(value))

    def operand(self, number: Number) -> Any:
        """Gives a float in a form that the library takes."""
        return fixed(number)

    def call_ufunc(self, ufunc: Any, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Calls one of NumPy's ufuncs, among whose arguments is a `Number`."""
        return getattr(ufunc, method)(*map(fixed, args), **{key: fixed(x) for key, x in kwargs.items()})

    def varying_axes(self, slot: int) -> list[bool]:
        """Tells, for each axis of an array, whether earlier calls had other sizes."""
        sizes = enumerate(self.call.nodes[slot].shape)
        return [self.call.sizes.varies((slot, axis), size) for axis, size in sizes]
