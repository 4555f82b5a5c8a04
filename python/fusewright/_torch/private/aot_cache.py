"""What AOTAutograd knows of a pass, and its cache on disk. All of that is private to PyTorch."""

import contextlib
import functools
import hashlib
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch._functorch.config
from torch._dynamo import codegen, symbolic_convert
from torch._dynamo.aot_compile_types import (
    BundledAOTAutogradSerializableCallable,
    SerializableCallable as SerializableCallable,
)
from torch._functorch._aot_autograd import autograd_cache, graph_compile
from torch._functorch._aot_autograd.schemas import PlainTensorMeta
from torch._guards import TracingContext
from torch._inductor import codecache
from torch._inductor.output_code import OutputCode as OutputCode
from torch._logging._internal import trace_log
from torch._ops import OpOverloadPacket
from torch.compiler._cache import CacheArtifactManager
from torch.fx import GraphModule
from torch.utils._python_dispatch import _disable_current_modes

from . import graphs_in, replacing
from .aot_tracing import STAGE, UPDATES, Updates
from .cuda import Boxed
from .dynamo_guards import library_switches

_OWN_NAMESPACES = ("aten", "prims", "_c10d_functional", "c10d_functional", "_c10d_functional_autograd")


@dataclass(frozen=True)
class Stage:
    """A graph's place in AOTAutograd's scheme."""

    name: str  # "inference", "forward" or "backward"
    updates: Updates
    # Parameters, buffers, and tensors marked with `mark_static_address`.
    static_inputs: tuple[int, ...] = ()
    # In a forward pass, where the outputs for the backward pass begin.
    first_saved: int | None = None
    # The inputs whose version a call raises, where that is all that the runtime wrappers have to do.
    versioned: tuple[int, ...] | None = None
    # In a backward pass, the saved tensors that are neither inputs nor outputs of the user's function.
    donated: tuple[int, ...] = ()


def stage_of(module: GraphModule) -> Stage:
    """Call it while AOTAutograd has the module compiled."""
    name, context = module.meta[STAGE], TracingContext.try_get()
    updates = module.meta.get(UPDATES, Updates())
    meta: Any = context and context.fw_metadata
    if meta is None:
        return Stage(name, updates)
    if name == "backward":
        count = len(module.graph.find_nodes(op="placeholder"))
        donated = tuple(k for k in meta.bw_donated_idxs or () if k < count)
        # The executor overwrites no tensor that is still held, so `retain_graph` need not be refused.
        (meta.bw_donated_idxs or []).clear()
        return Stage(name, updates, donated=donated)
    static = tuple(meta.static_input_indices)
    if name == "forward":
        return Stage(name, updates, static, first_saved=meta.num_forward)
    has_epilogue = (
        meta.num_mutated_inp_runtime_indices
        or meta.num_outputs_aliased
        or meta.num_intermediate_bases
        or meta.dynamic_outputs
        or meta.grad_enabled_mutation is not None
        or meta.tokens
        or meta.is_rng_op_functionalized
        or not all(type(output) is PlainTensorMeta for output in meta.subclass_fw_graph_out_meta)
    )
    versioned = tuple(meta.mutated_graph_handled_indices_seen_by_autograd)
    return Stage(name, updates, static, versioned=None if has_epilogue else versioned)


def outside_autograd(run: Boxed, versioned: Sequence[int]) -> Callable[..., Any]:
    """Does what AOTAutograd's wrappers would for an inference graph that raises these inputs' versions."""
    # A traced graph has its casts. Dynamo guards on autocast, so its state now is that of each call.
    has_autocast = torch._C._is_any_autocast_enabled()

    def call(*inputs: Any) -> Any:
        if versioned:
            torch.autograd.graph.increment_version([inputs[k] for k in versioned])
        if not (has_autocast or torch.is_grad_enabled()):
            return run(list(inputs))
        with torch.no_grad(), torch._C._DisableAutocast():
            return run(list(inputs))

    return call


def drop_profiler_marker() -> None:
    """Keeps the event "Pregraph bytecode" out of the frame being compiled, unless a profiler is on.

    PyTorch 2.11 marks it on every call, which costs about 1 us. The target for host time needs that back.
    """
    config: Any = torch._dynamo.config
    is_free = hasattr(codegen, "_pregraph_marker_exit_template")  # later releases first ask the profiler
    if is_free or not config.record_runtime_overhead or torch.autograd.profiler._is_profiler_enabled:
        return
    if tracer := getattr(symbolic_convert.tls, "current_tx", None):
        tracer.output.add_cleanup_hook(lambda: setattr(config, "record_runtime_overhead", True))
        config.record_runtime_overhead = False


def has_foreign_operator(module: GraphModule) -> bool:
    """Tells whether one of Dynamo's graphs calls an operator that is not PyTorch's own."""
    targets = {node.target for graph in graphs_in(module) for node in graph.nodes}
    packets = (getattr(target, "overloadpacket", target) for target in targets)
    names = (packet._qualified_op_name for packet in packets if isinstance(packet, OpOverloadPacket))
    return any(name.partition("::")[0] not in _OWN_NAMESPACES for name in names)


