"""Fuses elementwise operations and reductions into CUDA kernels."""

from . import _wheels
from ._core import InternalError
from ._stats import stats

__all__ = [
    "InternalError",
    "stats",
]

_wheels.announce_nvrtc_folders()
