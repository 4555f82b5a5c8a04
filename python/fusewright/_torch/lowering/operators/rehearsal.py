"""Asks eager mode what it makes of a call, by running the operator on small tensors of zeros.

Tracing accepts many calls that eager mode refuses for their types, shapes or numbers, and which ones differs
between releases. Such a call is left to PyTorch, which then raises its own error.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ...._warnings import silenced_warnings
from ...private import hint, is_view_operator
from ...private.dispatcher import OwnGenerator, in_eager_mode, size_arguments
from ..symbols import SYMBOLIC

_HOST, _META = torch.device("cpu"), torch.device("meta")
# A call with no more elements than this in any tensor is tried as it is.
_FEW_ELEMENTS = 4096
# Shrinking leaves these sizes alone, since windows and broadcasts depend on them.
_LARGEST_KEPT = 8
# A gradient's operator trusts autograd with its shapes. The others depend on memory that a stand-in lacks.
_UNTRIED = ("backward", "as_strided", "_unsafe_view")
# These gradients check their shapes as any elementwise operator does, and may refuse mixed types.
_ALSO_TRIED = tuple(f"aten::{name}_loss_backward" for name in ("huber", "mse", "smooth_l1", "soft_margin"))
# Its sizes are differences of its bounds.
_UNSHRINKABLE = torch.ops.aten.slice_scatter.default
_NARROW_RANGES = (torch.float16, torch.float8_e4m3fn, torch.float8_e5m2)
_CONSTANTS = (int, float, complex, str, type(None), torch.dtype, torch.layout, torch.memory_format)


class _UntriableError(Exception):
    """An argument has no stand-in, as a generator has none."""


@dataclass(frozen=True)
class _Tensor:
    sizes: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device


@dataclass(frozen=True)
class _Size:
    value: int


@dataclass(frozen=True)
class _Constant:
    value: Any = field(compare=False)
    text: str  # 1, 1.0 and True are equal, and NaN is not equal to itself


@dataclass(frozen=True)
class _Call:
    operator: Any
    args: tuple[Any, ...]
    names: tuple[str, ...]  # of the last arguments
    switches: tuple[Any, ...]  # the global state on which the verdict depends

    def leaves(self) -> Iterator[Any]:
        for arg in self.args:
            yield from arg if isinstance(arg, tuple) else (arg,)

    def mapped(self, change: Callable[[Any], Any]) -> tuple[Any, ...]:
        return tuple(tuple(map(change, arg)) if isinstance(arg, tuple) else change(arg) for arg in self.args)

    def gpu(self) -> torch.device | None:
        devices = (leaf.device if isinstance(leaf, _Tensor) else leaf for leaf in self.leaves())
        return next((x for x in devices if isinstance(x, torch.device) and x.type == "cuda"), None)

    def elements(self) -> int:
        shapes = [leaf.sizes for leaf in self.leaves() if isinstance(leaf, _Tensor)]
        for arg in self.args:
            listed = arg if isinstance(arg, tuple) else (arg,)
            shapes.append(tuple(abs(leaf.value) for leaf in listed if isinstance(leaf, _Size)))
        return max(map(math.prod, shapes), default=1)

    def overflows(self) -> bool:
        """Tells whether a number is beyond a float type of the call. The CPU lets some such pass."""
        values = [
            x.dtype if isinstance(x, _Tensor) else x.value
            for x in self.leaves()
            if isinstance(x, (_Tensor, _Constant))
        ]
        limits = [torch.finfo(x).max for x in values if isinstance(x, torch.dtype) and x in _NARROW_RANGES]
        numbers = (x for x in values if isinstance(x, (int, float)))
        return any(min(limits, default=math.inf) < abs(x) < math.inf for x in numbers)

    def shrunk(self) -> "_Call":
        """Gives the call with small sizes that are equal, or in order, just where its own are."""
        sizes = {size for leaf in self.leaves() if isinstance(leaf, _Tensor) for size in leaf.sizes}
        sizes |= {abs(leaf.value) for leaf in self.leaves() if isinstance(leaf, _Size)}
        large = sorted(size for size in sizes if size > _LARGEST_KEPT)
        small = {sign * size: sign * k for k, size in enumerate(large, _LARGEST_KEPT + 1) for sign in (1, -1)}

        def shrink(leaf: Any) -> Any:
            if isinstance(leaf, _Tensor):
                return replace(leaf, sizes=tuple(small.get(size, size) for size in leaf.sizes))
            return _Size(small.get(leaf.value, leaf.value)) if isinstance(leaf, _Size) else leaf

        return replace(self, args=self.mapped(shrink))


def is_refused(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any], made: int = 0) -> bool:
    """Tells whether eager mode raises for these traced arguments, whatever their data.

    `made` is the number of elements in the result, if that is known. It adds no guard.
    """
    if not _is_tried(operator):
        return False
    try:
        call = _described(operator, args, kwargs)
    except _UntriableError:
        return False
    if max(made, call.elements()) <= _FEW_ELEMENTS:
        return _is_refused(call)
    small = call.shrunk()
    if small == call or operator is _UNSHRINKABLE or not _is_refused(small):
        return False
    # Shrinking may itself be the cause. Tracing then mostly objects too, which spares the run at full size.
    return _result_type(small, _META, 0) is not None and _fails(call, call.gpu() or _HOST)


def result_type(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> torch.dtype | None:
    """Gives the type of an elementwise operator's result in eager mode, or None if the CPU refuses."""
    return _result_type(_described(operator, args, kwargs).shrunk(), _HOST, 0)


