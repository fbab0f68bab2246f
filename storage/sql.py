"""Plain SQL for the statements that every run makes.

Building a query takes the ORM ten times as long as the database takes to answer it, and one event
makes about a hundred. Use the ORM everywhere else.
"""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime
from functools import cache, lru_cache
from typing import Any, TypeVar

from django.db import connection, connections, models

M = TypeVar("M", bound=models.Model)
_GIVES_ROWS = re.compile(r"^\s*(SELECT|WITH)\b|\bRETURNING\b")


def rows(statement: str, *values: Any) -> list[tuple[Any, ...]]:
    with connections["default"].cursor() as cursor:
        cursor.execute(statement, [_adapted(value) for value in values])
        # Asking psycopg's cursor for its description would cost more than the query.
        return cursor.fetchall() if _GIVES_ROWS.search(statement) else []


def select(model: type[M], condition: str, *values: Any) -> list[M]:
    """The instances that meet `condition`, which may end in ORDER BY or LIMIT."""
    start, names, converters = _reader(model, connection.vendor)
    found = []
    for row in map(list, rows(f"{start} WHERE {condition}", *values)):
        for index, convert, column in converters:
            row[index] = convert(row[index], column, connection)
        found.append(model.from_db("default", names, row))
    return found


def first(model: type[M], condition: str, *values: Any) -> M | None:
    return next(iter(select(model, f"{condition} LIMIT 1", *values)), None)


def exists(model: type[models.Model], condition: str, *values: Any) -> bool:
    return bool(rows(f"SELECT 1 FROM {model._meta.db_table} WHERE {condition} LIMIT 1", *values))


def save(instance: models.Model, names: Sequence[str] = ()) -> None:
    """Like `instance.save(update_fields=names)`, or with no names like `save()`; but it sends no signals."""
    options, database = instance._meta, connections["default"]
    fields: Any = [options.get_field(name) for name in names] or [
        f for f in options.concrete_fields if not f.primary_key
    ]
    values = [field.get_db_prep_save(getattr(instance, field.attname), database) for field in fields]
    columns = [f'"{field.column}"' for field in fields]
    if instance.pk is None:
        places = ", ".join(["%s"] * len(fields))
        statement = f"INSERT INTO {options.db_table} ({', '.join(columns)}) VALUES ({places}) RETURNING id"
        [(instance.pk,)] = rows(statement, *values)
        instance._state.adding, instance._state.db = False, "default"
    else:
        assignments = ", ".join(f"{column} = %s" for column in columns)
        rows(f"UPDATE {options.db_table} SET {assignments} WHERE {options.pk.column} = %s", *values, instance.pk)


def prefer_index_order() -> None:
    """For the rest of the transaction. Just after a bulk load, PostgreSQL would sort all of it for each batch."""
    if connection.vendor == "postgresql":
        rows("SET LOCAL enable_sort = off")


@lru_cache(maxsize=256)
def instant(text: str | None) -> Any:
    """A time column that was read as text. The rows of a batch share theirs, so it is parsed once."""
    if text is None:
        return None
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _adapted(value: Any) -> Any:
    if isinstance(value, datetime):
        return connection.ops.adapt_datetimefield_value(value)
    return value.isoformat() if isinstance(value, date) else value


@cache
def _reader(model: type[models.Model], _vendor: str) -> tuple[str, list[str], list[Any]]:
    fields, table = model._meta.concrete_fields, model._meta.db_table
    columns: list[Any] = [field.get_col(table) for field in fields]
    converters = [
        (index, convert, column)
        for index, column in enumerate(columns)
        for convert in connection.ops.get_db_converters(column) + column.get_db_converters(connection)
    ]
    listed = ", ".join(f'"{field.column}"' for field in fields)
    return f"SELECT {listed} FROM {table}", [field.attname for field in fields], converters
