"""Filters on lists. A member's field is found as a record's is, and may be a path."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

from django.utils.translation import gettext as _
from liquid.filter import flatten

from processors import paths
from processors.failures import Invalid
from processors.filters import arithmetic, comparing
from processors.filters.limits import Filter, in_time
from processors.filters.values import as_text, shown
from storage.text import dumps


def _members(value: Any) -> list[Any]:
    if value is None:
        return []
    return flatten(value) if isinstance(value, list) else [value]


def _column(members: list[Any], field: Any, *, must_exist: bool = False) -> list[Any]:
    """Each member's `field`, or nil where it has none. With no field, the members themselves."""
    if field is None:
        return members
    name = as_text(field)
    found = [paths.find(member, name) for member in in_time(members)]
    if must_exist and found and all(each is paths.MISSING for each in found):
        raise Invalid(_("The field “%(field)s” is missing.") % {"field": name[:80]})
    return [None if each is paths.MISSING else each for each in found]


def map_(value: Any, field: Any) -> list[Any]:
    return _column(_members(value), field)


def join(value: Any, separator: Any = " ") -> str:
    return as_text(separator).join(map(as_text, _members(value)))


def sum_(value: Any, field: Any = None) -> Any:
    cells = _column(_members(value), field, must_exist=True)
    return arithmetic.result(sum((arithmetic.number(cell) for cell in cells if not paths.is_blank(cell)), Fraction()))


def _sort_keys(cells: list[Any], as_word: Callable[[str], str]) -> list[Any]:
    for readings in (arithmetic.readings, comparing.instants):
        found = [readings(cell) for cell in cells]
        if all(found):
            for cell, meanings in zip(cells, found, strict=True):
                if len(meanings) > 1:
                    raise Invalid(_("“%(value)s” can be read in two ways, so it cannot be sorted.") % shown(cell))
            return [meanings[0] for meanings in found]
    return [as_word(as_text(cell)) for cell in cells]


def _sorting(as_word: Callable[[str], str]) -> Filter:
    def sort(value: Any, field: Any = None) -> list[Any]:
        members = _members(value)
        cells = _column(members, field, must_exist=True)
        filled = [place for place, cell in enumerate(cells) if not paths.is_blank(cell)]
        keys = dict(zip(filled, _sort_keys([cells[place] for place in filled], as_word), strict=True))
        empty = [place for place in range(len(members)) if place not in keys]
        return [members[place] for place in [*sorted(filled, key=keys.__getitem__), *empty]]

    return sort


def group_by(value: Any, field: Any) -> list[paths.Data]:
    members = _members(value)
    groups: dict[str, paths.Data] = {}
    for member, cell in zip(members, _column(members, field, must_exist=True), strict=True):
        groups.setdefault(_likeness(cell), {"name": cell, "items": []})["items"].append(member)
    return list(groups.values())


def _likeness(value: Any) -> str:
    """The same for 5, 5.0 and "5", and for objects whose fields differ only in order."""
    if isinstance(value, dict):
        return dumps({name: _whole_as_int(value[name]) for name in sorted(value)})
    return as_text(_whole_as_int(value))


def _whole_as_int(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def uniq(value: Any, field: Any = None) -> list[Any]:
    members = _members(value)
    first: dict[str, Any] = {}
    for member, cell in zip(members, _column(members, field, must_exist=True), strict=True):
        first.setdefault(_likeness(cell), member)
    return list(first.values())


def compact(value: Any, field: Any = None) -> list[Any]:
    members = _members(value)
    return [member for member, cell in zip(members, _column(members, field), strict=True) if cell is not None]


def _matches(value: Any, field: Any, wanted: Any) -> list[tuple[Any, bool]]:
    """Each member, and whether its field equals `wanted`; or is set, if nothing is wanted."""
    found = []
    for member in in_time(_members(value)):
        # Liquid searches a list of texts for those that contain `field`.
        is_part = isinstance(member, str) and isinstance(field, str) and field in member
        cell = field if is_part else _column([member], field)[0]
        # Zero is set, though Python holds it equal to False.
        is_set = cell is not False and cell is not None
        matches = is_set if wanted is None else comparing.equal(cell, wanted)
        found.append((member, matches))
    return found


def where(value: Any, field: Any, wanted: Any = None) -> list[Any]:
    return [member for member, matches in _matches(value, field, wanted) if matches]


def reject(value: Any, field: Any, wanted: Any = None) -> list[Any]:
    return [member for member, matches in _matches(value, field, wanted) if not matches]


def find(value: Any, field: Any, wanted: Any = None) -> Any:
    return next(iter(where(value, field, wanted)), None)


def find_index(value: Any, field: Any, wanted: Any = None) -> int | None:
    return next((place for place, (_member, matches) in enumerate(_matches(value, field, wanted)) if matches), None)


def has(value: Any, field: Any, wanted: Any = None) -> bool:
    return bool(where(value, field, wanted))


FILTERS: dict[str, Filter] = {
    "map": map_,
    "join": join,
    "sum": sum_,
    "sort": _sorting(str),
    "sort_natural": _sorting(str.lower),
    "group_by": group_by,
    "uniq": uniq,
    "compact": compact,
    "where": where,
    "reject": reject,
    "find": find,
    "find_index": find_index,
    "has": has,
}
