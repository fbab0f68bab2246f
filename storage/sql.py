"""Plain SQL for the statements that every run makes.

Building a query takes the ORM ten times as long as the database takes to answer it, and one event
makes about a hundred. Use the ORM everywhere else.

All but `rows` keep their plan on PostgreSQL, which halves their time. That is wrong for a table that is
loaded in bulk: a plan made while it was small would read all of it.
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
        return _execute(cursor, statement, values)


def prepared(statement: str, *values: Any) -> list[tuple[Any, ...]]:
    database: Any = connections["default"]
    if database.vendor != "postgresql":
        return rows(statement, *values)
    return _execute(database.preparing_cursor(), statement, values)


def select(model: type[M], condition: str, *values: Any, related: tuple[str, ...] = ()) -> list[M]:
    """The instances that meet `condition`, which may end in ORDER BY or LIMIT.

    `related` names one-to-one or foreign keys that are never empty, as for `select_related`.
    """
    start, parts = _select_from(model, related, connection.vendor)
    found = []
    for row in prepared(f"{start} WHERE {condition}", *values):
        instances = {path: part.instance(row) for path, part in parts.items()}
        for path in related:
            owner, _, name = path.rpartition("__")
            setattr(instances[owner], name, instances[path])
        found.append(instances[""])
    return found


def first(model: type[M], condition: str, *values: Any, related: tuple[str, ...] = ()) -> M | None:
    return next(iter(select(model, f"{condition} LIMIT 1", *values, related=related)), None)


def exists(model: type[models.Model], condition: str, *values: Any) -> bool:
    return bool(prepared(f"SELECT 1 FROM {model._meta.db_table} WHERE {condition} LIMIT 1", *values))


def save(instance: models.Model, names: Sequence[str] = ()) -> None:
    """Like `instance.save(update_fields=names)`, or with no names like `save()`; but it sends no signals."""
    if instance.pk is None:
        add([instance])
        return
    options, values = instance._meta, stored_values(instance, names)
    assignments = ", ".join(f'"{column}" = %s' for column in values)
    statement = f"UPDATE {options.db_table} SET {assignments} WHERE {options.pk.column} = %s"
    prepared(statement, *values.values(), instance.pk)


def add(instances: Sequence[models.Model]) -> None:
    """Insert a few new instances of one model with one statement, and give them their ids."""
    stored = [stored_values(each) for each in instances]
    columns = ", ".join(f'"{column}"' for column in stored[0])
    places = placeholders(len(stored), len(stored[0]))
    statement = f"INSERT INTO {instances[0]._meta.db_table} ({columns}) VALUES {places} RETURNING id"
    # Ids are given in the order of the rows, but may be returned in any.
    ids = sorted(prepared(statement, *(value for row in stored for value in row.values())))
    for instance, (new_id,) in zip(instances, ids, strict=True):
        instance.pk, instance._state.adding, instance._state.db = new_id, False, "default"


def placeholders(row_count: int, column_count: int) -> str:
    """What follows VALUES, such as `(%s, %s), (%s, %s)`."""
    one_row = ", ".join(["%s"] * column_count)
    return ", ".join([f"({one_row})"] * row_count)


def stored_values(instance: models.Model, names: Sequence[str] = ()) -> dict[str, Any]:
    """By column, as the driver takes them: those of the named fields, or of all but the primary key."""
    options, database = instance._meta, connections["default"]
    fields: Any = map(options.get_field, names) if names else (f for f in options.concrete_fields if not f.primary_key)
    stored = {}
    for field in fields:
        value = getattr(instance, field.attname)
        # Most values need no preparing, and in a bulk upsert it would take longer than the receiver's writes.
        is_ready = value is None or (type(value) is str and type(field) in (models.CharField, models.TextField))
        stored[field.column] = value if is_ready else field.get_db_prep_save(value, database)
    return stored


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


def _execute(cursor: Any, statement: str, values: Sequence[Any]) -> list[tuple[Any, ...]]:
    cursor.execute(statement, [_adapted(value) if isinstance(value, date) else value for value in values])
    # Asking psycopg's cursor for its description would cost more than the query.
    return cursor.fetchall() if _GIVES_ROWS.search(statement) else []


def _adapted(value: date) -> Any:
    if isinstance(value, datetime):
        return connection.ops.adapt_datetimefield_value(value)
    return value.isoformat()


class _ModelColumns:
    """The columns of a row that belong to one model."""

    def __init__(self, model: type[models.Model], offset: int) -> None:
        fields = model._meta.concrete_fields
        self.model, self.span = model, slice(offset, offset + len(fields))
        self.names = [field.attname for field in fields]
        self.columns = [f'{model._meta.db_table}."{field.column}"' for field in fields]
        expressions: list[Any] = [field.get_col(model._meta.db_table) for field in fields]
        self.converters = [
            (index, convert, column)
            for index, column in enumerate(expressions)
            for convert in connection.ops.get_db_converters(column) + column.get_db_converters(connection)
        ]

    def instance(self, row: tuple[Any, ...]) -> Any:
        values = list(row[self.span])
        for index, convert, column in self.converters:
            values[index] = convert(values[index], column, connection)
        return self.model.from_db("default", self.names, values)


@cache
def _select_from(
    model: type[models.Model], related: tuple[str, ...], _vendor: str
) -> tuple[str, dict[str, _ModelColumns]]:
    """The statement up to its WHERE, and the columns of each model in it by path: "" for `model` itself."""
    parts = {"": _ModelColumns(model, 0)}
    tables = model._meta.db_table
    for path in related:
        owner, _, name = path.rpartition("__")
        link: Any = parts[owner].model._meta.get_field(name)
        [(near, far)] = link.get_joining_fields()
        table = link.related_model._meta.db_table
        tables += f" JOIN {table} ON {table}.{far.column} = {near.model._meta.db_table}.{near.column}"
        parts[path] = _ModelColumns(link.related_model, sum(len(part.names) for part in parts.values()))
    columns = ", ".join(column for part in parts.values() for column in part.columns)
    return f"SELECT {columns} FROM {tables}", parts
