"""Check the driver, GPU, NVRTC, PyTorch and cache, run one kernel, and say how to fix what is amiss."""

import argparse
import contextlib
import enum
import functools
import importlib
import importlib.metadata
import importlib.util
import os
import platform
import shlex
import shutil
import stat
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core
from .._fuse.function import fuse
from .._fuse.namespace import softmax
from .._progress import has_colour
from .._report.formatting import counted
from .._version import OLDEST_TORCH, version
from . import cache

_PIP = f"{shlex.quote(sys.executable)} -m pip install"
_TOLERANCE = 1e-5


class _Status(enum.Enum):
    """The value is its colour on a terminal."""

    OK = "32"
    NOTE = "33"  # something cannot be used, but nothing is broken
    FAIL = "31"


@dataclass(frozen=True)
class _Finding:
    status: _Status
    text: str
    fix: str = ""


def _first_sentence(error: BaseException) -> str:
    return str(error).partition("\n")[0].partition(". ")[0]


def _driver_major() -> int | None:
    try:
        return _core.driver_version() // 1000
    except RuntimeError:
        return None


def _has_gpu() -> bool:
    return _driver_major() is not None and _core.gpu_count() > 0


def _driver_fix() -> str:
    if Path("/.dockerenv").exists():
        return "docker run --gpus all ...   # start this container with the GPU"
    if shutil.which("ubuntu-drivers"):
        return "sudo ubuntu-drivers install && sudo reboot"
    if shutil.which("apt-get"):
        return "sudo apt-get install nvidia-driver && sudo reboot"
    return "sudo dnf install nvidia-open && sudo reboot   # or see https://www.nvidia.com/drivers"


def _driver() -> _Finding:
    try:
        number = _core.driver_version()
    except RuntimeError as error:
        if "was not found" in str(error):
            return _Finding(_Status.NOTE, "not found; plans and CPU arrays work without one", _driver_fix())
        if "CUDA_ERROR_NO_DEVICE" in str(error):
            return _Finding(_Status.NOTE, "found, but it sees no GPU")
        return _Finding(_Status.FAIL, _first_sentence(error), _driver_fix())
    return _Finding(_Status.OK, f"for CUDA {number // 1000}.{number % 1000 // 10}")


def _gpus() -> _Finding:
    if not _has_gpu():
        hidden = "CUDA_VISIBLE_DEVICES" in os.environ
        fix = (
            "unset CUDA_VISIBLE_DEVICES"
            if hidden
            else "nvidia-smi   # should list it, once there is a driver"
        )
        return _Finding(_Status.NOTE, "none", fix)
    try:
        found = [_core.gpu_info(ordinal) for ordinal in range(_core.gpu_count())]
    except RuntimeError as error:
        return _Finding(_Status.FAIL, str(error), "export CUDA_VISIBLE_DEVICES=N   # a GPU of sm_75 or later")
    return _Finding(_Status.OK, "; ".join(f"cuda:{k} {name}, sm_{sm}" for k, (name, sm) in enumerate(found)))


def _nvrtc() -> _Finding:
    driver = _driver_major()
    install = (
        f"{_PIP} 'nvidia-cuda-nvrtc-cu12>=12.2'" if driver == 12 else f"{_PIP} 'nvidia-cuda-nvrtc>=13,<14'"
    )
    fix = "unset FUSEWRIGHT_NVRTC" if os.environ.get("FUSEWRIGHT_NVRTC") else install
    try:
        path, major, minor = _core.nvrtc_info()
    except RuntimeError as error:
        return _Finding(_Status.FAIL, _first_sentence(error), fix)
    if driver is not None and major > driver:
        return _Finding(
            _Status.FAIL, f"{major}.{minor} is too new for a driver for CUDA {driver}: {path}", fix
        )
    return _Finding(_Status.OK, f"{major}.{minor}, {path}")


def _torch() -> _Finding:
    wheels = " --index-url https://download.pytorch.org/whl/cu128" if _driver_major() == 12 else ""
    reinstall = f"{_PIP} --force-reinstall torch{wheels}"
    if importlib.util.find_spec("torch") is None:
        return _Finding(_Status.NOTE, "not installed; only torch.compile needs it", f"{_PIP} torch{wheels}")
    try:
        torch = importlib.import_module("torch")
    except Exception as error:
        return _Finding(_Status.FAIL, f"cannot be imported: {_first_sentence(error)}", reinstall)
    release = str(torch.__version__)
    if torch.__version__ < OLDEST_TORCH:
        return _Finding(
            _Status.NOTE,
            f"{release} is too old for the backend, which needs {OLDEST_TORCH}",
            f"{_PIP} --upgrade torch{wheels}",
        )
    if _has_gpu() and not torch.cuda.is_available():
        return _Finding(_Status.FAIL, f"{release} cannot use the GPU", reinstall)
    if not importlib.metadata.entry_points(group="torch_dynamo_backends", name="fusewright"):
        fix = f"{_PIP} .   # in Fusewright's checkout"
        return _Finding(_Status.FAIL, f"{release}, but the backend is not registered with it", fix)
    return _Finding(_Status.OK, release)


