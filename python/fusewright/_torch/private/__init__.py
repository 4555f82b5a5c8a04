"""Uses of PyTorch's private modules. All lie in this package, so that a new release can break only it.

The few that running a fusion needs are in `_arrays/torch.py`, which imports none of PyTorch's compiler.
"""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, TypeVar

import torch
from torch._decomp import get_decompositions as get_decompositions
from torch._inductor import inductor_prims
from torch._ops import OpOverload, OpOverloadPacket
from torch._prims_common import suggest_memory_format as suggest_memory_format
from torch._subclasses import FakeTensor as FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor as FunctionalTensor
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.fx.experimental.symbolic_shapes import free_symbols, free_unbacked_symbols, statically_known_true
from torch.types import py_sym_types
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils._pytree import tree_leaves

from ..._arrays.torch import in_forward_mode as in_forward_mode
from ..nodes import called_name, example

# Tells whether a condition holds for all sizes, and adds no guard.
is_known: Callable[[Any], bool] = statically_known_true

_Function = TypeVar("_Function", bound=Callable[..., Any])
PASSING_CONTROL: set[CodeType] = set()

FUSED_MULTIPLY_ADD = inductor_prims.fma
ATTENTION_BINDINGS = {
    getattr(torch.ops.aten, name).default: getattr(torch, name)
    for name in (f"_scaled_dot_product_{kind}_attention" for kind in ("cudnn", "efficient", "flash"))
}


@contextlib.contextmanager
def replacing(owner: object, name: str, value: object) -> Iterator[None]:
    """Sets an attribute for the length of the block. Raises AttributeError if the release lacks it."""
    original = inspect.getattr_static(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def passes_control(function: _Function) -> _Function:
    """Marks one of our functions that only calls PyTorch. An error beneath it is no fault of Fusewright's."""
    PASSING_CONTROL.add(function.__code__)
    return function


def graphs_in(module: GraphModule) -> list[Graph]:
    """Gives a module's graph, and the bodies of its higher-order operators."""
    return [part.graph for part in module.modules() if isinstance(part, GraphModule)]


def expression_of(number: Any) -> Any:
    """Gives a symbolic number's SymPy expression."""
    return number.node.expr


def hint(number: Any) -> Any:
    """Gives the value that a number had while it was traced, and adds no guard. One from data counts as 8."""
    if isinstance(number, (int, float)):
        return number
    node = number.node
    if node.hint is not None:
        return node.hint
    traced = node.shape_env.backed_var_to_val
    return node.pytype(node.expr.subs({x: traced.get(x, 8) for x in node.expr.free_symbols}))


def is_ragged_size(number: Any) -> bool:
    """Tells the size of a jagged tensor's ragged axis, or a multiple of it. That is no integer."""
    return isinstance(number, torch.SymInt) and bool(number.node.is_nested_int())


def symbols_in(traced: Any) -> list[Any]:
    """Lists the SymPy symbols in a node's traced numbers, and in the layouts of its traced tensors."""
    if type(traced) is FakeTensor and not traced._has_symbolic_sizes_strides:
        return []  # as for most nodes, and quickly
    leaves = (x for x in tree_leaves(traced) if isinstance(x, (torch.Tensor, *py_sym_types)))
    return list(dict.fromkeys(symbol for leaf in leaves for symbol in free_symbols(leaf)))


def is_from_data(symbol: Any) -> bool:
    """Tells a symbol whose value only running the graph settles."""
    return bool(free_unbacked_symbols(symbol))


def depends_on_data(traced: Any) -> bool:
    """Tells whether a traced value has such a symbol."""
    return any(map(is_from_data, symbols_in(traced)))


def fake_mode_of(tensor: Any) -> Any:
    """Gives the context in which new tensors are fake, as this one is."""
    return tensor.fake_mode


def is_view_operator(target: Any) -> bool:
    """Tells whether an operator's result shares its first argument's memory."""
    return isinstance(target, OpOverload) and bool(target.is_view)


def is_mutating(target: Any) -> bool:
    """Tells whether an operator changes an argument in place."""
    return isinstance(target, OpOverload) and bool(target._schema.is_mutable)


def written_arguments(node: Node) -> list[Any]:
    """Gives the arguments that a node changes in place."""
    if not is_mutating(node.target):
        return []
    arguments = node.target._schema.arguments  # type: ignore[union-attr]
    return [
        node.args[position] if position < len(node.args) else node.kwargs.get(argument.name)
        for position, argument in enumerate(arguments)
        if argument.alias_info is not None and argument.alias_info.is_write
    ]


def wrapped_operator(node: Node) -> Any:
    """Gives a node's target, or the mutating operator that it stands for."""
    return node.args[0] if called_name(node).startswith("auto_functionalized") else node.target


def is_written_as_strided(node: Node) -> bool:
    """Tells an as_strided of the program's own from one that a decomposition made."""
    return "as_strided" in str(node.meta.get("original_aten", node.target))


def direct_call(target: Any) -> Callable[..., Any]:
    """Gives a node's target without the Python frame that an overload adds."""
    return target._op if type(target) is OpOverload else target


def storage_key(traced: Any) -> int | None:
    """Gives a number that is the same for traced tensors that share memory, and None for anything else."""
    has_storage = isinstance(traced, torch.Tensor) and torch._C._has_storage(traced)
    return int(traced.untyped_storage()._cdata) if has_storage else None


def shares_storage(tensor: torch.Tensor) -> bool:
    """Tells whether any other tensor is on this one's storage, which its Python object also holds."""
    key = storage_key(tensor)
    return key is not None and torch._C._storage_Use_Count(key) > 2


def view_base(tensor: torch.Tensor) -> torch.Tensor | None:
    """Gives the tensor of which autograd knows this one to be a view."""
    return tensor._base


def inner_tensors(tensor: Any) -> list[torch.Tensor]:
    """Gives the strided tensors whose real memory holds this one's elements."""
    if not isinstance(tensor, torch.Tensor) or isinstance(tensor, FakeTensor):
        return []
    if is_traceable_wrapper_subclass(tensor):
        return [x for name in tensor.__tensor_flatten__()[0] for x in inner_tensors(getattr(tensor, name))]
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return inner_tensors(torch._C._functorch.get_unwrapped(tensor))
    is_strided = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_meta)
    return [tensor] if is_strided and torch._C._has_storage(tensor) else []


