"""Rewrites of the ATen graph around the kernels. In training, they see both passes as one graph."""

import torch
from torch.fx import Graph

from . import convolutions, cse, depthwise, indexing, layouts, matmul, permutations, pooling, small_matmul

aten = torch.ops.aten

_IN_ORDER = (
    cse.merge_duplicates,
    indexing.sum_one_hot_rows,
    indexing.thin_embedding_gradients,
    permutations.gather_through_inverses,
    pooling.narrow_pooling_indices,
    convolutions.unfuse_biases,
    depthwise.generate_depthwise,
    convolutions.fold_strides,
    small_matmul.merge_products,
    layouts.convolve_channels_last,
    layouts.attend_in_place,
    layouts.attend_to_columns,
    layouts.merge_copies,
    matmul.unfuse_addends,
    matmul.unfuse_small_biases,
    matmul.pad_products,
    matmul.widen_results,
    layouts.honour_contiguity_tags,
)


def apply(graph: Graph) -> None:
    """Applies every rewrite."""
    _drop_aliases(graph)
    _conjugate_literals(graph)
    for rewrite in _IN_ORDER:
        before = set(graph.nodes)
        rewrite(graph)
        if before != set(graph.nodes):
            graph.eliminate_dead_code()


def _drop_aliases(graph: Graph) -> None:
    """Below autograd they mean nothing, but would hide a value's producer from the rewrites."""
    targets = (aten.detach.default, aten.alias.default)
    for node in (node for x in targets for node in graph.find_nodes(op="call_function", target=x)):
        node.replace_all_uses_with(node.args[0], lambda user: user.op != "output")
        if not node.users:
            graph.erase_node(node)


def _conjugate_literals(graph: Graph) -> None:
    """The gradient of `x * 2j` conjugates the number as a host tensor, which no kernel on a GPU can take."""
    for node in graph.find_nodes(op="call_function", target=aten._conj.default):
        number = node.args[0]
        is_factor = all(
            x.target in (aten.mul.Tensor, aten.div.Tensor) and x.args[0] is not node for x in node.users
        )
        if isinstance(number, complex) and is_factor:
            for user in list(node.users):
                user.update_arg(1, number.conjugate())
            graph.erase_node(node)
