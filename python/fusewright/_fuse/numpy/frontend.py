"""One trace of a function of NumPy or CuPy arrays: its fusion, with the inputs and outputs of that."""

from __future__ import annotations

import collections
import contextlib
import functools
import importlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from ... import _core
from ..._arrays.base import DTYPES
from ..._callers import caller
from ..._core import DType, Value
from .. import substitution
from ..frontend import Call, Frontend
from ..modules import original_of
from ..numbers import Number, is_scalar
from ..recording import Trace
from ..tracing import Mismatch, NotFusible, active, refuse
from . import dispatch, functions, outputs, rules, stand_ins
from .arguments import layout_of, leaves, mapped, real_of, unknowns
from .array import Selection, Traced, refuse_selection
from .memory import Declined, Storage, core_type
from .phantoms import phantom, phantom_like

_ERRSTATE = "function under np.errstate(...='raise')"
_ELEMENTS_IN_SOURCE = 8  # a constant array with more is an input of the fusion


def _raises_on_errors() -> bool:
    return "raise" in np.geterr().values()


def _decline_while_raising(*_: object) -> NoReturn:
    raise NotFusible(_ERRSTATE) if _raises_on_errors() else Mismatch


def _is_data(value: Any) -> bool:
    """Anything else may lead NumPy to the user's code."""
    is_plain = type(value) in (Traced, Selection, str, slice, type(None), type(...), type)
    return is_plain or is_scalar(value) or issubclass(type(value), np.dtype)


def _rounded_to_odd(f: _core.Fusion, x: Value) -> Value:
    """Cuts a float64 to float32's precision, and sets the last bit if any was lost.

    A cast to float16 goes through float32, as PyTorch's does. After this it rounds once, as in NumPy
    and CuPy.
    """
    bits, lost = f.reinterpret(x, DType.int64), (1 << 29) - 1
    carry = f.map("add", [f.map("bit_and", [bits, lost]), lost])
    return f.reinterpret(f.map("bit_and", [f.map("bit_or", [bits, carry]), ~lost]), DType.float64)


