"""Turns `associative_scan` into the scans and linear recurrences that kernels have.

Such a scan is h[t] = combine(h[t - 1], x[t]), where h and x have several leaves. A leaf of h is one scan if
its formula is `op(itself, other)` or `factor * itself + term`, and those parts need only x[t] and the leaves
that are solved already. Any other combiner is applied in a tree of logarithmic depth.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter, map_arg

from ..nodes import Node, called_name, is_higher_order
from ..private import graphs_in
from ..private.higher_order import generic_associative_scan
from ..recurrence import DATA_TYPES, LINEAR_RECURRENCE


class _RunningExtreme(torch.autograd.Function):
    """As `cummax` or `cummin`, but a tie shares the gradient at each step, as in `maximum`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, is_max: bool) -> Tensor:
        extremes = (x.cummax(0) if is_max else x.cummin(0)).values
        ctx.save_for_backward(x, extremes)
        ctx.is_max = is_max
        return extremes

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        x, extremes = ctx.saved_tensors
        state, new = (extremes[:-1], x[1:]) if ctx.is_max else (-extremes[:-1], -x[1:])
        share, edge = torch.where(state == new, 0.5, 1.0).to(x.dtype), torch.ones_like(x[:1])
        to_state = torch.cat([share.masked_fill(state < new, 0), edge])
        to_new = torch.cat([edge, share.masked_fill(state > new, 0)])
        return LINEAR_RECURRENCE(to_state, gradient, 0, None, True) * to_new, None


_running_extreme: Callable[[Tensor, bool], Tensor] = _RunningExtreme.apply
_SCANS: dict[str, Callable[[Tensor], Tensor]] = {
    "add": lambda x: x.cumsum(0, dtype=x.dtype),
    "logaddexp": lambda x: x.logcumsumexp(0),
    **dict.fromkeys(("max", "maximum"), lambda x: _running_extreme(x, True)),
    **dict.fromkeys(("min", "minimum"), lambda x: _running_extreme(x, False)),
}


class _NoScan(Exception):
    """The combiner has neither form."""


def replace_associative_scans(module: GraphModule) -> None:
    """Edits one of Dynamo's graphs, so that AOTAutograd traces the scans and derives their gradients."""
    for graph in graphs_in(module):
        scans = [node for node in graph.nodes if is_higher_order(node, "associative_scan")]
        for node in scans:
            node.target = associative_scan
        if scans:
            graph.owning_module.recompile()  # type: ignore[union-attr, unused-ignore]


def associative_scan(combine: GraphModule, xs: Sequence[Tensor], additional_inputs: Sequence[Any]) -> Any:
    """Scans along axis 0."""
    try:
        return tuple(x.clone() for x in _Solver(combine, xs, additional_inputs).solve())
    except _NoScan:
        return tuple(x.clone() for x in generic_associative_scan(combine, xs, 0, additional_inputs))


class _Solver:
    def __init__(self, combine: GraphModule, xs: Sequence[Tensor], fixed: Sequence[Any]) -> None:
        inputs = combine.graph.find_nodes(op="placeholder")
        self._xs, self._states = xs, inputs[: len(xs)]
        self._results: Any = combine.graph.output_node().args[0]
        self._interpreter = Interpreter(combine)
        # For all steps at once, the nodes whose values are known.
        self._known = self._interpreter.env = dict(zip(inputs[len(xs) :], (*xs, *fixed), strict=True))

    def solve(self) -> list[Tensor]:
        if any(x.shape != self._xs[0].shape or x.dtype == torch.bool for x in self._xs):
            raise _NoScan
        solved: dict[int, Tensor] = {}
        while len(solved) < len(self._xs):
            self._evaluate()
            for k in (k for k in range(len(self._xs)) if k not in solved):
                try:
                    solved[k] = self._leaf(self._results[k], self._states[k], self._xs[k])
                except _NoScan:
                    continue
                # The first step has no state, and any value of the leaf will do.
                self._known[self._states[k]] = torch.cat([solved[k][:1], solved[k][:-1]])
                break
            else:
                raise _NoScan
        return [solved[k] for k in range(len(solved))]

    def _evaluate(self) -> None:
        for node in self._interpreter.graph.nodes:
            is_open = node.op not in ("placeholder", "output") and node not in self._known
            if is_open and all(x in self._known for x in node.all_input_nodes):
                self._known[node] = self._interpreter.run_node(node)

    def _leaf(self, result: Node, state: Node, x: Tensor) -> Tensor:
        is_first = (torch.arange(x.shape[0], device=x.device) == 0).view(-1, *[1] * (x.ndim - 1))

        def after_first(first: Any, later: Any) -> Tensor:
            return torch.where(is_first, first, later).to(x.dtype).expand_as(x)

        def from_start(later: Any) -> Tensor:
            return x if later is x else after_first(x, later)

        if result in self._known:
            return from_start(self._known[result])
        name, others = called_name(result), [each for each in result.args if each is not state]
        is_binary = len(result.args) == 2 and not result.kwargs
        if is_binary and len(others) == 1 and others[0] in self._known:
            if name in _SCANS:
                return _SCANS[name](from_start(self._known[others[0]]))
            if name == "mul" and not x.is_floating_point():
                return from_start(self._known[others[0]]).cumprod(0, dtype=x.dtype)
        if x.dtype not in DATA_TYPES:
            raise _NoScan
        factor, term = self._affine(result, state)
        factors = after_first(x.new_zeros(()), factor)
        states: Tensor = LINEAR_RECURRENCE(factors, from_start(0 if term is None else term), 0, None, False)
        return states

    def _affine(self, node: Node, state: Node) -> tuple[Any, ...]:
        """Gives the factor and the term by which a node follows from the state, or None for each."""
        if node is state:
            return 1, None
        if not isinstance(node, torch.fx.Node) or node in self._known:
            return None, map_arg(node, self._known.__getitem__)
        name = called_name(node)
        if name not in ("add", "sub", "mul") or len(node.args) != 2 or node.kwargs:
            raise _NoScan
        left, right = (self._affine(x, state) for x in node.args)
        if name == "mul":
            if left[0] is not None and right[0] is not None:
                raise _NoScan
            parts, scale = (right, left[1]) if left[0] is None else (left, right[1])
            return tuple(None if x is None else x * scale for x in parts)
        return tuple(map(functools.partial(_sum, name == "sub"), left, right))


def _sum(subtracts: bool, a: Any, b: Any) -> Any:
    if b is None:
        return a
    b = -b if subtracts else b
    return b if a is None else a + b
