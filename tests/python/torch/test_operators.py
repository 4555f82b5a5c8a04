"""What PyTorch's samples leave out: lists, layouts, edge values, changing sizes and CUDA's own operators."""

import math

import pytest
import torch
import torch.nn.functional as F
from backend_support import check_calls, compiled, counting, observe
from torch._subclasses import FakeTensorMode

from fusewright._torch import backend
from fusewright._torch.lowering.compiled import CompiledGraph
from fusewright._torch.lowering.operators import decompositions

aten = torch.ops.aten
EDGES = [
    math.nan,
    math.inf,
    -math.inf,
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -2.5,
    3.0,
    -3.0,
    30.0,
    -30.0,
    100.0,
    -100.0,
]


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def whole(*shape):
    """Sums of these are exact in any order."""
    return torch.randint(-8, 9, shape).float().requires_grad_()


def test_foreach_operators(executor):
    def function(xs, ys, scale):
        positive = torch._foreach_add(torch._foreach_abs(ys), 1.0)
        return (
            torch._foreach_add(xs, ys, alpha=2),
            torch._foreach_sub(xs, [1, 2.5, 3]),
            torch._foreach_mul(xs, scale),
            torch._foreach_div(xs, positive),
            torch._foreach_pow(2.0, xs),
            torch._foreach_pow(positive, 1.5),
            torch._foreach_lerp(xs, ys, 0.75),
            torch._foreach_addcmul(xs, ys, ys, [0.5, 1.0, 2.0]),
            torch._foreach_addcdiv(xs, ys, positive, -0.25),
            torch._foreach_maximum(xs, 0.25),
            torch._foreach_clamp_max(xs, ys),
            torch._foreach_norm(xs),
            torch._foreach_norm(xs, 1, torch.float64),
            torch._foreach_max(xs),
        )

    def tensors():
        return [torch.randn(3, 5), torch.randn(7, dtype=torch.float64), torch.randn(())]

    check_calls(function, lambda: [(tensors(), tensors(), torch.tensor(1.5))], executor)


def test_edge_values_of_unary_functions(executor):
    functions = [F.silu, F.mish, F.softplus, F.elu, F.logsigmoid, F.hardswish, F.hardsigmoid, F.leaky_relu]
    functions += [F.hardshrink, F.softshrink, torch.nan_to_num, torch.frac, torch.logit, torch.special.entr]
    functions += [
        lambda x: F.gelu(x, approximate="tanh"),
        lambda x: x.cummax(0),
        lambda x: x.flip(0).cummin(0),
    ]
    check_calls(lambda x: [f(x) for f in functions], lambda: [(torch.tensor(EDGES),)], executor)


def test_edge_values_of_binary_functions(executor):
    functions = [torch.fmax, torch.fmin, torch.xlogy, torch.logaddexp, torch.logaddexp2, torch.copysign]
    functions += [torch.floor_divide, torch.remainder, torch.heaviside, torch.logical_xor]

    def calls():
        x = torch.tensor(EDGES)
        return [(x[:, None], x)]

    check_calls(lambda x, y: [f(x, y) for f in functions], calls, executor)


def test_gradients_of_activations_far_from_zero(executor):
    functions = [
        F.silu,
        F.mish,
        F.softplus,
        F.elu,
        F.logsigmoid,
        F.gelu,
        lambda x: F.gelu(x, approximate="tanh"),
    ]

    def calls():
        return [tuple(torch.tensor(EDGES[3:], requires_grad=True) for _ in functions)]

    check_calls(lambda *xs: [f(x) for f, x in zip(functions, xs, strict=True)], calls, executor)


def test_numbers_round_in_comparisons_but_not_in_products(executor):
    x = torch.tensor([0.1, 0.3, 1.0, 255.0], dtype=torch.bfloat16, device=executor)

    def function(x):
        return x == 0.1, x > 0.3, x * 1.003, torch.where(x < 0.3, 0.1, x)

    torch.testing.assert_close(compiled(function)(x), function(x), rtol=0, atol=0)


