"""Turns one ATen graph into one fusion, with what cannot be translated as calls in their place.

A node has a value, which kernels may compute wherever they like. Only a call or an output needs it in memory.
Then the node that owns the memory in eager mode is stored, once and with its strides, and the views between
the two are applied again to the stored tensor.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.fx import GraphModule, Node, map_arg

import torch

from .._core import DType, Fusion, Value
from . import aliases, calls
from .context import CORE_DTYPES, Context
from .inputs import Extra, Inputs, home_device, is_library_state, is_plain
from .private import is_known, is_written_as_strided
from .randomness import SEED, draw_seed
from .registry import TRANSLATIONS, Declined
from .strided import Strided
from .symbols import SYMBOLIC, Symbols, is_symbolic

aten = torch.ops.aten
_Lookup = Callable[[Node], Any]
_NUMBER_KINDS = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


@dataclass(frozen=True)
class Translation:
    """A fusion, and what it takes to call it in a graph's stead."""

    fusion: Fusion
    callees: list[calls.Callee]
    fallbacks: list[str]
    extras: list[Extra]
    # For each output of the graph: the fusion's output that it is, or else itself.
    outputs: list[calls.Operand | Any]
    # Only where no input shows it.
    device: torch.device | None
    dynamic: bool


def translate(module: GraphModule) -> Translation:
    """Translates a functional graph, whose only mutations are of its inputs."""
    return _Translator(module).run()


def _is_object(value: Any) -> bool:
    return isinstance(value, Value) and value.dtype == DType.object


def _is_number(meta: Any) -> bool:
    return isinstance(meta, (*SYMBOLIC, int, float))


def _of_unknown_size(module: GraphModule) -> set[Node]:
    """Tracing gives `_unique`, which index_fill's gradient calls, one element whatever the data."""
    found = set(module.graph.find_nodes(op="call_function", target=aten._unique.default))
    for node in module.graph.nodes if found else ():
        if getattr(node.meta.get("val"), "ndim", None) != 0 and found.intersection(node.all_input_nodes):
            found.add(node)
    return found


