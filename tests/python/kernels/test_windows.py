"""Depthwise convolutions and their gradients are sums over windows, in generated kernels."""

import math
import re

import pytest
import torch
import torch.nn.functional as F

from fusewright import FusionDefinition
from tile_cases import body_of, executor_of
from traced_kernels import whole

# The input's shape, the taps, the stride, the padding, the dilation and the multiplier.
CONVOLUTIONS = {
    "3 x 3": ((2, 8, 8, 16), (3, 3), 1, 1, 1, 1),
    "5 x 5, a row at a time": ((2, 4, 6, 8), (5, 5), 1, 2, 1, 1),
    "a window as large as the plane": ((3, 4, 5, 5), (5, 5), 1, 2, 1, 1),
    "a stride": ((2, 8, 12, 8), (3, 3), 2, 1, 1, 1),
    "all settings, on odd sizes": ((2, 3, 11, 13), (2, 3), (3, 2), (0, 4), (2, 3), 2),
    "a causal sequence": ((2, 16, 24), (4,), 1, 3, 1, 1),
    "a stride beyond the window": ((2, 8, 23), (2,), 3, 1, 1, 1),
    "too many taps to unroll": ((1, 4, 96), (85,), 1, 42, 1, 1),
    "a volume": ((1, 4, 3, 4, 4), (2, 2, 3), 1, 1, 1, 1),
}


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def listed(setting):
    return [setting] if isinstance(setting, int) else list(setting)


def operands_of(name, dtype):
    shape, taps, *sliding, multiplier = CONVOLUTIONS[name]
    x, weight = whole(*shape, dtype=dtype), whole(shape[1] * multiplier, 1, *taps, dtype=dtype, seed=1)
    sizes = convolve(x.double(), weight.double(), sliding).shape
    return x, weight, whole(*sizes, dtype=dtype, seed=2), list(map(listed, sliding))


def convolve(x, weight, sliding):
    return getattr(F, f"conv{x.ndim - 2}d")(x, weight, None, *sliding, x.shape[1])


def check_all_three(device, x, weight, grad, sliding, multiplies_padding=False, **options):
    """Sums of whole numbers are exact, so each result must be the true one, rounded once."""

    def body(f, x, weight, grad):
        return [
            f.store(f.depthwise_conv(x, weight, None, *sliding, multiplies_padding), inputs[2].stride()),
            f.store(f.depthwise_conv_input_gradient(grad, weight, f.sizes(x), *sliding), inputs[0].stride()),
            f.depthwise_conv_weight_gradient(grad, x, f.sizes(weight), *sliding, multiplies_padding),
        ]

    exact = [tensor.double().contiguous().requires_grad_() for tensor in (x, weight)]
    y = convolve(*exact, sliding)
    expected = [
        result.detach().to(x.dtype)
        for result in (y, *torch.autograd.grad(y, exact, grad.double().contiguous()))
    ]
    inputs = [tensor.to(device) for tensor in (x, weight, grad)]
    got = executor_of(body, inputs, **options).execute(inputs)
    torch.testing.assert_close([result.cpu() for result in got], expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("layout", "dtype"),
    [(channels_last, torch.bfloat16), (torch.clone, torch.float32)],
    ids=["last", "first"],
)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_results_and_gradients_are_pytorchs(executor, name, layout, dtype):
    x, weight, grad, sliding = operands_of(name, dtype)
    check_all_three(executor, layout(x), weight, layout(grad), sliding, target="tiny")


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize(
    "name", ["3 x 3", "a stride", "all settings, on odd sizes", "a stride beyond the window"]
)
def test_what_is_not_finite_reaches_only_what_depends_on_it(executor, name, value):
    x, weight, grad, sliding = operands_of(name, torch.bfloat16)
    x[0, 0].view(-1)[x.shape[-1] - 1] = weight[1].view(-1)[0] = grad[-1, -1].view(-1)[-1] = value
    # In float64, PyTorch too multiplies the padding.
    check_all_three(executor, channels_last(x), weight, grad, sliding, multiplies_padding=True, target="tiny")


@pytest.mark.parametrize("layout", [channels_last, torch.clone], ids=["last", "first"])
@pytest.mark.parametrize("name", ["3 x 3", "all settings, on odd sizes", "too many taps to unroll"])
def test_an_infinity_does_not_meet_the_padding(executor, name, layout):
    def body(f, x, weight, grad):
        return [
            f.depthwise_conv(x, weight, None, *sliding),
            f.depthwise_conv_weight_gradient(grad, x, f.sizes(weight), *sliding),
        ]

    *operands, sliding = operands_of(name, torch.float32)
    x, weight, grad = map(torch.ones_like, operands)
    counts = convolve(x, weight.requires_grad_(), sliding)
    inputs = [tensor.to(executor) for tensor in (layout(x), weight.detach() * math.inf, grad * math.inf)]
    got = executor_of(body, inputs, target="tiny").execute(inputs)
    for result, terms in zip(got, (counts, *torch.autograd.grad(counts, weight, grad)), strict=True):
        assert torch.equal(result.cpu(), torch.where(terms > 0, math.inf, 0))


