"""Writes whose result nobody has looked at yet: the reply was lost, or the worker died.

Each is noted before it is made, with no value of the record's. The key's next write starts by judging it.
"""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta

from django.utils import timezone

from processors.failures import Postponed
from processors.kinds.shared import cache
from processors.paths import Data
from processors.sheets import moves
from processors.sheets.snapshot import Snapshot
from storage.text import digest

# Google gives up a request after 180 seconds.
LANDS_WITHIN = timedelta(seconds=190)


class Unchecked:
    def __init__(self, sheet_id: str) -> None:
        self.sheet_id = sheet_id

    def _name(self, key: str) -> str:
        return digest("unchecked write", self.sheet_id, key)

    def note(self, edits: Sequence[moves.Edit], sheet: Snapshot) -> None:
        notes = {}
        for edit in edits:
            titles, values = list(edit.values), edit.values_fingerprint
            notes[self._name(edit.key)] = {
                "row": None if edit.appended else edit.row,
                "places": sheet.places,
                "titles": titles,
                "values": values,
                "unique": edit.appended or not sheet.holders(titles, values),
                "at": timezone.now().timestamp(),
            }
        cache.remember(notes)

    def recall(self, keys: Collection[str]) -> dict[str, Data]:
        notes = cache.recall([self._name(key) for key in keys])
        return {key: notes[self._name(key)] for key in keys if self._name(key) in notes}

    def forget(self, keys: Collection[str]) -> None:
        cache.forget([self._name(key) for key in keys])


def judge(key: str, note: Data, sheet: Snapshot) -> str:
    """What a person has to look at, if anything. Raises Postponed while the write may still land."""
    holders, rows = sheet.holders(note["titles"], note["values"]), sheet.rows_of(key)
    if set(holders) & set(rows):
        return ""
    until = datetime.fromtimestamp(note["at"], UTC) + LANDS_WITHIN
    if timezone.now() < until:
        raise Postponed(until)
    if any(sheet.column(title) != place for title, place in note["places"].items()):
        return moves.columns_moved()
    # Values that many rows have, such as a status, prove nothing unless the key's row has moved.
    if holders and (note["unique"] or rows != [note["row"]]):
        return moves.overwritten([sheet.key_at(row) for row in holders])
    return ""
