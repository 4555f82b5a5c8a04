"""Lets `numpy.exp(x)`, `torch.exp(x)` and `x.exp()` trace, where they mean what our function does."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from . import elementwise, operands
from .trace import refuse

_NUMPY_MODULES = ("numpy", "numpy.linalg", "scipy.special")
_TORCH_MODULES = ("torch", "torch.nn.functional", "torch.ops.aten")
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
# With `dim=()` these reduce all axes in PyTorch, and none in the standard.
_TORCH_REDUCES_ALL = frozenset("amax amin count_nonzero mean sum".split())
# What PyTorch's Python wrappers pass when the user has said nothing.
_TORCH_DEFAULTS = {"inplace": False, "dtype": None, "_stacklevel": 3}
# How to write the methods that the standard lacks.
_INSTEAD = {
    "x.astype(dtype)": "to type type_as float double half bfloat16 int long bool",
    "x.reshape(shape)": "view flatten ravel",
    "x.mT, or fusewright.permute_dims(x, axes)": "t transpose permute swapaxes",
    "x[None], or fusewright.expand_dims(x, axis)": "unsqueeze",
    "x.clip(min, max)": "clamp",
    "x.copy()": "clone contiguous",
    "fusewright.cumulative_sum(x, axis)": "cumsum",
    "fusewright.cumulative_prod(x, axis)": "cumprod",
    "x.ndim": "dim",
    "x.size": "numel",
}


def method(x: object, name: str) -> Callable[..., Any]:
    """Gives an elementwise function as a method, as PyTorch has them, or says what to write instead."""
    function = None if name.startswith("_") else _our_function(name)
    if (
        function is not None
        and function.__module__ == elementwise.__name__
        and name not in ("equal", "where")
    ):
        return functools.partial(function, x)
    instead = next((text for text, names in _INSTEAD.items() if name in names.split()), None)
    if instead is None and function is not None:
        instead = f"fusewright.{name}"
    raise AttributeError(
        f"a traced array has no attribute {name!r}" + (f": use {instead}" if instead else "")
    )


def _our_function(name: str) -> Callable[..., Any] | None:
    function = getattr(sys.modules["fusewright"], name, None)
    return function if inspect.isfunction(function) and function.__module__.startswith(__package__) else None


def refuse_call(spelling: str, args: Sequence[Any]) -> NoReturn:
    """Raises the error for a function that has no counterpart."""
    for value in args:
        if hasattr(value, "dtype"):
            operands.operand(spelling, value)  # an array from outside is the likelier mistake
    refuse(f"{spelling} cannot be traced", "Use one of fusewright's functions, or call it outside.")


def _look_up(dotted: str) -> object:
    package, *path = dotted.split(".")
    return functools.reduce(lambda owner, name: getattr(owner, name, None), path, sys.modules.get(package))


def _spelling_in(modules: Sequence[str], function: Any, args: Sequence[Any]) -> str:
    """Gives the function's full name in one of these modules. A namesake elsewhere may mean anything."""
    for module in modules:
        if _look_up(spelling := f"{module}.{function.__name__}") is function:
            return spelling
    home = getattr(function, "__module__", None)
    refuse_call(f"{home}.{function.__name__}" if home else function.__name__, args)


def _call(spelling: str, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    function = _our_function(name)
    if function is None:
        refuse_call(spelling, args)
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        refuse(
            f"{spelling} cannot be traced with these arguments: {error}",
            f"Use fusewright.{name}({', '.join(signature.parameters)}).",
        )
    return function(*args, **kwargs)


def from_numpy(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Traces a call that NumPy hands over."""
    # NumPy hands over its scalars as arrays of rank 0.
    plain = [
        arg.item() if type(arg).__module__ == "numpy" and getattr(arg, "shape", None) == () else arg
        for arg in args
    ]
    name, spelling = function.__name__, _spelling_in(_NUMPY_MODULES, function, plain)
    renamed = {_NUMPY_KEYWORDS.get(key, key): value for key, value in kwargs.items()}
    return _call(spelling, _NUMPY_NAMES.get(name, name), plain, renamed)


def from_torch(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Traces a call that PyTorch hands over."""
    name, spelling = function.__name__, _spelling_in(_TORCH_MODULES, function, args)
    if name in _TORCH_DIFFERS:
        refuse(
            f"{spelling} cannot be traced", f"Use fusewright.{name}, which follows the array API standard."
        )
    renamed = {
        _TORCH_KEYWORDS.get(key, key): value
        for key, value in kwargs.items()
        if key not in _TORCH_DEFAULTS or value is not _TORCH_DEFAULTS[key]
    }
    if name in _TORCH_REDUCES_ALL:
        args = [None if _names_no_axis(value) else value for value in args]
        renamed = {key: None if _names_no_axis(value) else value for key, value in renamed.items()}
    result = _call(spelling, _TORCH_NAMES.get(name, name), args, renamed)
    if name == "sign":  # PyTorch's is 0 for NaN
        return elementwise.where(elementwise.FROM_TABLE["isnan"](result), False, result)
    return result.copy() if name == "flip" else result  # PyTorch's is no view


def _names_no_axis(value: object) -> bool:
    return isinstance(value, tuple | list) and not value
