"""The memory that traced arrays share, and how a view follows from it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._arrays.base import DTYPES
from ..._core import DType, Value


class Declined(Exception):
    """No kernel is generated for these arguments."""


def core_type(dtype: Any) -> DType:
    """Gives the fusion's type for NumPy's."""
    dtype = np.dtype(dtype)
    if dtype.name not in DTYPES or not dtype.isnative:
        raise Declined
    return DTYPES[dtype.name]


@dataclass(eq=False)
class Storage:
    """The contents of one array that is no view."""

    phantom: Any
    value: Value | None = None  # None until an input or a constant is first used
    known: Any = None  # the real contents, where they are the same in every call
    slot: int | None = None  # of an array of the call
    original: Value | None = None  # that array, as the fusion's input
    # A library call made it as a view: of this storage, while that had this value.
    borrowed: tuple[Storage, Value | None] | None = None


class View(NamedTuple):
    """One step from an array to another that shares its memory."""

    key: Hashable  # equal for equal steps
    derive: Callable[[Value], Value]
    # Gives the base's new value from its old one and the view's new one. None if the view cannot be written.
    update: Callable[[Value, Value], Value] | None
    replay: Callable[..., Any]  # takes the step on a real array, given the values of `places`
    places: tuple[Value, ...] = ()  # indices that are computed
