"""Checks the torch.compile backend against eager mode on PyTorch's OpInfo samples, forward and gradient."""

import contextlib
import copy
import functools
import random
import warnings
from collections import Counter
from dataclasses import dataclass, field

import torch
from torch._dynamo.backends.debugging import aot_eager
from torch.fx._lazy_graph_module import _use_lazy_graph_module
from torch.testing._comparison import default_tolerances
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import fusewright
from fusewright._torch.backend import compile_graph

DTYPES = ("float32", "bfloat16", "int64", "bool")
# Samples in one graph. Tracing has a large fixed cost.
BATCH = 8
# Their results have no defined values.
UNINITIALISED = ("empty", "new_empty", "resize_")
# Past the first two, their results are a generator's state, which is left unset without dropout.
WITH_UNSET_STATE = ("_flash_attention_forward", "_efficient_attention_forward")
SORTS = {"sort", "argsort", "msort", "topk", "kthvalue"}
# On a GPU, eager mode gives any value for an integer divisor of 0; on the CPU it raises.
INTEGER_DIVISIONS = {"div", "floor_divide", "fmod", "remainder"}


@functools.cache
def operators():
    from torch.testing._internal.common_methods_invocations import op_db

    return {op.full_name: op for op in op_db}


@dataclass
class Outcome:
    """What became of one operator's samples in one dtype."""

    right: int = 0
    with_gradient: int = 0
    # PyTorch cannot trace these as one graph with any backend.
    untraced: int = 0
    fallbacks: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


class NoticesChance(TorchDispatchMode):
    """Sees whether eager mode's result is random or undefined."""

    seen = False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if torch.Tag.nondeterministic_seeded in operator.tags:
            given = dict(zip((a.name for a in operator._schema.arguments), args, strict=False)) | (
                kwargs or {}
            )
            self.seen |= "attention" not in str(operator) or given.get("dropout_p", 0) > 0
        result = operator(*args, **(kwargs or {}))
        if operator.overloadpacket.__name__ in INTEGER_DIVISIONS and isinstance(result, torch.Tensor):
            is_integer = not (result.is_floating_point() or result.is_complex())
            self.seen |= is_integer and bool(torch.as_tensor(args[1] == 0).any())
        return result


class StableSorts(TorchDispatchMode):
    """Eager mode leaves the order of equal values open. This makes it that of its stable sort, as ours is."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        name = operator.overloadpacket.__name__
        if name not in ("sort", "topk", "kthvalue") or args[0].ndim == 0:
            return result
        schema = operator._schema.arguments
        given = {a.name: a.default_value for a in schema} | dict(
            zip((a.name for a in schema), args, strict=False)
        )
        given |= kwargs or {}
        axis, descending = given["dim"], given.get("descending", given.get("largest", False))
        start, count = (given["k"] - 1, 1) if name == "kthvalue" else (0, result[0].shape[axis])
        ordered = args[0].sort(stable=True, dim=axis, descending=descending)
        for part, whole in zip(result, ordered, strict=True):
            part.copy_(whole.narrow(axis, start, count).reshape(part.shape))
        return result


class Case:
    """One sample, as a function from tensors to tensors."""

    def __init__(self, op, sample):
        self.op, self.keywords = op, sample.kwargs
        self.summary = " ".join(sample.summary().split())[:240]
        self.leaves, self.structure = tree_flatten(((sample.input, *sample.args), sample.kwargs), is_size)
        self.tensors = [leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor)]

    def __call__(self, *tensors, precise=False):
        given = iter(tensors)
        leaves = [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in self.leaves]
        if precise:
            leaves = [
                torch.float64 if getattr(leaf, "is_floating_point", None) is True else leaf for leaf in leaves
            ]
        args, kwargs = tree_unflatten(leaves, self.structure)
        return [leaf for leaf in tree_leaves(self.op.op(*args, **kwargs)) if isinstance(leaf, torch.Tensor)]

    def inputs(self, precise=False):
        """Gives copies with the same strides and offsets or, if precise, in float64."""
        copies = [copy.deepcopy(tensor.detach()) for tensor in self.tensors]
        if precise:
            copies = [in_float64(tensor) if tensor.is_floating_point() else tensor for tensor in copies]
        return [new.requires_grad_(old.requires_grad) for new, old in zip(copies, self.tensors, strict=True)]

    def eager(self, precise=False):
        inputs = self.inputs(precise)
        with StableSorts() if self.op.name in SORTS else contextlib.nullcontext():
            outputs = self(*inputs, precise=precise)
        return observed([inputs], [outputs])[0]


def is_size(value):
    return isinstance(value, torch.Size)


def in_float64(tensor):
    storage = tensor.new_empty(0).set_(tensor.untyped_storage()).double()
    return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).detach()


def cotangent(output):
    """Gives values that every floating type holds exactly."""
    numbers = torch.randint(-32, 33, output.shape, generator=torch.Generator().manual_seed(0))
    return (numbers / 16).to(output.device, output.dtype)


def observed(inputs, outputs):
    """Names each case's outputs, its inputs after the call, and their gradients."""
    roots = [tensor for tensor in tree_leaves(outputs) if tensor.requires_grad]
    torch.autograd.backward(roots, [cotangent(root) for root in roots])
    results = []
    for given, returned in zip(inputs, outputs, strict=True):
        named = {f"output {k}": tensor.detach() for k, tensor in enumerate(returned)}
        for k, tensor in enumerate(given):
            named[f"input {k}"] = tensor.detach()
            if tensor.requires_grad:
                named[f"gradient {k}"] = torch.zeros_like(tensor) if tensor.grad is None else tensor.grad
        results.append(named)
    return results


