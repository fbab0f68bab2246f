"""Picking a record's own row out of what a search gave. A search may be loose, or may ignore its filter."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext as _

from processors import paths
from processors.failures import Broken, Invalid
from processors.templates import as_text
from processors.values.conditions import same

# Where services put a row's own fields, beside its id.
_WRAPPERS = ("attributes", "properties", "fields", "data")
# How many names and indexes may lead to a row that found_id does not point at.
_DEEPEST_ROW = 6


def holder_of(content: Any, id_path: str) -> Any:
    """The object in `content` that has the id at `id_path`, such as items.0 for items.0.id."""
    path = id_path.rpartition(".")[0]
    return paths.find(content, path) if path else content


@dataclass
class Search:
    # Such as items.0.id.
    id_path: str
    key_field: str
    key: str
    # Whether the search goes by the key. If it goes by an e-mail, say, the row may well have another key.
    by_key: bool
    # The query's parameters that came from the record.
    filters: dict[str, str]

    def own_path(self, content: Any) -> str | None:
        """Where the reply holds the record's id, or None if it is absent. Raises Invalid if that cannot be told."""
        path = self._pick(content)
        if path and (place := self._misplaced_row(content, path)) is not None:
            # Read as a miss, this would make a second copy.
            problem = _(
                "The search found a record, but no id at “%(path)s”. Correct found_id. The record has: %(names)s."
            )
            row = paths.find(content, place) if place else content
            id_name = path.rpartition(".")[2]
            names = [id_name] if id_name in row else list(row)[:10]
            listed = ", ".join(f"{place}.{name}" if place else name for name in names)
            raise Broken(problem % {"path": self.id_path, "names": listed})
        return path

    def _misplaced_row(self, content: Any, id_path: str) -> str | None:
        """Where the reply has a found record that `id_path` does not lead to."""
        if not _leads_astray(content, id_path):
            return None
        holder_path, _dot, id_name = id_path.rpartition(".")
        for place, found in _objects(content):
            is_listed = place.rpartition(".")[2].isdecimal()
            has_id = not paths.is_blank(paths.child(found, id_name))
            verdict = self._is_own(_unwrapped(found))
            # Outside a list, an object with the key and no id may only repeat the question.
            if verdict and (is_listed or has_id):
                return place
            if verdict is None and is_listed and (has_id or place == holder_path):
                return place
        return None

    def _pick(self, content: Any) -> str | None:
        rows = {path: self._row(content, path) for path in self._id_paths(content)}
        verdicts = {path: self._is_own(row) for path, row in rows.items()}
        if all(verdict is None for verdict in verdicts.values()):
            return self.id_path
        own = [path for path, verdict in verdicts.items() if verdict]
        if own:
            return next((path for path in own if self._has_key(rows[path])), own[0])
        if all(self._is_near(row) for row in rows.values()):
            return None
        raise Invalid(
            _("The search ignores its filter: it gave other records, so this one may exist too. Correct find_path.")
        )

    def _id_paths(self, content: Any) -> list[str]:
        """The path to the id of each row in the reply: items.0.id, items.1.id and so on."""
        names = self.id_path.split(".")
        for place in reversed(range(len(names))):
            rows = paths.find(content, ".".join(names[:place])) if place else content
            if names[place].isdecimal() and isinstance(rows, list):
                return [".".join([*names[:place], str(index), *names[place + 1 :]]) for index in range(len(rows))]
        found = paths.find(content, self.id_path)
        return [] if found is False or paths.is_blank(found) else [self.id_path]

    def _row(self, content: Any, id_path: str) -> paths.Data:
        row = holder_of(content, id_path)
        return _unwrapped(row) if isinstance(row, dict) else {}

    def _has_key(self, row: paths.Data) -> bool:
        held = paths.find(row, self.key_field)
        if held is paths.MISSING:
            return False
        text = as_text(held).strip()
        return text == self.key or ("@" in text and text.lower() == self.key.lower())

    def _compared(self, row: paths.Data) -> list[tuple[str, Any]]:
        """Each value that was asked for, with the row's, where the row has that field."""
        wanted = {**self.filters, self.key_field: self.key} if self.by_key else self.filters
        pairs = [(value, paths.find(row, name)) for name, value in wanted.items()]
        return [(value, held) for value, held in pairs if held is not paths.MISSING]

    def _is_own(self, row: paths.Data) -> bool | None:
        """None if the row holds nothing to tell by."""
        if self._has_key(row):
            return True
        if not self._compared(row):
            return None
        if self.by_key and not paths.is_blank(paths.find(row, self.key_field)):
            return False
        pairs = [(value, paths.find(row, name)) for name, value in self.filters.items()]
        answers = [_alike(value, held) for value, held in pairs if held is not paths.MISSING]
        return bool(answers) and all(answers)

    def _is_near(self, row: paths.Data) -> bool:
        """Whether a search for a part of a text would give this row, as one for lead-1 gives lead-10."""
        pairs = self._compared(row)
        if self.by_key and all(paths.find(row, name) is paths.MISSING for name in self.filters):
            # A search of all fields, such as ?q=lead-1.
            pairs = [(self.key, value) for name, value in row.items() if name != self.id_path.rpartition(".")[2]]
        return any(value.casefold() in as_text(held).casefold() for value, held in pairs)


def _unwrapped(row: paths.Data) -> paths.Data:
    for name in _WRAPPERS:
        if isinstance(row.get(name), dict):
            row = row[name] | row
    return row


def _leads_astray(content: Any, path: str) -> bool:
    """Whether `path` names something that is not there. One that ends at an empty list or a null is a true miss."""
    if paths.find(content, path) is not paths.MISSING:
        return False
    for name in path.split("."):
        if not content:
            return False
        content = paths.child(content, name)
        if content is paths.MISSING:
            return True
    return False


def _objects(content: Any, place: tuple[str, ...] = ()) -> Iterator[tuple[str, paths.Data]]:
    """Each filled object in a reply with its path, outermost first."""
    if not isinstance(content, dict | list) or len(place) > _DEEPEST_ROW:
        return
    if content and isinstance(content, dict):
        yield ".".join(place), content
    for name, inner in content.items() if isinstance(content, dict) else enumerate(content):
        yield from _objects(inner, (*place, str(name)))


def _alike(value: str, held: Any) -> bool:
    """A service may keep a phone in a form of its own, or several e-mails in a list."""
    digits = _phone_digits(value)
    leaves = [leaf for _path, leaf in paths.leaves(held)]
    return any(same(value, leaf) or (digits and digits == _phone_digits(as_text(leaf))) for leaf in leaves)


def _phone_digits(text: str) -> str:
    digits = "".join(character for character in text if character not in "+()- ")
    return digits[-10:] if digits.isdecimal() and len(digits) >= 10 else ""
