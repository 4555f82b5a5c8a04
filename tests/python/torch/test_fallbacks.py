"""What is left to PyTorch, options, and errors."""

import linecache
import runpy
import warnings
from unittest import mock

import pytest

torch = pytest.importorskip("torch")

from backend_support import check_calls, compiled, counting

import fusewright
from fusewright._torch.lowering.registry import TRANSLATIONS
from fusewright._torch.options import Options, parse

aten = torch.ops.aten
received = []


@torch.library.custom_op("fusewright_tests::scaled", mutates_args=())
def scaled(x: torch.Tensor, factor: int) -> torch.Tensor:
    received.append((x.stride(), x.data_ptr() % 16))
    if factor < 0:
        raise ValueError("the factor is negative")
    return x * factor


scaled.register_fake(lambda x, factor: torch.empty_like(x))


def one(*shape, **options):
    return lambda: [(torch.randn(shape, **options),)]


def test_each_call_is_counted(executor):
    function = compiled(lambda x: (x * 2).mode(0, True).values.cos() @ x)
    with counting() as growth:
        for _ in range(3):
            function(torch.randn(4, 4, device=executor))
    assert growth["fallbacks"] == {"aten.mode.default": 3, "aten.mm.default": 3}


def test_operators_with_effects_run_in_order(cpu_executor, capfd):
    def function(x, nothing):
        aten._print("first")
        y = x.sin()
        aten._print("second")
        return y * 2, nothing + 1

    x = torch.randn(5, requires_grad=True)
    y, nothing = compiled(function, fullgraph=True)(x, torch.ones(0))
    y.sum().backward()
    assert capfd.readouterr().out.split() == ["first", "second"]
    torch.testing.assert_close((y, x.grad, nothing), (x.sin() * 2, x.cos() * 2, torch.ones(0)))


def test_mode_with_gradient(executor):
    def function(x):
        values, places = (x * 2).mode(-1)
        return values.exp(), places + 1

    check_calls(function, one(5, 7, requires_grad=True), executor, ["aten.mode.default"])


def test_custom_operator_gets_eager_strides_and_alignment(executor):
    x = torch.randn(25, device=executor)
    received.clear()
    compiled(lambda x: (scaled(x[1:].view(4, 6).t() + 1, 2), scaled(x[1:].clone(), 2)))(x)
    assert received == [((1, 6), 0), ((1,), 0)]


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_operator_gets_eager_strides_along_axes_of_size_one(executor, dynamic):
    def function(x):
        computed = (x + 1).permute(0, 3, 1, 2)
        return scaled(computed, 2), scaled(x.permute(0, 3, 1, 2), 2), scaled(computed.contiguous(), 2)

    x = torch.randn(8, 2, 1, 32, device=executor)
    received.clear()
    compiled(function, dynamic=dynamic)(x)
    assert [strides for strides, _ in received] == [(64, 1, 32, 32), (64, 1, 32, 32), (64, 2, 1, 1)]


def test_the_gradient_of_a_computed_channels_last_weight_of_width_one(cpu_executor):
    def function(x, weight):
        return torch.conv2d(x.permute(0, 3, 1, 2), (weight * 2).permute(0, 3, 1, 2))

    x, weight = torch.ones(2, 5, 6, 32).double(), torch.ones(8, 2, 1, 32).double().requires_grad_()
    (gradient,) = torch.autograd.grad(compiled(function)(x, weight).sum(), weight)
    assert torch.equal(gradient, torch.full_like(weight, 2 * 2 * 4 * 6))


def test_custom_operator_with_a_symbolic_argument(cpu_executor):
    def calls():
        return [(torch.randn(size, 3),) for size in (4, 5, 9)]

    names = ["fusewright_tests.scaled.default"]
    check_calls(lambda x: scaled(x + 1, x.shape[0] * 2 + 1), calls, cpu_executor, names, dynamic=True)


