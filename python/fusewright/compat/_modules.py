"""The modules `nvfuser` and `nvfuser_direct`. Each has the names of all three dialects."""

import functools
import importlib.machinery
import importlib.util
from types import ModuleType
from typing import Any

from .._datatype import DataType
from .._definition import handles
from . import _utilities
from ._caches import Fusion, FusionCache, FusionExecutorCache, LRUCache, LruFusionCache
from ._definition import FusionDefinition, NumberedFusionDefinition
from ._errors import unknown_name
from ._profiling import FusionProfileTimer, PythonProfiler
from ._spellings import Scalar, Tensor, Vector

_PYTORCH_UTILS = {
    "DataType": DataType,
    "clear_cuda_cache": _utilities.clear_cuda_cache,
    "get_device_properties": _utilities.get_device_properties,
    "retry_on_oom_or_skip_test": _utilities.retry_on_oom_or_skip_test,
    "python_scalar_to_nvfuser_dtype": _utilities.python_scalar_to_nvfuser_dtype,
    "torch_dtype_to_nvfuser_dtype": _utilities.torch_dtype_to_nvfuser_dtype,
}
_NAMES = {
    "DataType": DataType,
    "Fusion": Fusion,
    "FusionCache": FusionCache,
    "FusionExecutorCache": FusionExecutorCache,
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


def _late_name(module: str, name: str) -> object:
    if name == "DEVICE_PROPERTIES" and module.endswith("pytorch_utils"):  # it starts CUDA
        return _utilities.get_device_properties()
    return unknown_name(module, name)


def _module(name: str, **names: object) -> ModuleType:
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None, is_package=True))
    vars(module).update(names, __all__=list(names), __version__=_utilities.version())
    vars(module).update(__getattr__=functools.partial(_late_name, name))
    return module


def _package(name: str, definition: type[FusionDefinition]) -> dict[str, ModuleType]:
    names = {"FusionDefinition": definition, **_NAMES}
    contents: dict[str, dict[str, Any]] = {
        "pytorch_utils": _PYTORCH_UTILS,
        "benchmark_utils": {"FusionProfileTimer": FusionProfileTimer},
        f"{name}_version": {"Version": _utilities.Version, "NvfuserVersion": _utilities.Version},
        "_C": names,
        "_C_DIRECT": names,
        "multidevice": {},
        "schedule": {},
    }
    children = {child: _module(f"{name}.{child}", **own) for child, own in contents.items()}
    package = _module(name, **names)
    vars(package).update(children)
    return {module.__name__: module for module in (package, *children.values())}


MODULES = _package("nvfuser", NumberedFusionDefinition) | _package("nvfuser_direct", FusionDefinition)
