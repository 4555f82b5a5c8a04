"""Looks at a call of one of NumPy's functions: its name, and its nested arguments."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..modules import original_of
from ..numbers import Number, example, fixed
from ..tracing import NotFusible
from .array import Selection, Traced, refuse_selection


def leaves(value: Any) -> Iterator[Any]:
    """Goes through a nest of arguments."""
    if type(value) is dict or issubclass(type(value), tuple | list):
        for item in value.values() if type(value) is dict else value:
            yield from leaves(item)
    elif type(value) is slice:
        yield from (value.start, value.stop, value.step)
    else:
        yield value


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Rebuilds a nest of arguments or results."""
    if type(value) is dict:
        return {key: mapped(item, change) for key, item in value.items()}
    if type(value) is slice:
        return slice(*(change(bound) for bound in (value.start, value.stop, value.step)))
    if not issubclass(type(value), tuple | list):
        return change(value)
    if getattr(value, "__dict__", None):
        raise NotFusible(
            f"function that uses a {type(value).__name__}, which has attributes beside its items"
        )
    items = [mapped(item, change) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


def unknowns(value: Any) -> list[Any]:
    """Lists the leaves whose values may differ from call to call."""
    return [
        x for x in leaves(value) if type(x) in (Number, Selection) or (type(x) is Traced and x._known is None)
    ]


def real_of(leaf: Any) -> Any:
    """Gives the value of a leaf that is known, or of a float, to which the trace is then tied."""
    return leaf._known if type(leaf) is Traced else fixed(original_of(leaf))


def layout_of(leaf: Any) -> Any:
    """Gives a real array or number of the same type and layout."""
    if type(leaf) is Selection:
        refuse_selection()
    if type(leaf) is Traced:
        return leaf._phantom[()] if leaf._is_scalar else leaf._phantom
    return example(leaf)


def by_name(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Gives the arguments, as far as their names are known."""
    try:
        return inspect.signature(function).bind_partial(*args, **kwargs).arguments | kwargs
    except (TypeError, ValueError):  # a compiled function may have no signature
        return kwargs


def name_of(function: Any) -> str:
    """Gives such as "numpy.linalg.solve"."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"numpy.{owner.__name__}.{function.__name__}"
    is_scipys = isinstance(function, np.ufunc) and getattr(np, function.__name__, None) is not function
    module = getattr(function, "__module__", None) or ("scipy.special" if is_scipys else "numpy")
    public = [part for part in module.split(".") if not part.startswith("_")] or ["numpy"]
    return ".".join(
        [*public, getattr(function, "__qualname__", None) or getattr(function, "__name__", "function")]
    )
