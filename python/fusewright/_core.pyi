"""The extension module. Only what `fusewright` re-exports is public. See ir/definition/fusion.h."""

import builtins
from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Final, Literal, TypeAlias, TypeVar

from ._report.outline import Outline

_T = TypeVar("_T")

class InternalError(RuntimeError): ...

class DType:
    bool: ClassVar[DType]
    uint8: ClassVar[DType]
    int8: ClassVar[DType]
    int16: ClassVar[DType]
    int32: ClassVar[DType]
    int64: ClassVar[DType]
    float8_e4m3fn: ClassVar[DType]
    float8_e5m2: ClassVar[DType]
    float16: ClassVar[DType]
    bfloat16: ClassVar[DType]
    float32: ClassVar[DType]
    float64: ClassVar[DType]
    object: ClassVar[DType]
    uint16: ClassVar[DType]
    uint32: ClassVar[DType]
    uint64: ClassVar[DType]
    float8_e8m0fnu: ClassVar[DType]
    complex64: ClassVar[DType]
    complex128: ClassVar[DType]
    __members__: ClassVar[dict[str, DType]]
    @property
    def name(self) -> str: ...
    # From the table in ir/dtype.h. All are read-only.
    is_floating: builtins.bool
    is_complex: builtins.bool
    is_encoded: builtins.bool
    is_integer: builtins.bool
    is_signed_integer: builtins.bool
    compute_type: DType
    real_type: DType
    storage_type: DType
    bits: int
    fraction_bits: int
    largest: float
    cuda_name: str

def promote_types(a: DType, b: DType, /) -> DType: ...

class Value:
    dtype: Final[DType]
    rank: Final[int]
    is_scalar: Final[bool]
    constant: Final[float | None]

class Rounding:
    coarsest: Final[DType]
    longest_reduction: Final[int]
    longest_product: Final[int]

# A Python number is a literal: in `map`, it takes the type of the operands beside it.
_Operand: TypeAlias = Value | float
_Size: TypeAlias = Value | int
_Sizes: TypeAlias = Sequence[_Size]
_Axes: TypeAlias = Sequence[int]
# An axis of the elements moved, or an integer tensor or scalar.
_Subscripts: TypeAlias = Sequence[int | Value]

class Promotion:
    NVFUSER: ClassVar[Promotion]
    PYTORCH: ClassVar[Promotion]

class Draw:
    def __init__(self, seed: Value, stream: Value, sizes: _Sizes, dtype: DType, /) -> None: ...

class BatchNorm:
    def __init__(self, *fields: _Operand | None) -> None: ...

class ElementwiseOp:
    """A row of the table of public operations. See ir/definition/operations.h."""

    name: str
    arity: int
    is_float_function: bool  # it is the row of ir/ops.h with this name
    doc: str
    def apply(self, fusion: Fusion, operands: Sequence[_Operand], /) -> Value: ...

ELEMENTWISE_OPS: list[ElementwiseOp]

