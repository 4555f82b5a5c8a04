"""Random operators, as arithmetic on Philox's bits.

Tracing decomposes each into draws of 32 bits. Before the graph is partitioned, each draw becomes a pure
function of the graph's seed, so that the backward pass can repeat it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.utils.checkpoint import CheckpointPolicy

from ...._core import Value
from ...private import depends_on_data, fake_mode_of
from ..aliases import axes_by_stride
from ..context import Context, Size
from ..registry import overloads, translates
from .activations import rrelu_settings
from .checks import checked
from .rehearsal import unless_refused

aten = torch.ops.aten
_BITS_RANGE = (-(2**31), 2**31)
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)

_library = torch.library.Library("fusewright", "DEF")
_library.define("seed(Device device, bool backward) -> Tensor")
_library.define("philox(Tensor seed, int stream, SymInt[] sizes) -> Tensor")
SEED = torch.ops.fusewright.seed.default
PHILOX = torch.ops.fusewright.philox.default

DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}


def draw_seed(device: torch.device, _backward: bool = False) -> Tensor:
    """Draws from PyTorch's generator, on the device, so that a replayed CUDA graph draws again."""
    return torch.randint(-(2**63), 2**63 - 1, (), device=device)


_library.impl("seed", draw_seed, "CompositeExplicitAutograd")
_library.impl("philox", lambda seed, _, sizes: seed.new_empty(sizes, dtype=torch.int32), "Meta")


@translates(PHILOX)
def _philox(context: Context, seed: Value, stream: int, sizes: list[Size]) -> Value:
    return context.fusion.random(seed, stream, sizes)


def use_philox(graph: Graph, device: torch.device) -> None:
    """Gives each draw on the device its own stream of one seed. A backward pass's draws have another seed."""
    seeds: dict[bool, Node] = {}
    for stream, node in enumerate(graph.find_nodes(op="call_function", target=aten.randint.low)):
        bits = node.meta["val"]
        if not _is_draw(node.args[:2], bits.dtype) or bits.device != device or depends_on_data(bits):
            continue
        backward = node.meta.get("partitioner_tag") == "is_backward"
        if backward not in seeds:
            with graph.inserting_before(node):
                seeds[backward] = seed = graph.call_function(SEED, (device, backward))
            with fake_mode_of(bits):
                seed.meta["val"] = torch.empty((), dtype=torch.int64, device=device)
            seed.meta["recompute"] = CheckpointPolicy.MUST_SAVE
            seed.meta["partitioner_tag"] = node.meta.get("partitioner_tag")
        node.target, node.args, node.kwargs = PHILOX, (seeds[backward], stream, node.args[2]), {}


def _is_draw(bounds: Sequence[Any], dtype: torch.dtype | None) -> bool:
    return dtype == torch.int32 and all(type(x) is int for x in bounds) and tuple(bounds) == _BITS_RANGE


def _bits(model: Tensor) -> Tensor:
    # Drawn in the order of memory, so that one vector takes the four words of one round.
    order = list(range(model.ndim)) if depends_on_data(model) else axes_by_stride(model)
    sizes = [model.shape[axis] for axis in order]
    bits: Tensor = aten.randint.low(*_BITS_RANGE, sizes, dtype=torch.int32, device=model.device)
    return bits if order == sorted(order) else bits.permute([order.index(k) for k in range(model.ndim)])


def _whole(model: Tensor, width: int) -> Tensor:
    """Gives integers in [0, 2**width), for a width of up to 63."""
    if width < 32:
        return torch.bitwise_and(_bits(model), 2**width - 1)
    return torch.bitwise_and(_bits(model).long() * 2**32 + _bits(model).long(), 2**width - 1)


def _unit(model: Tensor, *, open_ends: bool = False) -> Tensor:
    """Gives numbers in [0, 1) or (0, 1), in float32 unless the model is float64."""
    dtype, digits = (torch.float64, 53) if model.dtype == torch.float64 else (torch.float32, 24)
    if open_ends:
        return torch.bitwise_or(_whole(model, digits), 1).to(dtype) * 2.0**-digits
    return _whole(model, digits).to(dtype) * 2.0**-digits


