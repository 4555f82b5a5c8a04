"""Decides, for each call of a graph, whether to run it, record it as a CUDA graph, or replay one."""

import operator
import threading
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..._arrays.torch import LIBRARY
from ..._core import replay_key
from ..._progress import LOG
from ..private.cuda import Boxed, Gpu
from ..private.dynamo_guards import library_switches
from .capture import Lane, Recording, Unrecordable

_KINDS_KEPT = 256
# Each holds the activations of one forward pass that waits for its backward pass.
_MOST_LANES = 128
# After inputs that seemed to stay in place have moved this often, all but the resident ones are copied.
_MOST_MOVES = 4

# Recordings share memory, so nothing may come between a replay and the copies around it.
_lock = threading.RLock()
# By device and stream, for the recordings that lend nothing.
_shared_lanes: weakref.WeakValueDictionary[tuple[int, int], Lane] = weakref.WeakValueDictionary()


def _picker(positions: Collection[int]) -> Callable[[Sequence[int]], object]:
    return operator.itemgetter(*sorted(positions)) if positions else len


@dataclass(frozen=True)
class Ends:
    """A graph's inputs and outputs."""

    input_names: list[str]
    output_names: list[str | None]
    # The inputs that are never copied: parameters, buffers, and whatever the graph writes.
    resident: frozenset[int]
    # In a forward pass, where the outputs for the backward pass begin.
    first_saved: int | None
    # If so, a recording holds only for the library switches under which it was made.
    calls_libraries: bool


@dataclass
class _Kind:
    """The calls that agree in all layouts and numbers, and in the addresses of the resident inputs."""

    addresses: tuple[int, ...]
    # The other inputs that have had one address in all those calls. They too are read where they lie.
    steady: set[int]
    # Libraries set themselves up for each thread, which they cannot do during a capture.
    warm_threads: set[int] = field(default_factory=set)
    recordings: list[Recording] = field(default_factory=list)
    moves: int = 0

    def __post_init__(self) -> None:
        self._pick = _picker(self.steady)
        self._expected = self._pick(self.addresses)

    def follow(self, addresses: tuple[int, ...]) -> None:
        """Drops the recordings that would read an input in its old place."""
        if self._pick(addresses) == self._expected:
            return
        self.moves += bool(self.recordings)
        self.recordings.clear()
        stayed = {k for k in self.steady if addresses[k] == self.addresses[k]}
        self.steady = stayed if self.moves < _MOST_MOVES else set()
        self.__post_init__()


