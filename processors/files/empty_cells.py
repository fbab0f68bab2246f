"""A sheet's cells that look filled to a person: those under a merged cell, errors and formulas without results."""

from django.utils.translation import gettext as _

from processors.files import headers
from processors.files.base import Blank, Covered, Number, shown
from processors.paths import Data


def complete(cells: list[str], layout: Data) -> str:
    """Put into a sheet's empty cells what a person sees there. Returns what is wrong with the row."""
    header, problem = layout["header"], ""
    is_title = headers.filled(cells) == 1 and not any(isinstance(cell, Covered) and cell.down for cell in cells)
    for index, cell in enumerate(cells[: len(header)]):
        if cell or (any(header) and not header[index]):
            continue
        if isinstance(cell, Covered):
            cell = _across(cell, is_title) if cell.across else cell.value
        cells[index] = cell.text if isinstance(cell, Blank) else cell
        problem = problem or _problem(cell, layout["names"][index], as_typed=index in layout["as_typed"])
    return problem


def _problem(cell: str, column: str, *, as_typed: bool) -> str:
    if isinstance(cell, Covered):
        message = _("A title or a number is merged across several columns, into “%(name)s”. Unmerge it.")
        return message % {"name": shown(column)}
    if isinstance(cell, Blank) and cell.text.startswith("="):
        message = _("The formula in “%(name)s” has no saved result. Open the file in a spreadsheet, and save it.")
        return message % {"name": shown(column)}
    if isinstance(cell, Blank) and not as_typed:
        message = _("“%(name)s” has the error %(error)s. Correct it, or list the column in `text_columns`.")
        return message % {"name": shown(column), "error": shown(cell.text)}
    return ""


def _across(cell: Covered, is_title: bool) -> str:
    """A word holds for each column that it spans. A number may be their sum, so it is not repeated."""
    return cell if is_title or isinstance(cell.value, Number) else cell.value