def test_error_of_an_operator_is_its_own(cpu_executor):
    with pytest.raises(ValueError, match="the factor is negative"):
        compiled(lambda x: scaled(x + 1, -1))(torch.ones(3))


def test_complex_numbers(executor):
    def function(x, z):
        z.mul_(2)
        return torch.view_as_real(torch.complex(x + 1, x * 2) * z).sum(-1)

    x, z = torch.randn(5, device=executor), torch.randn(5, dtype=torch.complex64, device=executor)
    twin = z.clone()
    torch.testing.assert_close((compiled(function)(x, twin), twin), (function(x, z), z))


def test_sizes_that_depend_on_data(executor):
    def function(x):
        picked = (x * 2)[x > 0]
        return picked.exp(), picked.sum() + x, x * picked.shape[0], x * x.max().item()

    x = torch.randn(20, device=executor)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True):
        twin = compiled(function, fullgraph=True)
        torch.testing.assert_close((twin(x), twin(-x)), (function(x), function(-x)))


def test_constants(executor):
    def function(x):
        table = torch.tensor([1.0, 2.0, 4.0], device=x.device)
        return x * table + torch.tensor(0.5), table

    twin, x = compiled(function), torch.randn(2, 3, device=executor)
    with counting() as growth:
        twin(x)[1].zero_()
        torch.testing.assert_close(twin(x), function(x))
    assert not growth["fallbacks"]


def test_graph_without_inputs(executor):
    assert compiled(lambda: torch.arange(4, device=executor) * 2)().tolist() == [0, 2, 4, 6]


def test_tensors_on_two_devices(cuda):
    def function(x, host, step):
        step += 1
        return (x * step).cpu() + host.sin(), host.to(x.device) * x, step * 2

    x, host, steps = torch.randn(8, device=cuda), torch.randn(8), [torch.tensor(2.0), torch.tensor(2.0)]
    torch.testing.assert_close(compiled(function)(x, host, steps[0]), function(x, host, steps[1]))
    assert steps[0] == 3


