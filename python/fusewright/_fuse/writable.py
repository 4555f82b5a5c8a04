"""Tells from bytecode which places a function may write. Where it cannot tell, that is all of them."""

from __future__ import annotations

import collections
import dis
import enum
import functools
import operator
import re
import sys
import types
from typing import Any, NamedTuple

from .edits import Place
from .nests import DEFAULTS, cell_items
from .scope import VARIABLE, Scope, Wrapper, is_third_party, package_of
from .steps import CONTAINERS, STATEFUL

# Code that has one of these names may change anything.
_CHANGING_ALL = re.compile(
    r"(__)?(set|del)attr(__)?|__(dict|set|delete|setstate)__|vars|globals|f_(globals|locals)|exec|eval"
    r"|methodcaller|cell_contents|update_wrapper|patch|def(jvp|vjp)s?|parse_\w*args"
    r"|(register|remove)_\w+|(weight|spectral)_norm|\w+structured|custom_from_mask"  # of torch.nn.utils
)
_CHANGING_CONTAINERS = re.compile(
    r"(__)?(setitem|delitem|iadd|iconcat|imul|ior|iand|ixor|isub)(__)?|__init__|getattr|readinto|pack_into"
    r"|(append|extend|pop)(left|item)?|insert|remove|clear|sort|reverse|rotate|setdefault|move_to_end|add"
    r"|discard|\w*update|heap\w+|insort\w*|shuffle|deepcopy"
)
_STORING_ITEMS = re.compile(r"STORE_SUBSCR|STORE_SLICE|DELETE_SUBSCR|INPLACE_\w+")  # the last in Python 3.10
_LOOKUPS = frozenset(["getattr", "attrgetter"])
_SETTERS = frozenset(["__setattr__", "__delattr__"])
# Python calls any special method of an object that exists, but for these.
_SPECIAL = re.compile(r"__(?!(init|new|post_init|init_subclass|repr|str|[gs]etstate|(set|del)attr)__)\w+__")
_COMPILED = (
    types.BuiltinFunctionType,
    types.MethodDescriptorType,
    types.MethodWrapperType,
    types.WrapperDescriptorType,
)

# PyTorch calls these methods by itself.
_CALLED_BACK = ("forward", "setup_context")
# These methods of its modules change only containers of their own making.
_LISTING = re.compile(r"(named_)?(parameters|buffers|modules|children)")
# A tensor has these too. Those of a module replace its buffers, and cannot be traced if it has parameters.
_CASTS = frozenset("to type float double half bfloat16 cpu cuda xpu".split())
_REGISTRIES = ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set")  # in each module


class Risk(enum.IntEnum):
    """That the function writes to a place."""

    NONE = 0
    REMOTE = 1  # as that `y += x` extends a Sequential, or that `x.float()` casts a module
    REAL = 2


class _Uses(NamedTuple):
    """What some code has."""

    names: set[str]
    texts: set[str]  # which `getattr` may turn into names
    variables: set[str]  # the globals and free variables that it sets or deletes
    attributes: set[str]  # and the attributes
    item_stores: set[str]  # its kinds of instruction that set or delete an item, or work in place

    def add(self, other: _Uses) -> None:
        for own, others in zip(self, other, strict=True):
            own.update(others)