def _gaussian(model: Tensor) -> Tensor:
    return torch.erfinv(_unit(model, open_ends=True) * 2 - 1) * math.sqrt(2)


def _happens(model: Tensor, probability: float) -> Tensor:
    threshold = round(probability * 2**32) + _BITS_RANGE[0]
    return (
        _bits(model) < threshold if threshold < _BITS_RANGE[1] else torch.ones_like(model, dtype=torch.bool)
    )


def _decomposes(*operators: Any, floats_only: bool = True) -> Callable[[Callable[..., Any]], Any]:
    """Registers a function whose first argument is a tensor like its result."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        def decomposition(model: Tensor, *args: Any, generator: Any = None, **kwargs: Any) -> Any:
            if generator is not None or model.is_complex() or (floats_only and model.dtype not in _FLOATS):
                return NotImplemented
            result = function(model, *args, **kwargs)
            return result.to(model.dtype) if isinstance(result, Tensor) else result

        DECOMPOSITIONS.update((overload, decomposition) for op in operators for overload in overloads(op))
        return decomposition

    return register


# Arguments out of range are left to PyTorch, which has the error for each.
@_decomposes(aten.uniform.default)
def _uniform(model: Tensor, low: float = 0.0, high: float = 1.0) -> Any:
    if not low <= high:
        return NotImplemented
    unit = _unit(model)
    if (low, high) == (0, 1) and unit.dtype == model.dtype:
        return unit
    rounded = (unit * (high - low) + low).to(model.dtype)
    return torch.where(rounded == high, low, rounded)


@_decomposes(aten.normal_functional.default)
def _normal(model: Tensor, mean: float = 0.0, std: float = 1.0) -> Any:
    if not std >= 0:
        return NotImplemented
    return _gaussian(model) if (mean, std) == (0, 1) else _gaussian(model) * std + mean


@_decomposes(aten.log_normal.default)
def _log_normal(model: Tensor, mean: float = 1.0, std: float = 2.0) -> Any:
    return torch.exp(_gaussian(model) * std + mean) if std > 0 else NotImplemented


@_decomposes(aten.exponential.default)
def _exponential(model: Tensor, rate: float = 1.0) -> Any:
    return torch.log(_unit(model, open_ends=True)) * (-1 / rate) if rate > 0 else NotImplemented


@_decomposes(aten.cauchy.default)
def _cauchy(model: Tensor, median: float = 0.0, sigma: float = 1.0) -> Any:
    if not sigma > 0:
        return NotImplemented
    return torch.tan((_unit(model, open_ends=True) - 0.5) * math.pi) * sigma + median


@_decomposes(aten.geometric.default, floats_only=False)
def _geometric(model: Tensor, p: float) -> Any:
    if not 0 < p < 1:
        return NotImplemented
    return torch.ceil(torch.log(_unit(model, open_ends=True)) / math.log1p(-p))


@_decomposes(aten.bernoulli.p, floats_only=False)
def _bernoulli(model: Tensor, p: float = 0.5) -> Any:
    return _happens(model, p) if 0 <= p <= 1 else NotImplemented


def _probability(p: Tensor) -> Tensor:
    return checked(p, (p >= 0) & (p <= 1), "bernoulli", "Expected p_in >= 0 && p_in <= 1 to be true")


@_decomposes(aten.bernoulli.Tensor, floats_only=False)
def _bernoulli_of_tensor(model: Tensor, p: Tensor) -> Tensor:
    return _unit(model) < _probability(p.to(model.device))


@_decomposes(aten.bernoulli.default)
def _bernoulli_of_itself(p: Tensor) -> Tensor:
    return _unit(p.new_empty(p.shape)) < _probability(p)


@_decomposes(aten.native_dropout.default)
def _dropout(x: Tensor, p: float, train: bool | None) -> Any:
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = _happens(x, 1 - p)
    return _masked(x, kept, 1 / (1 - p) if p < 1 else 0.0), kept


@_decomposes(aten.native_dropout_backward.default)
def _masked(x: Tensor, kept: Tensor, scale: float) -> Tensor:
    return x * kept * scale


@_decomposes(aten.rrelu_with_noise_functional.default)
def _rrelu(x: Tensor, _: Tensor, *settings: Any) -> Any:
    low, high, training, generator = rrelu_settings(*settings)
    if not training or generator is not None or not low <= high:
        return NotImplemented
    slopes = torch.where(x <= 0, _unit(x) * (high - low) + low, 1).to(x.dtype)
    return x * slopes, slopes


@_decomposes(aten.random.to, getattr(aten.random, "from"), floats_only=False)
def _integers(model: Tensor, *bounds: Any) -> Any:
    low, high = bounds if len(bounds) == 2 else (0, *bounds)
    if high is None or not 0 < high - low < 2**63 or not _fits(low, high - 1, model.dtype):
        return NotImplemented
    # The remainder's bias stays under one part in 2**15.
    width = 31 if type(high - low) is int and high - low <= 2**16 else 63
    return torch.remainder(_whole(model, width), high - low).long() + low


def _fits(low: Any, high: Any, dtype: torch.dtype) -> bool:
    if dtype == torch.bool:
        return bool(low >= 0 and high <= 1)
    if dtype.is_floating_point:
        return bool(max(-low, high) <= 2 / torch.finfo(dtype).eps)
    return dtype == torch.int64 or bool(torch.iinfo(dtype).min <= low and high <= torch.iinfo(dtype).max)


def _creates(sample: Callable[..., Any], *operators: Any, dtype: torch.dtype | None = None) -> None:
    """Registers operators whose last positional argument is the result's sizes."""

    def decomposition(*args: Any, generator: Any = None, **options: Any) -> Any:
        *parameters, sizes = args
        options["dtype"] = options.get("dtype") or dtype
        if options.get("pin_memory") or _is_draw(parameters, options["dtype"]):
            return NotImplemented
        return sample(torch.empty(sizes, **options), *parameters, generator=generator)

    DECOMPOSITIONS.update(dict.fromkeys(operators, decomposition))


