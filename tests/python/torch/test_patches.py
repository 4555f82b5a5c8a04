"""Each patch of PyTorch takes effect, and none outlasts the compile."""

import functools
import gc
import inspect
import sys
import threading
import types

import pytest

torch = pytest.importorskip("torch")

from backend_support import compiled
from torch._decomp import decomposition_table
from torch._functorch._aot_autograd import graph_compile
from torch._subclasses.fake_impls import op_implementations_dict

import fusewright
from fusewright._torch import private
from fusewright._torch.private import aot_cache, aot_tracing, joint_graph


def test_pytorch_calls_every_replacement(cpu_executor, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    originals, called = {}, set()

    def replacing(owner, name, value):
        originals.setdefault((owner, name), inspect.getattr_static(owner, name))

        def spy(*args, **kwargs):
            called.add((owner, name))
            return value(*args, **kwargs)

        is_method = inspect.isfunction(originals[owner, name])
        return private.replacing(
            owner, name, spy if is_method or not inspect.isclass(owner) else staticmethod(spy)
        )

    class Sine(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.sin())
        backward = staticmethod(lambda ctx, gradient: gradient * 2)

    for module in (aot_cache, joint_graph):
        monkeypatch.setattr(module, "replacing", replacing)
    for sine in (torch.sin, Sine.apply):  # only the first can be cached
        compiled(lambda x, sine=sine: sine(x).cos())(torch.ones(3, requires_grad=True))
    assert called == set(originals) != set()
    assert all(inspect.getattr_static(*place) is value for place, value in originals.items())


def test_replacing_a_missing_attribute_fails():
    with pytest.raises(AttributeError), private.replacing(torch, "no_such_function", None):
        pass


def test_tracing_rules_are_restored(cpu_executor):
    def rules():
        return dict(decomposition_table), dict(op_implementations_dict), [*handler.end_callbacks]

    def broken(x):
        norms = x.norm(dim=-1)
        return norms.transpose(0, norms.ndim - 3)  # out of range only with the true shape

    handler, x = torch._dynamo.callback_handler, torch.ones(5, 1)
    compiled(torch.sin)(x)
    before = rules()
    assert compiled(lambda x: x.clone().zero_().norm(dim=-1).shape)(x) == (5,)
    assert rules() == before
    with pytest.raises((IndexError, RuntimeError)):
        compiled(broken)(x)
    assert rules() == before
    assert not [rule for rule in op_implementations_dict.values() if "fusewright" in rule.__module__]


def left_in_pytorch():
    """Lists the attributes of PyTorch's modules and classes that are Fusewright's functions or classes."""

    def is_ours(value):
        value = value.__func__ if type(value) in (staticmethod, classmethod) else value
        value = value.func if type(value) is functools.partial else value
        is_code = type(value) is types.FunctionType or issubclass(type(value), type)
        return is_code and str(value.__module__).startswith("fusewright")

    modules = [x for name, x in list(sys.modules.items()) if name.partition(".")[0] == "torch" and x]
    classes = {id(x): x for module in modules for x in vars(module).values() if issubclass(type(x), type)}
    owners = [*modules, *(x for x in classes.values() if not is_ours(x))]
    return [(owner, name) for owner in owners for name, value in vars(owner).items() if is_ours(value)]


def test_nothing_of_ours_stays_in_pytorch(cpu_executor):
    class Product(torch.autograd.Function):
        forward = staticmethod(lambda ctx, a, b: a * b)
        backward = staticmethod(lambda ctx, gradient: (gradient, gradient * 2))

    def function(x, w):
        return Product.apply(x, x).clone().t_(), w.log()

    x, w = (torch.ones(3, 1, requires_grad=True) for _ in range(2))
    loss = compiled(function)(x, w)[0].sum() + fusewright.fuse(lambda x: x.sin())(x).sum() * 0
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        loss.backward()
    assert x.grad.unique().tolist() == [3] and w.grad is None
    assert left_in_pytorch() == []
    assert torch._C._dynamo.compiled_autograd.set_autograd_compiler(None, False)[0] is None
    with private.replacing(torch.Tensor, "register_hook", private.hint):
        assert left_in_pytorch() == [(torch.Tensor, "register_hook")]


def test_two_threads_do_not_patch_at_once(cpu_executor, monkeypatch):
    """The first to end would restore PyTorch's rules, and the second would then restore the first's."""
    x, warm, results = torch.ones(3), compiled(torch.neg), []
    warm(x)
    other = threading.Thread(target=lambda: results.append(compiled(lambda x: x + 2)(x)))
    caller = threading.Thread(target=lambda: results.append(warm(x)))
    keep = aot_tracing.unused_checks.keep

    def while_tracing(module):
        if other.ident is None:
            for thread in (caller, other):
                thread.start()
                thread.join(None if thread is caller else 0.5)
            assert other.is_alive()
        keep(module)

    monkeypatch.setattr(aot_tracing.unused_checks, "keep", while_tracing)
    results.append(fusewright.fuse(lambda x: x + 1)(x))
    other.join()
    assert sorted(y[0].item() for y in results) == [-1, 2, 3] and left_in_pytorch() == []


@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_garbage_collector_is_left_as_it_was(cpu_executor, is_enabled):
    (gc.enable if is_enabled else gc.disable)()
    try:
        compiled(torch.sin)(torch.ones(3, requires_grad=True)).sum().backward()
        assert gc.isenabled() is is_enabled
    finally:
        gc.enable()


def test_the_key_of_a_trace_covers_pytorchs_source(monkeypatch, tmp_path):
    def key(text):
        (tmp_path / "inner" / "rules.py").write_text(text)
        return aot_cache._hash_of_pytorch.__wrapped__()

    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "__init__.py").touch()
    monkeypatch.setattr(torch, "__file__", str(tmp_path / "__init__.py"))
    assert key("a = 1") == key("a = 1") != key("a = 2")


def test_pytorchs_log_of_the_graphs_still_works(cpu_executor, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    log, texts = torch._logging.getArtifactLogger(graph_compile.__name__, "aot_graphs"), []
    monkeypatch.setattr(log, "isEnabledFor", lambda _: True)
    monkeypatch.setattr(log, "info", lambda form, *args: texts.append(form % args))
    compiled(lambda x: x.sin())(torch.ones(3, requires_grad=True))
    assert any("aten.cos" in text for text in texts)