class Writable:
    """What the code of a call may write. `values` are all that it reaches, each as often as it does."""

    def __init__(self, scope: Scope, values: list[Any], *, has_unknown_code: bool) -> None:
        self._uses = _Uses(set(_CALLED_BACK), {x for x in values if type(x) is str}, set(), set(), set())
        self._has_unknown_code = has_unknown_code or not scope.imports <= sys.modules.keys()
        self._users_codes = scope.codes
        self._seen: set[int] = set()  # the ids of the functions and classes that have been taken in
        self._members: dict[str, list[Any]] = collections.defaultdict(list)  # of classes, until named
        values = [scope.function, *values]
        skipped = _called_only_by_name(scope, values)
        for value in {id(x): x for x in values if id(x) not in skipped}.values():
            self._reach(value)
        while named := self._named_members():
            for member in [x for name in named for x in self._members.pop(name)]:
                self._reach_member(member)
        names = self._all_names = self._names()
        self._changes_all = self._has_unknown_code or any(map(_CHANGING_ALL.fullmatch, names))
        has_method = any(map(_CHANGING_CONTAINERS.fullmatch, names))
        self._changes_containers = has_method or bool(self._uses.item_stores)
        self._in_modules = _containers_in_modules(values)

    def risk_of(self, place: Place) -> Risk:
        """Tells whether the function may write there."""
        if id(place.nest) in self._in_modules and not self._changes_all:
            return self._risk_in_module(*self._in_modules[id(place.nest)])
        return Risk.REAL if self._changes_all or self._may_change(place) else Risk.NONE

    def _may_change(self, place: Place) -> bool:
        nest, variables, attributes = place.nest, self._uses.variables, self._uses.attributes
        if place.kind is VARIABLE:
            is_item = "environ" in self._all_names and self._changes_containers
            return is_item or nest.name in variables or nest.name in attributes
        if type(nest) is types.FunctionType:
            return not (attributes.isdisjoint(DEFAULTS) and variables.isdisjoint(nest.__code__.co_freevars))
        if isinstance(nest, CONTAINERS):  # a subclass may have attributes, and a lookup may write to it
            return self._changes_containers or type(nest) not in (*CONTAINERS, collections.OrderedDict)
        return bool(attributes)

    def _risk_in_module(self, module: Any, name: str) -> Risk:
        """Is for one of the containers that PyTorch keeps in each module."""
        is_named, is_filled = name in self._all_names, bool(vars(module).get(name))
        if (is_named and self._changes_containers) or (name in _REGISTRIES and self._uses.attributes):
            return Risk.REAL
        if name in _REGISTRIES and hasattr(type(module), "__setitem__") and self._changes_containers:
            return Risk.REAL if name == "_parameters" and is_filled else Risk.REMOTE
        return Risk.REMOTE if name == "_buffers" and is_filled and self._all_names & _CASTS else Risk.NONE

    def _names(self) -> set[str]:
        names = self._uses.names
        return names | self._uses.texts if names & _LOOKUPS else names

    def _named_members(self) -> set[str]:
        return self._members.keys() & self._names().union(_SETTERS if self._uses.attributes else ())

    def _is_new(self, value: object) -> bool:
        is_new = id(value) not in self._seen
        self._seen.add(id(value))
        return is_new

    def _reach(self, value: Any) -> None:
        cls = type(value)
        if cls is types.FunctionType or cls in _COMPILED:
            module = str(getattr(value, "__module__", None) or "builtins")
            home = value.__globals__.get("__name__") if cls is types.FunctionType else None
            if home and (is_third_party(home) or id(value.__code__) in self._users_codes):
                self._reach_function(value)
            else:
                self._uses.names.add(value.__name__)  # the code may know it under another
                self._has_unknown_code |= module.startswith(STATEFUL) or (not home and is_third_party(module))
        elif cls is functools.cached_property:
            self._uses.attributes.add(str(value.attrname))
            self._reach(value.func)
        else:
            self._has_unknown_code |= cls is operator.methodcaller
            for each in (cls, value) if issubclass(cls, type) else (cls,):
                for base in filter(self._is_new, each.__mro__):
                    self._reach_class(base)

    def _reach_class(self, cls: type) -> None:
        module = str(cls.__module__)
        if module.startswith("torch.nn.modules"):  # whose special methods write only for an assignment
            for name, member in vars(cls).items():
                if not (name.startswith("__") or name in _CASTS or _LISTING.fullmatch(name)):
                    self._members[name].append(member)
        elif module.startswith(STATEFUL) or (package_of(module) == "torch" and _is_module(cls)):
            self._has_unknown_code = True
        elif is_third_party(module) or _is_module(cls):
            for name, member in vars(cls).items():
                if _SPECIAL.fullmatch(name):
                    self._reach_member(member)
                else:
                    self._members[name].append(member)

    def _reach_member(self, member: Any) -> None:
        if type(member) is types.FunctionType:
            self._reach_function(member)
        elif type(member) in (property, staticmethod, classmethod):
            for name in ("fget", "fset", "fdel", "__func__"):
                self._reach_member(getattr(member, name, None))
        elif issubclass(type(member), Wrapper):
            self._reach_member(member._function)
        else:
            self._has_unknown_code |= callable(member) and not issubclass(type(member), type)
            self._reach(member)

    def _reach_function(self, function: Any) -> None:
        if not self._is_new(function):
            return
        uses, variables = _uses_in(function.__code__), function.__globals__
        is_pytorchs = package_of(variables.get("__name__")) == "torch"  # which looks up only data by name
        self._uses.add(uses._replace(names=uses.names - _LOOKUPS) if is_pytorchs else uses)
        if id(function.__code__) in self._users_codes:  # all that it reaches is among the values
            return
        if not is_third_party(variables.get("__name__")):  # a method of PyTorch's, or a decorator
            self._reach_member(getattr(function, "__wrapped__", None))
            return
        found = [variables[name] for name in uses.names & variables.keys()]
        found += [*cell_items(function).values(), *(function.__defaults__ or ())]
        modules: list[types.ModuleType] = []
        for value in found:
            if type(value) is types.ModuleType and is_third_party(value.__name__) and value not in modules:
                modules.append(value)
                found += (vars(value)[name] for name in uses.names & vars(value).keys())
            elif issubclass(type(value), type) and is_third_party(value.__module__):
                self._reach_member(vars(value).get("__init__"))
            self._reach(value)


