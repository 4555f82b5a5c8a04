"""Works around PyTorch 2.11, which drops a gradient where a custom Function gets one tensor twice.

Dynamo's graph does not show that it has, so the backend cannot ask for another trace. Instead the rule is
replaced when the backend is imported, which is before Dynamo traces anything for it.
"""

import functools
from collections.abc import Sequence
from typing import Any

from torch._dynamo.variables.higher_order_ops import AutogradFunctionApplyVariable


@functools.cache
def tell_repeated_arguments_apart() -> None:
    """Has Dynamo pass a view of the whole in the place of each repetition."""
    rule: Any = AutogradFunctionApplyVariable
    original = rule.call_function

    def call_function(self: Any, tracer: Any, args: Sequence[Any], kwargs: Any) -> Any:
        distinct, seen = list(args), set()
        for k, argument in enumerate(args):
            if argument.is_tensor() and argument.requires_grad:
                if argument.as_proxy().node in seen:
                    distinct[k] = argument.call_method(tracer, "view_as", [argument], {})
                seen.add(argument.as_proxy().node)
        return original(self, tracer, distinct, kwargs)

    rule.call_function = call_function
