"""A JSON file: finding its list of records. The whole file is held in memory."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from django.utils.translation import gettext as _

from processors import paths
from processors.files import encodings, grid, objects
from processors.files.base import Number, Options, Row, Unreadable, shown, tidy_cell
from processors.paths import Data
from storage.text import dumps, parse, storable

_USUAL_NAMES = {"items", "data", "records", "results", "result", "rows", "value", "values"}
# A few lines of prose and the opening of a Markdown code block, as chats give JSON.
_FENCE = re.compile(r"(?:[^\n`\[{]*\n){0,5}[ \t]*```[a-z5]*[ \t\r]*\n(?=\s*[\[{/])", re.IGNORECASE)
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]++|\\.?)*+"?)|(?://|#)[^\r\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)


def bare(text: str) -> str:
    """`text` without a code fence around it and without comments. Its lines keep their numbers."""
    if fence := _FENCE.match(text):
        inside, _closing, after = text[fence.end() :].partition("\n```")
        # A second block would be lost, so it is left for the parser to refuse.
        text = "\n" * fence[0].count("\n") + inside + (after if "```" in after else "")
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)


def _parse(text: str) -> Any:
    try:
        return parse(text)
    except json.JSONDecodeError:
        return parse(bare(text))


def survey(stream: IO[bytes], options: Options) -> Data:
    encoding, start = encodings.detect(stream, options.encoding)
    document = _load(stream, encoding, start)
    place = _stated(document, options.items) if options.items else _obvious(document)
    values = _at(document, place)
    is_table = bool(values) and all(isinstance(value, list) for value in values)
    try:
        if is_table:
            layout = grid.survey(lambda: _rows(values, 0), options, 0, typed=True)
        else:
            layout = objects.survey(_entries(values, 0), options, 0)
    except RecursionError:
        raise Unreadable(objects.too_deep()) from None
    return {**layout, "encoding": encoding, "text_start": start, "place": place, "table": is_table}


def read(stream: IO[bytes], layout: Data, cursor: list[int]) -> Iterator[grid.Record]:
    values = _at(_load(stream, layout["encoding"], layout["text_start"]), layout["place"])
    if layout["table"]:
        return grid.records(_rows(values, cursor[0]), layout)
    return objects.records(_entries(values, cursor[0]), layout)


def _load(stream: IO[bytes], encoding: str, start: int) -> Any:
    stream.seek(start)
    try:
        return _parse(stream.read().decode(encoding).replace("\0", "").rstrip("\x1a"))
    except UnicodeError:
        message = encodings.bad_bytes(encoding)
    except RecursionError:
        message = objects.too_deep()
    except json.JSONDecodeError as error:
        message = _("The JSON is broken or cut off at line %(lineno)d, character %(colno)d: %(msg)s.") % vars(error)
    except (ValueError, ArithmeticError):
        message = _("A number is too long.")
    raise Unreadable(message)


def _at(document: Any, place: list[str]) -> list[Any]:
    for name in place:
        document = document[name]
    return document if isinstance(document, list) else [document]


def _lists(value: Any, place: list[str]) -> Iterator[tuple[list[str], list[Any]]]:
    """Each list that could hold records, with the names that lead to it."""
    if isinstance(value, list) and (not value or any(isinstance(each, dict | list) for each in value)):
        yield place, value
    elif isinstance(value, dict) and len(place) < objects.DEEPEST:
        for name, each in value.items():
            yield from _lists(each, [*place, name])


def _obvious(document: Any) -> list[str]:
    if not isinstance(document, dict) or not (lists := list(_lists(document, []))):
        return []
    filled = [place for place, values in lists if values]
    usual = [place for place, _values in lists if paths.fold(place[-1]) in _USUAL_NAMES]
    candidates = filled or usual or [place for place, _values in lists]
    if len(candidates) == 1 and (candidates == usual or len(document) == 1):
        return candidates[0]
    # An object with an id of its own may be one record, such as an order with its lines.
    if len(filled) == 1 and not usual and "id" not in map(paths.fold, document):
        return filled[0]
    raise objects.ask_for_items(_list_places(document))


def _stated(document: Any, items: str) -> list[str]:
    if items == objects.WHOLE_FILE:
        return []
    for place, _values in _lists(document, []):
        # A bare list needs no setting, so one source can read files with a wrapper and without.
        if not place or _folded(".".join(place)) == _folded(items):
            return place
    raise objects.ask_for_items(_list_places(document), items)


def _folded(path: str) -> list[str]:
    return [paths.fold(name) for name in path.split(".")]


def _list_places(document: Any) -> list[str]:
    return [shown(".".join(place)) for place, _values in _lists(document, [])]


def _entries(values: list[Any], after: int) -> Iterator[objects.Entry]:
    for number, value in enumerate(values[after:], after + 1):
        if value is not None:
            yield number, *objects.fields(value), number


def _rows(values: list[list[Any]], after: int) -> Iterator[Row]:
    for number, row in enumerate(values[after:], after + 1):
        if any(cells := list(map(_cell, row))):
            yield number, cells, "", number


def _cell(value: Any) -> str:
    if isinstance(value, str | None):
        return storable(tidy_cell(value or ""))
    return Number(dumps(objects.fields({"cell": value})[0]["cell"]))