class Replayer:
    """Stands for a graph's boxed function. A backward pass gets the replayer of its forward pass."""

    def __init__(
        self, execute: Boxed, gpu: Gpu, ends: Ends, obstacle: str | None, forward: "Replayer | None" = None
    ) -> None:
        self._execute = execute
        self._gpu = gpu
        self._ends = ends
        self._forward = forward
        self._records = True
        self._kinds: OrderedDict[object, _Kind] = OrderedDict()
        self._lanes: dict[int, list[Lane]] = {}
        self._resident = ends.resident
        self._pick_resident = _picker(self._resident)
        # For the backward pass, by name: the outputs that a plain run leaves on the host, those that a
        # replay lends, and those that are resident inputs.
        self._on_host: set[str | None] | None = None
        self._lent: set[str | None] = set()
        self._passed_on: set[str | None] = set()
        if obstacle is not None:
            self.stop(obstacle)

    def stop(self, reason: object) -> None:
        """Makes every later call a plain run."""
        if self._records:
            LOG.info("a graph is not replayed, because %s", reason)
        self._records = False

    def __call__(self, inputs: list[Any]) -> list[Any]:
        """Runs the graph, and empties the list."""
        gpu = self._gpu
        if not gpu.is_current():
            with gpu.made_current():
                return self(inputs)
        if gpu.is_capturing():
            return self._execute(inputs)
        if self._records and (key := replay_key(LIBRARY, inputs, gpu.ordinal)):
            with _lock:
                if recording := self._recording_for(inputs, *key):
                    return recording.replay(inputs)
        return self._run(inputs)

    def _run(self, inputs: list[Any]) -> list[Any]:
        # Efficient attention keeps its seed on the device in a capture, and reads it on the host otherwise.
        if self._forward is not None and self._forward._on_host:
            for k, name in enumerate(self._ends.input_names):
                if name in self._forward._on_host:
                    inputs[k] = inputs[k].cpu()
        results = self._execute(inputs)
        if self._on_host is None:
            pairs = zip(self._ends.output_names, results, strict=True)
            ordinal = self._gpu.ordinal
            self._on_host = {name for name, x in pairs if torch.is_tensor(x) and x.get_device() != ordinal}
        return results

    def _recording_for(
        self, inputs: list[Any], layout: bytes, addresses: tuple[int, ...]
    ) -> Recording | None:
        switches = library_switches() if self._ends.calls_libraries else None
        kind = self._kinds.get(key := (layout, switches, self._pick_resident(addresses)))
        if kind is None:
            if not self._follows_a_replay(addresses):
                return None
            key = (layout, switches, self._pick_resident(addresses))
            kind = self._kinds.setdefault(key, _Kind(addresses, set(range(len(inputs))) - self._resident))
            if len(self._kinds) > _KINDS_KEPT:
                self._kinds.popitem(last=False)
        self._kinds.move_to_end(key)
        kind.follow(addresses)
        for recording in kind.recordings:
            if recording.lane.is_free():
                return recording
        if threading.get_ident() in kind.warm_threads:
            return self._record(kind, inputs, addresses)
        kind.warm_threads.add(threading.get_ident())
        return None

    def _follows_a_replay(self, addresses: tuple[int, ...]) -> bool:
        """A backward pass is recorded only on activations that are lent, since they will lie there again."""
        forward, names = self._forward, self._ends.input_names
        if forward is None:
            return True
        staying = forward._lent | forward._passed_on
        resident = self._ends.resident | {k for k, name in enumerate(names) if name in staying}
        if resident != self._resident:
            self._resident, self._pick_resident = resident, _picker(resident)
            self._kinds.clear()
        given = dict(zip(names, addresses, strict=False))
        outputs = forward._ends.output_names
        return any(
            all(given.get(outputs[k] or "", at) == at for k, at in recording.lent_addresses.items())
            for kind in forward._kinds.values()
            for recording in kind.recordings
        )

    def _record(self, kind: _Kind, inputs: list[Any], addresses: tuple[int, ...]) -> Recording | None:
        lane = self._free_lane()
        if lane is None:
            return None
        pinned = self._resident | kind.steady
        copied = [k for k, address in enumerate(addresses) if address and k not in pinned]
        try:
            recording = Recording(self._gpu, lane, self._execute, inputs, copied, self._ends.first_saved)
        except Unrecordable as error:
            self.stop(error)
            return None
        except RuntimeError as error:
            self._records = False
            reason = str(error).partition("\n")[0]
            warnings.warn(
                f"Fusewright runs a graph without a CUDA graph, as capturing it failed: {reason}",
                stacklevel=1,
            )
            return None
        kind.recordings.append(recording)
        names = self._ends.output_names
        self._lent |= {names[k] for k in recording.lent_addresses}
        self._passed_on |= {names[k] for k, source in recording.passed_on.items() if source in self._resident}
        return recording

    def _free_lane(self) -> Lane | None:
        stream = self._gpu.stream()
        if self._ends.first_saved is None:
            return _shared_lanes.setdefault((self._gpu.ordinal, stream), Lane())
        lanes = self._lanes.setdefault(stream, [])
        if len(lanes) < _MOST_LANES and not any(lane.is_free() for lane in lanes):
            lanes.append(Lane())
        return next((lane for lane in lanes if lane.is_free()), None)
