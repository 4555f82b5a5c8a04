"""Runs a fusion as kernels and on the evaluator, and compares all that either returns or writes."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from unittest import mock

import ml_dtypes
import numpy as np

from fusewright import _core

from .primitives import FLOATS

# For each device of the tools, the executor that is tested. "host" needs no compiler, and is far quicker.
EXECUTORS = {"cpu": "simulator", "host": "CPU executor", "cuda": "cuda"}


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0  # of the lowest element

    @property
    def end(self) -> int:
        reach = sum(max(size - 1, 0) * abs(step) for size, step in zip(self.shape, self.strides, strict=True))
        return self.offset + reach + 1


@dataclass
class Array:
    """An input, with a layout for each call."""

    dtype: str
    values: str  # small, special, any, index, signed index or splits
    layouts: list[Layout]
    limits: Sequence[int] = ()  # of indices and splits, for each call
    shares: int | None = None  # the position of the input whose memory it lies in
    on_host: bool = False

    def __repr__(self) -> str:
        extras = "".join(
            f", {name}={value!r}"
            for name in ("limits", "shares", "on_host")
            if (value := getattr(self, name)) is not getattr(Array, name)
        )
        layouts = ", ".join(f"Layout{tuple(layout)}" for layout in self.layouts)
        return f"Array({self.dtype!r}, {self.values!r}, [{layouts}]{extras})"


# A number has a value for each call.
Input = Array | Sequence[float]


def running_on(executor: str) -> contextlib.AbstractContextManager:
    """Sends host arrays to the "simulator" or the "evaluator", or else to the CPU executor."""
    return mock.patch.dict(
        os.environ,
        FUSEWRIGHT_SIMULATE=str(int(executor == "simulator")),
        FUSEWRIGHT_EVALUATE=str(int(executor == "evaluator")),
    )


def numpy_type(name: str) -> np.dtype:
    return np.dtype(getattr(ml_dtypes, name, name))


def to_torch(memory: np.ndarray, device: str) -> Any:
    import torch

    raw = torch.from_numpy(memory.reshape(-1).view(np.uint8)).to(device, copy=True)
    return raw.view(getattr(torch, memory.dtype.name)).reshape(memory.shape)


def to_numpy(array: Any) -> np.ndarray:
    if isinstance(array, np.ndarray):
        return array
    import torch

    bits = array.view(getattr(torch, f"int{8 * array.element_size()}")).cpu().numpy()
    return bits.view(numpy_type(str(array.dtype).removeprefix("torch.")))


def copied(_numbers: object, array: Any) -> list[Any]:
    """The callee of every opaque call."""
    return [array.copy() if isinstance(array, np.ndarray) else array.clone()]


def _any_values(random: np.random.Generator, dtype: np.dtype, count: int) -> np.ndarray:
    values = np.frombuffer(random.bytes(count * dtype.itemsize), dtype).copy()
    if dtype.name in FLOATS:
        usual, edges = random.standard_normal(count) * 3, [0, -0.0, np.inf, -np.inf, np.nan, 0.5, 2.5, 2**31]
    else:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        usual, edges = random.integers(-70, 70, count), [0, 1, -1, least, most, least + 1]
    kinds = random.random(count)
    values[kinds < 0.5] = usual.astype(dtype)[kinds < 0.5]
    values[kinds < 0.1] = random.choice(edges, count).astype(dtype)[kinds < 0.1]
    return values


def _values(array: Array, call: int, count: int, seed: int) -> np.ndarray:
    random, dtype = np.random.default_rng([seed, call]), numpy_type(array.dtype)
    if array.dtype == "bool":
        return random.random(count) < random.choice([0.5, 0.5, 0.001, 0.999])
    if array.values == "any":
        return _any_values(random, dtype, count)
    if array.values == "splits":
        ends = random.integers(0, array.limits[call] + 1, count)
        return np.sort(np.where(random.random(count) < 0.2, ends[0], ends)).astype(dtype)
    if array.values.endswith("index"):
        limit = array.limits[call]
        return random.integers(-limit if array.values == "signed index" else 0, limit, count).astype(dtype)
    values = random.integers(0 if array.dtype == "uint8" else -4, 5, count).astype(np.float32)
    if array.dtype in FLOATS:
        values[(values == 0) & (random.random(count) < 0.5)] = -0.0
    if array.values == "special" and array.dtype in FLOATS:
        # Few, so that most rows stay finite; a run of -inf is what a mask leaves.
        start = random.choice([0, random.integers(count)])
        values[start : start + random.integers(count // 8 + 1)] = -np.inf
        values[random.integers(0, count, 3)] = random.choice([np.nan, np.inf, -np.inf], 3)
    return values.astype(dtype)


def _aligned_copy(memory: np.ndarray) -> np.ndarray:
    raw = np.empty(memory.nbytes + 16, np.uint8)
    copy = raw[-raw.ctypes.data % 16 :][: memory.nbytes].view(memory.dtype)
    copy[:] = memory
    return copy


def _view(memory: Any, layout: Layout, may_reverse: bool) -> Any:
    strides = [abs(step) for step in layout.strides]
    if not isinstance(memory, np.ndarray):
        return memory.as_strided(layout.shape, strides, layout.offset).detach()  # so it keeps no base
    width = memory.itemsize
    view = np.ndarray(layout.shape, memory.dtype, memory, layout.offset * width, [s * width for s in strides])
    return view[(*(slice(None, None, -1 if may_reverse and step < 0 else 1) for step in layout.strides), ...)]


class _Call:
    """The memory of one call, from which each executor gets a copy."""

    def __init__(self, inputs: Sequence[Input], number: int, device: str) -> None:
        self.inputs, self.number, self.device = inputs, number, device
        arrays = {k: array for k, array in enumerate(inputs) if isinstance(array, Array)}
        self.memory = {}
        for k, owner in arrays.items():
            if owner.shares is None:
                end = max(a.layouts[number].end for a in arrays.values() if a is owner or a.shares == k)
                with np.errstate(all="ignore"):
                    self.memory[k] = _values(owner, number, end, k)

    def run(self, executor: _core.Executor, *, as_kernels: bool) -> list[np.ndarray]:
        """Gives the outputs, and then all memory of the inputs, gaps included."""
        on_gpu = as_kernels and self.device == "cuda"
        memory = {k: to_torch(x, self.device) if on_gpu else _aligned_copy(x) for k, x in self.memory.items()}
        with running_on(EXECUTORS[self.device] if as_kernels else "evaluator"):
            outputs = executor.execute(self._arguments(memory))
        return [to_numpy(array) for array in (*outputs, *memory.values())]

    def plan(self, executor: _core.Executor) -> _core.Plan:
        return executor.plan(self._arguments({k: _aligned_copy(x) for k, x in self.memory.items()}))

    def run_donating(self, executor: _core.Executor) -> list[np.ndarray]:
        """Gives the outputs of kernels that may overwrite any input that shares no memory."""
        arguments = self._arguments({k: to_torch(x, self.device) for k, x in self.memory.items()})
        with running_on("simulator"):
            return [to_numpy(array) for array in executor.execute_boxed(arguments)]

    def may_donate_to(self, outputs: Sequence[np.ndarray]) -> bool:
        """Only PyTorch's tensors can be donated, and they cannot be reversed."""
        if self.device == "host":  # the CPU executor reuses no memory
            return False
        layouts = [given.layouts[self.number] for given in self.inputs if isinstance(given, Array)]
        if self.device == "cpu" and any(step < 0 for layout in layouts for step in layout.strides):
            return False
        return any((x.dtype, x.size) == (y.dtype, y.size) for x in self.memory.values() for y in outputs)

    def _arguments(self, memory: dict[int, Any]) -> list[Any]:
        arguments = []
        for k, given in enumerate(self.inputs):
            if not isinstance(given, Array):
                arguments.append(given[self.number])
                continue
            own = memory[k if given.shares is None else given.shares]
            # PyTorch has no negative strides.
            view = _view(own, given.layouts[self.number], may_reverse=self.device != "cuda")
            arguments.append(view.cpu() if given.on_host and not isinstance(view, np.ndarray) else view)
        return arguments


