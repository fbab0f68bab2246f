"""What a thread has in place of a connection of its own, while it shares one."""

from collections.abc import Callable
from typing import Any

from storage.postgresql.base import DatabaseWrapper
from storage.postgresql.sharing import SharedConnection


class Borrower(DatabaseWrapper):
    """Django's state of a transaction stays with the thread, as `storage.locks` expects."""

    def __init__(self, shared: SharedConnection, settings_dict: dict[str, Any]) -> None:
        # A cursor on the server would be read outside the thread's turn.
        unshared = {"DISABLE_SERVER_SIDE_CURSORS": True, "CONN_HEALTH_CHECKS": False}
        super().__init__(settings_dict | unshared)
        self._shared = shared
        self._in_transaction = False
        self.execute_wrappers.append(self._in_turn)

    def _in_turn(self, execute: Callable[..., Any], *arguments: Any) -> Any:
        with self._shared.turn:
            return execute(*arguments)

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        return self._shared.session()

    def init_connection_state(self) -> None:
        """The keeper has set the session up."""

    def ensure_connection(self) -> None:
        is_between_transactions = not (self._in_transaction or self.in_atomic_block)
        if self.connection is not None and self.connection.closed and is_between_transactions:
            # Another thread has found it broken.
            self.connection = None
        super().ensure_connection()

    def _set_autocommit(self, autocommit: bool) -> None:
        """Django turns it off to begin a transaction, and the thread keeps its turn until it is on again."""
        is_on = not self._in_transaction
        if autocommit == is_on:
            return
        if not autocommit:
            self._shared.turn.acquire()
            self._in_transaction = True
        try:
            with self.wrap_database_errors:
                self.connection.autocommit = autocommit
        except BaseException:
            self._close()
            raise
        if autocommit:
            self._end_turn()

    def _close(self) -> None:
        """The connection stays open for the others, unless this thread leaves a transaction on it."""
        if self._in_transaction:
            try:
                self.connection.close()
            finally:
                self._end_turn()

    def _end_turn(self) -> None:
        self._in_transaction = False
        self._shared.turn.release()
