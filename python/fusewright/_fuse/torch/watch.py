"""Sees each call of PyTorch that a traced function makes, and mends those that tracing would get wrong."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ..._callers import Line, caller
from ..._torch.guards import Mistraced
from ..._torch.private import dynamo_shapes, function_tracing, view_base
from ..._torch.rewrites.out_arguments import call_through_copies
from ..frontend import Frontend
from ..scope import package_of
from ..tracing import NotFusible, refuse, refuse_value
from .calls import Calls

aten = torch.ops.aten
# These take a tensor of rank 0 on the host just as they take a number.
ARITHMETIC = frozenset(
    """add sub subtract rsub mul multiply div divide true_divide truediv rdiv rtruediv radd rmul iadd isub
    imul idiv itruediv lt le gt ge eq ne less less_equal greater greater_equal not_equal""".split()
)
_OF_AUTOGRAD = frozenset("grad backward register_hook retain_grad".split())
_OF_THE_MOMENT = frozenset("requires_grad_ data_ptr untyped_storage".split())
_OF_VALUES = frozenset(
    "__bool__ __int__ __float__ __index__ __complex__ __array__ item tolist numpy allclose equal".split()
)
_INDICES = (torch.int32, torch.int64)
# These have a check that gives no result, and that tracing therefore drops.
_ASSERTING = re.compile(r"assert|cholesky|inverse|linalg|\blu_|svd")
_NEVER_FAILING = (aten.linalg_vector_norm.default, aten.linalg_cross.default)
# These may fail on some values too, as may any function that takes indices.
_CHECKING = re.compile("_is_all_true|bernoulli|binary_cross|bincount|embedding|multinomial|one_hot")


def _check(conditions: torch.Tensor, name: str) -> None:
    if not conditions.is_cpu:  # eager mode raises, but a failed assertion ends the process's use of the GPU
        raise NotFusible(f"function that needs the check of {name}")
    aten._assert_async.msg(conditions.all(), name)


def _is_pytorchs(function: Any) -> bool:
    """An operator of `torch.ops` may be the user's. A tensor's methods name no module."""
    module = getattr(function, "__module__", None) or "torch"
    return package_of(module) == "torch" and not module.startswith("torch._ops")


class _KeepingChecks(TorchDispatchMode):
    """Turns the checks inside one function into assertions, which a trace keeps."""

    def __init__(self, watch: Watch) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._watch = watch

    def __torch_dispatch__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        if _ASSERTING.search(func.name()) and func not in _NEVER_FAILING:
            self._watch.risks[caller()] = None
        if func is aten._linalg_check_errors.default:
            return _check(args[0] == 0, args[1])
        if func is aten._assert_async.default:
            return aten._assert_async.msg(args[0], "assertion failed")
        with self:  # under `inference_mode`, the operator that holds the check is still whole
            parts = func.decompose(*args, **kwargs or {}) if "linalg" in func.name() else NotImplemented
        return func(*args, **kwargs or {}) if parts is NotImplemented else parts


class Watch(TorchFunctionMode):
    """Is active while the function is traced, and notes what its trace must allow for."""

    def __init__(self, frontend: Frontend, inputs: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.calls = Calls(inputs)
        self._frontend = frontend
        self._data: list[tuple[Any, Any]] = []  # a pair for each `x.data`: x, and the result
        self.risks: dict[Line, None] = {}  # the lines at which some values make an operator raise
        self.detaches = False
        self.used_whole: set[int] = set()  # the ids of the tensors used other than as `x` in `x[indices]`
        self.takes_default_device = False

    def __torch_function__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func.__self__ if func.__name__ in ("__get__", "__set__") else func, "__name__", "")
        kwargs, is_assignment = kwargs or {}, func.__name__ == "__set__"
        # A checkpoint looks at `grad_fn` too.
        is_users = name == "grad_fn" and id(sys._getframe(1).f_code) in self._frontend.call.scope.codes
        if is_users or name in _OF_AUTOGRAD:
            refuse(f"`{name}` cannot be traced", "Use it outside the fused function, and pass tensors in.")
        if is_assignment and any(x is args[0] and data is args[1] for x, data in self._data):
            return None  # as at the end of `x.data -= y`
        if kwargs.get("requires_grad"):
            raise NotFusible("function that makes a tensor that requires a gradient")
        if name in _OF_THE_MOMENT or (is_assignment and name not in ("real", "imag")):
            raise NotFusible(f"function that uses a tensor's `{name}`")
        frontend = self._frontend
        if frontend.authorship is None or frontend.calls_unseen_code:
            return self._call(name, func, args, kwargs)
        return frontend.authorship.operate(
            functools.partial(self._call, name, func, args, kwargs),
            lambda: _is_pytorchs(func) and not any(map(callable, (*args, *kwargs.values()))),
        )

    def _call(self, name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        try:
            keeping = _KeepingChecks(self) if _ASSERTING.search(name) else contextlib.nullcontext()
            with keeping, dynamo_shapes.judging_rightly(name, (*args, *kwargs.values())):
                result = call_through_copies(func, args, kwargs)
        except Mistraced as reason:
            raise NotFusible(str(reason)) from None
        except Exception as error:
            if name in _OF_VALUES:
                refuse_value()
            if function_tracing.depends_on_values(error):
                raise NotFusible(f"function in which `{name}` looks at a tensor's values") from None
            raise
        self._note(name, result, args, kwargs)
        result = self._mended(name, result, args)
        self.calls.note(func, args, kwargs, result)
        return result

    def took_data_of(self, tensor: torch.Tensor) -> bool:
        """Tells whether the function has asked for the `data` of this tensor, or of a view of it."""
        return any(x is tensor or view_base(x) is tensor for x, _ in self._data)

    def _note(self, name: str, result: Any, args: Any, kwargs: dict[str, Any]) -> None:
        tensors = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
        takes_indices = name.strip("_") not in ARITHMETIC and any(x.dtype in _INDICES for x in tensors[1:])
        if takes_indices or _CHECKING.search(name):
            self.risks[caller()] = None
        self.detaches |= name in ("data", "detach")
        self.detaches |= name == "view" and args[0].requires_grad and not result.requires_grad  # as integers
        if result is None or torch.is_tensor(result):
            self.used_whole.update(map(id, tensors[takes_indices:]))
        self.takes_default_device |= torch.is_tensor(result) and not tensors and kwargs.get("device") is None

    def _mended(self, name: str, result: Any, args: Any) -> Any:
        if name == "data":
            self._data.append((args[0], result))
        if name == "_is_all_true":  # by which a distribution validates its arguments
            _check(args[0], "a distribution's arguments")
            return True
        return result
