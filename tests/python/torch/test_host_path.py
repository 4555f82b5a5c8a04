"""What a warm call does on the host, and how many kernels a first call compiles."""

import os
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from backend_support import compiled, counting

from fusewright import _core

F = torch.nn.functional
PACKAGE = Path(_core.__file__).parent


def python_frames(call):
    """The files of the Python functions that a warm call enters."""
    files = []
    call()
    sys.setprofile(lambda frame, event, _: event == "call" and files.append(Path(frame.f_code.co_filename)))
    try:
        call()
    finally:
        sys.setprofile(None)
    return files


def layers(x, weights):
    for weight in weights:
        heads = F.linear(x, weight, weight[0]).view(1, 8, 2, 8).transpose(1, 2)
        mixed = F.scaled_dot_product_attention(heads, heads, heads, scale=0.5)
        x = F.dropout(mixed.transpose(1, 2).reshape(8, 16).mode(-1, True).values + x, 0.1)
    return x


@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize("place", ["cpu_executor", "cuda"])
def test_no_python_frame_for_a_node(request, place, gradient):
    device = request.getfixturevalue(place)

    def frames(count):
        twin, x = compiled(layers), torch.randn(8, 16, device=device, requires_grad=gradient)
        weights = [torch.randn(16, 16, device=device) for _ in range(count)]
        return [
            path
            for path in python_frames(lambda: twin(x, weights))
            if PACKAGE in path.parents or path.name == "_ops.py"
        ]

    assert frames(1) == frames(2)


def test_small_function_skips_the_wrappers_of_autograd(executor):
    twin, x = compiled(lambda x: x * 2), torch.ones(4, device=executor)
    assert not {"runtime_wrappers.py", "_compile.py"} & {path.name for path in python_frames(lambda: twin(x))}
    assert torch._dynamo.config.record_runtime_overhead


def test_call_without_wrappers_stays_outside_autograd_and_autocast(cpu_executor):
    def function(x, weight):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            x.mul_(2)
            return x @ weight

    x, weight = torch.ones(2, 2), torch.ones(2, 2, requires_grad=True)
    saved = (x * weight).sum()
    with torch.autocast("cpu", torch.bfloat16):
        result = compiled(function)(x, weight)
    assert (result.tolist(), result.dtype, result.requires_grad) == ([[4, 4]] * 2, torch.float32, False)
    assert torch.is_grad_enabled()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.backward()


@pytest.mark.parametrize("dropped", [0, 0.25])
def test_equal_layers_compile_once(kernel_executor, dropped):
    def stack(x, weights):
        for weight in weights:
            x = F.layer_norm(x + F.dropout((x @ weight).erf(), dropped), [24])
        return x

    def run(count):
        x, *weights = (
            torch.randn(24, 24, device=kernel_executor, requires_grad=True) for _ in range(count + 1)
        )
        with counting() as growth:
            compiled(stack)(x, weights).sum().backward()
        return growth

    few, many = run(3), run(6)
    assert many["launches"] > few["launches"]
    assert many["kernels"] == 0 < few["kernels"]


def test_casts_of_weights_share_their_launches(kernel_executor):
    def stack(x, weights):
        with torch.autocast(kernel_executor, torch.bfloat16):
            for weight in weights:
                x = x @ weight
        return x

    x, *weights = (torch.eye(8, device=kernel_executor, requires_grad=True) for _ in range(13))
    with counting() as growth:
        assert torch.equal(compiled(stack)(x, weights), x)
    assert growth["launches"] == 1


# Each compile waits until another has begun. The limit only ends a test that has failed.
MEETING_COMPILER = """#!/bin/sh
case "$*" in *kernel.cpp*)
  touch "{folder}/$$"
  tries=0
  while [ "$(ls "{folder}" | wc -l)" -lt 2 ]; do
    [ $((tries += 1)) -gt 1200 ] && echo "no other kernel is being compiled" && exit 1
    sleep 0.05
  done
esac
exec {compiler} "$@"
"""


def test_kernels_compile_in_parallel(simulator, monkeypatch, tmp_path):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    script, folder = tmp_path / "compiler", tmp_path / "begun"
    folder.mkdir()
    script.write_text(MEETING_COMPILER.format(folder=folder, compiler=os.environ.get("CXX", "c++")))
    script.chmod(0o755)
    monkeypatch.setenv("CXX", str(script))
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path / "kernels"))
    x = torch.randn(5, 5)
    torch.testing.assert_close(compiled(lambda x: (x.sinh() @ x).atan())(x), (x.sinh() @ x).atan())
    assert len(list(folder.iterdir())) == 2


def call_once(callee, numbers=()):
    f = _core.Fusion()
    operands = [f.tensor_input(_core.DType.float32, [2]), f.object_input()]
    scalars = [f.constant(number, _core.DType.float64) for number in numbers]
    f.output(f.opaque_result(f.opaque(0, "call", operands, scalars), 0, _core.DType.object, [], []))
    return _core.Executor(f, callees=[callee]).execute([torch.ones(2), "thing"])[0]


def test_prepared_call_lays_out_every_kind_of_argument(cpu_executor):
    pair = ("tuple", [("constant", "key"), ("list", [("operand", 1), ("float", 0)])])
    arguments = [("int", 0), ("dict", [pair]), ("bool", 1), ("constant", None)]
    callee = _core.PreparedCall(lambda *args, **kwargs: repr((args, kwargs)), arguments, ("flag", "rest"))
    assert call_once(callee, [3, 0]) == "((3, {'key': ['thing', 3.0]}), {'flag': False, 'rest': None})"


def test_prepared_call_checks_its_description():
    with pytest.raises(ValueError, match=r"kind must be one of constant, operand.*but is set"):
        _core.PreparedCall(print, [("set", [])])
    with pytest.raises(ValueError, match=r"keywords must be the names of the last of the 0 arguments"):
        _core.PreparedCall(print, [], ("end",))


def test_dynamos_profiler_marker_is_dropped(cpu_executor):
    twin, x = compiled(lambda x: x * 2), torch.ones(4)
    twin(x)
    with torch.profiler.profile() as profile:
        twin(x)
    is_marked = any("Pregraph" in event.name for event in profile.events())
    # The mark is free in the releases that first ask whether a profiler runs.
    assert is_marked == hasattr(torch._dynamo.codegen, "_pregraph_marker_exit_template")
