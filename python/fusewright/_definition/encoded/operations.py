"""`fd.ops` for encoded types: each operation becomes ordinary ones on the parts."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from ... import _core
from ..._core import DType
from ..._datatype import DataType
from ..._terms import Term
from .. import ops
from ..handles import Operand, Value
from ..recording import Call, Recording
from . import complex_math, elementwise, unsigned
from .values import (
    COMPLEX_TYPES,
    PART_TYPES,
    Encoded,
    Item,
    Result,
    cast,
    complex_of,
    dtype_of,
    from_parts,
    parts_of,
)


class _Lifting:
    """One call, which can be repeated with ordinary values in place of its encoded arguments."""

    def __init__(self, recording: Recording, call: Call, name: str, arguments: dict[str, Any]) -> None:
        self.f = recording.fusion
        self.call = call
        self.name = name
        self.arguments = dict(arguments)
        self._recording = recording

    def item(self, name: str) -> Item:
        return self.call.any_operand(name, self.arguments[name])

    def item_for(self, name: str, dtype: DataType) -> Item:
        """Gives an argument that is about to be cast. For UInt64, an int may lie above int64's range."""
        if dtype is DataType.UInt64:
            return self.call.unsigned_operand(name, self.arguments[name])
        return self.item(name)

    def tensor(self, name: str) -> Result:
        return self.call.any_tensor(name, self.arguments[name])

    def given(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if self.arguments.get(name) is not None]

    def beside(self, name: str, dtype: DataType) -> Result:
        """Gives an argument in the first one's type, which a tensor must have already."""
        x = self.item_for(name, dtype)
        is_tensor = isinstance(x, Encoded | _core.Value) and not parts_of(x)[0].is_scalar
        loses_part = dtype_of(x) in COMPLEX_TYPES and dtype not in COMPLEX_TYPES
        if loses_part or (is_tensor and dtype_of(x) is not dtype):
            self.call.reject(name, f"of dtype {dtype.value}", self.arguments[name])
        return cast(self.f, x, dtype)

    def run(self, operation: str | None = None, /, **replaced: Any) -> list[_core.Value]:
        method = getattr(ops.Operations(self._recording), operation or self.name)
        found = method(**self.arguments | {name: self._handles(x) for name, x in replaced.items()})
        return [x._value for x in (found if isinstance(found, tuple) else [found])]

    def _handles(self, x: Any) -> Any:
        if isinstance(x, list):
            return [self._handles(item) for item in x]
        return self._recording.handle(x) if isinstance(x, _core.Value) else x


_Rule: TypeAlias = Callable[[_Lifting], Sequence[Result]]


def _by_parts(lifting: _Lifting, x: Result, lead: str = "arg", others: Sequence[str] = ()) -> list[Result]:
    columns = {name: parts_of(lifting.beside(name, dtype_of(x))) for name in lifting.given(others)}
    columns[lead] = parts_of(x)
    parts = [
        lifting.run(**{name: column[k] for name, column in columns.items()})[0]
        for k in range(len(columns[lead]))
    ]
    return [from_parts(dtype_of(x), parts)]


def _moves(lead: str = "arg", *others: str) -> _Rule:
    return lambda lifting: _by_parts(lifting, lifting.tensor(lead), lead, others)


def _stride_order(lifting: _Lifting) -> list[Result]:
    x = lifting.tensor("arg")
    (checked,) = lifting.run(arg=parts_of(x)[0])
    order = lifting.call.axes("stride_order", lifting.arguments["stride_order"])
    return [Encoded(x.dtype, x.parts, order=order) if isinstance(x, Encoded) else checked]


def _cat(lifting: _Lifting) -> list[Result]:
    given = lifting.arguments["tensors"]
    pieces = lifting.call.any_tensors("tensors", given)
    if len({dtype_of(piece) for piece in pieces}) != 1:
        lifting.call.reject("tensors", "of one dtype", given)
    columns = zip(*map(parts_of, pieces), strict=True)
    return [from_parts(dtype_of(pieces[0]), [lifting.run(tensors=list(column))[0] for column in columns])]


def _embedding(lifting: _Lifting) -> list[Result]:
    if lifting.given(["max_norm"]):
        lifting.call.reject("weight", "floating with max_norm", lifting.arguments["weight"])
    return _by_parts(lifting, lifting.tensor("weight"), "weight")


def _cast(lifting: _Lifting) -> list[Result]:
    dtype = lifting.call.datatype("dtype", lifting.arguments["dtype"])
    return [cast(lifting.f, lifting.item_for("arg", dtype), dtype)]


