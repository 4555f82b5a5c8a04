"""Which nodes share memory in eager mode.

This follows the operators' schemas. The storages of fake tensors would mislead, since merging equal
nodes leaves their views' metadata as it was.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node

from ..nodes import is_tangent, traced
from ..private import hint, is_known, is_view_operator, written_arguments
from ..private.joint_graph import inferring_like

aten = torch.ops.aten
# These see a tensor's memory as one row of elements.
STRIDED = (aten.as_strided.default, aten.as_strided_scatter.default)
_PLAIN_COPIES = (aten.clone.default, aten._to_copy.default, torch.ops.prims.convert_element_type.default)


def base_of(node: Node) -> Node | None:
    """Gives the node that this one is a view of, if it is a view."""
    if node.op != "call_function" or not node.args or not isinstance(base := node.args[0], Node):
        return None
    target = base.target if node.target is operator.getitem else node.target
    if node.target is operator.getitem and not isinstance(traced(base), (list, tuple)):
        return None
    is_view = is_view_operator(target) or target is aten._unsafe_view.default or target is aten.copy_.default
    return base if is_view else None


def roots(
    graph: Graph, stops_at: Callable[[Node, Node], bool] = lambda view, root: False
) -> dict[Node, Node]:
    """Maps each node to the one that owns its memory. A view that it `stops_at` counts as an owner."""
    found: dict[Node, Node] = {}
    for node in graph.nodes:
        base = base_of(node)
        found[node] = node if base is None or stops_at(node, found[base]) else found[base]
    return found


def is_given(node: Node) -> bool:
    """Tells an input or a constant from what the graph computes."""
    return node.op in ("placeholder", "get_attr")


def is_joint(graph: Graph) -> bool:
    """Tells a graph that has both passes."""
    return any(map(is_tangent, graph.find_nodes(op="placeholder")))


def overwrites_input(node: Node) -> bool:
    """Tells the copies by which AOTAutograd hands an input its new value."""
    return node.target is aten.copy_.default and node.all_input_nodes[0].op == "placeholder"


def returned_roots(graph: Graph, root_of: dict[Node, Node]) -> set[Node]:
    """Gives the owners of the memory that outlives a call."""
    return {root_of[node] for node in graph.output_node().all_input_nodes}


def written_nodes(node: Node) -> list[Node]:
    """Gives the arguments that a node changes in place."""
    found: list[Node] = []
    torch.fx.map_arg(written_arguments(node), found.append)
    return found


def written_inputs(graph: Graph) -> set[int]:
    """Gives the positions of the inputs that the graph changes in place."""
    root_of = roots(graph)
    written = {root_of[target] for node in graph.nodes for target in written_nodes(node)}
    return {k for k, node in enumerate(graph.find_nodes(op="placeholder")) if node in written}


def axes_by_stride(tensor: torch.Tensor) -> list[int]:
    """Lists the axes from the outermost in memory to the innermost."""
    strides = [hint(stride) for stride in tensor.stride()]
    return sorted(range(tensor.ndim), key=lambda axis: -strides[axis])


def is_dense(sizes: Any, strides: Any) -> bool:
    """Tells whether the elements fill their span exactly once, at the traced sizes."""
    expected = 1
    for stride, size in sorted(zip(map(hint, strides), map(hint, sizes), strict=True)):
        if size != 1 and stride != expected:
            return False
        expected *= size
    return True


def drop_needless_copies(graph: Graph) -> None:
    """Removes each copy that changes nothing and that no caller could tell from its source."""
    root_of = roots(graph)
    returned = returned_roots(graph, root_of)
    merged: dict[Node, Node] = {}
    for node in list(graph.nodes):
        if node.target not in _PLAIN_COPIES or node.kwargs.get("pin_memory"):
            continue
        if not _lie_alike(traced(node), traced(node.args[0])):
            continue
        root = merged.get(root_of[node.args[0]], root_of[node.args[0]])
        if is_given(root) or (node in returned and root in returned):
            continue
        if not _is_whole_of(traced(node), traced(root)):
            continue
        if node in returned:
            returned.add(root)
        merged[node] = root
        node.replace_all_uses_with(node.args[0])
        graph.erase_node(node)


def return_views_of_inputs(graph: Graph, new_values: dict[Node, Node]) -> None:
    """Takes each returned view of an input's new value from that input instead.

    AOTAutograd rebuilds such an output on the caller's tensor, at the offset of the one that we return.
    """
    end = graph.output_node()
    for output in end.all_input_nodes:
        chain = [output]
        while chain[-1] not in new_values and (base := base_of(chain[-1])) is not None:
            chain.append(base)
        view = new_values.get(chain.pop())
        if view is None or not chain or not all(isinstance(traced(x), torch.Tensor) for x in chain):
            continue
        for step in reversed(chain):
            with graph.inserting_after(step):
                view, source = graph.node_copy(step), view
            view.args = (source, *view.args[1:])
            args, kwargs = torch.fx.map_arg((view.args, view.kwargs), traced)
            with inferring_like(traced(source)):
                view.meta["val"] = view.target(*args, **kwargs)  # type: ignore[operator]
        end.replace_input_with(output, view)


def _lie_alike(a: torch.Tensor, b: torch.Tensor) -> bool:
    if (a.dtype, a.device, a.layout) != (b.dtype, b.device, b.layout) or a.layout != torch.strided:
        return False
    if a.is_conj() != b.is_conj() or a.is_neg() != b.is_neg():
        return False
    pairs = zip((*a.stride(), a.storage_offset()), (*b.stride(), b.storage_offset()), strict=True)
    return all(is_known(left == right) for left, right in pairs)


def _is_whole_of(copy: torch.Tensor, owner: Any) -> bool:
    # The copy of a part lets the whole be freed.
    return isinstance(owner, torch.Tensor) and is_known(copy.numel() == owner.numel())
