"""Adapts the `autograd.Function` that AOTAutograd makes for one graph. No other graph shares that class."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch

# From the positions of the missing gradients among a backward pass's inputs, to the inputs it then ignores.
Unread = Callable[[tuple[int, ...]], Sequence[int]]


def adapt(backward_pass: object, tangents: Sequence[int], unread: Unread) -> None:
    """Has this pass get the size of each of these `tangents` that is missing, in the place of zeros."""
    for maker in reversed(torch.autograd.Function.__subclasses__()):
        if inspect.unwrap(vars(maker).get("compiled_bw")) is backward_pass:  # type: ignore[arg-type]
            _Adapter(maker, tangents, unread)
            return


class _Adapter:
    def __init__(self, maker: Any, tangents: Sequence[int], unread: Unread) -> None:
        self._forward, self._backward, self._key = maker.forward, maker.backward, maker._compiled_autograd_key
        self._tangents, self._unread = tangents, unread
        self._is_boxed = getattr(maker, "boxed_grads_call", False)
        # From the position of each result that has a gradient, to that of the gradient among the inputs.
        self._places: dict[int, int] | None = None
        maker.backward = staticmethod(self.backward)
        if tangents and maker.maybe_subclass_metadata is None and not maker.metadata.tokens:
            maker.forward = staticmethod(self.forward)
            maker._compiled_autograd_key = staticmethod(self.compiled_autograd_key)

    def forward(self, ctx: Any, *inputs: Any) -> Any:
        results = self._forward(ctx, *inputs)
        if self._places is None:
            constant = set(map(id, ctx.non_differentiable or ()))
            found = [k for k, x in enumerate(results) if torch.is_tensor(x) and id(x) not in constant]
            is_understood = len(found) == len(self._tangents)
            self._places = dict(zip(found, self._tangents, strict=True)) if is_understood else {}
        ctx.set_materialize_grads(not self._places)
        return results

    def compiled_autograd_key(self, ctx: Any) -> Any:
        """Compiled autograd bypasses `backward`, so it needs real zeros. It first asks for this key."""
        ctx.set_materialize_grads(True)
        return self._key(ctx)

    def backward(self, ctx: Any, *given: Any) -> Any:
        gradients = given[0] if self._is_boxed else list(given)
        missing = [k for k in self._places or () if gradients[k] is None]
        if missing or hasattr(ctx, "changed"):
            self._leave_out(ctx, gradients, missing)
        results = self._backward(ctx, gradients) if self._is_boxed else self._backward(ctx, *gradients)
        if missing:
            results = _with_zeros_for_hooks(ctx, results)
        return _refusing_second_derivatives(ctx, results) if torch.is_grad_enabled() else results

    def _leave_out(self, ctx: Any, gradients: list[Any], missing: list[int]) -> None:
        for k in missing:
            gradients[k] = torch.Size(ctx._input_metadata[k].shape)
        places = tuple([(self._places or {})[k] for k in missing])
        _check_versions(ctx, {k - len(ctx.symints) for k in self._unread(places)})


def _check_versions(ctx: Any, unread: set[int]) -> None:
    """Has autograd accept a change of these saved tensors, until a later backward pass needs one."""
    excused, message = getattr(ctx, "changed", (set(), ""))
    if not excused <= unread:
        raise RuntimeError(message)
    saved = dict(enumerate(ctx._raw_saved_tensors)) if unread else {}
    # Autograd does not check a tensor that has hooks.
    checked = {k: x for k, x in saved.items() if k in unread and x.unpack_hook is None}
    try:
        _ = checked and ctx.saved_tensors
    except RuntimeError as error:
        ctx.changed = excused | set(checked), str(error)
        for tensor in checked.values():
            tensor.register_hooks(torch.Tensor.detach, torch.Tensor.detach)


def _refusing_second_derivatives(ctx: Any, results: Sequence[Any]) -> Any:
    """PyTorch 2.11 refuses them only if an input of the pass needs a gradient. Otherwise they would be 0."""
    if any(x is not None and x.requires_grad for x in results):
        return results
    return ctx._forward_cls._double_backward(ctx, lambda _: results, [torch.empty(0, requires_grad=True)])


def _with_zeros_for_hooks(ctx: Any, results: Sequence[Any]) -> tuple[Any, ...]:
    """Autograd would call a parameter's hook with None, which few hooks expect."""
    filled = list(results)
    # Only the inputs that are tensors have an edge.
    edges = (node for node, _ in ctx.next_functions if node is not None)
    for k, node in zip([k for k, needs in enumerate(ctx.needs_input_grad) if needs], edges, strict=True):
        if filled[k] is None and getattr(getattr(node, "variable", None), "_backward_hooks", None):
            filled[k] = torch.zeros_like(node.variable)
    return tuple(filled)
