"""The report as HTML: a page that needs no other file, or the output of a notebook's cell."""

import functools
from collections.abc import Mapping, Sequence
from html import escape
from importlib.resources import files

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import CudaLexer

from .._core import Plan
from .facts import KernelFacts, Report, StepFacts, gpu_for, measure, split_source, totals, why_called
from .formatting import counted
from .picture import draw, step_styles

_LEGEND = (
    "Each band is one step, and data flows down. Solid boxes reduce or scan, dashed ones are computed again "
    "to save a trip through memory, and round ones name a value from elsewhere. Point at a box for more."
)
_ZOOM_BUTTONS = (
    '<div class="zoom" hidden><button data-zoom="out" aria-label="Zoom out">&minus;</button>'
    '<button data-zoom="in" aria-label="Zoom in">+</button><button data-zoom="fit">Fit</button>'
    '<button data-zoom="full">100%</button></div>'
)
_SCROLL_BAR = 16
_OPEN_SOURCES = 2  # a report with more kernels starts with their sources folded


def page(title: str, reports: Sequence[Report], fallbacks: Mapping[str, int]) -> str:
    """Gives a whole page. `fallbacks` counts each operator's calls, the most frequent first."""
    summary = "" if len(reports) == 1 else f"{counted(len(reports), 'fusion')}: {totals(reports)}"
    is_short = sum(len(report.kernels) for report in reports) <= _OPEN_SOURCES
    sections = [_fusion(report, f"fusion-{k}", is_short) for k, report in enumerate(reports, 1)]
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>{escape(title)}</title><style>{_asset('report.css')}</style></head>\n"
        f'<body class="fusewright page"><main><h1>{escape(title)}</h1><p class="faint">{summary}</p>\n'
        f"{_contents(reports)}{_fallbacks(fallbacks)}{''.join(sections)}</main>"
        f"<script>{_asset('report.js')}</script></body></html>\n"
    )


def page_of_plan(plan: Plan) -> str:
    """Is `Plan.html`."""
    return page("Fusewright", [_measured(plan)], {})


def cell_of_plan(plan: Plan) -> str:
    """Is `Plan._repr_html_`. It has no script and no link, which a notebook would mishandle."""
    section = _fusion(_measured(plan), None, False)
    return f'<div class="fusewright"><style>{_asset("report.css")}</style>{section}</div>'


def _measured(plan: Plan) -> Report:
    report = Report(plan)
    report.gpu = gpu_for(report.outline.architecture)
    measure([report])
    return report


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f'<div class="scrolls"><table><tr>{head}</tr>{body}</table></div>'


def _contents(reports: Sequence[Report]) -> str:
    if len(reports) < 2:
        return ""
    rows = [
        [
            f'<a href="#fusion-{k}">{escape(report.title)}</a>',
            f"<code>{escape(report.code)}</code>",
            totals([report]),
        ]
        for k, report in enumerate(reports, 1)
    ]
    return f"<section><h2>Fusions</h2>{_table(['First called at', 'Line', 'Runs as'], rows)}</section>\n"


def _fallbacks(fallbacks: Mapping[str, int]) -> str:
    if not fallbacks:
        return ""
    rows = [
        [f"<code>{escape(name)}</code>", f"{calls:,}", escape(why_called(name))]
        for name, calls in fallbacks.items()
    ]
    return f"<section><h2>What fell back</h2>{_table(['Operator', 'Calls', 'Why'], rows)}</section>\n"


def _fusion(report: Report, anchor: str | None, is_short: bool) -> str:
    styles = step_styles(report)
    steps = "".join(_step(step, styles, anchor, is_short) for step in report.steps)
    notes = "".join(f'<p class="note">{escape(note)}</p>' for note in report.notes)
    code = f" <code>{escape(report.code)}</code>" if report.code else ""
    return (
        f"<section{_identified(anchor)}><h2>{escape(report.title)}{code}</h2>"
        f"<p><code>{escape(report.signature)}</code></p>"
        f'<p class="faint">{totals([report])}; {escape(report.planned_for)}</p>{notes}'
        f'<div class="columns">{_figure(report, anchor)}<div class="steps">{steps}</div></div></section>\n'
    )


def _figure(report: Report, anchor: str | None) -> str:
    picture, width = draw(report, anchor)
    return (
        f'<figure style="width:{width + _SCROLL_BAR:.0f}px">{_ZOOM_BUTTONS if anchor else ""}'
        f'<div class="picture">{picture}</div><figcaption class="faint">{_LEGEND}</figcaption></figure>'
    )


def _identified(anchor: str | None) -> str:
    return f' id="{anchor}"' if anchor else ""


def _chip(step: int, styles: list[str]) -> str:
    return f'<span class="chip" {styles[step]}>step {step}</span>'


def _step(step: StepFacts, styles: list[str], anchor: str | None, is_short: bool) -> str:
    chip = _chip(step.number, styles)
    body = "".join(_kernel(facts, chip, is_short) for facts in step.kernels)
    if not body:
        reason = f' <span class="faint">{escape(why_called(step.call))}</span>' if step.call else ""
        body = f"<h3>{chip} <code>{escape(step.title)}</code>{reason}</h3>"
    splits = "".join(
        f'<p class="split">Split from {_chip(split.first_step, styles)}: {escape(split.reason)}</p>'
        for split in step.splits
    )
    name = _identified(anchor and f"{anchor}-{step.number}")
    return f"<article{name} {styles[step.number]}>{body}{splits}</article>"


def _kernel(facts: KernelFacts, chip: str, is_open: bool) -> str:
    figures = {heading: escape(text).replace("\n", "<br>") for heading, text in facts.figures().items()}
    if facts.share_of_copy is not None:
        figures["time"] += (
            f' <span class="meter"><span style="width:{min(facts.share_of_copy, 1):.0%}"></span></span>'
        )
    helpers, own = split_source(facts.kernel.source)
    return (
        f"<h3>{chip} <code>{escape(facts.kernel.name)}</code></h3>"
        f"<dl>{''.join(f'<dt>{heading}</dt><dd>{text}</dd>' for heading, text in figures.items())}</dl>"
        f"<details{' open' * is_open}><summary>Source, {counted(len(own.splitlines()), 'line')}</summary>"
        f"<details><summary>Helpers, {counted(len(helpers.splitlines()), 'line')}</summary><pre>"
        + "\n".join(map(_highlighted, helpers.split("\n\n")))
        + f"</pre></details><pre>{_highlighted(own)}</pre></details>"
    )


@functools.lru_cache(maxsize=1024)  # kernels share most of their helpers
def _highlighted(source: str) -> str:
    return str(highlight(source, CudaLexer(), HtmlFormatter(nowrap=True)))
