"""The README's example, and the benchmarks' scripts."""

import json
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_readme_example_runs(evaluator, capsys):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    exec(example[1], {})
    assert "__global__" in capsys.readouterr().out


def test_definition_benchmark_checks_all_six_workloads(evaluator, tmp_path):
    path = tmp_path / "figures.json"
    script = ROOT / "benchmarks" / "definition_api.py"
    subprocess.run([sys.executable, script, "--dry-run", "--json", path], check=True)
    report = json.loads(path.read_text())
    assert len(report["rows"]) == 6
    assert set(report["host us"]) == {"fd.execute", "torch.add"}