class _Translator:
    def __init__(self, module: GraphModule) -> None:
        self._module = module
        self._graph = module.graph
        self._fusion = Fusion()
        self._device = home_device(self._graph)
        self._symbols = Symbols(self._fusion)
        self._strided = Strided(self._fusion, self._symbols)
        self._inputs = Inputs(self._fusion, self._symbols, self._device)
        self._root_of = aliases.roots(self._graph)
        self._returned = aliases.returned_roots(self._graph, self._root_of)
        self._copies = self._graph.find_nodes(op="call_function", target=aten.copy_.default)
        self._overwritten = {self._root_of[node] for node in self._copies}
        self._unsized = _of_unknown_size(module)
        self._values: dict[Node, Any] = {}
        self._in_memory: dict[Node, Any] = {}
        self._callees: list[calls.Callee] = []
        self._fallbacks: list[str] = []
        self._dynamic = False

    def run(self) -> Translation:
        self._declare_inputs()
        for node in self._graph.nodes:
            if node.op == "get_attr":
                constant = operator.attrgetter(node.target)(self._module)
                self._values[node] = self._in_memory[node] = self._inputs.constant(node, constant)
            elif node.op == "call_function":
                self._fusion.set_label(node.name)
                self._visit(node)
        self._fusion.set_label("")
        outputs = self._finish()
        device = None if self._inputs.has_tensor else self._device
        extras = self._inputs.extras
        return Translation(
            self._fusion, self._callees, self._fallbacks, extras, outputs, device, self._dynamic
        )

    def _declare_inputs(self) -> None:
        # Kernels are not ordered against PyTorch's own writes, so only PyTorch may read what those change.
        changed_by_calls = {
            self._root_of[written]
            for node in self._graph.nodes
            for written in aliases.written_nodes(node)
            if node.target is not aten.copy_.default or not self._is_storable(node)
        }
        for node in self._graph.find_nodes(op="placeholder"):
            value = self._inputs.placeholder(node, as_object=node in changed_by_calls)
            self._values[node] = self._in_memory[node] = value
            meta = node.meta.get("val")
            if isinstance(meta, SYMBOLIC) and _is_object(value):
                self._values[node] = self._symbols.scalar(meta)
            self._dynamic = self._dynamic or (is_plain(meta) and is_symbolic(meta))

    def _is_storable(self, copy: Any) -> bool:
        target, source = copy.args[0], copy.args[1].meta["val"]
        if target.op != "placeholder" or not is_plain(source) or not is_plain(target.meta["val"]):
            return False
        return bool(source.device == self._device or self._is_host_scalar(source))

    def _visit(self, node: Node) -> None:
        if node.target is aten.copy_.default and aliases.is_given(self._root_of[node]):
            base: Any = node.args[0]  # written last, by `_finish`
            self._values[node], self._in_memory[node] = self._values[base], self._in_memory.get(base)
            return
        try:
            self._values[node] = self._translated(node, self._values.__getitem__)
        except Declined:
            self._values[node] = self._in_memory[node] = self._call(node)

    # Values.

    def _translated(self, node: Node, lookup: _Lookup) -> Any:
        meta = node.meta.get("val")
        if node.target is operator.getitem:
            base, index = node.args
            results = lookup(base)  # type: ignore[arg-type]
            if not isinstance(results, list):
                raise Declined
            if base in self._in_memory:
                self._in_memory[node] = self._in_memory[base][index]  # type: ignore[index]
            return results[index]  # type: ignore[index]
        if _is_number(meta):
            if isinstance(meta, SYMBOLIC) or not hasattr(node.target, "namespace") or "sym_" in node.name:
                return self._symbols.scalar(meta)
            raise Declined
        translation = TRANSLATIONS.get(node.target)  # type: ignore[arg-type]
        is_strided = node.target in (aten.as_strided.default, aten.as_strided_scatter.default)
        if (translation is None and not is_strided) or not self._can_translate(node):
            raise Declined
        if translation is None:
            return self._as_strided(node, lookup)
        operands = {source: lookup(source) for source in node.all_input_nodes}
        args, kwargs = map_arg((node.args, node.kwargs), operands.__getitem__)
        context = Context(self._fusion, node, operands, self._symbols.scalar)
        result = translation(context, *args, **kwargs)
        if isinstance(meta, (list, tuple)):
            return [self._conformed(*pair) for pair in zip(result, meta, strict=True)]
        return self._conformed(result, meta)

    def _can_translate(self, node: Node) -> bool:
        if any(_is_object(self._values[source]) for source in node.all_input_nodes):
            return False
        meta = node.meta.get("val")
        results = [m for m in (meta if isinstance(meta, (list, tuple)) else [meta]) if m is not None]
        if all(self._is_at_home(result) for result in results):
            return True
        # Arithmetic on host scalars moves into the kernels that use it.
        tensors = results + [source.meta["val"] for source in node.all_input_nodes]
        return all(self._is_host_scalar(tensor) for tensor in tensors if not _is_number(tensor))

    def _is_at_home(self, meta: Any) -> bool:
        if not is_plain(meta) or meta.device != self._device:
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

    def _as_strided(self, node: Any, lookup: _Lookup) -> Value:
        base, meta = node.args[0], node.meta["val"]
        if meta.device != self._device:
            raise Declined
        if node.target is aten.as_strided_scatter.default:
            sizes, strides, *given = map_arg(node.args[2:], lambda number: number.meta["val"])
            start = base.meta["val"].storage_offset()
            offset = given[0] - start if given and given[0] is not None else 0
            return self._strided.update(
                lookup(base), base.meta["val"], lookup(node.args[1]), (sizes, strides, offset)
            )
        root = self._root_of[node]
        owner = root.meta["val"]
        if _is_object(self._values[root]) or not is_plain(owner) or owner.dtype != meta.dtype:
            raise Declined
        offset = meta.storage_offset() - owner.storage_offset()
        if not aliases.is_given(root):
            return self._strided.view(self._strided.row_of(lookup(root), owner), meta, offset)
        # An input's offset may differ from the traced one. Only one that the user wrote counts from 0.
        whole = len(node.args) > 3 and node.args[3] is not None and is_written_as_strided(node)
        row = self._inputs.storage(root, CORE_DTYPES[meta.dtype], whole=whole)
        return self._strided.view(row, meta, meta.storage_offset() if whole else offset)

    # Memory.

    def _placed(self, node: Node) -> Value:
        """Gives a node's tensor in memory and with its traced strides, or its object."""
        value: Value = self._memory(node)
        meta = node.meta.get("val")
        if _is_object(value) or not self._is_at_home(meta):
            return value
        return self._fusion.with_strides(value, self._symbols.scalars(meta.stride()))  # type: ignore[union-attr]

    def _memory(self, wanted: Node) -> Any:
        pending = [wanted]
        while pending:
            node = pending[-1]
            if node in self._in_memory:
                pending.pop()
            elif missing := [source for source in self._sources(node) if source not in self._in_memory]:
                pending.extend(missing)
            else:
                self._in_memory[node] = self._materialized(node)
        return self._in_memory[wanted]

    def _sources(self, node: Node) -> list[Node]:
        """Lists what must be in memory before this node can be."""
        if self._is_computed_for_host(node):
            return [source for source in node.all_input_nodes if not _is_number(source.meta["val"])]
        base = aliases.base_of(node)
        return [] if base is None else [base]

    def _is_computed_for_host(self, node: Node) -> bool:
        meta = node.meta["val"]
        return self._is_host_scalar(meta[0] if isinstance(meta, (list, tuple)) and meta else meta)

    def _materialized(self, node: Node) -> Any:
        if node.target is not operator.getitem and self._is_computed_for_host(node):
            return self._call(node)
        base = aliases.base_of(node)
        if base is None and not self._is_computed_for_host(node):
            return self._stored(node)
        if base is not None and self._in_memory[base] is self._values[base]:
            return self._values[node]
        return self._translated(node, lambda source: self._in_memory.get(source, self._values[source]))

    def _stored(self, node: Node) -> Value:
        fusion, value, meta = self._fusion, self._values[node], node.meta["val"]
        sizes, strides = self._symbols.scalars(meta.shape), self._symbols.scalars(meta.stride())
        fusion.expect_sizes(value, sizes, node.name)
        if node not in self._returned:
            return fusion.with_strides(value, strides)
        for axis, stride in enumerate(meta.stride()):
            if is_known(stride == 0):
                value = fusion.slice(value, axis, 0, 1)
        return fusion.expand(fusion.store(value, strides), sizes)

    # Calls.

    def _call(self, node: Node, after: tuple[Value, ...] = ()) -> Any:
        meta = node.meta.get("val")
        counted = hasattr(node.target, "namespace") and node.target is not SEED
        counted = counted and not (_is_number(meta) and "sym_" in node.name)
        target = draw_seed if node.target is SEED else node.target
        many = isinstance(meta, (list, tuple))
        call = self._opaque(target, node.args, node.kwargs, self._operand_for(node), counted, many, after)
        if not many:
            return self._result(call, 0, meta, [node])
        readers: dict[Any, list[Node]] = {}
        for user in node.users:
            readers.setdefault(user.args[1] if user.target is operator.getitem else None, []).append(user)
        return [self._result(call, k, item, readers.get(k, [])) for k, item in enumerate(meta)]  # type: ignore[arg-type]

    def _operand_for(self, node: Node) -> _Lookup:
        if aliases.base_of(node) is None or self._root_of[node] not in self._overwritten:
            return self._placed

        # Nothing would order the readers of PyTorch's view against the store into its base.
        def copied(source: Node) -> Value:
            value = self._placed(source)
            is_tensor = not _is_object(value) and self._is_at_home(source.meta["val"])
            return self._fusion.store(value) if is_tensor else value

        return copied

    def _opaque(
        self, target: Any, args: Any, kwargs: Any, place: _Lookup, counted: bool, many: bool, after: Any = ()
    ) -> Value:
        operands: list[Value] = []
        numbers: list[Value] = []

        def stand_in(source: Node) -> Any:
            value, meta = self._values[source], source.meta.get("val")
            if value is None or (_is_number(meta) and not isinstance(value, Value)):
                return value
            if isinstance(value, list):
                return [stand_in_for_value(item) for item in self._memory(source)]
            if isinstance(meta, SYMBOLIC) and source not in self._in_memory:
                numbers.append(value)
                return calls.Number(len(numbers) - 1, _NUMBER_KINDS[type(meta)])
            return stand_in_for_value(place(source))

        def stand_in_for_value(value: Value) -> calls.Operand:
            operands.append(value)
            return calls.Operand(len(operands) - 1)

        args, kwargs = map_arg((args, kwargs), stand_in)
        self._callees.append(calls.make_callee(target, args, dict(kwargs), counted=counted, many=many))
        name = calls.name_of(target)
        if counted:
            self._fallbacks.append(name)
        return self._fusion.opaque(len(self._callees) - 1, name, [*operands, *after], numbers)

    def _result(self, call: Value, position: int, meta: Any, nodes: list[Node]) -> Value:
        is_unread = all(not node.users or is_library_state(node) for node in nodes)
        if not self._is_at_home(meta) or is_unread or self._unsized.intersection(nodes):
            return self._fusion.opaque_result(call, position, DType.object, [], [])
        sizes, strides = self._symbols.scalars(meta.shape), self._symbols.scalars(meta.stride())
        return self._fusion.opaque_result(call, position, CORE_DTYPES[meta.dtype], sizes, strides)

    # Outputs.

    def _finish(self) -> list[Any]:
        outputs: Any = self._graph.output_node().args[0]
        returned = [node for node in dict.fromkeys(outputs) if isinstance(node, Node)]
        numbers = [node for node in returned if _is_number(node.meta.get("val"))]
        placed = {
            node: self._placed(node)
            for node in returned
            if node not in numbers and self._values[node] is not None
        }
        if numbers:
            call = self._opaque(_numbers, numbers, {}, self._placed, False, True)
            placed |= {node: self._result(call, k, None, []) for k, node in enumerate(numbers)}
        self._overwrite_inputs(tuple(placed.values()))
        for node, value in placed.items():
            meta = node.meta.get("val")
            has_strides = not _is_object(value) and self._is_at_home(meta) and node.op != "placeholder"
            self._fusion.output(value, self._symbols.scalars(meta.stride()) if has_strides else None)  # type: ignore[union-attr]
        positions = {node: calls.Operand(k) for k, node in enumerate(placed)}
        return [positions.get(output) if isinstance(output, Node) else output for output in outputs]

    def _overwrite_inputs(self, outputs: tuple[Value, ...]) -> None:
        last = {copy.args[0]: copy for copy in self._copies if aliases.is_given(self._root_of[copy])}
        left: list[Node] = []
        for target, copy in last.items():
            memory, value = self._values[target], self._values[copy.args[1]]
            if _is_object(memory) or target.meta["val"].device != self._device:
                self._placed(copy.args[1])  # before any input changes
                left.append(copy)
            else:
                value = self._fusion.expand(
                    self._fusion.cast(value, memory.dtype), self._fusion.sizes(memory)
                )
                self._fusion.store_into(memory, value)
        for copy in left:
            self._call(copy, after=outputs)


def _numbers(*numbers: object) -> tuple[object, ...]:
    return numbers
