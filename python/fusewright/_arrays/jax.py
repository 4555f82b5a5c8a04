"""JAX arrays. This module is imported only after the user has imported jax.

JAX shows neither its allocator nor its streams, so a fusion runs as a custom call inside a program of XLA's,
which supplies both: see python/extension/xla.cpp. The copies on the host, for `validate`, are NumPy's.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from .. import _core
from .._core import DType
from .base import HOST, Layout, Shape, row_major_strides
from .numpy import NumPy, dtype_from_numpy, numpy_dtype

_TARGET = "fusewright"
for _platform, _handler in _core.XLA_HANDLERS.items():
    jax.ffi.register_ffi_target(_TARGET, _handler, platform=_platform)

# Unlike jax.ffi.ffi_call, this takes operands that vary over different axes of a mesh.
_CALL = Primitive("fusewright_call")
_CALL.multiple_results = True
_CALL.def_abstract_eval(lambda *operands, key, results: results)
mlir.register_lowering(
    _CALL,
    lambda ctx, *operands, key, results: jax.ffi.ffi_lowering(_TARGET)(ctx, *operands, key=np.int64(key)),
)


def custom_call(key: int, operands: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """Adds the call of a fusion to the program that JAX is tracing. `results` are abstract values."""
    return list(_CALL.bind(*operands, key=key, results=tuple(results)))


@functools.lru_cache(maxsize=512)
def _program(
    key: int, results: tuple[tuple[DType, Shape], ...], keeps_64_bits: bool
) -> Callable[..., list[Any]]:
    def call(*operands: Any) -> list[Any]:
        made = custom_call(
            key, operands, [jax.core.ShapedArray(shape, numpy_dtype(dtype)) for dtype, shape in results]
        )
        return [x if keeps_64_bits else x.astype(_NARROWED.get(x.dtype.name, x.dtype)) for x in made]

    jitted: Callable[..., list[Any]] = jax.jit(call)
    return jitted


_NARROWED = {"float64": "float32", "int64": "int32", "uint64": "uint32", "complex128": "complex64"}


class _Jax(NumPy):
    name = "JAX array"

    def read(self, array: Any, label: str) -> Layout:
        """The address is not read, since `execute` runs the fusion."""
        if isinstance(array, np.ndarray):
            return super().read(array, label)
        if isinstance(array, jax.core.Tracer):
            raise TypeError(f"{label} must hold values, but is a JAX tracer: inside jit, use fusewright.fuse")
        device, *others = array.devices()
        if others:
            raise ValueError(f"{label} must be on one device, but is sharded over {1 + len(others)}")
        layout = self.read_layout(array, label, {})
        return layout if device.platform == "cpu" else layout._replace(device=device.local_hardware_id)

    def read_layout(self, array: Any, label: str, spaces: dict[int, int]) -> Layout:
        address = spaces.setdefault(id(array), (len(spaces) + 4) << 46)
        dtype = dtype_from_numpy(array.dtype, label)
        return Layout(array, address, dtype, array.shape, row_major_strides(array.shape), HOST, False)

    def execute(self, executor: _core.Executor, inputs: tuple[Any, ...]) -> list[Any]:
        key, taken, results = executor.xla_call(inputs)
        program = _program(key, tuple(results), jax.config.jax_enable_x64)
        operands = [
            inputs[k] if isinstance(inputs[k], jax.Array) else np.asarray(inputs[k], numpy_dtype(dtype))
            for k, dtype in taken
        ]
        with jax.enable_x64(True):  # a fusion's numbers, and its indices, have 64 bits
            return program(*operands)

    def host_copy(self, array: Any, label: str) -> Any:
        return super().host_copy(np.asarray(array), label)


LIBRARY = _Jax()
