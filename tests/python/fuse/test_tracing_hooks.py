"""Which functions are traced with hooks, and how those get on with other tools."""

import cProfile
import sys
import types

import numpy as np
import pytest

import fusewright as fw
from fusewright._fuse import authorship
from paused_tracing import Pause, set_other

pytestmark = pytest.mark.usefixtures("second_thread")


@pytest.fixture
def hooks(monkeypatch):
    """Lists each setting of a hook."""
    calls = []
    for name in ("settrace", "setprofile"):
        monkeypatch.setattr(sys, name, calls.append)
    return calls


@pytest.mark.parametrize("library", ["numpy", "torch", "jax.numpy"])
def test_array_code_is_traced_without_hooks(cpu_executor, hooks, meanwhile, library):
    xp = pytest.importorskip(library)
    model = types.SimpleNamespace(scale=1)

    @fw.fuse
    def function(x):
        terms = []
        for k in range(2):
            x = x * model.scale
            x += k
            terms.append(x)
        return xp.tanh(sum(terms)) * 0 + x

    meanwhile.append(lambda: setattr(model, "scale", 2))
    assert function(xp.ones(2)).tolist() == [5, 5] and model.scale == 2
    model.scale = 1
    assert function(xp.ones(2)).tolist() == [2, 2] and model.scale == 1 and not hooks


def test_so_is_a_statistic_of_scipys(cpu_executor, hooks):
    stats = pytest.importorskip("scipy.stats")
    fw.fuse(lambda x: stats.skew(x))(np.arange(5.0))
    assert not hooks


def residual_model(torch):
    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.build()

        def build(self):
            self.norm, self.linear = torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 3)

        def forward(self, x):
            y = self.linear(self.norm(x.float()))
            y += x
            return y

    return torch.nn.Sequential(Block(), torch.nn.Dropout(1.0)).eval()


def test_so_is_a_forward_pass(cpu_executor, hooks, meanwhile):
    torch = pytest.importorskip("torch")
    model, x = residual_model(torch), torch.ones(2, 3)
    function = fw.fuse(model)
    meanwhile.append(lambda: setattr(model[0].linear, "bias", torch.nn.Parameter(torch.ones(3))))
    for _ in range(2):
        torch.testing.assert_close(function(x), model(x))
    assert model[0].linear.bias.tolist() == [1] * 3 and not hooks


def test_a_change_that_such_a_pass_might_have_made_raises(cpu_executor, meanwhile):
    torch = pytest.importorskip("torch")
    model = residual_model(torch)
    meanwhile.append(lambda: model.append(torch.nn.ReLU()))
    with pytest.raises(TypeError, match=r"conftest.py:\d+: .* another thread's"):
        fw.fuse(model)(torch.ones(2, 3))
    assert len(model) == 3


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_passing_value_is_seen_without_hooks(cpu_executor, hooks, meanwhile, monkeypatch, library):
    x, model = pytest.importorskip(library).ones(2), types.SimpleNamespace(scale=1)
    operate = authorship.Authorship.operate

    def operate_and_reset(*args):
        result = operate(*args)
        Pause.pool.submit(setattr, model, "scale", 1).result()
        return result

    monkeypatch.setattr(authorship.Authorship, "operate", operate_and_reset)
    meanwhile.append(lambda: setattr(model, "scale", 5))
    function = fw.fuse(lambda x: x * model.scale)
    assert function(x)[0] == function(x)[0] == 1 and not hooks


def writing_modules(torch):
    class Counting(torch.nn.Module):
        calls = 0

        def note(self):
            self.calls += 1

        def forward(self, x):
            self.note()
            return x + 1

    class Hooked(Counting):
        def __init__(self):
            super().__init__()
            self.register_forward_hook(self.after)

        def after(self, *_):
            self.calls += 1

        def forward(self, x):
            return x + 1

    class Choosing(Counting):
        def forward(self, x):
            getattr(self, "NOTE".lower())()
            return x + 1

    class Registering(torch.nn.Module):
        calls = property(lambda self: len(self._modules))

        def forward(self, x):
            self.add_module(str(self.calls), None)
            return x + 1

    return {cls.__name__: cls() for cls in (Counting, Hooked, Choosing, Registering)}


@pytest.mark.parametrize("name", ["Counting", "Hooked", "Choosing", "Registering"])
def test_a_modules_own_write_is_made_once(cpu_executor, meanwhile, name):
    torch = pytest.importorskip("torch")
    model = writing_modules(torch)[name]
    meanwhile.append(int)
    fw.fuse(model)(torch.ones(2))
    assert model.calls == 1


@pytest.mark.parametrize("kind", ["dispatch", "function", "hook"])
def test_so_is_that_of_a_mode_or_a_global_hook(cpu_executor, meanwhile, kind):
    torch = pytest.importorskip("torch")
    from torch.utils._python_dispatch import TorchDispatchMode

    def note(self, func, _, args=(), kwargs=None):
        log.extend(["tanh"] * ("tanh" in str(func)))
        return func(*args, **(kwargs or {}))

    def count():
        log.clear()
        if kind == "hook":
            context = torch.nn.modules.module.register_module_forward_hook(lambda *_: log.append("tanh"))
        else:
            base = TorchDispatchMode if kind == "dispatch" else torch.overrides.TorchFunctionMode
            context = type("Noting", (base,), {f"__torch_{kind}__": note})()
        with context:
            fw.fuse(lambda x: model(x) + len(log) * 0)(torch.ones(2))
        return len(log)

    log, model = [], torch.nn.Tanh()
    meanwhile += [int] * 4
    assert count() == 1


def test_an_unknown_python_gets_no_hooks_and_no_wrong_write(cpu_executor, hooks, monkeypatch):
    monkeypatch.setattr(authorship, "_IS_KNOWN_PYTHON", False)
    log = []

    @fw.fuse
    def function(x, *, writes):
        with Pause:
            log.extend([1] * writes)
        return x + 1

    Pause.actions += [int, int]
    assert function(np.ones(2), writes=False)[0] == 2
    with pytest.raises(TypeError, match=r"hooks.py:\d+: .* another thread's"):
        function(np.ones(2), writes=True)
    assert log == [1] and not hooks


def test_a_debugger_and_a_profiler_get_their_events(cpu_executor):
    state, lines, calls = {"own": 0, "other": 0}, [], []

    def function(x):
        state["own"] += 1
        with Pause:
            return x + 1

    def tracer(frame, event, arg):
        if frame.f_code is function.__code__:
            lines.append((event, frame.f_lineno))
            return tracer
        return None

    def profiler(frame, event, arg):
        if frame.f_code is function.__code__ and event in ("call", "return"):
            calls.append(event)

    def events(function):
        hooks = sys.gettrace(), sys.getprofile()
        sys.settrace(tracer), sys.setprofile(profiler)
        try:
            function(np.ones(3))
            assert (sys.gettrace(), sys.getprofile()) == (tracer, profiler)
        finally:
            sys.settrace(hooks[0]), sys.setprofile(hooks[1])
        found = lines[:], calls[:]
        lines.clear(), calls.clear()
        return found

    assert events(fw.fuse(function)) == events(function)
    Pause.actions.append(lambda: set_other(state))
    events(fw.fuse(function))
    with cProfile.Profile():
        fw.fuse(function)(np.ones(3))
    assert state == {"own": 4, "other": 7}
