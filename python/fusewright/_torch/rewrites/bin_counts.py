"""Turns a `bincount` into a scatter, where the program uses only the bins that `minlength` promises.

Its size then no longer depends on data, so nothing waits for the device.
"""

import operator

import torch
from torch.fx import Graph, map_arg

from ..nodes import Node, called_name, traced
from ..private import is_known
from .editing import Editor, are_equal

aten = torch.ops.aten

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


def count_known_bins(graph: Graph) -> None:
    """Makes a scatter of each `bincount` that is known to have `minlength` bins, or is cut to them."""
    for node in graph.find_nodes(op="call_function", target=aten.bincount.default):
        names = ("self", "weights", "minlength")
        given = {"weights": None, "minlength": 0} | dict(zip(names, node.args, strict=False)) | node.kwargs
        ids, weights, bins = (given[name] for name in names)
        count = map_arg(bins, traced)
        is_whole = is_known(traced(node).shape[0] == count)
        if not (_is_valid(ids, weights) and is_known(count > 0)):
            continue
        if is_whole or all(_stays_within(user, count) for user in node.users):
            before = set(graph.nodes)
            _drop_assertions(node, is_whole=is_whole)
            node.replace_all_uses_with(_scattered(node, ids, weights, bins, ignores_others=not is_whole))
            for made in set(graph.nodes) - before:
                made.meta["original_aten"] = node.target  # by which an error names it
            graph.eliminate_dead_code()


def _is_valid(ids: Node, weights: Node | None) -> bool:
    """Tells whether eager mode accepts these operands. If not, the call stays, so that it raises."""
    x = traced(ids)
    if x.ndim != 1 or x.dtype not in _INTEGERS or is_known(x.numel() == 0):
        return False
    w = None if weights is None else traced(weights)
    return w is None or (are_equal(w.shape, x.shape) and w.device == x.device and not w.is_complex())


def _stays_within(user: Node, count: int) -> bool:
    if user.target is aten.sym_size.int:
        return all(_is_promised(comparison, count) for comparison in user.users)
    if user.target is not aten.slice.Tensor or len(user.args) < 4 or user.args[3] is None:
        return False
    start, end = map_arg(user.args[2:4], traced)
    return is_known((start or 0) >= 0) and is_known(end >= 0) and is_known(end <= count)


def _is_promised(comparison: Node, count: int) -> bool:
    """Tells an assertion that there are at least so many bins."""
    if comparison.target is not operator.ge or not is_known(map_arg(comparison.args[1], traced) <= count):
        return False
    return all(called_name(user) == "_assert_scalar" for user in comparison.users)


def _drop_assertions(node: Node, *, is_whole: bool) -> None:
    """Removes the assertions on the number of bins, which the scatter now fixes."""
    graph = node.graph
    for assertion in graph.find_nodes(op="call_function", target=aten._assert_scalar.default):
        condition = assertion.args[0]
        sizes = getattr(condition, "all_input_nodes", ())
        if condition is True or (not is_whole and any(size in node.users for size in sizes)):
            graph.erase_node(assertion)


def _scattered(node: Node, ids: Node, weights: Node | None, bins: Node, *, ignores_others: bool) -> Node:
    """The scatter refuses a negative id, and any that is too large and not ignored."""
    make, result = Editor(node), traced(node)
    index = make.cast(ids, torch.int64)
    if weights is None:  # atomics are quicker on 32 bits
        dtype = torch.int32 if is_known(traced(ids).numel() < 2**31) else torch.int64
        updates = make(aten.ones_like.default, ids, dtype=dtype)
    else:
        updates = make.cast(weights, result.dtype)
    if ignores_others:
        is_beyond = make(aten.ge.Scalar, index, bins)
        index, updates = (make(aten.masked_fill.Scalar, x, is_beyond, 0) for x in (index, updates))
    zeros = make(aten.zeros.default, [bins], dtype=traced(updates).dtype, device=result.device)
    return make.cast(make(aten.scatter_add.default, zeros, 0, index, updates), result.dtype)
