"""The largest sizes, the deepest graphs, indices out of range, and what lies past the stated limits."""

import functools

import numpy as np
import pytest
import torch

from definition_cases import INTEGERS, datatype, sample
from fusewright import FusionDefinition, _core
from fusewright._core import DType


def defined(body, *inputs):
    with FusionDefinition() as fd:
        for y in body(fd.ops, *map(fd.from_pytorch, inputs)):
            fd.add_output(y)
    return fd


def plus_one(dtype):
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.cast(fd.define_tensor([-1], dtype=datatype(dtype)) + 1, datatype(dtype)))
    return fd


def random_bytes(*shape):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 12 << 30:
        pytest.skip("needs 12 GiB of free GPU memory")
    return torch.randint(-128, 128, shape, dtype=torch.int8, device="cuda")


def test_one_fusion_takes_a_small_tensor_and_then_one_of_over_2_to_the_31_on_a_gpu(cuda):
    x, fd = random_bytes(2**31 + 8), plus_one(torch.int8)
    for part in (x[:1024], x, x[1:]):
        assert torch.equal(fd.execute([part])[0], part + 1)


def test_small_inputs_broadcast_to_over_2_to_the_31_on_a_gpu(cuda):
    inputs = [random_bytes(65536, 1), random_bytes(1, 32769)]
    assert torch.equal(defined(lambda ops, a, b: [a + b], *inputs).execute(inputs)[0], torch.add(*inputs))


def test_three_elements_at_a_stride_of_2_to_the_30(executor):
    x = torch.empty(2**31 + 1, dtype=torch.int8, device=executor)[:: 2**30]  # only three pages are touched
    x.copy_(torch.tensor([3, 5, 7]))
    assert plus_one(torch.int8).execute([x])[0].tolist() == [4, 6, 8]


def test_a_transposed_add_of_more_rows_than_a_grid_has_on_a_gpu(cuda):
    inputs = [random_bytes(2**22 + 1, 33).half(), random_bytes(33, 2**22 + 1).half().T]
    assert torch.equal(defined(lambda ops, a, b: [a + b], *inputs).execute(inputs)[0], torch.add(*inputs))


def test_a_sum_of_many_short_rows(executor):
    x = sample(70000, 8).round().to(executor)
    assert torch.equal(defined(lambda ops, x: [ops.sum(x, 1)], x).execute([x])[0], x.sum(1))


def test_a_chain_over_4200_inputs(executor):
    inputs = list(sample(4200, 32).round().to(executor))
    fd = defined(lambda ops, *xs: [functools.reduce(ops.add, xs)], *inputs)
    assert torch.equal(fd.execute(inputs)[0], torch.stack(inputs).sum(0))


def row_mean(ops, x):
    return ops.mean(x, 1, keepdim=True)


def layer_norm_backward(ops, x, grad, weight):
    centred = x - row_mean(ops, x)
    scale = ops.rsqrt(row_mean(ops, centred * centred) + 1e-5)
    normal, scaled = centred * scale, grad * weight
    inner = scaled - row_mean(ops, scaled) - normal * row_mean(ops, scaled * normal)
    return [inner * scale, ops.sum(grad * normal, 0), ops.sum(grad, 0)]


def layer_norm_gradients(x, grad, weight):
    leaves = [x.requires_grad_(), weight.requires_grad_(), torch.zeros_like(weight, requires_grad=True)]
    return torch.autograd.grad(torch.layer_norm(x, weight.shape, *leaves[1:]), leaves, grad)


NORMS = {
    "softmax": (lambda ops, x, *_: [ops.softmax(x)], lambda x, *_: [x.softmax(1)]),
    "softmax backward": (
        lambda ops, y, grad, _: [y * (grad - ops.sum(grad * y, 1, keepdim=True))],
        lambda y, grad, _: [torch.ops.aten._softmax_backward_data(grad, y, 1, y.dtype)],
    ),
    "layer norm": (
        lambda ops, x, _, weight: [ops.layer_norm(x, weight=weight, bias=weight)],
        lambda x, _, weight: [torch.layer_norm(x, weight.shape, weight, weight)],
    ),
    "layer norm backward": (layer_norm_backward, layer_norm_gradients),
}


@pytest.mark.parametrize("name", NORMS)
def test_wide_rows(kernel_executor, name):
    """Every width on a GPU; the simulator takes the two ends."""
    body, reference = NORMS[name]
    every = [width + step for width in range(8192, 131072 + 1, 1024) for step in (-1, 0, 1)]
    rows, widths = (24, every) if kernel_executor == "cuda" else (2, [every[0], every[-2]])
    # A mean far from 0 makes a lost element show.
    values = sample(2 * rows + 1, every[-1]).to(kernel_executor) + 1
    fd = defined(body, values, values, values[0])
    for width in widths:
        inputs = [part[..., :width].contiguous() for part in (values[:rows], values[rows:-1], values[-1])]
        expected = reference(*(x.double() for x in inputs))
        for got, want in zip(fd.execute(inputs), expected, strict=True):
            assert (got - want).abs().max() <= 3e-6 * want.abs().max(), f"at width {width}"


