"""A seeded slice of PyTorch's OpInfo samples. tools/operator_table.py runs them all."""

import random
import re
from pathlib import Path

import pytest
import torch

import operator_table
import opinfo
from fusewright._torch.lowering.registry import TRANSLATIONS

PAGE = Path(__file__).parents[3] / "docs" / "operator-results.md"
# The operators for which the page's table names no fallback.
FUSED = re.findall(r"^\| `([\w.]+)` \|.*\|  \|$", PAGE.read_text(), re.MULTILINE)


def share(fraction):
    """Picks by name, so that a new row in the table changes no other choice."""
    return [name for name in FUSED if random.Random(f"{name} {fraction}").random() < fraction]


def check(name, dtypes, device, limit, dynamic=False):
    if name not in opinfo.operators():
        pytest.skip("this release of PyTorch has no such OpInfo")
    for dtype in dtypes:
        if outcome := opinfo.check(name, dtype, device, limit, dynamic=dynamic):
            assert outcome.failures == []
            assert outcome.fallbacks == []


def test_the_page_lists_enough_operators():
    assert len(FUSED) >= 250


@pytest.mark.parametrize("name", share(0.4))
def test_samples(cpu_executor, name):
    check(name, ["float32", random.Random(name).choice(opinfo.DTYPES[1:])], cpu_executor, limit=3)


@pytest.mark.parametrize("name", share(0.05))
def test_samples_in_kernels(kernel_executor, name):
    check(name, [random.Random(name).choice(opinfo.DTYPES[:2])], kernel_executor, limit=2)


@pytest.mark.parametrize("name", share(0.03))
def test_samples_with_symbolic_sizes(cpu_executor, name):
    check(name, ["float32"], cpu_executor, limit=2, dynamic=True)


def test_a_wrong_translation_is_found(cpu_executor, monkeypatch):
    aten = torch.ops.aten
    monkeypatch.setitem(TRANSLATIONS, aten.cos.default, TRANSLATIONS[aten.cosh.default])
    assert "output 0" in opinfo.check("cos", "bfloat16").failures[0]
    assert "gradient 0" in opinfo.check("sin", "float32").failures[0]


def test_resuming_with_other_samples_is_refused(tmp_path, monkeypatch, capsys):
    def parse(*flags):
        monkeypatch.setattr("sys.argv", ["operator_table.py", "--json", str(tmp_path / "found.json"), *flags])
        return operator_table.parse_arguments()

    operator_table.Results(parse("--samples", "2"), []).save()
    assert parse("--resume", "--samples", "2").resume
    with pytest.raises(SystemExit):
        parse("--resume")
    assert "made with limit 2, not None" in capsys.readouterr().err
