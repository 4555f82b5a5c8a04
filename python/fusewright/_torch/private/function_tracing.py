"""Compiles a Python function of tensors without Dynamo, for `fuse`. Its fake inputs need private names."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch._dynamo.source import LocalSource
from torch._functorch import aot_autograd
from torch._guards import TracingContext, tracing
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensorMode
from torch.fx import Graph, GraphModule
from torch.fx.experimental import symbolic_shapes as symbolic
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from ..._arrays.torch import in_forward_mode
from ..._core import Plan
from .. import backend, stage
from ..guards import Mistraced
from ..options import Options
from . import replacing, symbols_in
from .aot_cache import caching
from .aot_tracing import STAGE, UPDATES, tracing_alone
from .dynamo_guards import library_switches

# The variable that tells whether forward-mode differentiation is on.
FORWARD_LEVEL = (vars(torch.autograd.forward_ad), "_current_level")
_are_transforms_active = torch._C._are_functorch_transforms_active


def is_transforming() -> bool:
    """Tells whether tensors may carry tangents, or a batch that their shapes do not show."""
    return _are_transforms_active() or in_forward_mode()


def has_global_hooks() -> bool:
    """Tells whether a mode or a hook on all modules is set, whose code runs within PyTorch's calls."""
    modes = [*_get_current_dispatch_mode_stack(), *torch.overrides._get_current_function_mode_stack()]
    hooks = (x for name, x in vars(torch.nn.modules.module).items() if name.startswith("_global_"))
    has_hook = any(x for x in hooks if isinstance(x, dict))
    return has_hook or any(not type(mode).__module__.startswith("torch.") for mode in modes)


def depends_on_values(error: Exception) -> bool:
    """Tells the errors by which tracing says that it would need a tensor's values."""
    return isinstance(error, DataDependentOutputException | symbolic.GuardOnDataDependentSymNode)


def version_of(tensor: torch.Tensor) -> int | None:
    """Gives the count of updates that autograd has seen. An inference tensor has none."""
    return None if tensor.is_inference() else tensor._version


def preserving_versions(tensors: Iterable[torch.Tensor]) -> AbstractContextManager[None]:
    """Sets their versions back when the block ends."""
    counted = tuple(x for x in tensors if not x.is_inference())
    return torch.autograd.grad_mode._unsafe_preserve_version_counter(counted)


