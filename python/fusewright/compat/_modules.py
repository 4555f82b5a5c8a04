"""The modules `nvfuser` and `nvfuser_direct`. Each has the names of all three dialects."""

import functools
import importlib.machinery
import importlib.util
from types import ModuleType

from .._datatype import DataType
from .._definition import handles
from . import _utilities
from ._caches import FusionCache, LRUCache, LruFusionCache
from ._definition import FusionDefinition, NumberedFusionDefinition
from ._errors import unknown_name
from ._profiling import PythonProfiler
from ._spellings import Scalar, Tensor, Vector

_PYTORCH_UTILS = {
    "DataType": DataType,
    "python_scalar_to_nvfuser_dtype": _utilities.python_scalar_to_nvfuser_dtype,
    "torch_dtype_to_nvfuser_dtype": _utilities.torch_dtype_to_nvfuser_dtype,
}
_NAMES = {
    "DataType": DataType,
    "FusionCache": FusionCache,
    "LRUCache": LRUCache,
    "LruFusionCache": LruFusionCache,
    "PythonProfiler": PythonProfiler,
    "Scalar": Scalar,
    "Tensor": Tensor,
    "TensorView": Tensor,
    "Val": handles.Value,
    "Vector": Vector,
    "compute_contiguity": _utilities.compute_contiguity,
    "compute_tensor_descriptor": _utilities.compute_tensor_descriptor,
    "version": _utilities.version,
}


def _module(name: str, **names: object) -> ModuleType:
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None, is_package=True))
    vars(module).update(names, __all__=list(names), __version__=_utilities.version())
    vars(module).update(__getattr__=functools.partial(unknown_name, name))
    return module


def _package(name: str, definition: type[FusionDefinition]) -> dict[str, ModuleType]:
    utilities = _module(f"{name}.pytorch_utils", **_PYTORCH_UTILS)
    package = _module(name, FusionDefinition=definition, pytorch_utils=utilities, **_NAMES)
    refusing = {child: _module(f"{name}.{child}") for child in ("multidevice", "schedule")}
    vars(package).update(refusing)
    return {module.__name__: module for module in (package, utilities, *refusing.values())}


MODULES = _package("nvfuser", NumberedFusionDefinition) | _package("nvfuser_direct", FusionDefinition)
