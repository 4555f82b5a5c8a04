"""Compares a fusion's outputs with references, within what rounding explains."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._arrays.base import DTYPES
from .._datatype import dtype_name, smallest_normal
from .boundary import flattened

# The distance from 1 to the next float, and from 0.
_SPACINGS = {
    name: (2.0**-dtype.fraction_bits, 2.0**-dtype.fraction_bits * smallest_normal(dtype))
    for name, dtype in DTYPES.items()
    if dtype.is_floating or dtype.is_complex
}
# In units of the last place: the errors of a chain of elementwise operations, and of a narrow value
# that rounded the other way.
_CHAIN_ERROR = 32
_NARROW_ERROR = 2
# A lenient comparison allows this many times the largest change in so many trials.
_NOISE_FACTOR, _TRIALS = 3, 3
# The most that it allows a product, as a part of its value. A long one's noise would exceed the whole.
_PRODUCT_NOISE = 0.25


def validate(
    fusion: _core.Fusion,
    executor: _core.Executor,
    inputs: Sequence[Any],
    references: Sequence[Any] | None,
    options: dict[str, Any],
    callees: Sequence[Callable[..., Sequence[Any]]] = (),
    is_lenient: bool = False,
) -> list[Any]:
    """Runs the fusion and gives its outputs, or raises AssertionError.

    Being lenient, it allows for references that were rounded to 16 bits after every step, as in eager mode.
    """
    evaluator = executor
    written = fusion.written_inputs if references is None else []
    if references is None:
        if written:
            fusion = fusion.returning_writes()
            evaluator = _core.Executor(fusion, callees=callees)
        references = evaluator.reference(inputs)
    elif not isinstance(references, list | tuple):
        raise TypeError(f"validate: reference_outputs must be a list, but is a {type(references).__name__}")
    elif len(references) != fusion.output_count:
        raise ValueError(f"validate: expected {fusion.output_count} references, but got {len(references)}")
    outputs = executor.execute(inputs, **options)
    inputs = flattened(inputs)
    results = {f"output {k}": output for k, output in enumerate(outputs)}
    results |= {f"input {position}": inputs[position] for position in written}
    roundings = fusion.rounding([list(x.shape) if getattr(x, "ndim", 0) else _number(x) for x in inputs])
    # By the coarsest 16-bit type, the outputs' noise.
    noise = functools.cache(functools.partial(_noise, evaluator, inputs))
    for k, ((name, result), reference) in enumerate(zip(results.items(), references, strict=True)):
        try:
            _compare(name, result, reference, roundings[k])
        except AssertionError:
            types = {dtype_name(getattr(x, "dtype", None)) for x in (result, *inputs)} | {
                roundings[k].coarsest.name
            }
            narrow = next((dtype for dtype in ("bfloat16", "float16") if dtype in types), None)
            if not is_lenient or narrow is None or dtype_name(result.dtype) not in _SPACINGS:
                raise
            allowed = noise(narrow)[k]
            if roundings[k].longest_product > 1:
                allowed = np.fmin(allowed, _PRODUCT_NOISE * np.abs(_as_numpy(result)))
            _compare(name, result, reference, roundings[k], allowed)
    return outputs


def _noise(evaluator: _core.Executor, inputs: Sequence[Any], dtype: str) -> list[NDArray[Any]]:
    """Estimates what rounding to this type does to each output, by moving the inputs by a unit in that type.

    That follows cancellation, long sums and products, where no fixed tolerance suits both a sum and a mean.
    """
    generator, spacing = np.random.default_rng(0), _SPACINGS[dtype][0]

    def moved(x: Any) -> Any:
        if not getattr(x, "ndim", 0) or dtype_name(x.dtype) not in _SPACINGS:
            return x
        if not hasattr(x, "expand"):
            host = np.asarray(x.get() if hasattr(x, "get") else x)
            return (host * generator.choice([1 - spacing, 1 + spacing], x.shape)).astype(host.dtype)
        distinct = x.detach()[tuple(slice(None if stride else 1) for stride in x.stride())]
        wide = _as_numpy(distinct) * generator.choice([1 - spacing, 1 + spacing], distinct.shape)
        return distinct.new_tensor(wide).expand(x.shape)

    exact = list(map(_as_numpy, evaluator.reference(inputs)))
    trials = [evaluator.reference(list(map(moved, inputs))) for _ in range(_TRIALS)]
    noise = []
    for center, results in zip(exact, zip(*trials, strict=True), strict=True):
        with np.errstate(invalid="ignore"):
            sizes = np.abs([_as_numpy(x) * 1.0 - center for x in results])
            largest = np.nan_to_num(np.maximum(sizes.max(0), spacing * np.abs(center * 1.0)), posinf=0)
        noise.append(_NOISE_FACTOR * np.maximum(largest, np.median(largest) if largest.size else 0))
    return noise


def _number(value: Any) -> float:
    number: float = value.item() if hasattr(value, "item") else value
    return number


def _as_numpy(array: Any) -> NDArray[Any]:
    if hasattr(array, "detach"):
        array = array.detach().cpu().resolve_conj().resolve_neg()
        array = array.double() if array.is_floating_point() else array
    array = np.asarray(array.get() if type(array).__module__ == "cupy" else array)
    if array.dtype.kind == "c":
        return np.asarray(array, np.complex128)
    return np.asarray(array, np.float64 if dtype_name(array.dtype) in _SPACINGS else None)


def _tolerance(expected: NDArray[Any], dtype: str, rounding: _core.Rounding) -> NDArray[Any]:
    magnitude = np.where(np.isfinite(expected), np.abs(expected), 0)
    # Cancellation leaves a small element with the absolute error of a typical one.
    typical = float(np.median(magnitude[magnitude > 0])) if magnitude.any() else 0.0
    inner = rounding.coarsest.name
    wide = "float64" if inner == "float64" else "float32"
    units = _CHAIN_ERROR + 2 * math.sqrt(rounding.longest_reduction) + rounding.longest_product / 2
    relative = _SPACINGS[wide][0] * units
    if inner != wide:
        relative += _SPACINGS[inner][0] * _NARROW_ERROR
    spacing, smallest = _SPACINGS[dtype]
    return np.asarray((spacing + relative) * magnitude + relative * typical + smallest)


def _compare(name: str, result: Any, reference: Any, rounding: _core.Rounding, noise: Any = 0) -> None:
    actual, expected = _as_numpy(result), _as_numpy(reference)
    if actual.shape != expected.shape:
        raise AssertionError(
            f"{name} has shape {list(actual.shape)}, and its reference {list(expected.shape)}"
        )
    agrees = actual == expected
    dtype = dtype_name(result.dtype)
    if dtype in _SPACINGS:
        with np.errstate(invalid="ignore", over="ignore"):
            agrees |= np.abs(actual - expected) <= _tolerance(expected, dtype, rounding) + noise
        agrees |= np.isnan(actual) & np.isnan(expected)
    if agrees.all():
        return
    first = tuple(int(k) for k in np.unravel_index(np.argmin(agrees), actual.shape))
    raise AssertionError(
        f"{name} differs from its reference in {np.count_nonzero(~agrees)} of {actual.size} elements; "
        f"at {list(first)} it is {actual[first]}, and the reference {expected[first]}"
    )
