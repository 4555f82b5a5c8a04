"""Show or clear the cache of compiled kernels."""

import argparse
import sys

from .. import _core
from .._report.formatting import counted, size_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the action."""
    parser.add_argument(
        "action",
        nargs="?",
        choices=("show", "clear", "dir"),
        default="show",
        help="`clear` removes the kernels and nothing else; `dir` prints only the folder",
    )
    parser.add_argument("--clear", action="store_true", help="the same as `clear`")


def usage() -> str:
    """Gives the cache's size in words."""
    _, entries, size = _core.cache_info()
    return f"{counted(entries, 'kernel')}, {size_text(size)}"


def run(options: argparse.Namespace) -> int:
    """Gives 0, unless there is no cache or some of it could not be removed."""
    folder, before = _core.cache_info()[0], usage()
    if not folder:
        print("fusewright cache: there is none: set FUSEWRIGHT_CACHE_DIR or HOME", file=sys.stderr)
        return 1
    if options.action != "clear" and not options.clear:
        print(folder if options.action == "dir" else f"{folder}: {before}")
        return 0
    _core.clear_cache()
    if _core.cache_info()[1]:
        print(f"fusewright cache: could not remove {usage()} from {folder}", file=sys.stderr)
        return 1
    print(f"Removed {before} from {folder}")
    return 0
