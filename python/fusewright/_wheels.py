"""Tells the runtime where NVIDIA's wheels put NVRTC."""

import os
import sys

from . import _core

_FOLDERS = ("nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib")


def announce_nvrtc_folders() -> None:
    """Names folders that do not exist yet too, so that a wheel installed later is found."""
    roots = [os.path.abspath(root) for root in sys.path if isinstance(root, str)]
    _core.set_nvrtc_folders([os.fsencode(os.path.join(root, tail)) for root in roots for tail in _FOLDERS])
