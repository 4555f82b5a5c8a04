"""Lightning Thunder, whose nvFuser executor runs on `fusewright.compat`."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest


def test_a_gpt_follows_eager_modes_loss(quick_executor):
    if importlib.util.find_spec("thunder") is None:
        pytest.skip("needs lightning-thunder")
    if not hasattr(pytest.importorskip("torch").Tensor, "align_as"):
        pytest.skip("Thunder 0.2.6 cannot be imported with a PyTorch that has no named tensors")
    command = [sys.executable, Path(__file__).with_name("thunder_gpt.py"), quick_executor]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    report = json.loads(done.stdout)
    print(report)
    exact = report["dropout 0.0"]
    assert {"take_along_axis", "alias_input"} <= set(report["used"])
    assert exact["thunder"] == pytest.approx(exact["eager"], rel=1e-4)
    assert exact["eager"][-1] < exact["eager"][0] / 2
    if quick_executor == "cuda":  # the masks differ, so only the course of the loss can agree
        dropped = report["dropout 0.1"]
        assert "uniform" in report["used"] and dropped["thunder"] != exact["thunder"]
        assert dropped["thunder"] == pytest.approx(dropped["eager"], abs=0.15)
