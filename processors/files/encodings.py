"""Which encoding a text file is in."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from django.utils.translation import gettext as _

from processors.files.base import MEGABYTE, Unreadable

_SAMPLE = 64 * 1024
# UTF-32 comes first, since its mark starts with that of UTF-16.
_MARKS = {name: "\ufeff".encode(name) for name in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")}
# Reading resumes at a byte offset, which rules out the encodings that have shift states.
_STATELESS = re.compile(
    r"ascii|utf-8|utf-16(-[lb]e)?|cp(125\d|437|8\d\d|9\d\d)|iso8859-\d+|koi8-\w|mac-\w+|gb\w+|big5|shift_jis|euc_kr"
)
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x1a\x1c-\x1f]")
_HIGH = re.compile(rb"[\x80-\xff]")
_HIGH_PAIR = re.compile(rb"[\xc0-\xff](?=[\xc0-\xff])")
_HIGH_BESIDE_ASCII = re.compile(rb"[A-Za-z](?=[\xc0-\xff])|[\xc0-\xff](?=[A-Za-z])")
# The bytes of №, €, and of the Russian abbreviations and one-letter words в, г, д, к, р, с, т, у.
_RUSSIAN_ALONE = re.compile(rb"(?<![A-Za-z])[\xb9\x88\xe2\xe3\xe4\xea\xf0-\xf3](?![A-Za-z])")
_FOREIGN_RUN = re.compile(r"[^\x00-\x7f\s«»“”„‘’–—…№€]{2,}")
_RUSSIAN_WORD = re.compile(r"[А-ЯЁІЇЄҐЎ]+|(?:[А-ЯЁІЇЄҐЎ]*+[а-яёіїєґў]{2,}+)+|[А-ЯЁІЇЄҐЎ][а-яёіїєґў]|[а-я]{2}")


def canonical(name: str) -> str:
    """Python's name for an encoding that can be read, else nothing."""
    try:
        name = codecs.lookup(name).name.removesuffix("-sig")
    except (LookupError, ValueError):
        return ""
    return name if _STATELESS.fullmatch(name) else ""


def detect(stream: IO[bytes], stated: str) -> tuple[str, int]:
    """The encoding, and the offset at which the text starts. A byte-order mark outranks `stated`."""
    stream.seek(0)
    head = stream.read(4096)
    for name, mark in _MARKS.items():
        if head.startswith(mark):
            return name, len(mark)
    stated = canonical(stated)
    if stated in ("", "utf-16") and (wide := _unmarked_utf16(head)):
        return wide, 0
    if stated:
        return "utf-16-le" if stated == "utf-16" else stated, 0
    if len(_CONTROL.findall(head)) > max(4, len(head) // 25):
        raise Unreadable(_("This is not a text file."))
    sample = _beyond_ascii(stream)
    text = sample.decode("utf-8", "replace")
    damaged = text.count("\ufffd")
    # A few bad bytes in UTF-8 spoil only their own rows.
    if len(text) - len(text.encode("ascii", "ignore")) >= 2 * damaged:
        return "utf-8", 0
    return _windows(sample), 0


def lossless(encoding: str) -> str:
    """The error handler with which bad bytes survive decoding, so that offsets can be counted."""
    return "surrogatepass" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"


@contextmanager
def text_from(stream: IO[bytes], encoding: str, offset: int) -> Iterator[IO[str]]:
    stream.seek(offset)
    text = io.TextIOWrapper(stream, encoding, lossless(encoding), newline="")
    try:
        yield text
    except UnicodeError:
        raise Unreadable(_("The file is cut off or is not in %(encoding)s.") % {"encoding": encoding}) from None
    finally:
        # Otherwise the wrapper would close the caller's stream.
        with suppress(ValueError):
            text.detach()


def ends_line(stream: IO[bytes], encoding: str) -> bool:
    stream.seek(-len("\n".encode(encoding)), io.SEEK_END)
    return stream.read().decode(encoding, "replace") in ("\n", "\r")


def _unmarked_utf16(head: bytes) -> str:
    """In Latin and Cyrillic text every other byte is 0 or 4."""
    even, odd = ((part.count(0) + part.count(4)) / (len(part) or 1) for part in (head[::2], head[1::2]))
    return "utf-16-le" if odd - even > 0.6 else "utf-16-be" if even - odd > 0.6 else ""


def _beyond_ascii(stream: IO[bytes]) -> bytes:
    """A sample of the lines that are not ASCII, however late in the file they come."""
    stream.seek(0)
    sample = b""
    while len(sample) < _SAMPLE and (chunk := stream.read(MEGABYTE)):
        if _HIGH.search(chunk[-1:]):
            chunk += stream.readline(1024)
        if not chunk.isascii():
            sample += b"\n".join(line for line in chunk.splitlines() if not line.isascii())
    return sample[:_SAMPLE]


def _windows(sample: bytes) -> str:
    """Cyrillic words are runs of high bytes, while an accented letter stands among plain ones.

    On a few rows this is surer than a general detector, which here only suggests a third encoding.
    """
    cyrillic = len(_HIGH_PAIR.findall(sample)) + len(_RUSSIAN_ALONE.findall(sample)) / 100
    name = "cp1251" if cyrillic > len(_HIGH_BESIDE_ASCII.findall(sample)) else "cp1252"
    runs = _FOREIGN_RUN.findall(sample.decode(name, "replace"))
    odd = sum(not _RUSSIAN_WORD.fullmatch(run) if name == "cp1251" else len(run) > 3 for run in runs)
    if odd * 4 <= len(runs):
        return name

    import charset_normalizer

    message = _("The text is not in UTF-8, UTF-16, Windows-1251 or Windows-1252: set `encoding`.")
    if (guess := charset_normalizer.from_bytes(sample).best()) and canonical(guess.encoding):
        message += " " + _("It may be %(name)s.") % {"name": canonical(guess.encoding)}
    raise Unreadable(message)
