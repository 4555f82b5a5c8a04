"""The release that is installed, and the oldest PyTorch that its backend takes."""

OLDEST_TORCH = "2.11"


def version() -> str:
    """Gives such as "0.1.0"."""
    import importlib.metadata  # which takes a while

    try:
        return importlib.metadata.version("fusewright")
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"
