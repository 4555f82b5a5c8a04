"""Functions of PyTorch tensors that PyTorch lacks. They work inside and outside `torch.compile`."""

import torch
from torch import Tensor

from ._torch.recurrence import DATA_TYPES, recur

__all__ = ["linear_recurrence"]


def linear_recurrence(
    a: Tensor | float, b: Tensor, dim: int, init: Tensor | float | None = None, reverse: bool = False
) -> Tensor:
    """Gives h[t] = a[t] * h[t - 1] + b[t] along an axis, or with `reverse`, a[t] * h[t + 1] + b[t].

    a and b broadcast. `init` is the state before the first step, and broadcasts to their shape without the
    axis. The default is 0. All three get gradients.
    """
    _expect("a", a, (Tensor, int, float), "a tensor or a number")
    _expect("b", b, (Tensor,), "a tensor")
    _expect("dim", dim, (int,), "an int")
    _expect("init", init, (Tensor, int, float, type(None)), "a tensor, a number or None")
    _expect("reverse", reverse, (bool,), "a bool")
    dtype = torch.promote_types(a.dtype, b.dtype) if isinstance(a, Tensor) else b.dtype
    if not dtype.is_floating_point and not dtype.is_complex:
        dtype = torch.float32
    if dtype not in DATA_TYPES:
        raise TypeError(f"linear_recurrence: a and b must be real, of 16 to 64 bits, but have dtype {dtype}")
    # A number such as 0.999 must not be rounded to a narrow float.
    wide = dtype if isinstance(a, Tensor) else torch.promote_types(dtype, torch.float32)
    factors, terms = torch.broadcast_tensors(_like("a", a, b, wide), b.to(wide))
    if not -terms.ndim <= dim < terms.ndim:
        raise IndexError(
            f"linear_recurrence: dim must be an axis of a tensor of rank {terms.ndim}, but is {dim}"
        )
    dim %= terms.ndim
    state = None
    if init is not None:
        sizes = terms.shape[:dim] + terms.shape[dim + 1 :]
        state = _like("init", init, b, wide)
        pairs = zip(reversed(state.shape), reversed(sizes), strict=False)
        if state.ndim > len(sizes) or any(own != 1 and own != size for own, size in pairs):
            raise ValueError(
                f"linear_recurrence: init must broadcast to shape {list(sizes)}, but has {list(state.shape)}"
            )
        state = state.expand(sizes)
    return recur(factors, terms, dim, state, reverse).to(dtype)


def _expect(name: str, given: object, kinds: tuple[type, ...], expected: str) -> None:
    if not isinstance(given, kinds):
        raise TypeError(f"linear_recurrence: {name} must be {expected}, but is a {type(given).__name__}")


def _like(name: str, given: Tensor | float, b: Tensor, dtype: torch.dtype) -> Tensor:
    if not isinstance(given, Tensor):
        return b.new_full((), given, dtype=dtype)
    if given.device != b.device and given.ndim > 0:
        raise ValueError(
            f"linear_recurrence: {name} must be on b's device {b.device}, but is on {given.device}"
        )
    return given.to(b.device, dtype)
