"""A call's text as the trace keeps it: readable, short, and without secrets."""

import json
import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import parse_qsl, quote, quote_plus, urlsplit

from processors.net.exchanges import Exchange
from processors.secrets import SHORTEST_REDACTED
from storage.text import storable

MASK = "***"
LONGEST = 2000
# Only so much is read. It is well over `LONGEST`, since decoding shortens a text and a secret must be found whole.
READ = 24_000
_SECRET_WORD = r"token|secret|passw(?:or)?d|pwd|api[_-]?key|access[_-]?key|private[_-]?key|authorization|signature"
# For folded text, which is searched several times faster than with IGNORECASE.
_MENTION = re.compile(_SECRET_WORD)
# In JSON, in a form or a query, and in XML. A count such as "total_tokens" is not one.
_NAMED = [
    re.compile(rf'((?:{_SECRET_WORD})"\s*:\s*")(?:[^"\\]|\\.)+', re.IGNORECASE),
    re.compile(rf"((?:{_SECRET_WORD})\]?=)[^&\s\"<]+", re.IGNORECASE),
    re.compile(rf"(<(?:\w{{1,20}}:)?\w{{0,40}}(?:{_SECRET_WORD})(?:\s[^<>]{{0,300}})?>)[^<]+", re.IGNORECASE),
]
_SECRET_HEADER = re.compile(rf"{_SECRET_WORD}|auth|cookie|session|(?<!idempotency-)key", re.IGNORECASE)
_SECRET_PARAMETER = re.compile(rf"(?:{_SECRET_WORD}|^auth|^key|^sig|^pass|[_-]?appid)$", re.IGNORECASE)
_ESCAPED = re.compile(r"\\\\|\\/|(?:\\u[0-9a-fA-F]{4})+")


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = {
            spelling
            for secret in secrets
            if len(secret) >= SHORTEST_REDACTED
            for spelling in (secret, quote(storable(secret), safe=""), quote_plus(storable(secret)), _in_json(secret))
        }
        self._spellings = sorted(spellings, key=len, reverse=True)

    def hide(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, MASK)
        if _MENTION.search(text.casefold()):
            for pattern in _NAMED:
                text = pattern.sub(rf"\g<1>{MASK}", text)
        return text

    def kept(self, text: str) -> str:
        """Masked before it is cut, or half a secret could stay."""
        shown = self.hide(text[:READ])
        if "\\" in shown:
            # Many services escape all but ASCII. Nobody could read that, and `forget` would not find a name in it.
            shown = self.hide(_ESCAPED.sub(_unescaped, shown))
        if len(text) <= READ and len(shown) <= LONGEST:
            return storable(shown)
        return storable(shown[:LONGEST]) + "…"


def credentials(exchange: Exchange) -> list[str]:
    """What looks like one in its headers or its query, wherever it was typed. A reply may echo it."""
    found = []
    for name, value in exchange.headers.items():
        if _is_secret_header(name):
            found += [value, value.rpartition(" ")[2]]
    query = parse_qsl(urlsplit(exchange.url).query) if "?" in exchange.url else []
    return found + [value for name, value in query if _SECRET_PARAMETER.search(name)]


@lru_cache(maxsize=256)
def _is_secret_header(name: str) -> bool:
    return bool(_SECRET_HEADER.search(name))


def _in_json(text: str) -> str:
    return json.dumps(text)[1:-1]


def _unescaped(found: re.Match[str]) -> str:
    return json.dumps(json.loads(f'"{found[0]}"'), ensure_ascii=False)[1:-1]