class Fusion:
    """A program with symbolic sizes. Nothing promotes; shapes broadcast as in NumPy.

    Equality, the hash and `str` follow the primitives recorded so far, so use a `copy` as a key.
    """

    def __init__(self) -> None: ...
    def copy(self) -> Fusion: ...
    def set_label(self, label: str) -> None: ...
    primitive_count: Final[int]
    output_count: Final[int]
    scatters: Final[bool]
    written_inputs: Final[list[int]]
    def check_unused(self) -> None: ...
    def returning_writes(self) -> Fusion: ...
    def reading_from_memory(self, position: int, /) -> Fusion: ...
    def as_one_operation(self, name: str, record: Callable[[], _T]) -> _T:
        """Gives errors this name, and rolls the primitives back if `record` raises."""

    def rounding(self, inputs: list[list[int] | float]) -> list[Rounding]:
        """One for each output. Takes each input's shape or, at rank 0, its value."""

    def tensor_input(self, dtype: DType, sizes: Sequence[int]) -> Value: ...
    def host_tensor_input(self, dtype: DType) -> Value: ...
    def number_input(self, dtype: DType) -> Value: ...
    def object_input(self) -> Value: ...
    def trailing_input(self, dtype: DType) -> Value: ...
    def constant(self, number: _Operand, dtype: DType) -> Value: ...
    def size(self, x: Value, axis: int) -> Value: ...
    def sizes(self, x: Value) -> list[Value]: ...
    def expect_sizes(self, x: Value, sizes: _Sizes, argument: str) -> None: ...
    def full(self, sizes: _Sizes, fill: _Operand, dtype: DType) -> Value: ...
    def iota(self, count: _Size) -> Value: ...
    def random(self, seed: _Size, stream: _Size, sizes: _Sizes) -> Value: ...
    def map(self, op: str, operands: Sequence[_Operand]) -> Value: ...
    def cast(self, x: _Operand, dtype: DType) -> Value: ...
    def reinterpret(self, x: Value, dtype: DType) -> Value: ...
    def reduce(
        self,
        reducer: Literal["sum", "prod", "amin", "amax"],
        x: Value,
        axes: _Axes,
        keep_axes: bool,
    ) -> Value: ...
    def reduce_pair(
        self,
        reducer: Literal["argmin", "argmax", "maxsumexp", "moments"],
        x: Value,
        axes: _Axes,
        keep_axes: bool,
    ) -> tuple[Value, Value]: ...
    def scan(self, combine: str, x: Value, axis: int) -> Value: ...
    def sort(
        self, x: Value, axis: int, count: _Size | None, descending: bool, stable: bool
    ) -> tuple[Value, Value]: ...
    def recurrence(self, a: Value, b: Value, axis: int, initial: _Operand | None, reverse: bool) -> Value: ...
    def segment_reduce(self, name: str, values: Value, splits: Value, last_tie: bool) -> Value: ...
    def segment_broadcast(self, rows: Value, splits: Value, count: _Operand) -> Value: ...
    def expand(self, x: _Operand, sizes: _Sizes) -> Value: ...
    def reshape(self, x: Value, sizes: _Sizes) -> Value: ...
    def permute(self, x: Value, order: _Axes) -> Value: ...
    def squeeze(self, x: Value, axes: _Axes, expanded_too: bool = False) -> Value: ...
    def unsqueeze(self, x: Value, axes: _Axes) -> Value: ...
    def slice(
        self, x: Value, axis: int, start: _Size | None, stop: _Size | None, step: _Size = 1
    ) -> Value: ...
    def flip(self, x: Value, axes: _Axes) -> Value: ...
    def windows(self, x: Value, axis: int, size: _Size, step: _Size = 1, dilation: _Size = 1) -> Value: ...
    def as_strided(self, flat: Value, sizes: _Sizes, strides: _Sizes, offset: _Size = 0) -> Value: ...
    def cat(self, tensors: Sequence[Value], axis: int) -> Value: ...
    def pad(self, x: Value, widths: _Sizes, fill: _Operand = 0) -> Value: ...
    def slice_scatter(
        self,
        base: Value,
        update: _Operand,
        axis: int,
        start: _Size | None,
        stop: _Size | None,
        step: _Size = 1,
    ) -> Value: ...
    def check(self, x: _Operand, holds: _Operand, message: str) -> Value:
        """Gives x. Computing an element is an error where the bool `holds` is false."""

    def gather(self, source: Value, sizes: _Sizes, subscripts: _Subscripts, wrap: bool = False) -> Value: ...
    def scatter(
        self,
        base: Value,
        updates: Value,
        subscripts: _Subscripts,
        combine: str = "copy",
        wrap: bool = False,
    ) -> Value: ...
    def opaque(
        self,
        callee: int,
        name: str,
        operands: Sequence[Value],
        numbers: Sequence[_Operand],
        is_product: bool = False,
    ) -> Value: ...
    def product(self, left: Value, right: Value) -> Value: ...
    def opaque_result(
        self, call: Value, position: int, dtype: DType, sizes: _Sizes, strides: _Sizes
    ) -> Value: ...
    def store(self, x: _Operand, strides: _Sizes | None = None) -> Value: ...
    def with_strides(self, x: Value, strides: _Sizes) -> Value: ...
    def store_into(self, input: Value, x: Value) -> None: ...
    def output(self, x: Value, strides: _Sizes | None = None) -> None: ...

    # The composites of ir/definition/composites.h.
    def count(self, x: Value, axes: _Axes) -> Value: ...
    def mean(self, x: Value, axes: _Axes, keep_axes: bool) -> Value: ...
    def var_mean(
        self, x: Value, axes: _Axes, correction: _Operand, keep_axes: bool
    ) -> tuple[Value, Value]: ...
    def logsumexp(self, x: Value, axes: _Axes, keep_axes: bool) -> Value: ...
    def softmax(self, x: Value, axis: int) -> Value: ...
    def log_softmax(self, x: Value, axis: int) -> Value: ...
    def gelu(self, x: _Operand, tanh_approximation: bool) -> Value: ...
    def silu(self, x: Value) -> Value: ...
    def power(self, base: _Operand, exponent: _Operand) -> Value: ...
    def depthwise_conv(
        self,
        x: Value,
        weight: Value,
        bias: Value | None,
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        multiplies_padding: bool = False,
    ) -> Value: ...
    def depthwise_conv_input_gradient(
        self,
        gradient: Value,
        weight: Value,
        sizes: Sequence[_Operand],
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        multiplies_padding: bool = False,
    ) -> Value: ...
    def depthwise_conv_weight_gradient(
        self,
        gradient: Value,
        x: Value,
        sizes: Sequence[_Operand],
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        multiplies_padding: bool = False,
    ) -> Value: ...
    def layer_norm(
        self, x: Value, axes: _Axes, weight: Value | None, bias: Value | None, epsilon: _Operand
    ) -> tuple[Value, Value, Value]: ...
    def rms_norm(
        self, x: Value, axes: _Axes, weight: Value | None, epsilon: _Operand | None
    ) -> tuple[Value, Value]: ...

