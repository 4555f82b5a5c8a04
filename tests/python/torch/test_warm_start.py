"""AOTAutograd's cache: what a later compile takes from it, and what it must not."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from backend_support import check_calls, compiled
from torch._dynamo.utils import counters


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "traces"))


@contextlib.contextmanager
def hits(count):
    before = counters["aot_autograd"]["autograd_cache_hit"]
    yield
    assert counters["aot_autograd"]["autograd_cache_hit"] - before == count


def views_and_constants(x, y):
    y[1:].add_(x[0, 1:].detach())
    scale = torch.tensor([1.0, -0.0, 2.0, 4.0], device=x.device)
    return (x[1:, :4] * scale).t().softmax(0), x.detach().as_strided((2, 2), (1, 2), 1) * x.shape[0]


def branches(x, y):
    return torch.cond(y.sum() > 0, lambda z: z.sin(), lambda z: z.cos(), (x.detach(),)) + x


@pytest.mark.parametrize("place", ["cpu_executor", "cuda"])
@pytest.mark.parametrize(("dynamic", "gradient"), [(False, False), (True, True)])
def test_loaded_graph_gives_the_same_results(request, place, dynamic, gradient):
    def calls():
        sizes = (5, 7) if dynamic else (5,)
        return [(torch.randn(rows, 6, requires_grad=gradient), torch.randn(6)) for rows in sizes]

    for count in (0, 1):
        with hits(count):
            check_calls(views_and_constants, calls, request.getfixturevalue(place), dynamic=dynamic)


def test_a_saved_graph_has_its_bodies(cpu_executor):
    x = torch.randn(3)
    with torch._dynamo.config.patch(enable_aot_compile=True):
        ahead = compiled(branches, fullgraph=True).aot_compile(((x, torch.ones(2)), {}))
    saved = ahead._artifacts.compiled_fn
    loaded = saved.deserialize_compile_artifacts(saved.serialize_compile_artifacts(saved))
    for y in (torch.ones(2), -torch.ones(2)):
        torch.testing.assert_close(*loaded(y, x), branches(x, y))


def test_loaded_model_draws_the_same_numbers_and_keeps_its_graph(cpu_executor):
    model, x = torch.nn.TransformerEncoderLayer(8, 2, 16), torch.randn(3, 2, 8)
    results = []
    for count in (0, 1):
        with hits(count):
            torch.manual_seed(1)
            loss = compiled(model)(x).sin().sum()
            first = torch.autograd.grad(loss, model.parameters(), retain_graph=True)
            results.append((loss, first, torch.autograd.grad(loss, model.parameters())))
    torch.testing.assert_close(results[0], results[1], rtol=0, atol=0)
    torch.testing.assert_close(results[1][1], results[1][2], rtol=0, atol=0)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_loaded_graph_leaves_out_an_unused_output(cpu_executor, dynamic):
    for count in (0, 1):
        x, w = (torch.zeros(3, requires_grad=True) for _ in range(2))
        with hits(count):
            used, _ = compiled(lambda x, w: (x.sin(), (x * w).log()), dynamic=dynamic)(x, w)
        used.sum().backward()
        assert x.grad.tolist() == [1, 1, 1] and w.grad is None


def test_guards_on_sizes_come_back(cpu_executor):
    def calls():
        return [(torch.randn(size),) for size in (8, 9, 3)]

    for count in (0, 2):
        with hits(count):
            check_calls(lambda x: x[:5] * 2 if x.shape[0] > 4 else x + 1, calls, cpu_executor, dynamic=True)


def test_float_that_tracing_builds_in_is_never_stale(cpu_executor):
    def calls():
        return [(torch.arange(4.0), bound) for bound in (0.5, 1.75, 3.0, 0.125)]

    check_calls(lambda x, bound: (x * bound).clamp(max=bound), calls, cpu_executor)


def test_options_are_part_of_the_key(cpu_executor):
    def draw(**options):
        torch.manual_seed(0)
        return compiled(lambda x: torch.rand_like(x), **options)(torch.ones(8))

    with hits(0):
        ours, eager = draw(), draw(options={"fuse_random": False})
    torch.manual_seed(0)
    assert torch.equal(eager, torch.rand(8))
    assert not torch.equal(eager, ours)


def test_our_source_is_part_of_the_key(cpu_executor, monkeypatch, tmp_path):
    from fusewright._torch import cache_key

    source = tmp_path / "package" / "_torch" / "warm_start.py"
    source.parent.mkdir(parents=True)
    monkeypatch.setattr(cache_key, "__file__", str(source))
    monkeypatch.setattr(cache_key, "_build", cache_key._build.__wrapped__)
    for text, count in [("a = 1", 0), ("a = 1", 1), ("a = 2", 0)]:
        source.write_text(text)
        with hits(count):
            assert compiled(lambda x: x + 1)(torch.ones(1)).item() == 2


def test_state_of_pytorch_is_part_of_the_key(cpu_executor):
    for dtype in (torch.bfloat16, torch.float16):
        with torch.autocast("cpu", dtype):
            assert compiled(lambda x: x @ x)(torch.ones(2, 2)).dtype == dtype
    try:
        for dtype in (torch.float64, torch.float32):
            torch.set_default_dtype(dtype)
            assert compiled(lambda x: x / 2)(torch.arange(2)).dtype == dtype
    finally:
        torch.set_default_dtype(torch.float32)


def test_overlap_of_arguments_is_part_of_the_key(cpu_executor):
    def function(a, b):
        a.add_(1)
        return b * 2

    memory = torch.zeros(5)
    assert compiled(function)(torch.zeros(3), torch.zeros(3)).tolist() == [0, 0, 0]
    assert compiled(function)(memory[:3], memory[1:4]).tolist() == [2, 2, 0]
    assert compiled(function)(memory.zero_()[:3], memory[2:]).tolist() == [2, 0, 0]


def test_custom_operator_is_traced_anew(cpu_executor):
    for factor in (2, 3):
        with torch.library._scoped_library("fusewright_stale", "DEF") as library:
            library.define("times(Tensor x) -> Tensor")
            library.impl("times", lambda x, factor=factor: x * factor, "CompositeImplicitAutograd")
            assert compiled(lambda x: torch.ops.fusewright_stale.times(x))(torch.ones(1)).item() == factor


def test_damaged_entry_is_traced_anew(cpu_executor, tmp_path):
    compiled(torch.sin)(torch.zeros(2))
    (entry,) = (path for path in (tmp_path / "traces" / "aotautograd").rglob("*") if path.is_file())
    entry.write_bytes(entry.read_bytes()[:100])
    with hits(0):
        assert compiled(torch.sin)(torch.zeros(2)).tolist() == [0, 0]


TRAINING_STEP = """
import json, sys, torch, fusewright
from backend_support import compiled

