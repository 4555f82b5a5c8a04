"""Works around the shapes that PyTorch 2.11 misjudges.

Dynamo has used such a shape by the time a backend sees the graph, so the frame must be traced again.
"""

import contextlib
import inspect
import re
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dynamo import aot_compile, convert_frame, exc, symbolic_convert
from torch._dynamo.callback import callback_handler
from torch._dynamo.variables import TensorVariable
from torch._guards import tracing
from torch._subclasses.fake_impls import op_implementations_dict
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule, Node

from ..nodes import RESHAPES_IN_PLACE, called_name, example
from . import dynamo_functions, graphs_in, hint, replacing

aten = torch.ops.aten

_VECTOR_NORM = aten.linalg_vector_norm.default
# Each takes a tensor, an order and the axes. The rules of the others end in that of the first.
_NORMS = (_VECTOR_NORM, aten.norm.ScalarOpt_dim, aten.norm.ScalarOpt_dim_dtype)
# The functions, methods and operators that reach those rules.
_CALLERS = re.compile(r"(linalg_\w*|frobenius_)?norm\b|pairwise_distance|triplet_margin")
# Each correction of PyTorch's rules, by the advice on how to do without it.
_Corrections = dict[str, contextlib.AbstractContextManager[None]]


def retrace_if_misjudged(module: GraphModule) -> None:
    """Restarts Dynamo if the graph may be wrong, with correct rules until this frame is compiled."""
    nodes = [node for graph in graphs_in(module) for node in graph.nodes]
    tracer = getattr(symbolic_convert.tls, "current_tx", None)
    corrections: _Corrections = {}
    if any(map(_may_be_misjudged, nodes)) and _norm_keeps_its_axis():
        corrections["A norm over an axis of size 1 must count that axis from the start"] = _correcting_norms()
    if any(called_name(node) in RESHAPES_IN_PLACE for node in nodes) and _misses_reshapes():
        corrections["Write x = x.t() for x.t_(), and so for unsqueeze_ and the like"] = _noticing_reshapes()
    if dynamo_functions.may_drop_a_gradient(nodes):
        advice = "Where a custom Function gets one tensor twice, pass x.view_as(x) for the second x"
        corrections[advice] = dynamo_functions.telling_repeats_apart()
    if not corrections:
        return
    if tracer is None:
        _refuse_ahead_of_time(corrections)
        return
    stack = contextlib.ExitStack()

    def restore(_: object) -> None:
        # A new list, since Dynamo is iterating over the old one.
        callback_handler.end_callbacks = [x for x in callback_handler.end_callbacks if x is not restore]
        stack.close()

    callback_handler.register_end_callback(restore)
    for correction in corrections.values():
        stack.enter_context(correction)
    tracer.speculation_log.clear()  # other shapes may take other branches
    raise exc.TensorifyScalarRestartAnalysis  # the only restart that a backend may ask for


def _refuse_ahead_of_time(corrections: _Corrections) -> None:
    """`aot_compile` cannot restart, so the function is traced again only to see if a correction matters."""
    frame = inspect.currentframe()
    while frame and frame.f_code is not aot_compile.aot_compile_fullgraph.__code__:
        frame = frame.f_back
    if frame is None:
        return
    variables = frame.f_locals
    for advice, correction in corrections.items():
        with correction, tracing(None):
            corrected = convert_frame.fullgraph_capture(variables["model"], *variables["example_inputs"])
        if _outline(corrected) != _outline(variables["capture_output"]):
            raise NotImplementedError(f"aot_compile would trace this function wrongly. {advice}")


def _outline(capture: Any) -> list[Any]:
    """Gives what a wrong shape can change: the calls, the ranks of their results, and the constants."""
    nodes = [node for graph in graphs_in(capture.backend_input.graph_module) for node in graph.nodes]
    calls = [(node.name, node.args, node.kwargs, getattr(example(node), "ndim", None)) for node in nodes]
    return list(map(repr, (*calls, *capture.graph_capture_output.bytecode.co_consts)))


def judging_rightly(name: str, operands: Iterable[Any]) -> contextlib.AbstractContextManager[None]:
    """Stands around one call of a function that is traced without Dynamo."""
    is_at_risk = _is_norm_of_one(name, operands) and _norm_keeps_its_axis()
    return _correcting_norms() if is_at_risk else contextlib.nullcontext()


def _misses_reshapes() -> bool:
    """Dynamo may read a tensor's sizes again only after an update that takes another tensor."""
    return "has_tensor_arg" in inspect.signature(TensorVariable._sync_if_inplace_mutation).parameters


def _noticing_reshapes() -> contextlib.AbstractContextManager[None]:
    read_again: Any = TensorVariable._sync_if_inplace_mutation
    return replacing(TensorVariable, read_again.__name__, lambda *given: read_again(*given[:-1], True))


def _norm_keeps_its_axis() -> bool:
    """It may, if the axis has size 1 and is counted from the end."""
    return bool(decomposition_table[_VECTOR_NORM](torch.empty(1, device="meta"), 2, [-1]).ndim)


@contextlib.contextmanager
def _correcting_norms() -> Iterator[None]:
    rule = decomposition_table[_VECTOR_NORM]

    def for_symbolic_sizes(x: torch.Tensor, ord: Any = 2, dim: Any = None, *args: Any, **kwargs: Any) -> Any:
        return rule(x, ord, _from_the_start(dim, x.ndim), *args, **kwargs)

    decomposition_table[_VECTOR_NORM] = for_symbolic_sizes
    op_implementations_dict.update(dict.fromkeys(_NORMS, _for_fixed_sizes))
    FakeTensorMode.cache_clear()
    try:
        yield
    finally:
        decomposition_table[_VECTOR_NORM] = rule
        for norm in _NORMS:
            del op_implementations_dict[norm]
        FakeTensorMode.cache_clear()


def _may_be_misjudged(node: Node) -> bool:
    return _is_norm_of_one(called_name(node), map(example, node.all_input_nodes))


def _is_norm_of_one(name: str, operands: Iterable[Any]) -> bool:
    tensors = (x for x in operands if isinstance(x, torch.Tensor))
    return bool(_CALLERS.match(name)) and any(1 in map(hint, x.shape) for x in tensors)


def _for_fixed_sizes(
    mode: Any, norm: Any, x: torch.Tensor, order: Any = 2, axes: Any = None, *args: Any, **kwargs: Any
) -> Any:
    counted = _from_the_start(axes, x.ndim)
    if counted is axes:
        return NotImplemented  # to PyTorch's own rule
    with mode:
        return norm(x, order, counted, *args, **kwargs)


def _from_the_start(axes: Any, rank: int) -> Any:
    """Gives `axes` itself if none counts from the end. One out of range stays, to be refused."""
    listed = [axes] if isinstance(axes, int) else list(axes or ())
    counted = [axis + rank if -rank <= axis < 0 else axis for axis in listed]
    return axes if counted == listed else counted
