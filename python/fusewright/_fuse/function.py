"""The decorator `fuse`."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Hashable, Iterable
from typing import Any, overload

from .._core import Plan
from .._progress import LOG
from .arguments import describe, fix_floats, map_leaves
from .compiled import Recorded, positional_names
from .trace import ACTIVE

_TRACES_KEPT = 512
_TRACES_BEFORE_WARNING = 32


class FusedFunction:
    """What `fuse` makes of a function. Call it as the function, or ask for its `plan`."""

    __name__: str

    def __init__(
        self, function: Callable[..., Any], static: str | Iterable[str], options: dict[str, bool]
    ) -> None:
        if not callable(function):
            raise TypeError(f"fuse takes a function, but got {function!r}; give its options by keyword")
        for name, value in options.items():
            if not isinstance(value, bool):
                raise TypeError(f"{name} must be a bool, but is {value!r}")
        self.__name__ = type(function).__name__
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._options = options
        self._static = frozenset([static] if isinstance(static, str) else static)
        self._static_positions = _positions(function, self._static)
        # By what `describe` gives, and for a function that reads sizes by the shapes too.
        self._recorded: dict[Hashable, Recorded] = {}
        self._variants = 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the function as generated kernels, and gives arrays of the arguments' own library."""
        if ACTIVE.get() is not None:
            return self._function(*args, **kwargs)
        recorded, inputs = self._find(args, kwargs)
        try:
            return recorded.run(inputs)
        except (TypeError, ValueError, IndexError) as error:
            complaint = type(error)(recorded.reworded(error))
        raise self._after_retracing(complaint, args, kwargs)

    def plan(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> Plan:
        """Gives the kernels that these arguments would run on `target`, by default "sm_90". It needs no GPU.

        If the function has its own parameter `target`, pass that by position.
        """
        if not isinstance(target, str | None):
            raise TypeError(
                f"plan: target must name a GPU, as 'sm_90' does, but is of type {type(target).__name__}; "
                "pass the function's own target by position"
            )
        recorded, inputs = self._find(args, kwargs)
        try:
            return recorded.plan(inputs, target)
        except (TypeError, ValueError, IndexError) as error:
            complaint = type(error)(recorded.reworded(error))
        raise self._after_retracing(complaint, args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str:
        return str(getattr(self, "__qualname__", self.__name__))

    def __repr__(self) -> str:
        return f"<fused function {self.__name__}>"

    def _find(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Recorded, list[Any]]:
        if self._static:
            args, kwargs = self._with_fixed_floats(args, kwargs)
        inputs: list[Any] = []
        key: Hashable = describe(args, inputs)
        if kwargs:
            key = (key, tuple(kwargs), describe(kwargs.values(), inputs), None)
        try:
            recorded = self._recorded.get(key)
        except TypeError:
            self._reject_unhashable(args, kwargs)
            raise
        if recorded is not None and not recorded.reads_sizes:
            return recorded, inputs
        sized_key = (tuple([getattr(value, "shape", None) for value in inputs]), key, "sized")
        is_new = recorded is None
        recorded = self._recorded.get(sized_key)
        if recorded is None:
            recorded = Recorded(self._function, args, kwargs, self._options)
            self._keep(recorded, [key, sized_key] if recorded.reads_sizes else [key], is_new)
        return recorded, inputs

    def _with_fixed_floats(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (
            tuple(fix_floats(arg) if k in self._static_positions else arg for k, arg in enumerate(args)),
            {name: fix_floats(arg) if name in self._static else arg for name, arg in kwargs.items()},
        )

    def _keep(self, recorded: Recorded, keys: list[Hashable], is_new_variant: bool) -> None:
        LOG.debug("traced %s for %s", self.__name__, "these sizes" if recorded.reads_sizes else "all sizes")
        self._recorded.update(dict.fromkeys(keys, recorded))
        for oldest in list(self._recorded)[:-_TRACES_KEPT]:
            self._recorded.pop(oldest, None)
        self._variants += is_new_variant
        if is_new_variant and self._variants == _TRACES_BEFORE_WARNING:
            LOG.warning(
                "%s has been traced %d times. Each new value of an int, str or static argument is traced and "
                "may compile: pass a number that keeps changing as a float.",
                self.__name__,
                self._variants,
            )

    def _after_retracing(
        self, complaint: Exception, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Exception:
        """Sizes that do not fit raise here, at the user's own line, unless it was these that were traced."""
        Recorded(self._function, *self._with_fixed_floats(args, kwargs), self._options)
        return complaint

    def _reject_unhashable(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        def check(leaf: Any, label: str) -> None:
            if not isinstance(leaf, Hashable) and not hasattr(leaf, "dtype"):
                raise TypeError(
                    f"{self.__name__}: {label} must be an array, a number, a tuple, list or dict of such, or "
                    f"hashable, but is a {type(leaf).__name__}"
                ) from None

        for name, arg in [
            *zip(positional_names(self._function, len(args)), args, strict=True),
            *kwargs.items(),
        ]:
            map_leaves(arg, check, name)


def _positions(function: Callable[..., Any], static: frozenset[str]) -> frozenset[int]:
    if not static:
        return frozenset()
    known = list(inspect.signature(function).parameters)
    if unknown := static - set(known):
        raise ValueError(f"static must name parameters among {', '.join(known)}, but has {min(unknown)!r}")
    return frozenset(k for k, name in enumerate(positional_names(function, len(known))) if name in static)


@overload
def fuse(
    function: Callable[..., Any],
    /,
    *,
    static: str | Iterable[str] = (),
    autotune: bool = False,
    batch_invariant: bool = False,
) -> FusedFunction: ...


@overload
def fuse(
    *, static: str | Iterable[str] = (), autotune: bool = False, batch_invariant: bool = False
) -> Callable[[Callable[..., Any]], FusedFunction]: ...


def fuse(
    function: Callable[..., Any] | None = None,
    /,
    *,
    static: str | Iterable[str] = (),
    autotune: bool = False,
    batch_invariant: bool = False,
) -> FusedFunction | Callable[[Callable[..., Any]], FusedFunction]:
    """Makes a function of PyTorch, CuPy, JAX or NumPy arrays run as few CUDA kernels.

        @fusewright.fuse
        def rms_norm(x, weight, eps=1e-6):
            return x * fusewright.rsqrt((x * x).mean(axis=-1, keepdims=True) + eps) * weight

    The function runs once, on `Traced` arrays, for each mix of types and ranks. Float arguments are
    parameters of the kernels, unless `static` names them. Ints, strings and whatever else the function
    reads are part of the trace. `autotune` and `batch_invariant` are as for `FusionDefinition`.
    """
    options = {"autotune": autotune, "batch_invariant": batch_invariant}
    if function is None:
        return functools.partial(FusedFunction, static=static, options=options)
    return FusedFunction(function, static, options)
