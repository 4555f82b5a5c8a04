"""FusionDefinition itself: its forms of input, `repr`, `validate`, and what bad input raises."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest

from fusewright import DataType, FusionDefinition, Scalar, Tensor

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


def first_line(fd):
    return repr(fd).splitlines()[4].strip()


@pytest.mark.parametrize(
    ("define", "shape"),
    [
        (lambda fd: fd.define_tensor([-1, 1, 4], [True, None, False], stride_order=[2, 1, 0]), [-1, 1, 4]),
        (lambda fd: fd.define_tensor([5, 1, 4], [4, 4, 1]), [-1, 1, -1]),
        (lambda fd: fd.define_tensor(sizes=[5, 1], strides=[0, 1], static_sizes=True), [5, 1]),
        (lambda fd: fd.from_pytorch(MATRIX[:1]), [1, -1]),
        (lambda fd: fd.from_pytorch(MATRIX, static_sizes=True), [2, 3]),
    ],
)
def test_forms_of_define_tensor(define, shape):
    fd = FusionDefinition()
    assert isinstance(define(fd), Tensor)
    assert first_line(fd) == f"T0 = fd.define_tensor(shape={shape}, dtype=DataType.Float, is_cpu=False)"


def test_forms_of_define_scalar():
    fd = FusionDefinition()
    forms = [(), (DataType.Int32,), (None, DataType.Half), (True,), (2,), (2.0,), (2, DataType.Float)]
    scalars = [fd.define_scalar(*arguments) for arguments in forms]
    assert [scalar.dtype().name for scalar in scalars] == [
        "Double",
        "Int32",
        "Half",
        "Bool",
        "Int",
        "Double",
        "Float",
    ]
    assert isinstance(scalars[0] * scalars[1], Scalar)


def test_repr_keeps_numbers_exactly(cpu_executor):
    numbers = [-0.0, 0.1, 1e-320, float("inf"), -float("inf"), float("nan"), np.float32(0.1)]
    with FusionDefinition() as fd:
        x = fd.define_tensor([1], dtype=DataType.Double)
        fd.add_output(fd.ops.cat([x * number for number in numbers]))
    names = {}
    exec(repr(fd), names)
    assert names["fd"].execute([np.ones(1)])[0].tobytes() == np.array(numbers).tobytes()


def test_every_operation_has_a_docstring():
    for name, method in inspect.getmembers(FusionDefinition().ops, inspect.ismethod):
        assert name.startswith("_") or (method.__doc__ and method.__name__ == name)


def test_the_examples_of_the_manual_run(cpu_executor):
    page = (Path(__file__).parents[3] / "docs" / "definition-api.md").read_text(encoding="utf-8")
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    np.testing.assert_array_equal(names["normalized"], 1)
    np.testing.assert_array_equal(names["fd"].execute([MATRIX, 1])[0], [[3], [12]])


def other_tensor():
    return FusionDefinition().define_tensor([-1, -1])


# Each takes the operations, a Float matrix and an Int vector.
BAD_OPERATIONS = [
    (lambda o, x, n: x + other_tensor(), ValueError, "add: argument 1 must belong to this fusion"),
    (lambda o, x, n: o.cat([x, other_tensor()]), ValueError, "tensors[1] must belong to this fusion"),
    (lambda o, x, n: o.reshape(x, other_tensor().shape()), ValueError, "new_shape[0] must belong"),
    (lambda o, x, n: o.add(x, MATRIX), TypeError, "argument 1 must be a tensor or scalar of the fusion"),
    (lambda o, x, n: x + 2**64, ValueError, "fits 64 bits"),
    (lambda o, x, n: x + "1", TypeError, "unsupported operand"),
    (lambda o, x, n: bool(x), TypeError, "has no value until the fusion runs"),
    (lambda o, x, n: o.where(x, x, x), TypeError, "the condition must have dtype bool, but has float32"),
    (lambda o, x, n: o.cast(x, "float16"), TypeError, "dtype must be a DataType, but is 'float16'"),
    (lambda o, x, n: o.cast(x, DataType.Float4_e2m1fn), TypeError, "but is DataType.Float4_e2m1fn"),
    (lambda o, x, n: o.gelu(x, "fast"), ValueError, "approximate must be one of 'none', 'tanh'"),
    (lambda o, x, n: o.gelu(n), TypeError, "gelu: arg must be floating, but has dtype int64"),
    (lambda o, x, n: o.sum(x, 2), IndexError, "sum: axis 2 is out of range for rank 2: expected -2 to 1"),
    (lambda o, x, n: o.sum(x, 2**40), IndexError, "dims[0] must be an axis"),
    (lambda o, x, n: o.sum(x, [1, -1]), ValueError, "names axis 1 twice"),
    (lambda o, x, n: o.sum(x, []), ValueError, "dims must name an axis"),
    (lambda o, x, n: o.sum(x, [0.0]), TypeError, "dims[0] must be an int, but is 0.0"),
    (lambda o, x, n: o.sum(x, 0, dim=1), TypeError, "dim must be left out"),
    (lambda o, x, n: o.sum(x, 0, 1), TypeError, "keepdim must be a bool"),
    (lambda o, x, n: o.sum(1.0), TypeError, "arg must be a tensor of the fusion, but is 1.0"),
    (lambda o, x, n: o.max(x, dtype=DataType.Double), TypeError, "dtype must not be given"),
    (lambda o, x, n: o.mean(n), TypeError, "mean: arg must be floating"),
    (lambda o, x, n: o.var(x, [0], -1), ValueError, "correction must be 0 or more, but is -1"),
    (lambda o, x, n: o.var_mean(x, [0], True), TypeError, "correction must be a number"),
    (lambda o, x, n: o.softmax(x, -3), IndexError, "softmax: axis -3 is out of range"),
    (lambda o, x, n: o.layer_norm(x, [1, 2, 3]), ValueError, "normalized_shape must have from 1 to 2 sizes"),
    (lambda o, x, n: o.rms_norm(x, [3], x), ValueError, "weight must have rank 1, but has rank 2"),
    (lambda o, x, n: x.size(2), IndexError, "size: axis 2 is out of range"),
    (lambda o, x, n: o.broadcast(x, [True, False]), ValueError, "a False for each of the 2 axes"),
    (lambda o, x, n: o.broadcast_in_dim(x, [2, 3], [1, 0]), ValueError, "broadcast_dims must ascend"),
    (lambda o, x, n: o.broadcast_in_dim(x, [2, 3], [0]), ValueError, "broadcast_dims must have an entry"),
    (lambda o, x, n: o.expand(x, [3]), ValueError, "at least 2 sizes, but has 1"),
    (lambda o, x, n: o.reshape(x, 6), TypeError, "new_shape must be a list or a tuple, but is 6"),
    (lambda o, x, n: o.reshape(x, [n]), TypeError, "new_shape[0] must be an int or a scalar"),
    (lambda o, x, n: o.permute(x, [0]), ValueError, "dims must name all 2 axes"),
    (lambda o, x, n: o.stride_order(x, [0, 0]), ValueError, "axes must be distinct"),
    (lambda o, x, n: o.slice(x, [0], [1]), ValueError, "start_indices must have an entry for each"),
    (lambda o, x, n: o.slice(x, [0, -1], [1, 1]), ValueError, "start must be 0 or more, but is -1"),
    (lambda o, x, n: o.slice(x, [0, 2], [1, 1]), ValueError, "an end must not come before its start"),
    (lambda o, x, n: o.slice(x, [0, 0], [1, 1], [1, 0]), ValueError, "a stride must be 1 or more"),
    (lambda o, x, n: o.pad(x, [1, 1, 1]), ValueError, "a pair of widths"),
    (lambda o, x, n: o.pad(n, [1, 1], 0.5), TypeError, "value must be an integer or a bool"),
    (lambda o, x, n: o.cat([]), ValueError, "at least one tensor"),
    (lambda o, x, n: o.cat([x, n]), TypeError, "tensor 1 must have dtype float32, but has int64"),
    (lambda o, x, n: o.iota(3, 0, 0), ValueError, "step must not be 0"),
    (lambda o, x, n: o.iota(3, dtype=DataType.Bool), TypeError, "an integer or floating type"),
]
BAD_DEFINITIONS = [
    (lambda fd, x: fd.define_tensor([-2]), ValueError, "each size must be -1 (any size) or more"),
    (lambda fd, x: fd.define_tensor([-1], [True, True]), ValueError, "contiguity must be as long as"),
    (lambda fd, x: fd.define_tensor([-1], "yes"), TypeError, "contiguity must be a bool"),
    (lambda fd, x: fd.define_tensor([-1], stride_order=[1]), ValueError, "stride_order must be an order"),
    (lambda fd, x: fd.define_tensor([-1], is_cpu=True), ValueError, "shape must be empty with is_cpu"),
    (lambda fd, x: fd.define_tensor([-1], dtype=DataType.Null), TypeError, "dtype must be one of"),
    (lambda fd, x: fd.define_tensor([2, 3], [1]), ValueError, "strides must be as many as"),
    (lambda fd, x: fd.define_tensor([-1], [1]), ValueError, "sizes must be 0 or more"),
    (lambda fd, x: fd.from_pytorch([1.0]), TypeError, "a PyTorch tensor or a NumPy array"),
    (lambda fd, x: fd.from_pytorch(MATRIX.astype("m8[s]")), TypeError, "but is 'timedelta64"),
    (lambda fd, x: fd.define_scalar("1"), TypeError, "value must be a bool, an int, a float or a complex"),
    (lambda fd, x: fd.add_output(1.0), TypeError, "output must be a tensor"),
    (lambda fd, x: fd.add_output(other_tensor()), ValueError, "output must belong to this fusion"),
    (lambda fd, x: fd.add_output(x, [0]), ValueError, "stride_order must have an entry"),
    (lambda fd, x: fd.add_output(x, x), ValueError, "must be an input in device memory, but is computed"),
]


def assert_refused(fd, action, error, message):
    before = repr(fd), fd._recording.fusion.primitive_count
    with pytest.raises(error, match=re.escape(message)):
        action()
    assert (repr(fd), fd._recording.fusion.primitive_count) == before


@pytest.mark.parametrize(
    ("action", "error", "message"), BAD_OPERATIONS, ids=[row[2] for row in BAD_OPERATIONS]
)
def test_a_bad_operation_changes_nothing(cpu_executor, action, error, message):
    with FusionDefinition() as fd:
        x, n = fd.define_tensor([-1, -1]), fd.define_tensor([-1], dtype=DataType.Int)
        assert_refused(fd, lambda: action(fd.ops, x, n), error, message)
        fd.add_output(x + n)
    np.testing.assert_array_equal(fd.execute([MATRIX, np.arange(3)])[0], MATRIX + np.arange(3))


@pytest.mark.parametrize(
    ("action", "error", "message"), BAD_DEFINITIONS, ids=[row[2] for row in BAD_DEFINITIONS]
)
def test_a_bad_definition_changes_nothing(cpu_executor, action, error, message):
    with FusionDefinition() as fd:
        x = -fd.define_tensor([-1, -1])
        assert_refused(fd, lambda: action(fd, x), error, message)
        fd.add_output(x)
    np.testing.assert_array_equal(fd.execute([MATRIX])[0], -MATRIX)


@pytest.mark.parametrize(
    ("define", "good", "bad", "message"),
    [
        (lambda o, x: x + o.iota(3), (2, 3), (2, 4), "add: shapes [2, 4] and [3] do not broadcast"),
        (lambda o, x: o.expand(x, [4, -1]), (1, 3), (2, 3), "expand: arg must broadcast to shape [4, 3]"),
        (lambda o, x: o.reshape(x, [4, -1]), (2, 2), (2, 3), "must have the 6 elements of shape [2, 3]"),
        (lambda o, x: o.reshape(x, [x.size(0), -1]), (2, 3), (0, 3), "could be any size"),
        (lambda o, x: o.squeeze(x, [0]), (1, 3), (2, 3), "squeeze: axis 0 must have size 1, but"),
        (lambda o, x: o.squeeze(x, [0], True), (1, 3), (2, 3), "must have size 1 or be expanded"),
        (lambda o, x: o.cat([x, o.permute(x, [1, 0])]), (2, 2), (2, 3), "tensor 1 must have shape [2, 3]"),
        (lambda o, x: o.pad(x, [-2, -1]), (2, 3), (2, 2), "widths must crop at most the 2 elements"),
        (lambda o, x: o.iota(x.size(0) - 2), (2, 3), (1, 3), "iota: sizes must not be negative"),
        (lambda o, x: o.argmax(x, 1), (2, 3), (2, 0), "argmax: axis 1 must have an element"),
        (lambda o, x: o.layer_norm(x, [3]), (2, 3), (2, 1), "layer_norm: arg must have shape [-1, 3]"),
        (lambda o, x: o.rms_norm(x, None, o.iota(3)), (2, 3), (2, 1), "weight must have shape [1]"),
    ],
)
def test_bad_sizes_leave_the_fusion_usable(cpu_executor, define, good, bad, message):
    with FusionDefinition() as fd:
        fd.add_output(define(fd.ops, fd.define_tensor([-1, -1])))
    with pytest.raises(ValueError, match=re.escape(message)):
        fd.execute([np.ones(bad, np.float32)])
    fd.validate([np.ones(good, np.float32)])


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ([], ValueError, "1 input.* 0"),
        ([MATRIX.astype(np.float64)], TypeError, "input 0 .*float32.*float64"),
        ([MATRIX[0]], ValueError, "input 0 .*rank 2.*rank 1"),
        ([MATRIX.T], ValueError, r"input 0 must have shape \[-1, 3\].*\[3, 2\]"),
        ([1.0], TypeError, "input 0"),
    ],
)
def test_bad_inputs_leave_the_fusion_usable(cpu_executor, inputs, error, message):
    with FusionDefinition() as fd:
        fd.add_output(-fd.define_tensor([-1, 3]))
    for call in (fd.execute, fd.validate):
        with pytest.raises(error, match=message):
            call(inputs)
    np.testing.assert_array_equal(fd.execute([MATRIX])[0], -MATRIX)


def test_a_definition_closes(cpu_executor):
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1])
    with pytest.raises(RuntimeError, match="only inside its `with` block"):
        fd.ops.neg(x)
    with pytest.raises(NotImplementedError, match="no output"):
        fd.execute([MATRIX])
    with fd:
        fd.add_output(x * x, x)
        assert_refused(fd, lambda: fd.add_output(x, x), ValueError, "can be overwritten once")
    a = MATRIX.copy()
    assert fd.execute([a]) == []
    np.testing.assert_array_equal(a, MATRIX**2)
    assert not inspect.isfunction(getattr(fd.execute, "__func__", None))  # no Python frame remains
    with pytest.raises(RuntimeError, match="cannot change"), fd:
        pass


def test_validate_allows_a_product_an_error_for_each_factor(simulator):
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.prod(fd.define_tensor([-1, -1]), 1))
    factors = np.full((4, 3000), 1 + 2.5 / 256, np.float32)
    (product,) = fd.validate([factors])
    with pytest.raises(AssertionError, match="output 0 differs"):
        fd.validate([factors], [product * 1.001])


def test_validate_accepts_rounding_and_nothing_more(cpu_executor):
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1])
        fd.add_output(fd.ops.softmax(x, 1))
        fd.add_output(fd.ops.sum(x, 1))
        fd.add_output(fd.ops.argmax(x, 1))
    a = np.random.default_rng(0).standard_normal((8, 4096), np.float32)
    exponentials = np.exp(a.astype(np.float64))
    good = [exponentials / exponentials.sum(1, keepdims=True), a.sum(1, np.float64), a.argmax(1)]
    assert len(fd.validate([a])) == len(fd.validate([a], good)) == 3
    for k, wrong in [(0, good[0] * 1.001), (1, good[1] + 0.1), (1, good[1] * np.nan), (2, good[2] + 1)]:
        with pytest.raises(AssertionError, match=f"output {k} differs from its reference"):
            fd.validate([a], [*good[:k], wrong, *good[k + 1 :]])
    with pytest.raises(AssertionError, match=r"output 0 has shape \[8, 4096\], and its reference \[8\]"):
        fd.validate([a], good[::-1])
    with pytest.raises(ValueError, match="expected 3 references, but got 1"):
        fd.validate([a], good[:1])


def test_autotune_is_a_flag_that_changes_nothing_on_the_host():
    with pytest.raises(TypeError, match="autotune must be a bool, but is 1"):
        FusionDefinition(autotune=1)
    with FusionDefinition(autotune=True) as fd:
        fd.add_output(fd.ops.neg(fd.define_tensor([-1])))
    assert fd.execute([np.ones(2, np.float32)])[0].tolist() == [-1, -1]


@pytest.mark.parametrize("dtype", ["float32", "complex64", "uint64"])
@pytest.mark.parametrize("overwrites_first", [False, True])
def test_a_result_that_overwrites_an_input_is_that_input(executor, dtype, overwrites_first):
    torch = pytest.importorskip("torch")
    x = torch.tensor([1, 2, 5], device=executor).to(getattr(torch, dtype))
    with FusionDefinition() as fd:
        old = fd.from_pytorch(x)
        new = fd.ops.add(old, old)
        for alias in (old, None) if overwrites_first else (None, old):
            fd.add_output(new, alias_input=alias)
    (result,) = fd.validate(fd.execute([x]))
    assert result.data_ptr() == x.data_ptr() and x.tolist() == [4, 8, 20]


def test_a_result_of_another_type_than_the_input_that_it_overwrites_keeps_its_value(executor):
    torch = pytest.importorskip("torch")
    x = torch.tensor([1, 2], device=executor)
    with FusionDefinition() as fd:
        old = fd.from_pytorch(x)
        new = fd.ops.mul(old, 1.5)
        fd.add_output(new, alias_input=old)
        fd.add_output(new)
    assert fd.execute([x])[0].tolist() == [1.5, 3] and x.tolist() == [1, 3]
