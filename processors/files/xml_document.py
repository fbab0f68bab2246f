"""An XML file: each of its repeated elements is a record. A cursor has the last record's number and offset."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import IO

from django.utils.translation import gettext as _

from processors.files import encodings, grid, objects, xml_elements, xml_outline
from processors.files.base import Options, Unreadable, shown
from processors.paths import Data

_DECLARED = re.compile(rb"""\s*<\?xml[^>]*?\sencoding\s*=\s*["']([^"']+)""")


def declared_encoding(stream: IO[bytes]) -> str:
    stream.seek(0)
    declaration = _DECLARED.match(stream.read(1024))
    name = declaration[1].decode("latin-1") if declaration else ""
    # What can be read as ASCII is not in UTF-16, whatever it says.
    return "" if name.lower().startswith("utf-16") else name


def survey(stream: IO[bytes], options: Options) -> Data:
    encoding, start = _encoding(stream, options.encoding)
    stream.seek(start)
    head = stream.read(1024).decode(encoding, "replace")
    # The parser allows nothing before the declaration, but scripts often print an empty line first.
    blank = head[: len(head) - len(head.lstrip())]
    offset, line = xml_elements.find_root(stream, encoding, start + len(blank.encode(encoding)))
    root = xml_outline.outline(xml_elements.Scan(stream, encoding, offset, line + blank.count("\n")))
    found = {"encoding": encoding, "place": xml_outline.records_place(root, options.items)}
    return {**objects.survey(_entries(stream, found, 0, offset), options, offset), **found}


def read(stream: IO[bytes], layout: Data, cursor: list[int]) -> Iterator[grid.Record]:
    return objects.records(_entries(stream, layout, *cursor), layout)


def _encoding(stream: IO[bytes], stated: str) -> tuple[str, int]:
    declared = "" if stated else declared_encoding(stream)
    if not declared:
        return encodings.detect(stream, stated)
    if not encodings.canonical(declared):
        raise Unreadable(_("XML in %(name)s cannot be read. Save it in UTF-8.") % {"name": shown(declared)})
    # An editor that saves a file as UTF-8 leaves its declaration as it was.
    with suppress(Unreadable):
        if encodings.detect(stream, "")[0] == "utf-8":
            return "utf-8", 0
    return encodings.detect(stream, declared)


def _entries(stream: IO[bytes], layout: Data, after: int, offset: int) -> Iterator[objects.Entry]:
    place = layout["place"]
    scan = xml_elements.Scan(stream, layout["encoding"], offset, ancestors=place[:-1] if after else ())
    # The element at a cursor has been given already.
    elements = islice(xml_elements.elements_at(scan, place), 1 if after else 0, None)
    for number, (element, start) in enumerate(elements, after + 1):
        value = xml_elements.value(element)
        try:
            data, problem = objects.fields(value if isinstance(value, dict) else {element.tag: value})
        except RecursionError:
            raise Unreadable(objects.too_deep()) from None
        yield number, data, problem, start
