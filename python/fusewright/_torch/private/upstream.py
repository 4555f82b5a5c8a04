"""Keeps autograd from acting on an input's gradient that is None.

Eager mode never reaches what only an unused output needs. Autograd does reach it through a graph's one node.
Its own operators pass None on, but it would hand None to a hook, and zeros to a custom Function.
"""

import functools
import gc
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.utils.hooks import RemovableHandle

_Hooks = dict[int, Callable[..., Any]]
# In the `metadata` of a node that eager mode might not have run: whether it got no gradient at all.
_IS_IDLE = "fusewright_is_idle"
# Every hook with a lower id has been searched for.
_searched_ids = 0
# By id, the tables that may be of hooks whose tensor is gone. One may as well be a local variable of the
# user's, so it is wrapped only while one of the backward passes in `_borrowers` runs.
_ownerless: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_borrowers: set[int] = set()


class _Skippable:
    """Stands for a hook of a tensor or of a node. A node that is not marked calls it as ever."""

    def __init__(self, hook: Callable[..., Any]) -> None:
        self._hook = hook

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return None if args and self._is_idle(args[-1]) else self._hook(*args, **kwargs)

    def _is_idle(self, incoming: Any) -> bool:
        if any(x is not None for x in (incoming if isinstance(incoming, tuple) else [incoming])):
            return False
        return _IS_IDLE in _current_metadata()


class _SkippableAfterAccumulation(_Skippable):
    """Such a hook gets the leaf, and not what was added to its gradient."""

    def _is_idle(self, incoming: Any) -> bool:
        return not torch.compiler.is_compiling() and bool(_current_metadata().get(_IS_IDLE))


def _current_metadata() -> dict[str, Any]:
    return getattr(torch._C._current_autograd_node(), "metadata", {})


def skip_upstream(ctx: Any, gradients: Sequence[Any]) -> None:
    """Takes what a Function's backward pass is about to return."""
    global _searched_ids
    # Only the inputs that are tensors have an edge.
    edges = (node for node, _ in ctx.next_functions if node is not None)
    needed = (x for x, needs in zip(gradients, ctx.needs_input_grad, strict=False) if needs)
    pairs = list(zip(edges, needed, strict=True))
    nodes = _upstream(node for node, gradient in pairs if gradient is None)
    if not all(map(_is_leaf, nodes)):
        nodes -= _upstream(node for node, gradient in pairs if gradient is not None)
    if not all(map(_is_leaf, nodes)):
        if RemovableHandle.next_id > _searched_ids:
            ids = range(_searched_ids, RemovableHandle.next_id)
            _search(ids)
            _searched_ids = ids.stop
        if _ownerless:
            _borrow_ownerless()
    is_up_to_date = _searched_ids == RemovableHandle.next_id
    for node in nodes:
        _mark(node)
    if is_up_to_date:  # the hooks of the marks need no search
        _searched_ids = RemovableHandle.next_id


def _upstream(starts: Iterable[Any]) -> set[Any]:
    pending = list(starts)
    seen = set(pending)
    while pending:
        fresh = {x for x, _ in pending.pop().next_functions if x is not None} - seen
        seen |= fresh
        pending += fresh
    return seen


def _is_leaf(node: Any) -> bool:
    return isinstance(node, torch._C._functions.AccumulateGrad)  # type: ignore[attr-defined]


def _mark(node: Any) -> None:
    if _IS_IDLE not in node.metadata:
        node.metadata[_IS_IDLE] = False
        node.register_prehook(_note_gradients)
    if _is_leaf(node):
        _wrap(node.variable._backward_hooks or {}, _Skippable)
        _wrap(node.variable._post_accumulate_grad_hooks or {}, _SkippableAfterAccumulation)
        for register in (node.register_prehook, node.register_hook):
            with register(_note_gradients) as handle:  # only a handle leads to a node's other hooks
                hooks = handle.hooks_dict_ref()
            _wrap(hooks, _Skippable)


def _search(ids: range) -> None:
    """Wraps the tables of autograd's hooks that have gained one of these, or lists them as ownerless.

    A node does not show the hooks of its tensors, which may have been freed, so this searches the whole heap.
    """
    tables = tuple(x for x in gc.get_objects() if type(x) is OrderedDict and _ends_in(x, ids))
    # Only C++ holds such a table, or else its tensor or node. One of a module, say, is an attribute.
    owners = (torch.Tensor, BackwardCFunction, torch._C._functions.AccumulateGrad)  # type: ignore[attr-defined]
    holders = [x for x in gc.get_referrers(*tables) if x is not tables]
    foreign = set(map(id, gc.get_referents(*(x for x in holders if not issubclass(type(x), owners)))))
    held = set(map(id, gc.get_referents(*holders)))
    for table in tables:
        if id(table) not in held:
            _ownerless[id(table)] = table
        elif id(table) not in foreign:
            _wrap(table, _Skippable)


def _ends_in(table: OrderedDict[Any, Any], ids: range) -> bool:
    try:
        key = next(reversed(table), None)
    except RuntimeError:  # another thread is changing it
        return False
    return type(key) is int and key in ids


def _borrow_ownerless() -> None:
    this_pass = torch._C._current_graph_task_id()
    _borrowers.add(this_pass)
    torch.autograd.Variable._execution_engine.queue_callback(functools.partial(_give_back, this_pass))
    for table in list(_ownerless.values()):
        _wrap(table, _Skippable)


def _give_back(finished_pass: int) -> None:
    _borrowers.discard(finished_pass)
    for table in () if _borrowers else list(_ownerless.values()):
        table.update({key: x._hook for key, x in table.items() if type(x) is _Skippable})


def _wrap(hooks: _Hooks, kind: type[_Skippable]) -> None:
    for key, hook in list(hooks.items()):
        # The parts of `register_multi_grad_hook` count their calls, one for each node that autograd reaches.
        counts_calls = "get_inner_hook" in getattr(hook, "__qualname__", "")
        if callable(hook) and not (isinstance(hook, kind) or hook is _note_gradients or counts_calls):
            hooks[key] = kind(hook._hook if isinstance(hook, _Skippable) else hook)


def _note_gradients(gradients: Sequence[Any]) -> None:
    """Autograd looks a Function's `apply` up on its node, after it has called the hooks."""
    node: Any = None if torch.compiler.is_compiling() else torch._C._current_autograd_node()
    if node is None:
        return
    is_idle = node.metadata[_IS_IDLE] = all(x is None for x in gradients)
    if issubclass(type(node), BackwardCFunction):
        nothing = (None,) * len(node.needs_input_grad)
        for name in ("apply", "apply_boxed"):
            vars(node).pop(name, None)
            if is_idle:
                vars(node)[name] = lambda *_: nothing
