"""Writing to built-in tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from django import forms
from django.utils.translation import gettext_lazy as _

from processors import queries
from processors.contract import Arrival
from processors.models import Table, validate_table_name
from processors.paths import Data
from processors.queries import StoredRow
from storage.locks import Lock, locked
from storage.text import dumps, key_digest


@dataclass(slots=True)
class RowWrite:
    key: str
    data: Data
    rank: str = ""
    # How many funnels the data has been handed through.
    hops: int = 0
    result: Literal["created", "changed", "same", "superseded"] = "same"


class TableField(forms.CharField):
    """The setting that names a built-in table."""

    default_validators = [validate_table_name]

    def __init__(self, *, must_exist: bool = False) -> None:
        advice = _("An existing table.") if must_exist else _("Made on first use.")
        super().__init__(label=_("Table"), max_length=100, help_text=advice)


def write(name: str, writes: Sequence[RowWrite], writer: int = 0) -> None:
    """Upsert by key, and set each write's `result`. `writer` is a funnel's id, or 0 for a person."""
    table_id = (queries.table_named(name) or Table.objects.get_or_create(name=name)[0]).pk
    hashes = [key_digest(each.key) for each in writes]
    with locked(Lock.TABLE, table_id):
        latest = queries.stored_rows(table_id, hashes)
        written: dict[str, StoredRow] = {}
        for key_hash, each in zip(hashes, writes, strict=True):
            old = latest.get(key_hash)
            if old and writer and old.writer == writer and old.rank > each.rank:
                each.result = "superseded"
                continue
            text = dumps(each.data)
            if old is None:
                each.result = "created"
            else:
                each.result = "same" if old.data == text else "changed"
            row = StoredRow(each.key, key_hash, text, writer, each.rank, id=old.id if old else None)
            latest[key_hash] = written[key_hash] = row
        queries.save_rows(table_id, written.values())


def changes(writes: Sequence[RowWrite]) -> list[Arrival]:
    """The events for the sources that watch the table. A write that changed nothing is no event."""
    return [
        Arrival(each.data, each.key, {"hops": each.hops + 1, "change": each.result})
        for each in writes
        if each.result in ("created", "changed")
    ]
