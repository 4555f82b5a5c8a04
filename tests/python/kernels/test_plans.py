"""What becomes one kernel, what is split, and what changes with the sizes."""

import pytest
import torch

from definition_cases import sample
from fusewright import DataType, FusionDefinition
from tile_cases import body_of


def defined(body, *inputs):
    """The body works in float32, and its results are rounded to the first input's type."""
    with FusionDefinition() as fd:
        tensors = [fd.from_pytorch(x) for x in inputs]
        for y in body(fd.ops, *(fd.ops.cast(x, DataType.Float) for x in tensors)):
            fd.add_output(fd.ops.cast(y, tensors[0].dtype()))
    return fd


def meta(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def row_mean(ops, x):
    return ops.sum(x, 1, keepdim=True) / x.size(1)


def spelled_gelu(ops, x, _residual, weight):
    y = x + weight
    return [0.5 * y * (1 + ops.erf(y * 0.5**0.5))]


def spelled_softmax(ops, x, *_):
    exponentials = ops.exp(x - ops.broadcast_in_dim(ops.max(x, 1), x.shape(), [0]))
    return [exponentials / ops.broadcast(ops.sum(exponentials, 1), [False, True])]


def spelled_layer_norm(ops, x, _residual, weight):
    centred = x - row_mean(ops, x)
    return [centred * ops.rsqrt(row_mean(ops, centred * centred) + 1e-5) * weight + weight]


def spelled_add_rms_norm(ops, x, residual, weight):
    hidden = x + residual
    return [hidden, hidden * ops.rsqrt(row_mean(ops, hidden**2) + 1e-6) * weight]


def three_row_reductions(ops, x, *_):
    x = x - ops.min(x, 1, keepdim=True)
    x = x / ops.sum(x, 1, keepdim=True)
    return [x * ops.max(x, 1, keepdim=True)]


ONE_KERNEL = {
    "bias_gelu": lambda ops, x, _, weight: [ops.gelu(x + weight)],
    "softmax": lambda ops, x, *_: [ops.softmax(x)],
    "layer_norm": lambda ops, x, _, weight: [ops.layer_norm(x, weight=weight, bias=weight)],
    "add_rms_norm": lambda ops, x, residual, weight: [
        x + residual,
        ops.rms_norm(x + residual, weight=weight),
    ],
    "spelled_bias_gelu": spelled_gelu,
    "spelled_softmax": spelled_softmax,
    "spelled_layer_norm": spelled_layer_norm,
    "spelled_add_rms_norm": spelled_add_rms_norm,
    "three_row_reductions": three_row_reductions,
}
each_pattern = pytest.mark.parametrize("body", ONE_KERNEL.values(), ids=ONE_KERNEL)


def pattern_inputs(rows, columns):
    return [meta(rows, columns), meta(rows, columns), meta(columns)]


@each_pattern
def test_pattern_is_one_kernel(body):
    fd = defined(body, *pattern_inputs(2, 2))
    for shape in [(16384, 4096), (16384, 5120), (65536, 768), (8, 4096), (4096, 5003)]:
        for target in ("sm_80", "sm_90"):
            plan = fd.plan(pattern_inputs(*shape), target)
            assert len(plan.kernels) == 1, f"{shape}: {plan}"


@each_pattern
def test_pattern_is_right(kernel_executor, body):
    x, residual = sample(2, 24, 776, dtype=torch.bfloat16).to(kernel_executor)
    inputs = [x, residual, residual[0]]
    defined(body, *inputs).validate(inputs)


@each_pattern
def test_a_new_batch_size_with_the_same_tile_gives_the_same_text(body):
    texts = {}
    batches = [16384, 16385, 16391, 16400, 17000, 20001]
    for rows in batches:
        inputs = pattern_inputs(rows, 4096)
        (kernel,) = defined(body, *inputs).plan(inputs).kernels
        assert texts.setdefault(kernel.tile, kernel.source) == kernel.source
    assert len(texts) <= len(batches) / 2


def rows_and_columns(ops, x):
    return [ops.sum(x, 1), ops.sum(x, 0)]


def test_rows_and_columns_are_reduced_in_one_reading():
    x = meta(16384, 4096)
    plan = defined(rows_and_columns, x).plan([x])
    reading, finishing = plan.kernels
    assert "split" in reading.tile and "step 1" not in str(plan)
    assert "const bf16*" in body_of(reading) and "const bf16*" not in body_of(finishing)


def test_rows_and_columns_are_right(kernel_executor):
    x = sample(1031, 520).to(kernel_executor)
    defined(rows_and_columns, x).validate([x])


def centred_softmax(ops, x):
    return [ops.softmax(x - ops.mean(x, 0), 1)]


def test_a_softmax_of_centred_columns_is_split_with_the_reason():
    x = meta(65536, 4096)
    plan = defined(centred_softmax, x).plan([x])
    assert 2 <= len(plan.kernels) <= 3
    assert "split from step 0: the reduction is spread over the whole GPU" in str(plan)


def test_a_softmax_of_centred_columns_is_right(kernel_executor):
    x = sample(2048, 256).to(kernel_executor)
    fd = defined(centred_softmax, x)
    assert "split from step 0" in str(fd.plan([x]))
    fd.validate([x])


def needs_gibibytes(count):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < count << 30:
        pytest.skip(f"needs {count} GiB of free GPU memory")


def test_a_softmax_of_centred_columns_is_right_at_full_size(cuda):
    needs_gibibytes(12)
    x = torch.randn(65536, 4096, device=cuda) + torch.linspace(-3, 3, 4096, device=cuda)
    (y,) = defined(centred_softmax, x).execute([x])
    expected = (x.double() - x.double().mean(0)).softmax(1)
    assert (y / expected - 1).abs().max() < 1e-5


# More elements than 32 bits can count, signed or not.
HUGE = (65540, 65536)


def negated_and_largest():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1], dtype=DataType.Int8)
        fd.add_output(-x)
        for axes in ([0], [1]):
            fd.add_output(fd.ops.max(x, axes))
        fd.add_output(fd.ops.argmax(x))
    return fd


def test_indices_are_wide_only_where_they_must_be():
    def is_wide(x):
        return any("const i64 i0" in kernel.source for kernel in negated_and_largest().plan([x]).kernels)

    huge = meta(*HUGE, dtype=torch.int8)
    assert is_wide(huge)
    assert is_wide(huge[::1024, :64])
    assert not is_wide(huge[:1024])


def test_wide_indices_reach_every_element(cuda):
    needs_gibibytes(20)
    x = torch.randint(-100, 50, HUGE, dtype=torch.int8, device=cuda)
    x[-2, -5] = 100
    negated, columns, rows, position = negated_and_largest().execute([x])
    assert torch.equal(negated.neg_(), x)
    assert torch.equal(columns, x.amax(0)) and torch.equal(rows, x.amax(1))
    assert position.item() == x.numel() - HUGE[1] - 5
    negated_and_largest().validate([x[::1024, :64]])
