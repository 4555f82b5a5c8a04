"""Finds the state that a function may read or write besides its arguments.

The search reads bytecode. It starts at the function, and goes on through each function, class, module and
object of the user's that a name in the code can reach. Array libraries are taken to have no state. Of another
installed package only the numbers and strings among its globals are watched. But a module of it whose globals
hold an array is searched like the user's.
"""

from __future__ import annotations

import contextlib
import dis
import enum
import functools
import gc
import inspect
import logging
import os
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from . import nests
from .nests import DEFAULTS, FIXED, MISSING, Items, Kind, Role, Sight
from .tracing import NotFusible

ARRAY_LIBRARIES = frozenset("fusewright numpy scipy ml_dtypes cupy cupyx jax jaxlib torch".split())
_PLAIN_OBJECTS = frozenset(["SimpleNamespace", "Namespace", "UserDict", "UserList", "ChainMap"])
# Of the array libraries' objects, these hold a user's state, and so are looked into.
_STATEFUL = ("torch.distributions", "torch.optim", "jax._src.custom_derivatives")
# The standard library's objects from these modules do not change, or not in a way that a result depends on.
_STEADY = frozenset(
    """__future__ _random _struct abc builtins dataclasses datetime decimal fractions functools inspect
    itertools logging operator pathlib random re types typing uuid""".split()
)
_VIEWS = frozenset("cell dict_items dict_keys dict_values mappingproxy memoryview".split())
# Code that uses one of these may reach any attribute: of a class or a module too, or only of an object.
_LOOKUPS = frozenset("getattr hasattr setattr delattr vars attrgetter methodcaller".split())
_REFLECTION = _LOOKUPS | set("__dict__ __match_args__ asdict astuple copy deepcopy format replace".split())
# These name every attribute of an object, and computing with one that exists does not call them.
_NOT_FOR_INSTANCES = frozenset(f"__{name}__" for name in "repr str replace getstate setstate".split())
_CONSTRUCTORS = frozenset(["__init__", "__new__", "__post_init__"])
_CONSTANT_TYPES = frozenset([bool, int, float, complex, str, type(None)])
# The search for arrays stops at these, through which it would reach the whole process.
_SHARED = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, logging.Logger)
_DEPTH_OF_ARRAYS = 5  # of references, as from a global of an installed package
CACHED = type(functools.cache(abs))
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
        value = self.mapping.get(self.name, MISSING)
        return sys.intern(value) if self.mapping is os.environ and value is not MISSING else value

    def set(self, value: Any) -> None:
        """Sets it, or for MISSING deletes it."""
        mapping: Any = self.mapping
        if value is MISSING:
            mapping.pop(self.name, None) if self.owner is None else type.__delattr__(self.owner, self.name)
        elif self.owner is None:
            mapping[self.name] = value
        else:
            type.__setattr__(self.owner, self.name, value)


def _sight_of_variable(variable: Variable) -> Sight:
    mapping, name = variable.mapping, variable.name
    if mapping is os.environ:  # whose own methods are Python code
        encoded = functools.partial(map, vars(mapping)["_data"].get, [os.fsencode(name)])
        return Sight(
            lambda x: {name: MISSING if x[0] is None else sys.intern(os.fsdecode(x[0]))}, (), (encoded,)
        )
    return Sight(lambda x: {name: x[0]}, (), (functools.partial(map, mapping.get, [name], [MISSING]),))


# A variable as a nest of one item.
VARIABLE = Kind(
    Role.MUTABLE,
    lambda variable: {variable.name: variable.get()},
    assign=lambda variable, _, value: variable.set(value),
    sight=_sight_of_variable,
)


def package_of(module: object) -> str:
    """Gives the first part of a module's name."""
    return str(module).partition(".")[0]


def referents_of(value: object) -> Iterator[object]:
    """Goes through the value and what it refers to, a few levels deep."""
    level = [value]
    for _ in range(_DEPTH_OF_ARRAYS):
        level = list({id(x): x for x in level if not issubclass(type(x), _SHARED)}.values())
        yield from level
        level = gc.get_referents(*level)


def is_third_party(module: object) -> bool:
    """Tells a module that is neither Python's nor an array library's."""
    return package_of(module) not in ARRAY_LIBRARIES and package_of(module) not in sys.stdlib_module_names


