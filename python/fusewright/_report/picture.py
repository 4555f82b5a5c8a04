"""Draws a plan's graph as SVG, coloured by kernel. report.css styles it."""

from html import escape

from .boxes import Box, pick_boxes
from .facts import Report
from .layout import BOX_HEIGHT, Band, box_width, lay_out

_HUES = (212, 28, 145, 285, 178, 350, 55, 245)
_LETTER_WIDTH = 7.3


def step_styles(report: Report) -> list[str]:
    """Gives each step's colour, as a style attribute. Calls are grey."""
    styles, kernels = [], 0
    for step in report.steps:
        styles.append(f'style="--hue:{_HUES[kernels % len(_HUES)]}"' if step.kernels else 'style="--tint:0%"')
        kernels += bool(step.kernels)
    return styles


def draw(report: Report, anchor: str | None) -> str:
    """Gives the picture. With an `anchor`, each step's title links to `#<anchor>-<step>`."""
    bands, styles = lay_out(pick_boxes(report.outline)), step_styles(report)
    boxes = [box for band in bands for row in band.rows.values() for box in row]
    width = max((band.left + band.width for band in bands), default=0) + 2
    height = max((band.top + band.height for band in bands), default=0) + 2
    parts = [_band(band, report, styles, anchor) for band in bands]
    arrows = "".join(_arrow(source, box) for box in boxes for source in box.sources)
    parts.append(f'<path class="arrows" d="{arrows}"/>')
    parts += [_box(box, styles) for box in boxes if box.kind != "bend"]
    return (
        f'<svg viewBox="-1 -1 {width:.0f} {height:.0f}" width="{width:.0f}" role="img" '
        f'aria-label="The graph, coloured by kernel">{"".join(parts)}</svg>'
    )


def _band(band: Band, report: Report, styles: list[str], anchor: str | None) -> str:
    is_step = band.step < len(report.steps)
    title = f"step {band.step}: {report.steps[band.step].title}" if is_step else "no kernel"
    room = int(band.width / _LETTER_WIDTH) - 3
    title = f"step {band.step}, continued" if band.continues else title
    shown = title if len(title) <= room else title[: room - 1] + "…"
    text = f'<text x="{band.left + 10:.0f}" y="{band.top + 18:.0f}">{escape(shown)}</text>'
    if anchor is not None and is_step:
        text = f'<a href="#{anchor}-{band.step}">{text}</a>'
    style = styles[band.step] if is_step else 'style="--tint:0%"'
    return (
        f'<g class="band" {style}><rect x="{band.left:.0f}" y="{band.top:.0f}" width="{band.width:.0f}" '
        f'height="{band.height:.0f}" rx="8"/>{text}</g>'
    )


def _arrow(source: Box, target: Box) -> str:
    start = (
        min(source.y + BOX_HEIGHT, target.y)
        if source.kind != "bend" or source.y + BOX_HEIGHT < target.y
        else source.y
    )
    middle = (start + target.y) / 2
    through = (
        f"M{source.x:.0f} {source.y:.0f}V{start:.0f}"
        if source.kind == "bend"
        else f"M{source.x:.0f} {start:.0f}"
    )
    return f"{through}C{source.x:.0f} {middle:.0f} {target.x:.0f} {middle:.0f} {target.x:.0f} {target.y:.0f}"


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
