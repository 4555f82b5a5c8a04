"""The `fusewright` command."""

import argparse
from collections.abc import Sequence

from .._version import version
from . import cache, demo, doctor, explain, run

# Each has a one-line docstring, add_arguments(parser), and run(options), which gives the exit status.
_COMMANDS = {"demo": demo, "doctor": doctor, "explain": explain, "cache": cache, "run": run}


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one subcommand, and gives its exit status."""
    parser = argparse.ArgumentParser(
        prog="fusewright", description="Fuses elementwise operations and reductions into CUDA kernels."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {version()}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    options = parser.parse_args(arguments)
    try:
        return int(_COMMANDS[options.command].run(options))
    except KeyboardInterrupt:
        return 130
