"""Each array function against NumPy or PyTorch."""

import inspect
import itertools
import operator

import numpy as np
import pytest

import fusewright as fw
from fusewright._fuse import elementwise

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("evaluator")

DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64]
DTYPES += [torch.float16, torch.bfloat16, torch.float32, torch.float64]
TORCH_NAMES = {"bitwise_invert": "bitwise_not", "equal": "eq"}
ELEMENTWISE = [
    name
    for name, function in vars(elementwise).items()
    if getattr(fw, name, None) is function
    and name not in ("astype", "clip", "where")
    and inspect.isfunction(function)
]


def sample(shape, dtype, seed=0):
    values = torch.rand(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    return (values > 0.5) if dtype == torch.bool else (values * 5 + 1).to(dtype)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_function_agrees_with_pytorch(name):
    ours = getattr(fw, name)
    theirs = getattr(torch, TORCH_NAMES.get(name, name), None) or getattr(torch.nn.functional, name)
    arity = sum(p.kind is p.POSITIONAL_ONLY for p in inspect.signature(ours).parameters.values())
    compared = 0
    for dtype in (torch.bool, torch.int32, torch.bfloat16, torch.float32, torch.float64):
        inputs = [sample((3, 4)[k:], dtype, k) for k in range(arity)]
        inputs[0] = inputs[0] / 2 - 1.5 if dtype.is_floating_point else inputs[0]
        try:
            expected = theirs(*inputs)
        except (RuntimeError, NotImplementedError):
            continue
        if (name, dtype) not in (("nextafter", torch.bfloat16), ("square", torch.bool)):
            torch.testing.assert_close(fw.fuse(ours)(*inputs), expected, equal_nan=True)
            compared += 1
    assert compared > 0


@pytest.mark.parametrize("op", [operator.add, operator.truediv, operator.lt])
def test_types_mix_as_in_pytorch(op):
    fused = fw.fuse(op)
    operands = [sample(shape, dtype) for dtype in DTYPES for shape in ((2,), ())] + [True, 3, 2.5]
    for a, b in itertools.product(operands, repeat=2):
        if torch.is_tensor(a) or torch.is_tensor(b):
            got, expected = fused(a, b), op(a, b)
            assert got.dtype == expected.dtype, (a, b)
            torch.testing.assert_close(got, expected, msg=f"{a!r}, {b!r}")


@pytest.mark.parametrize(
    "name", "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift le gt ge eq ne".split()
)
def test_operator_takes_a_number_on_either_side(name):
    op, x = getattr(operator, name), torch.tensor([1, 2, 5], dtype=torch.int32)
    got = fw.fuse(lambda x: (op(x, 2), op(3, x), op(x, x), op(np.int64(3), x)))(x)
    torch.testing.assert_close(got, (op(x, 2), op(3, x), op(x, x), op(3, x)))


def test_narrow_floats_round_after_each_operation_and_numbers_do_not():
    x = sample((64,), torch.bfloat16)
    got = fw.fuse(lambda x, scale: (x * scale * x - x) / 3.3)(x, 1.003)
    assert torch.equal(got, (((x.float() * 1.003).bfloat16() * x - x).float() / 3.3).bfloat16())


def test_numbers_outside_a_small_type_do_not_wrap_in_tests_and_bounds():
    x = np.array([0, 44, 255], np.uint8)
    below, clipped = fw.fuse(lambda x: (x < 300, x.clip(-1, 300)))(x)
    assert below.all()
    np.testing.assert_array_equal(clipped, x, strict=True)


# The same text runs on NumPy and, traced, on Fusewright. x has shape (a, b, c), and i holds small indices.
EXPRESSIONS = """
x.sum(); x.sum(axis=-1, keepdims=True); x.sum(axis=(0, 2)); x.sum(axis=()); x.prod(axis=0); x.mean(axis=1)
x.max(axis=0); x.min(); x.argmax(); x.argmin(axis=1, keepdims=True); (x > 0).any(axis=0); (x > -1).all()
x.var(axis=1); xp.std(x, axis=-1, correction=1); x.std(); xp.count_nonzero(x > 0, axis=0); i.sum()
(x > 0).sum(); xp.vecdot(x, x); xp.cumulative_sum(x, axis=1, include_initial=True); xp.cumulative_sum(i)
xp.cumulative_prod(x, axis=0, include_initial=True); xp.diff(x, n=2); xp.diff(x > 0, axis=0); x[1]; x[-1]
x[:, 1:]; x[..., ::2]; x[::-1, None, -2:0:-1]; x[0, 1, 2]; x[None, ..., None]; x[5:2]; x[...]; x[i]; x[:, i]
x[i, i]; x[i[:, None], :, i]; x[..., i[None]]; x[None, i, 1:]; x[:, i[0]]; xp.take(x, i, axis=2)
xp.take(x, i); xp.take_along_axis(x, x.argmax(axis=1, keepdims=True), axis=1)
xp.take_along_axis(x, i[None, None], axis=-1); xp.take_along_axis(x[:1], i[:, None, None], axis=1)
x.reshape(-1); x.reshape((2, -1)); xp.reshape(x, (x.shape[0], -1)); x.T; x.mT; xp.permute_dims(x, (1, 2, 0))
xp.moveaxis(x, 0, -1); xp.expand_dims(x, axis=(0, -1)); xp.squeeze(x[:1], axis=0); x[:1, :1].squeeze()
xp.broadcast_to(x[0, 0, :1], (2, 3)); xp.broadcast_arrays(x, x[0])[1]; xp.flip(x); xp.flip(x, axis=1)
xp.concat([x, x * 2], axis=1); xp.concat([x, i], axis=None); xp.stack([x, -x], axis=-1)
xp.unstack(x, axis=1)[2]; xp.roll(x, 1); xp.roll(x, (1, -7), axis=(0, 2)); xp.roll(x, 0, axis=0)
xp.repeat(x, 2, axis=1); xp.repeat(i, 3); xp.tile(i, (2, 3)); xp.tile(x, 2); xp.tril(x); xp.triu(x, k=1)
xp.where(x > 0, x, 0); x.clip(-0.5, x[0]); xp.zeros_like(x); xp.ones_like(i); xp.full_like(x, 2.5)
xp.full((2, 3), 7); xp.arange(x.shape[0]); xp.arange(9, 0, -2); xp.ones((2,), dtype=xp.int8)
xp.zeros(3, dtype=x.dtype); xp.arange(0, 1, 0.3, dtype=xp.float64); x.astype(xp.int32)
xp.linspace(0, 1, 5, dtype=xp.float64); xp.asarray(0.1, dtype=xp.float64) * x
xp.sign(xp.where(x > 0, x, xp.nan)); x * xp.finfo(x.dtype).eps; i * 0 + xp.iinfo(xp.int8).min
sum(row for row in x) / len(x); +x; abs(-x); ~i; x * x.size; np.exp(x) + np.sum(x, axis=0)
np.var(x, axis=0, ddof=1); np.concatenate([x, x]); np.where(x > 0, np.float64(2) * x, 1)
"""


@pytest.mark.skipif(not hasattr(np, "unstack"), reason="needs NumPy 2.1, which has the standard's names")
@pytest.mark.parametrize(
    "text", [text for line in EXPRESSIONS.strip().splitlines() for text in line.split("; ")]
)
def test_expression_agrees_with_numpy_for_each_shape(text):
    function = eval(f"lambda xp, x, i: {text}")
    fused, generator = fw.fuse(function), np.random.default_rng(0)
    for shape, indices in (((3, 4, 5), [2, 0, -1]), ((4, 6, 3), [1, -2, 0, 0])):
        x, i = generator.standard_normal(shape), np.array(indices)
        got, expected = fused(fw, x, i), np.asarray(function(np, x, i))
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(got, expected, rtol=1e-12, atol=1e-15)
        assert fw.fuse(lambda x, i: (function(fw, x, i).shape, -x))(x, i)[0] == expected.shape


F = torch.nn.functional
BEYOND_THE_STANDARD = [
    (lambda x, w: fw.softmax(x, 0), lambda x, w: x.softmax(0)),
    (lambda x, w: fw.log_softmax(x), lambda x, w: x.log_softmax(-1)),
    (lambda x, w: fw.logsumexp(x, axis=1, keepdims=True), lambda x, w: x.logsumexp(1, keepdim=True)),
    (lambda x, w: fw.layer_norm(x, w, w, eps=0.1), lambda x, w: F.layer_norm(x, (8,), w, w, 0.1)),
    (lambda x, w: fw.rms_norm(x, w, eps=0.1), lambda x, w: F.rms_norm(x, (8,), w, 0.1)),
    (lambda x, w: fw.gelu(x, approximate="tanh"), lambda x, w: F.gelu(x, approximate="tanh")),
    (lambda x, w: fw.where(x > 3, 1.0, 0), lambda x, w: torch.where(x > 3, 1.0, 0)),
    (lambda x, w: x.var(axis=0, correction=1), lambda x, w: x.var(0)),
    (lambda x, w: x.sqrt().pow(2).add(w).sigmoid(),) * 2,
    (lambda x, w: F.silu(x) * torch.sum(torch.exp(-x), dim=0, keepdim=True),) * 2,
    (lambda x, w: torch.ops.aten.mul(x, w),) * 2,
    (lambda x, w: F.softmax(torch.cat([x, torch.clamp(x, max=3)], dim=1), dim=0),) * 2,
]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
@pytest.mark.parametrize(("ours", "theirs"), BEYOND_THE_STANDARD)
def test_function_agrees_with_pytorch(ours, theirs, dtype):
    x, w = sample((5, 8), dtype), sample((8,), dtype, 1)
    torch.testing.assert_close(fw.fuse(ours)(x, w), theirs(x, w))


def test_limits_agree_with_pytorch():
    for dtype in [*DTYPES[1:], torch.float8_e4m3fn, torch.float8_e5m2]:
        ours, theirs = (module.finfo if dtype.is_floating_point else module.iinfo for module in (fw, torch))
        assert ours(dtype)._asdict() == {
            field: getattr(theirs(dtype), field) for field in ours(dtype)._fields
        }


def test_a_type_equals_every_library_s():
    assert fw.float32 == torch.float32 and fw.float32 == np.float32 and fw.float32 == np.dtype("float32")
    assert fw.float32 == fw.DataType.Float and fw.bool == np.bool_ and fw.int64 == "int64"
    assert fw.float32 != torch.float16


@pytest.mark.parametrize(
    "function",
    [
        lambda x: fw.maximum(x, -1),
        lambda x: x % 256,
        lambda x: x // 300,
        lambda x: x >> 256,
        lambda x: fw.where(x > 0, x, 300),
        lambda x: fw.full_like(x, 300),
        lambda x: x.clip(300, 400),
        lambda x: x.copy().__setitem__(0, -1),
    ],
)
def test_an_int_is_refused_where_wrapping_it_would_change_the_result(function):
    with pytest.raises(OverflowError, match="must fit uint8"):
        fw.fuse(function)(np.arange(3, dtype=np.uint8))


def test_an_int_beyond_an_array_s_type_is_taken_where_that_is_harmless(evaluator):
    fused = fw.fuse(lambda x: (x + -1, x & ~1, x.clip(300.5, 400), x.clip(np.int64(-1), np.int64(300))))
    results = [result.tolist() for result in fused(np.arange(3, dtype=np.uint8))]
    assert results == [[255, 0, 1], [0, 0, 2], [300.5] * 3, [0, 1, 2]]


def test_only_an_index_that_numpy_and_pytorch_read_differently_is_refused(evaluator):
    x, picks = np.arange(24.0).reshape(2, 3, 4), np.array([1, 0])
    with pytest.raises(TypeError, match="order the axes differently"):
        fw.fuse(lambda x, i: x[0, :, i])(x, picks)
    for function in (lambda x, i: x[i, :, 0], lambda x, i: x[:, 0, i], lambda x, i: x[0, :, i[0]]):
        np.testing.assert_array_equal(fw.fuse(function)(x, picks), function(x, picks), strict=True)


def test_pytorch_s_functions_keep_their_meaning_where_the_standard_has_another(evaluator):
    def function(x):
        y = x * 2
        flipped = torch.flip(y, [0])
        y += 1
        return flipped, torch.sum(x[:2], dim=()), torch.amax(x[:2], []), torch.sign(x)

    x = torch.tensor([1.0, -3.0, fw.nan])
    torch.testing.assert_close(fw.fuse(function)(x), function(x), equal_nan=True)
