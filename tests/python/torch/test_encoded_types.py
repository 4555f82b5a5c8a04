"""Complex, unsigned and e8m0 tensors under torch.compile."""

import itertools

import pytest
import torch
from backend_support import check_calls, compiled, counting

from definition_cases import INF, NAN

each_complex = pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])


def rope(x, turns):
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns[:, None]).flatten(3).to(x.dtype)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_rotary_embedding_is_one_kernel_each_way(kernel_executor, dynamic):
    def calls():
        x = torch.randn(2, 5, 3, 16, dtype=torch.bfloat16, requires_grad=True)
        return [(x, torch.polar(torch.ones(5, 8), torch.randn(5, 8)))]

    assert check_calls(rope, calls, kernel_executor, dynamic=dynamic)["launches"] == 2


PROGRAMS = {
    "arithmetic": lambda z, x: (z * x - 1j) / (z.conj() + 3) + torch.add(z, x, alpha=2j),
    "functions": lambda z, x: (z.exp() + z.sin() * z.cos() - z.tanh(), z.log() * z.sqrt(), z.abs()),
    "parts": lambda z, x: torch.complex(z.imag * x, z.real) + torch.polar(x, z.real),
    "reductions": lambda z, x: (z.sum(0), z.mean(), (z * x).sum(1, keepdim=True)),
    "movement": lambda z, x: torch.cat([z.T.flip(0), x.T])[1:] * 2,
    "phases": lambda z, x: (z.sgn() + (z * 0).sgn(), z.angle(), z**2 - z**3, 1 - z + torch.ones_like(z)),
    "comparisons": lambda z, x: (z == z.real + z.imag * 1j, z != 0, x == z.real + 0j),
    "updates": lambda z, x: (z.mul_(x).add_(1j), z[1].copy_(x[0]), torch.view_as_real(z)[2].neg_().sum()),
    "choice": lambda z, x: torch.where(x > 0, z, x).to(torch.complex128),
}


@each_complex
@pytest.mark.parametrize("name", PROGRAMS)
def test_program_has_no_fallback(executor, name, dtype):
    def calls():
        return [(torch.randn(4, 6, dtype=dtype), torch.randn(4, 6, dtype=dtype.to_real()))]

    check_calls(PROGRAMS[name], calls, executor)


@each_complex
def test_gradients(quick_executor, dtype):
    def calls():
        return [tuple(torch.randn(4, 6, dtype=dtype, requires_grad=True) for _ in range(2))]

    check_calls(lambda a, b: (a * b.conj()).sum(0) + a.exp().abs(), calls, quick_executor)


@each_complex
@pytest.mark.parametrize("name", "abs neg exp log sqrt rsqrt reciprocal sin cos tanh".split())
def test_special_values_are_finite_where_eager_modes_are(quick_executor, name, dtype):
    numbers = [0.0, -0.0, 1.0, -2.5, INF, -INF, NAN]
    z = torch.tensor([complex(*pair) for pair in itertools.product(numbers, numbers)], dtype=dtype)
    function, z = getattr(torch, name), z.to(quick_executor)
    found, expected = compiled(lambda z: function(z))(z), function(z)
    assert torch.equal(found.isfinite(), expected.isfinite())
    torch.testing.assert_close(found[found.isfinite()], expected[found.isfinite()])


def test_views_that_leave_the_graph_share_memory(executor):
    def function(z):
        twice = z * 2
        return twice, torch.view_as_real(twice), twice.conj(), z[1:]

    check_calls(function, lambda: [(torch.randn(6, dtype=torch.complex64),)], executor)


def test_libraries_take_and_give_complex_tensors(executor):
    def function(x, z):
        return torch.fft.irfft(torch.fft.rfft(x * 2) * z.conj() + 1) + x

    def calls():
        return [(torch.randn(3, 8), torch.randn(5, dtype=torch.complex64))]

    check_calls(function, calls, executor, ["aten._fft_r2c.default", "aten._fft_c2r.default"])


def test_lazily_conjugated_inputs_and_real_results(executor):
    def function(z, x):
        return z * 2 + 1, x == 1j, z.clone().to(torch.bool)

    z, x = torch.randn(5, dtype=torch.complex64, device=executor).conj(), torch.zeros(5, device=executor)
    torch.testing.assert_close(compiled(function)(z, x), function(z, x))


def test_e8m0_scales(executor):
    def function(codes, x):
        rounded = x.to(torch.float8_e8m0fnu)
        return codes.view(torch.float8_e8m0fnu).float() * 2, rounded.view(torch.uint8) + 0

    def calls():
        x = torch.tensor([1, 1.25, 1.5, 1.75, -1.6])[:, None] * 2.0 ** torch.arange(-130, 129).double()
        return [(torch.arange(256).to(torch.uint8), torch.cat([x.flatten().float(), torch.tensor([0, NAN])]))]

    check_calls(function, calls, executor)


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64])
def test_unsigned_tensors_are_moved_and_cast(executor, dtype):
    x = torch.tensor([[0, 1, 5], [-1, -2, 2**15]], device=executor).to(dtype)

    def function(x):
        return x.T.double() * 2, (x[0].long() + 1).to(dtype)

    with counting() as growth:
        found = compiled(function)(x)
    assert [y.tolist() for y in found] == [y.tolist() for y in function(x)] and not growth["fallbacks"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_the_gradient_of_arithmetic_with_a_complex_number(kernel_executor, dtype):
    def function(x):
        return (x * 2j).imag, (x / (1 + 2j)).real

    check_calls(function, lambda: [(torch.arange(6.0).to(dtype).requires_grad_(),)], kernel_executor)


def test_angles_of_a_permuted_tensor_are_row_major(cpu_executor):
    def calls():
        return [(torch.randn(3, 4, dtype=torch.complex64).t().requires_grad_(),)]

    check_calls(lambda z: (z.angle() + 1, z.abs()), calls, cpu_executor)
