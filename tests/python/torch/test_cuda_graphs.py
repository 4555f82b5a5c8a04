"""mode="reduce-overhead". Most tests also run on an imitation of a GPU's graphs."""

import contextlib
import copy
import logging
import subprocess
import sys
import threading
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

import small_models
from backend_support import compiled
from imitation_gpu import ImitationGpu

import fusewright

F = torch.nn.functional
close = torch.testing.assert_close
pytestmark = pytest.mark.filterwarnings("error:Fusewright runs a graph without")


@pytest.fixture
def imitation(cpu_executor, monkeypatch):
    monkeypatch.setattr("fusewright._torch.private.cuda.gpu_for", lambda device: ImitationGpu())
    return cpu_executor


@pytest.fixture(params=["imitation", "cuda"])
def device(request):
    torch.manual_seed(0)
    return request.getfixturevalue(request.param)


def replayed(function, **options):
    return compiled(function, mode="reduce-overhead", **options)


@contextlib.contextmanager
def replays(least, most=None):
    before = fusewright.stats()["replays"]
    yield
    count = fusewright.stats()["replays"] - before
    assert least <= count <= (count if most is None else most)


def network(device, dropout=0.0):
    nn = torch.nn
    layers = [nn.Linear(8, 16), nn.BatchNorm1d(16), nn.GELU(), nn.Dropout(dropout), nn.Linear(16, 8)]
    return nn.Sequential(*layers).to(device)


def gradients(model):
    return [parameter.grad for parameter in model.parameters()]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_outputs_outlive_later_replays(device, mode):
    model = network(device).eval()
    twin, inputs = replayed(model), [torch.randn(4, 8, device=device) for _ in range(6)]
    with mode(), replays(5, 5):
        results = [twin(x) for x in inputs]
        close(results, [model(x) for x in inputs])


def test_a_replay_launches_and_calls_nothing_on_cuda(cuda):
    model, x = network(cuda).eval().requires_grad_(False), torch.randn(4, 8, device=cuda)
    twin = replayed(model)
    twin(x), twin(x)
    before = fusewright.stats()
    close(twin(x), model(x))
    assert fusewright.stats() == before | {"replays": before["replays"] + 1}


def test_an_input_that_stayed_and_then_moves(device):
    def function(x, weight):
        return (x @ weight).relu()

    twin, (x, weight) = replayed(function), torch.randn(2, 4, 4, device=device).unbind()
    with replays(7, 7):
        for step in range(8):
            x = x.normal_() if step < 3 else torch.randn_like(x)
            weight = weight.clone() if step == 6 else weight.normal_()
            close(twin(x, weight), function(x, weight))


def test_layouts_of_inputs_and_outputs(device):
    def function(a, b, c):
        y = a.sin().t() * b.t()
        return y, y[1:], c + 1, a[0], (a > 0).sum(), a[:0] * 2

    twin, kept = replayed(function), []
    with replays(3, 3):
        for _ in range(4):
            a, b = torch.randn(3, 11, device=device)[:, 1::2], torch.randn(5, device=device).expand(3, 5)
            args = a, b, torch.randint(9, (7,), device=device)[1:]
            kept.append((twin(*args), function(*args), args))
    for got, expected, (a, *_) in kept:
        close(got, expected, check_stride=True)
        assert got[1].data_ptr() == got[0][1:].data_ptr()
        assert got[3].data_ptr() == a.data_ptr()


def test_cache_of_keys_and_values_is_updated_in_place(device):
    def decode(x, position, keys, values):
        keys.index_copy_(1, position, x * 2)
        values[:, position] = x.cos()
        scores = (x @ keys.transpose(1, 2)).masked_fill(
            torch.arange(8, device=x.device) > position, -torch.inf
        )
        return scores.softmax(-1) @ values

    twin = replayed(decode)
    with replays(14, 14), torch.no_grad():
        # Two sequences take turns, each with its own cache.
        caches = [[torch.zeros(2, 8, 4, device=device) for _ in range(4)] for _ in range(2)]
        for step in range(8):
            for cache in caches:
                x, position = torch.randn(2, 1, 4, device=device), torch.tensor([step], device=device)
                close(twin(x, position, *cache[:2]), decode(x, position, *cache[2:]))
                close(cache[:2], cache[2:])
    assert caches[0][0]._version >= 8


@pytest.mark.parametrize("fuse_random", [True, False])
def test_each_replay_draws_anew(device, fuse_random):
    twin = compiled(lambda x: F.dropout(x), options={"cuda_graphs": True, "fuse_random": fuse_random})
    x, runs = torch.ones(256, device=device), []
    with replays(7, 7):
        for _ in range(2):
            torch.manual_seed(3)
            runs.append([tuple(twin(x).tolist()) for _ in range(4)])
    assert len(set(runs[0])) == 4
    assert runs[0] == runs[1]


