"""What a traced function sees in place of NumPy, CuPy and SciPy.

NumPy hands a call over only if an argument is traced, and `asarray` never. So these modules and their
functions are replaced while a function is traced. The libraries' own Python code can run on traced arrays in
the same way.
"""

from __future__ import annotations

import builtins
import functools
import importlib
import importlib.util
import math
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._arrays.base import DTYPES
from ..modules import StandIn, guard_against_chance, original_of
from ..numbers import compute, example, is_scalar
from ..scope import Scope, package_of
from ..tracing import active
from .array import Traced, tracer

_PACKAGES = {"numpy": ("numpy", "scipy"), "cupy": ("cupy", "cupyx")}
_TWINS = {
    "cupy": "numpy",
    "cupy.linalg": "numpy.linalg",
    "cupy.lib.stride_tricks": "numpy.lib.stride_tricks",
    "cupyx.scipy.special": "scipy.special",
}
# What CuPy's function gives, from what NumPy's does, where that differs.
_AS_IN_CUPY: dict[Any, Callable[[Any], Any]] = {
    np.diag: lambda view: view.copy(),
    np.gradient: lambda found: list(found) if type(found) is tuple else found,
}


class _LibraryGlobals(dict[str, Any]):
    """The globals of a library's module, with stand-ins among them."""

    def __init__(self, variables: dict[str, Any]) -> None:
        super().__init__(
            __builtins__=builtins,
            __name__=variables.get("__name__"),
            __package__=variables.get("__package__"),
        )
        self._variables = variables

    def __missing__(self, name: str) -> Any:
        return wrapped(self._variables[name], "numpy", None)


def on_stand_ins(function: Any) -> Callable[..., Any] | None:
    """Gives a copy of a library's Python function that calls stand-ins. None for a compiled function."""
    source = getattr(function, "_implementation", function)
    if type(source) is not types.FunctionType or package_of(source.__module__) not in _PACKAGES["numpy"]:
        return None
    parts = (
        source.__name__,
        source.__defaults__,
        source.__closure__ and tuple(map(_cell, source.__closure__)),
    )
    copy = types.FunctionType(source.__code__, _LibraryGlobals(source.__globals__), *parts)
    copy.__kwdefaults__ = source.__kwdefaults__
    return copy


def _cell(cell: types.CellType) -> types.CellType:
    """A decorator keeps the function that it wraps in one."""
    try:
        contents = cell.cell_contents
    except ValueError:
        return cell
    is_function = type(contents) is types.FunctionType
    return types.CellType(wrapped(contents, "numpy", None)) if is_function else cell


class _Function(StandIn):
    """Only code that has been searched for its state gets traced arrays: other code might keep them."""

    __slots__ = ("_scope",)

    def __init__(self, function: Any, library: str, scope: Scope | None) -> None:
        super().__init__(function, lambda member: wrapped(member, library, scope))
        self._scope = scope

    def _frontend(self) -> Any:
        """Gives the trace to which the caller of the calling method belongs, or None."""
        frontend: Any = active()
        if not hasattr(frontend, "dispatch"):
            return None
        is_searched = self._scope is None or id(sys._getframe(2).f_code) in self._scope.codes
        return frontend if is_searched or self._original is frontend.call.roots[0] else None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        frontend, function = self._frontend(), self._original
        args, kwargs = tuple(map(original_of, args)), {key: original_of(x) for key, x in kwargs.items()}
        if frontend is None:
            return function(*args, **kwargs)
        if function is getattr(frontend.xp, "get_array_module", None):
            return frontend.wrapped(frontend.xp)
        twin = function if frontend.xp is np else _twin_of(function)
        if isinstance(twin, np.ufunc) and all(map(is_scalar, args)):
            return twin(*args, **kwargs)
        result = frontend.dispatch(twin, args, kwargs, function)
        return _AS_IN_CUPY[twin](result) if twin is not function and twin in _AS_IN_CUPY else result

    def __getitem__(self, index: Any) -> Any:
        """Serves such as `np.r_`."""
        frontend, owner = self._frontend(), self._original
        return (
            owner[index]
            if frontend is None
            else frontend.dispatch(type(owner).__getitem__, (owner, index), {})
        )


class _ScalarType(StandIn):
    """Is such as `np.float32`, which is both a type and a conversion."""

    __slots__ = ()

    @property
    def dtype(self) -> Any:
        return np.dtype(self._original)

    def __call__(self, *args: Any) -> Any:
        if len(args) == 1 and type(args[0]) is Traced:
            return args[0].astype(self._original)[()]
        return compute(self._original, args)

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, self._original)

    def __subclasscheck__(self, cls: type) -> bool:
        return issubclass(original_of(cls), self._original)


def _broadcast(*operands: Any) -> Any:
    """Is `np.broadcast`. Of traced arrays it tells only the shape."""
    if all(type(x) is not Traced or x._known is not None for x in operands):
        return np.broadcast(*operands)
    shape = np.broadcast_shapes(*map(np.shape, operands))
    return types.SimpleNamespace(shape=shape, ndim=len(shape), size=math.prod(shape))


