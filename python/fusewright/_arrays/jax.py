"""JAX arrays. This module is imported only after the user has imported jax.

JAX does not show its allocator, so memory is had as arrays of bytes. Kernels run on a stream that JAX keeps
for exchanges: it waits for each array that JAX exports to it, and JAX waits for it when it uses an array that
it has imported.
"""

import collections
import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.dlpack
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from .. import _core
from .._core import DType
from .base import HOST, ArrayLibrary, Layout, Shape, Window, element_range
from .numpy import LIBRARY as NUMPY, dtype_from_numpy

_DLPACK_CPU, _DLPACK_CUDA = 1, 2
_ALIGNMENT = 64  # that JAX needs of what it imports
_SIZES_PER_DOUBLING = 16
_CALLS_IN_FLIGHT = 4


@functools.cache
def _device(ordinal: int) -> Any:
    if ordinal == HOST:
        return jax.local_devices(backend="cpu")[0]
    return next(gpu for gpu in jax.local_devices(backend="cuda") if gpu.local_hardware_id == ordinal)


@functools.cache
def _stream(ordinal: int) -> int:
    return int(_device(ordinal).get_stream_for_external_ready_events())


def _compiled(function: Callable[[], Any], ordinal: int) -> Callable[[], Any]:
    """Gives what runs on that device at once, even while JAX traces the caller."""
    with jax.default_device(_device(ordinal)):
        compiled: Callable[[], Any] = jax.jit(function).lower().compile()
    return compiled


@functools.cache
def _allocator(size: int, ordinal: int) -> Callable[[], Any]:
    return _compiled(lambda: jax.lax.empty((size,), np.uint8), ordinal)


def _rounded(size: int) -> int:
    """JAX compiles an allocator for each size, so sizes come from a ladder."""
    step = max((1 << size.bit_length()) // (2 * _SIZES_PER_DOUBLING), 256)
    return max(-(-size // step), 1) * step


@functools.cache
def _copier(dtype: DType, rank: int) -> _core.Executor:
    fusion = _core.Fusion()
    fusion.output(fusion.store(fusion.tensor_input(dtype, [-1] * rank)))
    return _core.Executor(fusion)


def _is_importable(window: Window) -> bool:
    step = 1
    for size, stride in zip(window.sizes[::-1], window.strides[::-1], strict=True):
        if size > 1 and stride != step:
            return 0 in window.sizes
        step *= size
    return window.address % _ALIGNMENT == 0


class _Export:
    """A result, as `from_dlpack` takes it."""

    def __init__(self, window: Window, written: _core.CudaEvent | None) -> None:
        self._window = window
        self._written = written

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_DLPACK_CPU, 0) if self._written is None else (_DLPACK_CUDA, self._window.device)

    def __dlpack__(self, *, stream: int | None = None, **ignored: object) -> object:
        if self._written is not None and stream is None:
            self._written.wait()
        elif self._written is not None and stream is not None and stream != _stream(self._window.device):
            self._written.precede(stream)
        window = self._window
        return _core.make_dlpack(window.owner, window.address, window.dtype, window.sizes, window.device)


@functools.cache
def _compute_stream(ordinal: int) -> int:
    """Gives the stream on which JAX computes. Only a callback is told it."""
    seen: list[int] = []
    result = jax.ShapeDtypeStruct((1,), np.uint8)
    probe = buffer_callback(lambda context, _: seen.append(context.stream), result)
    _compiled(probe, ordinal)().block_until_ready()
    return seen[0]


class _Borrowed(threading.local):
    """The arrays of this thread's call, which must not be freed while our stream uses them."""

    def __init__(self) -> None:
        self.arrays: list[object] = []


class _Jax(ArrayLibrary):
    name = "JAX array"

    def __init__(self) -> None:
        self._borrowed = _Borrowed()
        self._returner = ThreadPoolExecutor(1, "fusewright-jax")
        self._in_flight: collections.deque[Future[None]] = collections.deque()
        self._lock = threading.Lock()

    def _window(self, array: Any, label: str) -> Window:
        if isinstance(array, Window):
            return array
        if isinstance(array, jax.core.Tracer):
            raise TypeError(f"{label} must hold values, but is a JAX tracer: call outside jit, grad and vmap")
        dtype_from_numpy(array.dtype, label)
        device, *others = array.devices()
        if others:
            raise ValueError(f"{label} must be on one device, but is sharded over {1 + len(others)}")
        return self._exported(array, HOST if device.platform == "cpu" else device.local_hardware_id)

    def _exported(self, array: Any, device: int) -> Window:
        stream = None if device == HOST else _stream(device)
        capsule = array.__dlpack__(stream=stream)
        if stream is not None:
            self._borrowed.arrays.append(array)
        return Window(capsule, *_core.read_dlpack(capsule))

    def read(self, array: Any, label: str) -> Layout:
        window = self._window(array, label)
        return Layout(array, window.address, window.dtype, window.sizes, window.strides, window.device, False)

    def read_layout(self, array: Any, label: str, spaces: dict[int, int]) -> Layout:
        strides = tuple(int(np.prod(array.shape[axis + 1 :])) for axis in range(array.ndim))
        address = spaces.setdefault(id(array), (len(spaces) + 4) << 46)
        return Layout(array, address, dtype_from_numpy(array.dtype, label), array.shape, strides, HOST, False)

    def allocate(self, dtype: DType, sizes: Shape, strides: Shape, device: int) -> tuple[Any, int]:
        size = _rounded(len(element_range(sizes, strides)) * (dtype.bits // 8))
        memory = self._exported(_allocator(size, device)(), device)
        return Window(memory.owner, memory.address, dtype, sizes, strides, device), memory.address

    def view(self, base: Any, sizes: Shape, strides: Shape, offset: int) -> Any:
        whole = self._window(base, "a view")
        address = whole.address + offset * (whole.dtype.bits // 8)
        return Window(whole.owner, address, whole.dtype, sizes, strides, whole.device)

    def copy(self, target: Any, source: Any) -> None:
        raise TypeError("a fusion that calls PyTorch takes PyTorch tensors, but got JAX arrays")

    def host_copy(self, array: Any, label: str) -> Any:
        fresh = NUMPY.host_copy(np.asarray(array), label)
        return Window(fresh, *NUMPY.read(fresh, label)[1:6])

    def stream(self, device: int) -> int:
        return _stream(device)

    def finish(self, outputs: list[Any], device: int) -> list[Any]:
        written = None if device == HOST else _core.CudaEvent(device, _stream(device))
        if written is not None:
            written.precede(_compute_stream(device))  # JAX may be about to overwrite a donated input
            self._return_borrowed(written)
        return [self._imported(output, written) for output in outputs]

    def _imported(self, output: Any, written: _core.CudaEvent | None) -> Any:
        if not isinstance(output, Window):
            return output
        if not _is_importable(output):
            return _copier(output.dtype, len(output.sizes)).execute([output])[0]
        return jax.dlpack.from_dlpack(_Export(output, written))

    def _return_borrowed(self, written: _core.CudaEvent) -> None:
        arrays, self._borrowed.arrays = self._borrowed.arrays, []

        def give_back() -> None:
            written.wait()
            arrays.clear()

        with self._lock:
            self._in_flight.append(self._returner.submit(give_back))
            # A loop that runs ahead of the GPU would otherwise borrow all its memory.
            oldest = self._in_flight.popleft() if len(self._in_flight) > _CALLS_IN_FLIGHT else None
        if oldest is not None:
            oldest.result()


LIBRARY = _Jax()