def test_collectives(cpu_executor, tmp_path):
    collectives = pytest.importorskip("torch.distributed._functional_collectives")
    distributed = torch.distributed
    distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        function = compiled(lambda x: collectives.all_reduce(x * 2, "sum", distributed.group.WORLD) + 1)
        with counting() as growth:
            assert function(torch.arange(3.0)).tolist() == [1, 3, 5]
    finally:
        distributed.destroy_process_group()
    assert "_c10d_functional.all_reduce.default" in growth["fallbacks"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mode": "fastest"}, "mode must be one of 'default', 'reduce-overhead'.*but is 'fastest'"),
        ({"options": {"speed": 11}}, "an option must be one of 'fuse_random'.*but is 'speed'"),
        ({"options": {"fuse_random": 1}}, "option 'fuse_random' must be a bool, but is 1"),
        ({"options": {"trace.enabled": True}}, "an option of Inductor's; here, run `fusewright explain`"),
        ({"options": {"triton.cudagraph_skip_dynamic_graphs": True}}, "Inductor's; here, use 'cuda_graphs'"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(Exception, match=message):
        compiled(lambda x: x + 1, **settings)(torch.ones(2))


def test_inductors_options_stand_for_ours():
    theirs = {"triton.cudagraphs": True, "max-autotune": True, "fallback_random": True, "shape_padding": True}
    assert parse(None, theirs) == Options(cuda_graphs=True, autotune=True, fuse_random=False)
    assert parse(None, {"coordinate_descent_tuning": True, "autotune": False}) == Options()
    with torch._inductor.config.patch(fallback_random=True):
        assert parse("reduce-overhead", None) == Options(cuda_graphs=True, fuse_random=False)
        assert parse(None, {"fallback_random": False}) == Options()


def test_a_graph_that_runs_in_pytorch_warns_once_at_the_users_line(cpu_executor):
    twin, memory = compiled(lambda a, b: a.add_(b.clone())), torch.zeros(4)
    twin(torch.zeros(3), torch.zeros(3))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(3):
            twin(memory[:3], memory[1:])
    (warning,) = caught
    assert "overlap in a new way" in str(warning.message)
    assert linecache.getline(warning.filename, warning.lineno).count("lambda a, b")


def test_a_large_elementwise_call_warns_at_its_line(cpu_executor):
    def function(x):
        return x.bitwise_xor(x)

    with pytest.warns(UserWarning, match="aten.bitwise_xor.Tensor is not fused") as caught:
        compiled(function)(torch.zeros(1 << 20, dtype=torch.uint16))
    assert caught[0].lineno == function.__code__.co_firstlineno + 1


@pytest.mark.parametrize(
    ("settings", "tunes"),
    [
        ({}, False),
        ({"options": {"autotune": True}}, True),
        ({"mode": "max-autotune"}, True),
        ({"mode": "max-autotune-no-cudagraphs"}, True),
    ],
)
def test_autotune_reaches_the_executor(settings, tunes):
    with mock.patch(
        "fusewright._torch.lowering.compiled.Executor", wraps=fusewright._core.Executor
    ) as executor:
        assert compiled(lambda x: x + 1, **settings)(torch.ones(2)).tolist() == [2, 2]
    assert executor.call_args.kwargs["autotune"] is tunes


def test_fault_in_binding_is_no_fallback(cpu_executor, monkeypatch):
    monkeypatch.setitem(TRANSLATIONS, aten.sin.default, lambda context, x: context.fusion.slice(x, 0, 0, 1))
    with pytest.raises(fusewright.InternalError, match=r"(?s)must have shape.*torch\.ops\.aten\.sin"):
        compiled(torch.sin)(torch.ones(3))


def test_fault_carries_a_script_that_repeats_it(cpu_executor, monkeypatch, tmp_path):
    def function(x):
        return torch.dropout(x.t().sin() * torch.tensor([1.0, 2.0]), 0.5, True).clamp(max=float("inf"))

    monkeypatch.setitem(TRANSLATIONS, aten.sin.default, lambda context, x: 1 // 0)
    with pytest.raises(Exception, match="ZeroDivisionError") as caught:
        compiled(function)(torch.ones(2, 3))
    script = tmp_path / "fault.py"
    by_function = "backend=fusewright._torch.backend.compile_graph"  # so that no install is needed
    script.write_text(caught.value.inner_exception.script.replace('backend="fusewright"', by_function))
    with pytest.raises(Exception, match="ZeroDivisionError"):
        runpy.run_path(script)
    monkeypatch.undo()
    runpy.run_path(script)


@torch.library.custom_op(
    "fallback_tests::is_row_major", mutates_args=(), tags=(torch.Tag.needs_contiguous_strides,)
)
def is_row_major(x: torch.Tensor) -> torch.Tensor:
    return x.new_tensor(x.is_contiguous())


is_row_major.register_fake(lambda x: x.new_empty(()))


def test_an_operator_that_asks_for_contiguous_strides_gets_them(quick_executor):
    twin = compiled(lambda x: is_row_major(x.t() * 2) + is_row_major(x[:, ::2]))
    assert twin(torch.ones(3, 4, device=quick_executor)).item() == 2


@pytest.mark.parametrize("trains", [False, True])
def test_jagged_tensors_as_arguments(quick_executor, trains):
    def function(x):
        return (x.sin() * 2).softmax(-1) * x

    twin = compiled(function)
    for offsets in ([0, 2, 3, 6], [0, 5, 5, 9]):
        values = torch.randn(offsets[-1], 8, device=quick_executor, requires_grad=trains)
        x = torch.nested.nested_tensor_from_jagged(values, torch.tensor(offsets, device=quick_executor))
        results = [f(x).values() for f in (twin, function)]
        torch.testing.assert_close(*results)
        if trains:
            torch.testing.assert_close(
                *(torch.autograd.grad(y.sum(), values, retain_graph=True) for y in results)
            )
