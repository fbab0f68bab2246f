"""The table that an upsert writes to. Nothing is committed until the table is seen to hold exactly what was given."""

from collections.abc import Sequence
from datetime import tzinfo

from django.utils.translation import gettext as _

from processors.databases.columns import Column
from processors.databases.session import Cells, Session, Table, find_column
from processors.failures import Broken, Conflict, Invalid
from processors.paths import Data


class Target:
    def __init__(self, session: Session, name: str, key: str, names: Sequence[str]) -> None:
        """Raises Broken if no record could be written."""
        table = session.describe(name)
        if table is None:
            raise Broken(_("The database has no table “%(table)s”.") % {"table": name})
        self.table: Table = table
        self.zone: tzinfo = session.zone
        self.columns = [find_column(table, each) for each in [key, *names]]
        self.key = self.columns[0]
        if key not in table.unique:
            problem = _("The table “%(table)s” needs a unique key on the column “%(name)s” alone.")
            raise Broken(problem % {"table": name, "name": key})
        for column in self.columns:
            if column.generated:
                raise Broken(_("The database fills the column “%(name)s” itself.") % {"name": column.name})

    @property
    def unfilled(self) -> list[str]:
        """The columns that a new row needs, and that the step does not write."""
        others = [column for column in self.table.columns.values() if column not in self.columns]
        return [column.name for column in others if not (column.nullable or column.has_default or column.generated)]

    def cells(self, payload: Data) -> Cells:
        """Raises Invalid for a value that its column cannot hold."""
        cells = [column.text(payload[column.name], self.zone) for column in self.columns]
        if self.key.family in ("integer", "flag", "uuid") and cells[0] != payload[self.key.name]:
            raise _other_key(payload[self.key.name], cells[0])
        return cells

    def write(self, session: Session, keys: Sequence[str], rows: Sequence[Cells]) -> None:
        """In the caller's transaction. If it raises Invalid, the message is right only where there is one row."""
        wanted = dict(zip(keys, self._as_held(session, rows), strict=True))
        given = dict(zip(keys, rows, strict=True))
        held = self._select(session, keys, rows)
        new = [key for key in keys if key not in held]
        # A row that is already right is left alone, so a repeat after a lost commit fires no trigger again.
        changed = [key for key in keys if key in held and self._difference(held[key], wanted[key])]
        if changed:
            session.update(self.table, self.columns, [given[key] for key in changed])
        if new:
            session.insert(self.table, self.columns, [given[key] for key in new])
        written = changed + new
        held = self._select(session, written, [given[key] for key in written]) if written else {}
        for key in written:
            if key not in held:
                raise Conflict(_("The database took the row without an error, but the table does not show it."))
            if place := self._difference(held[key], wanted[key]):
                column = self.columns[place]
                shown = "NULL" if held[key][place] is None else str(held[key][place])[:80]
                raise column.refusal(given[key][place], _("It would become “%(value)s”.") % {"value": shown})

    def _as_held(self, session: Session, rows: Sequence[Cells]) -> list[Cells]:
        columns = [session.as_held(column, [row[index] for row in rows]) for index, column in enumerate(self.columns)]
        return [list(cells) for cells in zip(*columns, strict=True)]

    def _select(self, session: Session, keys: Sequence[str], rows: Sequence[Cells]) -> dict[str, Cells]:
        held = {str(row[0]): row for row in session.select(self.table, self.columns, [row[0] for row in rows])}
        # A collation may take `a` for `A`. To Sluice they are two records, and one must not overwrite the other.
        for other in held.keys() - set(keys):
            raise _other_key(keys[0], other)
        return held

    def _difference(self, held: Cells, wanted: Cells) -> int:
        """The place of the first column that differs, or 0, which is the key's, if none does."""
        places = range(1, len(self.columns))
        return next((n for n in places if not self.columns[n].holds(held[n], wanted[n], self.zone)), 0)

    def read(self, session: Session, payload: Data) -> Data | None:
        """The whole row. Where it holds the payload's value, that is spelt as the payload has it."""
        key = payload[self.key.name]
        columns = [self.key, *(column for column in self.table.columns.values() if column != self.key)]
        rows = session.select(self.table, columns, [self.key.text(key, self.zone)])
        row = next((each for each in rows if each[0] == key), None)
        if not row:
            return None
        return {
            column.name: payload[column.name] if self._holds(session, column, cell, payload) else column.shown(cell)
            for column, cell in zip(columns[1:], row[1:], strict=True)
        } | {self.key.name: key}

    def _holds(self, session: Session, column: Column, cell: str | None, payload: Data) -> bool:
        if column.name not in payload:
            return False
        try:
            text = column.text(payload[column.name], self.zone)
        except Invalid:
            return False
        return column.holds(cell, session.as_held(column, [text])[0], self.zone)


def _other_key(ours: str, theirs: str | None) -> Invalid:
    problem = _("The table takes the key “%(ours)s” for “%(theirs)s”. If they are one, set `key` to spell it so.")
    return Invalid(problem % {"ours": ours[:80], "theirs": (theirs or "")[:80]})