class Scope:
    """What one fused function has been found to reach. It only grows."""

    def __init__(self, function: object) -> None:
        self.function = function
        self.variables: list[Variable] = []
        self.names: set[str] = set()  # that the code mentions
        self.imports: set[str] = set()  # the modules that it imports as it runs
        self.may_grow_by_running = False  # as by an import, or a table that is filled on first use
        self.has_custom_derivative = False  # of JAX, whose rule is traced only later
        self.codes: dict[int, types.CodeType] = {}  # of the user's functions, by id
        self.stand_ins: dict[object, Any] = {}  # one for each module or function, so that `is` holds
        self._package = package_of(getattr(inspect.unwrap(function), "__module__", None))  # type: ignore[arg-type]
        self._kinds: dict[type, Kind] = {}
        self._watched: set[tuple[int, str]] = set()
        self._is_users_module: dict[object, bool] = {}
        self._adopted: set[object] = set()  # installed modules that keep arrays, and so count as the user's

    def kind_of(self, value: object) -> Kind:
        """Gives the kind of every value of this one's type."""
        if type(value) not in self._kinds:
            self._kinds[type(value)] = self._classify(value)
        return self._kinds[type(value)]

    def sealed(self, function: Any) -> Any:
        """Gives the function, or the same as a constant if it has no closure and only constant defaults."""
        is_plain = self._is_users_function(function) and not function.__closure__
        is_plain = is_plain and self._function_items(function).keys().isdisjoint(DEFAULTS)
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

    def _size(self) -> tuple[int, ...]:
        return len(self.variables), len(self.names), len(self._adopted)

    def _is_users(self, module: object) -> bool:
        """Installed packages are libraries, but for that of the fused function."""
        if module not in self._is_users_module:
            package, path = package_of(module), getattr(sys.modules.get(str(module)), "__file__", None) or ""
            is_standard = path.startswith(_STANDARD_LIBRARY) or module in sys.builtin_module_names
            is_installed = is_standard or "site-packages" in path or "dist-packages" in path
            is_own = package in (self._package, "__main__") and package not in sys.stdlib_module_names
            self._is_users_module[module] = package not in ARRAY_LIBRARIES and (is_own or not is_installed)
        return self._is_users_module[module] or module in self._adopted

    def _is_users_function(self, function: Any) -> bool:
        return type(function) is types.FunctionType and self._is_users(function.__globals__.get("__name__"))

    def _classify(self, value: object) -> Kind:
        cls = type(value)
        if issubclass(cls, type | types.ModuleType | enum.Enum | str | int | float):
            return nests.built_in_kind(value) or FIXED
        if cls is types.FunctionType:
            kind = Kind(Role.MUTABLE, self._function_items, self._is_users_function)
            return kind._replace(assign=nests.assign_in_function, sight=self._sight_of_function)
        if issubclass(cls, Wrapper):
            return nests.attributes(cls, {"_function"})
        if cls in (property, staticmethod, classmethod, functools.cached_property):
            parts = [name for name in ("fget", "fset", "__func__", "func") if hasattr(value, name)]
            return Kind(
                Role.MUTABLE, lambda x: {name: getattr(x, name) for name in parts}, put=lambda *_: None
            )
        watched = None if self.names & _REFLECTION else self.names
        if built_in := nests.built_in_kind(value):
            has_own = (
                built_in.role >= Role.MUTABLE
                and hasattr(value, "__dict__")
                and self._is_users(cls.__module__)
            )
            return nests.with_attributes(built_in, nests.attributes(cls, watched)) if has_own else built_in
        package, bases = package_of(cls.__module__), self._library_bases(cls)
        if cls.__name__ in _PLAIN_OBJECTS or "Module" in bases or cls.__module__.startswith(_STATEFUL):
            # An optimizer's `state` has tensors as its keys, so it is left out unless code may reach it.
            only_reads = "Optimizer" in bases and not any(callable(getattr(cls, x, None)) for x in self.names)
            return nests.attributes(cls, watched | {"param_groups"} if watched and only_reads else None)
        if package in sys.stdlib_module_names and not self._is_users(cls.__module__):
            is_steady = (package in _STEADY or "Lock" in cls.__name__.title()) and cls.__name__ not in _VIEWS
            return FIXED if is_steady and cls.__hash__ is not None else nests.OPAQUE
        if package in ARRAY_LIBRARIES or not (hasattr(value, "__dict__") or hasattr(cls, "__slots__")):
            is_seen = cls.__hash__ is not None and (package, cls.__name__) not in (
                ("torch", "Generator"),
                ("jax", "Ref"),
                ("numpy", "vectorize"),
            )
            if (
                package == "scipy"
            ):  # a change in its objects is not seen, so the code may name only their methods
                found = (inspect.getattr_static(value, name, len) for name in self.names)
                is_seen &= all(callable(x) or isinstance(x, classmethod) for x in found)
            return FIXED if is_seen else nests.OPAQUE
        # A library's methods, which are not searched, may read any attribute.
        return nests.attributes(cls, None if bases else watched)

    def _library_bases(self, cls: type) -> set[str]:
        bases = {base.__name__ for base in cls.__mro__ if not self._is_users(base.__module__)}
        return bases - {"object", "ABC", "Generic", "Protocol"}

    def _sight_of_function(self, function: Any) -> Sight:
        return nests.sight_of_function(function) if self._is_users_function(function) else Sight(dict)

    def _function_items(self, function: Any) -> Items:
        """Two closures of one `def` are the same function, with other values in it."""
        if not self._is_users_function(function):
            wrapped = getattr(function, "__wrapped__", None)
            is_decorator = self._is_users(getattr(wrapped, "__module__", "numpy"))
            overloads = getattr(function, "registry", {}).values() if is_decorator else ()  # singledispatch
            return {function: wrapped if is_decorator else None} | dict(enumerate(overloads))
        items: Items = {(id(function.__code__), id(function.__globals__)): None}
        if function.__closure__:
            items |= nests.cell_items(function)
        for name in DEFAULTS:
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
                self._watch_all(vars(value), self.names)
            elif type(value) is types.FunctionType and is_third_party(value.__globals__.get("__name__")):
                pending += self._read_installed(value.__code__, value.__globals__)
            elif issubclass(type(value), Wrapper):
                self._watch_all(vars(value), {name for name in self.names if not name.startswith("_")})
            elif issubclass(type(value), types.ModuleType) and self._is_users(value.__name__):
                self._watch_all(vars(value), None if self.names & _LOOKUPS else self.names)
            elif issubclass(type(value), types.ModuleType) and is_third_party(value.__name__):
                self._watch_all(vars(value), self.names)
            elif issubclass(type(value), type):
                self._watch_members(value, frozenset())
                pending += self._installed_methods(value)
            if kind.role in (Role.MUTABLE, Role.IMMUTABLE):
                with contextlib.suppress(NotFusible):  # which reading the call raises again
                    pending += kind.items(value).values()
                if type(value).__module__ == _STATEFUL[-1]:
                    self.has_custom_derivative |= self._is_users_function(getattr(value, "fun", None))
                if type(value) not in classes:
                    classes.add(type(value))
                    pending += self._installed_methods(type(value))
                    may_make = self.names & {"type", "__class__", "replace"}
                    self._watch_members(
                        type(value), _NOT_FOR_INSTANCES | (frozenset() if may_make else _CONSTRUCTORS)
                    )

    def _watch_all(self, variables: Mapping[str, Any], names: set[str] | None) -> None:
        for name in sorted(variables if names is None else names & variables.keys()):
            if not name.startswith("__"):
                self.watch(Variable(variables, name))

    def _watch_members(self, cls: type, skipped: frozenset[str]) -> None:
        """Watches the attributes that the code names, and the methods that Python or a library may call."""
        is_called_back = bool(self._library_bases(cls))
        for base in cls.__mro__:
            for name, member in vars(base).items() if self._is_users(base.__module__) else ():
                is_named = name in self.names or (self.names & _LOOKUPS and not name.startswith("_abc"))
                is_data = is_named and not name.startswith("__") and not issubclass(base, enum.Enum)
                is_method = type(member) is types.FunctionType or isinstance(member, Wrapper | property)
                is_method |= is_called_back and type(member) in (staticmethod, classmethod)
                is_called = is_method and (is_called_back or name.startswith("__")) and name not in skipped
                if is_data or is_called:
                    self.watch(Variable(vars(base), name, base))

    def _read(self, code: types.CodeType, variables: dict[str, Any]) -> None:
        self.codes[id(code)] = code
        texts = {text for text in code.co_consts if type(text) is str and text.isidentifier()}
        self.names.update(code.co_names, texts)
        if "globals" in code.co_names:
            self._watch_all(variables, texts or None)
        for text in sorted(texts) if {"environ", "getenv"}.intersection(code.co_names) else ():
            self.watch(Variable(os.environ, text))
        for use, name in _uses_in(code):
            if use == "IMPORT_NAME":
                self.imports.add(name)
                self.may_grow_by_running = True
            elif use != "LOAD_GLOBAL" or name in variables or name in ("type", "hasattr", "isinstance"):
                self.watch(Variable(variables, name))
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                self._read(constant, variables)

    def _read_installed(self, code: types.CodeType, variables: dict[str, Any]) -> list[Any]:
        """Watches the numbers and strings that an installed function reads. Gives the functions it names."""
        self.may_grow_by_running = True
        functions: list[Any] = []
        modules: list[types.ModuleType] = []
        places = [(variables, name) for _, name in _uses_in(code) if name in variables]
        for mapping, name in places:
            value = mapping[name]
            if type(value) in _CONSTANT_TYPES:
                self.watch(Variable(mapping, name))
            elif type(value) is types.FunctionType:
                functions.append(value)
            elif self._holds_array(value):
                self._adopted.add(variables["__name__"])
            elif type(value) is types.ModuleType and is_third_party(value.__name__) and value not in modules:
                modules.append(value)
                places += [(vars(value), each) for each in code.co_names if each in vars(value)]
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                functions += self._read_installed(constant, variables)
        return functions

    def _installed_methods(self, cls: type) -> list[Any]:
        bases = [
            base
            for base in cls.__mro__
            if is_third_party(base.__module__) and not self._is_users(base.__module__)
        ]
        members = [x for base in bases for name, x in vars(base).items() if name not in _CONSTRUCTORS]
        return [x for x in members if type(x) in (types.FunctionType, property, staticmethod, classmethod)]

    def _holds_array(self, value: object) -> bool:
        return any(self.kind_of(x).role in (Role.ARRAY, Role.TENSOR) for x in referents_of(value))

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
