"""Runs a program's script, and records all that its caller can see."""

import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

Backend = str | Callable[..., Any]
Key = tuple[str, str]  # a tensor at some moment, and one of its aspects


class Run:
    """One run, in eager mode if there is no backend. A script calls the methods after `execute`."""

    def __init__(self, device: str, backend: Backend | None = None) -> None:
        self.device, self.backend = device, backend
        self.model = torch.nn.Module()
        self.facts: dict[Key, object] = {}
        self.values: dict[Key, torch.Tensor] = {}
        self.error: Exception | None = None
        self._call = 0
        self._seen: dict[str, torch.Tensor] = {}
        self._leaves: dict[str, torch.Tensor] = {}
        self._is_recomputing = False

    def execute(self, script: str, **replacements: object) -> "Run":
        """Runs the script, with these in place of its global names."""
        namespace: dict[str, Any] = {}  # with a __name__, Dynamo would import that module
        exec(compile(script, "<program>", "exec"), namespace)
        namespace.update(replacements)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                namespace["scenario"](self)
            except Exception as error:
                # A checkpoint's hooks stay installed for as long as its frame holds them.
                traceback.clear_frames(error.__traceback__)
                self.error = error
        if self.device == "cuda":
            torch.cuda.synchronize()  # raises if the context is lost, when later runs would all fail alike
        if self.error is None:
            for label, tensor in self._seen.items():
                self._keep((f"{label} at the end", "values"), tensor)
        return self

    def compile(self, function: Callable[..., Any], dynamic: bool | None = None) -> Callable[..., Any]:
        if self.backend is None:
            return function
        torch.compiler.reset()
        return torch.compile(function, backend=self.backend, dynamic=dynamic)

    def tensor(
        self, seed: int, shape: Sequence[int], dtype: torch.dtype, requires_grad: bool = False
    ) -> torch.Tensor:
        """Gives multiples of 1/2 from -2 to 2, or what the type makes of them. Each call has its own."""
        source = torch.Generator().manual_seed(1000 * self._call + seed)
        tensor = torch.randint(-4, 5, shape, generator=source) / 2
        if dtype.is_complex:
            tensor = torch.complex(tensor, torch.randint(-4, 5, shape, generator=source) / 2)
        tensor = (tensor if dtype.is_signed else tensor.abs()).to(dtype).to(self.device)
        if requires_grad and not self._is_recomputing:
            self._leaves[f"b{seed}"] = tensor
        return tensor.requires_grad_(requires_grad)

    def see(self, **tensors: torch.Tensor) -> None:
        """Records these and the model's state, as the function has left them."""
        if self._is_recomputing:
            return
        for name, tensor in (tensors | self.model.state_dict(prefix="model.", keep_vars=True)).items():
            label = f"{name} of call {self._call}"
            self._keep((label, "values"), tensor)
            self.facts[label, "type"] = (tensor.dtype, tensor.device, tuple(tensor.shape))
            self.facts[label, "requires_grad"] = tensor.requires_grad
            self.facts[label, "strides"] = [
                stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1
            ]
            self.facts[label, "sharing"] = {
                other: tensor.data_ptr() - earlier.data_ptr()
                for other, earlier in self._seen.items()
                if earlier.untyped_storage().data_ptr() == tensor.untyped_storage().data_ptr()
            }
            self._seen[label] = tensor

    def backward(self, roots: Sequence[torch.Tensor]) -> None:
        """Ends a call with the backward pass, if anything needs one."""
        live = {k: root for k, root in enumerate(roots) if root.requires_grad}
        weights = [self.tensor(500 + k, root.shape, root.dtype) + 0.25 for k, root in live.items()]
        self._is_recomputing = True
        if live:
            torch.autograd.backward(list(live.values()), weights)
        self._is_recomputing = False
        self.observe_gradients()
        self._leaves.clear()
        self._call += 1

    def observe_gradients(self) -> None:
        """Takes a missing gradient for zeros, which is what tracing may give for it."""
        for name, leaf in (self._leaves | dict(self.model.named_parameters("model"))).items():
            gradient = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
            self._keep((f"{name} of call {self._call}", "gradient"), gradient)

    def _keep(self, key: Key, tensor: torch.Tensor) -> None:
        copy = tensor.detach().to("cpu", copy=True)
        self.values[key] = torch.view_as_real(copy.resolve_conj()) if copy.is_complex() else copy


def unspoiled(script: str, device: str) -> Run:
    """Runs in eager mode with no checkpoint, and with a private copy of each tensor that autograd saves."""

    def call(function: Callable[..., Any], *arguments: Any, use_reentrant: bool) -> Any:
        return function(*arguments)

    with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.detach().clone(), lambda saved: saved):
        return Run(device).execute(script, checkpoint=call)


def reads_changed_memory(script: str, device: str) -> bool:
    """Tells whether eager mode's backward pass reads a tensor that has changed since autograd saved it."""
    changes = []

    def unpack(packed: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        changes.append(not torch.equal(*packed))
        return packed[0]

    def call(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        # A checkpoint around the caller's step would hide what the function saves.
        is_step = function.__name__ == "step"
        return function(*arguments) if is_step else checkpoint(function, *arguments, **options)

    with torch.autograd.graph.saved_tensors_hooks(lambda x: (x.detach(), x.detach().clone()), unpack):
        Run(device).execute(script, checkpoint=call)
    return any(changes)