def _full(lifting: _Lifting) -> list[Result]:
    dtype = lifting.call.datatype("dtype", lifting.arguments["dtype"])
    fills = parts_of(cast(lifting.f, lifting.item_for("fill_value", dtype), dtype))
    return [from_parts(dtype, [lifting.run(fill_value=x, dtype=dtype_of(x))[0] for x in fills])]


def _iota(lifting: _Lifting) -> list[Result]:
    f, dtype = lifting.f, lifting.call.datatype("dtype", lifting.arguments.get("dtype", DataType.Int))
    wide = _arithmetic_type(dtype)
    columns = {name: parts_of(lifting.beside(name, wide)) for name in lifting.given(["start", "step"])}
    if "step" in columns and all(part.constant == 0 for part in columns["step"]):
        lifting.call.reject("step", "other than 0", lifting.arguments["step"], ValueError)
    result = cast(f, lifting.run(start=None, step=None, dtype=DataType.Int)[0], wide)
    for op, name in (("mul", "step"), ("add", "start")):
        if name in columns:
            result = elementwise.apply(f, op, [result, from_parts(wide, columns[name])])
    return [cast(f, result, dtype)]


def _arithmetic_type(dtype: DataType) -> DataType:
    return DataType.Float if dtype is DataType.Float8_e8m0fnu else dtype


def _accumulates(lead: str = "arg", *others: str) -> _Rule:
    """For sums and products, which keep the type unless they are given one."""

    def rule(lifting: _Lifting) -> list[Result]:
        x, arguments = lifting.tensor(lead), lifting.arguments
        if isinstance(arguments.get("dims"), DataType) and not lifting.given(["dtype"]):
            arguments["dtype"] = arguments.pop("dims")
        dtype = lifting.call.optional(lifting.call.datatype, "dtype", arguments.pop("dtype", None))
        dtype = dtype or dtype_of(x)
        x = cast(lifting.f, cast(lifting.f, x, dtype), _arithmetic_type(dtype))
        if dtype in COMPLEX_TYPES and lifting.name.endswith("prod"):
            return [_complex_product(lifting, x)]
        return [cast(lifting.f, _by_parts(lifting, x, lead, others)[0], dtype)]

    return rule


def _complex_product(lifting: _Lifting, x: Result) -> Result:
    f, dtype = lifting.f, dtype_of(x)
    first = [lifting.beside(name, dtype) for name in lifting.given(["init"])]
    lifting.arguments.pop("init", None)

    def combine(operation: str) -> complex_math.Combine:
        return lambda terms: Term(f, lifting.run(operation, arg=terms.value)[0])

    z = elementwise.as_complex(f, x, dtype)
    z = complex_math.product(z, combine(lifting.name), combine(lifting.name.replace("prod", "sum")))
    result = complex_of(z.re.value, z.im.value)
    return elementwise.apply(f, "mul", [*first, result]) if first else result


def _orders(*others: str, gives_values: bool = True) -> _Rule:
    """For the operations that only compare: they run on keys that order as the values do."""

    def rule(lifting: _Lifting) -> list[Result]:
        f, x = lifting.f, lifting.item("arg")
        dtype = dtype_of(x)
        if dtype in COMPLEX_TYPES:
            lifting.call.reject("arg", "real", lifting.arguments["arg"])

        def flipped(value: _core.Value) -> _core.Value:
            return unsigned.key(Term(f, value)).value if dtype is DataType.UInt64 else value

        wide = _arithmetic_type(dtype)
        operands = {name: lifting.beside(name, wide) for name in lifting.given(others)}
        operands["arg"] = cast(f, x, wide)
        first, *rest = lifting.run(**{name: flipped(parts_of(y)[0]) for name, y in operands.items()})
        return [cast(f, from_parts(wide, [flipped(first)]), dtype) if gives_values else first, *rest]

    return rule


def _as_type(dtype: DataType) -> _Rule:
    return lambda lifting: lifting.run(arg=cast(lifting.f, lifting.tensor("arg"), dtype))


def _spreads(*results: str) -> _Rule:
    """For variances. That of a complex tensor is the sum of its parts'."""

    def rule(lifting: _Lifting) -> Sequence[Result]:
        x = lifting.tensor("arg")
        if dtype_of(x) not in COMPLEX_TYPES:
            return _as_type(DataType.Float)(lifting)
        joins: dict[str, Callable[[_core.Value, _core.Value], Result]] = {
            "spread": lambda re, im: lifting.f.map("add", [re, im]),
            "mean": complex_of,
            "count": lambda re, _: re,
        }
        found = [lifting.run(arg=part) for part in parts_of(x)]
        return [joins[kind](re, im) for kind, re, im in zip(results, *found, strict=True)]

    return rule


