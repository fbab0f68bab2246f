"""What the SQL kinds ask of an open connection. Each server's module answers in its own dialect."""

import re
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Any, ClassVar, NamedTuple

from django.utils.translation import gettext as _

from processors.databases.columns import Column
from processors.failures import Broken, Failure
from processors.forms import suggestion
from processors.paths import Data

CONNECT_SECONDS = 10
# The server ends a slow statement itself. Sluice waits this much longer for its answer, and then hangs up.
GRACE_SECONDS = 1
# A value for each column, as `Column.text` or the server spells it.
Cells = list[str | None]


@dataclass(frozen=True)
class Table:
    name: str
    # Ready for a statement.
    quoted: str
    columns: dict[str, Column]
    # The columns that have a unique key of their own.
    unique: frozenset[str]


class Query(NamedTuple):
    text: str
    # For each placeholder, a value as a record holds it.
    values: Sequence[Any]


class Row(NamedTuple):
    key: str | None
    data: Data
    # Given this as `after`, `rows_by_key` goes on after the row, and after all others that have the same `tie`.
    place: str | None
    # The same for rows whose keys the server sorts as equal.
    tie: Any


class Session:
    """One connection. Only one thread uses it at a time."""

    # What a query's text holds that is not code: its groups are `quoted` and `comment`.
    quotes_and_comments: ClassVar[re.Pattern[str]]
    # What the driver raises.
    errors: ClassVar[tuple[type[Exception], ...]]

    def __init__(self, config: dict[str, Any], zone: tzinfo, *, writes: bool) -> None:
        """Connects. Without `writes`, the server refuses every change."""
        self.config, self.zone, self.writes = config, zone, writes

    @staticmethod
    def failure(error: Any) -> Failure:
        """What one of `errors` means. It is Invalid if another value might have passed."""
        raise NotImplementedError

    @property
    def server(self) -> str:
        """Its name and version."""
        raise NotImplementedError

    def begin(self) -> None:
        raise NotImplementedError

    def commit(self) -> None:
        raise NotImplementedError

    def rollback(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def placeholder(self, number: int) -> str:
        """What stands in a query for its value of that number, counted from 1."""
        raise NotImplementedError

    def query_text(self, text: str) -> str:
        """A piece of a query between placeholders, as the driver takes it."""
        return text

    def moment_text(self, moment: datetime) -> str:
        """As the server reads a time that has an offset."""
        return moment.isoformat()

    def column_names(self, query: Query) -> list[str]:
        raise NotImplementedError

    def first_rows(self, query: Query, most: int) -> list[Data]:
        raise NotImplementedError

    def greatest(self, query: Query, column: str) -> Any:
        """None if no row has a value there."""
        raise NotImplementedError

    def rows_by_key(self, query: Query, key: str, after: str | None, size: int) -> Generator[Row, None, None]:
        """In the key's order, those without a key first. `size` is how many are wanted at a time."""
        raise NotImplementedError

    def describe(self, name: str) -> Table | None:
        raise NotImplementedError

    def as_held(self, column: Column, texts: Cells) -> Cells:
        """`texts` in a spelling that `Column.holds` can compare with what `select` gives."""
        return texts

    def select(self, table: Table, columns: Sequence[Column], keys: Cells) -> list[Cells]:
        """The rows that the server finds for `keys`. Here and below, the first of `columns` is the key."""
        raise NotImplementedError

    def insert(self, table: Table, columns: Sequence[Column], rows: Sequence[Cells]) -> None:
        raise NotImplementedError

    def update(self, table: Table, columns: Sequence[Column], rows: Sequence[Cells]) -> None:
        raise NotImplementedError


def refuse_repeated(names: Sequence[str]) -> None:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise Broken(_("The query has two columns called “%(name)s”. Rename one with AS.") % {"name": repeated[0]})


def find_column(table: Table, name: str) -> Column:
    if name not in table.columns:
        problem = _("The table “%(table)s” has no column “%(name)s”.") % {"table": table.name, "name": name}
        raise Broken(problem + suggestion(name, table.columns))
    return table.columns[name]
