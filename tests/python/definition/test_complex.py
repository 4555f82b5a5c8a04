"""The encoded types in the definition API: complex, wide unsigned and Float8_e8m0fnu."""

import itertools
import math
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from definition_cases import INF, NAN, Cases, assert_same, datatype, sample
from fusewright import DataType, FusionDefinition

COMPLEX = [torch.complex64, torch.complex128]
FUNCTIONS = """acos acosh asin asinh atan atanh cos cosh sin sinh tan tanh exp exp2 expm1 log log10 log1p log2
    reciprocal rsqrt sqrt sigmoid neg abs real imag isfinite isinf isnan isreal logical_not""".split()


def complex_sample(*shape, dtype=torch.complex64):
    return torch.view_as_complex(sample(*shape, 2, dtype=torch.float64)).to(dtype)


def grid(values, dtype):
    return torch.tensor([complex(*pair) for pair in itertools.product(values, values)], dtype=dtype)


def run(build, *inputs):
    with FusionDefinition() as fd:
        for output in build(fd.ops, *map(fd.from_pytorch, inputs)):
            fd.add_output(output)
    return fd.execute(inputs)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_functions_are_accurate_and_keep_their_cuts(quick_executor, dtype):
    magnitudes = [0.0, 1e-12, 1e-3, 0.4, 0.9, 1.1, 2.5, 9, 30, 80]
    z = grid([*magnitudes, *(-x for x in magnitudes)], dtype)
    z = z[z != 0]
    outputs = run(lambda ops, x: [getattr(ops, name)(x) for name in FUNCTIONS], z.to(quick_executor))
    wide, eps = z.numpy().astype(np.clongdouble), torch.finfo(dtype).eps
    for name, output in zip(FUNCTIONS, outputs, strict=True):
        assert output.dtype == getattr(torch, name)(z).dtype, name
        special = {
            "rsqrt": lambda w: 1 / np.sqrt(w),
            "sigmoid": lambda w: 1 / (1 + np.exp(-w)),
            "neg": np.negative,
            "log1p": lambda _: torch.log1p(z.cdouble()).numpy(),
        }
        expected = (special.get(name) or getattr(np, re.sub("^a(?=cos|sin|tan)", "arc", name)))(wide)
        if output.dtype == torch.bool:
            assert (output.cpu().numpy() == expected).all(), name
        else:
            allowed = (64 if name == "exp2" else 8) * eps  # its angle of 55 is a rounded product
            np.testing.assert_allclose(output.cpu().numpy(), expected, rtol=allowed, atol=0, err_msg=name)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_special_values(quick_executor, dtype):
    z = grid([0.0, -0.0, 1.0, -1.0, INF, -INF, NAN], dtype)
    names = "sqrt exp log abs isfinite isinf isnan isreal sinh cosh tanh atanh acos asin acosh".split()
    with np.errstate(all="ignore"):
        for name, output in zip(
            names, run(lambda o, x: [getattr(o, n)(x) for n in names], z.to(quick_executor)), strict=True
        ):
            expected = getattr(np, re.sub("^a(?=cos|sin|tan)", "arc", name))(z.numpy())
            found = output.cpu().numpy()
            # C99 leaves a sign open in some results that have NaN, or are of an infinite angle.
            settled = ~np.isnan(expected) & ~np.isnan(z.numpy())
            for part in (np.real, np.imag):
                np.testing.assert_allclose(part(found)[settled], part(expected)[settled], 1e-6, err_msg=name)
            assert not np.isfinite(found[np.isnan(expected)]).any(), name


