"""Names, folders and scripts as users write them."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import fusewright
from fusewright import _core
from fusewright._core import DType
from fusewright._torch.backend import compile_graph
from runtime_support import make

NAMES = ['*/ #error "x" /*', "line\\\nbreak\r", "../../up", "\x1b[2J\x00", "größe \u202e名"]
DUMPED = re.compile(r"(fusion|fw)\w*(\.sm_\d+)?\.(ir|plan|cu|ptx|cubin)", re.ASCII)


def is_plain(text):
    return all(line.isascii() and line.isprintable() for line in text.split("\n"))


def assert_harmless(folder):
    assert [path.name for path in folder.parent.iterdir()] == [folder.name]
    for path in folder.iterdir():
        assert DUMPED.fullmatch(path.name)
        assert path.suffix in (".cubin", ".ptx") or is_plain(path.read_bytes().decode())


def around_a_call_named(name):
    def body(f, x):
        call = f.opaque(0, name, [f.map("neg", [x])], [])
        return [f.map("abs", [f.opaque_result(call, 0, DType.float32, f.sizes(x), [1])])]

    return make(body, 1, callees=[lambda numbers, x: [2 * x]])


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_a_calls_name_reaches_no_kernel_and_no_file_name(simulator, monkeypatch, tmp_path, name):
    monkeypatch.setenv("FUSEWRIGHT_DUMP", str(tmp_path / "dump"))
    x = np.arange(5, dtype="f4")
    run = around_a_call_named(name)
    assert run.execute([x])[0].tolist() == [0, 2, 4, 6, 8]
    plan, plain = run.plan([x]), around_a_call_named("plain").plan([x])
    assert [kernel.source for kernel in plan.kernels] == [kernel.source for kernel in plain.kernels]
    assert is_plain(str(plan)) and str(plan).count("\n") == str(plain).count("\n")
    assert_harmless(tmp_path / "dump")


def test_a_modules_names_reach_no_kernel_and_no_file_name(simulator, monkeypatch, tmp_path):
    monkeypatch.setenv("FUSEWRIGHT_DUMP", str(tmp_path / "dump"))

    def größe(weights):
        return sum(weights.values()).abs()

    weights = {name: torch.full((5,), -1.0) for name in NAMES}
    torch.compiler.reset()
    assert torch.compile(größe, backend=compile_graph)(weights).tolist() == [len(NAMES)] * 5
    assert_harmless(tmp_path / "dump")


@pytest.mark.parametrize("name", ["my café's $files", os.fsdecode(b"latin-1 \xe9")], ids=["UTF-8", "Latin-1"])
def test_every_folder_may_have_spaces_and_accents(simulator, monkeypatch, tmp_path, name):
    home = tmp_path / name
    home.mkdir()
    (home / "c++").symlink_to(shutil.which("c++"))
    paths = {"FUSEWRIGHT_CACHE_DIR": "cache", "FUSEWRIGHT_DUMP": "dump", "TMPDIR": "", "CXX": "c++"}
    for variable, tail in paths.items():
        monkeypatch.setenv(variable, str(home / tail))
    before = fusewright.stats()["compiled"]
    factor = 1000.5 + len(name)
    (product,) = make(lambda f, x: [f.map("mul", [x, factor])], 1).execute([np.ones(3, "f4")])
    assert product.tolist() == [factor] * 3 and fusewright.stats()["compiled"] == before + 2
    assert _core.cache_info()[:2] == (str(home / "cache"), 2)
    assert len(list((home / "dump").iterdir())) == 5


SCRIPT = '''\
import sys
import numpy as np
from nvfuser_direct import FusionDefinition

with FusionDefinition() as fd:
    größe = fd.define_tensor([-1])
    fd.add_output(fd.ops.add(größe, \\
        größe))
print(fd.execute([np.ones(2, "f4")])[0].tolist(), ascii("""é
"""))
'''
SAVED = {
    "CRLF and a byte-order mark": SCRIPT.replace("\n", "\r\n").encode("utf-8-sig"),
    "declared as Latin-1": f"# coding: latin-1\n{SCRIPT}".encode("latin-1"),
}


@pytest.mark.parametrize("command", ["run", "explain"])
@pytest.mark.parametrize("saved", SAVED)
def test_a_script_runs_however_it_was_saved(cpu_executor, tmp_path, saved, command):
    script = tmp_path / "mes données" / "mon modèle.py"
    script.parent.mkdir()
    script.write_bytes(SAVED[saved])
    done = subprocess.run([sys.executable, "-m", "fusewright", command, script], capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"[2.0, 2.0] '\\xe9\\n'" in done.stdout


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_a_report_shows_a_scripts_name_and_lines_as_text(cpu_executor, tmp_path, encoding):
    script = tmp_path / os.fsdecode(b"<blink> \x1b[2J \xe9.py")
    script.write_text(SCRIPT.replace("print(fd", 'print("<blink>é\x1b[2J"[:0], fd'), encoding="utf-8")
    page = tmp_path / "é é.html"
    command = [sys.executable, "-m", "fusewright", "explain", "--html", page, script]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": encoding})
    assert done.returncode == 0, done.stderr
    assert b"<blink>" in done.stdout and b"\x1b" not in done.stdout
    assert "&lt;blink&gt;" in page.read_text("utf-8") and "<blink>" not in page.read_text("utf-8")
