"""NVRTC and the driver, as a process meets them."""

import ctypes.util
import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import fusewright
from fusewright import _core
from runtime_support import nvrtc_library, nvrtc_wheel, run_script
from tile_cases import CASES

SOURCE = 'extern "C" __global__ void k(float* p) { p[0] = p[1] * p[2] + 1.5f; }'
SPILLING = """
extern "C" __global__ void __launch_bounds__(1024, 2) k(volatile float* p) {
  float held[64];
  _Pragma("unroll") for (int i = 0; i < 64; ++i) held[i] = p[i];
  _Pragma("unroll") for (int i = 0; i < 64; ++i) p[i] = held[i];
}"""


def test_products_are_not_fused_and_spills_are_reported():
    binary = _core.compile_cuda(SOURCE, "sm_90")
    assert "mul.rn.f32" in binary.ptx and "fma" not in binary.ptx and binary.spills == 0
    spilling = _core.compile_cuda(SPILLING, "sm_90")
    assert spilling.registers == 32 and spilling.spills >= 32 * 4


def test_a_rejected_source_gives_the_log_each_time():
    for _ in range(2):
        with pytest.raises(fusewright.InternalError, match='"missing" is undefined'):
            _core.compile_cuda("__global__ void k() { missing(); }", "sm_90")


def test_an_unknown_architecture_is_an_error():
    with pytest.raises(RuntimeError, match=r"cannot compile for sm_990; it knows .*sm_90"):
        _core.compile_cuda(SOURCE, "sm_990")


def test_threads_compile_an_equal_kernel_once(monkeypatch, tmp_path):
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path))
    before = fusewright.stats()
    with ThreadPoolExecutor(8) as pool:
        cubins = set(pool.map(lambda _: _core.compile_cuda(SOURCE + "// threads", "sm_90").cubin, range(8)))
    after = fusewright.stats()
    assert len(cubins) == 1
    assert (after["compiled"], after["disk_hits"]) == (before["compiled"] + 1, before["disk_hits"])


def test_a_missing_nvrtc_says_what_to_install_and_is_looked_for_again(tmp_path):
    script = f"""
        import os
        from fusewright import _core
        try:
            _core.compile_cuda({SOURCE!r}, "sm_90")
        except RuntimeError as error:
            print(error)
        os.environ["FUSEWRIGHT_NVRTC"] = {_core.nvrtc_info()[0]!r}
        assert _core.compile_cuda({SOURCE!r}, "sm_90").cubin
    """
    message = run_script(script, FUSEWRIGHT_NVRTC=tmp_path / "libnvrtc.so")
    assert f"FUSEWRIGHT_NVRTC should name the NVRTC library, but is '{tmp_path}" in message
    assert "pip install 'fusewright[cu" in message


@pytest.fixture(scope="module")
def every_tile(tmp_path_factory):
    """A file with the source of each kind of kernel."""
    sources = []
    for number, case in enumerate(CASES.values()):
        inputs = case.inputs([torch.bfloat16, torch.float32, torch.float16][number % 3], "meta")
        plan = case.executor(inputs, dynamic=number % 2 == 1).plan(inputs)
        sources += [kernel.source for kernel in plan.kernels]
    path = tmp_path_factory.mktemp("sources") / "sources.json"
    path.write_text(json.dumps(sources))
    return path


# A sample spares time. test_tiles.py gives every kind to the NVRTC 13 that is installed.
@pytest.mark.parametrize(("release", "step"), [("12.2", 5), ("12.4", 1), ("12.9", 1), ("13.5", 5)])
def test_tiles_compile_with_nothing_but_a_wheel(release, step, every_tile, tmp_path):
    wheel = nvrtc_wheel(release)
    script = f"""
        import json, pathlib
        from fusewright import _core
        for source in json.loads(pathlib.Path({str(every_tile)!r}).read_text())[::{step}]:
            binary = _core.compile_cuda(source, "sm_90")
            assert binary.cubin.startswith(b"\\x7fELF") and binary.registers > 0
        print(pathlib.Path("/proc/self/maps").read_text())
    """
    variables = {"FUSEWRIGHT_NVRTC": nvrtc_library(release), "LD_LIBRARY_PATH": None}
    mappings = run_script(script, FUSEWRIGHT_CACHE_DIR=tmp_path, **variables).splitlines()
    loaded = {line[line.index("/") :] for line in mappings if "libnvrtc" in line}
    assert len(loaded) == 2 and all(path.startswith(str(wheel.resolve())) for path in loaded)


def test_a_wheel_is_found_on_the_path_and_through_a_link(tmp_path):
    folder = tmp_path / "caf\u00e9 au lait"
    folder.symlink_to(nvrtc_wheel("13.5").resolve())
    script = f"""
        import sys
        sys.path.insert(0, {str(folder)!a})
        from fusewright import _core
        assert _core.compile_cuda({SOURCE!r}, "sm_90").cubin
        print(*_core.nvrtc_info()[1:])
    """
    link = tmp_path / "libnvrtc.so"
    link.symlink_to(nvrtc_library("12.4").resolve())
    assert run_script(script, FUSEWRIGHT_NVRTC=link, FUSEWRIGHT_CACHE_DIR=tmp_path).split() == ["12", "4"]
    if not ctypes.util.find_library("cuda"):  # a driver for CUDA 12 would rather have NVRTC 12
        assert run_script(script, FUSEWRIGHT_NVRTC=None, FUSEWRIGHT_CACHE_DIR=tmp_path).split() == ["13", "5"]


