"""nvFuser's FusionDefinition, over Fusewright's."""

from __future__ import annotations

import contextlib
import functools
import importlib
import numbers
import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from .. import _core
from .._datatype import DataType, dtype_name
from .._definition import definition as _definition
from .._definition.handles import Value
from . import _checks, _debugging, _profiling
from ._caches import Fusion, FusionCache, FusionExecutorCache
from ._errors import (
    FusionTypeError,
    FusionValueError,
    OutOfScope,
    raise_as_runtime_error,
    raises_runtime_errors,
    refuse,
)
from ._spellings import Operations, Recording, Scalar, Vector, check_in_scope, respelled

_Base = _definition.FusionDefinition
_DATATYPES = {datatype.value: datatype for datatype in DataType}
_OPTIONS = {
    "save_repro_inputs",
    "_enable_options",
    "_disable_options",
    "override_user_schedule",
    "print_repro",
    "profile",
    "capture_debug_output",
}
_SCHEDULING_HOOKS = ("schedule", "multidevice_schedule")


class FusionDefinition(_Base):
    """A definition in any of nvFuser's dialects, made in a `with` block or by a subclass's `definition`."""

    _recording: Recording
    _module_name = "nvfuser_direct"
    _validates_leniently = True

    def __init__(self, id: int | None = None, max_length: int = 1024) -> None:
        super().__init__()
        # From the first call on, the quickest function that runs the fusion.
        self._execute: Callable[..., list[Any]] | None = None
        self._last_executor: _core.Executor | None = None
        self._has_cache = False
        self._saved_inputs: list[Any] | None = None
        self._debug_output: str | None = None
        self._profile: _profiling.Profile | None = None
        if id is not None:
            exec("\n".join(FusionCache.get()._lines(id)), {"fd": self, "DataType": DataType})

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        super().__exit__(kind)
        if kind is None:
            self.id()  # numbers definitions in the order in which they end

    def __repr__(self) -> str:
        return self._recording.function(self._function_name())

    def definition(self) -> None:
        """A subclass defines the fusion here. It is called at the first use."""

    define_tensor = respelled(_Base.define_tensor)
    define_scalar = respelled(_Base.define_scalar)
    plan = raises_runtime_errors(_Base.plan)

    @respelled
    def define_constant(self, value: complex, dtype: DataType | None = None) -> Any:
        """Adds a constant."""
        if value is None or isinstance(value, DataType):
            self._call("define_constant").reject("value", "a number", value)
        return self.define_scalar(value, dtype)

    @raises_runtime_errors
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

    @raises_runtime_errors
    def from_pytorch(self, tensor: Any, static_sizes: bool = False) -> Value:
        """Adds an input like this tensor. Where there is a GPU, a host tensor must have rank 0."""
        _refuse_distributed([tensor])
        check_in_scope("from_pytorch", _DATATYPES.get(dtype_name(getattr(tensor, "dtype", None))))
        if getattr(tensor, "is_cpu", False) and tensor.ndim and sys.modules["torch"].cuda.is_available():
            raise ValueError(f"from_pytorch: a CPU tensor must have rank 0, but has rank {tensor.ndim}")
        return super().from_pytorch(tensor, static_sizes)

    @raises_runtime_errors
    def add_output(self, output: Value, *args: Any, **kwargs: Any) -> None:
        """Makes a tensor the next result, with a `stride_order`, or writes it over an `alias_input`."""
        _checks.check_output(self._call("add_output"), output, self._recording.lines)
        count = self._recording.fusion.output_count
        super().add_output(output, *args, **kwargs)
        self._recording.outputs += [output] * (self._recording.fusion.output_count - count)

    def execute(self, inputs: Iterable[Any], *, device: object = None, **options: Any) -> list[Any]:
        """Runs the fusion, and gives a list of outputs."""
        is_usual = self._execute and type(inputs) in (list, tuple)
        if not is_usual or (options and (not options.keys() <= _OPTIONS or any(options.values()))):
            return self._run(super().execute, inputs, options | {"device": device})
        try:
            return self._execute(inputs, device=device)  # type: ignore[misc]
        except (TypeError, ValueError, IndexError) as error:
            _refuse_distributed(inputs)
            raise_as_runtime_error(error)

    def validate(
        self, inputs: Iterable[Any], reference_outputs: Sequence[Any] | None = None, **options: Any
    ) -> list[Any]:
        """Runs the fusion, and raises AssertionError if an output is wrong."""
        validate = functools.partial(super().validate, reference_outputs=reference_outputs)
        return self._run(validate, inputs, options)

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
        return _code(self.plan(inputs, _debugging.target()))

    def last_cuda_code(self, intrinsic_code: bool = False, **_options: object) -> str:
        """Gives the source of the kernels for the last call's inputs."""
        return _code(self._last_plan())

    def scheduled_fusion_ir_for(self, inputs: Sequence[Any], *_flags: bool, **_options: object) -> str:
        """Gives the plan for these inputs."""
        return str(self.plan(inputs, _debugging.target()))

    def last_scheduled_fusion_ir(self, *_flags: bool, **_options: object) -> str:
        """Gives the plan for the last call's inputs."""
        return str(self._last_plan())

    def profile(self) -> _profiling.Profile:
        """Gives the measurements of the last call with `profile=True`."""
        if self._profile is None:
            raise FusionValueError("profile needs an earlier execute with profile=True")
        return self._profile

    def debug_output(self) -> str | None:
        """Gives the plan of the last call, if that had `capture_debug_output`."""
        return self._debug_output

    @property
    def fake_inputs(self) -> list[Any]:
        """The inputs of the last call with `save_repro_inputs`, as fake tensors."""
        if self._saved_inputs is None:
            raise AttributeError("fake_inputs needs an earlier execute with save_repro_inputs=True")
        return _debugging.fakes(self._saved_inputs)

    @property
    def fusion(self) -> Fusion:
        """The recorded operations."""
        return Fusion(self)

    # nvFuser's callers delete this once a cache owns the fusion.
    _fusion = fusion.deleter(lambda self: None)  # type: ignore[attr-defined]

    @property
    def fec(self) -> FusionExecutorCache:
        """The kernels and plans. It exists from the first call on, or once it is set."""
        if not self._has_cache:
            raise AttributeError("fec exists only after the first execute")
        return FusionExecutorCache(self.fusion)

    @fec.setter
    def fec(self, cache: FusionExecutorCache) -> None:
        if not isinstance(cache, FusionExecutorCache):
            raise FusionTypeError(f"fec must be a FusionExecutorCache, but is {cache!r}")
        if cache.fusion() != self.fusion:
            raise FusionValueError("fec must be the cache of an equal fusion")
        self._has_cache = True

    @property
    def sched(self) -> NoReturn:
        """Raises, as kernels cannot be scheduled by hand."""
        refuse("sched")

    schedule = OutOfScope("schedule")
    multidevice_schedule = OutOfScope("multidevice_schedule")
    segment = OutOfScope("segment")
    manual_execute = OutOfScope("manual_execute")
    manual_validate = OutOfScope("manual_validate")

    @raises_runtime_errors
    def _run(self, run: Callable[..., list[Any]], inputs: Any, options: dict[str, Any]) -> list[Any]:
        if hasattr(inputs, "shape") or isinstance(inputs, str) or not isinstance(inputs, Iterable):
            return run(inputs, **options)  # which has the error for that
        inputs = list(inputs)
        _refuse_distributed(inputs)
        # These come first, since it is a call that fails that needs repeating.
        if options.get("save_repro_inputs"):
            self._saved_inputs = _debugging.layouts(inputs)
        if options.get("print_repro"):
            print(self.repro_script_for(inputs))
        if "torch" not in sys.modules and not any(getattr(x, "ndim", 0) for x in inputs):
            _import_torch_for_gpu()
        with _profiling.PythonProfiler() if options.get("profile") else contextlib.nullcontext() as profiler:
            outputs = run(inputs, **options)
        self._has_cache, self._profile = True, profiler.profile if profiler else self._profile
        self._debug_output = str(self._last_plan()) if options.get("capture_debug_output") else None
        # A call that follows one with debugging output must come here, to clear that.
        self._execute = (
            None
            if self._debug_output
            else self._direct_call() or functools.partial(_Base.execute, weakref.proxy(self))
        )
        return outputs

    def _tensor_of_shape(
        self,
        shape: Sequence[int],
        contiguity: object = False,
        dtype: DataType = DataType.Float,
        is_cpu: bool = False,
        stride_order: Sequence[int] | None = (),
    ) -> Value:
        _checks.check_contiguity(self._call("define_tensor"), shape, contiguity, stride_order)
        return super()._tensor_of_shape(shape, contiguity, dtype, is_cpu, stride_order)

    def _tensor_like(self, sizes: Sequence[int], strides: Sequence[int], *args: Any, **kwargs: Any) -> Value:
        _checks.check_strides(self._call("define_tensor"), strides)
        return super()._tensor_like(sizes, strides, *args, **kwargs)

    def _start_recording(self) -> None:
        self._recording = Recording()
        self.ops = Operations(self._recording)

    def _function_name(self) -> str:
        return "nvfuser_fusion"

    def _script(self) -> str:
        self._define()
        return "import torch\n" + self._recording.script(self._module_name, self._function_name())

    def _last_plan(self) -> _core.Plan:
        if self._last_executor is None:
            raise RuntimeError("the fusion has not been executed, so it has no last call")
        return self._last_executor.plan(None, _debugging.target())

    def _prepare_call(self, given: Sequence[Any], device: object) -> tuple[_core.Executor, Sequence[Any]]:
        executor, inputs = super()._prepare_call(given, device)
        self._last_executor = executor
        return executor, inputs

    def _define(self) -> None:
        if self._recording.lines:
            return
        try:
            with self:
                self.definition()
        except BaseException:
            self._start_recording()  # half a definition must not run at the next call
            raise

    def _complete(self, *, captured: bool = False) -> _core.Executor:
        if self._executors is None:
            for hook in _SCHEDULING_HOOKS:
                if getattr(type(self), hook) is not getattr(FusionDefinition, hook):
                    refuse(f"a subclass's {hook}")
            self._define()
        return super()._complete(captured=captured)

    def _executor_table(self) -> dict[tuple[bool, bool], _core.Executor]:
        return FusionCache.get()._entry(self).executors


class NumberedFusionDefinition(FusionDefinition):
    """The definition of the module `nvfuser`, whose scripts carry its id."""

    _module_name = "nvfuser"

    def _function_name(self) -> str:
        return f"nvfuser_fusion_id{self.id()}"


def _code(plan: _core.Plan) -> str:
    return "\n".join(kernel.source for kernel in plan.kernels)


def _refuse_distributed(inputs: Iterable[object]) -> None:
    module = sys.modules.get("torch.distributed.tensor")
    if hasattr(module, "DTensor") and any(isinstance(x, vars(module)["DTensor"]) for x in inputs):
        refuse("a DTensor")


def _import_torch_for_gpu() -> None:
    """nvFuser imports PyTorch itself, so a script need not, and memory on a GPU comes from there."""
    with contextlib.suppress(ImportError, RuntimeError):
        if _core.gpu_count():
            importlib.import_module("torch")
