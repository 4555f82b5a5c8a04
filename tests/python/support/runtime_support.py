"""Small executors, and fresh processes, for the tests of the runtime."""

import multiprocessing
import os
import subprocess
import sys
import textwrap
from pathlib import Path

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


def start_script(script, **variables):
    """Starts it in a fresh interpreter. A variable that is None is unset."""
    merged = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([os.path.dirname(__file__), *sys.path]),
        **variables,
    }
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(script)],
        env={name: str(value) for name, value in merged.items() if value is not None},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process, status=0):
    printed, errors = process.communicate()
    assert process.returncode == status, errors
    return printed


def run_script(script, **variables):
    """Runs it in a fresh interpreter, and returns what it printed."""
    return output_of(start_script(script, **variables))


def nvrtc_wheel(release):
    """The folder into which `./dev test` has installed the wheel of that NVRTC release."""
    import pytest  # here, since it would slow every script's start

    wheels = os.environ.get("FUSEWRIGHT_TEST_NVRTC_WHEELS")
    if not wheels:
        pytest.skip("FUSEWRIGHT_TEST_NVRTC_WHEELS is not set; `./dev test` fetches the wheels and sets it")
    return Path(wheels, release)


def nvrtc_library(release):
    (path,) = nvrtc_wheel(release).glob("nvidia/*/lib/libnvrtc.so.*")
    return path


def in_child(action):
    """Runs it in a forked process, which must succeed, and not hang."""
    sys.stdout.flush()
    child = multiprocessing.get_context("fork").Process(target=action, daemon=True)
    child.start()
    child.join(timeout=120)
    assert child.exitcode == 0, child.exitcode
