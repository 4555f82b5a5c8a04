"""The decorator `fuse`."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import types
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, overload

from .._arrays import library_of
from .._callers import caller, line_of
from .._core import CallReader, InternalError, Plan, count_fallback
from .._progress import LOG
from .edits import is_same
from .frontend import Call, Frontend, History, Origin
from .modules import check_steady
from .nests import MISSING, Role
from .numbers import is_real_float
from .recording import Trace, unfused
from .scope import Scope, Wrapper
from .substitution import DISTURBED, Answer, Unanswered, contents_of, origins_of
from .threads import OtherThreads
from .tracing import IN_PROGRESS, Mismatch, NotFusible, NotThisTime, Untraceable, active

_KEYS_KEPT = 512
_TRACES_PER_KEY = 32
_TRACES_BEFORE_WARNING = 32
# By precedence: each one's module and class.
_FRONT_ENDS = {
    "PyTorch tensor": (".torch.frontend", "Tracer"),
    "JAX array": (".jax.frontend", "Tracer"),
    "CuPy array": (".numpy.frontend", "CuPyTracer"),
    "NumPy array": (".numpy.frontend", "Tracer"),
}


def _front_end(library: str) -> type[Frontend]:
    module, name = _FRONT_ENDS[library]
    found: type[Frontend] = getattr(importlib.import_module(module, __package__), name)
    return found


@dataclass
class _Family:
    """The calls whose keys differ only in sizes and strides."""

    history: History = field(default_factory=History)
    general: list[Trace] = field(default_factory=list)  # the traces that have symbolic sizes


class FusedFunction(Wrapper):
    """What `fuse` makes of a function. Call it as the function, or ask for its `plan`."""

    __name__: str

    def __init__(
        self, function: Callable[..., Any], static: str | Iterable[str], options: dict[str, Any]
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
        self._static = _checked_names(function, static)
        self._scope = Scope(function)
        self._root = self._scope.sealed(function)
        self._literals = History()
        self._trace_count = 0
        self._has_run_plain = False
        self._forget()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Gives what the function gives, and computes that in generated kernels."""
        if IN_PROGRESS.thread is not None:
            with IN_PROGRESS.lock:  # another thread's stand-ins must be gone
                if active() is not None:
                    return self._function(*args, **kwargs)
        given: dict[Any, Any] = kwargs
        try:
            while True:
                result = self._run(self._root, args, given, self._traces)
                if result is MISSING:
                    result = self._run_new_trace(args, given)
                if type(result) is not Answer:
                    return result
                given = given | {len(given) - len(kwargs): result.value}
        except NotFusible as error:
            reason = str(error)
        result = self._function(*args, **kwargs)  # a mistake of the user's raises here, as it would anyway
        count_fallback(reason)
        if not self._has_run_plain:
            self._has_run_plain = True
            LOG.warning("%s: %s runs unfused, as a %s", caller(), self.__name__, reason)
        return result

    def plan(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> Plan:
        """Gives the kernels that these arguments would run on `target`, by default "sm_90". It needs no GPU.

        If the function has its own parameter `target`, pass that by position.
        """
        if not isinstance(target, str | None):
            raise TypeError(
                f"plan: target must name a GPU, as 'sm_90' does, but is of type {type(target).__name__}; "
                "pass the function's own target by position"
            )
        given: dict[Any, Any] = kwargs
        try:
            while True:
                trace, nodes = self._new_trace(args, given, only_plans=True)
                result: Plan | Answer = trace.plan(nodes, target)
                if not isinstance(result, Answer):
                    return result
                given = given | {len(given) - len(kwargs): result.value}
        except NotFusible as reason:
            raise TypeError(f"plan: {self.__name__} would run unfused, as a {reason}") from None

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str:
        return str(getattr(self, "__qualname__", self.__name__))

    def __repr__(self) -> str:
        return f"<fused function {self.__name__}>"

    def _forget(self) -> None:
        """Starts anew, since keys now cover more state."""
        self._traces: dict[Hashable, tuple[Trace, ...]] = {}
        self._families: dict[Hashable, _Family] = {}
        self._reader = CallReader(self._scope.kind_of, list(self._scope.variables), MISSING, Mismatch)
        self._run = self._reader.run

    def _run_new_trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for _ in range(_TRACES_PER_KEY):  # one that was made for other sizes may turn out not to hold
            trace, nodes = self._new_trace(args, kwargs, only_plans=False)
            with contextlib.suppress(Mismatch):
                return trace.run(nodes)
        raise NotFusible("function whose state changes while it is traced")

    def _new_trace(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], *, only_plans: bool
    ) -> tuple[Trace, list[Any]]:
        roots = (self._root, args, kwargs)
        with IN_PROGRESS.lock:
            if self._scope.grow([self._function, args, kwargs]):
                self._forget()
            others = OtherThreads()
            origins = origins_of(*roots, self._scope)
            key, nodes = self._reader.read(*roots)
            if len(nodes) != len(origins) and others.exist:
                raise NotThisTime(DISTURBED)
            library = self._library(nodes, origins)
            if sum(map(self._scope.watch, _front_end(library).switches)):
                self._forget()
                key, nodes = self._reader.read(*roots)
            family = self._families.setdefault(key[0], _Family())
            known = self._traces.get(key, ())
            fitting = (
                each for each in family.general if each not in known and each.fits and each.fits(nodes)
            )
            trace = None if only_plans else next(fitting, None)
            if trace is None:
                state = (nodes, contents_of(nodes, self._scope), others, origins)
                if others.exist and not self._reads_as(roots, key, nodes):
                    raise NotThisTime(DISTURBED)
                call = Call(
                    roots, self._scope, *state, self._options, self._literals, family.history, only_plans
                )
                try:
                    trace = self._traced(library, call)
                finally:
                    # A front end has cycles, which would hold the arrays for long.
                    del call.roots, call.nodes, call.contents, call.others
                # It may have imported a module, or made an installed package keep an array.
                if self._scope.may_grow_by_running and self._scope.grow([self._function, args, kwargs]):
                    self._forget()
                    return self._new_trace(args, kwargs, only_plans=only_plans)
                family.general[:0] = [trace] if trace.fits and not only_plans else []
                del family.general[_TRACES_PER_KEY // 2 :]
                self._count_trace(is_new_size=bool(not known and family.history.varies("key", hash(key))))
            if not only_plans:
                self._traces[key] = (trace, *known)[:_TRACES_PER_KEY]
            for cache in (self._traces, self._families):
                if len(cache) > _KEYS_KEPT:
                    del cache[next(iter(cache))]
            return trace, nodes

    def _reads_as(self, roots: tuple[Any, ...], key: Hashable, nodes: list[Any]) -> bool:
        """Tells whether the call still has this key and these nodes."""
        new_key, new_nodes = self._reader.read(*roots)
        return new_key == key and all(map(is_same, new_nodes, nodes))

    def _libraries(self, nodes: list[Any]) -> dict[int, str]:
        """Gives, by slot, the library of each array."""
        arrays = [
            k for k, node in enumerate(nodes) if self._scope.kind_of(node).role in (Role.ARRAY, Role.TENSOR)
        ]
        return {slot: library_of(nodes[slot], "").name for slot in arrays}

    def _library(self, nodes: list[Any], origins: list[Origin]) -> str:
        """The arguments decide or, if none is an array, the state does."""
        libraries = self._libraries(nodes)
        of_arguments = {name for slot, name in libraries.items() if origins[slot].parameter}
        present = of_arguments or set(libraries.values())
        return next((name for name in _FRONT_ENDS if name in present), "NumPy array")

    def _traced(self, library: str, call: Call) -> Trace:
        new_frontend, libraries = _front_end(library), self._libraries(call.nodes)
        takes = new_frontend(call).takes
        for slot in libraries:
            node, origin = call.nodes[slot], call.origins[slot]
            if libraries[slot] == library and takes(node):
                call.arrays.append(slot)
            elif origin.parameter or type(node).__module__ != "numpy" or node.dtype.hasobject:
                what = "kernels cannot take" if libraries[slot] == library else f"is no {library}"
                return unfused(f"function whose array {origin.name} {what}")
        call.floats = [slot for slot in range(len(call.nodes)) if self._may_change(call, slot)]
        try:
            check_steady(self._scope, new_frontend.library)
            return self._attempts(new_frontend, call)
        except Unanswered as question:
            return question.args[0]  # type: ignore[no-any-return]
        except NotThisTime:
            raise
        except NotFusible as reason:
            return unfused(str(reason))

    def _attempts(self, new_frontend: type[Frontend], call: Call) -> Trace:
        """Some functions take only a real float or a real int, and some no stand-in for an array."""
        while True:
            try:
                return new_frontend(call).trace()
            except (Untraceable, InternalError):
                raise
            except Exception as error:
                if call.floats or call.has_symbolic_sizes:
                    call.floats, call.may_be_symbolic, call.has_symbolic_sizes = [], False, False
                    continue
                if call.only_plans:
                    raise
                LOG.debug("%s cannot be traced", self.__name__, exc_info=True)
                where = line_of(error) or "its first line"
                raise NotFusible(f"function whose tracing raised {type(error).__name__} at {where}") from None

    def _may_change(self, call: Call, slot: int) -> bool:
        """A float of the state is a constant, until it is seen to change."""
        value, parameter = call.nodes[slot], call.origins[slot].parameter
        if not is_real_float(value) or parameter in self._static:
            return False
        return parameter is not None or call.sizes.varies(slot, value)

    def _count_trace(self, *, is_new_size: bool) -> None:
        LOG.debug("traced %s", self.__name__)
        self._trace_count += not is_new_size
        if not is_new_size and self._trace_count == _TRACES_BEFORE_WARNING:
            LOG.warning(
                "%s has been traced %d times. Each new value of an int, a string, or a float that Python "
                "looks at is traced and may compile: pass a number that keeps changing as a float.",
                self.__name__,
                self._trace_count,
            )


# torch.compile then traces the plain function, and so fuses it with its neighbours.
FusedFunction.__call__._torchdynamo_inline = lambda self, /, *args, **kwargs: self._function(*args, **kwargs)  # type: ignore[attr-defined]


def _checked_names(function: Callable[..., Any], static: str | Iterable[str]) -> frozenset[str]:
    names = frozenset([static] if isinstance(static, str) else static)
    known = list(inspect.signature(function).parameters) if names else []
    if unknown := names - set(known):
        raise ValueError(f"static must name parameters among {', '.join(known)}, but has {min(unknown)!r}")
    return names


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

    It gives what the plain function gives, or raises an error that names the line. The function is traced
    once for each mix of types and shapes. Float arguments are parameters of the kernels, unless `static`
    names them. `autotune` and `batch_invariant` are as for `FusionDefinition`.
    """
    options = {"autotune": autotune, "batch_invariant": batch_invariant}
    if function is None:
        return functools.partial(FusedFunction, static=static, options=options)
    return FusedFunction(function, static, options)
