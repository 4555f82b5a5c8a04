"""Attention with a strided mask. On the CPU, plain arithmetic stands for the fused kernel."""

import pytest

torch = pytest.importorskip("torch")

import rewrite_support
from backend_support import compiled, observe
from rewrite_support import agree, calls, normal

from fusewright._torch.private.joint_graph import EFFICIENT_ATTENTION
from fusewright._torch.rewrites import attention_masks

aten = torch.ops.aten
F = torch.nn.functional
device, graphs = rewrite_support.device, rewrite_support.graphs


def heads_inside(x):
    return x.transpose(1, 2).contiguous().transpose(1, 2)


def weights_of(query, key, bias, scale):
    assert bias.shape == (*query.shape[:3], key.shape[2])
    assert bias.stride(3) == 1 and all(bias.stride(k) % 8 == 0 for k in range(3) if bias.shape[k] > 1)
    assert query.stride(2) % 4 == key.stride(2) % 4 == 0
    return (query @ key.mT * scale + bias).softmax(-1).nan_to_num()


def forward(query, key, value, bias, trains, *_, scale=None):
    result = weights_of(query, key, bias, scale or query.shape[3] ** -0.5) @ value
    totals = torch.zeros(*query.shape[:2], -(-query.shape[2] // 32) * 32 * trains)
    return heads_inside(result), totals, torch.tensor(0), torch.tensor(0)


def backward(grad, query, key, value, bias, result, *_, scale=None):
    scale = scale or query.shape[3] ** -0.5
    weights = weights_of(query, key, bias, scale)
    scores = weights * (grad @ value.mT - (grad * result).sum(-1, keepdim=True)) * scale
    return *map(heads_inside, (scores @ key, scores.mT @ query, weights.mT @ grad)), None


@pytest.fixture(autouse=True)
def kernel(device, monkeypatch):
    with torch.library._scoped_library("aten", "IMPL") as library:
        if device == "cpu":
            monkeypatch.setattr(
                attention_masks, "_kernel_takes", lambda *_: torch.backends.cuda.mem_efficient_sdp_enabled()
            )
            library.impl("_scaled_dot_product_efficient_attention", forward, "CPU")
            library.impl("_scaled_dot_product_efficient_attention_backward", backward, "CPU")
        yield


def by_arithmetic(*args, **kwargs):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return F.scaled_dot_product_attention(*args, **kwargs)


def operands(device):
    return [normal(device, 2, 3, length, 16) for length in (5, 11, 11)]


def flags(device, *shape):
    return (torch.rand(shape) < 0.6).to(device)


# The first two mask whole rows.
MASKS = {
    "expanded": lambda device: flags(device, 2, 1, 5, 1).expand(2, 1, 5, 11),
    "repeated": lambda device: (torch.arange(5, device=device) != 2)[:, None].expand(2, 3, 5, 11),
    "transposed": lambda device: flags(device, 11, 5).t(),
    "stepped": lambda device: flags(device, 2, 1, 1, 22)[..., ::2],
}


@pytest.mark.parametrize(("kind", "dynamic"), [*((kind, False) for kind in MASKS), ("expanded", True)])
def test_a_strided_mask_reaches_the_fused_kernel(graphs, device, kind, dynamic):
    def function(*args):
        return F.scaled_dot_product_attention(*args, scale=0.5).view(6, -1)

    args = [*operands(device), MASKS[kind](device)]
    got = observe(compiled(function, dynamic=dynamic), args, 0)
    expected = observe(lambda *args: by_arithmetic(*args, scale=0.5).view(6, -1), args, 0)
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)
    assert len(calls(graphs, EFFICIENT_ATTENTION)) == 1 and not calls(graphs, aten.bmm.default)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_an_encoders_layer_has_no_copies_around_the_kernel(graphs, device, mode):
    def function(x, *weights):
        mask = (torch.arange(8, device=device) >= 0)[:, None].expand(2, 1, 8, 8)
        heads = (F.linear(x, weight).view(2, 8, 2, 16).transpose(1, 2) for weight in weights[:3])
        result = F.scaled_dot_product_attention(*heads, mask)
        return F.linear(result.transpose(1, 2).contiguous().view(2, 8, 32), weights[3])

    args = [normal(device, 2, 8, 32), *((normal(device, 32, 32) / 8).detach() for _ in range(4))]
    with mode():
        torch.testing.assert_close(compiled(function)(*args), function(*args), rtol=1e-4, atol=1e-4)
    assert len(calls(graphs, EFFICIENT_ATTENTION)) == 1
    assert not calls(graphs[:1], aten.clone.default)
    assert len(calls(graphs[:1], aten.mm.default)) == (4 if mode is torch.enable_grad else 2)


def test_other_attention_is_left_to_pytorch(graphs, device):
    def function(query, key, value, mask):
        lowest = torch.where(mask[..., :1], 0, torch.finfo(query.dtype).min).expand_as(mask)
        attend = F.scaled_dot_product_attention
        return attend(query, key, value, lowest), torch.func.grad(
            lambda x: attend(x, key, value, mask).sum()
        )(query)

    args = [*(x.detach() for x in operands(device)), MASKS["repeated"](device)]
    torch.testing.assert_close(compiled(function)(*args), function(*args))
    assert not calls(graphs, EFFICIENT_ATTENTION)
    assert not aten.scaled_dot_product_attention.default.py_kernels


def test_dropout_keeps_eager_modes_draws_if_asked(graphs, device):
    def function(*args):
        return F.scaled_dot_product_attention(*args, dropout_p=0.5)

    agree(function, *operands(device), MASKS["repeated"](device), options={"fuse_random": False})


def test_dropping_everything_is_left_to_pytorch(graphs, device):
    def function(*args):
        return F.scaled_dot_product_attention(*args, dropout_p=1.0)

    assert not compiled(function)(*operands(device), MASKS["repeated"](device)).any()
    assert not calls(graphs, EFFICIENT_ATTENTION)


@pytest.mark.parametrize("aligned", [False, True])
def test_a_single_query_needs_an_aligned_stride(graphs, device, aligned):
    query = normal(device, 2, 3, 1, 16) if aligned else normal(device, 2, 3, 16, 1).mT
    args = [x.detach() for x in (query, *operands(device)[1:], MASKS["stepped"](device))]
    got = compiled(lambda *args: F.scaled_dot_product_attention(*args))(*args)
    torch.testing.assert_close(got, by_arithmetic(*args), rtol=1e-4, atol=1e-4)
    assert len(calls(graphs, EFFICIENT_ATTENTION)) == aligned


def test_a_choice_of_backends_is_honoured(graphs, device):
    agree(by_arithmetic, *operands(device), MASKS["repeated"](device))
    assert not calls(graphs, EFFICIENT_ATTENTION)
