"""Linear recurrences, against a loop over time."""

import pytest
import torch

from definition_cases import NAN, Cases, sample
from fusewright import FusionDefinition
from tile_cases import Case, normal

each_direction = pytest.mark.parametrize("reverse", [False, True], ids=["forward", "reverse"])


def stepwise(a, b, dim, init=0.0, reverse=False):
    a, b = (x.double().unbind(dim) for x in torch.broadcast_tensors(a, b))
    states, state = [None] * len(b), init
    for t in reversed(range(len(b))) if reverse else range(len(b)):
        states[t] = state = a[t] * state + b[t]
    return torch.stack(states, dim)


def slow_factors(*shape):
    """Of either sign and near 1 in size, so that a state lasts and the order of steps shows."""
    return normal(*shape, seed=1).sign() * (1 - normal(*shape, seed=2).abs() / 300)


def test_types_broadcasts_and_initial_states(executor):
    a, b, init = sample(5, 3, 4).tanh(), sample(5, 1, 4), sample(3, 1)
    half, counts = sample(7, 2, dtype=torch.bfloat16), sample(6, dtype=torch.int32)
    cases = Cases(executor)
    with cases.fd:
        ta, tb, first, th, tc = map(cases.tensor, (a, b, init, half, counts))
        recur = cases.ops.linear_recurrence
        cases.expect(recur(ta, tb, 0, first), stepwise(a, b, 0, init.double()).float())
        cases.expect(recur(ta, tb, -1, 2.0, reverse=True), stepwise(a, b, -1, 2.0, True).float())
        cases.expect(recur(tb, tb, 1, 3.0), b * 3 + b)
        cases.expect(recur(0.5, th, 0), stepwise(torch.tensor(0.5), half, 0).bfloat16())
        cases.expect(recur(tc, 1, 0), stepwise(counts, torch.tensor(1), 0).float())
    cases.check()


def test_no_steps_give_an_empty_result(executor):
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1])
        fd.add_output(fd.ops.linear_recurrence(x, x, 0, 1.0))
    assert fd.execute([torch.zeros(0, 3, device=executor)])[0].shape == (0, 3)


# The tile's kinds and splits, a helper that it calls, the shape, and the axis of time.
TILES = {
    "a thread alone": (("streamed",), ((0, 0, 0, 0), (4, 1, 1, 1)), "op_fma", (45, 520), 0),
    "a warp": (("held",), ((0, 0, 16, 4),), "compose_lanes", (9, 120), 1),
    "a block": (("streamed",), ((0, 0, 64, 0),), "collect_maps", (9, 3001), 1),
    "a cluster": (("held",), ((0, 4, 64, 0),), "wait_mbarrier", (3, 1000), 1),
    "columns in a cluster": (("streamed", "cluster"), (), "wait_mbarrier", (2003, 24), 0),
}


