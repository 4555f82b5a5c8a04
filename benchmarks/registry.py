"""The list of workloads, and the random tensors that they are built from."""

from collections.abc import Callable
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Workload:
    """A PyTorch function at one shape."""

    family: str
    builder: Callable[..., tuple]
    shape: tuple[int, ...]

    @property
    def name(self) -> str:
        return f"{self.builder.__name__}:{'x'.join(map(str, self.shape))}"

    def build(self, device: str) -> tuple:
        """Gives (fn, args), and for a random fn also reference(outputs, *args)."""
        torch.manual_seed(0)
        with torch.device(device):
            return self.builder(*self.shape)


WORKLOADS: list[Workload] = []


def workload(family: str, *shapes: tuple[int, ...]) -> Callable:
    def register(builder: Callable) -> Callable:
        WORKLOADS.extend(Workload(family, builder, shape) for shape in shapes)
        return builder

    return register


def randn(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype)


def fp32(*shape: int) -> torch.Tensor:
    return randn(*shape, dtype=torch.float32)


def tokens(limit: int, *shape: int) -> torch.Tensor:
    return torch.randint(limit, shape)
