"""Gives up a connection that has gone silent, as after a failover behind a proxy.

A time limit would also cut long statements. So the server is asked, over a new connection, whether it is still
working on the statement. Sessions are known by `application_name`, since a pooler hides their process ids.
"""

import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Generator
from contextlib import suppress
from enum import Enum, auto
from typing import Any, ClassVar

import psycopg
from psycopg.pq import TransactionStatus

logger = logging.getLogger(__name__)
# The server is asked after this much silence, and again at this interval.
ASK_SECONDS = 5.0
_WORKING = "SELECT application_name FROM pg_stat_activity WHERE wait_event_type IS DISTINCT FROM 'Client'"
_END_SESSION = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE strpos(application_name, %s) > 0"

Parameters = dict[str, Any]


class _Verdict(Enum):
    WORKING = auto()
    NOT_WORKING = auto()
    UNREACHABLE = auto()
    # The server or its pooler is there, but takes no new connection. Those that are open may be fine.
    REFUSED = auto()


class _Watched(psycopg.Connection[Any]):
    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        return super().wait(self._watching(gen), *arguments, **options)

    def _watching(self, exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """psycopg resumes an exchange when the socket is ready, and ten times a second while it is not."""
        silent_since = 0.0
        answered: threading.Event | None = None
        try:
            awaited = next(exchange)
            while True:
                is_ready = yield awaited
                if is_ready:
                    silent_since = 0.0
                    if answered:
                        answered.set()
                        answered = None
                elif not silent_since:
                    silent_since = time.monotonic()
                elif not answered and time.monotonic() - silent_since >= ASK_SECONDS:
                    answered = self._start_inquiry()
                awaited = exchange.send(is_ready)
        except StopIteration as end:
            return end.value
        finally:
            if answered:
                answered.set()

    def _start_inquiry(self) -> threading.Event | None:
        """In a thread, so that an answer which comes meanwhile is not held up. Set the event when it does."""
        if self.pgconn.transaction_status != TransactionStatus.ACTIVE:
            # Waiting for a notification: no answer is due.
            return None
        answered = threading.Event()
        duplicate = socket.socket(fileno=os.dup(self.pgconn.socket))
        threading.Thread(target=self._inquire, args=[duplicate, answered], name="silence", daemon=True).start()
        return answered

    def _inquire(self, duplicate: socket.socket, answered: threading.Event) -> None:
        """A plain time limit, which suits the short statements of `_ask`. `Connection` asks the server instead."""
        with duplicate:
            if not answered.wait(ASK_SECONDS):
                _cut(duplicate)


def _cut(duplicate: socket.socket) -> None:
    """The waiting thread then gets the usual error of a lost connection."""
    with suppress(OSError):
        duplicate.shutdown(socket.SHUT_RDWR)


class Connection(_Watched):
    parameters: Parameters
    # Part of its `application_name`, by which its session is found.
    mark: str

    @classmethod
    def open(cls, **parameters: Any) -> "Connection":
        mark = secrets.token_hex(6)
        # PostgreSQL keeps 63 bytes of the name.
        name = parameters.get("application_name", "sluice").encode("ascii", "replace").decode()[:48]
        marked: Parameters = parameters | {"application_name": f"{name} {mark}"}
        connection = cls.connect(**marked)
        connection.parameters, connection.mark = parameters, mark
        return connection

    def _inquire(self, duplicate: socket.socket, answered: threading.Event) -> None:
        # It takes two bad verdicts in a row: at the first, the answer may have been on its way.
        was_bad = False
        with duplicate:
            while True:
                verdict = _WorkingSessions.verdict(self)
                is_bad = verdict in (_Verdict.NOT_WORKING, _Verdict.UNREACHABLE)
                if is_bad and was_bad and not answered.is_set():
                    break
                was_bad = is_bad
                if answered.wait(ASK_SECONDS):
                    return
            logger.warning("A connection to the database has gone silent, and is given up.")
            if verdict is _Verdict.NOT_WORKING:
                # Its session would keep its locks, and could still get a COMMIT that is stuck on the way.
                with _WorkingSessions.lock, suppress(psycopg.Error):
                    _ask(self.parameters, _END_SESSION, self.mark)
            _cut(duplicate)


def _ask(parameters: Parameters, statement: str, *values: str) -> list[Any]:
    with _Watched.connect(**parameters, autocommit=True) as connection:
        return connection.execute(statement, values).fetchall()


class _WorkingSessions:
    """Which sessions are working. Threads that ask together share an answer, and so one extra connection."""

    lock = threading.Lock()
    latest: ClassVar["_WorkingSessions | None"] = None

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.working: list[str] = []
        self.verdict_if_absent = _Verdict.NOT_WORKING
        self.true_at = time.monotonic()
        try:
            self.working = [name or "" for (name,) in _ask(parameters, _WORKING)]
        except psycopg.errors.ConnectionTimeout:
            self.verdict_if_absent, self.true_at = _Verdict.UNREACHABLE, time.monotonic()
        except psycopg.Error:
            self.verdict_if_absent, self.true_at = _Verdict.REFUSED, time.monotonic()

    @classmethod
    def verdict(cls, connection: Connection) -> _Verdict:
        asked_at = time.monotonic()
        with cls.lock:
            sessions = cls.latest
            if sessions is None or sessions.true_at < asked_at or sessions.parameters != connection.parameters:
                sessions = cls.latest = cls(connection.parameters)
        is_working = any(connection.mark in name for name in sessions.working)
        return _Verdict.WORKING if is_working else sessions.verdict_if_absent


# django-q2 forks, and the thread that holds the lock would not come along.
os.register_at_fork(after_in_child=lambda: setattr(_WorkingSessions, "lock", threading.Lock()))
