"""What a person sees in a sheet and the workbook library does not give: merged cells, errors and unsaved results."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO
from xml.etree import ElementTree

from processors.files import packed
from processors.files.base import Blank

# A row and a column, counted from 0.
Place = tuple[int, int]
_FORMULA_OR_ERROR = re.compile(rb"""<(?:\w+:)?f[ >/]|\st=["']e["']""")
_ODS_SIGNS = re.compile(rb"-spanned=|:formula=")
_RECALCULATES = re.compile(rb'fullCalcOnLoad="(?:1|true)"')
_ADDRESS = re.compile(r"([A-Z]+)(\d+)")


@dataclass
class Details:
    # The first and last place of each merged range.
    merged: list[tuple[Place, Place]] = field(default_factory=list)
    # By row, then by column.
    blanks: dict[int, dict[int, Blank]] = field(default_factory=lambda: defaultdict(dict))


def find(stream: IO[bytes], sheet: str, merged: list[tuple[Place, Place]] | None) -> Details:
    """`merged` is what the library knows, which is nothing for ODS."""
    found = Details(list(merged or ()))
    archive = packed.archive_of(stream)
    members = archive.namelist() if archive else []
    if archive and "xl/workbook.xml" in members:
        _from_xlsx(archive, packed.member_of(archive, sheet), found)
    elif archive and "content.xml" in members and _mentions(archive, "content.xml", _ODS_SIGNS):
        _from_ods(archive, sheet, found)
    return found


def _mentions(archive: zipfile.ZipFile, member: str, pattern: re.Pattern[bytes]) -> bool:
    """A quick search, which spares most workbooks a second parsing."""
    return any(map(pattern.search, packed.overlapping_chunks(archive, member)))


def _from_xlsx(archive: zipfile.ZipFile, member: str, found: Details) -> None:
    if not _mentions(archive, member, _FORMULA_OR_ERROR):
        return
    zeros, has_results = [], False
    for (row, column), cell in _xlsx_cells(archive, member):
        value, formula = cell.findtext("{*}v"), cell.findtext("{*}f")
        if cell.get("t") == "e":
            found.blanks[row][column] = Blank(value or "#N/A")
        elif formula is None:
            continue
        elif value == "0":
            zeros.append((row, column, formula))
        elif value or cell.get("t") == "inlineStr" or (value == "" and cell.get("t") == "str"):
            has_results = True
        else:
            found.blanks[row][column] = Blank(f"={formula}")
    # Programs that cannot calculate write 0 for every formula, and ask the spreadsheet to calculate on opening.
    if not has_results and _RECALCULATES.search(archive.read("xl/workbook.xml")):
        for row, column, formula in zeros:
            found.blanks[row][column] = Blank(f"={formula}")


def _xlsx_cells(archive: zipfile.ZipFile, member: str) -> Iterator[tuple[Place, ElementTree.Element]]:
    row = -1
    with archive.open(member) as content:
        for _event, element in ElementTree.iterparse(content):
            if element.tag.rpartition("}")[2] != "row":
                continue
            row, column = int(element.get("r", row + 2)) - 1, -1
            for cell in element:
                address = _ADDRESS.fullmatch(cell.get("r", ""))
                column = packed.column_index(address[1].encode()) if address else column + 1
                may_have_formula = len(cell) > 1 or (len(cell) == 1 and cell[0].tag.endswith("f"))
                if may_have_formula or cell.get("t") == "e":
                    yield (row, column), cell
            element.clear()


def _from_ods(archive: zipfile.ZipFile, sheet: str, found: Details) -> None:
    row, is_wanted = 0, False
    with archive.open("content.xml") as content:
        for event, element in ElementTree.iterparse(content, ("start", "end")):
            tag = element.tag.rpartition("}")[2]
            if event == "start" and tag == "table":
                is_wanted = _attributes(element).get("name") == sheet
            elif event == "end" and tag == "table-row":
                if is_wanted:
                    _from_ods_row(element, row, found)
                    row += int(_attributes(element).get("number-rows-repeated", 1))
                element.clear()


def _from_ods_row(cells: ElementTree.Element, row: int, found: Details) -> None:
    column = 0
    for cell in cells:
        given = _attributes(cell)
        height, width = (int(given.get(f"number-{name}-spanned", 1)) for name in ("rows", "columns"))
        if height * width > 1:
            found.merged.append(((row, column), (row + height - 1, column + width - 1)))
        # LibreOffice marks an error in a second attribute of this name.
        if "error" in (value for name, value in cell.items() if name.endswith("}value-type")):
            found.blanks[row][column] = Blank("".join(cell.itertext()).strip())
        elif "formula" in given and "value-type" not in given and not len(cell):
            found.blanks[row][column] = Blank("=" + given["formula"].partition("=")[2])
        column += int(given.get("number-columns-repeated", 1))


def _attributes(element: ElementTree.Element) -> dict[str, str]:
    return {name.rpartition("}")[2]: value for name, value in element.items()}
