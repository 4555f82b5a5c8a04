"""Hands a custom operator or a Triton kernel the tensors that it writes, where tracing has put copies.

The graph is then no longer functional. Each such call is marked as `alone`, so that all that precedes it in
the graph has run before it starts, and all that follows reads what it wrote.
"""

import operator
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch.fx import Graph, map_arg

from ..nodes import Node, called_name, traced
from ..private import higher_order, is_known
from ..private.joint_graph import inferring_like
from . import aliases
from .inputs import is_reachable, starts_collective
from .symbols import is_number

aten = torch.ops.aten

# In the `meta` of a node that PyTorch runs between two fusions.
ALONE = "fusewright_alone"
# By each scatter, the view that it writes over.
_WINDOWS = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
    aten.diagonal_scatter.default: aten.diagonal.default,
    aten.as_strided_scatter.default: aten.as_strided.default,
}


def is_allocation(node: Node) -> bool:
    """Tells `empty` and its variants."""
    return called_name(node).startswith(("empty", "new_empty"))


def is_view(node: Node) -> bool:
    """Tells a node that only takes a view."""
    return aliases.base_of(node) is not None and node.target is not aten.copy_.default


def writes_copies(node: Node) -> bool:
    """Tells the nodes that `restore_writes` replaces."""
    is_operator = node.target is higher_order.FUNCTIONAL_OPERATOR
    return node.target is higher_order.FUNCTIONAL_TRITON or (
        is_operator and higher_order.result_count(node) is not None
    )


def restore_writes(graph: Graph) -> None:
    """A tensor whose old value is still needed gets a copy, which the kernel that computes it can write."""
    calls = list(filter(writes_copies, graph.nodes))
    # Read now, since an earlier call may put a tensor with another offset in a base's place.
    offsets = {
        node: [traced(x).storage_offset() for x in node.kwargs.get("_all_bases", ())] for node in calls
    }
    for node in calls:
        with graph.inserting_before(node):
            if node.target is higher_order.FUNCTIONAL_TRITON:
                _restore_triton(node)
            else:
                _restore_operator(node, offsets[node])
        graph.erase_node(node)
        graph.eliminate_dead_code(lambda x: not is_view(x) or ALONE in x.meta)


def _restore_triton(node: Node) -> None:
    options = {name: x for name, x in node.kwargs.items() if name not in ("tensors_to_clone", "tensor_bases")}
    arguments, names = dict(options["kwargs"]), node.kwargs["tensors_to_clone"]
    read = [x for name, x in arguments.items() if name not in names]
    arguments |= _writable(node, {name: arguments[name] for name in names}, read)
    _alone(node, higher_order.LAUNCH_TRITON, (), options | {"kwargs": arguments})


def _restore_operator(node: Node, offsets: list[Any]) -> None:
    bases, count = node.kwargs["_all_bases"], higher_order.result_count(node)
    first = max(count or 0, 1)  # the place of the first base among the results
    read = [x for name, x in node.kwargs.items() if name != "_all_bases"]
    written = _writable(node, dict(enumerate(bases, first)), read)

    def view(position: int, *window: Any) -> Node:
        if not window:
            return written[first + position]
        origin = offsets[position]  # the base's real offset may be another
        if type(origin) is not int:  # then it is an input's
            given = (x for x in node.graph.find_nodes(op="placeholder") if is_reachable(traced(x)))
            owner = next(
                (x for x in given if is_known(traced(x).storage_offset() == origin)), bases[position]
            )
            origin = _alone(node, aten.sym_storage_offset.default, (owner,))
        return _alone(node, _window, (written[first + position], *window, origin))

    call = _alone(node, node.args[0], (), higher_order.own_arguments(node, view))
    call.meta["val"] = traced(node)[0] if first == 1 else traced(node)[:first]
    for item in list(node.users):
        if first == 1:
            _substitute(item, call)
        else:
            item.update_arg(0, call)


def _window(base: torch.Tensor, sizes: Any, strides: Any, offset: int, origin: int) -> torch.Tensor:
    return base.as_strided(sizes, strides, base.storage_offset() + offset - origin)


def _alone(model: Node, target: Any, args: Any, kwargs: Any = None) -> Node:
    node = model.graph.call_function(target, args, kwargs)
    node.meta[ALONE] = True
    return node


def _substitute(old: Node, new: Node) -> None:
    """Tracing gives a new value the old one's offset or 0, so the views' offsets are worked out again."""
    views = [user for user in old.replace_all_uses_with(new) if is_view(user)]
    old.graph.erase_node(old)
    for view in views:
        view.meta["val"] = _applied(view, view.target, traced(view.args[0]), view.args[1:])
        views += filter(is_view, view.users)


def _writable(call: Node, written: dict[Any, Node], read: Any) -> dict[Any, Node]:
    """Gives the tensors for the call to write, by the keys of its results. Those results' users get them."""
    root_of, readers = aliases.roots(call.graph), set[Node]()
    map_arg(read, lambda x: readers.add(root_of[x]))
    chosen = dict(written)
    for root in dict.fromkeys(root_of[x] for x in written.values()):
        group = {key: x for key, x in written.items() if root_of[x] is root}
        scatters = None if root in readers else _needless_scatters(call, group, root_of)
        if scatters is None:
            chosen |= {key: _copy_of(x) for key, x in group.items()}
            continue
        for scatter in scatters:
            _substitute(scatter, scatter.args[0])
        if is_allocation(root):  # a kernel would fill it
            root.meta[ALONE] = True
            if list(root.users) == [call]:  # where it cuts no fusion in two
                call.prepend(root)
    for item in list(call.users):
        if item.args[1] in chosen:
            _substitute(item, chosen[item.args[1]])
    return chosen


def _copy_of(node: Node) -> Node:
    copy = node.graph.call_function(aten.clone.default, (node,))
    copy.meta["val"] = traced(node)
    return copy


def _needless_scatters(call: Node, written: dict[Any, Node], root_of: dict[Node, Node]) -> list[Node] | None:
    """Gives the nodes that put these views' new values back in their places, or None if they need a copy."""
    root = root_of[next(iter(written.values()))]
    is_input = root.op == "placeholder"
    if root.op == "get_attr" or not is_reachable(traced(root)) or (is_input and not _final_copy(root)):
        return None
    # For each node that holds new values: where it would lie in the root's memory, and whose values it has.
    places = {x: traced(written[x.args[1]]) for x in call.users if x.args[1] in written}
    holds = {x: {x.args[1]} for x in places}
    if any(_has_fixed_offset(call.graph, x) for x in (root, *written.values())):
        return None
    scatters: list[Node] = []
    for node in _following(call):
        base: Any = node.args[0] if node.args else None
        if is_view(node) and base in places:
            places[node], holds[node] = _applied(node, node.target, places[base], node.args[1:]), holds[base]
        elif node.target in _WINDOWS and node.args[1] in places and (base in places or root_of[base] is root):
            whole = places.get(base, traced(base))
            window, update = _applied(node, _WINDOWS[node.target], whole, node.args[2:]), places[node.args[1]]
            if _lie_alike(window, update) and is_known(window.storage_offset() == update.storage_offset()):
                places[node], holds[node] = whole, holds.get(base, set()) | holds[node.args[1]]
                scatters.append(node)
    # Equal tensors may have been merged. Views of one tensor come together again, and are read only then.
    complete = {x for x in places if len(holds[x]) == len(written)}
    partial = [x for x in places if x not in complete]
    if len(written) > 1 and (not complete or any(_readers(partial, call, scatters))):
        return None
    if is_input and any(user.op == "output" for x in places for user in x.users):
        return None
    return None if _is_read_after(root, call, root_of, scatters) else scatters


def _has_fixed_offset(graph: Graph, node: Node) -> bool:
    """Tells a tensor at an offset, which could not take the place of one at 0 under an `as_strided`."""
    windows = (graph.find_nodes(op="call_function", target=x) for x in aliases.STRIDED)
    return any(windows) and not is_known(traced(node).storage_offset() == 0)


def _following(node: Node) -> Iterator[Node]:
    while (node := node.next).op != "root":
        yield node


def _applied(node: Node, view: Any, base: Any, args: Any) -> Any:
    if view is operator.getitem:
        return base[args[0]]
    with inferring_like(base):
        return view(base, *map_arg(args, traced), **map_arg(node.kwargs, traced))


def _lie_alike(a: Any, b: Any) -> bool:
    if not (is_reachable(a) and is_reachable(b)) or (a.dtype, a.ndim) != (b.dtype, b.ndim):
        return False
    axes = zip(a.shape, b.shape, a.stride(), b.stride(), strict=True)
    return all(is_known(m == n) and (is_known(m == 1) or is_known(s == t)) for m, n, s, t in axes)


def _final_copy(root: Node) -> Node | None:
    return max((x for x in root.users if aliases.overwrites_input(x) and x.args[0] is root), default=None)


def _readers(sharers: Collection[Node], start: Node, ignored: Collection[Node]) -> Iterator[Node]:
    """Gives what reads these nodes' elements after `start`. A collective may, even if it began earlier."""
    for node in sharers:
        for user in node.users:
            is_written = aliases.overwrites_input(user) and user.args[1] is not node
            is_query = is_number(traced(user)) and user.target is not aten._local_scalar_dense.default
            is_late = start < user or starts_collective(user.target)
            if is_late and not (is_written or is_query or is_view(user) or user in ignored):
                yield user


def _is_read_after(
    root: Node, start: Node, root_of: dict[Node, Node], ignored: Collection[Node] = ()
) -> bool:
    """A returned view of an input is meant to show that input's last value."""
    sharers = [x for x, owner in root_of.items() if owner is root and x.target is not aten.copy_.default]
    return any(x.op != "output" or root.op != "placeholder" for x in _readers(sharers, start, ignored))


def store_early(graph: Graph) -> None:
    """Writes an input's update before the fusion ends that computes it, and has later nodes read the input.

    Otherwise a few new rows of a cache would pass to the next fusion in a copy of the whole.
    """
    for copy in list(filter(aliases.overwrites_input, graph.nodes)):
        given, versions = copy.args[0], [copy.args[1]]
        while versions[-1].op == "call_function" and _lie_alike(traced(versions[-1]), traced(given)):
            versions += versions[-1].all_input_nodes[:1] or [copy.next]
        while versions[-1:] == [given] and len(versions) > 1:
            version = versions.pop(-2)
            end = next((x for x in _following(version) if ALONE in x.meta), copy)
            if end < (versions[-2] if len(versions) > 1 else copy):
                _store_before(end, given, version)
        if copy.args[1] is given:
            _substitute(copy, given)


def _store_before(end: Node, given: Node, version: Node) -> None:
    graph = end.graph
    root_of = aliases.roots(graph)
    if root_of[version] is not version or version in aliases.returned_roots(graph, root_of):
        return
    if ALONE in version.meta or _has_fixed_offset(graph, given) or _is_read_after(given, end.prev, root_of):
        return
    moved = {version: given}
    with graph.inserting_before(end):
        store = graph.call_function(aten.copy_.default, (given, version))
        store.meta["val"] = traced(given)
        for view in (x for x, owner in root_of.items() if owner is version and x is not version and x < end):
            moved[view] = graph.node_copy(view, lambda x: moved.get(x, x))
    for old, new in moved.items():
        old.replace_all_uses_with(new, lambda user: not user < end)