def _disk_cache() -> _Finding:
    folder = _core.cache_info()[0]
    elsewhere = "export FUSEWRIGHT_CACHE_DIR=$(mktemp -d)   # or any folder of your own"
    if not folder:
        return _Finding(_Status.NOTE, "none, so each process compiles anew", elsewhere)
    path = Path(folder).absolute()
    nearest = next(each for each in (path, *path.parents) if os.path.exists(each))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        return _Finding(_Status.FAIL, f"{folder} cannot be written", elsewhere)
    if nearest == path and path.stat().st_uid not in (0, os.geteuid()):
        return _Finding(_Status.FAIL, f"{folder} belongs to another user, so it is not used", elsewhere)
    if nearest == path and path.stat().st_mode & stat.S_IWOTH:
        fix = elsewhere if path.stat().st_mode & stat.S_ISVTX else f"chmod o-w {shlex.quote(folder)}"
        return _Finding(_Status.FAIL, f"everyone may write {folder}, so it is not used", fix)
    return _Finding(_Status.OK, f"{folder}: {cache.usage()}")


def _uploader() -> tuple[str, Callable[[Any], Any]] | None:
    """Gives the first library that can put an array on the GPU."""
    ways: dict[str, Callable[[Any, Any], Any]] = {
        "torch": lambda torch, x: torch.from_numpy(x).cuda(),
        "cupy": lambda cupy, x: cupy.asarray(x),
        "jax": lambda jax, x: jax.device_put(x, jax.devices("cuda")[0]),
    }
    for name, way in ways.items():
        with contextlib.suppress(Exception):  # it is missing, or is built for the CPU
            upload = functools.partial(way, importlib.import_module(name))
            upload(np.zeros(1, np.float32))
            return name, upload
    return None


def _kernel() -> _Finding:
    x = np.random.default_rng(0).standard_normal((8, 1000), dtype=np.float32)
    expected = np.exp(x.astype(np.float64))
    expected /= expected.sum(axis=-1, keepdims=True)
    fused, on_gpu = fuse(softmax), _uploader() if _has_gpu() else None
    has_compiler = shutil.which(shlex.split(os.environ.get("CXX") or "c++")[0]) is not None
    if on_gpu is not None:
        where, result = f"the GPU, through {on_gpu[0]}", fused(on_gpu[1](x))
    else:
        previous = os.environ.get("FUSEWRIGHT_SIMULATE")
        os.environ["FUSEWRIGHT_SIMULATE"] = str(int(has_compiler))
        try:
            where, result = f"the CPU{', in the simulator' if has_compiler else ''}", fused(x)
        finally:
            del os.environ["FUSEWRIGHT_SIMULATE"]
            if previous is not None:
                os.environ["FUSEWRIGHT_SIMULATE"] = previous
    if not np.allclose(result.tolist(), expected, rtol=_TOLERANCE, atol=0):
        return _Finding(_Status.FAIL, f"a softmax ran on {where}, and is WRONG", "fusewright cache clear")
    text = f"a softmax ran on {where}, and is right"
    if _has_gpu() and on_gpu is None:
        return _Finding(_Status.NOTE, f"{text}; no array library here can use the GPU", f"{_PIP} torch")
    if on_gpu is None and _nvrtc().status is _Status.OK:
        text += f"; for sm_90 it compiles to {fused.plan(x).kernels[0].compile().registers} registers"
    return _Finding(_Status.OK, text)


_CHECKS = {
    "Driver": _driver,
    "GPU": _gpus,
    "NVRTC": _nvrtc,
    "PyTorch": _torch,
    "Cache": _disk_cache,
    "Kernel": _kernel,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(options: argparse.Namespace) -> int:
    """Gives 1 if something is broken. Having no GPU, or no PyTorch, is not."""
    print(f"Fusewright {version()}, Python {platform.python_version()}, NumPy {np.__version__}\n")
    failures = 0
    for subject, check in _CHECKS.items():
        try:
            finding = check()
        except RuntimeError as error:
            fix = _nvrtc().fix or "FUSEWRIGHT_DUMP=dump fusewright demo   # shows the whole error"
            finding = _Finding(_Status.FAIL, _first_sentence(error), fix)
        mark = finding.status.name.lower().ljust(4)
        mark = f"\x1b[{finding.status.value}m{mark}\x1b[0m" if has_colour(sys.stdout) else mark
        print(f"{mark}  {subject:<8} {finding.text}", flush=True)
        if finding.fix:
            print(f"{'':<15}fix: {finding.fix}")
        failures += finding.status is _Status.FAIL
    print(f"\n{counted(failures, 'thing')} to fix." if failures else "\nNothing is broken.")
    return int(failures > 0)