@pytest.mark.parametrize("dtype", COMPLEX)
def test_arithmetic(executor, dtype):
    c = Cases(executor)
    a, b, r = complex_sample(4, 6, dtype=dtype), complex_sample(6, dtype=dtype), sample(4, 1)
    x, y, real, s = c.tensor(a), c.tensor(b), c.tensor(r), c.scalar(2 - 1j, DataType.ComplexDouble)
    c.expect((x + y) * s - real / y, (a + b) * (2 - 1j) - r / b)
    c.expect(x**2 + y**real + 1j, a**2 + b**r + 1j)
    c.expect(c.ops.where(c.ops.ne(x, y) & (real > 0), x, 0.5), torch.where(r > 0, a, 0.5))
    c.expect(c.ops.lerp(x, y, 0.7j), a + 0.7j * (b - a))
    c.expect(c.ops.addcmul(x, y, real, s), a + b * r * (2 - 1j))
    c.expect(c.ops.sign(c.ops.silu(y)), torch.sgn(b * b.sigmoid()))
    c.expect(c.ops.complex(real, c.ops.cast(c.ops.imag(y), DataType.Float)), torch.complex(r, b.imag.float()))
    c.check()
    c.fd.validate(c.inputs)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_reductions_and_scans(executor, dtype):
    c = Cases(executor)
    a, turns = complex_sample(5, 7, dtype=dtype), torch.tensor([1j, -2, -1j, 1j, 3j], dtype=dtype)
    x, y = c.tensor(a), c.tensor(turns)
    c.expect(c.ops.sum(x, 1), a.sum(1))
    c.expect(c.ops.prod(x, 0, True), a.prod(0, True))
    c.expect(c.ops.cumsum(x, 1, 1j), a.cumsum(1) + 1j)
    c.expect(c.ops.cumprod(y, 0, 2), turns.cumprod(0) * 2)
    for result, expected in zip(c.ops.var_mean(x, [1]), torch.var_mean(a, 1), strict=True):
        c.expect(result, expected)
    c.check()
    assert torch.equal(c.fd.execute(c.inputs)[3].cpu(), turns.cumprod(0) * 2)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_movement(quick_executor, dtype):
    c = Cases(quick_executor)
    a, rows = complex_sample(6, 4, dtype=dtype).T[:, 1::2], torch.tensor([[2, 0, 1]])
    x, i, ops, kind = c.tensor(a), c.tensor(rows), c.ops, datatype(dtype)
    c.expect(ops.reshape(ops.permute(x, [1, 0]), [x.size(0), -1]), a.T.reshape(4, -1))
    c.expect(ops.cat([ops.pad(x, [0, 0, 1, 0], 1j), x]), torch.cat([a.new_full((1, 3), 1j), a, a]))
    c.expect(ops.scatter(x, i, ops.gather(x, i, 1), 0), a.scatter(0, rows, a.gather(1, rows)))
    c.expect(ops.embedding_fwd(i, ops.triu(x)), a.triu()[rows])
    c.expect(ops.slice(ops.segment_set(x), [0, 1], [0, 2]), a[:0, 1:2])
    c.expect(ops.full([], 2j, kind), torch.tensor(2j, dtype=dtype))
    c.expect(ops.iota(3, 1j, 2, kind), (torch.arange(3) * 2 + 1j).to(dtype))
    c.expect(ops.linear(x, x, ops.select(x, 0, 1)), F.linear(a, a, a[:, 0]))
    c.expect(ops.sum(i, dtype=kind), rows.sum().to(dtype))
    c.expect(ops.welford(x, [0])[1], a.var(0, correction=0) * 4)
    c.expect(ops.any(x, 0), a.any(0))
    c.check()


@pytest.mark.parametrize("dtype", COMPLEX)
def test_layouts_aliases_and_host_scalars(executor, dtype):
    a, b = complex_sample(3, 4, dtype=dtype), complex_sample(4, dtype=dtype)
    inputs = [torch.tensor(1 + 2j, dtype=dtype), a.to(executor, copy=True), b.to(executor).conj()]
    with FusionDefinition() as fd:
        point, x, y = map(fd.from_pytorch, inputs)
        fd.add_output(x * point + y, x)
        fd.add_output(fd.ops.stride_order(x, [0, 1]))
        fd.add_output(x, [0, -1])
    for output in fd.validate(inputs):
        assert output.stride() == (1, 3) and torch.equal(output.cpu(), a)
    assert_same(inputs[1], a * (1 + 2j) + b.conj())
    for position, wrong, error, message in [
        (2, inputs[2].real, TypeError, "input 2 must have dtype complex"),
        (2, inputs[1], ValueError, "input 2 must have rank 1"),
        (1, inputs[1].conj(), ValueError, "input 1 is overwritten"),
        (0, 1j, TypeError, "input 0 must be a PyTorch tensor"),
    ]:
        with pytest.raises(error, match=message):
            fd.execute([*inputs[:position], wrong, *inputs[position + 1 :]])


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128, np.uint64])
def test_numpy_arrays(cpu_executor, dtype):
    a = (np.arange(12).reshape(3, 4) * (1 if dtype is np.uint64 else 1 + 2j)).astype(dtype).T[::-1]
    square, total = run(lambda ops, x, y: [x * x, ops.sum(x) + y], a, a[0, 1])
    assert square.dtype == total.dtype == dtype and total.shape == ()
    assert (square == a * a).all() and total == a.sum() + a[0, 1]


