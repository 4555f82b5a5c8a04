"""What a fused function makes of each type: a constant, a float, an array, or a nest of further values.

python/extension/call_reader.cpp reads these kinds on every call. Arrays, floats and mutable nests are the
*nodes* of a call. All else is part of the key of its trace.
"""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import gc
import itertools
import operator
import sys
import types
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from .._arrays import library_of
from .tracing import NotFusible

Items = dict[Any, Any]
MISSING = object()  # a variable that is not set
DEFAULTS = ("__defaults__", "__kwdefaults__")


class Role(enum.IntEnum):
    """How a value enters the key and the nodes."""

    FIXED = 0
    NUMBER = 1
    ARRAY = 2
    TENSOR = 3  # an array that C++ can describe by itself
    MUTABLE = 4
    IMMUTABLE = 5


class Sight(NamedTuple):
    """Reads one mutable nest with no Python code, so that no other thread runs meanwhile."""

    items: Callable[..., Items]  # from a list of what each view, and then each reader, gave
    views: tuple[Collection[Any], ...] = ()  # which follow the nest, and are quicker than readers
    readers: tuple[Callable[[], Iterable[Any]], ...] = ()


class Kind(NamedTuple):
    """The treatment of one type."""

    role: Role
    # Of an array, all but its sizes and strides. Of a nest, its items; None for a plain sequence or dict.
    facts: Callable[[Any], Any] | None = None
    layout: Callable[[Any], Any] | None = None  # sizes and strides; of a function, whether it is the user's
    # Gives a nest these items in place of those that it has. For an immutable one it gives a new nest.
    put: Callable[[Any, Items], Any] | None = None
    # Sets one item of a mutable nest, or for MISSING deletes it. A sequence takes a slice and a tuple.
    assign: Callable[[Any, Any, Any], object] = lambda *_: None
    sight: Callable[[Any], Sight] = lambda _: Sight(dict)
    parts: tuple[Kind, ...] = ()  # of a container with attributes, the kinds of both

    def items(self, nest: Any) -> Items:
        """Gives a nest's items, in the order in which they are visited."""
        if self.facts is not None:
            return dict(self.facts(nest))
        return dict(nest if isinstance(nest, dict) else enumerate(nest))

    def stored(self, nest: Any, items: Items) -> Any:
        """Gives the nest with these items."""
        assert self.put is not None
        made = self.put(nest, items)
        return nest if self.role is Role.MUTABLE else made


def _is_wrapped(tensor: Any) -> bool:
    """Tells a tensor inside a torch.func transform."""
    return bool(sys.modules["torch"]._C._functorch.is_functorch_wrapped_tensor(tensor))


FIXED = Kind(Role.FIXED)
_STRIDED = operator.attrgetter("shape", "strides")
_ARRAY_KINDS = {
    "NumPy array": Kind(Role.ARRAY, operator.attrgetter("dtype", "ndim", "flags.writeable"), _STRIDED),
    "CuPy array": Kind(Role.ARRAY, operator.attrgetter("dtype", "ndim", "data.device_id"), _STRIDED),
    "JAX array": Kind(Role.ARRAY, operator.attrgetter("aval")),
    "PyTorch tensor": Kind(
        Role.TENSOR,
        lambda x: (
            x.dtype,
            x.ndim,
            x.device,
            x.requires_grad,
            x.layout,
            x.is_conj(),
            _is_wrapped(x),
        ),
        lambda x: (x.shape, x.stride()) if str(x.layout) == "torch.strided" and not x.is_nested else None,
    ),
}


def new_tuple(cls: Any, *values: Any) -> Any:
    """Makes a tuple of any subclass."""
    return cls(*values) if hasattr(cls, "_fields") else cls(values)


def _put_sequence(nest: Any, items: Items) -> None:
    nest.clear()
    nest.extend(items.values())


def _put_mapping(nest: Any, items: Items) -> None:
    if list(nest) != list(items):
        nest.clear()
    for key, item in items.items():
        if key not in nest or nest[key] is not item:
            nest[key] = item


def _put_set(nest: Any, items: Items) -> None:
    nest.clear()
    nest.update(items)


