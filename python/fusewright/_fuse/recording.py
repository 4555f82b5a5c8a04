"""The work of a call around its kernels: checks and arithmetic on floats before, results and writes after.

It is a straight line of steps over a list of *slots*. The first slots hold the call's nodes.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from .._core import InternalError, Plan
from .tracing import Mismatch, NotFusible, NotThisTime

Execute = Callable[[Any], Sequence[Any]]
Planner = Callable[[Any, "str | None"], Plan]
CHEAP_TO_COPY = 1 << 16  # elements


class Step(NamedTuple):
    """Fills one slot from others."""

    slot: int
    function: Callable[..., Any]
    operands: Callable[[list[Any]], Sequence[Any]]


class Direct(NamedTuple):
    """A trace as data, so that C++ runs it with no Python frame between."""

    holds: Callable[[], bool] | None
    execute: Execute  # which must not raise Mismatch
    # For each float that `execute` takes as a CPU tensor: its position among the inputs, a tensor, and that
    # tensor's address. C++ writes the float there, unless something else still refers to the tensor.
    cells: list[tuple[int, Any, int]]
    rest: list[Any]  # the slots after the nodes
    before: list[Step]
    pick: Callable[[list[Any]], Sequence[Any]]  # the inputs, from the slots
    outputs: list[int]
    after: list[Step]
    returned: int


class Trace(NamedTuple):
    """A function, as recorded for calls of one key. Each member takes a call's nodes."""

    run: Callable[[list[Any]], Any]
    direct: Direct | None  # does what `run` does, faster
    plan: Planner
    # For a trace with symbolic sizes: whether it also holds for these, which have another key.
    fits: Callable[[list[Any]], bool] | None = None


def unfused(reason: str) -> Trace:
    """Gives the trace of a call that is left to the plain function."""

    def decline(*_: object) -> NoReturn:
        raise NotFusible(reason)

    return Trace(decline, None, decline)


def recovering(
    execute: Execute, written: Sequence[int], alias: Callable[[Any], Any], copy: Callable[[Any], Any]
) -> Execute:
    """Gives `execute`, but a call that fails is undone and left to the plain function.

    Each call first copies the inputs at the positions `written`. `alias` hides one from autograd.
    """

    def run(inputs: Any) -> Any:
        saved = [(x := alias(inputs[k]), copy(x)) for k in written]
        try:
            return execute(inputs)
        except InternalError:
            raise
        except (Exception, NotFusible) as error:
            for x, contents in saved:
                x[...] = contents
            if isinstance(error, NotFusible):
                raise
            raise NotThisTime(f"function in which {type(error).__name__} was raised") from None

    return run


def _picker(slots: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(slots) > 1:
        return operator.itemgetter(*slots)
    return operator.itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


def _expect(value: object, expected: object) -> None:
    # The text tells the zeros apart, and makes NaN equal itself.
    if value is not expected and repr(value) != repr(expected):
        raise Mismatch


class Recording:
    """Collects the steps while a function is traced."""

    def __init__(self, node_count: int) -> None:
        self.results: dict[int, Any] = {}  # by slot, each traced array that outlives the call
        self.returned = 0  # the slot of the function's result
        self._node_count = node_count
        self._rest: list[Any] = []
        self._before: list[Step] = []
        self._views: list[Step] = []
        self._after: list[Step] = []

    def constant(self, value: object = None) -> int:
        """Gives a new slot that starts with this value."""
        self._rest.append(value)
        return self._node_count + len(self._rest) - 1

    def before(self, function: Callable[..., Any], *operands: int) -> int:
        """Adds a step that has no effect, and may raise Mismatch."""
        self._before.append(Step(self.constant(), function, _picker(operands)))
        return self._before[-1].slot

    @property
    def steps_before(self) -> int:
        """The number of such steps so far."""
        return len(self._before)

    def drop_before(self, positions: range) -> None:
        """Removes some whose slots no other step reads."""
        del self._before[positions.start : positions.stop]

    def expect(self, slot: int, value: object) -> None:
        """Ties the trace to the value of a number."""
        self.before(_expect, slot, self.constant(value))

    def view(self, slot: int, function: Callable[..., Any], *operands: int) -> None:
        """Fills a result's slot from an input's or an output's."""
        self._views.append(Step(slot, function, _picker(operands)))

    def after(self, function: Callable[..., Any], *operands: int) -> int:
        """Adds a step that builds a result, or repeats a write."""
        self._after.append(Step(self.constant(), function, _picker(operands)))
        return self._after[-1].slot

    def prepared(self, nodes: list[Any]) -> list[Any]:
        """Gives the slots, as far as they are known before the kernels run."""
        slots = nodes + self._rest
        try:
            for slot, function, operands in self._before:
                slots[slot] = function(*operands(slots))
        except (ArithmeticError, ValueError):  # a new trace raises this at the user's line
            raise Mismatch from None
        return slots

    def finish(
        self,
        execute: Execute,
        plan: Planner,
        inputs: Sequence[int],
        outputs: Sequence[int],
        names: list[str],
        bare: tuple[Callable[[], bool] | None, Execute, list[tuple[int, Any, int]]] | None = None,
    ) -> Trace:
        """Gives the trace that passes the slots `inputs`, which have these names, and fills `outputs`.

        `bare` can stand for `execute`, and has the first fields of a `Direct`.
        """
        self.results = {}
        pick, after, returned = _picker(inputs), self._views + self._after, self.returned
        direct = bare and Direct(*bare, self._rest, self._before, pick, list(outputs), after, returned)

        def run(nodes: list[Any]) -> Any:
            slots = self.prepared(nodes)
            try:
                results = execute(pick(slots))
            except (TypeError, ValueError) as error:
                _name_inputs(error, names)
                raise
            for slot, result in zip(outputs, results):  # noqa: B905  (strict is slow)
                slots[slot] = result
            for slot, function, operands in after:
                slots[slot] = function(*operands(slots))
            return slots[returned]

        return Trace(run, direct, lambda nodes, target: plan(pick(self.prepared(nodes)), target))


def _name_inputs(error: Exception, names: list[str]) -> None:
    """The executor knows its inputs only by position."""
    if error.args and str(error.args[0]).startswith("input "):
        known = dict(enumerate(names))
        error.args = (
            re.sub(r"\binput (\d+)", lambda found: known.get(int(found[1]), found[0]), error.args[0]),
        )
