"""Mutation, views and strides."""

import operator

import pytest

torch = pytest.importorskip("torch")

from backend_support import check_calls, compiled, counting, whole
from torch.utils.checkpoint import checkpoint

import fusewright
from fusewright._torch.guards.lazy_signs import CONJUGATE_FALLBACK
from fusewright._torch.guards.leaf_views import LEAF_VIEW_FALLBACK
from fusewright._torch.guards.reshapes import BASE_FALLBACK, TRANSPOSE_FALLBACK
from fusewright._torch.guards.view_updates import VIEW_UPDATE_FALLBACK
from fusewright._torch.private.aot_tracing import OVERLAP_FALLBACK


def swap(x, y):
    old = x.clone()
    x.copy_(y)
    y.copy_(old)
    return x - y


def transpose_in_place(x, y):
    x.copy_(x.t().clone() + y)
    return y * 2


def shift_rows(x, y):
    x[1:] = x[:-1].clone()
    return x.sum(0) + y


def view_of_updated_input(x, y):
    part = x[1:, ::2]
    x.mul_(y)
    return part, x


def old_value_and_new(x, y):
    old = x * 1
    x.add_(y)
    return old, x + 0


def views_of_one_result(x, y):
    z = x + y
    return z, z.t(), z[2], z[1:, ::2], z.view(-1), *z.split(4), z[:, :1].expand(6, 6), z.unfold(0, 3, 1)


def views_of_inputs(x, y):
    return x.t(), y[1], x.diagonal(), x.view(2, 18) + 1


def copies_of_one_result(x, y):
    z = x * y
    return z, z.clone(), z.to(torch.float32, copy=True), z.t().contiguous().t(), torch.cat([z])


def update_through_views(x, y):
    x.diagonal().zero_()
    x[:, 0].add_(y[0])
    x.t()[2].fill_(7)
    return x * y


def strided_windows(x, y):
    z = (x + y).t()
    return z.as_strided((3, 4), (5, 2), 1) * 2, x.as_strided((2, 5), (3, 1)) + 1


def update_through_as_strided(x, y):
    z = x * 2
    z.as_strided((3, 2), (7, 2), 3).add_(y[:3, :2])
    return z, torch.as_strided_scatter(x, y, (6, 6), (1, 6))


def updates_of_an_expanded_row(x, y):
    rows = (x[0] + 1).expand(6, 6)
    return (
        rows.slice_scatter(y[:2], 0, 1, 3),
        rows.select_scatter(y[0], 1, 2),
        rows.diagonal_scatter(y[1]).t(),
    )


PROGRAMS = [
    updates_of_an_expanded_row,
    swap,
    transpose_in_place,
    shift_rows,
    view_of_updated_input,
    old_value_and_new,
    views_of_one_result,
    views_of_inputs,
    copies_of_one_result,
    update_through_views,
    strided_windows,
    update_through_as_strided,
]


@pytest.mark.parametrize("function", PROGRAMS)
def test_program(function, kernel_executor):
    check_calls(function, lambda: [(whole(6, 6), whole(6, 6))], kernel_executor)


@pytest.mark.parametrize("function", [views_of_one_result, copies_of_one_result, strided_windows])
def test_gradients(function, cpu_executor):
    check_calls(
        function, lambda: [(whole(6, 6).requires_grad_(), whole(6, 6).requires_grad_())], cpu_executor
    )


def test_a_view_of_a_leaf_is_updated_through_detach(cpu_executor):
    function, weight = compiled(lambda x: x.detach().add_(1) * x), torch.zeros(4, requires_grad=True)
    with counting() as growth:
        for part in ((weight * 1)[1:], weight[1:]):
            function(part).sum().backward()
    assert weight.tolist() == [0, 1, 1, 1] and weight.grad.tolist() == [0, 2, 2, 2]
    assert growth["fallbacks"] == {LEAF_VIEW_FALLBACK: 1}


