"""A queue entry's cause: its error without the record's own values, so that like entries make one group."""

import re

from processors import stored_errors

LONGEST = 200
_PARTICULARS = re.compile(r"(?<=: )“[^”]*”|(?<=^HTTP \d{3}):.*|(?<!HTTP )\b\d[\d.,]*\b", re.DOTALL)


def of(error: str) -> str:
    """In English, whichever language the error is in. `stored_errors.translated` puts it into the reader's."""
    english = stored_errors.in_language(error, stored_errors.ENGLISH)
    return _PARTICULARS.sub("…", english)[:LONGEST]
