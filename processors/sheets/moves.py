"""Working out what a write hit, if rows or columns had moved since the sheet was read. It makes no calls."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from django.utils.translation import gettext as _

from processors.sheets import cells
from processors.sheets.api import Cell, Changes, address
from processors.sheets.snapshot import Snapshot, Values, fingerprint


@dataclass
class Edit:
    """One record's write, and where it was aimed."""

    key: str
    values: Values
    row: int
    cells: dict[int, Cell]
    appended: bool = False

    @property
    def values_fingerprint(self) -> str:
        return fingerprint(list(self.values.values()))


def has_landed(edit: Edit, after: Snapshot) -> bool:
    if not (after.is_whole and after.holds(edit.key, edit.values)):
        return False
    if not after.has(edit.row, edit.cells):
        return True
    # Under moved columns, a row can have the right values by chance, and a stray one beside them.
    return after.placed(edit.values) == edit.cells and not (edit.appended and edit.row < after.header_row)


def overwritten(keys: Sequence[str]) -> str:
    """`keys` are those of rows that have a record's values, and should not."""
    named = ", ".join(f"“{key[:40]}”" for key in keys[:5])
    problem = _("Its values may have been written over another row. Check the rows with the keys: %(keys)s.")
    return problem % {"keys": named}


def columns_moved() -> str:
    return _("Its values may be under the wrong titles. Check the sheet against its version history.")


