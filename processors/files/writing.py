"""Rows of dictionaries to CSV or XLSX on a binary stream. No cell becomes a formula, and no digit is dropped."""

import codecs
import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import chain
from typing import IO, Any

from django.utils.translation import gettext as _

from processors.failures import Invalid
from storage.text import dumps, storable

CONTENT_TYPES = {
    "csv": "text/csv; charset=utf-8",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
Lines = Iterable[Sequence[Any]]
_MOST_ROWS = 1_048_576
_MOST_COLUMNS = 16_384
LONGEST_CELL = 32_767
# A spreadsheet shows a longer number as 1.23E+11, and keeps only 15 of its digits.
_MOST_DIGITS = 11
_NUMBER = re.compile(r"[+-]\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?")
_PHONE = re.compile(r"[+-][\d ().,-]*")
_FORMULA = re.compile(r'[\s"]*[=+\-@＝＋－＠]')


def write(
    stream: IO[bytes], rows: Iterable[Mapping[str, Any]], file_format: str, columns: Sequence[str] | None = None
) -> None:
    """`file_format` is one of CONTENT_TYPES. Without `columns`, they are all the rows' fields, as first met.

    Raises Invalid if the rows do not fit the format.
    """
    if columns is None:
        rows = list(rows)
        columns = list(dict.fromkeys(name for row in rows for name in row))
    lines = chain([columns], ([row.get(name) for name in columns] for row in rows))
    {"csv": _write_csv, "xlsx": _write_xlsx}[file_format](stream, lines)


def _text(value: Any) -> str:
    if isinstance(value, dict | list | bool):
        return dumps(value)
    return "" if value is None else storable(format(value, "f") if isinstance(value, Decimal) else str(value))


def _write_csv(stream: IO[bytes], lines: Lines) -> None:
    # Without the mark, Excel reads the file in the computer's own code page.
    stream.write(codecs.BOM_UTF8)
    # Where the comma is the decimal mark, Excel starts a new cell at each semicolon.
    cells = ([";".join(map(_never_a_formula, _text(value).split(";"))) for value in line] for line in lines)
    csv.writer(codecs.getwriter("utf-8")(stream)).writerows(cells)


def _never_a_formula(text: str) -> str:
    if not _FORMULA.match(text) or _NUMBER.fullmatch(text):
        return text
    # A space stops +7-900-000 from being worked out as a sum, and our reader strips it again.
    return f" {text}" if _PHONE.fullmatch(text) else f"'{text}"


def _write_xlsx(stream: IO[bytes], lines: Lines) -> None:
    import xlsxwriter

    with xlsxwriter.Workbook(stream, {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        # The text format keeps a cell as text when someone edits it, too.
        plain, bold = book.add_format({"num_format": "@"}), book.add_format({"num_format": "@", "bold": True})
        sheet.freeze_panes(1, 0)
        for row, line in enumerate(lines):
            if row >= _MOST_ROWS or len(line) > _MOST_COLUMNS:
                raise Invalid(_("There are more rows or columns than XLSX can hold. Use CSV."))
            if row == 0 and line:
                sheet.set_column(0, len(line) - 1, 20)
            for column, value in enumerate(line):
                _write_cell(sheet, row, column, value, plain if row else bold)


def _write_cell(sheet: Any, row: int, column: int, value: Any, style: Any) -> None:
    text = _text(value)
    if len(text) > LONGEST_CELL:
        message = _("Row %(row)d, column %(column)d is longer than an XLSX cell can hold. Use CSV.")
        raise Invalid(message % {"row": row + 1, "column": column + 1})
    if type(value) in (int, float, Decimal) and 0 < sum(map(str.isdigit, text)) <= _MOST_DIGITS:
        sheet.write_number(row, column, value)
    elif text.startswith("<r>"):
        # XlsxWriter would copy such a string into the sheet as XML. In pieces, it is escaped.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:], style)
    elif text:
        sheet.write_string(row, column, text, style)
