"""Django's PostgreSQL backend, with a cursor whose statements the server plans once a session."""

from typing import Any

from django.db.backends.postgresql import base
from django.db.backends.utils import CursorWrapper
from psycopg import Cursor


class DatabaseWrapper(base.DatabaseWrapper):
    _preparing: Cursor[Any] | None = None

    def preparing_cursor(self) -> CursorWrapper:
        """Django's own cursors put the values into the statement's text, and so never prepare it. Do not close it."""
        self.close_if_health_check_failed()
        self.ensure_connection()
        if self._preparing is None or self._preparing.connection is not self.connection:
            self._preparing = Cursor(self.connection)
        return self.make_debug_cursor(self._preparing) if self.queries_logged else self.make_cursor(self._preparing)
