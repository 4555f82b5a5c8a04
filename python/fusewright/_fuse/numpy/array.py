"""What a fused function gets in place of a NumPy or CuPy array."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..._callers import Line, caller
from ..._core import Value
from ..tracing import NotFusible, active, refuse, refuse_value
from .memory import Declined, Storage, View

if TYPE_CHECKING:
    from .frontend import Tracer

_LAYOUT = frozenset("dtype flags itemsize nbytes ndim size strides".split())
# These show values, which only a constant has while it is traced.
_CONTENTS = frozenset("dump dumps get item resize tobytes tofile tolist".split())
_PROPERTIES = {"T": np.transpose, "mT": np.matrix_transpose}


def tracer() -> Tracer:
    """Gives the trace in progress, which must be of NumPy or CuPy arrays."""
    found: Any = active()
    if not hasattr(found, "dispatch"):
        refuse("got a traced array outside its trace", "Return it from the fused function.")
    return found  # type: ignore[no-any-return]


class Dispatching(NDArrayOperatorsMixin):  # type: ignore[misc]
    """Sends NumPy's functions, and the operators, to the trace."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return tracer().call_ufunc(ufunc, method, args, kwargs)

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        return tracer().dispatch(function, args, kwargs)


def _of_constant(convert: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: convert(self._contents(), *args)


def _part(function: Callable[[Any], Any]) -> property:
    return property(function, lambda self, value: operator.setitem(function(self), ..., value))


class Traced(Dispatching):
    """An array, or a NumPy scalar, while a fused function is traced. It has a layout but no values."""

    __slots__ = ("__weakref__", "_cached", "_is_scalar", "_phantom", "_storage", "_tracer", "_views")

    def __init__(
        self,
        tracer: Tracer,
        storage: Storage,
        phantom: Any,
        views: tuple[View, ...] = (),
        is_scalar: bool = False,
    ) -> None:
        self._tracer = tracer
        self._storage = storage
        self._phantom = phantom
        self._views = views
        self._is_scalar = is_scalar
        self._cached: tuple[Value, Value] | None = None  # the storage's value, and what the views make of it

    @property
    def _value(self) -> Value:
        root = self._tracer.value_of(self._storage)
        if self._cached is None or self._cached[0] is not root:
            self._cached = (root, self._layers(root)[-1])
        return self._cached[1]

    def _layers(self, root: Value) -> list[Value]:
        layers = [root]
        for view in self._views:
            layers.append(
                self._tracer.once((view.key, layers[-1]), functools.partial(view.derive, layers[-1]))
            )
        return layers

    @property
    def _known(self) -> Any:
        """The real array for which it stands in every call, or None."""
        real = self._storage.known
        for view in self._views:
            real = None if real is None or view.places else view.replay(real)
        return real[()] if real is not None and self._is_scalar else real

    def _viewed(self, phantom: Any, view: View) -> Traced:
        return Traced(self._tracer, self._storage, phantom, (*self._views, view))

    def _assign(self, value: Value) -> None:
        """Takes a value of its own type and shape."""
        if not self._phantom.flags.writeable:
            raise ValueError("assignment destination is read-only")
        if self._storage.borrowed or any(view.update is None for view in self._views):
            refuse("cannot write through this kind of view", "Write to a slice of the array, or to a copy.")
        layers = self._layers(self._tracer.value_of(self._storage))
        for view, base in reversed(list(zip(self._views, layers, strict=False))):
            assert view.update is not None
            value = view.update(base, value)
        self._tracer.write(self._storage, value)

    def _contents(self) -> Any:
        known = self._known
        if known is None:
            refuse_value()
        return known

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` answers as for the real thing."""
        cls: type = (
            self.dtype.type
            if self._is_scalar
            else np.ndarray
            if self._tracer.depth
            else self._tracer.xp.ndarray
        )
        return cls

    def __getattr__(self, name: str) -> Any:
        if name in _LAYOUT:
            return getattr(self._phantom, name)
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(
                f"'{self.__class__.__module__}.{self.__class__.__name__}' object has no attribute '{name}'"
            )
        if name == "device":
            return self._tracer.device
        if name == "flat":
            return _Flat(self)
        if name in ("base", "ctypes", "data"):
            _decline(self, name)
        if name in _PROPERTIES:
            return tracer().dispatch(_PROPERTIES[name], (self,), {})
        if name in _CONTENTS:
            frozen = np.array(self._contents())  # a copy that refuses writes, since they would be lost
            frozen.flags.writeable = False
            return getattr(frozen, "copy" if name == "get" else name)
        return functools.partial(tracer().call_method, name, self)

    real, imag = _part(np.real), _part(np.imag)

    @property
    def shape(self) -> Any:
        """Can be assigned in NumPy's own code, where older releases reshape their temporaries so."""
        return self._phantom.shape

    @shape.setter
    def shape(self, sizes: Any) -> None:
        if not self._tracer.depth:
            raise NotFusible("function that assigns to the shape of an array")
        view = np.reshape(self, sizes, copy=False)
        self._phantom, self._views, self._cached = view._phantom, view._views, None

    def __getitem__(self, index: Any) -> Any:
        return tracer().dispatch(operator.getitem, (self, index), {})

    def __setitem__(self, index: Any, value: Any) -> None:
        tracer().dispatch(operator.setitem, (self, index, value), {})

    def __len__(self) -> int:
        return len(self._phantom)

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))

    def __repr__(self) -> str:
        return f"Traced({self.dtype.name}{list(self.shape)})"

    def __format__(self, spec: str) -> str:
        return format(self._contents(), spec) if spec else repr(self)

    def __pow__(self, other: Any) -> Any:
        is_square = (
            type(other) is int and other == 2 and not self._is_scalar
        )  # which has other types for bools
        return np.square(self) if is_square else super().__pow__(other)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._contents()) if digits is None else np.round(self, digits)

    def __copy__(self) -> Any:
        return self.copy("K")

    def __deepcopy__(self, memo: object) -> Any:
        return self.copy("K")

    def __array__(self, dtype: Any = None, copy: object = None) -> Any:
        if self._known is None and not self._tracer.depth and active() is self._tracer:
            raise NotFusible("function that hands an array to code that needs its values")
        if self._known is None:
            refuse(
                "cannot make a real array of a traced one",
                "Use NumPy's own functions, or make this call outside the fused function.",
            )
        frozen = np.array(self._known, dtype)
        frozen.flags.writeable = bool(copy)
        return frozen

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return self._tracer.namespace

    def __dlpack__(self, **_: object) -> NoReturn:
        refuse_value()

    def __bool__(self) -> bool:
        return bool(
            np.array(self._tracer.peek(self.astype(bool))) if self._tracer.may_peek else self._contents()
        )

    __int__ = _of_constant(int)
    __float__ = _of_constant(float)
    __complex__ = _of_constant(complex)
    __index__ = _of_constant(operator.index)
    __contains__ = _of_constant(operator.contains)


def _in_place(name: str) -> Callable[[Traced, Any], Any]:
    """A scalar never changes, so Python makes a new one."""
    of_array = getattr(NDArrayOperatorsMixin, name)
    return lambda self, other: NotImplemented if self._is_scalar else of_array(self, other)


for _name in "add sub mul matmul truediv floordiv mod pow lshift rshift and xor or".split():
    setattr(Traced, f"__i{_name}__", _in_place(f"__i{_name}__"))


def _of_numbers(name: str) -> Callable[[Traced, Any], Any]:
    """Gives an operator in which a scalar is unlike an array, as in `x[0] * [1, 2]` or `x[0] == None`."""

    def method(self: Traced, other: Any) -> Any:
        if self._is_scalar and isinstance(other, list | tuple | str | None):
            raise NotFusible(f"function that combines an element of an array with a {type(other).__name__}")
        return getattr(NDArrayOperatorsMixin, name)(self, other)

    return method


for _name in "mul rmul eq ne".split():
    setattr(Traced, f"__{_name}__", _of_numbers(f"__{_name}__"))


class _Flat:
    """Is `x.flat`, which reads and writes one element at a time."""

    def __init__(self, array: Traced) -> None:
        self._array = array

    def _checked(self, index: Any) -> Any:
        if not isinstance(index, int | np.integer | slice | Traced):  # lists and tuples have other rules here
            self._decline()
        return index

    def __getitem__(self, index: Any) -> Any:
        return self._array.flatten()[self._checked(index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        if type(value) is Traced and value._storage is self._array._storage:
            self._decline()
        np.reshape(self._array, -1, copy=False)[self._checked(index)] = value

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))

    def __len__(self) -> int:
        return int(self._array.size)

    def _decline(self, *args: object, **kwargs: object) -> NoReturn:
        _decline(self._array, "flat")

    __array__ = __next__ = __eq__ = __ne__ = _decline


def _decline(array: Traced, name: str) -> NoReturn:
    """Inside one of NumPy's functions, makes that a library call. Elsewhere the whole call runs unfused."""
    raise Declined if array._tracer.depth else NotFusible(f"function that uses an array's `{name}`")


class Selection(Dispatching):
    """`x[mask]`, whose size depends on the mask's values. It is held as x, with its elements in place."""

    __slots__ = ("axis", "line", "mask", "whole")

    def __init__(self, whole: Traced, mask: Traced, axis: int | None = None) -> None:
        self.axis = axis  # for a result of `nonzero`, the axis whose positions it holds
        self.whole = whole  # its first axes are the mask's
        self.mask = mask
        self.line = caller()

    @property
    def dtype(self) -> Any:
        """The type of the elements."""
        return self.whole.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return int(self.whole.ndim - self.mask.ndim + 1)

    def with_mask_of(self, other: Selection | Traced) -> Traced:
        """Gives the elements in place, if they were selected by the same mask."""
        if (other.mask if type(other) is Selection else other)._value is not self.mask._value:
            raise Declined
        return self.whole

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not callable(getattr(np.ndarray, name)):
            refuse_selection()
        return functools.partial(tracer().call_method, name, self)

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        refuse_selection()

    __array__ = __bool__ = __len__ = __iter__ = __getitem__ = __setitem__ = __float__ = __int__ = _refuse


def refuse_selection(line: Line | None = None) -> NoReturn:
    """Refuses an array whose size is not known until the kernels run."""
    refuse(
        "the size of this array depends on the values of another",
        "Keep the shape with `where`. What a mask selects can be computed on, reduced, and written back.",
        line,
    )
