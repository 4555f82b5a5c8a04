"""Turns one ATen graph into one fusion, with what cannot be translated as calls in their place.

A node has a value, which kernels may compute wherever they like. Only a call or an output needs it in memory.
Then the node that owns the memory in eager mode is stored, once and with its strides, and the views between
the two are applied again to the stored tensor.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, map_arg

from ..._core import DType, Fusion, PreparedCall, Value
from ..nodes import Node, attribute, called_name, results_of, traced
from ..private import depends_on_data, hint, is_known, is_written_as_strided
from . import aliases
from .calls import ALIGNMENT, Call, Operand, is_plain_product, name_of
from .context import CORE_DTYPES, Context
from .costly_calls import warn_if_costly
from .inputs import (
    Extra,
    Inputs,
    home_device,
    is_library_state,
    is_plain,
    is_reachable,
    of_unknown_size,
    starts_collective,
    uploaded_literals,
)
from .operators.bits import TYPE_VIEWS, readers
from .operators.float8 import TorchFusion
from .operators.random import SEED, draw_seed
from .operators.rehearsal import is_refused
from .registry import TRANSLATIONS, Declined, translations_for
from .strided import Strided
from .symbols import Symbols, is_number, is_symbolic
from .unused_checks import EVALUATE, KEPT_LINALG_CHECK

aten = torch.ops.aten
_Lookup = Callable[[Node], Any]

_FREE_VIEWS = (*TYPE_VIEWS, aten._conj.default, aten.detach.default)
_EXTREMES = ("max", "min", "amax", "amin", "aminmax", "argmax", "argmin")
_SIZE_QUERIES = (
    aten.sym_size.int,
    aten.sym_stride.int,
    aten.sym_numel.default,
    aten.sym_storage_offset.default,
)


@dataclass(frozen=True)
class Translation:
    """A fusion, and what it takes to call it in a graph's stead."""

    fusion: Fusion
    callees: list[PreparedCall]
    fallbacks: list[str]
    extras: list[Extra]
    # For each output of the graph: an Operand for the fusion's output that it is, or else itself.
    outputs: list[Any]
    # Only where no input shows it.
    device: torch.device | None
    dynamic: bool
    # Each node that was translated, after the position of its first primitive.
    origins: list[tuple[int, Node]]


def _is_object(value: Any) -> bool:
    return isinstance(value, Value) and value.dtype == DType.object


def _is_plain_arithmetic(node: Node) -> bool:
    return is_number(traced(node)) and (node.target in _SIZE_QUERIES or not hasattr(node.target, "namespace"))


def _label(node: Node) -> str:
    """Gives the operator that the program called, by which an error of a kernel names this node."""
    packet = getattr(node.meta.get("original_aten") or node.target, "overloadpacket", None)
    return str(node.name if packet is None else packet.__name__.removesuffix("_forward"))


def _is_refused(node: Node) -> bool:
    """The pieces of a decomposition are not judged, since the whole has been."""
    if str(node.meta.get("original_aten")) != str(node.target):  # tracing keeps a copy of the overload
        return False
    made = sum(hint(result.numel()) for result in results_of(node))
    return is_refused(node.target, map_arg(node.args, traced), map_arg(node.kwargs, traced), made)


