"""Threads that take turns on one PostgreSQL connection, each for a statement or a whole transaction."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections


class SharedConnection:
    """On SQLite it does nothing: each thread keeps a connection of its own."""

    def __init__(self, keeper: Any = None) -> None:
        """`keeper` lends its connection, and must not use it meanwhile. Without one, it is open while borrowed."""
        self._keeper = keeper
        self._is_lent = keeper is not None
        self._borrowers = 0
        self.turn = threading.RLock()

    @classmethod
    def of_this_thread(cls) -> "SharedConnection":
        own = connections[DEFAULT_DB_ALIAS]
        # Others' statements must not become part of a transaction that is open.
        return cls(None if own.in_atomic_block else own)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """For the whole life of a thread: all its queries go through the shared connection."""
        own = connections[DEFAULT_DB_ALIAS]
        if own.vendor != "postgresql":
            yield
            return
        # Here, so that no process of a SQLite installation loads PostgreSQL's driver.
        from storage.postgresql.borrower import Borrower

        with self.turn:
            self._keeper = self._keeper or own.copy()
            self._keeper.inc_thread_sharing()
            self._borrowers += 1
        connections[DEFAULT_DB_ALIAS] = borrower = Borrower(self, own.settings_dict)
        try:
            yield
        finally:
            borrower.close()
            connections[DEFAULT_DB_ALIAS] = own
            with self.turn:
                self._borrowers -= 1
                if not (self._borrowers or self._is_lent):
                    self._keeper.close()
                self._keeper.dec_thread_sharing()

    def session(self) -> Any:
        """The driver's connection; a new one if the last was lost."""
        with self.turn:
            if self._keeper.connection is not None and self._keeper.connection.closed:
                self._keeper.close()
            self._keeper.ensure_connection()
            return self._keeper.connection
