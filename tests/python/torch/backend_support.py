"""Compares a compiled program with eager mode, in all that a caller can see."""

import contextlib
import itertools
from collections import Counter

import torch
from torch.utils._pytree import tree_leaves

import fusewright
from fusewright._torch.backend import compile_graph

LIBRARY_OPERATORS = ("aten.mm.", "aten.bmm.", "aten.addmm.", "aten.convolution", "aten._scaled_dot_product")


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend=compile_graph, **options)


@contextlib.contextmanager
def counting():
    """Gives a dictionary, which afterwards has the growth of each count."""
    before, growth = fusewright.stats(), {}
    # Past the limit, calls would silently run in eager mode.
    with torch._dynamo.config.patch(recompile_limit=64, fail_on_recompile_limit_hit=True):
        yield growth
    after = fusewright.stats()
    growth["fallbacks"] = dict(Counter(after["fallbacks"]) - Counter(before["fallbacks"]))
    growth["launches"] = after["launches"] - before["launches"]
    growth["kernels"] = sum(after[kind] - before[kind] for kind in ("compiled", "disk_hits"))


def whole(*shape):
    return torch.randint(-9, 10, shape).float()


def beyond_libraries(fallbacks):
    return [name for name in fallbacks if not name.startswith(LIBRARY_OPERATORS)]


def observe(function, args, seed):
    torch.manual_seed(seed)
    outputs = tree_leaves(function(*args))
    tensors = [arg for arg in args if torch.is_tensor(arg)]
    leaves, gradients = [tensor for tensor in tensors if tensor.requires_grad], ()
    if leaves:
        roots = [output for output in outputs if torch.is_tensor(output) and output.requires_grad]
        source = torch.Generator().manual_seed(5)
        weights = [torch.randint(1, 4, root.shape, generator=source).to(root) for root in roots]
        gradients = torch.autograd.grad(roots, leaves, weights)
    return {"outputs": outputs, "arguments": tensors, "gradients": list(gradients)}


def layout(seen):
    """The outputs' strides, and which outputs and arguments share a storage."""
    outputs = [x for x in seen["outputs"] if torch.is_tensor(x) and x.layout == torch.strided and x.numel()]
    strides = [
        [stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1] for x in outputs
    ]
    arguments = [x for x in seen["arguments"][:8] if x.layout == torch.strided and x.numel()]
    storages = [x.untyped_storage().data_ptr() for x in outputs + arguments]
    return strides, [a == b for a, b in itertools.combinations(storages, 2)]


def check(case, device, fallbacks=(), **options):
    """Runs a case, which gives a function and its calls, and expects just these operators to fall back."""
    torch.manual_seed(0)
    function, calls = case(device)
    torch.manual_seed(0)
    twin, twin_calls = case(device)
    twin = compiled(twin, **options)
    with counting() as growth:
        for args, twin_args in zip(calls, twin_calls, strict=True):
            got, expected = observe(twin, twin_args, 2), observe(function, args, 1)
            torch.testing.assert_close(got, expected, equal_nan=True)
            assert layout(got) == layout(expected)
    assert sorted(growth["fallbacks"]) == sorted(fallbacks), growth["fallbacks"]
    return growth


def check_calls(function, make_calls, device, fallbacks=(), **options):
    """As `check`, with calls whose tensors are made on the default device."""

    def case(device):
        with torch.device(device):
            return function, make_calls()

    return check(case, device, fallbacks, **options)
