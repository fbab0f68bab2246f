"""Values before and after a change, the same on a page and from a command."""

import json
from typing import Any


def as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def change_rows(changes: dict[str, list[Any]]) -> list[tuple[str, ...]]:
    """Each field's name, with its text before and after."""
    return [(name, *_told_apart(before, after)) for name, (before, after) in changes.items()]


def _told_apart(before: Any, after: Any) -> tuple[str, str]:
    """Where only the type has changed, as from 100 to "100", the text has its quotes."""
    if before is not None and after is not None and as_text(before) == as_text(after):
        return json.dumps(before, ensure_ascii=False), json.dumps(after, ensure_ascii=False)
    return as_text(before), as_text(after)
