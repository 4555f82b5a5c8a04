"""Run a Python script in which `nvfuser` and `nvfuser_direct` are Fusewright."""

import argparse
import runpy
import sys
from pathlib import Path

from .. import compat


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the script and its arguments."""
    parser.add_argument("--strict", action="store_true", help="raise also where only nvFuser would")
    # One list, since argparse would drop a `--` that follows a positional argument.
    parser.add_argument(
        "command_line", nargs=argparse.REMAINDER, metavar="script [args]", help="as for `python`"
    )


def check_script(command_line: list[str]) -> None:
    """Raises ValueError unless the first word names a file."""
    if not command_line or not Path(command_line[0]).is_file():
        found = repr(command_line[0]) if command_line else "nothing"
        raise ValueError(f"expected the path of a script, but got {found}")


def run(options: argparse.Namespace) -> int:
    """Runs the script as `python` would. Its exceptions, SystemExit included, pass through."""
    try:
        check_script(options.command_line)
    except ValueError as error:
        print(f"fusewright run: {error}", file=sys.stderr)
        return 2
    run_script(options.command_line, strict=options.strict)
    return 0


def run_script(command_line: list[str], *, strict: bool = False) -> None:
    """Is `run`, for a script that has been checked."""
    script = command_line[0]
    compat.install(strict=strict)
    sys.argv = list(command_line)
    sys.path.insert(0, str(Path(script).resolve().parent))
    runpy.run_path(script, run_name="__main__")
