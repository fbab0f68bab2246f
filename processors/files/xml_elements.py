"""Going through an XML file piece by piece, from any element on, so that memory does not grow with the file."""

from collections.abc import Iterator, Sequence
from typing import IO, Any, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from django.utils.translation import gettext as _

from processors.files.base import MEGABYTE, Unreadable

_CHUNK = 128 * 1024
_LONGEST = 10 * MEGABYTE
_EXPAT_NAMES = {"utf-16-le": "UTF-16LE", "utf-16-be": "UTF-16BE"}


class _RootFound(Exception):
    pass


class Scan:
    """One reading from the byte `offset`, which is on `line` and lies inside the elements `ancestors`."""

    def __init__(self, stream: IO[bytes], encoding: str, offset: int, line: int = 1, ancestors: Sequence[str] = ()):
        self.stream, self.encoding, self.offset, self.first_line = stream, encoding, offset, line
        self.opening = "".join(f"<{name}>" for name in ancestors).encode(encoding)
        self.parser = expat.ParserCreate(_EXPAT_NAMES.get(encoding, encoding))
        self.parser.buffer_text = True

    def position(self) -> int:
        """Where in the file the parser is."""
        return self.offset + self.parser.CurrentByteIndex - len(self.opening)

    def line(self) -> int:
        return self.first_line + self.parser.CurrentLineNumber - 1

    def chunks(self) -> Iterator[None]:
        """Parse to the end, pausing after each chunk."""
        self.stream.seek(self.offset)
        try:
            self.parser.Parse(self.opening)
            while chunk := self.stream.read(_CHUNK):
                self.parser.Parse(chunk)
                self.check_length(self.position())
                yield
            self.parser.Parse(b"", True)
            yield
        except expat.ExpatError as error:
            message = _("The XML is broken, cut off or not in %(encoding)s at line %(line)d: %(cause)s.")
            facts = {"encoding": self.encoding, "line": self.line(), "cause": expat.ErrorString(error.code)}
            raise Unreadable(message % facts) from None
        except ValueError:
            raise Unreadable(_("XML in %(name)s cannot be read. Save it in UTF-8.") % {"name": self.encoding}) from None

    def check_length(self, start: int) -> None:
        if self.stream.tell() - start > _LONGEST:
            raise Unreadable(_("An element after byte %(offset)d is over 10 MB long.") % {"offset": start})


def find_root(stream: IO[bytes], encoding: str, offset: int) -> tuple[int, int]:
    """The offset and line of the root element. Reading starts there, so a DOCTYPE has no effect on the records."""
    scan = Scan(stream, encoding, offset)

    def found(*_arguments: Any) -> NoReturn:
        raise _RootFound(scan.position(), scan.line())

    def refuse(*_arguments: Any) -> NoReturn:
        raise Unreadable(_("The XML declares entities, which are not read. Export it without them."))

    scan.parser.StartElementHandler = found
    scan.parser.EntityDeclHandler = refuse
    try:
        for _chunk in scan.chunks():
            pass
    except _RootFound as stop:
        return stop.args[0], stop.args[1]
    raise AssertionError("The parser refuses a document that has no root.")


def elements_at(scan: Scan, place: list[str]) -> Iterator[tuple[Element, int]]:
    """Each element that the names in `place` lead to, with the offset at which it starts."""
    path: list[str] = []
    ready: list[tuple[Element, int]] = []
    builder: TreeBuilder | None = None
    start = 0

    def opened(name: str, attributes: dict[str, str]) -> None:
        nonlocal builder, start
        path.append(name)
        if builder is None and path == place:
            builder, start = TreeBuilder(), scan.position()
            scan.parser.CharacterDataHandler = builder.data
        if builder is not None:
            builder.start(name, attributes)

    def closed(name: str) -> None:
        nonlocal builder
        if builder is not None:
            element = builder.end(name)
            if len(path) == len(place):
                ready.append((element, start))
                builder = scan.parser.CharacterDataHandler = None
        path.pop()

    scan.parser.StartElementHandler = opened
    scan.parser.EndElementHandler = closed
    for _chunk in scan.chunks():
        if builder is not None:
            scan.check_length(start)
        yield from ready
        ready.clear()


def value(element: Element) -> Any:
    """The element in the shape that `processors.xml_data` gives. Text with markup in it stays whole, in `#text`."""
    text = (element.text or "").strip()
    if not len(element) and not element.attrib:
        return text
    data: dict[str, Any] = {f"@{name}": each for name, each in element.items()}
    is_mixed = bool(text)
    for child in element:
        is_mixed = is_mixed or bool(child.tail and child.tail.strip())
        if child.tag not in data:
            data[child.tag] = value(child)
        elif isinstance(data[child.tag], list):
            data[child.tag].append(value(child))
        else:
            data[child.tag] = [data[child.tag], value(child)]
    if is_mixed:
        data["#text"] = "".join(element.itertext()).strip()
    return data
