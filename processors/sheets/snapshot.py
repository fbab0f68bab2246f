"""A sheet as one read found it, with its header and its keys."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

from django.utils.translation import gettext as _

from processors.failures import Broken, Invalid
from processors.files.base import tidy
from processors.forms import suggestion
from processors.paths import fold
from processors.sheets import cells
from processors.sheets.api import Cell, Grid
from storage.text import digest

# A record's cells, by their columns' titles.
Values = Mapping[str, Cell]


def fingerprint(row: Sequence[Cell]) -> str:
    return digest(*map(cells.mark, row))


def folded(title: Cell) -> str:
    return fold(tidy(cells.text(title)))


class Snapshot:
    """The first of `titles` is the key column's. Every row but the header may be a record: a sort can move it too."""

    def __init__(self, rows: Grid, titles: Sequence[str]) -> None:
        self.rows, self.titles = rows, titles
        self.header_row = self._find_header()
        self.header = [folded(cell) for cell in rows[self.header_row]] if rows else []
        self.places = {title: place for title in titles if (place := self.column(title)) is not None}
        self._holders: dict[tuple[str, ...], dict[str, list[int]]] = {}

    def _find_header(self) -> int:
        """The first row that has the most of the titles."""
        wanted = set(map(folded, self.titles))
        best = most = 0
        for index, row in enumerate(self.rows):
            count = len(wanted.intersection(map(folded, row)))
            if count > most:
                best, most = index, count
            if most == len(wanted):
                break
        return best

    def column(self, title: str) -> int | None:
        return self.header.index(folded(title)) if self.header.count(folded(title)) == 1 else None

    @property
    def key_column(self) -> int:
        return self.places[self.titles[0]]

    @property
    def is_whole(self) -> bool:
        """Whether the header has each title, once."""
        return len(self.places) == len(self.titles)

    def check(self) -> None:
        for title in self.titles:
            if self.header.count(folded(title)) > 1:
                raise Broken(_("The sheet has two columns called “%(name)s”. Rename one.") % {"name": title})
            if title not in self.places:
                known = [cells.text(cell)[:40] for cell in self.rows[self.header_row] if cell != ""]
                raise Broken(_("The sheet has no column “%(name)s”.") % {"name": title} + suggestion(title, known))

    def cell(self, row: int, column: int) -> Cell:
        return self.rows[row][column] if row < len(self.rows) and column < len(self.rows[row]) else ""

    def has(self, row: int, wanted: Mapping[int, Cell]) -> bool:
        return all(cells.mark(self.cell(row, column)) == cells.mark(value) for column, value in wanted.items())

    def placed(self, values: Values) -> dict[int, Cell]:
        """`values` by their columns' numbers."""
        return {self.places[title]: value for title, value in values.items()}

    def key_at(self, row: int) -> str:
        return cells.text(self.cell(row, self.key_column)).strip()

    @cached_property
    def _rows_by_key(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for row in range(len(self.rows)):
            if row != self.header_row:
                found[self.key_at(row)].append(row)
        return dict(found)

    def rows_of(self, key: str) -> list[int]:
        return self._rows_by_key.get(key, [])

    def row_of(self, key: str) -> int | None:
        """Raises Invalid if it cannot be told which row is the key's."""
        rows = self.rows_of(key)
        if len(rows) > 1:
            problem = _("The key is in the sheet more than once, in rows %(rows)s. Leave one, and reprocess.")
            raise Invalid(problem % {"rows": ", ".join(str(row + 1) for row in rows[:10])})
        if not rows and (number := cells.as_typed(key)) is not None:
            self._refuse_lookalike(number)
        return rows[0] if rows else None

    def _refuse_lookalike(self, number: float) -> None:
        for row in self.rows_of(cells.text(number)):
            if cells.is_number(self.cell(row, self.key_column)):
                problem = _(
                    "Row %(row)d has the number %(number)s as its key, which may be this key as the sheet changed it. "
                    "Format the column as plain text, and type that key again."
                )
                raise Invalid(problem % {"row": row + 1, "number": cells.text(number)})

    def holds(self, key: str, values: Values) -> bool:
        return any(self.has(row, self.placed(values)) for row in self.rows_of(key))

    def holders(self, titles: Sequence[str], wanted: str) -> list[int]:
        """The rows whose cells in those columns have that fingerprint. Empty rows are left out."""
        if tuple(titles) not in self._holders:
            columns, found = [self.column(title) for title in titles], defaultdict(list)
            for row, content in enumerate(self.rows):
                if any(cell != "" for cell in content):
                    found[fingerprint(["" if at is None else self.cell(row, at) for at in columns])].append(row)
            self._holders[tuple(titles)] = dict(found)
        return self._holders[tuple(titles)].get(wanted, [])
