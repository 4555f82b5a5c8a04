"""The part of a key in AOTAutograd's cache that PyTorch knows nothing of."""

import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule

from .. import _core
from .._progress import OBSERVERS
from .guards.overlap import places, storage_groups
from .nodes import called_name
from .options import Options
from .private import graphs_in, is_model_state, was_written
from .private.aot_cache import has_foreign_operator, has_opaque_function, tracing_state
from .rewrites.flex_attention import is_flex_attention


def cache_tag(module: GraphModule, example_inputs: Sequence[Any], options: Options) -> str | None:
    """Gives None for a graph whose trace depends on code or data that no key covers."""
    if has_foreign_operator(module) or has_opaque_function(module):
        return None
    # The key covers neither the code of a Triton kernel, nor the release of Triton that compiles attention.
    nodes = (node for graph in graphs_in(module) for node in graph.nodes)
    if any(is_flex_attention(node) or called_name(node).startswith("triton_kernel") for node in nodes):
        return None
    if OBSERVERS:  # a report names lines, and a stored trace has none
        return None
    if _holds_tensors(module) or not all(map(_is_covered, example_inputs)):
        return None
    placeholders = module.graph.find_nodes(op="placeholder")
    # Whether parts of a storage overlap then depends on their sizes, and the cache keeps no guard on that.
    is_dynamic = any(isinstance(x, torch.SymInt) for x in example_inputs)
    if is_dynamic and any(was_written(placeholders[k]) for ks in storage_groups(example_inputs) for k in ks):
        return None
    statics = list(map(is_model_state, placeholders))
    facts = (_build(), options, tracing_state(), statics, _sharing(example_inputs))
    return f"fusewright {hashlib.sha256(repr(facts).encode()).hexdigest()}"


@functools.cache
def _build() -> str:
    """Differs between any two versions of Fusewright, released or not."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        digest.update(f"{path.relative_to(package)} {path.stat().st_size}\n".encode() + path.read_bytes())
    return f"{digest.hexdigest()} {Path(_core.__file__).stat().st_size}"


def _holds_tensors(module: GraphModule) -> bool:
    members = (member for part in module.modules() for member in vars(part).values())
    return any(map(torch.is_tensor, (*module.parameters(), *module.buffers(), *members)))


def _is_covered(value: Any) -> bool:
    if not torch.is_tensor(value):
        return not isinstance(value, torch.SymFloat)
    # A Python float arrives like this. Tracing may build its value in, and the cache keeps no guard on that.
    may_be_float = value.ndim == 0 and value.dtype == torch.float64 and value.device.type == "cpu"
    # Tracing runs the code of a tensor subclass.
    return not may_be_float and type(value).__module__.partition(".")[0] == "torch"


def _sharing(example_inputs: Sequence[Any]) -> list[object]:
    """Tracing builds in how the inputs overlap, and the tensor of which they are views."""
    return [(group, str(places(example_inputs, group))) for group in storage_groups(example_inputs)]