def diamonds(depth):
    f = _core.Fusion()
    a = f.tensor_input(DType.float32, [-1])
    for _ in range(depth):
        a = f.map("add", [f.map("sin", [a]), f.map("cos", [a])])
    f.output(a)
    return _core.Executor(f)


def chain(length):
    f = _core.Fusion()
    a = x = f.tensor_input(DType.int32, [-1])
    for _ in range(length // 2):
        a = f.map("add", [f.map("mul", [a, 3]), x])
    f.output(a)
    return _core.Executor(f)


def test_deep_diamonds_compute_each_value_once(executor):
    x = sample(100).to(executor)
    sources = "".join(kernel.source for kernel in diamonds(64).plan([x]).kernels)
    assert sources.count("= op_sin(") == 64
    expected = functools.reduce(lambda a, _: a.sin() + a.cos(), range(64), x.double())
    torch.testing.assert_close(diamonds(64).execute([x])[0], expected.float())


def test_a_chain_of_100000_operations(executor):
    x = torch.arange(8, dtype=torch.int32, device=executor)
    factor = (pow(3, 50001, 2**33) - 1) // 2
    expected = (np.arange(8) * factor).astype(np.int32)
    assert chain(100_000).execute([x])[0].tolist() == expected.tolist()


def test_a_longer_chain_has_more_kernels_and_none_larger():
    x = torch.empty(1000, dtype=torch.int32, device="meta")
    short, long = ([len(kernel.source) for kernel in chain(n).plan([x]).kernels] for n in (2000, 8000))
    assert max(long) <= 1.1 * max(short) and sum(long) <= 4.4 * sum(short)


def test_hundreds_of_reshapes_that_share_no_factor_keep_their_indices_short(executor):
    f, x = _core.Fusion(), torch.arange(420, device=executor)
    y, expected = f.tensor_input(DType.int64, [-1]), x
    for rows in [6, 35, 10, 21, 14, 15] * 20:
        y, expected = f.permute(f.reshape(y, [rows, -1]), [1, 0]), expected.reshape(rows, -1).T
    f.output(y)
    assert max(len(kernel.source) for kernel in _core.Executor(f).plan([x]).kernels) < 20000
    assert torch.equal(_core.Executor(f).execute([x])[0], expected)


def test_a_running_sum_starts_from_positive_zero(executor):
    inputs = [torch.full(shape, -0.0, device=executor) for shape in [(2, 1), (2, 3)]]
    results = defined(lambda ops, *xs: [ops.cumsum(x, 1) for x in xs], *inputs).execute(inputs)
    assert not any(y.signbit().any() for y in results)


def test_the_highest_rank_runs_and_the_next_is_refused(executor):
    x = sample(2, 3).reshape(2, *[1] * 62, 3).to(executor)
    with FusionDefinition() as fd:
        given = fd.from_pytorch(x)
        fd.add_output(fd.ops.permute(-given, list(reversed(range(64)))))
        with pytest.raises(
            ValueError, match="define_tensor: a tensor may have at most 64 axes, but this would have 65"
        ):
            fd.define_tensor([-1] * 65)
        with pytest.raises(ValueError, match="at most 64 axes"):
            fd.ops.broadcast(given, [True] + [False] * 64)
    assert torch.equal(fd.execute([x])[0].reshape(3, 2), -x.reshape(2, 3).T)


def test_too_many_primitives_are_refused_as_they_are_defined():
    f = _core.Fusion()
    x = f.tensor_input(DType.float32, [-1] * 64)
    with pytest.raises(ValueError, match="a fusion may have at most 2000000 primitives"):
        for _ in range(2_000_000 // 64 + 1):
            f.sizes(x)
    assert 2_000_000 - 64 <= f.primitive_count <= 2_000_000


@pytest.mark.parametrize(("rows", "message"), [(2**32, r"more than 2\^63"), (2**8 + 1, r"at most 2\^40")])
def test_too_many_elements_are_refused(kernel_executor, rows, message):
    x = torch.ones(1, 1, device=kernel_executor)
    fd = defined(lambda ops, x: [ops.sin(ops.broadcast_in_dim(x, [rows, 2**32], [0, 1]))], x)
    with pytest.raises(ValueError, match=message):
        fd.execute([x])


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_division_never_traps(executor, dtype):
    least = torch.iinfo(dtype).min
    pairs = [(7, 0), (0, 0), (least, 0), (least, -1 if least else 1)]
    f, core_type = _core.Fusion(), DType.__members__[str(dtype).removeprefix("torch.")]
    a, b = f.tensor_input(core_type, [-1]), f.tensor_input(core_type, [-1])
    for op in ("div", "floor_div", "fmod", "remainder"):
        f.output(f.map(op, [a, b]))
        # Numbers alone are worked out on the host, and constants by the kernel's compiler.
        folded = [f.map(op, [f.constant(n, core_type) for n in pair]) for pair in pairs]
        f.output(f.cat([f.expand(number, [1]) for number in folded], 0))
    results = _core.Executor(f).execute(list(torch.tensor(pairs, dtype=dtype, device=executor).T))
    assert [y.tolist() for y in results] == [[0, 0, 0, least]] * 4 + [[0, 0, 0, 0]] * 4
