"""From the placeholders that a person writes in a query to those of the driver."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from django.utils.translation import gettext_lazy as _

from processors.databases.session import Query, Session
from processors.failures import Broken

NAMED = re.compile(r"%%|%\((\w+)\)s")
_NUMBERED = re.compile(r"(?<![\w$])\$([0-9]+)")
NO_PARAMETER = _("The query has %(name)s, and no parameter for it.")
NOT_USED = _("The query does not use %(name)s outside quotes.")


def by_number(session: Session, text: str, values: Sequence[Any]) -> Query:
    """For `$1`."""
    written, used = "", set()
    for piece, role in _pieces(session, text):
        # The split gives plain text and a placeholder's number in turn.
        parts = _NUMBERED.split(piece) if role == "code" else [piece]
        for index, part in enumerate(parts):
            if index % 2 == 0:
                written += session.query_text(part)
            else:
                used.add(int(part))
                written += session.placeholder(int(part))
    unmatched = used ^ set(range(1, len(values) + 1))
    if unmatched:
        number = min(unmatched)
        raise Broken((NO_PARAMETER if number in used else NOT_USED) % {"name": f"${number}"})
    return Query(written, values)


def by_name(session: Session, text: str, values: Mapping[str, Any]) -> Query:
    """For `%(name)s`. As in Python's drivers, `%%` is one percent sign."""
    written, used = "", list[str]()
    for piece, role in _pieces(session, text):
        # The split gives plain text and a placeholder's name in turn. For `%%`, the name is None.
        parts = [piece] if role == "comment" else NAMED.split(piece)
        for index, part in enumerate(parts):
            if index % 2 == 0 or part is None:
                written += session.query_text("%" if part is None else part)
                continue
            if role == "quoted":
                raise Broken(_("“%(name)s” stands inside quotes in the query. Take them away.") % {"name": part})
            if part not in used:
                used.append(part)
            written += session.placeholder(used.index(part) + 1)
    return Query(written, [values[name] for name in used])


def _pieces(session: Session, text: str) -> Iterator[tuple[str, str]]:
    """Each is `code`, `quoted` or `comment`."""
    start = 0
    for found in session.quotes_and_comments.finditer(text):
        yield text[start : found.start()], "code"
        yield found[0], "quoted" if found["quoted"] else "comment"
        start = found.end()
    yield text[start:], "code"
