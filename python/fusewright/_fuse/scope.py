"""Finds the state that a function may read or write besides its arguments.

The search reads bytecode. It starts at the function, and goes on through each function, class, module and
object of the user's that a name in the code can reach. Libraries are taken to have no state.
"""

from __future__ import annotations

import dis
import enum
import functools
import inspect
import sys
import sysconfig
import types
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from . import nests
from .nests import FIXED, MISSING, Items, Kind, Role

_ARRAY_LIBRARIES = frozenset("fusewright numpy scipy ml_dtypes cupy cupyx jax jaxlib torch".split())
_PLAIN_OBJECTS = frozenset(["SimpleNamespace", "Namespace", "UserDict", "UserList", "ChainMap"])
# Code that uses one of these may reach any attribute.
_REFLECTION = frozenset(
    "getattr vars __dict__ asdict astuple replace attrgetter copy deepcopy __match_args__".split()
)
# These name every attribute of an object, and computing with one that exists does not call them.
_NOT_FOR_INSTANCES = frozenset(
    f"__{name}__" for name in "init new post_init repr str eq hash replace getstate setstate".split()
)
_CONSTANT_TYPES = frozenset([bool, int, float, complex, str, type(None)])
_DEFAULTS = ("__defaults__", "__kwdefaults__")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class Wrapper:
    """The base of `FusedFunction`, which a trace looks through."""

    _function: Any


class _Sealed:
    """A function that holds no state of its own, and so need not be looked into on each call."""

    def __init__(self, function: Any) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


class Variable(NamedTuple):
    """A global, or an attribute of a module or a class."""

    mapping: Mapping[str, Any]
    name: str
    owner: type | None = None  # a class, whose mapping cannot be written

    def get(self) -> Any:
        """Gives its value, or MISSING."""
        return self.mapping.get(self.name, MISSING)

    def set(self, value: Any) -> None:
        """Sets it, or for MISSING deletes it."""
        mapping: Any = self.mapping
        if value is MISSING:
            mapping.pop(self.name, None) if self.owner is None else type.__delattr__(self.owner, self.name)
        elif self.owner is None:
            mapping[self.name] = value
        else:
            type.__setattr__(self.owner, self.name, value)


def package_of(module: object) -> str:
    """Gives the first part of a module's name."""
    return str(module).partition(".")[0]


