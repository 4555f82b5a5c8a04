"""Sends a call of `fusewright.NAME` to the library of its arrays."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

from ..._arrays import library_of
from ..numbers import compute, is_scalar
from ..tracing import active
from .dtypes import ElementType, element_type

_Function = TypeVar("_Function", bound=Callable[..., Any])
_MODULES = {"torch": "..torch.functions", "jax": "..jax.functions", "numpy": "..numpy.functions"}
_LIBRARIES = {"PyTorch tensor": "torch", "JAX array": "jax"}


def _library_of(value: Any) -> str | None:
    """Tells by an array, a device or a dtype."""
    package = type(value).__module__.partition(".")[0].removesuffix("lib")
    if (
        package in ("torch", "jax")
        or is_scalar(value)
        or not hasattr(value, "shape")
        or isinstance(value, type)
    ):
        return package if package in ("torch", "jax") else None
    is_traced = type(value).__module__.startswith("fusewright")
    return (
        "numpy"
        if is_traced or package == "numpy"
        else _LIBRARIES.get(library_of(value, "an argument").name, "numpy")
    )


def _flat(values: Iterable[Any]) -> Iterable[Any]:
    for value in values:
        yield from _flat(value) if issubclass(type(value), list | tuple) else [value]


def call(name: str, *args: Any, **kwargs: Any) -> Any:
    """Without an array to tell the library by, it is that of the trace in progress, or else NumPy."""
    frontend, found = active(), {_library_of(value) for value in _flat([*args, *kwargs.values()])}
    library = frontend.library if frontend else next((each for each in _MODULES if each in found), "numpy")
    module = importlib.import_module(_MODULES[library], __package__)

    def native(dtype: ElementType) -> Any:
        return getattr(sys.modules["torch"], dtype.name) if library == "torch" else dtype.dtype

    if "dtype" in kwargs:
        kwargs["dtype"] = element_type(kwargs["dtype"], f"{name}: dtype")
    args = tuple(native(x) if type(x) is ElementType else x for x in args)
    return module.call(
        name, args, {key: native(x) if type(x) is ElementType else x for key, x in kwargs.items()}
    )


def elementwise(name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
    """As `call`. Numbers alone give a number, computed in double precision as in Python."""
    if not all(map(is_scalar, args)) or any(type(x).__name__ == "Traced" for x in args):
        return call(name, *args, **options)
    function = _of_numbers(name, tuple(options.items()))
    return compute(function, tuple(args), name if name in ("sqrt", "exp", "log") else None)


@functools.cache
def _of_numbers(name: str, options: tuple[tuple[str, Any], ...]) -> Any:
    return importlib.import_module(_MODULES["numpy"], __package__).of_numbers(name, dict(options))


def delegated(declaration: _Function) -> _Function:
    """Gives a function with this signature and docstring, which the arrays' library computes.

    None stands for a parameter's default, but as an axis.
    """
    signature, name = inspect.signature(declaration), declaration.__name__

    @functools.wraps(declaration)
    def function(*args: Any, **kwargs: Any) -> Any:
        given, positional, named = signature.bind(*args, **kwargs).arguments, [], {}
        for key, parameter in signature.parameters.items():
            value = given.get(key, parameter.default)
            value = parameter.default if value is None and key != "axis" else value
            if parameter.kind is parameter.VAR_POSITIONAL:
                positional += given.get(key, ())
            elif parameter.kind is parameter.POSITIONAL_ONLY:
                positional += [value] * (value is not None)
            elif value is not None or key == "axis":
                named[key] = value
        return call(name, *positional, **named)

    return cast(_Function, function)