def splice(nest: Any, where: slice, items: tuple[Any, ...]) -> None:
    """Is `assign` for a sequence."""
    if type(nest) is list:
        nest[where] = items
    elif not isinstance(nest, collections.deque):
        (list if isinstance(nest, list) else bytearray).__setitem__(nest, where, items)
    elif len(items) == where.stop - where.start:
        for k, item in enumerate(items, where.start):
            nest[k] = item
    elif not items:
        for _ in range(where.start, min(where.stop, len(nest))):
            del nest[where.start]
    elif where.start >= len(nest):
        nest.extend(items)
    else:
        for item in reversed(items):
            nest.insert(where.start, item) if where.start else nest.appendleft(item)


def assign_item(nest: Any, key: Any, item: Any) -> None:
    """Is `assign` for a dict."""
    if item is MISSING:
        nest.pop(key, None)
    else:
        nest[key] = item


def _assign_member(nest: Any, key: Any, item: Any) -> None:
    nest.discard(key) if item is MISSING else nest.add(key)


def _sight_of(nest: Any, base: Any, items: Callable[..., Items]) -> Sight:
    if type(nest) is base:
        return Sight(items, views=(nest,))
    return Sight(items, readers=(functools.partial(base.__iter__, nest),))


def _sequence(base: Any) -> Kind:
    def sight(nest: Any) -> Sight:
        return _sight_of(nest, base, lambda items: dict(enumerate(items)))

    return Kind(Role.MUTABLE, put=_put_sequence, assign=splice, sight=sight)


def _sight_of_set(nest: Any) -> Sight:
    return _sight_of(nest, set, dict.fromkeys)


def _sight_of_dict(nest: Any) -> Sight:
    base: Any = collections.OrderedDict if isinstance(nest, collections.OrderedDict) else dict
    return Sight(
        lambda keys, values: dict(zip(keys, values, strict=True)), (base.keys(nest), base.values(nest))
    )


def _reader_of_attributes(value: object, names: Iterable[str]) -> Callable[[], Iterable[Any]]:
    return functools.partial(map, getattr, itertools.repeat(value), tuple(names), itertools.repeat(MISSING))


def _parts(build: Callable[..., Any], *names: str) -> Kind:
    """An immutable object that is made of these attributes."""
    return Kind(
        Role.IMMUTABLE,
        lambda value: {name: getattr(value, name) for name in names},
        put=lambda _, items: build(*items.values()),
    )


def _refuse_to_look(value: object) -> Items:
    raise NotFusible(f"function that reaches a {type(value).__name__}, in which a change cannot be seen")


def _built_in_method_items(method: Any) -> Items:
    """Of `items.append` the list matters, and of `math.sqrt` only itself."""
    owner = method.__self__
    if owner is None or isinstance(owner, types.ModuleType | type):
        return {method: None}
    return {method.__name__: owner}


OPAQUE = Kind(Role.IMMUTABLE, _refuse_to_look)
_DICT = Kind(Role.MUTABLE, put=_put_mapping, assign=assign_item, sight=_sight_of_dict)
_BUILT_IN_KINDS: dict[type, Kind] = {
    tuple: Kind(Role.IMMUTABLE, put=lambda old, items: new_tuple(type(old), *items.values())),
    list: _sequence(list),
    collections.deque: _sequence(collections.deque),
    bytearray: _sequence(bytearray),
    set: Kind(Role.MUTABLE, dict.fromkeys, put=_put_set, assign=_assign_member, sight=_sight_of_set),
    dict: _DICT._replace(facts=lambda nest: dict(nest.items())),
    slice: _parts(slice, "start", "stop", "step"),
    types.BuiltinMethodType: Kind(
        Role.IMMUTABLE, _built_in_method_items, put=lambda _, items: getattr(*reversed(items.popitem()))
    ),
    types.MethodType: _parts(types.MethodType, "__func__", "__self__"),
    functools.partial: _parts(
        lambda func, args, keywords: functools.partial(func, *args, **keywords), "func", "args", "keywords"
    ),
}


