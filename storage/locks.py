"""Named locks that last as long as a transaction."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from django.db import connection, transaction

from storage import sql


class Lock(IntEnum):
    """Whoever needs several takes them in the order listed, or with `locked_if_free`. That rules out deadlocks."""

    DUTY = 1
    FUNNEL = 3
    CLAIM = 2
    TABLE = 4
    CONNECTION = 5
    # The ledger of upserts through one connection, which funnels share.
    RECEIVER = 6


class _Held(threading.local):
    """By thread, as the database connections are."""

    locks: frozenset[tuple[Lock, int]] = frozenset()


_held = _Held()


@contextmanager
def locked(lock: Lock, *ids: int) -> Iterator[None]:
    """A transaction that holds `lock` for each of `ids`. On SQLite, every transaction excludes all others."""
    before = _held.locks
    wanted = {(lock, number) for number in ids or [0]}
    with transaction.atomic(savepoint=False):
        if connection.vendor == "postgresql":
            for _lock, number in sorted(wanted - before):
                sql.prepared("SELECT pg_advisory_xact_lock(%s::integer, %s::integer)", int(lock), number)
        _held.locks = before | wanted
        try:
            yield
        finally:
            _held.locks = before


@contextmanager
def locked_if_free(lock: Lock, number: int) -> Iterator[bool]:
    """Inside a transaction, take the lock unless that means waiting. Gives whether it is held."""
    before = _held.locks
    is_ours = True
    if connection.vendor == "postgresql" and (lock, number) not in before:
        [(is_ours,)] = sql.prepared("SELECT pg_try_advisory_xact_lock(%s::integer, %s::integer)", int(lock), number)
    _held.locks = before | {(lock, number)} if is_ours else before
    try:
        yield is_ours
    finally:
        _held.locks = before


def require(lock: Lock, number: int | None = None) -> None:
    """Raise unless the caller is inside `locked` for that number; with no number, for any."""
    if not any(kind == lock and number in (None, taken) for kind, taken in _held.locks):
        raise RuntimeError(f"This needs the {lock.name} lock.")


@contextmanager
def snapshot() -> Iterator[None]:
    """Reads that all see one moment, while others keep writing. It takes no lock."""
    if connection.in_atomic_block:
        yield
    elif connection.vendor == "postgresql":
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield
    else:
        with connection.cursor() as cursor:
            cursor.execute("BEGIN DEFERRED")
            try:
                yield
            finally:
                cursor.execute("ROLLBACK")