def test_sizes_and_numbers_that_change(device):
    def function(x, count, scale):
        return x.softmax(-1) * scale + count, x.shape[0] * 2

    twin = replayed(function, dynamic=True)
    with replays(8, 9):
        for _ in range(3):
            for rows, count, scale in [(3, 2, 0.5), (5, 2, 0.5), (5, 4, 0.5), (5, 4, 0.25)]:
                x = torch.randn(rows, 6, device=device)
                close(twin(x, count, scale), function(x, count, scale))


def test_training(device):
    model = network(device)
    twin = copy.deepcopy(model)
    fast, losses = replayed(twin), {model: [], twin: []}
    optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (model, twin)]
    with replays(12):
        for step in range(8):
            x = torch.randn(6, 8, device=device)
            for each, run, optimizer in zip((model, twin), (model, fast), optimizers, strict=True):
                losses[each].append(run(x).square().mean())
                losses[each][-1].backward()
                if step % 2:  # gradients add up over two steps
                    optimizer.step()
                    optimizer.zero_grad()
    close(losses[twin], losses[model], rtol=1e-4, atol=1e-5)
    close(twin.state_dict(), model.state_dict(), rtol=1e-4, atol=1e-5)


def test_forward_passes_that_wait_for_their_backward_passes(device):
    model = network(device).eval()
    twin = copy.deepcopy(model)
    fast = replayed(twin)
    with replays(15):
        for _ in range(4):
            x = torch.randn(6, 8, device=device, requires_grad=True)
            results = []
            for each, run in ((model, model), (twin, fast)):
                each.zero_grad()
                loss = run(run(x)).sum() + run(x * 2).square().sum()
                results.append([loss, torch.autograd.grad(loss, x, retain_graph=True)])
                run(x + 1)  # must not disturb the retained activations
                loss.backward()
                results[-1].append(gradients(each))
            close(results[1], results[0], rtol=1e-4, atol=1e-4)


def test_backward_pass_sees_the_mask_of_its_replay(device):
    twin, masks = replayed(lambda x: F.dropout(x.exp())), set()
    with replays(7):
        for _ in range(5):
            x = torch.zeros(256, device=device, requires_grad=True)
            y = twin(x)
            y.sum().backward()
            close(x.grad, y.detach())
            masks.add(tuple(y.tolist()))
    assert len(masks) == 5


def test_layers_that_share_one_graph(device):
    layers = [torch.nn.Linear(8, 8, device=device) for _ in range(3)]

    def block(layer, x):
        return layer(x).tanh()

    twin = replayed(block)
    with replays(15):
        for _ in range(4):
            x, results = torch.randn(4, 8, device=device, requires_grad=True), []
            for run in (block, twin):
                y = run(layers[2], run(layers[1], run(layers[0], x)))
                results.append((y, torch.autograd.grad(y.sum(), [x, *(layer.weight for layer in layers)])))
            close(*results)


def test_graph_breaks_and_threads(device):
    def function(x):
        y = x.sin() * 2
        torch._dynamo.graph_break()
        return y, (y + x).cumsum(0)

    twin, results = replayed(function), []
    twin(torch.ones(64, device=device))

    def work(rows):
        for x in rows:
            results.append((twin(x), function(x)))

    with replays(16):
        threads = [
            threading.Thread(target=work, args=[[torch.randn(64, device=device) for _ in range(5)]])
            for _ in range(2)
        ]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    assert len(results) == 10
    for got, expected in results:
        close(got, expected, rtol=1e-4, atol=1e-4)


def test_graph_that_waits_for_the_device_is_not_recorded(device, caplog):
    caplog.set_level(logging.INFO, "fusewright")
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True), replays(0, 0):
        twin = replayed(lambda x: x[x > 0] * 2, fullgraph=True)
        for _ in range(3):
            x = torch.randn(9, device=device)
            close(twin(x), x[x > 0] * 2)
    assert "a graph is not replayed, because the size of" in caplog.text


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: torch.linalg.inv(x), "cannot be captured"),
        (lambda x: x.index_put([x > 0], x.flatten()[:2]), "waits for the device"),
        (
            lambda x: torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x,)),
            "cond waits for the device",
        ),
    ],
)
def test_calls_that_cannot_be_captured(device, caplog, function, reason):
    twin, x = replayed(function), torch.eye(2, device=device)
    with caplog.at_level(logging.INFO, "fusewright"), replays(0, 0):
        results = [twin(x) for _ in range(3)]
    close(results, [function(x)] * 3)
    assert reason in caplog.text


def test_cpu_tensors_run_as_without_the_mode(cpu_executor):
    twin = replayed(lambda x: x + 1)
    with replays(0, 0):
        assert [twin(torch.ones(1)).item() for _ in range(3)] == [2, 2, 2]


def test_host_tensors_with_cuda(cuda):
    def function(x, table, step):
        step += 1
        return x * step + table.to(x.device)

    twin, x, step = replayed(function), torch.ones(4, device=cuda), torch.zeros(())
    with replays(0, 0):
        assert [twin(x, torch.ones(4), step)[0].item() for _ in range(4)] == [2, 3, 4, 5]


