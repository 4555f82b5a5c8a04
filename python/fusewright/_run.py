"""Runs a Python script in which `nvfuser` and `nvfuser_direct` are Fusewright."""

import argparse
import runpy
import sys
from pathlib import Path

from . import compat


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the script and its arguments."""
    parser.add_argument("--strict", action="store_true", help="raise also where only nvFuser would")
    # One list, since argparse would drop a `--` that follows a positional argument.
    parser.add_argument(
        "command_line", nargs=argparse.REMAINDER, metavar="script [args]", help="as for `python`"
    )


def run(options: argparse.Namespace) -> int:
    """Runs the script as `python` would. Its exceptions, SystemExit included, pass through."""
    if not options.command_line or not Path(options.command_line[0]).is_file():
        found = repr(options.command_line[0]) if options.command_line else "nothing"
        print(f"fusewright run: expected the path of a script, but got {found}", file=sys.stderr)
        return 2
    script = options.command_line[0]
    compat.install(strict=options.strict)
    sys.argv = list(options.command_line)
    sys.path.insert(0, str(Path(script).resolve().parent))
    runpy.run_path(script, run_name="__main__")
    return 0
