"""Casts to float8_e4m3fn, whose overflow gives NaN in some releases of PyTorch and saturates in others."""

from typing import Any

import torch

from ...._core import DType, Fusion, Value
from .rehearsal import probe

_LARGEST = torch.finfo(torch.float8_e4m3fn).max
_overflow = probe(lambda x: x.to(torch.float8_e4m3fn), 2 * _LARGEST)


class TorchFusion(Fusion):
    """A fusion that casts as the installed release does on a device, by whichever operation converts."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def cast(self, x: Any, dtype: DType) -> Value:
        return super().cast(self._limited(x, dtype), dtype)

    def constant(self, number: Any, dtype: DType) -> Value:
        return super().constant(self._limited(number, dtype), dtype)

    def full(self, sizes: Any, fill: Any, dtype: DType) -> Value:
        return super().full(sizes, self._limited(fill, dtype), dtype)

    def pad(self, x: Value, widths: Any, fill: Any = 0) -> Value:
        return super().pad(x, widths, self._limited(fill, x.dtype))

    def _limited(self, x: Any, dtype: DType) -> Any:
        if dtype != DType.float8_e4m3fn or _overflow(self._device) != _LARGEST:
            return x
        if not isinstance(x, Value):
            return min(max(x, -_LARGEST), _LARGEST)  # in this order, both keep NaN
        if x.dtype == dtype:
            return x
        return self.map("min", [self.map("max", [super().cast(x, DType.float32), -_LARGEST]), _LARGEST])
