"""Places boxes in rows, so that arrows point down, and folds a tall picture into columns.

An arrow to a distant box would cross the whole picture, so its source is named again just above.
"""

import itertools
import math
import operator
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from .boxes import Box

BOX_HEIGHT = 34
_ROW_HEIGHT = 50
_TITLE_HEIGHT = 28
_GAP = 14
LETTER_WIDTH = 7.3
_ROW_CAPACITY = 4
_LONGEST_ARROW = 7  # in rows
_ROWS_UNFOLDED = 14
_SWEEPS = 3


@dataclass
class Band:
    """The area of a step, or of its part in one column."""

    step: int
    continues: bool
    rows: dict[int, list[Box]] = field(default_factory=lambda: defaultdict(list))
    left: float = 0
    top: float = 0
    width: float = 0
    height: float = 0


def box_width(box: Box) -> float:
    """Gives the room that its two lines of text need."""
    return 0 if box.kind == "bend" else max(len(box.label), 0.84 * len(box.detail), 4) * LETTER_WIDTH + 18


def lay_out(steps: list[list[Box]]) -> list[Band]:
    """Gives the bands, with all boxes placed. Every box's sources end up in the row above it."""
    columns = _fold(steps, _assign_rows(steps))
    left = 0.0
    for column in columns:
        _shorten_arrows(column)
        _spread(column)
        left += _place(column, left) + _GAP
    return [band for column in columns for band in column]


def _assign_rows(steps: list[list[Box]]) -> int:
    """Each step's first row is left for inputs. Gives the number of rows."""
    end = 0
    for boxes in filter(None, steps):
        floor = end + 1
        taken: Counter[int] = Counter()
        for box in boxes:
            row = max([floor, *(source.row + 1 for source in box.sources)])
            while taken[row] >= _ROW_CAPACITY:
                row += 1
            box.row = row
            taken[row] += 1
            end = max(end, row + 1)
        _sink_towards_readers(boxes, taken)
    return end


def _sink_towards_readers(boxes: list[Box], taken: Counter[int]) -> None:
    """What is made early and used late moves down, unless that would stretch its own arrows instead."""
    members = set(boxes)
    first_reader: dict[Box, int] = {}
    for box in reversed(boxes):
        latest = first_reader.get(box, 0) - 1
        is_loose = not any(
            source in members and source.row < latest - _LONGEST_ARROW for source in box.sources
        )
        if latest > box.row and is_loose and taken[latest] < _ROW_CAPACITY:
            taken[box.row] -= 1
            taken[latest] += 1
            box.row = latest
        for source in box.sources:
            first_reader[source] = min(first_reader.get(source, box.row), box.row)


