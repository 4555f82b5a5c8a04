"""One CUDA graph, with the way of each input into it and of each output out of it.

A recording owns none of its pool's memory, so all recordings in a pool overlap. That is safe because
inputs are copied in just before a replay, and outputs copied out just after. The activations of a forward
pass are too large for that. They are lent, and the pool replays nothing until they have all died.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import torch

from ..._arrays.base import element_range
from ..._stats import count_replay
from ..private import storage_key
from ..private.cuda import Boxed, Gpu, Pool, copy_each, count_references, reinterpret, storage_at

# Libraries choose their kernels by alignments of up to this.
_ALIGNMENT = 256


class Unrecordable(Exception):
    """The graph was captured, but has an output that a replay cannot deliver."""


class Lane(Pool):
    """A pool that knows whether its memory is lent."""

    def __init__(self) -> None:
        super().__init__()
        self.lender: Loans | None = None

    def is_free(self) -> bool:
        """Tells whether a replay would overwrite nothing."""
        if self.lender is not None and self.lender.are_returned():
            self.lender = None
        return self.lender is None


class Loans:
    """The memory that one recording lends."""

    def __init__(self, rows: list[torch.Tensor], lane: Lane) -> None:
        self.rows = rows
        self._storages = [row.untyped_storage() for row in rows]
        for storage in self._storages:
            storage.pool_anchor = lane.anchor  # type: ignore[attr-defined]
        self._keys = [storage_key(row) for row in rows]
        self._idle = list(map(count_references, self._keys))

    def are_returned(self) -> bool:
        """Tells whether every tensor that was lent has died."""
        return list(map(count_references, self._keys)) == self._idle


class _Output(NamedTuple):
    position: int
    source: int  # among the inputs, then the rows that are lent, then the copies
    layout: tuple[Any, ...]  # sizes, strides and offset; empty for the source itself


class Recording:
    """Reads inputs where they lie, but for those in `copied`. The outputs from `first_lent` on are lent."""

    def __init__(
        self,
        gpu: Gpu,
        lane: Lane,
        execute: Boxed,
        inputs: list[Any],
        copied: Collection[int],
        first_lent: int | None,
    ) -> None:
        self.lane = lane
        given = list(inputs)

        def make_inputs() -> list[Any]:
            for k in copied:
                given[k] = _stand_in(inputs[k])
            return list(given)

        self._graph, results = gpu.capture(lane, make_inputs, execute)
        self._constants = [None if isinstance(result, torch.Tensor) else result for result in results]
        self._outputs: list[_Output] = []
        # By the position of each output that is a view of an input, that input's.
        self.passed_on: dict[int, int] = {}
        self.lent_addresses: dict[int, int] = {}
        with torch.inference_mode(False):
            self._inlets = [(k, *_inlet(given[k])) for k in copied]
            groups = self._pass_on(results, given, gpu)
            lent = [group for group in groups if first_lent is not None and min(group) >= first_lent]
            self._loans = Loans(self._deliver(lent, results, len(given), whole=False), lane)
            self.lent_addresses = {k: results[k].data_ptr() for group in lent for k in group}
            kept = [group for group in groups if first_lent is None or min(group) < first_lent]
            self._outlets = self._deliver(kept, results, len(given) + len(lent), whole=True)

    def replay(self, inputs: list[Any]) -> list[Any]:
        """Runs the graph on inputs that are laid out as the recorded ones, and empties their list."""
        for k, inlet, distinct in self._inlets:
            inlet.copy_(inputs[k][distinct] if distinct else inputs[k])
        self._graph.replay()
        count_replay()
        if self._loans.rows:
            self.lane.lender = self._loans
        sources = inputs + self._loans.rows + _copies(self._outlets)
        results = self._constants.copy()
        for position, source, layout in self._outputs:
            results[position] = reinterpret(sources[source], *layout) if layout else sources[source]
        inputs.clear()
        return results

    def _pass_on(self, results: list[Any], given: list[Any], gpu: Gpu) -> list[list[int]]:
        """Settles the outputs that are views of inputs. Gives the others' positions, by storage."""
        sharers: dict[int | None, list[int]] = {}
        for k, tensor in enumerate(given):
            sharers.setdefault(storage_key(tensor), []).append(k)
        groups: dict[int | None, list[int]] = {}
        for position, result in enumerate(results):
            if result is None or isinstance(result, (int, float)):
                continue
            if not _is_plain(result):
                raise Unrecordable(f"output {position} is no plain tensor")
            if storage_key(result) in sharers:
                source, layout = _as_view(result, given, sharers[storage_key(result)])
                self._outputs.append(_Output(position, source, layout))
                self.passed_on[position] = source
            elif result.get_device() == gpu.ordinal:
                groups.setdefault(storage_key(result), []).append(position)
            else:
                raise Unrecordable(f"output {position} is on {result.device}")
        return list(groups.values())

    def _deliver(
        self, groups: list[list[int]], results: list[Any], first_source: int, *, whole: bool
    ) -> list[torch.Tensor]:
        """Gives a tensor over each group's storage. With `whole`, that may serve as an output itself."""
        bases = []
        for source, group in enumerate(groups, first_source):
            first = results[group[0]]
            if any(results[k].dtype != first.dtype for k in group):
                raise Unrecordable(f"output {group[0]} shares its memory with one of another dtype")
            count = first.untyped_storage().nbytes() // first.element_size()
            if whole and len(group) == 1 and first.is_contiguous() and 0 < first.numel() == count:
                bases.append(_window(first, *_layout(first)))
                self._outputs.append(_Output(group[0], source, ()))
            else:
                bases.append(_window(first, (count,), (1,), 0))
                self._outputs += [_Output(k, source, _layout(results[k])) for k in group]
        return bases