def _imitates(sample: Callable[..., Any], *operators: Any) -> None:
    """Registers operators whose result is like their first argument."""

    def decomposition(model: Tensor, *parameters: Any, generator: Any = None, **options: Any) -> Any:
        return sample(torch.empty_like(model, **options), *parameters, generator=generator)

    DECOMPOSITIONS.update(dict.fromkeys(operators, decomposition))


def _normal_of_tensors(mean: Any, std: Any = 1.0, *, generator: Any = None) -> Any:
    tensors: Sequence[Tensor] = [x for x in (mean, std) if isinstance(x, Tensor)]
    if generator is not None or tensors[0].dtype not in _FLOATS or (std is not tensors[-1] and not std >= 0):
        return NotImplemented
    if isinstance(std, Tensor):
        std = checked(std, std >= 0, "normal", "normal expects all elements of std >= 0.0")
    model = tensors[0].new_empty(torch.broadcast_shapes(*(x.shape for x in tensors)))
    return (_gaussian(model) * std + mean).to(model.dtype)


_creates(_uniform, aten.rand.default, aten.rand.generator)
_creates(_normal, aten.randn.default, aten.randn.generator, aten.normal.float_float)
_creates(_integers, aten.randint.default, aten.randint.low, dtype=torch.int64)
_imitates(_uniform, aten.rand_like.default)
_imitates(_normal, aten.randn_like.default)
_imitates(_integers, aten.randint_like.default, aten.randint_like.low_dtype)
for _overload in (aten.normal.Tensor_float, aten.normal.float_Tensor, aten.normal.Tensor_Tensor):
    DECOMPOSITIONS[_overload] = _normal_of_tensors
DECOMPOSITIONS.update({operator: unless_refused(operator, rule) for operator, rule in DECOMPOSITIONS.items()})
