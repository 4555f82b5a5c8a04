"""nvFuser's module-level functions."""

import contextlib
import functools
import gc
import importlib
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from .._datatype import DataType, dtype_name
from ._errors import raises_runtime_errors

_SCALAR_TYPES = {
    bool: DataType.Bool,
    int: DataType.Int,
    float: DataType.Double,
    complex: DataType.ComplexDouble,
}
# By nvFuser's name for a property of a GPU, PyTorch's.
_PROPERTIES = {
    "name": "name",
    "compute_capability_major": "major",
    "compute_capability_minor": "minor",
    "gmem_bytes": "total_memory",
    "sm_count": "multi_processor_count",
    "max_threads_per_block": "max_threads_per_block",
    "max_threads_per_sm": "max_threads_per_multi_processor",
    "smem_bytes_per_block": "shared_memory_per_block",
    "smem_bytes_per_sm": "shared_memory_per_multiprocessor",
    "regs_per_sm": "regs_per_multiprocessor",
    "l2_bytes": "L2_cache_size",
    "clock_rate_khz": "clock_rate",
    "mem_clock_khz": "memory_clock_rate",
    "mem_bus_width_bits": "memory_bus_width",
}


def _release(text: object) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", str(text).partition("+")[0])]


def _by_release(compare: Callable[[Any, Any], Any]) -> Callable[[str, object], bool]:
    return lambda self, other: bool(compare(_release(self), _release(other)))


class Version(str):
    """A string that orders by its numbers, so that 0.2.36 comes after 0.2.9."""

    __lt__ = _by_release(operator.lt)
    __le__ = _by_release(operator.le)
    __gt__ = _by_release(operator.gt)
    __ge__ = _by_release(operator.ge)


def version() -> str:
    """Gives the release of nvFuser whose API this follows."""
    return Version("0.2.36")


def get_device_properties() -> dict[str, Any] | None:
    """Describes PyTorch's current GPU, if it has one."""
    cuda = importlib.import_module("torch").cuda
    if not cuda.is_available():
        return None
    found = cuda.get_device_properties(cuda.current_device())
    properties = {f"gpu_{name}": getattr(found, field) for name, field in _PROPERTIES.items()}
    return properties | {
        "gpu_peak_bandwidth_gbps": 2 * found.memory_clock_rate * found.memory_bus_width / 8e6
    }


def clear_cuda_cache() -> None:
    """Gives the memory that nothing uses back to the driver."""
    gc.collect()
    importlib.import_module("torch").cuda.empty_cache()


def retry_on_oom_or_skip_test(test: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a test: out of a GPU's memory, it runs again with the cache emptied, or is skipped."""

    @functools.wraps(test)
    def retried(*args: Any, **kwargs: Any) -> Any:
        for _ in range(2):
            with contextlib.suppress(importlib.import_module("torch").OutOfMemoryError):
                return test(*args, **kwargs)
            clear_cuda_cache()
        return importlib.import_module("pytest").skip("the GPU has too little memory")

    return retried


def torch_dtype_to_nvfuser_dtype(dtype: Any) -> DataType:
    """Gives the DataType for a PyTorch dtype or a type of Python number."""
    try:
        return _SCALAR_TYPES.get(dtype) or DataType(dtype_name(dtype))
    except ValueError:
        raise TypeError(f"dtype must be a PyTorch dtype that DataType names, but is {dtype!r}") from None


def python_scalar_to_nvfuser_dtype(a: complex) -> DataType:
    """Gives the DataType of a Python number."""
    for kind, dtype in _SCALAR_TYPES.items():
        if isinstance(a, kind):
            return dtype
    raise TypeError(f"a must be a bool, an int, a float or a complex, but is {a!r}")


def compute_contiguity(sizes: Sequence[int], strides: Sequence[int]) -> list[bool | None]:
    """Tells for each axis whether its stride just spans the next one. Broadcast axes give None."""
    _check_lengths(sizes, strides)
    contiguity: list[bool | None] = []
    span = 1
    for size, stride in zip(reversed(sizes), reversed(strides), strict=True):
        if size == 1 or stride == 0:
            contiguity.append(None)
        else:
            contiguity.append(stride == span)
            span = size * stride
    return contiguity[::-1]


def compute_tensor_descriptor(
    sizes: Sequence[int], strides: Sequence[int]
) -> tuple[list[bool | None], list[int]]:
    """Gives the contiguity, slowest axis first, and the stride order. Expanded axes keep their places."""
    _check_lengths(sizes, strides)
    axes = range(len(sizes))
    by_stride = iter(sorted((k for k in axes if strides[k] != 0), key=lambda k: -strides[k]))
    order = [k if strides[k] == 0 else next(by_stride) for k in axes]
    contiguity = compute_contiguity([sizes[k] for k in order], [strides[k] for k in order])
    return contiguity, [len(sizes) - 1 - order.index(k) for k in axes]


@raises_runtime_errors
def _check_lengths(sizes: Sequence[int], strides: Sequence[int]) -> None:
    if len(sizes) != len(strides):
        raise ValueError(f"strides must be as many as the {len(sizes)} sizes, but are {list(strides)}")