def tracing_state() -> tuple[object, ...]:
    """Gives the switches that change what tracing makes of a graph, and that the cache's key leaves out."""
    return (
        [(torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)) for kind in ("cpu", "cuda")],
        torch.get_default_dtype(),
        torch.is_inference_mode_enabled(),
        library_switches(),
    )


def has_opaque_function(module: GraphModule) -> bool:
    """Tells whether a nested graph calls code that no key covers. PyTorch checks only the outermost graph."""
    try:
        for part in module.modules():
            if part is not module and isinstance(part, GraphModule):
                autograd_cache.check_cacheable(part)
    except autograd_cache.BypassAOTAutogradCache:
        return True
    return False


def has_foreign_hooks() -> bool:
    """Tells whether user code gets to see what autograd saves now. A checkpoint's hooks are PyTorch's."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    return hooks is not None and getattr(hooks[0], "__module__", None) != "torch.utils.checkpoint"


def record_artifact(key: str, content: bytes) -> None:
    """Has `save_cache_artifacts` keep these bytes, which loading puts in a file in `folder_of` the key."""
    CacheArtifactManager.record_artifact(autograd_cache.AOTAutogradCacheArtifact.type(), key, content)


def folder_of(key: str) -> Path:
    """Gives the folder of a key's entries."""
    return Path(autograd_cache.AOTAutogradCache._get_tmp_dir_for_key(key))


def save_trace(function: Callable[..., Any]) -> bytes:
    """Takes what AOTAutograd made for `aot_compile`, or what `load_trace` gave."""
    kind = BundledAOTAutogradSerializableCallable
    with _disable_current_modes():
        return kind.serialize_compile_artifacts(kind(function))


def load_trace(data: bytes) -> Any:
    """Gives that function back."""
    return BundledAOTAutogradSerializableCallable.deserialize_compile_artifacts(data).compiled_fn


def compiles_ahead() -> bool:
    """Tells whether the graph is being compiled for `aot_compile`."""
    return bool(torch._functorch.config.bypass_autograd_cache_key)


@contextlib.contextmanager
def caching(tag: str | None) -> Iterator[None]:
    """Has AOTAutograd hand over both passes at once and, given a tag for its keys, use its cache."""
    config: Any = torch._functorch.config
    keys: Any = torch.compiler.config
    cached = {} if tag is None else {"force_autograd_cache": True, "bundled_autograd_cache": True}
    tagged = keys.patch(cache_key_tag=f"{keys.cache_key_tag}{tag or ''}")
    quick = contextlib.nullcontext() if tag is None else _quick_keys()
    with (
        config.patch(force_non_lazy_backward_lowering=True, **cached),
        tagged,
        quick,
        _real_saves(),
        _without_unread_logs(),
    ):
        yield


@contextlib.contextmanager
def _without_unread_logs() -> Iterator[None]:
    """AOTAutograd prints both passes and their joint graph for its logs, even when those are off."""
    logs = (graph_compile.aot_joint_log, graph_compile.aot_graphs_log)
    if trace_log.handlers or any(log.isEnabledFor(logging.INFO) for log in logs):
        yield
        return
    with (
        replacing(graph_compile, "_log_joint_graph", lambda *_, **__: None),
        replacing(graph_compile, "_log_fw_bw_graphs", lambda *_, **__: (None, None)),
    ):
        yield


def _quick_keys() -> contextlib.AbstractContextManager[Any]:
    """Leaves Inductor's code generators and Triton out of the key.

    Loading them adds a second to a process's first compile: 2.0 s against 0.8 s for one small graph on
    PyTorch 2.11, and 3.9 s against 2.9 s on 2.16, in processor time with a warm cache.
    """
    make_key = autograd_cache.autograd_cache_key

    def quick_key(*args: Any, **kwargs: Any) -> Any:
        gpu = torch.cuda.get_device_name() if torch.cuda.is_initialized() else None
        with (
            replacing(codecache, "init_backend_registration", lambda: None),
            replacing(codecache.CacheBase, "get_system", staticmethod(lambda: {"hash": str(gpu)})),
            replacing(autograd_cache, "has_triton_package", lambda: False),
            replacing(codecache, "torch_key", _hash_of_pytorch),
        ):
            return make_key(*args, **kwargs)

    return replacing(autograd_cache, "autograd_cache_key", quick_key)


@functools.cache
def _hash_of_pytorch() -> bytes:
    """Covers the sources that PyTorch's own key does, in a quarter of its time."""
    root, digest = os.path.dirname(torch.__file__), hashlib.sha256(torch.__version__.encode())
    for folder, inner, names in os.walk(root):
        inner[:] = sorted(name for name in inner if os.path.exists(f"{folder}/{name}/__init__.py"))
        for name in sorted(name for name in names if name.endswith((".py", ".so"))):
            digest.update(f"{folder.removeprefix(root)}/{name}".encode(errors="surrogateescape"))
            with open(f"{folder}/{name}", "rb", buffering=0) as file:
                digest.update(file.read())
    return digest.digest()


def _real_saves() -> contextlib.AbstractContextManager[Any]:
    """An entry is saved while tensors are still fake, and then a constant on a GPU would not pickle."""
    real_save = _disable_current_modes()(autograd_cache.AOTAutogradCache.save)
    return replacing(autograd_cache.AOTAutogradCache, "save", staticmethod(real_save))
