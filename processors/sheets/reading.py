"""From a sheet to records, by the rules for a workbook."""

import re
from collections.abc import Iterator
from itertools import zip_longest

from django.utils.translation import gettext as _

from processors.contract import Arrival
from processors.failures import Broken, Unavailable
from processors.files import grid
from processors.files.base import Blank, Empty, Number, Options, Row, Unreadable, tidy_cell
from processors.sheets import cells
from processors.sheets.api import Cell, Grid, SheetApi

MOST_TRIES = 3
# Unformatted, an error comes as text with its explanation.
_ERROR = re.compile(r"(#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|ERROR!))(?: \(.*\))?", re.DOTALL)


def arrivals(api: SheetApi, options: Options) -> list[Arrival]:
    views = _views(api)
    try:
        layout = grid.survey(lambda: _rows(*views), options, 0, typed=True)
    except Empty:
        return []
    except Unreadable as error:
        raise Broken(error) from None
    below = (row for row in _rows(*views) if row[0] > layout["start"][0])
    found = grid.records(below, {**layout, "unseen": True})
    return [
        Arrival(data, meta={"row": place[0]}, problem=problem, misread_as=grid.misreading(data))
        for data, problem, place in found
    ]


def _views(api: SheetApi) -> tuple[Grid, Grid, Grid]:
    """The values; the same with dates as text; and all as it is shown.

    Every value comes from the first. The others only tell which numbers are dates, and which have leading zeros.
    """
    for _try in range(MOST_TRIES):
        values = api.read()
        if not any(cells.is_number(cell) for row in values for cell in row):
            return values, values, values
        dated, shown = api.read(dates="FORMATTED_STRING"), api.read("FORMATTED_VALUE")
        if _line_up(values, dated) and _line_up(values, shown):
            return values, dated, shown
    raise Unavailable(_("The sheet kept changing while it was read."))


def _as_long_as(values: Grid, view: Grid) -> Grid:
    return view + [[]] * (len(values) - len(view))


def _line_up(values: Grid, view: Grid) -> bool:
    """Whether each text is where it was. A format may add to a text, or hide it. Rows may have come at the end."""
    return all(
        cell.strip() in cells.text(other) or _ERROR.fullmatch(cell) or (other == "" and any(others))
        for row, others in zip(values, _as_long_as(values, view), strict=False)
        for cell, other in zip_longest(row, others, fillvalue="")
        if isinstance(cell, str)
    )


def _rows(values: Grid, dated: Grid, shown: Grid) -> Iterator[Row]:
    width = max(map(len, values), default=0)
    views = zip(values, _as_long_as(values, dated), _as_long_as(values, shown), strict=False)
    for number, (row, with_dates, as_shown) in enumerate(views, 1):
        texts = [_text(*cell) for cell in zip_longest(row, with_dates, as_shown, fillvalue="")][: len(row)]
        if any(text or isinstance(text, Blank) for text in texts):
            yield number, texts + [""] * (width - len(texts)), "", number


def _text(value: Cell, dated: Cell, shown: Cell) -> str:
    if isinstance(value, str):
        error = _ERROR.fullmatch(value)
        return Blank(error[1]) if error else tidy_cell(value)
    if isinstance(value, bool):
        return cells.text(value)
    if isinstance(dated, str) and dated:
        return cells.moment(value, dated)
    digits = cells.text(value)
    is_padded = isinstance(shown, str) and shown.isdigit() and shown == digits.zfill(len(shown))
    return Number(shown if is_padded else digits)
