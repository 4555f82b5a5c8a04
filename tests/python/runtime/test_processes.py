"""Threads, forks, exits and memory."""

import os
import resource
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fusewright
from runtime_support import adder, run_script

# Another thread is compiling one new kernel after another.
WHILE_COMPILING = """
    import itertools, threading, time
    import numpy as np
    import fusewright
    from runtime_support import in_child, make

    x = np.ones(64, "f4")

    def use(run, factor):
        assert run.plan([x]).kernels[0].compile().cubin
        assert run.execute([x])[0].tolist() == [factor] * 64

    def compile_forever():
        global latest
        for factor in itertools.count(2.0):
            latest = make(lambda f, x: [f.map("mul", [x, factor])], 1), factor
            use(*latest)

    threading.Thread(target=compile_forever, daemon=True).start()
    while fusewright.stats()["compiled"] < 2:
        time.sleep(0.001)
"""


def defined_scaling(factor):
    with fusewright.FusionDefinition() as fd:
        fd.add_output(fd.ops.mul(fd.define_tensor([-1]), factor))
    return lambda x: fd.execute([x])[0]


@pytest.mark.parametrize(
    "scaling", [defined_scaling, lambda factor: fusewright.fuse(lambda x: x * factor)], ids=["define", "fuse"]
)
def test_eight_threads_make_the_first_calls_of_the_same_and_their_own_fusions(simulator, scaling, request):
    interval = sys.getswitchinterval()
    request.addfinalizer(lambda: sys.setswitchinterval(interval))
    sys.setswitchinterval(1e-5)
    shared, together = scaling(-3.0), threading.Barrier(8)

    def work(thread):
        x = np.full(64, thread, "f4")
        together.wait()
        return [run(x).tolist() for run in (shared, scaling(2.0 + thread % 4), shared)]

    with ThreadPoolExecutor(8) as pool:
        for thread, results in enumerate(pool.map(work, range(8))):
            assert results == [[factor * thread] * 64 for factor in (-3, 2 + thread % 4, -3)]


def test_a_child_forked_after_the_import_compiles_and_runs(simulator, tmp_path):
    script = """
        import numpy as np
        from runtime_support import adder, in_child

        def add(size):
            x = np.ones(size, "f4")
            assert adder().plan([x, x]).kernels[0].compile().cubin
            assert adder().execute([x, x])[0].tolist() == [2] * size

        in_child(lambda: add(1))
        add(64)
        in_child(lambda: add(99))
    """
    run_script(script, FUSEWRIGHT_CACHE_DIR=tmp_path)


def test_a_child_forked_while_another_thread_compiles_can_use_that_very_fusion(simulator, tmp_path):
    script = """
    for pause in (0, 0.01, 0.03):
        time.sleep(pause)
        in_child(lambda: use(*latest))
    import os; os._exit(0)
    """
    run_script(WHILE_COMPILING + script, FUSEWRIGHT_CACHE_DIR=tmp_path)


@pytest.mark.parametrize("pause", [0, 0.02, 0.05])
def test_a_process_may_exit_while_a_daemon_thread_compiles(simulator, tmp_path, pause):
    run_script(WHILE_COMPILING + f"    time.sleep({pause})", FUSEWRIGHT_CACHE_DIR=tmp_path)


@pytest.mark.parametrize("backend", ["cpu_executor", "simulator"])
def test_running_out_of_host_memory_is_a_memory_error_and_the_next_call_works(backend, request):
    request.getfixturevalue(backend)
    add, x = adder(2), np.ones((1, 1), "f4")
    huge = np.broadcast_to(x, (1 << 19, 1 << 19))
    limits = resource.getrlimit(resource.RLIMIT_AS)
    if limits[0] == resource.RLIM_INFINITY:  # a system may promise any amount
        resource.setrlimit(resource.RLIMIT_AS, (huge.nbytes, limits[1]))
    try:
        with pytest.raises(MemoryError):
            add.execute([huge, huge])
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    assert add.execute([x, x])[0].tolist() == [[2]]


def test_when_the_driver_has_no_memory_the_librarys_pool_is_emptied_or_its_own_error_raised():
    driver = os.environ.get("FUSEWRIGHT_TEST_MOCK_DRIVER")
    if not driver:
        pytest.skip("FUSEWRIGHT_TEST_MOCK_DRIVER is not set; `./dev test` builds the mock and sets it")
    script = f"""
        import ctypes
        set_module_result = ctypes.CDLL({driver!r}).mock_set_module_result
        import numpy as np
        from fusewright import _arrays, stats
        from fusewright._arrays import numpy as numpy_arrays
        from runtime_support import adder

        class OnMockGpu(type(numpy_arrays.LIBRARY)):
            out_of_memory = BufferError
            holds_spare_memory = False

            def read(self, array, label):
                return super().read(array, label)._replace(device=0)

            def release_cached_memory(self, device):
                if self.holds_spare_memory:
                    set_module_result(0)

        library = OnMockGpu()
        _arrays.library_of = lambda array, label: library
        add, x = adder(), np.ones(64, "f4")
        set_module_result(2)  # CUDA_ERROR_OUT_OF_MEMORY
        try:
            add.execute([x, x])
        except BufferError as error:
            print(error)
        library.holds_spare_memory = True
        add.execute([x, x])
        assert stats()["launches"] == 1
    """
    assert "the CUDA driver failed to load fw_add" in run_script(script)
