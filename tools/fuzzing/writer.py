"""Writes a fusion as a script, and knows enough of each value to keep every result comparable.

Floats are small whole numbers wherever they are summed, so that no order of summing changes a bit. What
still rounds carries a bound on its error, and only moves, or is added to, from there on.
"""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from .harness import Array, Input, Layout
from .primitives import FLOATS, TYPES, WIDE_FLOATS

Dim = tuple[int, ...]  # the size of one axis in each call
Shape = tuple[Dim, ...]

SMALL = 4
UNBOUNDED = math.inf
_USUAL_TYPES = [*TYPES, *["float32"] * 6, *["bfloat16"] * 3, "float64", "int32"]


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: Shape
    bound: float  # its finite elements are whole numbers up to this, unless it is UNBOUNDED or has an error
    error: float = 0

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS

    @property
    def may_be_empty(self) -> bool:
        return any(0 in dim for dim in self.shape)

    def __repr__(self) -> str:
        return self.name


class Code(str):
    """Text that goes into the script as it is."""

    def __repr__(self) -> str:
        return str(self)


def most_elements(shape: Iterable[Dim]) -> int:
    return max((math.prod(sizes) for sizes in zip(*shape, strict=True)), default=1)


def with_dim(shape: Shape, axis: int, dim: Iterable[int]) -> Shape:
    return (*shape[:axis], tuple(dim), *shape[axis + 1 :])


def type_code(dtype: str) -> Code:
    return Code(f"DType.{dtype}")


