"""Measures the calls in a block."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
import time
from collections.abc import Iterator
from typing import Any

from .._stats import stats


@dataclasses.dataclass(frozen=True)
class KernelTime:
    """One run of a kernel on a GPU."""

    name: str
    microseconds: float


@dataclasses.dataclass
class Profile:
    """What some calls did. The counts are of generated kernels; `kernels` has PyTorch's too."""

    launches: int = 0
    compiled: int = 0
    host_microseconds: float = 0.0
    # None without a GPU, under another profiler, and while a CUDA graph is captured.
    kernels: list[KernelTime] | None = None


class PythonProfiler:
    """Fills `profile` with what happens in its `with` block."""

    def __init__(self) -> None:
        self.profile = Profile()
        self._running = contextlib.ExitStack()

    def __enter__(self) -> PythonProfiler:
        self.profile = Profile()
        self._running.enter_context(_kernel_times(self.profile))
        self._before, self._start = stats(), time.perf_counter()
        return self

    def __exit__(self, *_exception: object) -> None:
        self.profile.host_microseconds = (time.perf_counter() - self._start) * 1e6
        self.profile.launches = stats()["launches"] - self._before["launches"]
        self.profile.compiled = stats()["compiled"] - self._before["compiled"]
        self._running.close()


@contextlib.contextmanager
def _kernel_times(profile: Profile) -> Iterator[None]:
    torch: Any = sys.modules.get("torch")
    has_gpu = torch is not None and torch.cuda.is_available()
    if not has_gpu or torch.autograd._profiler_enabled() or torch.cuda.is_current_stream_capturing():
        yield
        return
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA], acc_events=True) as trace:
        yield
        torch.cuda.synchronize()
    on_gpu = (event for event in trace.events() if event.device_type == torch.autograd.DeviceType.CUDA)
    profile.kernels = [KernelTime(event.name, event.time_range.elapsed_us()) for event in on_gpu]