def error_under(library, target):
    script = f"""
        from fusewright import _core
        try:
            _core.compile_cuda({SOURCE!r} + "// refused", {target!r})
        except RuntimeError as error:
            print(error)
    """
    return run_script(script, FUSEWRIGHT_NVRTC=library)


def test_an_nvrtc_before_12_2_is_refused_by_name():
    message = error_under(nvrtc_library("12.1"), "sm_90")
    assert f"{nvrtc_library('12.1')} is version 12.1, but 12.2 or later is needed" in message
    assert "pip install" in message


def test_an_nvrtc_too_old_for_the_target_says_what_to_install():
    message = error_under(nvrtc_library("12.4"), "sm_100")
    assert "NVRTC 12.4" in message and "cannot compile for sm_100" in message
    assert "pip install --upgrade 'nvidia-cuda-nvrtc" in message and "unset FUSEWRIGHT_NVRTC" in message


@pytest.mark.parametrize("release", ["installed", "12.4"])
def test_compiling_leaves_signals_and_limits_alone_and_needs_little_of_the_callers_stack(release, tmp_path):
    script = f"""
        import os, resource, signal, threading, time
        from fusewright import _core
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        limits = {{resource.getrlimit(resource.RLIMIT_STACK)}}
        deep = {SOURCE!r}.replace("1.5f", "p[3] * (" * 200 + "1" + ")" * 200)
        threading.stack_size(128 << 10)
        thread = threading.Thread(target=_core.compile_cuda, args=[deep, "sm_90"])
        thread.start()
        while thread.is_alive():
            limits.add(resource.getrlimit(resource.RLIMIT_STACK))
            time.sleep(0.001)
        assert len(limits) == 1 and _core.counts()[0] == 1

        reading, writing = os.pipe()
        def press_ctrl_c():
            time.sleep(0.1)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(30)
            os._exit(1)
        try:
            threading.Thread(target=press_ctrl_c, daemon=True).start()
            os.read(reading, 1)
        except KeyboardInterrupt:
            print("interrupted")
    """
    path = _core.nvrtc_info()[0] if release == "installed" else nvrtc_library(release)
    assert run_script(script, FUSEWRIGHT_NVRTC=path, FUSEWRIGHT_CACHE_DIR=tmp_path) == "interrupted\n"


def test_a_missing_driver_says_what_to_install():
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        with pytest.raises(RuntimeError, match=r"driver was not found .* release 525 or later"):
            _core.gpu_count()
    else:
        pytest.skip("this machine has a driver")


@pytest.fixture(scope="module")
def decimal_comma(tmp_path_factory):
    """The variables that give a process a UTF-8 locale with a decimal comma."""
    if "de_DE.utf8" in subprocess.getoutput("locale -a").split():
        return {"LC_ALL": "de_DE.utf8"}
    folder = tmp_path_factory.mktemp("locales")
    command = ["localedef", "-i", "de_DE", "-f", "UTF-8", str(folder / "de_DE.utf8")]
    if not shutil.which("localedef") or subprocess.run(command, capture_output=True).returncode != 0:
        pytest.skip("no locale has a decimal comma, and localedef cannot build one")
    return {"LC_ALL": "de_DE.utf8", "LOCPATH": folder}


@pytest.mark.parametrize("release", ["installed", "old"])
def test_compiling_leaves_the_locale_as_it_was(release, decimal_comma, tmp_path):
    path = _core.nvrtc_info()[0]
    if release == "old":
        path = os.environ.get("FUSEWRIGHT_TEST_OLD_NVRTC") or nvrtc_library("12.4")
    script = f"""
        import contextlib, locale
        from fusewright import InternalError, _core
        def seen():
            point = locale.localeconv()["decimal_point"]
            return locale.setlocale(locale.LC_ALL), locale.getpreferredencoding(False), point
        locale.setlocale(locale.LC_ALL, "")
        before = seen()
        assert before[1:] == ("UTF-8", ",")
        assert "0f3FC00000" in _core.compile_cuda({SOURCE!r}, "sm_90").ptx  # 1.5
        assert seen() == before, seen()
        with contextlib.suppress(InternalError):
            _core.compile_cuda("no kernel", "sm_90")
        assert seen() == before, seen()
    """
    run_script(script, FUSEWRIGHT_NVRTC=path, FUSEWRIGHT_CACHE_DIR=tmp_path, PYTHONUTF8=0, **decimal_comma)


def test_generated_text_is_the_same_under_a_decimal_comma(decimal_comma):
    script = """
        import locale, numpy as np
        from runtime_support import make
        locale.setlocale(locale.LC_ALL, "")
        softmax = make(lambda f, x: [f.softmax(f.map("mul", [x, 1234.5]), 1)], 2)
        plan = softmax.plan([np.empty((64, 4096), "f4")])
        print(plan, plan.kernels[0].source)
    """
    assert run_script(script, **decimal_comma) == run_script(script, LC_ALL="C.UTF-8")
