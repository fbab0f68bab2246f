"""The bytes of a webhook's post: read within their limit, and unpacked."""

import gzip
import io
import zlib
from contextlib import suppress

from django.conf import settings
from django.http import HttpRequest
from django.utils.translation import gettext as _

from processors.files.base import MEGABYTE

LIMIT_WITH_FILES = 100 * MEGABYTE
# How many levels a posted record may have.
DEEPEST = 32
MULTIPART = "multipart/form-data"
FORM_TYPES = ("application/x-www-form-urlencoded", "text/plain", "")


class Unreadable(Exception):
    pass


class TooLarge(Exception):
    pass


def may_hold_files(content_type: str, disposition: str) -> bool:
    """Whether the headers call a body multipart, or a file rather than fields."""
    kind = content_type.partition(";")[0].strip().lower()
    is_xml = kind.endswith("/xml") or (kind.startswith("application/") and kind.endswith("+xml"))
    return "filename" in disposition.lower() or not (kind in FORM_TYPES or "json" in kind or is_xml)


def limit(content_type: str, disposition: str, *, keep_files: bool) -> int:
    if keep_files and may_hold_files(content_type, disposition):
        return LIMIT_WITH_FILES
    return int(settings.DATA_UPLOAD_MAX_MEMORY_SIZE)


def read(request: HttpRequest, *, keep_files: bool) -> tuple[bytes, bytes]:
    """The body as it was sent, and unpacked. `request.body` has one limit for the whole site, so it is not used."""
    most = limit(request.content_type or "", request.headers.get("Content-Disposition", ""), keep_files=keep_files)
    length = str(request.META.get("CONTENT_LENGTH") or "")
    if length.isdecimal() and int(length) > most:
        raise _over(most)
    # Some servers, such as gunicorn, give a chunked body no length, and Django would take it for empty.
    is_unmeasured = not length and request.META.get("wsgi.input_terminated")
    stream = request.META["wsgi.input"] if is_unmeasured else request
    sent = stream.read(most + 1)
    body = sent if len(sent) > most else _unpacked(sent, request.headers.get("Content-Encoding", "").lower(), most)
    if len(body) > most:
        raise _over(most)
    return sent, body


def _over(most: int) -> TooLarge:
    return TooLarge(_("The post is over %(size)d MB.") % {"size": most // MEGABYTE})


def _unpacked(sent: bytes, encoding: str, most: int) -> bytes:
    """Stops just past `most`. Other labels are passed over, as senders also put a charset in this header."""
    if encoding in ("br", "compress", "deflate", "zstd"):
        raise Unreadable(_("The body is packed with %(name)s. Use gzip, or send it unpacked.") % {"name": encoding})
    # A proxy may unpack a body and leave its header.
    if encoding not in ("gzip", "x-gzip") or not sent.startswith(b"\x1f\x8b"):
        return sent
    try:
        return gzip.GzipFile(fileobj=io.BytesIO(sent)).read(most + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise Unreadable(_("The gzip body cannot be unpacked: %(problem)s.") % {"problem": error}) from None


def header_text(value: str) -> str:
    """A server reads every header as Latin-1, though senders mostly write UTF-8."""
    with suppress(UnicodeError):
        return value.encode("latin-1").decode()
    return value
