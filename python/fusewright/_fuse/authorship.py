"""Tells which changes the traced function may have made itself. Any other is another thread's."""

from __future__ import annotations

import collections
import dis
import functools
import re
import types
from collections.abc import Iterable

# Code that has one of these names may set any attribute or variable.
_SETTERS = frozenset("setattr delattr __setattr__ __delattr__ __dict__ vars globals exec environ".split())
# The methods and functions that change a container. Operators count by the names of their methods.
_CHANGING = re.compile(
    r"(__)?(setitem|delitem|iadd|iconcat|imul|ior|iand|ixor|isub)(__)?|__init__|getattr|methodcaller|eval"
    r"|(append|extend|pop)(left|item)?|insert|remove|clear|sort|reverse|rotate|setdefault|move_to_end|add"
    r"|discard|\w*update|heap\w+|insort\w*|shuffle"
)
# Those that change a `torch.nn.Module`.
_CHANGING_MODULES = re.compile(r"train|eval|apply|\w*(register|remove|load|set)_\w+|add_module|\w+_norm")
_OPERATORS = {"+=": "iadd", "*=": "imul", "|=": "ior", "&=": "iand", "^=": "ixor", "-=": "isub"}
_CONTAINERS = (list, dict, set, collections.deque, collections.OrderedDict)


class Authorship:
    """What the code that has been searched can write."""

    def __init__(self) -> None:
        self._assigned: set[str] = set()  # the globals, attributes and free variables that it sets or deletes
        self._names: set[str] = set()

    def read(self, code: types.CodeType) -> None:
        """Takes in one function."""
        assigned, names = _writes_in(code)
        self._assigned |= assigned
        self._names |= names

    def reaches(self, function: object) -> None:
        """Takes in a library's function, which the code may know by another name."""
        self._names.add(getattr(function, "__name__", ""))

    def may_assign(self, names: Iterable[object]) -> bool:
        """Tells whether it may set any of these variables, or attributes of the user's objects."""
        return not (self._assigned.isdisjoint(names) and self._names.isdisjoint(_SETTERS))

    def may_change_module(self, names: Iterable[object]) -> bool:
        """The same for the attributes of a `torch.nn.Module`."""
        return self.may_assign(names) or any(map(_CHANGING_MODULES.fullmatch, self._names))

    def may_change(self, container: object, keys: Iterable[object]) -> bool:
        """A dict may hold the attributes of an object or a module, which have these keys."""
        if type(container) not in _CONTAINERS or any(map(_CHANGING.fullmatch, self._names)):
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
