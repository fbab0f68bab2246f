"""Django's PostgreSQL backend, with a cursor whose statements the server plans once a session."""

from functools import lru_cache
from typing import Any, Self

from django.db.backends.postgresql import base, operations
from django.db.backends.utils import CursorWrapper
from psycopg import RawCursor


class _PreparingCursor(RawCursor[Any]):
    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        return super().execute(_numbered(query, len(params)), params, **options)


@lru_cache(maxsize=256)
def _numbered(statement: str, values: int) -> str:
    """psycopg would do this too, but anew each time for a statement with over fifty values."""
    return statement % tuple(f"${number}" for number in range(1, values + 1))


class DatabaseOperations(operations.DatabaseOperations):
    def last_executed_query(self, cursor: Any, sql: Any, params: Any) -> str:
        """For the query log: psycopg does not remember the text of a statement that ran by its prepared name."""
        return super().last_executed_query(cursor, sql, params) or sql


class DatabaseWrapper(base.DatabaseWrapper):
    ops_class = DatabaseOperations
    _preparing: Any = None

    def preparing_cursor(self) -> CursorWrapper:
        """Django's own cursors put the values into the statement's text, and so never prepare it. Do not close it."""
        self.close_if_health_check_failed()
        self.ensure_connection()
        if self._preparing is None or self._preparing.connection is not self.connection:
            self._preparing = _PreparingCursor(self.connection)
        return self.make_debug_cursor(self._preparing) if self.queries_logged else self.make_cursor(self._preparing)
