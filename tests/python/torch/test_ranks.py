"""Several ranks, and several GPUs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from backend_support import compiled


def run_ranks(count, device, folder):
    loopback = dict.fromkeys(["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], "lo")
    environment = os.environ | loopback | {"FUSEWRIGHT_CACHE_DIR": str(folder / "kernels")}
    if device == "cpu":  # Dynamo would start CUDA, which a forked rank cannot
        environment["CUDA_VISIBLE_DEVICES"] = ""
    command = [sys.executable, Path(__file__).with_name("ranks.py"), str(count), device, folder / "store"]
    lines = subprocess.check_output(command, env=environment, text=True).splitlines()
    return sorted((json.loads(line) for line in lines if line.startswith("{")), key=lambda row: row["rank"])


def test_two_gloo_ranks(simulator, tmp_path):
    first, second = run_ranks(2, simulator, tmp_path)
    assert first["alone"] == {"compiled": 1, "disk_hits": 0}
    assert second["alone"] == {"compiled": 0, "disk_hits": 1}


def test_an_argument_is_not_overwritten_under_a_collective(kernel_executor):
    pending = []

    @torch.library.custom_op("late_c10d::gather", mutates_args=())
    def gather(x: torch.Tensor) -> torch.Tensor:
        pending.append(x)
        return torch.empty_like(x)

    @torch.library.custom_op("late_c10d::wait_tensor", mutates_args=())
    def wait(x: torch.Tensor) -> torch.Tensor:
        return pending.pop().clone()  # reads as late as a collective may

    for operator in (gather, wait):
        operator.register_fake(torch.empty_like)

    def function(x, weight):
        update = weight @ weight
        gathered = wait(gather(x))
        x.copy_(update)
        return gathered @ weight

    x, weight = torch.ones(8, 8, device=kernel_executor), 2 * torch.eye(8, device=kernel_executor)
    assert compiled(function)(x, weight).unique().tolist() == [2]
    assert torch.equal(x, 2 * weight)


def test_one_nccl_rank_on_cuda(cuda, tmp_path):
    (only,) = run_ranks(1, cuda, tmp_path)
    assert only["alone"]["compiled"] == 1
    assert only["replays"] > 0


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_cuda_tensors_on_another_device_than_the_current(cuda, mode):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")

    def function(x):
        return (x.sin() @ x).softmax(-1)

    twin = compiled(function, mode=mode)
    for device in ["cuda:1", "cuda:0"] * 3:
        x = torch.randn(8, 8, device=device, requires_grad=True)
        results = [(y, torch.autograd.grad(y[0, 0], x)) for y in (twin(x), function(x))]
        torch.testing.assert_close(*results)
        assert torch.cuda.current_device() == 0