def run_compiled(cases, backend, dynamic):
    inputs = [case.inputs() for case in cases]
    counts = []

    def program(*tensors):
        given = iter(tensors)
        results = [case(*(next(given) for _ in case.tensors)) for case in cases]
        counts[:] = map(len, results)
        return tuple(tree_leaves(results))

    # The graph that Dynamo would make of one call that it does not look into.
    flat, graph = tree_leaves(inputs), torch.fx.Graph()
    call = graph.call_function(program, tuple(graph.placeholder(f"x{k}") for k in range(len(flat))))
    graph.output(call)
    for node, tensor in zip(graph.find_nodes(op="placeholder"), flat, strict=True):
        node.meta["example_value"] = tensor
    module = torch.fx.GraphModule({}, graph)
    if dynamic:
        torch.compiler.reset()
        torch.compiler.allow_in_graph(program)
        compiled = torch.compile(lambda *xs: program(*xs), backend=backend, dynamic=True, fullgraph=True)
    else:
        with _use_lazy_graph_module(True):  # as under Dynamo; or each pass would write and compile Python
            compiled = backend(module, flat)
    outputs = iter(compiled(*flat))
    return observed(inputs, [[next(outputs) for _ in range(count)] for count in counts])


def difference(actual, expected, exact):
    """Describes how a tensor is wrong, if it is. `exact` gives it as eager mode computes it in float64.

    An element is right within PyTorch's tolerance for its dtype: of eager mode's value, or else of the
    float64 value, to which twice eager mode's own largest error is added.
    """
    if (actual.shape, actual.dtype, actual.device) != (expected.shape, expected.dtype, expected.device):
        return f"is {actual.dtype} {list(actual.shape)}, not {expected.dtype} {list(expected.shape)}"
    rtol, atol = default_tolerances(expected)
    actual, expected = actual.to_dense().cpu(), expected.to_dense().cpu()
    if expected.is_floating_point() or expected.is_complex():
        wide = torch.complex128 if expected.is_complex() else torch.float64
        actual, expected = actual.to(wide), expected.to(wide)
        wrong = ~torch.isclose(actual, expected, rtol, atol, equal_nan=True)
        if wrong.any() and (truth := exact()) is not None and truth.shape == expected.shape:
            truth = truth.to_dense().cpu().to(wide)
            slack = 2 * (expected - truth).abs().nan_to_num(0, 0).max().item()
            wrong &= ~torch.isclose(actual, truth, rtol, atol + slack, equal_nan=True)
    else:
        wrong = actual != expected
    if not wrong.any():
        return None
    example = f"{actual[wrong][0].item()} for {expected[wrong][0].item()}"
    return f"has {wrong.sum()} of {wrong.numel()} wrong, as {example}"


