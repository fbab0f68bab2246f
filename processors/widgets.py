"""Row editors, so that no setting is typed as JSON."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django import forms

from processors import paths
from storage.text import dumps

_UNESCAPED_DOT = re.compile(r"(?<!\\)\.")
_UNESCAPED_COMMA = re.compile(r"(?<!\\),")


def split_list(text: str) -> list[str]:
    """The members of a list typed into one cell, with commas between them."""
    return [part.strip().replace("\\,", ",") for part in _UNESCAPED_COMMA.split(text)]


@dataclass(frozen=True)
class Column:
    name: str
    label: Any
    choices: Sequence[tuple[str, Any]] = ()
    required: bool = False
    names_field: bool = False


class ConnectionWidget(forms.Select):
    class Media:
        js = ["sluice/connection.js"]


class LinesWidget(forms.Textarea):
    def __init__(self, attrs: dict[str, Any] | None = None) -> None:
        super().__init__({"rows": 3, **(attrs or {})})

    def format_value(self, value: Any) -> str | None:
        return "\n".join(value) if isinstance(value, list) else super().format_value(value)


class RowsWidget(forms.Widget):
    template_name = "widgets/rows.html"

    class Media:
        js = ["sluice/rows.js"]

    def __init__(self, columns: Sequence[Column]) -> None:
        super().__init__()
        self.columns = columns

    def use_required_attribute(self, initial: Any) -> bool:
        return False

    def to_rows(self, value: Any) -> list[dict[str, Any]]:
        return list(value or [])

    def from_rows(self, rows: list[dict[str, str]]) -> Any:
        return rows

    def get_context(self, name: str, value: Any, attrs: dict[str, Any] | None) -> dict[str, Any]:
        context = super().get_context(name, None, attrs)
        with_empty_row = [*self.to_rows(value), {}]
        rows = [[(column, _cell(row.get(column.name, ""))) for column in self.columns] for row in with_empty_row]
        context["widget"].update(columns=self.columns, rows=rows)
        return context

    def value_from_datadict(self, data: Mapping[str, Any], files: Any, name: str) -> Any:
        if name in data or not hasattr(data, "getlist"):
            return data.get(name)
        cells = [data.getlist(f"{name}-{column.name}") for column in self.columns]
        rows = [
            {column.name: cell.strip() for column, cell in zip(self.columns, row, strict=True)}
            for row in zip(*cells, strict=False)
        ]
        typed = [column.name for column in self.columns if not column.choices]
        return self.from_rows([row for row in rows if any(row[name] for name in typed)])

    def value_omitted_from_data(self, data: Any, files: Any, name: str) -> bool:
        return False


def _cell(value: Any) -> Any:
    return ", ".join(part.replace(",", "\\,") for part in value) if isinstance(value, list) else value


class MappingWidget(RowsWidget):
    """With `nested`, a name is a path: `contact.phones.0`. A dot that belongs to a name is typed `\\.`."""

    def __init__(self, columns: Sequence[Column], *, nested: bool) -> None:
        super().__init__(columns)
        self.nested = nested
        # Cells hold only text, so one that comes back untouched takes its type from here.
        self.stored: dict[str, Any] = {}

    def to_rows(self, value: Any) -> list[dict[str, Any]]:
        return [{"name": name, "value": _leaf_text(leaf)} for name, leaf in self._named(value).items()]

    def _named(self, value: Any) -> dict[str, Any]:
        dot = "\\." if self.nested else "."
        return {".".join(name.replace(".", dot) for name in path): leaf for path, leaf in paths.leaves(value or {})}

    def from_rows(self, rows: list[dict[str, str]]) -> dict[str, Any]:
        if not self.nested:
            return {row["name"]: row["value"] for row in rows}
        tree: dict[str, Any] = {}
        stored = self._named(self.stored)
        for row in rows:
            *parents, last = (name.replace("\\.", ".") for name in _UNESCAPED_DOT.split(row["name"]))
            branch = tree
            for name in parents:
                if not isinstance(branch.get(name), dict):
                    branch[name] = {}
                branch = branch[name]
            text = row["value"]
            untouched = row["name"] in stored and _leaf_text(stored[row["name"]]) == text
            branch[last] = stored[row["name"]] if untouched else {"[]": [], "{}": {}}.get(text, text)
        return {name: _with_lists(value) for name, value in tree.items()}


def _leaf_text(leaf: Any) -> str:
    return leaf if isinstance(leaf, str) else dumps(leaf)


def _with_lists(value: Any) -> Any:
    """`value`, with a list in place of each object whose names are 0, 1, 2 and so on."""
    if not (value and isinstance(value, dict)):
        return value
    members = {name: _with_lists(inner) for name, inner in value.items()}
    return list(members.values()) if list(members) == [str(n) for n in range(len(members))] else members