@pytest.mark.parametrize(
    ("tensor", "other", "expected"),
    [
        (DataType.Double, ([-1], DataType.ComplexFloat), DataType.ComplexDouble),
        (DataType.Half, 1j, DataType.ComplexFloat),
        (DataType.Int, 1j, DataType.ComplexDouble),
        (DataType.ComplexFloat, ([], DataType.ComplexDouble), DataType.ComplexFloat),
        (DataType.ComplexFloat, 1.5, DataType.ComplexFloat),
        (DataType.UInt64, ([-1], DataType.Int), DataType.UInt64),
        (DataType.Int32, ([], DataType.UInt64), DataType.Int32),
        (DataType.UInt64, 1.5, DataType.Double),
        (DataType.Float8_e8m0fnu, 1.5, DataType.Float),
    ],
)
def test_promotion(tensor, other, expected):
    fd = FusionDefinition()
    second = fd.define_tensor(other[0], dtype=other[1]) if isinstance(other, tuple) else other
    assert (fd.define_tensor([-1], dtype=tensor) + second).dtype() is expected


def test_what_complex_values_refuse():
    fd = FusionDefinition()
    z, x = fd.define_tensor([-1], dtype=DataType.ComplexFloat), fd.define_tensor([-1])
    with pytest.warns(UserWarning, match="discards the imaginary part") as caught:
        assert fd.ops.cast(z, DataType.Half).dtype() is DataType.Half
    assert caught[0].filename == __file__
    before = repr(fd)
    for define, message in [
        (lambda: z < z, "lt: the operands must be real"),
        (lambda: fd.ops.max(z), "max: arg must be real"),
        (lambda: fd.ops.softmax(z), "softmax: arg must be real"),
        (lambda: fd.ops.pad(x, [1, 1], 1j), "pad: value must be real"),
        (lambda: fd.ops.cat([z, x]), "cat: tensor 1 must have dtype complex64"),
        (lambda: fd.ops.complex(x, 1.0), "complex: imag must be of real's dtype"),
        (lambda: fd.ops.rand_like(z), "rand_like: the dtype must be floating"),
    ]:
        with pytest.raises(TypeError, match=message):
            define()
    assert repr(fd) == before


@pytest.mark.parametrize("dtype", COMPLEX)
def test_a_product_is_one_kernel_of_vectors(dtype):
    a = torch.empty(4096, 1024, dtype=dtype, device="meta")
    with FusionDefinition() as fd:
        fd.add_output(fd.from_pytorch(a) * fd.from_pytorch(a))
    (kernel,) = fd.plan([a, torch.empty_like(a)]).kernels
    accesses = re.findall(r"\b(?:ld|st)\.global\S*", kernel.compile().ptx)
    wide = [access for access in accesses if re.search(r"\.v(4\..32|2\..64)", access)]
    assert any(access.startswith("st") for access in wide)
    assert wide == accesses


