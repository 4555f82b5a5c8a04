"""The older spellings of operations and handles, each turned into the definition API's."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from .. import _core
from .._datatype import DataType
from .._definition import handles, ops as operations, recording
from .._definition.handles import Operand, Size, Value
from .._definition.recording import Call
from . import _checks
from ._errors import OutOfScope, raises_runtime_errors, refuse, unknown_name

_PLAIN_REDUCTIONS = ("sum", "prod", "max", "min")
_REDUCTIONS = (*_PLAIN_REDUCTIONS, "var", "var_mean", "welford")
_KEYWORDS = {
    **{name: {"axis": "dims", "axes": "dims", "dim": "dims"} for name in _REDUCTIONS},
    **{name: {"arg1": "arg"} for name in ("gather", "take_along_axis", "scatter")},
    "broadcast_in_dim": {"output_shape": "shape"},
    "full": {"size": "shape", "arg": "fill_value"},
    "triu": {"input": "arg"},
    "define_tensor": {"symbolic_sizes": "shape", "contiguous": "contiguity"},
    "define_scalar": {"val": "value"},
    "define_constant": {"val": "value"},
}
_OUT_OF_SCOPE = """scaled_mm cutlass_nvfp4_grouped_mm preprocess_grouped_matmul_input_sf
    nv_block_quantize nv_grouped_block_quantize _matmul_nn _matmul_nt _matmul_tn _matmul_tt""".split()
# The definition API refuses these on bools, as PyTorch does. Here they are done on integers, as in C.
_INTEGER_ARITHMETIC = ("neg", "sub", "sub_alpha", "div", "mod", "fmod", "remainder", "pow", "frac", "lerp")


def check_in_scope(name: str, argument: object) -> None:
    """Refuses a 4-bit type."""
    if isinstance(argument, DataType) and argument.name.startswith("Float4"):
        refuse(f"{name}: {argument!r}")


def respelled(method: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a method take its older keywords too, and raise as nvFuser's does."""
    name = method.__name__

    @raises_runtime_errors
    @functools.wraps(method)
    def translated(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        for old, new in _KEYWORDS.get(name, {}).items():
            if old in kwargs:
                if new in kwargs:
                    raise TypeError(f"{name}: {old} is another name for {new}, but both are given")
                kwargs[new] = kwargs.pop(old)
        for argument in (*args, *kwargs.values()):
            check_in_scope(name, argument)
        if name not in _REDUCTIONS and name not in _checks.OPERATIONS:
            return method(self, *args, **kwargs)
        try:
            _, *bound = inspect.signature(method).bind(self, *args, **kwargs).arguments.items()
        except TypeError as error:
            raise TypeError(f"{name}: {error}") from None
        arguments = dict(bound)
        if name in _REDUCTIONS:
            _respell_reduction(self, name, arguments)
        if name in _checks.OPERATIONS:
            _checks.OPERATIONS[name](Call(self._recording, name), **arguments)
        return method(self, **arguments)

    return translated


def _respell_reduction(ops: Operations, name: str, arguments: dict[str, Any]) -> None:
    dims = arguments.get("dims", DataType.Null)
    if dims is None:
        raise TypeError(f"{name}: dims must be an int or a list, or be left out, but is None")
    if name in _PLAIN_REDUCTIONS and isinstance(dims, list | tuple | int):
        if not isinstance(dims, int) and not dims:
            raise RuntimeError(f"{name}: dims must name an axis, but is empty")
        if getattr(arguments["arg"], "ndim", None) == 0:
            arguments["dims"] = [0]
    if name in ("max", "min"):
        dtype = arguments.pop("dims" if isinstance(arguments.get("dims"), DataType) else "dtype", None)
        if dtype not in (None, DataType.Null):
            arguments["arg"] = ops.cast(arguments["arg"], dtype)
    if isinstance(arguments.get("correction"), bool):
        arguments["correction"] = int(arguments["correction"])


class Vector(list[Value]):
    """A shape: a list of scalars."""

    @property
    def size(self) -> int:
        """The length."""
        return len(self)

    @raises_runtime_errors
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int) and not -len(self) <= index < len(self):
            raise IndexError(f"index must be that of one of a vector's {len(self)} sizes, but is {index}")
        return super().__getitem__(index)

    at = __getitem__

    def __call__(self) -> Vector:
        """Gives itself, so that both `tensor.shape` and `tensor.shape()` work."""
        return self