def _copies(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    if len(tensors) < 3:
        return [tensor.clone() for tensor in tensors]
    copies = [torch.empty_like(tensor) for tensor in tensors]
    copy_each(copies, tensors)
    return copies


def _is_plain(result: Any) -> bool:
    if not isinstance(result, torch.Tensor) or storage_key(result) is None:
        return False
    return result.layout == torch.strided and not (result.is_conj() or result.is_neg() or result.is_quantized)


def _layout(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tuple(tensor.shape), tensor.stride(), tensor.storage_offset()


def _span(tensor: torch.Tensor) -> int:
    return len(element_range(tensor.shape, tensor.stride()))


def _as_view(result: torch.Tensor, given: list[Any], sharers: list[int]) -> tuple[int, tuple[Any, ...]]:
    """Gives the input that an output is, or lies in, and the output's layout from there."""
    for k in sharers:
        if given[k] is result:
            return k, ()
    for k in sharers:
        offset = result.storage_offset() - given[k].storage_offset()
        if given[k].dtype == result.dtype and 0 <= offset <= _span(given[k]) - _span(result):
            return k, (tuple(result.shape), result.stride(), offset)
    raise Unrecordable(f"an output shares the storage of input {sharers[0]}, but is no part of it")


def _on_storage(model: torch.Tensor, storage: Any, sizes: Any, strides: Any, offset: int) -> torch.Tensor:
    tensor: Any = torch.empty(0, dtype=model.dtype, device=model.device)
    placed: torch.Tensor = tensor.set_(storage, offset, sizes, strides)
    return placed


def _stand_in(tensor: torch.Tensor) -> torch.Tensor:
    """Gives a tensor of the same layout and alignment. `torch.empty` might record a kernel that fills it."""
    lead = tensor.data_ptr() % _ALIGNMENT // tensor.element_size()
    size = (lead + _span(tensor)) * tensor.element_size()
    storage = torch.UntypedStorage(size, device=tensor.device)
    return _on_storage(tensor, storage, tensor.shape, tensor.stride(), lead)


def _window(tensor: torch.Tensor, sizes: Any, strides: Any, offset: int) -> torch.Tensor:
    """Gives a tensor on another's storage, which it does not keep alive."""
    storage = tensor.untyped_storage()
    borrowed = storage_at(storage.data_ptr(), storage.nbytes(), tensor.device)
    return _on_storage(tensor, borrowed, sizes, strides, offset)


def _inlet(tensor: torch.Tensor) -> tuple[torch.Tensor, tuple[slice, ...]]:
    """Gives where to copy an input, and for an expanded one the index of its distinct elements."""
    window = _window(tensor, *_layout(tensor))
    if 0 not in tensor.stride():
        return window, ()
    distinct = tuple(slice(1 if stride == 0 else None) for stride in tensor.stride())
    return window[distinct], distinct