def test_unsigned_integers(executor):
    numbers = [0, 1, 6, 2**63 - 1, 2**63, 2**63 + 1025, 2**64 - 2, 2**64 - 1]
    pairs = list(itertools.product(numbers, numbers))
    a, b = (torch.tensor(column, dtype=torch.uint64) for column in zip(*pairs, strict=True))
    c = Cases(executor)
    x, y, ops = c.tensor(a), c.tensor(b), c.ops
    for result, rule in [
        (x * y - c.scalar(2**64 - 3, DataType.UInt64), lambda p, q: (p * q + 3) % 2**64),
        (x / y, lambda p, q: q and p // q),
        (x % y, lambda p, q: q and p % q),
        (ops.pow(x, y), lambda p, q: pow(p, q, 2**64)),
        (ops.gcd(x, y), math.gcd),
        (ops.maximum(x >> 1, y), lambda p, q: max(p >> 1, q)),
        (ops.clamp(x, 2, c.fd.define_scalar(2**63, DataType.UInt64)), lambda p, _: min(max(p, 2), 2**63)),
        (ops.cast(ops.cast(x >> 11 << 11, DataType.Double), DataType.UInt64), lambda p, _: p >> 11 << 11),
    ]:
        c.expect(result, torch.tensor([rule(*pair) for pair in pairs], dtype=torch.uint64))
    c.expect(x < y, torch.tensor([p < q for p, q in pairs]))
    c.expect(ops.max(x), torch.tensor(2**64 - 1, dtype=torch.uint64))
    c.expect(ops.sqrt(x), a.float().sqrt())
    c.check()
    assert torch.equal(run(lambda o, v: [o.cast(v, DataType.Double)], a.to(executor))[0].cpu(), a.double())


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32])
def test_narrower_unsigned_integers_wrap_as_numpy_does(executor, dtype):
    top = np.iinfo(dtype).max
    numbers = np.array([0, 1, 6, top // 2, top // 2 + 1, top - 1, top], dtype)
    a, b = (column.ravel() for column in np.meshgrid(numbers, numbers[1:]))
    places = np.arange(a.size) % 5

    def build(ops, x, y, at):
        start = ops.full([5], 1, x.dtype())
        return [
            *(
                x * y + 3,
                x - y,
                x / y,
                x % y,
                -x,
                ~x,
                x >> 1,
                x << 3,
                x < y,
                ops.maximum(x, y),
                ops.pow(x, 3),
            ),
            *(ops.cast(x, DataType.Double), ops.cast(ops.cast(x, DataType.Double), x.dtype())),
            *(x + ops.cast(y, DataType.Int16), ops.sum(x), ops.min(y), ops.argmax(x), ops.cummax(x, 0)),
            ops.index_put_accumulate(start, at, x),
        ]

    scattered = np.ones(5, dtype)
    np.add.at(scattered, places, a)
    expected = [
        *(a * b + 3, a - b, a // b, a % b, -a, ~a, a >> 1, a << 3, a < b, np.maximum(a, b), a**3),
        *(a.astype(np.float64), a),
        *(a + b.astype(np.int16), a.sum(dtype=np.int64), b.min(), a.argmax(), np.maximum.accumulate(a)),
        scattered,
    ]
    outputs = run(build, *(torch.from_numpy(x).to(executor) for x in (a, b, places)))
    for output, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_array_equal(output.cpu().numpy(), wanted, strict=True)


def test_negative_numbers_do_not_wrap_into_uint64(cpu_executor):
    a = torch.tensor([0, 3, 2**63, 2**64 - 1], dtype=torch.uint64)
    clamped, unchanged = run(lambda o, x: [o.clamp(x, -1, 5), o.clamp(x, -1.0, 1e30)], a)
    assert clamped.tolist() == [0, 3, 5, 5] and unchanged.tolist() == a.tolist()
    with pytest.raises(IndexError, match="out of range"):
        run(lambda o, *x: [o.index_put_accumulate(*x)], torch.zeros(4), a[3:], torch.ones(1))


@pytest.mark.parametrize("dtype", COMPLEX)
def test_functions_do_not_overflow_early(quick_executor, dtype):
    huge, tiny = torch.finfo(dtype).max * 0.9, torch.finfo(dtype).tiny
    z = torch.tensor(
        [complex(huge, huge), complex(-huge, huge), complex(1, tiny), complex(-1, -tiny)], dtype=dtype
    )
    wide = z.numpy().astype(np.clongdouble)
    found = run(lambda o, x: [o.sqrt(x), o.log(x), o.atanh(x)], z.to(quick_executor))
    for output, expected in zip(found, [np.sqrt(wide), np.log(wide), np.arctanh(wide)], strict=True):
        np.testing.assert_allclose(output.cpu().numpy(), expected, rtol=8 * torch.finfo(dtype).eps)


def test_uint64_orders_as_unsigned(quick_executor):
    a = torch.tensor([5, 2**64 - 1, 2**63, 0], dtype=torch.uint64).to(quick_executor)
    found = run(lambda o, x: [o.argmax(x), o.cummax(x, 0), *o.topk(x, 2, sorted=True), o.argsort(x, 0)], a)
    top = 2**64 - 1
    assert [x.tolist() for x in found] == [1, [5, top, top, top], [top, 2**63], [1, 2], [3, 0, 2, 1]]


@pytest.mark.parametrize("dtype", [*COMPLEX, torch.uint64])
def test_an_output_that_is_a_view_shares_its_inputs_memory(executor, dtype):
    a = torch.arange(12).reshape(3, 4).to(dtype).to(executor)
    (view,) = run(lambda ops, x: [ops.permute(x, [1, 0])], a)
    assert view.data_ptr() == a.data_ptr() and view.tolist() == a.T.tolist()


def test_numbers_that_only_uint64_holds(executor):
    top = 2**64 - 1
    c = Cases(executor)
    x, ops = c.tensor(torch.tensor([1, top], dtype=torch.uint64)), c.ops
    for result, numbers in [
        (ops.full([2], top, DataType.UInt64), [top, top]),
        (ops.pad(x, [1, 0], 2**63), [2**63, 1, top]),
        (ops.clamp(x, 2, top - 1), [2, top - 1]),
        (ops.iota(2, top - 1, 1, DataType.UInt64), [top - 1, top]),
        (x + top, [0, top - 1]),
        (top - x, [top - 1, 0]),
        (x / 2**63, [0, 1]),
        (ops.minimum(x, np.uint64(2**63)), [1, 2**63]),
        (ops.where(x < top, 2**63, x), [2**63, top]),
        (x & ops.cast(top - 1, DataType.UInt64), [0, top - 1]),
    ]:
        c.expect(result, torch.tensor(numbers, dtype=torch.uint64))
    c.expect(ops.truediv(x, top), torch.tensor([2.0**-64, 1]))
    with pytest.raises(ValueError, match=f"add: argument 1 must fit uint64, but is {top + 1}"):
        x + (top + 1)
    with pytest.raises(ValueError, match="add: argument 1 must be an int that fits 64 bits"):
        ops.cast(x, DataType.Int) + top
    with pytest.raises(ValueError, match=f"full: fill_value must fit uint64, but is {top + 1}"):
        ops.full([2], top + 1, DataType.UInt64)
    c.check()


def test_powers_of_two(executor):
    every = torch.arange(256, dtype=torch.uint8).view(torch.float8_e8m0fnu)
    steps = torch.tensor([1, 1.25, 1.4999995, 1.5, 1.75, -1.6])[:, None]
    floats = torch.cat([(every.float() * steps).flatten(), torch.tensor([0, INF, 1e-45])])
    wide, rounded, largest = run(
        lambda ops, x, y: [x * 1.0, ops.cast(y, DataType.Float8_e8m0fnu), ops.max(ops.slice(x, [0], [200]))],
        every.to(executor),
        floats.to(executor),
    )
    torch.testing.assert_close(wide.cpu(), every.float(), rtol=0, atol=0, equal_nan=True)
    # PyTorch 2.11 rounds up from just above 2^-127; later releases round to the nearest, as here.
    expected = floats.to(every.dtype).view(torch.uint8).masked_fill(floats.abs() < 1.5 * 2.0**-127, 0)
    assert torch.equal(rounded.cpu().view(torch.uint8), expected)
    assert largest.dtype == every.dtype and largest.view(torch.uint8).item() == 199
