"""The arguments and results of a fused function: arrays and numbers, nested in tuples, lists and dicts."""

import enum
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from .._arrays import library_of
from .trace import plain_number


class Kind(enum.Enum):
    """What a fused function makes of a type."""

    ARRAY = enum.auto()
    TENSOR = enum.auto()  # PyTorch's, which may need a gradient
    IMMUTABLE = enum.auto()  # JAX's
    FLOAT = enum.auto()  # a parameter of the kernels
    SEQUENCE = enum.auto()
    DICT = enum.auto()
    FIXED = enum.auto()  # part of the trace


# Looking up a member of an enum is slow for the warm path.
_ARRAY, _TENSOR, _IMMUTABLE, _FLOAT, _SEQUENCE, _DICT, _FIXED = Kind
_KINDS: dict[type, Kind] = {}
_ARRAY_KINDS = {"PyTorch tensor": _TENSOR, "JAX array": _IMMUTABLE}


@dataclass(frozen=True)
class FixedFloat:
    """A float that is part of the trace. Its text tells the zeros apart, and makes NaN equal itself."""

    text: str
    value: float = field(compare=False)


def kind_of(value: object) -> Kind:
    """Gives the kind of every value of this one's type."""
    known = _KINDS.get(type(value))
    return known or _KINDS.setdefault(type(value), _classify(value))


def _classify(value: object) -> Kind:
    if isinstance(value, tuple | list):
        return _SEQUENCE
    if isinstance(value, dict):
        return _DICT
    number = plain_number(value)
    if number is not None:
        return _FLOAT if isinstance(number, float) else _FIXED
    if isinstance(value, type | str) or not (hasattr(value, "dtype") and hasattr(value, "shape")):
        return _FIXED
    return _ARRAY_KINDS.get(library_of(value, "an array argument").name, _ARRAY)


def describe(values: Iterable[Any], inputs: list[Any]) -> tuple[Hashable, ...]:
    """Gives all that a trace depends on but for sizes, and appends the arrays and floats to `inputs`."""
    key: list[Any] = []
    for value in values:
        kind = _KINDS.get(type(value)) or kind_of(value)
        if kind is _TENSOR:
            key.append((value.dtype, value.ndim, value.requires_grad))
        elif kind is _ARRAY or kind is _IMMUTABLE:
            key.append((value.dtype, value.ndim, type(value)))
        elif kind is _FLOAT:
            key.append(float)
        else:
            if kind is _SEQUENCE:
                key.append((type(value), describe(value, inputs)))
            elif kind is _DICT:
                key.append((type(value), tuple(value), describe(value.values(), inputs)))
            else:
                key.append((type(value), value))
            continue
        inputs.append(value)
    return tuple(key)


def map_leaves(value: Any, change: Callable[[Any, str], Any], path: str = "") -> Any:
    """Rebuilds a nest, visiting in the order of `describe`. `change` gets each leaf, and its path."""
    if isinstance(value, dict):
        items = {key: map_leaves(item, change, f"{path}[{key!r}]") for key, item in value.items()}
        return items if type(value) is dict else _like(value, items)
    if not isinstance(value, tuple | list):
        return change(value, path)
    changed = [map_leaves(item, change, f"{path}[{k}]") for k, item in enumerate(value)]
    return type(value)(*changed) if hasattr(value, "_fields") else type(value)(changed)


def _like(model: Any, items: dict[Any, Any]) -> Any:
    copy = model.copy()
    copy.update(items)
    return copy


def fix_floats(value: Any) -> Any:
    """Marks the floats of a nest as part of the trace."""
    return map_leaves(
        value, lambda leaf, _: FixedFloat(float(leaf).hex(), float(leaf)) if kind_of(leaf) is _FLOAT else leaf
    )
