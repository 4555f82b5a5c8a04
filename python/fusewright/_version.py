"""The release that is installed."""

import importlib.metadata


def version() -> str:
    """Gives such as "0.1.0"."""
    try:
        return importlib.metadata.version("fusewright")
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"
