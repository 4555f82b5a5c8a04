"""Runs an ATen graph as several fusions, where some node must run alone between two of them.

Such a node writes its arguments, runs a body, or gives a size or a number that depends on data. The next
fusion takes that as an input, so it is planned once the value is known.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, GraphModule

from ..._stats import count_fallback
from ..nodes import Node, attribute, called_name, traced
from ..private import depends_on_data, is_from_data, symbols_in
from ..private.cuda import Boxed
from ..private.higher_order import LAUNCH_TRITON
from . import aliases, control_flow, in_place
from .calls import name_of
from .compiled import CompiledGraph
from .in_place import ALONE
from .subgraphs import extract, symbol_sources
from .symbols import is_number

aten = torch.ops.aten
TRITON_FALLBACK = "triton kernel"
_ASSERTIONS = ("_assert_scalar", "sym_constrain_range", "sym_constrain_range_for_size")


def compile_module(module: GraphModule, **options: Any) -> "CompiledGraph | SectionedGraph":
    """The options are those of a `CompiledGraph`."""
    return (SectionedGraph if needs_sections(module.graph) else CompiledGraph)(module, **options)


def needs_sections(graph: Graph) -> bool:
    """Tells a graph that cannot be one fusion."""
    return any(_runs_alone(graph))


def _runs_alone(graph: Graph) -> Iterator[Node]:
    known: set[Any] = set()
    for node in graph.nodes:
        fresh = set(symbols_in(traced(node))) - known
        known |= fresh
        reads_data = node.op == "call_function" and any(map(is_from_data, fresh))
        if reads_data or in_place.writes_copies(node) or control_flow.is_control_flow(node):
            yield node


class _Step(NamedTuple):
    """A section. The numbers are positions in the list of all values that pass between sections."""

    run: Boxed
    operands: list[int]
    results: list[int]
    last_uses: list[int]


class SectionedGraph:
    """Serves as a `CompiledGraph` does."""

    calls_pytorch = True

    def __init__(
        self, module: GraphModule, role: str = "graph", donated: Sequence[int] = (), **options: Any
    ) -> None:
        self.written_inputs = aliases.written_inputs(module.graph)
        self.fallbacks: list[str] = []
        self.fusions: list[CompiledGraph] = []
        self._role, self._options = role, options
        graph = self._prepared(module)
        placeholders = graph.find_nodes(op="placeholder")
        returned: Any = graph.output_node().args[0]
        sources = symbol_sources(graph)
        sections = [(extract(nodes, sources), is_fused) for nodes, is_fused in _sections(graph)]
        passed = [*placeholders, *(x for section, _ in sections for x in section.results)]
        slot_of = {node: k for k, node in enumerate(passed)}
        self._slots: list[Any] = [None] * (len(passed) - len(placeholders))
        self._outputs = []
        for output in returned:
            if not isinstance(output, torch.fx.Node) or output.op == "get_attr":  # a constant
                self._outputs.append(len(placeholders) + len(self._slots))
                self._slots.append(attribute(output) if isinstance(output, torch.fx.Node) else output)
            else:
                self._outputs.append(slot_of[output])
        last_user = {x: section for section, _ in sections for x in section.operands}
        self._steps = []
        for section, is_fused in sections:
            dying = [slot_of[x] for x in section.operands if last_user[x] is section]
            dying = [k for k in dying if k not in self._outputs]
            operands, results = ([slot_of[x] for x in side] for side in (section.operands, section.results))
            spare = [position for position, k in enumerate(operands) if k in donated and k in dying]
            run = self._fused(section.module, spare) if is_fused else self._in_pytorch(section.module)
            self._steps.append(_Step(run, operands, results, dying))

    def boxed(self, wrap: Callable[[Boxed], Boxed] | None = None) -> Boxed:
        """Gives a function that empties its list of inputs. What `wrap` makes stands around the run."""

        def run(inputs: list[Any]) -> list[Any]:
            slots = inputs + self._slots
            inputs.clear()
            for step, operands, results, last_uses in self._steps:
                arguments = [slots[k] for k in operands]
                for k in last_uses:
                    slots[k] = None
                for k, value in zip(results, step(arguments), strict=True):
                    slots[k] = value
                value = None
            return [slots[k] for k in self._outputs]

        return run if wrap is None else wrap(run)

    def _prepared(self, module: GraphModule) -> Graph:
        """Gives a copy of the graph in which each node that runs alone is marked, and is a plain call."""
        graph = Graph()
        returned = graph.graph_copy(module.graph, {})
        graph.output(returned if isinstance(returned, (list, tuple)) else [returned])
        self._module = GraphModule(module, graph)  # from which `get_attr` nodes take their values
        for node in list(_runs_alone(graph)):
            node.meta[ALONE] = True
            if control_flow.is_control_flow(node):
                control_flow.call_with_bodies(node, functools.partial(self._body, called_name(node)))
        in_place.restore_writes(graph)
        in_place.store_early(graph)
        # A fusion returns its input's own object for a view of the whole, and autograd needs two.
        end, root_of = graph.output_node(), aliases.roots(graph)
        for view in (
            x for x in end.all_input_nodes if root_of[x] is not x and not aliases.is_given(root_of[x])
        ):
            with graph.inserting_before(end):
                twin = graph.call_function(aten.detach.default, (view,))
            twin.meta.update({"val": traced(view), ALONE: True})
            end.replace_input_with(view, twin)
        return graph

    def _body(self, name: str, module: GraphModule) -> Boxed:
        body = SectionedGraph(module, f"{self._role}, in the body of {name}", **self._options)
        self.fallbacks += body.fallbacks
        self.fusions += body.fusions
        return body.boxed()

    def _fused(self, module: GraphModule, donated: list[int]) -> Boxed:
        fusion = CompiledGraph(module, self._role, donated=donated, **self._options)
        self.fallbacks += fusion.fallbacks
        self.fusions.append(fusion)
        return fusion.boxed()

    def _in_pytorch(self, module: GraphModule) -> Boxed:
        names, forward = list(filter(None, map(_fallback_name, module.graph.nodes))), module.forward
        self.fallbacks += names

        def run(inputs: list[Any]) -> Any:
            for name in names:
                count_fallback(name)
            return forward(*inputs)

        return run


def _fallback_name(node: Node) -> str | None:
    if node.target is LAUNCH_TRITON:
        return TRITON_FALLBACK
    is_operator = hasattr(node.target, "overloadpacket") and not in_place.is_allocation(node)
    return (
        name_of(node.target)
        if is_operator and not (_is_free(node) or called_name(node).startswith("sym_"))
        else None
    )


def _is_free(node: Node) -> bool:
    """Tells a node that launches no kernel and waits for none."""
    # The offset of `as_strided` is as traced, which only a fusion allows for.
    is_plain_view = in_place.is_view(node) and node.target is not aten.as_strided.default
    return is_plain_view or _follows_operands(node)


def _follows_operands(node: Node) -> bool:
    """Tells arithmetic and assertions on numbers. They come first, so that a fusion gets only valid sizes."""
    if node.target is aten.sym_storage_offset.default and ALONE not in node.meta:
        # A fusion gives the traced offset, which a tensor that was written in place may not have.
        return bool(node.args[0].op == "placeholder") or depends_on_data(traced(node))
    is_arithmetic = is_number(traced(node)) and (
        not hasattr(node.target, "namespace") or "sym_" in str(node.target)
    )
    return is_arithmetic or called_name(node) in _ASSERTIONS


def _sections(graph: Graph) -> list[tuple[list[Node], bool]]:
    """Gives the nodes of each section, and whether they become a fusion."""
    runs: list[list[Node]] = [[]]  # those of even number run alone
    number = dict.fromkeys(graph.find_nodes(op="placeholder"), 0)
    for node in graph.nodes:
        if node.op != "call_function":
            continue
        latest = max((number.get(x, 0) for x in node.all_input_nodes), default=0)
        if node.target is operator.getitem or (latest % 2 == 0 and _follows_operands(node)):
            number[node] = latest
        else:
            if (ALONE in node.meta) != (len(runs) % 2 == 1):
                runs.append([])
            number[node] = len(runs) - 1
        runs[number[node]].append(node)
    sections: list[tuple[list[Node], bool]] = []
    root_of = aliases.roots(graph)
    for k, nodes in filter(operator.itemgetter(1), enumerate(runs)):
        # Only a fusion can take a view of a result whose strides are not the traced ones.
        is_fused = k % 2 == 1 and not all(
            _is_free(x) and _has_traced_strides(root_of[x], number) for x in nodes
        )
        if sections and not (is_fused or sections[-1][1]):
            sections[-1][0].extend(nodes)
        else:
            sections.append((nodes, is_fused))
    return sections


def _has_traced_strides(root: Node, number: dict[Node, int]) -> bool:
    return aliases.is_given(root) or number[root] % 2 == 1 or in_place.is_allocation(root)
