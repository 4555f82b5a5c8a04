"""Any valid graph runs, however degenerate, wide or deep."""

import functools

import numpy as np
import pytest
import torch

from definition_cases import on_device
from fusewright import _core
from fusewright._core import DType
from tile_cases import core_type


def whole(*shape, seed=0):
    """Small integers, so that no result depends on the order of a sum."""
    return torch.randint(-4, 5, shape, generator=torch.Generator().manual_seed(seed)).double()


def check(body, inputs, **options):
    """The outputs, and the inputs afterwards, must be the evaluator's."""
    f = _core.Fusion()
    for y in body(f, *(f.tensor_input(core_type(x.dtype), [-1] * x.ndim) for x in inputs)):
        f.output(y)
    expected = _core.Executor(f.returning_writes()).reference(inputs)
    results = _core.Executor(f, **options).execute(inputs) + [inputs[k] for k in f.written_inputs]
    for result, reference in zip(results, expected, strict=True):
        torch.testing.assert_close(result.cpu(), reference, rtol=1e-12, atol=1e-12, equal_nan=True)


def add(f, *values):
    return functools.reduce(lambda a, b: f.map("add", [a, b]), values)


def everything(f, x):
    axes = list(range(x.rank))
    results = [f.map("neg", [x]), f.reshape(x, [-1])]
    for some in (axes[:1], axes[1:], axes):
        results += [add(f, x, f.reduce("sum", x, some, True)), f.logsumexp(x, some, False)]
        results += f.var_mean(x, some, 0, False)
    return results + [f.scan("add", x, axis) for axis in axes] + [f.cat([x, x], axis) for axis in axes]


