"""PyTorch's private parts that it takes to follow eager mode's rules for each operator."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._dispatch.python import no_python_dispatcher
from torch._subclasses.fake_impls import op_implementations_dict
from torch.fx.experimental.symbolic_shapes import guard_or_true
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from . import passes_control

_C: Any = torch._C
_COMPOSITE = _C.DispatchKey.CompositeImplicitAutograd
_AUTOGRAD = _C.DispatchKey.Autograd


@contextlib.contextmanager
def in_eager_mode() -> Iterator[None]:
    """Has operators run on real tensors, unseen by whatever is tracing."""
    with (
        _disable_current_modes(),
        no_python_dispatcher(),
        _C.DisableTorchFunction(),
        _C._DisableFuncTorch(),
        _C._DisableAutocast(),
        torch.no_grad(),
    ):
        yield


class OwnGenerator(TorchDispatchMode):
    """Has operators on the CPU draw from a new generator, and leave the global one to other threads."""

    def __torch_dispatch__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, names = kwargs or {}, [x.name for x in func._schema.arguments]
        places = [kwargs.get("device"), *(x.device for x in args if isinstance(x, torch.Tensor))]
        if torch.Tag.nondeterministic_seeded not in func.tags or any(x and x.type != "cpu" for x in places):
            return func(*args, **kwargs)
        if "generator" in names:
            given = dict(zip(names, args, strict=False)) | kwargs
            return func(**given | {"generator": torch.Generator()})
        with self:  # such an operator draws through another, which takes one
            return func.redispatch(_C.DispatchKeySet(_C.DispatchKey.CPU), *args, **kwargs)


@functools.cache
def size_arguments(operator: Any) -> set[int | str]:
    """Gives the positions and the names of the arguments that may be symbolic sizes, or lists of them."""
    names = re.findall(r"SymInt\S* (\w+)", str(operator._schema))  # an argument's own type prints as int
    return {key for k, x in enumerate(operator._schema.arguments) if x.name in names for key in (k, x.name)}


def guarded(condition: Any) -> bool:
    """Decides a condition on sizes, and has a call that would decide otherwise traced again.

    One that depends on data counts as true.
    """
    return bool(guard_or_true(condition))


class Dispatch:
    """The ways for an intercepted call to go on."""

    def __init__(self, operator: Any) -> None:
        self.operator = operator
        is_composite = _C._dispatch_has_kernel_for_dispatch_key(operator.name(), _COMPOSITE)
        self.key = _COMPOSITE if is_composite else _AUTOGRAD
        # What tracing would have done.
        self.as_traced: Callable[..., Any] = operator.py_kernels.get(self.key, self.as_in_eager_mode)

    def as_in_eager_mode(self, *args: Any, **kwargs: Any) -> Any:
        """Passes over the formula that tracing has in Python, if it has one."""
        return self.operator._op_dk(self.key, *args, **kwargs)


@contextlib.contextmanager
def intercepting(operator: Any, override: Callable[..., Any]) -> Iterator[None]:
    """Has tracing call `override(dispatch, *args)` for an operator, before autograd sees it."""
    kernels, dispatch = operator.py_kernels, Dispatch(operator)
    previous = dict(kernels)
    kernels[dispatch.key] = functools.partial(override, dispatch)
    operator._dispatch_cache.clear()
    try:
        yield
    finally:
        kernels.clear()
        kernels.update(previous)
        operator._dispatch_cache.clear()


@contextlib.contextmanager
def retyping(operator: Any, dtype_of: Callable[..., torch.dtype]) -> Iterator[None]:
    """Corrects the type that tracing gives to a result whose size depends on data."""
    original = op_implementations_dict[operator]

    @passes_control
    def retyped_rule(mode: Any, called: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(mode, called, *args, **kwargs)
        return result.new_empty(result.shape, dtype=dtype_of(*args, **kwargs))

    op_implementations_dict[operator] = retyped_rule
    try:
        yield
    finally:
        op_implementations_dict[operator] = original