# The operations of ir/definition/operations.h.
def op_apply(fusion: Fusion, name: str, operands: Sequence[_Operand], /) -> Value: ...
def op_common_type(operands: Sequence[_Operand], policy: Promotion, /) -> DType: ...
def op_clamp(fusion: Fusion, x: _Operand, low: _Operand | None, high: _Operand | None, /) -> Value: ...
def op_reduce(
    fusion: Fusion, name: str, x: Value, axes: _Axes | None, keep_axes: bool, dtype: DType | None, /
) -> Value: ...
def op_var(fusion: Fusion, x: Value, axes: _Axes, correction: _Operand, keep_axes: bool, /) -> Value: ...
def op_var_mean(
    fusion: Fusion, x: Value, axes: _Axes, correction: _Operand, keep_axes: bool, /
) -> tuple[Value, Value]: ...
def op_welford(fusion: Fusion, x: Value, axes: _Axes, /) -> list[Value]: ...
def op_layer_norm(
    fusion: Fusion,
    x: Value,
    normalized: _Sizes,
    weight: Value | None,
    bias: Value | None,
    epsilon: _Operand,
    /,
) -> Value: ...
def op_rms_norm(
    fusion: Fusion, x: Value, normalized: _Sizes, weight: Value | None, epsilon: _Operand | None, /
) -> Value: ...
def op_batch_norm(fusion: Fusion, x: Value, channel: int, how: BatchNorm, /) -> list[Value]: ...
def op_scan(fusion: Fusion, name: str, x: Value, axis: int, initial: _Operand | None, /) -> Value: ...
def op_index(fusion: Fusion, x: Value, indices: Sequence[Value | None], wrap: bool, /) -> Value: ...
def op_index_put(
    fusion: Fusion, x: Value, indices: Sequence[Value | None], new: Value, op: str, /
) -> Value: ...
def op_take(fusion: Fusion, x: Value, positions: _Size, axis: int, wrap: bool, /) -> Value: ...
def op_gather(fusion: Fusion, x: Value, index: Value, axis: int, /) -> Value: ...
def op_take_along_axis(fusion: Fusion, x: Value, index: Value, axis: int, wrap: bool, /) -> Value: ...
def op_scatter(fusion: Fusion, x: Value, index: Value, source: _Operand, axis: int, op: str, /) -> Value: ...
def op_embedding(
    fusion: Fusion, table: Value, rows: Value, limit: _Operand | None, p: _Operand, /
) -> Value: ...
def op_triangle(fusion: Fusion, x: Value, diagonal: _Size, upper: bool, /) -> Value: ...
def op_uniform(fusion: Fusion, draw: Draw, low: _Operand, high: _Operand, /) -> Value: ...
def op_normal(fusion: Fusion, draw: Draw, mean: _Operand, deviation: _Operand, /) -> Value: ...
def op_broadcast_sizes(fusion: Fusion, a: _Sizes, b: _Sizes, /) -> list[Value]: ...
def op_broadcast(fusion: Fusion, x: Value, is_new_axis: Sequence[bool], /) -> Value: ...
def op_broadcast_in_dim(fusion: Fusion, x: Value, sizes: _Sizes, places: _Axes, /) -> Value: ...
def op_slice(fusion: Fusion, x: Value, starts: _Sizes, ends: _Sizes, steps: _Sizes | None, /) -> Value: ...
def op_pad(fusion: Fusion, x: Value, widths: _Sizes, fill: _Operand | None, /) -> Value: ...
def op_iota(
    fusion: Fusion, count: _Size, start: _Operand | None, step: _Operand | None, dtype: DType, /
) -> Value: ...
def op_stride_order(fusion: Fusion, x: Value, order: _Axes, /) -> Value: ...
def op_add_output(fusion: Fusion, x: Value, order: _Axes | None, /) -> None: ...
def op_alias_output(fusion: Fusion, x: Value, input: Value, /) -> None: ...

