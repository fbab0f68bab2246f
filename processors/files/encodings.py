"""Which encoding a text file is in."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from django.utils.translation import gettext as _

from processors import charsets
from processors.files.base import MEGABYTE, Unreadable

_SAMPLE = 64 * 1024
# UTF-32 comes first, since its mark starts with that of UTF-16.
_MARKS = {name: "\ufeff".encode(name) for name in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")}
# Reading resumes at a byte offset, which rules out the encodings that have shift states.
_STATELESS = re.compile(
    r"ascii|utf-8|utf-16(-[lb]e)?|cp(125\d|437|8\d\d|9\d\d)|iso8859-\d+|koi8-\w|mac-\w+|gb\w+|big5|shift_jis|euc_kr"
)
_WIDE = ("utf-16-le", "utf-16-be")
# Known only so that they are not misread as Windows text. A few rows are too little to be sure of them.
_SUGGESTED = ("koi8-r", "cp866", "iso8859-7", "cp932", "gb18030")
# In UTF-16 a line end has a NUL byte. In other text, NUL is padding further on.
_FIRST_LINE_HAS_NUL = re.compile(rb"[^\r\n]*[\r\n]?\0")
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x1a\x1c-\x1f]")
_HIGH_PAIR = re.compile(rb"[\xc0-\xff](?=[\xc0-\xff])")
_HIGH_BESIDE_ASCII = re.compile(rb"[A-Za-z](?=[\xc0-\xff])|[\xc0-\xff](?=[A-Za-z])")
# The bytes of №, €, and of the Russian abbreviations and one-letter words в, г, д, к, р, с, т, у.
_RUSSIAN_ALONE = re.compile(rb"(?<![A-Za-z])[\xb9\x88\xe2\xe3\xe4\xea\xf0-\xf3](?![A-Za-z])")
# Read as Windows text, this is a capital after a small letter, a run of signs, or a rare sign in a word.
_GARBLED = re.compile(rb"[\xe0-\xff][\xc0-\xdf]|[\x80-\xbf]{3}|[\x81-\x83\x86-\x90\xba-\xbe][\x80-\xff]")


def canonical(name: str) -> str:
    """Python's name for an encoding that can be read, else nothing."""
    name = charsets.codec_name(name).removesuffix("-sig")
    return name if _STATELESS.fullmatch(name) else ""


def detect(stream: IO[bytes], stated: str) -> tuple[str, int]:
    """The encoding, and the offset at which the text starts. A byte-order mark outranks `stated`."""
    stream.seek(0)
    head = stream.read(4096)
    for name, mark in _MARKS.items():
        if head.startswith(mark):
            return name, len(mark)
    stated = canonical(stated)
    if stated in ("", "utf-16") and _FIRST_LINE_HAS_NUL.match(head):
        unpadded = head.replace(b"\0" * 4, b"")
        wide = _guess(unpadded, _WIDE)
        if wide in _WIDE:
            return wide, 0
    if stated:
        return "utf-16-le" if stated == "utf-16" else stated, 0
    if len(_CONTROL.findall(head)) > max(4, len(head) // 25):
        raise Unreadable(_("This is not a text file."))
    sample = _beyond_ascii(stream)
    if _is_mostly_utf8(sample):
        return "utf-8", 0
    windows = "cp1251" if _is_cyrillic(sample) else "cp1252"
    if _GARBLED.search(sample) and (other := _guess(sample, (windows, *_SUGGESTED))) in _SUGGESTED:
        message = _("The text is not in UTF-8, UTF-16, Windows-1251 or Windows-1252: set `encoding`.")
        raise Unreadable(message + " " + _("It may be %(name)s.") % {"name": other})
    return windows, 0


def bad_bytes(encoding: str) -> str:
    return _("Some bytes are not %(encoding)s: check `encoding`.") % {"encoding": encoding}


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


def _guess(sample: bytes, candidates: tuple[str, ...]) -> str:
    """The likeliest of `candidates`, or nothing if none fits."""
    import chardet

    found = chardet.detect(sample, include_encodings=candidates, no_match_encoding=None, compat_names=False)
    return canonical(found["encoding"] or "")


def _is_mostly_utf8(sample: bytes) -> bool:
    """A few bad bytes spoil only their own rows. The detector would give up UTF-8 for the whole file."""
    good = sample.decode("utf-8", "ignore")
    bad = len(sample.decode("utf-8", "replace")) - len(good)
    return len(good) - len(good.encode("ascii", "ignore")) >= bad


def _is_cyrillic(sample: bytes) -> bool:
    """Cyrillic words are runs of high bytes, while an accented letter stands among plain ones.

    The detector takes some lists of Western names for Windows-1251, which would change their keys.
    """
    cyrillic = len(_HIGH_PAIR.findall(sample)) + len(_RUSSIAN_ALONE.findall(sample)) / 100
    return cyrillic > len(_HIGH_BESIDE_ASCII.findall(sample))


def _beyond_ascii(stream: IO[bytes]) -> bytes:
    """A sample of the lines that are not ASCII, however late in the file they come."""
    stream.seek(0)
    sample = b""
    while len(sample) < _SAMPLE and (chunk := stream.read(MEGABYTE)):
        if not chunk[-1:].isascii():
            chunk += stream.readline(1024)
        if not chunk.isascii():
            sample += b"\n".join(line for line in chunk.splitlines() if not line.isascii())
    return sample[:_SAMPLE].translate(None, b"\0\x1a")
