"""A mail as 0.1.0 read it. Its records have the hash of this reading, so what it gives must never change."""

import html
import re
from html.parser import HTMLParser
from typing import Any

from django.utils.html import strip_tags

from processors import charsets
from processors.kept_files import File
from processors.net.received_mail import Letter, PythonLabels
from processors.paths import Data
from storage.text import storable

_LINE_END = re.compile(r"<br\s*/?>|</(p|div|tr|li|h\d)>", re.IGNORECASE)
_UNSEEN = re.compile(r"<(style|script)\b.*?(</\1>|\Z)", re.IGNORECASE | re.DOTALL)
# `strip_tags` reads to the end of the text again for each tag that is never closed.
_MOST_UNCLOSED = 100


class _ReleasedLetter(Letter):
    policy = PythonLabels()

    def unwrap(self, part: Any) -> None:
        """0.1.0 left such parts as they were."""

    def attachments(self) -> list[File]:
        parts: list[Any] = [part for part in self.message.walk() if not part.is_multipart() and part.get_filename()]
        return [
            File(storable(part.get_filename()), part.get_content_type(), part.get_payload(decode=True))
            for part in parts
        ]

    def text(self) -> str:
        body: Any = self.message.get_body(("plain", "html"))
        if body is None:
            return ""
        label = body.get_content_charset("")
        encoding = charsets.codec_name(label) if charsets.is_known_to_python(label) else ""
        text = body.get_payload(decode=True).decode(encoding or "utf-8", "replace")
        return storable(_plain(text) if body.get_content_subtype() == "html" else text).replace("\r\n", "\n").strip()


def readings(content: bytes) -> list[Data]:
    """The record that 0.1.0 made of the mail, if it could read it."""
    letter = _ReleasedLetter(content)
    try:
        names = [each.name for each in letter.attachments()]
        return [{**letter.heading(), "text": letter.text(), "attachments": names}]
    except Exception:
        # Whatever it raised, 0.1.0 queued the mail as malformed.
        return []


def _plain(markup: str) -> str:
    markup = _LINE_END.sub("\n", _UNSEEN.sub("", markup))
    parser = HTMLParser()
    parser.feed(markup)
    if parser.rawdata.count("<") > _MOST_UNCLOSED:
        raise ValueError("Too many tags are never closed.")
    return html.unescape(strip_tags(markup))
