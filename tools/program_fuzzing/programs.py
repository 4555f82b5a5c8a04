"""A program as plain data, and its text."""

import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass

# Bases of arguments, arguments, values of the function, its outputs, and parameters or buffers.
NAME = re.compile(r"\b(?:[bavo]|model\.s)\d+\b")
SECTIONS = ("state", "setup", "body", "outputs", "changes", "roots")

_SCRIPT = """\
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint


def scenario(run):
    model = run.model
{state}
    def function({arguments}):
{body}        return [{returned}]

    compiled = run.compile(function{options})

    def step(call, n, m):
{setup}        arguments = [{arguments}]
        [{received}] = compiled(*arguments)
        run.see({seen})
{changes}        return [{roots}]

    for call, (n, m) in enumerate({sizes}):
        run.backward({step})


if __name__ == "__main__":
    from program_fuzzing.verdicts import replay

    replay(__file__)
"""


@dataclass(frozen=True)
class Line:
    """An expression that is assigned to a name, or a statement if there is no name."""

    text: str
    name: str = ""

    def __str__(self) -> str:
        return f"{self.name} = {self.text}" if self.name else self.text

    @property
    def operands(self) -> list[str]:
        return NAME.findall(self.text)


@dataclass(frozen=True)
class Program:
    """A function to compile, and the caller around it."""

    sizes: tuple[tuple[int, int], ...]  # n and m of each call
    state: tuple[Line, ...] = ()  # parameters and buffers, which last through all calls
    setup: tuple[Line, ...] = ()  # makes the arguments of one call
    body: tuple[Line, ...] = ()
    outputs: tuple[Line, ...] = ()  # the caller's name for each value that is returned
    changes: tuple[Line, ...] = ()  # what the caller does between the passes
    roots: tuple[Line, ...] = ()  # where the backward pass starts
    checkpointed: bool = False  # the caller's whole step
    dynamic: bool = False

    def script(self) -> str:
        return _SCRIPT.format(
            state=_block(self.state, 1),
            arguments=", ".join(line.name for line in self.setup if line.name.startswith("a")),
            body=_block(self.body, 2),
            returned=", ".join(line.text for line in self.outputs),
            options=", dynamic=True" if self.dynamic else "",
            setup=_block(self.setup, 2),
            received=", ".join(line.name for line in self.outputs),
            seen=", ".join(f"{line.name}={line.name}" for line in self.setup + self.outputs),
            changes=_block(self.changes, 2),
            roots=", ".join(line.text for line in self.roots),
            sizes=list(self.sizes),
            step="checkpoint(step, call, n, m, use_reentrant=False)"
            if self.checkpointed
            else "step(call, n, m)",
        )


def _block(lines: Iterable[Line], depth: int) -> str:
    return "".join(textwrap.indent(f"{line}\n", "    " * depth) for line in lines)
