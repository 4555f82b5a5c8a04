"""Numbers in words, for the command line and reports."""


def counted(count: int, noun: str) -> str:
    """Gives "1 kernel" or "2 kernels"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size_text(size: float) -> str:
    """Gives a number of bytes in a few characters."""
    for unit in ("B", "kB", "MB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.2f} GB"