def test_max_pool_never_picks_padding(executor):
    def function(x):
        return [
            F.max_pool2d(x, 3, 2, 1, dilation, ceil_mode=True, return_indices=True) for dilation in (1, 2)
        ]

    check_calls(function, lambda: [(torch.full((1, 2, 7, 8), -math.inf, requires_grad=True),)], executor)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.max_pool2d(x, 3, 2, 1),
        lambda x: F.avg_pool2d(x, (3, 5), 2, 1, ceil_mode=True, count_include_pad=False),
        lambda x: F.adaptive_avg_pool2d(x, (3, 4)),
        lambda x: F.adaptive_max_pool2d(x, (3, 4)),
        lambda x: F.pad(x, (2, 1, -1, 3), mode="replicate"),
        lambda x: F.batch_norm(x, None, None, training=True),
        lambda x: F.group_norm(x, 2),
        lambda x: F.cross_entropy(x, x.detach().argmin(1), ignore_index=1),
    ],
    ids="max avg adaptive_avg adaptive_max pad batch_norm group_norm cross_entropy".split(),
)
def test_images_of_changing_sizes(executor, function):
    def calls():
        return [(leaf(*shape, dtype=torch.float64),) for shape in [(2, 4, 9, 11), (3, 4, 12, 8)]]

    check_calls(function, calls, executor, dynamic=True)


def test_channels_last_inputs_give_eager_strides(executor):
    def function(x, weight, bias, mean, variance):
        return (
            F.batch_norm(x, mean, variance, weight, bias, training=True),
            F.batch_norm(x, bias.detach(), weight.detach().exp(), weight, bias),
            F.group_norm(x, 2, weight, bias),
            F.max_pool2d(x, 2),
            x.softmax(1),
            F.pad(x, (1, 2, 2, 1), mode="reflect"),
            F.pad(x, (1, 2, 2, 1), mode="replicate"),
        )

    def calls():
        x = torch.randn(3, 4, 5, 6, dtype=torch.float64).contiguous(memory_format=torch.channels_last)
        running = torch.ones(2, 4, dtype=torch.float64)
        return [(x.requires_grad_(), *(leaf(4, dtype=x.dtype) for _ in "wb"), *(r.clone() for r in running))]

    check_calls(function, calls, executor)


@pytest.mark.parametrize("kept", [0, 2])
def test_weight_norm(executor, kept):
    def calls():
        return [(leaf(3, 4, 5), leaf(3, 1, 1) if kept == 0 else leaf(1, 1, 5))]

    check_calls(lambda v, gain: torch._weight_norm(v, gain, kept), calls, executor)


def test_batch_and_group_norm_far_from_zero(executor):
    def function(x):
        return F.batch_norm(x, None, None, training=True), F.group_norm(x, 2)

    noise = torch.randint(-16, 17, (8, 4, 32), device=executor) / 8
    # A mean near 8192 is known to half a step of 2**-10.
    torch.testing.assert_close(compiled(function)(noise + 8192), function(noise), rtol=0, atol=2**-9)


def test_distances(quick_executor):
    def function(x, y):
        return [(torch.cdist(x, y, p), torch.pdist(y, p)) for p in (0.5, 1, 2, math.inf)]

    def calls():
        return [(leaf(2, 3, 6, dtype=torch.float64), leaf(5, 6, dtype=torch.float64))]

    check_calls(function, calls, quick_executor)


@pytest.mark.parametrize("dynamic", [False, True])
def test_norm_over_a_last_axis_of_one_element(cpu_executor, dynamic):
    """PyTorch 2.11 traces these with the axis kept, which would show in shapes, broadcasts and gradients."""

    def function(x):
        y = x.norm(dim=-1)
        others = torch.linalg.vector_norm(x[..., None], 3, (-2, -1)), aten.norm(x, 1, [-1], False)
        return y, y * torch.arange(5) / y.shape[-1], *others

    check_calls(function, lambda: [(leaf(5, 1),)], cpu_executor, dynamic=dynamic)


def test_layer_norm_of_one_element_has_no_gradient(executor):
    x, weight = (torch.randn(shape, device=executor, requires_grad=True) for shape in ((64, 1), (1,)))
    y = compiled(lambda x, weight: F.layer_norm(x, (1,), weight))(x, weight)
    assert not torch.autograd.grad(y, x, torch.randn_like(y))[0].any()


def test_repeated_indices_accumulate(executor):
    def function(table, index):
        return F.embedding(index, table, padding_idx=2), table[index - 3], table.gather(1, index[:, :1])

    check_calls(function, lambda: [(whole(6, 7), torch.randint(6, (6, 9)))], executor)


