"""The body of a webhook's post, as records."""

import io
import re
from contextlib import suppress
from mimetypes import guess_extension
from typing import Any
from urllib.parse import parse_qsl

from django.core.exceptions import RequestDataTooBig, SuspiciousOperation
from django.core.files.uploadhandler import MemoryFileUploadHandler
from django.http import HttpRequest
from django.http.multipartparser import MultiPartParser, MultiPartParserError
from django.utils.http import parse_header_parameters
from django.utils.translation import gettext as _

from config.web import bodies
from config.web.bodies import DEEPEST, TooLarge, Unreadable
from config.web.form_fields import nest
from processors import charsets, kept_files, xml_data
from processors.kept_files import File
from processors.paths import Data
from storage.text import parse

MOST_FIELDS = 10_000
_PING = re.compile(rb"\s*(?:test=test|webhook_id=\d+)\s*")


def is_ping(request: HttpRequest, body: bytes) -> bool:
    """A form builder checks an address with `test=test`, under whatever type it is set to send.

    WooCommerce does so with `webhook_id=N`. Neither signs it.
    """
    if _PING.fullmatch(body):
        return True
    small_form = request.content_type == bodies.MULTIPART and len(body) < 1024
    return small_form and records(request, body)[0] == [{"test": "test"}]


def records(request: HttpRequest, body: bytes, *, keep_files: bool = False) -> tuple[list[Data], bool]:
    """What was posted, and whether it came as a list. `keep_files` stores files, so check the signature first."""
    content_type = request.content_type or ""
    disposition = request.headers.get("Content-Disposition", "")
    charset = (request.content_params or {}).get("charset", "")
    if content_type == bodies.MULTIPART:
        return [nest(_multipart(request, body, charset, keep_files))], False
    if keep_files and bodies.may_hold_files(content_type, disposition):
        return [nest([("file", _whole_file(body, content_type, disposition))])], False
    if is_xml(request, body, keep_files=keep_files):
        return [_from_xml(_decode(body, charset).lstrip() if charset else body.lstrip())], False
    text = _decode(body, charset).strip()
    # Senders mislabel JSON all the time: curl calls it a form unless told.
    if text.startswith(("{", "[")) or "json" in content_type:
        return _from_json(text)
    if content_type not in bodies.FORM_TYPES or "=" not in text:
        raise Unreadable(_("Send a JSON object, a list of them, XML, a form or multipart."))
    try:
        # Latin-1 gives the bytes back, so that they are decoded like any other body.
        pairs = parse_qsl(body.strip().decode("latin-1"), True, encoding="latin-1", max_num_fields=MOST_FIELDS)
    except ValueError:
        raise Unreadable(_("The form has too many fields.")) from None
    return [nest((_recode(name, charset), _recode(value, charset)) for name, value in pairs)], False


def is_xml(request: HttpRequest, body: bytes, *, keep_files: bool) -> bool:
    """XML may name its own encoding, so it is told apart before the body is taken for UTF-8."""
    content_type = request.content_type or ""
    disposition = request.headers.get("Content-Disposition", "")
    if content_type == bodies.MULTIPART or (keep_files and bodies.may_hold_files(content_type, disposition)):
        return False
    charset = (request.content_params or {}).get("charset", "")
    return _decode(body, charset or "latin-1").lstrip().startswith("<")


def _decode(content: bytes, charset: str) -> str:
    encoding = charsets.codec_name(charset or "utf-8")
    if not encoding:
        raise Unreadable(_("Unknown charset “%(name)s”.") % {"name": charset})
    try:
        return charsets.decode(content, encoding)
    except UnicodeError:
        problem = _("The body is not %(charset)s text. Name its charset in the Content-Type header.")
        raise Unreadable(problem % {"charset": charset or "UTF-8"}) from None


def _recode(text: str, charset: str) -> str:
    return _decode(text.encode("latin-1"), charset)


def _from_json(text: str) -> tuple[list[Data], bool]:
    try:
        value = parse(text)
    except (ValueError, ArithmeticError) as error:
        raise Unreadable(_("This is not valid JSON: %(problem)s.") % {"problem": error}) from None
    except RecursionError:
        raise Unreadable(_("A record is nested more than 32 deep.")) from None
    found = value if isinstance(value, list) else [value]
    if not all(isinstance(each, dict) for each in found):
        raise Unreadable(_("Send a JSON object, a list of them, XML, a form or multipart."))
    if _is_deeper(found, DEEPEST + 1):
        raise Unreadable(_("A record is nested more than 32 deep."))
    return found, isinstance(value, list)


def _from_xml(content: bytes | str) -> Data:
    try:
        found = xml_data.parse(content)
    except xml_data.NotXml as error:
        raise Unreadable(str(error)) from None
    if _is_deeper(found, DEEPEST):
        raise Unreadable(_("A record is nested more than 32 deep."))
    return found


def _whole_file(body: bytes, content_type: str, disposition: str) -> File:
    if not body:
        raise Unreadable(_("The post is empty."))
    parameters = parse_header_parameters(charsets.with_real_labels(bodies.header_text(disposition)))[1]
    return _file(parameters.get("filename") or "file" + (guess_extension(content_type) or ""), content_type, body)


def _file(name: str, content_type: str, content: bytes) -> File:
    if len(content) > kept_files.LARGEST:
        raise TooLarge(_("The file “%(name)s” is over 25 MB.") % {"name": name[:200]})
    return File(name, content_type, content)


def _is_deeper(value: Any, levels: int) -> bool:
    members = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(each, levels - 1) for each in members if isinstance(each, dict | list))


class _InMemory(MemoryFileUploadHandler):
    """The whole post is in memory already, and within its limit."""

    def handle_raw_input(self, *args: Any, **options: Any) -> None:
        self.activated = True


class _Parser(MultiPartParser):
    def sanitize_file_name(self, file_name: str) -> str | None:
        # Read as Latin-1, a UTF-8 name has unprintable characters, which Django would drop.
        with suppress(UnicodeError):
            file_name = file_name.encode("latin-1").decode()
        return super().sanitize_file_name(file_name)


def _multipart(request: HttpRequest, body: bytes, charset: str, keep_files: bool) -> list[tuple[str, Any]]:
    try:
        parser = _Parser({**request.META, "CONTENT_LENGTH": len(body)}, io.BytesIO(body), [_InMemory()], "latin-1")
        fields, files = parser.parse()
    except RequestDataTooBig:
        raise TooLarge(_("The post's fields are over 10 MB.")) from None
    except (MultiPartParserError, SuspiciousOperation) as error:
        raise Unreadable(_("The multipart body cannot be read: %(problem)s") % {"problem": error}) from None

    def name_of(name: str) -> str:
        # Django has decoded the parts' headers as UTF-8 already, or left them as bytes.
        with suppress(UnicodeError, Unreadable):
            return _recode(name, charset)
        return name

    pairs: list[tuple[str, Any]] = [
        (name_of(name), _recode(str(value), charset)) for name, values in fields.lists() for value in values
    ]
    for name, uploads in files.lists():
        if keep_files:
            pairs += [(name_of(name), _file(each.name or "", each.content_type or "", each.read())) for each in uploads]
        else:
            pairs += [(name_of(name), {"filename": each.name, "size": each.size}) for each in uploads]
    if not pairs:
        raise Unreadable(_("The multipart body has no fields."))
    # Django passes over a file that is cut short, and says nothing.
    if keep_files and f"--{(request.content_params or {}).get('boundary')}--".encode() not in body:
        raise Unreadable(_("The multipart body is cut short."))
    return pairs
