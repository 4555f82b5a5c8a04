"""How Dynamo's graphs speak of streams and events, which is private to PyTorch."""

import contextlib
import copy
import functools
import re
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._dynamo import graph_bytecode_inputs
from torch._dynamo.variables import streams
from torch.fx import Graph, GraphModule, Node

from ..nodes import called_name, example

_STREAM_CALLS = ("set_stream", "synchronize", "current_stream", "record_stream")
_CONTEXT_CALLS = re.compile("_(enter|exit|set)_|set_autocast|clear_autocast|autocast_|_saved_tensors_hooks")


def orders_streams(node: Node) -> bool:
    """Tells a node that switches, records or waits for a stream or an event."""
    is_operator = node.op == "call_function" and str(node.target).startswith("streams.")
    return is_operator or called_name(node) in _STREAM_CALLS or any(map(is_handle, node.all_input_nodes))


def is_handle(node: Node) -> bool:
    """Tells a node whose value is a stream or an event."""
    return isinstance(example(node), (torch.Stream, torch.Event, torch.cuda.Event))


def sets_context(node: Node) -> bool:
    """Tells a node that changes a mode for those after it, as entering autocast does."""
    return bool(_CONTEXT_CALLS.match(called_name(node)))


def has_transform(graph: Graph) -> bool:
    """Tells a graph with a `torch.func` transform, inside which nothing can be compiled alone."""
    return any(
        called_name(node).endswith(("_increment_nesting", "_enter_dual_level")) for node in graph.nodes
    )


def chosen_stream(node: Node) -> int | None:
    """Gives Dynamo's number for the stream of the `with` block that a node stands in."""
    number: int | None = node.meta.get("custom", {}).get("stream")
    return number


def on_stream(number: int) -> contextlib.AbstractContextManager[Any]:
    """Makes that stream the current one."""
    return torch.cuda.stream(_as_cuda_stream(streams._get_stream_by_index(number)))


def _as_cuda_stream(stream: torch.Stream) -> torch.cuda.Stream:
    names = ("stream_id", "device_index", "device_type")
    return torch.cuda.Stream(**{name: getattr(stream, name) for name in names})


@contextlib.contextmanager
def with_cuda_streams() -> Iterator[None]:
    """Turns each `torch.Stream` of a GPU in Dynamo's table into a `torch.cuda.Stream` meanwhile.

    Dynamo puts the current stream there as the former, which in PyTorch 2.11 neither records nor waits for a
    `torch.cuda.Event`, and reports nothing.
    """
    table: Any = graph_bytecode_inputs.index_to_external_object_weakref
    entries = table.items() if isinstance(table, dict) else enumerate(table)
    generic = {k: ref for k, ref in entries if type(ref()) is torch.Stream and ref().device.type == "cuda"}
    converted = {k: _as_cuda_stream(ref()) for k, ref in generic.items()}
    for k, stream in converted.items():
        table[k] = weakref.ref(stream)
    try:
        yield
    finally:
        for k, ref in generic.items():
            table[k] = ref


@contextlib.contextmanager
def _keeping_streams() -> Iterator[None]:
    """Restores Dynamo's table of the call's streams and events, which compiling another graph empties."""
    table: Any = graph_bytecode_inputs.index_to_external_object_weakref
    entries, owners = copy.copy(table), list(graph_bytecode_inputs.keep_alive)
    try:
        yield
    finally:
        table.clear()
        (table.update if isinstance(table, dict) else table.extend)(entries)
        graph_bytecode_inputs.keep_alive[:] = owners


def compile_when_called(module: GraphModule, backend: Callable[..., Any]) -> Callable[..., Any]:
    """Gives `torch.compile` of a module, for use inside a compiled function."""

    @functools.cache
    def compiled() -> Any:
        module.recompile()  # Dynamo never traces code that was generated while it was compiling
        return torch.compile(module, backend=backend)

    def run(*inputs: Any) -> Any:
        # Under `fullgraph`, Dynamo skips nested frames. Releases differ in how they note that.
        frames: Any = torch._C._dynamo.eval_frame
        if hasattr(frames, "set_fullgraph_compiled_frame_count"):
            exchange, allowing = frames.set_fullgraph_compiled_frame_count, -1
        else:
            exchange, allowing = frames.set_eval_frame_override, frames._EvalFrameOverride.NONE
        previous = exchange(allowing)
        try:
            with _keeping_streams():
                return compiled()(*inputs)
        finally:
            exchange(previous)

    return run