x = torch.linspace(-1, 1, 32, device=sys.argv[1]).view(4, 8).requires_grad_()
compiled(lambda x: (x.sin() @ x.t()).exp())(x).sum().backward()
hits = torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"]
print(json.dumps(fusewright.stats() | {"hits": hits, "gradient": x.grad.tolist()}))
"""


def test_second_process_traces_and_compiles_nothing(kernel_executor, tmp_path):
    script = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})\n{TRAINING_STEP}"
    command = [sys.executable, "-c", script, kernel_executor]
    environment = os.environ | {"FUSEWRIGHT_CACHE_DIR": str(tmp_path / "kernels")}
    first, second = (json.loads(subprocess.check_output(command, env=environment)) for _ in range(2))
    assert (first["hits"], second["hits"]) == (0, 1)
    assert (second["compiled"], second["disk_hits"]) == (0, first["compiled"])
    assert second["launches"] == first["launches"] > 0
    assert second["gradient"] == first["gradient"]


FACTOR = [2.0]


@torch.compiler.allow_in_graph
def opaque_scale(x):
    return x * FACTOR[0]


def test_an_opaque_function_inside_a_checkpoint_is_traced_again(cpu_executor):
    def function(x):
        return torch.utils.checkpoint.checkpoint(lambda y: opaque_scale(y).sin(), x, use_reentrant=False)

    for FACTOR[0] in (2.0, 5.0):  # as when its source is edited between two runs
        check_calls(function, lambda: [(torch.randn(7, requires_grad=True),)], cpu_executor)


def test_an_old_pytorch_gets_one_message():
    script = "import torch; torch.__version__ = type(torch.__version__)('2.9.1'); import fusewright.torch"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "needs PyTorch 2.11 or later, but this is 2.9.1" in done.stderr.splitlines()[-1]
