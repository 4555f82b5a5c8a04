"""Has compiled autograd leave out what only an unused output needs, as `upstream.py` has the engine."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.compiled_autograd import AutogradCompilerInstance
from torch._dynamo.external_utils import call_accumulate_grad, call_hook


class _Tracer(AutogradCompilerInstance):
    """Other backends' graphs pass through."""

    def proxy_call_aot_backward(self, *args: Any, **kwargs: Any) -> Any:
        original = super().proxy_call_aot_backward
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        trace = functools.partial(original, *args, **kwargs)
        adapter = getattr(given["ctx"]._forward_cls, "fusewright_adapter", None)
        return trace() if adapter is None else adapter.traced_backward(trace, given["pinputs"])

    def tensor_pre_hook(self, inputs: list[Any], hook_id: int, i: int) -> Any:
        """PyTorch's own fails on None."""
        return inputs if inputs[i] is None else super().tensor_pre_hook(inputs, hook_id, i)

    def dce(self) -> None:
        """Runs once the hooks have their places. Which gradients are None shows only when the graph runs."""
        super().dce()
        accumulated = None
        for node in self.fx_tracer.graph.nodes:
            kind = node.kwargs.get("hook_type")
            if node.target is call_accumulate_grad:
                accumulated = node.args[-2]
            elif node.target is call_hook and kind != "unpack_hook":
                incoming = accumulated if kind == "post_acc_grad_hook" else node.args[-1]
                node.target, node.args = _call_given_a_gradient, (incoming, *node.args)


def _call_given_a_gradient(incoming: Any, hook: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    is_idle = all(x is None for x in (incoming if isinstance(incoming, (list, tuple)) else [incoming]))
    return args[0] if is_idle else call_hook(hook, *args, **kwargs)


def use_own_tracer() -> None:
    """Changes the tracer of the block that has enabled compiled autograd, until that block ends."""
    exchange: Any = torch._C._dynamo.compiled_autograd.set_autograd_compiler
    make, is_dynamic = exchange(_Tracer, False)
    if getattr(make, "func", None) is AutogradCompilerInstance:
        make = functools.partial(_Tracer, *make.args, **make.keywords)
    exchange(make, is_dynamic)
