"""Draws a plan's graph as SVG, coloured by kernel. report.css styles it."""

from html import escape

from .boxes import Box, pick_boxes
from .facts import Report
from .layout import BOX_HEIGHT, LETTER_WIDTH, Band, box_width, lay_out

_HUES = (212, 28, 145, 285, 178, 350, 55, 245)
_GREY = 'style="--tint:0%"'


def step_styles(report: Report) -> list[str]:
    """Gives each step's colour, as a style attribute. Calls are grey."""
    styles, kernels = [], 0
    for step in report.steps:
        styles.append(f'style="--hue:{_HUES[kernels % len(_HUES)]}"' if step.kernels else _GREY)
        kernels += bool(step.kernels)
    return styles


def draw(report: Report, anchor: str | None) -> tuple[str, float]:
    """Gives the picture, and its width. With an `anchor`, each step's title links to `#<anchor>-<step>`."""
    bands, styles = lay_out(pick_boxes(report.outline)), [*step_styles(report), _GREY]
    boxes = [box for band in bands for row in band.rows.values() for box in row]
    width = max((band.left + band.width for band in bands), default=0) + 2
    height = max((band.top + band.height for band in bands), default=0) + 2
    arrows = "".join(_arrow(source, box) for box in boxes for source in box.sources)
    parts = [
        *(_area(band, styles[band.step]) for band in bands),
        f'<path class="arrows" d="{arrows}"/>',
        *(_title(band, report, styles[band.step], anchor) for band in bands),
        *(_box(box, styles) for box in boxes if box.kind != "bend"),
    ]
    frame = f'viewBox="-1 -1 {width:.0f} {height:.0f}" width="{width:.0f}"'
    return f'<svg {frame} aria-label="The graph, coloured by kernel">{"".join(parts)}</svg>', width


def _area(band: Band, style: str) -> str:
    place = f'x="{band.left:.0f}" y="{band.top:.0f}" width="{band.width:.0f}" height="{band.height:.0f}"'
    return f'<rect class="band" {style} {place} rx="8"/>'


def _title(band: Band, report: Report, style: str, anchor: str | None) -> str:
    is_step = band.step < len(report.steps)
    title = f"step {band.step}: {report.steps[band.step].title}" if is_step else "no kernel"
    title = f"step {band.step}, continued" if band.continues and is_step else title
    room = int(band.width / LETTER_WIDTH) - 3
    shown = escape(title if len(title) <= room else title[: room - 1] + "…")
    text = f'<text class="heading" {style} x="{band.left + 10:.0f}" y="{band.top + 18:.0f}">{shown}</text>'
    return f'<a href="#{anchor}-{band.step}">{text}</a>' if anchor is not None and is_step else text


def _arrow(source: Box, target: Box) -> str:
    start = source.y + BOX_HEIGHT if source.y + BOX_HEIGHT < target.y else source.y  # a row of bends is low
    middle = (start + target.y) / 2
    lead = f"{source.y:.0f}V{start:.0f}" if source.kind == "bend" else f"{start:.0f}"
    curve = f"{source.x:.0f} {middle:.0f} {target.x:.0f} {middle:.0f} {target.x:.0f} {target.y:.0f}"
    return f"M{source.x:.0f} {lead}C{curve}"


def _box(box: Box, styles: list[str]) -> str:
    width, is_end = box_width(box), box.kind in ("input", "output", "reference")
    style = "" if box.step is None else styles[box.step]
    lines = f'<text y="{15 if box.detail else 21}">{escape(box.label)}</text>'
    if box.detail:
        lines += f'<text class="detail" y="28">{escape(box.detail)}</text>'
    return (
        f'<g class="box {box.kind}{" recomputed" * box.recomputed}" {style} '
        f'transform="translate({box.x:.0f} {box.y:.0f})"><title>{escape(box.tooltip)}</title>'
        f'<rect x="{-width / 2:.0f}" width="{width:.0f}" height="{BOX_HEIGHT}" rx="{17 if is_end else 5}"/>'
        f"{lines}</g>"
    )
