"""When two values stand for the same thing."""

import re
from typing import Any

from processors.templates import as_text

_PHONE = re.compile(r"\+[\d ().-]{8,}|[78][ (-]*\d{3}[ )-]*\d{3}[ -]*\d\d[ -]*\d\d")


def likeness(value: Any) -> str:
    """The same for values that differ only in case and spaces, or in how a phone number is written."""
    text = " ".join(as_text(value).split()).casefold().replace("ё", "е")
    if not _PHONE.fullmatch(text):
        return text
    digits = re.sub(r"\D", "", text)
    # Russian numbers are dialled with 8 at home.
    return digits if text.startswith("+") else "7" + digits[1:]