class Scope:
    """What one fused function has been found to reach. It only grows."""

    def __init__(self, function: object) -> None:
        self.variables: list[Variable] = []
        self.names: set[str] = set()  # that the code mentions
        self.imports: set[str] = set()  # the modules that it imports as it runs
        self.codes: dict[int, types.CodeType] = {}  # of the user's functions, by id
        self.stand_ins: dict[object, Any] = {}  # one for each module or function, so that `is` holds
        self._package = package_of(getattr(inspect.unwrap(function), "__module__", None))  # type: ignore[arg-type]
        self._kinds: dict[type, Kind] = {}
        self._watched: set[tuple[int, str]] = set()
        self._is_users_module: dict[object, bool] = {}

    def kind_of(self, value: object) -> Kind:
        """Gives the kind of every value of this one's type."""
        if type(value) not in self._kinds:
            self._kinds[type(value)] = self._classify(value)
        return self._kinds[type(value)]

    def sealed(self, function: Any) -> Any:
        """Gives the function, or the same as a constant if it has no closure and only constant defaults."""
        is_plain = self._is_users_function(function) and not function.__closure__
        is_plain = is_plain and self._function_items(function).keys().isdisjoint(_DEFAULTS)
        return _Sealed(function) if is_plain else function

    def grow(self, roots: Iterable[object]) -> bool:
        """Takes in what these values reach, and tells whether that changes how calls are read."""
        start = before = self._size()
        while True:
            modules = [sys.modules.get(name) for name in sorted(self.imports)]
            self._search([*roots, *modules, *(variable.get() for variable in self.variables)])
            if self._size() == before:
                return before != start
            before = self._size()
            self._kinds.clear()

    def _size(self) -> tuple[int, int]:
        return len(self.variables), len(self.names)

    def _is_users(self, module: object) -> bool:
        """Installed packages are libraries, but for that of the fused function."""
        if module not in self._is_users_module:
            package, path = package_of(module), getattr(sys.modules.get(str(module)), "__file__", None) or ""
            is_standard = path.startswith(_STANDARD_LIBRARY) or module in sys.builtin_module_names
            is_installed = is_standard or "site-packages" in path or "dist-packages" in path
            is_own = package in (self._package, "__main__") and package not in sys.stdlib_module_names
            self._is_users_module[module] = package not in _ARRAY_LIBRARIES and (is_own or not is_installed)
        return self._is_users_module[module]

    def _is_users_function(self, function: Any) -> bool:
        return type(function) is types.FunctionType and self._is_users(function.__globals__.get("__name__"))

    def _classify(self, value: object) -> Kind:
        cls = type(value)
        if issubclass(cls, type | types.ModuleType | enum.Enum | str | int | float):
            return nests.built_in_kind(value) or FIXED
        if cls is types.FunctionType:
            return Kind(Role.MUTABLE, self._function_items, self._is_users_function, put=nests.put_function)
        if issubclass(cls, Wrapper):
            return nests.attributes(cls, {"_function"})
        if cls in (property, staticmethod, classmethod, functools.cached_property):
            parts = [name for name in ("fget", "fset", "__func__", "func") if hasattr(value, name)]
            return Kind(
                Role.MUTABLE, lambda x: {name: getattr(x, name) for name in parts}, put=lambda *_: None
            )
        if kind := nests.built_in_kind(value):
            return kind
        package, bases = package_of(cls.__module__), self._library_bases(cls)
        is_closed = package in _ARRAY_LIBRARIES or (
            package in sys.stdlib_module_names and not self._is_users(cls.__module__)
        )
        if is_closed and cls.__name__ not in _PLAIN_OBJECTS and "Module" not in bases:
            return FIXED
        if not hasattr(value, "__dict__") and not hasattr(cls, "__slots__"):
            return FIXED
        # A library's methods, which are not searched, may read any attribute.
        return nests.attributes(cls, None if bases or self.names & _REFLECTION else self.names)

    def _library_bases(self, cls: type) -> set[str]:
        bases = {base.__name__ for base in cls.__mro__ if not self._is_users(base.__module__)}
        return bases - {"object", "ABC", "Generic", "Protocol"}

    def _function_items(self, function: Any) -> Items:
        """Two closures of one `def` are the same function, with other values in it."""
        if not self._is_users_function(function):
            wrapped = getattr(function, "__wrapped__", None)
            is_decorator = self._is_users(getattr(wrapped, "__module__", "numpy"))
            return {function: wrapped if is_decorator else None}
        items: Items = {(id(function.__code__), id(function.__globals__)): None}
        if function.__closure__:
            items |= nests.cell_items(function)
        for name in _DEFAULTS:
            if defaults := getattr(function, name):
                values = tuple(defaults.values()) if type(defaults) is dict else defaults
                if _CONSTANT_TYPES.issuperset(map(type, values)):
                    items[name, repr(values)] = None
                else:
                    items[name] = defaults
        return items

    def _search(self, pending: list[Any]) -> None:
        seen: dict[int, object] = {}
        classes: set[type] = set()  # of the objects seen
        while pending:
            value = pending.pop()
            if type(value) in _CONSTANT_TYPES or id(value) in seen:
                continue
            seen[id(value)] = value
            kind = self.kind_of(value)
            if self._is_users_function(value):
                self._read(value.__code__, value.__globals__)
            elif issubclass(type(value), types.ModuleType) and self._is_users(value.__name__):
                for name in sorted(self.names & vars(value).keys()):
                    self.watch(Variable(vars(value), name))
            elif issubclass(type(value), type):
                pending += self._members(value, frozenset())
            if kind.role in (Role.MUTABLE, Role.IMMUTABLE):
                pending += kind.items(value).values()
                if type(value) not in classes:
                    classes.add(type(value))
                    pending += self._members(type(value), _NOT_FOR_INSTANCES)

    def _members(self, cls: type, skipped: frozenset[str]) -> list[Any]:
        """Watches the attributes that the code names. Gives the methods that Python or a library may call."""
        found = []
        is_called_back = bool(self._library_bases(cls))
        for base in cls.__mro__:
            for name, member in vars(base).items() if self._is_users(base.__module__) else ():
                if name in self.names and not name.startswith("__") and not issubclass(base, enum.Enum):
                    self.watch(Variable(vars(base), name, base))
                elif type(member) is types.FunctionType or isinstance(member, Wrapper | property):
                    found += (
                        [member] if (is_called_back or name.startswith("__")) and name not in skipped else []
                    )
        return found

    def _read(self, code: types.CodeType, variables: dict[str, Any]) -> None:
        self.codes[id(code)] = code
        self.names.update(code.co_names)
        for use, name in _uses_in(code):
            if use == "IMPORT_NAME":
                self.imports.add(name)
            elif use != "LOAD_GLOBAL" or name in variables:
                self.watch(Variable(variables, name))
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                self._read(constant, variables)

    def watch(self, variable: Variable) -> bool:
        """Makes a variable part of each call, and tells whether it is new."""
        place = (id(variable.mapping if variable.owner is None else variable.owner), variable.name)
        if place in self._watched:
            return False
        self._watched.add(place)
        self.variables.append(variable)
        return True


@functools.lru_cache(maxsize=1024)
def _uses_in(code: types.CodeType) -> list[tuple[str, str]]:
    """Gives each instruction that names a global or imports a module, with that name."""
    uses = ((use.opname, use.argval) for use in dis.get_instructions(code))
    return [use for use in uses if use[0].endswith("_GLOBAL") or use[0] == "IMPORT_NAME"]
