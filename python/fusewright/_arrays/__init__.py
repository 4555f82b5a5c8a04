"""The seam between the executor and array libraries. python/extension/arrays.cpp is its only caller.

A library joins by a subclass of ArrayLibrary and a line in `library_of`. None is imported before the
user has imported it.
"""

import importlib
import operator
import sys
from typing import Any, cast

from .base import HOST, ArrayLibrary


def _load(module: str) -> ArrayLibrary:
    return cast(ArrayLibrary, importlib.import_module(module, __package__).LIBRARY)


def library_of(array: object, label: str) -> ArrayLibrary:
    """The library of an array. The answer must hold for every object of its type."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch is not None and isinstance(array, torch.Tensor):
        return _load(".torch")
    if numpy is not None and isinstance(array, numpy.ndarray | numpy.generic):
        return _load(".numpy")
    cupy, jax = sys.modules.get("cupy"), sys.modules.get("jax")
    if cupy is not None and isinstance(array, cupy.ndarray):
        return _load(".cupy")
    if jax is not None and isinstance(array, jax.Array | jax.core.Tracer | jax.ShapeDtypeStruct):
        return _load(".jax")
    raise TypeError(
        f"{label} must be an array of PyTorch, CuPy, JAX or NumPy, but is of type {_type_name(array)}"
    )


def plain_number(number: Any, label: str, real: bool) -> float:
    """A Python int or, if `real`, a float. Arrays are refused: reading one might wait for a GPU."""
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(number, numpy.generic):
        number = number.item()
    if not hasattr(number, "shape"):
        if hasattr(number, "__index__"):
            return operator.index(number)
        if real and hasattr(number, "__float__"):
            return float(number)
    expected = "a real number" if real else "an integer"
    raise TypeError(f"{label} must be {expected}, but is of type {_type_name(number)}")


def check_device(device: object, found: int, label: str) -> None:
    """Checks the argument `device` against where a tensor is."""
    on_gpu, ordinal = _parse_device(device)
    if on_gpu != (found != HOST) or (on_gpu and ordinal not in (None, found)):
        where = "cpu" if found == HOST else f"cuda:{found}"
        raise ValueError(f"device is {device!r}, but {label} is on {where}")


def choose_place(device: object, preferred: ArrayLibrary | None) -> tuple[ArrayLibrary, int]:
    """The library and the device for a call that has no tensor to decide them."""
    torch = sys.modules.get("torch")
    has_gpu = torch is not None and torch.cuda.is_available()
    on_gpu, ordinal = (has_gpu, None) if device is None else _parse_device(device)
    if not on_gpu:
        asked_of_torch = torch is not None and device is not None
        return preferred or _load(".torch" if asked_of_torch else ".numpy"), HOST
    if torch is None:
        raise RuntimeError(
            f"device is {device!r}, but memory on a GPU comes from PyTorch: import torch first"
        )
    count = torch.cuda.device_count() if has_gpu else 0
    if (ordinal or 0) >= count:
        raise ValueError(f"device is {device!r}, but the number of GPUs that PyTorch finds is {count}")
    torch.cuda.init()
    return _load(".torch"), torch.cuda.current_device() if ordinal is None else ordinal


def _parse_device(device: object) -> tuple[bool, int | None]:
    """Whether it is a GPU, and which one if it says."""
    name = f"cuda:{device}" if isinstance(device, int) else str(device)
    kind, colon, ordinal = name.partition(":")
    if kind not in ("cpu", "cuda") or (colon and not ordinal.isdecimal()):
        raise ValueError(f"device must be 'cpu', 'cuda', 'cuda:N', N or a torch.device, but is {device!r}")
    return kind == "cuda", int(ordinal) if colon else None


def _type_name(value: object) -> str:
    kind = type(value)
    return kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