def _differences(got: np.ndarray, expected: np.ndarray, tolerance: float) -> np.ndarray:
    if expected.dtype.name not in FLOATS:
        return got.view(f"u{got.itemsize}") != expected.view(f"u{got.itemsize}")
    with np.errstate(all="ignore"):
        a, b = got.astype(np.float64), expected.astype(np.float64)
        close = abs(a - b) <= tolerance if tolerance else False
    same = (a == b) & (np.signbit(a) == np.signbit(b))
    return ~(same | close | (np.isnan(a) & np.isnan(b)))


def compare(got: np.ndarray, expected: np.ndarray, tolerance: float, name: str) -> None:
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        raise AssertionError(f"{name} is {got.dtype}{got.shape}, not {expected.dtype}{expected.shape}")
    wrong = np.argwhere(np.atleast_1d(_differences(got, expected, tolerance)))
    if len(wrong):
        at = tuple(wrong[0].tolist())[: got.ndim]
        first = f"first at {at}: {got[at]}, not {expected[at]}"
        raise AssertionError(f"{name} differs in {len(wrong)} of {got.size} elements, {first}")


def plans(fusion: _core.Fusion, inputs: Sequence[Input], **options: Any) -> list[_core.Plan]:
    """Plans each call, and runs none."""
    executor = _core.Executor(
        fusion, callees=[copied], **(options | {"target": options.get("target") or "sm_90"})
    )
    calls = (_Call(inputs, number, "cpu") for number in range(_call_count(inputs)))
    return [call.plan(executor) for call in calls]