class _Converter:
    """Is the compiled class by which many of NumPy's Python functions make arrays of their arguments."""

    def __init__(self, *operands: Any) -> None:
        self._operands = operands
        self._is_weak = [
            example(x).__class__ in (int, float, complex) and type(x) is not Traced for x in operands
        ]
        self.has_pyscalars = any(self._is_weak)
        self.scalar_input = tuple(isinstance(x, int | float | complex | np.generic) for x in operands)

    def __getitem__(self, position: int) -> Any:
        return tracer().dispatch(np.asarray, [self._operands[position]], {})

    def as_arrays(self, subok: bool = True, pyscalars: str = "convert_if_no_array") -> tuple[Any, ...]:
        converts = pyscalars == "convert" or (pyscalars != "preserve" and all(self._is_weak))
        return tuple(self[k] if converts or not self._is_weak[k] else x for k, x in enumerate(self._operands))

    def result_type(self, extra_dtype: Any = None, ensure_inexact: bool = False) -> Any:
        extras = [extra_dtype] * (extra_dtype is not None) + [0.0] * ensure_inexact
        return tracer().dispatch(np.result_type, [*self.as_arrays(pyscalars="preserve"), *extras], {})

    def wrap(self, array: Any, to_scalar: bool | None = None) -> Any:
        gives_scalar = all(self.scalar_input) if to_scalar is None else to_scalar
        return array[()] if gives_scalar and not array.ndim else array


def _twin_of(function: Any) -> Any:
    """Gives NumPy's or SciPy's function for one of CuPy's or, if there is none, that one."""
    twins, owner = _twins_among(tuple(name for name in _TWINS if name in sys.modules)), _owner_of(function)
    if owner is function:
        return twins.get(id(function), function)
    return getattr(twins[id(owner)], function.__name__) if id(owner) in twins else function


@functools.cache
def _twins_among(modules: tuple[str, ...]) -> dict[int, Any]:
    """Gives, by the id of each of CuPy's functions, that of the same name in NumPy or SciPy."""
    found: dict[int, Any] = {}
    for module in modules:
        if importlib.util.find_spec(package_of(_TWINS[module])) is not None:
            theirs = vars(importlib.import_module(_TWINS[module]))
            own = {name: x for name, x in vars(sys.modules[module]).items() if callable(theirs.get(name))}
            # The first wins: `cupyx.scipy.special.round` is `cupy.round`, and takes NumPy's arguments.
            found = {id(function): theirs[name] for name, function in own.items()} | found
    return found


def wrapped(value: Any, library: str, scope: Scope | None) -> Any:
    """Gives the stand-in for a module or a function of the library, and anything else as it is.

    Without a scope, it is for the library's own code.
    """
    if scope is None and type(value) is type and value.__name__ in ("broadcast", "_array_converter"):
        return _broadcast if value is np.broadcast else _Converter
    is_library = issubclass(type(value), types.ModuleType) and value.__name__ == library
    if scope is not None and not is_library and (guarded := guard_against_chance(value, scope)) is not value:
        return guarded
    stand_in = _stand_in(value, library, scope)
    if stand_in is value or scope is None or _owner_of(value) is not value:  # a bound method is new each time
        return stand_in
    return scope.stand_ins.setdefault((library, id(value)), stand_in)


def _owner_of(value: Any) -> Any:
    owner = value.__self__ if type(value) in (types.MethodType, types.BuiltinMethodType) else None
    return value if owner is None or isinstance(owner, types.ModuleType) else owner


def _stand_in(value: Any, library: str, scope: Scope | None) -> Any:
    if issubclass(type(value), types.ModuleType):
        is_ours = package_of(value.__name__) in _PACKAGES[library]
        return StandIn(value, lambda member: wrapped(member, library, scope)) if is_ours else value
    if issubclass(type(value), type):
        # Code that compares a dtype's `type` by identity needs the real one.
        converts = scope is not None and "type" not in scope.names and value.__name__ in DTYPES
        return _ScalarType(value) if converts and issubclass(value, np.generic) else value
    owner = _owner_of(value)
    homes = [type(owner).__module__, *([getattr(owner, "__module__", None)] if callable(owner) else [])]
    is_indexer = type(value).__name__ in ("RClass", "CClass")
    is_distribution = scope is not None and type(value).__name__.endswith("_frozen")
    if not (callable(value) or is_indexer or is_distribution) or isinstance(
        owner, np.ndarray | np.generic | np.dtype
    ):
        return value
    if scope is None and (isinstance(owner, np.ufunc) or owner is not value):
        return value  # a ufunc hands its calls over by itself
    return (
        _Function(value, library, scope) if set(map(package_of, homes)) & set(_PACKAGES[library]) else value
    )


class _Namespace(StandIn):
    """Under its own name, code for the array API would take NumPy's shortcuts, which need real arrays."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name == "__name__":
            return f"fusewright.{self._original.__name__}"
        return self._wrap(getattr(self._original if hasattr(self._original, name) else np, name))


def namespace(xp: Any) -> Any:
    """Gives what `x.__array_namespace__()` gives."""
    library = xp.__name__
    return _Namespace(xp, lambda member: wrapped(wrapped(member, library, None), "numpy", None))