def _multiplies_matrices(lifting: _Lifting) -> list[Result]:
    f, a = lifting.f, lifting.tensor("arg1")
    if dtype_of(a) not in COMPLEX_TYPES:
        lifting.call.reject(
            "arg1", "of arg2's dtype, and one that PyTorch multiplies", lifting.arguments["arg1"]
        )
    b = lifting.beside("arg2", dtype_of(a))
    biases = [lifting.beside(name, dtype_of(a)) for name in lifting.given(["bias"])]
    lifting.arguments.pop("bias", None)
    rr, ri, ir, ii = (lifting.run(arg1=x, arg2=y)[0] for x in parts_of(a) for y in parts_of(b))
    result = complex_of(f.map("sub", [rr, ii]), f.map("add", [ri, ir]))
    return [elementwise.apply(f, "add", [result, *biases]) if biases else result]


_VIEWS = "broadcast broadcast_in_dim expand reshape permute squeeze slice"
_PICKS = "index_select select gather take_along_axis triu"
_RULES: dict[str, _Rule] = {
    **dict.fromkeys(f"{_VIEWS} {_PICKS}".split(), _moves()),
    **dict.fromkeys(("sum", "prod", "mean", "cumsum", "cumprod"), _accumulates("arg", "init")),
    **dict.fromkeys(("max", "min", "cummax", "cummin", "topk"), _orders("init")),
    **dict.fromkeys(("argmax", "argmin", "argsort"), _orders(gives_values=False)),
    **dict.fromkeys(("any", "all"), _as_type(DataType.Bool)),
    **dict.fromkeys(("matmul", "linear"), _multiplies_matrices),
    "cast": _cast,
    "cat": _cat,
    "clamp": _orders("min_val", "max_val"),
    "embedding_fwd": _embedding,
    "full": _full,
    "index_put_accumulate": _accumulates("acc", "value"),
    "iota": _iota,
    "pad": _moves("arg", "value"),
    "scatter": _moves("arg", "src"),
    "stride_order": _stride_order,
    "var": _spreads("spread"),
    "var_mean": _spreads("spread", "mean"),
    "welford": _spreads("mean", "spread", "count"),
}


class Operations(ops.Operations):
    """The operations that a fusion is made of. Negative dims count from the end.

    A reduction takes `dims` or `dim`, each an int or a list; with neither it reduces every axis.
    """

    def complex(self, real: Operand, imag: Operand, /) -> Value:
        """Gives real + imag * i. Both are Float or both are Double."""
        call = Call(self._recording, "complex", positional=True)
        parts = [call.operand("real", real), call.operand("imag", imag)]
        if dtype_of(parts[0]) not in (DataType.Float, DataType.Double):
            call.reject("real", "Float or Double", real)
        if dtype_of(parts[1]) is not dtype_of(parts[0]):
            call.reject("imag", f"of real's dtype {dtype_of(parts[0]).value}", imag)
        with call.composite() as f:
            # Choosing from both gives each the shape that they broadcast to.
            re, im = (f.map("where", [f.constant(first, DType.bool), *parts]) for first in (True, False))
            return call.result(complex_of(re, im))


def _is_encoded(argument: object) -> bool:
    if isinstance(argument, Value):
        return argument._encoded is not None
    if isinstance(argument, list | tuple):
        return any(map(_is_encoded, argument))
    return isinstance(argument, complex) or (isinstance(argument, DataType) and argument in PART_TYPES)


def _lifted(method: Callable[..., Any], rule: _Rule) -> Callable[..., Any]:
    name = method.__name__

    @functools.wraps(method)
    def lifted(self: Operations, /, *args: Any, **kwargs: Any) -> Any:
        if not _is_encoded([args, list(kwargs.values())]):
            return method(self, *args, **kwargs)
        recording, call = self._recording, Call(self._recording, name)
        _, *arguments = inspect.signature(method).bind(self, *args, **kwargs).arguments.items()
        lifting = _Lifting(recording, Call(recording, name), name, dict(arguments))
        with recording.unscripted():
            results = call.fusion.as_one_operation(name, lambda: rule(lifting))
        for argument in arguments:
            call.keep(*argument)
        return call.result(results[0]) if len(results) == 1 else tuple(call.results(results))

    return lifted


for _name, _rule in _RULES.items():
    setattr(Operations, _name, _lifted(getattr(ops.Operations, _name), _rule))