def _call_count(inputs: Sequence[Input]) -> int:
    return len(inputs[0].layouts if isinstance(inputs[0], Array) else inputs[0])


def check(
    fusion: _core.Fusion,
    inputs: Sequence[Input],
    tolerances: Sequence[float],
    device: str,
    **options: Any,
) -> None:
    """Makes each call through one executor. A tolerance of 0 asks for the same bits, but for a NaN's."""
    callee = _core.PreparedCall(copied, [("constant", ()), ("operand", 0)], many=True, self_contained=True)
    kernels = _core.Executor(
        fusion, callees=[callee], donated=range(len(inputs)), min_donated_bytes=0, **options
    )
    evaluator = _core.Executor(fusion, callees=[copied])
    for number in range(_call_count(inputs)):
        call = _Call(inputs, number, device)
        names = [f"output {k}" for k in range(len(tolerances))] + [f"input {k}" for k in call.memory]
        allowed = [*tolerances, *(0 for _ in call.memory)]
        expected, results = call.run(evaluator, as_kernels=False), call.run(kernels, as_kernels=True)
        for *pair, name in zip(results, expected, allowed, names, strict=True):
            compare(*pair, f"in call {number}, {name}")
        if call.may_donate_to(expected[: len(tolerances)]):
            for *pair, name in zip(call.run_donating(kernels), expected, tolerances, names, strict=False):
                compare(*pair, f"in call {number} with donated inputs, {name}")
        if options.get("batch_invariant") and any(tolerances):
            others = options | {"tile_kinds": [], "skip_schedules": options.get("skip_schedules", 0) + 1}
            again = call.run(_core.Executor(fusion, callees=[copied], **others), as_kernels=True)
            for *pair, name in zip(again, results, names, strict=True):
                compare(*pair, 0, f"in call {number} with other tiles, {name}")
