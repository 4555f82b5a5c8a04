"""The rewrites around the kernels, and what the forward pass saves. Each is compared with eager mode."""

import pytest

torch = pytest.importorskip("torch")

import rewrite_support
from backend_support import compiled, observe
from rewrite_support import agree, calls, normal, saved, shapes, whole
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

aten = torch.ops.aten
F = torch.nn.functional
device, graphs = rewrite_support.device, rewrite_support.graphs


@pytest.mark.parametrize(
    "options",
    [{}, {"reduction": "none"}, {"ignore_index": 3}, {"label_smoothing": 0.1}],
    ids=lambda options: next(iter(options), "plain"),
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_cross_entropy_saves_only_the_narrow_logits(graphs, device, options, dynamic):
    def function(x, weight, target):
        return F.cross_entropy((x @ weight).float(), target, **options)

    target = torch.tensor([3, 0, 39, 7, 3, 1], device=device)
    agree(function, whole(device, 6, 8), whole(device, 8, 40), target, dynamic=dynamic)
    if not dynamic:
        assert [entry for entry in saved(graphs) if entry[1] == (6, 40)] == [(torch.bfloat16, (6, 40))]
    if "label_smoothing" not in options:
        assert not calls(graphs[1:], aten.sum.dim_IntList)


def test_a_comparison_that_hits_no_position_sums_to_zero(graphs, device):
    def function(index, value):
        return torch.where(torch.arange(5, device=device) == index, value, 0).sum(1, keepdim=True)

    index = torch.tensor([[-1], [0], [4], [5]], device=device)
    agree(function, index, torch.tensor([[1.0], [-0.0], [3.0], [torch.nan]], device=device))
    assert not calls(graphs, aten.sum.dim_IntList)


def test_a_comparison_of_rank_0_is_summed_as_it_is(graphs, device):
    def function(index, value):
        return torch.where(torch.arange(1, device=device).view(()) == index, value, 0).sum(0, keepdim=True)

    agree(function, torch.tensor(0, device=device), torch.tensor(2.0, device=device))


@pytest.mark.parametrize("padding", [None, 1])
def test_gradients_of_embeddings(graphs, device, padding):
    def function(few, shared, tied, index):
        x = F.embedding(index % 3, few, padding) + F.embedding(index[:1].expand(4, -1), shared, padding)
        return (x + F.embedding(index, tied, padding)) @ tied.t()

    tables = (whole(device, rows, 8, dtype=torch.float32) for rows in (3, 9, 9))
    agree(function, *tables, torch.randint(9, (4, 6), device=device))
    (scatter,) = calls(graphs, aten.embedding_dense_backward.default)
    assert shapes(scatter) == [(1, 6, 8), (1, 6)]
    assert len(calls(graphs, aten.index_put.default)) == 1


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((2, 3, 9, 8), (3, 2, 1)),
        ((3, 7, 8), (2,)),
        ((1, 2, 9, 10), ((3, 2), (2, 3), (1, 1), (2, 3), True)),
        ((1, 2, 5, 6, 7), (3, (1, 2, 4), 1, 1, True)),
    ],
)
@pytest.mark.parametrize("last", [False, True])
def test_max_pooling_saves_a_byte_for_each_window(graphs, device, shape, settings, last):
    x = whole(device, *shape, dtype=torch.float32, grad=False)
    # PyTorch's channels-last kernels misplace the winner of a window of -inf.
    x[..., :4, :5], x[..., -1, -1] = -9 if last else -torch.inf, torch.nan
    x = x.movedim(1, -1).contiguous().movedim(-1, 1) if last and len(shape) > 3 else x
    pool = F.max_pool3d if len(shape) == 5 else F.max_pool2d
    agree(lambda x: pool(x * 2, *settings), x.requires_grad_())
    assert [dtype for dtype, _ in saved(graphs)] == [torch.uint8]


@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(7, 2, 3), (4, 4, 0), ((3, 5), (2, 3), (0, 2)), (3, (1, 2), 1)]
)
@pytest.mark.parametrize("last", [False, True])
def test_strides_fold_into_few_channels(graphs, device, size, stride, padding, last):
    size = size if isinstance(size, tuple) else (size, size)
    x = whole(device, 2, 3, 13, 10, grad=False).clamp(-1, 1)
    x = x.contiguous(memory_format=torch.channels_last) if last else x
    agree(
        lambda *operands: F.conv2d(*operands, stride, padding),
        x,
        whole(device, 4, 3, *size),
        whole(device, 4),
    )
    forward, backward = calls(graphs, aten.convolution.default, aten.convolution_backward.default)
    assert forward.args[2] is None and forward.args[3][1] == 1
    assert shapes(forward)[0][1] % 8 == 0
    assert backward.args[4] == [1, 1]
    assert len([shape for _, shape in saved(graphs) if len(shape) == 4]) == 1  # the folded image


