"""Fuses elementwise operations and reductions into CUDA kernels."""

import os as _os
import sys as _sys
from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from . import _core, _version
from ._core import InternalError as InternalError, Kernel as Kernel, Plan as Plan
from ._datatype import DataType as DataType
from ._definition.definition import FusionDefinition as FusionDefinition
from ._definition.handles import Scalar as Scalar, Tensor as Tensor, Value as Value
from ._fuse.function import FusedFunction as FusedFunction, fuse as fuse
from ._fuse.namespace import *  # noqa: F403
from ._fuse.namespace import __array_namespace_info__ as __array_namespace_info__
from ._stats import stats as stats

__version__: str
__array_api_version__ = "2024.12"

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ._fuse.numpy.array import Traced as Traced

    def __getattr__(name: str) -> Callable[..., Any]:
        """Stands for the elementwise functions, which are made from a table on import."""


# A star import must not bring `sum` or `bool`, which would hide Python's own. A type checker would take what
# this list leaves out for private, so it does not see the list.
if not TYPE_CHECKING:
    __all__ = [
        "DataType",
        "FusedFunction",
        "FusionDefinition",
        "InternalError",
        "Kernel",
        "Plan",
        "Scalar",
        "Tensor",
        "Traced",
        "Value",
        "fuse",
        "stats",
    ]

    def __getattr__(name: str) -> object:
        """Puts off what is slow until its first use. `fusewright.torch` imports PyTorch."""
        if name == "__version__":
            return _version.version()
        if name == "Traced":
            return _import_module("._fuse.numpy.array", __name__).Traced
        if name not in ("compat", "torch"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _import_module(f".{name}", __name__)


# Where NVIDIA's wheels put NVRTC. Folders that do not exist yet count too, for a wheel installed later.
_roots = [_os.fsencode(_os.path.abspath(root)) for root in _sys.path if isinstance(root, str)]
_core.set_nvrtc_folders(
    [root + b"/nvidia/%s/lib" % name for root in _roots for name in (b"cu13", b"cuda_nvrtc")]
)