@pytest.mark.parametrize("reentrant", [False, True])
def test_the_result_of_a_checkpoint_is_updated(cpu_executor, reentrant):
    def function(x):
        return checkpoint(lambda x: torch.dropout(x, 0.5, True).tanh(), x, use_reentrant=reentrant).add_(x)

    def run(wrap):
        torch.manual_seed(0)
        x = torch.linspace(-1, 1, 64, requires_grad=True)
        y = wrap(function)(x)
        y.sum().backward()
        return y, x.grad

    torch.testing.assert_close(run(lambda f: compiled(f, options={"fuse_random": False})), run(lambda f: f))


def test_an_update_of_a_saved_result_is_refused_only_by_the_backward_pass(cpu_executor):
    y = compiled(lambda x: x.exp().add_(1))(torch.zeros(2, requires_grad=True))
    assert y.tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize(
    "views",
    [
        lambda y: (y, y[:3].t()),
        lambda y: (y[1:], y[:3].t()),
        lambda y: (z := y * (1 + 2j), z.imag),
        lambda y: ((z := y * (1 + 2j))[1:].conj(), z.real),
        lambda y: (torch.view_as_complex((z := y.contiguous())[1:].view(-1, 2)), z),
    ],
)
def test_outputs_that_share_memory_share_their_history(quick_executor, views):
    def function(x):
        return views(x.t() * 2)

    def run(wrap):
        weight = torch.full((), 3.0, device=quick_executor, requires_grad=True)
        a, b = wrap(function)(torch.arange(24.0, device=quick_executor).view(4, 6))
        a.mul_(weight)
        (b.sum() + weight).backward()
        return b, weight.grad

    torch.testing.assert_close(run(compiled), run(lambda f: f))


def test_an_output_and_its_detached_twin_keep_their_own_gradients(quick_executor):
    def function(x):
        centred = x - x.mean()
        return centred.detach().mul_(x), centred

    x = torch.tensor([1.0, 2.0, 6.0], device=quick_executor, requires_grad=True)
    compiled(function)(x * 1)[0].sum().backward()
    assert x.grad.tolist() == [-2, -1, 3]


def test_an_output_and_its_detached_twin_are_two_tensors(quick_executor):
    y, twin = compiled(lambda x: (y := x * 2, y.detach()))(torch.ones(3, device=quick_executor))
    twin.unsqueeze_(0).add_(1)
    assert y.tolist() == [3, 3, 3]


@pytest.mark.parametrize("sharing", [(False, True), (True, False)])
def test_gradient_of_a_row_beside_updated_rows(cpu_executor, sharing):
    def run(wrap):
        function = wrap(lambda row, rest: rest.mul_(2).sum() + row.sin().sum())
        x = torch.arange(12.0).view(3, 4).requires_grad_()
        for shares in sharing:
            base = x * 1
            function(base[-1], (base if shares else x * 1)[:-1]).backward()
        return x.grad

    torch.testing.assert_close(run(compiled), run(lambda f: f))


@pytest.mark.parametrize("copy", [torch.flatten, torch.Tensor.contiguous, lambda x: x.reshape(4, 2)])
def test_a_reshape_that_copies_misses_a_later_update(cpu_executor, copy):
    def function(x):
        before = copy(x)
        x.mul_(2)
        return before, before + 1, copy(x)

    def run(wrap):
        base = torch.arange(16.0).view(2, 8).requires_grad_() * 1
        return wrap(function)(base[:, :4]), base

    torch.testing.assert_close(run(compiled), run(lambda f: f))


def test_an_argument_saved_only_for_an_overwritten_value_may_change(cpu_executor):
    def run(wrap):
        x = torch.linspace(-1, 1, 8).requires_grad_()
        result = wrap(lambda x: (x.sin().copy_(x) * (x + 1)).sum())(x)
        x.data.add_(1)
        result.backward()
        return x.grad

    torch.testing.assert_close(run(compiled), run(lambda f: f))


def test_a_lazily_conjugated_argument_is_updated(cpu_executor):
    def calls():
        return [(torch.complex(whole(4), whole(4)).conj(),)]

    check_calls(lambda z: z.mul_(2j).real + z.imag, calls, cpu_executor, [CONJUGATE_FALLBACK])


def set_last(z):
    z[-1] = -0.5