def keeping_versions(positions: list[int], execute: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Gives `execute`, but autograd does not see its updates of these inputs."""

    def run(inputs: Any) -> Any:
        with preserving_versions(inputs[k] for k in positions):
            return execute(inputs)

    return run


class Compiled:
    """A function whose inputs are tensors and Python floats."""

    def __init__(self, wrapped: Callable[..., Any], made: dict[str, stage.Pass], examples: list[Any]) -> None:
        self._first = first = made.get("inference") or made["forward"]
        self.written = first.updates.positions
        self.has_backward = "forward" in made
        self.fits: Callable[[list[Any]], bool] | None = None  # for symbolic sizes
        # Whether the switches are as they were: gradients, autocast, the default type and the like.
        self.holds: Callable[[], bool] = torch._C._dynamo.guards.GlobalStateGuard().check
        if first.calls_pytorch:
            holds, switches = self.holds, library_switches()
            self.holds = lambda: holds() and library_switches() == switches
        direct = first.unwrapped(len(examples)) if set(made) == {"inference"} else None
        self.run = run = direct or wrapped
        # Only the executor takes a float as it is, and only for a host tensor beside tensors on a GPU.
        takes_floats = (
            direct and not first.calls_pytorch and any(getattr(x, "is_cuda", False) for x in examples)
        )
        self.bare = first._graph.bare() if direct and hasattr(first._graph, "bare") else None
        if not takes_floats and not all(map(torch.is_tensor, examples)):
            self.bare = None
            self.run = lambda *inputs: run(*map(_as_tensor, inputs))

    def plan(self, inputs: Sequence[Any], target: str | None) -> Plan:
        """Gives the kernels of the inference or the forward pass."""
        if not hasattr(self._first._graph, "plan"):
            raise TypeError("plan: this function runs as several fusions, which `fusewright explain` shows")
        return self._first._graph.plan(list(map(_as_tensor, inputs)), target)

    def name_inputs(self, names: list[str]) -> None:
        """Sets what reports and exports call them."""
        if hasattr(self._first._graph, "_executor"):
            self._first._graph._executor.input_names = names


def _as_tensor(value: Any) -> Any:
    return value if torch.is_tensor(value) else torch.scalar_tensor(value, dtype=torch.float64, device="cpu")


def place_of(tensor: torch.Tensor) -> torch.device:
    """A tensor without memory is planned for as if it were on a GPU."""
    return torch.device("cuda", 0) if tensor.is_meta else tensor.device


class _WithHistory(torch.autograd.Function):
    """Gives a tensor of the very same strides that is no leaf."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
        return x.new_empty_strided(x.shape, x.stride())


def _fake(mode: FakeTensorMode, example: torch.Tensor, varying: list[bool], name: str) -> Any:
    """Gives a tensor with memory of its own, whatever the example shares."""
    alone = torch.empty_strided(example.shape, example.stride(), dtype=example.dtype, device="meta")
    if example.requires_grad:
        alone.requires_grad_()
        if not example.is_leaf:  # only such a tensor may be updated
            with torch.enable_grad():
                alone = _WithHistory.apply(alone)  # type: ignore[no-untyped-call,unused-ignore]
    sizes = [symbolic.DimDynamic.DUCK if varies else symbolic.DimDynamic.STATIC for varies in varying]
    context: Any = symbolic.StatelessSymbolicContext(dynamic_sizes=sizes)
    fake = mode.from_tensor(alone, source=LocalSource(name), symbolic_context=context)
    fake.fake_device = place_of(example)
    return fake


def _has_free_stride(x: torch.Tensor) -> bool:
    """Only Dynamo passes such a stride to a graph. `fuse` then traces again, with fixed sizes."""
    return not set(symbols_in(x.stride())) <= set(symbols_in(tuple(x.shape)))


def _count_draws(graph: Graph) -> int:
    """Attention counts as random even without dropout, and may be rewritten."""
    seeded = [
        node for node in graph.nodes if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    ]
    return sum("attention" not in str(node.target) for node in seeded)


def _are_scattered_bins(operators: set[Any], graph: Graph) -> bool:
    """A `bincount` that has become a scatter checks the conditions on its size itself."""
    bincount = torch.ops.aten.bincount.default
    return operators == {bincount} and not graph.find_nodes(op="call_function", target=bincount)


def _leaving_generators() -> AbstractContextManager[None]:
    """Tracing draws no number. AOTAutograd would still set the generators back, and undo others' draws."""
    name = "preserve_rng_state"
    return replacing(aot_autograd, name, nullcontext) if hasattr(aot_autograd, name) else nullcontext()


@tracing_alone(timeout=120)  # the other thread may itself be waiting to trace a fused function
def compile_function(
    function: Callable[..., list[torch.Tensor]],
    examples: list[Any],
    varying: list[list[bool]],
    options: Options,
) -> Compiled:
    """`varying` tells, for each input, which of its sizes are to be symbolic."""
    sizes = symbolic.ShapeEnv(allow_scalar_outputs=False, allow_dynamic_output_shape_ops=True)
    mode = FakeTensorMode(shape_env=sizes)
    tensors = list(map(_as_tensor, examples))
    fakes = [_fake(mode, x, axes, f"t{k}") for k, (x, axes) in enumerate(zip(tensors, varying, strict=True))]
    graph = Graph()
    inputs = tuple(graph.placeholder(f"t{k}") for k in range(len(fakes)))
    draws = [0]
    sized_by_data: set[Any] = set()  # the operators whose results have such sizes

    def run(*given: torch.Tensor) -> list[torch.Tensor]:
        results = function(*given)
        if recorder := get_proxy_mode():
            draws[0] = _count_draws(recorder.tracer.graph)
            sized_by_data.update(
                x.target for x in recorder.tracer.graph.nodes if x.meta.get("unbacked_bindings")
            )
        return results

    def compile_pass(each: GraphModule) -> stage.Pass:
        if each.meta[STAGE] != "backward" and _count_draws(each.graph) < draws[0]:
            raise Mistraced("function with random numbers that no result needs")  # later ones would shift
        has_conditions = any(sizes.deferred_runtime_asserts.values())  # only Dynamo puts those in a graph
        if has_conditions and not _are_scattered_bins(sized_by_data, each.graph):
            raise Mistraced("function that has a condition on a size that depends on data")
        if each.meta[STAGE] != "backward" and any(
            _has_free_stride(fakes[k]) for k in each.meta[UPDATES].positions
        ):
            raise NotImplementedError("an updated tensor has a stride that its sizes do not give")
        return stage.Pass(each, options)

    graph.output(graph.call_function(run, inputs))
    module = GraphModule(torch.nn.Module(), graph)
    with tracing(TracingContext(mode)), caching(None), _leaving_generators(), stage.collecting() as made:
        wrapped = backend.trace(module, fakes, compile_pass, options)
    module.graph = Graph()  # the function holds this call's arguments
    compiled = Compiled(wrapped, made, examples)
    if any(map(any, varying)):
        guards = sizes.produce_guards_expression(fakes, ignore_static=False) or "True"
        compiled.fits = lambda given: bool(sizes.evaluate_guards_expression(guards, given))
    return compiled
