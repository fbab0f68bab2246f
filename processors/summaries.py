"""The few words in which a step says what it does. Everyone who may see the funnel reads them."""

import re
from typing import Any

from django import forms

LONGEST = 120
# A template inside an address may have spaces.
_WORD = re.compile(r"(?:\{\{[^{}]*\}\}|\{%[^{}]*%\}|\S)+")
_LIKE_AN_ADDRESS = re.compile(r"://|\?[\w.-]+=")
_NAMES_A_SECRET = re.compile(r"token|secret|password|api.?key|signature|authorization", re.IGNORECASE)
_USER_PART = re.compile(r"(?<=//).*@", re.DOTALL)
_QUERY = re.compile(r"[?#].*", re.DOTALL)
# Some services put the key into the path itself.
_LIKE_A_KEY = re.compile(r"(?=[\w:-]*\d)[\w:-]{16,}|[A-Za-z]{24,}", re.ASCII)
_SQL_TABLE = re.compile(r"""\b(?:from|join)\s+([\w."`]+)""", re.IGNORECASE)
_SQL_TEXTS = re.compile(r"'[^']*'|--.*|/\*[\s\S]*?\*/")


def titled(title: object, *details: str) -> str:
    """As in "Bitrix24: deal"."""
    said = " · ".join(filter(None, details))
    return f"{title}: {said}" if said else str(title)


def setting(field: forms.Field, value: Any) -> str:
    """A choice by its label, and a mapping by its names alone, since its values may be keys."""
    if not value:
        return ""
    if isinstance(value, dict | list):
        return ", ".join(map(str, value))
    choices = getattr(field, "choices", None)
    if isinstance(choices, list):
        label = str(dict(choices).get(value, value))
        return label if label.isupper() else label[:1].lower() + label[1:]
    return str(value)


def address(text: str) -> str:
    """An address or a path, without the parts in which a key can be."""
    query = _QUERY.search(text)
    kept = text[: query.start()] if query else text
    if "//" in kept and "@" in text[len(kept) :] and "/" not in kept.partition("//")[2]:
        # The ? or # may be inside a password.
        return kept.partition("//")[0] + "//…"
    return _LIKE_A_KEY.sub("…", _USER_PART.sub("", kept))


def call(method: str, connection: str, path: str) -> str:
    """As in "POST crm /deals"."""
    return " ".join(filter(None, [method, connection, address(path)]))


def value_of(name: str, value: str) -> str:
    """A condition may compare a posted token with the right one."""
    return "…" if value and _NAMES_A_SECRET.search(name) else value


def sql_tables(query: str) -> str:
    names = _SQL_TABLE.findall(_SQL_TEXTS.sub("", query))
    return ", ".join(dict.fromkeys(names))


def shown(summary: str) -> str:
    """Any kind's summary, on one line and with its addresses made safe."""
    words = [address(word) if _LIKE_AN_ADDRESS.search(word) else word for word in _WORD.findall(summary)]
    line = " ".join(" ".join(words).split())
    return line if len(line) <= LONGEST else line[: LONGEST - 1] + "…"
