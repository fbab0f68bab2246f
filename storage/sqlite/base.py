"""Django's SQLite backend, with WAL and a fair wait for the write lock."""

import os
import sqlite3
import time
from contextlib import suppress
from typing import Any, Self

from django.db.backends.sqlite3 import base
from django.db.backends.sqlite3.schema import DatabaseSchemaEditor

from storage import schema, turns

POLL_SECONDS = 0.001


class SchemaEditor(DatabaseSchemaEditor):
    """SQLite alters a table by making it anew, which forgets the ids of deleted rows that others may still name."""

    def __enter__(self) -> Self:
        super().__enter__()
        self.used_ids = schema.last_ids()
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if kind is None and not self.collect_sql:
            schema.skip_ids(self.used_ids)
        super().__exit__(kind, error, traceback)


class DatabaseWrapper(base.DatabaseWrapper):
    SchemaEditorClass = SchemaEditor

    def get_new_connection(self, conn_params: dict[str, Any]) -> sqlite3.Connection:
        connection: sqlite3.Connection = super().get_new_connection(conn_params)
        # A new file is for its owner alone, and SQLite gives the journal files the same mode.
        with suppress(OSError):
            if not os.path.getsize(conn_params["database"]):
                os.chmod(conn_params["database"], 0o600)
        self._execute_when_free(connection, "PRAGMA journal_mode=WAL")
        return connection

    def _start_transaction_under_autocommit(self) -> None:
        # IMMEDIATE, because a transaction that upgrades from reading to writing cannot wait at all.
        with self.wrap_database_errors:
            self._execute_when_free(self.connection, "BEGIN IMMEDIATE")

    def _execute_when_free(self, connection: sqlite3.Connection, statement: str) -> None:
        # SQLite's own wait backs off to 100 ms, and so misses the short gaps between batches of
        # bulk work: a webhook would starve. Asking every millisecond finds the first gap.
        timeout = self.settings_dict["OPTIONS"].get("timeout", 30)
        deadline = time.monotonic() + timeout
        connection.execute("PRAGMA busy_timeout=0")
        try:
            while True:
                try:
                    if turns.may_begin(self.settings_dict["NAME"], POLL_SECONDS):
                        connection.execute(statement)
                        return
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                        raise
                time.sleep(POLL_SECONDS)
        finally:
            connection.execute(f"PRAGMA busy_timeout={int(timeout * 1000)}")
