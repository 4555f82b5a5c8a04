"""The primitive `fusewright`, which holds a jaxpr. JAX's rules transform that, and lowering fuses it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

from ... import _core, _progress
from ..._arrays.jax import custom_call
from . import regions
from .regions import Region

SHARDED = "JAX function that XLA partitions over devices, outside shard_map"

FUSED = Primitive("fusewright")
FUSED.multiple_results = True


class Settings(NamedTuple):
    """What a region carries through all transformations."""

    options: tuple[tuple[str, Any], ...]
    names: tuple[str, ...] = ()  # of its first inputs


def evaluate(jaxpr: Any, *operands: Any) -> list[Any]:
    """Leaves a jaxpr to XLA."""
    return list(jax.core.eval_jaxpr(jaxpr, [], *operands))


def _bind(function: Callable[..., Sequence[Any]], operands: Sequence[Any], settings: Settings) -> list[Any]:
    jaxpr, constants = regions.flattened(function, *operands)
    jaxpr, used = partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    kept = [x for x, is_used in zip([*operands, *constants], used, strict=True) if is_used]
    return list(FUSED.bind(*kept, jaxpr=jaxpr, settings=Settings(settings.options)))


def _with(values: Sequence[Any], places: Sequence[int], others: Sequence[Any]) -> list[Any]:
    replaced = dict(zip(places, others, strict=True))
    return [replaced.get(k, value) for k, value in enumerate(values)]


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, jaxpr: Any, settings: Settings) -> Any:
    """The tangents are computed from the operands anew, so a backward pass needs nothing else to be saved."""
    results = FUSED.bind(*primals, jaxpr=jaxpr, settings=settings)
    live = [k for k, tangent in enumerate(tangents) if type(tangent) is not ad.Zero]
    inexact = [
        k for k, x in enumerate(jaxpr.outvars) if jax.numpy.issubdtype(x.aval.dtype, jax.numpy.inexact)
    ]

    def derivative(*operands: Any) -> Any:
        at, along = operands[: len(primals)], operands[len(primals) :]

        def function(*varied: Any) -> list[Any]:
            outputs = evaluate(jaxpr, *_with(at, live, varied))
            return [outputs[k] for k in inexact]

        return jax.jvp(function, tuple(at[k] for k in live), along)[1]

    zeros = [ad.Zero(x.aval.to_tangent_aval()) for x in jaxpr.outvars]
    return results, _with(
        zeros, inexact, _bind(derivative, [*primals, *(tangents[k] for k in live)], settings)
    )


def _transpose(cotangents: Sequence[Any], *operands: Any, jaxpr: Any, settings: Settings) -> list[Any]:
    linear = [k for k, x in enumerate(operands) if ad.is_undefined_primal(x)]
    known = [k for k in range(len(operands)) if k not in linear]
    live = [k for k, cotangent in enumerate(cotangents) if type(cotangent) is not ad.Zero]

    def transposed(*given: Any) -> Any:
        at = _with(operands, known, given[: len(known)])

        def function(*varied: Any) -> list[Any]:
            outputs = evaluate(jaxpr, *_with(at, linear, varied))
            return [outputs[k] for k in live]

        zeros = [ad.zeros_like_aval(operands[k].aval) for k in linear]
        return jax.vjp(function, *zeros)[1](list(given[len(known) :]))

    given = [*(operands[k] for k in known), *(cotangents[k] for k in live)]
    return _with([None] * len(operands), linear, _bind(transposed, given, settings))


def _batch(operands: Sequence[Any], axes: Sequence[Any], *, jaxpr: Any, settings: Settings) -> Any:
    results = _bind(jax.vmap(functools.partial(evaluate, jaxpr), tuple(axes)), operands, settings)
    return results, [0] * len(results)


def _drop_unused(used_outputs: list[bool], *rest: Any) -> tuple[list[bool], Any]:
    eqn = rest[-1]  # releases of JAX differ in what comes before it
    jaxpr, used = partial_eval.dce_jaxpr(eqn.params["jaxpr"], used_outputs)
    settings = eqn.params["settings"]
    names = tuple(name for name, is_used in zip(settings.names, used, strict=False) if is_used)
    smaller = eqn.replace(
        invars=[x for x, is_used in zip(eqn.invars, used, strict=True) if is_used],
        outvars=[x for x, is_used in zip(eqn.outvars, used_outputs, strict=True) if is_used],
        params={"jaxpr": jaxpr, "settings": settings._replace(names=names)},
    )
    return used, smaller if any(used_outputs) else None


def _lower_to_xla(ctx: Any, *operands: Any, jaxpr: Any, settings: Settings) -> Any:
    return mlir.lower_fun(functools.partial(evaluate, jaxpr))(ctx, *operands)


def _is_partitioned(context: Any) -> bool:
    """XLA would gather the operands of a custom call that it had to partition."""
    if isinstance(context, mlir.SPMDAxisContext):
        return any(size > 1 and name not in context.manual_axes for name, size in context.mesh.shape.items())
    return bool(getattr(context, "num_devices", 1) > 1)


def _lower(place: _progress.Place, ctx: Any, *operands: Any, jaxpr: Any, settings: Settings) -> Any:
    if _is_partitioned(ctx.module_context.axis_context):
        _core.count_fallback(SHARDED)
        return _lower_to_xla(ctx, *operands, jaxpr=jaxpr, settings=settings)
    names = dict(zip(jaxpr.invars, settings.names, strict=False))

    def run_region(region: Region, given: list[Any]) -> list[Any]:
        if not region.is_generated:
            for name in regions.left_to_xla(region):
                _core.count_fallback(name)
            return evaluate(region.jaxpr, *given)
        fusion, inputs = _core.Fusion(), region.jaxpr.invars
        for result in regions.translate(fusion, region.jaxpr, regions.declare(fusion, inputs)):
            fusion.output(fusion.store(result))
        executor = _core.Executor(fusion, **dict(settings.options))
        executor.input_names = [names.get(variable, "") for variable in inputs]
        layouts = [jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in inputs]
        if _progress.OBSERVERS:
            _progress.watch(lambda: None, functools.partial(executor.plan, layouts), place)
        return custom_call(executor.xla_call(layouts)[0], given, [x.aval for x in region.jaxpr.outvars])

    return mlir.lower_fun(lambda *given: regions.run(jaxpr, given, run_region))(ctx, *operands)


FUSED.def_impl(lambda *operands, jaxpr, settings: evaluate(jaxpr, *operands))  # under `jax.disable_jit`
FUSED.def_abstract_eval(lambda *operands, jaxpr, settings: [x.aval for x in jaxpr.outvars])
ad.primitive_jvps[FUSED] = _jvp
ad.primitive_transposes[FUSED] = _transpose
batching.primitive_batchers[FUSED] = _batch
partial_eval.dce_rules[FUSED] = _drop_unused
mlir.register_lowering(FUSED, _lower_to_xla)
mlir.register_lowering(FUSED, functools.partial(_lower, "evaluator"), platform="cpu")
mlir.register_lowering(FUSED, functools.partial(_lower, 0), platform="cuda")
