"""This app's hand-written SQL: what every run asks, and the ORM would take longer to build than to run."""

from collections.abc import Collection
from typing import NamedTuple

from django.utils import timezone

from processors.models import Row, Table
from storage import bulk, sql


class StoredRow(NamedTuple):
    """A row of a built-in table, with its data as JSON text. It has no id until it is saved."""

    key: str
    key_hash: str
    data: str
    writer: int
    rank: str
    id: int | None


def table_named(name: str) -> Table | None:
    return sql.first(Table, "processors_table.name = %s", name)


def stored_rows(table_id: int, key_hashes: Collection[str]) -> dict[str, StoredRow]:
    """By key hash."""
    members = bulk.among(key_hashes)
    statement = f"""
        SELECT r."key", r.key_hash, r.data, r.writer, r."rank", r.id FROM processors_row r
        WHERE r.table_id = %s AND r.key_hash IN ({members.sql})
    """
    found = map(StoredRow._make, sql.rows(statement, table_id, *members.params))
    return {row.key_hash: row for row in found}


def save_rows(table_id: int, rows: Collection[StoredRow]) -> None:
    now = bulk.moment(timezone.now())
    columns = [name for name in StoredRow._fields if name != "id"]
    bulk.insert(Row, columns, [row[:-1] for row in rows if row.id is None], table_id=table_id, updated_at=now)
    changed = [(row.data, row.writer, row.rank, now, row.id) for row in rows if row.id is not None]
    bulk.update(Row, ["data", "writer", "rank", "updated_at"], changed)
