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

    @property
    def time_ms(self) -> float:
        """The same time."""
        return self.microseconds / 1e3


@dataclasses.dataclass
class Profile:
    """What some calls did. The counts are of generated kernels; `kernels` has PyTorch's too."""

    launches: int = 0
    compiled: int = 0
    host_microseconds: float = 0.0
    # None without a GPU, under another profiler, and while a CUDA graph is captured.
    kernels: list[KernelTime] | None = None

    @property
    def segments(self) -> int:
        """The generated kernels that ran."""
        return self.launches

    @property
    def kernel_profiles(self) -> list[KernelTime]:
        """The kernels that were timed."""
        return self.kernels or []

    @property
    def kernel_time_ms(self) -> float:
        """The sum of their times."""
        return sum(kernel.time_ms for kernel in self.kernel_profiles)

    @property
    def host_time_ms(self) -> float:
        """The time on the host."""
        return self.host_microseconds / 1e3


class PythonProfiler:
    """Fills `profile` with what happens in its `with` block."""

    def __init__(self, auto_scheduled: bool = False) -> None:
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


class FusionProfileTimer:
    """A clock for pytest-benchmark that advances only by the time of a definition's profiled kernels."""

    def __init__(self) -> None:
        self.fd: Any = None
        self.current_time = 0.0
        self._counted: Profile | None = None

    def set_fd(self, fd: Any) -> None:
        """Chooses the definition, whose calls must have `profile=True`."""
        self.fd = fd

    def __call__(self) -> float:
        """Gives the clock's seconds."""
        profile = getattr(self.fd, "_profile", None)
        if profile is not None and profile is not self._counted:
            self.current_time += profile.kernel_time_ms / 1e3
            self._counted = profile
        return self.current_time

    def cleanup(self) -> None:
        """Forgets the definition."""
        self.fd = None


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
