"""What is learnt from a workbook's ZIP archive, because the library does not tell or would tell too late."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO
from xml.etree import ElementTree

from django.utils.translation import gettext as _

from processors.files.base import LARGEST_FILE, MEGABYTE, Unreadable

SIGNATURE = b"PK\x03\x04"
# What a damaged or encrypted archive raises.
DAMAGE = (zipfile.BadZipFile, zlib.error, ElementTree.ParseError, EOFError, RuntimeError, ValueError, LookupError)
# The library reserves memory for the whole rectangle, and the process dies if it gets none.
MOST_CELLS = 20_000_000
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c(?=[^>]*?\sr="([A-Z]{1,4})(\d{1,9})")(\s[^>]*)(?<!/)>')
_STYLE = re.compile(rb'\ss="(\d+)"')


def archive_of(stream: IO[bytes]) -> zipfile.ZipFile | None:
    stream.seek(0)
    return zipfile.ZipFile(stream) if stream.read(4) == SIGNATURE else None


def check(stream: IO[bytes]) -> None:
    if not (archive := archive_of(stream)):
        return
    if sum(member.file_size for member in archive.infolist()) > LARGEST_FILE:
        message = _("The workbook is over %(limit)d MB when unpacked. Split it, or save it as CSV.")
        raise Unreadable(message % {"limit": LARGEST_FILE // MEGABYTE})
    # Reading each member to its end also shows up one that is larger than it claims.
    for member in archive.namelist():
        letters, height = set(), 0
        for column, row, _attributes in _cells(archive, member):
            letters.add(column)
            height = max(height, int(row))
        if height * (max(map(column_index, letters), default=0) + 1) > MOST_CELLS:
            message = _("A sheet spans over 20 million cells, down to row %(row)d. Clear stray cells, or split it.")
            raise Unreadable(message % {"row": height})


def zero_padded(stream: IO[bytes], sheet: str) -> dict[tuple[int, int], int]:
    """By row number and column index, the width of each XLSX cell with a format such as 000000."""
    archive = archive_of(stream)
    if not archive or not {"xl/styles.xml", "xl/workbook.xml"} <= set(archive.namelist()):
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    codes = {each.get("numFmtId"): each.get("formatCode", "") for each in styles.iterfind("{*}numFmts/*")}
    widths = {
        str(index).encode(): len(code)
        for index, style in enumerate(styles.iterfind("{*}cellXfs/*"))
        if re.fullmatch("0{2,40}", code := codes.get(style.get("numFmtId"), ""))
    }
    if not widths:
        return {}
    return {
        (int(row), column_index(column)): widths[style[1]]
        for column, row, attributes in _cells(archive, member_of(archive, sheet))
        if (style := _STYLE.search(attributes)) and style[1] in widths
    }


def member_of(archive: zipfile.ZipFile, sheet: str) -> str:
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/*")
    ids = {each.get("name"): value for each in sheets for name, value in each.items() if name.endswith("}id")}
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = {each.get("Id"): each.get("Target", "") for each in links}[ids[sheet]]
    wanted = target.lstrip("/") if target.startswith(("/", "xl/")) else f"xl/{target}"
    # Some programs spell a member one way in the link and another in the archive.
    return {name.replace("\\", "/").lower(): name for name in archive.namelist()}[wanted.lower()]


def overlapping_chunks(archive: zipfile.ZipFile, member: str) -> Iterator[bytes]:
    """Each repeats the end of the one before, so that a search misses nothing at the seam."""
    with archive.open(member) as content:
        seam = b""
        while chunk := content.read(MEGABYTE):
            yield seam + chunk
            seam = chunk[-256:]


def _cells(archive: zipfile.ZipFile, member: str) -> Iterator[tuple[bytes, bytes, bytes]]:
    """The column, row and attributes of each filled cell. One at the seam of two chunks may come twice."""
    for chunk in overlapping_chunks(archive, member):
        yield from _FILLED_CELL.findall(chunk)


def column_index(letters: bytes) -> int:
    """0 for A, and 26 for AA."""
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters))) - 1