def test_gradient_of_a_fill_value_counts_each_index_once(cpu_executor):
    def calls():
        return [(whole(5, 3), torch.tensor([0, 3, 3, 1]), whole(1)[0].detach().requires_grad_())]

    def function(x, index, fill):
        return x.index_fill(0, index, fill)

    (args,) = calls()
    with counting() as growth:
        torch.testing.assert_close(observe(compiled(function), args, 0), observe(function, args, 0))
    # PyTorch 2.11 traces this gradient with _unique, and 2.16 without.
    with_unique = ["aten._unique.default", "aten.index_select.default", "aten.sum.default"]
    assert sorted(growth["fallbacks"]) in (with_unique, [])


def test_deterministic_mode_leaves_only_scattered_products_to_pytorch(cpu_executor):
    x, index = torch.ones(9), torch.arange(9) % 2
    torch.use_deterministic_algorithms(True)
    try:
        with counting() as growth:
            total, product = compiled(
                lambda x, index: (x.index_add(0, index, x), x.scatter_reduce(0, index, x + 1, "prod"))
            )(x, index)
    finally:
        torch.use_deterministic_algorithms(False)
    assert total[:3].tolist() == [6, 5, 1]
    assert product[:3].tolist() == [32, 16, 1]
    assert growth["fallbacks"] == {"aten.scatter_reduce.two": 1}


def test_rms_norm_as_cuda_spells_it():
    x, weight, grad = leaf(3, 4, 5), leaf(4, 5), torch.randn(3, 4, 5)
    expected = F.rms_norm(x, (4, 5), weight)
    y, rstd = decompositions()[aten._fused_rms_norm.default](x, [4, 5], weight, None)
    gradients = decompositions()[aten._fused_rms_norm_backward.default](
        grad, x, [4, 5], rstd, weight, [True] * 2
    )
    torch.testing.assert_close((y, *gradients), (expected, *torch.autograd.grad(expected, (x, weight), grad)))


def test_batch_norm_backward_as_cudnn_spells_it(cpu_executor):
    x, weight, bias, grad = leaf(3, 4, 5), leaf(4), leaf(4), torch.randn(3, 4, 5)
    y, mean, rstd = torch.native_batch_norm(x, weight, bias, None, None, True, 0.1, 1e-5)
    tensors = [t.detach() for t in (x, grad, weight, mean, rstd, torch.empty(0, dtype=torch.uint8))]

    def backward(x, grad, weight, mean, rstd, reserve):
        return aten.cudnn_batch_norm_backward(x, grad, weight, None, None, mean, rstd, 1e-5, reserve)

    gradients = compiled(backward)(*tensors)
    torch.testing.assert_close(gradients, torch.autograd.grad(y, (x, weight, bias), grad))


def cuda_kernels(function, *shapes, dtype=torch.float16):
    """Plans a function of fake CUDA tensors, which must need no fallback."""
    graph, kernels = torch.fx.Graph(), []
    arguments = tuple(graph.placeholder(f"x{k}") for k in range(len(shapes)))
    graph.output((graph.call_function(function, arguments),))

    def plan(module):
        translated = CompiledGraph(module)
        assert translated.fallbacks == []
        inputs = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
        kernels.extend(translated.plan(inputs, "sm_90").kernels)
        run = translated.boxed()
        run._boxed_call = True
        return run

    with FakeTensorMode():
        inputs = [torch.empty(shape, dtype=dtype, device="cuda") for shape in shapes]
    backend.trace(torch.fx.GraphModule({}, graph), inputs, plan, backend.Options())
    return [kernel.name for kernel in kernels]


def test_cuda_operators_are_one_kernel_with_paired_reductions():
    def cudnn(x, w, b, mean, variance):
        return torch.cudnn_batch_norm(x, w, b, mean, variance, True, 0.1, 1e-5)[0]

    (softmax,) = cuda_kernels(lambda x: aten._softmax(x, 1, True), (64, 512))
    (layer_norm,) = cuda_kernels(lambda x, w: F.layer_norm(x, (512,), w), (64, 512), (512,))
    (rms_norm,) = cuda_kernels(lambda x, w: F.rms_norm(x, (512,), w), (64, 512), (512,))
    (batch_norm,) = cuda_kernels(cudnn, (4, 256, 8, 8), *[(256,)] * 4, dtype=torch.float32)
    assert (
        "maxsumexp" in softmax and "moments" in layer_norm and "moments" in batch_norm and "sum" in rms_norm
    )


def test_cuda_divides_by_a_number_as_eager_mode_does(cuda):
    x = torch.arange(1000.0, device=cuda)
    assert torch.equal(compiled(lambda x: x / 7)(x), x / 7)
