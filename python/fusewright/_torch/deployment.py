"""What the backend gives to `aot_compile`: a compiled graph that can be saved with its kernels."""

import pickle
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .._version import version
from . import kernel_files, stage
from .autograd import output_views
from .guards import Check
from .private import aot_cache

_NAME = "the compiled function's file"


class Deployable(aot_cache.SerializableCallable):
    """It has no original graph to fall back on, so a call that fails a check is an error."""

    def __init__(
        self,
        trace: Callable[..., Any],
        passes: Mapping[str, stage.Pass],
        families: output_views.Families,
        checks: Mapping[str, Check | None],
    ) -> None:
        self._trace, self._passes, self._families = trace, passes, families
        self._checks = {name: check for name, check in checks.items() if check is not None}
        self._run = output_views.linked(families, trace)

    def __call__(self, *inputs: Any) -> Any:
        """Runs the graph."""
        for name, is_mistraced in self._checks.items():
            if is_mistraced(inputs):
                raise RuntimeError(f"a function from aot_compile cannot run this call, as it has a {name}")
        return self._run(*inputs)

    @classmethod
    def serialize_compile_artifacts(cls, fn: "Deployable") -> bytes:
        """Keeps the kernels for the traced sizes, and those of every call so far."""
        kernels: kernel_files.Kernels = {}
        for fusion in (fusion for each in fn._passes.values() for fusion in each.fusions()):
            fusion.prepare()
            for model, binaries in fusion.kernels.items():
                kernels.setdefault(model, {}).update(binaries)
        saved = aot_cache.save_trace(fn._trace), fn._families, fn._checks
        return kernel_files.pack(kernels, (_releases(), pickle.dumps(saved)))

    @classmethod
    def deserialize_compile_artifacts(cls, data: bytes) -> "Deployable":
        """Raises RuntimeError for a file that is damaged, or is for another GPU or release."""
        releases, saved = kernel_files.unpack(data, _NAME)
        if releases != _releases():
            raise kernel_files.RefusedFile(f"{_NAME} is for {releases}, but this is {_releases()}")
        trace, families, checks = pickle.loads(saved)
        with stage.collecting() as passes:
            return cls(aot_cache.load_trace(trace), passes, families, checks)


def _releases() -> str:
    return f"Fusewright {version()} with PyTorch {torch.__version__}"
