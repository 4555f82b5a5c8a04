"""Fuses elementwise operations and reductions into CUDA kernels."""

from . import _wheels
from ._core import InternalError
from ._datatype import DataType
from ._definition import FusionDefinition
from ._handles import Scalar, Tensor, Value
from ._stats import stats

__all__ = [
    "DataType",
    "FusionDefinition",
    "InternalError",
    "Scalar",
    "Tensor",
    "Value",
    "stats",
]

_wheels.announce_nvrtc_folders()
