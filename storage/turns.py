"""SQLite has one writer at a time, so long transactions let short ones go first.

An event may be several short transactions. If each had to wait for an import's batch, it would take seconds.
Short ones stamp a file beside the database, and a long one waits for a lull before it begins.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# The gaps between an event's transactions are shorter than this.
LULL_SECONDS = 0.1
# So that a steady stream of events cannot stop an import, it waits for no more than this share of its time.
PATIENCE_SHARE = 0.25
MOST_PATIENCE_SECONDS = 1.0
# Longer than the pause between a waiting writer's tries for the lock.
GAP_SECONDS = 0.0015


class _Writer(threading.local):
    is_urgent = is_patient = False
    # This thread's own last stamp, for which it need not wait.
    stamp = 0
    # The seconds that it may still wait, and when they were last topped up.
    patience, counted_at = MOST_PATIENCE_SECONDS, 0.0


_writer = _Writer()


@contextmanager
def urgent(applies: bool = True) -> Iterator[None]:
    """The transactions that begin inside are short, and go before `patient` ones. It has no effect on PostgreSQL."""
    before, _writer.is_urgent = _writer.is_urgent, applies
    try:
        yield
    finally:
        _writer.is_urgent = before


@contextmanager
def patient(applies: bool = True) -> Iterator[None]:
    """The transactions that begin inside are long, and wait for a lull. This holds even inside `urgent`."""
    before, _writer.is_patient = _writer.is_patient, applies
    try:
        yield
    finally:
        _writer.is_patient = before


def leave_a_gap() -> None:
    """Between two long transactions, for the writers that ask for the lock every millisecond."""
    time.sleep(GAP_SECONDS)


def may_begin(database: str, step: float) -> bool:
    """Asked before each try for the write lock. If not, the caller sleeps for `step` seconds and asks again."""
    if not (_writer.is_patient or _writer.is_urgent):
        return True
    path = f"{database}-turn"
    with suppress(OSError):
        if _writer.is_patient:
            return _is_lull(path) or not _spend_patience(step)
        _stamp(path)
    return True


def _stamp(path: str) -> None:
    _writer.stamp = time.monotonic_ns()
    try:
        os.utime(path, ns=(_writer.stamp, _writer.stamp))
    except FileNotFoundError:
        Path(path).touch(mode=0o600)


def _is_lull(path: str) -> bool:
    stamp = os.stat(path).st_mtime_ns
    return stamp == _writer.stamp or not 0 <= time.monotonic_ns() - stamp < LULL_SECONDS * 1e9


def _spend_patience(seconds: float) -> bool:
    now = time.monotonic()
    earned = (now - _writer.counted_at) * PATIENCE_SHARE
    _writer.patience, _writer.counted_at = min(_writer.patience + earned, MOST_PATIENCE_SECONDS), now
    if _writer.patience < seconds:
        return False
    _writer.patience -= seconds
    return True
