"""Works around PyTorch 2.11, which drops a gradient where a custom Function gets one tensor twice.

Dynamo's graph does not show that it has, so every frame with a Function's backward pass is traced again.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

from torch._dynamo.variables.higher_order_ops import AutogradFunctionApplyVariable
from torch._functorch.autograd_function import autograd_function_apply
from torch.fx import Node

from . import replacing

_RULE: Any = AutogradFunctionApplyVariable
_PYTORCHS_CALL = _RULE.call_function
# Later releases look for repeated tensors, and break the graph.
_MISSES_REPEATS = "tensor_args_seen" not in _RULE.rewire_bwd_graph_outputs.__code__.co_varnames


def may_drop_a_gradient(nodes: Sequence[Node]) -> bool:
    """Tells whether these have a Function that was traced by the faulty rule."""
    is_faulty = _MISSES_REPEATS and _RULE.call_function is _PYTORCHS_CALL
    return is_faulty and any(node.target is autograd_function_apply for node in nodes)


def telling_repeats_apart() -> contextlib.AbstractContextManager[None]:
    """Has Dynamo pass a view of the whole in the place of each repetition."""

    def call_function(self: Any, tracer: Any, args: Sequence[Any], kwargs: Any) -> Any:
        distinct, seen = list(args), set()
        for k, argument in enumerate(args):
            if argument.is_tensor() and argument.requires_grad:
                if argument.as_proxy().node in seen:
                    distinct[k] = argument.call_method(tracer, "view_as", [argument], {})
                seen.add(argument.as_proxy().node)
        return _PYTORCHS_CALL(self, tracer, distinct, kwargs)

    return replacing(_RULE, "call_function", call_function)
