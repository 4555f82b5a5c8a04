"""`fusewright.NAME` for NumPy and CuPy arrays, traced or real."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import _core
from ..._callers import caller
from ..._op_table import ARRAY_OPS
from ..function import fuse
from ..tracing import active
from .arguments import leaves
from .array import Traced, tracer
from .phantoms import miniature
from .rules.reductions import reduced_shape


def _floating(x: Any) -> tuple[Traced, _core.Value, Any]:
    """Gives an array, its value as a float, and a miniature of that."""
    x = tracer().array(x)
    model = np.exp(miniature(x._phantom))
    return x, tracer().value(x, model.dtype), model


def _of_floats(body: Callable[..., _core.Value]) -> Callable[..., Traced]:
    def function(x: Any, **options: Any) -> Traced:
        x, value, model = _floating(x)
        return tracer().fresh(body(tracer().fusion, value, **options), x.shape, model)

    return function


def _along(method: Callable[..., _core.Value]) -> Callable[..., Traced]:
    return _of_floats(lambda f, x, axis: method(f, x, np.lib.array_utils.normalize_axis_index(axis, x.rank)))


def _logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Traced:
    x, value, model = _floating(x)
    axes, shape = reduced_shape(x.shape, axis, keepdims)
    return tracer().fresh(
        tracer().fusion.logsumexp(value, axes, keepdims), shape, np.sum(model, axis, keepdims=keepdims)
    )


def _row(name: str) -> Callable[..., Traced]:
    return _of_floats(lambda f, x: ARRAY_OPS[name].apply(f, [x]))


# What NumPy lacks.
_OWN: dict[str, Callable[..., Any]] = {
    **{name: _row(name) for name in "erf erfc erfinv lgamma rsqrt sigmoid".split()},
    "relu": lambda x: np.maximum(x, False),
    "silu": _of_floats(_core.Fusion.silu),
    "gelu": _of_floats(lambda f, x, approximate: f.gelu(x, approximate == "tanh")),
    "softmax": _along(_core.Fusion.softmax),
    "log_softmax": _along(_core.Fusion.log_softmax),
    "logsumexp": _logsumexp,
}


def call(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Calls the function. On real arrays, what their library lacks runs as a fusion of its own."""
    frontend: Any = active()
    if hasattr(frontend, "dispatch"):
        if name not in _OWN:
            return getattr(frontend.namespace, name)(*args, **kwargs)
        frontend.fusion.set_label(str(caller()))
        return _OWN[name](*args, **kwargs)
    cupy = sys.modules.get("cupy")
    on_gpu = [x for x in leaves((args, kwargs)) if cupy and isinstance(x, cupy.ndarray | cupy.cuda.Device)]
    if on_gpu and isinstance(on_gpu[0], cupy.cuda.Device):  # type: ignore[union-attr]
        with kwargs.pop("device"):
            return getattr(cupy, name)(*args, **kwargs)
    if name in _OWN or on_gpu:
        return _fused(name, args, kwargs)
    return getattr(np, name)(*args, **kwargs)


@fuse
def _fused(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    tracer()  # raises inside a trace of another library's arrays
    return call(name, args, kwargs)


def of_numbers(name: str, options: dict[str, Any]) -> Callable[..., Any]:
    """Gives the function for Python's numbers, on which it gives one too."""
    if name not in _OWN:
        return lambda *numbers: np.asarray(getattr(np, name)(*numbers, **options)).item()
    fusion = _core.Fusion()
    x = fusion.tensor_input(_core.DType.float64, [])
    if name in ("gelu", "silu"):
        y = fusion.silu(x) if name == "silu" else fusion.gelu(x, options["approximate"] == "tanh")
    else:
        y = ARRAY_OPS[name].apply(fusion, [x])
    fusion.output(y)
    execute = _core.Executor(fusion).execute
    return lambda number: float(execute([np.float64(number)])[0])
