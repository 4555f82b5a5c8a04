"""The gallery in examples/, against PyTorch's own operators."""

import copy
import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from backend_support import counting, observe

EXAMPLES = Path(__file__).parents[3] / "examples"
PRODUCTS = {"aten.addmm.default", "aten.bmm.default", "aten.mm.default"}
ROWS, IMAGES, CHANNELS = (6, 40), (3, 4, 6, 10), (4,)


def masked_softmax(x, hidden, dim):
    return torch.ops.aten._safe_softmax(x.masked_fill(hidden, -torch.inf), dim)


def hidden():
    return (torch.rand(ROWS) < 0.4).index_fill(0, torch.tensor(2), True)


# The reference, and its arguments: a shape stands for a random leaf, and a function for what it gives.
CASES = {
    "argmax": (torch.argmax, ROWS, 1),
    "max_with_index": (torch.max, ROWS, 0),
    "total": (torch.sum, ROWS, 1),
    "mean": (torch.mean, ROWS, 0),
    "var": (torch.var, ROWS, 1),
    "var_mean": (torch.var_mean, ROWS, 1),
    "softmax": (torch.softmax, ROWS, 1),
    "masked_softmax": (masked_softmax, ROWS, hidden, 1),
    "cosine_similarity": (F.cosine_similarity, ROWS, ROWS, 1),
    "batch_norm": (F.batch_norm, IMAGES, *[lambda: torch.rand(4)] * 2, CHANNELS, CHANNELS, True),
    "group_norm": (F.group_norm, IMAGES, 2, CHANNELS, CHANNELS),
    "instance_norm": (lambda x, w, b: F.instance_norm(x, weight=w, bias=b), IMAGES, CHANNELS, CHANNELS),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, (40,), w, b), ROWS, (40,), (40,)),
    "rms_norm": (lambda x, w: F.rms_norm(x, (40,), w, 1e-5), ROWS, (40,)),
    "gelu": (F.gelu, ROWS),
    "shifted_gelu": (lambda x, bias: F.gelu(x + bias), ROWS, (40,)),
    "geglu": (lambda x: x[:, :20] * F.gelu(x[:, 20:]), ROWS),
    "relu": (F.relu, ROWS),
    "leaky_relu": (F.leaky_relu, ROWS, 0.2),
    "prelu": (F.prelu, IMAGES, CHANNELS),
    "silu": (F.silu, ROWS),
    "max_pool2d": (F.max_pool2d, IMAGES, 2),
    "adaptive_avg_pool2d": (F.adaptive_avg_pool2d, IMAGES, [4, 3]),
}


@pytest.fixture(scope="module")
def library():
    return runpy.run_path(str(EXAMPLES / "operator_library.py"))


@pytest.fixture(scope="module")
def alibi():
    return runpy.run_path(str(EXAMPLES / "alibi_encoder.py"))


def made(recipes, device, differentiable):
    def make(recipe):
        if isinstance(recipe, tuple):
            return torch.randn(recipe, requires_grad=differentiable)
        return recipe() if callable(recipe) else recipe

    torch.manual_seed(0)
    with torch.device(device):
        return [make(recipe) for recipe in recipes]


@pytest.mark.parametrize("name", CASES)
def test_operator(library, name, kernel_executor):
    reference, *recipes = CASES[name]
    ours, theirs = (made(recipes, kernel_executor, name != "argmax") for _ in range(2))
    with counting() as growth:
        got = observe(library[name], ours, 0)
    torch.testing.assert_close(got, observe(reference, theirs, 0), rtol=1e-5, atol=1e-4)
    assert growth["fallbacks"] == {}
    assert growth["launches"] > 0


def test_dropout(library, kernel_executor):
    x = torch.ones(64, 128, device=kernel_executor, requires_grad=True)
    with counting() as growth:
        y = library["dropout"](x, 0.75)
        y.sum().backward()
    assert set(y.unique().tolist()) == {0, 4} and abs(y.mean() - 1) < 0.1
    assert torch.equal(x.grad, y)
    assert growth["fallbacks"] == {}


def test_encoder(alibi, quick_executor):
    torch.manual_seed(0)
    model = alibi["Encoder"](layers=1, dropout=0.0).to(quick_executor)
    twin = copy.deepcopy(model)
    tokens = torch.randint(1, 64, (3, 12), device=quick_executor)
    tokens[0, 7:], tokens[1] = 0, 0
    compiled = torch.compile(twin, backend="fusewright", fullgraph=True)
    with counting() as growth:
        got = observe(lambda *_: compiled(tokens), list(twin.parameters()), 0)
    expected = observe(lambda *_: model(tokens), list(model.parameters()), 0)
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)
    assert set(growth["fallbacks"]) == PRODUCTS
    # Padding changes nothing.
    torch.testing.assert_close([pooled[:1] for pooled in got["outputs"]], list(model(tokens[:1, :7])))


def test_encoder_learns_with_dropout(alibi, quick_executor):
    with counting() as growth:
        losses = alibi["train"](quick_executor, steps=8)
    assert losses[-1] < losses[0] / 2
    assert set(growth["fallbacks"]) == PRODUCTS


@pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")
def test_generation_with_int4_weights(quick_executor):
    transformers = pytest.importorskip("transformers")
    example = runpy.run_path(str(EXAMPLES / "generate_int4.py"))
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=96, n_embd=64, n_layer=1, n_head=2, initializer_range=0.3)
    model = transformers.GPT2LMHeadModel(config).eval().to(quick_executor)
    example["quantise"](model.base_model)
    prompt = torch.tensor([[5, 17, 3]], device=quick_executor)
    with counting() as growth:
        tokens = example["generate"](model, prompt, 6)
    assert growth["launches"] > 0 or quick_executor == "cpu"
    assert torch.equal(tokens, example["generate"](model, prompt, 6, compiles=False))
    assert len(tokens.unique()) > 1
