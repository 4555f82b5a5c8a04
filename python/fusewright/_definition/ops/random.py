"""The random part of `fd.ops`, and the generator's state for the draws that have no seed."""

import random
import sys
from collections.abc import Callable, Sequence
from typing import Any

from ... import _core
from ..._arrays import choose_place
from ..._arrays.base import HOST
from ..._core import DType
from ..._datatype import DataType
from ..boundary import unsigned_bits
from ..handles import Operand, Size, Tensor, Value
from ..recording import Call
from .elementwise import Elementwise

_WORDS_PER_OFFSET = 4  # PyTorch's offset counts Philox's words, and ours its rounds


class Random(Elementwise):
    """Philox draws. With `rng_seed` and `rng_offset` they repeat; otherwise `torch.manual_seed` decides."""

    def uniform(
        self,
        minval: Operand,
        maxval: Operand,
        shape: Sequence[Size],
        dtype: DataType = DataType.Float,
        *,
        rng_seed: Size | None = None,
        rng_offset: Size | None = None,
    ) -> Value:
        """Draws evenly from [minval, maxval)."""
        call = Call(self._recording, "uniform")
        bounds = _scalars(call, minval=minval, maxval=maxval)
        sizes, element = call.sizes("shape", shape), call.dtype("dtype", dtype)
        return self._draw(call, _core.op_uniform, bounds, sizes, element, rng_seed, rng_offset)

    def normal(
        self,
        mean: Operand,
        std: Operand,
        shape: Sequence[Size],
        dtype: DataType = DataType.Float,
        *,
        rng_seed: Size | None = None,
        rng_offset: Size | None = None,
    ) -> Value:
        """Draws from a normal distribution."""
        call = Call(self._recording, "normal")
        moments = _scalars(call, mean=mean, std=std)
        sizes, element = call.sizes("shape", shape), call.dtype("dtype", dtype)
        return self._draw(call, _core.op_normal, moments, sizes, element, rng_seed, rng_offset)

    def rand_like(self, arg: Value, *, rng_seed: Size | None = None, rng_offset: Size | None = None) -> Value:
        """Draws evenly from [0, 1), with the shape and the type of arg."""
        call = Call(self._recording, "rand_like")
        x = call.tensor("arg", arg)
        return self._draw(call, _core.op_uniform, [0, 1], call.fusion.sizes(x), x.dtype, rng_seed, rng_offset)

    def randn_like(
        self, arg: Value, *, rng_seed: Size | None = None, rng_offset: Size | None = None
    ) -> Value:
        """Draws from the standard normal distribution, with the shape and the type of arg."""
        call = Call(self._recording, "randn_like")
        x = call.tensor("arg", arg)
        return self._draw(call, _core.op_normal, [0, 1], call.fusion.sizes(x), x.dtype, rng_seed, rng_offset)

    def _draw(
        self,
        call: Call,
        distribution: Callable[..., _core.Value],
        parameters: Sequence[_core.Value | float],
        sizes: Sequence[_core.Value | int],
        dtype: DType,
        seed: Size | None,
        offset: Size | None,
    ) -> Value:
        if not dtype.is_floating:
            call.reject("the dtype", "floating", DataType(dtype.name))
        if (seed is None) != (offset is None):
            call.reject("rng_offset", "given exactly when rng_seed is", offset, ValueError)
        with call.composite() as f:
            if seed is None:
                f.full(sizes, 0, dtype)  # checks the sizes while nothing needs taking back
                key, stream = self._recording.boundary.next_stream()
            else:
                key = f.cast(call.size("rng_seed", seed), DType.int64)
                stream = f.cast(call.size("rng_offset", offset), DType.int64)
            return call.result(distribution(f, _core.Draw(key, stream, sizes, dtype), *parameters))


def _scalars(call: Call, **given: Operand) -> list[_core.Value | float]:
    for name, value in given.items():
        is_complex = isinstance(value, Value) and value._value.dtype.is_complex
        if is_complex or isinstance(value, Tensor | complex):
            call.reject(name, "a scalar, and real", value)
    return [call.operand(name, value) for name, value in given.items()]


def generator_state(inputs: Sequence[Any], device: object, draw_count: int) -> tuple[Any, int]:
    """Gives a seed and an offset for one call's draws, and advances PyTorch's generator past them.

    While a CUDA graph is captured the seed is a tensor, which each replay draws anew.
    """
    torch = sys.modules.get("torch")
    if torch is None:
        return random.getrandbits(63), 0
    ordinal = _ordinal(inputs, device)
    if ordinal == HOST:  # the CPU's generator has no offset
        return int(torch.randint(2**63 - 1, (), device="cpu")), 0
    with torch.cuda.device(ordinal):
        if torch.cuda.is_current_stream_capturing():
            return torch.randint(2**63 - 1, (), device=f"cuda:{ordinal}"), 0
    generator = torch.cuda.default_generators[ordinal]
    seed, offset = generator.initial_seed(), generator.get_offset()
    generator.set_offset(offset + _WORDS_PER_OFFSET * draw_count)
    return unsigned_bits(seed, "the seed"), offset // _WORDS_PER_OFFSET


def _ordinal(inputs: Sequence[Any], device: object) -> int:
    for x in inputs:
        if getattr(x, "is_cuda", False):
            return int(x.device.index)
    return HOST if any(getattr(x, "ndim", 0) for x in inputs) else choose_place(device, None)[1]