class Writer:
    def __init__(self, calls: int, *, plain_layouts: bool, plain_values: bool) -> None:
        self.calls, self.plain_layouts, self.plain_values = calls, plain_layouts, plain_values
        self.random = random.Random()
        self.one: Dim = (1,) * calls
        self.lines: list[str] = []
        self.inputs: list[Input] = []
        self.arrays: dict[int, Tensor] = {}  # the inputs that hold data, by position
        self.pool: list[Tensor] = []
        self.last_axis: int | None = None
        self.wants_split = False  # which needs a long reduction whose result is not broadcast back
        self.needs_determinism = False

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def call(self, method: str, *arguments: object) -> Code:
        return Code(f"f.{method}({', '.join(map(repr, arguments))})")

    def named(self, code: str) -> Code:
        self.lines.append(f"v{len(self.lines)} = {code}")
        return Code(f"v{len(self.lines) - 1}")

    def derive(self, x: Tensor, method: str, *arguments: object, **changes: object) -> Tensor:
        """A value that is like x but for the changes."""
        return replace(x, name=self.named(self.call(method, *arguments)), **changes)

    def map(self, op: str, x: Tensor, *others: object, **changes: object) -> Tensor:
        return self.derive(x, "map", op, [x, *others], **changes)

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        if x.dtype == dtype:
            return x
        if dtype in FLOATS:
            bound = x.bound if dtype in WIDE_FLOATS else 1.25 * x.bound
        else:
            bound = 1 if dtype == "bool" else UNBOUNDED
        return self.derive(x, "cast", x, type_code(dtype), dtype=dtype, bound=bound)

    def tamed(self, x: Tensor, bound: float = SMALL) -> Tensor:
        """Whole numbers up to the bound, which still show a small change in x."""
        if x.bound <= bound:
            return x
        if not x.is_float:
            return self.map("fmod", x, SMALL + 1, bound=SMALL)
        if self.chance(0.3):
            return self.map("fmod", self.map("trunc", x), SMALL + 1, bound=SMALL)
        low_bits = self.map("bit_and", self.cast(x, "int32"), 7)
        return replace(self.cast(self.map("sub", low_bits, 3), x.dtype), bound=SMALL)

    def summable(self, x: Tensor, count: int) -> Tensor:
        """Any `count` of its elements have one sum in every order."""
        exact = 2**50 if x.dtype == "float64" else 2**24
        return self.tamed(x, exact / max(count, 1)) if x.is_float else x

    def without_nan(self, x: Tensor) -> Tensor:
        """Executors may give NaN either sign."""
        return self.derive(x, "map", "where", [self.map("ne", x, x), 1, x]) if x.is_float else x

    def number(self, dtype: str, values: Sequence[float]) -> Code:
        self.inputs.append(list(values))
        return self.named(self.call("number_input", type_code(dtype)))

    def size(self, dim: Iterable[int]) -> object:
        sizes = list(dim)
        return sizes[0] if len(set(sizes)) == 1 else self.number("int64", sizes)

    def sizes(self, shape: Iterable[Dim]) -> list[object]:
        return [self.size(dim) for dim in shape]

    def dense_strides(self, shape: Shape) -> list[Dim]:
        strides, stride = [self.one] * len(shape), self.one
        for axis in self.axis_order(len(shape)):
            strides[axis] = stride
            stride = tuple(step * max(size, 1) for step, size in zip(stride, shape[axis], strict=True))
        return strides

    def axis_order(self, rank: int) -> list[int]:
        """Fastest first."""
        shuffled, is_shuffled = self.random.sample(range(rank), rank), self.chance(0.25)
        return shuffled if is_shuffled and not self.plain_layouts else list(reversed(range(rank)))

    def layout(self, sizes: Sequence[int], style: int) -> Layout:
        choice = random.Random(style)
        is_odd = choice.random() < 0.35 and not self.plain_layouts
        outer, self.random = self.random, choice
        order = self.axis_order(len(sizes))
        self.random = outer
        strides, stride = [0] * len(sizes), choice.choice([1, 1, 1, 1, 2, 3]) if is_odd else 1
        for axis in order:
            strides[axis] = stride * (choice.choice([1] * 8 + [0, -1]) if is_odd else 1)
            stride = stride * max(sizes[axis], 1) + (choice.choice([0, 0, 1, 8]) if is_odd else 0)
        return Layout(tuple(sizes), tuple(strides), choice.choice([0, 0, 1, 2, 4, 8]) if is_odd else 0)

    def layouts(self, shape: Shape) -> list[Layout]:
        usual = self.random.getrandbits(32)
        styles = [usual + (call if self.chance(0.3) else 0) for call in range(self.calls)]
        return [self.layout([dim[call] for dim in shape], style) for call, style in enumerate(styles)]

    def add_input(self, array: Array, shape: Shape, bound: float) -> Tensor:
        self.inputs.append(array)
        declared = () if array.on_host else ([-1] * len(shape),)
        method = "host_tensor_input" if array.on_host else "tensor_input"
        return Tensor(
            self.named(self.call(method, type_code(array.dtype), *declared)), array.dtype, shape, bound
        )

    def any_type(self) -> str:
        return self.random.choice(_USUAL_TYPES)

    def new_input(self, shape: Shape, dtype: str | None = None) -> Tensor:
        dtype = dtype or self.any_type()
        values = self.random.choice(["small"] * 4 + ["special", "special", "any"])
        array = Array(dtype, "small" if self.plain_values else values, self.layouts(shape))
        owners = [k for k in self.arrays if self.inputs[k].dtype == dtype and self.inputs[k].shares is None]
        if self.chance(0.25) and owners and not self.plain_layouts:
            owner = self.random.choice(owners)
            array = replace(array, values=self.inputs[owner].values, shares=owner)
            if self.arrays[owner].shape == shape and self.chance(0.5):
                array.layouts = self.inputs[owner].layouts
        tensor = self.add_input(array, shape, UNBOUNDED if array.values == "any" else SMALL)
        self.arrays[len(self.inputs) - 1] = tensor
        return tensor

    def index_input(self, shape: Shape, limits: Dim, *, wraps: bool) -> Tensor:
        dtype = self.random.choice(["int64", "int32", "int16" if max(limits) < 2**15 else "int64"])
        array = Array(dtype, "signed index" if wraps else "index", self.layouts(shape), limits)
        return self.add_input(array, shape, max(limits))

    def broadcast(self, *shapes: Shape) -> Shape | None:
        rank = max(map(len, shapes))
        padded = [(self.one,) * (rank - len(shape)) + shape for shape in shapes]
        choices = [set(dims) - {self.one} or {self.one} for dims in zip(*padded, strict=True)]
        return tuple(dims.pop() for dims in choices) if all(len(dims) == 1 for dims in choices) else None

    def partner(self, x: Tensor) -> Tensor:
        """An exact value of x's type that broadcasts to x's shape."""
        known = [
            y for y in self.pool if y != x and not y.error and self.broadcast(x.shape, y.shape) == x.shape
        ]
        kind = self.random.random()
        if known and kind < 0.5:
            return self.cast(self.random.choice(known), x.dtype)
        if kind < 0.85:
            shape = tuple(dim if self.chance(0.7) else self.one for dim in x.shape)
            return self.new_input(shape[self.chance(0.2) :], x.dtype)
        if kind < 0.9:
            on_host = Array(x.dtype, "small", [Layout((), ())] * self.calls, on_host=True)
            return self.add_input(on_host, (), SMALL)
        values = [self.random.randint(-SMALL, SMALL) for _ in range(self.calls)]
        if kind < 0.95:
            return self.cast(Tensor(self.number("int64", values), "int64", (), SMALL), x.dtype)
        constant = self.call("constant", abs(values[0]), type_code(x.dtype))
        return Tensor(self.named(constant), x.dtype, (), SMALL)

    def full_partner(self, x: Tensor) -> Tensor:
        y = self.partner(x)
        if y.shape == x.shape and y.rank > 0:
            return y
        return self.derive(y, "expand", y, self.call("sizes", x), shape=x.shape)
