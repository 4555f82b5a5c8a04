"""`fusewright doctor`, `fusewright cache`, progress, logs, and the package's public face."""

import inspect
import io
import logging
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import fusewright as fw
from fusewright import _cli, _core, _progress
from fusewright._cli import doctor

X = np.ones((4, 64), np.float32)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_doctor_lists_what_it_finds_and_runs_a_kernel(kernel_executor, cache, capsys):
    assert _cli.main(["doctor"]) == 0
    out = capsys.readouterr().out
    assert re.findall(r"^(?:ok|note) +(\w+)", out, re.MULTILINE) == list(doctor._CHECKS)
    assert _core.nvrtc_info()[0] in out and str(cache) in out and "and is right" in out
    assert kernel_executor != "cuda" or ("ran on the GPU" in out and "fix:" not in out)


def test_doctor_gives_the_command_for_a_missing_nvrtc_or_pytorch(cache, monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_NVRTC", "/no/such/libnvrtc.so")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    script = "import runpy, sys; sys.modules['torch'] = None; runpy.run_module('fusewright')"
    done = subprocess.run([sys.executable, "-c", script, "doctor"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    assert re.search(r"fail +NVRTC .*\n +fix: unset FUSEWRIGHT_NVRTC", done.stdout)
    assert re.search(r"note +PyTorch +not installed.*\n +fix: .* pip install torch", done.stdout)
    assert re.search(r"note +GPU +none\n +fix: unset CUDA_VISIBLE_DEVICES", done.stdout)


def test_doctor_s_fix_for_an_open_cache_works(cache):
    cache.mkdir()
    cache.chmod(0o777)
    finding = doctor._disk_cache()
    assert finding.status is doctor._Status.FAIL
    subprocess.run(finding.fix, shell=True, check=True)
    assert doctor._disk_cache().status is doctor._Status.OK


def test_doctor_sees_an_nvrtc_that_is_newer_than_the_driver(monkeypatch):
    monkeypatch.setattr(_core, "driver_version", lambda: 12040)
    monkeypatch.setattr(_core, "nvrtc_info", lambda: ("libnvrtc.so.13", 13, 0))
    monkeypatch.delenv("FUSEWRIGHT_NVRTC", raising=False)
    finding = doctor._nvrtc()
    assert "too new" in finding.text and "nvidia-cuda-nvrtc-cu12" in finding.fix


def test_doctor_sees_a_wrong_result(monkeypatch):
    monkeypatch.setattr(doctor, "fuse", lambda function: lambda x: x)
    assert "WRONG" in doctor._kernel().text


def test_cache_shows_and_clears_only_its_entries(cache, capsys):
    fw.fuse(lambda x: x * 0.123456).plan(X).kernels[0].compile()
    (cache / "notes.txt").write_text("mine")
    for arguments in ([], ["dir"], ["clear"], ["show"]):
        assert _cli.main(["cache", *arguments]) == 0
    shown, folder, cleared, after = capsys.readouterr().out.splitlines()
    assert re.fullmatch(rf"{cache}: 1 kernel, [\d.]+ kB", shown) and folder == str(cache)
    assert cleared.startswith("Removed 1 kernel") and after.endswith("0 kernels, 0 B")
    assert [path.name for path in cache.iterdir()] == ["notes.txt"]


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "quiet_seconds", "shows"),
    [(Terminal, 0, True), (Terminal, 1e3, False), (io.StringIO, 0, False)],
)
def test_only_a_long_compile_on_a_terminal_shows_progress(stream, quiet_seconds, shows, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", quiet_seconds)
    monkeypatch.setattr(_progress, "_REFRESH_SECONDS", 0.001)
    monkeypatch.setenv("FUSEWRIGHT_SIMULATE", "1")
    with _progress.progress():
        fw.fuse(lambda x: x * 3)(X)
        while shows and "compiling kernels, 1 of 1 done" not in sys.stderr.getvalue():
            time.sleep(0.001)
    written = sys.stderr.getvalue()
    assert written.endswith("\r\x1b[K") and "\n" not in written if shows else written == ""


def test_first_calls_are_logged(simulator, caplog):
    fused = fw.fuse(lambda x: x * 3)
    with caplog.at_level(logging.DEBUG, "fusewright"):
        fused(X)
        fused(X)
    traced, prepared, plan = caplog.records
    assert (traced.levelname, prepared.levelname, plan.levelname) == ("DEBUG", "INFO", "DEBUG")
    assert re.match(r"test_doctor.py:\d+: prepared for the simulator in \d+ ms", prepared.getMessage())
    assert "step 0: mul" in plan.getMessage()


def test_every_public_name_has_a_docstring():
    public = {name: value for name, value in vars(fw).items() if not name.startswith("_") and callable(value)}
    for name, kind in list(public.items()):
        members = vars(kind).items() if inspect.isclass(kind) else ()
        public |= {f"{name}.{key}": value for key, value in members if not key.startswith("_")}
    assert len(public) > 150
    assert [name for name, value in public.items() if not inspect.getdoc(value)] == []
    assert (Path(fw.__file__).parent / "py.typed").exists()


def test_the_version_is_that_of_the_command(capsys):
    with pytest.raises(SystemExit):
        _cli.main(["--version"])
    assert capsys.readouterr().out == f"fusewright {fw.__version__}\n"


def test_compat_needs_no_import_of_its_own():
    subprocess.run([sys.executable, "-c", "import fusewright; fusewright.compat.install()"], check=True)


def test_a_star_import_hides_no_builtin():
    namespace = {}
    exec("from fusewright import *", namespace)
    assert "fuse" in namespace and not {"sum", "max", "bool", "abs"} & namespace.keys()
