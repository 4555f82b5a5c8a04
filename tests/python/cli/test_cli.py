import dataclasses
import subprocess
import sys

import pytest

from fusewright import _cli
from fusewright._cli import demo


def test_demo_needs_only_numpy(cpu_executor):
    script = "import runpy, sys; sys.modules['torch'] = None; runpy.run_module('fusewright')"
    done = subprocess.run([sys.executable, "-c", script, "demo"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "fw_" in done.stdout
    for line in ("Plan:", "registers: ", "Ran on the CPU (", "float64: right"):
        assert done.stdout.count(line) == 2


def test_demo_runs_its_kernels(kernel_executor, capsys):
    assert _cli.main(["demo"] if kernel_executor == "cuda" else ["demo", "--cpu"]) == 0
    expected = "of copy speed" if kernel_executor == "cuda" else "under the simulator"
    assert capsys.readouterr().out.count(expected) == 2


@pytest.mark.parametrize("offset", [1e-3, float("nan")])
def test_demo_fails_on_a_wrong_result(cpu_executor, monkeypatch, capsys, offset):
    right = demo._EXAMPLES[0]
    wrong = dataclasses.replace(right, reference=lambda *args: [right.reference(*args)[0] + offset])
    monkeypatch.setattr(demo, "_EXAMPLES", (wrong,))
    assert _cli.main(["demo", "--cpu"]) == 1
    assert "WRONG" in capsys.readouterr().out


@pytest.mark.parametrize("arguments", [[], ["dmeo"]])
def test_missing_or_unknown_command_lists_the_commands(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        _cli.main(arguments)
    assert "demo" in capsys.readouterr().err
