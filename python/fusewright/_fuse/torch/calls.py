"""Notes a traced function's calls in a graph like Dynamo's, for the backend's checks of such graphs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from ..._torch.autograd import output_views
from ..._torch.guards import Check, Mistraced, as_strided, lazy_signs, reshapes, view_updates
from ..._torch.nodes import RESHAPES_IN_PLACE, example
from ..._torch.private import note_silent_updates
from ..._torch.private.function_tracing import preserving_versions
from ..tracing import NotFusible

_CHANGING_LAYOUT = (*RESHAPES_IN_PLACE, "resize_", "resize_as_", "set_")


class Findings(NamedTuple):
    """What each call has to do about the cases that AOTAutograd gets wrong."""

    misplaces_window: Check | None  # of the inputs
    families: output_views.Families


class Calls:
    """The graph is never run. It has each call's tensors and ints, and None for its other arguments."""

    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        self._graph, self._inputs = Graph(), inputs
        self._nodes: dict[int, Node] = {}  # by the id of a tensor: the last node that gave it
        for k, x in enumerate(inputs):
            self._name(self._graph.placeholder(f"t{k}"), x)

    def note(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any], result: Any) -> None:
        """Adds a call. One that has several results is added for each."""
        target = operator.setitem if function.__name__ == "__setitem__" else function
        made: list[Any] = [x for x in tree_leaves(result) if torch.is_tensor(x)]
        if function.__name__ in _CHANGING_LAYOUT and any(x is args[0] for x in self._inputs):
            raise NotFusible("function that changes the shape or the strides of an argument")
        if function.__name__ == "detach_" and any(x is args[0] for x in self._inputs):
            raise NotFusible("function that detaches an argument in place")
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
                view_updates.check(self._graph)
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
