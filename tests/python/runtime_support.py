"""Small executors, and fresh processes, for the tests of the runtime."""

import os
import subprocess
import sys
import textwrap

from fusewright._core import DType, Executor, Fusion


def make(body, *inputs, **options):
    """An input is a rank for float32, (dtype, rank), or a DType for a number. `body` gives the outputs."""
    fusion = Fusion()
    values = []
    for declared in inputs:
        if isinstance(declared, DType):
            values.append(
                fusion.object_input() if declared == DType.object else fusion.number_input(declared)
            )
        else:
            dtype, rank = declared if isinstance(declared, tuple) else (DType.float32, declared)
            values.append(fusion.tensor_input(dtype, [-1] * rank))
    for output in body(fusion, *values):
        fusion.output(output)
    return Executor(fusion, **options)


def adder(rank=1, **options):
    return make(lambda f, x, y: [f.map("add", [x, y])], rank, rank, **options)


def incrementer():
    """Adds one to its input in place."""
    return make(lambda f, x: f.store_into(x, f.map("add", [x, 1.0])) or [], 1)


def picker():
    """Gives table[indices]."""
    return make(lambda f, table, at: [f.gather(table, f.sizes(at), [at])], 1, (DType.int64, 1))


def run_script(script, **variables):
    """Runs it in a fresh interpreter, and returns what it printed."""
    search = os.pathsep.join([os.path.dirname(__file__), *sys.path])
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        env={**os.environ, "PYTHONPATH": search, **{name: str(value) for name, value in variables.items()}},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout
