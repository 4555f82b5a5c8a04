"""Declares a graph's inputs, and decides which tensors kernels can reach."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils.checkpoint import CheckpointPolicy

from ..._core import DType, Fusion, Value
from ..nodes import traced
from ..private import expression_of, is_ragged_size
from .context import CORE_DTYPES, ENCODED_DTYPES
from .registry import TRANSLATIONS, translations_for
from .symbols import SYMBOLIC, Symbols, is_number, is_symbolic

aten = torch.ops.aten
# Makes a further input of the executor from the graph's own.
Extra = Callable[[list[Any]], object]

_NUMBER_TYPES = {torch.SymInt: DType.int64, torch.SymFloat: DType.float64, torch.SymBool: DType.bool}
_READ_AS_MEMORY = (aten.copy_.default, aten.as_strided.default, aten.as_strided_scatter.default)


def home_device(graph: Graph) -> torch.device:
    """Gives the device that kernels run on: the graph's first GPU, or else the CPU."""
    values = (traced(node) for node in graph.nodes)
    devices = (value.device for value in values if isinstance(value, torch.Tensor))
    return next((device for device in devices if device.type == "cuda"), torch.device("cpu"))


def recompute_host_scalars(graph: Graph) -> None:
    """Has the backward pass take Python floats as they came, since saving a result would need a call."""
    scalars: set[Node] = set()
    for node in graph.nodes:
        meta = traced(node)
        if not is_plain(meta) or meta.ndim > 0 or meta.device.type != "cpu" or meta.requires_grad:
            continue
        if node.op == "placeholder" and meta.dtype == torch.float64:
            if not any(user.target is aten.copy_.default for user in node.users):
                scalars.add(node)
        elif (
            node.target in TRANSLATIONS
            and node.all_input_nodes
            and all(source in scalars or is_number(traced(source)) for source in node.all_input_nodes)
        ):
            scalars.add(node)
            node.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE
            node.meta.setdefault("ac_graph_id", 0)


def is_reachable(meta: Any) -> bool:
    """Tells whether this is a tensor of a layout and dtype that a fusion takes."""
    return isinstance(meta, torch.Tensor) and meta.layout == torch.strided and meta.dtype in CORE_DTYPES


def is_plain(meta: Any) -> bool:
    """Tells whether it also has a type that every translation takes."""
    return is_reachable(meta) and meta.dtype not in ENCODED_DTYPES


def starts_collective(target: Any) -> bool:
    """Tells an operator that goes on reading and writing until its `wait_tensor`."""
    return "c10d" in getattr(target, "namespace", "") and "wait_tensor" not in target.name()


def is_library_state(node: Node) -> bool:
    """Tells tensors that only libraries read: small integer or encoded ones, and a collective's.

    Tracing misjudges the device and size of some, such as attention's seed, so they travel unchecked. A copy
    of a collective's result into its traced layout must wait until the result is there.
    """
    meta = traced(node)
    maker: Any = node.args[0].target if node.target is operator.getitem else node.target  # type: ignore[union-attr]
    if starts_collective(maker):
        return True
    if meta.dtype not in ENCODED_DTYPES and (
        meta.ndim > 1 or meta.dtype.is_floating_point or is_symbolic(meta)
    ):
        return False
    return not any(
        user.target in translations_for(user) or user.target in _READ_AS_MEMORY for user in node.users
    )


def _may_be_token(node: Node) -> bool:
    """Operators with effects are ordered by a token, which is traced as an empty tensor and given as None."""
    meta = traced(node)
    is_passed_on = not any(hasattr(user.target, "overloadpacket") for user in node.users)
    return is_passed_on and not is_symbolic(meta) and meta.shape == (0,)


def _is_left_to_pytorch(node: Node) -> bool:
    """Tells an input that kernels do not read. They would get a lazy view's copy, which cannot be updated."""
    meta = traced(node)
    updates = [x.args[1] for x in node.users if x.target is aten.copy_.default and x.args[0] is node]
    return bool(meta.is_conj() or any(meta.is_neg() or traced(update).is_conj() for update in updates))


def of_unknown_size(graph: Graph) -> set[Node]:
    """Tracing gives `_unique`, which index_fill's gradient calls, one element whatever the data."""
    found = set(graph.find_nodes(op="call_function", target=aten._unique.default))
    for node in graph.nodes if found else ():
        if getattr(traced(node), "ndim", None) != 0 and found.intersection(node.all_input_nodes):
            found.add(node)
    return found


def uploaded_literals(graph: Graph, device: torch.device) -> dict[Node, Node]:
    """Maps each copy of a literal to the device, as in `x[:, [0, 2]]`, to the attribute that has it."""
    found: dict[Node, Node] = {}
    for literal in graph.find_nodes(op="call_function", target=aten.lift_fresh_copy.default):
        source, meta = literal.args[0], traced(literal)
        if source.op != "get_attr" or not is_plain(meta) or meta.device == device or meta.ndim == 0:
            continue
        for user in literal.users:
            copy = traced(user)
            if user.target is aten._to_copy.default and is_plain(copy) and copy.device == device:
                found[user] = source
    return found


class Inputs:
    """The executor's inputs: the graph's placeholders, then the extras."""

    def __init__(self, fusion: Fusion, symbols: Symbols, device: torch.device) -> None:
        self.extras: list[Extra] = []
        self.has_tensor = False
        self._fusion = fusion
        self._symbols = symbols
        self._device = device
        self._fetchers: dict[Node, Extra] = {}
        self._rows: dict[tuple[Node, bool], Value] = {}

    def placeholder(self, node: Node, *, as_object: bool) -> Value:
        """Declares the next input. Placeholders come before all extras."""
        self._fetchers[node] = operator.itemgetter(len(self._fetchers))
        meta: Any = traced(node)
        if isinstance(meta, SYMBOLIC) and not is_ragged_size(meta) and expression_of(meta).free_symbols:
            number = self._fusion.number_input(_NUMBER_TYPES[type(meta)])
            self._symbols.define(meta, number)
            return number
        if as_object or not is_reachable(meta) or (not is_symbolic(meta) and not node.users):
            return self._fusion.object_input()
        is_object = is_library_state(node) or _may_be_token(node) or _is_left_to_pytorch(node)
        return self._fusion.object_input() if is_object else self._tensor(meta)

    def constant(self, node: Node, constant: object) -> Value:
        """Declares an attribute of the graph."""
        self._fetchers[node] = lambda _: constant
        self.extras.append(self._fetchers[node])
        return self._tensor(constant) if is_plain(constant) else self._fusion.object_input()

    def uploaded(self, node: Node, literal: torch.Tensor) -> Value:
        """Declares a literal's copy on the device, which the first call makes and later ones reuse."""
        device, meta = self._device, traced(node)
        dtype = meta.dtype
        upload = functools.cache(lambda: literal.to(device, dtype))
        self.extras.append(lambda _: upload())
        return self._tensor(meta)

    def storage(self, node: Node, dtype: DType, *, whole: bool) -> Value:
        """Declares an input's `storage_row`."""
        if (node, whole) not in self._rows:
            fetch = self._fetchers[node]
            self.extras.append(lambda inputs: storage_row(fetch(inputs), whole))
            self._rows[node, whole] = self._fusion.tensor_input(dtype, [-1])
        return self._rows[node, whole]

    def _tensor(self, meta: Any) -> Value:
        dtype = CORE_DTYPES[meta.dtype]
        if meta.device != self._device:
            is_host_scalar = meta.device.type == "cpu" and meta.ndim == 0 and is_plain(meta)
            return self._fusion.host_tensor_input(dtype) if is_host_scalar else self._fusion.object_input()
        self.has_tensor = True
        value = self._fusion.tensor_input(dtype, [size if type(size) is int else -1 for size in meta.shape])
        for axis, size in enumerate(meta.shape):
            if type(size) is not int:
                self._symbols.define(size, self._fusion.size(value, axis))
        return value


def storage_row(tensor: Any, whole: bool) -> Any:
    """Gives a tensor's storage as one row: all of it, or from the tensor's first element on."""
    start = 0 if whole else tensor.storage_offset()
    count = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.detach().as_strided((max(count - start, 0),), (1,), start)
