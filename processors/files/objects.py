"""From JSON values to records, for JSON, JSON Lines and XML. Text is tidied as a table's is; other types stay."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from django.utils.translation import gettext as _

from processors.files import columns, grid, headers
from processors.files.base import MEGABYTE, Options, Unreadable, in_row, shown, tidy, tidy_cell
from processors.paths import Data
from storage.text import storable

DEEPEST = 32
# As the setting `items`: the whole file is one record.
WHOLE_FILE = "."
# Only this many field names are searched for numbers and dates, so that memory stays flat.
_MOST_COLUMNS = 1000
# Its number, its fields, what is wrong with it, and the place just after it.
Entry = tuple[int, Data, str, int]


def too_deep() -> str:
    return _("It is nested more than %(most)d levels deep.") % {"most": DEEPEST}


def ask_for_items(places: Sequence[str], stated: str = "") -> Unreadable:
    """The records were not found, or not at the `stated` place. `places` are the paths at which they may be."""
    if stated:
        cause = _("There is no list of records at “%(items)s”") % {"items": shown(stated)}
    else:
        cause = _("It is not clear where the records are")
    quoted = [f"“{place}”" for place in places[:10]]
    choices = ", ".join([*quoted, _("“.” for the whole file as one record")])
    return Unreadable(_("%(cause)s: set `items` to %(choices)s.") % {"cause": cause, "choices": choices})


def fields(value: Any) -> tuple[Data, str]:
    """A value as a record's fields, and what is wrong with it. Raises RecursionError if it is too deep."""
    value = _storable(value, DEEPEST)
    if not isinstance(value, dict):
        return {"value": value}, _("A record is an object in braces, and this is not.")
    names = [" ".join(tidy(name).split()) for name in value]
    if "" in names or len(set(names)) < len(names):
        names = headers.names(names)
    return dict(zip(names, map(_tidied, value.values()), strict=True)), ""


def _tidied(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        # Some exports write the id 12 as 12.0, which would make another key.
        return int(value)
    return tidy_cell(value) if isinstance(value, str) else value


def _storable(value: Any, levels_left: int) -> Any:
    if isinstance(value, str):
        return storable(value.replace("\0", ""))
    if not isinstance(value, dict | list):
        return value
    if not levels_left:
        raise RecursionError
    if isinstance(value, list):
        return [_storable(each, levels_left - 1) for each in value]
    return {storable(name): _storable(each, levels_left - 1) for name, each in value.items()}


def _batches(entries: Iterator[Entry], start: int) -> Iterator[list[Entry]]:
    """Of 200 entries, or fewer if they are large."""
    batch: list[Entry] = []
    for entry in entries:
        batch.append(entry)
        _number, _data, _problem, end = entry
        if len(batch) == 200 or end - start > MEGABYTE:
            yield batch
            batch, start = [], end
    if batch:
        yield batch


def survey(entries: Iterator[Entry], options: Options, start: int) -> Data:
    found: dict[str, columns.Column] = {}
    ends_badly = False
    for batch in _batches(entries, start):
        texts: dict[str, dict[int, str]] = defaultdict(dict)
        for number, data, problem, _end in batch:
            ends_badly = bool(problem)
            for name, value in data.items():
                if isinstance(value, str) and not problem:
                    texts[name][number] = value
        for name, cells in texts.items():
            if name not in found and len(found) < _MOST_COLUMNS:
                found[name] = columns.Column(name, options)
            if name in found:
                found[name].see(list(cells.values()), list(cells))
    names = list(found)
    rewrite = [[names[index], kind, spelling] for index, kind, spelling in columns.plan(list(found.values()), options)]
    return {"start": [0, start], "rewrite": rewrite, "ends_short": ends_badly}


def records(entries: Iterator[Entry], layout: Data) -> Iterator[grid.Record]:
    rewriters = [(name, columns.rewriter(kind, spelling)) for name, kind, spelling in layout["rewrite"]]
    for number, data, problem, end in entries:
        if problem:
            yield data, in_row(number, problem), [number, end]
        elif any(value not in ("", None) for value in data.values()):
            for name, rewrite in rewriters:
                if isinstance(data.get(name), str):
                    data[name] = rewrite(data[name])
            yield data, "", [number, end]
