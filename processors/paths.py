"""Finding a field in a record by the name that a person typed."""

import re
from functools import lru_cache
from typing import Any

Data = dict[str, Any]
MISSING: Any = object()
_SPACING = re.compile(r"[\s_]+")


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """Names that differ only in case, spaces or underscores are one name: files vary in these."""
    return _SPACING.sub(" ", name).strip().casefold()


def spelling(data: Data, name: str) -> str:
    """`name` as `data` spells it."""
    if name in data:
        return name
    folded = fold(name)
    return next((key for key in data if fold(key) == folded), name)


def child(value: Any, name: str) -> Any:
    if isinstance(value, dict):
        return value.get(spelling(value, name), MISSING)
    if isinstance(value, list) and name.isdecimal() and int(name) < len(value):
        return value[int(name)]
    return MISSING


def find(value: Any, path: str) -> Any:
    """The field called `path`, else the one at a dotted path such as `items.0.id`, else MISSING."""
    whole = child(value, path)
    if whole is not MISSING or "." not in path:
        return whole
    for name in path.split("."):
        value = child(value, name)
    return value


def replaced(data: Any, path: str, value: Any) -> Any:
    """A copy of `data` with `value` at `path`. A path that leads nowhere is a new field's whole name."""
    head, dot, rest = path.partition(".")
    if dot and child(data, path) is MISSING and isinstance(inner := child(data, head), dict | list):
        path, value = head, replaced(inner, rest, value)
    if isinstance(data, list):
        if child(data, path) is MISSING:
            return data
        return [value if index == int(path) else old for index, old in enumerate(data)]
    return {**data, spelling(data, path): value}


def leaves(value: Any, prefix: tuple[str, ...] = ()) -> list[tuple[tuple[str, ...], Any]]:
    """Every plain value inside `value`, with the names and indexes that lead to it."""
    if not isinstance(value, dict | list) or (not value and prefix):
        return [(prefix, value)]
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    return [leaf for name, inner in pairs for leaf in leaves(inner, (*prefix, str(name)))]


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is MISSING or value is None or value in ([], {})
