"""The CPU executor's threads and memory, and how a call of it ends early."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import fusewright as fw
from runtime_support import picker, run_script

pytestmark = pytest.mark.usefixtures("cpu_executor")

needs_two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")

# Prints the share of a call's processor time that other threads spent.
SHARE_OF_OTHERS = """
    import os, time
    import numpy as np
    import fusewright as fw

    waves = fw.fuse(lambda x: fw.sin(x[:, None] * x[None]).sum(axis=1))

    def share_of_others(x, waves=waves):
        waves(x)
        own, total = time.thread_time(), time.process_time()
        waves(x)
        return 1 - (time.thread_time() - own) / (time.process_time() - total)

    x = np.linspace(0, 1, 12000)
"""


@needs_two_cores
def test_threads_follow_the_variable_and_the_affinity():
    script = """
    assert share_of_others(x) > 0.1
    os.environ["OMP_NUM_THREADS"] = "1"
    assert share_of_others(x) < 0.02
    os.environ["OMP_NUM_THREADS"] = "4,2"
    assert share_of_others(x) > 0.1
    os.sched_setaffinity(0, list(os.sched_getaffinity(0))[:1])
    assert share_of_others(x) < 0.02
    """
    run_script(SHARE_OF_OTHERS + script, OMP_NUM_THREADS=None, OPENBLAS_NUM_THREADS=1)


@needs_two_cores
def test_tensors_follow_pytorchs_threads_and_a_forked_child_works():
    script = """
    from concurrent.futures import ThreadPoolExecutor
    import torch
    from fusewright import DataType, FusionDefinition
    from runtime_support import in_child

    tensor = torch.from_numpy(x)
    torch.set_num_threads(1)
    assert share_of_others(tensor) < 0.02
    alone = waves(tensor).numpy()
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.sum(fd.ops.sin(fd.define_tensor([-1, -1], dtype=DataType.Double)), [1]))
    with ThreadPoolExecutor(1) as pool:  # PyTorch has not yet run on its thread
        rows = tensor.expand(len(x), -1)
        assert pool.submit(share_of_others, rows, lambda x: fd.execute([x])).result() < 0.02
    torch.set_num_threads(2)
    assert share_of_others(tensor) > 0.1

    def compare():
        assert np.array_equal(waves(tensor).numpy(), alone) and np.array_equal(waves(x), alone)

    compare()
    in_child(compare)
    """
    run_script(SHARE_OF_OTHERS + script, OMP_NUM_THREADS=None, OPENBLAS_NUM_THREADS=1)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("library", ["numpy", "jax.numpy"])
def test_ctrl_c_stops_a_long_call_and_the_next_call_works(monkeypatch, threads, library):
    """The call would take tens of seconds."""
    monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
    waves = fw.fuse(lambda x: fw.sin(x[:, None] * x[None]).sum())
    xp, sent = pytest.importorskip(library), []
    on_host = {"device": sys.modules["jax"].devices("cpu")[0]} if library == "jax.numpy" else {}
    x = xp.ones(200_000, **on_host)
    float(waves(x[:3]))  # waits for x, so that JAX runs the next call on this thread

    def interrupt():
        sent.append(time.process_time())
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.3, interrupt).start()
            float(waves(x))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert time.process_time() - sent[0] < 1
    assert waves(xp.zeros(1000, **on_host)) == 0


@needs_two_cores
def test_signals_are_handled_while_the_caller_waits_for_another_thread(monkeypatch):
    """Each row is one thread's work, and the second is far slower: its arguments are huge."""
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    steps = 30_000_000
    totals = fw.fuse(lambda x: fw.cumulative_sum(fw.sin(x * (1 + fw.arange(steps))), axis=1).max(axis=1))
    handled = []
    previous = signal.signal(signal.SIGALRM, lambda *_: handled.append(time.process_time()))
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
    try:
        totals(np.array([[1e-9], [1e200]]))
        handled.append(time.process_time())
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert max(np.diff(handled)) < 0.5


def megabytes_beyond_the_output(function, *arrays):
    def peak():
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))

    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = peak()
    result = fw.fuse(function)(*arrays)
    return (peak() - before - result.nbytes) / 1e6


@pytest.mark.parametrize(
    ("function", "shape", "dtype"),
    [
        (lambda x: x + 1, (50_000_000,), "u1"),
        (lambda x: ((x[:, None] - x[None]) ** 2).sum(axis=-1).min(axis=1), (5000, 3), "f4"),
        (fw.softmax, (2, 5_000_000), "f4"),
        (lambda x: x.std(axis=0), (5000, 2000), "f8"),
    ],
)
def test_a_call_takes_little_more_memory_than_its_output(function, shape, dtype):
    assert megabytes_beyond_the_output(function, np.ones(shape, dtype)) < 24


@pytest.mark.parametrize("threads", [1, 7])
def test_the_first_bad_index_is_the_one_reported(monkeypatch, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
    indices = np.zeros(2_000_000, np.int64)
    indices[50_000:] = np.arange(10, 1_950_010)
    with pytest.raises(IndexError, match="got 10 for an axis of size 3"):
        picker().execute([np.ones(3, "f4"), indices])


def test_a_bad_width_of_vectors_is_refused(monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_VECTOR_BYTES", "wide")
    with pytest.raises(RuntimeError, match="FUSEWRIGHT_VECTOR_BYTES should be 16, 32 or 64, but is 'wide'"):
        fw.fuse(lambda x: x + 1)(np.ones(3))


@pytest.mark.parametrize(("width", "calls"), [(3, 0), (16, 1)])
def test_all_but_the_smallest_products_go_to_the_library(width, calls):
    x, w = np.ones((100, width)), np.ones((width, width))
    before = sum(fw.stats()["fallbacks"].values())
    np.testing.assert_array_equal(fw.fuse(lambda x, w: x @ w + 1)(x, w), x @ w + 1)
    assert sum(fw.stats()["fallbacks"].values()) - before == calls
