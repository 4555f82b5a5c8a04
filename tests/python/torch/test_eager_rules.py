"""Where an operator has a rule of its own, which may differ between releases, it is the installed one's."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from backend_support import check_calls, compiled, counting

E4M3, BF16 = torch.float8_e4m3fn, torch.bfloat16
NAN, INF = math.nan, math.inf


def outcome(function, *args):
    try:
        return function(*args)
    except RuntimeError as error:
        return type(error)


def assert_same_outcome(twin, function, *args):
    got, expected = outcome(twin, *args), outcome(function, *args)
    if isinstance(expected, type):
        assert isinstance(got, type)
    else:
        torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)


def test_every_cast_to_float8_overflows_as_in_eager_mode(executor):
    def function(x, stored, rows):
        stored.copy_(x)
        rows[1] = x
        casts = [source.to(E4M3) for source in (x, x.double(), x.half(), x.to(torch.float8_e5m2))]
        filled = stored.clone().fill_(x[3]), stored.new_full((1,), -1000.0 if x.is_cpu else -448.0)
        return stored, rows, *casts, x[:4].int().to(E4M3), *filled, x.to(torch.float8_e5m2)

    def run(function):
        x = torch.tensor([1, 464, 465, -1000, 1e6, INF, -INF, NAN], device=executor)
        outputs = function(x, torch.zeros_like(x).to(E4M3), x.new_zeros(2, 8).to(E4M3))
        return [output.float() for output in outputs]

    with counting() as growth:
        torch.testing.assert_close(run(compiled(function)), run(function), rtol=0, atol=0, equal_nan=True)
    assert not growth["fallbacks"]


LOSSES = {
    "BCE": lambda x, t: F.binary_cross_entropy(x, t.to(x.dtype), t),
    "BCE with logits": lambda x, t: F.binary_cross_entropy_with_logits(
        x, t, x.detach(), pos_weight=x[0].detach()
    ),
    "huber": lambda x, t: F.huber_loss(x.detach(), t, reduction="none") + x.to(BF16),
    "soft margin": lambda x, t: F.soft_margin_loss(x.detach(), t) + x.to(BF16).sum(),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("types", [(BF16, torch.float32), (torch.float32, BF16)], ids=["wide", "narrow"])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_type_of_a_loss_with_mixed_types(cpu_executor, name, types, mode):
    x, target = (torch.linspace(0.125, 0.875, 4, dtype=dtype).view(2, 2) for dtype in types)
    with mode():
        got, expected = (f(x.requires_grad_(), target.t()) for f in (compiled(LOSSES[name]), LOSSES[name]))
    assert got.dtype == expected.dtype
    torch.testing.assert_close(got.to(BF16), expected.to(BF16))
    if expected.requires_grad:
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x)[0].to(BF16) for y in (got, expected)))


def test_gradient_of_a_loss_with_mixed_types(cpu_executor):
    """PyTorch 2.11 refuses it."""

    def gradient(loss, x):
        return torch.autograd.grad(loss(x, torch.zeros(4).double()), x)

    twin, x = compiled(lambda x, target: F.mse_loss(x, target)), torch.ones(4, requires_grad=True)
    assert_same_outcome(partial(gradient, twin), partial(gradient, F.mse_loss), x)


def test_multilabel_margin_loss_ignores_what_follows_the_labels(quick_executor):
    def function(x, labels):
        return [F.multilabel_margin_loss(x, labels, reduction=how) for how in ("none", "mean", "sum")]

    def calls():
        labels = torch.tensor([[3, -1, 1, 0], [-1, 0, 0, 0], [0, 2, 2, 1]])
        return [(torch.randn(3, 4), labels), (torch.randn(4), labels[0])]

    check_calls(function, calls, quick_executor, dynamic=False)


@pytest.mark.parametrize("dynamic", [False, True])
def test_gradients_at_nan(quick_executor, dynamic):
    functions = [F.hardtanh, F.hardswish, F.elu, F.celu, F.hardshrink, F.softshrink]
    functions += [lambda x: F.smooth_l1_loss(x, torch.zeros_like(x), beta=0.5)]

    def calls():  # too short for the CPU's vectors, which have another rule in PyTorch 2.11
        return [tuple(torch.tensor([NAN, 0.25, -2], requires_grad=True) for _ in functions)]

    check_calls(
        lambda *xs: [f(x) for f, x in zip(functions, xs, strict=True)], calls, quick_executor, dynamic=dynamic
    )


def test_angle_of_negative_zero(quick_executor):
    check_calls(lambda x: x.angle(), lambda: [(torch.tensor([-0.0, 0, -1, NAN]),)], quick_executor)


def test_multi_margin_loss_passes_over_nan(quick_executor):
    def calls():
        return [(torch.tensor([[NAN, 1, 3], [0, 2, 0.5]], requires_grad=True), torch.tensor([1, 2]))]

    check_calls(lambda x, labels: F.multi_margin_loss(x, labels, p=2), calls, quick_executor)


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm_takes_parameters_of_any_rank(cpu_executor, training):
    def calls():
        return [(torch.randn(2, 3, 2, 2), *(torch.rand(shape) for shape in [(3,), (3,), (3, 1, 1, 1), (3,)]))]

    check_calls(lambda *args: F.batch_norm(*args, training=training), calls, cpu_executor)


CLAMPS = {
    "above": lambda x: x.clamp(0, 256),
    "below": lambda x: x.clamp(-1, 5),
    "clamp_min": lambda x: x.clamp_min(-200),
    "clamp_max": lambda x: x.clamp_max(-1),
    "hardtanh": lambda x: F.hardtanh(x, 0, 300),
    "list": lambda x: torch._foreach_minimum([x], 256)[0],
    "NaN": lambda x: x.float().clamp(max=NAN),
    "half": lambda x: x.half().clamp(max=1e6),
}


@pytest.mark.parametrize("name", CLAMPS)
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8])
def test_clamp_by_a_bound_that_the_type_cannot_hold(quick_executor, name, dtype):
    x = torch.tensor([0, 1, 100], dtype=dtype, device=quick_executor)
    assert_same_outcome(compiled(CLAMPS[name]), CLAMPS[name], x)


@pytest.mark.parametrize(
    ("dtype", "bounds"), [(torch.uint8, [5, 6, 255, 256, -1, 7]), (torch.float16, [0.5, 1.5, 1e6, NAN, 2.5])]
)
def test_clamp_by_a_bound_that_changes(quick_executor, dtype, bounds):
    def function(x, bound):
        return x.clamp(max=bound)

    twin, x = compiled(function), torch.tensor([0, 1, 200], dtype=dtype, device=quick_executor)
    for bound in bounds:
        assert_same_outcome(twin, function, x, bound)


@pytest.mark.parametrize("number", [-1e4, -1e9])
def test_where_with_a_number_beyond_float16(quick_executor, number):
    def function(x):
        return torch.where(x > 0, x, number)

    assert_same_outcome(compiled(function), function, torch.tensor([-1, 1], device=quick_executor).half())


POOLS = {
    "indices": lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True),
    "taps": lambda x: F.max_pool2d(x, 3, 2, 1),
    "1d": lambda x: F.max_pool1d(x[0], 3, return_indices=True),
    "3d": lambda x: F.max_pool3d(x, 2),
    "adaptive": lambda x: F.adaptive_max_pool2d(x, (3, 4), return_indices=True),
    "adaptive 3d": lambda x: F.adaptive_max_pool3d(x, (1, 2, 3), return_indices=True),
}


@pytest.mark.parametrize("name", POOLS)
def test_a_max_pool_picks_the_first_number_but_the_last_nan(executor, name):
    def calls():
        x = torch.randint(3, (1, 2, 5, 7)).float()
        return [(x.masked_fill(torch.rand_like(x) < 0.3, NAN).requires_grad_(),)]

    check_calls(POOLS[name], calls, executor)


def test_a_convolution_on_the_cpu_adds_its_bias_before_rounding(cpu_executor):
    weight, bias = torch.tensor([256, 1, 0.5]).bfloat16().view(1, 3, 1, 1), torch.tensor([-256]).bfloat16()

    def function(x):
        return torch.conv2d(x, weight, bias).relu()

    x = torch.ones(1, 3, 4, 4).bfloat16()
    assert torch.equal(compiled(function)(x), function(x))


UPDATES = {
    "zero_": lambda x: x.zero_(),
    "fill_": lambda x: x.fill_(2),
    "fill_ by a tensor": lambda x: x.fill_(x.sum()),
    "copy_": lambda x: x.copy_(torch.ones(x.shape, device=x.device)),
    "list": lambda x: torch._foreach_zero_([x]),
}


@pytest.mark.parametrize("name", UPDATES)
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_permuted_tensor_keeps_its_strides_when_overwritten(cpu_executor, name, dynamic):
    def function(x, y):
        permuted = (x * 2).permute(2, 0, 1), x.permute(1, 2, 0), y
        for each in permuted:
            UPDATES[name](each)
        return [(each + 1, each.contiguous()) for each in permuted]

    def calls():
        return [(torch.ones(2, 3, 4), torch.ones(5, 6).t())]

    check_calls(function, calls, cpu_executor, dynamic=dynamic)


ROW_MAJOR_UPDATES = {
    "tril": lambda x: x.tril_(),
    "cumsum": lambda x: x.cumsum_(0),
    "masked_fill": lambda x: x.masked_fill_(x > 0, 2),
    "index_copy": lambda x: x.index_copy_(0, torch.tensor([1]), x[:1] + 1),
    "index_add": lambda x: x.index_add_(0, torch.tensor([1]), x[:1] + 1),
    "scatter": lambda x: x.scatter_(1, torch.zeros(2, 1, dtype=torch.int64), 5.0),
}


@pytest.mark.parametrize("name", ["zero_", *ROW_MAJOR_UPDATES])
def test_an_update_keeps_the_order_of_axes_of_an_argument_with_gaps(cpu_executor, name):
    def function(x):
        (UPDATES | ROW_MAJOR_UPDATES)[name](x)
        return x * 2

    check_calls(function, lambda: [(torch.arange(12.0).view(3, 4)[:, ::2].t(),)], cpu_executor)


@pytest.mark.parametrize("name", ROW_MAJOR_UPDATES)
@pytest.mark.parametrize("trains", [False, True])
def test_an_update_keeps_the_strides_of_a_permuted_tensor(cpu_executor, name, trains):
    def function(x):
        permuted, row_major = x.t() * 2, x * 3
        ROW_MAJOR_UPDATES[name](permuted), ROW_MAJOR_UPDATES[name](row_major.t())
        return permuted, permuted + 1, row_major, row_major + 1

    check_calls(function, lambda: [(torch.randn(3, 4, requires_grad=trains),)], cpu_executor)


def test_strides_of_binary_operators_that_tracing_misjudges(cpu_executor):
    def function(x, y):
        functions = torch.copysign, torch.floor_divide, torch.xlogy, torch.special.xlog1py
        return [(f(x, y), f(y, x), f(x, 2.0)) for f in functions]

    def calls():
        return [(torch.rand(4, 3, 2).permute(2, 1, 0), y) for y in (torch.rand(2, 3, 4), torch.rand(4))]

    check_calls(function, calls, cpu_executor)


@pytest.mark.parametrize("kind", ["bilinear", "bicubic"])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_interpolation_of_bytes_is_left_to_pytorch(cpu_executor, kind, mode):
    def calls():
        return [(torch.randint(256, (1, 3, 9, 11), dtype=torch.uint8),)]

    with mode():
        fallbacks = [f"aten.upsample_{kind}2d.default"]
        check_calls(lambda x: F.interpolate(x, (13, 7), mode=kind), calls, cpu_executor, fallbacks)


@pytest.mark.parametrize(
    "settings", [{"scale_factor": 2.0}, {"size": (7, 4), "align_corners": True}], ids=str
)
def test_bilinear_interpolation_keeps_an_infinity(cpu_executor, settings):
    def calls():
        x = torch.rand(2, 3, 5, 6).contiguous(memory_format=torch.channels_last)
        x[0, 1, 2, 3] = torch.inf
        return [(x.requires_grad_(),)]

    check_calls(lambda x: F.interpolate(x, mode="bilinear", **settings), calls, cpu_executor)


@pytest.mark.parametrize("function", [torch.special.i0e, torch.special.i1e], ids=["i0e", "i1e"])
def test_gradient_of_a_scaled_bessel_function_is_rounded_once(quick_executor, function):
    x = torch.tensor([-8.5, 3, 20], dtype=BF16, device=quick_executor, requires_grad=True)
    (got,) = torch.autograd.grad(compiled(lambda x: function(x))(x).sum(), x)
    torch.testing.assert_close(got, torch.autograd.grad(function(x.double()).sum(), x)[0])


def test_ldexp_takes_32_bits_of_its_exponent(quick_executor):
    def calls():
        return [(torch.ones(3), torch.tensor([2**32 + 1, -(2**32), 3]))]

    check_calls(lambda x, n: torch.ldexp(x, n), calls, quick_executor)


class Lopsided(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return a * b

    @staticmethod
    def backward(ctx, gradient):
        a, b = ctx.saved_tensors
        return gradient * b, gradient * a * 10


def test_a_custom_function_that_gets_one_tensor_twice(cpu_executor):
    def function(x):
        return Lopsided.apply(x, x) + Lopsided.apply(y := x * 2, y)

    x = torch.arange(3.0, requires_grad=True)
    compiled(function)(x).sum().backward()
    assert x.grad.tolist() == [0, 55, 110]


def ahead(function, x):
    with torch._dynamo.config.patch(enable_aot_compile=True):
        return compiled(function, fullgraph=True).aot_compile(((x,), {}))


def test_compiling_ahead_refuses_that_function_alone(cpu_executor):
    x = torch.arange(3.0, requires_grad=True)
    with pytest.raises(RuntimeError, match=r"one tensor twice|same tensor"):
        ahead(lambda x: Lopsided.apply(x, x), x)
    ahead(lambda x: Lopsided.apply(x, x.view_as(x)), x)(x).sum().backward()
    assert x.grad.tolist() == [0, 11, 22]


@pytest.mark.parametrize(
    ("function", "may_refuse"),
    [
        (lambda x: ((y := x * 2).t_(), y / y.shape[0])[1], True),
        (lambda x: ((y := x * 2).unsqueeze_(0), y.shape), True),
        (lambda x: x.norm(dim=-1) + x[:, 0], True),
        (lambda x: (x * 2).t_() + x.norm(dim=0), False),
    ],
)
def test_compiling_ahead_uses_no_wrong_shape(cpu_executor, function, may_refuse):
    x = torch.arange(4.0).view(4, 1)
    try:
        got = ahead(function, x)(x)
    except NotImplementedError as refusal:
        assert may_refuse and "would trace this function wrongly" in str(refusal)
    else:
        torch.testing.assert_close(got, function(x))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_dropout_that_drops_nothing_gives_its_operand(cpu_executor, mode):
    def function(x, w):
        h = x * w
        torch.dropout(h, 0.0, True).mul_(3)
        return h + torch.dropout(x.clone(), 0.5, False), torch.dropout(total, 0.5, False).add_(1)

    x, w, total = torch.arange(3.0), torch.ones(3, requires_grad=True), torch.zeros(1)
    with mode():
        y, updated = compiled(function)(x, w)
    assert y.tolist() == [0, 4, 8] and total.tolist() == updated.tolist() == [1]
    assert not y.requires_grad or torch.autograd.grad(y.sum(), w)[0].tolist() == [0, 3, 6]


@pytest.mark.parametrize(
    "write",
    [
        lambda x, out: torch.add(x, 1, out=out),
        lambda x, out: torch.where(x > 0, x, -x, out=out),
        lambda x, out: torch.sort(x, out=(out, torch.empty_like(out, dtype=torch.int64)))[0],
    ],
)
def test_an_out_argument_keeps_its_strides(write):
    def function(x, out):
        return write(x, out), out + 1

    x, out, expected_out = torch.randn(4, 3).t(), torch.zeros(3, 4), torch.zeros(3, 4)
    got, expected = compiled(function)(x, out), function(x, expected_out)
    torch.testing.assert_close(got, expected, check_stride=True)
    assert got[0] is out
