"""Matrix products and `einsum`. A kernel computes one that is bound by memory, and the library any other."""

from __future__ import annotations

import functools
import math
import string
from typing import TYPE_CHECKING, Any

import numpy as np

from ..array import Traced
from ..memory import Declined
from .registry import rule
from .ufuncs import small

if TYPE_CHECKING:
    from ..frontend import Tracer

# A product with more multiplications than this for each element of its largest array is the library's.
# Arithmetic binds sooner on a CPU.
_WORK_PER_ELEMENT = {"numpy": 4, "cupy": 16}


def _contract(
    tracer: Tracer, operands: list[Traced], labels: list[list[Any]], kept: list[Any], model: Any
) -> Any:
    """Multiplies arrays whose axes have these labels, and sums over the labels that are not kept."""
    summed = list(dict.fromkeys(label for own in labels for label in own if label not in kept))
    order, aligned = kept + summed, []
    for x, own in zip(operands, labels, strict=True):
        while twice := [label for label in own if own.count(label) > 1]:
            first = own.index(twice[0])
            second = own.index(twice[0], first + 1)
            if x.shape[first] != x.shape[second]:
                raise Declined
            x = np.diagonal(x, 0, first, second)
            own = [label for k, label in enumerate(own) if k not in (first, second)] + twice[:1]
        x = x.transpose([own.index(label) for label in order if label in own])
        aligned.append(x[(*(slice(None) if label in own else None for label in order), ...)])
    if len(aligned) == 1 and not summed:
        return aligned[0] if np.ndim(model) else aligned[0][()]  # a view
    sizes = np.broadcast_shapes(*(x.shape for x in aligned))
    shape = sizes[: len(kept)]
    if math.prod(sizes) > _WORK_PER_ELEMENT[tracer.module] * max(
        math.prod(shape), *(x.size for x in operands)
    ):
        raise Declined
    wide = np.result_type(model.dtype, np.float32) if model.dtype.kind in "fV" else model.dtype
    product = functools.reduce(np.multiply, [x.astype(wide) for x in aligned])
    total = np.sum(product, tuple(range(len(kept), len(order))), wide)
    return tracer.fresh(tracer.value(total, model.dtype), shape, model)


@rule(np.einsum)
def _einsum(tracer: Tracer, subscripts: str, *given: Any, optimize: Any = False, **options: Any) -> Any:
    if type(subscripts) is not str:
        raise Declined
    operands = [tracer.array(x) for x in given]
    model = np.einsum(subscripts, *map(small, operands), **options)
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    counts = [x.ndim - len(term.replace("...", "")) for x, term in zip(operands, terms, strict=True)]

    def labels_of(term: str, count: int) -> list[Any]:
        before, ellipsis, after = term.partition("...")
        return [*before, *(range(-count, 0) if ellipsis else ()), *after]

    if not arrow:
        output = "..." + "".join(
            letter for letter in sorted(string.ascii_letters) if inputs.count(letter) == 1
        )
    return _contract(
        tracer, operands, list(map(labels_of, terms, counts)), labels_of(output, max(counts)), model
    )


def _operands(tracer: Tracer, function: Any, given: tuple[Any, Any], axis: int) -> tuple[Traced, Traced, Any]:
    """The last axis of the first meets this axis of the second. Unlike in `einsum`, they do not broadcast."""
    a, b = map(tracer.array, given)
    if a.ndim and b.ndim and a.shape[-1] != b.shape[max(axis, -b.ndim)]:
        raise ValueError(f"{function.__name__}: shapes {a.shape} and {b.shape} do not fit")
    return a, b, function(small(a), small(b))


@rule(np.matmul)
def _matmul(tracer: Tracer, x1: Any, x2: Any, /, **options: Any) -> Any:
    if options:
        raise Declined
    a, b, model = _operands(tracer, np.matmul, (x1, x2), -2)
    rows, columns = ["i"] * (a.ndim > 1), ["j"] * (b.ndim > 1)
    labels: list[list[Any]] = [[*range(2 - a.ndim, 0), *rows, "k"], [*range(2 - b.ndim, 0), "k", *columns]]
    return _contract(tracer, [a, b], labels, [*range(2 - max(a.ndim, b.ndim), 0), *rows, *columns], model)


def _dot(function: Any, axis: int, tracer: Tracer, a: Any, b: Any) -> Any:
    a, b, model = _operands(tracer, function, (a, b), axis)
    labels: list[list[Any]] = [list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))]
    if a.ndim and b.ndim:
        labels[0][-1] = labels[1][max(axis, -b.ndim)] = "k"
    return _contract(
        tracer, [a, b], labels, [label for own in labels for label in own if label != "k"], model
    )


rule(np.dot)(functools.partial(_dot, np.dot, -2))
rule(np.inner)(functools.partial(_dot, np.inner, -1))


@rule(np.vdot)
def _vdot(tracer: Tracer, a: Any, b: Any) -> Any:
    a = tracer.array(a).ravel()
    return np.dot(a.conj() if a.dtype.kind == "c" else a, tracer.array(b).ravel())


@rule(np.vecdot)
def _vecdot(tracer: Tracer, x1: Any, x2: Any, /, *, axis: int = -1, **options: Any) -> Any:
    if options:
        raise Declined
    a, b, model = _operands(tracer, np.vecdot, (np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1)), -1)
    labels = [list(range(-x.ndim, 0)) for x in (a, b)]
    return _contract(
        tracer, [a.conj() if a.dtype.kind == "c" else a, b], labels, max(labels, key=len)[:-1], model
    )
