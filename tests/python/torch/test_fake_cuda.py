"""PyTorch picks other operators for CUDA, so these trace fake CUDA tensors, and compile for an H100.

Autograd's engine does not run without a device, so backward operators are called by name.
"""

import importlib
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

import small_models
from backend_support import beyond_libraries
from torch._functorch.aot_autograd import make_boxed_func
from torch._subclasses import FakeTensorMode
from torch._subclasses.fake_tensor import fake_tensor_tls

from fusewright._torch.backend import Options, trace
from fusewright._torch.lowering.compiled import CompiledGraph
from fusewright._torch.rewrites import attention_masks

aten = torch.ops.aten
F = torch.nn.functional


def load_workloads():
    sys.path.append(str(Path(__file__).parents[3] / "benchmarks"))
    importlib.import_module("workloads")
    return importlib.import_module("registry").WORKLOADS


def fallbacks_of(function, args, *, compiles=True, **options):
    """Call it under a fake mode."""
    fallbacks, kernels = [], []

    def compiler(module):
        graph = CompiledGraph(module)
        fallbacks.extend(graph.fallbacks)
        kernels.extend(
            graph.plan([node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]).kernels
        )
        return make_boxed_func(module.forward)

    torch.compiler.reset()
    torch.compile(function, backend=lambda *graph: trace(*graph, compiler, Options()), **options)(*args)
    assert kernels
    for kernel in {kernel.source: kernel for kernel in kernels if compiles}.values():
        assert kernel.compile().cubin
    return fallbacks


@pytest.fixture
def fake():
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        yield


@pytest.mark.parametrize("workload", load_workloads(), ids=lambda workload: workload.name)
def test_workload(workload, fake):
    function, args, *_ = workload.build("cuda")
    assert not fallbacks_of(function, args, fullgraph=True)


def half(*shape):
    return torch.empty(shape, dtype=torch.bfloat16, device="cuda")


def test_norms_and_dropout(fake):
    def function(x, weight, mean, variance):
        y, *saved, reserve = aten.cudnn_batch_norm(x, weight, weight, mean, variance, True, 0.1, 1e-5)
        gradients = aten.cudnn_batch_norm_backward(x, y, weight, mean, variance, *saved, 1e-5, reserve)
        z, scale = aten._fused_rms_norm(x, [8], weight.bfloat16(), 1e-6)
        z, mask = aten.native_dropout(z, 0.1, True)
        back = aten.native_dropout_backward(z, mask, 1 / 0.9)
        return gradients, aten._fused_rms_norm_backward(back, x, [8], scale, weight.bfloat16(), [True, True])

    assert not fallbacks_of(function, [half(4, 8, 8, 8), *(half(8).float() for _ in range(3))])


@pytest.mark.parametrize("kind", ["flash", "efficient", "cudnn"])
def test_attention(kind, fake):
    forward = getattr(aten, f"_scaled_dot_product_{kind}_attention")
    backward = getattr(aten, f"_scaled_dot_product_{kind}_attention_backward")

    def function(packed, gradient):
        qkv = [part.transpose(1, 2) for part in (packed * 2).unbind(2)]
        out, log, *rest = forward(*qkv, 0.1) if kind == "flash" else forward(*qkv, None, True, 0.1)
        if kind == "flash":
            tail = (out, log, *rest[:4], 0.1, False, *rest[4:6])
        elif kind == "efficient":
            tail = (None, out, log, *rest, 0.1, [True, True, True, False])
        else:
            tail = (out, log, *rest[4:6], None, *rest[:4], 0.1, False)
        return out + 1, torch.stack(backward(gradient.sin(), *qkv, *tail)[:3])

    assert len(fallbacks_of(function, [half(2, 16, 3, 4, 64), half(2, 4, 16, 64)])) == 2


def test_an_encoders_layer_makes_few_calls(fake, monkeypatch):
    def function(x, mask, weights, biases):
        *projections, last = zip(weights, biases, strict=True)
        heads = (F.linear(x, *pair).view(1, 16, 2, 64).transpose(1, 2) for pair in projections)
        result = F.scaled_dot_product_attention(*heads, mask.expand(16, 16))
        return F.layer_norm(x + F.linear(result.transpose(1, 2).reshape(x.shape), *last), [128])

    monkeypatch.setattr(attention_masks, "_kernel_takes", lambda *_: True)  # it asks the device
    monkeypatch.setattr("fusewright._torch.rewrites.small_matmul._MAX_GENERATED_ROWS", 0)
    parameters = [[half(*shape) for _ in range(4)] for shape in [(128, 128), (128,)]]
    found = fallbacks_of(function, [half(1, 16, 128), half(16, 1).bool(), *parameters])
    names = ["addmm.default", "_scaled_dot_product_efficient_attention.default", "mm.dtype"]
    assert found == [f"aten.{name}" for name in names]


def test_host_scalars_move_into_kernels(fake):
    def function(x, step):
        return x * (step * 2).sqrt() + torch.tensor(0.5)

    assert not fallbacks_of(function, [half(64), torch.empty(())])


def test_host_scalars_are_copied_by_kernels(fake):
    def function(x, step):
        moved = step.to(x.device)
        return x * moved, moved, (step + 1).to(x.device, x.dtype)

    assert not fallbacks_of(function, [half(64), torch.empty(())])


def test_literals_need_no_fallback(fake, monkeypatch):
    # Planning copies the literals, and here it runs in the fake mode of tracing.
    monkeypatch.setattr(fake_tensor_tls, "allow_non_fake_inputs_override", True)

    def function(x):
        weights = torch.tensor([0.5, 2.0], device=x.device)
        return x[:, [0, 2]] * weights, weights, x.new_tensor([[1, 2], [3, 4]]).t()

    assert not fallbacks_of(function, [half(6, 64)])


def test_arithmetic_on_sizes_needs_no_fallback(fake):
    def function(x):
        rows, width = x.shape
        return x / width**0.5 - rows / width, rows * width + 1

    assert not fallbacks_of(function, [half(6, 64)], dynamic=True)


def test_other_host_tensors_stay_with_pytorch(fake):
    def function(x, table, step):
        step += 1
        return x * step + table.sin().to(x.device), step * 2

    expected = ["_to_copy.default", "add.Tensor", "copy_.default", "mul.Tensor", "sin.default"]
    found = fallbacks_of(function, [half(64), torch.empty(64), torch.empty(())])
    assert sorted(found) == [f"aten.{name}" for name in expected]


@pytest.mark.parametrize("build", [small_models.bert, small_models.llama, small_models.t5])
def test_forward_pass_of_a_model(build, fake):
    with torch.device("cuda"):
        model, loss_of = build()
    torch.set_autocast_enabled("cuda", True)  # torch.autocast refuses without a device
    try:
        assert not beyond_libraries(fallbacks_of(loss_of, [model.train()], compiles=False))
    finally:
        torch.set_autocast_enabled("cuda", False)
