"""The report as text."""

from collections.abc import Iterator, Mapping, Sequence

from pygments import highlight
from pygments.formatters import TerminalFormatter
from pygments.lexers import CudaLexer

from .facts import Report, StepFacts, split_source, totals, who_runs, why_called
from .formatting import counted

_BOLD, _FAINT = "1", "2"
_STEP_COLOURS = ("34", "33", "32", "35", "36", "31")
_INDENT = " " * 4
_HEADING_WIDTH = 10


class TextReport:
    """Writes reports, in colour or plain, and with or without the kernels' source."""

    def __init__(self, *, colour: bool, source: bool) -> None:
        self._colour = colour
        self._source = source

    def text(self, reports: Sequence[Report], fallbacks: Mapping[str, int]) -> str:
        """Gives the whole report. `fallbacks` counts each operator's calls, the most frequent first."""
        lines = [line for k, report in enumerate(reports, 1) for line in self._fusion(k, report)]
        if fallbacks:
            lines += ["", self._styled(f"Left to {who_runs(fallbacks)}", _BOLD)]
            lines += [f"  {name}: {counted(calls, 'call')}" for name, calls in fallbacks.items()]
        lines += ["", self._styled(f"{counted(len(reports), 'fusion')}: {totals(reports)}", _BOLD)]
        return "\n".join(lines)

    def _styled(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self._colour else text

    def _fusion(self, number: int, report: Report) -> Iterator[str]:
        yield ""
        yield f"{self._styled(f'Fusion {number}, {report.title}', _BOLD)}  {report.code}".rstrip()
        yield f"  {report.signature}"
        yield self._styled(f"  {report.planned_for}", _FAINT)
        yield from (f"  {note}" for note in report.notes)
        for step in report.steps:
            yield from self._step(step)
        if not report.steps:
            yield "  no kernel: the results are views of the inputs"

    def _step(self, step: StepFacts) -> Iterator[str]:
        colour = _STEP_COLOURS[step.number % len(_STEP_COLOURS)]
        if not step.kernels:
            reason = f", {why_called(step.call)}" if step.call else ""
            yield f"  step {step.number}: {step.title}{reason}"
        for facts in step.kernels:
            yield f"  step {step.number}: {self._styled(facts.kernel.name, colour)}"
            for heading, text in facts.figures().items():
                yield self._field(heading, text)
            if self._source:
                source = split_source(facts.kernel.source)[1]
                shown = highlight(source, CudaLexer(), TerminalFormatter()) if self._colour else source
                yield from ["", *(f"{_INDENT}{line}".rstrip() for line in shown.splitlines()), ""]
        for split in step.splits:
            yield self._field("split", f"from step {split.first_step}: {split.reason}")

    def _field(self, heading: str, text: str) -> str:
        lines = text.replace("\n", "\n" + _INDENT + " " * (_HEADING_WIDTH + 1))
        return f"{_INDENT}{self._styled(heading.ljust(_HEADING_WIDTH), _FAINT)} {lines}"
