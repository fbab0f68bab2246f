"""XLSX, XLS and ODS: from one sheet to rows of cells, spelled as a clean CSV would spell them."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import IO, Any

import python_calamine as calamine
from django.utils.translation import gettext as _

from processors.files import grid, packed
from processors.files.base import Empty, Number, Options, Row, Unreadable, shown, tidy_cell
from processors.paths import Data, fold


def survey(stream: IO[bytes], options: Options) -> Data:
    with _refusing():
        packed.check(stream)
        name, sheet = _choose(_open(stream), options.sheet)
        layout = grid.survey(_rows(sheet, packed.zero_padded(stream, name), 0), options, 0, typed=True)
    return {**layout, "sheet": name}


def read(stream: IO[bytes], layout: Data, cursor: list[int]) -> Iterator[grid.Record]:
    with _refusing():
        sheet = _open(stream).get_sheet_by_name(layout["sheet"])
        yield from grid.records(_rows(sheet, packed.zero_padded(stream, layout["sheet"]), cursor[0]), layout)


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except calamine.PasswordError:
        raise Unreadable(_("The workbook has a password. Save it without one.")) from None
    except BaseException as error:
        # A panic in the library is no Exception, and its class cannot be imported.
        if not isinstance(error, (calamine.CalamineError, *packed.DAMAGE)) and type(error).__name__ != "PanicException":
            raise
        message = _("This is not a whole XLSX, XLS or ODS workbook (%(cause)s). Save it again.")
        raise Unreadable(message % {"cause": shown(str(error))}) from None


def _open(stream: IO[bytes]) -> calamine.CalamineWorkbook:
    stream.seek(0)
    return calamine.CalamineWorkbook.from_filelike(stream)


def _choose(book: calamine.CalamineWorkbook, wanted: str) -> tuple[str, calamine.CalamineSheet]:
    """The sheet with that name or number, or else the only visible one with a table."""
    sheets = [each for each in book.sheets_metadata if each.typ == calamine.SheetTypeEnum.WorkSheet]
    if wanted:
        names = [each.name for each in sheets]
        known = {str(number): name for number, name in enumerate(names, 1)} | {fold(name): name for name in names}
        if name := wanted if wanted in names else known.get(fold(wanted)):
            return name, book.get_sheet_by_name(name)
        message = _("There is no sheet “%(wanted)s”: set `sheet` to one of %(names)s.")
    else:
        visible = (each.name for each in sheets if each.visible == calamine.SheetVisibleEnum.Visible)
        filled = {name: sheet for name in visible if (sheet := book.get_sheet_by_name(name)).start}
        if not filled:
            raise Empty(_("The file is empty."))
        tables = {name: sheet for name, sheet in filled.items() if not _is_note(sheet)} or filled
        if len(names := list(tables)) == 1:
            return tables.popitem()
        message = _("Several sheets have data: set `sheet` to one of %(names)s.")
    raise Unreadable(message % {"wanted": shown(wanted), "names": ", ".join(f"“{shown(name)}”" for name in names[:20])})


def _is_note(sheet: calamine.CalamineSheet) -> bool:
    """A few lines of prose, as exports put on a sheet of their own."""
    if sheet.width > 1 or sheet.height > 10:
        return False
    lines = [row[0] for row in sheet.to_python() if row[0] != ""]
    return all(isinstance(line, str) and len(line.split()) > 1 and any(map(str.isalpha, line)) for line in lines)


def _rows(sheet: calamine.CalamineSheet, padded: dict[tuple[int, int], int], after: int) -> Iterator[Row]:
    if not sheet.start:
        return
    # The library gives the empty rows above the table, but not the empty columns to its left.
    left = sheet.start[1]
    for number, values in enumerate(sheet.iter_rows(), 1):
        if number > after and any(cells := list(map(_text, values))):
            for index, cell in enumerate(cells if padded else ()):
                if isinstance(cell, Number) and cell.isdigit():
                    cells[index] = Number(cell.zfill(padded.get((number, left + index), 0)))
            yield number, cells, "", number


def _text(value: Any) -> str:
    if isinstance(value, str):
        return tidy_cell(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        # Fifteen digits are what a spreadsheet shows: 0.1 + 0.2 is 0.3 there. A whole number keeps all of its own.
        digits = repr(value).removesuffix(".0") if value % 1 == 0 else f"{value:.15g}"
        return Number(format(Decimal(digits), "f"))
    if isinstance(value, timedelta):
        minutes, seconds = divmod(abs(round(value.total_seconds())), 60)
        return f"{'-' * (value.days < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return value.isoformat() if isinstance(value, date | time) else ""
