"""Times work on a GPU."""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

_ROTATED_BYTES = 400e6  # eight times an H100's L2
_REPLAYS = 12
_SETTLING_SECONDS = 0.15  # enough for 60 GB


def clone(args: tuple[Any, ...]) -> Any:
    """Copies every tensor, however deeply nested."""
    return tree_map_only(torch.Tensor, torch.clone, args)


def rotated_inputs(args: tuple[Any, ...], moved: int) -> list[Any]:
    """Enough copies of the inputs of a call that moves `moved` bytes that none stays in L2."""
    return [clone(args) for _ in range(max(3, min(32, math.ceil(_ROTATED_BYTES / moved))))]


def settle() -> None:
    """Waits for the driver. Memory given back to it slows an H100's kernels by a sixth, for 2.5 ms a GB."""
    time.sleep(_SETTLING_SECONDS)


def replay_microseconds(graph: torch.cuda.CUDAGraph, replays: int = _REPLAYS) -> float:
    """The median time of a replay."""
    times = []
    for _ in range(replays):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        graph.replay()  # keeps the device busy while the host queues the timed replay
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e3)
    return float(statistics.median(times))


def device_microseconds(fn: Callable[..., object], args: tuple[Any, ...], moved: int) -> float:
    """The time of a call that moves `moved` bytes.

    It is the median over replays of one CUDA graph that calls `fn` on several sets of inputs in turn, so
    that it holds no host time and large inputs come from DRAM, not L2.
    """
    sets = rotated_inputs(args, moved)
    fn(*sets[0])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = [fn(*inputs) for inputs in sets]  # kept alive, so that outputs rotate too
    settle()  # a capture begins by emptying PyTorch's pool
    return replay_microseconds(graph) / len(outputs)


def copy_microseconds(moved: int) -> float:
    """The time of a plain kernel that reads half of `moved` bytes and writes the other half."""
    return device_microseconds(torch.neg, (torch.randn(moved // 8, device="cuda"),), moved)
