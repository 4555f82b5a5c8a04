"""The functions of NumPy that are generated directly. Most others are NumPy's own Python code on these."""

import functools
from typing import Any

import numpy as np

from . import creation, indexing, products, reductions, searching, special, ufuncs, views
from .registry import RULES, TAKING_SELECTIONS, Rule

__all__ = ["creation", "indexing", "products", "reductions", "searching", "special", "ufuncs", "views"]


def find(function: Any) -> Rule | None:
    """Gives the rule for a function, a ufunc, a ufunc's method or an array's."""
    if function in RULES:
        return RULES[function]
    if isinstance(function, np.ufunc):
        body = ufuncs.GENERATED.get(function) or special.body_of(function)
        return functools.partial(ufuncs.call, function, body)
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if isinstance(owner, np.ufunc):
        method = RULES.get(getattr(np.ufunc, name))
        return method and functools.partial(method, owner)
    if getattr(function, "__objclass__", None) is np.ndarray and name in _LIKE_FUNCTIONS:
        return lambda tracer, *args, **kwargs: getattr(np, name)(*args, **kwargs)
    return special.find(function)


def takes_selections(function: Any) -> bool:
    """Tells whether the function can take what a mask selects."""
    name = getattr(function, "__name__", "")
    is_method = getattr(function, "__objclass__", None) is np.ndarray and name in _LIKE_FUNCTIONS
    is_elementwise = isinstance(function, np.ufunc) and function.signature is None
    return is_elementwise or (getattr(np, name) if is_method else function) in TAKING_SELECTIONS


# The methods that take the arguments of the function of their name.
_LIKE_FUNCTIONS = frozenset(
    """all any argmax argmin clip cumprod cumsum diagonal dot max mean min prod ravel repeat round
    searchsorted squeeze std sum swapaxes take trace var""".split()
)