@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(7, 2, 3), (3, 2, 0), (5, 3, 1), (2, 3, 0), (6, 4, 2), (4, 2, 1)]
)
def test_a_nan_reaches_only_the_folded_windows_that_hold_it(graphs, device, size, stride, padding):
    x = torch.ones(24, 3, 12, 12, device=device, dtype=torch.bfloat16)
    for k in range(12):
        x[k, 0, k, 5] = x[12 + k, 2, 6, k] = torch.nan
    weight = torch.ones(8, 3, size, size, device=device, dtype=torch.bfloat16, requires_grad=True)
    got = compiled(F.conv2d)(x, weight, None, stride, padding)
    expected = F.conv2d(x.cpu().double(), weight.cpu().double(), None, stride, padding)
    assert torch.equal(got.isnan().cpu(), expected.isnan())
    assert torch.equal(*(torch.autograd.grad(y.sum(), weight)[0].isnan() for y in (got, expected)))
    assert shapes(calls(graphs, aten.convolution.default)[0])[0][1] % 8 == 0


def test_an_image_may_be_its_own_kernel(graphs, device):
    agree(lambda w: F.conv2d(w, w, stride=2, padding=2), whole(device, 4, 3, 4, 4, grad=False).clamp(-1, 1))


def test_one_hot_rows_of_the_host_are_summed_on_the_device(graphs, cuda):
    def function(index, value):
        return torch.where(torch.arange(5) == index, value, 0.0).to(cuda).sum(-1, keepdim=True)

    agree(function, torch.tensor([[0], [4], [2]]), torch.randn(3, 1))


@pytest.mark.parametrize("convolve", [F.conv1d, F.conv_transpose1d])
def test_a_convolutions_bias_moves_into_kernels(graphs, device, convolve):
    operands = (whole(device, *shape, dtype=torch.float32) for shape in [(2, 4, 9), (4, 4, 3), (4,)])
    agree(lambda *operands: convolve(*operands).relu(), *operands)
    assert calls(graphs, aten.convolution.default)[0].args[2] is None
    assert not calls(graphs, aten.convolution_backward.default)[0].args[-1][2]


@pytest.mark.parametrize("dynamic", [False, True])
def test_convolutions_run_channels_last(graphs, device, dynamic):
    def function(x, first, second):
        hidden = F.conv2d(x, first, padding=(0, 1)).relu()
        return F.conv_transpose2d(hidden, second, padding=(1, 0)) + hidden

    x, first, second = (
        whole(device, *shape, dtype=torch.float32) for shape in [(2, 8, 3, 4), (8, 8, 1, 3), (8, 8, 3, 1)]
    )
    if dynamic:
        torch._dynamo.mark_dynamic(x, (0, 3))
    agree(function, x, first, second)
    for node in calls(graphs, aten.convolution.default, aten.convolution_backward.default):
        assert all(operand.meta["val"].stride(1) == 1 for operand in node.args[:2])
    assert [shape[-1] for _, shape in saved(graphs)] == [8] * 4  # each operand, and in that layout only


@pytest.mark.parametrize("backend", ["CUDNN_ATTENTION", "FLASH_ATTENTION"])
@pytest.mark.parametrize("copied", [False, True])
def test_cuda_attention_needs_no_copies_around_it(graphs, cuda, backend, copied):
    def function(x, weight):
        q, k, v = (part.transpose(1, 2).contiguous() for part in (x @ weight).view(2, 64, 3, 2, 64).unbind(2))
        heads = F.scaled_dot_product_attention(q if copied else q * 0.5, k, v)
        return heads.transpose(1, 2).reshape(2, 64, 128) @ weight

    operands = whole(cuda, 2, 64, 128), (whole(cuda, 128, 384) / 16).detach().requires_grad_()
    with torch.nn.attention.sdpa_kernel(getattr(torch.nn.attention.SDPBackend, backend)):
        got, expected = observe(compiled(function), operands, 0), observe(function, operands, 0)
    for ours, theirs in zip(tree_leaves(got), tree_leaves(expected), strict=True):
        assert (ours - theirs).float().norm() <= 2**-7 * theirs.float().norm()
    forward, _ = (
        node for graph in graphs for node in graph.nodes if "attention" in str(node.target) and node.args
    )
    assert all(x.meta["val"].stride(1) == 64 for x in forward.args[:3])


def test_a_residual_stream_is_saved_once_for_each_norm(graphs, device):
    def function(x, weight):
        for _ in range(3):
            x = x + F.layer_norm(x, [8]).bfloat16() @ weight
        return x.sum()

    agree(function, whole(device, 6, 8, dtype=torch.float32), whole(device, 8, 8) * 0)
    large = [dtype for dtype, shape in saved(graphs) if shape == (6, 8)]
    # Each product's operand; the first product, which gives the second norm's input; and the third's input.
    assert large == [torch.bfloat16] * 4 + [torch.float32]


