"""Traces a function once, into something that can be called."""

from __future__ import annotations

import inspect
import operator
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .. import _core
from . import dtypes, operands
from .arguments import FixedFloat, Kind, kind_of, map_leaves
from .trace import ACTIVE, Trace
from .traced import Traced

_NO_GRADIENT = (
    "{name}: {argument} needs a gradient, which a fused function does not give. To train, write it with "
    "PyTorch's operators under torch.compile(backend='fusewright'), which fuses the backward pass too. "
    "Otherwise call it under torch.no_grad(), or pass {argument}.detach()."
)


@dataclass(frozen=True)
class _Result:
    """Stands, in what the function returned, for one of the call's inputs or of the fusion's outputs."""

    position: int
    is_input: bool = False


class Recorded:
    """A function's fusion, for arguments like those that it was traced with."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        options: Mapping[str, Any],
    ) -> None:
        self._name = getattr(function, "__name__", "the fused function")
        self._trace = Trace()
        self._labels: list[str] = []
        self._inputs: list[tuple[Traced, _core.Value]] = []
        self._differentiated: list[str] = []
        self._takes_tensors = False
        names = positional_names(function, len(args))
        token = ACTIVE.set(self._trace)
        try:
            traced_args = [map_leaves(arg, self._take, name) for arg, name in zip(args, names, strict=True)]
            traced_kwargs = {name: map_leaves(arg, self._take, name) for name, arg in kwargs.items()}
            self._results = map_leaves(function(*traced_args, **traced_kwargs), self._give)
        finally:
            ACTIVE.reset(token)
        fusion = self._trace.fusion
        for traced, original in self._inputs:
            if traced._value is not original:
                fusion.store_into(original, traced._value)
        if self._takes_tensors:
            from .._arrays.torch import in_forward_mode  # imports PyTorch

            self._in_forward_mode = in_forward_mode
        self.reads_sizes = self._trace.reads_sizes
        self._executor = _core.Executor(fusion, **options)
        self._arrange = _arrangement(self._results, fusion.output_count)

    def _take(self, value: Any, label: str) -> Any:
        kind, fusion = kind_of(value), self._trace.fusion
        if kind is Kind.FIXED:
            return value.value if isinstance(value, FixedFloat) else value
        if kind is Kind.FLOAT:
            declared = fusion.number_input(_core.DType.float64)
        else:
            dtype = dtypes.element_type(value.dtype, f"{self._name}: the dtype of {label}")
            declared = fusion.tensor_input(dtype._core, [-1] * value.ndim)
        shape = tuple(map(int, getattr(value, "shape", ())))
        self._trace.rebinds |= kind is Kind.IMMUTABLE
        self._takes_tensors |= kind is Kind.TENSOR
        if kind is Kind.TENSOR and value.requires_grad:
            self._differentiated.append(label)
        self._labels.append(label)
        self._inputs.append((Traced(self._trace, declared, shape), declared))
        return self._inputs[-1][0]

    def _give(self, value: Any, _: str) -> Any:
        if not isinstance(value, Traced) and kind_of(value) in (Kind.FIXED, Kind.FLOAT):
            if any(isinstance(member, Traced) for member in getattr(value, "__dict__", {}).values()):
                found = type(value).__name__
                raise TypeError(
                    f"{self._name} may return arrays in tuples, lists and dicts, but not in a {found}"
                )
            return value
        for position, (traced, _original) in enumerate(self._inputs):
            if value is traced:
                return _Result(position, is_input=True)
        fusion = self._trace.fusion
        _core.op_add_output(fusion, operands.array("return", value)._value, None)
        return _Result(fusion.output_count - 1)

    def run(self, inputs: list[Any]) -> Any:
        """Gives what the function returns for these arrays and floats."""
        if self._takes_tensors:
            self._check_gradients(inputs)
        outputs = self._executor.execute(inputs)
        if self._arrange is not None:
            return self._arrange(outputs)

        def fill(leaf: Any, _: str) -> Any:
            return (inputs if leaf.is_input else outputs)[leaf.position] if type(leaf) is _Result else leaf

        return map_leaves(self._results, fill)

    def plan(self, inputs: list[Any], target: str | None) -> _core.Plan:
        """Gives the kernels for these arrays and floats."""
        return self._executor.plan(inputs, target)

    def reworded(self, error: Exception) -> str:
        """Gives an executor's message, with the names of arguments in place of their positions."""
        return re.sub(r"\binput (\d+)", lambda found: self._labels[int(found[1])], f"{self._name}: {error}")

    def _check_gradients(self, inputs: list[Any]) -> None:
        torch = sys.modules["torch"]
        needing = self._differentiated if self._differentiated and torch.is_grad_enabled() else None
        if self._in_forward_mode():
            forward = torch.autograd.forward_ad
            needing = needing or [
                label
                for label, value in zip(self._labels, inputs, strict=True)
                if kind_of(value) is Kind.TENSOR and forward.unpack_dual(value).tangent is not None
            ]
        if needing:
            raise RuntimeError(_NO_GRADIENT.format(name=self._name, argument=needing[0]))


def _arrangement(results: Any, count: int) -> Callable[[list[Any]], Any] | None:
    """A quick way from the outputs to the usual kinds of result."""
    if type(results) is _Result and not results.is_input:
        return operator.itemgetter(0)
    in_order = type(results) is tuple and results == tuple(map(_Result, range(count)))
    return tuple if in_order else None


def positional_names(function: Callable[..., Any], count: int) -> list[str]:
    """Gives a name for each of the first arguments."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # a built-in may have no signature
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    return (names + [f"{rest}[{k}]" for k in range(count - len(names))])[:count]
