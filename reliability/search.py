"""Finding a value anywhere in stored text or JSON, the same on both databases."""

import re

from django.db.models import Q, TextField
from django.db.models.functions import Cast
from django.db.models.lookups import IContains, Regex

from storage.text import dumps, storable

_PHONE = re.compile(r"\+?[\d ()\u00a0.-]{10,25}")
# A national number is this long in most countries, and what comes before it is spelt in many ways.
PHONE_DIGITS = 10


def holds(text: str, *columns: str) -> Q:
    """Rows in which one of `columns` has `text`, in any case. A phone number is found however it was typed."""
    text = storable(text.strip())
    digits = re.sub(r"[^0-9]", "", text)
    found = Q()
    for column in columns:
        stored = Cast(column, TextField())
        if _PHONE.fullmatch(text) and PHONE_DIGITS <= len(digits) <= 15:
            found |= Q(Regex(stored, "[ ()\u00a0.-]{0,3}".join(digits[-PHONE_DIGITS:])))
            continue
        # In JSON, quotes and backslashes are escaped.
        for spelling in {text, dumps(text)[1:-1]}:
            found |= Q(IContains(stored, spelling) if spelling.isascii() else Regex(stored, _in_any_case(spelling)))
    return found


def _in_any_case(text: str) -> str:
    """Neither database can be relied on to fold letters outside ASCII."""
    return "".join(
        f"[{letter.lower()}{letter.upper()}]" if letter.isalpha() and len(letter.upper()) == 1 else re.escape(letter)
        for letter in text
    )
