"""NVRTC, the driver and the disk cache, as a process meets them."""

import ctypes
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import fusewright
from fusewright import _core
from runtime_support import run_script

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


def test_processes_share_the_disk_cache_and_survive_its_damage(tmp_path):
    def compiled_and_hits(target="sm_90", folder=tmp_path):
        script = f"""
            from fusewright import _core
            assert _core.compile_cuda({SOURCE!r}, {target!r}).registers > 0
            print(*_core.counts()[:2])
        """
        return run_script(script, FUSEWRIGHT_CACHE_DIR=folder).split()

    assert compiled_and_hits() == ["1", "0"]
    assert compiled_and_hits() == ["0", "1"]
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert compiled_and_hits() == ["1", "0"]
    assert compiled_and_hits() == ["0", "1"]
    assert compiled_and_hits("sm_80") == ["1", "0"]
    assert compiled_and_hits(folder=entry) == ["1", "0"]


def test_the_cache_is_found_listed_and_cleared(monkeypatch, tmp_path):
    monkeypatch.delenv("FUSEWRIGHT_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    _core.compile_cuda(SOURCE + "// listed", "sm_90")
    assert _core.cache_info()[:2] == (str(tmp_path / "fusewright"), 1)
    _core.clear_cache()
    assert _core.cache_info()[1:] == (0, 0)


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
    path = _core.nvrtc_info()[0] if release == "installed" else os.environ.get("FUSEWRIGHT_TEST_OLD_NVRTC")
    if not path:
        pytest.skip("set FUSEWRIGHT_TEST_OLD_NVRTC to the libnvrtc.so.12 of nvidia-cuda-nvrtc-cu12==12.4.127")
    script = f"""
        import contextlib, locale
        from fusewright import InternalError, _core
        def seen():
            point = locale.localeconv()["decimal_point"]
            return locale.setlocale(locale.LC_ALL), locale.nl_langinfo(locale.CODESET), point
        locale.setlocale(locale.LC_ALL, "")
        before = seen()
        assert before[1:] == ("UTF-8", ",")
        assert "0f3FC00000" in _core.compile_cuda({SOURCE!r}, "sm_90").ptx  # 1.5
        assert seen() == before, seen()
        with contextlib.suppress(InternalError):
            _core.compile_cuda("no kernel", "sm_90")
        assert seen() == before, seen()
    """
    run_script(script, FUSEWRIGHT_NVRTC=path, FUSEWRIGHT_CACHE_DIR=tmp_path, **decimal_comma)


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
