"""Captures CUDA graphs and reaches their memory, which takes more of PyTorch's private functions."""

import contextlib
import gc
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import torch

# A graph's boxed function: it empties its list of inputs.
Boxed: TypeAlias = Callable[[list[Any]], list[Any]]
_C: Any = torch._C

# (base, sizes, strides, offset from the base) -> a tensor on the base's memory that is no view to autograd
reinterpret = _C._dynamo.guards._reinterpret_tensor
# Takes a `storage_key`.
count_references = _C._storage_Use_Count
copy_each = torch._foreach_copy_

# After a capture fails, PyTorch's allocator of pinned memory may still refer to its graph.
_failed_graphs: list[object] = []
_capture_streams: dict[int, Any] = {}


def storage_at(address: int, size: int, device: torch.device) -> Any:
    """Gives a storage over memory that it does not own."""
    return _C._construct_storage_from_data_pointer(address, device, size)


class Pool:
    """Memory for recordings that never run at the same time."""

    def __init__(self) -> None:
        self.handle: Any = None
        # The first graph in it. PyTorch frees a pool with its last graph.
        self.anchor: object = None


class Gpu:
    """All that replaying asks of a device."""

    def __init__(self, device: torch.device) -> None:
        self.ordinal: int = device.index

    def is_current(self) -> bool:
        """Tells whether this thread's work goes to this device."""
        return torch.cuda.current_device() == self.ordinal

    def made_current(self) -> contextlib.AbstractContextManager[Any]:
        """Gives the context in which it does."""
        return torch.cuda.device(self.ordinal)

    def is_capturing(self) -> bool:
        """Tells whether the caller is capturing a graph of its own."""
        return torch.cuda.is_current_stream_capturing()

    def stream(self) -> int:
        """Gives the current stream's handle."""
        return int(torch.cuda.current_stream(self.ordinal).cuda_stream)

    def capture(
        self, pool: Pool, make_inputs: Callable[[], list[Any]], execute: Boxed
    ) -> tuple[Any, list[Any]]:
        """Gives a graph of `execute`, which does not run, and its results. Both functions use the pool."""
        graph = torch.cuda.CUDAGraph()
        pool.handle = pool.handle or torch.cuda.graph_pool_handle()
        with self._on_capture_stream(), _undisturbed():
            _begin(graph, pool.handle)
            try:
                results = execute(make_inputs())
            except BaseException:
                with contextlib.suppress(RuntimeError):
                    self._finish(graph, pool)
                raise
            self._finish(graph, pool)
        return graph, results

    @contextlib.contextmanager
    def _on_capture_stream(self) -> Iterator[None]:
        # A pool reuses memory only within a stream. Starting a capture writes the generator's state there.
        if self.ordinal not in _capture_streams:
            _capture_streams[self.ordinal] = torch.cuda.Stream(self.ordinal)
        aside, current = _capture_streams[self.ordinal], torch.cuda.current_stream(self.ordinal)
        aside.wait_stream(current)
        try:
            with torch.cuda.stream(aside):
                yield
        finally:
            current.wait_stream(aside)

    def _finish(self, graph: Any, pool: Pool) -> None:
        try:
            _end(graph)
        except RuntimeError:  # CUDA refused the capture, and PyTorch may still think that it goes on
            _failed_graphs.append(graph)
            with contextlib.suppress(RuntimeError):
                _C._cuda_endAllocateToPool(self.ordinal, pool.handle)
            pool.handle = pool.anchor = None
            # Only a capture that ends well lets the generator draw again.
            empty = torch.cuda.CUDAGraph()
            _begin(empty, None)
            _end(empty)
            raise
        pool.anchor = pool.anchor or graph


def gpu_for(device: torch.device) -> Gpu | None:
    """Gives None for a device that has no graphs."""
    return Gpu(device) if device.type == "cuda" else None


def _begin(graph: Any, pool: Any) -> None:
    # This may make the tensors of the generator's state, which every replay then writes.
    with torch.inference_mode(False):
        graph.capture_begin(pool=pool, capture_error_mode="thread_local")


def _end(graph: Any) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The CUDA Graph is empty")
        graph.capture_end()


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """Collecting an old graph would spoil the capture, and an older workspace could be freed under it."""
    was_enabled = gc.isenabled()
    gc.disable()
    _C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        _C._cuda_clearCublasWorkspaces()
        if was_enabled:
            gc.enable()
