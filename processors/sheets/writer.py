"""Writing records to a sheet: read it, write, read it again, and repair what missed its row.

Google writes by position and has no conditional write, so this is the only way to know what a write hit.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import timedelta

from django.utils.translation import gettext as _

from processors.contract import Receipt
from processors.failures import Failure, Invalid, NotFound, Postponed, Unavailable, WrongResult
from processors.sheets import moves, unchecked
from processors.sheets.api import SheetApi
from processors.sheets.moves import Edit
from processors.sheets.snapshot import Snapshot, Values
from processors.sheets.turns import Turn

Answers = dict[str, Receipt | Exception]
# Between two renewals of a turn lie a write, a read, and their waits under the rate limit.
TURN_MARGIN = timedelta(minutes=1)


class Writer:
    """Records are given by key, without the key column. `titles` start with that column's."""

    def __init__(self, api: SheetApi, titles: Sequence[str]) -> None:
        self.api, self.titles = api, titles
        self.unchecked = unchecked.Unchecked(api.sheet_id)
        self.turn = Turn(api.sheet_id, timedelta(seconds=2 * api.service.route.timeout) + TURN_MARGIN)

    def read(self) -> Snapshot:
        sheet = Snapshot(self.api.read(), self.titles)
        if not sheet.rows:
            return Snapshot([list(self.titles)], self.titles)
        sheet.check()
        return sheet

    def create(self, records: Mapping[str, Values]) -> Answers:
        with self.turn.taken():
            sheet = self._read_with_header()
            answers, rows = self._locate(records, sheet)
            edits = []
            for key, row in rows.items():
                if row is None:
                    values = {self.titles[0]: key, **records[key]}
                    edits.append(Edit(key, values, 0, sheet.placed(values), appended=True))
                else:
                    answers[key] = Unavailable(_("Someone has just added a row with this key."), called=False)
            return answers | self._write_and_check(edits, sheet, self._append, formulas=())

    def update(self, records: Mapping[str, Values]) -> Answers:
        """The key's cell is never written, so a row that is hit by mistake can still be recognised."""
        with self.turn.taken():
            # First, so that the read which finds the rows is the last thing before the write.
            with_formulas = Snapshot(self.api.read("FORMULA"), self.titles)
            self.turn.renew()
            sheet = self.read()
            answers, rows = self._locate(records, sheet)
            edits = []
            for key, row in rows.items():
                if row is None:
                    answers[key] = NotFound(_("The sheet no longer has a row with this key."))
                elif sheet.holds(key, records[key]):
                    answers[key] = Receipt(key)
                else:
                    edits.append(Edit(key, records[key], row, sheet.placed(records[key])))
            formulas = _formula_columns(with_formulas, sheet)
            return answers | self._write_and_check(edits, sheet, self._overwrite, formulas)

    def _read_with_header(self) -> Snapshot:
        rows = self.api.read()
        if rows:
            sheet = Snapshot(rows, self.titles)
            sheet.check()
            return sheet
        self.turn.renew()
        self.api.write({0: dict(enumerate(self.titles))})
        self.api.service.before_call()
        return self.read()

    def _locate(self, keys: Collection[str], sheet: Snapshot) -> tuple[Answers, dict[str, int | None]]:
        """The answers for the keys that cannot be written now, and the rows of the others."""
        answers: Answers = {}
        rows: dict[str, int | None] = {}
        notes = self.unchecked.recall(keys)
        judged = []
        for key in keys:
            try:
                doubt = ""
                if key in notes:
                    doubt = unchecked.judge(key, notes[key], sheet)
                    judged.append(key)
                if doubt:
                    answers[key] = _for_person(doubt)
                else:
                    rows[key] = sheet.row_of(key)
            except (Invalid, Postponed) as obstacle:
                answers[key] = obstacle
        self.unchecked.forget(judged)
        return answers, rows

    def _overwrite(self, edits: Sequence[Edit], sheet: Snapshot) -> None:
        self.api.write({edit.row: edit.cells for edit in edits})

    def _append(self, edits: Sequence[Edit], sheet: Snapshot) -> None:
        first = next(column for column, title in enumerate(sheet.header) if title)
        columns = range(first, max(sheet.places.values()) + 1)
        top, left = self.api.append(sheet.header_row, columns, [edit.cells for edit in edits])
        for row, edit in enumerate(edits, top):
            edit.row = row
            edit.cells = {column + left - first: cell for column, cell in edit.cells.items()}

    def _write_and_check(
        self,
        edits: Sequence[Edit],
        before: Snapshot,
        write: Callable[[Sequence[Edit], Snapshot], None],
        formulas: Collection[str],
    ) -> Answers:
        if not edits:
            return {}
        keys = [edit.key for edit in edits]
        self.turn.renew()
        self.unchecked.note(edits, before)
        try:
            write(edits, before)
            after = self._read_after_write()
        except Failure as failure:
            if not failure.uncertain:
                self.unchecked.forget(keys)
            return dict.fromkeys(keys, failure)
        if after.header == before.header and all(moves.has_landed(edit, after) for edit in edits):
            answers = {edit.key: _answer(edit, after) for edit in edits}
        else:
            answers = self._repair(moves.Repair(before, after, edits, formulas), edits)
        self.unchecked.forget(keys)
        return answers

    def _read_after_write(self) -> Snapshot:
        """Whatever stops it, the write has been made."""
        try:
            # The write's own turn under the rate limit.
            self.api.service.before_call()
            return Snapshot(self.api.read(), self.titles)
        except Failure as failure:
            failure.uncertain = True
            raise
        except Exception as error:
            # A pause, Cancel or a shutdown. The engine would take those to mean that nothing was written.
            problem = _("It was written, but the run stopped before that could be checked.")
            raise Unavailable(problem, uncertain=True, called=False) from error

    def _repair(self, repair: moves.Repair, edits: Sequence[Edit]) -> Answers:
        sheet, doubts = repair.meant, repair.doubts
        if repair.changes:
            try:
                self.turn.renew()
                self.api.write(repair.changes)
                sheet = self._read_after_write()
                is_made = repair.is_made(sheet)
            except (Failure, Postponed):
                is_made = False
            if not is_made:
                # Not tried again: each write to a sheet that keeps moving may hit more rows.
                doubts = {edit.key: repair.lost_cells() for edit in edits} | doubts
        return {
            edit.key: _for_person(doubts[edit.key]) if edit.key in doubts else _answer(edit, sheet) for edit in edits
        }


def _for_person(doubt: str) -> WrongResult:
    problem = _("Rows or columns moved while this record was written. %(advice)s")
    return WrongResult(problem % {"advice": doubt}, uncertain=True)


def _answer(edit: Edit, sheet: Snapshot) -> Receipt | Exception:
    try:
        row = sheet.row_of(edit.key)
    except Invalid as twice:
        twice.uncertain = True
        return twice
    if row is not None:
        return Receipt(edit.key)
    problem = _("The sheet no longer has a row with this key.")
    return Unavailable(problem) if edit.appended else NotFound(problem)


def _formula_columns(with_formulas: Snapshot, sheet: Snapshot) -> set[str]:
    """Their folded titles. Text that starts with = reads the same both ways, and a formula does not."""
    texts = {cell for row in sheet.rows for cell in row if isinstance(cell, str) and cell.startswith("=")}
    columns = {
        column
        for row in with_formulas.rows
        for column, cell in enumerate(row)
        if isinstance(cell, str) and cell.startswith("=") and cell not in texts
    }
    if with_formulas.places != sheet.places:
        # The columns moved between the two reads, so it may be any of them.
        return {"", *sheet.header} if columns else set()
    return {sheet.header[column] if column < len(sheet.header) else "" for column in columns}