@each_direction
@pytest.mark.parametrize("tile", TILES)
def test_every_tile_keeps_the_order_of_time(kernel_executor, tile, reverse):
    kinds, splits, helper, shape, dim = TILES[tile]
    a, b = slow_factors(*shape), normal(*shape)
    b.select(dim, shape[dim] // 2)[1] = NAN
    case = Case(
        kinds, lambda f, a, b: [f.recurrence(a, b, dim, 1.5, reverse)], lambda: [a, b], helper, splits=splits
    )
    inputs = case.inputs(torch.float32, kernel_executor)
    executor = case.executor(inputs, dynamic=reverse)
    (states,) = executor.execute(inputs)
    expected = stepwise(a, b, dim, 1.5, reverse).float()
    torch.testing.assert_close(states.cpu(), expected, rtol=1e-4, atol=2e-4, equal_nan=True)
    assert torch.equal(states.view(torch.int32), executor.execute(inputs)[0].view(torch.int32))


INF = float("inf")
# Steps (a, b) that follow a state of 1. Between them lie steps that change nothing.
EXTREMES = {
    "a zero state under a product that overflows": [(0, 0), (1e30, 0), (1e30, 0), (1e30, 3)],
    "a tiny state under a product that overflows": [(1e-35, 0), (1e30, 0), (1e30, 0)],
    "a huge state under a product that underflows": [(1e35, 0), (1e-30, 0), (1e-30, 0), (1e25, 0)],
    "an infinite state under a product that underflows": [(1, INF), (1e-30, 0), (-1e-30, 0), (1e-30, 1)],
    "an infinite state times zero": [(1, INF), (0, 1)],
    "an infinite factor": [(1, -3), (INF, 1), (-0.5, 1), (-INF, 0)],
    "an infinite factor on a zero state": [(2, -2), (INF, 1)],
    "an infinite factor, then an infinite term of its sign": [(1, -3), (INF, 0), (1, -INF)],
    "an infinite factor, then an infinite term of the other sign": [(1, -3), (INF, 0), (1, INF)],
}


@each_direction
@pytest.mark.parametrize("tile", ["a warp", "a block", "a cluster"])
def test_extreme_factors_give_what_a_loop_gives(kernel_executor, tile, reverse):
    kinds, splits, helper, (_, steps), _ = TILES[tile]
    rows = [(extreme, gap) for extreme in EXTREMES.values() for gap in (1, 3, steps // 5)]
    a, b = torch.ones(len(rows), steps), torch.zeros(len(rows), steps)
    for row, (extreme, gap) in enumerate(rows):
        for k, step in enumerate(extreme):
            a[row, 3 + k * gap], b[row, 3 + k * gap] = step
    a, b = (a.flip(1), b.flip(1)) if reverse else (a, b)
    case = Case(
        kinds, lambda f, a, b: [f.recurrence(a, b, 1, 1.0, reverse)], lambda: [a, b], helper, splits=splits
    )
    inputs = case.inputs(torch.float32, kernel_executor)
    (states,) = case.executor(inputs).execute(inputs)
    expected = stepwise(a, b, 1, 1.0, reverse).float()
    torch.testing.assert_close(states.cpu(), expected, rtol=1e-5, atol=0, equal_nan=True)


@each_direction
@pytest.mark.parametrize("shape", [(512, 64, 1024), (65536, 1, 256)])
def test_qrnn_pooling_is_one_kernel_on_an_h100(shape, reverse):
    with FusionDefinition() as fd:
        gates, inputs, outputs = (fd.define_tensor([-1, -1, -1]) for _ in range(3))
        forget = fd.ops.sigmoid(gates)
        states = fd.ops.linear_recurrence(1 - forget, forget * fd.ops.tanh(inputs), 0, reverse=reverse)
        fd.add_output(fd.ops.sigmoid(outputs) * states)
    (kernel,) = fd.plan([torch.empty(shape)] * 3, target="sm_90").kernels
    assert kernel.compile().spills == 0


@each_direction
@pytest.mark.parametrize(
    ("shape", "dim"),
    [((512, 4, 1024), 0), ((16384, 1, 256), 0), ((3, 200_003), 1), ((700, 4096), 1), ((1 << 20,), 0)],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_large_recurrences_on_the_gpu(cuda, dtype, shape, dim, reverse):
    a, b = slow_factors(*shape).to(dtype), normal(*shape).to(dtype)
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.linear_recurrence(fd.from_pytorch(a), fd.from_pytorch(b), dim, reverse=reverse))
    (expected,) = fd.execute([a, b])
    tolerance = 2e-4 if dtype == torch.float32 else 1e-11
    torch.testing.assert_close(
        fd.execute([a.cuda(), b.cuda()])[0].cpu(), expected, rtol=tolerance, atol=tolerance
    )


def test_bad_arguments_are_named():
    with FusionDefinition() as fd:
        x, y = fd.define_tensor([-1, -1]), fd.define_tensor([-1])
        with pytest.raises(IndexError, match="dim must be an axis of a tensor of rank 2"):
            fd.ops.linear_recurrence(x, x, 2)
        with pytest.raises(TypeError, match="b must be a tensor"):
            fd.ops.linear_recurrence(0.5, 1.0, 0)
        with pytest.raises(ValueError, match="init must have a rank below 2"):
            fd.ops.linear_recurrence(x, x, 0, x)
        fd.add_output(fd.ops.linear_recurrence(x, x, 0, y))
    with pytest.raises(ValueError, match=r"init must broadcast to shape \[3\], but has shape \[2\]"):
        fd.execute([torch.ones(2, 3), torch.ones(2)])
