"""Keeps Python's garbage collector from running while a graph is compiled."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Tracing makes many objects that live on, and each full collection would walk all of PyTorch again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