def is_undefined(op, name):
    if op.name.endswith(WITH_UNSET_STATE):
        return name in ("output 2", "output 3")
    return op.name.startswith(UNINITIALISED) and name.startswith("output")


def defined_part(case, name, tensor):
    """PyTorch's attention leaves unset the gradients of keys and values that lie past the last sequence."""
    ends = case.keywords.get("cu_seqlens_k")
    return tensor[:, : ends[-1]] if ends is not None and name in ("gradient 1", "gradient 2") else tensor


def first_difference(case, actual, expected):
    @functools.cache
    def exact():
        try:
            return case.eager(precise=True)
        except RuntimeError:  # the operator takes no float64
            return {}

    if actual.keys() != expected.keys():
        return f"gives {list(actual)}, not {list(expected)}"
    for name, tensor in expected.items():
        if is_undefined(case.op, name):
            if (actual[name].shape, actual[name].dtype) != (tensor.shape, tensor.dtype):
                return f"{name} has the wrong shape or dtype"
            continue
        pair = (defined_part(case, name, each) for each in (actual[name], tensor))
        if found := difference(*pair, lambda name=name: exact().get(name)):
            return f"{name} {found}"
    return None


def is_traceable(case, dynamic):
    try:
        run_compiled([case], aot_eager, dynamic)
    except Exception:
        return False
    return True


def check_batch(batch, outcome, dynamic):
    """Takes pairs of a case and what eager mode gave for it."""
    before = Counter(fusewright.stats()["fallbacks"])
    try:
        results = run_compiled([case for case, _ in batch], compile_graph, dynamic)
    except Exception as error:
        case = batch[0][0]
        if len(batch) > 1:
            known = outcome.untraced + len(outcome.failures)
            for single in batch:
                check_batch([single], outcome, dynamic)
            if outcome.untraced + len(outcome.failures) == known:
                outcome.failures.append(f"only in one graph with other samples: {error!r:.400}")
        elif "CUDA error" in str(error) or is_traceable(case, dynamic):
            outcome.failures.append(f"{error!r:.400}; {case.summary}")
        else:
            outcome.untraced += 1
        return
    outcome.fallbacks = sorted({*outcome.fallbacks, *(Counter(fusewright.stats()["fallbacks"]) - before)})
    for (case, expected), actual in zip(batch, results, strict=True):
        if found := first_difference(case, actual, expected):
            outcome.failures.append(f"{found}; {case.summary}")
        else:
            outcome.right += 1
            outcome.with_gradient += any(name.startswith("gradient") for name in expected)


def leaves_device(case, device):
    """Some samples move a tensor between the CPU and a GPU, but only on a machine that has one."""
    named = [str(leaf) for leaf in case.leaves if isinstance(leaf, str | torch.device)]
    return any(name.startswith(("cpu", "cuda")) and not name.startswith(device) for name in named)


def usable_cases(op, dtype, device, limit, seed):
    """Gives up to `limit` samples, with eager mode's results. Random and sparse ones are left out."""
    torch.manual_seed(seed)
    wants_gradient = (
        op.supports_autograd and dtype.is_floating_point and dtype in op.supported_backward_dtypes(device)
    )
    samples = list(op.sample_inputs(device, dtype, requires_grad=wants_gradient))
    random.Random(seed).shuffle(samples)
    found = []
    for sample in samples:
        if len(found) == limit:
            break
        case = Case(op, sample)
        if any(tensor.layout != torch.strided for tensor in case.tensors) or leaves_device(case, device):
            continue
        try:
            inputs = case.inputs()
            with NoticesChance() as chance:
                case(*inputs)
            expected = case.eager()
        except Exception:  # eager mode refuses the sample
            continue
        if not chance.seen and "output 0" in expected:
            found.append((case, expected))
    return found


def check(name, dtype_name, device="cpu", limit=None, seed=0, dynamic=False, on_batch=lambda: None):
    """Gives the outcome of one operator in one dtype, or None if it has no samples in it."""
    op, dtype = operators()[name], getattr(torch, dtype_name)
    if dtype not in op.supported_dtypes(device):
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases, outcome = usable_cases(op, dtype, device, limit, seed), Outcome()
        for first in range(0, len(cases), BATCH):
            on_batch()
            check_batch(cases[first : first + BATCH], outcome, dynamic)
    return outcome if cases else None
