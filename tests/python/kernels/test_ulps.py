"""The table of errors in docs/accuracy.md, and the tool that measures them."""

import math
import re
from pathlib import Path

import numpy as np
import pytest

import ulps

PAGE = Path(__file__).parents[3] / "docs" / "accuracy.md"
ROW = re.compile(r"^\| `(\w+)` \| [^|]+ \| ([\d.]+) \| ([\d.]+) \| ([\d.]+) \| ([\d.]+) \|$", re.MULTILINE)
TABLE = {name: list(map(float, figures)) for name, *figures in ROW.findall(PAGE.read_text(encoding="utf-8"))}
PARTS = 4


def test_the_table_has_every_operation():
    assert set(TABLE) == {op.name for op in ulps.MEASURED}


def test_a_unit_is_the_gap_between_floats_at_the_exact_value():
    most = float(np.finfo(np.float32).max)
    got = np.array([1 + 2**-23, 0.75, np.inf, np.inf, np.nan, np.nan, 0], np.float32)
    exact = np.array([1, 0.75 + 2**-25, most, 1e300, np.nan, 1, 1e-40])
    assert ulps.units_of_error(got, exact).tolist() == [1, 0.5, 1, 0, 0, math.inf]


@pytest.mark.parametrize("name", ["div", "sqrt", "fma"])
def test_basic_operations_round_correctly(kernel_executor, name):
    single, *_ = ulps.measure(ulps.OPS[name], kernel_executor, 4096)
    assert 0.49 < single.max() <= 0.5


@pytest.mark.parametrize("part", range(PARTS))
def test_no_error_on_a_gpu_is_above_the_tables(cuda, part):
    """But for the fraction, in which releases of NVRTC may differ."""
    for op in ulps.MEASURED[part::PARTS]:
        single, _, *narrow = TABLE[op.name]
        for units, stated in zip(ulps.measure(op, cuda, ulps.SAMPLES), [single, *narrow], strict=True):
            assert units.max() <= math.ceil(stated), op.name


@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
def test_no_error_of_the_cpu_executor_is_above_the_tables(monkeypatch, vector_bytes):
    monkeypatch.setenv("FUSEWRIGHT_VECTOR_BYTES", str(vector_bytes))
    for op in ulps.MEASURED:
        single, *narrow = ulps.measure(op, "host", 2048 if op.name in ulps.DOMAINS else 16384)
        assert single.max() <= max(TABLE[op.name][0], 0.501), op.name  # where it rounds a float64
        assert max(units.max() for units in narrow) <= max(*TABLE[op.name][2:], 0.51), op.name
