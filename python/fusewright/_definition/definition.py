"""FusionDefinition: defines a fusion, and runs it."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Sequence
from typing import Any, overload

from .. import _core
from .._datatype import CORE_TYPES, DataType, dtype_name
from .handles import Value
from .ops import Operations
from .ops.random import generator_state
from .recording import Call, Recording


class FusionDefinition:
    """A program of elementwise operations and reductions, which runs as few CUDA kernels.

        with FusionDefinition() as fd:
            x = fd.define_tensor([-1, -1], dtype=DataType.BFloat16)
            fd.add_output(fd.ops.softmax(x, -1))
        (y,) = fd.execute([logits])

    Inputs bind in the order of their definition. A call that raises leaves the fusion as it was.
    `repr` gives a script that rebuilds the fusion.

    With `autotune`, the first call on a GPU with each layout times the few best tiles of each kernel.
    With `batch_invariant`, a row's result has the same bits whatever other rows come with it.
    """

    _validates_leniently = False

    def __init__(self, *, autotune: bool = False, batch_invariant: bool = False) -> None:
        self._options: dict[str, Any] = {"autotune": autotune, "batch_invariant": batch_invariant}
        for name, value in self._options.items():
            if not isinstance(value, bool):
                raise TypeError(f"{name} must be a bool, but is {value!r}")
        # Once the fusion is complete: by whether it is deterministic, and whether it is being captured.
        self._executors: dict[tuple[bool, bool], _core.Executor] | None = None
        self._start_recording()

    def __enter__(self) -> FusionDefinition:
        if self._executors is not None:
            raise RuntimeError("a fusion that has been run or planned cannot change; define a new one")
        self._recording.is_open = True
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._recording.is_open = False

    def __repr__(self) -> str:
        return self._recording.script()

    @overload
    def define_tensor(
        self,
        shape: Sequence[int],
        contiguity: bool | Sequence[bool | None] = False,
        dtype: DataType = DataType.Float,
        is_cpu: bool = False,
        stride_order: Sequence[int] = (),
    ) -> Value: ...

    @overload
    def define_tensor(
        self,
        sizes: Sequence[int],
        strides: Sequence[int],
        dtype: DataType = DataType.Float,
        static_sizes: bool = False,
        is_cpu: bool = False,
    ) -> Value: ...

    def define_tensor(self, *args: Any, **kwargs: Any) -> Value:
        """Adds a tensor input, described by a shape or by an example's sizes and strides.

        In `shape`, -1 is any size. Of `sizes`, only the 1s are fixed, or all with `static_sizes`.
        Contiguity, stride order and strides are hints: every call may bring any strides.
        With `is_cpu`, the input is a host tensor of rank 0, which kernels take by value.
        """
        second = args[1] if len(args) > 1 else None
        has_strides = isinstance(second, list | tuple) and any(
            isinstance(entry, numbers.Integral) and not isinstance(entry, bool) for entry in second
        )
        # At rank 0 the second list is empty, and only a fifth argument tells the forms apart.
        ends_in_flag = len(args) == 5 and isinstance(args[4], bool)
        if has_strides or ends_in_flag or kwargs.keys() & {"sizes", "strides", "static_sizes"}:
            return self._tensor_like(*args, **kwargs)
        return self._tensor_of_shape(*args, **kwargs)

    def _tensor_of_shape(
        self,
        shape: Sequence[int],
        contiguity: object = False,
        dtype: DataType = DataType.Float,
        is_cpu: bool = False,
        stride_order: Sequence[int] | None = (),
    ) -> Value:
        call = self._call("define_tensor")
        sizes = call.integers("shape", shape)
        hints = self._call("define_tensor")
        _check_contiguity(hints, contiguity, len(sizes))
        order = hints.optional(hints.axes, "stride_order", stride_order)
        if order and sorted(axis + len(sizes) * (axis < 0) for axis in order) != list(range(len(sizes))):
            hints.reject("stride_order", f"an order of the {len(sizes)} axes", stride_order, ValueError)
        element = call.dtype("dtype", dtype)
        if call.flag("is_cpu", is_cpu) and sizes:
            call.reject("shape", "empty with is_cpu", shape, ValueError)
        if is_cpu:
            return call.value_input(element, is_tensor=True)
        return call.input(call.fusion.tensor_input(element, sizes))

    def _tensor_like(
        self,
        sizes: Sequence[int],
        strides: Sequence[int],
        dtype: DataType = DataType.Float,
        static_sizes: bool = False,
        is_cpu: bool = False,
    ) -> Value:
        call = self._call("define_tensor")
        example = call.integers("sizes", sizes)
        if any(size < 0 for size in example):
            call.reject("sizes", "0 or more each", sizes, ValueError)
        if len(call.integers("strides", strides)) != len(example):
            call.reject("strides", f"as many as the {len(example)} sizes", strides, ValueError)
        is_static = call.flag("static_sizes", static_sizes)
        return self._tensor_of_shape(
            [n if is_static or n == 1 else -1 for n in example], False, dtype, is_cpu
        )

    def from_pytorch(self, tensor: Any, static_sizes: bool = False) -> Value:
        """Adds an input like this PyTorch tensor or NumPy array, as `define_tensor(sizes, strides)` does.

        One of rank 0 in host memory is defined with `is_cpu`.
        """
        call = self._call("from_pytorch")
        if isinstance(tensor, Value) or not (hasattr(tensor, "shape") and hasattr(tensor, "dtype")):
            call.reject("tensor", "a PyTorch tensor or a NumPy array", tensor)
        supported = {datatype.value: datatype for datatype in CORE_TYPES}
        name = dtype_name(tensor.dtype)
        if name not in supported:
            call.reject("the tensor's dtype", f"one of {', '.join(supported)}", name)
        sizes = [int(size) for size in tensor.shape]
        is_cpu = not sizes and str(getattr(tensor, "device", "cpu")) == "cpu"
        return self._tensor_like(sizes, [1] * len(sizes), supported[name], static_sizes, is_cpu)

    def define_scalar(self, value: complex | DataType | None = None, dtype: DataType | None = None) -> Value:
        """Adds a constant or, without a value, an input that takes a Python number.

        The default type is Double for an input, and Bool, Int, Double or ComplexDouble for a constant.
        """
        call = self._call("define_scalar")
        if isinstance(value, DataType) and dtype is None:
            value, dtype = None, value
        if dtype is DataType.Null:
            dtype = None
        if value is None:
            return call.value_input(call.dtype("dtype", dtype or DataType.Double), is_tensor=False)
        if not isinstance(value, numbers.Complex):
            call.reject("value", "a bool, an int, a float or a complex", value)
        call.keep("value", value)
        wanted = call.optional(call.dtype, "dtype", dtype)
        if wanted == _core.DType.uint64 and isinstance(value, numbers.Integral) and int(value) < 0:
            call.reject("value", "0 or more for UInt64", value, ValueError)
        number = call.operand("value", value)
        if wanted is None:
            wanted = _core.op_common_type([number], _core.Promotion.NVFUSER)
            call.keep("dtype", DataType(wanted.name))
        return call.result(call.fusion.cast(call.castable(number, wanted), wanted))

    def add_output(
        self,
        output: Value,
        alias_input: Value | Sequence[int] | None = None,
        stride_order: Sequence[int] | None = None,
    ) -> None:
        """Makes a tensor the next result of `execute`, or with `alias_input` writes it over that input.

        A result is row-major, unless `stride_order` gives each axis the rank of its stride (0 is the
        fastest). A result that is only a view of an input shares that input's memory, and one that also
        overwrites an input of its type is that input.
        """
        call = self._call("add_output")
        if isinstance(alias_input, Sequence) and stride_order is None:
            alias_input, stride_order = None, alias_input
        x = call.tensor("output", output)
        if alias_input is None:
            _core.op_add_output(call.fusion, x, call.optional(call.axes, "stride_order", stride_order))
        elif stride_order is None:
            target = call.tensor("alias_input", alias_input)
            _core.op_alias_output(call.fusion, call.castable(x, target.dtype), target)
        else:
            call.reject("stride_order", "left out with alias_input", stride_order)
        call.finish()

    def execute(self, inputs: Sequence[Any], **options: Any) -> list[Any]:
        """Runs the fusion, and gives a list of outputs of the inputs' own array type.

        The option `device` says where to run a fusion that has no tensor input.
        """
        executor, inputs = self._prepare_call(inputs, options.get("device"))
        return executor.execute(inputs, **options)

    def validate(
        self, inputs: Sequence[Any], reference_outputs: Sequence[Any] | None = None, **options: Any
    ) -> list[Any]:
        """Runs the fusion as `execute` does, and raises AssertionError if an output is wrong.

        Without references, it computes them in float64 on the CPU, and checks overwritten inputs too.
        """
        from .validation import validate  # needs NumPy, which running a fusion does not

        executor, inputs = self._prepare_call(inputs, options.get("device"))
        r = self._recording
        is_lenient = reference_outputs is not None or self._validates_leniently
        return validate(r.fusion, executor, inputs, reference_outputs, options, r.callees, is_lenient)

    def plan(self, inputs: Sequence[Any], target: str | None = None) -> _core.Plan:
        """Gives the kernels that these inputs would run on `target`, such as "sm_90". It needs no GPU."""
        if not isinstance(target, str | None):
            raise TypeError(f"plan: target must name a GPU, as 'sm_90' does, but is {target!r}")
        return self._complete().plan(self._fusion_inputs(inputs), target)

    def _fusion_inputs(self, inputs: Sequence[Any]) -> Sequence[Any]:
        boundary = self._recording.boundary
        return inputs if boundary.is_plain else boundary.inputs(inputs)

    def _prepare_call(self, given: Sequence[Any], device: object) -> tuple[_core.Executor, Sequence[Any]]:
        executor, inputs = self._complete(), self._fusion_inputs(given)
        boundary = self._recording.boundary
        if not boundary.draw_count:
            return executor, inputs
        seed, offset = generator_state(inputs, device, boundary.draw_count)
        position = boundary.seed_position()
        if not isinstance(seed, int):
            executor = self._complete(captured=True)
        return executor, [*inputs[:position], seed, offset, *inputs[position + 2 :]]

    def _call(self, name: str) -> Call:
        return Call(self._recording, name, owner="fd")

    def _start_recording(self) -> None:
        self._recording = Recording()
        self.ops = Operations(self._recording)

    def _executor_table(self) -> dict[tuple[bool, bool], _core.Executor]:
        return {}

    def _direct_call(self) -> Callable[..., list[Any]] | None:
        """Gives the executor's own `execute`, unless each call has work to do in Python."""
        has_work = self._recording.fusion.scatters or not self._recording.boundary.is_plain
        return None if has_work else self._complete().execute

    def _complete(self, *, captured: bool = False) -> _core.Executor:
        recording, fusion = self._recording, self._recording.fusion
        if self._executors is None:
            if fusion.output_count == 0 and not fusion.written_inputs:
                raise NotImplementedError("the fusion has no output; add one with add_output")
            self._executors, recording.is_open = self._executor_table(), False
            # Later calls go straight to C++, unless `execute` is a subclass's.
            if type(self).execute is FusionDefinition.execute and (direct := self._direct_call()):
                vars(self).setdefault("execute", direct)
        deterministic = fusion.scatters and _wants_determinism()
        if (deterministic, captured) not in self._executors:
            if captured:  # a CUDA graph would keep a seed that came by value
                fusion = fusion.reading_from_memory(recording.boundary.seed_position())
            self._executors[deterministic, captured] = _core.Executor(
                fusion, deterministic=deterministic, callees=recording.callees, **self._options
            )
        return self._executors[deterministic, captured]


def _wants_determinism() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.are_deterministic_algorithms_enabled())


def _check_contiguity(call: Call, contiguity: object, rank: int) -> None:
    if isinstance(contiguity, bool):
        return
    if not isinstance(contiguity, list | tuple) or not all(
        isinstance(entry, bool | None) for entry in contiguity
    ):
        call.reject("contiguity", "a bool, or a list of bools and Nones", contiguity)
    if len(contiguity) != rank:
        call.reject("contiguity", f"as long as the {rank} sizes", contiguity, ValueError)
