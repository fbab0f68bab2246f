"""Bulk statements without model instances, whose construction is most of the ORM's cost.

Values go to the driver as they are: pass JSON as text, and times through `moment`.
"""

import json
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from itertools import chain
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db import connection, models
from django.db.models.expressions import RawSQL

from storage import sql

Model = type[models.Model]
ROWS_PER_STATEMENT = 64
ROWS_PER_UPSERT = 500
# For so few values, the plain statement is quicker than the one made for many.
FEW = 16


def moment(value: datetime | None) -> Any:
    return connection.ops.adapt_datetimefield_value(value)


class _Nothing(RawSQL):
    """An empty list. With no value to show its type, any SQL for it might be of a type that PostgreSQL refuses."""

    def as_sql(self, *arguments: Any, **options: Any) -> Any:
        raise EmptyResultSet


def among(values: Collection[int] | Collection[str]) -> RawSQL:
    """The right side of an `__in` lookup for any number of values. Many go as one parameter."""
    if not values:
        return _Nothing("NULL", [])
    if len(values) <= FEW:
        return RawSQL(", ".join(["%s"] * len(values)), list(values))
    if connection.vendor == "sqlite":
        return RawSQL("SELECT value FROM json_each(%s)", [json.dumps(list(values))])
    column = "text" if isinstance(next(iter(values)), str) else "bigint"
    # As JSON here too, which is written much faster than the driver writes an array.
    members = f"SELECT unnest(ARRAY(SELECT value::{column} FROM json_array_elements_text(%s)))"
    return RawSQL(members, [json.dumps(list(values), ensure_ascii=False)])


def reserve_ids(model: Model, count: int) -> Sequence[int]:
    """Ids for rows that this transaction will insert, so that other rows can point at them."""
    table = model._meta.db_table
    if connection.vendor == "sqlite":
        taken = sql.rows("UPDATE sqlite_sequence SET seq = seq + %s WHERE name = %s RETURNING seq", count, table)
        [(last,)] = taken or sql.rows("INSERT INTO sqlite_sequence VALUES (%s, %s) RETURNING seq", table, count)
        return range(last - count + 1, last + 1)
    next_id = "nextval((SELECT pg_get_serial_sequence(%s, 'id')::regclass))"
    [(ids,)] = sql.prepared(f"SELECT json_agg({next_id})::text FROM generate_series(1, %s)", table, count)
    return list(json.loads(ids or "[]"))


def insert(model: Model, columns: Sequence[str], rows: Sequence[Sequence[Any]], **shared: Any) -> None:
    """A row is its values for `columns`. `shared` names further columns, whose value is the same in all."""
    if not rows:
        return
    if len(rows) > FEW:
        columns, rows, shared = _share_constant_columns(columns, rows, shared)
    target = f"{model._meta.db_table} ({', '.join(_quoted([*columns, *shared]))})"
    same = tuple(shared.values())
    if len(rows) <= FEW:
        values = [value for row in rows for value in (*row, *same)]
        sql.prepared(f"INSERT INTO {target} VALUES {sql.placeholders(len(rows), len(columns) + len(same))}", *values)
        return
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            # Each statement also updates SQLite's table of last ids, so one takes as many rows as divide evenly.
            size = next(size for size in range(ROWS_PER_STATEMENT, 0, -1) if len(rows) % size == 0)
            groups = [list(chain(same, *rows[start : start + size])) for start in range(0, len(rows), size)]
            # The shared values are bound once for each statement.
            source = f"SELECT *{', %s' * len(same)} FROM (VALUES {sql.placeholders(size, len(columns))})"
            cursor.executemany(f"INSERT INTO {target} {source}", groups)
            return
        with connection.wrap_database_errors, cursor.copy(f"COPY {target} FROM STDIN") as copy:
            for row in rows:
                copy.write_row((*row, *same))


def _share_constant_columns(
    columns: Sequence[str], rows: Sequence[Sequence[Any]], shared: dict[str, Any]
) -> tuple[Sequence[str], Sequence[Sequence[Any]], dict[str, Any]]:
    """Handing a value to the driver is most of an insert's cost, and many columns are the same in a whole batch."""
    by_column = dict(zip(columns, zip(*rows, strict=True), strict=True))
    # The first column is never shared: with no column left, there would be no rows to insert.
    alike = {
        name: values[0]
        for name, values in list(by_column.items())[1:]
        if values[0] == values[-1] and values.count(values[0]) == len(values)
    }
    varying = {name: values for name, values in by_column.items() if name not in alike}
    # An empty column is left out: no column that can be empty has a default.
    filled = {name: value for name, value in alike.items() if value is not None}
    return list(varying), list(zip(*varying.values(), strict=True)), shared | filled


def upsert(instances: Sequence[models.Model], unique: Sequence[str]) -> None:
    """Each overwrites the row that has the same values in the `unique` columns, or is added. Their ids are not set."""
    for start in range(0, len(instances), ROWS_PER_UPSERT):
        rows = [sql.stored_values(each) for each in instances[start : start + ROWS_PER_UPSERT]]
        names = _quoted(rows[0])
        target = f"{instances[0]._meta.db_table} ({', '.join(names)})"
        assignments = ", ".join(f"{name} = excluded.{name}" for name in names)
        statement = (
            f"INSERT INTO {target} VALUES {sql.placeholders(len(rows), len(names))} "
            f"ON CONFLICT ({', '.join(unique)}) DO UPDATE SET {assignments}"
        )
        execute = sql.prepared if len(rows) <= FEW else sql.rows
        execute(statement, *chain.from_iterable(row.values() for row in rows))


def update(model: Model, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Give each row its own values. A row is its values for `columns`, then its id."""
    if not rows:
        return
    table, names = model._meta.db_table, _quoted(columns)
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            assignments = ", ".join(f"{name} = %s" for name in names)
            cursor.executemany(f"UPDATE {table} SET {assignments} WHERE id = %s", rows)
            return
        types = {field.column: field.cast_db_type(connection) for field in model._meta.concrete_fields}
        arrays = ", ".join(f"%s::{types[column]}[]" for column in [*columns, "id"])
        assignments = ", ".join(f"{name} = new.{name}" for name in names)
        cursor.execute(
            f"UPDATE {table} SET {assignments} FROM unnest({arrays}) AS new ({', '.join(names)}, id) "
            f"WHERE {table}.id = new.id",
            [list(values) for values in zip(*rows, strict=True)],
        )


def assign(model: Model, ids: Collection[int], **values: Any) -> None:
    """Give all of these rows the same values."""
    assignments = ", ".join(f"{name} = %s" for name in _quoted(values))
    members = among(ids)
    statement = f"UPDATE {model._meta.db_table} SET {assignments} WHERE id IN ({members.sql})"
    sql.rows(statement, *values.values(), *members.params)


def raw(field: str) -> models.Expression:
    """A JSON or amount column as its stored text, for `values_list`."""
    return models.ExpressionWrapper(models.F(field), output_field=models.TextField())


def _quoted(columns: Iterable[str]) -> list[str]:
    return [f'"{column}"' for column in columns]
