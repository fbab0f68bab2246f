"""XLSX, XLS and ODS: from one sheet to rows of cells, spelled as a clean CSV would spell them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, repeat
from typing import IO, Any

import python_calamine as calamine
from django.utils.translation import gettext as _

from processors.files import grid, packed, sheet_details
from processors.files.base import Blank, Covered, Empty, Number, Options, Row, Unreadable, shown, tidy_cell
from processors.paths import Data, fold

# In XLS, the record that asks for a password follows the one that opens the workbook.
_LOCKED_XLS = re.compile(rb"\x09\x08\x10\0\0\x06\x05\0.{12}(?:\x86\0\0\0)?\x2f\0", re.DOTALL)


def survey(stream: IO[bytes], options: Options) -> Data:
    with _damage_as_unreadable():
        packed.check(stream)
        name, sheet = _choose(_open(stream), options.sheet)
        padded = packed.zero_padded(stream, name)
        details = sheet_details.find(stream, name, sheet.merged_cell_ranges)
        layout = grid.survey(lambda: _rows(sheet, padded, details, 0), options, 0, typed=True)
    return {**layout, "sheet": name, "unseen": bool(details.merged or details.blanks)}


def read(stream: IO[bytes], layout: Data, cursor: list[int]) -> Iterator[grid.Record]:
    with _damage_as_unreadable():
        name = layout["sheet"]
        sheet = _open(stream).get_sheet_by_name(name)
        details = sheet_details.Details()
        if layout.get("unseen"):
            details = sheet_details.find(stream, name, sheet.merged_cell_ranges)
        padded = packed.zero_padded(stream, name)
        yield from grid.records(_rows(sheet, padded, details, cursor[0]), layout)


@contextmanager
def _damage_as_unreadable() -> Iterator[None]:
    try:
        yield
    except calamine.PasswordError:
        raise Unreadable(_("The workbook has a password. Save it without one.")) from None
    except BaseException as error:
        # A panic in the library is no Exception, and its class cannot be imported.
        is_panic = type(error).__name__ == "PanicException"
        if not (is_panic or isinstance(error, (calamine.CalamineError, *packed.DAMAGE))):
            raise
        message = _("This is not a whole XLSX, XLS or ODS workbook (%(cause)s). Save it again.")
        raise Unreadable(message % {"cause": shown(str(error))}) from None


def _open(stream: IO[bytes]) -> calamine.CalamineWorkbook:
    stream.seek(0)
    try:
        return calamine.CalamineWorkbook.from_filelike(stream)
    except calamine.CalamineError:
        # Given a stream, the library tries each format, and says only that none fits.
        if _has_password(stream):
            raise calamine.PasswordError from None
        raise


def _has_password(stream: IO[bytes]) -> bool:
    if archive := packed.archive_of(stream):
        manifest = "META-INF/manifest.xml"
        return manifest in archive.namelist() and b"encryption-data" in archive.read(manifest)
    stream.seek(0)
    content = stream.read()
    return "EncryptedPackage".encode("utf-16-le") in content or bool(_LOCKED_XLS.search(content))


def _choose(book: calamine.CalamineWorkbook, wanted: str) -> tuple[str, calamine.CalamineSheet]:
    """The sheet with that name or number, or else the only visible one with a table."""
    sheets = [each for each in book.sheets_metadata if each.typ == calamine.SheetTypeEnum.WorkSheet]
    if wanted:
        name = _sheet_name(wanted, [each.name for each in sheets])
        return name, book.get_sheet_by_name(name)
    visible = (each.name for each in sheets if each.visible == calamine.SheetVisibleEnum.Visible)
    filled = {name: sheet for name in visible if (sheet := book.get_sheet_by_name(name)).start}
    if not filled:
        raise Empty(_("The file is empty."))
    tables = {name: sheet for name, sheet in filled.items() if not _is_note(sheet)} or filled
    if len(tables) > 1:
        message = _("Several sheets have data: set `sheet` to one of %(names)s.")
        raise Unreadable(message % {"names": _listed(list(tables))})
    return tables.popitem()


def _sheet_name(wanted: str, names: list[str]) -> str:
    by_number = {str(number): name for number, name in enumerate(names, 1)}
    by_folded_name = {fold(name): name for name in names}
    found = wanted if wanted in names else (by_number | by_folded_name).get(fold(wanted))
    if not found:
        message = _("There is no sheet “%(wanted)s”: set `sheet` to one of %(names)s.")
        raise Unreadable(message % {"wanted": shown(wanted), "names": _listed(names)})
    return found


def _listed(names: list[str]) -> str:
    return ", ".join(f"“{shown(name)}”" for name in names[:20])


def _is_note(sheet: calamine.CalamineSheet) -> bool:
    """A few lines of prose, as exports put on a sheet of their own."""
    if sheet.width > 1 or sheet.height > 10:
        return False
    lines = [row[0] for row in sheet.to_python() if row[0] != ""]
    return all(isinstance(line, str) and len(line.split()) > 1 and any(map(str.isalpha, line)) for line in lines)


def _rows(
    sheet: calamine.CalamineSheet, padded: dict[tuple[int, int], int], details: sheet_details.Details, after: int
) -> Iterator[Row]:
    if not sheet.start or not sheet.end:
        return
    # The library gives the empty rows above the table, but not the empty columns to its left.
    left = sheet.start[1]
    # Nor does it give last rows that have only formulas without results.
    below: Iterator[list[Any]] = repeat([""] * sheet.width, max(details.blanks, default=0) - sheet.end[0])
    merged = _Merged(details.merged, left)
    for number, values in enumerate(chain(sheet.iter_rows(), below), 1):
        if number <= after and number not in merged.starting:
            continue
        cells = list(map(_text, values))
        for index, cell in enumerate(cells if padded else ()):
            if isinstance(cell, Number) and cell.isdigit():
                cells[index] = Number(cell.zfill(padded.get((number, left + index), 0)))
        blanks = details.blanks.get(number - 1, {})
        for column, blank in blanks.items():
            if 0 <= column - left < len(cells):
                cells[column - left] = blank
        if any(cells) or blanks:
            merged.cover(number, cells)
            if number > after:
                yield number, cells, "", number


class _Merged:
    """Marks the cells that merged ones cover, row by row."""

    def __init__(self, ranges: list[tuple[sheet_details.Place, sheet_details.Place]], left: int) -> None:
        # By the number of its first row: each range's height and its first and last index in a row.
        self.starting: dict[int, list[tuple[int, int, int]]] = {}
        for (top, first), (bottom, last) in ranges:
            self.starting.setdefault(top + 1, []).append((bottom - top + 1, first - left, last - left))
        # By index in a row: the value, first row, height and first index of the latest range there.
        self.latest: dict[int, tuple[str, int, int, int]] = {}

    def cover(self, number: int, cells: list[str]) -> None:
        for height, first, last in self.starting.get(number, ()):
            if 0 <= first < len(cells) and (cells[first] or isinstance(cells[first], Blank)):
                indexes = range(first, min(last + 1, len(cells)))
                self.latest.update(dict.fromkeys(indexes, (cells[first], number, height, first)))
        for index, (value, top, height, first) in self.latest.items():
            if number < top + height and not cells[index] and (number, index) != (top, first):
                cell = cells[index] = Covered()
                cell.value, cell.top, cell.height = value, top, height
                cell.down, cell.across = number > top, index > first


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
