"""Turns an ATen graph into bytes and back, with what translating needs to know of its traced values."""

import io
import operator
import pickle
from typing import Any

import torch
from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx import Graph, GraphModule, Node
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv, free_unbacked_symbols
from torch.utils._python_dispatch import _disable_current_modes

from ..lowering.symbols import SYMBOLIC, last_offset

# What a ShapeEnv knows of its symbols. Each release has most of these.
_KNOWLEDGE = (
    "var_to_range",
    "var_to_val",
    "backed_var_to_val",
    "replacements",
    "divisible",
    "size_like",
    "axioms",
)


def freeze(module: GraphModule) -> bytes:
    """Where that cannot be done, it raises the exception by which AOTAutograd skips its cache."""
    stream = io.BytesIO()
    try:
        with _disable_current_modes():
            _Pickler(stream, pickle.HIGHEST_PROTOCOL).dump(module)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise BypassAOTAutogradCache(str(error)) from error
    return stream.getvalue()


def thaw(frozen: bytes) -> GraphModule:
    """The traced values get a fake mode of their own, so they add no guard to the graph being compiled."""
    with _disable_current_modes():
        module: GraphModule = pickle.loads(frozen)
    return module


class _Reference:
    def __init__(self, position: int) -> None:
        self.position = position


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, FakeTensor):
            return _fake_tensor, (item.fake_mode, *_description(item))
        if isinstance(item, SYMBOLIC):
            node = item.node
            return _symbolic, (type(item), node.expr, node.shape_env, node.pytype, node.hint)
        if isinstance(item, FakeTensorMode):
            return _fake_mode, (item.shape_env,)
        if isinstance(item, ShapeEnv):
            return _shape_env, ({name: vars(item)[name] for name in _KNOWLEDGE if name in vars(item)},)
        if isinstance(item, (OpOverload, OpOverloadPacket)):
            return _operator, (str(item),)
        if isinstance(item, HigherOrderOperator):
            # A Triton kernel's node, for one, refers to a table of the process that traced it.
            raise pickle.PicklingError(f"{item.name()} may differ between processes")
        return (_module, _parts(item)) if isinstance(item, GraphModule) else NotImplemented


def _description(tensor: FakeTensor) -> tuple[Any, ...]:
    is_plain = tensor.layout == torch.strided and not (
        tensor.is_quantized or tensor.is_conj() or tensor.is_neg()
    )
    if not is_plain or free_unbacked_symbols(tensor):
        raise pickle.PicklingError("a traced tensor is not a plain one")
    layout = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
    return *layout, tensor.dtype, tensor.device, tensor.requires_grad


def _is_kept(key: str, value: Any) -> bool:
    return key in ("val", "original_aten") or (key != "stack_trace" and isinstance(value, (str, int, float)))


def _parts(module: GraphModule) -> tuple[Any, ...]:
    references: dict[Node, Any] = {}
    nodes: list[Any] = []
    attributes = {}
    for node in module.graph.nodes:
        references[node] = _Reference(len(nodes))
        arguments = torch.fx.map_arg((node.args, node.kwargs), references.__getitem__)
        meta = {key: value for key, value in node.meta.items() if _is_kept(key, value)}
        nodes.append((node.op, node.target, arguments, node.name, meta))
        if node.op in ("get_attr", "call_module"):
            attributes[node.target] = operator.attrgetter(node.target)(module)
    return nodes, attributes


def _module(nodes: list[Any], attributes: dict[str, Any]) -> GraphModule:
    graph = Graph()
    made: list[Node] = []

    def resolve(item: Any) -> Any:
        return made[item.position] if type(item) is _Reference else item

    for op, target, arguments, name, meta in nodes:
        args, kwargs = torch.fx.node.map_aggregate(arguments, resolve)
        made.append(graph.create_node(op, target, args, kwargs, name))
        made[-1].meta = meta
    return _LazyGraphModule(attributes, graph)


def _operator(name: str) -> Any:
    return operator.attrgetter(name)(torch.ops)


def _shape_env(knowledge: dict[str, Any]) -> ShapeEnv:
    symbols = ShapeEnv()
    vars(symbols).update(knowledge)
    return symbols


def _fake_mode(symbols: ShapeEnv | None) -> FakeTensorMode:
    return FakeTensorMode(shape_env=symbols)


def _symbolic(kind: Any, expression: Any, symbols: ShapeEnv, pytype: type, hint: Any) -> Any:
    return kind(SymNode(expression, symbols, pytype, hint))


def _fake_tensor(
    mode: FakeTensorMode, sizes: Any, strides: Any, offset: Any, dtype: Any, device: Any, requires_grad: bool
) -> FakeTensor:
    symbols: Any = mode.shape_env or ShapeEnv()
    with symbols.suppress_guards(), torch.no_grad():
        meta = torch.empty_strided(sizes, strides, dtype=dtype, device="meta")
        if type(offset) is not int or offset != 0:
            span = last_offset(sizes, strides) + 1
            meta = torch.empty(offset + torch.sym_max(span, 0), dtype=dtype, device="meta").as_strided(
                sizes, strides, offset
            )
        return FakeTensor(
            mode, meta.detach().requires_grad_(requires_grad) if requires_grad else meta, device
        )
