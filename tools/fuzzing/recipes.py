"""From a seed to a recipe, from a recipe to a script, and from a failing recipe to a smaller one."""

import collections
import itertools
import math
import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from .steps import STEPS
from .writer import Shape, Tensor, Writer, most_elements

# Powers of two and their neighbours are the edges of vectors, warps, blocks and clusters.
SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 24, 31, 32, 33, 48, 63, 64, 65, 96, 127, 128, 130, 255, 256, 257]
SIZES += [509, 512, 515, 1023, 1024, 1025, 2048, 2053, 4096, 4097]
TILE_KINDS = "held streamed split cluster persistent peeled prefetch".split()
TILE_KINDS += ["keeps results", "staged", "unrolled", "transposed"]
ELEMENTS = 12000
# Chance alone seldom brings a step and a rare tile together, so every other seed takes the next pair.
PAIRS = [
    *itertools.product(
        ["reduce", "position", "variance", "exponentials"], ["streamed", "split", "cluster", "peeled"]
    ),
    *itertools.product(["scan", "recurrence"], ["streamed", "cluster"]),
    *itertools.product(["iota", "gather", "scatter", "ragged"], ["vectorized"]),
    *itertools.product(["sort"], ["held", "cluster"]),
]

SCRIPT = """\
import sys

from fusewright._core import DType, Fusion
from fuzzing.harness import Array, Layout, check

f = Fusion()
{lines}
inputs = [
{inputs}]


def main(device):
    check(f, inputs, {tolerances}, device{options})


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "cpu")
"""


@dataclass(frozen=True)
class Recipe:
    """Each part has a seed of its own, so that dropping one changes the others as little as it can."""

    shape: Shape  # of the first input
    calls: int
    first: int
    steps: tuple[tuple[str, int], ...]
    outputs: tuple[int, ...]
    options: dict[str, Any]
    limit: int  # on the elements of a value
    plain_layouts: bool = False
    plain_values: bool = False


def _random_shape(choice: random.Random, calls: int, limit: int, rank: int) -> Shape:
    """The last axis to be drawn mostly takes what room the others have left."""
    shape = []
    for axis in range(rank):
        room = limit // math.prod(max(1, *dim) for dim in shape)
        is_last = axis == rank - 1
        most = room if is_last else room ** (1 / max(rank - axis - 1, 1.2))
        sizes = [size for size in SIZES + [8 * size for size in SIZES] if size <= most]
        sizes = sorted(sizes)[-12:] if is_last and choice.random() < 0.8 else sizes
        dim = [0 if choice.random() < 0.01 else choice.choice(sizes) for _ in range(calls)]
        shape.append(tuple(dim) if choice.random() < 0.6 else (dim[0],) * calls)
    return tuple(choice.sample(shape, rank))