class Repair:
    """The cells that undo misplaced `edits` and put them right, and what cannot be undone with certainty.

    It compares four states of the sheet: `before` and `after` the write, as they were read; `sheet`, with the
    misplaced writes undone; and `meant`, as it will be once repaired.

    `formulas` are the folded titles of the columns that held any formula before the write.
    """

    def __init__(self, before: Snapshot, after: Snapshot, edits: Sequence[Edit], formulas: Collection[str]) -> None:
        self.before, self.after, self.edits, self.formulas = before, after, edits, formulas
        self.changes: dict[int, dict[int, Cell]] = defaultdict(dict)
        # By key, what a person has to look at.
        self.doubts: dict[str, str] = {}
        # The edits whose cells are still where they were aimed, whichever row or columns those now are.
        self.in_place = [edit for edit in edits if after.has(edit.row, edit.cells)]
        self._restore_header()
        self.sheet = self.meant = self._with_changes()
        if not self.sheet.is_whole:
            self.changes.clear()
            self.doubts = {edit.key: columns_moved() for edit in edits}
            return
        for edit in self.in_place:
            self._undo(edit)
        self.sheet = self._with_changes()
        for edit in edits:
            if len(rows := self.sheet.rows_of(edit.key)) == 1:
                self.changes[rows[0]] |= self.sheet.placed(edit.values)
        self.meant = self._with_changes()
        for edit in edits:
            if edit.key not in self.doubts and (doubt := self._look_for_strays(edit)):
                self.doubts[edit.key] = doubt
        self.changes = {row: changed for row, changed in self.changes.items() if not after.has(row, changed)}

    def _with_changes(self) -> Snapshot:
        rows = list(self.after.rows)
        for row, changed in self.changes.items():
            rows += [[]] * (row + 1 - len(rows))
            width = max(len(rows[row]), max(changed, default=0) + 1)
            rows[row] = [changed.get(column, self.after.cell(row, column)) for column in range(width)]
        return Snapshot(rows, self.after.titles)

    def _restore_header(self) -> None:
        """A row that is inserted above the header moves it to where the first record was."""
        if self.after.is_whole:
            return
        top = self.before.header_row
        for edit in self.in_place:
            others = {at: cell for at, cell in enumerate(self.before.rows[top]) if at not in edit.cells}
            if not edit.appended and self.after.has(edit.row, others):
                self.changes[edit.row] = {column: self.before.cell(top, column) for column in edit.cells}
                self.in_place = [each for each in self.in_place if each is not edit]
                return

    def _undo(self, edit: Edit) -> None:
        sheet = self.sheet
        if edit.appended:
            if not has_landed(edit, sheet):
                # A row above the header is only cleared. The record is then missing, and is appended again.
                right = sheet.placed(edit.values) if edit.row > sheet.header_row else {}
                self.changes[edit.row] = dict.fromkeys(edit.cells, "") | right
            return
        if sheet.key_at(edit.row) == edit.key and sheet.placed(edit.values) == edit.cells:
            return
        old = self._old_cells(edit)
        if old is not None:
            self.changes[edit.row] = old
        if old is None or any(self._title(column) in self.formulas for column in edit.cells):
            where = ", ".join(address(edit.row, column) for column in sorted(edit.cells)[:10])
            problem = _("It was written over %(cells)s. Restore those cells from the sheet's version history.")
            self.doubts[edit.key] = problem % {"cells": where}

    def _title(self, column: int) -> str:
        return self.sheet.header[column] if column < len(self.sheet.header) else ""

    @cached_property
    def _columns(self) -> dict[int, int]:
        """For each column that can be recognised, where it was before."""
        now, then = self.sheet.header, self.before.header
        if now == then:
            return {column: column for column in range(max(map(len, [*self.before.rows, *self.after.rows])))}
        known = [title for title in now if title and now.count(title) == then.count(title) == 1]
        return {now.index(title): then.index(title) for title in known}

    @cached_property
    def _changed_rows(self) -> list[int]:
        """The rows of `before` that are no longer anywhere in the sheet as they were."""
        now = Counter(_row_fingerprint(self.sheet, row, self._columns) for row in range(len(self.sheet.rows)))
        found = []
        for row in range(len(self.before.rows)):
            content = _row_fingerprint(self.before, row, self._columns.values())
            now[content] -= 1
            if now[content] < 0:
                found.append(row)
        return found

    def _old_cells(self, edit: Edit) -> dict[int, Cell] | None:
        """What the cells that it hit held before, if that is certain."""
        before, columns = self.before, self._columns
        if not columns.keys() >= edit.cells.keys():
            # An unknown column is a new one, and was empty, only if all the earlier ones are accounted for.
            used = {column for row in before.rows for column, cell in enumerate(row) if cell != ""}
            if not used <= set(columns.values()):
                return None
        versions = [
            {column: before.cell(row, columns[column]) if column in columns else "" for column in edit.cells}
            for row in self._earlier_rows(edit)
        ]
        return versions[0] if versions and all(each == versions[0] for each in versions) else None

    def _earlier_rows(self, edit: Edit) -> list[int]:
        """The rows of `before` that the row which it hit may have been."""
        sheet, before = self.sheet, self.before
        if sheet.key_column not in edit.cells and (key := sheet.key_at(edit.row)):
            return before.rows_of(key)
        spared = {then: sheet.cell(edit.row, now) for now, then in self._columns.items() if now not in edit.cells}
        found = [row for row in self._changed_rows if before.has(row, spared)]
        if edit.row in found and self._rows_stayed:
            return [edit.row]
        is_blank = all(cell == "" for cell in spared.values())
        # With nothing else in it, it is a row that has just been inserted, and stands for the empty one at the end.
        return found or ([len(before.rows)] if is_blank else [])

    @cached_property
    def _rows_stayed(self) -> bool:
        """Whether only columns moved. The rows that were not written show that, so there must be some."""
        hit = {edit.row for edit in self.in_place}
        spared = [row for row in range(len(self.before.rows)) if row not in hit]
        return (
            len(spared) > 1
            and len(self.sheet.rows) == len(self.before.rows)
            and all(self.sheet.key_at(row) == self.before.key_at(row) for row in spared)
        )

    def _look_for_strays(self, edit: Edit) -> str:
        """If the sheet moved again after the write, the cells that it hit are no longer where it was aimed."""
        sheet, before = self.sheet, self.before
        if not (any(edit is each for each in self.in_place) or has_landed(edit, sheet)):
            # It is nowhere to be seen, so any other change may be its doing.
            if sheet.header != before.header:
                return columns_moved()
            strays = self._unexplained_keys
        elif sheet.header != before.header and self._has_spilled(edit):
            return columns_moved()
        else:
            titles, wanted = list(edit.values), edit.values_fingerprint
            had = Counter(before.key_at(row) for row in before.holders(titles, wanted))
            have = Counter(sheet.key_at(row) for row in sheet.holders(titles, wanted))
            strays = list((have - had).keys() - {each.key for each in self.edits})
        return overwritten(sorted(strays)) if strays else ""

    def _has_spilled(self, edit: Edit) -> bool:
        """Whether one of its values is in its own row under another title, where it was not before."""
        written, columns = set(map(cells.mark, edit.values.values())), self._columns
        width = max(map(len, self.meant.rows))
        others = [column for column in range(width) if column not in self.meant.places.values()]
        for row, column in product(self.meant.rows_of(edit.key), others):
            cell = self.meant.cell(row, column)
            earlier = self.before.cell(edit.row, columns[column]) if column in columns and not edit.appended else ""
            if cell != earlier and cells.mark(cell) in written:
                return True
        return False

    @cached_property
    def _unexplained_keys(self) -> list[str]:
        """Of the rows that are neither as they were, nor as they were meant to become."""
        sheet, before = self.meant, self.before
        columns = [column for column in self._columns if self._title(column) not in self.formulas]
        known = {_row_fingerprint(before, row, columns) for row in range(len(before.rows) + 1)}
        for edit in self.edits:
            earlier = len(before.rows) if edit.appended else edit.row
            meant = before.placed(edit.values)
            known.add(fingerprint([meant.get(column, before.cell(earlier, column)) for column in columns]))
        return [
            sheet.key_at(row) for row in range(len(sheet.rows)) if _row_fingerprint(sheet, row, columns) not in known
        ]

    def is_made(self, found: Snapshot) -> bool:
        """Whether the sheet is as the repair meant it to be, in any order of rows. A repair may have moved keys."""
        width = max(map(len, [*self.meant.rows, *found.rows]))
        written = {column for changed in self.changes.values() for column in changed}
        # The results of formulas follow from the rest.
        columns = [column for column in range(width) if column in written or self._title(column) not in self.formulas]
        return _filled_rows(self.meant, columns) == _filled_rows(found, columns)

    def lost_cells(self) -> str:
        """For a person, if the repair did not get through: what it was to write, by key."""
        return _listed(self.meant, self.changes)


def _row_fingerprint(sheet: Snapshot, row: int, columns: Collection[int]) -> str:
    return fingerprint([sheet.cell(row, column) for column in columns])


def _filled_rows(sheet: Snapshot, columns: Collection[int]) -> Counter[str]:
    """How many rows have each fingerprint, not counting those that are empty in these columns."""
    rows = Counter(_row_fingerprint(sheet, row, columns) for row in range(len(sheet.rows)))
    del rows[fingerprint([""] * len(columns))]
    return rows


def _listed(sheet: Snapshot, changes: Changes) -> str:
    rows = [
        f"“{sheet.key_at(row)[:40]}”: " + ", ".join(cells.text(cell)[:40] for cell in changed.values())
        for row, changed in changes.items()
    ]
    return _("Check the sheet against its version history. These rows should be: %(rows)s.") % {"rows": "; ".join(rows)}
