"""The ranks of test_ranks.py: `ranks.py COUNT DEVICE STORE`. Each prints its counts."""

import copy
import datetime
import importlib
import json
import sys
from unittest import mock

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
from backend_support import beyond_libraries, compiled, counting
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)

import fusewright


class Block(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).tanh()


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = torch.nn.ModuleList([Block(16, 16), Block(16, 16)])

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


def network(device):
    torch.manual_seed(0)
    return Network().to(device)


def check_training(wrap, device, **settings):
    """Each rank's gradients must be those of one model that sees all ranks' batches."""
    whole = network(device)
    spread = wrap(copy.deepcopy(whole))
    twin = compiled(spread, **settings)
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.1) for model in (whole, spread)]
    before = fusewright.stats()["launches"]
    for _ in range(4):
        batches = torch.randn(dist.get_world_size(), 4, 16, device=device)
        whole(batches).square().mean().backward()
        twin(batches[dist.get_rank()].clone()).square().mean().backward()
        gradients = [getattr(p.grad, "full_tensor", p.grad.clone)() for p in spread.parameters()]
        torch.testing.assert_close(gradients, [p.grad for p in whole.parameters()])
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert fusewright.stats()["launches"] > before


def replicated(model):
    # Buckets this small make Dynamo cut the graph between the layers.
    return torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.001)


def sharded(model):
    mesh = init_device_mesh(next(model.parameters()).device.type, (dist.get_world_size(),))
    for part in (*model.blocks, model):
        fully_shard(part, mesh=mesh)
    return model


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = (
            torch.nn.LayerNorm(16),
            torch.nn.Linear(16, 32),
            torch.nn.Linear(32, 16),
        )

    def forward(self, x):
        return x + self.down(torch.nn.functional.gelu(self.up(self.norm(x))))


def check_tensor_parallel(device, splits_sequence):
    """Each rank has a part of the weights and, if it splits the sequence, a part of the positions."""
    torch.manual_seed(0)
    whole, mesh = Layer().to(device), init_device_mesh(device, (dist.get_world_size(),))
    plan = {"up": ColwiseParallel(), "down": RowwiseParallel()}
    if splits_sequence:
        plan = {
            "norm": SequenceParallel(),
            "up": ColwiseParallel(input_layouts=Shard(1)),
            "down": RowwiseParallel(output_layouts=Shard(1)),
        }
    spread = parallelize_module(copy.deepcopy(whole), mesh, plan)

    def own(x):
        return x.chunk(dist.get_world_size(), 1)[dist.get_rank()].contiguous() if splits_sequence else x

    x = torch.randn(3, 4, 16, device=device)
    with counting() as growth:
        got, expected = compiled(spread, fullgraph=True)(own(x)), whole(x)
        for y in (got, expected):
            y.square().sum().backward()
    torch.testing.assert_close(got, own(expected))
    gradients = [getattr(p.grad, "full_tensor", p.grad.clone)() for p in spread.parameters()]
    torch.testing.assert_close(gradients, [p.grad for p in whole.parameters()], rtol=1e-4, atol=1e-4)
    assert growth["launches"] and all("c10d" in name for name in beyond_libraries(growth["fallbacks"]))


def exchange(small, large):
    """The ranks use the results in opposite orders or not at all, and any order of the calls would run."""
    group = dist.group.WORLD
    first = collectives.all_reduce(small * 2, "sum", group)
    second = collectives.all_reduce(large * 2, "sum", group)
    third = collectives.broadcast((small * 2).t(), 0, group)
    fourth = collectives.all_gather_tensor(small * 2, 0, group)
    if dist.get_rank() == 0:
        return first * 2, second * 2, fourth * 2
    return fourth * 2, third * 2, second * 2, first * 2


def check_collectives(device, **settings):
    twin = compiled(exchange, fullgraph=True, **settings)
    for step in range(3):
        small = torch.arange(4.0, device=device).view(2, 2) + dist.get_rank() + step
        torch.testing.assert_close(twin(small, small * 100), exchange(small, small * 100))


def main(rank, count, device, store):
    dist.init_process_group(
        "nccl" if device == "cuda" else "gloo",
        f"file://{store}",
        rank=rank,
        world_size=count,
        timeout=datetime.timedelta(minutes=5),
    )
    for settings in ({}, {"mode": "reduce-overhead"}) if device == "cuda" else ({},):
        with mock.patch.object(dist, "_DEFAULT_FIRST_BUCKET_BYTES", 1024):
            check_training(replicated, device, **settings)
        check_training(sharded, device, **settings)
        check_collectives(device, **settings)
    for splits_sequence in (False, True):
        check_tensor_parallel(device, splits_sequence)
    # The last rank finds on disk what only the first has compiled.
    for turn in range(count):
        before = fusewright.stats()
        if turn == rank:
            compiled(lambda x: x.cos() - 7)(torch.ones(5, device=device))
            alone = {key: fusewright.stats()[key] - before[key] for key in ("compiled", "disk_hits")}
        dist.barrier()
    dist.destroy_process_group()
    sys.stdout.write(
        json.dumps({"rank": rank, "alone": alone, "replays": fusewright.stats()["replays"]}) + "\n"
    )


if __name__ == "__main__":
    count, device, store = int(sys.argv[1]), *sys.argv[2:]
    if count == 1:
        main(0, 1, device, store)
    else:  # forked, so that they share the imports, which take most of the time
        importlib.import_module("torch._inductor.pattern_matcher")
        torch.multiprocessing.start_processes(main, (count, device, store), count, start_method="fork")
