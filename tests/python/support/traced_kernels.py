"""Runs a PyTorch function as generated kernels, and compares it with eager mode."""

import torch
from torch.utils._pytree import tree_leaves

from fusewright._torch.backend import Options, trace
from fusewright._torch.lowering.compiled import CompiledGraph


def plan_and_run(function, args, runs=True, target="tiny", **options):
    """Gives the plan and the results. Nothing may be left to PyTorch but matrix products."""
    plans = []

    def compiler(module):
        graph = CompiledGraph(module, target=target, **options)
        assert all("mm" in name or "mv" in name for name in graph.fallbacks)
        boxed = graph.boxed()

        def run(inputs):
            plans.append(graph.plan(inputs, target))
            return boxed(inputs) if runs else module(*inputs)

        run._boxed_call = True
        return run

    torch.compiler.reset()
    compiled = torch.compile(
        function, backend=lambda *graph: trace(*graph, compiler, Options()), fullgraph=True
    )
    results = compiled(*args)
    return plans[0], results


def check(function, *args, device, exact=True, **options):
    """Compares the results and the arguments afterwards, and gives the plan."""
    ours, theirs = ([on(x, device) for x in args] for _ in range(2))
    plan, results = plan_and_run(function, ours, **options)
    tolerance = {"rtol": 0, "atol": 0} if exact else {}
    torch.testing.assert_close(
        tree_leaves((results, ours)), tree_leaves((function(*theirs), theirs)), equal_nan=True, **tolerance
    )
    return plan


def on(x, device):
    """A copy with the same strides and offset."""
    memory = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage()).to(device, copy=True)
    return memory.as_strided(x.shape, x.stride(), x.storage_offset())


def whole(*shape, dtype=torch.float32, seed=0):
    """Small whole numbers, whose sums and products are exact in any order."""
    return torch.randint(-8, 9, shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def bytes_moved(plan):
    return sum(kernel.bytes_read + kernel.bytes_written for kernel in plan.kernels)
