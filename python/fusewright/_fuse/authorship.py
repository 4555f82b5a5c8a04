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
# The methods and functions that change a container.
_CHANGING = re.compile(
    r"(__)?(setitem|delitem|iadd|iconcat|imul|ior|iand|ixor|isub)(__)?|__init__|getattr|methodcaller|eval"
    r"|(append|extend|pop)(left|item)?|insert|remove|clear|sort|reverse|rotate|setdefault|move_to_end|add"
    r"|discard|\w*update|heap\w+|insort\w*|shuffle|deepcopy"
)
# PyTorch's functions that change a module.
_CHANGING_MODULES = re.compile(r"(register|remove)_\w+|(weight|spectral)_norm|\w+structured")
_STORING = re.compile(r"STORE_SUBSCR|STORE_SLICE|DELETE_SUBSCR|INPLACE_\w+")  # the last in Python 3.10
_OPERATORS = ("+=", "*=", "|=", "&=", "^=", "-=")
_FUNCTIONS = (
    types.FunctionType,
    types.BuiltinFunctionType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
)
_CONTAINERS = (list, dict, set, collections.deque, collections.OrderedDict)
_Instruction = tuple[types.CodeType, int]  # with its offset


class Authorship:
    """What the code that has been searched can write."""

    def __init__(self) -> None:
        self._assigned: set[str] = set()  # the globals, attributes and free variables that it sets or deletes
        self._names: set[str] = set()
        # Its assignments to items and operators such as `+=`, and those that have written to an array.
        self._stores: set[_Instruction] = set()
        self._array_stores: set[_Instruction] = set()
        self.may_write_anything = False  # into a container or a module, through code that is not searched

    def read(self, code: types.CodeType) -> None:
        """Takes in one function."""
        assigned, offsets = _writes_in(code)
        self._assigned |= assigned
        self._names.update(code.co_names)
        self._stores.update((code, offset) for offset in offsets)

    def note_array_write(self, frame: types.FrameType) -> None:
        """Takes the frame whose present instruction writes to an array, and so to no container."""
        self._array_stores.add((frame.f_code, frame.f_lasti))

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
        is_named = any(map(_CHANGING_MODULES.fullmatch, self._names))
        return is_named or self._may_change_containers() or self.may_assign(names)

    def may_change(self, container: object, keys: Iterable[object]) -> bool:
        """A dict may hold the attributes of an object or a module, which have these keys."""
        if self._may_change_containers() or type(container) not in _CONTAINERS:
            return True
        return isinstance(container, dict) and self.may_change_module(keys)

    def _may_change_containers(self) -> bool:
        is_named = any(map(_CHANGING.fullmatch, self._names))
        return self.may_write_anything or is_named or not self._stores <= self._array_stores


@functools.lru_cache(maxsize=1024)
def _writes_in(code: types.CodeType) -> tuple[set[str], list[int]]:
    """Gives the names that it assigns, and the offsets of the instructions that may change a container."""
    assigned, offsets = set(), []
    for use in dis.get_instructions(code):
        if re.fullmatch("(STORE|DELETE)_(GLOBAL|ATTR|DEREF)", use.opname):
            assigned.add(use.argval)
        elif _STORING.fullmatch(use.opname) or (use.opname == "BINARY_OP" and use.argrepr in _OPERATORS):
            offsets.append(use.offset)
    return assigned, offsets
