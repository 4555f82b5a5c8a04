"""Divides a jaxpr into regions for XLA and regions for kernels, and translates the latter."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import Jaxpr, Literal, Var

from ..._core import Fusion, Value
from .translations import TRANSLATIONS, VIEWS, Declined, constant, type_of


class Region(NamedTuple):
    """Equations, with the variables that they take from earlier regions and give to later ones."""

    jaxpr: Any
    is_generated: bool


def _variables(atoms: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(atom for atom in atoms if not isinstance(atom, Literal)))


def _jaxpr(model: Any, inputs: Sequence[Any], outputs: Sequence[Any], equations: Sequence[Any]) -> Any:
    effects = frozenset().union(*(eqn.effects for eqn in equations))
    return Jaxpr([], inputs, outputs, equations, effects, model.debug_info.with_unknown_names())


def flattened(function: Callable[..., Sequence[Any]], *examples: Any) -> tuple[Any, list[Any]]:
    """Traces a function. Gives a jaxpr without inner `jit`s, and the constants that are its last inputs."""
    closed = jax.make_jaxpr(function)(*examples)
    constants: dict[Any, Any] = {}
    equations = []

    def inline(inner: Any, operands: Sequence[Any]) -> list[Any]:
        renamed = dict(zip(inner.jaxpr.invars, operands, strict=True))
        for variable, value in zip(inner.jaxpr.constvars, inner.consts, strict=True):
            renamed[variable] = Var(variable.aval)
            constants[renamed[variable]] = value
        for eqn in inner.jaxpr.eqns:
            given = [atom if isinstance(atom, Literal) else renamed[atom] for atom in eqn.invars]
            if eqn.primitive.name in ("jit", "pjit") and not eqn.effects and not _fixes_shardings(eqn):
                results = inline(eqn.params["jaxpr"], given)
            else:
                results = [Var(variable.aval) for variable in eqn.outvars]
                equations.append(eqn.replace(invars=given, outvars=results))
            renamed.update(zip(eqn.outvars, results, strict=True))
        return [atom if isinstance(atom, Literal) else renamed[atom] for atom in inner.jaxpr.outvars]

    outputs = inline(closed, closed.jaxpr.invars)
    return _jaxpr(closed.jaxpr, [*closed.jaxpr.invars, *constants], outputs, equations), list(
        constants.values()
    )


def _fixes_shardings(eqn: Any) -> bool:
    return any(
        isinstance(x, jax.sharding.Sharding)
        for x in (*eqn.params["in_shardings"], *eqn.params["out_shardings"])
    )


def translate(fusion: Fusion, jaxpr: Any, operands: Sequence[Value]) -> list[Value]:
    """Records a jaxpr that is generated as a whole."""
    values = dict(zip(jaxpr.invars, operands, strict=True))

    def read(atom: Any) -> Value:
        return constant(fusion, atom.val, type_of(atom)) if isinstance(atom, Literal) else values[atom]

    for eqn in jaxpr.eqns:
        values.update(
            zip(eqn.outvars, _translate_equation(fusion, eqn, list(map(read, eqn.invars))), strict=True)
        )
    return list(map(read, jaxpr.outvars))


def _translate_equation(fusion: Fusion, eqn: Any, operands: list[Value]) -> list[Value]:
    # A custom derivative stays in the jaxpr for JAX to use. Only the value is translated.
    inner = eqn.params.get({"custom_jvp_call": "call_jaxpr", "jit": "jaxpr"}.get(eqn.primitive.name))
    if (
        eqn.effects
        or getattr(inner, "consts", None)
        or any(0 in x.aval.shape for x in (*eqn.invars, *eqn.outvars))
    ):
        raise Declined
    if inner is not None:
        return translate(fusion, inner.jaxpr, operands)
    if eqn.params.get("out_dtype") is not None:
        raise Declined
    made = TRANSLATIONS[eqn.primitive.name](fusion, eqn, *operands)
    results = made if eqn.primitive.multiple_results else [made]
    return [fusion.cast(x, type_of(variable)) for x, variable in zip(results, eqn.outvars, strict=True)]


def declare(fusion: Fusion, variables: Sequence[Any]) -> list[Value]:
    """Adds an input for each."""
    return [fusion.tensor_input(type_of(variable), variable.aval.shape) for variable in variables]


def _can_generate(eqn: Any) -> bool:
    """The fusion itself knows which types an operation takes."""
    try:
        fusion = Fusion()
        _translate_equation(fusion, eqn, declare(fusion, eqn.invars))
    except (Declined, KeyError, AttributeError, TypeError, ValueError):
        return False
    return True


def split(jaxpr: Any) -> list[Region]:
    """Gives regions that alternate between XLA and kernels. An equation runs as early as it can."""
    stage_of: dict[Any, int] = {}  # by variable; the odd stages are generated
    placed: list[tuple[Any, int | None]] = []  # None for what each stage that needs it repeats
    after_effects = 0
    for eqn in jaxpr.eqns:
        stage = max((stage_of.get(variable, 0) for variable in _variables(eqn.invars)), default=0)
        if not _can_generate(eqn):
            stage = max(stage + stage % 2, after_effects if eqn.effects else 0)
            after_effects = stage if eqn.effects else after_effects
            placed.append((eqn, stage))
        elif eqn.primitive.name in VIEWS or (
            stage % 2 == 0 and not any(x.aval.shape for x in (*eqn.invars, *eqn.outvars))
        ):
            placed.append((eqn, None))
        else:
            stage |= 1
            placed.append((eqn, stage))
        stage_of.update(dict.fromkeys(eqn.outvars, stage))
    wanted = _variables(jaxpr.outvars)
    regions = []
    for stage in reversed(range(max(stage_of.values(), default=0) + 1)):
        outputs = [variable for variable in wanted if stage_of.get(variable) == stage]
        needed, equations = dict.fromkeys(outputs), []
        for eqn, own in reversed(placed):
            if own in (stage, None) and (eqn.effects or any(variable in needed for variable in eqn.outvars)):
                equations.append(eqn)
                for variable in eqn.outvars:
                    needed.pop(variable, None)
                needed.update(dict.fromkeys(_variables(eqn.invars)))
        if equations:
            regions.append(Region(_jaxpr(jaxpr, list(needed), outputs, equations[::-1]), stage % 2 == 1))
        wanted = list(dict.fromkeys([*wanted, *needed]))
    return regions[::-1]


def run(
    jaxpr: Any,
    operands: Sequence[Any],
    run_region: Callable[[Region, list[Any]], Sequence[Any]],
    literal: Callable[[Any], Any] = lambda atom: atom.val,
) -> list[Any]:
    """Takes the operands through the regions, each by `run_region`."""
    values = dict(zip(jaxpr.invars, operands, strict=True))
    for region in split(jaxpr):
        results = run_region(region, [values[variable] for variable in region.jaxpr.invars])
        values.update(zip(region.jaxpr.outvars, results, strict=True))
    return [literal(atom) if isinstance(atom, Literal) else values[atom] for atom in jaxpr.outvars]


def left_to_xla(region: Region) -> list[str]:
    """Names the primitives of a region that no kernel could take."""
    return (
        []
        if region.is_generated
        else [f"jax.{eqn.primitive.name}" for eqn in region.jaxpr.eqns if not _can_generate(eqn)]
    )
