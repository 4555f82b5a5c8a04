"""Turns an ATen graph into bytes and back, with what translating needs to know of its traced values."""

import io
import pickle
from typing import Any

import torch
from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx import GraphModule
from torch.fx._graph_pickler import GraphPickler, Options
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import _disable_current_modes

from ..lowering.symbols import last_offset
from ..nodes import CUSTOM_BACKWARD

_KEPT = ("val", "original_aten", "partitioner_tag", CUSTOM_BACKWARD)


def freeze(module: GraphModule) -> bytes:
    """Where that cannot be done, it raises the exception by which AOTAutograd skips its cache."""
    stream = io.BytesIO()
    try:
        with _disable_current_modes():
            _Pickler(stream).dump(module)
    except (pickle.PicklingError, NotImplementedError, TypeError, AttributeError) as error:
        raise BypassAOTAutogradCache(str(error)) from error
    return stream.getvalue()


def thaw(frozen: bytes) -> Any:
    """The traced values get a fake mode of their own, so they add no guard to the graph being compiled."""
    with _disable_current_modes():
        return GraphPickler.loads(frozen, FakeTensorMode(shape_env=ShapeEnv()))


class _Pickler(pickle.Pickler):
    """Follows PyTorch's, which is itself a slow one in pure Python wherever `dill` is installed."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self._model = GraphPickler(stream, Options(None, _KEPT.__contains__))

    def persistent_id(self, item: Any) -> Any:
        return self._model.persistent_id(item)

    def reducer_override(self, item: Any) -> Any:
        """Keeps only a tensor's layout. PyTorch would take each view from its base again, which is slow."""
        if not isinstance(item, FakeTensor):
            return self._model.reducer_override(item)
        is_lazy = item.is_quantized or item.is_conj() or item.is_neg()
        if item.layout != torch.strided or is_lazy:
            raise NotImplementedError("a traced tensor is not a plain one")
        layout = tuple(item.shape), item.stride(), item.storage_offset()
        return _fake_tensor, (self._model._unpickle_state, layout, item.dtype, item.device)


def _fake_tensor(state: Any, layout: tuple[Any, Any, Any], dtype: torch.dtype, device: Any) -> FakeTensor:
    sizes, strides, offset = layout
    with state.fake_mode.shape_env.suppress_guards():
        meta = torch.empty_strided(sizes, strides, dtype=dtype, device="meta")
        if type(offset) is not int or offset != 0:
            span = torch.sym_max(last_offset(sizes, strides) + 1, 0)
            meta = meta.new_empty(offset + span).as_strided(*layout)
        return FakeTensor(state.fake_mode, meta, device)
