"""A queue entry's cause: its error without the record's own values, so that like entries make one group."""

import re

from processors import stored_errors

LONGEST = 200
# One level of quotes may stand inside another, as in a company's name.
_QUOTED = "“(?:[^“”]|“[^“”]*”)*”"
# Names of fields and columns are quoted too, and belong to the cause. Only the words around them tell a value.
_BEFORE_A_VALUE = (": ", "cannot hold ", "would become ", "an id, not ", "The amount ", "The version ", "The date ")
_AFTER_A_VALUE = (" is not ", " is too long ", " can be read ", " cannot be part ")
_PATTERNS = (
    *(f"(?<={words}){_QUOTED}" for words in _BEFORE_A_VALUE),
    *(f"^{_QUOTED}(?={words})" for words in _AFTER_A_VALUE),
    # The text that `float` or `int` refused in a python step.
    r"(?:(?<=to float: )|(?<=base 10: ))['\"].*",
    r"(?<=^HTTP \d{3}):.*",
    r"(?<!HTTP )\b\d[\d.,]*\b",
)
_PARTICULARS = re.compile("|".join(_PATTERNS), re.DOTALL)


def of(error: str) -> str:
    """In English, whichever language the error is in. `stored_errors.translated` puts it into the reader's."""
    english = stored_errors.in_language(error, stored_errors.ENGLISH)
    return _PARTICULARS.sub("…", english)[:LONGEST]
