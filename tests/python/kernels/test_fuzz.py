"""A fixed slice of the differential fuzzer, and the fuzzer's own parts."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from fusewright._arrays.base import DTYPES
from fuzzing import harness, recipes
from fuzzing.primitives import OPS, TYPES

SEEDS = 160
SEEDS_A_TEST = 10
SLICE = {str(first): range(first, first + SEEDS_A_TEST) for first in range(0, SEEDS, SEEDS_A_TEST)}
# Few of those have warps that meet in each step of a loop.
SLICE["barriers inside a loop"] = [292, 300, 350]


@pytest.mark.parametrize("seeds", SLICE.values(), ids=SLICE)
def test_random_fusions(kernel_executor, seeds):
    for seed in seeds:
        try:
            recipes.run(recipes.recipe_for(seed, kernel_executor), kernel_executor)
        except Exception as error:
            command = f"python tools/fuzz.py {seed} 1 --device {kernel_executor}"
            raise AssertionError(f"seed {seed} fails; `{command}` shrinks it") from error


@pytest.mark.parametrize(("vector_bytes", "first"), [(16, 0), (32, 200), (64, 400)])
def test_random_fusions_on_the_cpu_executor(monkeypatch, vector_bytes, first):
    monkeypatch.setenv("FUSEWRIGHT_VECTOR_BYTES", str(vector_bytes))
    for seed in range(first, first + 200):
        try:
            recipes.run(recipes.recipe_for(seed, "host"), "host")
        except Exception as error:
            command = f"FUSEWRIGHT_VECTOR_BYTES={vector_bytes} python tools/fuzz.py {seed} 1 --device host"
            raise AssertionError(f"seed {seed} fails; `{command}` shrinks it") from error


def test_the_fuzzer_reaches_every_primitive_operation_and_type():
    text = "".join(recipes.script_for(recipes.recipe_for(seed, "cpu")) for seed in range(5000))
    assert set(re.findall(r"f\.map\('(\w+)'", text)) == set(OPS)
    assert (
        set(re.findall(r"DType\.(\w+)", text))
        == set(TYPES)
        == {name for name, x in DTYPES.items() if not x.is_encoded}
    )
    primitives = """tensor_input host_tensor_input number_input constant iota random map cast reinterpret
        reduce reduce_pair scan sort expand reshape permute squeeze unsqueeze slice flip windows as_strided
        cat pad slice_scatter gather scatter opaque store with_strides store_into
        recurrence segment_reduce segment_broadcast
        depthwise_conv depthwise_conv_input_gradient depthwise_conv_weight_gradient"""
    assert set(primitives.split()) <= set(re.findall(r"f\.(\w+)\(", text))


@pytest.mark.parametrize(
    ("got", "expected", "tolerance"),
    [
        (0.0, -0.0, 0),
        (1.0, 1.0 + 2**-52, 0),
        (np.nan, 1.0, 9),
        (1.0, np.nan, 9),
        (np.inf, -np.inf, 9),
        (1, 2, 0),
    ],
)
def test_the_comparison_misses_nothing(got, expected, tolerance):
    harness.compare(np.array([expected]), np.array([expected]), tolerance, "output 0")
    with pytest.raises(AssertionError, match="output 0 differs in 1 of 1 elements"):
        harness.compare(np.array([got]), np.array([expected]), tolerance, "output 0")


def test_a_failure_shrinks_to_a_script_that_runs(tmp_path):
    steps = tuple((name, 5) for name in ("flip", "arithmetic", "cat", "scan", "reshape", "reduce"))
    recipe = replace(recipes.recipe_for(1, "cpu"), shape=((96, 64), (33, 33)), calls=2, steps=steps)
    small = recipes.shrunk(recipe, lambda candidate: "f.scan(" in recipes.script_for(candidate))
    assert (small.steps, small.shape, small.options) == ((("scan", 5),), ((1,), (1,)), {})
    script = tmp_path / "failure.py"
    script.write_text(recipes.script_for(small))
    path = os.pathsep.join([str(Path(recipes.__file__).parents[1]), *sys.path])
    subprocess.run([sys.executable, script], env=os.environ | {"PYTHONPATH": path}, check=True)
