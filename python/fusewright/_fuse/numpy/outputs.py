"""Ends a trace: decides which arrays the fusion gives, which are views of those, and which inputs change."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ... import _core
from ..._arrays import library_of
from ..._arrays.base import element_range
from ..recording import CHEAP_TO_COPY, Execute, Trace, recovering
from ..tracing import NotFusible, NotThisTime
from .array import Traced
from .memory import Storage
from .phantoms import axis_order, dense_strides, phantom

if TYPE_CHECKING:
    from .frontend import Tracer

OVERLAP = "function whose arguments overlap, and that writes to one"
_OVERLAP_WORK = 10_000  # NumPy's limit on the search for a shared element


def _executor(tracer: Tracer, fusion: _core.Fusion) -> _core.Executor:
    changes = [any(tracer.varying_axes(slot)) for slot in tracer.call.arrays]
    executor = _core.Executor(fusion, dynamic=any(changes), callees=tracer.callees, **tracer.call.options)
    executor.input_names = tracer.names
    return executor


def _anchor(tracer: Tracer) -> None:
    """A fusion finds its library and its device by a tensor among its inputs."""
    if not any(storage.original for storage in tracer.storages):
        slot = tracer.recording.constant(tracer.xp.zeros(1, bool))
        tracer.once(
            "anchor",
            lambda: tracer.add_input(tracer.fusion.tensor_input(_core.DType.bool, [1]), slot, "unused"),
        )


def evaluator(tracer: Tracer, arrays: Sequence[Traced]) -> Execute:
    """Gives what computes these arrays from the inputs so far, and has no other effect."""
    values = [array._value for array in arrays]
    _anchor(tracer)
    fusion = tracer.fusion.copy()
    for value in values:
        fusion.output(fusion.store(value))
    execute = _executor(tracer, fusion).execute
    return recovering(execute, [], np.asarray, np.copy) if tracer.xp is np else execute


def _replayed(array: Traced) -> Callable[..., Any]:
    """Gives what makes the view of a real base, given the values of its computed indices."""
    steps = [(view.replay, len(view.places)) for view in array._views]

    def replay(real: Any, *places: Any) -> Any:
        for step, count in steps:
            real, places = step(real, *places[:count]), places[count:]
        return real

    return replay


def _stored(tracer: Tracer, array: Traced) -> _core.Value:
    return tracer.fusion.store(array._value, dense_strides(array.shape, axis_order(array._phantom)))


def finish(tracer: Tracer) -> Trace:
    """Compiles the fusion."""
    recording, sharers = tracer.recording, dict[Storage, list[Traced]]()
    for array in recording.results.values():
        sharers.setdefault(array._storage, []).append(array)
    outputs: dict[int, _core.Value] = {}  # by slot
    shown: list[_core.Value] = []  # what a plan has as outputs: the results, in order
    bases: dict[Storage, int] = {}
    for slot, array in recording.results.items():
        storage = array._storage
        if storage.borrowed and storage.borrowed[0].slot is not None:
            raise NotFusible("function that gives a view that a library call made of an argument")
        is_alone = storage.slot is None and len(sharers[storage]) == 1 and array._phantom.flags.writeable
        if is_alone or array._is_scalar:
            shown.append(_stored(tracer, array))
            whole = recording.constant() if array._is_scalar else slot
            outputs[whole] = shown[-1]
            if array._is_scalar:
                recording.view(slot, operator.itemgetter(()), whole)
            continue
        if storage not in bases:
            bases[storage] = recording.constant() if storage.slot is None else storage.slot
            if storage.slot is None:
                outputs[bases[storage]] = _stored(tracer, Traced(tracer, storage, storage.phantom))
        places = {recording.constant(): tracer.fusion.store(x) for view in array._views for x in view.places}
        outputs |= places
        recording.view(slot, _replayed(array), bases[storage], *places)
        if tracer.call.only_plans:
            shown.append(
                array._value if storage.slot is not None else array._layers(outputs[bases[storage]])[-1]
            )
    written = [storage for storage in tracer.storages if storage.value is not storage.original]
    # On the CPU a call that fails is left to the plain function, which must find the arguments unchanged.
    # So they are copied first, unless that could take far longer than the call.
    may_fail = tracer.xp is np and bool(tracer.risks or tracer.callees) and not tracer.call.only_plans
    surplus = sum(x.phantom.size * (1 if x in written else -1) for x in tracer.storages)
    recovers = may_fail and surplus <= CHEAP_TO_COPY
    if may_fail and not recovers and not tracer.callees:
        _check_first(tracer)
    for storage in written:
        assert storage.original is not None and storage.value is not None
        tracer.fusion.store_into(storage.original, storage.value)
    tracer.writes_inputs[0] = bool(written) and not recovers
    _check_overlap(tracer, written)
    _anchor(tracer)
    tracer.fusion.check_unused()
    for value in shown if tracer.call.only_plans else outputs.values():
        is_view = tracer.call.only_plans and value not in outputs.values()
        _core.op_add_output(tracer.fusion, value, None) if is_view and written else tracer.fusion.output(
            value
        )
    executor = _executor(tracer, tracer.fusion)
    execute: Execute = executor.execute
    if recovers:
        execute = recovering(execute, tracer.fusion.written_inputs, np.asarray, np.copy)
    return recording.finish(
        execute, executor.plan, tracer.inputs, list(outputs), tracer.names, (None, execute, [])
    )


def _check_first(tracer: Tracer) -> None:
    """Makes each call find out whether it would fail, before it writes."""
    f, counts = tracer.fusion, []
    for value, low, high in dict.fromkeys(tracer.risks):
        x = f.cast(value, _core.DType.int64)
        is_outside = f.map("bit_or", [f.map("lt", [x, low]), f.map("gt", [x, high])])
        count = f.reduce("sum", f.cast(is_outside, x.dtype), range(x.rank), False)
        counts.append(tracer.fresh(count, (), np.ones((), np.int64)))
    evaluate = evaluator(tracer, counts)

    def check(*inputs: Any) -> None:
        if any(evaluate(inputs)):
            raise NotThisTime("function in which a check fails")

    tracer.recording.before(check, *tracer.inputs)


def _check_overlap(tracer: Tracer, written: list[Storage]) -> None:
    """The trace takes each array to have memory of its own. Where that matters and is not so, NumPy runs."""
    read = [storage for storage in tracer.storages if storage.original is not None]
    if not written or len(read) < 2 or tracer.call.only_plans:
        return
    slots: list[Any] = [storage.slot for storage in read]
    address = operator.attrgetter("ctypes.data" if tracer.xp is np else "data.ptr")
    layouts = [(storage.phantom.shape, storage.phantom.strides, storage.phantom.itemsize) for storage in read]

    def ranges_of(array: Any) -> list[tuple[int, int]]:
        reach, start = _reach(array.shape, array.strides), address(array)
        return [(start + reach.start, start + reach.stop + array.itemsize - 1)] if reach else []

    watched = [(k, storage in written) for k, storage in enumerate(read)]
    find = _core.OverlapFinder(library_of(tracer.call.nodes[slots[0]], ""), watched, ranges_of).find

    def check(*arrays: Any) -> None:
        for a, b in find(arrays):
            if _share_elements(layouts[a], layouts[b], address(arrays[b]) - address(arrays[a])):
                raise NotFusible(OVERLAP)

    tracer.recording.before(check, *slots)


_reach = functools.lru_cache(maxsize=256)(element_range)


@functools.lru_cache(maxsize=256)
def _share_elements(first: tuple[Any, Any, int], second: tuple[Any, Any, int], distance: int) -> bool:
    """Two columns of one matrix do not. Each layout is a shape, strides and an element's size, in bytes."""
    margin = abs(distance) + sum(
        len(element_range(shape, strides)) + size for shape, strides, size in (first, second)
    )
    memory = phantom([2 * margin], np.uint8)
    a, b = (
        np.ndarray(shape, f"V{size}", memory, margin + shift, strides)
        for (shape, strides, size), shift in ((first, 0), (second, distance))
    )
    try:
        return bool(np.shares_memory(a, b, max_work=_OVERLAP_WORK))
    except np.exceptions.TooHardError:
        return True