class _Methods(Value):
    """Makes `x.name(...)` mean `fd.ops.name(x, ...)`."""

    __slots__ = ()

    @property
    def index(self) -> int:
        """The number in the value's name."""
        return int(self._name[1:])

    def is_tensor(self) -> bool:
        """Tells a tensor from a scalar."""
        return isinstance(self, Tensor)

    def is_scalar(self) -> bool:
        """Tells a scalar from a tensor."""
        return not self.is_tensor()

    def is_symbolic(self) -> bool:
        """Tells a value that is known only when the fusion runs."""
        return self.is_tensor() or self._value.constant is None

    def __bool__(self) -> bool:  # type: ignore[override]
        return True  # so that `if bias:` asks whether there is one

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or not hasattr(Operations, name):
            return unknown_name(type(self).__name__, name)
        return functools.partial(getattr(Operations(self._recording), name), self)


class Tensor(_Methods, handles.Tensor):
    """A tensor of a fusion."""

    __slots__ = ()

    @property
    def shape(self) -> Vector:
        """The sizes."""
        return Vector(self._recording.shape(self))


class Scalar(_Methods, handles.Scalar):
    """A number of a fusion."""

    __slots__ = ()


class Recording(recording.Recording):
    """A recording that gives out these handles."""

    tensor_type = Tensor
    scalar_type = Scalar
    size = raises_runtime_errors(recording.Recording.size)

    def __init__(self) -> None:
        super().__init__()
        # By the name of each result of `pad`, its arguments.
        self.pads: dict[str, tuple[Value, Sequence[Size], Operand | None]] = {}
        self.handles: dict[str, Value] = {}
        self.outputs: list[Value] = []

    def handle(self, value: _core.Value) -> Value:
        """Also keeps the handle."""
        made = super().handle(value)
        return self.handles.setdefault(made._name, made)

    def as_size(self, scalar: _core.Value) -> _core.Value:
        """Takes a float too, as Thunder's divisions give."""
        if not scalar.dtype.is_floating:
            return scalar
        return self.fusion.cast(self.fusion.map("round", [scalar]), _core.DType.int64)

    def as_flag(self, given: object) -> object:
        """Takes 0 and 1 too."""
        return bool(given) if isinstance(given, int) and given in (0, 1) else given

    @raises_runtime_errors
    def apply(self, name: str, *operands: Any) -> Value:
        """Records an elementwise operation, also on the types for which PyTorch has none."""
        dtypes = {x.dtype() if isinstance(x, Value) else type(x) for x in operands}
        if name in _INTEGER_ARITHMETIC and dtypes <= {DataType.Bool, bool}:
            return self._apply_as(DataType.Int, name, operands, DataType.Bool)
        if name == "silu" and isinstance(operands[0], Value) and _checks.is_whole(operands[0]):
            return self._apply_as(DataType.Float, name, operands, operands[0].dtype())
        if name == "where" and any(isinstance(x, Tensor) and _checks.is_whole(x) for x in operands[1:]):
            # Thunder masks labels with a zero of the logits' type, and 16 bits would not hold them.
            widen = functools.partial(operations.Operations(self).cast, dtype=DataType.Float)
            operands = tuple(
                widen(x) if isinstance(x, Scalar) and _checks.is_narrow(x) else x for x in operands
            )
        return super().apply(name, *operands)

    def _apply_as(self, wide: DataType, name: str, operands: Sequence[Operand], result: DataType) -> Value:
        ops = operations.Operations(self)
        return ops.cast(super().apply(name, *(ops.cast(x, wide) for x in operands)), result)


