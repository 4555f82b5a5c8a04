"""One trace of a function of PyTorch tensors."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ..._arrays.torch import LIBRARY
from ..._core import InternalError, OverlapFinder
from ..._torch.autograd import output_views
from ..._torch.guards import Check, Mistraced, as_strided, leaf_views
from ..._torch.options import Options
from ..._torch.private import function_tracing, storage_key
from .. import substitution
from ..frontend import Call, Frontend
from ..numbers import Number, fixed, fixed_if_root
from ..recording import CHEAP_TO_COPY, Execute, Trace, recovering, unfused
from ..scope import Variable
from ..tracing import Mismatch, NotFusible, NotThisTime
from . import functions
from .watch import ARITHMETIC, Watch

_OVERLAP = "function whose arguments overlap, and that writes to one"
_TRANSFORM = "function under forward-mode differentiation or a torch.func transform"
# These take a tensor of rank 0 on the other operands' device just as they take a number.
_TAKING_TENSORS = frozenset(
    """clamp clip clamp_min clamp_max where lerp masked_fill fill setitem pow rpow remainder
    floor_divide""".split()
)
_COMPUTING = frozenset("lerp pow rpow remainder floor_divide".split())  # in float32, for a narrow float


def _call_with_numbers(cls: type, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
    """Calls one of PyTorch's functions, among whose arguments is a `Number`.

    Where the function takes a tensor as it takes a number, it gets one. Elsewhere the float is fixed.
    """
    name, kwargs = function.__name__.strip("_"), dict(kwargs or {})
    if name in ("pow", "ipow") and len(args) == 2:
        args = (args[0], fixed_if_root(args[1]))
    tensors = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
    like = next(iter(tensors[1:] if name == "where" else tensors), None)
    is_float = like is not None and like.is_floating_point()
    if type(kwargs.get("alpha")) is Number:
        if name in ("add", "sub", "subtract") and is_float and len(tensors) == len(args) == 2:
            return _with_scaled_second(function, *args, **kwargs)
        kwargs["alpha"] = fixed(kwargs["alpha"])

    leads = is_float and bool(args) and args[0] is like
    if name in ARITHMETIC and leads and len(tensors) == 1 and not args[0].ndim:
        row = args[0][None]  # beside a tensor of rank 0, a float64 one would set the type
        result = function(row, *args[1:], **kwargs)
        return args[0] if result is row else result[0]

    def operand(number: Any) -> Any:
        if name in ARITHMETIC and leads and args[0].ndim:
            return functions.host_tensor(number)
        if like is None or not (name in ARITHMETIC or (name in _TAKING_TENSORS and is_float)):
            return fixed(number)
        # PyTorch refuses a number out of range, and may ignore a bound of NaN. Not so with tensors.
        if name in _TAKING_TENSORS - _COMPUTING and not abs(number) <= torch.finfo(like.dtype).max:
            return fixed(number)
        would_round = is_float and like.element_size() < 4 and name not in _TAKING_TENSORS - _COMPUTING
        return fixed(number) if would_round else functions.as_tensor(number, like)

    converted = (Number, int, float) if name in ("clamp", "clip") else Number  # those take no mix of the two
    args, kwargs = tree_map_only(converted, operand, (args, kwargs))
    return function(*args, **kwargs)


Number.__torch_function__ = classmethod(_call_with_numbers)  # type: ignore[attr-defined]


def _with_scaled_second(function: Any, x: Any, y: Any, *, alpha: Number, **options: Any) -> Any:
    dtype = torch.result_type(x, y)
    wide = torch.promote_types(dtype, torch.float32)  # the product must not be rounded to a narrow float
    result = function(x, y.to(wide) * alpha, **options)
    return result if result is x or options else result.to(dtype)


class Tracer(Frontend):
    """Has AOTAutograd run the function, which it does more than once."""

    library = "torch"
    switches = (Variable(*function_tracing.FORWARD_LEVEL),)

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self.device = torch.device("cpu")
        self._slots: list[int] = []  # of the inputs
        self._classes: dict[int, type] = {}  # of the real tensors, by the id of their stand-ins
        self._numbers: dict[int, Any] = {}
        self._rebased: set[int] = set()  # the slots of the tensors that are updated in autograd's sight
        self._unversioned: set[int] = set()  # and of those that are updated, if at all, through `.data`
        self.calls_unseen_code = function_tracing.has_global_hooks()
        self._error: tuple[Exception, tuple[Any, ...]] | None = None  # the function's own, and its message

    def takes(self, array: Any) -> bool:
        """A plan needs only layouts."""
        is_dense = array.layout == torch.strided and not (array.is_nested or array.is_quantized)
        if self.call.only_plans or not is_dense:
            return bool(is_dense)
        if function_tracing.is_transforming():
            raise NotThisTime(_TRANSFORM)
        is_plain = type(array) in (torch.Tensor, torch.nn.Parameter) and not array.is_conj()
        return is_plain and array.device.type in ("cpu", "cuda")

    def is_traced(self, value: object) -> bool:
        """See `Frontend`."""
        return issubclass(type(value), torch.Tensor)

    def class_of(self, value: Any) -> type:
        """See `Frontend`."""
        return (
            self._classes.get(id(value), torch.Tensor) if self.is_traced(value) else super().class_of(value)
        )

    def plain(self, value: Any) -> Any:
        """A size that is returned ties the trace to that size."""
        if type(value) is torch.Size:
            return torch.Size(map(int, value))
        convert: Any = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}.get(type(value))
        return convert(value) if convert else value

    def operand(self, number: Number) -> Any:
        """Gives a float64 tensor of rank 0 on the host. Arithmetic on those moves into the kernels."""

        def leaf(x: Any) -> Any:
            return torch.scalar_tensor(fixed(x), dtype=torch.float64, device="cpu")

        return number._lowered(leaf, lambda name, x: getattr(torch, name)(*x), self._numbers)

    def _run(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        given = dict(zip(self._slots, inputs, strict=True))
        self._numbers = {slot: given.pop(slot) for slot in self.call.floats}
        self._ids = list(map(id, inputs))
        self._classes = {id(x): type(self.call.nodes[slot]) for slot, x in given.items()}
        for slot, x in given.items():
            vars(x)["_is_param"] = isinstance(self.call.nodes[slot], torch.nn.Parameter)  # for `isinstance`
        self._watch = Watch(self, inputs)
        histories = {slot: x.grad_fn for slot, x in given.items()}
        versions = {slot: function_tracing.version_of(x) for slot, x in given.items()}
        try:
            with self._watch:
                results = list(substitution.record(self, given).results.values())
        except Exception as error:
            self._error = (error, error.args)
            raise
        self._rebased |= {slot for slot, x in given.items() if x.grad_fn is not histories[slot]}
        unchanged = (slot for slot, x in given.items() if function_tracing.version_of(x) == versions[slot])
        self._unversioned = {slot for slot in unchanged if self._watch.took_data_of(given[slot])}
        self._findings = self._watch.calls.findings(results)
        return results

    def trace(self) -> Trace:
        """See `Frontend`."""
        call = self.call
        call.floats = [
            slot for slot in call.floats if type(call.nodes[slot]) is float or call.nodes[slot].itemsize == 8
        ]
        self._slots = sorted(call.arrays + call.floats)
        tensors = [call.nodes[slot] for slot in call.arrays]
        self.device = next((function_tracing.place_of(x) for x in tensors if not x.is_cpu), self.device)
        # Beside tensors on the CPU, the executor takes a float only as a tensor.
        on_host = call.floats if self.device.type == "cpu" else []
        examples = [_as_tensor(call.nodes[slot]) if on_host else call.nodes[slot] for slot in self._slots]
        varying = [self.varying_axes(slot) if slot in call.arrays else [] for slot in self._slots]
        if not call.may_be_symbolic or call.scope.names & {"isinstance", "type"}:
            varying = [[False] * len(axes) for axes in varying]
        call.has_symbolic_sizes = any(map(any, varying))
        # Random numbers stay PyTorch's, so that a seed gives what it gives the plain function.
        options = Options(fuse_random=False, **call.options)
        try:
            compiled = function_tracing.compile_function(self._run, examples, varying, options)
        except Mistraced as reason:
            return unfused(str(reason))
        except InternalError:
            raise
        except Exception:
            if self._error is None:
                raise
            error = self._error[0]
            error.args = self._error[1]  # without what PyTorch adds of the graph that it was running
            raise error from None
        names = [call.origins[slot].name for slot in self._slots]
        compiled.name_inputs(names)
        if call.scope.names & {"getattr", "hasattr"}:
            self.recording.before(functools.partial(_expect_no_attributes, call.scope.names), *call.arrays)
        if self._watch.takes_default_device:
            self.recording.expect(self.recording.before(_default_device), _default_device())
        self._check_overlap(compiled.written, compiled.has_backward)
        self._check_updates([self._slots[k] for k in sorted(compiled.written)])
        holds, pick, (misplaces_window, families) = compiled.holds, self._slots, self._findings
        run = output_views.linked(families, compiled.run)
        if misplaces_window is not None:
            self.recording.before(functools.partial(_expect_whole_storages, misplaces_window), *pick)

        def through_python(inputs: Any) -> Any:
            if function_tracing.is_transforming():
                raise NotFusible(_TRANSFORM)
            return run(*inputs)

        execute: Execute = through_python
        entry: Execute | None = None if families else compiled.bare
        saved = sorted(compiled.written)
        # A copy would dwarf the update of a few rows of a large table, so that call keeps its own error.
        is_sparse = any(
            examples[k].numel() > CHEAP_TO_COPY and self._ids[k] not in self._watch.used_whole for k in saved
        )
        if self.device.type == "cpu" and self._watch.risks:
            wrap = functools.partial(recovering, written=saved, alias=torch.detach, copy=torch.clone)
            if is_sparse:
                wrap = functools.partial(_naming, " or ".join(map(str, self._watch.risks)))
            execute, entry = wrap(execute), entry and wrap(entry)
        if hidden := [k for k in saved if pick[k] in self._unversioned]:
            keep = functools.partial(function_tracing.keeping_versions, hidden)
            execute, entry = keep(execute), entry and keep(entry)

        def guarded(inputs: Any) -> Any:
            if not holds():
                raise Mismatch
            return execute(list(map(_as_tensor, inputs)) if on_host else inputs)

        bare = None
        # C++ writes each call's floats into the same tensors, so a backward pass must not keep those.
        if entry or not (torch.is_grad_enabled() and any(x.requires_grad for x in tensors)):
            cells = {pick.index(slot): _as_tensor(0.0) for slot in on_host}
            bare = (holds, entry or execute, [(k, x, x.data_ptr()) for k, x in cells.items()])
        trace = self.recording.finish(guarded, compiled.plan, pick, list(self.recording.results), names, bare)
        fits = compiled.fits
        return trace._replace(fits=fits and (lambda nodes: fits([nodes[slot] for slot in pick])))

    def _check_updates(self, slots: list[int]) -> None:
        """A trace does not know how each call's tensors came about, on which autograd's rules depend."""
        if self._rebased:
            self.recording.before(_expect_no_leaf, *self._rebased)
        if slots:
            self.recording.before(_expect_writable, *slots)
        trained = [slot for slot in slots if self.call.nodes[slot].requires_grad]
        if trained and self._watch.detaches and torch.is_grad_enabled():
            self.recording.before(_expect_no_view_of_leaf, *trained)

    def _check_overlap(self, written: frozenset[int], has_backward: bool) -> None:
        watched = [(k, self._slots.index(slot) in written) for k, slot in enumerate(self.call.arrays)]
        if not written or len(watched) < 2 or self.call.only_plans:
            return
        find = OverlapFinder(LIBRARY, watched, _ranges_of).find

        def check(*tensors: torch.Tensor) -> None:
            if find(tensors):
                raise NotFusible(_OVERLAP)
            # An update raises the version of all views, and the backward pass may have saved another.
            keys = list(map(storage_key, tensors)) if has_backward else []
            if keys and any(is_written and keys.count(keys[k]) > 1 for k, is_written in watched):
                raise NotFusible(_OVERLAP)

        self.recording.before(check, *self.call.arrays)


def _as_tensor(value: Any) -> Any:
    return (
        torch.scalar_tensor(value, dtype=torch.float64, device="cpu") if isinstance(value, float) else value
    )


def _expect_no_leaf(*updated: torch.Tensor) -> None:
    """Eager mode refuses such an update, and AOTAutograd would make it."""
    if any(x.is_leaf and x.requires_grad for x in updated):
        raise NotFusible("function that updates a leaf that requires a gradient")


def _expect_whole_storages(misplaces_window: Check, *inputs: Any) -> None:
    if misplaces_window(inputs):
        raise NotFusible(as_strided.WINDOW_FALLBACK)


def _expect_writable(*updated: torch.Tensor) -> None:
    if any(map(torch.Tensor.is_neg, updated)):
        raise NotFusible("function that updates a lazily negated tensor")
    if any(map(torch.is_inference, updated)) and not torch.is_inference_mode_enabled():
        raise NotFusible("function that updates an inference tensor outside inference mode")


def _expect_no_view_of_leaf(*updated: torch.Tensor) -> None:
    if any(map(leaf_views.is_view_of_leaf, updated)):
        raise NotFusible("function that updates a view of a leaf that requires a gradient")


def _naming(lines: str, execute: Execute) -> Execute:
    """Gives `execute`, but the error of a failed check starts with these lines."""

    def run(inputs: Any) -> Any:
        try:
            return execute(inputs)
        except (IndexError, RuntimeError) as error:
            error.args = (f"{lines}: {error}",)
            raise

    return run


def _default_device() -> object:
    """Gives False unless a function mode may have set one. `torch.get_default_device` is slow."""
    return torch.overrides.has_torch_function((0,)) and torch.empty(0).device


def _expect_no_attributes(names: set[str], *tensors: torch.Tensor) -> None:
    if not all(names.isdisjoint(vars(x)) for x in tensors):
        raise NotFusible("function that reads a Python attribute of a tensor")


def _ranges_of(tensor: torch.Tensor) -> list[tuple[int, int]]:
    storage = tensor.untyped_storage()
    return [(storage.data_ptr(), storage.data_ptr() + storage.nbytes())]