class Tracer(Frontend):
    """Records NumPy's calls in a fusion."""

    library = "numpy"
    module = "numpy"  # of the arrays

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self.xp: Any = importlib.import_module(self.module)
        self.fusion = _core.Fusion()
        self.inputs: list[int] = []  # the slot of each of the fusion's
        self.names: list[str] = []
        self.callees: list[Callable[..., Sequence[Any]]] = []
        self.writes_inputs = [False]  # shared with the callees, and known when the trace ends
        self.risks: list[tuple[Value, int, int]] = []  # a call fails unless low <= value <= high for each
        self.storages: list[Storage] = []  # of the call's arrays
        self.depth = 0  # of the library's own functions, which see NumPy's semantics even on CuPy arrays
        self.inlining_limit: int | None = None  # on the count of primitives, while such a function runs
        self.may_peek = False  # whether that function may branch on values
        self.peek_limit: int | None = None  # on the trace's conditions, while a library's code runs
        self._peeks: list[range] = []  # the steps of each condition
        self.device: Any = "cpu"
        self.namespace = stand_ins.namespace(self.xp)
        self._once: dict[Hashable, Value] = {}
        self._numbers: dict[int, Value] = {}
        self._literal_counts: collections.Counter[object] = collections.Counter()
        self._journal: list[tuple[Storage, Value | None, Any]] = []

    # The front end.

    def takes(self, array: Any) -> bool:
        """Subclasses, such as masked arrays, have rules of their own."""
        is_plain = type(array) in (self.xp.ndarray, np.memmap) and array.dtype.name in DTYPES
        return is_plain and array.dtype.isnative and not any(step % array.itemsize for step in array.strides)

    def trace(self) -> Trace:
        """Declares the arguments first and in order, as an export takes them."""
        call, traced = self.call, {}
        if self.xp is np and _raises_on_errors():
            return Trace(_decline_while_raising, None, _decline_while_raising)
        for slot in sorted(call.arrays + call.floats):
            node, is_argument = call.nodes[slot], call.origins[slot].parameter is not None
            if slot in call.floats:
                self._numbers[slot] = self.number_input(DType.float64, slot, call.origins[slot].name)
                continue
            layout = phantom(node.shape, node.dtype, node.strides)
            layout.flags.writeable = getattr(node.flags, "writeable", True)
            self.storages.append(Storage(layout, slot=slot))
            traced[slot], self.device = Traced(self, self.storages[-1], layout), node.device
            if is_argument:
                self._declare(self.storages[-1])
        with self.on_device():
            substitution.record(self, traced)
            if self.xp is np:
                self.recording.expect(self.recording.before(_raises_on_errors), False)
            return outputs.finish(self)

    def is_traced(self, value: object) -> bool:
        """A selection cannot outlive the call."""
        if type(value) is Selection:
            refuse_selection(value.line)
        return type(value) is Traced

    def call_function(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Calls `fusewright.NAME`."""
        return functions.call(name, args, kwargs)

    def wrapped(self, value: Any) -> Any:
        """See `Frontend`."""
        return stand_ins.wrapped(value, self.xp.__name__, self.call.scope)

    def model_of(self, value: Any) -> Any:
        """See `Frontend`."""
        return layout_of(value) if type(value) is Traced and self.xp is np else super().model_of(value)

    def call_ufunc(self, ufunc: Any, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """See `Frontend`."""
        return self.dispatch(ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs)

    def call_method(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a method of the first argument."""
        return self.dispatch(getattr(np.ndarray, name), args, kwargs)

    def dispatch(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], own: Any = None) -> Any:
        """Traces a call of one of NumPy's functions. `own` is CuPy's, if the user called that."""
        if self.authorship is None or self.depth:
            return self._dispatch(function, args, kwargs, own)
        return self.authorship.operate(
            functools.partial(self._dispatch, function, args, kwargs, own),
            lambda: all(map(_is_data, leaves((args, kwargs)))),
        )

    def _dispatch(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], own: Any) -> Any:
        if not self.depth:
            self.fusion.set_label(str(caller()))
            if _raises_on_errors():
                raise NotFusible(_ERRSTATE)
        args, kwargs = tuple(map(original_of, args)), {key: original_of(x) for key, x in kwargs.items()}
        if isinstance(function, np.ufunc):  # as NumPy itself hands such a call over
            args, out = args[: function.nin], args[function.nin :] or kwargs.pop("out", None)
            kwargs |= {} if out is None else {"out": out if type(out) is tuple else (out,)}
        return dispatch.dispatch(self, function, args, kwargs, own)

    def on_device(self) -> Any:
        """Gives a context in which CuPy makes arrays where the call's are."""
        return contextlib.nullcontext() if isinstance(self.device, str) else self.device

    # Inputs.

    def add_input(self, value: Value, slot: int, name: str) -> Value:
        """Notes where each call finds the input that was just declared."""
        self.inputs.append(slot)
        self.names.append(name)
        return value

    def number_input(self, dtype: DType, slot: int, name: str) -> Value:
        """Declares a parameter of the kernels."""
        return self.add_input(self.fusion.number_input(dtype), slot, name)

    def _declare(self, storage: Storage) -> None:
        assert storage.slot is not None
        declared = self.fusion.tensor_input(core_type(storage.phantom.dtype), storage.phantom.shape)
        storage.value = storage.original = self.add_input(
            declared, storage.slot, self.call.origins[storage.slot].name
        )

    def value_of(self, storage: Storage) -> Value:
        """Gives the present contents."""
        if active() not in (self, None):
            refuse("got an array from an earlier trace", "Return it from the fused function.")
        if storage.borrowed and storage.borrowed[0].value is not storage.borrowed[1]:
            refuse("cannot follow a write into a view that a library call made", "Take a copy of the view.")
        if storage.value is None and storage.slot is not None:
            self._declare(storage)
        elif storage.value is None:
            storage.value = self._constant(storage.known)
        assert storage.value is not None
        return storage.value

    def _constant(self, array: Any) -> Value:
        fusion, dtype, flat = self.fusion, core_type(array.dtype), array.reshape(-1)
        if flat.tobytes() == flat[:1].tobytes() * flat.size:
            return fusion.full(array.shape, self.literal(flat[0] if flat.size else 0, array.dtype), dtype)
        if flat.size <= _ELEMENTS_IN_SOURCE:
            pieces = [fusion.full([1], self.literal(element, array.dtype), dtype) for element in flat]
            return fusion.reshape(fusion.cat(pieces, 0), array.shape)
        slot = self.recording.constant(self.xp.array(array, order="C"))
        return self.add_input(fusion.tensor_input(dtype, array.shape), slot, "=constant")

    def literal(self, number: Any, dtype: Any) -> Value:
        """Gives a scalar. One that differs from trace to trace, as a size does, becomes a parameter."""
        number, kind = np.array(number, dtype).item(), core_type(dtype)
        if isinstance(number, complex):
            parts = [self.literal(part, kind.real_type.name) for part in (number.real, number.imag)]
            return self.fusion.map("make_complex", parts)
        if isinstance(number, int) and number >= 2**63:
            number -= 2**64
        line = caller()
        self._literal_counts[line, kind] += 1
        if not self.call.literals.varies((line, kind, self._literal_counts[line, kind]), number):
            return self.once((repr(number), kind), lambda: self.fusion.constant(number, kind))
        wide = DType.float64 if isinstance(number, float) else DType.int64
        parameter = functools.partial(
            self.number_input, wide, self.recording.constant(number), f"={number!r}"
        )
        return self.once((repr(number), kind), lambda: self.fusion.cast(parameter(), kind))

    def _number(self, number: Number) -> Value:
        def leaf(x: Any) -> Value:
            if type(x) is not Number:
                return self.literal(x, np.float64)
            return self.number_input(DType.float64, x._slot, "number")

        return number._lowered(
            leaf, lambda name, x: rules.ufuncs.GENERATED[getattr(np, name)](self.fusion, *x), self._numbers
        )

    # Values.

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Gives the same value for the same key, so that equal masks can be told to be so."""
        if key not in self._once:
            self._once[key] = make()
        return self._once[key]

    def cast(self, value: Value, dtype: Any) -> Value:
        """Converts as `astype` does."""
        kind = core_type(dtype)
        if value.dtype.is_complex and not kind.is_complex and kind != DType.bool:
            value = self.fusion.map("real_part", [value])
        if (value.dtype, kind) == (DType.float64, DType.float16):
            value = self.once((value, "odd"), functools.partial(_rounded_to_odd, self.fusion, value))
        return (
            value if value.dtype == kind else self.once((value, kind), lambda: self.fusion.cast(value, kind))
        )

    def value(self, operand: Any, dtype: Any) -> Value:
        """Gives any operand in this type. A number gives a scalar."""
        if type(operand) is Number:
            return self.cast(self._number(operand), dtype)
        if type(operand) is not Traced and isinstance(operand, int | float | complex | np.generic):
            is_exact = (
                np.can_cast(np.result_type(operand), dtype, "same_kind") or np.dtype(dtype).kind in "iub"
            )
            return self.literal(operand if is_exact else np.array(operand).astype(dtype), dtype)
        return self.cast(self.array(operand)._value, dtype)

    def array(self, operand: Any) -> Traced:
        """Does what `np.asarray` does."""
        if type(operand) is Traced:
            return operand
        if type(operand) is Selection:
            raise Declined
        if type(operand) is Number:
            return self.fresh(self.value(operand, type(operand._value)), (), operand._value)
        if isinstance(operand, list | tuple) and unknowns(operand):
            stacked: Traced = np.stack([self.array(item) for item in operand])
            return stacked
        return self.known(np.array(mapped(operand, real_of)))

    def known(self, real: Any) -> Traced:
        """Gives a constant array, which takes the real one over."""
        core_type(real.dtype)
        layout = phantom_like(real.shape, real)
        return Traced(self, Storage(layout, known=real if real.flags.writeable else real.copy("K")), layout)

    def fresh(self, value: Value, shape: Sequence[int], model: Any) -> Traced:
        """Gives a new array, or scalar, with the type and the order of axes that NumPy gave a miniature."""
        layout = phantom_like(tuple(shape), model)
        value = self.cast(value, layout.dtype)
        if value.is_scalar or value.rank != len(shape):
            value = self.broadcast(value, shape)
        return Traced(
            self, Storage(layout, value), layout, (), not shape and not isinstance(model, np.ndarray)
        )

    def broadcast(self, value: Value, shape: Sequence[int]) -> Value:
        """Gives a tensor of this shape."""
        return (
            self.fusion.full(shape, value, value.dtype)
            if value.is_scalar
            else self.fusion.expand(value, shape)
        )

    def check(self, value: Value, condition: Value, problem: str) -> Value:
        """Gives the value, and makes the call fail unless the condition holds."""
        self.risks.append((condition, 1, 1))
        return self.fusion.check(value, condition, problem)

    def write(self, storage: Storage, value: Value) -> None:
        """Replaces the contents."""
        self._journal.append((storage, storage.value, storage.known))
        storage.value, storage.known = value, None

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Takes back the writes of a block that fails. A refusal fails it, even one that is caught."""
        start, refusal, self.refusal = len(self._journal), self.refusal, None
        self.depth += 1
        try:
            yield
            if self.refusal is not None:
                raise self.refusal
        except Exception:
            while len(self._journal) > start:
                storage, value, known = self._journal.pop()
                storage.value, storage.known = value, known
            raise
        finally:
            self.depth -= 1
            self.refusal = refusal

    def peek(self, array: Traced) -> Any:
        """Gives a small array's value, which each call computes first. Only a float may then differ."""
        if array._known is not None:
            return array._known.tolist()
        if self.peek_limit is not None and (len(self._peeks) >= self.peek_limit or self.callees):
            raise Declined  # it would make each library call again, too
        evaluate, start = outputs.evaluator(self, [array]), self.recording.steps_before
        slot = self.recording.before(lambda *inputs: evaluate(inputs)[0].tolist(), *self.inputs)
        value = self.recording.prepared(self.call.nodes)[slot]
        if type(value) is float:
            return Number(self.recording, slot, value)
        self.recording.expect(slot, value)
        self._peeks.append(range(start, self.recording.steps_before))
        return value

    def forget_peeks(self, start: int) -> None:
        """Drops the conditions from this step on, which an attempt that failed has looked at."""
        while self._peeks and self._peeks[-1].start >= start:
            self.recording.drop_before(self._peeks.pop())


class CuPyTracer(Tracer):
    """CuPy's functions have the meaning of NumPy's, but for scalars and for indices out of range."""

    module = "cupy"
