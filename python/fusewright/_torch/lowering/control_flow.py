"""Runs `cond`, `while_loop`, `scan` and `map` on bodies that are compiled."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, map_arg

from ..nodes import Node, attribute, called_name, is_higher_order
from ..private.cuda import Boxed
from ..private.higher_order import implementation_of

# These read from the device which body to run next.
BRANCHES = ("cond", "switch", "while_loop", "while_loop_stack_output")
_LOOPS = ("scan", "map_impl")


def is_control_flow(node: Node) -> bool:
    """Tells the operators whose bodies are compiled."""
    return is_higher_order(node, *BRANCHES, *_LOOPS)


def bodies_of(node: Node) -> dict[Node, GraphModule]:
    """Gives a higher-order operator's nested graphs, by the nodes that stand for them."""
    found = {x: attribute(x) for x in node.all_input_nodes if x.op == "get_attr"}
    return {x: body for x, body in found.items() if isinstance(body, GraphModule)}


def nested_bodies(module: GraphModule) -> list[GraphModule]:
    """Lists the bodies that are compiled with a module, at any depth."""
    calls = filter(is_control_flow, module.graph.nodes)
    bodies = dict.fromkeys(body for node in calls for body in bodies_of(node).values())
    return [x for body in bodies for x in (body, *nested_bodies(body))]


def call_with_bodies(node: Node, compile_body: Callable[[GraphModule], Boxed]) -> None:
    """Makes the node a call of a Python function, which has the compiled bodies."""
    functions: dict[Node, Any] = {
        x: _unboxed(compile_body(body), body) for x, body in bodies_of(node).items()
    }
    run = implementation_of(node.target)
    if called_name(node) == "scan":
        run = functools.partial(_scan, run)
    operands = [x for x in node.all_input_nodes if x not in functions]
    template = node.args, node.kwargs

    def call(*values: Any) -> Any:
        args, kwargs = map_arg(template, (functions | dict(zip(operands, values, strict=True))).__getitem__)
        return run(*args, **kwargs)

    node.target, node.args, node.kwargs = call, tuple(operands), {}


def _unboxed(run: Boxed, body: GraphModule) -> Callable[..., Any]:
    if isinstance(body.graph.output_node().args[0], (list, tuple)):
        return lambda *inputs: tuple(run(list(inputs)))
    return lambda *inputs: run(list(inputs))[0]


def _scan(
    in_pytorch: Any, body: Any, init: Sequence[Any], xs: Sequence[Any], fixed: Any, **options: Any
) -> Any:
    """PyTorch's own loop runs the body once more, and takes two kernels to store each result of each step."""
    if not xs or len(xs[0]) == 0:
        return in_pytorch(body, init, xs, fixed, **options)
    carry, rows = init, []
    for items in zip(*(x.unbind() for x in xs), strict=True):
        results = body(*carry, *items, *fixed)
        carry = results[: len(init)]
        rows.append(results[len(init) :])
    return *carry, *(None if column[0] is None else torch.stack(column) for column in zip(*rows, strict=True))
