"""Tells which changes the traced function may have made itself. Any other is another thread's."""

from __future__ import annotations

import collections
import dis
import functools
import operator
import re
import types
from collections.abc import Iterable
from typing import Any

# Code that has one of these names may set any attribute or variable.
_SETTERS = frozenset("setattr delattr __setattr__ __delattr__ __dict__ vars globals exec environ".split())
# The methods and functions that change a container. Operators count by the names of their methods.
_CHANGING = re.compile(
    r"(__)?(setitem|delitem|iadd|iconcat|imul|ior|iand|ixor|isub)(__)?|__init__|getattr|methodcaller|eval"
    r"|(append|extend|pop)(left|item)?|insert|remove|clear|sort|reverse|rotate|setdefault|move_to_end|add"
    r"|discard|\w*update|heap\w+|insort\w*|shuffle|deepcopy"
)
# PyTorch's functions that change a module.
_CHANGING_MODULES = re.compile(r"(register|remove)_\w+|(weight|spectral)_norm|\w+structured")
_OPERATORS = {"+=": "iadd", "*=": "imul", "|=": "ior", "&=": "iand", "^=": "ixor", "-=": "isub"}
_FUNCTIONS = (
    types.FunctionType,
    types.BuiltinFunctionType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
)
_CONTAINERS = (list, dict, set, collections.deque, collections.OrderedDict)


class Authorship:
    """What the code that has been searched can write."""

    def __init__(self) -> None:
        self._assigned: set[str] = set()  # the globals, attributes and free variables that it sets or deletes
        self._names: set[str] = set()
        self.may_write_anything = False  # into a container or a module, through code that is not searched

    def read(self, code: types.CodeType) -> None:
        """Takes in one function."""
        assigned, names = _writes_in(code)
        self._assigned |= assigned
        self._names |= names

    def reaches(self, value: Any) -> None:
        """Takes in any value. A library's function may write, under a name that the code does not have."""
        if type(value) is functools.cached_property:
            self._assigned.add(str(value.attrname))
        elif type(value) is operator.methodcaller:
            self._names.add("methodcaller")
        elif type(value) in _FUNCTIONS:
            self._names.add(value.__name__)

    def may_assign(self, names: Iterable[object]) -> bool:
        """Tells whether it may set any of these variables, or attributes of the user's objects."""
        return not (self._assigned.isdisjoint(names) and self._names.isdisjoint(_SETTERS))

    def may_change_module(self, names: Iterable[object]) -> bool:
        """The same for the attributes of a `torch.nn.Module`."""
        is_named = any(_CHANGING.fullmatch(x) or _CHANGING_MODULES.fullmatch(x) for x in self._names)
        return self.may_write_anything or is_named or self.may_assign(names)

    def may_change(self, container: object, keys: Iterable[object]) -> bool:
        """A dict may hold the attributes of an object or a module, which have these keys."""
        is_named = any(map(_CHANGING.fullmatch, self._names))
        if self.may_write_anything or is_named or type(container) not in _CONTAINERS:
            return True
        return isinstance(container, dict) and self.may_change_module(keys)


@functools.lru_cache(maxsize=1024)
def _writes_in(code: types.CodeType) -> tuple[set[str], set[str]]:
    assigned, names = set(), set(code.co_names)
    for use in dis.get_instructions(code):
        if re.fullmatch("(STORE|DELETE)_(GLOBAL|ATTR|DEREF)", use.opname):
            assigned.add(use.argval)
        elif use.opname in ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR"):
            names.add("setitem")
        elif use.opname.startswith("INPLACE_") or use.argrepr in _OPERATORS:  # the first in Python 3.10
            names.add(_OPERATORS.get(use.argrepr, "iadd"))
    return assigned, names