def _fold(steps: list[list[Box]], row_count: int) -> list[list[Band]]:
    # A column is about as wide as seven rows are high, and a screen is half as wide again as high.
    limit = max(_ROWS_UNFOLDED, math.ceil(math.sqrt(row_count * 7 / 1.5)))
    columns: list[list[Band]] = [[]]
    used, row_of = 0, operator.attrgetter("row")
    for step, boxes in enumerate(steps):
        rows = [list(row) for _, row in itertools.groupby(sorted(boxes, key=row_of), row_of)]
        pieces = math.ceil(len(rows) / (1.3 * limit))
        for piece in range(pieces):
            part = rows[piece * len(rows) // pieces : (piece + 1) * len(rows) // pieces]
            if used and used + len(part) + 1 > 1.3 * limit:
                columns.append([])
                used = 0
            band = Band(step, continues=piece > 0)
            band.rows.update({row[0].row: row for row in part})
            columns[-1].append(band)
            used += len(part) + 1
    return columns


def _shorten_arrows(column: list[Band]) -> None:
    """Gives a near source a bend in each row between, and a distant one a stand-in."""
    band_of = {row: band for band in column for row in range(min(band.rows) - 1, max(band.rows) + 1)}
    boxes = [box for band in column for row in band.rows.values() for box in row]
    lowest = {box: box for box in boxes}  # the latest box or bend that carries each value
    drawn_in = {box: box.row for box in boxes}
    for box in boxes:
        for k, source in enumerate(box.sources):
            is_near = source in lowest and box.row - drawn_in[source] <= _LONGEST_ARROW
            if not is_near or (source.kind == "input" and band_of[drawn_in[source]] is not band_of[box.row]):
                lowest[source] = _stand_in(source, box.row - 1)
                drawn_in[source] = box.row - 1
                band_of[box.row - 1].rows[box.row - 1].append(lowest[source])
            for row in range(lowest[source].row + 1, box.row):
                lowest[source] = Box("bend", step=source.step, sources=[lowest[source]], row=row)
                band_of[row].rows[row].append(lowest[source])
            box.sources[k] = lowest[source]


def _stand_in(source: Box, row: int) -> Box:
    if source.kind == "input":
        return Box("input", source.label, source.detail, source.tooltip, row=row)
    name = source.tooltip.partition(":")[0]
    return Box(
        "reference", source.label, f"{name} of step {source.step}", source.tooltip, source.step, row=row
    )


def _spread(column: list[Band]) -> None:
    """Pulls each box towards its sources, and then towards its readers, a few times over."""
    rows = [band.rows[number] for band in column for number in sorted(band.rows)]
    readers: dict[Box, list[Box]] = defaultdict(list)
    for row in rows:
        _pack(row, dict.fromkeys(row, 0.0))
        for box in row:
            for source in box.sources:
                readers[source].append(box)
    for _ in range(_SWEEPS):
        for row in rows:
            _pack(row, {box: _middle(box.sources or [box]) for box in row})
        for row in reversed(rows):
            _pack(row, {box: _middle([*readers[box], *box.sources] or [box]) for box in row})
    for band in column:  # a long chain would otherwise drift sideways
        boxes = [box for row in band.rows.values() for box in row]
        reach = max(sum(box_width(box) + _GAP for box in row) for row in band.rows.values()) / 2 + 2 * _GAP
        centre = _middle(boxes)
        for row in band.rows.values():
            _pack(row, {box: box.x - centre for box in row})
            overhang = max(row[-1].x + box_width(row[-1]) / 2 - reach, 0)
            overhang = overhang or min(row[0].x - box_width(row[0]) / 2 + reach, 0)
            for box in row:
                box.x -= overhang


def _middle(boxes: list[Box]) -> float:
    return statistics.fmean(box.x for box in boxes)


def _pack(row: list[Box], wanted: dict[Box, float]) -> None:
    """Sorts a row, and puts its boxes as near to their wanted places as they can be without touching."""
    row.sort(key=wanted.__getitem__)
    steps = ((box_width(a) + box_width(b)) / 2 + _GAP for a, b in itertools.pairwise(row))
    offsets = list(itertools.accumulate(steps, initial=0.0))
    runs: list[list[float]] = []  # of boxes that touch: where each wants the row to start
    for box, offset in zip(row, offsets, strict=True):
        runs.append([wanted[box] - offset])
        while len(runs) > 1 and statistics.fmean(runs[-2]) > statistics.fmean(runs[-1]):
            runs[-2:] = [runs[-2] + runs[-1]]
    starts = [statistics.fmean(run) for run in runs for _ in run]
    for box, offset, start in zip(row, offsets, starts, strict=True):
        box.x = start + offset


def _place(column: list[Band], left: float) -> float:
    """Gives the column's width."""
    boxes = [box for band in column for row in band.rows.values() for box in row]
    low = min((box.x - box_width(box) / 2 for box in boxes), default=0)
    high = max((box.x + box_width(box) / 2 for box in boxes), default=0)
    width, top = max(high - low + 2 * _GAP, 300), 0.0
    for box in boxes:
        box.x += left + (width - low - high) / 2
    for band in column:
        y = top + _TITLE_HEIGHT
        for number in sorted(band.rows):
            only_bends = all(box.kind == "bend" for box in band.rows[number])
            for box in band.rows[number]:
                box.y = y
            y += _GAP if only_bends else _ROW_HEIGHT
        band.left, band.top, band.width, band.height = left, top, width, y - top - 4
        top = y + 6
    return width