def activated(f, x, weight):
    y = f.depthwise_conv(f.map("add", [f.map("abs", [x]), 1]), weight, None, [1], [1], [1])
    return [f.reduce("sum", f.map("max", [y, 0]), [2, 3], False)]


def test_the_padding_follows_an_activation_and_a_pool_shares_the_kernel(kernel_executor):
    x, weight = channels_last(whole(4, 8, 16, 16)), whole(8, 1, 3, 3)
    inputs = [x.to(kernel_executor), weight.to(kernel_executor)]
    executor = executor_of(activated, inputs, target="tiny")
    expected = convolve(x.abs() + 1, weight, [1, 1, 1]).relu().sum((2, 3))
    assert torch.equal(executor.execute(inputs)[0].cpu(), expected)
    assert "step 1" not in str(executor.plan(inputs))


def test_windows_spelled_with_views_are_unrolled_too():
    def body(f, x, weight):
        return [f.reduce("sum", f.map("mul", [weight, f.windows(x, 1, 5)]), [3], False)]

    inputs = [torch.empty(shape, device="meta") for shape in ((8, 2052, 1024), (1024, 5))]
    assert executor_of(body, inputs).plan(inputs).kernels[-1].tile.startswith("pointwise, patched")


@pytest.mark.parametrize("taps", [3, 7])
def test_a_thread_loads_each_input_once_and_does_not_spill(taps):
    def body(f, x, weight):
        y = f.depthwise_conv(x, weight, None, [1], [taps // 2], [1], multiplies_padding=True)
        return [f.store(y, inputs[0].stride())]

    x = channels_last(torch.empty(64, 128, 56, 56, dtype=torch.bfloat16, device="meta"))
    inputs = [x, x.new_empty(128, 1, taps, taps)]
    transposition, kernel = executor_of(body, inputs).plan(inputs, "sm_90").kernels
    assert transposition.bytes_written == inputs[1].nbytes
    down, across, _ = (int(x or 1) for x in re.findall(r"d\d = .*?(?:(\d+) elements)?;", kernel.tile))
    assert down * across >= 4
    assert len(re.findall(r"load_run<.*\(in0", body_of(kernel))) == (down + taps - 1) * (across + taps - 1)
    assert "op_where" not in body_of(kernel)
    assert kernel.compile().spills == 0


def run(method, tensors, *settings, **named):
    with FusionDefinition() as fd:
        fd.add_output(getattr(fd.ops, method)(*map(fd.from_pytorch, tensors), *settings, **named))
    return fd.execute(tensors)[0]


def test_the_definition_api(cpu_executor):
    x, weight, grad, sliding = operands_of("all settings, on odd sizes", torch.float64)
    leaves, bias = (
        [x.clone().requires_grad_(), weight.clone().requires_grad_()],
        whole(6, dtype=torch.float64),
    )
    y = convolve(*leaves, sliding)
    of_x, of_weight = torch.autograd.grad(y, leaves, grad)
    assert torch.equal(run("depthwise_conv", [x, weight, bias], *sliding), y + bias[:, None, None])
    assert torch.equal(run("depthwise_conv_input_grad", [grad, weight], x.shape, *sliding), of_x)
    assert torch.equal(run("depthwise_conv_weight_grad", [grad, x], weight.shape, *sliding), of_weight)


@pytest.mark.parametrize(
    ("shapes", "settings", "message"),
    [
        ([(4, 9), (4, 3)], {}, "must have rank 3, 4 or 5"),
        ([(2, 4, 9), (4, 1, 3, 3)], {}, "weight must have rank 3"),
        ([(2, 4, 9), (4, 2, 3)], {}, "weight"),
        ([(2, 4, 9), (6, 1, 3)], {}, "weight"),
        ([(2, 4, 9), (4, 1, 3), (3,)], {}, "bias"),
        ([(2, 4, 2), (4, 1, 3)], {}, "a window must fit"),
        ([(2, 4, 9), (4, 1, 3)], {"stride": 0}, "stride must be from 1"),
        ([(2, 4, 9), (4, 1, 3)], {"padding": -1}, "padding must be from 0"),
        ([(2, 4, 9), (4, 1, 3)], {"dilation": [1, 1]}, "dilation must have one number"),
    ],
)
def test_bad_arguments_are_named(cpu_executor, shapes, settings, message):
    with pytest.raises(ValueError, match=f"depthwise_conv: .*{message}"):
        run("depthwise_conv", [torch.ones(shape) for shape in shapes], **settings)


def test_types_must_agree(cpu_executor):
    with pytest.raises(TypeError, match="weight must have dtype float32, but has dtype float64"):
        run("depthwise_conv", [torch.ones(2, 4, 9), torch.ones(4, 1, 3).double()])
    with pytest.raises(TypeError, match="must be floating"):
        run("depthwise_conv", [torch.ones(2, 4, 9).long(), torch.ones(4, 1, 3).long()])
