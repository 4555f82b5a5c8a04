"""Fuses elementwise operations and reductions into CUDA kernels."""

from ._core import InternalError

__all__ = [
    "InternalError",
]
