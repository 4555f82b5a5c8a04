"""Notes a traced function's calls in a graph like Dynamo's, for the backend's checks of such graphs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from ..._torch.autograd import output_views
from ..._torch.guards import Check, Mistraced, as_strided, lazy_signs, reshapes
from ..._torch.nodes import example
from ..._torch.private import is_known, note_silent_updates
from ..._torch.private.function_tracing import preserving_versions
from ..tracing import NotFusible


class Findings(NamedTuple):
    """What each call has to do about the cases that AOTAutograd gets wrong."""

    misplaces_window: Check | None  # of the inputs
    families: output_views.Families


def _layout(x: torch.Tensor) -> list[Any]:
    return [*x.shape, *x.stride(), x.storage_offset()]


def _is_equal(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(is_known(a == b) for a, b in zip(first, second, strict=True))


class Calls:
    """The graph is never run. It has each call's tensors and ints, and None for its other arguments."""

    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        self._graph, self._inputs = Graph(), inputs
        self._nodes: dict[int, Node] = {}  # by the id of a tensor: the last node that gave it
        self._layouts = {id(x): _layout(x) for x in inputs}
        for k, x in enumerate(inputs):
            self._name(self._graph.placeholder(f"t{k}"), x)

    def note(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any], result: Any) -> None:
        """Adds a call. One that has several results is added for each."""
        target = operator.setitem if function.__name__ == "__setitem__" else function
        made: list[Any] = [x for x in tree_leaves(result) if torch.is_tensor(x)]
        if any(id(x) in self._layouts and not _is_equal(_layout(x), self._layouts[id(x)]) for x in made):
            raise NotFusible("function that changes the shape or the strides of an argument")
        if made or result is None or function.__name__.endswith("_"):
            operands = tuple(map(self._operand, args)), {key: self._operand(x) for key, x in kwargs.items()}
            for x in made or [None]:
                self._name(self._graph.create_node("call_function", target, *operands, name="call"), x)

    def findings(self, results: Sequence[torch.Tensor]) -> Findings:
        """Raises if the function must run unfused."""
        self._graph.output(self._operand(list(results)))
        try:
            with preserving_versions(map(example, self._nodes.values())):  # autograd has yet to check them
                note_silent_updates(self._graph)
                if lazy_signs.is_any_updated(self._graph, self._inputs):
                    raise Mistraced(lazy_signs.CONJUGATE_FALLBACK)
                reshapes.check(self._graph)
                return Findings(as_strided.check_for(self._graph), output_views.families_of(self._graph))
        except Mistraced as reason:
            raise NotFusible(str(reason)) from None

    def _name(self, node: Node, tensor: Any) -> None:
        node.meta["example_value"] = tensor
        if tensor is not None:
            self._nodes[id(tensor)] = node

    def _operand(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return list(map(self._operand, value))
        return value if type(value) is int else self._nodes.get(id(value))
