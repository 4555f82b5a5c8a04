"""Finds a reshape that copies in eager mode, and that AOTAutograd would trace as a view.

AOTAutograd traces a dense clone in the place of an updated argument that needs a gradient. If the argument
has gaps, what eager mode copies out of it would then follow its updates.
"""

from typing import Any

from torch.fx import Graph

from ..lowering.aliases import is_dense
from ..nodes import called_name, example
from ..private import storage_key, was_written

RESHAPE_FALLBACK = "graph that reshapes an updated argument with gaps"
_VIEW_OR_COPY = ("reshape", "reshape_as", "flatten", "ravel", "contiguous")


def is_mistraced(graph: Graph) -> bool:
    """Tells one of Dynamo's graphs that has such a reshape."""
    updated = (example(node) for node in graph.find_nodes(op="placeholder") if was_written(node))
    cloned = {storage_key(x) for x in updated if x.requires_grad and _has_gaps(x)}
    return bool(cloned) and any(
        storage_key(example(source)) in cloned and storage_key(example(node)) not in cloned
        for node in graph.nodes
        if called_name(node) in _VIEW_OR_COPY
        for source in node.all_input_nodes[:1]
    )


def _has_gaps(tensor: Any) -> bool:
    is_strided = storage_key(tensor) is not None and not tensor.is_nested
    return is_strided and not is_dense(tensor.shape, tensor.stride())
