"""One ATen graph, ready to call."""

import bisect
import functools
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from ..._callers import Line
from ..._core import Executor, InternalError, Plan
from ..._progress import ORIGIN, Origin, Place, Planner, watch
from ..kernel_files import Kernels, recording
from ..nodes import Node, traced
from ..private import depends_on_data, hint
from ..private.cuda import Boxed
from ..private.dispatcher import in_eager_mode
from ..reproducer import fault
from ..sources import line_of, module_of
from . import aliases, calls, operators  # noqa: F401  (importing the operators registers them)
from .inputs import home_device, is_reachable
from .symbols import is_number, last_offset
from .translator import translate

_COMPLAINTS = (InternalError, TypeError, ValueError)


class CompiledGraph:
    """Translates a graph at once. Kernels are planned and compiled at the first call with each layout."""

    def __init__(self, module: GraphModule, role: str = "graph", **options: Any) -> None:
        """Reports call it by its role. The options are those of an `Executor`."""
        self._module = module
        try:
            self._translation = translation = translate(module)
        except Warning:  # the user has made it an error
            raise
        except Exception as error:
            raise fault(error, module, []) from error
        self.fallbacks = translation.fallbacks
        # Whether a run makes any call besides launches and allocations.
        self.calls_pytorch = bool(translation.callees or translation.extras)
        self.kernels: Kernels = {}  # those that it has needed so far
        origin = Origin(role, functools.partial(_source_of, translation.origins))
        options["watch"] = functools.partial(_watch, origin, self.kernels)
        self._executor = Executor(
            translation.fusion, dynamic=translation.dynamic, callees=translation.callees, **options
        )
        device, execute = translation.device, self._executor.execute_boxed
        self._execute: Boxed = execute if device is None else functools.partial(execute, device=device)
        # For each output, the executor's that it is. None if they are the same list.
        picks = [x.position if isinstance(x, calls.Operand) else None for x in translation.outputs]
        self._picks = None if picks == list(range(translation.fusion.output_count)) else picks

    @property
    def fusions(self) -> list["CompiledGraph"]:
        """It is its own only fusion."""
        return [self]

    def prepare(self) -> None:
        """Compiles the kernels for the traced layouts, unless those depend on data or lie on no GPU."""
        graph = self._module.graph
        examples, device = list(map(traced, graph.find_nodes(op="placeholder"))), home_device(graph)
        if device.type == "cuda" and not depends_on_data(list(filter(torch.is_tensor, examples))):
            with in_eager_mode(), recording(self.kernels, device.index):
                given = list(map(_stand_in, examples))
                self._executor.prepare(
                    given + [extra(given) for extra in self._translation.extras], device.index
                )

    def plan(self, inputs: Sequence[object], target: str | None = None) -> Plan:
        """Gives the kernels for these inputs, which may be fake."""
        given = list(inputs)
        return self._executor.plan(given + [extra(given) for extra in self._translation.extras], target)

    @property
    def written_inputs(self) -> set[int]:
        """The positions of the inputs that a kernel or a call overwrites."""
        return aliases.written_inputs(self._module.graph)

    def boxed(self, wrap: Callable[[Boxed], Boxed] | None = None) -> Boxed:
        """Gives a function that empties its list of inputs, to free each at its last use.

        What `wrap` makes stands around the run, and gets the graph's constants as further inputs.
        """
        execute, picks = self._execute, self._picks
        outputs, extras = self._translation.outputs, self._translation.extras

        def run(inputs: list[Any]) -> list[Any]:
            try:
                results = execute(inputs)
            except _COMPLAINTS as error:
                self._raise_if_fault(error, inputs)
                raise
            if picks is None:
                return results
            return [output if k is None else results[k] for k, output in zip(picks, outputs, strict=True)]

        wrapped = run if wrap is None else wrap(run)

        def run_with_extras(inputs: list[Any]) -> list[Any]:
            inputs.extend([extra(inputs) for extra in extras])
            return wrapped(inputs)

        return run_with_extras if extras else wrapped

    def unboxed(self) -> Callable[..., list[Any]]:
        """Gives a function of the inputs themselves, with as few frames as can be."""
        if self._translation.extras or self._picks is not None:
            boxed = self.boxed()
            return lambda *inputs: boxed(list(inputs))
        execute = self._execute

        def run(*inputs: Any) -> list[Any]:
            try:
                return execute([*inputs])
            except _COMPLAINTS as error:
                self._raise_if_fault(error, inputs)
                raise

        return run

    def bare(self) -> Callable[[Any], list[Any]] | None:
        """Gives the executor's own entry, where a run needs nothing around it."""
        is_plain = not self.calls_pytorch and self._picks is None and self._translation.device is None
        return self._executor.execute if is_plain else None

    def _raise_if_fault(self, error: Exception, inputs: Sequence[Any]) -> None:
        # PyTorch has checked the program, so a complaint of the executor's own is our fault.
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][1:]
        has_frames = any(frame.f_code not in (watch.__code__, _watch.__code__) for frame in frames)
        if not has_frames and not hasattr(error, "_raised_by_callee"):
            raise fault(error, self._module, inputs) from error


def _watch(
    origin: Origin, kernels: Kernels, prepare: Callable[[], None], plan: Planner, place: Place
) -> None:
    token = ORIGIN.set(origin)
    try:
        with recording(kernels, place):
            watch(prepare, plan, place)
    finally:
        ORIGIN.reset(token)


def _source_of(origins: list[tuple[int, Node]], primitive: int) -> tuple[str | None, Line | None]:
    position = bisect.bisect_right(origins, primitive, key=lambda origin: origin[0]) - 1
    node = origins[position][1]
    return (None, None) if position < 0 or node.op == "output" else (module_of(node), line_of(node))


def _stand_in(example: Any) -> Any:
    """Gives a number, or a tensor without memory, as it was traced."""
    if not is_reachable(example):
        return hint(example) if is_number(example) else None
    sizes, strides = list(map(hint, example.shape)), list(map(hint, example.stride()))
    offset = hint(example.storage_offset())
    span = max(offset + last_offset(sizes, strides) + 1, 0)
    return torch.empty(span, dtype=example.dtype, device="meta").as_strided(sizes, strides, offset)
