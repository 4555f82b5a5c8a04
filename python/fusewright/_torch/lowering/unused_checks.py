"""Keeps the operators that may raise in eager mode, where nothing needs their results.

Tracing would drop them as dead code, and a bad index or a singular matrix would pass unnoticed.
"""

import itertools

import torch
from torch.fx import Graph, GraphModule
from torch.fx.node import has_side_effect

from ..nodes import Node, called_name, is_higher_order, tensors_of, traced
from ..private import is_known
from ..private.joint_graph import CHECK_LINALG, is_backward, is_forward, keep_in_forward
from . import aliases, control_flow
from .operators.checks import CHECK

aten = torch.ops.aten

_library = torch.library.Library("fusewright", "FRAGMENT")
_library.define("evaluate(Tensor x) -> ()")
_library.define("check_linalg(Tensor info, str name, *, bool is_matrix) -> ()")
_library.impl("evaluate", lambda x: None, "CompositeExplicitAutograd")
_library.impl("check_linalg", CHECK_LINALG, "CompositeExplicitAutograd")
# Has every element of its operand computed, and so checked.
EVALUATE = has_side_effect(torch.ops.fusewright.evaluate.default)
# PyTorch 2.11 does not know that its own has an effect.
KEPT_LINALG_CHECK = has_side_effect(torch.ops.fusewright.check_linalg.default)

_INDICES = (torch.int32, torch.int64)
_DIVISIONS = ("div", "floor_divide", "fmod", "remainder")


def keep(module: GraphModule) -> None:
    """Takes a graph as it was traced, before any dead code is removed."""
    graph, is_joint = module.graph, aliases.is_joint(module.graph)
    nodes = [x for x in graph.nodes if x.op == "call_function" and (is_forward(x) or not is_joint)]
    for node in nodes:
        if node.target is CHECK_LINALG:
            node.target = KEPT_LINALG_CHECK
            keep_in_forward(node)
        elif node.target is aten._assert_async.default:  # only the overload with a message is kept
            node.target, node.args = aten._assert_async.msg, (*node.args, "assertion failed")
            keep_in_forward(node)
        elif control_flow.is_control_flow(node) or is_higher_order(node, "invoke_subgraph"):
            for body in control_flow.bodies_of(node).values():
                keep(body)
    used = _used(graph, is_joint)
    # A decomposition may make pieces that it then does not need, so a call's pieces are judged together.
    for _, group in itertools.groupby(nodes, lambda node: str(node.meta.get("original_aten"))):
        pieces = list(group)
        is_partly_used = not used.isdisjoint(pieces)
        for node in pieces:
            is_piece = str(node.meta.get("original_aten")) != str(node.target)
            if node not in used and not (is_piece and is_partly_used) and _may_raise(node):
                _evaluate(node)
    module.recompile()


def _used(graph: Graph, is_joint: bool) -> set[Node]:
    """Gives those on whose elements the forward pass's results and effects depend."""
    used = set(graph.output_node().all_input_nodes)
    for node in reversed(graph.nodes):
        # In a graph with no backward pass, tracing still tags the updates of inputs as the backward pass's.
        is_call = node.op == "call_function" and not (is_joint and is_backward(node))
        if is_call and (node in used or node.is_impure(impure_random=False)):
            used.update([node, *_operands_read(node)])
    return used


def _operands_read(node: Node) -> list[Node]:
    name, value = called_name(node), traced(node)
    if isinstance(value, torch.Tensor) and is_known(value.numel() == 0):
        return []
    takes_a_layout = name.endswith("_like") or name.startswith(("new_", "sym_s", "sym_numel"))
    is_aten = getattr(node.target, "namespace", None) == "aten"
    if is_aten and (takes_a_layout or name in ("copy", "fill", "zero")):
        return [x for x in node.args[1:] if isinstance(x, torch.fx.Node)]
    return list(node.all_input_nodes)


def _may_raise(node: Node) -> bool:
    if node.target is CHECK:
        return True
    if getattr(node.target, "namespace", None) != "aten" or not tensors_of(node):
        return False
    others = list(node.args[1:])
    others += [x for items in others if isinstance(items, (list, tuple)) for x in items]
    operands = [x for other in others if isinstance(other, torch.fx.Node) for x in tensors_of(other)]
    if called_name(node) in _DIVISIONS:
        result = traced(node)
        return bool(operands) and result.is_cpu and not (result.is_floating_point() or result.is_complex())
    is_elementwise = torch.Tag.pointwise in node.target.tags or called_name(node) == "copy"
    return not is_elementwise and any(x.dtype in _INDICES for x in operands)


def _evaluate(node: Node) -> None:
    result = node if isinstance(traced(node), torch.Tensor) else next(iter(node.users), None)
    if result is not None:
        with node.graph.inserting_after(result):
            keep_in_forward(node.graph.call_function(EVALUATE, (result,)))
