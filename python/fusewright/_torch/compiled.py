"""One ATen graph, ready to call."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from .._core import Executor, InternalError, Plan
from . import calls, operators  # noqa: F401  (importing the operators registers them)
from .reproducer import fault
from .translator import translate


class CompiledGraph:
    """Translates a graph at once. Kernels are planned and compiled at the first call with each layout."""

    def __init__(self, module: GraphModule, *, autotune: bool = False, batch_invariant: bool = False) -> None:
        self._module = module
        try:
            self._translation = translation = translate(module)
        except Exception as error:
            raise fault(error, module, []) from error
        self.fallbacks = translation.fallbacks
        self._executor = Executor(
            translation.fusion,
            dynamic=translation.dynamic,
            autotune=autotune,
            deterministic=torch.are_deterministic_algorithms_enabled(),
            batch_invariant=batch_invariant,
            callees=translation.callees,
        )

    def plan(self, inputs: Sequence[object], target: str | None = None) -> Plan:
        """Gives the kernels for these inputs, which may be fake."""
        given = list(inputs)
        return self._executor.plan(given + [extra(given) for extra in self._translation.extras], target)

    def boxed(self) -> Callable[[list[Any]], list[Any]]:
        """Gives the function for AOTAutograd. It empties its list, to free inputs at their last use."""
        module, execute = self._module, self._executor.execute_boxed
        extras, device, outputs = (
            self._translation.extras,
            self._translation.device,
            self._translation.outputs,
        )
        picks = [output.position if isinstance(output, calls.Operand) else None for output in outputs]
        in_order = picks == list(range(len(picks)))

        def run(inputs: list[Any]) -> list[Any]:
            if extras:
                inputs.extend([extra(inputs) for extra in extras])
            try:
                results = execute(inputs) if device is None else execute(inputs, device=device)
            except (InternalError, TypeError, ValueError) as error:
                # PyTorch has checked the program, so a complaint of the executor's own is our fault.
                if error.__traceback__ is not None and error.__traceback__.tb_next is not None:
                    raise
                raise fault(error, module, inputs) from error
            if in_order:
                return results
            return [output if k is None else results[k] for k, output in zip(picks, outputs, strict=True)]

        run._boxed_call = True  # type: ignore[attr-defined]
        return run
