"""Finding a table's header among its first rows, and naming its columns."""

import re
from collections.abc import Sequence
from statistics import median_low

from django.utils.translation import gettext as _

from processors.files.base import Row, Unreadable, shown
from processors.paths import fold

SAMPLE = 60
# A number, date, phone or e-mail address. A bare year may well name a column.
_VALUE = re.compile(r"(?!(19|20)\d\d$)[-+(]*\d[-+\d\s.,:/()T]*|[^@\s]+@[^@\s.]+\.[^@\s]+")


def extent(cells: Sequence[str]) -> int:
    """The number of cells, without the empty ones at the end."""
    return next((index for index in range(len(cells), 0, -1) if cells[index - 1]), 0)


def filled(cells: Sequence[str]) -> int:
    return len(cells) - cells.count("")


def value_in(cells: Sequence[str]) -> str:
    """The first cell that looks like a record's value and not like a column's name, if any."""
    return next((cell for cell in cells if _VALUE.fullmatch(cell)), "")


def _width(rows: Sequence[Row]) -> int:
    """How wide the table is. In a short one, titles may be most of the rows."""
    extents = [extent(row[1]) for row in rows] or [0]
    return max(median_low(extents), median_low(extents[len(extents) // 2 :]))


def find(rows: Sequence[Row]) -> int:
    """The index of the header: the first row, unless a fuller row of names stands under titles."""
    width = _width(rows[1:])
    if width < 2:
        # In a list of one column, only a gap and the values that follow give a title away.
        have_values = [bool(value_in(cells)) for _number, cells, _problem, _end in rows[:3]]
        is_under_title = have_values == [False, False, True] and _follows_gap(rows, 1)
        return 1 if is_under_title else 0
    _number, first_cells, _problem, _end = rows[0]
    fullest = filled(first_cells)
    if fullest >= width and not value_in(first_cells):
        return 0
    for index, (_number, cells, problem, _end) in enumerate(rows[1:], 1):
        count = filled(cells)
        if count > fullest and extent(cells) >= width and not problem and not value_in(cells):
            # Without one of these signs it may as well be a record with a cell too many.
            above_values = {bool(value_in(row[1])) for row in rows[index + 1 : index + 3]} == {True}
            if _follows_gap(rows, index) or above_values or count > 2 * fullest:
                return index
        fullest = max(fullest, count)
    return 0


def _follows_gap(rows: Sequence[Row], index: int) -> bool:
    """Empty rows are not among `rows`, so a gap shows only in the numbers."""
    return rows[index][0] > rows[index - 1][0] + 1


def check(rows: Sequence[Row]) -> None:
    """Refuse a doubtful header, the first of `rows`: taking a record for it would lose that record."""
    number, cells, _problem, _end = rows[0]
    if value := value_in(cells):
        message = _(
            "Row %(row)d has “%(value)s”, so it may not be the header: "
            "set `header_row` to the row with the column names, or to 0 if there is none."
        )
        raise Unreadable(message % {"row": number, "value": shown(value)})
    if filled(cells) == 1 and _width(rows[1:]) > len(cells):
        message = _("Row %(row)d, “%(value)s”, may be a title or the only column's name: set `header_row`.")
        raise Unreadable(message % {"row": number, "value": shown(max(cells))})


def placeholder(index: int) -> str:
    return f"column_{index + 1}"


def names(cells: Sequence[str]) -> list[str]:
    """A name for each cell. No two are the same to a template."""
    wanted = [" ".join(cell.split()) or placeholder(index) for index, cell in enumerate(cells)]
    taken = set(map(fold, wanted))
    copies: dict[str, int] = {}
    result = []
    for name in wanted:
        folded, unique = fold(name), name
        if folded in copies:
            while fold(unique) in taken:
                copies[folded] += 1
                unique = f"{name}_{copies[folded]}"
            taken.add(fold(unique))
        copies.setdefault(folded, 1)
        result.append(unique)
    return result