LAYOUTS = {
    "rank 0": lambda: whole(),
    "one element": lambda: whole(1, 1, 1),
    "axes of size 1": lambda: whole(1, 37, 1),
    "no rows": lambda: whole(0, 5),
    "no columns": lambda: whole(5, 0),
    "stride 0 outside": lambda: whole(70).expand(9, 70),
    "stride 0 inside": lambda: whole(9, 1).expand(9, 70),
    "stride 0 everywhere": lambda: whole().expand(9, 70),
    "overlapping rows": lambda: whole(100).unfold(0, 70, 3),
    "rank 10": lambda: whole(*[3] * 10)[(slice(2),) * 10].permute(3, 1, 4, 0, 5, 9, 2, 6, 8, 7),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_degenerate_layouts(kernel_executor, layout):
    check(everything, [on_device(LAYOUTS[layout](), kernel_executor)])


def test_negative_strides(simulator):
    x = whole(9, 72).numpy()
    f = _core.Fusion()
    for y in everything(f, f.tensor_input(DType.float64, [-1, -1])):
        f.output(y)
    executor = _core.Executor(f)
    for view in (x[::-1], x[::-2, ::-1]):
        for result, reference in zip(executor.execute([view]), executor.reference([view]), strict=True):
            np.testing.assert_allclose(result, reference, rtol=1e-12, atol=1e-12)


def swap(f, x, y):
    f.store_into(x, y)
    f.store_into(y, x)
    return []


def writing(update):
    def body(f, x, y):
        f.store_into(x, update(f, x, y))
        return [f.reduce("sum", y, [0], False), x]

    return body


UPDATES = {
    "swap": swap,
    "copy": writing(lambda f, x, y: y),
    "sum": writing(add),
    "transpose": writing(lambda f, x, y: f.permute(x, [1, 0])),
    "flip": writing(lambda f, x, y: add(f, y, f.flip(x, [1]))),
    "first row": writing(lambda f, x, y: add(f, x, f.slice(x, 0, 0, 1))),
    "column sum": writing(lambda f, x, y: add(f, x, f.reduce("sum", y, [0], True))),
    "scan": writing(lambda f, x, y: f.scan("add", y, 0)),
}


@pytest.mark.parametrize("update", UPDATES)
def test_inputs_written_in_place(kernel_executor, update):
    def square(seed=0):
        return whole(73, 73, seed=seed).to(kernel_executor)

    check(UPDATES[update], [square(), square(1)], target="tiny")
    if update == "swap":
        return  # of two writes to one element, only the last shows
    for views in (lambda x: [x, x], lambda x: [x, x.T], lambda x: [x[1:, 1:], x[:-1, :-1]]):
        check(UPDATES[update], views(square()), target="tiny")


@pytest.mark.parametrize("shape", [(), (2,), (2, 2)], ids=str)
def test_idle_threads_do_not_read_what_is_overwritten(kernel_executor, shape):
    x = whole(*shape).to(kernel_executor)
    check(lambda f, x: f.store_into(x, add(f, x, 1.0)) or [], [x], tile_kinds=["vectorized"])


def test_disjoint_views_of_one_tensor_are_swapped(kernel_executor):
    x = whole(40, 40).to(kernel_executor)
    check(swap, [x[:, ::2], x[:, 1::2]])
    check(swap, [x[:, :20], x[:, 20:]])


@pytest.mark.parametrize("tile", ["held", "streamed", "split", "cluster"])
def test_running_statistics_are_read_before_they_are_updated(kernel_executor, tile):
    def body(f, x, total):
        f.store_into(total, add(f, total, f.reduce("sum", x, [0], False)))
        return [add(f, x, total)]

    inputs = [whole(700, 24).to(kernel_executor), whole(24).to(kernel_executor)]
    check(body, inputs, target="tiny", tile_kinds=[tile])


def many(count, *shape):
    return [whole(*shape, seed=seed) for seed in range(count)]


def long_chain(f, x):
    y = x
    for _ in range(700):
        y = f.map("fmod", [add(f, y, x), 5.0])
    return [y]


def deep_reshapes(f, x):
    for rows in [6, 35, 10, 21, 14, 15] * 4:
        x = f.permute(f.reshape(x, [rows, -1]), [1, 0])
    return [x, f.reduce("sum", x, [1], False)]


def stencils(f, x):
    for _ in range(8):
        padded = f.pad(x, [1, 1])
        x = add(f, f.slice(padded, 1, 2, None), f.slice(padded, 1, 0, -2), x)
    return [x]


def nested_windows(f, x):
    for axis in (0, 1, 1):
        x = f.reduce("amax", f.windows(x, axis, 3, 2, 2), [2], False)
    return [x]


def alternating_reductions(f, x):
    for axis in [0, 1] * 6:
        x = f.map("sub", [x, f.reduce("amax", x, [axis], True)])
    return [x]


def constants_only(f, x):
    ones = f.full([300, 70], 1, DType.float64)
    counted = [f.reduce("sum", ones, [0], False), f.scan("add", ones, 1), *f.var_mean(ones, [0, 1], 0, True)]
    return [*counted, f.reduce_pair("argmax", ones, [1], False)[1], f.reduce("sum", f.iota(5000), [0], False)]


def optimizer_step(f, *tensors):
    for weight, gradient in zip(tensors[::2], tensors[1::2], strict=True):
        f.store_into(weight, add(f, weight, gradient))
    return [add(f, *(f.reduce("amax", x, [0], False) for x in tensors[1::2]))]


GRAPHS = {
    "many inputs": (lambda f, *xs: [add(f, *xs)], lambda: many(400, 33)),
    "many outputs": (lambda f, x: [add(f, x, float(k)) for k in range(130)], lambda: many(1, 33)),
    "many tensors": (optimizer_step, lambda: [whole(8 + k // 2 * 9, seed=k) for k in range(200)]),
    "wide cat": (lambda f, *xs: [f.softmax(f.cat(xs, 1), 1)], lambda: many(300, 5, 3)),
    "long chain": (long_chain, lambda: many(1, 33)),
    "deep reshapes": (deep_reshapes, lambda: many(1, 420)),
    "stencils": (stencils, lambda: many(1, 3, 50)),
    "nested windows": (nested_windows, lambda: many(1, 21, 90)),
    "alternating reductions": (alternating_reductions, lambda: many(1, 40, 70)),
    "constants only": (constants_only, lambda: many(1, 1)),
    "short channel groups": (
        lambda f, x: [*f.var_mean(x, [0, 2], 1, False), f.logsumexp(x, [0, 2], False)],
        lambda: many(1, 200, 8, 10),
    ),
    "one long scan": (lambda f, x: [f.scan("add", x, 0)], lambda: many(1, 600011)),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_wide_and_deep_graphs(kernel_executor, name):
    body, data = GRAPHS[name]
    check(body, [x.to(kernel_executor) for x in data()])


def test_scalars_only(kernel_executor):
    f = _core.Fusion()
    x, count = f.number_input(DType.float64), f.number_input(DType.int64)
    f.output(f.store(f.map("mul", [x, x])))
    f.output(f.reduce("sum", f.expand(x, [count]), [0], False))
    outputs = _core.Executor(f).execute([1.5, 1000], device=kernel_executor)
    assert [y.item() for y in outputs] == [2.25, 1500]
