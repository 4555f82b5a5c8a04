"""Keeps the strides of a tensor that is given as `out=`.

Tracing replaces it by a new tensor, which is laid out as the operands are. What is computed from it would
then have other strides than in eager mode.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves

from ..guards import Mistraced
from ..nodes import Node, example
from ..private import is_known, was_resized


def write_through_copies(module: GraphModule) -> None:
    """Turns `f(x, out=y)` in Dynamo's graph into `y.copy_(f(x, out=y.clone()))`, where strides differ."""
    calls = [node for node in module.graph.nodes if node.kwargs.get("out") is not None and _may_differ(node)]
    for node in calls:
        _write_through_copy(node)
    if calls:
        module.recompile()


def call_through_copies(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Does the same for one call of a function that is traced without Dynamo."""
    if (out := kwargs.get("out")) is None:
        return function(*args, **kwargs)
    targets = tree_leaves(out)
    is_direct = all(map(_is_row_major, filter(torch.is_tensor, tree_leaves((args, kwargs)))))
    scratch = targets if is_direct else [x.clone() for x in targets]
    result = function(*args, **kwargs | {"out": scratch[0] if torch.is_tensor(out) else tuple(scratch)})
    if any(map(was_resized, scratch)):
        raise Mistraced("function in which `out=` is resized")
    if is_direct:
        return result
    written = [x.copy_(made) for x, made in zip(targets, scratch, strict=True)]
    return written[0] if torch.is_tensor(out) else type(result)(written)


def _may_differ(node: Node) -> bool:
    is_torchs = (getattr(node.target, "__module__", None) or "").partition(".")[0] == "torch"
    is_single = isinstance(node.kwargs["out"], torch.fx.Node)
    if not is_torchs or not (is_single or all(user.target is operator.getitem for user in node.users)):
        return False
    return not all(_is_row_major(x) for x in map(example, node.all_input_nodes) if torch.is_tensor(x))


def _is_row_major(x: torch.Tensor) -> bool:
    strides = x.stride() if x.layout == torch.strided and not x.is_nested else ()
    return all(is_known(strides[k] >= strides[k + 1]) for k in range(len(strides) - 1))


def _write_through_copy(node: Node) -> None:
    graph, out, users = node.graph, node.kwargs["out"], list(node.users)
    is_single = isinstance(out, torch.fx.Node)
    targets = [out] if is_single else list(out)
    with graph.inserting_before(node):
        scratch = [graph.call_method("clone", (target,)) for target in targets]
    node.update_kwarg("out", scratch[0] if is_single else tuple(scratch))
    with graph.inserting_before(node.next):
        copies = [graph.call_method("copy_", pair) for pair in zip(targets, scratch, strict=True)]
    for target, *made in zip(targets, scratch, copies, strict=True):
        for each in made:
            each.meta.update(node.meta, example_value=example(target))
    for user in users:
        if is_single:
            user.replace_input_with(node, copies[0])
        else:
            user.replace_all_uses_with(copies[user.args[1]])
