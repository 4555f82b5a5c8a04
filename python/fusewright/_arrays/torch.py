"""PyTorch tensors. This module is imported only after the user has imported torch."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch

from .._core import DType
from .base import DTYPES, HOST, ArrayLibrary, Layout, Shape, dtype_named, element_range

_TORCH_DTYPES: dict[DType, torch.dtype] = {dtype: getattr(torch, name) for name, dtype in DTYPES.items()}
_SPACE_BYTES = 1 << 46  # between the made-up addresses of two storages


def in_forward_mode() -> bool:
    """Whether tensors may carry tangents, as under `torch.func.jvp`. Dynamo can trace this."""
    return torch.autograd.forward_ad._current_level >= 0


def _layout(tensor: torch.Tensor, label: str, address: int, device: int) -> Layout:
    dtype = dtype_named(str(tensor.dtype).removeprefix("torch."), label)
    sizes, strides = tuple(map(int, tensor.shape)), tuple(map(int, tensor.stride()))
    return Layout(tensor, address, dtype, sizes, strides, device, True)


def _check_strided(tensor: torch.Tensor, label: str) -> None:
    if tensor.layout != torch.strided or tensor.is_nested:
        kind = "a nested one" if tensor.is_nested else f"of layout {tensor.layout}"
        raise TypeError(f"{label} must be a dense tensor, but is {kind}")


def _address(tensor: torch.Tensor, label: str) -> int:
    problem = f"{label} must have memory of its own, but this {type(tensor).__name__} has none"
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(problem)
    try:
        address = tensor.data_ptr()
    except RuntimeError as error:  # as inside vmap
        raise TypeError(problem) from error
    if address == 0 and tensor.numel() > 0:
        raise ValueError(problem)
    return address


class _Torch(ArrayLibrary):
    name = "PyTorch tensor"
    out_of_memory = torch.cuda.OutOfMemoryError

    def read(self, array: Any, label: str) -> Layout:
        _check_strided(array, label)
        if array.device.type not in ("cpu", "cuda"):
            raise ValueError(f"{label} must be on the cpu or a cuda device, but is on {array.device}")
        if array.is_neg() or array.is_conj() or array._is_zerotensor():
            array = array.detach().clone()
        return _layout(array, label, _address(array, label), array.device.index if array.is_cuda else HOST)

    def read_layout(self, array: Any, label: str, spaces: dict[int, int]) -> Layout:
        _check_strided(array, label)
        storage = array.untyped_storage()
        if type(array) in (torch.Tensor, torch.nn.Parameter) and not array.is_meta:
            return _layout(array, label, array.data_ptr(), HOST)
        start = spaces.setdefault(storage._cdata, (len(spaces) + 4) * _SPACE_BYTES)
        return _layout(array, label, start + int(array.storage_offset()) * array.element_size(), HOST)

    def allocate(self, dtype: DType, sizes: Shape, strides: Shape, device: int) -> tuple[Any, int]:
        where = "cpu" if device == HOST else f"cuda:{device}"
        tensor = torch.empty_strided(sizes, strides, dtype=_TORCH_DTYPES[dtype], device=where)
        return tensor, tensor.data_ptr()

    def view(self, base: Any, sizes: Shape, strides: Shape, offset: int) -> Any:
        return base.detach().as_strided(sizes, strides, base.storage_offset() + offset)

    def copy(self, target: Any, source: Any) -> None:
        distinct = tuple(slice(1 if stride == 0 else None) for stride in target.stride())
        target[distinct].copy_(source.detach()[distinct])

    def host_copy(self, array: Any, label: str) -> Any:
        layout = self.read(array, label)
        span = self.view(layout.array, (len(element_range(layout.sizes, layout.strides)),), (1,), 0)
        return span.to("cpu", copy=True).as_strided(layout.sizes, layout.strides)

    def stream(self, device: int) -> int:
        return int(torch.cuda.current_stream(device).cuda_stream)

    def release_cached_memory(self, device: int) -> None:
        with torch.cuda.device(device):
            if not torch.cuda.is_current_stream_capturing():
                torch.cuda.empty_cache()

    def mark_written(self, arrays: Sequence[Any]) -> None:
        torch.autograd.graph.increment_version(arrays)

    def shortcuts(self) -> object:
        try:
            guards: Any = torch._C._dynamo.guards
            return SimpleNamespace(
                exchange_api=torch.Tensor.__dlpack_c_exchange_api__,
                tensor_type=torch.Tensor,
                parameter_type=torch.nn.Parameter,
                dtypes=_TORCH_DTYPES,
                is_neg=torch.Tensor.is_neg,
                empty_on_host=guards._empty_strided_cpu,
                empty_on_gpu=guards._empty_strided_cuda,
                reinterpret=guards._reinterpret_tensor,
                tensor_uses=torch.Tensor._use_count,  # type: ignore[attr-defined, unused-ignore]
                storage_of=torch.Tensor.untyped_storage,
                storage_uses=torch._C._storage_Use_Count,
                storage_bytes=torch.UntypedStorage.nbytes,
                is_resizable=torch.UntypedStorage.resizable,
            )
        except AttributeError:  # these are recent or private, so a release may lack them
            return None


LIBRARY = _Torch()