@pytest.mark.parametrize(
    "update",
    [
        lambda z: z.add_(1j),
        lambda z: operator.iadd(z, 1j),
        set_last,
        lambda z: z.imag.add_(1),
        lambda z: z[1:].mul_(2j),
    ],
)
def test_an_update_through_a_conjugated_view(cpu_executor, update):
    def function(z):
        base = z * 2
        view = base.conj()
        update(view)
        return base, view

    check_calls(function, lambda: [(torch.tensor([1 + 1j, 2 + 3j]),)], cpu_executor, [CONJUGATE_FALLBACK])


def test_an_argument_that_comes_to_view_running_statistics(quick_executor):
    def run(wrap):
        torch.manual_seed(0)
        norm, x = torch.nn.BatchNorm1d(4).to(quick_executor), torch.randn(3, 4, device=quick_executor)
        function = wrap(lambda x, shift: norm(x) + shift)
        function(x, torch.zeros_like(norm.running_mean))
        return function(x, norm.running_mean[:])

    torch.testing.assert_close(run(compiled), run(lambda function: function))


def test_a_buffer_that_each_call_reshapes(cpu_executor):
    model = torch.nn.Module()
    model.register_buffer("state", torch.ones(2))

    def function():
        doubled = model.state * 2
        model.state.unsqueeze_(0)
        return doubled

    twin = compiled(function)
    assert [twin().tolist() for _ in range(3)] == [[2, 2], [[2, 2]], [[[2, 2]]]]


def test_an_updated_argument_beside_an_updated_and_returned_one(quick_executor):
    def function(h, count):
        h.mul_(2)
        count += 1
        return count

    weight = torch.arange(4.0, device=quick_executor, requires_grad=True)
    h, count = weight * 1, torch.zeros(4, device=quick_executor)
    assert compiled(function)(h, count) is count
    assert h.tolist() == [0, 2, 4, 6] and count.tolist() == [1] * 4
    assert torch.autograd.grad(h.sum(), weight)[0].tolist() == [2] * 4


@pytest.mark.parametrize("trains", [False, True])
def test_a_returned_view_of_an_updated_argument_keeps_its_offset(cpu_executor, trains):
    def function(x):
        x[..., ::2] += 1
        return x.expand(2, *x.shape), x[1:]

    twin = compiled(function, dynamic=True)
    for rows in (6, 3):
        x = (whole(rows + 1, 6).requires_grad_(trains) * 1)[1:]
        expanded, rest = twin(x)
        assert (expanded.data_ptr(), rest.data_ptr()) == (x.data_ptr(), x[1:].data_ptr())


def test_a_returned_part_of_an_updated_argument_is_a_view_of_it(cpu_executor):
    x = whole(4, 2).requires_grad_() * 1
    assert compiled(lambda x: x.add_(1).unbind(1)[1])(x).data_ptr() == x[:, 1].data_ptr()


def test_a_lazily_negated_argument_is_updated(executor):
    z = torch.tensor([1 + 2j, 3 + 4j], device=executor)
    assert compiled(lambda x: x.add_(1) * 2)(z.conj().imag).tolist() == [-2, -6]
    assert z.tolist() == [1 + 1j, 3 + 3j]


def test_update_of_a_strided_argument_spares_its_gaps(executor):
    base = torch.zeros(8, 8, device=executor)
    compiled(lambda x: x.add_(1))(base[1::2, 2:5])
    assert base.sum() == base[1::2, 2:5].sum() == 12


def test_an_update_of_a_float64_host_scalar_is_kept(cpu_executor):
    def function(total, x, bound):
        total.add_(x.sum())
        return x.clamp(max=bound)

    twin, total = compiled(function), torch.zeros((), dtype=torch.float64)
    assert [twin(total, torch.full((2,), 4.0), bound)[0] for bound in (1.5, 2.5, 3.5)] == [1.5, 2.5, 3.5]
    assert total == 24


@pytest.mark.parametrize("reshape", [lambda y: y.t_(), lambda y: y.unsqueeze_(0)])
def test_a_base_that_is_reshaped_in_place(cpu_executor, reshape):
    def function(x):
        column = (y := x.sin())[:, -1]
        return reshape(y), column, column * 2

    check_calls(function, lambda: [(whole(3, 3).requires_grad_(),)], cpu_executor, [BASE_FALLBACK])
    check_calls(function, lambda: [(whole(3, 3),)], cpu_executor)