def test_inside_the_callers_own_cuda_graph(cuda):
    twin, x = replayed(lambda x: x * 2 + 1), torch.ones(8, device=cuda)
    twin(x), twin(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = twin(x)
    x.fill_(3)
    graph.replay()
    assert y.tolist() == [7] * 8


def test_each_cuda_stream_has_its_own_recordings(cuda):
    model, results = network(cuda).eval().requires_grad_(False), []
    twin, streams = replayed(model), [torch.cuda.Stream(), torch.cuda.Stream()]
    torch.cuda.synchronize()
    with replays(6, 6):
        for stream in streams * 4:
            with torch.cuda.stream(stream):
                x = torch.randn(4, 8, device=cuda)
                results.append((twin(x), model(x)))
    torch.cuda.synchronize()
    close(*zip(*results, strict=True))


@pytest.mark.parametrize("kind", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_attention_with_dropout_on_cuda(cuda, kind):
    def function(q, k, v):
        return F.scaled_dot_product_attention(q * 2, k, v, dropout_p=0.5)

    twin, seen = replayed(function), set()
    q, k = torch.randn(2, 1, 2, 64, 64, device=cuda, dtype=torch.float16)
    # With these values, the output is the matrix of weights that dropout kept.
    v = torch.eye(64, device=cuda, dtype=torch.float16).repeat(1, 2, 1, 1).requires_grad_()
    attention = torch.nn.attention
    with attention.sdpa_kernel(getattr(attention.SDPBackend, kind)), replays(7):
        for _ in range(5):
            weights = twin(q, k, v)
            (gradient,) = torch.autograd.grad(weights, v, v.detach())
            close(gradient, weights.detach().transpose(2, 3), rtol=1e-2, atol=2e-3)
            seen.add(tuple((weights == 0).flatten().tolist()))
    assert len(seen) == 5


def test_convolutions_under_autocast_on_cuda(cuda):
    nn = torch.nn
    model = nn.Sequential(nn.Conv2d(8, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 8, 3)).to(cuda)
    twin = copy.deepcopy(model)
    fast = replayed(twin)
    plain = torch.compile(model, backend=fusewright._torch.backend.compile_graph)
    with replays(7):
        for _ in range(5):
            x = torch.randn(4, 8, 12, 12, device=cuda)
            for each, run in ((model, plain), (twin, fast)):
                each.zero_grad()
                with torch.autocast(cuda, torch.bfloat16):
                    run(x).float().square().mean().backward()
            close(gradients(twin), gradients(model), rtol=2e-2, atol=1e-3)
    close(twin.state_dict(), model.state_dict())


@pytest.mark.parametrize("build", [small_models.gpt2, small_models.llama])
def test_language_model_trains_as_without_cuda_graphs(cuda, build):
    with torch.device(cuda):
        model, loss_of = build()

    def train(mode):
        twin = copy.deepcopy(model)
        fast, optimizer = compiled(twin, mode=mode), torch.optim.SGD(twin.parameters(), lr=0.1)
        for _ in range(6):
            optimizer.zero_grad()
            loss = loss_of(fast)
            loss.backward()
            optimizer.step()
            yield loss

    with replays(9):
        close(list(train("reduce-overhead")), list(train("default")), rtol=1e-4, atol=1e-4)


def test_cuda_memory_stays_level(cuda):
    model = network(cuda, dropout=0.1)
    twin, levels = replayed(model), []
    for _ in range(40):
        model.zero_grad()
        loss = twin(torch.randn(4096, 8, device=cuda)).sum()
        loss.backward()
        levels.append(torch.cuda.memory_reserved())
    assert levels[-1] <= levels[19]


# These would disturb the other tests of the process if they failed.
FAULTS = """
import pytest, torch, fusewright
from backend_support import compiled

@torch.library.custom_op("fusewright_tests::waits", mutates_args=())
def waits(x: torch.Tensor) -> torch.Tensor:
    return x * x.sum().item()

waits.register_fake(torch.empty_like)
twin, x = compiled(lambda x: waits(x + 1), mode="reduce-overhead"), torch.ones(4, device="cuda")
with pytest.warns(UserWarning, match="capturing it failed"):
    assert [twin(x)[0].item() for _ in range(4)] == [16] * 4
assert torch.rand(8, device="cuda").sum() > 0

torch.cuda.empty_cache()
"""


def test_failed_capture_on_cuda(cuda):
    script = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})\n{FAULTS}"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("rows", [4, 1 << 16])
def test_an_unused_output_has_no_part_in_a_replay(device, rows):
    def heads(x, w):
        return (x.sin() * 2).sum(), (x * w).log()

    twin = replayed(heads)
    with replays(12):
        for step in range(10):
            used = int(step in (5, 7))
            x, w = ((torch.arange(rows * 4.0, device=device) * step).requires_grad_() for _ in range(2))
            got, expected = (
                torch.autograd.grad(each(x, w)[used].sum(), (x, w), allow_unused=True)
                for each in (twin, heads)
            )
            close(got, expected, equal_nan=True)