# The runtime, which docs/runtime.md explains. python/extension/plan.cpp has the public docstrings.
class Binary:
    registers: Final[int]
    spills: Final[int]
    ptx: Final[str]
    cubin: Final[bytes]

class Kernel:
    name: Final[str]
    source: Final[str]
    tile: Final[str]
    blocks: Final[int]
    threads: Final[int]
    cluster: Final[int]
    bytes_read: Final[int]
    bytes_written: Final[int]
    def compile(self, target: str | None = None) -> Binary: ...

class Plan:
    kernels: Final[list[Kernel]]
    def html(self) -> str: ...
    def export(self, dir: str | PathLike[str], name: str = "fusion") -> list[Path]: ...
    def _repr_html_(self) -> str: ...

def outline(plan: Plan) -> Outline: ...
def time_kernels(plan: Plan, ordinal: int) -> list[float | None]: ...  # microseconds
def check_target(target: str) -> None: ...

XLA_HANDLERS: dict[str, object]  # capsules, by platform

class CallReader:
    def __init__(
        self, kind_of: Callable[[Any], Any], variables: list[Any], missing: object, mismatch: type
    ) -> None: ...
    def run(self, function: object, args: object, kwargs: object, traces: dict[Any, Any], /) -> Any: ...
    def read(self, function: object, args: object, kwargs: object, /) -> tuple[tuple[Any, Any], list[Any]]:
        """Gives the call's key, as its structure and its layouts, and its nodes."""