@pytest.mark.parametrize("is_updated", [False, True])
def test_another_argument_joins_the_storage_of_merged_ones(cpu_executor, is_updated):
    def function(matrix, column, other):
        column.sub_(other)
        if is_updated:
            other.mul_(3)
        return matrix * column

    def calls():
        bases = torch.arange(1.0, 6), torch.arange(2.0, 7)
        others = torch.arange(7.0, 12)[0], bases[1][0]
        return [
            (matrix := base[1:].view(2, 2), matrix[:, :1], other)
            for base, other in zip(bases, others, strict=True)
        ]

    check_calls(function, calls, cpu_executor, [OVERLAP_FALLBACK])


def set_one_repeat(y):
    y.broadcast_to(2, 4).T[0, 1] = 7


@pytest.mark.parametrize(
    "update",
    [
        lambda y: y.expand(2, 4).zero_(),
        lambda y: y.expand(1, 4).fill_(3),
        set_one_repeat,
        lambda y: operator.iadd(torch.broadcast_tensors(y, y[:, None])[0][1], 1),
        lambda y: torch.zeros(4, out=y.expand(2, 4)[0]),
        lambda y: y.unfold(0, 2, 1).fill_(3),
        lambda y: y.unfold(0, 3, 3).mul_(2),
        lambda y: y.unsafe_split(2)[1].mul_(2),
    ],
)
def test_an_update_through_a_view_that_tracing_gets_wrong(cpu_executor, update):
    def function(x):
        update(y := x * 2)
        return y + 1

    x = torch.tensor([torch.inf, 1, 2**30, 3])
    check_calls(function, lambda: [(x.clone(),)], cpu_executor, [VIEW_UPDATE_FALLBACK])
    assert torch.equal(fusewright.fuse(function)(x), function(x))


def test_such_views_that_are_only_read_stay_fused(cpu_executor):
    def function(cache, x):
        cache[0] = x
        repeated = cache.expand(2, 3, 4).to(x.dtype)
        return (repeated * 2).add_(repeated), cache.unfold(1, 2, 1).sum(2).mul_(2)

    check_calls(function, lambda: [(whole(3, 4), whole(4))], cpu_executor)


def test_a_view_that_is_transposed_in_place_and_updated(cpu_executor):
    def function(x):
        return (x * 1)[:].t_().mul_(2).cos()

    check_calls(function, lambda: [(whole(3, 3).requires_grad_(),)], cpu_executor, [TRANSPOSE_FALLBACK])


@pytest.mark.parametrize("reshape", [lambda y: y.t_(), lambda y: y.unsqueeze_(0)])
def test_sizes_are_read_after_a_reshape_in_place(cpu_executor, reshape):
    def function(x):
        y = x * 2
        reshape(y)
        return y * y.size(0) + y.dim() + y.is_contiguous()

    rule = torch._dynamo.variables.TensorVariable._sync_if_inplace_mutation
    check_calls(function, lambda: [(whole(3, 2),)], cpu_executor)
    assert torch._dynamo.variables.TensorVariable._sync_if_inplace_mutation is rule


def at_odd_byte(x):
    """As a checkpoint's tensors may lie, which `from_pretrained` maps into memory."""
    return torch.frombuffer(bytearray(x.nbytes + 1), dtype=x.dtype, offset=1).view(x.shape).copy_(x)


@pytest.mark.parametrize("place", ["cpu_executor", "simulator"])
def test_host_tensors_at_an_odd_byte(place, request):
    def function(table, ids, scale, total):
        hidden = table[ids] * scale
        total.add_(hidden.detach().sum(0))
        return hidden @ table.t(), total[1:]

    def calls():
        table, scale, total = (at_odd_byte(whole(*shape)) for shape in [(5, 8), (), (8,)])
        return [(table.requires_grad_(), at_odd_byte(torch.tensor([4, 0, 4])), scale, total)]

    check_calls(function, calls, request.getfixturevalue(place), ["aten.mm.default"])