class _Translator:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._device = home_device(self._graph)
        self._fusion = TorchFusion(self._device)
        self._symbols = Symbols(self._fusion)
        self._strided = Strided(self._fusion, self._symbols)
        self._inputs = Inputs(self._fusion, self._symbols, self._device)
        self._root_of = aliases.roots(self._graph)
        self._returned = aliases.returned_roots(self._graph, self._root_of)
        # For each input that is overwritten, its last copy_.
        self._writes: dict[Node, Node] = {
            node.args[0]: node for node in self._graph.nodes if aliases.overwrites_input(node)
        }
        self._unsized = of_unknown_size(self._graph)
        self._uploads: dict[Node, Node] = uploaded_literals(self._graph, self._device)
        self._values: dict[Node, Any] = {}
        self._in_memory: dict[Node, Any] = {}
        self._callees: list[PreparedCall] = []
        self._fallbacks: list[str] = []
        self._evaluated: list[Value] = []  # outputs that no caller gets
        self._dynamic = False

    def run(self) -> Translation:
        self._declare_inputs()
        origins: list[tuple[int, Node]] = []
        for node in self._graph.nodes:
            if node.op == "call_function" and not self._is_uploaded(node):
                self._fusion.set_label(_label(node))
                origins.append((self._fusion.primitive_count, node))
                self._visit(node)
        self._fusion.set_label("")
        origins.append((self._fusion.primitive_count, self._graph.output_node()))
        outputs = self._finish()
        device = None if self._inputs.has_tensor else self._device
        extras = self._inputs.extras
        return Translation(
            self._fusion, self._callees, self._fallbacks, extras, outputs, device, self._dynamic, origins
        )

    def _declare_inputs(self) -> None:
        # Kernels are not ordered against PyTorch's own writes, so only PyTorch may read what those change.
        changed_by_calls = {
            self._root_of[written]
            for node in self._graph.nodes
            for written in aliases.written_nodes(node)
            if not aliases.overwrites_input(node)
        }
        for node in self._graph.find_nodes(op="placeholder"):
            value = self._inputs.placeholder(node, as_object=node in changed_by_calls)
            if is_number(traced(node)) and _is_object(value):  # fixed since it was traced
                self._values[node] = self._symbols.scalar(traced(node))
            else:
                self._values[node] = self._in_memory[node] = value
            self._dynamic = self._dynamic or (is_reachable(traced(node)) and is_symbolic(traced(node)))
        for node in self._graph.find_nodes(op="get_attr"):
            self._values[node] = self._in_memory[node] = self._inputs.constant(node, attribute(node))
        for node, source in self._uploads.items():
            self._values[node] = self._inputs.uploaded(node, attribute(source))

    def _is_uploaded(self, node: Node) -> bool:
        if node.target is aten.lift_fresh_copy.default and node.users:
            return all(user in self._uploads for user in node.users)
        return node in self._uploads

    def _visit(self, node: Node) -> None:
        if aliases.overwrites_input(node):  # left to `_finish`
            self._values[node] = self._in_memory[node] = self._values[node.args[0]]
            return
        if node.target is EVALUATE:
            self._evaluate(node.args[0])
            return
        try:
            self._values[node] = self._translated(node, self._values.__getitem__)
        except Declined:
            self._values[node] = self._in_memory[node] = self._call(node)

    # Values.

    def _translated(self, node: Node, lookup: _Lookup) -> Any:
        meta = traced(node)
        if _is_plain_arithmetic(node) and self._symbols.settles([meta]):
            return self._symbols.scalar(meta)
        if node.target is operator.getitem:
            return self._item(node, lookup)
        translations = translations_for(node)
        is_strided = node.target in aliases.STRIDED and translations is TRANSLATIONS
        if not (node.target in translations or is_strided) or not self._can_translate(node):
            raise Declined
        if node.kwargs.get("pin_memory") or _is_refused(node):
            raise Declined
        if node.target is aten.as_strided.default:
            return self._as_strided(node, lookup)
        if node.target is aten.as_strided_scatter.default:
            return self._as_strided_scatter(node)
        if called_name(node) in _EXTREMES and _label(node) == called_name(node):
            self._require_elements(node)
        operands = {source: lookup(source) for source in node.all_input_nodes}
        args, kwargs = map_arg((node.args, node.kwargs), operands.__getitem__)
        context = Context(self._fusion, node, meta, operands, self._symbols.scalar)
        result = translations[node.target](context, *args, **kwargs)
        if isinstance(meta, (list, tuple)):
            return [self._conformed(*pair) for pair in zip(result, meta, strict=True)]
        return self._conformed(result, meta)

    def _evaluate(self, node: Node) -> None:
        """What a call has made has been checked already."""
        if not self._is_made_in_memory(node):
            value = self._fusion.cast(self._values[node], DType.bool)
            self._evaluated.append(self._fusion.reduce("amax", value, range(value.rank), False))

    def _require_elements(self, node: Node) -> None:
        """Tracing lets a size that depends on data be 0 here, where eager mode raises."""
        source = traced(node.args[0])
        if depends_on_data(source):
            call, counts = Call(_check_elements), (source.numel(), results_of(node)[0].numel())
            sizes = [call.number(self._symbols.scalar(n), n) if type(n) is not int else n for n in counts]
            call.bind([called_name(node), *sizes], {}, lambda source: source)
            self._opaque(call, call.callee(counted=False, many=False))

    def _item(self, node: Node, lookup: _Lookup) -> Any:
        base, index = node.args
        results = lookup(base)
        if not isinstance(results, list):
            raise Declined
        if base in self._in_memory:
            self._in_memory[node] = self._in_memory[base][index]
        return results[index]

    def _can_translate(self, node: Node) -> bool:
        if any(_is_object(self._values[source]) for source in node.all_input_nodes):
            return False
        results = results_of(node)
        if all(map(self._is_at_home, results)):
            return True
        # Arithmetic on host scalars moves into the kernels that use it.
        operands = [meta for meta in map(traced, node.all_input_nodes) if not is_number(meta)]
        return node.target not in aliases.STRIDED and all(map(self._is_host_scalar, results + operands))

    def _is_at_home(self, meta: Any) -> bool:
        if not is_reachable(meta) or meta.device != self._device:
            return False
        if not is_symbolic(meta):
            return True
        self._dynamic = True
        return self._symbols.settles((*meta.shape, *meta.stride()))

    def _is_host_scalar(self, meta: Any) -> bool:
        return is_plain(meta) and meta.ndim == 0 and meta.device.type == "cpu" != self._device.type

    def _conformed(self, value: Any, meta: Any) -> Value | None:
        if meta is None or value is None:
            return None
        dtype = CORE_DTYPES[meta.dtype]
        if not isinstance(value, Value) or value.is_scalar:
            return self._fusion.full(self._symbols.scalars(meta.shape), value, dtype)
        if value.rank != meta.ndim:
            raise ValueError(f"a translation gave rank {value.rank} for a result of rank {meta.ndim}")
        return value if value.dtype == dtype else self._fusion.cast(value, dtype)

    def _as_strided(self, node: Node, lookup: _Lookup) -> Value:
        root, meta = self._root_of[node], traced(node)
        owner = traced(root)
        if _is_object(self._values[root]) or not is_plain(owner) or owner.dtype != meta.dtype:
            raise Declined
        offset = meta.storage_offset() - owner.storage_offset()
        if not aliases.is_given(root):
            return self._strided.view(self._strided.row_of(lookup(root), owner), meta, offset)
        # An input's offset may differ from the traced one. Only one that the user wrote counts from 0.
        whole = len(node.args) > 3 and node.args[3] is not None and is_written_as_strided(node)
        row = self._inputs.storage(root, CORE_DTYPES[meta.dtype], whole=whole)
        return self._strided.view(row, meta, meta.storage_offset() if whole else offset)

    def _as_strided_scatter(self, node: Node) -> Value:
        base, update = node.args[:2]
        sizes, strides, *given = map_arg(list(node.args[2:]), traced)
        offset = 0 if not given or given[0] is None else given[0] - traced(base).storage_offset()
        return self._strided.update(
            self._values[base], traced(base), self._values[update], (sizes, strides, offset)
        )

    # Memory.

    def _placed(self, node: Node) -> Value:
        """Gives a node's tensor in memory and with its traced strides, or its object."""
        pending = [node]
        while pending:
            last = pending[-1]
            if last in self._in_memory:
                pending.pop()
            elif missing := [source for source in self._sources(last) if source not in self._in_memory]:
                pending.extend(missing)
            else:
                self._in_memory[last] = self._materialized(last)
        value: Value = self._in_memory[node]
        strides = self._strides(node, value)
        return value if strides is None else self._fusion.with_strides(value, strides)

    def _strides(self, node: Node, value: Value) -> list[Any] | None:
        if _is_object(value) or not self._is_at_home(traced(node)):
            return None
        return self._symbols.scalars(traced(node).stride())

    def _sources(self, node: Node) -> list[Node]:
        """Lists what must be in memory before this node can be."""
        if self._is_host_scalar(results_of(node)[0]):
            return [source for source in node.all_input_nodes if not is_number(traced(source))]
        base = aliases.base_of(node)
        return [] if base is None else [base]

    def _materialized(self, node: Node) -> Any:
        if self._is_host_scalar(results_of(node)[0]):
            return (
                self._item(node, self._in_memory.get) if node.target is operator.getitem else self._call(node)
            )
        base = aliases.base_of(node)
        if base is None:
            return self._stored(node)
        if self._in_memory[base] is self._values[base]:
            return self._values[node]
        return self._translated(node, lambda source: self._in_memory.get(source, self._values[source]))

    def _stored(self, node: Node) -> Value:
        fusion, value, meta = self._fusion, self._values[node], traced(node)
        sizes, strides = self._symbols.scalars(meta.shape), self._symbols.scalars(meta.stride())
        fusion.expect_sizes(value, sizes, node.name)
        if node not in self._returned:
            return fusion.with_strides(value, strides)
        for axis, stride in enumerate(meta.stride()):
            if is_known(stride == 0):
                value = fusion.slice(value, axis, 0, 1)
        return fusion.expand(fusion.store(value, strides), sizes)

    # Calls.

    def _call(self, node: Node, after: Sequence[Value] = ()) -> Any:
        # A view is read after its call returns, as is a collective's operand. No store would wait for that.
        lingers = aliases.base_of(node) is not None or starts_collective(node.target)
        copied = {x for x in node.all_input_nodes if lingers and self._root_of[x] in self._writes}
        call = Call(draw_seed if node.target is SEED else node.target)
        call.bind(node.args, node.kwargs, lambda x: self._argument(call, x, copies=x in copied))
        counted = self._is_fallback(node)
        if counted:
            self._fallbacks.append(name_of(node.target))
            warn_if_costly(node, self._device)
        many = isinstance(traced(node), (list, tuple))
        made = self._opaque(
            call, call.callee(counted=counted, many=many), after, self._is_product(node, call)
        )
        if not many:
            return self._result(made, 0, traced(node), [node])
        items: list[list[Node]] = [[] for _ in traced(node)]
        for user in node.users:
            items[user.args[1]].append(user)
        return [self._result(made, k, meta, items[k]) for k, meta in enumerate(traced(node))]

    def _argument(self, call: Call, source: Node, *, copies: bool = False) -> Any:
        value, meta = self._values[source], traced(source)
        if not isinstance(value, Value):
            return value
        if is_number(meta) and source not in self._in_memory:
            return call.number(value, meta)
        value = self._placed(source)
        is_copied = copies and self._strides(source, value) is not None
        return call.operand(self._fusion.store(value) if is_copied else value)

    def _is_product(self, node: Node, call: Call) -> bool:
        """Tells a matrix product that the scheduler may generate in place of the call."""
        if not is_plain_product(node) or any(map(_is_object, call.operands)):
            return False
        return self._is_at_home(traced(node)) and not self._needs_no_kernel(node)

    def _opaque(
        self, call: Call, callee: PreparedCall, after: Sequence[Value] = (), is_product: bool = False
    ) -> Value:
        self._callees.append(callee)
        return self._fusion.opaque(
            len(self._callees) - 1, call.name, [*call.operands, *after], call.numbers, is_product
        )

    def _result(self, call: Value, position: int, meta: Any, nodes: list[Node]) -> Value:
        if not self._is_at_home(meta) or meta.is_conj() or all(map(self._needs_no_kernel, nodes)):
            return self._fusion.opaque_result(call, position, DType.object, [], [])
        sizes, strides = self._symbols.scalars(meta.shape), self._symbols.scalars(meta.stride())
        return self._fusion.opaque_result(call, position, CORE_DTYPES[meta.dtype], sizes, strides)

    def _needs_no_kernel(self, result: Node) -> bool:
        is_spared = is_library_state(result) or result in self._unsized or self._must_not_move(result)
        return not result.users or is_spared

    def _must_not_move(self, result: Node) -> bool:
        """Tells a returned view that may lie off the alignment to which a kernel's operand is copied."""
        root, meta = self._root_of[result], traced(result)
        if root is result or all(reader.op != "output" for reader in readers(result)):
            return False
        return aliases.is_given(root) or not is_known(meta.storage_offset() * meta.itemsize % ALIGNMENT == 0)

    def _is_fallback(self, node: Node) -> bool:
        # Dynamo returns a Python float as a host tensor.
        wraps_number = node.target is aten.scalar_tensor.default and self._is_host_scalar(traced(node))
        if node.target in _FREE_VIEWS and is_reachable(traced(node)):  # no kernel runs
            return False
        is_overhead = node.target in (SEED, KEPT_LINALG_CHECK, operator.getitem)
        return not (wraps_number or is_overhead or _is_plain_arithmetic(node))

    # Outputs.

    def _finish(self) -> list[Any]:
        end: Node = self._graph.output_node()
        returned = [node for node in end.all_input_nodes if isinstance(self._values[node], Value)]
        placed = {node: self._placed(node) for node in returned if not is_number(traced(node))}
        placed |= {node: self._detached(node) for node in self._twins(list(placed))}
        placed |= self._as_objects([node for node in returned if node not in placed])
        placed |= {root: self._placed(root) for root in self._viewed_by_calls() if root not in placed}
        self._overwrite_inputs(list(placed.values()))
        for node, value in placed.items():
            self._fusion.output(value, self._strides(node, value))
        for value in self._evaluated:
            self._fusion.output(value)
        positions = {node: Operand(k) for k, node in enumerate(placed)}
        return list(map_arg(end.args[0], lambda node: positions.get(node, self._values[node])))

    def _viewed_by_calls(self) -> Iterator[Node]:
        """The executor keeps two equal results apart only if it sees that both are returned."""
        for node, root in self._root_of.items():
            if root in self._returned and self._is_made_in_memory(node) and not self._is_made_in_memory(root):
                yield root

    def _is_made_in_memory(self, node: Node) -> bool:
        """Tells an input, a call's result, or a view of one, from what a kernel computes."""
        return self._in_memory.get(node) is self._values.get(node)

    def _twins(self, outputs: list[Node]) -> Iterator[Node]:
        """The executor gives one object for all outputs that are the whole of one buffer."""
        seen: dict[Node, Node] = {}
        for node in outputs:
            meta, root = traced(node), self._root_of[node]
            if aliases.is_given(root) or not is_reachable(meta) or meta.ndim != traced(root).ndim:
                continue
            is_part = any(is_known(a != b) for a, b in zip(meta.shape, traced(root).shape, strict=True))
            if not is_part and seen.setdefault(root, node) is not node:
                yield node

    def _detached(self, node: Node) -> Value:
        """Autograd needs an object for each history, as for `y` and `y.detach()`."""
        call = Call(torch.Tensor.detach)
        call.bind([node], {}, lambda source: self._argument(call, source))
        return self._result(self._opaque(call, call.callee(counted=False, many=False)), 0, None, [])

    def _as_objects(self, numbers: list[Node]) -> dict[Node, Value]:
        if not numbers:
            return {}
        call = Call(_python_numbers)
        call.bind(numbers, {}, lambda source: self._argument(call, source))
        made = self._opaque(call, call.callee(counted=False, many=True))
        return {node: self._result(made, k, None, []) for k, node in enumerate(numbers)}

    def _overwrite_inputs(self, outputs: list[Value]) -> None:
        left = []
        for target, copy in self._writes.items():
            memory, source = self._values[target], copy.args[1]
            if _is_object(memory) or traced(target).device != self._device:
                self._placed(source)  # before any input changes
                left.append(copy)
            else:
                value = self._fusion.cast(self._values[source], memory.dtype)
                self._fusion.store_into(memory, self._fusion.expand(value, self._fusion.sizes(memory)))
        for copy in left:
            self._call(copy, after=outputs)


def _check_elements(name: str, given: int, wanted: int) -> None:
    if given == 0 < wanted:
        raise RuntimeError(f"{name}(): the reduced axes have no elements")


def _python_numbers(*numbers: object) -> tuple[object, ...]:
    return numbers


def translate(module: GraphModule) -> Translation:
    """Translates a functional graph, whose only mutations are of its inputs."""
    return _Translator(module.graph).run()