def test_a_stream_that_starts_narrow_is_saved_narrow(graphs, device):
    def function(x, weight):
        x = (x @ weight).float()
        for _ in range(2):
            x = x + F.layer_norm(x, [8]).bfloat16() @ weight
        return x.sum()

    agree(function, whole(device, 6, 8), whole(device, 8, 8) * 0)
    assert {dtype for dtype, shape in saved(graphs) if shape == (6, 8)} == {torch.bfloat16}


def test_kernels_compute_again_what_only_a_library_needs_saved(graphs, device):
    def function(x, first, second):
        return F.batch_norm(x @ first, None, None, training=True).relu() @ second

    agree(function, *(normal(device, *shape, dtype=torch.float64) for shape in [(64, 8), (8, 8), (8, 8)]))
    assert [shape for _, shape in saved(graphs)].count((64, 8)) == 2
    (mask,) = calls(graphs, aten.threshold_backward.default)
    assert mask.args[1].target is aten.relu.default


def test_equal_casts_are_saved_once(graphs, device):
    def function(x, first, second):
        return x.bfloat16() @ first, x.bfloat16() @ second

    operands = whole(device, 6, 8, dtype=torch.float32), whole(device, 8, 8), whole(device, 8, 8)
    agree(function, *operands)
    assert saved(graphs) == [(torch.bfloat16, (6, 8))]


def test_equal_results_of_equal_calls_share_no_memory(graphs, device):
    agree(lambda x: (x.mode().values, x.mode().values), normal(device, 5, 3))


@pytest.mark.parametrize("shape", [(4, 4), (16,)])
def test_a_returned_copy_may_change_between_the_passes(graphs, device, shape):
    def function(x, weight):
        hidden = x @ weight
        return hidden.sin(), hidden.clone().view(shape)

    operands, gradients = (normal(device, 4, 4), normal(device, 4, 4)), []
    for run in (compiled(function), function):
        result, copy = run(*operands)
        copy.detach().add_(1)
        gradients.append(torch.autograd.grad(result.sum(), operands))
    torch.testing.assert_close(*gradients)


def test_a_changed_input_is_not_read_again(graphs, device):
    def function(x, count):
        y = (x + count).square()
        count.add_(5)
        return y

    x, count = torch.zeros(1 << 21, device=device, requires_grad=True), torch.ones((), device=device).byte()
    (grad,) = torch.autograd.grad(compiled(function)(x, count).sum(), x)
    assert grad.unique().tolist() == [2]
    assert count.item() == 6


def test_compiled_autograd_can_run_the_backward_graph(graphs, device):
    def function(x):
        return F.max_pool2d(x * 2, (3, 2), 2, 1, (1, 2)).sum(), x * 3

    x = normal(device, 2, 3, 8, 9)
    loss, _ = compiled(function)(x)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        loss.backward()
    torch.testing.assert_close(x.grad, torch.autograd.grad(function(x)[0], x)[0])


def test_checkpoints_are_computed_again(graphs, device):
    def function(x, weight):
        return checkpoint(
            lambda x: ((x @ weight).sin() @ weight).sin(), x.cos() @ weight, use_reentrant=False
        )

    agree(function, normal(device, 6, 8, dtype=torch.float64), normal(device, 8, 8, dtype=torch.float64))
    assert len(saved(graphs)) == 2  # the operand and the result of the product outside


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_unused_output_gets_no_tensor_of_zeros(graphs, device, dynamic):
    def function(x, weight):
        logits = x @ weight
        return logits.sin().sum(), logits, (x * 2) @ weight

    operands = normal(device, 6, 8), normal(device, 8, 7)
    twin = compiled(function, dynamic=dynamic)
    for used in ([0], [1], [0, 2], [0, 1, 2]):
        losses = [sum(outputs[k].sum() for k in used) for outputs in (twin(*operands), function(*operands))]
        with torch.profiler.profile(
            activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True
        ) as run:
            got = torch.autograd.grad(losses[0], operands)
        assert not [e for e in run.events() if e.name == "aten::zero_" and e.input_shapes[0]]
        torch.testing.assert_close(got, torch.autograd.grad(losses[1], operands))


def test_kernels_of_thinly_padded_rows_and_of_pooling(graphs, kernel_executor):
    def function(wide, exact, column, image):
        rows = F.pad(wide[:, :61] + exact + column, (0, 3), value=7)
        return rows, rows.sum(0), F.max_pool2d(image, 3, 2, 1)

    wide, exact, column = (whole(kernel_executor, 5, width, grad=False) for width in (64, 61, 1))
    wide[:, 61:] = torch.nan  # read, and never selected
    image = whole(kernel_executor, 2, 6, 7, 8, grad=False).permute(0, 3, 1, 2)
    agree(function, wide, exact, column.expand(5, 61), image.requires_grad_())
