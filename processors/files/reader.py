"""Reading any binary stream with a name: one pass to learn its layout, and one to give its records.

A format is a module with two functions. `survey(stream, options)` gives a layout, which is JSON and
has the first cursor in `start`. `read(stream, layout, cursor)` gives the records after a cursor.
"""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import IO

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from processors import xml_data
from processors.contract import Arrival
from processors.files import formats, grid
from processors.files.base import LARGEST_FILE, MEGABYTE, Options, Unreadable, shown
from processors.paths import Data

# Each module's name and title. It is imported when first needed.
FORMATS = {
    "delimited": gettext_lazy("Delimited text"),
    "workbook": gettext_lazy("Workbook"),
    "json_document": "JSON",
    "json_lines": "JSON Lines",
    "xml_document": "XML",
}
# A page ends after about this much of a file that is read as a stream.
PAGE_BYTES = 4 * MEGABYTE


@contextmanager
def seekable(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """`stream`, or a temporary copy if it can be read only once."""
    if stream.seekable():
        yield stream
        return
    with tempfile.TemporaryFile() as copy:
        while copy.tell() <= LARGEST_FILE and (chunk := stream.read(MEGABYTE)):
            copy.write(chunk)
        yield copy


def check_size(stream: IO[bytes]) -> None:
    if stream.seek(0, io.SEEK_END) > LARGEST_FILE:
        raise Unreadable(_("The file is over %(limit)d MB. Split it.") % {"limit": LARGEST_FILE // MEGABYTE})


def survey(stream: IO[bytes], options: Options, name: str = "") -> Data:
    """The layout of a seekable stream. Whatever makes the whole file `Unreadable` is raised here."""
    check_size(stream)
    found = formats.detect(stream, options, name)
    layout = {**_module(found).survey(stream, options), "format": found}
    is_one_line = found == "delimited" and len(layout["names"]) == 1 and not any(read(stream, name, layout))
    if is_one_line and name.lower().endswith((".xls", ".xlsx", ".ods")):
        raise Unreadable(
            _("This is no workbook, but one line of text: “%(text)s”.") % {"text": shown(layout["names"][0])}
        )
    return layout


def read(
    stream: IO[bytes], name: str, layout: Data, cursor: list[int] | None = None
) -> Iterator[tuple[Arrival, list[int]]]:
    """Each record after `cursor`, with the cursor from which to go on."""
    mark = xml_data.MARK if layout["format"] == "xml_document" else {}
    for data, problem, after in _module(layout["format"]).read(stream, layout, cursor or layout["start"]):
        meta = {"file": name, "row": after[0], **mark}
        yield Arrival(data, "", meta, problem and f"{name}: {problem}", misread_as=grid.misreading(data)), after


def pages(
    stream: IO[bytes], name: str, layout: Data, cursor: list[int] | None, size: int
) -> Iterator[tuple[list[Arrival], list[int] | None]]:
    """Up to `size` records at a time, with the cursor from which to go on. The last page has none."""
    arrivals: list[Arrival] = []
    began_at = 0
    for arrival, after in read(stream, name, layout, cursor):
        if len(arrivals) >= size or (arrivals and stream.tell() - began_at > PAGE_BYTES):
            yield arrivals, cursor
            arrivals = []
        if not arrivals:
            began_at = stream.tell()
        arrivals.append(arrival)
        cursor = after
    yield arrivals, None


def _module(format_name: str) -> ModuleType:
    return import_module(f"processors.files.{format_name}")
