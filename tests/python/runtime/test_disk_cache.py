"""The disk cache, as processes meet it. Each case runs a fusion, and checks its result."""

import shutil
import signal
import stat

import pytest

from fusewright import _core
from runtime_support import nvrtc_library, output_of, start_script

# It prints the counts of compiles and of hits, and a digest of NVRTC's cubin.
SCRIPT = """
import hashlib, os, resource, signal, sys
import numpy as np
from fusewright import _core
from runtime_support import adder

def run():
    x = np.arange(300, dtype="f4")
    assert np.array_equal(adder().execute([x, x])[0], 2 * x)

def build(target="sm_90"):
    x = np.arange(300, dtype="f4")
    return hashlib.sha256(adder().plan([x, x]).kernels[0].compile(target).cubin).hexdigest()

{prelude}
digest = build({target!r})
{epilogue}
print(*_core.counts()[:2], digest)
"""


def start(folder, prelude="", epilogue="run()", target="sm_90", **variables):
    script = SCRIPT.format(prelude=prelude, epilogue=epilogue, target=target)
    return start_script(script, FUSEWRIGHT_CACHE_DIR=folder, FUSEWRIGHT_SIMULATE=1, **variables)


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first") / "cache"
    return folder, output_of(start(folder)).split()


@pytest.fixture
def warm(first_run, tmp_path):
    """A folder with two entries: NVRTC's and the simulator's."""
    return shutil.copytree(first_run[0], tmp_path / "cache")


@pytest.fixture
def counts(first_run):
    """Checks a process's cubin, and gives its compiles and its hits."""

    def finish(process):
        compiled, hits, digest = output_of(process).split()
        assert digest == first_run[1][2]
        return int(compiled), int(hits)

    return finish


def test_a_missing_folder_is_made_private_and_serves_the_next_process(first_run, counts):
    folder, printed = first_run
    assert printed[:2] == ["2", "0"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [
        0o700,
        0o600,
        0o600,
    ]
    assert counts(start(folder)) == (0, 2)


def test_eight_cold_processes_share_a_folder(tmp_path, counts):
    folder = tmp_path / "made" / "by all"
    processes = [start(folder, prelude="print(flush=True); input()") for _ in range(8)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write("go\n")
        process.stdin.flush()
    assert [sum(counts(process)) for process in processes] == [2] * 8
    assert [path.suffix for path in folder.iterdir()] == [".fwc"] * 2
    assert counts(start(folder)) == (0, 2)


def test_a_process_killed_while_it_writes_leaves_no_entry(tmp_path, counts):
    die_at_byte_1000 = """
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)"""
    output_of(start(tmp_path, prelude=die_at_byte_1000), status=-signal.SIGXFSZ)
    (part,) = tmp_path.iterdir()
    assert part.stat().st_size == 1000 and part.suffix != ".fwc"
    assert counts(start(tmp_path)) == (2, 0)


@pytest.mark.parametrize(
    "damage",
    [lambda entry: entry[:-9], lambda entry: entry[:-999] + bytes([entry[-999] ^ 4]) + entry[-998:]],
    ids=["cut short", "flipped byte"],
)
def test_damaged_entries_are_compiled_again_and_repaired(warm, counts, damage):
    for entry in warm.iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    assert counts(start(warm)) == (2, 0)
    assert counts(start(warm)) == (0, 2)


def test_a_read_only_folder_serves_what_it_has(warm, counts):
    # Root writes anywhere until it gives up its capabilities.
    as_plain_user = """
import ctypes
assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0"""
    kept, removed = warm.iterdir()
    removed.unlink()
    warm.chmod(0o500)
    assert counts(start(warm, prelude=as_plain_user)) == (1, 1)
    warm.chmod(0o700)
    assert list(warm.iterdir()) == [kept]


def test_a_full_folder_keeps_no_part_of_an_entry(tmp_path, counts):
    fill = "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))"
    check = "assert os.listdir(os.environ['FUSEWRIGHT_CACHE_DIR']) == []"
    free = "resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)"
    assert counts(start(tmp_path, prelude=fill, epilogue=f"{check}; {free}; run()")) == (2, 0)
    assert len(list(tmp_path.iterdir())) == 1


def test_a_folder_may_vanish_or_be_a_file(warm, counts):
    remove = "import shutil; shutil.rmtree(os.environ['FUSEWRIGHT_CACHE_DIR']); run()"
    assert counts(start(warm, epilogue=remove)) == (1, 1)
    (entry,) = warm.iterdir()
    assert counts(start(entry)) == (2, 0)


def test_another_architecture_has_entries_of_its_own(warm, first_run):
    compiled, hits, digest = output_of(start(warm, target="sm_80")).split()
    assert (compiled, hits) == ("1", "1") and digest != first_run[1][2]


def test_another_nvrtc_has_entries_of_its_own(warm, first_run):
    compiled, hits, digest = output_of(start(warm, FUSEWRIGHT_NVRTC=nvrtc_library("12.4"))).split()
    assert (compiled, hits) == ("1", "1") and digest != first_run[1][2]


def test_the_cache_is_found_listed_and_cleared(monkeypatch, tmp_path):
    monkeypatch.delenv("FUSEWRIGHT_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    _core.compile_cuda('extern "C" __global__ void listed() {}', "sm_90")
    assert _core.cache_info()[:2] == (str(tmp_path / "fusewright"), 1)
    _core.clear_cache()
    assert _core.cache_info()[1:] == (0, 0)
