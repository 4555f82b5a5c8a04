"""Kernels keep their place among operations on streams and events."""

import pytest

torch = pytest.importorskip("torch")

from backend_support import compiled, counting
from torch._dynamo.variables import streams
from torch.autograd.graph import saved_tensors_hooks

close = torch.testing.assert_close
DELAY_CYCLES = 200_000_000


@pytest.fixture
def on_event(simulator, monkeypatch):
    """Gives a function that sets what recording or waiting does, so that no GPU is needed."""

    class Handle:
        pass

    def install(action):
        for name in ("wait", "record", "wait_event", "record_event", "wait_stream"):
            setattr(Handle, name, lambda *_: action())

    for name in ("_get_stream_by_index", "_get_event_by_index"):
        monkeypatch.setattr(streams, name, lambda _: Handle())
    return install


def test_a_kernel_stays_after_a_wait(on_event):
    def function(x, late):
        early = x * 2
        torch.ops.streams.wait_event(1, 0)
        return early + late * 3

    late = torch.zeros(4)
    on_event(lambda: late.numpy().fill(1))
    with counting() as growth:
        assert compiled(function, fullgraph=True)(torch.ones(4), late).tolist() == [5] * 4
    assert growth["launches"] == 2 and not growth["fallbacks"]


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_update_is_made_before_a_record(on_event, dynamic):
    def function(x):
        x.add_(x.shape[0])
        torch.ops.streams.record_event(1, 0)
        return x.mul_(2)

    twin, seen = compiled(function, dynamic=dynamic), []
    on_event(lambda: seen.append(x[0].item()))
    for size in (3, 4):
        x = torch.zeros(size)
        assert twin(x) is x and x[0] == 2 * size
    assert seen == [3, 4]


def test_gradients_and_modes_cross_sections(on_event):
    def function(x):
        y = x.sin()
        with torch.no_grad():
            torch.ops.streams.wait_stream(2, 0)
            with torch.fx.traceback.annotate({"stream": 2}):  # what Dynamo makes of `with stream:`
                scale = y * 2
            torch.ops.streams.wait_stream(0, 2)
        return (y * scale).sum()

    on_event(lambda: None)
    x = torch.randn(5, requires_grad=True)
    close(*(torch.autograd.grad(f(x), x) for f in (compiled(function, fullgraph=True), function)))


def test_a_stream_and_an_event_of_the_program_stay_out_of_the_compiled_sections(simulator):
    side = torch.Stream("cpu")

    def function(x):
        early = x * 2
        with side:
            return early + 1

    with counting() as growth:
        assert compiled(function, fullgraph=True)(torch.ones(4)).tolist() == [3] * 4
    assert growth["launches"] == 2


@pytest.mark.parametrize("options", [{}, {"fullgraph": True}, {"mode": "reduce-overhead"}], ids=str)
def test_kernels_run_on_the_stream_that_the_program_chose(cuda, options):
    side, done = torch.cuda.Stream(), torch.cuda.Event()

    def function(x, late):
        early = x * 2
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            total = early + late * 3
            done.record(side)
        done.wait(torch.cuda.current_stream())
        return total + 1

    twin, x, late = compiled(function, **options), torch.ones(64, device=cuda), torch.zeros(64, device=cuda)
    for step in range(4):
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(DELAY_CYCLES)
            late.fill_(step)
        with counting() as growth:
            assert twin(x, late).unique().tolist() == [3 + 3 * step]
        assert not growth["fallbacks"] and (step > 0 or growth["launches"] >= 3)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_an_activation_that_a_hook_gave_to_another_stream_is_left_alone(cuda, mode):
    x, weight = torch.randn(2048, 4, device=cuda), torch.randn(4, 1024, device=cuda, requires_grad=True)
    twin, side = compiled(lambda x, weight: (x @ weight).sin(), mode=mode), torch.cuda.Stream()
    offloaded = torch.zeros(2048, 1024, device=cuda)

    def offload(tensor):
        if tensor.shape == offloaded.shape:
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                torch.cuda._sleep(DELAY_CYCLES)
                offloaded.copy_(tensor.detach())
            tensor.record_stream(side)
        return tensor

    for _ in range(4):
        twin(x, weight).sum().backward()
    with saved_tensors_hooks(offload, lambda tensor: tensor):
        result = twin(x, weight)
    result.sum().backward()
    twin(x * 2, weight).sum().backward()
    torch.cuda.synchronize()
    close(offloaded, (x @ weight).detach())
