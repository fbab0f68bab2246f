"""Fields and text as the bytes of a request's body."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode
from xml.sax.saxutils import escape

import urllib3
from django.utils.translation import gettext as _

from processors import charsets, kept_files, paths, xml_data
from processors.failures import Invalid
from processors.net import headers
from processors.paths import Data
from processors.templates import as_text
from storage.text import storable

CONTENT_TYPES = {
    "json": "application/json",
    "form": "application/x-www-form-urlencoded",
    "xml": "application/xml; charset=utf-8",
    "multipart": "multipart/form-data",
    "text": "text/plain; charset=utf-8",
}
DEFAULT_ROOT = "record"
LARGEST_MULTIPART = 4 * kept_files.LARGEST
# White space too, since a reader turns a line break in an attribute into a space.
_XML_ENTITIES = {'"': "&quot;", "'": "&apos;", "\n": "&#10;", "\r": "&#13;", "\t": "&#9;"}


def format_of(content_type: str) -> str:
    """The format that a Content-Type stands for, if it leaves no doubt."""
    media = headers.media_type(content_type)
    if media.startswith("multipart/"):
        return "multipart"
    if media == CONTENT_TYPES["form"]:
        return "form"
    return next((name for name in ("json", "xml") if media.endswith((f"/{name}", f"+{name}"))), "")


def codec(label: str) -> str:
    name = charsets.codec_name(label or "utf-8")
    if not name:
        raise Invalid(_("The charset “%(name)s” is not known.") % {"name": label})
    return name


def encoded(text: str, charset: str) -> bytes:
    try:
        return storable(text).encode(codec(charset))
    except UnicodeEncodeError as error:
        values = {"character": error.object[error.start], "charset": charset}
        raise Invalid(_("“%(character)s” cannot be written in %(charset)s.") % values) from None


def check_json(text: str) -> None:
    def refuse(constant: str) -> None:
        raise ValueError(constant)

    try:
        json.loads(text, parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        raise Invalid(_("body_template does not give valid JSON: %(cause)s.") % {"cause": error}) from None


def in_xml(text: str) -> str:
    return escape(text, _XML_ENTITIES)


def read_xml(text: str, setting: str) -> Data:
    try:
        return xml_data.parse(storable(text))
    except xml_data.NotXml as error:
        raise _invalid_xml(setting, error) from None


def _invalid_xml(setting: str, cause: Exception) -> Invalid:
    return Invalid(_("%(setting)s does not give valid XML. %(cause)s") % {"setting": setting, "cause": cause})


def rooted(fields: Data) -> tuple[str, Data]:
    """A document's root and what is in it. Fields that are not one object get a root."""
    if len(fields) == 1:
        [(name, inner)] = fields.items()
        if isinstance(inner, dict):
            return name, inner
    return DEFAULT_ROOT, fields


def xml_text(root: str, fields: Data) -> str:
    import xmltodict

    try:
        text: str = xmltodict.unparse({root: _as_texts(fields)}, full_document=False)
    except ValueError as error:
        raise _invalid_xml("body", error) from None
    text = text.replace("\r", "&#13;")
    read_xml(text, "body")
    return text


def _as_texts(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_texts(each) if isinstance(each, dict) else as_text(each) for each in value]
    if not isinstance(value, dict):
        return as_text(value)
    for name in value:
        if not re.fullmatch(r"#text|@?[^\W\d][\w.:-]*", name):
            raise Invalid(_("“%(name)s” cannot be a name in XML. Give it another in body.") % {"name": name})
    return {name: _as_texts(inner) for name, inner in value.items()}


def xml_bytes(text: str, charset: str) -> bytes:
    """With a declaration that names `charset`, unless the text has its own."""
    declared = charsets.declared_in_xml(text.encode())
    if declared and codec(declared) != codec(charset):
        message = _("The XML declares %(declared)s, but the Content-Type says %(charset)s.")
        raise Invalid(message % {"declared": declared, "charset": charset})
    if not text.startswith("<?xml"):
        text = f'<?xml version="1.0" encoding="{charset or "utf-8"}"?>\n{text}'
    return codecs.encode(storable(text), codec(charset), "xmlcharrefreplace")


def form_text(fields: Data, charset: str) -> str:
    return urlencode([(encoded(name, charset), encoded(as_text(value), charset)) for name, value in _flat(fields)])


def multipart(fields: Data, charset: str) -> tuple[bytes, str]:
    """The body and its boundary. A kept file goes as a file."""
    parts: list[tuple[str, Any]] = []
    size = 0
    for name, value in _flat(fields, files=True):
        if not kept_files.is_file(value):
            parts.append((storable(name), encoded(as_text(value), charset)))
            continue
        file = kept_files.load(value)
        size += len(file.content)
        if size > LARGEST_MULTIPART:
            raise Invalid(_("The files of one request are over 100 MB."))
        parts.append((storable(name), (file.name, file.content, file.type)))
    body, content_type = urllib3.encode_multipart_formdata(parts)
    return body, content_type.partition("boundary=")[2]


def form_value(held: Data, name: str, sent: Any) -> Any:
    """What a receiver holds of a form's field. Some keep `a[b]` as a name, and others make an object of it."""
    for found in (paths.child(held, name), paths.find(held, ".".join(re.findall(r"[^\[\]]+", name)))):
        if found is not paths.MISSING:
            return found
    if isinstance(sent, dict):
        return {key: form_value(held, f"{name}[{key}]", inner) for key, inner in sent.items()}
    if isinstance(sent, list):
        return [form_value(held, f"{name}[{place}]", inner) for place, inner in enumerate(sent)]
    return ""


def _flat(value: Any, name: str = "", *, files: bool = False) -> Iterator[tuple[str, Any]]:
    """As forms name things: `a[b]` and `a[0][b]` for what is nested, and the same name for each of a plain list."""

    def is_plain(each: Any) -> bool:
        return not isinstance(each, dict | list) or (files and kept_files.is_file(each))

    if name and is_plain(value):
        yield name, value
    elif isinstance(value, list) and all(map(is_plain, value)):
        yield from ((name, each) for each in value)
    else:
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flat(inner, f"{name}[{key}]" if name else str(key) or "_", files=files)
