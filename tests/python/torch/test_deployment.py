"""`aot_compile` and `save_cache_artifacts`: what a new process loads, and what it refuses."""

import json
import os
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")

from backend_support import compiled

from fusewright import _core
from fusewright._torch import kernel_files

PROGRAM = """
import json, pathlib, sys, torch

action, route, device, path = sys.argv[1:]
if (action, route) == ("load", "cache"):  # before Fusewright is imported
    torch.compiler.load_cache_artifacts(pathlib.Path(path).read_bytes())

def backend(*args):
    from fusewright._torch.backend import compile_graph
    return compile_graph(*args)

def function(x, count):
    count.add_(1)
    return (x.sin() @ x.t()).softmax(-1) * count

x = torch.linspace(-1, 1, 32, device=device).view(4, 8).clone().requires_grad_()
count = torch.zeros((), device=device)
torch._dynamo.config.enable_aot_compile = route == "file"
twin = torch.compile(function, backend=backend, fullgraph=True)
if (action, route) == ("save", "file"):
    twin.aot_compile(((x, count), {})).save_compiled_function(path)
    twin = function  # the file has its kernels, though nothing has run
elif route == "file":
    with open(path, "rb") as file:
        twin = torch.compiler.load_compiled_function(file, f_globals=globals())
y = twin(x, count)
y[0, 1].backward()
if (action, route) == ("save", "cache"):
    pathlib.Path(path).write_bytes(torch.compiler.save_cache_artifacts()[0])
import fusewright
print(json.dumps(fusewright.stats() | {"values": [*y.flatten().tolist(), *x.grad[0].tolist(), count.item()]}))
"""


@pytest.mark.parametrize(("place", "route"), [("cpu_executor", "file"), ("cuda", "file"), ("cuda", "cache")])
def test_a_new_process_needs_no_cache_and_no_nvrtc(request, place, route, tmp_path):
    (script := tmp_path / "program.py").write_text(PROGRAM)

    def run(action, **variables):
        caches = {
            name: str(tmp_path / action / name)
            for name in ("FUSEWRIGHT_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
        }
        command = [sys.executable, script, action, route, request.getfixturevalue(place), tmp_path / "saved"]
        done = subprocess.run(command, env=os.environ | caches | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        return json.loads(done.stdout)

    saved, loaded = run("save"), run("load", FUSEWRIGHT_NVRTC=str(tmp_path / "absent"))
    assert loaded["values"] == pytest.approx(saved["values"], abs=1e-5)
    assert loaded["compiled"] == 0 and (loaded["launches"] > 0) == (place == "cuda")


def updating(a, b):
    a.add_(1)
    return a[a > b].sum() + b


def saved(path, function, *inputs, **options):
    with torch._dynamo.config.patch(enable_aot_compile=True, capture_dynamic_output_shape_ops=True):
        compiled(function, fullgraph=True, **options).aot_compile((inputs, {})).save_compiled_function(
            str(path)
        )
    return path


def load(path):
    with path.open("rb") as file:
        return torch.compiler.load_compiled_function(file)


def test_a_loaded_function_takes_new_sizes_and_refuses_new_overlaps(cpu_executor, tmp_path):
    function = load(saved(tmp_path / "saved", updating, torch.zeros(3), torch.ones(3), dynamic=True))
    a = torch.arange(5.0)
    assert function(a, torch.full((5,), 3.0)).tolist() == [12] * 5
    assert a.tolist() == [1, 2, 3, 4, 5]
    memory = torch.zeros(4).numpy()
    with pytest.raises(RuntimeError, match="overlap in a new way"):
        function(torch.from_numpy(memory[:3]), torch.from_numpy(memory[1:]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data, at: data[: at + 200] + bytes([data[at + 200] ^ 1]) + data[at + 201 :], "is damaged"),
        (
            lambda data, at: data.replace(b"kernels 1\n", b"kernels 2\n"),
            "has version 2 of Fusewright's format",
        ),
    ],
)
def test_a_changed_file_is_refused(cpu_executor, tmp_path, change, message):
    path = saved(tmp_path / "saved", updating, torch.zeros(3), torch.ones(3))
    data = path.read_bytes()
    path.write_bytes(change(data, data.index(b"fusewright kernels")))
    with pytest.raises(RuntimeError, match=message):
        load(path)


def test_a_file_of_another_release_is_refused(cpu_executor, tmp_path, monkeypatch):
    path = saved(tmp_path / "saved", updating, torch.zeros(3), torch.ones(3))
    monkeypatch.setattr("fusewright._torch.deployment.version", lambda: "9.9")
    with pytest.raises(RuntimeError, match=r"is for Fusewright .* but this is Fusewright 9\.9"):
        load(path)


def test_kernels_for_another_gpu_are_refused_by_name(cpu_executor, tmp_path, monkeypatch):
    data = kernel_files.pack({"Other GPU (sm_75)": {}})
    with pytest.raises(RuntimeError, match=r"model.bin is for Other GPU \(sm_75\), but this machine has"):
        kernel_files.unpack(data, "model.bin")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    with torch.compiler._cache.CacheArtifactManager.with_fresh_cache():
        kernel_files.aot_cache.record_artifact(kernel_files._CACHE_KEY, data)
        torch.compiler.load_cache_artifacts(torch.compiler.save_cache_artifacts()[0])
    with pytest.warns(UserWarning, match="compiled again.*is for Other GPU"):
        assert compiled(torch.neg)(torch.ones(1)).item() == -1


def test_a_provided_binary_needs_no_nvrtc(tmp_path):
    source, mark = 'extern "C" __global__ void provided(int* x) { *x = 7; }', _core.binary_mark()
    cubin = _core.compile_cuda(source, "sm_90").cubin
    script = (
        "from fusewright import _core\n"
        f"_core.provide_binary({_core.binaries_used_since(mark).popitem()!r})\n"
        f"assert _core.compile_cuda({source!r}, 'sm_90').cubin == {cubin!r}\n"
    )
    absent = {"FUSEWRIGHT_NVRTC": str(tmp_path / "absent"), "FUSEWRIGHT_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable], input=script, text=True, env=os.environ | absent, check=True)