def _nearby(shape: Shape) -> Shape:
    """Sizes so close together that a plan is made from the one before."""
    return tuple(
        tuple(dim[0] + dim[0] // 32 * 8 * min(k, 2) * (dim[k] != dim[0]) for k in range(len(dim)))
        for dim in shape
    )


def _random_options(choice: random.Random, on_gpu: bool) -> dict[str, Any]:
    """Any legal tile may be forced, on a device where small inputs reach all kinds or on a real one."""
    options = {
        "target": choice.choice([None, "tiny", "tiny", "sm_80" if not on_gpu else None]),
        "tile_kinds": choice.sample(TILE_KINDS, choice.choice([0, 1, 1, 1, 2])),
        "skip_schedules": choice.choice([0, choice.randrange(8), choice.randrange(100)]),
        "dynamic": choice.random() < 0.25,
        "deterministic": choice.random() < 0.25,
        "batch_invariant": choice.random() < 0.12,
    }
    return {name: value for name, value in options.items() if value}


def recipe_for(seed: int, device: str) -> Recipe:
    choice = random.Random(seed)
    on_gpu = device == "cuda"
    calls = choice.choice([1] * 8 + [2, 3])
    limit = ELEMENTS * (32 if device != "cpu" and choice.random() < 0.15 else 1)
    names = choice.choices(list(STEPS), [step.weight for step in STEPS.values()], k=choice.randint(1, 7))
    rank = choice.choice([1, 2, 2, 3] if seed % 2 else [0, 5, 6] + [1, 4] * 4 + [2, 2, 3] * 8)
    shape, options = _random_shape(choice, calls, limit, rank), _random_options(choice, on_gpu)
    if seed % 2:
        name, word = PAIRS[seed // 2 % len(PAIRS)]
        names = [
            choice.choice([names[0], "arithmetic" if word == "split" else "reduce"]),
            name,
            *names[1 : choice.randint(1, 2)],
        ]
        options = options | {"target": "tiny", "tile_kinds": [word]}
        options.pop("batch_invariant", None)
    elif calls > 1 and choice.random() < 0.3:
        shape, options = _nearby(shape), {"target": options.get("target"), "dynamic": True}
    elif "product" in names and choice.random() < 0.7:
        kinds = choice.sample(["cluster", "staged", "prefetch"], choice.randrange(3))
        options = options | {"tile_kinds": ["tensor cores", *kinds]}
    return Recipe(
        shape=shape,
        calls=calls,
        first=choice.getrandbits(32),
        steps=tuple((name, choice.getrandbits(32)) for name in names),
        outputs=tuple(choice.getrandbits(32) for _ in range(choice.choice([1, 1, 1, 2, 3]))),
        options=options,
        limit=4 * limit,
    )


def _take_step(w: Writer, name: str, limit: int) -> None:
    step = STEPS[name]
    fitting = [x for x in w.pool if x.rank >= step.least_rank and (step.takes_inexact or not x.error)]
    if not fitting:
        return
    result = step.apply(w, fitting[-1] if w.chance(0.7) else w.random.choice(fitting))
    if result is not None and result.rank <= 8 and most_elements(result.shape) <= limit:
        w.pool.append(result)


def _overwrite(w: Writer, x: Tensor, written: set[int]) -> bool:
    """Writes x over an input of its shape, if one has memory that is not yet written."""
    for position, target in reversed(w.arrays.items()):
        array = w.inputs[position]
        memory = position if array.shares is None else array.shares
        repeats = any(0 in layout.strides for layout in array.layouts)
        if target.shape == x.shape and memory not in written and not repeats:
            w.lines.append(w.call("store_into", target, w.cast(x, target.dtype)))
            written.add(memory)
            return True
    return False


def _add_outputs(w: Writer, seeds: tuple[int, ...]) -> list[float]:
    tolerances, written = [], set[int]()
    uses = collections.Counter(
        re.findall(r"v\d+(?:\[\d\])?", "\n".join(line.partition("=")[2] for line in w.lines))
    )
    # A step that reaches no output would be tested in vain.
    unused = [x for x in w.pool[:-1] if not uses[x.name]] + w.pool[-1:]
    for number in range(max(len(seeds), len(unused))):
        w.random.seed(seeds[number % len(seeds)] + number // len(seeds))
        x = unused[-1 - number] if number < len(unused) else w.random.choice(w.pool)
        if w.chance(0.25) and not x.error and _overwrite(w, x, written):
            continue
        if w.chance(0.25) and not x.error:
            x = w.cast(x, w.any_type())
        w.lines.append(w.call("output", w.call("store", x, w.sizes(w.dense_strides(x.shape)))))
        tolerances.append(x.error)
    return tolerances


def script_for(recipe: Recipe) -> str:
    w = Writer(recipe.calls, plain_layouts=recipe.plain_layouts, plain_values=recipe.plain_values)
    w.wants_split = "split" in recipe.options.get("tile_kinds", ())
    w.random.seed(recipe.first)
    w.pool.append(w.new_input(recipe.shape))
    for name, seed in recipe.steps:
        w.random.seed(seed)
        _take_step(w, name, recipe.limit)
    tolerances = _add_outputs(w, recipe.outputs)
    options = recipe.options | ({"deterministic": True} if w.needs_determinism else {})
    return SCRIPT.format(
        lines="\n".join(w.lines),
        inputs="".join(f"    {given!r},\n" for given in w.inputs),
        tolerances=tolerances,
        options="".join(f", {name}={value!r}" for name, value in options.items()),
    )


def run(recipe: Recipe, device: str, **replacements: Any) -> None:
    """Runs the very script that a failure leaves behind, with any of its global names replaced."""
    names: dict[str, Any] = {"__name__": "fuzzed"}
    exec(compile(script_for(recipe), "<fuzzed>", "exec"), names)
    names.update(replacements)
    names["main"](device)


def _simpler(recipe: Recipe) -> Iterator[Recipe]:
    for count in range(len(recipe.steps)):
        yield replace(recipe, steps=recipe.steps[:count], outputs=recipe.outputs[:1])
    for k in range(len(recipe.steps)):
        yield replace(recipe, steps=recipe.steps[:k] + recipe.steps[k + 1 :])
    for k in range(len(recipe.outputs) if len(recipe.outputs) > 1 else 0):
        yield replace(recipe, outputs=recipe.outputs[:k] + recipe.outputs[k + 1 :])
    for call in range(recipe.calls):
        yield replace(recipe, calls=1, shape=tuple(dim[call : call + 1] for dim in recipe.shape))
    for name in recipe.options:
        yield replace(recipe, options={key: value for key, value in recipe.options.items() if key != name})
    yield replace(recipe, plain_layouts=True)
    yield replace(recipe, plain_values=True)
    for axis, dim in enumerate(recipe.shape):
        for smaller in (tuple(min(n, 2) for n in dim), tuple(n - n // 2 for n in dim)):
            yield replace(recipe, shape=(*recipe.shape[:axis], smaller, *recipe.shape[axis + 1 :]))


def shrunk(recipe: Recipe, fails: Callable[[Recipe], bool]) -> Recipe:
    """Simplifies a failing recipe for as long as it still fails."""
    tried = {script_for(recipe)}
    while True:
        for candidate in _simpler(recipe):
            script = script_for(candidate)
            if script in tried:
                continue
            tried.add(script)
            if fails(candidate):
                recipe = candidate
                break
        else:
            return recipe
