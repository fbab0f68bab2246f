"""Putting a stored error into another language.

An error is stored as text, in the language of whichever process or request met it. Sluice's own sentences are
recognised in it by the catalogues. Values, names and a service's words stay as they are.
"""

import gettext
import re
from collections import Counter
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path

from django.apps import apps
from django.conf import settings
from django.utils import translation

ENGLISH = "en"
# The apps whose messages may be stored as errors.
APPS = ["processors", "funnels", "reliability", "scheduling"]
# A shorter message, such as a label, could be anybody's words.
FEWEST_LETTERS = 8
# These placeholders hold another message.
NESTING = {"cause", "error", "problem", "fields", "advice"}

_PLACEHOLDER = re.compile(r"%\((\w+)\)[sdg]")
_PIECE = re.compile(r"([“«]%\(\w+\)[sdg][”»]|%\(\w+\)[sdg]|\d+)")
# One level of quotes may stand inside another, as in a company's name.
_QUOTED = {"“": "“((?:[^“”]|“[^“”]*”)*)”", "«": "«((?:[^«»]|«[^«»]*»)*)»"}
_ONE_VALUE = r"((?:(?![.;] ).)*?)"
# What is passed over on the way to the next place at which a message may start. A reply is never ours.
_NOT_OURS = re.compile(
    r"HTTP \d{3}.*|(?:“[^”]*”|«[^»]*»|(?![.:;] |HTTP \d{3}).)*?(?:[.:;] |“[^”]*” |… |$)|.", re.DOTALL
)


@dataclass
class _Message:
    english: str
    written: str

    @cached_property
    def words(self) -> list[str]:
        """Its fixed parts, the longest first."""
        return sorted(_PIECE.split(self.written)[::2], key=len, reverse=True)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        pieces = _PIECE.split(self.written)
        body = "".join(_pattern_of(piece) if index % 2 else re.escape(piece) for index, piece in enumerate(pieces))
        if self.written.endswith(tuple(f"%({name})s" for name in NESTING)):
            return re.compile(f"{body}$", re.DOTALL)
        return re.compile(body + r"(?=$|[.;] |\.$|(?<=\.) )", re.DOTALL)


def translated(text: str) -> str:
    """In the active language."""
    return in_language(text, translation.get_language() or settings.LANGUAGE_CODE)


@lru_cache(maxsize=1000)
def in_language(text: str, language: str) -> str:
    likely = [each for longest, each in _foreign_to(language) if longest in text]
    likely = [each for each in likely if all(words in text for words in each.words)]
    if not likely:
        return text
    done, position = [], 0
    while position < len(text):
        piece, position = _next_piece(text, position, likely, language)
        done.append(piece)
    return "".join(done)


def _next_piece(text: str, position: int, likely: list[_Message], language: str) -> tuple[str, int]:
    """The piece of `text` that starts at `position`, in `language`, and where it ends."""
    if text[position] in " .;":
        return text[position], position + 1
    for message in likely:
        found = message.pattern.match(text, position)
        if found:
            return _filled(message, found, language), found.end()
    other = _NOT_OURS.match(text, position)
    end = other.end() if other else len(text)
    return text[position:end], max(end, position + 1)


def _filled(message: _Message, found: re.Match[str], language: str) -> str:
    values = dict(zip(_PLACEHOLDER.findall(message.written), found.groups("…"), strict=True))
    for name in NESTING & set(values):
        values[name] = in_language(values[name], language)
    wording = message.english if language == ENGLISH else _catalogue(language).get(message.english, message.english)
    return _PLACEHOLDER.sub(lambda each: values[each[1]], wording)


def _pattern_of(piece: str) -> str:
    """A queue entry's cause has “…” in place of quoted values and of numbers."""
    if piece.isdecimal():
        return f"(?:{piece}|…)"
    if piece[0] in _QUOTED:
        return f"(?:{_QUOTED[piece[0]]}|…)"
    return "(.*?)" if piece[2:-2] in NESTING else _ONE_VALUE


@cache
def _foreign_to(language: str) -> list[tuple[str, _Message]]:
    """Every message as the other languages write it, with its longest fixed part. The wordiest come first."""
    pairs = [pair for code, _name in settings.LANGUAGES if code != language for pair in _catalogue(code).items()]
    # Where two messages share a translation, it cannot be known which was meant.
    uses = Counter(_PLACEHOLDER.sub("", written) for _english, written in pairs)
    pairs = [(english, written) for english, written in pairs if uses[_PLACEHOLDER.sub("", written)] == 1]
    if language != ENGLISH:
        pairs += [(english, english) for english in _catalogue(language)]
    messages = [_Message(english, written) for english, written in pairs]
    messages.sort(key=lambda each: -sum(map(len, each.words)))
    return [(each.words[0], each) for each in messages]


@cache
def _catalogue(language: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for label in APPS:
        folder = Path(apps.get_app_config(label).path) / "locale"
        # gettext has no public way to list a catalogue. Django's own JavaScript catalogue reads it like this.
        found |= getattr(gettext.translation("django", folder, [language], fallback=True), "_catalog", {})
    return {english: written for english, written in found.items() if _is_recognisable(english)}


def _is_recognisable(english: object) -> bool:
    """Not a plural, a message with a context, or one that is filled in by position."""
    if not isinstance(english, str):
        return False
    fixed = _PLACEHOLDER.sub("", english)
    wraps_another = any(f"%({name})s" in english for name in NESTING)
    is_distinct = sum(map(str.isalpha, fixed)) >= (1 if wraps_another else FEWEST_LETTERS)
    return is_distinct and not re.search(r"[\x04%]", fixed)
