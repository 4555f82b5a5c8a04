"""One trace of a function of JAX arrays."""

from __future__ import annotations

import functools
import itertools
import sys
import traceback
from collections.abc import Callable
from typing import Any

import jax
from jax.interpreters import partial_eval

from ... import _core
from ..._arrays.base import row_major_strides
from ..._callers import line_of
from .. import substitution
from ..frontend import Call, Frontend
from ..numbers import Number, fixed
from ..recording import Trace
from ..scope import package_of
from ..tracing import Mismatch, NotFusible, refuse_value
from . import regions
from .primitive import FUSED, Settings, evaluate
from .regions import Region
from .translations import constant, type_of

# Arithmetic on floats is Python's, and each result that meets an array is an input of the jaxpr. A jaxpr's
# inputs are fixed before it is traced, so it starts with this many to spare.
_SPARE_FLOATS = 16
_OF_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)

_OF_TREES = ("jax._src.tree", "jax._src.tree_util", "jax._src.flattree")
# The modules of `vmap`, `device_get` and auxiliary results, which hand a float back without tracing it.
_PASSING_LEAVES_ON = ("jax._src.api", "jax._src.interpreters.ad")

# JAX caches the jaxprs of helpers by their identity. One that has read a stand-in must not be used again.
_OWN_CACHES, _TRACES = jax.make_user_context(None), itertools.count()


def _flattened(number: Number) -> tuple[list[Any], None]:
    """Gives a jitted function, as most of jax.numpy's are, a traced scalar. Other code must see a float."""
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe(1)))
    for passed, module in enumerate(modules):
        if module not in _OF_TREES:
            if passed and (package_of(module) != "jax" or module in _PASSING_LEAVES_ON):
                raise TypeError("a float is a leaf")  # so the function is traced again, with real ones
            break
    return [number.__jax_array__()], None


jax.tree_util.register_pytree_node(Number, _flattened, lambda _, leaves: leaves[0])


class Tracer(Frontend):
    """Has JAX make the jaxpr. Each call runs that under `jax.jit`, with its regions fused."""

    library = "jax"

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self._spare: list[Any] = []
        self._floats: dict[int, Any] = {}  # by slot, the spare input that each has got

    def takes(self, array: Any) -> bool:
        """Whatever kernels cannot take stays with XLA."""
        return True

    def is_traced(self, value: object) -> bool:
        """See `Frontend`."""
        return type(value) is not Number and isinstance(value, jax.Array)

    def operand(self, number: Number) -> Any:
        """Gives a weakly typed scalar."""
        if number._slot not in self._floats and self._spare and type(number._value) is float:
            self._floats[number._slot] = self._spare.pop(0)
        return (
            self._floats[number._slot] if number._slot in self._floats else jax.numpy.asarray(fixed(number))
        )

    def _run(self, *inputs: Any) -> list[Any]:
        arrays = self.call.arrays
        run = functools.partial(substitution.record, self, dict(zip(arrays, inputs, strict=False)))
        self._spare = list(inputs[len(arrays) :])
        try:
            return list(run().results.values())
        except (TypeError, IndexError):
            if self.call.floats:
                raise
        with jax.ensure_compile_time_eval():  # Python may have looked at a constant, such as jnp.sqrt(2.0)
            return list(run().results.values())

    def trace(self) -> Trace:
        """See `Frontend`."""
        call = self.call
        has_state = any(call.origins[slot].parameter is None for slot in call.arrays + call.floats)
        if call.scope.has_custom_derivative or call.scope.names & {"custom_jvp", "custom_vjp"}:
            call.floats = []  # a rule is traced later, when only real values can be around it
            if any(call.origins[slot].parameter is None for slot in call.arrays):
                raise NotFusible("function with a custom derivative and with arrays among its state")
        spare = [0.0] * (_SPARE_FLOATS + len(call.floats) if call.floats else 0)
        try:
            with _OWN_CACHES(next(_TRACES) if has_state else None):
                examples = [call.nodes[k] for k in call.arrays]
                jaxpr, constants = regions.flattened(lambda *x: self._run(*x), *examples, *spare)
        except _OF_VALUES as error:
            if call.floats:  # the value may be a float's, so the function is traced again with real ones
                raise
            refuse_value(line_of(error))
        unused = [self.recording.constant()] * (len(spare) - len(self._floats))
        slots = [*call.arrays, *self._floats, *unused, *map(self.recording.constant, constants)]
        jaxpr, used = partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
        slots = [slot for slot, is_used in zip(slots, used, strict=True) if is_used]
        names = [call.origins[slot].name if slot < len(call.origins) else "" for slot in slots]
        options = tuple(call.options.items())
        function = functools.partial(_fused, jaxpr, dict(zip(jaxpr.invars, names, strict=True)), options)
        execute = _jitted_once(function, getattr(call.roots[0], "__name__", "fused"))
        plan = functools.partial(_plan, jaxpr, names, call.options)
        return self.recording.finish(execute, plan, slots, list(self.recording.results), names)


def _jitted_once(function: Callable[..., Any], name: str) -> Callable[[Any], Any]:
    """JAX traces again when its switches, or the sizes of named axes, have changed. Then so must `fuse`."""
    traces = itertools.count()

    def once(*inputs: Any) -> Any:
        if next(traces):
            raise Mismatch
        return function(*inputs)

    once.__name__ = once.__qualname__ = name
    jitted = jax.jit(once)
    return lambda inputs: jitted(*inputs)


def _fused(
    jaxpr: Any, names: dict[Any, str], options: tuple[tuple[str, Any], ...], *operands: Any
) -> list[Any]:
    """What stays with XLA is bound as it is, so that differentiation need not repeat a product."""

    def run_region(region: Region, given: list[Any]) -> Any:
        for name in regions.left_to_xla(region):
            _core.count_fallback(name)
        if not region.is_generated:
            return evaluate(region.jaxpr, *given)
        settings = Settings(options, tuple(names.get(variable, "") for variable in region.jaxpr.invars))
        return FUSED.bind(*given, jaxpr=region.jaxpr, settings=settings)

    return regions.run(jaxpr, operands, run_region)


def _plan(
    jaxpr: Any, names: list[str], options: dict[str, Any], inputs: Any, target: str | None
) -> _core.Plan:
    """Gives one plan, in which each of XLA's regions is a call."""
    fusion = _core.Fusion()

    def run_region(region: Region, given: list[_core.Value]) -> list[_core.Value]:
        left = regions.left_to_xla(region)
        if not left:
            return regions.translate(fusion, region.jaxpr, given)
        made, results = fusion.opaque(0, ", ".join(dict.fromkeys(left)), given, []), []
        for k, variable in enumerate(region.jaxpr.outvars):
            shape = variable.aval.shape
            results.append(fusion.opaque_result(made, k, type_of(variable), shape, row_major_strides(shape)))
        return results

    declared = regions.declare(fusion, jaxpr.invars)
    for result in regions.run(
        jaxpr, declared, run_region, lambda atom: constant(fusion, atom.val, type_of(atom))
    ):
        _core.op_add_output(fusion, result, None)
    executor = _core.Executor(fusion, **options)
    executor.input_names = names
    return executor.plan([jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in jaxpr.invars], target)
