"""A made-up record with the fields that a funnel's steps name, so that a first test does not end in the queue."""

import re
from collections.abc import Iterator
from typing import Any

from django.utils import timezone

from funnels.graph import Graph
from funnels.models import Branch, Processor
from processors import paths
from processors.paths import Data
from processors.templates import templates_in
from processors.values import numbers
from processors.widgets import split_list

TEXT = "Test"
BY_TYPE = {
    "phone": "+1 202 555 0143",
    "email": "test@example.com",
    "number": "1000",
    "integer": "1000",
    "date": "2030-01-15",
    "inn": "1234567894",
}
# For a field whose type no step checks, by a word in its name.
BY_WORD = {
    **{word: BY_TYPE[word] for word in ("phone", "email", "date", "inn")},
    **dict.fromkeys(["amount", "price", "sum", "total", "cost"], BY_TYPE["number"]),
    **dict.fromkeys(["quantity", "count"], "1"),
    "currency": "USD",
}
_FOR_NUMBERS = "to_number|plus|minus|times|divided_by|modulo|round|decimals|abs|ceil|floor"
# Liquid's own, on any list or text.
_NOT_FIELDS = ("size", "first", "last")
# The last word of each column of a SELECT, which is its name.
_SELECTED = re.compile(r"(\w+)[`\"]?\s*(?:,|$)")
Path = tuple[str, ...]


def sample(source: Processor, graph: Graph) -> Data:
    # The id differs each time, or a second try would be a duplicate.
    fresh = f"test-{timezone.now():%m%d-%H%M%S}"
    record: Data = {"id": fresh, "name": TEXT, "phone": BY_TYPE["phone"], "email": BY_TYPE["email"]}
    _fill(record, source, graph)
    waiting = [step for step in graph.processors.values() if step.config.get("event") == source.name]
    keys = [source.config.get("key", ""), *(step.config.get("event_match", "") for step in waiting)]
    for path in (path for template in templates_in(keys) for path in template.field_paths):
        if _value_at(record, path) in (paths.MISSING, TEXT):
            _put(record, path, fresh)
    for path, value in _in_templates({name: value for name, value in source.config.items() if name != "reply"}):
        if _value_at(record, path) is paths.MISSING:
            _put(record, path, value)
    return record


def _fill(record: Data, source: Processor, graph: Graph) -> None:
    """Add what the steps read, unless a step before them makes it."""
    made: set[str] = set()
    # Below a split, a field that the record lacks is taken for a field of the list's members.
    member: Path = ()
    part_name = ""
    for step in _reached(source, graph):
        config = {**step.traits.form.defaults(), **step.config}
        if step.kind == "split":
            listed, part_name = _path(config["field"]), config.get("save_as", "")
            if paths.fold(listed[0]) not in made:
                member = (*_placed(record, listed, member), "0")
                _put(record, member, "")
        for path, value in _wanted(step):
            if member and part_name and path[0] == part_name:
                _put(record, (*member, *path[1:]), value)
            elif paths.fold(path[0]) not in made:
                _put(record, _placed(record, path, member), value)
        made.update(map(paths.fold, _made(step, config)))
        if step.kind == "join":
            member = ()
        elif step.kind == "group":
            # What follows reads the group.
            return


def _reached(source: Processor, graph: Graph) -> list[Processor]:
    """The steps below the source, but for those that only get failures."""
    reached = [source]
    for step in graph.parents_first():
        if any(link.parent in reached and link.branch != Branch.FAILURE for link in graph.links_to(step)):
            reached.append(step)
    return reached[1:]


def _made(step: Processor, config: Data) -> list[str]:
    names = [config.get(setting, "") for setting in ("save_as", "save_file_as")]
    if step.kind in ("set", "llm"):
        names += [*config.get("fields", ()), config.get("reason_as", "")]
    if step.kind == "lookup" and not config.get("save_as"):
        # A row fills only the fields that the record lacks, so one in the record would hide the row's.
        names += config.get("default", ())
    if step.kind == "sql_lookup" and not config.get("save_as"):
        names += _SELECTED.findall(re.split(r"(?i)\bfrom\b", config["query"])[0])
    return names


def _wanted(step: Processor) -> Iterator[tuple[Path, str]]:
    """Each field that the step reads, with a value that suits it, or nothing if any does."""
    config = step.config
    yield from _in_templates({name: value for name, value in config.items() if name != "event_match"})
    if step.kind == "validate":
        yield from ((_path(name), "") for name in config.get("required", ()))
        yield from ((_path(name), BY_TYPE.get(kind, "")) for name, kind in config.get("fields", {}).items())
    if step.kind == "group":
        yield from ((_path(name), BY_TYPE["number"]) for name in config.get("sum", ()))
    for condition in config.get("conditions", ()):
        if condition["op"] != "empty" and "{{" not in (name := condition["field"]) and not name.startswith("meta."):
            yield _path(name), _value_that_meets(condition["op"], condition.get("value", ""))


def _in_templates(shape: Any) -> Iterator[tuple[Path, str]]:
    for template in templates_in(shape):
        for path in template.field_paths:
            path = path[:-1] if len(path) > 1 and path[-1] in _NOT_FIELDS else path
            filtered = rf"\b{re.escape(path[-1])}\s*\|\s*"
            if re.search(rf"{filtered}(?:{_FOR_NUMBERS})\b", template.source):
                yield path, BY_TYPE["number"]
            elif re.search(rf"{filtered}date", template.source):
                yield path, BY_TYPE["date"]
            elif not re.search(rf"{filtered}default\b", template.source):
                yield path, ""


def _value_that_meets(op: str, value: Any) -> str:
    """A value for which the condition holds. Empty leaves it to the field's name."""
    if op == "in":
        value = next(iter(value if isinstance(value, list) else split_list(value)), "")
    if op in ("ne", "not_empty") or "{" in str(value):
        return ""
    if op in ("gt", "lt") and (bound := numbers.number(value)) is not None:
        return format(bound + 1 if op == "gt" else bound - 1, "f")
    return str(value)


def _path(name: str) -> Path:
    return tuple(name.split("."))


def _placed(record: Data, path: Path, member: Path) -> Path:
    """`path` if the record has that field; otherwise the same path inside the list's member."""
    return path if paths.child(record, path[0]) is not paths.MISSING else (*member, *path)


def _value_at(record: Data, path: Path) -> Any:
    found: Any = record
    for name in path:
        found = paths.child(found, name)
    return found


def _put(holder: Any, path: Path, value: str) -> Any:
    """`holder` with `value` at `path`. An empty `value` keeps what is there, or makes one up from the name."""
    name, rest = path[0], path[1:]
    inner = paths.child(holder, name)
    if rest:
        inner = _put(inner, rest, value)
    elif not isinstance(inner, dict | list):
        words = paths.fold(name).split()
        suited = next((BY_WORD[word] for word in reversed(words) if word in BY_WORD), TEXT)
        inner = value or (suited if inner is paths.MISSING else inner)
    if name.isdecimal() and not (isinstance(holder, dict) and holder):
        # Each member is the same, since one step may read the first and another the second.
        size = min(int(name), 9) + 1
        return [inner] * max(size, len(holder) if isinstance(holder, list) else 0)
    holder = holder if isinstance(holder, dict) else {}
    holder[paths.spelling(holder, name)] = inner
    return holder
