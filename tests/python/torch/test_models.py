"""Whole training steps against eager mode."""

import copy

import pytest

torch = pytest.importorskip("torch")

import small_models
from backend_support import beyond_libraries, compiled, counting


def step(model, runner, loss_of):
    loss = loss_of(runner)
    loss.backward()
    gradients = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    return {"loss": loss.detach(), **gradients, **dict(model.named_buffers())}


def check_step(build, device, **options):
    torch.manual_seed(0)
    with torch.device(device):
        model, loss_of = build()
    twin = copy.deepcopy(model.train())
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        with counting() as growth:
            got = step(twin, compiled(twin, **options), loss_of)
        expected = step(model, model, loss_of)
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-5)
    assert growth["fallbacks"] and not beyond_libraries(growth["fallbacks"])


@pytest.mark.parametrize("build", small_models.MODELS)
@pytest.mark.parametrize("place", ["cpu_executor", "cuda"])
def test_model(build, place, request):
    check_step(build, request.getfixturevalue(place))


def test_model_on_the_simulator(simulator):
    check_step(small_models.llama, simulator)


def test_model_with_dynamic_shapes(cpu_executor):
    check_step(small_models.gpt2, cpu_executor, dynamic=True)


@pytest.mark.parametrize("foreach", [False, True])
def test_adamw(foreach, executor):
    def train(compile_step):
        torch.manual_seed(0)
        parameters = [torch.nn.Parameter(torch.randn(shape, device=executor)) for shape in [(5, 7), (9,)]]
        optimizer = torch.optim.AdamW(parameters, lr=0.01, foreach=foreach)
        update = compile_step(optimizer.step)
        for _ in range(3):
            for parameter in parameters:
                parameter.grad = torch.randn_like(parameter)
            update()
        return parameters, [optimizer.state[parameter]["exp_avg_sq"] for parameter in parameters]

    with counting() as growth:
        got = train(compiled)
    torch.testing.assert_close(got, train(lambda update: update))
    assert not growth["fallbacks"]


def test_loss_curve_follows_eager(cuda):
    def losses(compile_model):
        torch.manual_seed(0)
        with torch.device(cuda):
            model, _ = small_models.gpt2(layers=2)
            batches = (torch.randint(small_models.VOCABULARY, (100, 16, 1)) + torch.arange(16)) % 64
        runner, optimizer = compile_model(model.train()), torch.optim.AdamW(model.parameters(), lr=2e-3)
        curve = []
        for ids in batches:
            optimizer.zero_grad()
            loss = runner(input_ids=ids, labels=ids).loss
            loss.backward()
            optimizer.step()
            curve.append(loss.item())
        return torch.tensor(curve)

    expected = losses(lambda model: model)
    assert expected[-1] < expected[0] / 2
    torch.testing.assert_close(losses(compiled), expected, rtol=1e-2, atol=0)