class Operations(operations.Operations):
    """`fd.ops`, in every dialect."""

    _recording: Recording

    def shape(self, arg: Value) -> Vector:
        """Gives a tensor's sizes."""
        return Vector(super().shape(arg))

    tensor_sizes = shape

    def at(self, arg: Sequence[Value], index: int) -> Value:
        """Gives one scalar of a shape."""
        found: Value = Vector(arg)[index]
        return found

    def reshape(self, arg: Value, *args: Any, **kwargs: Any) -> Value:
        """Takes (arg, new_shape) or (arg, original_shape, new_shape)."""
        if kwargs.pop("original_shape", None) is None and len(args) + len(kwargs) == 2:
            args = args[1:]
        return super().reshape(arg, *args, **kwargs)

    def squeeze(self, arg: Value, *args: Any, **kwargs: Any) -> Value:
        """Takes (arg, dims, squeeze_expanded) or (arg, original_shape, dims)."""
        dims_follow = "dims" in kwargs or (len(args) > 1 and isinstance(args[1], list | tuple))
        if kwargs.pop("original_shape", None) is None and dims_follow:
            args = args[1:]
        return super().squeeze(arg, *args, **kwargs)

    def take_along_axis(self, arg: Value, index: Value, dim: int) -> Value:
        """Also takes an index that promotion has made floating."""
        is_floating = isinstance(index, Tensor) and index._value.dtype.is_floating
        return super().take_along_axis(arg, self.cast(index, DataType.Int) if is_floating else index, dim)

    def uniform(self, *args: Any, **kwargs: Any) -> Value:
        """Takes the seed and the offset by position too, ahead of the dtype."""
        return _draw(super().uniform, *args, **kwargs)

    def normal(self, *args: Any, **kwargs: Any) -> Value:
        """Likewise."""
        return _draw(super().normal, *args, **kwargs)

    def sdpfa_fwd(self, *args: Any, **kwargs: Any) -> tuple[Value, Value, Value, Value]:
        """Takes a bias and a mask by position too, ahead of dropout_p."""
        if (
            len(args) > 6
            or any(isinstance(x, Tensor) for x in args[3:5])
            or (len(args) > 3 and "dropout_p" in kwargs)
        ):
            kwargs.update(zip(("bias", "mask"), args[3:5], strict=False))
            args = args[:3] + args[5:]
        return super().sdpfa_fwd(*args, **kwargs)

    def pad(self, arg: Value, pad_widths: Sequence[Size], value: Operand | None = None) -> Value:
        """Pads with `value`, or 0. Widths come as (before, after), last axis first; negative ones crop."""
        padded = super().pad(arg, pad_widths, value)
        self._recording.pads[padded._name] = arg, list(pad_widths), value
        return padded

    def cat(self, tensors: Sequence[Value], dim: int = 0, manual_padding: bool = False) -> Value:
        """Joins tensors along an axis. With `manual_padding`, `pad` has put each in its place already."""
        call = Call(self._recording, "cat")
        if not call.flag("manual_padding", manual_padding) or not call.tensors("tensors", tensors):
            return super().cat(tensors, dim)
        if any(x._name not in self._recording.pads for x in tensors):
            call.reject("tensors", "results of pad with manual_padding", tensors, ValueError)
        first = 2 * (tensors[0].ndim - 1 - call.axis_of("dim", dim, tensors[0].ndim))
        pieces = []
        for x in tensors:
            arg, widths, value = self._recording.pads[x._name]
            # Along the axis, only the cropping is left to do.
            kept = [
                self.minimum(width, 0) if k - first in (0, 1) else width for k, width in enumerate(widths)
            ]
            pieces.append(super().pad(arg, kept, value))
        joined = super().cat(pieces, dim)
        with call.composite() as f:
            start: Any = 0
            for k, (x, piece) in enumerate(zip(tensors, pieces, strict=True)):
                f.expect_sizes(x._value, f.sizes(joined._value), f"tensor {k}")
                width = self._recording.pads[x._name][1][first : first + 1] or [0]
                before = f.map("max", [getattr(width[0], "_value", width[0]), 0])
                f.expect_sizes(
                    f.full([before], 0, joined._value.dtype), [start], f"the padding before tensor {k}"
                )
                start = f.map("add", [start, f.size(piece._value, dim)])
        return joined


def _draw(method: Callable[..., Value], /, *args: Any, **kwargs: Any) -> Value:
    if len(args) < 5:
        return method(*args, **kwargs)
    return method(*args[:3], *args[5:], rng_seed=args[3], rng_offset=args[4], **kwargs)


for _name in dir(Operations):
    if not _name.startswith("_"):
        setattr(Operations, _name, respelled(getattr(Operations, _name)))
for _name in _OUT_OF_SCOPE:
    setattr(Operations, _name, OutOfScope(_name))
