"""Lets `numpy.exp(x)` and `torch.exp(x)` trace, where they mean what our function does."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from . import operands
from .trace import refuse

_SHARED_NAMES = {
    "absolute": "abs",
    "amax": "max",
    "amin": "min",
    "arccos": "acos",
    "arccosh": "acosh",
    "arcsin": "asin",
    "arcsinh": "asinh",
    "arctan": "atan",
    "arctan2": "atan2",
    "arctanh": "atanh",
    "cumprod": "cumulative_prod",
    "cumsum": "cumulative_sum",
    "true_divide": "divide",
}
_NUMPY_NAMES = _SHARED_NAMES | {
    "concatenate": "concat",
    "invert": "bitwise_invert",
    "left_shift": "bitwise_left_shift",
    "power": "pow",
    "right_shift": "bitwise_right_shift",
    "rint": "round",
    "transpose": "permute_dims",
}
_NUMPY_KEYWORDS = {"a_max": "max", "a_min": "min", "ddof": "correction", "newshape": "shape"}
_TORCH_NAMES = _SHARED_NAMES | {
    "bitwise_not": "bitwise_invert",
    "clamp": "clip",
    "div": "divide",
    "eq": "equal",
    "ge": "greater_equal",
    "gt": "greater",
    "le": "less_equal",
    "lt": "less",
    "mul": "multiply",
    "ne": "not_equal",
    "neg": "negative",
    "sub": "subtract",
    "cat": "concat",
}
_TORCH_KEYWORDS = {"dim": "axis", "keepdim": "keepdims"}
# PyTorch has these names too, with other arguments, defaults or results.
_TORCH_DIFFERS = frozenset("equal layer_norm max min repeat rms_norm squeeze std var".split())
# What PyTorch's Python wrappers pass when the user has said nothing.
_TORCH_DEFAULTS = {"inplace": False, "dtype": None, "_stacklevel": 3}


def _call(spelling: str, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    function = getattr(sys.modules["fusewright"], name, None)
    if not inspect.isfunction(function) or not function.__module__.startswith(__package__):
        for value in args:
            if hasattr(value, "dtype"):
                operands.operand(spelling, value)  # an array from outside is the likelier mistake
        refuse(f"{spelling} cannot be traced", "Use one of fusewright's functions, or call it outside.")
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        refuse(
            f"{spelling} cannot be traced with these arguments: {error}",
            f"Use fusewright.{name}({', '.join(signature.parameters)}).",
        )
    return function(*args, **kwargs)


def from_numpy(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Traces a call of the NumPy function of this name."""
    # NumPy hands over its scalars as arrays of rank 0.
    plain = [
        arg.item() if type(arg).__module__ == "numpy" and getattr(arg, "shape", None) == () else arg
        for arg in args
    ]
    renamed = {_NUMPY_KEYWORDS.get(key, key): value for key, value in kwargs.items()}
    return _call(f"numpy.{name}", _NUMPY_NAMES.get(name, name), plain, renamed)


def from_torch(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Traces a call of the PyTorch function of this name."""
    if name in _TORCH_DIFFERS:
        refuse(
            f"torch.{name} cannot be traced", f"Use fusewright.{name}, which follows the array API standard."
        )
    renamed = {
        _TORCH_KEYWORDS.get(key, key): value
        for key, value in kwargs.items()
        if key not in _TORCH_DEFAULTS or value is not _TORCH_DEFAULTS[key]
    }
    return _call(f"torch.{name}", _TORCH_NAMES.get(name, name), args, renamed)
