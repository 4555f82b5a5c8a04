"""The benchmarks' scripts."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_definition_benchmark_checks_all_six_workloads(evaluator, tmp_path):
    path = tmp_path / "figures.json"
    script = ROOT / "benchmarks" / "definition_api.py"
    subprocess.run([sys.executable, script, "--dry-run", "--json", path], check=True)
    report = json.loads(path.read_text())
    assert len(report["rows"]) == 6
    assert set(report["host us"]) == {"fd.execute", "torch.add"}
