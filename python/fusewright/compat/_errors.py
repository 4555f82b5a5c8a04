"""Errors as nvFuser's callers expect them, and the refusal of what is out of scope."""

import functools
import re
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])
# Of several devices, or of scheduling by hand.
_OUT_OF_SCOPE_NAME = re.compile("(?i)^(?!_).*(mesh|multidevice|dtensor|shard|parallel|communicat|schedul)")
_SCHEDULING_NAMES = (
    "MemoryType LoadStoreOpType CacheOp IdMappingMode SwizzleType IterDomain KernelExecutor".split()
)


class FusionTypeError(TypeError, RuntimeError):
    """A TypeError that callers who expect nvFuser's RuntimeError catch too."""


class FusionValueError(ValueError, RuntimeError):
    """Likewise for ValueError."""


class FusionIndexError(IndexError, RuntimeError):
    """Likewise for IndexError."""


_RUNTIME_ERRORS = {TypeError: FusionTypeError, ValueError: FusionValueError, IndexError: FusionIndexError}


def raise_as_runtime_error(error: Exception) -> NoReturn:
    """Raises a TypeError, a ValueError or an IndexError as one that is a RuntimeError as well."""
    if type(error) not in _RUNTIME_ERRORS:
        raise error
    raise _RUNTIME_ERRORS[type(error)](*error.args).with_traceback(error.__traceback__) from None


def raises_runtime_errors(function: _Function) -> _Function:
    """Makes each of the function's TypeErrors, ValueErrors and IndexErrors a RuntimeError as well."""

    @functools.wraps(function)
    def translated(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (TypeError, ValueError, IndexError) as error:
            raise_as_runtime_error(error)

    return cast(_Function, translated)


def refuse(name: str) -> NoReturn:
    """Raises the error for what Fusewright will not do."""
    raise NotImplementedError(
        f"{name} is out of scope for Fusewright, which fuses elementwise operations and reductions "
        "on one device, and schedules them itself"
    )


class OutOfScope:
    """Stands for a function, class or enumeration. It can be imported, and any use of it raises."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *_args: object, **_kwargs: object) -> NoReturn:
        """Raises NotImplementedError."""
        refuse(self._name)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse(f"{self._name}.{name}")


def unknown_name(owner: str, name: str) -> OutOfScope:
    """Answers for an attribute that is not defined."""
    if (
        name in _SCHEDULING_NAMES
        or _OUT_OF_SCOPE_NAME.match(name)
        or (_OUT_OF_SCOPE_NAME.match(owner) and not name.startswith("_"))
    ):
        return OutOfScope(f"{owner}.{name}")
    raise AttributeError(f"{owner} has no attribute {name!r}")
