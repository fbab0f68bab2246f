"""The ledger's hand-written SQL. It is asked before every call, and the ORM would take longer to build it."""

from collections.abc import Collection
from datetime import datetime
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

from django.db import connections
from django.db.models import DateField
from django.utils import timezone

from reliability.models import IdempotencyKey
from storage import bulk, sql
from storage.fields import JSONText
from storage.text import dumps

_FIELDS = [field for field in IdempotencyKey._meta.concrete_fields if not field.primary_key]
_COLUMNS = [field.attname for field in _FIELDS]
_values_of = attrgetter(*_COLUMNS)
# The driver takes the others as they are.
_TO_PREPARE = [(index, field) for index, field in enumerate(_FIELDS) if isinstance(field, JSONText | DateField)]
_NAMES = ", ".join(f'"{column}"' for column in _COLUMNS)
_INSERT = f"INSERT INTO reliability_idempotencykey ({_NAMES})"
_OR_OVERWRITE = "ON CONFLICT (processor_id, digest) DO UPDATE SET " + ", ".join(
    f'"{column}" = excluded."{column}"' for column in _COLUMNS if column not in ("processor_id", "digest")
)


class Limits(NamedTuple):
    """Those fields of a connection."""

    calls_per_second: float | None
    slowed_rate: float | None
    paused_until: datetime | None


def new_line(processor_id: int, key_digest: str) -> IdempotencyKey:
    """Unsaved. Django makes an instance from a whole row much sooner than it fills in defaults."""
    line = IdempotencyKey(*_blank_row())  # type: ignore[misc]
    line.processor_id, line.digest, line.updated_at = processor_id, key_digest, timezone.now()
    return line


@cache
def _blank_row() -> tuple[Any, ...]:
    return None, *_values_of(IdempotencyKey())


def save_lines(lines: Collection[IdempotencyKey]) -> None:
    """Like `bulk.upsert`, in a fraction of its time: each line is saved twice for each call."""
    if not lines:
        return
    database = connections["default"]
    rows = [_stored(line, database) for line in lines]
    if database.vendor == "sqlite":
        with database.cursor() as cursor:
            cursor.executemany(f"{_INSERT} VALUES ({', '.join(['%s'] * len(_COLUMNS))}) {_OR_OVERWRITE}", rows)
        return
    # As one JSON text, since the driver takes longer over each value than the server does.
    source = f"SELECT {_NAMES} FROM json_populate_recordset(NULL::reliability_idempotencykey, %s::json)"
    sql.prepared(f"{_INSERT} {source} {_OR_OVERWRITE}", dumps([dict(zip(_COLUMNS, row, strict=True)) for row in rows]))


def _stored(line: IdempotencyKey, database: Any) -> list[Any]:
    values = list(_values_of(line))
    for index, field in _TO_PREPARE:
        if values[index] is not None:
            values[index] = field.get_db_prep_save(values[index], database)
    return values


def limits_of(connection_id: int) -> Limits:
    columns = "calls_per_second, slowed_rate, CAST(paused_until AS text)"
    [(limit, slowed, until)] = sql.prepared(f"SELECT {columns} FROM processors_connection WHERE id = %s", connection_id)
    return Limits(limit, slowed, sql.instant(until))


def lines_of_step(processor_id: int, digests: Collection[str]) -> list[IdempotencyKey]:
    members = bulk.among(digests)
    condition = f"reliability_idempotencykey.processor_id = %s AND reliability_idempotencykey.digest IN ({members.sql})"
    return sql.select(IdempotencyKey, condition, processor_id, *members.params)


def lines_of_things(things: Collection[str], processor_id: int, digests: Collection[str]) -> list[IdempotencyKey]:
    """Every step's lines for these things, and that step's lines for these keys, whatever they stood for so far."""
    of_things, of_keys = bulk.among(things), bulk.among(digests)
    condition = f"""
        reliability_idempotencykey.id IN (
            SELECT k.id FROM reliability_idempotencykey k WHERE k.thing IN ({of_things.sql})
            UNION ALL
            SELECT k.id FROM reliability_idempotencykey k WHERE k.processor_id = %s AND k.digest IN ({of_keys.sql})
        )
    """
    return sql.select(IdempotencyKey, condition, *of_things.params, processor_id, *of_keys.params)
