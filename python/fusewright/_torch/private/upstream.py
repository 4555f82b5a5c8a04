"""Keeps autograd from acting on an input's gradient that is None.

Eager mode never reaches what only an unused output needs. Autograd does reach it through a graph's one node.
Its own operators pass None on, but it would hand None to a hook, and zeros to a custom Function.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction


class _SkippingNone:
    """Stands for a leaf's hook."""

    def __init__(self, hook: Callable[[torch.Tensor], Any]) -> None:
        self._hook = hook

    def __call__(self, gradient: torch.Tensor | None) -> Any:
        return None if gradient is None else self._hook(gradient)


def skip_upstream(ctx: Any, gradients: Sequence[Any]) -> None:
    """Takes what a Function's backward pass is about to return."""
    # Only the inputs that are tensors have an edge.
    edges = (node for node, _ in ctx.next_functions if node is not None)
    needed = (x for x, needs in zip(gradients, ctx.needs_input_grad, strict=False) if needs)
    pending = [node for node, gradient in zip(edges, needed, strict=True) if gradient is None]
    seen = set(pending)
    while pending:
        node = pending.pop()
        hooks = getattr(getattr(node, "variable", None), "_backward_hooks", None) or {}
        hooks.update({key: _SkippingNone(x) for key, x in hooks.items() if type(x) is not _SkippingNone})
        if isinstance(node, BackwardCFunction) and "fusewright_may_skip" not in vars(node):
            vars(node)["fusewright_may_skip"] = True
            node.register_prehook(_skip_without_gradients)
        fresh = {x for x, _ in node.next_functions if x is not None} - seen
        seen |= fresh
        pending += fresh


def _skip_without_gradients(gradients: Sequence[Any]) -> None:
    """Autograd looks a Function's `apply` up on its node, after it has called the hooks."""
    node: Any = torch._C._current_autograd_node()
    nothing = (None,) * len(node.needs_input_grad)
    for name in ("apply", "apply_boxed"):
        vars(node).pop(name, None)
        if all(x is None for x in gradients):
            vars(node)[name] = lambda *_: nothing
