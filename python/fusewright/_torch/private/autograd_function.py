"""Adapts the `autograd.Function` that AOTAutograd makes for one graph. No other graph shares that class."""

import inspect
from collections.abc import Collection, Sequence
from typing import Any, Protocol

import torch
from torch._dynamo import compiled_autograd
from torch._functorch._aot_autograd.schemas import SubclassCreationMeta
from torch.fx import GraphModule
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from ..autograd.missing_tangents import Missing, Parts, Pruned, has_gradient
from . import compiled_backward, replacing
from .upstream import skip_upstream

aten = torch.ops.aten


class BackwardPass(Protocol):
    """What is asked of the compiled pass, for the positions of the missing gradients among its inputs."""

    def pruned_for(self, missing: Missing) -> Pruned | None:
        """Gives the graph that it then runs, unless that is the whole."""

    def portable_for(self, missing: Missing) -> GraphModule | None:
        """Gives a new copy of that graph, for any backend."""


def adapt(backward_pass: BackwardPass, tangents: Sequence[int]) -> Collection[int]:
    """Has this pass get the size of each of these `tangents` that is missing, in the place of zeros.

    Gives the positions of its outputs that may not be None, since a subclass is made of them.
    """
    for maker in reversed(torch.autograd.Function.__subclasses__()):
        if inspect.unwrap(vars(maker).get("compiled_bw")) is backward_pass:  # type: ignore[arg-type]
            maker.fusewright_adapter = adapter = _Adapter(maker, backward_pass, tangents)  # type: ignore[attr-defined]
            return {position for parts in adapter.subclass_gradients.values() for position in parts}
    return ()


def _parts_of(tensor: Any) -> list[Any]:
    if not is_traceable_wrapper_subclass(tensor):
        return [tensor]
    return [x for name in tensor.__tensor_flatten__()[0] for x in _parts_of(getattr(tensor, name))]


class _Adapter:
    def __init__(self, maker: Any, backward_pass: BackwardPass, tangents: Sequence[int]) -> None:
        self._forward, self._backward, self._key = maker.forward, maker.backward, maker._compiled_autograd_key
        self._pass, self._tangents = backward_pass, tangents
        self._is_boxed = getattr(maker, "boxed_grads_call", False)
        # From the position of each result that has a gradient, to those of its parts among the pass's inputs.
        self._places: dict[int, list[int]] | None = None
        self._subclass_results: list[int] = []
        # From the position of each input whose gradient is of a subclass, to those of its parts.
        metas = getattr(maker.maybe_subclass_metadata, "grad_input_metas", None) or ()
        self.subclass_gradients = {
            k: range(meta.flat_tensor_start_idx, meta.flat_tensor_start_idx + meta.arg_count)
            for k, meta in enumerate(metas)
            if isinstance(meta, SubclassCreationMeta)
        }
        maker.backward = staticmethod(self.backward)
        if tangents:
            maker.forward = staticmethod(self.forward)
            maker._compiled_autograd_key = staticmethod(self.compiled_autograd_key)

    def forward(self, ctx: Any, *inputs: Any) -> Any:
        results = self._forward(ctx, *inputs)
        if self._places is None:
            self._find_places(ctx, results)
        if self._subclass_results:  # a part such as a jagged tensor's offsets is the same in its gradient
            ctx.absent = {
                k: Parts(x.shape if has_gradient(x) else x for x in _parts_of(results[k]))
                for k in self._subclass_results
            }
        ctx.set_materialize_grads(not self._places)
        return results

    def _find_places(self, ctx: Any, results: Sequence[Any]) -> None:
        constant = set(map(id, ctx.non_differentiable or ()))
        found = {
            k: _parts_of(x) for k, x in enumerate(results) if torch.is_tensor(x) and id(x) not in constant
        }
        if sum(map(len, found.values())) != len(self._tangents):
            self._places = {}
            return
        tangents = iter(self._tangents)
        pairs = {k: [(x, next(tangents)) for x in parts] for k, parts in found.items()}
        self._subclass_results = [k for k in found if is_traceable_wrapper_subclass(results[k])]
        self._places = {
            k: [place for x, place in parts if k not in self._subclass_results or has_gradient(x)]
            for k, parts in pairs.items()
        }

    def backward(self, ctx: Any, *given: Any) -> Any:
        gradients = given[0] if self._is_boxed else list(given)
        missing = [k for k in self._places or () if gradients[k] is None]
        for k in missing:
            is_subclass = k in self._subclass_results
            gradients[k] = ctx.absent[k] if is_subclass else torch.Size(ctx._input_metadata[k].shape)
        pruned = self._pass.pruned_for(self._positions(missing)) if missing else None
        if pruned or hasattr(ctx, "changed"):
            _check_versions(ctx, {k - len(ctx.symints) for k in (pruned.unread if pruned else ())})
        results = self._backward(ctx, gradients) if self._is_boxed else self._backward(ctx, *gradients)
        if pruned and pruned.unreached:
            results = self._without_unreached(results, pruned)
            skip_upstream(ctx, results)
        return _refusing_second_derivatives(ctx, results) if torch.is_grad_enabled() else results

    def _positions(self, missing: Sequence[int]) -> Missing:
        return tuple([place for k in missing for place in (self._places or {})[k]])

    def _without_unreached(self, results: Sequence[Any], pruned: Pruned) -> tuple[Any, ...]:
        """A subclass's gradient has been computed from zeros."""
        absent = {
            k
            for k, parts in self.subclass_gradients.items()
            if pruned.reached.isdisjoint(parts) and not pruned.unreached.isdisjoint(parts)
        }
        return tuple(None if k in absent else x for k, x in enumerate(results))

    def compiled_autograd_key(self, ctx: Any) -> Any:
        """Compiled autograd bypasses `backward`, so it needs real zeros. It first asks for this key."""
        compiled_backward.use_own_tracer()
        ctx.set_materialize_grads(True)
        return self._key(ctx)

    def traced_backward(self, trace: Any, gradients: Sequence[Any]) -> Any:
        """Has compiled autograd copy the pruned graph. Its other gradients come from opaque calls."""
        fills = (aten.zeros.default, aten.zeros_like.default)
        nodes = {k: getattr(gradients[k], "node", None) for k in self._places or ()}
        missing = self._positions([k for k, node in nodes.items() if node and node.target in fills])
        pruned = self._pass.pruned_for(missing) if missing else None
        if pruned is None:
            return trace()
        with replacing(compiled_autograd, "extract_bw_module", lambda _: self._pass.portable_for(missing)):
            return self._without_unreached(trace(), pruned)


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
