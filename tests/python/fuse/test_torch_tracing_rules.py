"""What PyTorch's tracing gets wrong is corrected under `fuse`, as it is under torch.compile."""

import math

import pytest

import fusewright as fw
from function_fuzzing.comparison import compare

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("cpu_executor")


def ramp(*shape):
    return torch.arange(1.0, math.prod(shape) + 1).view(shape)


def test_a_norm_over_one_element():
    assert compare(lambda x: (x.norm(dim=-1), x.norm(dim=-1).shape), lambda: [ramp(4, 1)]) == {}


@pytest.mark.parametrize(
    "write",
    [
        lambda x, out: torch.add(x, 1, out=out),
        lambda x, out: torch.cummax(x, 0, out=(out, torch.empty_like(out, dtype=torch.int64))).values,
    ],
)
def test_an_out_argument_keeps_its_strides(write):
    def function(x):
        return write(x, out := torch.empty(5, 4).t()) is out, out + 1

    assert compare(function, lambda: [ramp(4, 5)]) == {}
    assert fw.fuse(function)(ramp(4, 5))[1].stride() == (1, 4)


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@pytest.mark.parametrize("make", [lambda: torch.empty(0), lambda: torch.empty(4, 2).t()])
def test_an_out_argument_that_is_resized(make):
    def function(x, out):
        return torch.add(x, 1, out=out).shape, torch.neg(x, out=make()).shape

    compare(function, lambda: [ramp(4), make()])


@pytest.mark.parametrize(
    "function",
    [lambda x: x.unsqueeze_(0).unbind(0)[0], lambda x: x.add_(1).t_(), lambda x: x.unsqueeze_(0).mul_(2)],
)
def test_an_argument_that_is_reshaped_in_place(function):
    def arguments():
        return [(base := ramp(3, 8))[1:, :4], base.numpy()]

    fused = fw.fuse(function)
    compare(lambda x, _: function(x), arguments, lambda x, _: fused(x))


def test_an_updated_argument_with_gaps_takes_new_sizes():
    def function(x):
        x[..., -1] = 0.5

    fused = fw.fuse(function)
    for rows, columns in [(2, 3), (3, 2), (4, 5)]:
        assert compare(function, lambda r=rows, c=columns: [ramp(r, 2 * c)[:, :c]], fused) == {}


def test_a_view_of_a_leaf_is_updated_as_integers():
    leaf = ramp(2, 2).requires_grad_()
    fw.fuse(lambda x: x.view(torch.int32).zero_().sum())(leaf[0])
    assert leaf.tolist() == [[0, 0], [3, 4]]


def list_update(x):
    window = x.as_strided((12,), (1,))
    torch._foreach_add_([window], 1)
    return window * 2


@pytest.mark.parametrize(
    "function",
    [lambda x: x.add_(1).as_strided((2, 2), (1, 4), 3) + 1, list_update],
)
def test_as_strided_on_an_updated_tensor(function):
    fused = fw.fuse(function)
    assert compare(function, lambda: [ramp(4, 6)], fused) == {}
    compare(function, lambda: [ramp(36)[2:26].view(4, 6)], fused)
    compare(function, lambda: [ramp(4, 9)[:, :6]], fused)


def test_updates_of_lazily_negated_and_conjugated_tensors():
    def function(z):
        return z.conj().mul_(1j) + 1

    z = ramp(2) * 1j
    assert fw.fuse(lambda x: x.add_(1) * 2)(z.conj().imag).tolist() == [0, -2] and z.tolist() == [0, 1j]
    compare(function, lambda: [ramp(2) * (1 + 2j)])


def transposed_in_place(wrap, x):
    return wrap(lambda x: (x * 1)[:].t_().mul_(2).cos())(x)[0]


def rows_of_one_tensor(wrap, x):
    base = x * 1
    return wrap(lambda row, rest: rest.mul_(2).sum() + row.sin().sum())(base[-1], base[:-1])


def results_that_share_memory(wrap, x):
    first, second = wrap(lambda y: ((z := y.t() * 2)[1:], z[:2].t()))(ramp(3, 3))
    first.mul_(x[0])
    return second + x[0, 0]


def update_with_gaps(wrap, x):
    base = x * 1
    wrap(lambda part: part.mul_(part.clone()))(base[:, ::2])
    return base


def after_an_update_of_a_list(wrap, x):
    def function(x, y):
        torch._foreach_add_([z := y * 2], 1)
        return x * z

    before = fw.stats()["fallbacks"]
    result = wrap(function)(x, ramp(3, 3))
    assert fw.stats()["fallbacks"] == before
    return result


@pytest.mark.parametrize(
    "program",
    [
        update_with_gaps,
        transposed_in_place,
        rows_of_one_tensor,
        results_that_share_memory,
        after_an_update_of_a_list,
    ],
)
def test_gradients(program):
    def gradient(wrap):
        x = ramp(3, 3).requires_grad_()
        return torch.autograd.grad(program(wrap, x).sum(), x)

    torch.testing.assert_close(gradient(fw.fuse), gradient(lambda plain: plain))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_a_bound_of_nan_or_beyond_the_type(dtype):
    def function(x, bound):
        return x.clamp(max=bound)

    fused = fw.fuse(function)
    for bound in (1.5, math.nan, 2.5):
        compare(function, lambda bound=bound: [ramp(3).to(dtype), bound], fused)
    masked = fw.fuse(lambda x, fill: x.masked_fill(x > 1, fill))
    assert masked(ramp(3).to(dtype), -2.0).tolist() == [1, -2, -2]
    with pytest.raises(RuntimeError, match="without overflow"):
        masked(ramp(3).to(dtype), torch.finfo(dtype).min * 2)


def test_an_argument_that_is_detached_in_place():
    y = ramp(3).requires_grad_() * 2
    assert fw.fuse(lambda y: y.detach_() + 1)(y).tolist() == [3, 5, 7] and not y.requires_grad


def test_a_condition_on_sizes_that_depend_on_data_holds_on_each_call():
    def function(x, least):
        return x[x > 0] + x[x > least]

    fused = fw.fuse(function)
    for least in (0.5, 2.5):  # equal sizes, and a broadcast
        compare(function, lambda least=least: [ramp(3), least], fused)
    with pytest.raises(RuntimeError, match="must match the size"):
        fused(ramp(3), 1.5)