def note_silent_updates(*graphs: Graph) -> None:
    """Shows `was_written` the updates that leave a traced tensor's version as it was.

    Those are the updates of lists, such as `_foreach_add_`, and by operators that a library defines.
    """
    for node in (node for graph in graphs for node in graph.nodes if node.op == "call_function"):
        tensors = (example(x) for x in silently_updated(node))
        torch.autograd.graph.increment_version([x for x in tensors if isinstance(x, torch.Tensor)])


def silently_updated(node: Node) -> list[Node]:
    """Gives the operands that such an operator may change, or more."""
    target: Any = node.target
    name = called_name(node)
    if name.startswith(("_foreach_", "_fused_", "_amp_")) and name.endswith("_"):
        written: list[Node] = []
        map_arg(node.args[:1] if name.startswith("_foreach_") else node.args, written.append)
        return written
    overloads = (
        [getattr(target, x) for x in target.overloads()] if type(target) is OpOverloadPacket else [target]
    )
    return node.all_input_nodes if any(is_mutating(x) and x.namespace != "aten" for x in overloads) else []


def was_written(node: Node, times: int = 1) -> bool:
    """Tells whether one of Dynamo's graphs may change this tensor in place, that often or more."""
    traced = example(node)
    return isinstance(traced, torch.Tensor) and bool(traced.is_inference() or traced._version >= times)


def was_resized(traced: Any) -> bool:
    """Tells a tensor that still shows its old sizes while AOTAutograd traces, as after `out=`."""
    return isinstance(traced, FunctionalTensor) and bool(traced.elem.shape != traced.shape)


def is_model_state(placeholder: Node) -> bool:
    """Tells an input of one of Dynamo's graphs that belongs to a module or an optimizer."""
    return "_dynamo_static_input_type" in placeholder.meta.get("tensor_dict", ())