class PreparedCall:
    """A callee that C++ calls with no Python frame between.

    An argument is (kind, content): a "constant" and its value; an "operand", or a number to be passed as an
    "int", "float" or "bool", and its position; a "list", "tuple" or "dict" and the arguments in it. The last
    ones go with `keywords`. `realign` gets each operand that may be off its alignment. A `self_contained`
    function leaves no work on another stream, so kernels may overwrite its operands and results afterwards.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: list[tuple[str, Any]],
        keywords: tuple[str, ...] = (),
        *,
        many: bool = False,
        counted_as: str | None = None,
        realign: Callable[[Any], Any] | None = None,
        self_contained: bool = False,
    ) -> None: ...

class Executor:
    """Runs a fusion, which must not change afterwards. A callee takes (numbers, *arguments).

    `execute_boxed` may overwrite a PyTorch tensor at a position in `donated`, if only its list held it.
    On a GPU, neither those nor a call's tensors are overwritten if they have under `min_donated_bytes`.
    """

    def __init__(
        self,
        fusion: Fusion,
        *,
        dynamic: bool = False,
        autotune: bool = False,
        deterministic: bool = False,
        batch_invariant: bool = False,
        target: str | None = None,
        tile_kinds: Sequence[str] = (),  # this and the next two make the TileFilter of scheduler/tile.h
        tile_threads: int = 0,
        tile_splits: Sequence[tuple[int, int, int, int]] = (),  # unroll, cluster, threads, vector
        skip_schedules: int = 0,
        callees: Iterable[PreparedCall | Callable[..., Sequence[object]]] = (),
        donated: Sequence[int] = (),
        min_donated_bytes: int = ...,
        watch: Callable[..., None] | None = None,  # in the place of `_progress.watch`
    ) -> None: ...
    def execute(self, inputs: Sequence[object], *, device: object = None, **ignored: object) -> list[Any]: ...
    def execute_boxed(self, inputs: list[Any], *, device: object = None) -> list[Any]: ...
    def reference(self, inputs: Sequence[object], *, device: object = None) -> list[Any]: ...
    input_names: list[str]
    def xla_call(
        self, inputs: Sequence[object]
    ) -> tuple[int, list[tuple[int, DType]], list[tuple[DType, tuple[int, ...]]]]:
        """Gives a custom call's key, the position and type of each operand, and its results."""

    def is_prepared(self, inputs: Sequence[object], device: object = None) -> bool: ...
    def prepare(self, inputs: Sequence[object], ordinal: int) -> None:
        """Compiles what a call on that GPU would. It reads only the inputs' layouts."""

    def plan(self, inputs: Sequence[object] | None, target: str | None = None) -> Plan:
        """None stands for the inputs of the last `execute`."""

def set_nvrtc_folders(folders: Sequence[bytes]) -> None: ...
def compile_cuda(source: str, target: str) -> Binary: ...
def binary_mark() -> int: ...
def binaries_used_since(mark: int) -> dict[bytes, bytes]: ...
def provide_binary(binary: tuple[bytes, bytes]) -> None: ...
def planned_microseconds(plan: Plan, /) -> float:
    """Gives the cost model's estimate for all the generated kernels."""

def resource_usages(plan: Plan, /) -> tuple[list[float], list[list[float]]] | None:
    """Gives the device's numbers and each kernel's counts, as `estimate_microseconds` takes them."""

def estimate_microseconds(
    device: Sequence[float], counts: Sequence[Sequence[float]], constants: Sequence[float], /
) -> list[float]: ...
def nvrtc_info() -> tuple[str, int, int]: ...  # path, major, minor
def driver_version() -> int: ...  # 13000 for CUDA 13.0
def gpu_count() -> int: ...
def gpu_info(ordinal: int) -> tuple[str, int]: ...  # name, architecture
def counts() -> tuple[int, int, int]: ...  # compiled, disk hits, launches
def count_fallback(operator: str, /) -> None: ...  # as a PreparedCall does for its `counted_as`
def call_counts() -> dict[str, int]: ...
def replay_key(library: object, inputs: list[Any], device: int) -> tuple[bytes, tuple[int, ...]] | None:
    """Gives the stream with the inputs' layouts and numbers, and their addresses. None for other objects."""

class OverlapFinder:
    def __init__(
        self,
        library: object,
        watched: Sequence[tuple[int, bool]],  # a position, and whether it is written
        ranges_of: Callable[[Any], list[tuple[int, int]]],
    ) -> None: ...
    def find(self, inputs: tuple[Any, ...]) -> list[tuple[int, int]]:
        """Gives the pairs of positions whose address ranges meet, and of which one is written."""

def segment_counts() -> tuple[int, int]: ...  # ready, wanted
def cache_info() -> tuple[str, int, int]: ...  # folder, entries, bytes
def clear_cache() -> None: ...
