"""nvFuser's FusionDefinition, over Fusewright's."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Sequence
from types import TracebackType
from typing import Any, NoReturn

from .. import _core, _definition
from .._datatype import DataType, dtype_name
from .._handles import Value
from . import _debugging
from ._caches import FusionCache
from ._spellings import (
    Operations,
    Recording,
    Scalar,
    Vector,
    check_supported,
    missing,
    out_of_scope,
    respelled,
)

_Base = _definition.FusionDefinition
_DATATYPES = {datatype.value: datatype for datatype in DataType}
_SCHEDULING_HOOKS = ("schedule", "multidevice_schedule")


class FusionDefinition(_Base):
    """A definition in any of nvFuser's dialects, made in a `with` block or by a subclass's `definition`."""

    _module_name = "nvfuser_direct"

    def __init__(self, id: int | None = None, max_length: int = 1024) -> None:
        super().__init__()
        self._recording = Recording()
        self.ops = Operations(self._recording)
        self._last_inputs: list[Any] | None = None
        self._saved_inputs: list[Any] | None = None
        self._debug_output: str | None = None
        if id is not None:
            exec("\n".join(FusionCache.get()._lines(id)), {"fd": self, "DataType": DataType})

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        super().__exit__(kind, error, traceback)
        if kind is None:
            self.id()  # numbers definitions in the order in which they end

    def __repr__(self) -> str:
        body = "\n    ".join(self._recording.lines) or "pass"
        return f"def {self._function_name()}(fd: FusionDefinition) -> None:\n    {body}\n"

    def definition(self) -> None:
        """A subclass defines the fusion here. It is called at the first use."""

    define_tensor = respelled(_Base.define_tensor)
    define_scalar = respelled(_Base.define_scalar)

    @respelled
    def define_constant(self, value: float, dtype: DataType | None = None) -> Any:
        """Adds a constant."""
        if value is None or isinstance(value, DataType):
            self._call("define_constant").reject("value", "a bool, an int or a float", value)
        return self.define_scalar(value, dtype)

    def define_vector(
        self,
        values: int | Sequence[Value | int] | None = None,
        dtype: DataType = DataType.Int,
        *,
        size: int | None = None,
    ) -> Vector:
        """Makes a shape of scalars and ints or, given a length, of that many new inputs."""
        call = self._call("define_vector")
        if dtype not in (DataType.Int, DataType.Int32):
            call.reject("dtype", "Int or Int32", dtype)
        if size is not None and values is not None:
            call.reject("size", "left out when values are given", size)
        given: Any = values if size is None else size
        if isinstance(given, numbers.Integral):
            if int(given) < 0:
                call.reject("size", "0 or more", given, ValueError)
            return Vector(self.define_scalar(dtype) for _ in range(int(given)))
        if any(isinstance(entry, int) and entry < -1 for entry in call.sizes("values", given)):
            call.reject("values", "-1 or more each", given, ValueError)
        return Vector(x if isinstance(x, Scalar) else self.define_scalar(x, dtype) for x in given)

    def from_pytorch(self, tensor: Any, static_sizes: bool = False) -> Value:
        """Adds an input like this tensor. Where there is a GPU, a host tensor must have rank 0."""
        check_supported("from_pytorch", _DATATYPES.get(dtype_name(getattr(tensor, "dtype", None))))
        if getattr(tensor, "is_cpu", False) and tensor.ndim and sys.modules["torch"].cuda.is_available():
            raise ValueError(f"from_pytorch: a CPU tensor must have rank 0, but has rank {tensor.ndim}")
        return super().from_pytorch(tensor, static_sizes)

    def execute(self, inputs: Sequence[Any], **options: Any) -> list[Any]:
        """Runs the fusion, and gives a list of outputs."""
        # These come first, since it is a call that fails that needs repeating.
        if options.get("save_repro_inputs"):
            self._saved_inputs = _debugging.layouts(inputs)
        if options.get("print_repro"):
            print(self.repro_script_for(inputs))
        outputs = super().execute(inputs, **options)
        self._last_inputs = _debugging.layouts(inputs)
        self._debug_output = str(self.plan(inputs)) if options.get("capture_debug_output") else None
        return outputs

    def validate(
        self, inputs: Sequence[Any], reference_outputs: Sequence[Any] | None = None, **options: Any
    ) -> list[Any]:
        """Runs the fusion, and raises AssertionError if an output is wrong."""
        outputs = super().validate(inputs, reference_outputs, **options)
        self._last_inputs = _debugging.layouts(inputs)
        return outputs

    def id(self) -> int | None:
        """Gives the number that equal definitions share, or None while nothing is defined."""
        return FusionCache.get()._entry(self).id if self._recording.lines else None

    def repro_script_for(self, inputs: Sequence[Any] | None = None) -> str:
        """Gives a script that rebuilds the fusion, and runs it on inputs of the same layouts."""
        return self._script() + ("" if inputs is None else _debugging.call_source(_debugging.layouts(inputs)))

    def last_repro_script(self) -> str:
        """Gives the script for the last call with `save_repro_inputs`."""
        if self._saved_inputs is None:
            raise RuntimeError("last_repro_script needs an earlier execute with save_repro_inputs=True")
        return self._script() + _debugging.call_source(self._saved_inputs)

    def fusion_ir(self) -> str:
        """Gives the recorded operations, one on each line."""
        self._define()
        return "\n".join(self._recording.lines)

    def cuda_code_for(self, inputs: Sequence[Any], intrinsic_code: bool = False, **_options: object) -> str:
        """Gives the source of the kernels for these inputs."""
        return "\n".join(kernel.source for kernel in self.plan(inputs).kernels)

    def last_cuda_code(self, intrinsic_code: bool = False, **_options: object) -> str:
        """Gives the source of the kernels for the last call's inputs."""
        return self.cuda_code_for(self._like_last_inputs())

    def scheduled_fusion_ir_for(self, inputs: Sequence[Any], **_options: object) -> str:
        """Gives the plan for these inputs."""
        return str(self.plan(inputs))

    def last_scheduled_fusion_ir(self, **_options: object) -> str:
        """Gives the plan for the last call's inputs."""
        return self.scheduled_fusion_ir_for(self._like_last_inputs())

    def debug_output(self) -> str | None:
        """Gives the plan of the last call, if that had `capture_debug_output`."""
        return self._debug_output

    @property
    def fusion(self) -> _Fusion:
        """The recorded operations, for printing."""
        return _Fusion(self)

    @property
    def fec(self) -> _ExecutorCache:
        """The kernels and plans. It exists from the first call on."""
        if self._last_inputs is None:
            raise AttributeError("fec exists only after the first execute")
        return _ExecutorCache(self)

    @property
    def sched(self) -> NoReturn:
        """Raises, as kernels cannot be scheduled by hand."""
        out_of_scope("sched")()

    profile = missing("profile")
    schedule = out_of_scope("schedule")
    multidevice_schedule = out_of_scope("multidevice_schedule")
    segment = out_of_scope("segment")
    manual_execute = out_of_scope("manual_execute")
    manual_validate = out_of_scope("manual_validate")

    def _function_name(self) -> str:
        return "nvfuser_fusion"

    def _script(self) -> str:
        self._define()
        return (
            f"import torch\nfrom {self._module_name} import DataType, FusionDefinition\n\n\n{self!r}\n\n"
            f"with FusionDefinition() as fd:\n    {self._function_name()}(fd)\n"
        )

    def _like_last_inputs(self) -> list[Any]:
        if self._last_inputs is None:
            raise RuntimeError("the fusion has not been executed, so it has no last call")
        return _debugging.stand_ins(self._last_inputs)

    def _define(self) -> None:
        if self._recording.lines:
            return
        try:
            with self:
                self.definition()
        except BaseException:
            # Half a definition must not run at the next call.
            self._recording = Recording()
            self.ops = Operations(self._recording)
            raise

    def _complete(self) -> _core.Executor:
        if self._executor is None:
            for hook in _SCHEDULING_HOOKS:
                if getattr(type(self), hook) is not getattr(FusionDefinition, hook):
                    out_of_scope(f"a subclass's {hook}")()
            self._define()
        return super()._complete()

    def _make_executor(self) -> _core.Executor:
        entry = FusionCache.get()._entry(self)
        if entry.executor is None:
            entry.executor = super()._make_executor()
        return entry.executor


class NumberedFusionDefinition(FusionDefinition):
    """The definition of the module `nvfuser`, whose scripts carry its id."""

    _module_name = "nvfuser"

    def _function_name(self) -> str:
        return f"nvfuser_fusion_id{self.id()}"


class _Fusion:
    def __init__(self, fd: FusionDefinition) -> None:
        self.print_math = fd.fusion_ir

    def __str__(self) -> str:
        return self.print_math()


class _ExecutorCache:
    def __init__(self, fd: FusionDefinition) -> None:
        self.get_cuda_kernel = fd.cuda_code_for
        self.get_scheduled_ir = fd.scheduled_fusion_ir_for
        self.is_compiled = missing("fec.is_compiled")
