"""Makes a failing program smaller, for as long as it goes on failing."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from .programs import NAME, SECTIONS, Line, Program

Edit = Callable[[Line], Line | None]

_VIEW = rf"{NAME.pattern}(?:\[[^]]*\]|\.\w+\([^()]*\))*"
_CHOICE = rf"\(({_VIEW}) if call == \d else ({_VIEW})\)"
# Patterns in a line, and plainer texts for them.
_PLAINER = (
    (r"torch\.(b?float16|float64)", "torch.float32"),
    (_CHOICE, r"\1"),
    (_CHOICE, r"\2"),
    (r"^(b\d+)\W.*", r"\1"),
    (r", requires_grad=True\)( \* 1)?$", ")"),
)


def shrunk(program: Program, fails: Callable[[Program], bool]) -> Program:
    """Tries each candidate once. After a success it goes on from the same place among the new candidates."""
    tried, start = {program}, 0
    while True:
        candidates = list(enumerate(_candidates(program)))
        for position, candidate in candidates[start:] + candidates[:start]:
            if candidate not in tried:
                tried.add(candidate)
                if fails(candidate):
                    program, start = candidate, position
                    break
        else:
            return program


def _candidates(program: Program) -> Iterator[Program]:
    sizes = program.sizes
    yield replace(program, dynamic=False)
    yield replace(program, checkpointed=False)
    if len(sizes) > 1:
        yield from (replace(program, sizes=fewer) for fewer in (sizes[:1], sizes[:-1], sizes[1:]))
        yield replace(program, sizes=sizes[:1] * len(sizes))

    lines = [line for section in SECTIONS for line in getattr(program, section)]
    yield from (_without(program, line) for line in reversed(lines))
    for line in reversed(program.body):
        if line.name:
            yield from (_bypassing(program, line, operand) for operand in line.operands)
    for line in lines:
        for pattern, text in _PLAINER:
            if re.search(pattern, line.text) and (line in program.setup or "float" in pattern):
                yield _with_text(program, line, re.sub(pattern, text, line.text))
    yield replace(program, sizes=tuple((min(n, 2 + k), min(m, 4)) for k, (n, m) in enumerate(sizes)))


def _edited(program: Program, edit: Edit) -> Program:
    sections: dict[str, Any] = {
        section: tuple(filter(None, map(edit, getattr(program, section)))) for section in SECTIONS
    }
    return replace(program, **sections)


def _without(program: Program, dropped: Line) -> Program:
    """Also drops all that depends on the line."""
    gone: set[str] = set()

    def edit(line: Line) -> Line | None:
        if line is dropped or not gone.isdisjoint(line.operands):
            gone.add(line.name)
            return None
        return line

    return _edited(program, edit)


def _bypassing(program: Program, dropped: Line, operand: str) -> Program:
    def rename(found: re.Match[str]) -> str:
        return operand if found[0] == dropped.name else found[0]

    return _edited(
        program, lambda line: None if line is dropped else Line(NAME.sub(rename, line.text), line.name)
    )


def _with_text(program: Program, changed: Line, text: str) -> Program:
    return _edited(program, lambda line: Line(text, line.name) if line is changed else line)
