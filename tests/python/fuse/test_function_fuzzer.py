"""A fixed slice of the fuzzer that compares decorated functions with plain ones."""

import collections

import pytest

from function_fuzzing.harness import verdict
from function_fuzzing.programs import program_for


@pytest.mark.parametrize(("library", "count"), [("numpy", 300), ("torch", 20), ("jax", 12), ("cupy", 8)])
def test_random_functions(library, count, cpu_executor, request, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of a shared GPU
    if library == "cupy":
        request.getfixturevalue("cuda")
    pytest.importorskip(library)
    verdicts = collections.Counter()
    for seed in range(count):
        program = program_for(seed, library)
        try:
            verdicts[verdict(program)] += 1
        except Exception as error:
            pytest.fail(f"python tools/fuzz_functions.py {library} {seed} 1\n{program.source}\n{error!r}")
    assert verdicts["generated"] > 0.6 * count and verdicts["refused"] + verdicts["unfused"] < 0.1 * count
