"""The older spellings of operations and handles, each turned into the definition API's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from .. import _handles, _operations, _recording
from .._datatype import CORE_TYPES, DataType
from .._handles import Value

_REDUCTIONS = ("sum", "prod", "max", "min", "var", "var_mean", "welford")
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
_OUT_OF_SCOPE = """grouped_mm scaled_mm cutlass_nvfp4_grouped_mm preprocess_grouped_matmul_input_sf
    nv_block_quantize nv_grouped_block_quantize _matmul_nn _matmul_nt _matmul_tn _matmul_tt""".split()
_MISSING = ("complex", "sdpfa_fwd", "sdpfa_bwd")


def out_of_scope(name: str) -> Callable[..., NoReturn]:
    """Gives a function that refuses what Fusewright will not do."""
    return _refusal(
        f"{name} is out of scope for Fusewright, which fuses elementwise operations and reductions"
    )


def missing(name: str) -> Callable[..., NoReturn]:
    """Gives a function that refuses what Fusewright does not do yet."""
    return _refusal(f"{name} is not implemented in Fusewright")


def _refusal(message: str) -> Callable[..., NoReturn]:
    def refuse(*_args: object, **_kwargs: object) -> NoReturn:
        raise NotImplementedError(message)

    return refuse


def check_supported(name: str, argument: object) -> None:
    """Refuses a complex number, or a type that nvFuser has and Fusewright lacks."""
    if isinstance(argument, complex):
        missing(f"{name}: the complex number {argument}")()
    if isinstance(argument, DataType) and argument not in CORE_TYPES and argument is not DataType.Null:
        refusal = out_of_scope if argument.name.startswith("Float4") else missing
        refusal(f"{name}: {argument!r}")()


def respelled(method: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a method take its older keywords too."""
    name = method.__name__

    @functools.wraps(method)
    def translated(self: object, /, *args: Any, **kwargs: Any) -> Any:
        for old, new in _KEYWORDS.get(name, {}).items():
            if old in kwargs:
                if new in kwargs:
                    raise TypeError(f"{name}: {old} is another name for {new}, but both are given")
                kwargs[new] = kwargs.pop(old)
        for argument in (*args, *kwargs.values()):
            check_supported(name, argument)
        if name in _REDUCTIONS:
            _check_dims(name, args[1] if len(args) > 1 else kwargs.get("dims", 0))
        return method(self, *args, **kwargs)

    return translated


def _check_dims(name: str, dims: object) -> None:
    if dims is None:
        raise TypeError(f"{name}: dims must be an int or a list, or be left out, but is None")
    if isinstance(dims, list | tuple) and not dims:
        raise RuntimeError(f"{name}: dims must name an axis, but is empty")


class Vector(list[Value]):
    """A shape: a list of scalars."""

    @property
    def size(self) -> int:
        """The length."""
        return len(self)

    def at(self, index: int) -> Value:
        """Gives one scalar."""
        return self[index]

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

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or not hasattr(Operations, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return functools.partial(getattr(Operations(self._recording), name), self)


class Tensor(_Methods, _handles.Tensor):
    """A tensor of a fusion."""

    __slots__ = ()

    @property
    def shape(self) -> Vector:
        """The sizes."""
        return Vector(self._recording.shape(self))


class Scalar(_Methods, _handles.Scalar):
    """A number of a fusion."""

    __slots__ = ()


class Recording(_recording.Recording):
    """A recording that gives out these handles."""

    tensor_type = Tensor
    scalar_type = Scalar


class Operations(_operations.Operations):
    """`fd.ops`, in every dialect."""

    def shape(self, arg: Value) -> Vector:
        """Gives a tensor's sizes."""
        return Vector(super().shape(arg))

    tensor_sizes = shape

    def at(self, arg: Sequence[Value], index: int) -> Value:
        """Gives one scalar of a shape."""
        return arg[index]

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

    def cat(self, tensors: Sequence[Value], dim: int = 0, manual_padding: bool = False) -> Value:
        """Joins tensors of one type and rank along an axis."""
        if manual_padding:
            missing("cat: manual_padding")()
        return super().cat(tensors, dim)


for _name in dir(Operations):
    if not _name.startswith("_"):
        setattr(Operations, _name, respelled(getattr(Operations, _name)))
for _name in _OUT_OF_SCOPE:
    setattr(Operations, _name, out_of_scope(_name))
for _name in _MISSING:
    setattr(Operations, _name, missing(_name))
