"""Silences warnings for one thread."""

import contextlib
import threading
import warnings
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def silenced_warnings() -> Iterator[list[type]]:
    """Ignores this thread's warnings, and lists their categories.

    `warnings.catch_warnings` would take those of other threads too, and undo their changes of the filters.
    """
    caught: list[type] = []
    threads = {threading.get_ident()}

    class Matching(type):
        def __subclasscheck__(cls, category: type) -> bool:
            if threading.get_ident() in threads:
                caught.append(category)
            return threading.get_ident() in threads

    own: Any = Matching("OfThisThread", (Warning,), {})
    filters: Any = warnings.filters
    warnings.simplefilter("ignore", own)
    try:
        yield caught
    finally:
        threads.clear()  # another thread may have copied the filters
        with contextlib.suppress(ValueError):
            filters.remove(("ignore", None, own, None, 0))