def built_in_kind(value: object) -> Kind | None:
    """Gives the kind of a number, an array, or one of Python's containers."""
    numpy = sys.modules.get("numpy")
    if type(value) in (float, complex):
        return Kind(Role.NUMBER)
    if numpy is not None and issubclass(type(value), numpy.generic):
        return (
            Kind(Role.NUMBER)
            if isinstance(value, numpy.inexact)
            else OPAQUE
            if isinstance(value, numpy.void)
            else FIXED
        )
    if type(value) is dict:
        return _DICT
    for base, kind in _BUILT_IN_KINDS.items():
        if issubclass(type(value), base):
            return kind
    with contextlib.suppress(TypeError):
        return _ARRAY_KINDS[library_of(value, "").name]
    return None


def attributes(cls: type, watched: set[str] | None) -> Kind:
    """Gives the kind of an object whose items are these attributes, or all."""
    slots = {
        name: member
        for base in reversed(cls.__mro__)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType) and not name.endswith("__")
    }

    def items(value: object) -> Items:
        found = dict(getattr(value, "__dict__", ()))
        for name, member in slots.items():
            with contextlib.suppress(AttributeError):
                found[name] = member.__get__(value)
        return found if watched is None else {name: item for name, item in found.items() if name in watched}

    def assign(value: object, name: str, item: Any) -> None:
        # Past the class's own __setattr__, which has had its say while the function was traced.
        if name not in slots:
            assign_item(vars(value), name, item)
        elif item is not MISSING:
            slots[name].__set__(value, item)
        else:
            with contextlib.suppress(AttributeError):
                slots[name].__delete__(value)

    def put(value: object, new: Items) -> None:
        for name, item in (dict.fromkeys(items(value), MISSING) | new).items():
            assign(value, name, item)

    def seen(names: list[str], values: list[Any], in_slots: Iterable[Any] = ()) -> Items:
        found = zip((*names, *slots), (*values, *in_slots), strict=True)
        return {name: x for name, x in found if x is not MISSING and (watched is None or name in watched)}

    def sight(value: object) -> Sight:
        own = _sight_of_dict(getattr(value, "__dict__", {})).views
        return Sight(seen, own, (_reader_of_attributes(value, slots),) if slots else ())

    return Kind(Role.MUTABLE, items, put=put, assign=assign, sight=sight)


class _Attribute(NamedTuple):
    name: str


def with_attributes(container: Kind, own: Kind) -> Kind:
    """Gives the kind of a subclass of a container, whose objects have both items and attributes."""

    def items(value: object) -> Items:
        named = {_Attribute(name): item for name, item in own.items(value).items()}
        if named and container.role is Role.IMMUTABLE:
            _refuse_to_look(value)
        return container.items(value) | named

    def put(value: object, new: Items) -> Any:
        made = container.stored(
            value, {key: item for key, item in new.items() if type(key) is not _Attribute}
        )
        return own.stored(made, {key.name: item for key, item in new.items() if type(key) is _Attribute})

    return Kind(container.role, items, put=put, parts=(container, own))


def cell_items(function: Any) -> Items:
    """Gives the variables of a function's closure."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:
            found[name] = MISSING
    return found


def assign_in_function(function: Any, name: str, item: Any) -> None:
    """Sets a variable of a function's closure, or its defaults."""
    names = function.__code__.co_freevars
    if name in names and item is MISSING:
        del function.__closure__[names.index(name)].cell_contents
    elif name in names:
        function.__closure__[names.index(name)].cell_contents = item
    elif name in DEFAULTS and item is not MISSING:
        setattr(function, name, item)


def sight_of_function(function: Any) -> Sight:
    """A cell refers to its contents, or to nothing."""
    cells = [functools.partial(gc.get_referents, cell) for cell in function.__closure__ or ()]

    def seen(defaults: list[Any], *contents: list[Any]) -> Items:
        values = (*defaults, *(x[0] if x else MISSING for x in contents))
        return dict(zip(DEFAULTS + function.__code__.co_freevars, values, strict=True))

    return Sight(seen, readers=(_reader_of_attributes(function, DEFAULTS), *cells))
