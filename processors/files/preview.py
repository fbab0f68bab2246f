"""What a file would give, for a person to look at before a source reads it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any

from django.utils.translation import gettext as _

from processors.contract import Arrival
from processors.files import reader
from processors.files.base import Options, Unreadable, cause_of, in_row, shown
from processors.files.delimited import DELIMITERS
from processors.files.forms import ReaderForm
from processors.paths import Data
from storage.text import dumps

ROWS, COLUMNS = 10, 40


@dataclass
class SharedKeys:
    """The rows whose key an earlier row has. Such a row is a duplicate or a revision, and no record of its own."""

    count: int = 0
    first: list[str] = field(default_factory=list)
    _rows: dict[str, int] = field(default_factory=dict)

    def see(self, key: str, row: int) -> str:
        """Returns a warning if the key is not new."""
        earlier = self._rows.setdefault(key, row)
        if earlier == row:
            return ""
        facts = {"first": earlier, "second": row, "key": shown(key)}
        warning = _("Rows %(first)d and %(second)d both have the key “%(key)s”.") % facts
        self.count += 1
        if self.count <= ROWS:
            self.first.append(warning)
        return warning


@dataclass
class Preview:
    name: str
    # Why none of it can be read.
    error: str = ""
    # A label and a value for each thing that was worked out.
    detected: list[tuple[Any, Any]] = field(default_factory=list)
    count: int = 0
    first: list[Arrival] = field(default_factory=list)
    bad: int = 0
    first_problems: list[str] = field(default_factory=list)
    shared: SharedKeys = field(default_factory=SharedKeys)

    @property
    def setting(self) -> str:
        """The setting that the error names."""
        return next((name for name in re.findall(r"`(\w+)`", self.error) if name in ReaderForm.base_fields), "")

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.first for name in row.data))[:COLUMNS]

    @property
    def table(self) -> list[list[str]]:
        values = ([row.data.get(name, "") for name in self.columns] for row in self.first)
        return [[value if isinstance(value, str) else dumps(value) for value in row] for row in values]


def preview(
    name: str, opener: Callable[[], IO[bytes]], options: Options, identify: Callable[[Arrival], tuple[str, str]]
) -> Preview:
    """`identify` gives the key of a row that was read well, and why the source would not admit it, or nothing."""
    try:
        with opener() as stream:
            layout = reader.survey(stream, options, name)
            found = Preview(name, detected=_detected(layout))
            for arrival, _cursor in reader.read(stream, name, layout):
                found.count += 1
                problem = arrival.problem.removeprefix(f"{name}: ")
                if not problem:
                    key, cause = identify(arrival)
                    if cause:
                        problem = in_row(arrival.meta["row"], cause)
                    else:
                        found.shared.see(key, arrival.meta["row"])
                found.bad += bool(problem)
                if problem and found.bad <= ROWS:
                    found.first_problems.append(problem)
                elif not problem and len(found.first) < ROWS:
                    found.first.append(arrival)
    except (Unreadable, OSError) as error:
        return Preview(name, error=cause_of(error))
    return found


def _detected(layout: Data) -> list[tuple[Any, Any]]:
    fields: Any = ReaderForm.base_fields
    delimiters = {DELIMITERS.get(name): label for name, label in fields["delimiter"].choices if name}
    spellings = {kind: spelling for _column, kind, spelling in layout["rewrite"] if spelling}
    values = {
        "sheet": layout.get("sheet"),
        "items": ".".join(layout.get("place", ())),
        "encoding": layout.get("encoding"),
        "delimiter": delimiters.get(layout.get("delimiter"), layout.get("delimiter")),
        "header_row": layout["start"][0],
        "decimal": "number" in spellings and dict(fields["decimal"].choices)[spellings["number"]],
        "date_order": "date" in spellings and dict(fields["date_order"].choices)[spellings["date"]],
    }
    found = [(fields[name].label, value) for name, value in values.items() if value]
    return [(_("Format"), reader.FORMATS[layout["format"]]), *found]
