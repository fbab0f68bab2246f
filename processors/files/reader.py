"""Reading any binary stream with a name: one pass to learn its layout, and one to give its records.

A format is a module with two functions. `survey(stream, options)` gives a layout, which is JSON and
has the first cursor in `start`. `read(stream, layout, cursor)` gives the records after a cursor.
"""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import IO

from django.utils.translation import gettext as _

from processors.contract import Arrival
from processors.files import delimited
from processors.files.base import LARGEST_FILE, MEGABYTE, Options, Unreadable
from processors.paths import Data

FORMATS: dict[str, ModuleType] = {"delimited": delimited}
# Content tells the format: exports often carry the wrong extension.
_SIGNATURES = {
    b"PK\x03\x04": "XLSX, ODS, ZIP",
    b"\xd0\xcf\x11\xe0\xa1\xb1": "XLS",
    b"%PDF-": "PDF",
    b"\x1f\x8b": "gzip",
}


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


def survey(stream: IO[bytes], options: Options) -> Data:
    """The layout of a seekable stream. Whatever makes the whole file `Unreadable` is raised here."""
    if stream.seek(0, io.SEEK_END) > LARGEST_FILE:
        raise Unreadable(_("The file is over %(limit)d MB. Split it.") % {"limit": LARGEST_FILE // MEGABYTE})
    name = _format(stream)
    return {**FORMATS[name].survey(stream, options), "format": name}


def read(
    stream: IO[bytes], name: str, layout: Data, cursor: list[int] | None = None
) -> Iterator[tuple[Arrival, list[int]]]:
    """Each record after `cursor`, with the cursor from which to go on."""
    for data, problem, after in FORMATS[layout["format"]].read(stream, layout, cursor or layout["start"]):
        yield Arrival(data, "", {"file": name, "row": after[0]}, problem and f"{name}: {problem}"), after


def _format(stream: IO[bytes]) -> str:
    stream.seek(0)
    head = stream.read(8)
    for signature, title in _SIGNATURES.items():
        if head.startswith(signature):
            raise Unreadable(_("This format (%(title)s) cannot be read. Save it as CSV.") % {"title": title})
    return "delimited"