def unless_refused(operator: Any, decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a decomposition that keeps whole each call that eager mode refuses."""

    def decompose(*args: Any, **kwargs: Any) -> Any:
        return NotImplemented if is_refused(operator, args, kwargs) else decomposition(*args, **kwargs)

    return decompose


def probe(function: Callable[[torch.Tensor], torch.Tensor], at: float) -> Callable[[torch.device], float]:
    """Gives a way to ask for a function's value in eager mode on a device, which runs it only once."""

    @functools.cache
    def value_on(device: torch.device) -> float:
        with in_eager_mode():
            return float(function(torch.full((1,), at, dtype=torch.float32, device=device)).float())

    return lambda device: value_on(device if _can_run_on(device) else _HOST)


@functools.cache
def _is_tried(operator: Any) -> bool:
    # Tracing runs eager mode's own code for a view.
    if getattr(operator, "namespace", None) != "aten" or is_view_operator(operator):
        return False
    return operator.name() in _ALSO_TRIED or not any(part in operator.name() for part in _UNTRIED)


def _described(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> _Call:
    sizes = size_arguments(operator)
    described = (_describe(arg, key in sizes) for key, arg in (*enumerate(args), *kwargs.items()))
    switches = torch.get_default_dtype(), torch.get_deterministic_debug_mode()
    return _Call(operator, tuple(described), tuple(kwargs), switches)


def _describe(arg: Any, is_size: bool) -> Any:
    if isinstance(arg, (list, tuple)):
        return tuple(_describe(item, is_size) for item in arg)
    if isinstance(arg, torch.Tensor) and arg.layout == torch.strided:
        return _Tensor(tuple(map(hint, arg.shape)), arg.dtype, arg.device)
    if isinstance(arg, torch.device):
        return arg
    value = hint(arg) if isinstance(arg, SYMBOLIC) else arg
    if not isinstance(value, _CONSTANTS):
        raise _UntriableError
    return _Size(value) if is_size and isinstance(value, int) else _Constant(value, repr(value))


def _is_refused(call: _Call) -> bool:
    """A GPU is asked only where there is doubt, since PyTorch would load a kernel for each operator."""
    gpu = call.gpu()
    if gpu is None:
        return _fails(call, _HOST)
    return (_fails(call, _HOST) or call.overflows()) and _fails(call, gpu)


def _can_run_on(device: torch.device) -> bool:
    """A graph may be planned for a GPU that the machine lacks."""
    is_there = device.type == "cuda" and torch.cuda.is_available()
    return is_there and not torch.cuda.is_current_stream_capturing()


def _fails(call: _Call, device: torch.device) -> bool:
    if device == _HOST:  # zeros suit an index, and ones a divisor
        return all(_result_type(call, device, fill) is None for fill in (0, 1))
    if not _can_run_on(device):
        return False
    try:
        return _result_type(call, device, 0) is None
    except torch.OutOfMemoryError:
        return False


@contextlib.contextmanager
def _keeping_generators(operator: Any, device: torch.device) -> Iterator[None]:
    """A GPU's kernels may take no generator, so its own is set back."""
    if torch.Tag.nondeterministic_seeded not in operator.tags:
        yield
    elif device.type != "cuda":
        with OwnGenerator():  # type: ignore[no-untyped-call,unused-ignore]
            yield
    else:
        state = torch.cuda.get_rng_state(device)
        try:
            yield
        finally:
            torch.cuda.set_rng_state(state, device)


@functools.lru_cache(maxsize=4096)
def _result_type(call: _Call, device: torch.device, fill: int) -> torch.dtype | None:
    """Runs the call. Gives the type of its first result, or None if it raises."""

    def stand_in(leaf: Any) -> Any:
        if isinstance(leaf, torch.device):
            return leaf if device.type == "cuda" else device
        if isinstance(leaf, _Tensor):
            return torch.full(leaf.sizes, fill, dtype=leaf.dtype, device=stand_in(leaf.device))
        return leaf.value

    with in_eager_mode(), _keeping_generators(call.operator, device), silenced_warnings():
        try:
            args, count = call.mapped(stand_in), len(call.args) - len(call.names)
            result = call.operator(*args[:count], **dict(zip(call.names, args[count:], strict=True)))
        except torch.OutOfMemoryError:
            raise
        except Exception:
            return None
    first = next(iter(result), None) if isinstance(result, (list, tuple)) else result
    return getattr(first, "dtype", torch.bool)
