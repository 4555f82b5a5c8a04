"""torch.compile generates depthwise convolutions where they are quicker than PyTorch's."""

import pytest

torch = pytest.importorskip("torch")

import rewrite_support
from backend_support import counting
from rewrite_support import agree, calls, normal, whole

from fusewright._torch.lowering.operators.depthwise import CONVOLUTION, INPUT_GRADIENT, WEIGHT_GRADIENT
from fusewright._torch.rewrites import depthwise
from fusewright._torch.rewrites.depthwise_costs import Depthwise, is_worth_generating

aten = torch.ops.aten
F = torch.nn.functional
device, graphs = rewrite_support.device, rewrite_support.graphs


@pytest.fixture
def generated(monkeypatch):
    """The operators that are generated, whatever they cost."""
    chosen = {CONVOLUTION, INPUT_GRADIENT, WEIGHT_GRADIENT}
    monkeypatch.setattr(depthwise, "is_worth_generating", lambda _, operator: operator in chosen)
    return chosen


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_block_trains_with_no_call(graphs, device, generated, layout, dynamic):
    def block(x, weight, bias):
        y = F.conv2d(x.relu(), weight, bias, 2, (1, 2), groups=8).relu()
        return y, y.sum((2, 3))

    x = whole(device, 2, 8, 9, 12, dtype=torch.float32).detach().contiguous(memory_format=layout)
    weight, bias = (
        torch.nn.Parameter(whole(device, *shape, dtype=torch.float32)) for shape in ((8, 1, 3, 5), (8,))
    )
    with counting() as growth:
        agree(block, x.requires_grad_(), weight, bias, dynamic=dynamic)
    assert not growth["fallbacks"]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_an_infinite_weight_treats_the_padding_as_in_eager_mode(device, generated, layout):
    def convolve(x, weight):
        return F.conv2d(x, weight, padding=1, groups=32)

    x = torch.ones(4, 32, 16, 16, device=device).contiguous(memory_format=layout)
    weight = torch.full((32, 1, 3, 3), torch.inf, device=device)
    with counting() as growth:
        got = torch.compile(convolve, backend="fusewright")(x, weight)
    assert not growth["fallbacks"]
    torch.testing.assert_close(got, convolve(x, weight), equal_nan=True)


def test_a_causal_convolution_of_a_transposed_sequence(graphs, device, generated):
    def mixer(x, weight, bias):
        return F.conv1d(x.mT, weight, bias, padding=3, groups=16)[..., :12].relu().mT.contiguous()

    with counting() as growth:
        agree(mixer, whole(device, 2, 12, 16), whole(device, 16, 1, 4), whole(device, 16))
    assert not growth["fallbacks"]


@pytest.mark.parametrize("left", [INPUT_GRADIENT, WEIGHT_GRADIENT])
def test_one_gradient_may_stay_with_pytorch(graphs, device, generated, left):
    generated.remove(left)
    agree(lambda x, w: F.conv2d(x, w, groups=4), whole(device, 2, 4, 5, 6), whole(device, 8, 1, 2, 3))
    (call,) = calls(graphs, aten.convolution_backward.default)
    assert call.args[-1] == [left is INPUT_GRADIENT, left is WEIGHT_GRADIENT, False]


def test_other_grouped_convolutions_stay_with_pytorch(graphs, device, generated):
    def others(x, pairs, singles):
        return F.conv1d(x, pairs, groups=2), F.conv_transpose1d(x, singles, groups=4)

    agree(others, whole(device, 2, 4, 7), whole(device, 4, 2, 3), whole(device, 4, 1, 3))
    assert not calls(graphs, *generated)


@pytest.mark.parametrize("operator", [CONVOLUTION, INPUT_GRADIENT, WEIGHT_GRADIENT])
def test_another_backend_can_run_the_operators(operator):
    x, weight = normal("cpu", 2, 4, 9), normal("cpu", 4, 1, 3)
    y = F.conv1d(x, weight, None, 2, 1, 1, 4)
    expected = dict(
        zip((INPUT_GRADIENT, WEIGHT_GRADIENT), torch.autograd.grad(y, (x, weight), y), strict=True)
    )
    operands = (x, weight, None) if operator is CONVOLUTION else (y, x, weight)
    with torch.no_grad():
        torch.testing.assert_close(operator(*operands, [2], [1], [1]), expected.get(operator, y))


@pytest.mark.parametrize(
    ("sizes", "taps", "is_channels_last", "is_generated"),
    [
        ((4, 8192, 2048), (4,), True, True),
        ((128, 32, 112, 112), (3, 3), True, True),
        ((64, 96, 56, 56), (7, 7), False, True),
        ((25, 4096, 197), (127,), False, False),  # no tile divides 197, so threads would share no loads
    ],
)
def test_the_estimates_choose(sizes, taps, is_channels_last, is_generated):
    ones, padding = (1,) * len(taps), tuple(count // 2 for count in taps)
    conv = Depthwise(torch.bfloat16, is_channels_last, sizes, (sizes[1], 1, *taps), ones, padding, ones)
    for operator in (CONVOLUTION, INPUT_GRADIENT, WEIGHT_GRADIENT):
        assert is_worth_generating(conv, operator) == is_generated
