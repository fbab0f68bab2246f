"""Which format a file is in. Its content tells, since exports often carry the wrong extension."""

import re
from typing import IO

from django.utils.translation import gettext as _

from processors.files import encodings, json_document, packed, xml_document
from processors.files.base import MEGABYTE, Options, Unreadable

_WORKBOOKS = (packed.SIGNATURE, b"\xd0\xcf\x11\xe0\xa1\xb1")
_REFUSED = {b"%PDF-": "PDF", b"\x1f\x8b": "gzip"}
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[\[\]{])')
# What exports call .xls or .xlsx, and a spreadsheet program opens all the same.
_LOOKALIKES = {
    "HTML": re.compile(
        r"(?:<\?xml[^>]*>\s*)?(?:<!--[^>]*>\s*)*<(?:!doctype html|html)\b"
        r"|<(?:head|body|meta|style|script|link|div|p|br|h\d|center|font|b|span)\b[^>]*>(?![,;|]|\t<\w+>\t)"
        r"|(?:<[^>]*>\s*){0,9}?<table\b[^>]*>\s*<(?:tr|thead|tbody|caption|col|colgroup)\b|<table\b[^>]*\sborder",
        re.IGNORECASE,
    ),
    "MHTML": re.compile(r"MIME-Version: 1", re.IGNORECASE),
    "XML Spreadsheet 2003": re.compile(r"(?=<).*?<(?:\w+:)?Workbook\s[^>]*office:spreadsheet", re.DOTALL),
    "Flat ODS": re.compile(r"(?=<).*?<office:document\s", re.DOTALL),
    "SYLK": re.compile(r"ID;P[^\n]*\n[A-Z];"),
    "RTF": re.compile(r"\{\\rtf"),
}
# A CSV may have a header such as <TICKER>,<DATE>, but it has no closing tags.
_XML = re.compile(r"<\?xml|<!--|<!DOCTYPE|<[^\W\d][^<>]*(?:/>|>(?![,;|]).*?(?:</|/>))", re.DOTALL)
_LINE_BREAK = re.compile(r"[\r\n]\s*?(?=[ \t]*\S)")
_SAMPLE_LINES = 50


def detect(stream: IO[bytes], options: Options, name: str) -> str:
    """One of `reader.FORMATS`. The file's `name` only settles a doubt."""
    stream.seek(0)
    head = stream.read(8)
    if head.startswith(_WORKBOOKS):
        return "workbook"
    for signature, title in _REFUSED.items():
        if head.startswith(signature):
            raise Unreadable(_("This format (%(title)s) cannot be read. Save it as CSV.") % {"title": title})
    encoding, start = encodings.detect(stream, options.encoding or xml_document.declared_encoding(stream))
    stream.seek(start)
    text = stream.read(MEGABYTE).decode(encoding, "replace").strip()
    _refuse_lookalike(text[:8192])
    return _format_of_text(text, extension=name.lower().rpartition(".")[2])


def _refuse_lookalike(text: str) -> None:
    for title, pattern in _LOOKALIKES.items():
        if pattern.match(text):
            message = _(
                "This is %(title)s, whatever its name says. Open it in a spreadsheet, and save it as XLSX or CSV."
            )
            raise Unreadable(message % {"title": title})


def _format_of_text(text: str, extension: str) -> str:
    if _XML.match(text):
        return "xml_document"
    if not text.startswith(("[", "{")):
        bare = json_document.bare(text).strip()
        text = bare if _JSON.match(bare) else text
    if _is_json_lines(text, extension):
        return "json_lines"
    if _JSON.match(text) or (extension == "json" and text.startswith(("[", "{", "/", "`"))):
        return "json_document"
    return "delimited"


def _is_json_lines(text: str, extension: str) -> bool:
    lines = [line.rstrip() for line in _LINE_BREAK.split(text, maxsplit=_SAMPLE_LINES)[:_SAMPLE_LINES]]
    opens_a_document = text.startswith("[") or lines[0] == "{" or lines[0].endswith("[")
    if opens_a_document:
        return False
    whole_objects = sum(line.startswith("{") and line.endswith("}") for line in lines)
    begun_objects = sum(bool(re.match(r'\{\s*"', line)) for line in lines)
    if begun_objects and extension in ("jsonl", "ndjson"):
        return True
    return len(lines) > 1 and (whole_objects * 2 >= len(lines) or begun_objects == len(lines))
