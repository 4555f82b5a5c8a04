"""Carries compiled kernels to another process, which then needs no NVRTC.

A file is a line with the format's name and version, the SHA-256 of the rest, and `pack`'s arguments, pickled.
"""

import contextlib
import hashlib
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import _core
from .._progress import Place
from .private import aot_cache
from .sources import warn

_FORMAT, _VERSION = b"fusewright kernels", 1
# A key in AOTAutograd's cache, whose entries `torch.compiler.save_cache_artifacts` collects.
_CACHE_KEY = "fusewright_kernels"

# By the model of a GPU, the binaries by their sources.
Kernels = dict[str, dict[bytes, bytes]]

_read_files: set[Path] = set()


class RefusedFile(RuntimeError):
    """A file is damaged, of another version, or for another GPU."""


@contextlib.contextmanager
def recording(kernels: Kernels, place: Place) -> Iterator[None]:
    """Adds the kernels that the block uses on a GPU, and notes them for `save_cache_artifacts`."""
    mark = _core.binary_mark()
    yield
    if isinstance(place, int):
        known = kernels.setdefault(model := _model_of(place), {})
        for source, binary in _core.binaries_used_since(mark).items():
            if source not in known:
                known[source] = binary
                aot_cache.record_artifact(_CACHE_KEY, pack({model: {source: binary}}))


def _model_of(ordinal: int) -> str:
    return "{} (sm_{})".format(*_core.gpu_info(ordinal))


def _models_here() -> list[str]:
    try:
        return sorted(set(map(_model_of, range(_core.gpu_count()))))
    except RuntimeError:  # no driver
        return []


def pack(kernels: Kernels, rest: Any = None) -> bytes:
    """Gives a file with these kernels, and with anything else that pickles."""
    body = pickle.dumps((kernels, rest))
    return b"%s %d\n" % (_FORMAT, _VERSION) + hashlib.sha256(body).digest() + body


def unpack(data: bytes, name: str) -> Any:
    """Makes a file's kernels available, and gives the rest. An error calls the file by this name."""
    heading, _, tail = data.partition(b"\n")
    kind, _, version = heading.rpartition(b" ")
    if kind == _FORMAT and version.isdigit() and int(version) != _VERSION:
        raise RefusedFile(
            f"{name} has version {int(version)} of Fusewright's format, but must have {_VERSION}"
        )
    if (kind, version) != (_FORMAT, b"%d" % _VERSION) or hashlib.sha256(tail[32:]).digest() != tail[:32]:
        raise RefusedFile(f"{name} is damaged: its checksum does not match its contents")
    kernels, rest = pickle.loads(tail[32:])
    for model, binaries in kernels.items():
        if model not in (here := _models_here()):
            raise RefusedFile(f"{name} is for {model}, but this machine has {', '.join(here) or 'no GPU'}")
        for binary in binaries.items():
            _core.provide_binary(binary)
    return rest


def read_cache_artifacts() -> None:
    """Takes the kernels that `torch.compiler.load_cache_artifacts` has left in AOTAutograd's cache.

    That function may have run before this package was imported, so it knows no kind of artifact of ours.
    """
    problems = []
    for path in sorted(set(aot_cache.folder_of(_CACHE_KEY).glob("[!.]*")) - _read_files):
        _read_files.add(path)
        try:
            unpack(path.read_bytes(), str(path))
        except (RefusedFile, OSError) as error:
            problems.append(error)
    if problems:
        warn(f"{len(problems)} of the saved kernels will be compiled again. {problems[0]}.")