def _called_only_by_name(scope: Scope, values: list[Any]) -> set[int]:
    """Gives the ids of methods that the scope has searched in case a library calls them, though none does."""
    if scope.names & _LOOKUPS:
        return set()
    counts = collections.Counter(map(id, values))
    members = (
        x.get()
        for x in scope.variables
        if (x.owner and x.name in _SETTERS) or (_is_module(x.owner) and not x.name.startswith("__"))
    )
    return {id(x) for x in members if type(x) is types.FunctionType and counts[id(x)] == 1}


def _is_module(cls: type | None) -> bool:
    base = getattr(sys.modules.get("torch.nn"), "Module", None)
    return cls is not None and base is not None and issubclass(cls, base)


def _containers_in_modules(values: list[Any]) -> dict[int, tuple[Any, str]]:
    """Gives, by id, the module and the attribute of each container that `Module.__init__` makes."""
    modules = [x for x in values if _is_module(type(x))]
    empty = vars(sys.modules["torch.nn"].Module()) if modules else {}
    names = [name for name, x in empty.items() if isinstance(x, CONTAINERS)]
    return {id(vars(x)[name]): (x, name) for x in modules for name in names if name in vars(x)}


@functools.lru_cache(maxsize=1024)
def _uses_in(code: types.CodeType) -> _Uses:
    """Covers the functions inside it too."""
    uses = _Uses(set(code.co_names), {x for x in code.co_consts if type(x) is str}, set(), set(), set())
    for use in dis.get_instructions(code):
        if use.opname in ("STORE_ATTR", "DELETE_ATTR"):
            uses.attributes.add(use.argval)
        elif re.fullmatch("(STORE|DELETE)_(GLOBAL|DEREF)", use.opname) and use.argval not in code.co_cellvars:
            uses.variables.add(use.argval)
        elif _STORING_ITEMS.fullmatch(use.opname) or (
            use.opname == "BINARY_OP" and use.argrepr.endswith("=")
        ):
            uses.item_stores.add(use.opname)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            uses.add(_uses_in(inner))
    return uses
